"""Exec, health and reflection, as Python's stock gRPC library meets them."""

import os
import pathlib
import queue
import signal
import time
import zlib

import grpc
import pytest
from google.protobuf.wrappers_pb2 import Int32Value, StringValue
from spawnd.v1.broker_pb2 import ExecEvent, ExecRequest, Exited, Stdio

from harness import processes, web
from harness.engine import Engine
from harness.inside import INNER_SOCKET
from harness.once import all_as_user  # noqa: F401
from harness.remote import Remote
from harness.waiting import PATIENCE, wait_for
from harness.wire import Wire, refusal

SERVING, NOT_SERVING, SERVICE_UNKNOWN = 1, 2, 3
SLEEPER = "echo ready; exec sleep infinity"


def call_exec(wire, requests, timeout=PATIENCE):
    def serialize(request):
        return request if isinstance(request, bytes) else request.SerializeToString()
    stub = wire.grpc.stream_stream("/spawnd.v1.Broker/Exec", serialize, ExecEvent.FromString)
    return stub(requests, timeout=timeout)


def start(*argv, profile="plain", **fields):
    return ExecRequest(start={"profile": profile, "argv": argv, **fields})


class Exec:
    """A started worker, whose output gathers in `stdout` and `stderr` as events are read."""

    def __init__(self, wire, cleanup, script, **fields):
        self.requests = queue.SimpleQueue()
        self.requests.put(start("sh", "-c", script, **fields))
        self.events = call_exec(wire, iter(self.requests.get, None))
        cleanup.callback(self.close)
        cleanup.callback(self.events.cancel)
        self.stdout, self.stderr, self.denied = bytearray(), bytearray(), []
        first = next(self.events)
        assert first.WhichOneof("event") == "started"
        self.started = first.started

    def send(self, **request):
        self.requests.put(ExecRequest(**request))

    def close(self):
        self.requests.put(None)

    def expect(self, text, stream="stdout"):
        while text not in getattr(self, stream):
            assert not self._read(), getattr(self, stream)
        return self

    def wait(self):
        while not (exited := self._read()):
            pass
        assert list(self.events) == []
        return exited

    def _read(self):
        event = next(self.events)
        kind = event.WhichOneof("event")
        if kind == "exited":
            return event.exited
        if kind == "denied":
            self.denied.append(event.denied)
        else:
            assert 0 < len(getattr(event, kind)) <= 1 << 16
            getattr(self, kind).extend(getattr(event, kind))
        return None


def ending(exited):
    kind = exited.WhichOneof("status")
    return kind, getattr(exited, kind), Exited.Cause.Name(exited.cause).removeprefix("CAUSE_")


def code(number):
    return "exit_code", number, "FINISHED"


def killed(number, cause="FINISHED"):
    return "signal", number, cause


@pytest.fixture
def wire(account, broker):
    return Wire(account, broker.socket)


@pytest.fixture
def run(wire, cleanup):
    return lambda script, **fields: Exec(wire, cleanup, script, **fields)


@pytest.fixture(params=["local", "ssh", "container"])
def anywhere(request, account, serve, cleanup):
    """As `run`, on each backend in turn. Containers are slow to start, so one is shared."""
    backend, env, shared = '{ type = "local" }', None, {}
    if request.param == "ssh":
        backend = Remote(account).backend
    elif request.param == "container":
        engine = Engine(account)
        backend, env, shared = engine.backend, engine.env, {"sandbox": "box"}
    wire = Wire(account, serve(f"[profiles.p]\nbackend = {backend}\n", env=env).socket)

    def run(script, **fields):
        worker = Exec(wire, cleanup, script, profile="p", **{**shared, **fields})
        assert worker.started.backend.type == request.param
        return worker
    return run


def watch_sleeper(broker, cleanup):
    return processes.Watch(processes.wait_until_running(broker.process.pid, "sleep"), cleanup)


