"""Starting a command, for event loops."""

from __future__ import annotations

import asyncio
import contextlib

from spawnd._channel import ANSWER_SECONDS
from spawnd._errors import BrokerLost, NoAnswer, Refused, StartTimeout, VariableNotAllowed
from spawnd._pool import deadline_in, left_until
from spawnd._start import HANDOVERS, SLACK_SECONDS, StartBase, may_start_slowly
from spawnd.aio import _client
from spawnd.aio._loop import background
from spawnd.v1 import broker_pb2


class Start(StartBase):
    """As that for threads."""

    connection: _client.Connection | None = None
    _task: asyncio.Task[None] | None = None

    async def run(self, client: _client.Client | None) -> broker_pb2.Started:
        """After an exception, the caller must `cancel`."""
        self._task = background(self._work(client or _client.DEFAULT, self.request.message()))
        try:
            # Not wait_for, which swallows a cancellation that comes as the task ends.
            while (await asyncio.wait([self._task], timeout=left_until(self._deadline)))[1]:
                if await self._is_worth_waiting() or self._task.done():
                    self._deadline = deadline_in(SLACK_SECONDS)
                    continue
                if self.connection:
                    self.connection.channel.retire()
                self.cancel()
                await self.settle()
                raise self._late()
            self._task.result()
        except (StartTimeout, VariableNotAllowed) as error:
            self._explain(error)
            raise
        finally:
            if self._task.done():
                self._task = None  # Its exception's traceback would make a cycle.
        assert self.started
        return self.started

    async def _is_worth_waiting(self) -> bool:
        if self.request.start_timeout or not self.connection:
            return False
        with contextlib.suppress(BrokerLost, Refused):
            return self._is_busy(self.connection.channel) or may_start_slowly(
                await self.connection.call(
                    "Describe",
                    broker_pb2.DescribeRequest(profile=self.request.profile, settings_only=True),
                    ANSWER_SECONDS))
        return False

    async def settle(self) -> None:
        """Gives the call a moment to start or fail."""
        if self._task:
            await asyncio.wait([self._task], timeout=SLACK_SECONDS)

    def cancel(self) -> None:
        super().cancel()
        self.call = None
        if self._task:
            self._task.cancel()

    async def _work(self, client: _client.Client, message: broker_pb2.SpawnRequest) -> None:
        try:
            await self._send(await self._connect(client), message)
        except HANDOVERS as refusal:
            if self.started:
                raise
            try:
                connection = await self._connect(client)
            except (BrokerLost, Refused):
                raise refusal from None
            await self._send(connection, message)

    async def _connect(self, client: _client.Client) -> _client.Connection:
        try:
            return await client._live(self._deadline)
        except NoAnswer:
            if left_until(self._deadline) == 0:
                raise self._late() from None
            raise

    async def _send(self, connection: _client.Connection, message: broker_pb2.SpawnRequest) -> None:
        self.connection = connection
        self._address(message, connection.channel.id)
        with connection.channel.starting():
            self.call = call = connection.link.begin("Spawn", message)
            while data := await connection.read(call):
                event = broker_pb2.SpawnEvent.FromString(data)
                self.request.hear(event)
                if event.HasField("started"):
                    self.started = event.started
                    if not self.request.detach:
                        self.fds = await connection.take(event.started.spawn_id)
                        return
        if not self.started:
            raise BrokerLost("the broker ended the call before the worker started")
