"""The connection to a broker, for threads."""

from __future__ import annotations

import collections
import os
import threading
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import grpc

from spawnd import _fork
from spawnd._channel import GRPC_OPTIONS, PATIENCE, SERVICE, Channel, anchored, no_answer
from spawnd._errors import BrokerLost
from spawnd._events import Watch
from spawnd._pool import left_until
from spawnd._request import (Args, CompletedProcess, Word, absolute, approval, item_id,
                             login_name, signal_request)
from spawnd.v1 import broker_pb2

if TYPE_CHECKING:
    from spawnd._detached import Detached
    from spawnd._process import Popen


class _Outbox:
    """The requests that a thread of gRPC's has yet to write."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._requests: collections.deque[bytes] = collections.deque()
        self._closed = False

    def __iter__(self) -> Iterator[bytes]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._requests or self._closed)
                if self._closed:
                    return
            yield self._requests[0]
            with self._changed:
                self._requests.popleft()
                self._changed.notify_all()

    def send(self, request: bytes) -> bool:
        with self._changed:
            if self._closed:
                return False
            self._requests.append(request)
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._requests or self._closed)
            return True

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()


class _Conversation:
    """A call with many requests. `send` waits until one is written; False if the call has ended."""

    def __init__(self, method: Any) -> None:
        outbox = _Outbox()
        self._call = _fork.guard(method(iter(outbox)))
        if not self._call.add_callback(outbox.close):
            outbox.close()
        self.send = outbox.send
        self.cancel = self._call.cancel

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._call)


class Connection:
    """Closes with its last reference, so the workers of an old one still hear how they ended."""

    def __init__(self, path: str | None, deadline: float | None) -> None:
        self.channel = Channel(path, deadline)
        self._bridge = _fork.bridge(self.channel.target)
        # With this option a stream is read by whoever asks for an event, not by a new thread.
        self._grpc = self._bridge or _fork.guard(grpc.insecure_channel(
            self.channel.target, (*GRPC_OPTIONS, ("SingleThreadedUnaryStream", 1))))
        self.close = weakref.finalize(self, _close, self.channel, self._grpc, os.getpid())
        self.close.atexit = False

    def _stub(self) -> Any:
        if self.channel.fileno() < 0:
            raise BrokerLost("the client was closed, or belongs to the parent process")
        return self._grpc

    def begin(self, method: str, request: Any, seconds: float | None = None) -> Any:
        """Returns the call, which yields the replies' bytes."""
        stub, data = self._stub(), request.SerializeToString()
        if self._bridge:
            return self._bridge.begin(method, data, seconds)
        return _fork.guard(stub.unary_stream(SERVICE + method)(data, timeout=seconds))

    def converse(self, method: str, first: Any) -> Any:
        """As `begin`, for a call that can `send` further requests."""
        stub, data = self._stub(), first.SerializeToString()
        call: Any = (self._bridge.begin(method, None) if self._bridge else
                     _Conversation(stub.stream_stream(SERVICE + method)))
        call.send(data)
        return call

    def call(self, method: str, request: Any, seconds: float | None = None) -> Any:
        try:
            reply, = self.begin(method, request, seconds)
        except grpc.RpcError as error:
            raise self.channel.failure(error) from None
        return getattr(broker_pb2, f"{method}Response").FromString(reply)


def _close(channel: Channel, calls: Any, pid: int) -> None:
    channel.close()
    if pid == os.getpid():
        calls.close()


