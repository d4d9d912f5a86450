"""Many mixed spawns, through subjects/soak_driver.cc, give no wrong answer and leave nothing."""

import collections
import os
import shutil
import subprocess
import sys
import time

import pytest

from harness import processes, ssh
from harness.account import Result
from harness.broker import audit_records
from harness.host import ANA
from harness.waiting import PATIENCE, SCALE, readable, wait_for
from harness.wire import Channel, connect_as

SPAWNS = int(os.environ.get("SPAWND_SOAK_SPAWNS") or 1500)
WARM_UP = 400
# The allocator keeps some of what is freed: this is 84 bytes for each of 100,000 spawns.
SPARE = collections.Counter(rss_kib=int(os.environ.get("SPAWND_SOAK_SPARE_MIB", 8)) << 10)
KINDS = {"exit", "own-signal", "signal", "timeout", "cancel", "gate", "hang-up", "refusal",
         "reconnect", "rotation", "reload"}

# A profile has the settings of each word in its name.
FEATURES = {
    "file": 'secrets.SECRET.file = "NAME.secret"',
    "cached": 'secrets.SECRET.cache = "24h"',
    "command": 'secrets.SECRET.command = ["cat", "NAME.secret"]',
    "named": 'limits.idle = "200ms"',
    "agent": 'ssh_agent = { mode = "filter", keys = ["~/.ssh/granted.pub"] }',
    "proxy": 'network = { mode = "proxy", allow = ["allowed.invalid"] }',
    "hide": 'workspace.hide = [".env"]',
    "note": 'filesystem = { home = "private", home_files = { note = "NAME.note" } }',
}
PROFILES = [f"p{number}-{words}" for number, words in enumerate((
    *["file"] * 7, "file-cached", "command", "command-cached", "file-named",
    "file-named-note-hide", "file-named-agent", "file-agent", "file-proxy", "file-proxy-hide",
    "file-hide", "file-hide", "file-note", "file-note-hide"))]

# Only root can see the broker's descriptors. The broker and its callers are ana's.
pytestmark = pytest.mark.isolated


def policy(profiles):
    text = 'include = ["generation.toml"]\n'
    for name in profiles:
        settings = "\n".join(FEATURES[word] for word in name.split("-")[1:])
        text += f"""
            [profiles.NAME]
            extends = "base"
            workspace.show = [".env"]
            env = {{ files = ["NAME.env"], allow = ["TOKEN"], from_caller = ["OFFERED"] }}
            {settings}
        """.replace("NAME", name)
    return text


@pytest.fixture
def account(account_of):
    ana = account_of(ANA)
    ana.write(ana.config / "generation.toml", "[profiles.base]")
    ana.write(ana.project / ".env", "visible\n")
    return ana


@pytest.fixture
def drive(account, pytestconfig):
    """drive(BROKER, SPAWNS, PROFILES) runs the driver, for as long as it makes progress."""
    driver = shutil.copy(pytestconfig.getoption("test_programs") / "soak_driver", account.root)
    os.chmod(driver, 0o755)

    def run(broker, spawns, profiles, meanwhile=lambda: None, **options):
        # So few descriptors that it runs out if the client library leaks them.
        process = account.start("prlimit", "--nofile=128", driver, broker.socket, account.config,
                                str(spawns), *profiles, stderr=subprocess.PIPE, **options)
        output = bytearray()
        while readable(process.stdout) and (more := os.read(process.stdout.fileno(), 1 << 16)):
            output += more
            meanwhile()
        return Result(process.wait(PATIENCE), output.decode(), process.stderr.read().decode())
    return run


def census(broker):
    """What the broker and all of its descendants hold."""
    held = collections.Counter()
    for pid in [broker.process.pid, *processes.descendants(broker.process.pid, with_rpc=True)]:
        held["processes"] += 1
        try:
            held.update(descriptors=len(os.listdir(f"/proc/{pid}/fd")),
                        threads=processes.status(pid, "Threads"),
                        rss_kib=processes.status(pid, "VmRSS"))
        except OSError:  # It has just ended.
            pass
    return held


