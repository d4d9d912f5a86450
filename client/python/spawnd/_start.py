"""Starting a command, in a way that can be given up at any moment."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any

import grpc

from spawnd import _client, _pool
from spawnd._channel import ANSWER_SECONDS, Channel, Descriptors
from spawnd._errors import (BrokerLost, ChannelGone, NoAnswer, Refused, ShuttingDown, StartTimeout,
                            VariableNotAllowed)
from spawnd._request import Request, set_duration
from spawnd.v1 import broker_pb2

# For the broker's own refusal to arrive after `start_timeout`. It says more than the client can.
SLACK_SECONDS = 1
# Nothing has run after these, and after an upgrade another broker is ready to take the request.
HANDOVERS = (ChannelGone, ShuttingDown)


def may_start_slowly(reply: broker_pb2.DescribeResponse) -> bool:
    """An approval, a secret's command, a login and a container's start have their own limits."""
    return any(profile.ask or profile.backend.type != "local"
               or any(secret.source.startswith("command:") for secret in profile.secrets)
               for profile in reply.profiles)


class StartBase:
    """It exists before anything is sent, so whoever is interrupted has something to cancel."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.call: Any = None
        self.started: broker_pb2.Started | None = None
        self.fds: Descriptors = {}
        self._begin_time = time.monotonic()
        # When the client stops waiting, unless `_patience` finds a reason to go on.
        self._deadline = _pool.deadline_in(
            request.start_timeout + SLACK_SECONDS if request.start_timeout else request._patience)
        self._cancelled = False
        self._pid = os.getpid()

    def cancel(self) -> None:
        """The broker then ends the command, or does not start it."""
        self._cancelled = True
        if self.call and self._pid == os.getpid():
            self.call.cancel()
        self.fds = {}
        self.request.abandon()

    def _address(self, message: broker_pb2.SpawnRequest, channel_id: str) -> None:
        """Completes the message, once connected."""
        if not self.request.detach:
            message.channel_id = channel_id
        if self.request.start_timeout:
            left = self._begin_time + self.request.start_timeout - time.monotonic()
            if left < 1e-6:
                raise self._late()
            set_duration(message.command.start_timeout, left)

    def _late(self) -> StartTimeout:
        return StartTimeout(
            f"the command had not started after {time.monotonic() - self._begin_time:.1f} seconds, "
            "so it was cancelled. Check the broker and its log, or give a longer start_timeout.")

    def _explain(self, error: StartTimeout | VariableNotAllowed) -> None:
        if isinstance(error, StartTimeout):
            error.cmd = self.request.args
            error.timeout = self.request.start_timeout or self.request._patience or 0
        elif "PATH" in (self.request.env or {}):
            error.message += (" (Unlike subprocess's, env is not the whole environment, which the "
                              "profile builds. Pass only what to add, and no copy of os.environ.)")

    @staticmethod
    def _is_busy(channel: Channel) -> bool:
        """Whether other commands are still starting, so that this one only waits its turn."""
        return time.monotonic() - channel.last_start_time < ANSWER_SECONDS


class Start(StartBase):
    """For threads."""

    connection: _client.Connection | None = None
    _job: _pool.Job | None = None

    def run(self, client: _client.Client | None) -> broker_pb2.Started:
        """After an exception, the caller must `cancel`."""
        message = self.request.message()
        try:
            # An exception from a signal handler, inside gRPC, would lose a call that it has sent.
            if self._deadline is None and not _pool.gets_signals():
                self._work(client or _client.DEFAULT, message)
            else:
                self._job = _pool.Job(lambda: self._work(client or _client.DEFAULT, message))
                while not self._job.wait(self._deadline):
                    if self._is_worth_waiting():
                        self._deadline = _pool.deadline_in(SLACK_SECONDS)
                        continue
                    if self._job.wait(0):
                        break
                    if self.connection:
                        self.connection.channel.retire()
                    self.cancel()
                    self.settle()
                    raise self._late()
        except (StartTimeout, VariableNotAllowed) as error:
            self._explain(error)
            raise
        assert self.started
        return self.started

    def _is_worth_waiting(self) -> bool:
        if self.request.start_timeout or not self.connection:
            return False
        with contextlib.suppress(BrokerLost, Refused):
            return self._is_busy(self.connection.channel) or may_start_slowly(self.connection.call(
                "Describe",
                broker_pb2.DescribeRequest(profile=self.request.profile, settings_only=True),
                ANSWER_SECONDS))
        return False

    def settle(self) -> None:
        """Gives the call a moment to start or fail."""
        if self._job:
            with contextlib.suppress(BrokerLost, Refused):
                self._job.wait(_pool.deadline_in(SLACK_SECONDS))

    def _work(self, client: _client.Client, message: broker_pb2.SpawnRequest) -> None:
        try:
            self._send(self._connect(client), message)
        except HANDOVERS as refusal:
            if self.started:
                raise
            try:
                connection = self._connect(client)
            except (BrokerLost, Refused):
                raise refusal from None
            self._send(connection, message)

    def _connect(self, client: _client.Client) -> _client.Connection:
        try:
            return client._live(self._deadline)
        except NoAnswer:
            if _pool.left_until(self._deadline) == 0:
                raise self._late() from None
            raise

    def _send(self, connection: _client.Connection, message: broker_pb2.SpawnRequest) -> None:
        self.connection = connection
        self._address(message, connection.channel.id)
        with connection.channel.starting():
            if self._cancelled:
                return
            self.call = connection.begin("Spawn", message)
            try:
                if not self._cancelled:
                    self._read(connection)
            except grpc.RpcError as error:
                raise connection.channel.failure(error) from None
            finally:
                if self._cancelled:  # By another thread, which may not have seen the call.
                    self.cancel()

    def _read(self, connection: _client.Connection) -> None:
        for event in map(broker_pb2.SpawnEvent.FromString, self.call):
            self.request.hear(event)
            if event.HasField("started"):
                self.started = event.started
                if not self.request.detach:
                    self.fds = connection.channel.take(event.started.spawn_id, wait=True) or {}
                    return
        if not self.started:
            raise BrokerLost("the broker ended the call before the worker started")
