"""At each of the main limits, all works. Just past it and far past it, the refusal names it,
memory stays bounded and the broker goes on serving."""

import os
import signal
import subprocess
import time

import pytest
from spawnd.v1.broker_pb2 import SpawnEvent, Stdio

from harness import processes
from harness.account import canary
from harness.broker import PLAIN, nested
from harness.once import all_as_user  # noqa: F401
from harness.waiting import PATIENCE, SCALE, Reader, readable, wait_for
from harness.wire import Channel, Wire, connect_as, refusal, spawn_request

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
# A program that tried to hold one of the huge inputs would die of this.
CAPPED = ("prlimit", f"--data={GIB}")
SLEEP = ("sh", "-c", "echo ready; exec sleep infinity")
AGENT = '[profiles.agent]\nmay_spawn = ["agent"]\n'
SOURCES = """
    [profiles.env]
    env = { files = ["source"], allow = ["V"] }
    [profiles.file]
    secrets.V.file = "source"
    [profiles.command]
    secrets.V.command = ["cat", "source"]
    [profiles.endless]
    secrets.V.command = ["yes"]
"""


@pytest.fixture
def broker(serve):
    return serve(SOURCES, argv=(*CAPPED, "spawnd"))


def assert_unharmed(broker, peak_mib=64):
    broker.assert_serving()
    assert processes.status(broker.process.pid, "VmHWM") * KIB < peak_mib * MIB


def assert_policy_refused(broker, limit):
    broker.ctl("reload").failed(None, limit)
    broker.account.run(*CAPPED, "spawnd", "--socket", broker.account.runtime / "second.sock"
                       ).failed(2, limit)
    check = broker.account.run(*CAPPED, "spawnctl", "policy", "check").failed(1)
    assert limit in check.out + check.err


def test_a_policy_of_8_mib(broker, account):
    text = f"{PLAIN}[profiles.last]\n".rjust(8 * MIB - len("version = 1\n"), "#")
    policy = account.write_policy(text)
    broker.ctl("reload").ok()
    for size in (8 * MIB + 1, 10 * GIB):
        os.truncate(policy, size)
        assert_policy_refused(broker, "8 MiB")
    broker.run("last", "true").ok()
    assert_unharmed(broker, 128)


@pytest.mark.long
def test_a_policy_of_10000_profiles(broker, account):
    def write(count):
        others = "".join(f"{n:x}={{}}\n" for n in range(1, count))
        account.write_policy(f"{PLAIN}[profiles]\n{others}")
    write(10_000)
    broker.ctl("reload").ok()
    # The second is about as many as fit in 8 MiB.
    for count in (10_001, 900_000):
        write(count)
        assert_policy_refused(broker, "10,000 profiles")
    broker.run(f"{9_999:x}", "true").ok()
    assert_unharmed(broker, 640)


def test_extends_16_deep(broker, account):
    def write(depth):
        chain = "".join(f'[profiles.p{n + 1}]\nextends = "p{n}"\n' for n in range(depth))
        account.write_policy(f'{PLAIN}[profiles.p0]\nenv.set.V = "inherited"\n{chain}')
    write(16)
    broker.ctl("reload").ok()
    for depth in (17, 9_000):
        write(depth)
        assert_policy_refused(broker, "16 levels")
    assert broker.run("p16", "printenv", "V").ok() == "inherited"
    assert_unharmed(broker, 128)


def test_an_env_file_of_1_mib(broker, account):
    value = canary()
    source = account.write(account.config / "source", f"\nV={value}".rjust(MIB, "#"))
    assert broker.run("env", "printenv", "V").ok() == value
    for size in (MIB + 1, 10 * GIB):
        os.truncate(source, size)
        broker.assert_refuses("env", "LIMIT_EXCEEDED", "1 MiB")
    assert_unharmed(broker)


@pytest.mark.parametrize("profile, prefix, far", [
    ("env", "V=", MIB), ("file", "", 10 * GIB), ("command", "", 10 * GIB)])
def test_a_variable_of_128_kib(broker, account, profile, prefix, far):
    value = canary().ljust(128 * KIB - len("V=\0"), "x")
    account.write(account.config / "source", prefix + value)
    assert broker.run(profile, "printenv", "V").ok() == value
    account.write(account.config / "source", prefix + value + "x")
    broker.assert_refuses(profile, "LIMIT_EXCEEDED", "128 KiB")
    os.truncate(account.write(account.config / "source", (prefix + value).ljust(MIB, "x")), far)
    broker.refusal(profile, "128 KiB")
    assert_unharmed(broker)


def test_a_secret_command_that_prints_without_end(broker):
    broker.refusal("endless", "128 KiB")
    assert_unharmed(broker)


def test_a_request_of_2_mib(serve, account):
    # The kernel gives arguments a quarter of the stack's limit, which by default is too little.
    broker = serve(argv=(*CAPPED, f"--stack={16 * MIB}:", "spawnd"))
    wire = Wire(account, broker.socket)
    channel = wire.open_channel()
    argv = ["true", *["x" * 100_000] * 20]

    def argv_for(size):
        spare = size - len(spawn_request(channel.id, *argv, "x" * 50_000))
        return [*argv, "x" * (50_000 + spare)]
    assert wire.spawn(channel, *argv_for(2 * MIB)).wait().exit_code == 0
    for too_much in (argv_for(2 * MIB + 1), argv * 100):
        code, _, message = refusal(lambda: wire.spawn(channel, *too_much))
        assert code == "RESOURCE_EXHAUSTED" and str(2 * MIB) in message
    assert refusal(lambda: next(wire.spawn_bytes(bytes(400 * MIB))))[0] == "RESOURCE_EXHAUSTED"
    assert len(broker.audit("spawn")) == 1
    assert_unharmed(broker)


