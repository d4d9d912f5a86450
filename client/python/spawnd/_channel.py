"""The descriptor channel, and what both kinds of connection need to reach a broker."""

from __future__ import annotations

import array
import contextlib
import ctypes
import errno
import os
import select
import socket
import struct
import threading
import time
import urllib.parse
import weakref
from collections.abc import Iterator
from typing import Any

import grpc

from spawnd._errors import BrokerLost, ChannelGone, NoAnswer, ShuttingDown, UnknownChannel, refusal
from spawnd._flows import Fd, ready
from spawnd.v1 import channel_pb2

PATIENCE = 30
# How long to wait for the broker where a timeout has passed, and the caller can do without it.
ANSWER_SECONDS = 2
SERVICE = "/spawnd.v1.Broker/"
GRPC_OPTIONS = (
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    # Or a new channel would share an old one's connection, and its wait before reconnecting.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.default_authority", "localhost"),
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_metadata_size", 1 << 20),  # A refusal's message travels there.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.enable_channelz", 0),
)
_MAX_FRAME = 64 << 10
_MAX_FDS = 64
_LIBC = ctypes.CDLL(None)

Descriptors = dict[int, Fd]  # By role, or for an extra one by minus its number in the worker.


def anchored(path: str | os.PathLike[str]) -> str:
    """So that reconnecting survives a change of directory."""
    return os.fspath(path) if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _candidates(path: str | None) -> list[str]:
    if named := path or os.environ.get("SPAWND_SOCKET"):
        return [anchored(named)]
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    if not os.path.isabs(runtime):
        runtime = f"/run/user/{os.geteuid()}"
    return [f"{runtime}/spawnd/broker.sock", "/run/spawnd/broker.sock"]


def patience(deadline: float | None) -> float:
    """The seconds to wait for a step of connecting. Never 0, which to a socket is for ever."""
    return PATIENCE if deadline is None else min(max(deadline - time.monotonic(), 0.001), PATIENCE)


def no_answer() -> NoAnswer:
    return NoAnswer("the broker did not answer in time. Check that it is running, and its log.")


def _connect(path: str | None, deadline: float | None) -> tuple[socket.socket, str]:
    candidates = _candidates(path)
    for candidate in candidates:
        connection = socket.socket(socket.AF_UNIX)
        try:
            # Blocking, to wait in the kernel's queue while the backlog is full.
            connection.setblocking(True)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO,
                                  struct.pack("ll", *divmod(int(patience(deadline) * 1e6), 10**6)))
            connection.connect(candidate)
            return connection, candidate
        except OSError as error:
            connection.close()
            if error.errno == errno.EAGAIN:
                raise no_answer() from None
            if error.errno not in (errno.ENOENT, errno.ECONNREFUSED):
                raise BrokerLost(f"cannot connect to {candidate}: {error}") from None
    raise BrokerLost(f"no broker listens at {' or '.join(candidates)}. "
                     "Start spawnd, or set SPAWND_SOCKET.")