class Client:
    """Connects on first use, and again when it finds its broker gone. Threads may share one."""

    def __init__(self, socket: str | os.PathLike[str] | None = None) -> None:
        self._path = anchored(socket) if socket else None
        self._forget()
        _clients.add(self)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._connection: Connection | None = None

    def _live(self, deadline: float | None = None) -> Connection:
        """Reconnects only here, before a request is sent: a call that fails is never repeated."""
        lock, left = self._lock, left_until(deadline)
        if left is None:
            with lock:
                return self._connect(deadline)
        if not lock.acquire(timeout=left):  # Another thread is connecting.
            raise no_answer()
        try:
            return self._connect(deadline)
        finally:
            lock.release()

    def _connect(self, deadline: float | None) -> Connection:
        if not self._connection or self._connection.channel.lost:
            self._connection = None
            self._connection = Connection(self._path, deadline)
        return self._connection

    def close(self) -> None:
        """Closes the connection, which ends the running workers that are not detached."""
        with self._lock:
            connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(self, args: Args, *, profile: str, **options: Any) -> CompletedProcess:
        from spawnd._process import run
        return run(args, profile=profile, client=self, **options)

    def popen(self, args: Args, *, profile: str, **options: Any) -> Popen:
        from spawnd._process import Popen
        return Popen(args, profile=profile, client=self, **options)

    def detach(self, args: Args, *, profile: str, **options: Any) -> Detached:
        from spawnd._detached import detach
        return detach(args, profile=profile, client=self, **options)

    def detached(self, spawn_id: str, **options: Any) -> Detached:
        from spawnd._detached import Detached
        return Detached(spawn_id, client=self, **options)

    def watch(self) -> Watch:
        """What is running, and then what happens to the caller's spawns."""
        connection = self._live()
        return Watch(connection, connection.begin("Watch", broker_pb2.WatchRequest()))

    def describe(self, profile: str = "", *,
                 settings_only: bool = False) -> broker_pb2.DescribeResponse:
        """The effective settings of one profile, or of all."""
        reply: broker_pb2.DescribeResponse = self._live().call(
            "Describe", broker_pb2.DescribeRequest(profile=profile, settings_only=settings_only),
            PATIENCE)
        return reply

    def list(self, *, all: bool = False) -> broker_pb2.ListResponse:
        """The running spawns, finished detached ones, named sandboxes and the broker's status."""
        reply: broker_pb2.ListResponse = self._live().call(
            "List", broker_pb2.ListRequest(all=all), PATIENCE)
        return reply

    def stop(self, profile: str, sandbox: str) -> None:
        """Ends a named sandbox, and returns once it is gone."""
        self._live().call("Signal", broker_pb2.SignalRequest(
            stop_sandbox={"profile": profile, "name": sandbox}))

    def signal(self, spawn_id: str, signal: int, *, process_group: bool = False, tree: bool = False,
               grace: float | None = None) -> None:
        self._live().call("Signal", signal_request(spawn_id, signal, process_group, tree, grace),
                          PATIENCE)

    def reload(self, *, stop_revoked: bool = False) -> broker_pb2.ReloadResponse:
        reply: broker_pb2.ReloadResponse = self._live().call(
            "Reload", broker_pb2.ReloadRequest(stop_revoked=stop_revoked))
        return reply

    def approve(self, id: str, *, keep: bool | None = None) -> broker_pb2.ApproveResponse:
        """Approves one of list()'s approvals, for the sandbox's life or once. Default: a host is
        kept, and anything else is not."""
        reply: broker_pb2.ApproveResponse = self._live().call(
            "Approve", broker_pb2.ApproveRequest(id=id, answer=approval(keep)), PATIENCE)
        return reply

    def reject(self, id: str) -> broker_pb2.ApproveResponse:
        request = broker_pb2.ApproveRequest(id=id, answer=broker_pb2.ApproveRequest.ANSWER_REJECT)
        reply: broker_pb2.ApproveResponse = self._live().call("Approve", request, PATIENCE)
        return reply

    def share(self, profile: str, directory: Word = ".") -> broker_pb2.ShareResponse:
        """Lets `profile` work in one project with the profiles that have written it."""
        reply: broker_pb2.ShareResponse = self._live().call(
            "Share", broker_pb2.ShareRequest(profile=profile, directory=absolute(directory)))
        return reply

    def homes(self) -> broker_pb2.HomesResponse:
        """The kept homes, and those that were set aside."""
        reply: broker_pb2.HomesResponse = self._live().call("Homes", broker_pb2.HomesRequest())
        return reply

    def reset_home(self, profile: str) -> broker_pb2.HomesResponse:
        """Sets the profile's home aside, so that its next spawn gets an empty one."""
        reply: broker_pb2.HomesResponse = self._live().call(
            "Homes", broker_pb2.HomesRequest(reset=profile))
        return reply

    def restore_home(self, profile: str) -> broker_pb2.HomesResponse:
        """Brings back the profile's home that was set aside last."""
        reply: broker_pb2.HomesResponse = self._live().call(
            "Homes", broker_pb2.HomesRequest(restore=profile))
        return reply

    def logins(self, profile: str = "") -> broker_pb2.LoginsResponse:
        """The stored logins, of every profile or of one."""
        reply: broker_pb2.LoginsResponse = self._live().call(
            "Logins", broker_pb2.LoginsRequest(profile=profile))
        return reply

    def logout(self, profile: str, name: str) -> broker_pb2.LoginsResponse:
        """Forgets a stored login, so that a worker can make another."""
        reply: broker_pb2.LoginsResponse = self._live().call(
            "Logins", broker_pb2.LoginsRequest(profile=profile, logout=login_name(name)))
        return reply

    def guard(self) -> broker_pb2.GuardResponse:
        """What the git guard has set aside."""
        reply: broker_pb2.GuardResponse = self._live().call("Guard", broker_pb2.GuardRequest())
        return reply

    def restore_item(self, id: str) -> broker_pb2.GuardResponse:
        """Puts back one of guard()'s items."""
        reply: broker_pb2.GuardResponse = self._live().call(
            "Guard", broker_pb2.GuardRequest(restore=item_id(id)))
        return reply


def _after_fork() -> None:
    for client in list(_clients):
        client._forget()


_clients: weakref.WeakSet[Client] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
DEFAULT = Client()
