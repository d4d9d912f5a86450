"""Life as a service: idle exit, credentials, the journal, and limits with no cgroup.

These stand in for systemd by hand. tests/vm/ has the same under the real one.
"""

import os
import socket
import subprocess

import pytest

from harness.account import canaries_in, canary
from harness.broker import PLAIN, Broker
from harness.waiting import PATIENCE, readable, wait_for


@pytest.fixture
def activate(account, cleanup):
    """activate(FLAGS) starts a broker on a socket that outlives it."""
    account.mkdir(account.socket.parent, 0o700)
    listener = cleanup.enter_context(
        socket.create_server(str(account.socket), family=socket.AF_UNIX))
    os.chown(account.socket, account.user.uid, account.user.gid)

    def start(flags=""):
        script = f"LISTEN_FDS=1 LISTEN_PID=$$ exec spawnd {flags} 3<&0 </dev/null"
        return Broker(account, ["sh", "-c", script], stdin=listener)
    start.listener = listener
    return start


def test_requests_around_idle_exits_are_all_served(account, activate):
    account.write_policy(PLAIN)
    callers = account.start("sh", "-ec", """for pause in $(seq 0 2 78); do
        spawnctl run -n -p plain -- echo served; sleep $(printf 0.%03d $pause); done""")
    exits = 0
    while callers.poll() is None:
        if readable(activate.listener, 0.05):
            assert activate("--idle-exit 10ms").process.wait(PATIENCE) == 0
            exits += 1
    assert (callers.returncode, callers.output.rest().split()) == (0, ["served"] * 40)
    assert exits > 1


def test_a_broker_with_a_running_spawn_is_not_idle(account, activate):
    account.write_policy(PLAIN)
    caller = account.start("spawnctl", "run", "-p", "plain", "--", "sh", "-c", "sleep 1; echo done")
    assert readable(activate.listener)
    broker = activate("--idle-exit 10ms")
    assert (caller.output.rest(), caller.wait(PATIENCE)) == ("done\n", 0)
    assert broker.process.wait(PATIENCE) == 0


def test_a_broker_with_a_named_sandbox_is_not_idle(account, activate):
    account.write_policy(PLAIN)
    caller = account.start("spawnctl", "run", "-p", "plain", "--sandbox", "box", "true")
    assert readable(activate.listener)
    broker = activate("--idle-exit 10ms")
    assert caller.wait(PATIENCE) == 0
    with pytest.raises(subprocess.TimeoutExpired):
        broker.process.wait(0.5)
    broker.ctl("stop", "-p", "plain", "box").ok()
    assert broker.process.wait(PATIENCE) == 0


def test_a_broker_does_not_take_the_last_good_policy_away_by_exiting(account, activate):
    account.write_policy(PLAIN)
    caller = account.start("spawnctl", "run", "-p", "plain", "--", "sh", "-c", "echo in; cat")
    assert readable(activate.listener)
    broker = activate("--idle-exit 10ms")
    caller.output.expect("in\n")
    account.write_policy("broken =")
    caller.stdin.close()
    with pytest.raises(subprocess.TimeoutExpired):
        broker.process.wait(1)
    broker.assert_serving()
    account.write_policy(PLAIN)
    assert broker.process.wait(PATIENCE) == 0


def test_idle_exit_needs_socket_activation(account):
    account.write_policy(PLAIN)
    account.run("spawnd", "--idle-exit", "5m").failed(2, "socket activation")
    account.run("spawnd", "--idle-exit", "soon").failed(2, "duration")


def test_an_activated_broker_explains_a_missing_or_broken_policy(account, activate):
    broker = activate()
    broker.run("plain", "true").failed(125, "no valid policy", "policy.toml", "No such file")
    account.write_policy("[profiles.plain]\nenv.alow = []")
    broker.run("plain", "true").failed(125, "policy.toml:3", "allow")
    assert [record["reason"] for record in broker.audit()] == ["INVALID_POLICY"] * 2
    account.write_policy(PLAIN)
    broker.assert_serving()


@pytest.mark.also("root")
def test_a_credential_is_a_secret_and_its_directory_is_protected(serve, account):
    token = canary()
    directory = account.write("src/credentials/api", token + "\n").parent
    policy = '[profiles.p]\nsecrets.T.credential = "api"\n[profiles.q]\nsecrets.T.credential = "no"'
    broker = serve(policy, env={"CREDENTIALS_DIRECTORY": directory})
    assert broker.environment("p")["T"] == token
    assert broker.audit("spawn")[0]["secrets"] == [
        {"name": "T", "id": "credential:api", "source": "credential:api"}]
    broker.assert_refuses("q", "SOURCE_UNAVAILABLE", '"no"', "LoadCredential")
    broker.assert_refuses("plain", "PROTECTED_PATH", "credentials", cwd=directory)
    broker.stop()

    broker = serve(policy)
    broker.assert_refuses("p", "SOURCE_UNAVAILABLE", '"api"', "LoadCredential")
    assert canaries_in(broker.run("plain", "cat", "api", cwd=directory).ok())


@pytest.mark.isolated  # Or the audit log's head would go to the real journal.
@pytest.mark.parametrize("journal", [True, False])
def test_lines_have_priorities_only_on_the_journal(account, journal):
    account.write_policy(PLAIN)
    log = account.write("log", "")
    stream = f"{log.stat().st_dev}:{log.stat().st_ino if journal else 1}"
    with log.open("w") as file:
        account.start("spawnd", stderr=file, env={"JOURNAL_STREAM": stream})
    wait_for(lambda: "serving" in log.read_text(), "spawnd")
    assert log.read_text().startswith("<6>serving") == journal


@pytest.mark.parametrize("setting", ['memory = "1G"', "cpus = 1"])
@pytest.mark.also("root")
def test_limits_are_refused_without_a_delegated_cgroup(serve, setting):
    # This broker shares its cgroup with the tests.
    broker = serve(f"[profiles.p]\nlimits.{setting}")
    broker.assert_refuses("p", "CANNOT_ENFORCE", "limits." + setting.split()[0], "spawnd.socket")
