"""Popen and run."""

from __future__ import annotations

import contextlib
import io
import os
import select
import signal
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from subprocess import TimeoutExpired
from typing import IO, Any

import grpc

from spawnd import _client
from spawnd._channel import ANSWER_SECONDS, PATIENCE
from spawnd._errors import BrokerLost, Refused, UnknownSpawn
from spawnd._flows import Fd, Flow, duplicate, has_writer, memory_file, ready
from spawnd._lend import Loan
from spawnd._pool import Job, deadline_in, left_until, next_wait, start_thread
from spawnd._request import (ROLES, Args, CompletedProcess, ReadOnly, Record, Request, Restriction,
                             Stream, Terminal, Word, resize, returncode, run_options,
                             signal_request, typed)
from spawnd._start import SLACK_SECONDS, Start
from spawnd.v1 import broker_pb2
from spawnd.v1.channel_pb2 import Descriptor

# A call that is collected is cancelled, which kills its worker. So each is held here from the
# start: in a cycle, it would be finalized along with its Popen.
_running: set[_Worker] = set()
# Those that nobody will wait for, because their Popen was dropped.
_dropped: list[_Worker] = []
os.register_at_fork(after_in_child=_running.clear)
os.register_at_fork(after_in_child=_dropped.clear)
# How long the broker usually takes, at most, to report an exit that the pidfd has shown.
_REPORT_SECONDS = 0.02
# For the last output of a worker that has been ended. A relay whose reader is stuck never finishes.
LAST_OUTPUT_SECONDS = 0.1


class _Worker:
    """Follows one call. gRPC has no descriptor to poll, so the pidfd says when to read it, and
    where that will not do, a thread reads it."""

    def __init__(self, connection: _client.Connection, call: Any, record: Record,
                 pidfd: Fd | None) -> None:
        self.connection = connection
        self.call = call
        self.record = record
        self._lock = threading.Lock()
        self._failure: Exception | None = None
        self._pid = os.getpid()
        self._pidfd = pidfd
        # Readable once the worker has ended, and None once `_finish` has seen that.
        self.ended = pidfd
        if not pidfd:
            self._follow_in_thread()

    def _follow_in_thread(self) -> Fd:
        ended, watching = map(Fd, os.pipe())
        self.ended, self._pidfd = ended, None
        Job(lambda: self._watch(watching))
        return ended

    def _watch(self, watching: Fd) -> None:
        try:
            self._follow()
        finally:
            with contextlib.suppress(BrokenPipeError):
                os.write(watching.fileno(), b".")  # A forked child may hold this end open.
            watching.close()

    def _follow(self) -> None:
        if self._pid != os.getpid():
            return
        try:
            for event in self.call:
                self.record.note(broker_pb2.SpawnEvent.FromString(event))
        except grpc.RpcError as error:
            self._failure = self.connection.channel.failure(error)
        except ValueError:  # The client was closed.
            pass
        except BaseException:
            self.call.cancel()  # gRPC cannot go on with a read that was interrupted.
            raise

    def _finish(self, ended: Fd, outlived: bool, deadline: float | None) -> None:
        """A helper that has `outlived` the worker gets a moment to finish, and until the broker
        reports the exit its output must be read. So that report cannot be waited for here. Nor can
        it with a deadline, since the broker may be stuck."""
        with self._lock:
            if ended is not self.ended:  # Another thread was first.
                return
            if self._pidfd and (outlived or deadline is not None):
                if not ready(self._follow_in_thread(), select.POLLIN,
                             _REPORT_SECONDS if outlived else SLACK_SECONDS):
                    return
            elif self._pidfd:
                self._follow()
            self.ended = self._pidfd = None
        _running.discard(self)

    def status(self) -> int:
        if self.record.exited:
            return returncode(self.record.exited)
        raise BrokerLost(str(self._failure or "the connection closed before the worker ended"))

    def pump(self, flows: Sequence[Flow | Loan], deadline: float | None,
             outlived: Callable[[], bool] = lambda: False, until_exit: bool = False) -> bool:
        """Returns True when the worker and the flows have ended, and False at the deadline.
        `outlived` says whether an output that these flows do not read may still be written."""
        late = False
        while True:
            ended = self.ended
            poll = select.poll()
            if ended:
                poll.register(ended.fileno(), select.POLLIN)
            else:
                for flow in flows:
                    flow.worker_ended(self.record.started.HasField("sandbox")
                                      or not self.record.exited)
            waiting = {wanted: flow for flow in flows if (wanted := flow.wants())}
            if not ended and (until_exit or not waiting):
                return True
            if late:
                return False
            for fd, event in waiting:
                poll.register(fd, event)
            left = next_wait(deadline)
            late = left == 0
            fired = dict(poll.poll(None if left is None else left * 1000))
            for (fd, _), flow in waiting.items():
                if fd in fired:
                    flow.step()
            if ended and ended.fileno() in fired:
                self._finish(ended, outlived() or any(flow.has_writer() for flow in flows),
                             deadline)


