"""The streams of Attach and Watch, for event loops."""

from __future__ import annotations

import asyncio
import collections
import contextlib
from subprocess import TimeoutExpired
from typing import TYPE_CHECKING, Any, TypeVar

from spawnd._channel import PATIENCE
from spawnd._detached import DetachedBase
from spawnd._errors import BrokerLost
from spawnd._events import (CLOSE_STDIN, LEAVE, Output, Reading, ended, input_messages,
                            resize_message, watch_event)
from spawnd.aio._loop import background
from spawnd.v1.broker_pb2 import WatchEvent

if TYPE_CHECKING:
    from spawnd.aio._client import Connection

S = TypeVar("S", bound="_Stream")
# More than gRPC holds of a call that nobody reads.
_MOST_READ_AHEAD = 16 << 20
_SLOW_WRITE_SECONDS = 0.05


class _Stream:
    """gRPC cancels a whole call with one of its reads or writes, so each is a task of its own."""

    def __init__(self, connection: Connection, call: Any) -> None:
        self._connection = connection
        self._call = call
        self._turn = asyncio.Lock()
        # Those that the caller has yet to take. Only the last may be unfinished.
        self._reads: collections.deque[asyncio.Task[bytes | None]] = collections.deque()
        self._unread_bytes = 0

    async def _fetch(self, call: Any) -> bytes | None:
        data = await self._connection.read(call)
        self._unread_bytes += len(data or b"")
        return data

    async def _read(self) -> bytes | None:
        """None at the end. Cancelling it loses nothing."""
        async with self._turn:
            if not self._call:
                return None
            if not self._reads:
                self._reads.append(background(self._fetch(self._call)))
            await asyncio.wait([self._reads[0]])
            reading = self._reads.popleft()
        if not self._call:
            return None
        if reading.cancelled():
            self._cancel()
            raise BrokerLost("the call was cancelled")
        if reading.exception() or reading.result() is None:
            self._cancel()
        self._unread_bytes -= len(reading.result() or b"")
        return reading.result()

    async def _read_first(self) -> bytes | None:
        try:
            return await self._read()
        except BaseException:
            self._cancel()
            raise

    def _cancel(self) -> None:
        call, self._call = self._call, None
        if call:
            call.cancel()

    async def close(self) -> None:
        """Ends the iteration, also in another task. No worker is affected."""
        self._cancel()

    def __aiter__(self: S) -> S:
        return self

    async def __aenter__(self: S) -> S:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind:
            self._cancel()
        else:
            await self.close()


class Watch(_Stream):
    """As spawnd.Watch."""

    _first: bytes | None = None

    async def _open(self) -> Watch:
        self._first = await self._read_first()
        return self

    async def __anext__(self) -> WatchEvent:
        data, self._first = self._first or await self._read(), None
        if data is None:
            raise StopAsyncIteration
        return watch_event(data)


class OutputStream(_Stream, Reading):
    """As spawnd.OutputStream."""

    def __init__(self, connection: Connection, call: Any, spawn: DetachedBase, offset: int) -> None:
        _Stream.__init__(self, connection, call)
        Reading.__init__(self, spawn, offset)

    async def _open(self) -> None:
        self._note(await self._read_first() or b"")  # Started, or the refusal.

    async def __anext__(self) -> Output:
        try:
            while (data := await self._read()) is not None:
                if output := self._note(data):
                    return output
        except BrokerLost:
            if not self.exited:  # Or it is only a write that came too late.
                raise
        raise StopAsyncIteration


class Attachment(OutputStream):
    """As spawnd.Attachment."""

    def __init__(self, connection: Connection, call: Any, spawn: DetachedBase, offset: int) -> None:
        super().__init__(connection, call, spawn, offset)
        self._writing = asyncio.Lock()
        self._has_sent = False

    async def close(self, timeout: float | None = PATIENCE) -> None:
        try:
            if self._has_sent and self._call:
                self._leaving = True
                leaving = background(self._leave())
                await asyncio.wait([leaving], timeout=timeout)
                if not leaving.done():
                    raise TimeoutExpired(self._spawn.spawn_id, timeout or 0)
                leaving.result()
        finally:
            self._cancel()

    async def _leave(self) -> None:
        await self._write(LEAVE)
        async for _ in self:
            pass

    async def write(self, data: bytes) -> None:
        self._spawn._check_input()
        for message in input_messages(data):
            await self._send(message)

    async def close_stdin(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            await self._send(CLOSE_STDIN)

    async def resize(self, rows: int, columns: int) -> None:
        self._spawn._check_size(rows, columns)
        with contextlib.suppress(BrokenPipeError):
            await self._send(resize_message(rows, columns))

    async def _send(self, message: bytes) -> None:
        if self._leaving or self._spawn.exited:
            raise ended()
        self._has_sent = True
        writing = background(self._write(message))
        await asyncio.wait([writing])
        if writing.cancelled() or not writing.result():
            raise ended()

    async def _write(self, message: bytes) -> bool:
        async with self._writing:
            if not self._call or self._call.done():
                return False
            writing = background(self._call.write(message))
            await asyncio.wait([writing], timeout=_SLOW_WRITE_SECONDS)
            # A write to a call that has ended waits for its status, which comes after all output.
            while self._call and not writing.done():
                await asyncio.wait([writing, *self._read_ahead()], timeout=_SLOW_WRITE_SECONDS,
                                   return_when=asyncio.FIRST_COMPLETED)
            writing.cancel()
            return True  # If it failed, reading says why.

    def _read_ahead(self) -> list[asyncio.Task[Any]]:
        """The read to wait for, unless the call has ended or enough is unread."""
        if self._reads:
            last = self._reads[-1]
            if not last.done():
                return [last]
            if (last.cancelled() or last.exception() or last.result() is None
                    or self._unread_bytes > _MOST_READ_AHEAD):
                return []
        self._reads.append(background(self._fetch(self._call)))
        return [self._reads[-1]]
