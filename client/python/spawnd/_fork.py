"""gRPC in a forked child.

A child shares gRPC's epoll set with its parent and has none of its threads: a call there can crash
the parent, and gRPC's own fork support hangs if another thread is in a call. So once gRPC has been
used, a child leaves it alone and has a new interpreter, the bridge, make its calls.
"""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import json
import os
import select
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import grpc

from spawnd._channel import ANSWER_SECONDS, GRPC_OPTIONS, PATIENCE, SERVICE
from spawnd._errors import BrokerLost
from spawnd._flows import CHUNK

_used = False
_inherited = False
_objects: weakref.WeakSet[Any] = weakref.WeakSet()


def guard(grpc_object: Any) -> Any:
    """Keeps a child from ever freeing its copy, which would cancel the parent's calls."""
    global _used
    _used = True
    _objects.add(grpc_object)
    return grpc_object


def _after_fork() -> None:
    global _inherited
    _inherited = _used
    for each in list(_objects):
        if isinstance(each, socket.socket):
            each.close()
        else:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(each))


os.register_at_fork(after_in_child=_after_fork)


def bridge(target: str) -> Bridge | None:
    return Bridge(target) if _inherited else None


def _frame(request: bytes) -> bytes:
    return len(request).to_bytes(4, "big") + request


class Bridge:
    """It ends when its socket closes. Each call has a socket of its own."""

    def __init__(self, target: str) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        guard(self._control).settimeout(PATIENCE)
        code = "import sys; sys.path[:] = sys.argv[2:]; import spawnd._fork as f; f.serve()"
        with theirs:
            subprocess.run([sys.executable, "-c", code, target, *sys.path], stdin=theirs.fileno(),
                           stdout=subprocess.DEVNULL, start_new_session=True, check=True)

    def begin(self, method: str, request: bytes | None, seconds: float | None = None) -> Call:
        """With no `request`, the call takes any number of them."""
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                socket.send_fds(self._control, [json.dumps([method, request is None, seconds])
                                                .encode()], [theirs.fileno()])
            if request is not None:
                ours.sendall(_frame(request))
        except OSError as error:
            ours.close()
            raise BrokerLost(f"lost the connection to the broker ({error})") from None
        return Call(guard(ours))

    def close(self) -> None:
        self._control.close()


class Failure(grpc.RpcError):  # type: ignore[misc]
    def code(self) -> Any:
        return grpc.StatusCode[self.args[0]]

    def details(self) -> Any:
        return self.args[1]

    def trailing_metadata(self) -> Any:
        return self.args[2]


class Call:
    """Reads lines of JSON: each reply in hex, then null or the arguments of a Failure."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._bytes = b""
        self._sending = threading.Lock()

    def _add(self, data: bytes) -> None:
        self._bytes = self._bytes + data if data else b'["UNAVAILABLE", "it was cut off", []]\n'

    def _take(self) -> bytes | None:
        line, _, self._bytes = self._bytes.partition(b"\n")
        value = json.loads(line)
        if isinstance(value, str):
            return bytes.fromhex(value)
        self._socket.close()
        if value:
            raise Failure(*value)
        return None

    def _next(self) -> bytes | None:
        if self.done():
            return None
        self._socket.setblocking(True)
        while b"\n" not in self._bytes:
            self._add(self._socket.recv(CHUNK))
        return self._take()

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._next, None)

    async def read(self) -> bytes | None:
        self._socket.setblocking(False)
        while b"\n" not in self._bytes:
            self._add(await asyncio.get_running_loop().sock_recv(self._socket, CHUNK))
        return self._take()

    def send(self, request: bytes) -> bool:
        """False if the call has ended."""
        with self._sending, contextlib.suppress(OSError):
            self._socket.setblocking(True)
            self._socket.sendall(_frame(request), socket.MSG_NOSIGNAL)
            return True
        return False

    async def write(self, request: bytes) -> None:
        self._socket.setblocking(False)
        await asyncio.get_running_loop().sock_sendall(self._socket, _frame(request))

    def done(self) -> bool:
        return self._socket.fileno() < 0

    def cancel(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        self._socket.close()


def _answer(call: Any, connection: socket.socket) -> None:
    def send(value: object) -> None:
        connection.sendall(json.dumps(value).encode() + b"\n")

    with contextlib.suppress(OSError):
        try:
            for reply in call:
                send(reply.hex())
            send(None)
        except grpc.RpcError as error:
            metadata = [m for m in error.trailing_metadata() or () if isinstance(m[1], str)]
            send([error.code().name, error.details(), metadata])


def _requests(connection: socket.socket, all_sent: threading.Event) -> Iterator[bytes]:
    with contextlib.suppress(OSError):
        while len(header := connection.recv(4, socket.MSG_WAITALL)) == 4:
            size = int.from_bytes(header, "big")
            request = connection.recv(size, socket.MSG_WAITALL) if size else b""
            if len(request) < size:
                break
            yield request
    all_sent.set()


def _refuse_input(connection: socket.socket) -> None:
    """Once its call has ended nothing reads it, and a writer would wait for ever."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RD)


def _attend(channel: Any, connection: socket.socket, method: str, many: bool,
            seconds: float | None) -> None:
    with connection:
        all_sent = threading.Event()
        requests = _requests(connection, all_sent)
        if many:
            call = channel.stream_stream(SERVICE + method)(requests)
            if not call.add_callback(lambda: _refuse_input(connection)):
                _refuse_input(connection)
        elif (request := next(requests, None)) is not None:
            call = channel.unary_stream(SERVICE + method)(request, timeout=seconds)
        else:
            return
        answer = threading.Thread(target=_answer, args=[call, connection])
        answer.start()
        hangup = select.poll()
        hangup.register(connection, select.POLLRDHUP)
        hangup.poll()
        if many and call.is_active():
            all_sent.wait(ANSWER_SECONDS)
        call.cancel()
        answer.join()


def serve() -> None:
    if os.fork():  # So that the caller has no child to wait for.
        os._exit(0)
    control = socket.socket(fileno=0)
    control.setblocking(True)
    channel = grpc.insecure_channel(sys.argv[1], GRPC_OPTIONS)
    try:
        while (message := socket.recv_fds(control, 128, 1))[0]:
            connection = socket.socket(fileno=message[1][0])
            threading.Thread(target=_attend,
                             args=[channel, connection, *json.loads(message[0])]).start()
    finally:
        os._exit(0)
