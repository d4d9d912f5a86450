"""One command, in the shape that Hermes waits for."""

from __future__ import annotations

import contextlib
import io
import threading
from typing import IO, Any

import spawnd
from spawnd.v1.broker_pb2 import Denied, Notice

from ._notes import Notes, ending

NOT_RUN = 125
# With a little more, it fits in the 2 seconds that Hermes allows past a timeout.
_GRACE_SECONDS = 1
_GATE = 'read -r _spawnd_go && exec "$@"'


class Command:
    """Its worker waits until `release`, so that what `started` says can still keep it from running.

    It has no `pid`: after a timeout Hermes would kill the host's process of that number.
    """

    def __init__(self, argv: list[str], stdin: str | None, **options: Any) -> None:
        self._input = None if stdin is None else stdin.encode("utf-8", "surrogateescape")
        # The callbacks must not hold this object, or its pipes would wait for the collector.
        denials = self.denials = Notes()
        notices = self.notices = Notes()

        def on_denied(event: Denied) -> None:
            if not event.quiet:
                denials.add(f"denied: {event.message}")

        def on_notice(event: Notice) -> None:
            notices.add(event.message)

        # Given a pipe, a program such as rg would search that and not the files.
        gate = _GATE + (" </dev/null" if stdin is None else "")
        self._process = spawnd.Popen(
            ["/bin/sh", "-c", gate, "sh", *argv], stdin=spawnd.PIPE, stdout=spawnd.PIPE,
            stderr=spawnd.STDOUT, grace=_GRACE_SECONDS, on_denied=on_denied, on_notice=on_notice,
            **options)
        assert self._process.stdin and self._process.stdout
        self._stdin = self._process.stdin
        self.started = self._process.started
        self.stdout: IO[str] = io.TextIOWrapper(self._process.stdout, "utf-8", "replace")
        self.returncode: int | None = None
        self._lost = False

    def release(self) -> None:
        if self._input:
            threading.Thread(target=self._write, args=[b"\n" + self._input], daemon=True).start()
        else:
            self._write(b"\n")

    def abandon(self) -> None:
        """In place of `release`. Nothing has run, and nothing will."""
        self._write(b"")
        self.wait()
        self.stdout.close()

    def _write(self, data: bytes) -> None:
        with contextlib.suppress(OSError), self._stdin:  # The command need not read it all.
            self._stdin.write(data)

    def poll(self) -> int | None:
        with contextlib.suppress(spawnd.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        try:
            self.returncode = self._process.wait(timeout)
        except spawnd.BrokerLost:
            # Hermes answers an exception by running the command again.
            self.returncode, self._lost = NOT_RUN, True
        return self.returncode

    def kill(self) -> None:
        """Ends its whole tree, and none of the earlier commands' background jobs."""
        with contextlib.suppress(spawnd.BrokerLost, spawnd.Refused, spawnd.TimeoutExpired):
            self._process.terminate(tree=True, grace=_GRACE_SECONDS)
            self.wait(_GRACE_SECONDS + 0.5)

    def ending(self) -> list[str]:
        if self._lost:
            return ["the broker was lost while the command ran, so it may have done only a part."]
        return ending(self._process.exited) if self._process.exited else []
