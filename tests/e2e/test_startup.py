"""Socket activation, the private broker, the built-in profile and the quick start."""

import os
import socket

import pytest

from harness import ssh
from harness.account import canaries_in
from harness.broker import PLAIN, THREE_PROFILES, Broker, read_audit
from harness.host import CHECKOUT
from harness.waiting import PATIENCE, readable


@pytest.fixture
def no_system_broker(host):
    if os.path.exists("/run/spawnd/broker.sock"):
        pytest.skip("this machine has a system broker; run tests/run.sh with sudo")


def test_options_choose_the_policy_socket_and_state(account):
    policy = account.write("elsewhere/policy.toml", "version = 1" + PLAIN)
    path, state = account.root / "own.sock", account.root / "state"
    broker = Broker(account, ["spawnd", "--policy", policy, "--socket", path, "--state-dir", state])
    broker.socket, broker.state = path, state
    broker.assert_serving()
    assert len(broker.audit("spawn")) == 1
    assert not account.socket.exists() and not account.state.exists()


@pytest.mark.also("root")
def test_an_activated_broker_serves_a_waiting_caller_and_leaves_the_socket(account, cleanup):
    account.write_policy("[profiles.p]")
    path = account.runtime / "activated.sock"
    listener = cleanup.enter_context(socket.create_server(str(path), family=socket.AF_UNIX))
    os.chown(path, account.user.uid, account.user.gid)
    activate = "LISTEN_FDS=1 LISTEN_PID=$$ exec spawnd 3<&0 </dev/null"
    for _ in range(2):
        caller = account.start("spawnctl", "--socket", path, "run", "-p", "p", "--",
                               "sh", "-c", "ls /proc/$$/fd")
        assert readable(listener)
        broker = Broker(account, ["sh", "-c", activate], stdin=listener)
        assert (caller.output.rest().split(), caller.wait(PATIENCE)) == (["0", "1", "2"], 0)
        broker.stop()
        assert path.exists() and not account.socket.exists()


@pytest.mark.parametrize("named", [True, False], ids=["named-policy", "default-policy"])
@pytest.mark.also("root")
def test_with_no_broker_run_starts_a_private_one(account, tokens, no_system_broker, named):
    policy = account.write_policy(THREE_PROFILES + PLAIN)
    run = ["spawnctl", *(["--policy", policy] if named else []), "run"]
    result = account.run(*run, "-p", "a", "--", "sh", "-c", "echo $TOKEN; exit 3")
    assert (result.code, result.out, result.err) == (3, tokens["a"] + "\n", "")
    assert [record["event"] for record in read_audit(account.state)] == ["policy", "spawn", "exit"]
    assert account.sh(f"find {account.root} -type s; ls -A $TMPDIR").ok() == ""
    account.run(*run, "--", "true").failed(125, "profile")


def test_a_named_policy_that_is_missing_is_an_error(account):
    account.run("spawnctl", "--policy", "absent", "run", "--", "true").failed(125, "absent")
    account.run("spawnd").failed(2, account.config / "policy.toml")


@pytest.mark.also("root")
def test_the_built_in_profile_gives_the_project_and_nothing_else(account, no_system_broker):
    agent = ssh.Agent(account)
    notes = account.write("notes", "")
    script = f"touch made; env; test ! -e {notes}; readlink /proc/self/ns/net"
    out = account.run("spawnctl", "run", "--", "sh", "-ec", script, env=agent.env).ok()
    assert (account.project / "made").exists()
    assert not canaries_in(out) and "SSH_AUTH_SOCK" not in out
    assert out.split()[-1] != account.run("readlink", "/proc/self/ns/net").ok()
    account.run("spawnctl", "run", "--", "true", cwd=account.home).failed(125, account.home)
    account.run("spawnctl", "run", "-p", "work", "--", "true").failed(125, "work")


@pytest.fixture
def quickstart(account, no_system_broker):
    """The real script, in a checkout that installs nothing and "builds" by copying."""
    account.write("checkout/deploy/install-deps.sh", "#!/bin/sh\necho installing\n", 0o755)
    account.write("checkout/CMakeLists.txt", f"""
        cmake_minimum_required(VERSION 3.25)
        project(copy NONE)
        set(programs {" ".join(map(str, account.host.programs.values()))})
        file(COPY ${{programs}} DESTINATION bin)
    """)
    script = (CHECKOUT / "deploy/quickstart.sh").read_text()
    path = account.write("checkout/deploy/quickstart.sh", script, 0o755)
    return lambda *argv, **options: account.run(path, *argv, env={"PATH": "/usr/bin:/bin"},
                                                timeout=4 * PATIENCE, **options)


def test_the_quick_start_shows_each_worker_its_own_token(quickstart, account):
    lines = quickstart(cwd=account.home / "checkout").ok().splitlines()
    assert [line.split() for line in lines if " sees " in line] == [
        ["work", "sees", "SERVICE_TOKEN=work-token"],
        ["personal", "sees", "SERVICE_TOKEN=personal-token"]]
    assert account.sh("ls -A $TMPDIR").ok() == "" and not account.state.exists()


def test_the_quick_start_runs_a_command_in_the_built_in_profile(quickstart, account):
    result = quickstart("--", "sh", "-c", "pwd; echo $SPAWND_PROFILE; cat; exit 7", stdin="input")
    assert (result.code, result.out) == (7, f"{account.project}\nbuiltin\ninput"), result
    assert "installing" in result.err


def test_the_quick_start_does_not_go_around_a_users_own_policy(quickstart, account):
    account.write_policy(PLAIN)
    assert quickstart("--", "echo", "ran").failed(125, "-p").out == ""
