"""A client written from proto/ alone, sharing no code with spawnd's own."""

import itertools
import os
import socket
import struct

import grpc
import pytest
from spawnd.v1 import broker_pb2, channel_pb2

from harness.account import canaries_in
from harness.waiting import PATIENCE, Reader

PREAMBLE = b"SPAWND-FD/1\n"
_numbers = itertools.count()


class Wire:
    """Connects through a relay that runs as the account's user, who is thus the caller.

    With `worker`, a view from Broker.enter, the relay runs in that worker's sandbox instead.
    """

    def __init__(self, account, broker_socket, worker=None):
        self._cleanup = account.cleanup
        directory = account.project if worker else account.runtime
        self._path = str(directory / f"relay-{next(_numbers)}.sock")
        relay = account.host.subject("relay.py", self._path, broker_socket)
        if worker:
            worker.account.background(*relay)
        else:
            account.start(*relay).output.expect("ready")
        self.grpc = None
        self.reconnect()
        self._cleanup.callback(lambda: self.grpc.close())

    def reconnect(self, options=()):
        """The next call is made on a new connection."""
        if self.grpc:
            self.grpc.close()
        self.grpc = grpc.insecure_channel(f"unix:{self._path}",
                                          [("grpc.use_local_subchannel_pool", 1), *options])

    def connect(self):
        connection = self._cleanup.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(self._path)
        connection.settimeout(PATIENCE)
        return connection

    def open_channel(self):
        return Channel(self.connect(), self._cleanup)

    def call(self, method, **fields):
        request = getattr(broker_pb2, f"{method}Request")(**fields)
        parse = getattr(broker_pb2, f"{method}Response").FromString
        stub = self.grpc.unary_unary(f"/spawnd.v1.Broker/{method}", response_deserializer=parse)
        return stub(request.SerializeToString(), timeout=PATIENCE)

    def spawn_bytes(self, request):
        stub = self.grpc.unary_stream("/spawnd.v1.Broker/Spawn",
                                      response_deserializer=broker_pb2.SpawnEvent.FromString)
        call = stub(request, timeout=PATIENCE)
        # This also keeps it from the garbage collector, which would cancel it early.
        self._cleanup.callback(call.cancel)
        return call

    def spawn(self, channel, *argv, **fields):
        return Spawn(self.spawn_bytes(spawn_request(channel.id, *argv, **fields)), channel)


def connect_as(account, broker_socket):
    """A connection with no relay in between, so what the test leaves unread stays unread."""
    connection = account.cleanup.enter_context(socket.socket(socket.AF_UNIX))
    script = (f"import socket; socket.socket(fileno=0).connect({str(broker_socket)!r});"
              "print('ready', flush=True); import signal; signal.pause()")
    account.start("python3", "-c", script, stdin=connection).output.expect("ready")
    connection.settimeout(PATIENCE)
    return connection


def spawn_request(channel_id, *argv, profile="plain", **fields):
    command = broker_pb2.Command(profile=profile, argv=argv, **fields)
    return broker_pb2.SpawnRequest(command=command, channel_id=channel_id).SerializeToString()


class Channel:
    def __init__(self, connection, cleanup):
        self.connection = connection
        self._open = set()
        cleanup.callback(lambda: self.close(self._open))
        connection.sendall(PREAMBLE)
        self.first, _ = self.receive()
        self.id = self.first.opened.channel_id

    def receive(self):
        header, fds, _, _ = socket.recv_fds(self.connection, 4, 64)
        self._open.update(fds)
        size, = struct.unpack(">I", header)
        body = b""
        while len(body) < size:
            chunk = self.connection.recv(size - len(body))
            assert chunk, "the channel closed inside a frame"
            body += chunk
        return channel_pb2.ChannelMessage.FromString(body), fds

    def close(self, fds):
        """Closes received descriptors before the test's end."""
        for fd in list(fds):
            self._open.remove(fd)
            os.close(fd)


class Spawn:
    """A started worker. `fds` is keyed by role, such as "stdout", or by an extra's number."""

    def __init__(self, events, channel):
        self.events = events
        self.started = next(events).started
        message, fds = channel.receive()
        assert message.descriptors.spawn_id == self.started.spawn_id
        self.fds = {}
        for entry, fd in zip(message.descriptors.descriptors, fds, strict=True):
            role = channel_pb2.Descriptor.Role.Name(entry.role).removeprefix("ROLE_").lower()
            self.fds[entry.worker_fd or role] = fd

    def reader(self, role="stdout"):
        return Reader(self.fds[role])

    def wait(self):
        *_, last = self.events
        assert last.WhichOneof("event") == "exited"
        return last.exited


def refusal(action):
    """Returns the code's name, the reason and the message with which action() is refused."""
    with pytest.raises(grpc.RpcError) as caught:
        action()
    error = caught.value
    assert not canaries_in(error.details())
    return error.code().name, dict(error.trailing_metadata()).get("spawnd-reason"), error.details()
