"""Namespaces, privileges, the root file system, the network and system calls."""

import os
import pathlib
import shutil
import socket

import pytest

from harness import processes
from harness.account import canary

pytestmark = pytest.mark.also("root")


def test_every_namespace_is_new(broker, account):
    script = "cd /proc/self/ns; readlink user mnt pid ipc uts cgroup net"
    outside, inside = account.sh(script).ok().split(), broker.sh("plain", script).ok().split()
    assert len(inside) == 7 and not set(inside) & set(outside)


def test_the_worker_and_init_have_the_same_ids_and_no_privilege(broker, account):
    broker.start("plain")
    worker, = processes.wait_until_running(broker.process.pid, "sleep")
    views = [pathlib.Path(f"/proc/{pid}/status").read_text()
             for pid in (worker, processes.parent_of(worker))]
    for view in (*views, broker.run("plain", "cat", "/proc/self/status").ok()):
        status = {name: values for name, *values in map(str.split, view.splitlines())}
        assert status["Uid:"] == [str(account.user.uid)] * 4
        assert status["Gid:"] == [str(account.user.gid)] * 4
        assert {status[f"Cap{kind}:"][0] for kind in ("Inh", "Prm", "Eff", "Amb")} == {"0" * 16}
        assert (status["NoNewPrivs:"], status["Seccomp:"]) == (["1"], ["2"])


def test_no_program_is_setuid(host):
    assert [path for path in host.programs.values() if path.stat().st_mode & 0o6000] == []


def test_a_worker_sees_only_its_own_processes(broker):
    broker.start("plain")
    assert len(broker.sh("plain", "echo /proc/[0-9]*").ok().split()) == 2
    assert len(broker.sh("plain", "sleep 600 & echo /proc/[0-9]*").ok().split()) == 3
    broker.run("plain", "cat", "/proc/1/environ").failed(1, "denied")


def test_the_root_holds_the_system_and_the_workspace_alone(broker, account):
    account.write("notes", "private")
    account.mkdir("src/other")
    top = {name for name in broker.run("plain", "ls", "-A", "/").ok().split()
           if not name.startswith("lib")}
    assert top <= {"bin", "sbin", "dev", "etc", "home", "proc", "run", "tmp", "usr", "var"}
    assert broker.run("plain", "ls", "-A", "/home").ok() == "plain"
    assert broker.run("plain", "find", account.home).ok().split() == [
        str(path) for path in (account.home, account.project.parent, account.project)]
    assert broker.run("plain", "find", "/dev", "-type", "b").ok() == ""


def test_only_the_workspace_home_and_scratch_space_are_writable(broker):
    def read_only(*paths):
        script = "import os, sys; print(*(os.statvfs(p).f_flag & 1 for p in sys.argv[1:]))"
        return set(broker.run("plain", "python3", "-c", script, *paths).ok().split())

    assert read_only("/", "/usr", "/etc", "/etc/passwd", "/proc/sys", "..") == {"1"}
    assert read_only(".", "/home/plain", "/tmp", "/dev/shm") == {"0"}


@pytest.fixture
def etc(host, cleanup):
    """A directory in the session's private /etc."""
    directory = pathlib.Path("/etc/example")
    directory.mkdir()
    cleanup.callback(shutil.rmtree, directory)
    return directory


def replace(path, text, mode):
    draft = path.with_suffix(".new")
    draft.touch(mode)
    draft.write_text(text)
    draft.rename(path)


@pytest.mark.isolated
def test_a_worker_reads_of_etc_only_what_any_user_may(etc, broker):
    (etc / "closed").mkdir(0o700)
    for name, mode in (("public", 0o644), ("private", 0o600), ("group", 0o640),
                       ("closed/file", 0o644)):
        replace(etc / name, f"{name}\n", mode)
    script = f"cd {etc}; cat public private group closed/file /etc/shadow || true"
    assert broker.sh("plain", script).ok() == "public"