def test_streams_carry_binary_data_and_input_ends(anywhere):
    data = os.urandom(1 << 20)
    worker = anywhere("cat; printf 'e\\0\\r\\n' >&2; exit 3", sandbox="")
    worker.send(stdin=data[:5])
    worker.send(stdin=b"")
    worker.send(stdin=data[5:])
    worker.close()
    assert ending(worker.wait()) == code(3)
    assert (worker.stdout == data, worker.stderr) == (True, b"e\0\r\n")

    worker = anywhere("for i in $(seq 99); do echo 1; echo 2 >&2; done",
                      stdio={"error": Stdio.MODE_STDOUT})
    assert (ending(worker.wait()), worker.stdout, worker.stderr) == (code(0), b"1\n2\n" * 99, b"")


def test_a_terminal_is_resized_and_gets_its_keys(anywhere):
    terminal = {"terminal": {"rows": 11, "columns": 22, "term": "vt100"}}
    worker = anywhere('echo $TERM $(stty size); while [ "$(stty size)" = "11 22" ]; do sleep .02;'
                      "done; stty size >&2; tr a-z A-Z", stdio=terminal)
    worker.expect(b"vt100 11 22\r\n").send(resize={"rows": 33, "columns": 44})
    worker.expect(b"33 44\r\n").send(stdin=b"typed\n")
    worker.expect(b"TYPED\r\n").send(close_stdin=True)
    assert (ending(worker.wait()), worker.stderr) == (code(0), b"")

    worker = anywhere(SLEEPER, stdio=terminal)
    worker.expect(b"ready").send(stdin=b"\x03")
    assert ending(worker.wait()) == killed(signal.SIGINT)


def test_signals_arrive_and_exit_143_is_not_sigterm(anywhere):
    assert ending(anywhere("exit 143").wait()) == code(143)
    worker = anywhere(f"cat; {SLEEPER}")
    worker.send(close_stdin=True)
    worker.expect(b"ready").send(signal={"signal": signal.SIGTERM})
    assert ending(worker.wait()) == killed(signal.SIGTERM)

    worker = anywhere(f"trap : USR1; sh -c '{SLEEPER}'; exit $?")
    worker.expect(b"ready").send(signal={"signal": signal.SIGUSR1, "process_group": True})
    assert ending(worker.wait()) == code(128 + signal.SIGUSR1)


def test_the_worker_has_its_profile_and_is_audited(run, broker, tokens):
    worker = run("printenv TOKEN", profile="a", labels={"task": "7"})
    assert (ending(worker.wait()), worker.stdout.decode()) == (code(0), tokens["a"] + "\n")
    record, = broker.audit("spawn")
    assert (record["spawn_id"], record["labels"]) == (worker.started.spawn_id, {"task": "7"})


def test_input_that_is_no_longer_read_is_dropped(run):
    worker = run(f"exec <&-; {SLEEPER}").expect(b"ready")
    worker.send(stdin=bytes(1 << 20))
    worker.send(signal={"signal": signal.SIGTERM})
    assert ending(worker.wait()) == killed(signal.SIGTERM)


def test_the_signal_call_does_not_wait_behind_input(run, wire):
    worker = run(SLEEPER).expect(b"ready")
    for _ in range(4):
        worker.send(stdin=bytes(1 << 20))
    wire.call("Signal", spawn_id=worker.started.spawn_id, signal=signal.SIGTERM)
    assert ending(worker.wait()) == killed(signal.SIGTERM)


def test_a_timeout_ends_the_worker(run):
    worker = run("exec sleep infinity", timeout={"nanos": 200_000_000})
    assert ending(worker.wait()) == killed(signal.SIGTERM, "TIMEOUT")


def test_a_refusal_has_its_reason_and_nothing_runs(wire, broker):
    invalid = ("INVALID_ARGUMENT", "INVALID_REQUEST")
    for requests, expected in [
        ([start("true", profile="absent")], ("NOT_FOUND", "UNKNOWN_PROFILE")),
        ([start("true", env={"X": "1"})], ("PERMISSION_DENIED", "VARIABLE_NOT_ALLOWED")),
        ([start("true", stdio={"extra_fds": [3]})], invalid),
        ([start()], invalid),
        ([], invalid),
        ([ExecRequest()], invalid),
        ([ExecRequest(stdin=b"x"), start("true")], invalid),
        ([start("true").SerializeToString() + b"\xf8\x07\x01"], invalid),
    ]:
        assert refusal(lambda: next(call_exec(wire, iter(requests))))[:2] == expected, requests
    assert broker.audit("spawn") == []
    _, reason, message = refusal(lambda: next(call_exec(wire, iter([start("no-such-program")]))))
    assert reason == "COMMAND_NOT_FOUND" and "no-such-program" in message