class Channel:
    """Only opening one blocks.

    A Spawn names the channel's id, which no other broker knows. So even if gRPC connects again by
    itself, nothing starts on a broker that this channel does not lead to.
    """

    def __init__(self, path: str | None, deadline: float | None) -> None:
        self._socket, found = _connect(path, deadline)
        self.target = "unix://" + urllib.parse.quote(os.fsencode(found))
        self.id = ""
        self._lost = False
        self._retired = False
        self.last_start_time = 0.0
        _channels.add(self)
        self._lock = threading.RLock()
        self._bytes = b""
        self._fds: list[Fd] = []
        self._starting: set[object] = set()
        # Each frame, with the calls that were starting when it came: only they can claim it.
        self._frames: dict[str, tuple[Descriptors | None, set[object]]] = {}
        try:
            with contextlib.suppress(ConnectionError):  # The refusal is still there to read.
                self._socket.sendall(b"SPAWND-FD/1\n", socket.MSG_NOSIGNAL)
            self._socket.setblocking(False)
            while not self.id:
                if not ready(self, select.POLLIN, patience(deadline)):
                    raise NoAnswer(f"{found} did not answer in time. Check that a spawnd broker "
                                   "is running there, and its log.")
                if not (self.receive() or self.id):
                    raise BrokerLost(f"{found} did not answer as a spawnd broker. "
                                     "Check the path, and the broker's log.")
        except BaseException:
            self.close()
            raise

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._lost = True
        self._socket.close()

    def retire(self) -> None:
        """For a broker that does not answer: the channel ends with its last starting call. When
        the broker goes on, it then has nowhere to send descriptors, and runs none of the calls."""
        self._lost = self._retired = True

    @property
    def lost(self) -> bool:
        return self._lost or ready(self, select.POLLRDHUP)

    def failure(self, error: Any) -> Exception:
        """What to raise for a grpc.RpcError."""
        reason = dict(tuple(error.trailing_metadata() or ())).get("spawnd-reason")
        if reason in (UnknownChannel.reason, ShuttingDown.reason):
            self._lost = True
        if reason and reason != UnknownChannel.reason:
            return refusal(reason, error.details())
        if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
            return refusal("LIMIT_EXCEEDED", error.details())
        if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
            return no_answer()
        if error.code() != grpc.StatusCode.CANCELLED:
            self._lost = True
        return (ChannelGone if reason else BrokerLost)(
            f"lost the connection to the broker ({error.details()}). Check that it is running.")

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """Surrounds a Spawn until it has its descriptors. Closes those that no call will claim."""
        call = object()
        self._starting.add(call)
        try:
            yield
        except BaseException:
            self.receive()
            raise
        finally:
            with self._lock:
                self._starting.remove(call)
                self._sweep()
                if self._retired and not self._starting:
                    with contextlib.suppress(OSError):
                        self._socket.shutdown(socket.SHUT_RDWR)

    def take(self, spawn_id: str, wait: bool) -> Descriptors | None:
        with self._lock:
            while spawn_id not in self._frames:
                alive = self.receive()
                if spawn_id in self._frames:
                    break
                if alive and not wait:
                    return None
                if not alive or not ready(self, select.POLLIN, PATIENCE):
                    self._lost = True
                    raise BrokerLost("the broker sent no descriptors. Check that it is running.")
            descriptors, _ = self._frames.pop(spawn_id)
        if descriptors is None:
            raise OSError(errno.EMFILE, "no room for the worker's descriptors. Raise `ulimit -n`.")
        return descriptors

    def receive(self) -> bool:
        """Reads the frames that are waiting. False once there can be no more."""
        with self._lock:
            try:
                while self._read():
                    pass
            except BlockingIOError:
                return True
            except OSError:
                pass
            finally:
                self._sweep()
            self._lost = True
            return False

    def _read(self) -> bool:
        """Never past the end of a frame, where the next one's descriptors are."""
        size = 4 if len(self._bytes) < 4 else 4 + int.from_bytes(self._bytes[:4], "big")
        if size > 4 + _MAX_FRAME:
            return False
        data, attached, _, _ = self._socket.recvmsg(
            size - len(self._bytes), socket.CMSG_SPACE(4 * _MAX_FDS), socket.MSG_CMSG_CLOEXEC)
        for level, kind, numbers in attached:
            if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
                self._fds += map(Fd, array.array("i", numbers))
        self._bytes += data
        if len(self._bytes) == 4 + int.from_bytes(self._bytes[:4], "big"):
            body, fds, self._bytes, self._fds = self._bytes[4:], self._fds, b"", []
            self._keep(channel_pb2.ChannelMessage.FromString(body), fds)
        return bool(data)

    def _keep(self, frame: channel_pb2.ChannelMessage, fds: list[Fd]) -> None:
        if frame.HasField("refused"):
            raise refusal(frame.refused.reason, frame.refused.message)
        if frame.HasField("opened"):
            self.id = frame.opened.channel_id
        elif frame.HasField("descriptors"):
            self.last_start_time = time.monotonic()
            roles = [-entry.worker_fd or entry.role for entry in frame.descriptors.descriptors]
            whole = dict(zip(roles, fds)) if len(roles) == len(fds) else None
            self._frames[frame.descriptors.spawn_id] = whole, self._starting.copy()

    def _sweep(self) -> None:
        self._frames = {spawn_id: frame for spawn_id, frame in self._frames.items()
                        if not frame[1].isdisjoint(self._starting)}


def _peer(number: int) -> object:
    """The address that a Unix socket is connected to, or None."""
    # Not through socket.socket, which under a default timeout changes the descriptor's mode.
    address, size = ctypes.create_string_buffer(128), ctypes.c_uint(128)
    if _LIBC.getpeername(number, address, ctypes.byref(size)) != 0:
        return None
    return address.raw if struct.unpack_from("H", address.raw)[0] == socket.AF_UNIX else None


def _after_fork() -> None:
    brokers = {_peer(channel.fileno()) for channel in list(_channels)} - {None}
    for channel in list(_channels):
        channel.close()
    if not brokers:
        return
    # While this child holds gRPC's socket, the broker cannot see the parent die.
    with contextlib.suppress(OSError), open(os.devnull) as null:
        for number in map(int, os.listdir("/proc/self/fd")):
            if _peer(number) in brokers:
                os.dup2(null.fileno(), number, inheritable=False)


_channels: weakref.WeakSet[Channel] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
