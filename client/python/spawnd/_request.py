"""Turns subprocess's arguments into a Command, and a worker's end into subprocess's results."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import fcntl
import io
import locale
import logging
import os
import signal
import stat
import struct
import subprocess
import termios
from collections.abc import Callable, Iterable, Mapping, Sequence
from subprocess import DEVNULL, PIPE, STDOUT
from typing import IO, Any

from spawnd import _passed
from spawnd._channel import Descriptors
from spawnd._errors import InvalidRequest
from spawnd._flows import Fd, File, Flow
from spawnd._keywords import translated
from spawnd._lend import Loan
from spawnd.v1 import broker_pb2
from spawnd.v1.broker_pb2 import Stdio
from spawnd.v1.channel_pb2 import Descriptor

Word = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Args = Word | Sequence[Word]
Stream = int | IO[Any] | None
ROLES = (Descriptor.ROLE_STDIN, Descriptor.ROLE_STDOUT, Descriptor.ROLE_STDERR)
_NULL_DEVICE = os.makedev(1, 3)
_DEFAULT_GRACE_SECONDS = 2  # The broker's.
# A short `timeout` is meant for the command, and leaves a sandbox this long to start.
_LEAST_START_SECONDS = 2


@dataclasses.dataclass(frozen=True)
class Terminal:
    """Asks for a new pseudo-terminal. `term` is the worker's TERM."""

    rows: int = 24
    columns: int = 80
    term: str = "xterm-256color"


@dataclasses.dataclass(frozen=True)
class ReadOnly:
    """An entry of `add_dirs` that the worker may only read."""

    path: Word


@dataclasses.dataclass(frozen=True)
class Restriction:
    """Less than the profile gives. For each list, None is all of the profile's and [] is none."""

    read_only: bool = False
    no_network: bool = False
    no_agent: bool = False
    only_hosts: Iterable[str] | None = None
    only_secrets: Iterable[str] | None = None

    def __post_init__(self) -> None:
        for field in ("only_hosts", "only_secrets"):
            names = getattr(self, field)
            if isinstance(names, (str, bytes)):
                raise TypeError(f"{field} is a list of names")
            if names is not None:
                object.__setattr__(self, field, tuple(names))

    def _message(self) -> broker_pb2.Restriction:
        message = broker_pb2.Restriction(read_only=self.read_only, no_network=self.no_network,
                                         no_agent=self.no_agent)
        for field, names in ((message.only_hosts, self.only_hosts),
                             (message.only_secrets, self.only_secrets)):
            if names is not None:
                field.SetInParent()
                field.names.extend(names)
        return message


class CompletedProcess(subprocess.CompletedProcess[Any]):
    """subprocess's, with what the broker said."""

    backend: broker_pb2.Backend
    managed: tuple[str, ...]
    denied: list[broker_pb2.Denied]
    notices: list[broker_pb2.Notice]
    started: broker_pb2.Started
    exited: broker_pb2.Exited


def own_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


def absolute(path: Word) -> bytes:
    name = os.fsencode(path)
    return name if os.path.isabs(name) else os.path.join(os.getcwdb(), name)


def added_directories(entries: Iterable[Word | ReadOnly]) -> list[Word | ReadOnly]:
    """With absolute paths. An empty one stays empty, for the broker to refuse."""
    if isinstance(entries, (str, bytes, os.PathLike, ReadOnly)):
        raise TypeError("add_dirs is a list of directories")
    return [ReadOnly(entry.path and absolute(entry.path)) if isinstance(entry, ReadOnly)
            else entry and absolute(entry) for entry in entries]


def item_id(id: str) -> str:
    if not id:  # The broker would take it for a request to list.
        raise InvalidRequest("the id is empty. Give that of one of guard()'s items.")
    return id


def login_name(name: str) -> str:
    if not name:  # Likewise.
        raise InvalidRequest("the name is empty. Give that of one of logins().")
    return name


