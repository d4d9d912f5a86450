"""systemd starts, stops and reloads the broker, and no request is lost."""

import os
import signal
import stat
import subprocess
import time

import pytest

from harness import processes
from harness.account import canary
from harness.waiting import PATIENCE, wait_for
from units import UserUnit


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_installed_units_are_valid_and_not_enabled(unit):
    result = unit.owner.run("systemd-analyze", unit.scope, "verify",
                            "spawnd.socket", "spawnd.service")
    assert result.ok() + result.err == ""
    assert unit.systemctl("is-enabled", "spawnd.socket").out == "disabled\n"


def test_enabling_the_socket_gives_each_user_a_broker_of_their_own(ana, ben, cleanup):
    units = [UserUnit(ana), UserUnit(ben)]
    tokens = {}
    for unit in units:
        tokens[unit] = unit.owner.write(unit.config / "token", canary()).read_text()
        unit.write_policy('[profiles.p]\nextends = "plain"\nsecrets.TOKEN.file = "token"')
        unit.systemctl("enable", "--now", "spawnd.socket").ok()
        cleanup.callback(unit.systemctl, "disable", "spawnd.socket")
        assert (mode(unit.socket), mode(unit.socket.parent)) == (0o600, 0o700)

    for unit in units:
        user = unit.owner.user
        assert unit.show("ActiveState") == "inactive"
        output = unit.owner.sh("spawnctl run -p p -- sh -c 'id -un; echo $TOKEN'").ok()
        assert output.split() == [user.name, tokens[unit]]
        assert unit.show("ActiveState") == "active"
        with open(f"/proc/{unit.show('MainPID')}/status") as status:
            assert f"\nUid:\t{user.uid}\t" in status.read()
    assert [len(unit.audit("spawn")) for unit in units] == [1, 1]
    units[0].called_by(ben).run("plain", "true").failed(125, "denied")

    # As at the next boot.
    units[1].systemctl("stop", "spawnd.socket").ok()
    subprocess.run(["systemctl", "restart", f"user@{ben.user.uid}.service"], check=True)
    units[1].assert_serving()


def test_the_broker_exits_when_idle_and_not_while_a_worker_runs(unit):
    unit.exit_when_idle_for("1s")
    caller = unit.serve().start("plain", "echo ready; sleep 3; read line; echo done")
    first = unit.show("InvocationID")
    assert caller.communicate(b"\n", PATIENCE)[0] == b"done\n" and caller.returncode == 0
    unit.wait_until_stopped()
    assert unit.show("Result") == "success" and not unit.cgroup.exists()
    unit.start("plain")
    assert unit.show("InvocationID") not in ("", first)


def test_no_request_is_lost_around_the_moment_of_an_idle_exit(unit):
    unit.exit_when_idle_for("600ms")
    unit.serve().assert_serving()
    # The pause grows while the same broker answers and shrinks when a new one does, so it settles
    # on the moment of exit however slow the machine is.
    pause, step, outcomes = 0, 0.32, []
    while len(outcomes) < 24:
        before = unit.pid()
        time.sleep(pause)
        unit.assert_serving()
        outcomes.append(before is not None and unit.pid() == before)
        if len(set(outcomes[-2:])) == 2:
            step = max(step / 2, 0.02)
        pause = max(pause + (step if outcomes[-1] else -step), 0)
    assert set(outcomes) == {True, False}
    assert len(unit.audit("spawn")) == len(unit.audit("exit")) == 25


def test_a_quick_succession_of_idle_exits_trips_no_limit(unit):
    unit.exit_when_idle_for("60ms")
    unit.serve()
    for _ in range(8):
        unit.assert_serving()
        unit.wait_until_stopped()
    assert unit.show("Result") == "success"
    assert unit.log().count("serving") >= 8


@pytest.mark.parametrize("how", ["restart", "SIGKILL"])
def test_requests_succeed_after_the_broker_is_ended(unit, cleanup, how):
    unit.serve('[profiles.limited]\nextends = "plain"\nlimits.processes = 10')
    callers = [unit.start("plain"), unit.start("limited")]
    assert len(unit.sandbox_cgroups()) == 1
    watch = processes.Watch(unit.processes(), cleanup)
    if how == "restart":
        unit.systemctl("restart", "spawnd.service").ok()
        assert [record["cause"] for record in unit.audit("exit")] == ["shutdown"] * 2
    else:
        os.kill(unit.pid(), signal.SIGKILL)
    watch.assert_all_end()
    assert all(caller.wait(PATIENCE) != 0 for caller in callers)
    unit.run("limited", "true").ok()
    # The last spawn's own is removed just after its caller is answered.
    wait_for(lambda: unit.sandbox_cgroups() == [], "the cgroups to be removed")


def test_a_reload_waits_spares_workers_and_fails_on_a_bad_policy(unit):
    caller = unit.serve().start("plain", "echo ready; read line; echo done")
    broker = unit.pid()
    unit.write_policy("[profiles.new]\nlimits.processes = 10")
    unit.systemctl("reload", "spawnd.service").ok()
    unit.run("new", "true").ok()

    unit.write_policy("[profiles.new]\nmisspelt = 1")
    unit.systemctl("reload", "spawnd.service").failed(1)
    unit.run("new", "true").ok()
    assert (unit.pid(), unit.show("ActiveState")) == (broker, "active")
    assert caller.communicate(b"\n", PATIENCE)[0] == b"done\n"

    journal = unit.journal()
    assert {priority for priority, line in journal if "serving" in line} == {6}
    assert {priority for priority, line in journal if "last good policy" in line} == {3}
    assert [line for _, line in journal if line.startswith("<")] == []


def test_a_broken_policy_is_explained_and_mending_it_is_enough(unit):
    unit.systemctl("start", "spawnd.socket").ok()
    owner = unit.called_by(unit.owner)
    owner.run("plain", "true").failed(125, unit.config / "policy.toml")
    unit.write_policy("[profiles.p]\nmisspelt = 1")
    assert owner.refusal("plain", "misspelt") == "INVALID_POLICY"
    told = unit.run("plain", "true").failed(125, "no valid policy").err
    assert ("misspelt" in told) == (unit.account is unit.owner)
    unit.write_policy("")
    unit.assert_serving()


def test_a_secret_comes_from_a_systemd_credential(unit):
    token = canary()
    source = unit.owner.write(unit.config / "source", token + "\n")
    unit.drop_in(f"LoadCredential=token:{source}")
    unit.serve('[profiles.p]\nsecrets.TOKEN.credential = "token"\n'
               '[profiles.absent]\nsecrets.TOKEN.credential = "other"')
    assert unit.environment("p")["TOKEN"] == token
    assert not {"TOKEN", "CREDENTIALS_DIRECTORY"} & set(unit.environment("plain"))
    assert unit.refusal("absent") == "SOURCE_UNAVAILABLE"


def test_doctor_is_content(unit):
    unit.serve('[profiles.p]\nlimits = { memory = "64M", cpus = 1, processes = 32 }')
    unit.account.run("spawnctl", "doctor").ok()
    assert unit.show("ActiveState") == "active"