class Popen:
    """subprocess.Popen, under a profile."""

    _worker: _Worker
    stdin: IO[Any] | None = None
    stdout: IO[Any] | None = None
    stderr: IO[Any] | None = None
    terminal: io.FileIO | None = None

    def __init__(self, args: Args, *, profile: str, bufsize: int = -1, stdin: Stream = None,
                 stdout: Stream = None, stderr: Stream = None, shell: bool = False,
                 cwd: Word | None = None, env: Mapping[str, str] | None = None,
                 text: bool | None = None, encoding: str | None = None, errors: str | None = None,
                 sandbox: str | None = None, sandbox_id: str | None = None, replace: bool = False,
                 grace: float | None = None, start_timeout: float | None = None,
                 workspace: Word | None = None, add_dirs: Iterable[Word | ReadOnly] = (),
                 no_workspace: bool = False, labels: Mapping[str, str] | None = None,
                 publish: Iterable[int] | Mapping[int, int] = (), terminal: Terminal | None = None,
                 restrict: Restriction | None = None, pass_fds: Iterable[int] = (),
                 start_new_session: bool = False, timeout: float | None = None,
                 ssh_auth_sock: Word | None = None,
                 on_denied: Callable[[broker_pb2.Denied], object] | None = None,
                 on_notice: Callable[[broker_pb2.Notice], object] | None = None,
                 on_waiting: Callable[[broker_pb2.Approval], object] | None = None,
                 client: _client.Client | None = None, **more: Any) -> None:
        self._request = Request.of(
            args, profile, stdin=stdin, stdout=stdout, stderr=stderr, shell=shell, cwd=cwd, env=env,
            text=text, encoding=encoding, errors=errors, sandbox=sandbox, sandbox_id=sandbox_id,
            replace=replace, grace=grace, start_timeout=start_timeout, workspace=workspace,
            no_workspace=no_workspace, labels=labels, publish=publish, terminal=terminal,
            add_dirs=add_dirs, restrict=restrict, on_denied=on_denied, on_notice=on_notice,
            on_waiting=on_waiting, pass_fds=pass_fds, start_new_session=start_new_session,
            timeout=timeout, ssh_auth_sock=ssh_auth_sock, **more)
        self.args = args
        self.returncode: int | None = None
        self._client, self._bufsize = client, bufsize
        self._flows: list[Flow] | None = None
        self._outputs: list[Flow | None] = []
        self._collected: tuple[Any, Any] | None = None
        self._relays: list[Flow | Loan] = []
        self._relay: threading.Thread | None = None
        _reap()
        self._start = Start(self._request)
        if not isinstance(self, _Run):
            try:
                self._launch()
            except BaseException:
                self._abort()
                raise

    def _launch(self) -> None:
        """After an exception, the caller must `_abort`."""
        request, start = self._request, self._start
        self.started = started = start.run(self._client)
        assert start.connection
        self._record = Record(request, started)
        self.spawn_id = started.spawn_id
        self.pid = request.pid(started, start.fds)
        self.backend = started.backend
        self.managed = tuple(started.managed)
        self.denied = self._record.denied
        self.notices = self._record.notices
        fds = start.fds
        self._relays = request.relays(fds)
        request.size_pipes(fds)
        self.stdin = self._open(fds.get(ROLES[0]), "wb", self._bufsize)
        self.stdout = self._open(fds.get(ROLES[1]), "rb", self._bufsize)
        self.stderr = self._open(fds.get(ROLES[2]), "rb", self._bufsize)
        master = fds.get(Descriptor.ROLE_TERMINAL)
        self.terminal = io.FileIO(master.release(), "r+") if master else None
        # Elsewhere output is relayed, and only the broker's word says that all has arrived.
        direct = started.backend.type == "local" and not request.on_denied and not request.on_notice
        self._worker = _Worker(start.connection, start.call, self._record,
                               fds.pop(Descriptor.ROLE_PIDFD, None) if direct else None)
        _running.add(self._worker)
        # Closed, not dropped: Python ignores a Ctrl-C that comes during a finalizer.
        for fd in fds.values():
            fd.close()
        if self._relays and not isinstance(self, _Run):
            self._relay = threading.Thread(target=self._worker.pump, daemon=True,
                                           args=[self._relays, None, lambda: True])
            start_thread(self._relay)

    def _open(self, fd: Fd | None, mode: str, bufsize: int) -> IO[Any] | None:
        if not fd:
            return None
        file: Any = open(fd.release(), mode, -1 if bufsize in (1, None) else bufsize)
        if not self._request.text:
            return file  # type: ignore[no-any-return]
        return io.TextIOWrapper(file, self._request.encoding, self._request.errors,
                                line_buffering=bufsize == 1, write_through=True)

    @property
    def exited(self) -> broker_pb2.Exited | None:
        return self._record.exited

    def poll(self) -> int | None:
        with contextlib.suppress(TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if not self._wait([], deadline_in(timeout)):
            raise TimeoutExpired(self.args, timeout or 0)
        assert self.returncode is not None
        return self.returncode

    def _outlived(self) -> bool:
        with contextlib.suppress(ValueError):  # Another thread has just closed one.
            return bool(self._relay) or any(file and not file.closed and has_writer(file)
                                            for file in (self.stdout, self.stderr, self.terminal))
        return True

    def _wait(self, flows: list[Flow], deadline: float | None) -> bool:
        if not self._worker.pump([*flows, *([] if self._relay else self._relays)], deadline,
                                 self._outlived):
            return False
        if self._relay:
            self._relay.join(left_until(deadline))
            if self._relay.is_alive():
                return False
        self.returncode = self._worker.status()
        for flow in self._relays:
            error, flow.error = flow.error, None
            if error:
                raise error
        return True

    def communicate(self, input: str | bytes | None = None,
                    timeout: float | None = None) -> tuple[Any, Any]:
        """A terminal stands in for a stdin or a stdout that is not a pipe."""
        if self._collected and not input:
            return self._collected
        if self._flows is None:
            self._flows = self._plan(self._request.encode(input))
        elif input:
            raise ValueError("Cannot send input after starting communication")
        done = self._wait(self._flows, deadline_in(timeout))
        out, err = self._output()
        if not done:
            raise TimeoutExpired(self.args, timeout or 0, out, err)
        if self.terminal:
            self.terminal.close()
        self._collected = self._whole(self.stdout, out), self._whole(self.stderr, err)
        return self._collected

    def _output(self) -> list[bytes | None]:
        return [b"".join(flow.kept) if flow else None for flow in self._outputs]

    def _whole(self, file: IO[Any] | None, rest: bytes | None) -> Any:
        """What an earlier read has left in the buffers of `file`, and then `rest`."""
        if not file or file.closed:
            return self._request.decode(rest)
        # Only reading on gets at the buffers, and they may end inside a character.
        with file, open(memory_file(), "wb") as memory:
            memory.write(rest or b"")
            memory.seek(0)
            os.dup2(memory.fileno(), file.fileno(), inheritable=False)
            return file.read()

    def _collector(self, file: IO[Any]) -> Flow:
        return Flow(None if file.closed else duplicate(file), None)

    def _plan(self, data: bytes) -> list[Flow]:
        flows = []
        terminal = self.terminal if self.terminal and not self.terminal.closed else None
        if self.stdin and not self.stdin.closed:
            with contextlib.suppress(BrokenPipeError):
                self.stdin.flush()
            flows.append(Flow(None, duplicate(self.stdin), data, to_worker=True))
            with contextlib.suppress(BrokenPipeError):
                self.stdin.close()
        elif terminal and self._request.stdin is None:
            flows.append(Flow(None, duplicate(terminal), typed(terminal, data), to_worker=True))
        elif data:
            raise ValueError("there is nowhere to send input. Pass stdin=PIPE.")
        self._outputs = [self._collector(file) if file else None
                         for file in (self.stdout, self.stderr)]
        flows += filter(None, self._outputs)
        if terminal:
            # A copy, since closing the terminal would hang up on a worker that has not ended.
            flows.append(Flow(duplicate(terminal), None))
            self._outputs[0] = self._outputs[0] or flows[-1]
        return flows

    def send_signal(self, sig: int, *, process_group: bool = False, tree: bool = False,
                    grace: float | None = None) -> None:
        self._signal(signal_request(self.spawn_id, sig, process_group, tree, grace), PATIENCE)

    def _signal(self, request: broker_pb2.SignalRequest, seconds: float) -> None:
        if self._worker.ended:
            with contextlib.suppress(UnknownSpawn):
                self._worker.connection.call("Signal", request, seconds)

    def terminate(self, *, tree: bool = False, grace: float | None = None) -> None:
        self.send_signal(signal.SIGTERM, tree=tree, grace=grace)

    def kill(self, *, tree: bool = False) -> None:
        self.send_signal(signal.SIGKILL, tree=tree)

    def resize(self, rows: int, columns: int) -> None:
        resize(self.terminal, rows, columns)

    def _close(self) -> None:
        for file in (*(self._flows or ()), self.stdout, self.stderr, self.stdin, self.terminal):
            if file:
                with contextlib.suppress(BrokenPipeError):
                    file.close()

    def __enter__(self) -> Popen:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        # A Ctrl-C does not reach the worker, so waiting might never end.
        if kind and not issubclass(kind, Exception):
            try:
                return self._abort()
            finally:
                self._close()
        try:
            self._close()
            self.wait()
        except (KeyboardInterrupt, SystemExit):
            self._abort()
            raise

    def _abort(self) -> None:
        """Ends the command, however far it has got. If the broker does not answer, the cancelled
        call does that when it goes on."""
        try:
            if hasattr(self, "_worker"):
                with contextlib.suppress(BrokerLost, Refused, ValueError):
                    self._end()
        finally:
            self._start.cancel()
            if hasattr(self, "_worker"):
                _running.discard(self._worker)

    def _end(self) -> None:
        self._signal(self._request.ending(self.started), ANSWER_SECONDS)
        # A trap must be able to write.
        flows: list[Flow | Loan] = [] if self._relay else [*self._relays]
        flows += self._flows or [
            Flow(duplicate(file), Fd(os.open(os.devnull, os.O_WRONLY)))
            for file in (self.stdout, self.stderr, self.terminal) if file and not file.closed]
        if self._worker.pump(flows, deadline_in(self._request.grace_seconds + ANSWER_SECONDS),
                             until_exit=True):
            self._worker.pump(flows, deadline_in(LAST_OUTPUT_SECONDS))
            self.returncode = self._worker.status()

    def __del__(self) -> None:
        if hasattr(self, "_worker") and self._worker in _running:
            _dropped.append(self._worker)


def _reap() -> None:
    for _ in range(len(_dropped)):
        with contextlib.suppress(IndexError):  # Another thread took it.
            worker = _dropped.pop(0)
            if not worker.pump([], deadline_in(0)):
                _dropped.append(worker)


class _Run(Popen):
    """It starts in `complete`, so that no Ctrl-C can come between the start and the `try`. Its
    caller does nothing but communicate, which can serve the relays too."""

    def _collector(self, file: IO[Any]) -> Flow:
        return Flow(file, None)  # Nothing has been read from it.

    def complete(self, input: str | bytes | None, timeout: float | None, check: bool,
                 first: Callable[[broker_pb2.Started], bytes] = lambda _: b"") -> CompletedProcess:
        data = self._request.encode(input)
        try:
            self._launch()
            out, err = self.communicate(first(self.started) + data, timeout)
        except BaseException as error:
            self._abort()
            if isinstance(error, TimeoutExpired) and self._outputs:
                error.output, error.stderr = self._output()
            raise
        finally:
            self._close()
            for flow in self._relays:
                flow.close()
        return self._record.completed(out, err, check)


def run(args: Args, *, profile: str, input: str | bytes | None = None, capture_output: bool = False,
        timeout: float | None = None, check: bool = False, **options: Any) -> CompletedProcess:
    """subprocess.run, under a profile. The other options are Popen's."""
    process = _Run(args, profile=profile, **run_options(input, capture_output, timeout, options))
    return process.complete(input, timeout, check)