def approval(keep: bool | None) -> broker_pb2.ApproveRequest.Answer:
    kinds = broker_pb2.ApproveRequest
    if keep is None:
        return kinds.ANSWER_UNSPECIFIED
    return kinds.ANSWER_KEEP if keep else kinds.ANSWER_ONCE


def set_duration(field: Any, seconds: float | None) -> None:
    if seconds is not None:
        field.SetInParent()
        field.FromNanoseconds(int(seconds * 1e9))


def signal_request(spawn_id: str, number: int, process_group: bool = False, tree: bool = False,
                   grace: float | None = None) -> broker_pb2.SignalRequest:
    request = broker_pb2.SignalRequest(spawn_id=spawn_id, signal=number,
                                       process_group=process_group, tree=tree)
    set_duration(request.grace, grace)
    return request


@dataclasses.dataclass
class Request:
    """The options that every way of starting a command takes."""

    args: Args
    profile: str
    stdin: Stream = None
    stdout: Stream = None
    stderr: Stream = None
    shell: bool = False
    executable: Word | None = None
    pass_fds: Iterable[int] = ()
    pipesize: int | None = -1
    start_new_session: bool = False
    cwd: Word | None = None
    env: Mapping[str, str] | None = None
    text: bool | None = None
    universal_newlines: bool | None = None
    encoding: str | None = None
    errors: str | None = None
    sandbox: str | None = None
    sandbox_id: str | None = None
    replace: bool = False
    grace: float | None = None
    start_timeout: float | None = None
    timeout: float | None = None  # The broker's to enforce.
    ssh_auth_sock: Word | None = None
    workspace: Word | None = None
    no_workspace: bool = False
    add_dirs: Iterable[Word | ReadOnly] = ()
    restrict: Restriction | None = None
    labels: Mapping[str, str] | None = None
    publish: Iterable[int] | Mapping[int, int] = ()
    terminal: Terminal | None = None
    on_denied: Callable[[broker_pb2.Denied], object] | None = None
    on_notice: Callable[[broker_pb2.Notice], object] | None = None
    on_waiting: Callable[[broker_pb2.Approval], object] | None = None
    # With no start_timeout: when to ask whether the start is slow for a good reason.
    _patience: float | None = None
    # What runs `args`, as their first words.
    _wrapper: Sequence[str] = ()
    _caller_cwd: str = dataclasses.field(default_factory=own_directory)

    @classmethod
    def of(cls, args: Args, profile: str, **options: Any) -> Request:
        """Takes every keyword of subprocess's, or says why not."""
        return cls(args, profile, **translated(options, cls.__dataclass_fields__))

    def __post_init__(self) -> None:
        self.text = bool(self.text or self.universal_newlines or self.encoding or self.errors)
        self._relayed: dict[int, Fd] = {}
        self.add_dirs = added_directories(self.add_dirs)
        self.decode(b"")  # An unknown encoding fails before anything runs.
        if self.start_timeout is not None and not self.start_timeout > 0:
            raise ValueError("start_timeout must be positive, or None for no limit")
        self.detach = False
        # The standard streams are passed anyway.
        self.pass_fds = sorted({int(number) for number in self.pass_fds} - {0, 1, 2})
        for number in self.pass_fds:
            _passed.check(number)

    def detached(self, timeout: float | None) -> Request:
        if self.text:
            raise TypeError("a detached command's streams are bytes. Decode them yourself.")
        if self._pipe_bytes:
            raise TypeError("a detached command's pipes are the broker's. Leave out pipesize.")
        if self.pass_fds or any(stream not in (None, PIPE, DEVNULL, STDOUT)
                                for stream in (self.stdin, self.stdout, self.stderr)):
            raise ValueError("a detached command cannot use a file of its caller's. "
                             "Pass PIPE, and attach to it.")
        self.detach, self.timeout = True, timeout
        return self

    @property
    def _pipe_bytes(self) -> int:
        return max(self.pipesize or 0, 0)

    @property
    def grace_seconds(self) -> float:
        return _DEFAULT_GRACE_SECONDS if self.grace is None else self.grace

    def ending(self, started: broker_pb2.Started) -> broker_pb2.SignalRequest:
        """Ends the command as the broker's own timeout would."""
        if not self.grace_seconds:
            return signal_request(started.spawn_id, signal.SIGKILL, tree=True)
        return signal_request(started.spawn_id, signal.SIGTERM, tree=True, grace=self.grace_seconds)

    def _argv(self) -> list[bytes]:
        words = [self.args] if isinstance(self.args, (str, bytes, os.PathLike)) else self.args
        argv = [os.fsencode(word) for word in (*self._wrapper, *words)]
        if self.shell:
            return [os.fsencode(self.executable or "/bin/sh"), b"-c", *argv]
        if self.executable is not None and [os.fsencode(self.executable)] != argv[:1]:
            raise TypeError("spawnd cannot honour this executable: the policy judges args[0], so "
                            "that is the program. Put it there, or pass shell=True.")
        return argv

    def _agent(self) -> str:
        if self.ssh_auth_sock is not None:
            return os.fsdecode(self.ssh_auth_sock and absolute(self.ssh_auth_sock))
        # Most profiles have no use for it, so an unusable one must not fail the request.
        own = os.environ.get("SSH_AUTH_SOCK", "")
        return own if os.path.isabs(own) and own.isprintable() else ""

    def message(self) -> broker_pb2.SpawnRequest:
        request = broker_pb2.SpawnRequest()
        command = request.command
        command.profile = self.profile
        command.sandbox = self.sandbox or ""
        command.sandbox_id = self.sandbox_id or ""
        command.replace = self.replace
        command.detach = self.detach
        command.report_waiting = self.on_waiting is not None
        set_duration(command.grace, self.grace)
        set_duration(command.timeout, self.timeout)
        command.no_workspace = self.no_workspace
        command.labels.update(self.labels or {})
        command.raw.argv.extend(self._argv())
        command.raw.caller_cwd = os.fsencode(self._caller_cwd)
        if self.cwd is not None:
            if self.no_workspace and not os.path.isabs(self.cwd):
                raise ValueError("with no_workspace, cwd is the sandbox's. Give an absolute path.")
            command.raw.cwd = absolute(self.cwd)
        if self.workspace is not None:
            command.raw.workspace = absolute(self.workspace)
        for entry in self.add_dirs:
            path = entry.path if isinstance(entry, ReadOnly) else entry
            command.add_dirs.add(path=os.fsencode(path), read_only=isinstance(entry, ReadOnly))
        if self.restrict is not None:
            command.restrict.CopyFrom(self.restrict._message())
        for name, value in (self.env or {}).items():
            if not isinstance(value, (str, bytes, os.PathLike)):
                raise TypeError(f"env[{name!r}] must be a string, not {type(value).__name__}. "
                                "To offer no value, leave the name out.")
            command.raw.env[name] = os.fsencode(value)
        command.ssh_auth_sock = self._agent()
        for port in self.publish:
            host_port = self.publish[port] if isinstance(self.publish, Mapping) else port
            command.publish.add(port=port, host_port=host_port)
        stdio = command.stdio
        if self.terminal:
            stdio.terminal.MergeFrom(broker_pb2.Terminal(**dataclasses.asdict(self.terminal)))
        stdio.input = self._mode(0, self.stdin)
        stdio.output = self._mode(1, self.stdout)
        stdio.error = self._mode(2, self.stderr)
        for number in self.pass_fds:
            stdio.extra_fds.append(number)
            self._relayed[number] = Fd(os.dup(number))
        out, err = self._relayed.get(1), self._relayed.get(2)
        if out and err and os.path.sameopenfile(out.fileno(), err.fileno()):
            stdio.error = Stdio.MODE_STDOUT  # One pipe keeps the two in order.
            self._relayed.pop(2).close()
        return request

    def _mode(self, number: int, stream: Stream) -> Stdio.Mode:
        if stream == PIPE:
            return Stdio.MODE_PIPE
        if stream == DEVNULL:
            return Stdio.MODE_NULL
        if stream == STDOUT:
            if number != 2:
                raise ValueError("STDOUT can only be used for stderr")
            return Stdio.MODE_STDOUT
        if stream is None and self.terminal:
            return Stdio.MODE_TERMINAL
        if self.detach:
            return Stdio.MODE_PIPE if number else Stdio.MODE_NULL
        if stream is not None:
            fd = stream if isinstance(stream, int) else stream.fileno()
        elif _is_inherited(number):
            fd = number
        else:
            return Stdio.MODE_NULL
        info = os.fstat(fd)
        if stat.S_ISCHR(info.st_mode) and info.st_rdev == _NULL_DEVICE:
            return Stdio.MODE_NULL
        self._relayed[number] = Fd(os.dup(fd))
        return Stdio.MODE_PIPE

    def relays(self, descriptors: Descriptors) -> list[Flow | Loan]:
        """Takes the descriptors that stand in for the caller's."""
        relayed, self._relayed = self._relayed, {}
        flows: list[Flow | Loan] = []
        for number, file in relayed.items():
            if number >= len(ROLES):
                flows += _passed.flows(file, descriptors.pop(-number))
            else:
                pipe = descriptors.pop(ROLES[number])
                flows.append(Flow(pipe, file) if number else Loan(file, pipe))
        return flows

    def size_pipes(self, descriptors: Descriptors) -> None:
        """Of those that `relays` has left. The worker is running, and may have filled one."""
        for role in ROLES if self._pipe_bytes else ():
            try:
                if role in descriptors:
                    fcntl.fcntl(descriptors[role].fileno(), fcntl.F_SETPIPE_SZ, self._pipe_bytes)
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise

    def pid(self, started: broker_pb2.Started, descriptors: Descriptors) -> int | None:
        """Whoever asks for a session may go on to os.killpg. A number from another machine or pid
        namespace would then name a stranger, and ssh's 0 the caller's own group."""
        if not self.start_new_session:
            return started.pid
        pidfd = descriptors.get(Descriptor.ROLE_PIDFD)
        if pidfd and started.pid and started.backend.type == "local":
            with contextlib.suppress(OSError), open(f"/proc/self/fdinfo/{pidfd.fileno()}") as info:
                for line in info:
                    if line.startswith("Pid:"):
                        here = int(line.split()[1])  # -1 once it has ended, and 0 if out of sight.
                        return started.pid if here < 0 else here or None
        return None

    def hear(self, event: broker_pb2.SpawnEvent) -> None:
        """Takes an event that may come before Started."""
        if event.HasField("waiting"):
            _call("on_waiting", self.on_waiting, event.waiting)

    def abandon(self) -> None:
        self._relayed.clear()

    def encode(self, data: str | bytes | None) -> bytes:
        if data is None:
            return b""
        if isinstance(data, str):
            return data.encode(self.encoding or locale.getpreferredencoding(False),
                               self.errors or "strict")
        return memoryview(data).tobytes()

    def decode(self, data: bytes | None) -> Any:
        if data is None or not self.text:
            return data
        return io.TextIOWrapper(io.BytesIO(data), self.encoding, self.errors).read()


