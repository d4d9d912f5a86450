"""Each system call that sets a sandbox up fails in turn, and no worker runs less confined."""

import errno
import os
import re
import shutil

import pytest

from harness import faults, processes
from harness.waiting import PATIENCE, THOROUGH, wait_for

pytestmark = [pytest.mark.isolated, pytest.mark.also("root")]

POLICY = """
[profiles.rich]
extends = "plain"
workspace = { hide = [".env", "private"], read_only = [".git/hooks"] }
filesystem = { read = ["~/docs"], write = ["~/cache"], home_files = { ".copied" = "~/docs/a" } }
network = { mode = "proxy", allow = ["api.test"] }
ssh_agent.mode = "forward"
[profiles.host]
extends = "plain"
network.mode = "host"
syscalls.deny = ["getpriority"]
"""
REQUESTS = {"rich": {"profile": "rich", "stdio": {"terminal": {"rows": 24, "columns": 80}}},
            "host": {"profile": "host", "stdio": {"extra_fds": [5]}},
            "named": {"profile": "plain", "sandbox": "box"}}
ERROR = errno.EIO  # Which no step expects.
CAUSE = f"{os.strerror(ERROR)}|did not take effect"
NEVER_FAIL = {"brk", "getegid", "geteuid", "getgid", "getpid", "gettid", "getuid", "umask"}
# The only calls that a worker may outlive, and why. Others of the same name may still be refused.
HARMLESS = {
    "close": "the descriptor is freed regardless",
    "munmap": "memory stays mapped until execve",
    "set_robust_list": "the C library's, for a kind of lock that spawnd does not use",
    "ioctl": "the C library reads a terminal's modes around setting them",
    "socket": "the proxy's port falls back to IPv4",
    "setsockopt": "the same",
    "openat2": "a home file that cannot be compared is written afresh",
}
LAUNCHERS_HARMLESS = {
    "recvmsg": "the launcher ends, and the broker starts another",
    **dict.fromkeys(["openat2", "open_tree", "mount_setattr"], "init copies /etc's public files"),
}
# With these the process has no way to say why, so the refusal says only that it ended.
SILENT = {"getrandom", "mmap", "poll", "ppoll", "read", "recvmsg", "sendmsg"}


@pytest.mark.timeout(PATIENCE * (120 if THOROUGH else 24))
@pytest.mark.long
def test_a_worker_runs_fully_confined_or_not_at_all(serve, account, host):
    for name in (".env", "private/key", ".git/hooks/pre-commit"):
        account.write(account.project / name, "text\n")
    account.write("docs/a", "copied\n")
    account.mkdir("cache")
    broker = serve(POLICY, argv=["spawnd", "--prepared", "0"])

    def launcher():
        return wait_for(lambda: processes.helpers(broker.process.pid, "spawnd-launcher"), "it")[0]

    def afresh(surveyor):
        def spawn():
            # So that each spawn has the same work to do.
            for home in account.state.glob("homes/*/*/home"):
                shutil.rmtree(home)
            return surveyor.spawn()
        return spawn

    spawners = {kind: afresh(faults.Surveyor(broker, **REQUESTS[kind])) for kind in REQUESTS}
    controls = {kind: spawn() for kind, spawn in spawners.items()}
    assert all("NoNewPrivs:\t1" in control for control in controls.values()), controls
    # In a loop, or in another kind of sandbox, the same code makes the same call again.
    trials = {}
    for kind, spawn in spawners.items():
        spawn()
        calls = faults.calls_during(host, launcher(), spawn)
        assert {"pivot_root", "capset", "execve"} <= {call.name for call in calls}
        for call in calls:
            if call.name not in NEVER_FAIL and (THOROUGH or call.name != "close"):
                place = (kind, call) if THOROUGH else (call.name, call.site)
                trials.setdefault(place, (kind, call))

    wrong, ran = [], 0
    warm = None
    for kind, call in trials.values():
        if warm != kind:
            # A guard that has been idle for a minute starts again, and would be counted first.
            warm = kind
            assert spawners[kind]() == controls[kind]
        answer, reached = faults.with_failure(host, launcher(), call, ERROR, spawners[kind])
        if isinstance(answer, str):
            if not re.search(CAUSE, answer) and call.name not in SILENT:
                wrong.append(f"{kind} {call}: the refusal hides the cause: {answer}")
            continue
        ran += 1
        if answer != controls[kind]:
            wrong.append(f"{kind} {call}: the worker differs: {set(answer) ^ set(controls[kind])}")
        elif call.name not in (HARMLESS | LAUNCHERS_HARMLESS if call.who == 0 else HARMLESS):
            wrong.append(f"{kind} {call}: {'ignored' if reached else 'never reached'}")
    print(f"of {len(trials)} failures, {ran} were harmless")
    assert not wrong, "\n".join(wrong)
    assert {kind: spawn() for kind, spawn in spawners.items()} == controls
    broker.ctl("reload").ok()  # Which ends the idle guards.
    wait_for(lambda: not processes.children(launcher()), "the sandboxes to end")
