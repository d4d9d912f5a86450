"""Memory, processor and process limits, through the cgroup that systemd delegates."""

import re

import pytest

from harness.waiting import PATIENCE, wait_for
from units import UserUnit

MIB = 1 << 20
POLICY = """
[profiles.limited]
extends = "plain"
limits = { memory = "64M", cpus = 0.5, processes = 16 }
[profiles.nested]
extends = "limited"
syscalls.allow = ["@nested"]
[profiles.unlimited]
extends = "plain"
syscalls.allow = ["@nested"]
"""
RUNAWAY = ["tail", "/dev/zero"]

# Every process forks for ever. The first says when it is refused, and then ends when told to.
FORK_LOOP = """
$| = 1;
my $first = $$;
while (1) {
    next if defined fork;
    if ($$ == $first) { print "ready\\n"; <STDIN>; exit 0 }
    sleep 1;
}
"""

LIFT = """
mkdir /tmp/cgroup
unshare --map-root-user --mount mount -t tmpfs control /tmp/cgroup
unshare --map-root-user --mount --cgroup sh -c '
    mount -t cgroup2 none /tmp/cgroup && cd /tmp/cgroup || exit
    for file in memory.max memory.swap.max pids.max cpu.max; do echo max >$file; done
    mkdir -p left/behind' || true
echo ready; read line; exec tail /dev/zero
"""


@pytest.fixture
def bystander(unit):
    """Another spawn of the same profile, which must still be working when the test ends."""
    caller = unit.serve(POLICY).start("limited", "echo ready; exec cat")

    def carries_on():
        caller.stdin.write(b"still here\n")
        caller.stdin.flush()
        caller.output.expect("still here\n")

    yield carries_on
    carries_on()
    caller.communicate(timeout=PATIENCE)
    assert caller.returncode == 0
    record = unit.audit("exit")[-1]
    assert not record.get("memory_limit_kills") and not record.get("process_limit_hits")
    assert len(unit.audit("spawn")) == len(unit.audit("exit"))
    wait_for(lambda: unit.sandbox_cgroups() == [], "the cgroups to be removed")


def newest_cgroup(unit):
    return max(unit.sandbox_cgroups(), key=lambda path: path.stat().st_ino)


def limits_of(cgroup):
    return {name: (cgroup / name).read_text() for name in ("memory.max", "pids.max", "cpu.max")}


def test_a_runaway_allocation_is_killed_and_reported(unit, bystander):
    unit.run("limited", *RUNAWAY).failed(137, "memory")
    record, = unit.audit("exit")
    assert record["cause"] == "memory_limit" and record["memory_limit_kills"] >= 1
    assert 32 * MIB < record["peak_memory_bytes"] < 65 * MIB and record["cpu_ms"] > 0

    finite = "head -c 100M /dev/zero | tail >/dev/null"
    unit.sh("limited", finite).failed(137, "memory")
    unit.sh("plain", finite).ok()


def test_java_and_node_see_the_memory_limit(ana):
    unit = UserUnit(ana).serve("""
        [profiles.free]
        env.path = ["/opt/runtimes/java/bin", "/opt/runtimes/node/bin"]
        filesystem.read = ["/opt/runtimes"]
        [profiles.limited]
        extends = "free"
        limits.memory = "512M"
    """)

    def java_heap(profile):
        flags = unit.run(profile, "java", "-Xint", "-XX:+PrintFlagsFinal", "-version").ok()
        return int(re.search(r" MaxHeapSize += (\d+)", flags)[1])
    # A quarter of the memory that it sees.
    assert java_heap("limited") == 128 * MIB < java_heap("free")
    assert unit.run("limited", "node", "-p", "process.constrainedMemory()").ok() == str(512 * MIB)
    unit.sh("limited", "echo max >/sys/fs/cgroup/memory.max").failed(2)


def test_a_kill_for_another_reason_is_not_blamed_on_memory(unit, bystander):
    assert "memory" not in unit.sh("limited", "kill -KILL $$").failed(137).err
    assert unit.audit("exit")[0]["cause"] != "memory_limit"


def test_a_runaway_fork_loop_is_held_and_reported(unit, bystander):
    caller = unit.account.start(*unit.run_argv("limited", "perl", "-e", FORK_LOOP))
    caller.output.expect("ready\n")
    # The worker's 16, and the sandbox's init.
    assert (newest_cgroup(unit) / "pids.current").read_text() == "17\n"
    bystander()
    assert unit.sh("limited", "echo forked | cat").ok() == "forked"
    caller.communicate(b"\n", PATIENCE)
    assert caller.returncode == 0
    other, runaway = unit.audit("exit")
    assert runaway["process_limit_hits"] >= 1 and not other.get("process_limit_hits")


def test_the_processor_limit_is_in_force(unit, bystander):
    spinner = unit.start("limited", "echo ready; while :; do :; done")
    cgroup = newest_cgroup(unit)
    quota, period = map(int, (cgroup / "cpu.max").read_text().split())
    assert quota / period == 0.5
    wait_for(lambda: any("nr_throttled 0\n" not in (cgroup / name).read_text()
                         for name in ("cpu.stat", "inside/cpu.stat")), "throttling")
    spinner.terminate()
    spinner.wait(PATIENCE)
    assert unit.audit("exit")[0]["cpu_ms"] > 0


def test_a_worker_with_namespaces_of_its_own_cannot_lift_its_limits(unit, bystander):
    expected = limits_of(newest_cgroup(unit))
    assert expected["memory.max"] == f"{64 * MIB}\n"
    caller = unit.start("nested", LIFT)
    assert [limits_of(cgroup) for cgroup in unit.sandbox_cgroups()] == [expected] * 2
    caller.communicate(b"\n", PATIENCE)
    assert caller.returncode == 137
    assert unit.audit("exit")[0]["cause"] == "memory_limit"


def test_a_worker_with_namespaces_of_its_own_is_kept_out_of_the_brokers_cgroup(unit):
    unit.serve(POLICY)
    for profile, count in (("plain", 0), ("unlimited", 1)):
        caller = unit.start(profile)
        assert len(unit.sandbox_cgroups()) == count
        caller.terminate()
        caller.wait(PATIENCE)