def _is_inherited(number: int) -> bool:
    try:
        # If it was closed, the number may now be another file's, even the broker's socket.
        if not os.get_inheritable(number):
            return False
    except OSError:
        return False
    with contextlib.suppress(OSError):
        # Reading its terminal would stop a background job.
        return number != 0 or os.tcgetpgrp(0) == os.getpgrp()
    return True


def run_options(input: object, capture_output: bool, timeout: float | None,
                options: dict[str, Any]) -> dict[str, Any]:
    """With a terminal, input is typed and output is always captured."""
    if timeout is not None and "start_timeout" not in options:
        options["_patience"] = max(timeout, _LEAST_START_SECONDS)
    text = any(map(options.get, ("text", "universal_newlines", "encoding", "errors")))
    if input is not None and isinstance(input, str) != text:
        raise TypeError("input must be str with text=True, and bytes without it")
    if input is not None and options.get("stdin") is not None:
        raise ValueError("stdin and input arguments may not both be used.")
    if capture_output and (options.get("stdout"), options.get("stderr")) != (None, None):
        raise ValueError("stdout and stderr arguments may not be used with capture_output.")
    if input is not None and not options.get("terminal"):
        options["stdin"] = PIPE
    if capture_output and not options.get("terminal"):
        options.update(stdout=PIPE, stderr=PIPE)
    return options


