"""No process, mount or placeholder outlives its spawn, its caller or the broker."""

import os
import pathlib
import subprocess

import pytest

from harness import processes, ssh
from harness.waiting import PATIENCE, wait_for

pytestmark = pytest.mark.also("root")

# Three sleeps that a signal to the worker or its process group would not end.
STUBBORN = """trap '' TERM HUP INT
    setsid sleep infinity & (sleep infinity &); echo ready; exec sleep infinity"""
WITH_AGENT = '[profiles.p]\nextends = "plain"\nssh_agent.mode = "forward"'


def await_rpc_helpers(broker, count):
    """The spare one starts in the background, and until then looks like any other process."""
    wait_for(lambda: len(processes.rpc_helpers(broker.process.pid)) == count, "the spare helper")


@pytest.fixture
def busy(serve, account):
    """A broker, its idle helpers, and a caller whose worker has children and has used its gate."""
    agent = ssh.Agent(account, ssh.make_key(account, "work"))
    broker = serve(WITH_AGENT)
    await_rpc_helpers(broker, 1)
    idle = set(processes.descendants(broker.process.pid))
    caller = broker.start("p", "ssh-add -l; " + STUBBORN, env=agent.env)
    processes.wait_until_running(broker.process.pid, "sleep", 3)
    await_rpc_helpers(broker, 2)
    return broker, idle, caller


def test_killing_the_caller_leaves_no_process(busy, cleanup):
    broker, idle, caller = busy
    watch = processes.Watch(set(processes.descendants(broker.process.pid)) - idle, cleanup)
    caller.kill()
    watch.assert_all_end()
    wait_for(lambda: set(processes.descendants(broker.process.pid)) == idle, "zombies to go")
    record, = wait_for(lambda: broker.audit("exit"), "the exit record")
    assert "cancel" in record["cause"].lower()
    broker.assert_serving()


def test_killing_the_broker_leaves_no_process(busy, cleanup):
    broker, _, caller = busy
    watch = processes.Watch(processes.descendants(broker.process.pid, with_rpc=True), cleanup)
    broker.kill()
    watch.assert_all_end()
    assert caller.wait(PATIENCE) == 125


def test_stopping_the_broker_leaves_no_process_and_no_socket(busy, cleanup):
    broker, _, caller = busy
    watch = processes.Watch(processes.descendants(broker.process.pid, with_rpc=True), cleanup)
    broker.stop()
    watch.assert_all_end()
    assert caller.wait(PATIENCE) != 0
    assert not broker.socket.exists()
    assert "shutdown" in broker.audit("exit")[0]["cause"].lower()


@pytest.mark.parametrize("victim", ["broker", "caller"])
def test_a_hanging_secret_command_is_not_left_behind(serve, account, cleanup, victim):
    broker = serve("""[profiles.p.secrets.TOKEN]
        command = ["sh", "-c", "sleep 600 & sleep 600"]""")
    caller = account.start(*broker.run_argv("p", "true"))
    watch = processes.Watch(processes.wait_until_running(broker.process.pid, "sleep", 2), cleanup)
    broker.assert_serving()
    (broker if victim == "broker" else caller).kill()
    watch.assert_all_end()


def test_killing_spawnctl_ends_its_private_broker_too(account, cleanup):
    account.write_policy("[profiles.p]")
    caller = account.start("spawnctl", "--policy", account.config / "policy.toml", "run",
                           "-p", "p", "--", "sh", "-c", STUBBORN)
    processes.wait_until_running(caller.pid, "sleep", 3)
    watch = processes.Watch(processes.descendants(caller.pid, with_rpc=True), cleanup)
    caller.kill()
    watch.assert_all_end()


def test_background_processes_end_with_the_worker(broker, cleanup):
    caller = broker.start("plain", "setsid sleep infinity & echo ready; read line; echo done")
    watch = processes.Watch(processes.wait_until_running(broker.process.pid, "sleep"), cleanup)
    assert caller.communicate(b"\n", PATIENCE)[0] == b"done\n"
    assert caller.returncode == 0
    watch.assert_all_end()


def test_no_placeholder_or_mount_shows_in_the_workspace(serve, account):
    mounts = pathlib.Path("/proc/thread-self/mountinfo")
    before = mounts.read_text()
    broker = serve("""[profiles.p]
        extends = "plain"
        workspace = { hide = [".env", "a/b"], read_only = [".git/hooks"] }""")
    assert broker.run("p", "ls", "-A").ok() == ""
    broker.start("p")
    assert (os.listdir(account.project), mounts.read_text()) == ([], before)
    broker.kill()
    assert (os.listdir(account.project), mounts.read_text()) == ([], before)


@pytest.mark.isolated
def test_the_broker_keeps_no_descriptor_of_a_finished_spawn(broker):
    def count():
        # Less the two with which it watches the machine, from its third request on.
        listing = subprocess.run(["ls", "-l", f"/proc/{broker.process.pid}/fd"], text=True,
                                 capture_output=True).stdout
        return sum(not line.endswith(("inotify", "mountinfo")) for line in listing.splitlines())

    broker.assert_serving()
    # The project's guard stays for a minute.
    broker.run("a", "true").ok()
    await_rpc_helpers(broker, 2)
    before = count()
    for _ in range(10):
        broker.run("a", "true").ok()
        broker.run("a", "absent").failed(127)
    wait_for(lambda: count() <= before, "descriptors to be closed")