def test_a_denial_is_an_event(account, serve, cleanup):
    wire = Wire(account, serve(web.profile("work", allow=["allowed.invalid"])).socket)
    worker = Exec(wire, cleanup, "curl -sf http://denied.invalid/", profile="work")
    assert ending(worker.wait()) == code(22)
    denied, = worker.denied
    assert (denied.capability, denied.reason) == ("network", "HOST_NOT_ALLOWED")
    assert "denied.invalid" in denied.message


def test_cancelling_or_losing_the_connection_kills_the_worker(run, wire, broker, cleanup):
    for end in (lambda worker: worker.events.cancel(), lambda _: wire.reconnect()):
        worker = run(SLEEPER).expect(b"ready")
        sleeper = watch_sleeper(broker, cleanup)
        end(worker)
        sleeper.assert_all_end()
    wait_for(lambda: [r["cause"] for r in broker.audit("exit")] == ["cancelled"] * 2, "the exits")


def test_a_bad_message_kills_the_worker_and_fails_the_call(run, broker, cleanup):
    terminal = {"terminal": {}}
    for message, stdio in [
        (start("true"), {}),
        (ExecRequest(), {}),
        (ExecRequest(signal={"signal": 0}), {}),
        (ExecRequest(signal={"signal": 65}), {}),
        (ExecRequest(resize={"rows": 1, "columns": 1}), {}),
        (ExecRequest(resize={"rows": 0, "columns": 1}), terminal),
        (ExecRequest(resize={"rows": 1, "columns": 65536}), terminal),
        (ExecRequest(stdin=b"x").SerializeToString() + b"\xf8\x07\x01", {}),
    ]:
        worker = run(SLEEPER, stdio=stdio).expect(b"ready")
        sleeper = watch_sleeper(broker, cleanup)
        worker.requests.put(message)
        assert refusal(worker.wait)[:2] == ("INVALID_ARGUMENT", "INVALID_REQUEST"), message
        sleeper.assert_all_end()
    broker.assert_serving()


def test_bytes_that_are_no_message_do_not_pass_for_the_end_of_input(run):
    worker = run("echo ready; cat").expect(b"ready")
    worker.requests.put(b"\xff\xff\xff")
    assert refusal(worker.wait)[:2] == ("INVALID_ARGUMENT", "INVALID_REQUEST")


def test_a_background_writer_does_not_hold_the_call_open(run):
    first = run("echo kept > /tmp/note; echo mine; yes >&2 & read go", sandbox="box")
    first.expect(b"y\n", "stderr").send(stdin=b"\n")
    assert (ending(first.wait()), first.stdout) == (code(0), b"mine\n")
    assert first.stderr.startswith(b"y\n")
    second = run("sleep infinity & cat /tmp/note", sandbox="box")
    assert (ending(second.wait()), second.stdout, second.stderr) == (code(0), b"kept\n", b"")
    assert (first.started.sandbox.created, second.started.sandbox.created) == (True, False)


def test_a_worker_may_exec_only_what_it_may_spawn(account, serve, cleanup):
    broker = serve('[profiles.agent]\nextends = "plain"\nmay_spawn = ["child"]\n[profiles.child]\n')
    wire = Wire(account, INNER_SOCKET, broker.enter("agent"))
    worker = Exec(wire, cleanup, "echo $SPAWND_PROFILE; cat", profile="child")
    worker.send(stdin=b"nested")
    worker.close()
    assert (ending(worker.wait()), worker.stdout) == (code(0), b"child\nnested")
    assert refusal(lambda: Exec(wire, cleanup, "true"))[1] == "UNKNOWN_PROFILE"
    assert ending(Exec(Wire(account, broker.socket), cleanup, "true").wait()) == code(0)


