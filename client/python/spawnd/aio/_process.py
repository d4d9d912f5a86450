"""Process and run."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable
from subprocess import TimeoutExpired
from typing import Any

from spawnd._channel import ANSWER_SECONDS, Descriptors
from spawnd._errors import BrokerLost, Refused, UnknownSpawn
from spawnd._flows import CHUNK, duplicate
from spawnd._process import LAST_OUTPUT_SECONDS
from spawnd._request import (ROLES, Args, CompletedProcess, Record, Request, Word, resize,
                             returncode, run_options, signal_request, typed)
from spawnd.aio import _client
from spawnd.aio._loop import background
from spawnd.aio._start import Start
from spawnd.aio._streams import Feeder, Relay, TerminalStream, abort, open_writer
from spawnd.v1 import broker_pb2
from spawnd.v1.channel_pb2 import Descriptor

_MOST_GRACE_SECONDS = 300  # The broker's limit.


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
        self.pid: int | None = started.pid
        self.backend = started.backend
        self.managed = tuple(started.managed)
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
        self.pid = self._request.pid(self.started, fds)
        self._relays = [Relay(flow) for flow in self._request.relays(fds)]
        self._request.size_pipes(fds)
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
        background(self._follow())

    async def _follow(self) -> None:
        try:
            while (event := await self._connection.read(self._call)) is not None:
                self._record.note(broker_pb2.SpawnEvent.FromString(event))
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
        """Cancelling the call ends the worker."""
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

    def send_signal(self, signal: int, *, process_group: bool = False, tree: bool = False,
                    grace: float | None = None) -> None:
        """Returns at once, as asyncio's does. The signal follows."""
        if not 1 <= signal <= 64:
            raise ValueError("a signal's number is from 1 to 64")
        if grace is not None and not 0 <= grace <= _MOST_GRACE_SECONDS:
            raise ValueError(f"grace is from 0 to {_MOST_GRACE_SECONDS} seconds")
        if not self._ended.is_set():
            background(self._signal(
                signal_request(self.spawn_id, signal, process_group, tree, grace)))

    async def _signal(self, request: broker_pb2.SignalRequest) -> None:
        try:
            await self._connection.call("Signal", request)
        except (UnknownSpawn, BrokerLost):  # wait() reports the latter.
            pass
        except Refused as error:
            logging.getLogger("spawnd").error("spawnd: the signal was not sent: %s", error)

    def terminate(self, *, tree: bool = False, grace: float | None = None) -> None:
        self.send_signal(signal.SIGTERM, tree=tree, grace=grace)

    def kill(self, *, tree: bool = False) -> None:
        self.send_signal(signal.SIGKILL, tree=tree)

    def resize(self, rows: int, columns: int) -> None:
        if not (self.terminal and self._ended.is_set()):
            resize(self.terminal, rows, columns)

    async def _complete(self, data: bytes, timeout: float | None, check: bool) -> CompletedProcess:
        # It goes on while the worker is ended, so that a trap can write.
        talking = background(self.communicate(data))
        try:
            try:
                await asyncio.wait([talking], timeout=timeout)
            except asyncio.CancelledError:
                await self._end(talking)
                raise
            if not talking.done():
                await self._end(talking)
                out, err = self._output()
                raise TimeoutExpired(self._request.args, timeout or 0, out, err)
            return self._record.completed(*talking.result(), check)
        finally:
            talking.cancel()
            self._abort()

    async def _end(self, talking: asyncio.Task[Any]) -> None:
        """If the broker does not answer, the cancelled call ends the command when it goes on."""
        if not self._ended.is_set():
            try:
                with contextlib.suppress(UnknownSpawn):
                    await self._connection.call("Signal", self._request.ending(self.started),
                                                ANSWER_SECONDS)
            except (BrokerLost, Refused):
                return
            await asyncio.wait([background(self._ended.wait())],
                               timeout=self._request.grace_seconds + ANSWER_SECONDS)
        await asyncio.wait([talking], timeout=LAST_OUTPUT_SECONDS)


async def _launch(start: Start, client: _client.Client | None, limit: int) -> Process:
    """After an exception, the caller must cancel `start`."""
    started = await start.run(client)
    assert start.connection
    process = Process(start.request, start.connection, start.call, started)
    try:
        await process._attach(start.fds, limit)
    except BaseException:
        process._abort()
        raise
    finally:
        start.fds.clear()
    return process


async def start(args: Args, *, profile: str, client: _client.Client | None = None,
                limit: int = CHUNK, **options: Any) -> Process:
    starting = Start(Request.of(args, profile, **options))
    try:
        return await _launch(starting, client, limit)
    except BaseException:
        starting.cancel()
        raise


async def complete(request: Request, input: str | bytes | None, timeout: float | None, check: bool,
                   first: Callable[[broker_pb2.Started], bytes] = lambda _: b"", *,
                   client: _client.Client | None, limit: int) -> CompletedProcess:
    """`first` gives what to send before `input`."""
    data = request.encode(input)
    starting = Start(request)
    try:
        process = await _launch(starting, client, limit)
        return await process._complete(first(process.started) + data, timeout, check)
    finally:
        starting.cancel()


async def create_subprocess_exec(program: Word, *args: Word, profile: str,
                                 **options: Any) -> Process:
    """asyncio's, under a profile. The options are spawnd.Popen's, with `limit` for `bufsize`."""
    if options.get("shell"):
        raise ValueError("shell must be False. For a shell, use create_subprocess_shell.")
    return await start([program, *args], profile=profile, **options)


async def create_subprocess_shell(cmd: str | bytes, *, profile: str, **options: Any) -> Process:
    if not options.pop("shell", True):
        raise ValueError("shell must be True. For no shell, use create_subprocess_exec.")
    return await start(cmd, profile=profile, shell=True, **options)


async def run(args: Args, *, profile: str, input: str | bytes | None = None,
              capture_output: bool = False, timeout: float | None = None, check: bool = False,
              client: _client.Client | None = None, limit: int = CHUNK,
              **options: Any) -> CompletedProcess:
    """As spawnd.run. Cancelling it ends the command, as its timeout does."""
    request = Request.of(args, profile, **run_options(input, capture_output, timeout, options))
    return await complete(request, input, timeout, check, client=client, limit=limit)
