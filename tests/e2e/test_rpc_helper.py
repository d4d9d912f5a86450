"""Each caller's spawnd-rpc is confined and is that caller's alone, and one program of a caller's
cannot harm another."""

import errno
import itertools
import os
import signal
import socket
import subprocess
import time

import grpc
import pytest
from spawnd.v1.broker_pb2 import ExecEvent, ExecRequest

from harness import inject, processes
from harness.account import canaries_in
from harness.broker import PLAIN, Broker
from harness.waiting import PATIENCE, wait_for
from harness.wire import Channel, Wire, connect_as, refusal, spawn_request

ECHO = "echo ready; read line; echo $line"
AGENT = '[profiles.agent]\nextends = "plain"\nmay_spawn = ["*"]\n'


def only_helper(broker):
    """Before any caller has come, that is the spare, which the first caller gets."""
    helper, = processes.rpc_helpers(broker.process.pid)
    return helper


def assert_still_running(worker):
    assert worker.communicate(b"alive\n", PATIENCE)[0] == b"alive\n"
    assert worker.returncode == 0


def start_exec(wire, argv, pieces, **fields):
    first = ExecRequest(start={"profile": "plain", "argv": argv, **fields})
    stub = wire.grpc.stream_stream("/spawnd.v1.Broker/Exec", ExecRequest.SerializeToString,
                                   ExecEvent.FromString)
    return stub(itertools.chain([first], (ExecRequest(stdin=piece) for piece in pieces)))


@pytest.mark.isolated
@pytest.mark.also("root")
def test_it_can_open_no_file_or_socket(broker, account):
    def attempts(pid):
        with inject.taken_over(pid) as call:
            return [call("openat", inject.AT_FDCWD, b"/etc/passwd", os.O_RDONLY),
                    call("open", b"/etc/passwd", os.O_RDONLY),
                    call("socket", socket.AF_UNIX, socket.SOCK_STREAM, 0),
                    call("socket", socket.AF_INET, socket.SOCK_DGRAM, 0),
                    call("socketpair", socket.AF_UNIX, socket.SOCK_DGRAM, 0, bytes(8)),
                    call("memfd_create", b"name", 0),
                    call("pidfd_open", broker.process.pid, 0),
                    call("kill", broker.process.pid, 0)]
    helper = only_helper(broker)
    worker = broker.start("plain", ECHO)
    assert set(attempts(helper)) == {-errno.ENOSYS}
    with inject.taken_over(helper) as call:
        assert call("execve", b"/bin/true", 0, 0) == -errno.ENOSYS
        # Only the broker can pass it one, and it can pass none on.
        assert call("recvmsg", 0, bytes(56), 0) == -errno.ENOSYS
        assert call("sendmsg", 3, bytes(56), 0) == -errno.ENOSYS
    assert processes.status(helper, "NoNewPrivs") == 1
    assert processes.status(helper, "CapPrm") == 0
    assert_still_running(worker)

    control = account.start("python3", "-c", "print('ready', flush=True); input()")
    control.output.expect("ready")
    assert min(attempts(control.pid)) >= 0


@pytest.mark.isolated
@pytest.mark.memory
def test_it_holds_no_secret(broker, account, tokens):
    helper = only_helper(broker)
    broker.start("a")
    broker.ctl("describe", "a").ok()
    call = start_exec(Wire(account, broker.socket), ["sleep", "infinity"], [], profile="b")
    assert next(call).started.spawn_id
    workers = processes.wait_until_running(broker.process.pid, "sleep", 2)
    memory = processes.read_memory(helper)
    assert "/spawnd.v1.Broker/" in memory and canaries_in(memory) == set()
    assert canaries_in("".join(map(processes.read_memory, workers))) == set(tokens.values())


@pytest.mark.isolated
def test_killing_one_ends_only_its_callers_calls(system, cleanup):
    anas, bens = system.serve_both()
    helper = only_helper(anas)
    victim = anas.start("plain")
    sleeper = processes.Watch(processes.wait_until_running(anas.process.pid, "sleep"), cleanup)
    bystander = bens.start("plain", ECHO)
    os.kill(helper, signal.SIGKILL)
    assert victim.wait(PATIENCE) == 125
    sleeper.assert_all_end()
    assert_still_running(bystander)
    bens.assert_serving()
    anas.assert_serving()
    assert "lost the spawnd-rpc of uid 61001" in anas.log()


