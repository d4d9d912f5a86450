"""ps, reload, status and kill reach private brokers, through a socket that starts no spawn."""

import json
import signal
import socket

import pytest

from harness import processes
from harness.account import canary
from harness.broker import PLAIN, Broker
from harness.host import ANA, BEN
from harness.waiting import PATIENCE, wait_for

# With a /run of the session's own, no broker of the machine's can answer.
pytestmark = pytest.mark.isolated

SECRET = '[profiles.p]\nextends = "plain"\nsecrets.TOKEN.file = "token"\n'
NESTING = '[profiles.p]\nextends = "plain"\nmay_spawn = ["*"]\n'


def start(account, *options, profile="plain", script="echo ready; exec sleep infinity"):
    caller = account.start("spawnctl", *options, "run", "-p", profile, "--", "sh", "-c", script)
    caller.output.expect("ready\n")
    return caller


def report(account, *arguments):
    return json.loads(account.run("spawnctl", *arguments, "--json").ok())


def sockets(state):
    return sorted(state.glob("brokers/*"))


def test_ps_status_and_kill_reach_each_private_broker_beside_the_running_one(account):
    policy = account.write_policy(PLAIN)
    broker = Broker(account)
    callers = [start(account), start(account, "--policy", policy),
               start(account, "--policy", policy)]
    ids = [record["spawn_id"] for record in broker.audit("spawn")]
    assert {spawn["spawn_id"] for spawn in report(account, "ps")["spawns"]} == set(ids)
    assert all(each in account.run("spawnctl", "ps").ok() for each in ids) and len(ids) == 3
    assert broker.spawn_ids() == ids[:1], "a named socket stands for that broker alone"

    status = report(account, "status")
    assert (status["pid"], status["is_private"]) == (broker.process.pid, False)
    assert {(each["pid"], each["is_private"], each["spawn_count"])
            for each in status["private_brokers"]} == {
        (processes.children(caller.pid)[0], True, 1) for caller in callers[1:]}

    account.run("spawnctl", "kill", "0" * 16).failed(2, "no running spawn")
    for caller, spawn_id in zip(reversed(callers), reversed(ids)):
        account.run("spawnctl", "kill", spawn_id).ok()
        assert caller.wait(PATIENCE) == 128 + signal.SIGTERM
    assert sockets(account.state) == []


def test_a_reload_reaches_a_private_brokers_worker(account):
    account.write_policy(NESTING + PLAIN)
    caller = start(account, profile="p", script="""echo ready
        while read _; do spawnctl run -n -p new -- true 2>/dev/null; echo "exit $?"; done""")

    def nested():
        caller.stdin.write(b"\n")
        caller.stdin.flush()
        return caller.output.expect(r"exit (\d+)\n")[1]

    account.write_policy(NESTING + PLAIN + '[profiles.new]\nextends = "plain"')
    assert nested() == "125"
    status = account.run("spawnctl", "status")
    assert status.code == 1 and "changed: reload it" in status.out
    assert account.run("spawnctl", "reload").ok() == "reloaded: 3 profiles, in a private broker"
    assert nested() == "0"


def test_a_bad_policy_in_one_broker_keeps_no_other_from_reloading(account):
    account.write(account.config / "token", canary())
    policies = [account.write(account.config / name, f"version = 1\n{SECRET}{PLAIN}")
                for name in ("a.toml", "b.toml")]
    kept, revoked = (start(account, "--policy", policy, profile="p") for policy in policies)
    account.write(policies[0], "version = 1\nmisspelt = 1")
    account.write(policies[1], f'version = 1\n[profiles.p]\nextends = "plain"\n{PLAIN}')
    result = account.run("spawnctl", "reload", "--stop-revoked", "--json")
    result.failed(2, "private broker", "a.toml", "misspelt")
    assert [each["profile"] for each in json.loads(result.out)["stopped"]] == ["p"]
    assert (revoked.wait(PATIENCE), kept.poll()) == (125, None)


def test_a_state_directory_may_have_a_long_path(account):
    account.write_policy(PLAIN)
    state = account.root / ("s" * 200) / ("t" * 200)
    start(account, "--state-dir", state)
    assert len(report(account, "--state-dir", state, "ps")["spawns"]) == 1
    account.run("spawnctl", "ps").failed(2, "no broker listens")


@pytest.mark.parametrize("command", [["ps"], ["run", "-p", "plain", "true"]], ids=["ps", "run"])
def test_the_socket_of_a_killed_command_is_removed(account, cleanup, command):
    account.write_policy(PLAIN)
    start(account)
    alive, = sockets(account.state)
    killed = start(account)
    watch = processes.Watch(processes.children(killed.pid), cleanup)
    killed.kill()
    killed.wait(PATIENCE)
    watch.assert_all_end()
    elsewhere = account.state / "brokers/another-machine.1.0"
    with socket.socket(socket.AF_UNIX) as unheard:
        unheard.bind(str(account.root / "unheard"))
    (account.root / "unheard").chmod(0o666)
    (account.root / "unheard").rename(elsewhere)
    assert len(sockets(account.state)) == 3
    account.run("spawnctl", *command).ok()
    assert set(sockets(account.state)) == {alive, elsewhere}


def test_the_built_in_policy_has_no_control_socket(account):
    start(account, profile="builtin")
    assert sockets(account.state) == []


def test_brokers_that_come_and_go_never_fail_ps_or_reload(account):
    account.write_policy(PLAIN)
    start(account)
    churn = account.start("sh", "-ec", "for i in $(seq 20); do spawnctl run -n -p plain true; done")
    while churn.poll() is None:
        for command in ("ps", "reload"):
            assert account.run("spawnctl", command).ok()
    assert churn.returncode == 0


def short_name(account):
    """For the only control socket, in a place where anyone can reach it."""
    control, = wait_for(lambda: sockets(account.state), "the control socket")
    link = account.root / "control.sock"
    link.hardlink_to(control)
    link.chmod(0o666)
    return link


def test_the_control_socket_starts_no_spawn(account):
    account.write_policy(PLAIN)
    start(account)
    spawnctl = ["spawnctl", "--socket", short_name(account)]
    assert "sleep" in account.run(*spawnctl, "ps").ok()
    account.run(*spawnctl, "run", "-p", "plain", "touch", "ran").failed(125, "starts no spawn")
    assert not (account.project / "ran").exists()


def test_only_its_user_may_use_the_control_socket_and_only_from_outside(account_of):
    ana, ben = account_of(ANA), account_of(BEN)
    ana.write_policy(f'[[callers]]\nusers = ["ana", "ben"]\nprofiles = ["*"]\n{PLAIN}')
    start(ana)
    look = ["ls", ana.state / "brokers"]
    assert ana.run(*look).ok()
    ben.run(*look).failed(2)
    ana.run("spawnctl", "run", "-p", "plain", "--", *look).failed(2)

    status = ["spawnctl", "--socket", short_name(ana), "status"]
    ana.run(*status).ok()
    ben.run(*status).failed(2, "only its broker's user")
    sandboxed = ["unshare", "--map-current-user", "--pid", "--fork"]
    ana.run(*sandboxed, *status).failed(2, "outside any sandbox")
