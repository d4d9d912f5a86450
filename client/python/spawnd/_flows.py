"""Moves bytes between descriptors in steps that do not block, for a poll or an event loop."""

from __future__ import annotations

import ctypes
import fcntl
import os
import select
import stat
import sys
import termios
import threading
from typing import Protocol

CHUNK = 64 << 10
# A terminal counts only the first of its buffers. Together they hold less than this.
_TERMINAL_BYTES = 128 << 10
_MFD_CLOEXEC = 1
_LIBC = ctypes.CDLL(None, use_errno=True)


class File(Protocol):
    def fileno(self) -> int: ...
    def close(self) -> None: ...


class Fd:
    """A descriptor that closes with its last reference, if not before."""

    _number = -1  # For the finalizer, if a Ctrl-C comes before __init__.

    def __init__(self, number: int) -> None:
        self._number = number

    def fileno(self) -> int:
        return self._number

    def release(self) -> int:
        number, self._number = self._number, -1
        return number

    def close(self) -> None:
        if self._number >= 0:
            os.close(self.release())

    __del__ = close


def duplicate(file: File) -> Fd:
    return Fd(os.dup(file.fileno()))


def memory_file() -> int:
    """os.memfd_create, which conda's builds of Python lack."""
    number: int = _LIBC.memfd_create(b"output", _MFD_CLOEXEC)
    if number < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return number


def _renew_lock() -> None:
    global _reading
    _reading = threading.Lock()


_reading = threading.Lock()
os.register_at_fork(after_in_child=_renew_lock)


def ready(file: File, events: int, seconds: float = 0) -> bool:
    poll = select.poll()
    poll.register(file.fileno(), events)
    return bool(poll.poll(seconds * 1000))


def has_writer(file: File) -> bool:
    return not ready(file, 0)


def waiting_bytes(file: File) -> int:
    return int.from_bytes(fcntl.ioctl(file.fileno(), termios.FIONREAD, bytes(4)), sys.byteorder)


def last_output_bytes(file: File) -> int:
    """Once a worker has ended, all that it wrote lies within this many more bytes."""
    is_terminal = stat.S_ISCHR(os.fstat(file.fileno()).st_mode)
    return _TERMINAL_BYTES if is_terminal else waiting_bytes(file)


def read_now(file: File, shared: bool = False) -> bytes | None:
    """None if nothing is waiting, and b"" at the end."""
    try:
        # Of two threads that share a blocking stdin, the second would wait in read().
        with _reading if shared else threading.Lock():
            return os.read(file.fileno(), CHUNK) if ready(file, select.POLLIN) else None
    except BlockingIOError:
        return None
    except OSError:  # A terminal ends with EIO.
        return b""


class Flow:
    """Copies `data` and then `source` to `sink`, or with no sink to `kept`. Closes both."""

    def __init__(self, source: File | None, sink: File | None, data: bytes = b"", *,
                 to_worker: bool = False) -> None:
        self.kept: list[bytes] = []
        self.error: OSError | None = None
        self.to_worker = to_worker
        self._source, self._sink = source, sink
        self._pending = memoryview(data)
        self._left: int | None = None
        self._most = CHUNK
        if sink and to_worker:
            os.set_blocking(sink.fileno(), False)
        elif sink and not stat.S_ISREG(os.fstat(sink.fileno()).st_mode):
            # The caller's file is shared, so it stays blocking. This much fits once it is writable.
            self._most = select.PIPE_BUF
        self._settle()

    def wants(self) -> tuple[int, int] | None:
        """The descriptor and the event to wait for before the next step, or None at the end."""
        if self._pending and self._sink:
            return self._sink.fileno(), select.POLLOUT
        return (self._source.fileno(), select.POLLIN) if self._source else None

    def step(self) -> None:
        if not self._pending:
            self._read()
        try:
            while self._pending and self._sink and ready(self._sink, select.POLLOUT):
                written = os.write(self._sink.fileno(), self._pending[:self._most])
                self._pending = self._pending[written:]
        except BlockingIOError:
            pass
        except OSError as error:
            if not self.to_worker and not isinstance(error, ConnectionError):
                self.error = error
            self.close()
        self._settle()

    def has_writer(self) -> bool:
        """Whether any process can still add to the source."""
        return self._source is not None and has_writer(self._source)

    def worker_ended(self, outlived: bool) -> None:
        """If the worker may be `outlived`, its output ends with what is waiting now."""
        if self.to_worker:
            self.close()
        elif outlived and self._source and self._left is None:
            self._left = last_output_bytes(self._source)
            self._settle()

    def close(self) -> None:
        self._pending = memoryview(b"")
        self._close_source()
        self._settle()

    def _read(self) -> None:
        if not self._source:
            return
        data = read_now(self._source)
        if data and self._sink:
            self._pending = memoryview(data)
        elif data:
            self.kept.append(data)
        elif data is not None:
            self._close_source()
        if data and self._left is not None:
            self._left -= len(data)

    def _close_source(self) -> None:
        if self._source:
            self._source.close()
            self._source = None

    def _settle(self) -> None:
        if self._source and self._left is not None:
            if self._left <= 0 or not ready(self._source, select.POLLIN):
                self._close_source()
        if self._sink and not self._source and not self._pending:
            self._sink.close()
            self._sink = None
