"""Feeds a worker from a file of the caller's, and takes from that only what the worker has read.

It goes in rounds: copy the source's next bytes to the worker's pipe, and take them from the source
as they leave the pipe. lent_input.cc does the same for spawnctl.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import logging
import os
import select
import socket
import stat
import time

from spawnd._flows import CHUNK, Fd, read_now, ready, waiting_bytes

# Each round ends in a short stall, so a worker that has read this much gets rounds of this size.
_BULK = 512 << 10
_SHORTEST_PAUSE = 20e-6
_LONGEST_PAUSE = 50e-3
_SPLICE_F_NONBLOCK = 2

# For calls that Python lacks, and because a socket.socket may change the flags of a shared socket.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.tee.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_size_t, ctypes.c_uint]
_libc.recv.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_libc.tee.restype = _libc.splice.restype = _libc.recv.restype = ctypes.c_ssize_t


def _checked(result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def _resize(pipe: Fd, size: int) -> bool:
    try:
        fcntl.fcntl(pipe.fileno(), fcntl.F_SETPIPE_SZ, size)
    except OSError:
        return False
    return True


def _widen(pipe: Fd, size: int) -> None:
    """If the user's pipes hold too much already, the rounds are just shorter."""
    if fcntl.fcntl(pipe.fileno(), fcntl.F_GETPIPE_SZ) < size:
        _resize(pipe, size)


class _Source:
    """One that cannot be looked at without taking, such as a terminal."""

    def __init__(self, fd: Fd) -> None:
        self.fd = fd
        self._taken = b""

    def peek(self, most: int) -> bytes:
        """The next bytes, or b"" at the end. Raises BlockingIOError in place of waiting."""
        data = self._taken or read_now(self.fd, shared=True)
        if data is None:
            raise BlockingIOError
        self._taken = data
        return data[:most]

    def starts_with(self, lent: memoryview) -> bool:
        """Comparing only a sample saves a copy of all the input."""
        sample = bytes(lent[:select.PIPE_BUF])
        return self.peek(len(sample)) == sample

    def skip(self, count: int) -> None:
        self._taken = self._taken[count:]

    def close(self) -> None:
        if self._taken and os.isatty(self.fd.fileno()):
            logging.getLogger("spawnd").warning(
                "spawnd: the command did not read %d typed bytes, and a terminal cannot take them "
                "back. To keep them, pass stdin=DEVNULL.", len(self._taken))
        self.fd.close()


class _File(_Source):
    _offset = 0  # Of the first byte that is lent and not yet read.

    def peek(self, most: int) -> bytes:
        self._offset = os.lseek(self.fd.fileno(), 0, os.SEEK_CUR)
        return os.pread(self.fd.fileno(), most, self._offset)

    def starts_with(self, lent: memoryview) -> bool:
        """The content may have changed, so the offset tells."""
        return os.lseek(self.fd.fileno(), 0, os.SEEK_CUR) == self._offset

    def skip(self, count: int) -> None:
        self._offset = os.lseek(self.fd.fileno(), count, os.SEEK_CUR)


class _Socket(_Source):
    def peek(self, most: int) -> bytes:
        return self._receive(most, socket.MSG_PEEK)

    def skip(self, count: int) -> None:
        self._receive(count, 0)

    def _receive(self, most: int, flags: int) -> bytes:
        buffer = ctypes.create_string_buffer(most)
        size = _checked(_libc.recv(self.fd.fileno(), buffer, most, flags | socket.MSG_DONTWAIT))
        return ctypes.string_at(buffer, size)


class _Pipe(_Source):
    def __init__(self, fd: Fd) -> None:
        super().__init__(fd)
        # A pipe's bytes can be copied only to another pipe, and dropped only into a file.
        self._out, self._in = map(Fd, os.pipe())
        self._null = Fd(os.open(os.devnull, os.O_WRONLY))

    def peek(self, most: int) -> bytes:
        if most == _BULK:
            _widen(self.fd, most)
            _widen(self._in, most)
        count = _checked(_libc.tee(self.fd.fileno(), self._in.fileno(), most, _SPLICE_F_NONBLOCK))
        data = b""
        while len(data) < count:  # A pipe in packet mode gives one packet at a time.
            data += os.read(self._out.fileno(), count - len(data))
        return data

    def skip(self, count: int) -> None:
        _checked(_libc.splice(self.fd.fileno(), None, self._null.fileno(), None,
                              ctypes.c_size_t(count), _SPLICE_F_NONBLOCK))

    def close(self) -> None:
        for fd in (self.fd, self._out, self._in, self._null):
            fd.close()


