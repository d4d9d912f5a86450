"""Spawns work however the host has mounted /proc, and no sandbox passes for its owner."""

import subprocess

import pytest

from harness.host import AGENTS

pytestmark = [pytest.mark.isolated, pytest.mark.also("root", "system")]

HIDDEN = f"hidepid=2,gid={AGENTS}"
# Not even its own user may trace it, so hidepid hides it from every broker but root's own.
UNTRACEABLE = "unreadable-spawnctl"


@pytest.fixture
def mount_proc(host, cleanup):
    """Puts a new /proc over the old, in the tests' own mount namespace."""
    def mount(options):
        assert host.isolated
        subprocess.run(["mount", "-t", "proc", "-o", options, "proc", "/proc"], check=True)
        cleanup.callback(subprocess.run, ["umount", "--lazy", "/proc"], check=True)
    return mount


def untraceable_spawnctl(site):
    program = site.owner.host.programs["spawnctl"]
    return site.caller.write(UNTRACEABLE, program.read_bytes(), 0o111)


@pytest.mark.parametrize("options", [
    "noatime", "strictatime", "nodiratime", "noatime,nodiratime", "hidepid=1", HIDDEN,
    "hidepid=ptraceable", "subset=pid", f"noatime,subset=pid,{HIDDEN}"])
def test_a_spawn_works(mount_proc, site, options):
    mount_proc(options)
    broker = site.serve()
    assert broker.sh("plain", "cat /proc/$$/comm").ok() == "sh"
    argv = broker.run_argv("plain", "echo", "ran")
    assert site.caller.run(untraceable_spawnctl(site), *argv[1:]).ok() == "ran"


@pytest.mark.parametrize("options", ["hidepid=1", HIDDEN, "hidepid=ptraceable"])
def test_a_hidden_caller_in_namespaces_like_a_workers_is_refused(mount_proc, site, options):
    mount_proc(options)
    broker = site.serve()
    argv = broker.run_argv("plain", "echo", "ran")
    sandboxed = ["unshare", "--map-current-user", "--pid", "--fork"]
    for program in (argv[0], untraceable_spawnctl(site)):
        assert site.caller.run(*sandboxed, program, *argv[1:]).failed(125, "sandbox").out == ""
    assert site.caller.run(*argv).ok() == "ran"


def test_a_caller_that_the_broker_cannot_place_is_told_why(mount_proc, system):
    """As in a container that root started: a pid namespace of its own, and every uid."""
    broker = system.serve()
    caller = system.ana.user
    contained = ["unshare", "--pid", "--fork", f"--setuid={caller.uid}", f"--setgid={caller.gid}",
                 *broker.run_argv("plain", "echo", "ran")]
    mount_proc(HIDDEN)
    assert system.owner.run(*contained, cwd=system.ana.project).failed(125, "hidepid").out == ""
    mount_proc("hidepid=2,gid=0")
    assert system.owner.run(*contained, cwd=system.ana.project).ok() == "ran"
