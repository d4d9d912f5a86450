"""The connection to a broker, for event loops."""

from __future__ import annotations

import asyncio
import os
import weakref
from collections.abc import AsyncGenerator, Awaitable
from typing import TYPE_CHECKING, Any

import grpc

from spawnd import _fork
from spawnd._channel import GRPC_OPTIONS, SERVICE, Channel, Descriptors, anchored
from spawnd._errors import BrokerLost
from spawnd._request import Args, CompletedProcess, Request, Word, absolute, item_id
from spawnd.v1 import broker_pb2

if TYPE_CHECKING:
    from spawnd.aio._process import Process


class _Link:
    """gRPC's objects, dropped at the close: its thread runs for as long as any of them exists."""

    def __init__(self, target: str, bridge: _fork.Bridge | None) -> None:
        self._bridge = bridge
        self._grpc: Any = bridge or _fork.guard(grpc.aio.insecure_channel(target, GRPC_OPTIONS))
        self._calls: weakref.WeakSet[Any] = weakref.WeakSet()

    def begin(self, method: str, request: Any) -> Any:
        if not self._grpc:
            raise BrokerLost("the client was closed")
        data = request.SerializeToString()
        call = (self._bridge.begin(method, data) if self._bridge else
                _fork.guard(self._grpc.unary_stream(SERVICE + method)(data)))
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
        self._link = _Link(channel.target, bridge)
        self._arrived = asyncio.Event()
        self.life = _serve(channel, self._link, self._arrived)

    async def _answer(self, pending: Awaitable[Any]) -> Any:
        try:
            return await pending
        except grpc.RpcError as error:
            raise self.channel.failure(error) from None
        except asyncio.CancelledError:
            if self.channel.fileno() >= 0:
                raise
            raise BrokerLost("the client was closed") from None

    async def call(self, method: str, request: Any) -> Any:
        call = self._link.begin(method, request)
        reply = await self._answer(call.read())
        await self._answer(call.read())  # The status.
        return getattr(broker_pb2, f"{method}Response").FromString(reply)

    async def next_event(self, call: Any) -> broker_pb2.SpawnEvent | None:
        event = await self._answer(call.read())
        return broker_pb2.SpawnEvent.FromString(event) if isinstance(event, bytes) else None

    async def spawn(self, request: Request) -> tuple[Any, broker_pb2.Started, Descriptors]:
        message = request.message()
        message.channel_id = self.channel.id
        with self.channel.starting():
            call = self._link.begin("Spawn", message)
            try:
                while (event := await self.next_event(call)) and not event.HasField("started"):
                    pass
                if not event:
                    raise BrokerLost("the broker ended the call before the worker started")
                while (fds := self.channel.take(event.started.spawn_id, wait=False)) is None:
                    self._arrived.clear()
                    await self._arrived.wait()
                return call, event.started, fds
            except BaseException:
                call.cancel()
                raise


def _open(path: str | None) -> tuple[Channel, _fork.Bridge | None]:
    channel = Channel(path)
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

    async def _live(self) -> Connection:
        loop = asyncio.get_running_loop()
        if loop not in self._slots:
            for other in tuple(self._slots):
                if other.is_closed():
                    self._slots.pop(other, None)
            self._slots[loop] = _Slot()
        slot = self._slots[loop]
        async with slot.lock:
            if not slot.connection or slot.connection.channel.lost:
                slot.connection = None
                slot.connection = Connection(*await asyncio.to_thread(_open, self._path))
                await anext(slot.connection.life)
            return slot.connection

    async def close(self) -> None:
        """Closes this loop's connection, which kills the workers that are still running."""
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
        return await self.popen(args, profile=profile, **options)

    async def create_subprocess_shell(self, cmd: str | bytes, *, profile: str,
                                      **options: Any) -> Process:
        return await self.popen(cmd, profile=profile, shell=True, **options)

    async def _call(self, method: str, **fields: Any) -> Any:
        request = getattr(broker_pb2, f"{method}Request")(**fields)
        return await (await self._live()).call(method, request)

    async def describe(self, profile: str = "") -> broker_pb2.DescribeResponse:
        reply: broker_pb2.DescribeResponse = await self._call("Describe", profile=profile)
        return reply

    async def list(self, *, all: bool = False) -> broker_pb2.ListResponse:
        reply: broker_pb2.ListResponse = await self._call("List", all=all)
        return reply

    async def stop(self, profile: str, sandbox: str) -> None:
        await self._call("Signal", stop_sandbox={"profile": profile, "name": sandbox})

    async def signal(self, spawn_id: str, signal: int, *, process_group: bool = False) -> None:
        await self._call("Signal", spawn_id=spawn_id, signal=signal, process_group=process_group)

    async def reload(self, *, stop_revoked: bool = False) -> broker_pb2.ReloadResponse:
        reply: broker_pb2.ReloadResponse = await self._call("Reload", stop_revoked=stop_revoked)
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
