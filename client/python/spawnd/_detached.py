"""Spawns that outlive their caller."""

from __future__ import annotations

import collections
import contextlib
import signal
from collections.abc import Callable
from subprocess import DEVNULL, PIPE, TimeoutExpired
from typing import Any

from spawnd import _client
from spawnd._channel import ANSWER_SECONDS, PATIENCE
from spawnd._errors import BrokerLost, NoAnswer, Refused, UnknownSpawn
from spawnd._events import Attachment, Output, OutputStream, joined
from spawnd._pool import deadline_in, left_until
from spawnd._request import Args, Request, announce, returncode, signal_request
from spawnd._start import Start
from spawnd.v1 import broker_pb2
from spawnd.v1.broker_pb2 import AttachRequest

# An offset that leaves out all output.
PAST_THE_END = 1 << 63


class DetachedBase:
    """What the broker has said of one detached spawn, in all the calls of this handle."""

    def __init__(self, spawn_id: str,
                 on_denied: Callable[[broker_pb2.Denied], object] | None = None,
                 on_notice: Callable[[broker_pb2.Notice], object] | None = None) -> None:
        self.spawn_id = spawn_id
        self.started: broker_pb2.Started | None = None
        self.exited: broker_pb2.Exited | None = None
        self.denied: list[broker_pb2.Denied] = []
        self.notices: list[broker_pb2.Notice] = []
        self._takes_input = True  # As far as this handle knows.
        self._on_denied, self._on_notice = on_denied, on_notice
        self._heard: collections.Counter[bytes] = collections.Counter()

    @property
    def returncode(self) -> int | None:
        return returncode(self.exited) if self.exited else None

    @property
    def managed(self) -> tuple[str, ...] | None:
        return tuple(self.started.managed) if self.started else None

    def _begin(self, request: Request, started: broker_pb2.Started) -> None:
        self.started = started
        self._on_denied, self._on_notice = request.on_denied, request.on_notice
        self._takes_input = request.stdin == PIPE or (started.terminal and request.stdin != DEVNULL)

    def _hear(self, event: broker_pb2.ExecEvent, count: int) -> None:
        """Each Attach repeats the kept events. This one has brought `event` `count` times."""
        key = event.SerializeToString()
        if count > self._heard[key]:
            self._heard[key] = count
            announce(event, self.denied, self.notices, self._on_denied, self._on_notice)

    def _message(self, mode: AttachRequest.Mode, offset: int,
                 screen: tuple[int, int] | None = None) -> broker_pb2.ExecRequest:
        attach = AttachRequest(spawn_id=self.spawn_id, mode=mode, offset=offset)
        if screen:
            attach.screen.rows, attach.screen.columns = screen
        return broker_pb2.ExecRequest(attach=attach)

    def _check_input(self) -> None:
        if not self._takes_input:
            raise ValueError("there is nowhere to send input. Start the command with stdin=PIPE.")

    def _check_size(self, rows: int, columns: int) -> None:
        """The broker would refuse it by ending the attachment."""
        if self.started and not self.started.terminal:
            raise ValueError("the worker has no terminal. Start it with terminal=Terminal().")
        if not (0 < rows < 1 << 16 and 0 < columns < 1 << 16):
            raise ValueError("a terminal has from 1 to 65,535 rows and columns")

    def _status(self) -> int:
        if self.returncode is None:
            raise BrokerLost("the broker ended the call before the worker ended")
        return self.returncode