def end_guards(broker):
    """A reload ends only the idle ones, and a cancelled spawn may still be using its own."""
    def ended():
        broker.ctl("reload").ok()
        return not processes.guards(broker.process.pid)
    wait_for(ended, "the guards to end")


def at_rest(broker, idle_processes):
    """The census once the sandboxes have gone and the spare threads have timed out."""
    end_guards(broker)
    wait_for(lambda: census(broker)["processes"] == idle_processes, "the sandboxes to go")
    time.sleep(3 * SCALE)
    return census(broker)


def shrunk_to(broker, most):
    """The first census that is within `most`, or else the last."""
    deadline = time.monotonic() + PATIENCE
    while not (held := census(broker)) <= most and time.monotonic() < deadline:
        time.sleep(0.1 * SCALE)
    return held


def check_audit(broker, steps):
    """Each spawn has one record of its start, and one of the end that its caller saw."""
    started, ends = collections.Counter(), {}
    for record in audit_records(broker.state):
        if record["event"] == "spawn":
            started[record["spawn_id"]] += 1
        elif record["event"] == "exit":
            assert started[record["spawn_id"]] == 1 and record["spawn_id"] not in ends, record
            ends[record["spawn_id"]] = [record["cause"]] + [
                word for key in ("exit_code", "signal") if key in record
                for word in (key, str(record[key]))]
    assert not started.keys() - ends.keys()
    for _, spawn_id, *end in (step for step in steps if step[1:]):
        assert ends[spawn_id][:len(end)] == end, spawn_id
    broker.ctl("audit", "verify", timeout=None).ok()
    return len(started)


@pytest.mark.timeout(PATIENCE * (12 + SPAWNS / 300))
@pytest.mark.long
def test_a_soak(serve, account, drive, capfd):
    agent = ssh.Agent(account, *(ssh.make_key(account, name) for name in ("granted", "other")))
    broker = serve(policy(PROFILES))

    prepared = []

    def count_prepared():
        prepared.append(broker.report("status")["prepared_sandboxes"])

    def soak(spawns):
        result = drive(broker, spawns, PROFILES, count_prepared, env=agent.env)
        assert result.code == 0, result.err
        return [line.split() for line in result.out.splitlines()]

    # While this is open the caller's session lasts, so its end cannot clear away a leak.
    Channel(connect_as(account, broker.socket), account.cleanup)
    wait_for(lambda: len(processes.rpc_helpers(broker.process.pid)) == 2, "a new spare helper")
    idle_processes = census(broker)["processes"]
    warm_up = soak(WARM_UP)
    before = at_rest(broker, idle_processes)
    most = before + SPARE
    began = time.monotonic()
    steps = soak(SPAWNS)
    seconds = time.monotonic() - began
    end_guards(broker)
    after = shrunk_to(broker, most)

    kinds = collections.Counter(step[0] for step in steps)
    spawns = sum(len(step) > 1 for step in steps)
    with capfd.disabled():
        print(f"\nsoak: {spawns} spawns over {len(PROFILES)} profiles in {seconds:.1f} s",
              "  " + ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()),
              f"  at most {max(prepared)} prepared sandboxes were seen",
              *(f"  {what}: {before[what]} before, {after[what]} after" for what in before),
              sep="\n", file=sys.stderr)
    assert spawns >= SPAWNS and {step[0] for step in warm_up + steps} == KINDS
    assert max(prepared) > 0
    assert after <= most
    assert check_audit(broker, warm_up + steps) >= WARM_UP + SPAWNS


@pytest.mark.parametrize("right, wrong, complaint", [
    ("p0-file.env", "p1-file.env", "not from"),
    ('"p0-file.secret"', '"p0-file.secret"\nsecrets.SECRET.cache = "24h"', "stale"),
], ids=["another-profiles", "stale"])
def test_the_driver_notices_a_wrong_value(serve, drive, right, wrong, complaint):
    broker = serve(policy(PROFILES[:2]).replace(right, wrong))
    drive(broker, 2000, PROFILES[:2]).failed(1, complaint, "p0-file")
