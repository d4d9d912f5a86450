"""Detached spawns, through a stock gRPC client."""

import queue

from spawnd.v1.broker_pb2 import (AttachRequest, Command, ExecEvent, ExecRequest, SpawnRequest,
                                  WatchEvent)

from harness.waiting import PATIENCE, wait_for

LOGS, FOLLOW = AttachRequest.MODE_LOGS, AttachRequest.MODE_FOLLOW
WAIT, INPUT = AttachRequest.MODE_WAIT, AttachRequest.MODE_INPUT


def stream(wire, method, requests):
    stub = wire.grpc.stream_stream(f"/spawnd.v1.Broker/{method}", ExecRequest.SerializeToString,
                                   ExecEvent.FromString)
    return stub(iter(requests), timeout=2 * PATIENCE)


def detach(wire, script, profile="plain", **fields):
    """Returns the spawn's id. Its input is a pipe, unless it has a terminal."""
    command = Command(profile=profile, argv=["sh", "-c", script], detach=True, **fields)
    event, = stream(wire, "Exec", [ExecRequest(start=command)])
    return event.started.spawn_id


def detach_by_spawn(wire, *argv, **fields):
    command = Command(profile="plain", argv=argv, detach=True, **fields)
    event, = wire.spawn_bytes(SpawnRequest(command=command).SerializeToString())
    return event.started.spawn_id


def finished(wire, spawn_id):
    """Waits until List says that it has ended, which does not forget it."""
    def found():
        return [info for info in wire.call("List").finished if info.spawn_id == spawn_id]
    return wait_for(found, "the spawn's end")[0]


def watch(wire, cleanup, request=b""):
    stub = wire.grpc.unary_stream("/spawnd.v1.Broker/Watch",
                                  response_deserializer=WatchEvent.FromString)
    events = stub(request, timeout=2 * PATIENCE)
    cleanup.callback(events.cancel)
    return events


class Attach:
    """An Attach call that has had its Started. The rest gathers here as it is read."""

    def __init__(self, wire, cleanup, spawn_id, **fields):
        self._requests = queue.SimpleQueue()
        self.send(attach={"spawn_id": spawn_id, **fields})
        self.call = stream(wire, "Attach", iter(self._requests.get, None))
        cleanup.callback(self.close)
        cleanup.callback(self.call.cancel)
        self.stdout, self.stderr, self.events = bytearray(), bytearray(), []
        self.dropped, self.offset, self.exited = 0, fields.get("offset", 0), None
        self._draws = "screen" in fields
        self.started = next(self.call).started
        assert self.started.spawn_id == spawn_id

    def send(self, **request):
        self._requests.put(ExecRequest(**request))

    def close(self):
        self._requests.put(None)

    def expect(self, text):
        while text not in self.stdout:
            assert self.read(), self.stdout
        return self

    def rest(self):
        while self.read():
            pass
        return self

    def leave(self):
        self.send(leave=True)
        assert self.rest().exited is None

    def read(self):
        """Takes one event, and checks its offset. False at the call's end."""
        event = next(self.call, None)
        if event is None:
            return False
        assert self.exited is None
        kind = event.WhichOneof("event")
        if kind == "exited":
            self.exited = event.exited
        elif kind in ("denied", "notice"):
            self.events.append(getattr(event, kind))
        else:
            size = event.dropped.bytes or len(getattr(event, kind))
            if kind == "dropped":
                self.dropped += size
            else:
                assert 0 < size <= 1 << 16
                getattr(self, kind).extend(getattr(event, kind))
            assert self._draws or event.offset == self.offset + size
            self.offset = event.offset
        return True