def typed(terminal: File, data: bytes) -> bytes:
    """`data` and the end-of-file key, which inside a line only ends the line."""
    key: bytes = termios.tcgetattr(terminal.fileno())[6][termios.VEOF]
    return data + key * (2 if data and not data.endswith(b"\n") else 1)


def resize(terminal: File | None, rows: int, columns: int) -> None:
    if not terminal:
        raise ValueError("the worker has no terminal. Start it with terminal=spawnd.Terminal().")
    fcntl.ioctl(terminal.fileno(), termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


def _log_notice(notice: broker_pb2.Notice) -> None:
    # A worker chooses the names in it.
    inert = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in notice.message)
    logging.getLogger("spawnd").warning("spawnd: %s", inert)


def _call(name: str, callback: Callable[[Any], object] | None, event: object) -> None:
    try:
        if callback:
            callback(event)
    except Exception:
        logging.getLogger("spawnd").exception("%s failed", name)


def announce(event: broker_pb2.SpawnEvent | broker_pb2.ExecEvent, denied: list[broker_pb2.Denied],
             notices: list[broker_pb2.Notice],
             on_denied: Callable[[broker_pb2.Denied], object] | None,
             on_notice: Callable[[broker_pb2.Notice], object] | None) -> None:
    """If `event` is a denial or a notice, adds it to its list and calls its callback."""
    if event.HasField("denied"):
        denied.append(event.denied)
        _call("on_denied", on_denied, event.denied)
    elif event.HasField("notice"):
        notices.append(event.notice)
        _call("on_notice", on_notice or _log_notice, event.notice)


