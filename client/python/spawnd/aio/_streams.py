"""A worker's descriptors on an event loop."""

from __future__ import annotations

import asyncio
import io
import select

from spawnd._flows import Fd, Flow, duplicate, last_output_bytes, read_now
from spawnd._lend import Loan


class Feeder(asyncio.ReadTransport):
    """Fills a StreamReader. Unlike asyncio's own, it can end before the pipe does."""

    def __init__(self, fd: Fd, reader: asyncio.StreamReader) -> None:
        super().__init__()
        self._fd = fd
        self._loop = asyncio.get_running_loop()
        self.reader = reader
        reader.set_transport(self)
        self.resume_reading()

    def pause_reading(self) -> None:
        if self._fd.fileno() >= 0:
            self._loop.remove_reader(self._fd.fileno())

    def resume_reading(self) -> None:
        if self._fd.fileno() >= 0:
            self._loop.add_reader(self._fd.fileno(), self._feed)

    def _feed(self) -> int:
        data = read_now(self._fd)
        if data:
            self.reader.feed_data(data)
        elif data is not None:
            self.close()
        return len(data or b"")

    def finish(self) -> None:
        """Ends with what is waiting now."""
        left = last_output_bytes(self._fd) if self._fd.fileno() >= 0 else 0
        while left > 0 and (size := self._feed()):
            left -= size
        self.close()

    def close(self) -> None:
        self.pause_reading()
        self._fd.close()
        self.reader.feed_eof()


async def open_writer(fd: Fd) -> asyncio.StreamWriter:
    loop = asyncio.get_running_loop()
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), io.FileIO(fd.release(), "w"))
    return asyncio.StreamWriter(transport, protocol, None, loop)


def abort(writer: asyncio.StreamWriter) -> None:
    if not writer.is_closing() or writer.transport.get_write_buffer_size():
        writer.transport.abort()


class TerminalStream(asyncio.StreamReader):
    """The master side of a worker's terminal: a StreamReader that can also be written to."""

    def __init__(self, master: Fd, writer: asyncio.StreamWriter, limit: int) -> None:
        super().__init__(limit)
        self._master = master
        self._writer = writer
        self._feeder = Feeder(duplicate(master), self)

    def fileno(self) -> int:
        return self._master.fileno()

    def write(self, data: bytes) -> None:
        self._writer.write(data)

    async def drain(self) -> None:
        await self._writer.drain()

    def close(self) -> None:
        """Hangs up on a worker that is still running."""
        self._feeder.close()
        self._close_input()

    def _close_input(self) -> None:
        abort(self._writer)
        self._master.close()


class Relay:
    """Drives a Flow."""

    def __init__(self, flow: Flow | Loan) -> None:
        self.flow = flow
        self.done = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._watched: tuple[int, int] | None = None
        self._soon: asyncio.Handle | None = None
        self._watch()

    def worker_ended(self, outlived: bool) -> None:
        self._unwatch()
        self.flow.worker_ended(outlived)
        self._watch()

    def close(self) -> None:
        self._unwatch()
        self.flow.close()
        self.done.set()

    def _step(self) -> None:
        self._unwatch()
        self.flow.step()
        self._watch()

    def _watch(self) -> None:
        wanted = self.flow.wants()
        if not wanted:
            self.done.set()
            return
        add = self._loop.add_reader if wanted[1] == select.POLLIN else self._loop.add_writer
        try:
            add(wanted[0], self._step)
            self._watched = wanted
        except PermissionError:  # epoll takes no regular file, which is always ready.
            self._soon = self._loop.call_soon(self._step)

    def _unwatch(self) -> None:
        if self._soon:
            self._soon.cancel()
        if self._watched:
            fd, event = self._watched
            (self._loop.remove_reader if event == select.POLLIN else self._loop.remove_writer)(fd)
        self._watched = self._soon = None
