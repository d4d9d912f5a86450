"""Hermes's environment, which runs every command in one named sandbox.

The base class saves `export -p` after each command and restores it before the next. It leaves out
the names that it is given beforehand, but only a command's start says which the profile owns now.
So a command waits at its start, and if there is a new name, it is dropped and written again.
"""

from __future__ import annotations

import _thread
import contextvars
import dataclasses
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import spawnd
from hermes_cli.profiles import get_active_profile_name
from tools.environments.base import BaseEnvironment, EnvironmentConnectionError
from tools.interrupt import is_thread_interrupted

from ._command import NOT_RUN, Command
from ._history import history_of
from ._notes import Notes, appended, place
from ._sandbox import NotRun, Opened, Sandbox, explained

T = TypeVar("T")
_ATTEMPTS = 5
# The request names a sandbox or a workspace that the policy no longer has.
_CHANGES = (spawnd.SandboxChanged, spawnd.WorkspaceNotAllowed)
# Hermes's thread for each background job.
_POLLER = "proc-poller-"


def _shell_names(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name for name in names if name.isascii() and name.isidentifier())


class _Outdated(Exception):
    """Nothing ran, because the profile owns a name that the script would have saved."""


@dataclasses.dataclass
class _Call:
    """What one `execute` knew when it began, and what became of it."""

    options: dict[str, Any]
    owned: frozenset[str]
    # Hermes interrupts the thread that called `execute`.
    thread: int | None = None
    text: str = ""
    command: Command | None = None
    error: Exception | None = None


# Hermes copies the context to the thread in which it calls `_run_bash`.
_call: contextvars.ContextVar[_Call] = contextvars.ContextVar("spawnd_call")


