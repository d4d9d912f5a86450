"""The wire contract, as a client in another language meets it."""

import os
import signal
import stat
import termios

import pytest
from spawnd.v1.broker_pb2 import Exited, Stdio

from harness.waiting import readable
from harness.wire import Spawn, Wire, refusal, spawn_request


@pytest.fixture
def wire(account, broker):
    return Wire(account, broker.socket)


@pytest.mark.also("root")
def test_pipes_and_a_pidfd_arrive_as_real_descriptors(wire):
    spawn = wire.spawn(wire.open_channel(), "sh", "-c", "read word; echo $word; echo e >&2; exit 3",
                       stdio={"input": Stdio.MODE_PIPE})
    assert set(spawn.fds) == {"stdin", "stdout", "stderr", "pidfd"}
    assert stat.S_ISFIFO(os.fstat(spawn.fds["stdout"]).st_mode)
    assert not readable(spawn.fds["pidfd"], 0)
    os.write(spawn.fds["stdin"], b"hello\n")
    assert (spawn.reader().rest(), spawn.reader("stderr").rest()) == ("hello\n", "e\n")
    exited = spawn.wait()
    assert (exited.exit_code, exited.cause) == (3, Exited.CAUSE_FINISHED)
    assert exited.usage.wall_time.ToNanoseconds() > 0 and exited.usage.peak_memory_bytes > 0
    assert readable(spawn.fds["pidfd"], 0)


def test_bytes_flow_while_the_broker_is_stopped(wire, broker):
    spawn = wire.spawn(wire.open_channel(), "cat", stdio={"input": Stdio.MODE_PIPE})
    broker.process.send_signal(signal.SIGSTOP)
    try:
        os.write(spawn.fds["stdin"], b"direct")
        spawn.reader().expect("direct")
    finally:
        broker.process.send_signal(signal.SIGCONT)


@pytest.mark.also("root")
def test_a_terminal_and_extra_sockets_arrive(wire):
    spawn = wire.spawn(wire.open_channel(), "sh", "-c", "echo $TERM; echo extra >&7; cat",
                       stdio={"terminal": {"rows": 11, "columns": 22}, "extra_fds": [7]})
    assert set(spawn.fds) == {"terminal", 7, "pidfd"}
    assert termios.tcgetwinsize(spawn.fds["terminal"]) == (11, 22)
    spawn.reader("terminal").expect("xterm-256color\r\n")
    spawn.reader(7).expect("extra\n")


def test_input_is_dev_null_by_default(wire):
    spawn = wire.spawn(wire.open_channel(), "readlink", "/proc/self/fd/0")
    assert spawn.reader().rest() == "/dev/null\n"


def test_exit_143_and_sigterm_are_told_apart(wire):
    channel = wire.open_channel()
    exited = wire.spawn(channel, "sh", "-c", "exit 143").wait()
    assert (exited.WhichOneof("status"), exited.exit_code) == ("exit_code", 143)
    spawn = wire.spawn(channel, "sleep", "600")
    wire.call("Signal", spawn_id=spawn.started.spawn_id, signal=signal.SIGTERM)
    assert spawn.wait().signal == signal.SIGTERM


def test_cancelling_the_call_ends_the_worker(wire):
    spawn = wire.spawn(wire.open_channel(), "sleep", "600")
    assert not readable(spawn.fds["pidfd"], 0)
    spawn.events.cancel()
    assert readable(spawn.fds["pidfd"])


def test_refusals_have_a_canonical_code_and_a_reason(wire):
    channel = wire.open_channel()
    for action, code, reason in (
        (lambda: wire.spawn(channel, "true", profile="nope"), "NOT_FOUND", "UNKNOWN_PROFILE"),
        (lambda: wire.spawn(channel, "true", profile=""), "NOT_FOUND", "UNKNOWN_PROFILE"),
        (lambda: wire.spawn(channel, "nope"), "NOT_FOUND", "COMMAND_NOT_FOUND"),
        (lambda: wire.spawn(channel, "true", env={"A": "1"}),
         "PERMISSION_DENIED", "VARIABLE_NOT_ALLOWED"),
        (lambda: Spawn(wire.spawn_bytes(spawn_request("made-up", "true")), channel),
         "FAILED_PRECONDITION", "UNKNOWN_CHANNEL"),
        (lambda: wire.call("Signal", spawn_id="nope", signal=15), "NOT_FOUND", "UNKNOWN_SPAWN"),
        (lambda: wire.call("Describe", profile="nope"), "NOT_FOUND", "UNKNOWN_PROFILE"),
    ):
        assert refusal(action)[:2] == (code, reason)
    assert wire.spawn(channel, "true").wait().WhichOneof("status") == "exit_code"


def test_silent_clients_block_nobody(wire, broker):
    wire.connect()
    wire.connect().sendall(b"SPAWND")
    unread = wire.spawn(wire.open_channel(), "yes")
    broker.assert_serving()
    assert not readable(unread.fds["pidfd"], 0)
