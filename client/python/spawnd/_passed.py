"""Relays the descriptors of `pass_fds`. For each, the worker has one end of a socket pair."""

from __future__ import annotations

import ctypes
import fcntl
import os
import select
import socket
import stat

from spawnd._flows import Fd, Flow, duplicate, read_now, ready

# Not through socket.socket, which may change the flags of a socket that is shared.
_libc = ctypes.CDLL(None)


def _option(number: int, name: int) -> int:
    value = ctypes.c_int()
    size = ctypes.c_uint(ctypes.sizeof(value))
    _libc.getsockopt(number, socket.SOL_SOCKET, name, ctypes.byref(value), ctypes.byref(size))
    return value.value


def _access(number: int) -> int:
    return fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE


def check(number: int) -> None:
    """Raises an error unless a stream of bytes can stand in for the descriptor."""
    mode = os.fstat(number).st_mode
    if stat.S_ISSOCK(mode):
        if _option(number, socket.SO_ACCEPTCONN):
            problem = "is a listening socket. Have the worker listen, and publish its port"
        elif _option(number, socket.SO_TYPE) != socket.SOCK_STREAM:
            problem = "keeps the bounds of messages. Pass a stream socket"
        else:
            return
    elif not (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
        problem = "is not a pipe, file or stream socket. Grant its path in the profile"
    elif _access(number) == os.O_RDWR:
        problem = "is open for both reading and writing. Open it for one, or grant its path"
    else:
        return
    raise ValueError(f"pass_fds relays only bytes, and descriptor {number} {problem}.")


class _Inbound(Flow):
    """To the worker, which sees the end as a half-close."""

    def __init__(self, source: Fd, sink: Fd) -> None:
        # So that it lets go of an idle source when the worker closes its descriptor.
        self._either = select.epoll()
        self._either.register(sink.fileno(), 0)
        try:
            self._either.register(source.fileno(), select.EPOLLIN)
        except PermissionError:  # A regular file, which is never idle.
            self._either.close()
        super().__init__(source, sink, to_worker=True)

    def wants(self) -> tuple[int, int] | None:
        wanted = super().wants()
        if wanted and wanted[1] == select.POLLIN and not self._either.closed:
            return self._either.fileno(), select.POLLIN
        return wanted

    def step(self) -> None:
        if self._sink and ready(self._sink, 0):
            self.close()
        else:
            super().step()

    def has_writer(self) -> bool:
        return False

    def _close_source(self) -> None:
        if self._source and self._sink:
            _libc.shutdown(self._sink.fileno(), socket.SHUT_WR)
        self._either.close()
        super()._close_source()


class _Outbound(Flow):
    """From the worker, which gets EPIPE once the reader has gone."""

    def _close_source(self) -> None:
        if self._source:
            # A half-close is passed on. A close must not become one: others may share the socket.
            if (self._sink and self._left is None and ready(self._source, select.POLLRDHUP)
                    and not ready(self._source, 0)):
                _libc.shutdown(self._sink.fileno(), socket.SHUT_WR)
            _libc.shutdown(self._source.fileno(), socket.SHUT_RD)
            while read_now(self._source):  # Closing with bytes unread would make that ECONNRESET.
                pass
        super()._close_source()


def flows(own: Fd, workers: Fd) -> list[Flow]:
    """Takes a copy of the caller's descriptor, and this end of the worker's socket pair."""
    access = _access(own.fileno())
    if access == os.O_RDONLY:
        _libc.shutdown(workers.fileno(), socket.SHUT_RD)
        return [_Inbound(own, workers)]
    if access == os.O_WRONLY:
        _libc.shutdown(workers.fileno(), socket.SHUT_WR)
        return [_Outbound(workers, own)]
    return [_Inbound(duplicate(own), duplicate(workers)), _Outbound(workers, own)]
