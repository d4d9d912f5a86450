"""The system unit serves everyone, and neither unit gets in a worker's way."""

import pathlib
import re
import socket

from harness.account import canary

POLICY = """
[profiles.debug]
extends = "plain"
syscalls.allow = ["@debug"]
[profiles.nested]
extends = "plain"
syscalls.allow = ["@nested"]
[profiles.parent]
extends = "plain"
may_spawn = ["plain"]
"""

# Writes machine code and runs it, as a JIT compiler does: getpid, through the 32-bit ABI.
FOREIGN_CALL = """
import ctypes, mmap
code = mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
code.write(bytes.fromhex("b814000000 cd80 c3"))
print(ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(code)))())
"""


def test_the_system_broker_serves_both_users(system, ana, ben, cleanup):
    token = system.owner.write(system.config / "token", canary()).read_text()
    system.write_policy('[profiles.p]\nextends = "plain"\nsecrets.TOKEN.file = "token"')
    system.systemctl("enable", "--now", "spawnd.socket").ok()
    cleanup.callback(system.systemctl, "disable", "spawnd.socket")
    assert system.socket.stat().st_mode & 0o777 == 0o666
    for login in (ana, ben):
        output = login.sh("spawnctl run -p p -- sh -c 'id -un; echo $TOKEN; touch new ~/new'").ok()
        assert output.split() == [login.user.name, token]
        assert (login.project / "new").stat().st_uid == login.user.uid
        login.run("cat", system.config / "token").failed(1, "denied")
    assert [r["caller"]["uid"] for r in system.audit("spawn")] == [ana.user.uid, ben.user.uid]

    system.start("plain")
    assert len(system.spawn_ids()) == 1 and system.called_by(ben).spawn_ids() == []
    status = pathlib.Path(f"/proc/{system.pid()}/status").read_text()
    fields = dict(re.findall(r"(\w+):\t(.*)", status))
    assert int(fields["CapPrm"], 16) == int(fields["CapBnd"], 16) == 0b11000001
    assert (fields["NoNewPrivs"], fields["Seccomp"]) == ("1", "2")


def test_the_system_broker_runs_a_worker_as_another_user(system):
    system.serve('[profiles.p]\nrun_as = "ben"\nlimits.processes = 10')
    assert system.run("p", "id", "-un").ok() == "ben"


def test_everyday_work(unit, ana):
    ana.init_repository()
    unit.serve(POLICY)
    assert unit.sh("plain", """echo text >file; git add file; git commit -qm second
        mkdir shared; chmod g+s shared; ip link show lo >/dev/null
        git log -1 --format=%s; umask; ulimit -n""").ok().split() == ["second", "0022", "1024"]
    assert unit.sh("parent", "spawnctl run -p plain printenv SPAWND_PROFILE").ok() == "plain"
    unit.start_on_terminal("plain", "tty").expect("/dev/pts/")


def test_compiled_code_debuggers_and_nested_sandboxes(unit, ana):
    unit.serve(POLICY)
    assert int(ana.run("python3", "-c", FOREIGN_CALL).ok()) > 0
    assert unit.run("plain", "python3", "-c", FOREIGN_CALL).ok() == "-38"
    assert "execve" in unit.sh("debug", "setarch -R strace -o trace true; cat trace").ok()
    bwrap = "bwrap --unshare-all --hostname inner --ro-bind / / --proc /proc uname -n".split()
    assert unit.run("nested", *bwrap).ok() == "inner"
    unit.run("plain", *bwrap).failed(1, "namespace")


def test_a_worker_writes_wherever_the_policy_grants(unit, ana, cleanup):
    places = [ana.mkdir(f"{top}/granted") for top in ("/usr/local", "/srv", "/var/tmp", ana.home)]
    for place in places:
        cleanup.callback(ana.run, "rm", "-f", place / "new")
    unit.serve(f"[profiles.p]\nfilesystem.write = {list(map(str, places))}")
    unit.run("p", "touch", *(place / "new" for place in places)).ok()
    assert all((place / "new").exists() for place in places)


def test_a_worker_reaches_the_hosts_network_if_the_policy_says_so(unit, cleanup):
    server = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    connect = f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
    unit.serve('[profiles.p]\nnetwork.mode = "host"').run("p", "bash", "-c", connect).ok()
    unit.run("plain", "bash", "-c", connect).failed(1, "refused")
