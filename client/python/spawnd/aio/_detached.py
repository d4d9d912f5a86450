"""Spawns that outlive their caller, for event loops."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable
from subprocess import TimeoutExpired
from typing import Any

from spawnd._channel import ANSWER_SECONDS, PATIENCE
from spawnd._detached import PAST_THE_END, DetachedBase
from spawnd._errors import BrokerLost, NoAnswer, Refused, UnknownSpawn
from spawnd._events import Output, joined
from spawnd._pool import deadline_in, left_until
from spawnd._request import Args, Request, signal_request
from spawnd.aio import _client
from spawnd.aio._events import Attachment, OutputStream
from spawnd.aio._start import Start
from spawnd.v1 import broker_pb2
from spawnd.v1.broker_pb2 import AttachRequest


class Detached(DetachedBase):
    """As spawnd.Detached."""

    def __init__(self, spawn_id: str, *, client: _client.Client | None = None,
                 on_denied: Callable[[broker_pb2.Denied], object] | None = None,
                 on_notice: Callable[[broker_pb2.Notice], object] | None = None) -> None:
        super().__init__(spawn_id, on_denied, on_notice)
        self._client = client or _client.DEFAULT

    async def _stream(self, mode: AttachRequest.Mode, offset: int,
                      seconds: float | None = None) -> OutputStream:
        deadline = deadline_in(seconds)
        connection = await self._client._live(deadline)
        call = connection.link.begin("Attach", self._message(mode, offset), left_until(deadline))
        stream = OutputStream(connection, call, self, offset)
        await stream._open()
        return stream

    async def _listen(self, mode: AttachRequest.Mode, seconds: float | None) -> None:
        offset = 0 if mode == AttachRequest.MODE_WAIT else PAST_THE_END
        async with await self._stream(mode, offset, seconds) as stream:
            async for _ in stream:
                pass

    async def logs(self, offset: int = 0) -> Output:
        async with await self._stream(AttachRequest.MODE_LOGS, offset, PATIENCE) as stream:
            return joined([piece async for piece in stream], stream.offset)

    async def follow(self, offset: int = 0) -> OutputStream:
        return await self._stream(AttachRequest.MODE_FOLLOW, offset)

    async def attach(self, offset: int = 0, *, screen: tuple[int, int] | None = None) -> Attachment:
        return await self._converse(AttachRequest.MODE_UNSPECIFIED, offset, screen)

    async def _converse(self, mode: AttachRequest.Mode, offset: int = 0,
                        screen: tuple[int, int] | None = None) -> Attachment:
        first = self._message(mode, offset, screen).SerializeToString()
        connection = await self._client._live()
        attachment = Attachment(connection, connection.link.converse("Attach"), self, offset)
        try:
            await attachment._write(first)
            await attachment._open()
        except BaseException:
            attachment._cancel()
            raise
        return attachment

    async def write(self, data: bytes = b"", *, close_stdin: bool = False) -> None:
        async with await self._converse(AttachRequest.MODE_INPUT) as attachment:
            await attachment.write(data)
            if close_stdin:
                await attachment.close_stdin()
            await attachment.close(None)

    async def poll(self) -> int | None:
        if not self.exited:
            await self._listen(AttachRequest.MODE_LOGS, PATIENCE)
        return self.returncode

    async def wait(self, timeout: float | None = None, *, forget: bool = True) -> int:
        deadline = deadline_in(timeout)
        try:
            if timeout is not None and not self.exited:
                await self._listen(AttachRequest.MODE_LOGS, max(timeout, ANSWER_SECONDS))
            if not self.exited:
                await self._listen(AttachRequest.MODE_FOLLOW, left_until(deadline))
        except NoAnswer:
            if timeout is None:
                raise
            if not self.exited:
                raise TimeoutExpired(self.spawn_id, timeout) from None
        status = self._status()
        if forget:
            with contextlib.suppress(UnknownSpawn, BrokerLost):
                await self._listen(AttachRequest.MODE_WAIT, ANSWER_SECONDS)
        return status

    async def send_signal(self, sig: int, *, process_group: bool = False, tree: bool = False,
                          grace: float | None = None) -> None:
        try:
            if not self.exited:
                await (await self._client._live()).call(
                    "Signal", signal_request(self.spawn_id, sig, process_group, tree, grace),
                    PATIENCE)
        except UnknownSpawn:
            if not self.started:
                await self.poll()

    async def terminate(self, *, tree: bool = False, grace: float | None = None) -> None:
        await self.send_signal(signal.SIGTERM, tree=tree, grace=grace)

    async def kill(self, *, tree: bool = False) -> None:
        await self.send_signal(signal.SIGKILL, tree=tree)


async def detach(args: Args, *, profile: str, timeout: float | None = None,
                 client: _client.Client | None = None, **options: Any) -> Detached:
    """As spawnd.detach. Cancelling it leaves nothing running."""
    request = Request.of(args, profile, **options).detached(timeout)
    start = Start(request)
    try:
        started = await start.run(client)
        spawn = Detached(started.spawn_id, client=client)
        spawn._begin(request, started)
        return spawn
    except BaseException:
        try:
            await start.settle()
        finally:
            start.cancel()
        if start.connection and start.started:
            with contextlib.suppress(BrokerLost, Refused):
                await start.connection.call("Signal", request.ending(start.started), ANSWER_SECONDS)
        raise