class SpawndEnvironment(BaseEnvironment):
    # Or Hermes would stop the sandbox after each turn.
    _persistent = True
    _remote_home_detected = True

    def __init__(self, profile: str, task_id: str, cwd: str, timeout: int) -> None:
        self._history = history_of(profile, task_id)
        self._sandbox = Sandbox(profile, task_id, self._history.choice(cwd))
        super().__init__(cwd, timeout)
        self._sandbox.snapshot = self._snapshot_path
        self._task = task_id
        self._lock = threading.RLock()
        self._siblings: dict[str, SpawndEnvironment] = {}
        # It only grows: a name under a glob is no longer listed once its value is removed.
        self._owned: frozenset[str] = frozenset()
        self._options: dict[str, Any] = {}
        self._pending = Notes()
        self._has_begun = False
        self._told_place = ""
        # Hermes goes on naming the directory that it asked for, until a command reports another.
        self._asked = self._start = cwd
        self._elsewhere = self._has_warned = False
        try:
            with explained():
                self._retrying(lambda: self._ready(cwd))
        except BaseException:
            self._sandbox.stop()
            raise

    def execute(self, command: str, cwd: str = "", **options: Any) -> dict[str, Any]:
        # Only the terminal tool sets this. Other callers parse the output, or write it to a file.
        for_model = bool(options.get("bounded_capture"))
        try:
            if sibling := self._sibling(cwd):
                return sibling.execute(command, cwd, **options)
            with explained():
                call, result = self._retrying(lambda: self._attempt(command, cwd, options))
        except NotRun as error:
            if not for_model:
                raise
            # Hermes would answer an exception by asking three times more.
            return {"output": appended("", [*self._pending.take(), str(error)]),
                    "returncode": NOT_RUN}
        self._tell(call, result, for_model)
        return result

    def _sibling(self, cwd: str) -> SpawndEnvironment | None:
        """Hermes keeps environments by task, and may hand one profile's to another."""
        profile = get_active_profile_name()
        if profile == self._sandbox.profile or threading.current_thread().name.startswith(_POLLER):
            return None
        # The name is then only the process's, and the call may be either profile's.
        if not contextvars.copy_context():
            raise NotRun(f'nothing ran: this terminal is for "{self._sandbox.profile}",  '
                         f'but Hermes\'s active profile is "{profile}". Start a new session.')
        with self._lock:
            if profile not in self._siblings:
                history_of(profile, self._task).report(cwd)  # The model may have named it.
                self._siblings[profile] = SpawndEnvironment(profile, self._task, cwd, self.timeout)
            return self._siblings[profile]

    def _retrying(self, attempt: Callable[[], T]) -> T:
        for _ in range(_ATTEMPTS):
            try:
                return attempt()
            except _Outdated as outdated:
                with self._lock:
                    self._owned |= _shell_names(outdated.args[0])
            except _CHANGES:
                continue
        raise EnvironmentConnectionError("nothing ran: the policy or the sandbox keeps changing.")

    def _attempt(self, command: str, cwd: str,
                 options: dict[str, Any]) -> tuple[_Call, dict[str, Any]]:
        with self._lock:
            self._ready(cwd or self.cwd)
            call = _Call(self._options, self._owned, threading.get_ident())
            if cwd and cwd == self._asked:
                cwd = self._start
                if self._elsewhere and not self._has_warned:
                    self._has_warned = True
                    raise NotRun(f"nothing ran, because the sandbox has no {self._asked}. The next "
                                 f"command starts in {self._start}.")
        token = _call.set(call)
        try:
            result = super().execute(command, cwd, **options)
        except _CHANGES:
            with self._lock:
                if self._options is call.options:  # Else another thread has made a new one.
                    self._options = {}
            raise
        finally:
            _call.reset(token)
        self._history.report(result.get("cwd", self.cwd))
        if result.get("cwd") == self._asked or (self._has_warned and cwd == self._start):
            self._asked = ""  # From now on it means what it says.
        return call, result

    def _ready(self, cwd: str) -> None:
        """Makes the sandbox and the first snapshot, unless they are there."""
        if self._options and self._sandbox.is_open:
            return
        self._options = {}
        opened = self._sandbox.open(cwd)
        self._owned |= _shell_names(opened.started.managed)
        self._pending.add(*opened.notes)
        options = self._sandbox.options()
        if opened.started.sandbox.created or not self._snapshot_ready:
            self._begin(opened, _Call(options, self._owned))
            self._asked, self._start = cwd, opened.directory
            self._elsewhere, self._has_warned = opened.elsewhere, False
        self._options = options

    def _begin(self, opened: Opened, call: _Call) -> None:
        self.cwd, self._remote_home = opened.directory, opened.home
        self.__class__ = SpawndEnvironment if self._sandbox.workspace else SpawndSshPathsEnvironment
        token = _call.set(call)
        try:
            self.init_session()
        finally:
            _call.reset(token)
        if call.error:  # The base class swallows it, and would go on with no snapshot.
            raise call.error
        if self._has_begun:
            self._mark_recreated()
            why = opened.started.sandbox.replaced_because or "the last one had ended"
            self._pending.add(f"this is a new sandbox ({why}). Background processes and exported "
                              "variables are gone.")
        self._has_begun = True

    def _tell(self, call: _Call, result: dict[str, Any], for_model: bool) -> None:
        if not (command := call.command):
            return
        denials = command.denials.take()
        self._pending.add(*denials, *command.notices.take())
        if for_model:
            here = place(command.started.profile, command.started.backend)
            notes = [] if here == self._told_place else [f"commands run in {here}."]
            self._told_place = here
            notes += self._pending.take()
        else:
            # A script's failure should give its cause. A file's content must stay as it is.
            notes = denials if result["returncode"] else []
        result["output"] = appended(result["output"], notes + command.ending())

    def _snapshot_excluded_passthrough_names(self) -> tuple[str, ...]:
        return tuple(sorted(self._owned))

    def _prepare_command(self, command: str) -> tuple[str, None]:
        """Hermes would add the sudo password to the input. Only the policy gives secrets."""
        return command, None

    def _wrap_command(self, command: str, *more: Any, **options: Any) -> str:
        """The command is an argument of its own, so that the audit log and an approver can read it.

        The base class keeps a name out of its snapshot with `unset`, which fails if the command has
        made it read-only.
        """
        _call.get().text = command
        return (f"_spawnd_text=${{1?}}; shift; _spawnd_end() {{ builtin export -n "
                f'{" ".join(sorted(self._owned))} _spawnd_text; return "$1"; }}\n' +
                super()._wrap_command('eval "$_spawnd_text"; _spawnd_end $?', *more, **options))

    def _run_bash(self, cmd_string: str, *, login: bool = False, timeout: int = 120,
                  stdin_data: str | None = None) -> Command:
        call = _call.get()
        if call.error:  # After a failed first shell, Hermes tries another.
            raise call.error
        argv = ["bash", "--norc", "-lc" if login else "-c", cmd_string, "bash", call.text]
        try:
            # A command that starts late would run after Hermes has reported its timeout.
            command = Command(argv, stdin_data, start_timeout=timeout, **call.options)
            if not call.owned.issuperset(_shell_names(command.started.managed)):
                command.abandon()
                raise _Outdated(command.started.managed)
        except Exception as error:
            call.error = error
            raise
        call.command = command
        # If the user gave up while it awaited approval, Hermes now kills it where it waits.
        if call.thread is None or not is_thread_interrupted(call.thread):
            command.release()
        return command

    def _kill_process(self, proc: Command) -> None:
        proc.kill()

    def cleanup(self) -> None:
        for sibling in list(self._siblings.values()):
            sibling.cleanup()
        self._sandbox.stop()

    def __del__(self) -> None:
        # The collector may run in a thread that holds the client's lock.
        if hasattr(self, "_sandbox") and self._sandbox.is_open:
            _thread.start_new_thread(self._sandbox.stop, ())


class SpawndSshPathsEnvironment(SpawndEnvironment):
    """One with no workspace, on any backend. With "ssh" in the class's name, Hermes's file tools
    take "~" for `_remote_home`, and follow none of the host's links."""