class Detached(DetachedBase):
    """A detached spawn, by its id. Making or dropping this handle does nothing to the spawn."""

    def __init__(self, spawn_id: str, *, client: _client.Client | None = None,
                 on_denied: Callable[[broker_pb2.Denied], object] | None = None,
                 on_notice: Callable[[broker_pb2.Notice], object] | None = None) -> None:
        super().__init__(spawn_id, on_denied, on_notice)
        self._client = client or _client.DEFAULT

    def _stream(self, mode: AttachRequest.Mode, offset: int,
                seconds: float | None = None) -> OutputStream:
        deadline = deadline_in(seconds)
        connection = self._client._live(deadline)
        call = connection.begin("Attach", self._message(mode, offset), left_until(deadline))
        return OutputStream(connection, call, self, offset)

    def _listen(self, mode: AttachRequest.Mode, seconds: float | None) -> None:
        # An offset also leaves out the denials and notices before it.
        offset = 0 if mode == AttachRequest.MODE_WAIT else PAST_THE_END
        with self._stream(mode, offset, seconds) as stream:
            for _ in stream:
                pass

    def logs(self, offset: int = 0) -> Output:
        """The output that is kept now, from `offset` on."""
        with self._stream(AttachRequest.MODE_LOGS, offset, PATIENCE) as stream:
            return joined(list(stream), stream.offset)

    def follow(self, offset: int = 0) -> OutputStream:
        """The output from `offset` on, piece by piece, until the worker ends."""
        return self._stream(AttachRequest.MODE_FOLLOW, offset)

    def attach(self, offset: int = 0, *, screen: tuple[int, int] | None = None) -> Attachment:
        """As `follow`, with input. It takes the place of an earlier attachment. With `screen`, as
        (rows, columns), a terminal is resized and redrawn in place of its kept output."""
        return self._converse(AttachRequest.MODE_UNSPECIFIED, offset, screen)

    def _converse(self, mode: AttachRequest.Mode, offset: int = 0,
                  screen: tuple[int, int] | None = None) -> Attachment:
        connection = self._client._live()
        call = connection.converse("Attach", self._message(mode, offset, screen))
        return Attachment(connection, call, self, offset)

    def write(self, data: bytes = b"", *, close_stdin: bool = False) -> None:
        """Sends input without attaching, and returns once the broker has passed it on."""
        with self._converse(AttachRequest.MODE_INPUT) as attachment:
            attachment.write(data)
            if close_stdin:
                attachment.close_stdin()
            attachment.close(None)

    def poll(self) -> int | None:
        if not self.exited:
            self._listen(AttachRequest.MODE_LOGS, PATIENCE)
        return self.returncode

    def wait(self, timeout: float | None = None, *, forget: bool = True) -> int:
        """With `forget`, the broker then drops the spawn and its output."""
        deadline = deadline_in(timeout)
        try:
            if timeout is not None and not self.exited:  # Even no time at all finds one that ended.
                self._listen(AttachRequest.MODE_LOGS, max(timeout, ANSWER_SECONDS))
            # Not MODE_WAIT yet: an Exited that crossed the timeout would be lost for good.
            if not self.exited:
                self._listen(AttachRequest.MODE_FOLLOW, left_until(deadline))
        except NoAnswer:
            if timeout is None:
                raise
            if not self.exited:
                raise TimeoutExpired(self.spawn_id, timeout) from None
        status = self._status()
        if forget:
            with contextlib.suppress(UnknownSpawn, BrokerLost):
                self._listen(AttachRequest.MODE_WAIT, ANSWER_SECONDS)
        return status

    def send_signal(self, sig: int, *, process_group: bool = False, tree: bool = False,
                    grace: float | None = None) -> None:
        """Does nothing if the worker has ended."""
        try:
            if not self.exited:
                self._client._live().call(
                    "Signal", signal_request(self.spawn_id, sig, process_group, tree, grace),
                    PATIENCE)
        except UnknownSpawn:
            if not self.started:
                self.poll()  # Tells a wrong id from a finished spawn.

    def terminate(self, *, tree: bool = False, grace: float | None = None) -> None:
        self.send_signal(signal.SIGTERM, tree=tree, grace=grace)

    def kill(self, *, tree: bool = False) -> None:
        self.send_signal(signal.SIGKILL, tree=tree)


def detach(args: Args, *, profile: str, timeout: float | None = None,
           client: _client.Client | None = None, **options: Any) -> Detached:
    """Starts a command that outlives this process. The broker ends it after `timeout`."""
    request = Request.of(args, profile, **options).detached(timeout)
    start = Start(request)
    try:
        started = start.run(client)
        spawn = Detached(started.spawn_id, client=client)
        spawn._begin(request, started)
        return spawn
    except BaseException:
        # Cancelling does not end a spawn that has been detached, and nobody else has its id.
        try:
            start.settle()
        finally:
            start.cancel()
        if start.connection and start.started:
            with contextlib.suppress(BrokerLost, Refused):
                start.connection.call("Signal", request.ending(start.started), ANSWER_SECONDS)
        raise
