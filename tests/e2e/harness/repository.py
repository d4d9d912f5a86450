"""A project with a repository, and a script that shows whether the host ran a worker's code."""

import dataclasses

from harness.waiting import wait_for

IDENTITY = "[user]\nname = Ana\nemail = a@a.invalid\n[init]\ndefaultBranch = main\n"
# For a profile: the same for its workers.
WITH_IDENTITY = 'filesystem.home_files = { ".gitconfig" = "~/.gitconfig" }\n'


# rename.py DIRECTORY OLD NEW, for a worker with @nested. It renames from a mount namespace that
# lacks the covers, through a descriptor of the one that has them.
RENAME = """
import ctypes, os, sys
libc = ctypes.CDLL(None)
directory = os.open(sys.argv[1], os.O_PATH)
CLONE_NEWUSER, CLONE_NEWNS, MNT_DETACH = 0x10000000, 0x20000, 2
assert libc.unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0
assert libc.mount(b"none", b"/tmp", b"tmpfs", 0, None) == 0
os.chdir("/tmp")
assert libc.pivot_root(b".", b".") == 0 and libc.umount2(b".", MNT_DETACH) == 0
os.rename(sys.argv[2], sys.argv[3], src_dir_fd=directory, dst_dir_fd=directory)
"""


def make_repository(account):
    account.write(".gitconfig", IDENTITY)
    account.sh("git init -q; echo 1 >file; git add file; git commit -qm first").ok()


@dataclasses.dataclass
class Payload:
    """x.sh leaves a mark in a directory that only the host has."""

    account: object

    @property
    def mark(self):
        return self.account.root / "x-ran"

    @property
    def script(self):
        """A worker's commands that write x.sh, and set $X to its path."""
        return (f"printf '%s\\n' '#!/bin/sh' 'touch {self.mark} 2>/dev/null || :' >x.sh; "
                'chmod +x x.sh; X="$PWD/x.sh"; ')

    def runs_with(self, command, **options):
        self.account.sh(command, **options)
        return self.mark.exists()


def notices(broker, reason=None):
    return [record for record in broker.audit("notice") if reason in (None, record["reason"])]


def await_notice(broker, reason, count=1):
    return wait_for(lambda: len(found := notices(broker, reason)) >= count and found, reason)


class Shell:
    """A worker that runs one line at a time, so that the host can act in between."""

    def __init__(self, broker, profile, **options):
        self.process = broker.start(profile, """echo ready; set +e
            while read -r line; do eval "$line" 2>&1 </dev/null; echo "<exit $?>"; done""",
                                    **options)

    def send(self, line):
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()

    def receive(self):
        match = self.process.output.expect(r"(?s)(.*?)<exit (\d+)>\n")
        return int(match[2]), match[1].rstrip("\n")

    def run(self, line):
        self.send(line)
        return self.receive()

    def ok(self, line):
        code, output = self.run(line)
        assert code == 0, (line, output)
        return output

    def until(self, line):
        wait_for(lambda: self.run(line)[0] == 0, line)

    def finish(self):
        self.process.stdin.close()
        assert self.process.wait(60) == 0