class Record:
    """What the broker has said of one worker."""

    def __init__(self, request: Request, started: broker_pb2.Started) -> None:
        self._request = request
        self.started = started
        self.denied: list[broker_pb2.Denied] = []
        self.notices: list[broker_pb2.Notice] = []
        self.exited: broker_pb2.Exited | None = None

    def note(self, event: broker_pb2.SpawnEvent) -> None:
        if event.HasField("exited"):
            self.exited = event.exited
        announce(event, self.denied, self.notices, self._request.on_denied, self._request.on_notice)

    def completed(self, stdout: Any, stderr: Any, check: bool) -> CompletedProcess:
        assert self.exited
        result = CompletedProcess(self._request.args, returncode(self.exited), stdout, stderr)
        result.backend, result.managed = self.started.backend, tuple(self.started.managed)
        result.denied, result.notices = self.denied, self.notices
        result.started, result.exited = self.started, self.exited
        if check:
            result.check_returncode()
        return result


def returncode(exited: broker_pb2.Exited) -> int:
    """Never 0 for work that the broker cut short, whatever its trap returned."""
    if exited.HasField("signal"):
        return -exited.signal
    if exited.exit_code == 0 and exited.cause in (exited.CAUSE_TIMEOUT, exited.CAUSE_SHUTDOWN,
                                                  exited.CAUSE_CANCELLED):
        return -signal.SIGTERM
    return exited.exit_code
