"""Limits count for each caller, and no caller holds up another."""

import signal

import grpc
import pytest
from spawnd.v1.channel_pb2 import ChannelMessage

from harness import processes
from harness.broker import nested
from harness.waiting import PATIENCE, readable, wait_for
from harness.wire import Channel, Wire, connect_as, spawn_request

pytestmark = pytest.mark.isolated

SLEEP = ("sh", "-c", "echo ready; exec sleep infinity")
AGENT = '[profiles.agent]\nextends = "plain"\nmay_spawn = ["*"]\n'


def test_a_profiles_limit_counts_for_each_uid_with_its_descendants(system):
    anas, bens = system.serve_both(AGENT + "[profiles.p]\nlimits.concurrent = 2")
    first = anas.start("p")
    agent = anas.enter("agent")
    agent.account.background(*nested("p", *SLEEP))
    for caller in (anas, agent):
        assert caller.refusal("p", "concurrent", "2") == "LIMIT_EXCEEDED"
    anas.assert_serving()
    bens.start("p")
    bens.start("p")
    first.terminate()
    first.wait(PATIENCE)
    anas.run("p", "true").ok()


def test_a_callers_limit_counts_every_profile_and_descendant(system):
    anas, bens = system.serve_both(
        AGENT, '[[callers]]\nusers = ["ana", "ben"]\nprofiles = ["*"]\nconcurrent = 3')
    for _ in range(4):  # Neither of these may use up a place.
        anas.run("plain", "no-such-program").failed(127)
        anas.run("plain", "true", flags=["-C", "/usr"]).failed(125)
    anas.start("plain")
    agent = anas.enter("agent")
    agent.account.background(*nested("agent", *SLEEP))
    for caller in (anas, agent):
        assert caller.refusal("agent", "3") == "LIMIT_EXCEEDED"
    bens.assert_serving()
    agent.account.process.kill()
    wait_for(lambda: len(anas.spawn_ids()) == 1, "the end of the agent and its child")
    anas.run("agent", *nested("agent", "true")).ok()


def test_requests_that_arrive_together_do_not_pass_the_limit(system):
    broker = system.serve("[profiles.p]\nlimits.concurrent = 3")
    wire = Wire(system.ana, broker.socket)
    request = spawn_request(wire.open_channel().id, "sleep", "600", profile="p")
    calls = [wire.spawn_bytes(request) for _ in range(30)]
    assert sorted(map(first_answer, calls)) == ["RESOURCE_EXHAUSTED"] * 27 + ["started"] * 3


def first_answer(call):
    try:
        return next(call).WhichOneof("event")
    except grpc.RpcError as error:
        return error.code().name


def test_a_workers_connections_leave_room_for_another_uid(system, host):
    anas, bens = system.serve_both(AGENT)
    flood = host.subject("connections.py", "/run/spawnd/broker.sock", "channels", 2100)
    opened = system.ana.start(*anas.run_argv("agent", *flood)).output.expect(r"(\d+) opened")[1]
    assert 0 < int(opened) <= 2048
    bens.run("agent", *nested("agent", "true")).ok()


def test_a_flood_of_connections_holds_up_nobody(system, host):
    anas, bens = system.serve_both()
    for _ in range(2):
        system.ana.start(*host.subject("connections.py", anas.socket, "churn")
                         ).output.expect("ready")
    for _ in range(3):
        bens.assert_serving()


HOLD_A_CHANNEL = """
import os, signal, socket
channel = socket.socket(socket.AF_UNIX)
channel.connect(os.environ["SPAWND_SOCKET"])
channel.sendall(b"SPAWND-FD/1\\n")
with open("frame", "wb") as frame:
    frame.write(channel.recv(4096)[4:])
print("ready", flush=True)
signal.pause()
"""


def test_descriptors_that_a_uids_workers_never_take_hold_up_nobody(system):
    # The kernel counts descriptors in flight against the sender's limit, whoever they are for.
    anas, bens = system.serve_both(AGENT, wrapper=["prlimit", "--nofile=4096"])
    requests = []
    for agent in [anas.enter("agent") for _ in range(3)]:
        agent.account.background("python3", "-c", HOLD_A_CHANNEL)
        opened = ChannelMessage.FromString((system.ana.project / "frame").read_bytes()).opened
        request = spawn_request(opened.channel_id, "true", stdio={"extra_fds": range(3, 35)})
        requests.append((Wire(system.ana, agent.socket, agent), request))
    calls = [wire.spawn_bytes(request) for wire, request in requests * 42]
    wait_for(lambda: len(anas.audit("spawn")) >= 6, "a spawn of each worker's")
    bens.assert_serving()
    assert set(map(first_answer, calls)) == {"started", "RESOURCE_EXHAUSTED"}
    bens.assert_serving()


def test_a_full_descriptor_channel_holds_up_nobody(system):
    anas, bens = system.serve_both()
    wire = Wire(system.ana, anas.socket)
    channel = Channel(connect_as(system.ana, anas.socket), system.ana.cleanup)
    calls = [wire.spawn_bytes(spawn_request(channel.id, "true")) for _ in range(400)]
    bens.assert_serving()
    wait_for(lambda: len(anas.audit("spawn")) + len(anas.audit("refusal")) > 300, "a full channel")
    bens.assert_serving()
    assert readable(channel.connection, 0)
    for call in calls:
        call.cancel()


DENIALS = """
import os, socket
print("ready", flush=True)
while not os.path.exists("go"):
    pass
for _ in range(2000):
    with socket.socket(socket.AF_UNIX) as agent:
        agent.connect(os.environ["SSH_AUTH_SOCK"])
        agent.sendall(b"\\0\\0\\0\\1\\x13")  # Remove all keys.
        agent.recv(5)
open("done", "w")
"""


def test_a_caller_that_reads_no_events_holds_up_nobody(system):
    anas, bens = system.serve_both('[profiles.p]\nextends = "plain"\nssh_agent.mode = "forward"')
    with open("/dev/null", "w") as nowhere:
        caller = system.ana.start(*anas.run_argv("p", "python3", "-c", DENIALS), stderr=nowhere)
    caller.output.expect("ready")
    caller.send_signal(signal.SIGSTOP)
    system.ana.write("src/project/go", "")
    wait_for(lambda: anas.audit("denied"), "a denial")
    bens.assert_serving()
    wait_for((system.ana.project / "done").exists, "the worker to go on regardless")
    bens.assert_serving()
    caller.send_signal(signal.SIGCONT)
    assert caller.wait(PATIENCE) == 0


@pytest.mark.parametrize("cache", ["", 'cache = "1h"'], ids=["uncached", "cached"])
def test_hanging_secret_commands_hold_up_nobody(system, cache):
    anas, bens = system.serve_both(f"""
        [profiles.hangs.secrets.T]
        command = ["sleep", "600"]
        {cache}
        [profiles.quick.secrets.T]
        command = ["echo", "quick"]
        {cache}
    """)
    wire = Wire(system.ana, anas.socket)
    request = spawn_request(wire.open_channel().id, "true", profile="hangs")
    calls = [wire.spawn_bytes(request) for _ in range(100)]
    wire.call("List")

    def commands():
        return [pid for pid in processes.descendants(anas.process.pid)
                if processes.command_line(pid)[1:] == ["600"]]
    wait_for(commands, "a secret's command")
    assert bens.run("quick", "printenv", "T").ok() == "quick"
    anas.called_by(system.owner).ctl("reload").ok()
    assert not any(call.done() for call in calls)
    for call in calls:
        call.cancel()
    wait_for(lambda: not commands(), "the commands to end with their callers")
