"""The named sandbox of one environment: its workspace, its start and its end."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import os
import re
import secrets
from collections.abc import Iterator
from typing import Any

import spawnd
from spawnd.v1 import broker_pb2
from tools.environments.base import EnvironmentConnectionError

# A container may take two minutes.
_START_SECONDS = 180
_TIDY_SECONDS = 5
# What Hermes passes when nobody has chosen a directory.
_UNCHOSEN = ("", ".", "auto", "cwd", "/root")
# Prints its home, where it starts, and the first of its arguments that it can enter.
_LOOK = r"""printf '%s\0' "$HOME"; pwd -P; printf '\0'
for d; do
  case $d in "~" | "~/"*) d=$HOME${d#?} ;; esac
  cd -- "$d" 2>/dev/null && pwd -P && break
done; true"""

_client = spawnd.Client()
_open: set[Sandbox] = set()
os.register_at_fork(after_in_child=_open.clear)


class NotRun(RuntimeError):
    """The command was refused, and would be again."""


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns the client's errors into Hermes's."""
    try:
        yield
    except spawnd.BrokerLost as error:
        raise EnvironmentConnectionError(
            f"spawnd's broker cannot be reached, so nothing ran: {error}",
            retry_hint="Ask the user to start it: systemctl --user start spawnd.socket") from None
    except (spawnd.BackendUnavailable, spawnd.HostKeyNotTrusted, spawnd.ShuttingDown) as error:
        raise EnvironmentConnectionError(f"nothing ran: {error}") from None
    except spawnd.Refused as error:
        raise NotRun(f"nothing ran ({error.reason}): {error}") from None


def describe(profile: str) -> broker_pb2.Profile:
    # An empty name would ask about every profile.
    if not profile or profile == "custom":
        raise NotRun("nothing ran: HERMES_HOME is not the directory of a Hermes profile, so there "
                     "is no spawnd profile of its name. Make one with `hermes profile create`.")
    with explained():
        found: broker_pb2.Profile = _client.describe(profile, settings_only=True).profiles[0]
    return found


def _process_prefix() -> str:
    """A process id means something only within its namespace."""
    return f"hermes-{os.stat('/proc/self/ns/pid').st_ino}-"


def _stop_orphans() -> None:
    """Stops the sandboxes of Hermes processes that were killed."""
    pattern = re.compile(_process_prefix() + r"(\d{1,7})-[0-9a-f]{12}")
    for sandbox in _client.list().sandboxes:
        if sandbox.parent_id or not (match := pattern.fullmatch(sandbox.name)):
            continue
        try:
            os.kill(int(match[1]), 0)
        except PermissionError:
            pass
        except ProcessLookupError:
            with contextlib.suppress(spawnd.UnknownSandbox):
                _client.stop(sandbox.profile, sandbox.name)


def _is_within(path: str, directory: str) -> bool:
    directory = os.path.realpath(directory)
    return os.path.commonpath([os.path.realpath(path), directory]) == directory


def _spellings(cwd: str) -> list[str]:
    """Hermes expands a "~" on the host, even one that means another machine's home."""
    if cwd in _UNCHOSEN:
        return []
    home = os.path.expanduser("~")
    return [cwd, "~" + cwd[len(home):]] if (cwd + "/").startswith(home + "/") else [cwd]


@dataclasses.dataclass(frozen=True)
class Opened:
    started: broker_pb2.Started
    home: str
    # Where commands start.
    directory: str
    # Whether that is not the directory that was asked for, which the sandbox lacks.
    elsewhere: bool
    notes: list[str]


class Sandbox:
    """No other has its name, so stopping it never stops a successor or another process's."""

    def __init__(self, profile: str, task: str, chosen: str) -> None:
        self.profile = profile
        self.name = f"{_process_prefix()}{os.getpid()}-{secrets.token_hex(6)}"
        self.workspace: str | None = None
        self._chosen = chosen
        # Removed at the end, where /tmp outlasts the sandbox.
        self.snapshot = ""
        self._labels = {"hermes.task": task.encode("ascii", "backslashreplace")[:1024].decode()}
        self._id = ""
        self._keeps_files = False

    def open(self, cwd: str) -> Opened:
        """Makes the sandbox, or a new one in its place."""
        profile = describe(self.profile)
        self._keeps_files = profile.backend.type == "ssh" or profile.filesystem.tmp == "profile"
        _stop_orphans()
        _open.add(self)
        notes: list[str] = []
        if workspace := self._workspace(list(profile.workspace.roots), notes):
            try:
                return self._look(cwd, workspace, [])
            except (spawnd.WorkspaceNotAllowed, spawnd.ProtectedPath) as error:
                notes.append(f"there is no workspace: {error}")
        return self._look(cwd, None, notes)

    def _workspace(self, roots: list[str], notes: list[str]) -> str | None:
        path = self.workspace or self._chosen
        if path in _UNCHOSEN or (path == "/workspace" and not os.path.isdir(path)):
            path = "."
        path = os.path.expanduser(path)
        with contextlib.suppress(FileNotFoundError):  # Hermes's own directory has been removed.
            path = os.path.abspath(path)
            if os.path.isdir(path) and any(_is_within(path, root) for root in roots):
                return path
        if roots:
            notes.append(f"there is no workspace: {path} is not a directory in the profile's "
                         "workspace.roots. Hermes's terminal.cwd must name one.")
        return None

    def _look(self, cwd: str, workspace: str | None, notes: list[str]) -> Opened:
        try:
            result = _client.run(
                ["/bin/sh", "-c", _LOOK, "sh", *_spellings(cwd)], profile=self.profile,
                sandbox=self.name, cwd=workspace, no_workspace=not workspace, labels=self._labels,
                stdin=spawnd.DEVNULL, capture_output=True, start_timeout=_START_SECONDS,
                on_notice=lambda notice: notes.append(notice.message))
        except spawnd.SandboxBusy as error:
            raise NotRun(
                "nothing ran: the policy has changed in a way that needs a new sandbox, and this "
                "one still has background processes. Wait for them, or ask the user to end them "
                f"with `spawnctl stop -p {self.profile} {self.name}`. The broker said: {error}"
            ) from None
        if result.returncode != 0:
            raise EnvironmentConnectionError("nothing ran: the sandbox ended as it started.")
        home, start, entered = os.fsdecode(result.stdout).split("\0")[-3:]
        self._id = result.started.sandbox.sandbox_id
        # The broker escapes a path that is not UTF-8.
        top = result.started.workspace
        self.workspace = top if os.path.isdir(top) else workspace
        # Only Hermes's own containers have a /workspace, which stands for where commands start.
        return Opened(result.started, home, (entered or start).removesuffix("\n"),
                      not entered and cwd not in (*_UNCHOSEN, "/workspace"), notes)

    def options(self) -> dict[str, Any]:
        """They name this very sandbox, so a command never makes a new one unawares."""
        return dict(client=_client, profile=self.profile, sandbox=self.name, sandbox_id=self._id,
                    cwd=self.workspace, workspace=self.workspace, no_workspace=not self.workspace,
                    labels=self._labels)

    @property
    def is_open(self) -> bool:
        return self in _open

    def stop(self) -> None:
        try:
            _open.remove(self)
        except KeyError:
            return
        if self._keeps_files and self._id and self.snapshot:
            # Python may refuse a thread while it exits.
            with contextlib.suppress(spawnd.BrokerLost, spawnd.Refused, spawnd.TimeoutExpired,
                                     RuntimeError):
                spawnd.run(["/bin/sh", "-c", 'rm -f -- "$1"*', "sh", self.snapshot],
                           stdin=spawnd.DEVNULL, capture_output=True, timeout=_TIDY_SECONDS,
                           start_timeout=_TIDY_SECONDS, **self.options())
        with contextlib.suppress(spawnd.BrokerLost, spawnd.Refused):
            _client.stop(self.profile, self.name)


@atexit.register
def _stop_all() -> None:
    for sandbox in list(_open):
        sandbox.stop()
