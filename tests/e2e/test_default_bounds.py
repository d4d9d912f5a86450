"""What a profile with no limits can fill, fork and read of the machine."""

import os
import pathlib
import resource

import pytest

from harness.account import canaries_in, canary
from harness.host import ANA, ROOT, remove_tree
from test_backends import places  # noqa: F401

on_this_machine = pytest.mark.parametrize("kind", ["local", "container"])
PLACES = ("/tmp", "/dev/shm", "~")
FORK = """
import os, time
count = 1
try:
    while count < 200:
        os.fork() or time.sleep(600)
        count += 1
except BlockingIOError:
    pass
print(count)
"""


@on_this_machine
def test_files_in_memory_and_processes_are_bounded(places, kind):  # noqa: F811
    private = 'filesystem.home = "private"\n'
    broker = places.serve(places.profile("p", kind) + private,
                          places.profile("small", kind) + private + 'limits.tmp = "4M"\n')
    usual = min(4 << 30, os.sysconf("SC_PHYS_PAGES") * 4096 // 8)
    for line in broker.sh("p", f"stat -fc '%b %S' {' '.join(PLACES)}").ok().splitlines():
        blocks, size = map(int, line.split())
        assert 0 <= blocks * size - usual < size
    fill = "".join(f"head -c 5000000 /dev/zero >{place}/f || echo full;" for place in PLACES)
    assert (broker.sh("p", fill).ok(), broker.sh("small", fill).ok().split()) == ("", ["full"] * 3)
    most = min(8192, resource.getrlimit(resource.RLIMIT_NPROC)[0] % 2**64 // 2) + 1
    assert broker.run("p", "bash", "-c", "ulimit -Hu").ok() == str(most)


def test_empty_files_are_bounded_too(serve):
    broker = serve('[profiles.p]\nlimits.tmp = "4M"')
    broker.sh("plain", "cd /tmp; touch $(seq 2000)").ok()
    broker.sh("p", "cd /tmp; touch $(seq 2000)").failed(1, "No space left")


@pytest.mark.also("root")
def test_processes_are_limited_with_no_cgroup_or_refused(serve, account):
    broker = serve("[profiles.p]\nlimits.processes = 20\n[profiles.one]\nlimits.processes = 1")
    if account.user == ROOT:
        broker.assert_refuses("p", "CANNOT_ENFORCE", "limits.processes", "spawnd.socket")
        return
    # Each sandbox has a count of its own.
    broker.start("p", "for i in $(seq 15); do sleep 600 & done; echo ready; wait")
    assert broker.run("p", "python3", "-c", FORK).ok() == "20"
    assert broker.run("plain", "python3", "-c", FORK).ok() == "200"
    broker.start_on_terminal("one", "echo", "alone").expect("alone")


@on_this_machine
def test_a_core_dump_would_hold_no_memory(places, kind, account):  # noqa: F811
    broker = places.serve(places.profile("p", kind))
    show = ("sh", "-c", "cat /proc/self/coredump_filter")
    assert int(account.run(*show).ok(), 16) != 0
    assert int(broker.run("p", *show).ok(), 16) == 0


@pytest.mark.isolated
@pytest.mark.parametrize("pattern, said", [("@/run/collector", "socket"), ("|/bin/x", "ulimit"),
                                           ("core", None)])
def test_doctor_says_what_a_collector_can_read(account_of, pattern, said):
    root = account_of(ROOT)
    script = 'mount --bind "$1" /proc/sys/kernel/core_pattern; spawnctl doctor'
    out = root.run("unshare", "-m", "sh", "-ec", script, "-", root.write("pattern", pattern)).out
    assert (said in out and "environment" in out) if said else "collector" not in out


@pytest.fixture
def etc(host, cleanup):
    """Writes a canary below a new directory of the session's private /etc."""
    top = pathlib.Path("/etc/made-up")
    top.mkdir()
    top.chmod(0o755)
    cleanup.callback(remove_tree, top)

    def write(name, mode, uid=0, gid=0):
        value = canary()
        (top / name).parent.mkdir(exist_ok=True)
        (top / name).write_text(value + "\n")
        os.chown(top / name, uid, gid)
        (top / name).chmod(mode)
        return value
    return write


@pytest.mark.isolated
@pytest.mark.also("system")
def test_only_public_files_of_etc_are_there_unless_granted(site, etc):
    public, group = etc("public", 0o644), etc("group", 0o640, gid=ANA.gid)
    own, inner = etc("deep/own", 0o600, uid=ANA.uid), etc("closed/inner", 0o644)
    other = etc("closed/other", 0o644)
    os.chown("/etc/made-up/closed", 0, ANA.gid)
    os.chmod("/etc/made-up/closed", 0o750)
    broker = site.serve("""[profiles.none]
        [profiles.some]
        filesystem.read = ["/etc/made-up/group", "/etc/made-up/closed/inner"]
        [profiles.all]
        filesystem.read = ["/etc/made-up"]""")

    def seen(profile):
        return canaries_in(broker.run(profile, "grep", "-rh", "", "/etc/made-up").out)
    assert seen("all") == {public, group, own, inner, other}
    assert seen("some") == {public, group, inner}
    for _ in range(5):  # Until the plan is remembered.
        assert seen("none") == {public}
    etc("deep/later", 0o640, gid=ANA.gid)
    assert seen("none") == {public}
    os.chown("/etc/made-up/public", 0, ANA.gid)
    os.chmod("/etc/made-up/public", 0o640)
    assert seen("none") == set()


@pytest.mark.isolated
def test_a_directory_that_cannot_be_listed_is_private(serve, etc, cleanup):
    group = etc("blind/group", 0o640, gid=ANA.gid)
    for directory in ("/etc/made-up/blind", "/etc/ssl", "/etc"):
        cleanup.callback(os.chmod, directory, 0o755)
    os.chmod("/etc/made-up/blind", 0o711)
    os.chmod("/etc/ssl", 0o711)
    broker = serve('[profiles.none]\n[profiles.some]\nfilesystem.read = ["/etc/made-up/blind"]')
    assert broker.run("some", "cat", "/etc/made-up/blind/group").ok() == group
    broker.run("none", "cat", "/etc/made-up/blind/group").failed(1, "No such file")
    bundle = pathlib.Path("/etc/ssl/certs/ca-certificates.crt")
    assert broker.run("none", "cat", bundle).out == bundle.read_text()
    os.chmod("/etc", 0o711)
    broker.run("none", "true").failed(125, "list it")
