"""A broker that runs out of descriptors, processes or disk refuses, and then recovers."""

import errno
import itertools
import os
import pathlib
import re
import subprocess
import time

import pytest

from harness import faults, processes, ways
from harness.host import User
from harness.waiting import PATIENCE, wait_for

pytestmark = pytest.mark.isolated

CAUSES = {"nofile": "[Tt]oo many open files",
          "nproc": "limit on processes|too many processes|Resource temporarily unavailable"}


@pytest.fixture
def account(account_of, cleanup):
    """A user of this pytest process alone, since the kernel counts processes by uid."""
    uid = 1_000_000 + os.getpid()
    passwd = pathlib.Path("/etc/passwd")
    cleanup.callback(passwd.write_text, users := passwd.read_text())
    passwd.write_text(f"{users}solo:x:{uid}:{uid}::/nonexistent:/bin/sh\n")
    return account_of(User("solo", uid, uid))


def set_limit(broker, resource, value):
    pids = [broker.process.pid]
    if resource == "nproc":
        pids += processes.helpers(broker.process.pid, "spawnd-launcher")
    for pid in pids:
        broker.account.run("prlimit", f"--pid={pid}", f"--{resource}={value}:").ok()


def assert_recovered(broker):
    broker.assert_serving()
    wait_for(lambda: not broker.spawn_ids(), "the spawns to end")
    broker.account.run("spawnctl", "audit", "verify").ok()


# A worker inherits the limit on processes, so a nested spawnctl would meet it first.
@pytest.mark.parametrize("resource, name", [case for case in itertools.product(CAUSES, ways.NAMES)
                                            if case != ("nproc", "nested")])
def test_each_limit_that_is_too_low_gives_a_refusal_with_its_cause(serve, account, resource, name):
    all_ways = ways.Ways(account)
    way, broker = all_ways[name], serve(all_ways.policy)

    def attempt():
        result = broker.run(way.profile, *way.argv, flags=way.flags, env=all_ways.agent.env)
        if "Stop it" in result.err:  # A named sandbox keeps the limit that it was made with.
            wait_for(lambda: broker.ctl("stop", "-p", "plain", "box").code == 0, "it to stop")
        # There was room for a client's second connection but, a moment before, not for its first.
        return "lost the connection" not in result.err and result

    held = os.listdir(f"/proc/{broker.process.pid}/{'fd' if resource == 'nofile' else 'task'}")
    lowest = max(map(int, held)) + 1 if resource == "nofile" else len(held)
    for limit in range(lowest, lowest + 100):
        set_limit(broker, resource, limit)
        result = wait_for(attempt, f"an answer at the limit {limit}")
        if result.code == 0:
            break
        assert way.output not in result.out, (limit, result)
        assert re.search(CAUSES[resource], result.err + result.out), (limit, result)
    assert limit > lowest and (result.code, result.out) == (0, way.output)
    set_limit(broker, resource, 1000)
    assert_recovered(broker)


def test_a_caller_that_cannot_even_be_accepted_waits_and_the_broker_does_not_spin(serve, account):
    def seconds_used():
        fields = pathlib.Path(f"/proc/{broker.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    broker = serve()
    set_limit(broker, "nofile", 3)
    caller = account.start(*broker.run_argv("plain", "echo", "hi"))
    wait_for(lambda: "cannot accept" in broker.log(), "the broker to notice")
    before = seconds_used()
    time.sleep(1)
    assert seconds_used() - before < 0.2
    assert broker.log().count("cannot accept") == 1
    set_limit(broker, "nofile", 1000)
    assert (caller.communicate(b"", PATIENCE)[0], caller.returncode) == (b"hi\n", 0)


def test_a_descriptor_that_is_lacking_for_a_moment_loosens_nothing(system, host):
    """Under load another thread frees one, so the step after a failed one succeeds."""
    system.ana.init_repository()
    system.ana.sh("git worktree add -q ../other; touch .env")
    broker = system.serve('[profiles.p]\nextends = "plain"\nworkspace.hide = [".env"]')
    surveyor, pid = faults.Surveyor(broker, "p"), broker.process.pid

    def afresh():
        broker.called_by(system.owner).ctl("reload").ok()  # So that no plan is remembered.
        return surveyor.spawn

    control = surveyor.spawn()
    assert any(".git/worktrees/other ro" in line for line in control)
    calls = [call for call in faults.calls_during(host, pid, afresh())
             if call.name in ("openat", "openat2", "socket", "socketpair", "eventfd2", "pipe2")]
    # Of the loop over the directories of /etc, the first and the last.
    sites = [call.site for call in calls]
    loop = [call for call in calls if sites.count(call.site) > 50]
    calls = [call for call in calls if call not in loop[1:-1]]
    assert len(calls) > 20
    wrong = []
    for call in calls:
        answer, _ = faults.with_failure(host, pid, call, errno.EMFILE, afresh())
        if answer != control and not re.search(CAUSES["nofile"], str(answer)):
            wrong.append((call, answer if isinstance(answer, str) else set(answer) ^ set(control)))
    assert not wrong
    assert surveyor.spawn() == control


@pytest.mark.parametrize("lacking", ["blocks", "inodes"])
def test_a_full_state_directory_refuses_until_there_is_room(serve, account, cleanup, lacking):
    disk = account.mkdir(account.state)
    subprocess.run(["mount", "-t", "tmpfs", "-o",
                    f"size=256k,nr_inodes={100 if lacking == 'inodes' else 999},"
                    f"mode=700,uid={account.user.uid}", "state", disk], check=True)
    cleanup.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
    copied = "x" * 10000
    account.write("source", copied)
    fillers = []
    with pytest.raises(OSError, match="No space"):
        while True:
            fillers.append(disk / f"filler-{len(fillers)}")
            fillers[-1].write_bytes(bytes(4096 if lacking == "blocks" else 0))
    broker = serve("""[profiles.p]
        extends = "plain"
        filesystem = { tmp = "profile", home_files = { "in/copy" = "~/source" } }""")
    refusals = 0
    while (result := broker.sh("p", "touch ran; cat ~/in/copy")).code != 0:
        result.failed(125, "No space left on device")
        assert not (account.project / "ran").exists()
        assert not list(disk.glob("homes/**/.spawnd-*"))
        fillers.pop().unlink(missing_ok=True)
        refusals += 1
    assert refusals > 3 and result.out == copied
    for filler in fillers:
        filler.unlink()
    assert_recovered(broker)
