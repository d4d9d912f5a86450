"""The streams of Attach and Watch, for threads, and what they share with those for event loops."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import errno
import os
import threading
from collections.abc import Iterator
from subprocess import TimeoutExpired
from typing import TYPE_CHECKING, Any, TypeVar

import grpc

from spawnd._channel import PATIENCE
from spawnd._errors import BrokerLost
from spawnd._flows import CHUNK
from spawnd._pool import Job, deadline_in
from spawnd.v1.broker_pb2 import ExecEvent, ExecRequest, Exited, WatchEvent

if TYPE_CHECKING:
    from spawnd._client import Connection
    from spawnd._detached import DetachedBase

S = TypeVar("S", bound="_Stream")
CLOSE_STDIN = ExecRequest(close_stdin=True).SerializeToString()
LEAVE = ExecRequest(leave=True).SerializeToString()


@dataclasses.dataclass(frozen=True)
class Output:
    """Some of a detached worker's output. A terminal's counts as `stdout`."""

    stdout: bytes
    stderr: bytes
    # How many bytes are missing here, because the broker no longer keeps them.
    dropped: int
    # Where to go on reading.
    offset: int


def joined(pieces: list[Output], offset: int) -> Output:
    return Output(b"".join(piece.stdout for piece in pieces),
                  b"".join(piece.stderr for piece in pieces),
                  sum(piece.dropped for piece in pieces), offset)


class Reading:
    """Turns the events of one Attach into Output, and tells the spawn's handle of the others."""

    def __init__(self, spawn: DetachedBase, offset: int) -> None:
        self.offset = offset
        self.exited: Exited | None = None
        self._spawn = spawn
        self._leaving = False  # The caller reads no more output.
        self._heard: collections.Counter[bytes] = collections.Counter()

    def _note(self, data: bytes) -> Output | None:
        event = ExecEvent.FromString(data)
        kind = event.WhichOneof("event")
        if kind in ("stdout", "stderr", "dropped"):
            if self._leaving:
                return None
            self.offset = event.offset or self.offset
            return Output(event.stdout, event.stderr, event.dropped.bytes, self.offset)
        if kind == "started":
            self._spawn.started = event.started
        elif kind == "exited":
            self.exited = self._spawn.exited = event.exited
        else:
            self._heard[data] += 1
            self._spawn._hear(event, self._heard[data])
        return None


def input_messages(data: bytes) -> Iterator[bytes]:
    view = memoryview(data).cast("B")
    for start in range(0, len(view), CHUNK):
        yield ExecRequest(stdin=bytes(view[start:start + CHUNK])).SerializeToString()


def resize_message(rows: int, columns: int) -> bytes:
    message: bytes = ExecRequest(resize={"rows": rows, "columns": columns}).SerializeToString()
    return message


def watch_event(data: bytes) -> WatchEvent:
    event: WatchEvent = WatchEvent.FromString(data)
    return event


def ended() -> BrokenPipeError:
    return BrokenPipeError(errno.EPIPE, "the attachment has ended")


class _Stream:
    def __init__(self, connection: Connection, call: Any) -> None:
        self._connection = connection
        self._call = call
        self._replies = iter(call)
        self._closed = False
        self._reading = threading.Lock()
        self._pid = os.getpid()

    def _read(self) -> bytes | None:
        """None at the end."""
        if self._pid != os.getpid():
            raise BrokerLost("the stream belongs to the parent process")
        try:
            with self._reading:
                data: bytes | None = None if self._closed else next(self._replies, None)
        except BaseException as error:
            closed = self._closed
            self._cancel()  # gRPC cannot go on with a read that was interrupted.
            if not isinstance(error, (grpc.RpcError, ValueError)):
                raise
            if closed:
                return None
            if isinstance(error, ValueError):
                raise BrokerLost("the client was closed") from None
            raise self._connection.channel.failure(error) from None
        if data is None:
            self._closed = True
        return data

    def _cancel(self) -> None:
        self._closed = True
        if self._pid == os.getpid():
            self._call.cancel()

    def close(self) -> None:
        """Ends the iteration, also in another thread. No worker is affected."""
        self._cancel()

    def __iter__(self: S) -> S:
        return self

    def __enter__(self: S) -> S:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind:
            self._cancel()
        else:
            self.close()


class Watch(_Stream):
    """Yields WatchEvents. The first, `current`, has already arrived."""

    def __init__(self, connection: Connection, call: Any) -> None:
        super().__init__(connection, call)
        self._first = self._read()

    def __next__(self) -> WatchEvent:
        data, self._first = self._first or self._read(), None
        if data is None:
            raise StopIteration
        return watch_event(data)


class OutputStream(_Stream, Reading):
    """Yields a detached worker's Output. `offset` is where to go on in a later call."""

    def __init__(self, connection: Connection, call: Any, spawn: DetachedBase, offset: int) -> None:
        _Stream.__init__(self, connection, call)
        Reading.__init__(self, spawn, offset)
        self._note(self._read() or b"")  # Started, or the refusal.

    def __next__(self) -> Output:
        while (data := self._read()) is not None:
            if output := self._note(data):
                return output
        raise StopIteration


class Attachment(OutputStream):
    """An OutputStream that also takes the worker's input. One thread may read as another writes."""

    _has_sent = False

    def close(self, timeout: float | None = PATIENCE) -> None:
        """Leaves the worker running, once the broker has passed on what was written."""
        try:
            if self._has_sent and not self._closed and self._pid == os.getpid():
                self._leaving = True
                if not Job(self._leave).wait(deadline_in(timeout)):
                    raise TimeoutExpired(self._spawn.spawn_id, timeout or 0)
        finally:
            self._cancel()

    def _leave(self) -> None:
        self._call.send(LEAVE)
        for _ in self:
            pass

    def write(self, data: bytes) -> None:
        """Returns once all is on its way."""
        self._spawn._check_input()
        for message in input_messages(data):
            self._send(message)

    def close_stdin(self) -> None:
        """Ends the worker's input for good. A terminal gets its end-of-file key."""
        with contextlib.suppress(BrokenPipeError):
            self._send(CLOSE_STDIN)

    def resize(self, rows: int, columns: int) -> None:
        self._spawn._check_size(rows, columns)
        with contextlib.suppress(BrokenPipeError):
            self._send(resize_message(rows, columns))

    def _send(self, message: bytes) -> None:
        if self._closed or self._leaving or self._spawn.exited or self._pid != os.getpid():
            raise ended()
        self._has_sent = True
        if not self._call.send(message):
            raise ended()
