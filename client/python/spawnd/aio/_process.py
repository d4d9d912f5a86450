"""Process and run."""

from __future__ import annotations

import asyncio
import contextlib
import signal
from collections.abc import Coroutine
from subprocess import TimeoutExpired
from typing import Any

from spawnd._channel import Descriptors
from spawnd._errors import BrokerLost, Refused, UnknownSpawn
from spawnd._flows import CHUNK, duplicate
from spawnd._request import (ROLES, Args, CompletedProcess, Record, Request, Word, resize,
                             returncode, run_options, typed)
from spawnd.aio import _client
from spawnd.aio._streams import Feeder, Relay, TerminalStream, abort, open_writer
from spawnd.v1 import broker_pb2
from spawnd.v1.channel_pb2 import Descriptor

_tasks: set[asyncio.Task[None]] = set()  # A loop holds its tasks only weakly.


def _background(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


class Process:
    """asyncio.subprocess.Process, under a profile."""

    def __init__(self, request: Request, connection: _client.Connection, call: Any,
                 started: broker_pb2.Started) -> None:
        self._request = request
        self._connection = connection
        self._call = call
        self._record = Record(request, started)
        self.started = started
        self.spawn_id = started.spawn_id
        self.pid = started.pid
        self.backend = started.backend
        self.denied = self._record.denied
        self.notices = self._record.notices
        self.returncode: int | None = None
        self.stdin: asyncio.StreamWriter | None = None
        self.stdout: asyncio.StreamReader | None = None
        self.stderr: asyncio.StreamReader | None = None
        self.terminal: TerminalStream | None = None
        self._feeders: list[Feeder] = []
        self._relays: list[Relay] = []
        self._kept: dict[asyncio.StreamReader, list[bytes]] = {}
        self._failure: Exception | None = None
        self._ended = asyncio.Event()

    async def _attach(self, fds: Descriptors, limit: int) -> None:
        self._relays = [Relay(flow) for flow in self._request.relays(fds)]
        feeders = {role: Feeder(fds[role], asyncio.StreamReader(limit))
                   for role in ROLES[1:] if role in fds}
        self._feeders += feeders.values()
        self.stdout, self.stderr = (feeders[role].reader if role in feeders else None
                                    for role in ROLES[1:])
        if ROLES[0] in fds:
            self.stdin = await open_writer(fds[ROLES[0]])
        if master := fds.get(Descriptor.ROLE_TERMINAL):
            self.terminal = TerminalStream(master, await open_writer(duplicate(master)), limit)
            self._feeders.append(self.terminal._feeder)
        _background(self._follow())

    async def _follow(self) -> None:
        try:
            while event := await self._connection.next_event(self._call):
                self._record.note(event)
        except (BrokerLost, Refused) as error:
            self._failure = error
        except BaseException:
            self._abort()
            raise
        finally:
            outlived = self.started.HasField("sandbox") or not self.exited
            self._close_input()
            for relay in self._relays:
                relay.worker_ended(outlived)
            for feeder in self._feeders if outlived else ():
                feeder.finish()
            if self.exited:
                self.returncode = returncode(self.exited)
            self._call = None
            self._ended.set()

    def _close_input(self) -> None:
        if self.stdin:
            abort(self.stdin)
        if self.terminal:
            self.terminal._close_input()

    def _abort(self) -> None:
        """Cancelling the call kills the worker."""
        if self._call:
            self._call.cancel()
        self._close_input()
        for relay in self._relays:
            relay.close()
        for feeder in self._feeders:
            feeder.close()

    @property
    def exited(self) -> broker_pb2.Exited | None:
        return self._record.exited

    async def wait(self) -> int:
        await self._ended.wait()
        for relay in self._relays:
            await relay.done.wait()
            error, relay.flow.error = relay.flow.error, None
            if error:
                raise error
        if self.returncode is None:
            raise BrokerLost(str(self._failure or "the connection closed before the worker ended"))
        return self.returncode

    async def communicate(self, input: str | bytes | None = None) -> tuple[Any, Any]:
        """A terminal stands in for a stdin or a stdout that is not a pipe."""
        data = self._request.encode(input)
        if self.stdin:
            if data and not self.stdin.is_closing():
                self.stdin.write(data)
            self.stdin.close()
        elif self.terminal and self._request.stdin is None:
            if self.terminal.fileno() >= 0:
                self.terminal.write(typed(self.terminal, data))
        elif data:
            raise ValueError("there is nowhere to send input. Pass stdin=PIPE.")
        await asyncio.gather(*(self._collect(feeder.reader) for feeder in self._feeders))
        await self.wait()
        out, err = self._output()
        return self._request.decode(out), self._request.decode(err)

    async def _collect(self, reader: asyncio.StreamReader) -> None:
        kept = self._kept.setdefault(reader, [])
        while data := await reader.read(CHUNK):
            kept.append(data)

    def _output(self) -> list[bytes | None]:
        return [b"".join(self._kept.get(reader, ())) if reader else None
                for reader in (self.stdout or self.terminal, self.stderr)]

    def send_signal(self, signal: int, *, process_group: bool = False) -> None:
        """Returns at once, as asyncio's does. The signal follows."""
        if not 1 <= signal <= 64:
            raise ValueError("a signal's number is from 1 to 64")
        if not self._ended.is_set():
            _background(self._signal(signal, process_group))

    async def _signal(self, number: int, process_group: bool) -> None:
        with contextlib.suppress(UnknownSpawn, BrokerLost):  # wait() reports the latter.
            await self._connection.call("Signal", broker_pb2.SignalRequest(
                spawn_id=self.spawn_id, signal=number, process_group=process_group))

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def resize(self, rows: int, columns: int) -> None:
        if not (self.terminal and self._ended.is_set()):
            resize(self.terminal, rows, columns)

    async def _complete(self, input: str | bytes | None, timeout: float | None, check: bool,
                        first: bytes = b"") -> CompletedProcess:
        try:
            out, err = await asyncio.wait_for(
                self.communicate(first + self._request.encode(input)), timeout)
        except asyncio.TimeoutError:
            await self._signal(signal.SIGKILL, True)
            await self._ended.wait()
            out, err = self._output()
            raise TimeoutExpired(self._request.args, timeout or 0, out, err) from None
        finally:
            self._abort()
        return self._record.completed(out, err, check)


async def start(args: Args, *, profile: str, client: _client.Client | None = None,
                limit: int = CHUNK, **options: Any) -> Process:
    request = Request(args, profile, **options)
    connection = await (client or _client.DEFAULT)._live()
    try:
        call, started, fds = await connection.spawn(request)
    except BaseException:
        request.abandon()
        raise
    process = Process(request, connection, call, started)
    try:
        await process._attach(fds, limit)
    except BaseException:
        process._abort()
        raise
    finally:
        fds.clear()
    return process


async def create_subprocess_exec(program: Word, *args: Word, profile: str,
                                 **options: Any) -> Process:
    """asyncio's, under a profile. The options are spawnd.Popen's, with `limit` for `bufsize`."""
    return await start([program, *args], profile=profile, **options)


async def create_subprocess_shell(cmd: str | bytes, *, profile: str, **options: Any) -> Process:
    return await start(cmd, profile=profile, shell=True, **options)


async def run(args: Args, *, profile: str, input: str | bytes | None = None,
              capture_output: bool = False, timeout: float | None = None, check: bool = False,
              **options: Any) -> CompletedProcess:
    """As spawnd.run. Cancelling it kills the worker."""
    process = await start(args, profile=profile, **run_options(input, capture_output, options))
    return await process._complete(input, timeout, check)