@pytest.mark.isolated
def test_stalling_one_holds_up_no_other_caller_nor_the_brokers_end(system, host, cleanup):
    anas, bens = system.serve_both(AGENT)
    helper = only_helper(anas)
    agent = anas.enter("agent")
    stalled = processes.Watch([helper], cleanup)
    os.kill(helper, signal.SIGSTOP)
    # More connections than its socket has room for.
    system.ana.start(*host.subject("connections.py", anas.socket, "churn")).output.expect("ready")
    waiting = system.ana.start(*anas.run_argv("plain", "true"), stderr=subprocess.DEVNULL)
    for _ in range(3):
        bens.assert_serving()
    # The same user's worker is a caller of its own.
    agent.assert_serving()
    assert waiting.poll() != 0
    anas.stop()
    stalled.assert_all_end()


def test_a_caller_that_has_gone_leaves_only_the_spare(broker, cleanup):
    first = processes.Watch([only_helper(broker)], cleanup)
    broker.assert_serving()
    first.assert_all_end()
    wait_for(lambda: len(processes.rpc_helpers(broker.process.pid)) == 1, "one spare")


@pytest.mark.parametrize("with_a_call", [True, False])
def test_a_ping_each_second_is_accepted(broker, account, with_a_call):
    wire = Wire(account, broker.socket)
    wire.reconnect([("grpc.keepalive_time_ms", 1000), ("grpc.keepalive_permit_without_calls", 1),
                    ("grpc.http2.max_pings_without_data", 0)])
    wire.call("List")
    states = []
    wire.grpc.subscribe(states.append)
    call = start_exec(wire, ["sleep", "6"], []) if with_a_call else None
    # gRPC's own server gives up at the third ping.
    time.sleep(6)
    assert states == [grpc.ChannelConnectivity.READY]
    assert not call or list(call)[-1].exited.WhichOneof("status") == "exit_code"
    wire.grpc.unsubscribe(states.append)


def test_cancelling_many_calls_keeps_the_connection(broker, account):
    wire = Wire(account, broker.socket)
    spawn = wire.spawn(wire.open_channel(), "sleep", "infinity")
    watch = wire.grpc.unary_stream("/grpc.health.v1.Health/Watch")
    for _ in range(1500):
        call = watch(b"")
        next(call)
        call.cancel()
    wire.call("Signal", spawn_id=spawn.started.spawn_id, signal=signal.SIGTERM)
    assert spawn.wait().signal == signal.SIGTERM


SUSPENDS_ITSELF = """
import grpc, os, signal, sys
stub = grpc.insecure_channel("unix:" + sys.argv[1]).stream_stream("/spawnd.v1.Broker/Exec")
call = stub(iter([bytes.fromhex(sys.argv[2])]), timeout=float(sys.argv[3]))
next(call)
os.kill(os.getpid(), signal.SIGSTOP)
"""


def test_a_calls_deadline_holds_while_its_caller_is_suspended(broker, account):
    start = ExecRequest(start={"profile": "plain", "argv": ["sleep", "infinity"]})
    caller = account.start("python3", "-c", SUSPENDS_ITSELF, str(broker.socket),
                           start.SerializeToString().hex(), str(PATIENCE / 10))
    assert os.WIFSTOPPED(os.waitpid(caller.pid, os.WUNTRACED)[1])
    record, = wait_for(lambda: broker.audit("exit"), "the worker's end")
    assert record["cause"] == "cancelled"


