"""A command that is ended gets SIGTERM and its grace, and takes its whole tree with it."""

import contextlib
import fcntl
import math
import os
import pathlib
import signal
import time

import pytest
from google.protobuf.duration_pb2 import Duration
from spawnd.v1 import broker_pb2

from harness import processes
from harness.broker import PLAIN
from harness.once import all_as_user  # noqa: F401
from harness.slow_link import SlowLink
from harness.waiting import SCALE, wait_for
from harness.wire import Wire, refusal, spawn_request
from test_backends import BOX, kind, places, sleepers, unique  # noqa: F401

Exited = broker_pb2.Exited
# Longer than any test waits, so whatever ends has not waited for it.
LONG = Duration(seconds=300)
BRIEF = Duration(nanos=300_000_000)
# Long enough for a shell to start, or to run a trap.
ENOUGH = Duration(seconds=math.ceil(SCALE))
IDLE = "echo ready; while :; do sleep 0.1; done"
START_TIMEOUT = ("DEADLINE_EXCEEDED", "START_TIMEOUT")

named_or_not = pytest.mark.parametrize("box", ["", "box"], ids=["unnamed", "named"])
only_local = pytest.mark.parametrize("kind", ["local"])


class Caller:
    def __init__(self, broker, worker=None):
        self.wire = Wire(broker.account, (worker or broker).socket, worker)
        self.channel = self.wire.open_channel()

    def spawn(self, script, profile="p", **fields):
        return self.wire.spawn(self.channel, "sh", "-c", script, profile=profile, **fields)

    def start(self, script, **fields):
        spawn = self.spawn(script, **fields)
        spawn.output = spawn.reader()
        spawn.output.expect("ready\r?\n")
        return spawn

    def signal(self, spawn, number, **fields):
        self.wire.call("Signal", spawn_id=spawn.started.spawn_id, signal=number, **fields)

    def refusal(self, script="echo >ran", **fields):
        return refusal(lambda: self.spawn(script, **fields))


@pytest.fixture
def broker(places, kind):  # noqa: F811
    return places.serve(places.profile("p", kind))


@pytest.fixture
def caller(broker):
    return Caller(broker)


def scattered(account):
    """Starts three processes: in the worker's group, in another session, and an orphan in one."""
    sleep = f"sleep {unique(account)} >/dev/null 2>&1"
    return f"{sleep} & setsid {sleep} & (setsid sh -c '{sleep} &' &);"


def await_sleepers(account, count):
    wait_for(lambda: len(sleepers(account)) == count, f"{count} processes")


def last_exit(broker, count=1):
    return wait_for(lambda: broker.audit("exit")[count - 1:], "the exit")[-1]


def stop(pid, cleanup):
    """Stops a process that the test's broker has started."""
    pidfd = os.pidfd_open(pid)
    cleanup.callback(os.close, pidfd)

    def resume():
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(pidfd, signal.SIGCONT)
    cleanup.callback(resume)
    signal.pidfd_send_signal(pidfd, signal.SIGSTOP)
    return resume