def health(wire, method, service):
    """The standard request and reply have the wire form of these wrappers."""
    kind = wire.grpc.unary_stream if method == "Watch" else wire.grpc.unary_unary
    stub = kind(f"/grpc.health.v1.Health/{method}", StringValue.SerializeToString,
                Int32Value.FromString)
    return stub(StringValue(value=service), timeout=PATIENCE)


def test_health_is_served_and_a_watcher_does_not_keep_the_broker(wire, broker):
    for service in ("", "spawnd.v1.Broker"):
        assert health(wire, "Check", service).value == SERVING
    assert refusal(lambda: health(wire, "Check", "other"))[0] == "NOT_FOUND"
    assert next(health(wire, "Watch", "other")).value == SERVICE_UNKNOWN
    watch = health(wire, "Watch", "")
    assert next(watch).value == SERVING
    broker.stop()
    try:
        assert {reply.value for reply in watch} <= {NOT_SERVING}
    except grpc.RpcError as error:
        assert error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_lists_and_describes_the_broker(wire, version):
    stub = wire.grpc.stream_stream(
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo")
    list_services, file_containing_symbol = b"\x3a\x00", b"\x22\x10spawnd.v1.Broker"
    services, files = stub(iter([list_services, file_containing_symbol]), timeout=PATIENCE)
    assert b"spawnd.v1.Broker" in services and b"grpc.health.v1.Health" in services
    assert b"spawnd/v1/broker.proto" in files and b"ExecRequest" in files
    (files,) = stub(iter([b"\x22\x18spawnd.v1.ChannelMessage"]), timeout=PATIENCE)
    assert b"spawnd/v1/channel.proto" in files


def wait_until_still(progress):
    """Returns progress() once it has begun and stopped."""
    def still():
        before = progress()
        time.sleep(0.3)
        return progress() == before and before
    return wait_for(still, "the stream to stall")


def test_a_stalled_reader_does_not_keep_the_broker_from_stopping(run, broker, cleanup):
    reading, stalled = run(SLEEPER).expect(b"ready"), run("exec yes")
    pid = stalled.started.pid
    writer = processes.Watch([pid], cleanup)
    stalled.expect(b"y\n")
    # Its processor time and the times that it has slept stand still once it is blocked.
    wait_until_still(lambda: pathlib.Path(f"/proc/{pid}/stat").read_text()
                     + pathlib.Path(f"/proc/{pid}/status").read_text())
    broker.stop()
    writer.assert_all_end()
    assert ending(reading.wait())[2] == "SHUTDOWN"


def test_a_sandbox_can_be_stopped_while_its_reader_is_stalled(run, broker):
    stalled = run("exec yes", sandbox="box").expect(b"y\n")
    wait_until_still(pathlib.Path(f"/proc/{stalled.started.pid}/stat").read_text)
    broker.ctl("stop", "-p", "plain", "box").ok()
    broker.assert_serving()
    assert ending(stalled.wait())[2] == "STOPPED"


@pytest.mark.memory
@pytest.mark.long
def test_a_gibibyte_each_way_reaches_a_slow_reader_and_the_broker_stays_small(run, wire, broker):
    def memory(field):
        return 1024 * sum(processes.status(pid, field) for pid in (broker.process.pid, helper))
    helper, = processes.rpc_helpers(broker.process.pid)
    total, block = 1 << 30, os.urandom((1 << 20) - 8)
    sent = received = sent_sum = received_sum = 0

    def requests():
        nonlocal sent, sent_sum
        yield start("cat")
        while sent < total:
            data = sent.to_bytes(8, "big") + block
            sent, sent_sum = sent + len(data), zlib.crc32(data, sent_sum)
            yield ExecRequest(stdin=data)

    run("true").wait()
    before = memory("VmRSS")
    events = call_exec(wire, requests(), timeout=8 * PATIENCE)
    for number, event in enumerate(events):
        if number in (0, 8000):
            assert wait_until_still(lambda: sent) - received < total // 8
        received += len(event.stdout)
        received_sum = zlib.crc32(event.stdout, received_sum)
    assert (ending(event.exited), received, received_sum) == (code(0), total, sent_sum)
    growth = memory("VmHWM") - before
    print(f"the broker grew by {growth / 1e6:.1f} MB")
    assert growth < 20e6
