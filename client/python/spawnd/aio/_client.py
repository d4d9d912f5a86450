"""The connection to a broker, for event loops."""

from __future__ import annotations

import asyncio
import os
import weakref
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

import grpc

from spawnd import _fork
from spawnd._channel import (GRPC_OPTIONS, PATIENCE, SERVICE, Channel, Descriptors, anchored,
                             no_answer)
from spawnd._errors import BrokerLost
from spawnd._pool import left_until
from spawnd._request import (Args, CompletedProcess, Word, absolute, approval, item_id,
                             login_name, signal_request)
from spawnd.aio._events import Watch
from spawnd.aio._loop import background, ignore_spurious_wakeups
from spawnd.v1 import broker_pb2

if TYPE_CHECKING:
    from spawnd.aio._detached import Detached
    from spawnd.aio._process import Process


class _Conversation:
    """A call with many requests. After a write has failed, newer versions of gRPC still give the
    remaining replies to the call's iterator, but not to its `read`."""

    def __init__(self, call: Any) -> None:
        self._replies = aiter(call)
        self.write, self.done, self.cancel = call.write, call.done, call.cancel

    async def read(self) -> Any:
        return await anext(self._replies, None)


class _Link:
    """gRPC's objects, dropped at the close: its thread runs for as long as any of them exists."""

    def __init__(self, target: str, bridge: _fork.Bridge | None) -> None:
        self._bridge = bridge
        self._grpc: Any = bridge or _fork.guard(grpc.aio.insecure_channel(target, GRPC_OPTIONS))
        self._calls: weakref.WeakSet[Any] = weakref.WeakSet()

    def _stub(self) -> Any:
        if not self._grpc:
            raise BrokerLost("the client was closed")
        return self._grpc

    def begin(self, method: str, request: Any, seconds: float | None = None) -> Any:
        stub, data = self._stub(), request.SerializeToString()
        call = (self._bridge.begin(method, data, seconds) if self._bridge else
                _fork.guard(stub.unary_stream(SERVICE + method)(data, timeout=seconds)))
        self._calls.add(call)
        return call

    def converse(self, method: str) -> Any:
        """As `begin`, for a call that can `write` any number of requests."""
        stub = self._stub()
        call = (self._bridge.begin(method, None) if self._bridge else
                _Conversation(_fork.guard(stub.stream_stream(SERVICE + method)())))
        self._calls.add(call)
        return call

    async def close(self) -> None:
        for call in list(self._calls):
            call.cancel()
        channel, self._grpc = self._grpc, None
        if self._bridge:
            self._bridge.close()
        else:
            await channel.close()


async def _serve(channel: Channel, link: _Link,
                 arrived: asyncio.Event) -> AsyncGenerator[None, None]:
    """A generator, because the loop closes one when it is dropped or the loop shuts down."""
    loop = asyncio.get_running_loop()
    fd = channel.fileno()

    def receive() -> None:
        if not channel.receive():
            loop.remove_reader(fd)
        arrived.set()

    loop.add_reader(fd, receive)
    try:
        yield
    finally:
        if channel.fileno() >= 0:  # In a forked child it is closed, and the rest is the parent's.
            loop.remove_reader(fd)
            channel.close()
            arrived.set()
            await link.close()


class Connection:
    """Belongs to one loop, and closes with its last reference."""

    def __init__(self, channel: Channel, bridge: _fork.Bridge | None) -> None:
        self.channel = channel
        self.link = _Link(channel.target, bridge)
        self._arrived = asyncio.Event()
        self.life = _serve(channel, self.link, self._arrived)

    async def read(self, call: Any) -> bytes | None:
        """The call's next reply, or None at its end."""
        try:
            reply = await call.read()
        except grpc.RpcError as error:
            raise self.channel.failure(error) from None
        except asyncio.CancelledError:
            if self.channel.fileno() >= 0:
                raise
            raise BrokerLost("the client was closed") from None
        return reply if isinstance(reply, bytes) else None

    async def call(self, method: str, request: Any, seconds: float | None = None) -> Any:
        call = self.link.begin(method, request, seconds)
        reply = await self.read(call)
        await self.read(call)  # The status.
        return getattr(broker_pb2, f"{method}Response").FromString(reply)

    async def take(self, spawn_id: str) -> Descriptors:
        while (fds := self.channel.take(spawn_id, wait=False)) is None:
            self._arrived.clear()
            await self._arrived.wait()
        return fds


def _open(path: str | None, deadline: float | None) -> tuple[Channel, _fork.Bridge | None]:
    channel = Channel(path, deadline)
    return channel, _fork.bridge(channel.target)


class _Slot:
    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.connection: Connection | None = None


