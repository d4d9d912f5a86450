"""What the model is told, beside a command's output."""

from __future__ import annotations

import threading
from collections.abc import Iterable

from spawnd.v1.broker_pb2 import Backend, Exited

_MOST = 20
_ENDINGS = {
    Exited.CAUSE_TIMEOUT: "the profile's limits.timeout passed",
    Exited.CAUSE_SHUTDOWN: "the broker stopped",
    Exited.CAUSE_SANDBOX_LOST: "its sandbox was lost",
    Exited.CAUSE_REVOKED: "the policy no longer allows it",
    Exited.CAUSE_MEMORY_LIMIT: "it reached the profile's limits.memory",
    Exited.CAUSE_STOPPED: "its sandbox was stopped",
}


def place(profile: str, backend: Backend) -> str:
    where = {"local": "a local sandbox",
             "ssh": f"an ssh session on {backend.target}",
             "container": f"a container of the image {backend.target}"}
    return (f"{where.get(backend.type, f'{backend.type} {backend.target}')}, "
            f'under the spawnd profile "{profile}"')


def ending(exited: Exited) -> list[str]:
    if exited.cause == Exited.CAUSE_FINISHED:
        return []
    return [f"the command was ended, because {_ENDINGS.get(exited.cause, 'the broker chose to')}."]


def appended(output: str, notes: Iterable[str]) -> str:
    """Each note takes one line, since a worker chooses the names in it."""
    lines = "".join(
        "[spawnd: " + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in note) + "]\n"
        for note in notes)
    return output + ("\n" if lines and output[-1:] not in ("", "\n") else "") + lines


class Notes:
    """The different messages so far, up to a number, for any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: list[str] = []
        self._more = False

    def add(self, *notes: str) -> None:
        with self._lock:
            for note in notes:
                if note in self._kept:
                    continue
                if len(self._kept) < _MOST:
                    self._kept.append(note)
                else:
                    self._more = True

    def take(self) -> list[str]:
        with self._lock:
            kept, more, self._kept, self._more = self._kept, self._more, [], False
        return kept + ["there were more messages. `spawnctl denials` lists each denial."] * more