def _source(fd: Fd) -> _Source:
    mode = os.fstat(fd.fileno()).st_mode
    if stat.S_ISFIFO(mode):
        return _Pipe(fd)
    if stat.S_ISSOCK(mode):
        kind = ctypes.c_int()
        size = ctypes.c_uint(ctypes.sizeof(kind))
        _checked(_libc.getsockopt(fd.fileno(), socket.SOL_SOCKET, socket.SO_TYPE,
                                  ctypes.byref(kind), ctypes.byref(size)))
        return _Socket(fd) if kind.value == socket.SOCK_STREAM else _Source(fd)
    if stat.S_ISREG(mode) or stat.S_ISBLK(mode):
        with contextlib.suppress(OSError):
            os.pread(fd.fileno(), 0, 0)
            return _File(fd)
    return _Source(fd)


class Loan:
    """A Flow from `source` to the worker's `pipe`. Closes both."""

    def __init__(self, source: Fd, pipe: Fd) -> None:
        self.error: OSError | None = None
        self._source = _source(source)
        self._pipe = pipe
        self._lent = memoryview(b"")  # In the pipe at the last look.
        self._read_bytes = 0
        self._lent_time = 0.0
        self._timer: Fd | None = None
        self._wanted: tuple[int, int] | None = (source.fileno(), select.POLLIN)
        os.set_blocking(pipe.fileno(), False)

    def wants(self) -> tuple[int, int] | None:
        return self._wanted

    def step(self) -> None:
        try:
            if not self._settle() and not self._lend():
                return self.close()
            self._wanted = self._event()
        except BlockingIOError:
            self._wanted = self._source.fd.fileno(), select.POLLIN
        except OSError:
            self.close()

    def has_writer(self) -> bool:
        return False

    def worker_ended(self, outlived: bool) -> None:
        self.close()

    def close(self) -> None:
        if self._wanted:
            self._wanted = None
            self._settle()
            self._source.close()
            self._pipe.close()
            if self._timer:
                self._timer.close()

    def _lend(self) -> bool:
        """Returns False at the end of the input."""
        if ready(self._pipe, 0):  # The worker has closed it.
            return False
        data = self._source.peek(CHUNK if self._read_bytes < _BULK else _BULK)
        if len(data) > select.PIPE_BUF:
            _widen(self._pipe, len(data))
        self._lent = memoryview(data)[:os.write(self._pipe.fileno(), data)]
        self._lent_time = time.monotonic()
        return bool(data)

    def _settle(self) -> int:
        """Takes from the source what has left the pipe, and returns how much has not."""
        unread = waiting_bytes(self._pipe)
        count = max(0, len(self._lent) - unread)  # A worker can also write to its own input.
        read, self._lent = self._lent[:count], self._lent[count:]
        self._read_bytes += count
        with contextlib.suppress(OSError):
            # If another reader has taken these bytes, the ones there now have reached nobody.
            if count and self._source.starts_with(read):
                self._source.skip(count)
        return unread

    def _event(self) -> tuple[int, int]:
        """No event says that a pipe is empty, only that it is no longer full. Cut down to one page,
        the two are the same."""
        if ready(self._pipe, 0):
            raise BrokenPipeError
        if not ready(self._pipe, select.POLLOUT) or _resize(self._pipe, 1):
            return self._pipe.fileno(), select.POLLOUT
        # A pause that grows with the wait costs a slow reader little time, an idle one little work.
        pause = min(max((time.monotonic() - self._lent_time) / 8, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if not self._timer:
            self._timer = Fd(_checked(_libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC)))
        once = (ctypes.c_long * 4)(0, 0, 0, int(pause * 1e9))
        _checked(_libc.timerfd_settime(self._timer.fileno(), 0, once, None))
        return self._timer.fileno(), select.POLLIN