@pytest.mark.isolated
def test_that_holds_after_the_host_replaces_or_adds_a_file(etc, broker, account):
    secret = canary()
    replace(etc / "private", "old", 0o600)
    replace(etc / "public", "public\n", 0o644)
    script = f"cat {etc}/private {etc}/added {etc}/public || true"
    running = broker.start("plain", f"echo ready; cat; {script}")
    for name in ("private", "added"):
        replace(etc / name, secret, 0o600)
    running.stdin.close()
    assert running.output.rest() == "public\n"
    assert broker.sh("plain", script).ok() == "public"
    assert (secret in account.sh(script).out) == (account.user.uid == 0)


@pytest.mark.isolated
def test_the_system_policy_directory_is_covered(broker, account, cleanup):
    os.mkdir("/etc/spawnd")
    cleanup.callback(shutil.rmtree, "/etc/spawnd")
    replace(pathlib.Path("/etc/spawnd/work.env"), "visible", 0o644)
    assert account.run("cat", "/etc/spawnd/work.env").ok() == "visible"
    broker.run("plain", "cat", "/etc/spawnd/work.env").failed(1)


def test_only_host_networking_reaches_the_hosts_loopback(serve):
    broker = serve('[profiles.host]\nnetwork.mode = "host"')
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f"import socket; socket.create_connection({server.getsockname()})"
        broker.run("host", "python3", "-c", script).ok()
        broker.run("plain", "python3", "-c", script).failed(1, "refused")
    broker.run("host", "getent", "hosts", "localhost").ok()


def test_without_a_network_there_is_a_working_loopback_of_its_own(broker):
    assert broker.run("plain", "python3", "-c", """if True:
        import socket
        server = socket.create_server(("localhost", 0))
        socket.create_connection(server.getsockname())
        print(*(name for _, name in socket.if_nameindex()))
    """).ok().split()[0] == "lo"


@pytest.fixture
def syscalls(account):
    """Builds subjects/syscalls.c, and returns a function that parses its report."""
    account.run("gcc", "-o", "syscalls", account.host.subjects / "syscalls.c").ok()
    return lambda result: dict(map(str.split, result.ok().splitlines()))


def test_the_filter_returns_errors_and_does_not_kill(broker, account, syscalls):
    assert syscalls(broker.run("plain", "./syscalls")) == {
        "getpriority": "ok", "inet": "ok", "packet": "EAFNOSUPPORT",
        **dict.fromkeys(["clone3", "io_uring_setup"], "ENOSYS"),
        **dict.fromkeys(["keyctl", "bpf", "perf_event_open", "mount", "tiocsti", "unshare",
                         "ptrace"], "EPERM")}
    outside = syscalls(account.run("./syscalls"))
    assert [outside[name] for name in ("clone3", "tiocsti", "unshare", "ptrace")] == [
        "EINVAL", "EBADF", "ok", "ESRCH"]


def test_a_profile_changes_the_filter_for_itself_alone(serve, syscalls):
    broker = serve("""[profiles.p]
        extends = "plain"
        syscalls = { allow = ["@debug"], deny = ["getpriority"] }""")
    changed, default = (syscalls(broker.run(name, "./syscalls")) for name in ("p", "plain"))
    assert {name: result for name, result in changed.items() if result != default[name]} == {
        "ptrace": "ESRCH", "getpriority": "EPERM"}
    broker.run("p", "strace", "-o", "/dev/null", "true").ok()


def test_nested_sandboxes_need_the_group_and_a_user_other_than_root(serve, account):
    account.write(account.project / ".env", "hidden")
    broker = serve("""[profiles.p]
        extends = "plain"
        workspace.hide = [".env"]
        syscalls.allow = ["@nested"]""")
    argv = "bwrap --unshare-all --ro-bind / / --proc /proc cat .env".split()
    broker.run("plain", *argv).failed(1, "namespace")
    if account.user.uid == 0:
        broker.assert_refuses("p", "CANNOT_ENFORCE", "@nested")
    else:
        assert broker.run("p", *argv).ok() == ""