@pytest.mark.long
def test_1024_running_spawns_with_their_descendants(serve, account):
    broker = serve(AGENT)
    agent = broker.enter("agent")
    agent.account.background(*nested("agent", *SLEEP))
    wire = Wire(account, broker.socket)
    channel = wire.open_channel()
    quiet = {"output": Stdio.MODE_NULL, "error": Stdio.MODE_NULL}
    request = spawn_request(channel.id, "sleep", "infinity", stdio=quiet)
    # With no deadline, which would end the first before a slow machine had started the last.
    spawn = wire.grpc.unary_stream("/spawnd.v1.Broker/Spawn", None, SpawnEvent.FromString)
    running = []
    for _ in range(1022):
        running.append(spawn(request))
        assert next(running[-1]).HasField("started")
        channel.connection.recv(KIB)  # Drops its descriptors.
    assert len(broker.spawn_ids()) == 1024
    for caller in (broker, agent):
        assert caller.refusal("agent", "1024") == "LIMIT_EXCEEDED"
    for _ in range(10):
        for call in [spawn(request) for _ in range(1024)]:
            code, _, message = refusal(lambda: next(call))
            assert code == "RESOURCE_EXHAUSTED" and "1024" in message
    assert len(broker.audit("spawn")) == 1024
    for call in running:
        call.cancel()
    wait_for(lambda: len(broker.spawn_ids()) == 2, "the spawns to end")
    assert_unharmed(broker, 256)


@pytest.mark.also("system")
def test_spawns_nest_8_deep_and_all_end_with_the_first(site, cleanup):
    broker = site.serve(AGENT)
    caller = site.caller.start(*broker.run_argv("agent", *nested("agent") * 8, *SLEEP))
    caller.output.expect("ready\n")
    watch = processes.Watch(processes.wait_until_running(broker.process.pid, "sleep"), cleanup)
    for depth in (9, 800):
        argv = nested("agent") * depth + ["echo", "ran"]
        assert broker.refusal("agent", "8 deep", argv=argv) == "LIMIT_EXCEEDED"
    caller.send_signal(signal.SIGKILL)
    watch.assert_all_end()
    wait_for(lambda: broker.spawn_ids() == [], "every spawn's end")
    assert_unharmed(broker)


@pytest.mark.isolated
def test_a_caller_has_2048_connections_and_takes_none_of_anothers(system, host):
    anas, bens = system.serve_both(wrapper=CAPPED)
    flood = system.ana.start(*host.subject("connections.py", anas.socket, "channels", 20_480))
    assert flood.output.expect(r"(\d+) opened")[1] == "2048"
    anas.run("plain", "true").failed(125, "2048 connections")
    bens.assert_serving()
    flood.kill()
    wait_for(lambda: anas.run("plain", "true").code == 0, "the connections to be given back")
    assert_unharmed(anas)


def just_under(seconds):
    return max(seconds - 4 * SCALE, 0)


def check_10_s_for_the_first_bytes(anas, bens):
    """Also that silent connections hold up nobody, and that the limit spares those that spoke."""
    ana = anas.account
    worker = anas.start("plain", "echo ready; read line; echo $line")
    began = time.monotonic()
    silent, partial, late = (connect_as(ana, anas.socket) for _ in range(3))
    partial.sendall(b"SPAWND")
    time.sleep(max(began + just_under(10) - time.monotonic(), 0))
    channel = Channel(late, ana.cleanup)
    assert channel.id
    ana.start(*ana.host.subject("connections.py", anas.socket, "silent", 2100)
              ).output.expect("opened")
    bens.assert_serving()
    for connection in (silent, partial):
        assert "10 s" in Reader(connection.fileno()).rest()
        assert time.monotonic() - began >= 10
    wait_for(lambda: anas.run("plain", "true").code == 0, "the connections to be given back")
    assert not readable(channel.connection, 0)
    assert worker.communicate(b"still here\n", PATIENCE)[0] == b"still here\n"


@pytest.mark.isolated
@pytest.mark.long
def test_30_s_for_a_secret_command_and_10_s_for_the_first_bytes(system, cleanup):
    """One test, so that the waits overlap."""
    anas, bens = system.serve_both(f"""
        [profiles.slow]
        secrets.V.command = ["sh", "-c", "sleep {just_under(30)}; echo in time"]
        [profiles.hangs]
        secrets.V.command = ["tail", "-f", "/dev/null"]
    """, wrapper=CAPPED)
    began = time.monotonic()
    slow, hangs = (system.ben.start(*bens.run_argv(name, "printenv", "V"), stderr=subprocess.STDOUT)
                   for name in ("slow", "hangs"))
    command = processes.Watch(processes.wait_until_running(bens.process.pid, "tail"), cleanup)

    check_10_s_for_the_first_bytes(anas, bens)

    assert slow.wait(30 + PATIENCE) == 0 and slow.output.rest() == "in time\n"
    assert hangs.wait(30 + PATIENCE) == 125 and "limit of 30 s" in hangs.output.rest()
    assert time.monotonic() - began >= 30
    command.assert_all_end()
    assert_unharmed(anas)