class Client:
    """As spawnd.Client, with a connection for each event loop that uses it."""

    def __init__(self, socket: str | os.PathLike[str] | None = None) -> None:
        self._path = anchored(socket) if socket else None
        self._slots: dict[asyncio.AbstractEventLoop, _Slot] = {}
        _clients.add(self)

    async def _live(self, deadline: float | None = None) -> Connection:
        loop = asyncio.get_running_loop()
        ignore_spurious_wakeups(loop)
        if loop not in self._slots:
            for other in tuple(self._slots):
                if other.is_closed():
                    self._slots.pop(other, None)
            self._slots[loop] = _Slot()
        slot = self._slots[loop]
        if slot.connection and not slot.connection.channel.lost:
            return slot.connection
        connecting = background(self._connect(slot, deadline))
        try:
            await asyncio.wait([connecting], timeout=left_until(deadline))
            if not connecting.done():
                raise no_answer()
            return connecting.result()
        finally:
            connecting.cancel()

    async def _connect(self, slot: _Slot, deadline: float | None) -> Connection:
        async with slot.lock:
            if not slot.connection or slot.connection.channel.lost:
                slot.connection = None
                slot.connection = Connection(*await asyncio.to_thread(_open, self._path, deadline))
                await anext(slot.connection.life)
            return slot.connection

    async def close(self) -> None:
        """Closes this loop's connection, which ends the running workers that are not detached."""
        slot = self._slots.pop(asyncio.get_running_loop(), None)
        if slot and slot.connection:
            await slot.connection.life.aclose()

    async def __aenter__(self) -> Client:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def run(self, args: Args, *, profile: str, **options: Any) -> CompletedProcess:
        from spawnd.aio._process import run
        return await run(args, profile=profile, client=self, **options)

    async def popen(self, args: Args, *, profile: str, **options: Any) -> Process:
        from spawnd.aio._process import start
        return await start(args, profile=profile, client=self, **options)

    async def create_subprocess_exec(self, *args: Word, profile: str, **options: Any) -> Process:
        from spawnd.aio._process import create_subprocess_exec
        return await create_subprocess_exec(*args, profile=profile, client=self, **options)

    async def create_subprocess_shell(self, cmd: str | bytes, *, profile: str,
                                      **options: Any) -> Process:
        from spawnd.aio._process import create_subprocess_shell
        return await create_subprocess_shell(cmd, profile=profile, client=self, **options)

    async def detach(self, args: Args, *, profile: str, **options: Any) -> Detached:
        from spawnd.aio._detached import detach
        return await detach(args, profile=profile, client=self, **options)

    def detached(self, spawn_id: str, **options: Any) -> Detached:
        from spawnd.aio._detached import Detached
        return Detached(spawn_id, client=self, **options)

    async def watch(self) -> Watch:
        connection = await self._live()
        call = connection.link.begin("Watch", broker_pb2.WatchRequest())
        return await Watch(connection, call)._open()

    async def _call(self, method: str, seconds: float | None = None, **fields: Any) -> Any:
        request = getattr(broker_pb2, f"{method}Request")(**fields)
        return await (await self._live()).call(method, request, seconds)

    async def describe(self, profile: str = "", *,
                       settings_only: bool = False) -> broker_pb2.DescribeResponse:
        reply: broker_pb2.DescribeResponse = await self._call(
            "Describe", PATIENCE, profile=profile, settings_only=settings_only)
        return reply

    async def list(self, *, all: bool = False) -> broker_pb2.ListResponse:
        reply: broker_pb2.ListResponse = await self._call("List", PATIENCE, all=all)
        return reply

    async def stop(self, profile: str, sandbox: str) -> None:
        await self._call("Signal", stop_sandbox={"profile": profile, "name": sandbox})

    async def signal(self, spawn_id: str, signal: int, *, process_group: bool = False,
                     tree: bool = False, grace: float | None = None) -> None:
        await (await self._live()).call(
            "Signal", signal_request(spawn_id, signal, process_group, tree, grace), PATIENCE)

    async def reload(self, *, stop_revoked: bool = False) -> broker_pb2.ReloadResponse:
        reply: broker_pb2.ReloadResponse = await self._call("Reload", stop_revoked=stop_revoked)
        return reply

    async def approve(self, id: str, *, keep: bool | None = None) -> broker_pb2.ApproveResponse:
        reply: broker_pb2.ApproveResponse = await self._call("Approve", PATIENCE, id=id,
                                                             answer=approval(keep))
        return reply

    async def reject(self, id: str) -> broker_pb2.ApproveResponse:
        reply: broker_pb2.ApproveResponse = await self._call(
            "Approve", PATIENCE, id=id, answer=broker_pb2.ApproveRequest.ANSWER_REJECT)
        return reply

    async def share(self, profile: str, directory: Word = ".") -> broker_pb2.ShareResponse:
        reply: broker_pb2.ShareResponse = await self._call("Share", profile=profile,
                                                           directory=absolute(directory))
        return reply

    async def homes(self) -> broker_pb2.HomesResponse:
        reply: broker_pb2.HomesResponse = await self._call("Homes")
        return reply

    async def reset_home(self, profile: str) -> broker_pb2.HomesResponse:
        reply: broker_pb2.HomesResponse = await self._call("Homes", reset=profile)
        return reply

    async def restore_home(self, profile: str) -> broker_pb2.HomesResponse:
        reply: broker_pb2.HomesResponse = await self._call("Homes", restore=profile)
        return reply

    async def logins(self, profile: str = "") -> broker_pb2.LoginsResponse:
        reply: broker_pb2.LoginsResponse = await self._call("Logins", profile=profile)
        return reply

    async def logout(self, profile: str, name: str) -> broker_pb2.LoginsResponse:
        reply: broker_pb2.LoginsResponse = await self._call("Logins", profile=profile,
                                                            logout=login_name(name))
        return reply

    async def guard(self) -> broker_pb2.GuardResponse:
        reply: broker_pb2.GuardResponse = await self._call("Guard")
        return reply

    async def restore_item(self, id: str) -> broker_pb2.GuardResponse:
        reply: broker_pb2.GuardResponse = await self._call("Guard", restore=item_id(id))
        return reply


def _after_fork() -> None:
    for client in list(_clients):
        # Kept, not closed: their loops' epoll sets are still the parent's.
        _inherited.append(client._slots)
        client._slots = {}


_inherited: list[object] = []
_clients: weakref.WeakSet[Client] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
DEFAULT = Client()
