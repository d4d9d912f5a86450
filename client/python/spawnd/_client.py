"""The connection to a broker, for threads."""

from __future__ import annotations

import os
import threading
import weakref
from typing import TYPE_CHECKING, Any

import grpc

from spawnd import _fork
from spawnd._channel import GRPC_OPTIONS, SERVICE, Channel, Descriptors, anchored
from spawnd._errors import BrokerLost
from spawnd._request import Args, CompletedProcess, Request, Word, absolute, item_id
from spawnd.v1 import broker_pb2

if TYPE_CHECKING:
    from spawnd._process import Popen


class Connection:
    """Closes with its last reference, so the workers of an old one still hear how they ended."""

    def __init__(self, path: str | None) -> None:
        self.channel = Channel(path)
        self._bridge = _fork.bridge(self.channel.target)
        # With this option a stream is read by whoever asks for an event, not by a new thread.
        self._grpc = self._bridge or _fork.guard(grpc.insecure_channel(
            self.channel.target, (*GRPC_OPTIONS, ("SingleThreadedUnaryStream", 1))))
        self.close = weakref.finalize(self, _close, self.channel, self._grpc, os.getpid())
        self.close.atexit = False

    def _begin(self, method: str, request: Any) -> Any:
        """Returns the call, which yields the replies' bytes."""
        if self.channel.fileno() < 0:
            raise BrokerLost("the client was closed, or belongs to the parent process")
        if self._bridge:
            return self._bridge.begin(method, request.SerializeToString())
        stub: Any = self._grpc
        return _fork.guard(stub.unary_stream(SERVICE + method)(request.SerializeToString()))

    def call(self, method: str, request: Any) -> Any:
        try:
            reply, = self._begin(method, request)
        except grpc.RpcError as error:
            raise self.channel.failure(error) from None
        return getattr(broker_pb2, f"{method}Response").FromString(reply)

    def spawn(self, request: Request) -> tuple[Any, broker_pb2.Started, Descriptors]:
        """Returns the call, which yields the events after Started."""
        message = request.message()
        message.channel_id = self.channel.id
        with self.channel.starting():
            call = self._begin("Spawn", message)
            try:
                events = map(broker_pb2.SpawnEvent.FromString, call)
                started = next(event.started for event in events if event.HasField("started"))
                descriptors = self.channel.take(started.spawn_id, wait=True)
                assert descriptors is not None
                return call, started, descriptors
            except grpc.RpcError as error:
                raise self.channel.failure(error) from None
            except BaseException:
                call.cancel()
                raise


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

    def _live(self) -> Connection:
        """Reconnects only here, before a request is sent: a call that fails is never repeated."""
        with self._lock:
            if not self._connection or self._connection.channel.lost:
                self._connection = None
                self._connection = Connection(self._path)
            return self._connection

    def close(self) -> None:
        """Closes the connection, which kills the workers that are still running."""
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

    def describe(self, profile: str = "") -> broker_pb2.DescribeResponse:
        """The effective settings of one profile, or of all."""
        reply: broker_pb2.DescribeResponse = self._live().call(
            "Describe", broker_pb2.DescribeRequest(profile=profile))
        return reply

    def list(self, *, all: bool = False) -> broker_pb2.ListResponse:
        """The running spawns, the named sandboxes and the broker's status."""
        reply: broker_pb2.ListResponse = self._live().call("List", broker_pb2.ListRequest(all=all))
        return reply

    def stop(self, profile: str, sandbox: str) -> None:
        """Ends a named sandbox, and returns once it is gone."""
        self._live().call("Signal", broker_pb2.SignalRequest(
            stop_sandbox={"profile": profile, "name": sandbox}))

    def signal(self, spawn_id: str, signal: int, *, process_group: bool = False) -> None:
        self._live().call("Signal", broker_pb2.SignalRequest(
            spawn_id=spawn_id, signal=signal, process_group=process_group))

    def reload(self, *, stop_revoked: bool = False) -> broker_pb2.ReloadResponse:
        reply: broker_pb2.ReloadResponse = self._live().call(
            "Reload", broker_pb2.ReloadRequest(stop_revoked=stop_revoked))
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