def is_stopped(pid):
    """Its other threads run on until one of them has taken the signal."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # A thread has just ended.
        return all("\nState:\tT" in (thread / "status").read_text()
                   for thread in pathlib.Path(f"/proc/{pid}/task").iterdir())
    return False


@named_or_not
def test_traps_run_throughout_the_tree_and_nothing_waits_out_the_grace(broker, caller, box):
    # The child is still at work when the worker has gone, for longer than a leftover may idle.
    child = f"trap 'sleep 0.4; echo child; exit' TERM; {IDLE}"
    spawn = caller.start(f"trap 'echo worker; exit 3' TERM; setsid sh -c \"{child}\" & wait",
                         sandbox=box, grace=LONG)
    spawn.events.cancel()
    record = last_exit(broker)
    assert spawn.output.rest().split() == ["worker", "child"]
    assert (record["cause"], record["exit_code"]) == ("cancelled", 3)


@named_or_not
def test_a_timeout_kills_the_tree_after_the_grace_and_spares_others(broker, caller, account, box):
    server = f"setsid sleep {unique(account)} >/dev/null 2>&1 &"
    broker.sh("p", server, flags=BOX).ok()
    await_sleepers(account, 1)
    spared = sleepers(account)
    spawn = caller.start(f"trap '' TERM; {scattered(account)} {IDLE}", sandbox=box, grace=BRIEF,
                         timeout=ENOUGH)
    exited = spawn.wait()
    assert (exited.cause, exited.signal) == (Exited.CAUSE_TIMEOUT, signal.SIGKILL)
    assert sleepers(account) == spared, "the tree was left behind"
    os.kill(int(spared[0]), signal.SIGKILL)


def test_each_way_to_end_a_named_command_takes_its_tree(broker, caller, account):
    def start(trap, **fields):
        spawn = caller.start(f"trap {trap} TERM; {scattered(account)} trap - TERM; {IDLE}",
                             sandbox="box", **fields)
        await_sleepers(account, 3)
        return spawn

    spawn = start("-")
    caller.signal(spawn, signal.SIGTERM, tree=True)
    assert spawn.wait().signal == signal.SIGTERM
    await_sleepers(account, 0)

    spawn = start("''")
    caller.signal(spawn, signal.SIGTERM, tree=True, grace=BRIEF)
    exited = spawn.wait()
    assert (exited.cause, exited.signal) == (Exited.CAUSE_FINISHED, signal.SIGTERM)
    assert sleepers(account) == []

    spawn = start("''")
    caller.signal(spawn, signal.SIGKILL)
    assert (spawn.wait().signal, sleepers(account)) == (signal.SIGKILL, [])

    start("-", grace=Duration()).events.cancel()
    assert (last_exit(broker, 4)["signal"], sleepers(account)) == (signal.SIGKILL, [])

    # The control: any other signal is for the worker alone.
    spawn = start("-")
    caller.signal(spawn, signal.SIGTERM)
    assert (spawn.wait().signal, len(sleepers(account))) == (signal.SIGTERM, 3)
    for pid in sleepers(account):
        os.kill(int(pid), signal.SIGKILL)


def test_a_signals_grace_ends_a_worker_that_ignores_it(caller):
    spawn = caller.start(f"trap 'echo heard' INT; {IDLE}")
    caller.signal(spawn, signal.SIGINT, process_group=True, grace=ENOUGH)
    exited = spawn.wait()
    assert (exited.cause, exited.signal) == (Exited.CAUSE_FINISHED, signal.SIGKILL)
    assert spawn.output.rest() == "heard\n"


def test_a_stopped_worker_gets_to_use_its_grace(broker, caller):
    spawn = caller.start(f"trap 'exit 3' TERM; {IDLE}", grace=LONG)
    caller.signal(spawn, signal.SIGSTOP, tree=True)
    spawn.events.cancel()
    assert last_exit(broker)["exit_code"] == 3


@named_or_not
def test_a_trap_runs_although_the_caller_and_its_pipes_are_gone(broker, caller, box):
    # The shell says "Terminated" first.
    spawn = caller.start(f"trap 'echo one >&2; echo two >&2; exit 3' TERM; {IDLE}", sandbox=box,
                         grace=LONG)
    caller.channel.close(spawn.fds.values())
    caller.wire.reconnect()
    assert last_exit(broker).get("exit_code") == 3


@pytest.mark.parametrize("kind", ["local", "container"])
@named_or_not
def test_the_holder_of_a_terminal_is_not_waited_for(broker, caller, box):
    stdio = broker_pb2.Stdio(terminal=broker_pb2.Terminal())
    spawn = caller.spawn(f"trap 'exit 3' TERM; {IDLE}", sandbox=box, grace=LONG, stdio=stdio)
    spawn.reader("terminal").expect("ready")
    spawn.events.cancel()
    assert last_exit(broker)["exit_code"] == 3


def test_a_stopping_broker_lets_traps_run(broker, caller):
    spawns = [caller.start(f"trap 'sleep 0.3; exit 3' TERM; {IDLE}", sandbox=box, grace=LONG)
              for box in ("", "box")]
    broker.stop()
    for spawn in spawns:
        exited = spawn.wait()
        assert (exited.cause, exited.exit_code) == (Exited.CAUSE_SHUTDOWN, 3)


def test_a_stopping_broker_lets_the_traps_of_leftovers_run_and_then_kills(broker, caller, account):
    polite = f"trap 'sleep 0.3; echo trapped; exit' TERM; {IDLE}"
    deaf = f"trap '' TERM; exec sleep {unique(account)}"
    spawn = caller.start(f'sh -c "{deaf}" >/dev/null 2>&1 & sh -c "{polite}" 2>&1 &', sandbox="box")
    assert spawn.wait().exit_code == 0
    await_sleepers(account, 1)
    broker.stop()
    assert "trapped" in spawn.output.rest()
    await_sleepers(account, 0)


def test_a_private_broker_lets_traps_run_when_its_caller_is_killed(account, cleanup):
    account.write_policy(PLAIN)
    process = account.start("spawnctl", "--policy", account.config / "policy.toml", "run", "-p",
                            "plain", "--", "sh", "-c", f"trap 'echo >saved; exit' TERM; {IDLE}")
    process.output.expect("ready\n")
    watch = processes.Watch(processes.children(process.pid), cleanup)
    process.kill()
    watch.assert_all_end()
    assert (account.project / "saved").exists()


@pytest.mark.parametrize("kind", ["ssh"])
def test_a_killed_broker_leaves_no_tree_on_the_remote(broker, caller, account):
    caller.start(f"{scattered(account)} {IDLE}")
    await_sleepers(account, 3)
    broker.kill()
    await_sleepers(account, 0)


def test_a_worker_in_its_grace_still_counts_and_a_revocation_ends_it_at_once(serve, account):
    broker = serve("[profiles.p]\nlimits.concurrent = 1")
    caller = Caller(broker)
    spawn = caller.start(f"trap 'echo heard' TERM; {IDLE}", grace=LONG)
    spawn.events.cancel()
    spawn.output.expect("heard\n")
    assert caller.refusal()[1] == "LIMIT_EXCEEDED"
    account.write_policy("[profiles.other]")
    broker.ctl("reload", "--stop-revoked").ok()
    assert last_exit(broker)["signal"] == signal.SIGKILL


def test_a_grace_does_not_stretch_the_policys_timeout(serve):
    caller = Caller(serve(f'[profiles.p]\nlimits.timeout = "{ENOUGH.seconds}s"'))
    exited = caller.start(f"trap '' TERM; {IDLE}", grace=LONG).wait()
    assert (exited.cause, exited.signal) == (Exited.CAUSE_TIMEOUT, signal.SIGKILL)


def test_a_childs_grace_does_not_keep_its_parent_waiting(serve):
    broker = serve('[profiles.p]\nextends = "plain"\nmay_spawn = ["plain"]')
    worker = broker.enter("p")
    parent, = broker.spawn_ids()
    child = Caller(broker, worker).start(f"trap 'echo heard' TERM; {IDLE}", profile="plain",
                                         grace=LONG)
    broker.ctl("kill", parent, "-s", "KILL").ok()
    wait_for(lambda: not broker.spawn_ids(), "both to end")
    assert child.output.rest() == "heard\n"


@only_local
def test_times_out_of_range_are_refused(caller):
    spawn = caller.start(IDLE)
    for grace in (Duration(nanos=-1), Duration(seconds=300, nanos=1), Duration(seconds=1 << 62)):
        for _, reason, message in (
                caller.refusal(grace=grace),
                refusal(lambda: caller.signal(spawn, signal.SIGKILL, grace=grace))):
            assert reason == "INVALID_REQUEST" and "from 0 to 5 minutes" in message
    for limit in (Duration(), Duration(seconds=-1)):
        assert caller.refusal(start_timeout=limit)[1] == "INVALID_REQUEST"
    box = {"profile": "p", "name": "box"}
    for extra in ({"tree": True}, {"grace": BRIEF}):
        assert refusal(lambda: caller.wire.call("Signal", stop_sandbox=box, **extra))[1] == (
            "INVALID_REQUEST")
    assert len(caller.wire.call("List").spawns) == 1


def test_start_timeout_is_only_for_the_start(broker, caller):
    assert caller.refusal(start_timeout=Duration(nanos=1))[:2] == START_TIMEOUT
    assert broker.audit("spawn") == []
    assert caller.spawn("exit 3", sandbox="box", start_timeout=LONG).wait().exit_code == 3
    spawn = caller.spawn(f"sleep {ENOUGH.seconds}.6; exit 3", sandbox="box", start_timeout=ENOUGH)
    assert spawn.wait().exit_code == 3


def assert_never_ran(broker, count=1):
    def refusals():
        return [record["reason"] for record in broker.audit("refusal")]
    wait_for(lambda: len(refusals()) == count, "the refusals' records")
    assert refusals() == ["START_TIMEOUT"] * count
    assert not any("ran" in record["argv"][-1] for record in broker.audit("spawn"))


@only_local
def test_a_request_that_waited_for_a_stopped_broker_does_not_run(broker, caller, cleanup):
    caller.spawn("true").wait()
    resume = stop(broker.process.pid, cleanup)
    wait_for(lambda: is_stopped(broker.process.pid), "the broker to stop")
    request = spawn_request(caller.channel.id, "echo", "ran", profile="p", start_timeout=BRIEF)
    events = caller.wire.spawn_bytes(request)
    # spawnd-rpc refuses this by itself, so it has read the request too.
    assert refusal(lambda: next(caller.wire.spawn_bytes(b"\xff")))
    time.sleep(BRIEF.nanos / 1e9)
    resume()
    assert refusal(lambda: next(events))[:2] == START_TIMEOUT
    assert_never_ran(broker)


def test_start_timeout_ends_a_secrets_command(serve, account):
    broker = serve(f'[profiles.p.secrets.TOKEN]\ncommand = ["sleep", "{unique(account)}"]')
    assert Caller(broker).refusal(start_timeout=BRIEF)[:2] == START_TIMEOUT
    assert_never_ran(broker)
    assert sleepers(account) == []


def test_start_timeout_is_answered_from_a_wait_that_nothing_interrupts(serve, account):
    broker = serve('[profiles.p]\nextends = "plain"')
    broker.run("p", "true").ok()
    # As a suspended broker on the same state directory would.
    with open(broker.state / f"projects/{account.user.uid}/lock", "r+") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        other = account.mkdir(account.project.parent / "other")
        assert Caller(broker).refusal(start_timeout=BRIEF, cwd=str(other))[:2] == START_TIMEOUT
    assert_never_ran(broker)
    assert not (other / "ran").exists()


def test_start_timeout_sends_nothing_down_a_stalled_link(places, cleanup):  # noqa: F811
    remote = places.remote
    link = SlowLink(cleanup, remote.server.port)
    hosts = remote.known_hosts.read_text().replace(f":{remote.server.port} ", f":{link.port} ")
    remote.known_hosts.write_text(hosts)
    broker = places.serve(f"[profiles.p]\nbackend = {remote.table(port=link.port)}\n")
    caller = Caller(broker)
    assert caller.spawn("echo >control").wait().exit_code == 0
    wait_for(lambda: processes.helpers(broker.process.pid, "spawnd-ssh"), "the spare shell")
    link.flowing.clear()
    for sandbox in ("", "box"):
        assert caller.refusal(start_timeout=BRIEF, sandbox=sandbox)[:2] == START_TIMEOUT
    link.flowing.set()
    assert broker.run("p", "ls").ok() == "control"
    assert_never_ran(broker, 2)


def test_start_timeout_ends_an_engine_that_hangs(serve, account):
    engine = account.write("tools/podman", f"""#!/bin/sh
        case " $* " in *" run "*) exec sleep {unique(account)};; esac""", 0o755)
    broker = serve('[profiles.p]\nbackend = { type = "container", image = "any" }',
                   env={"PATH": f"{engine.parent}:{account.env['PATH']}"})
    assert Caller(broker).refusal(start_timeout=BRIEF)[:2] == START_TIMEOUT
    assert_never_ran(broker)
    assert sleepers(account) == []


@only_local
def test_a_stopped_launcher_fails_spawns_in_time(broker, caller, cleanup):
    launcher, = processes.helpers(broker.process.pid, "spawnd-launcher")
    resume = stop(launcher, cleanup)
    # These fill the turnstile, so the first of the two never gets as far as the launcher.
    patient = [caller.wire.spawn_bytes(spawn_request(caller.channel.id, "true", profile="p"))
               for _ in range(2 * max(2, os.cpu_count()))]
    for sandbox in ("", "box"):
        assert caller.refusal(start_timeout=BRIEF, sandbox=sandbox)[:2] == START_TIMEOUT
    resume()
    assert {list(events)[-1].exited.cause for events in patient} == {Exited.CAUSE_FINISHED}
    broker.assert_serving()
    assert_never_ran(broker, 2)


@pytest.mark.long
@only_local
def test_a_launcher_that_stays_stopped_is_replaced(broker, cleanup):
    launcher, = processes.helpers(broker.process.pid, "spawnd-launcher")
    stop(launcher, cleanup)
    assert broker.refusal("p", "spawnd-launcher does not answer") == "SANDBOX_FAILED"
    broker.assert_serving()


def test_a_stopped_guard_or_init_fails_a_start_in_time(serve, account, cleanup):
    broker = serve('[profiles.p]\nextends = "plain"')
    caller = Caller(broker)
    fields = {"sandbox": "box", "cwd": str(account.project)}
    init = processes.parent_of(caller.start(IDLE, **fields).started.pid)
    for pid in (*processes.guards(broker.process.pid), init):
        resume = stop(pid, cleanup)
        assert caller.refusal(start_timeout=BRIEF, **fields)[:2] == START_TIMEOUT
        resume()
    assert_never_ran(broker, 2)
    assert not caller.spawn("true", **fields).started.sandbox.created


def test_the_broker_exits_although_all_its_processes_are_stopped(serve, account, cleanup):
    broker = serve('[profiles.p]\nextends = "plain"\nnetwork.mode = "proxy"')
    for flags in ([], BOX):
        broker.start("p", "set +e; trap 'exit 3' TERM; sleep 600 & echo ready; wait", flags=flags)
    everything = processes.descendants(broker.process.pid, with_rpc=True)
    watch = processes.Watch(everything, cleanup)
    for pid in everything:
        stop(pid, cleanup)
    broker.stop()
    watch.assert_all_end()
    assert [record["exit_code"] for record in broker.audit("exit")] == [3, 3]