@pytest.mark.memory
def test_a_huge_message_fails_only_its_own_call(broker, account):
    helper = only_helper(broker)
    wire = Wire(account, broker.socket)
    bystander, neighbour = broker.start("plain", ECHO), wire.spawn(wire.open_channel(), "yes")
    call = start_exec(wire, ["cat"], [bytes(300 << 20)])
    code, reason, message = refusal(lambda: list(call))
    assert (code, reason) == ("RESOURCE_EXHAUSTED", "LIMIT_EXCEEDED") and str(2 << 20) in message
    assert broker.spawn_ids().count(neighbour.started.spawn_id) == 1
    assert_still_running(bystander)
    assert processes.status(helper, "VmHWM") < 32 << 10


@pytest.mark.long
@pytest.mark.memory
@pytest.mark.parametrize("count, size, pieces", [(700, 64 << 10, 8), (300, (2 << 20) - 8, 2)])
def test_unread_input_harms_no_other_program(broker, account, cleanup, count, size, pieces):
    helper = only_helper(broker)
    bystander = broker.start("plain", ECHO)
    wire = Wire(account, broker.socket)
    calls = []
    for _ in range(count):
        calls.append(start_exec(wire, ["sleep", "infinity"], [bytes(size)] * pieces, sandbox="b"))
        cleanup.callback(calls[-1].cancel)
        assert next(calls[-1]).started.spawn_id
    wire.call("List")
    if size > 64 << 10:
        # Past 512 MiB, only this program's calls are ended, and each is told why.
        ended = wait_for(lambda: [call for call in calls if call.done()], "some calls to end")
        assert len(ended) < count // 2 and all("512 MiB" in call.details() for call in ended)
    else:
        assert len(broker.spawn_ids()) == count + 1
    broker.assert_serving()
    assert_still_running(bystander)
    assert processes.status(helper, "VmHWM") < 768 << 10


@pytest.mark.long
def test_a_suspended_client_blocks_nobody_and_what_is_refused_has_not_run(broker, account):
    wire = Wire(account, broker.socket)
    unread = Channel(connect_as(account, broker.socket), account.cleanup)
    calls = [wire.spawn_bytes(spawn_request(unread.id, "touch", str(number), stdio={"input": 2},
                                            caller_cwd=str(account.project)))
             for number in range(200)]
    wait_for(lambda: len(broker.audit("spawn")) > 100, "the channel to fill")
    for _ in range(5):
        broker.assert_serving()
    started = set()
    for number, call in enumerate(calls):
        try:
            assert [event.WhichOneof("event") for event in call] == ["started", "exited"]
            started.add(str(number))
        except grpc.RpcError as error:
            assert "unread" in error.details()
    assert 100 < len(started) < 200
    assert set(os.listdir(account.project)) == started
    assert len(broker.audit("refusal")) == 200 - len(started)


def test_a_deeply_nested_request_fails_alone(broker, account):
    bystander = broker.start("plain", ECHO)
    wire = Wire(account, broker.socket)
    for depth in (1, 31, 32, 33, 99, 100, 101, 10000):
        groups = b"\x7b" * depth + b"\x7c" * depth
        for method in ("List", "Spawn"):
            stub = wire.grpc.unary_unary(f"/spawnd.v1.Broker/{method}")
            code, _, _ = refusal(lambda: stub(groups, timeout=PATIENCE))
            assert code == ("INVALID_ARGUMENT" if depth <= 32 else "INTERNAL")
    assert_still_running(bystander)


@pytest.mark.long
def test_a_slow_query_that_its_caller_has_left_holds_up_nobody(account, cleanup):
    programs = account.mkdir("bin")
    account.run("cp", *account.host.programs.values(), programs).ok()
    account.write_policy(PLAIN)
    broker = Broker(account, [programs / "spawnd"])
    # In place, because the broker keeps to the file that it started with.
    (programs / "spawnd-policy").write_text("#!/bin/sh\nexec sleep infinity\n")
    caller = account.start(*broker.ctl_argv("reload"))
    parser, = processes.wait_until_running(broker.process.pid, "sleep")
    cleanup.callback(os.kill, parser, signal.SIGKILL)
    caller.kill()
    time.sleep(8)  # An idle session would have ended by now.
    connection = connect_as(account, broker.socket)
    connection.sendall(b"nonsense")
    assert b"this socket speaks gRPC" in connection.recv(1000)
    assert processes.command_line(parser)[0] == "sleep"
