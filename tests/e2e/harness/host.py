"""The machine as the tests see it.

As root, the session moves to mount and network namespaces of its own, with a private /etc and
/run. Users, files and ports that the tests make there never show on the real machine.
"""

import ctypes
import dataclasses
import os
import pathlib
import pwd
import shutil
import stat
import subprocess
import tempfile

SUBJECTS = pathlib.Path(__file__).resolve().parents[1] / "subjects"
CHECKOUT = SUBJECTS.parents[2]
CLONE_NEWNS = 0x00020000
CLONE_NEWNET = 0x40000000


@dataclasses.dataclass(frozen=True)
class User:
    name: str
    uid: int
    gid: int
    groups: tuple = ()


ROOT = User("root", 0, 0)
ANA = User("ana", 61001, 61001)
BEN = User("ben", 61002, 61002)
BUILDER = User("builder", 61003, 61003)
# A group that the files list nobody in, so only the kernel can say who has it.
AGENTS = 61010
SYSTEM_USERS = (User("sshd", 61000, 61000), User("nobody", 65534, 65534))


def programs_in(directory):
    return [path for name in ("spawnctl", "spawnd", "spawnd-*") for path in directory.glob(name)]


class Host:
    def __init__(self, programs, test_programs=None):
        # Not in /tmp, which a sandbox replaces, and short enough for the paths of sockets.
        self.scratch = pathlib.Path(tempfile.mkdtemp(prefix="spawnd-", dir="/var/tmp"))
        self.scratch.chmod(0o755)
        self.isolated = os.geteuid() == 0
        self.bin = self._publish_programs(programs)
        helpers = programs_in(self.bin.parent / "libexec/spawnd")
        self.programs = {path.name: path for path in (*helpers, *programs_in(self.bin))}
        self.subjects = shutil.copytree(SUBJECTS, self.scratch / "subjects")
        for name in ("client_driver", "spawn_bench") if test_programs else ():
            shutil.copy(test_programs / name, self.subjects)
        subprocess.run(["chmod", "-R", "a+rX", self.scratch], check=True)
        if self.isolated:
            self._isolate()
            self.user = ANA
        else:
            self.user = User(pwd.getpwuid(os.geteuid()).pw_name, os.geteuid(), os.getegid())

    def subject(self, name, *arguments):
        """A command that runs a script of subjects/, also where its file cannot be seen."""
        return ["python3", "-c", (SUBJECTS / name).read_text(), *map(str, arguments)]

    def close(self):
        if self.isolated:
            subprocess.run(["umount", "--lazy", "/etc"], check=True)
        remove_tree(self.scratch)

    def _publish_programs(self, programs):
        """Installed programs run in place. Others may be unreadable to the made-up users."""
        if programs.is_relative_to("/usr"):
            return programs
        copies = self.scratch / "bin"
        copies.mkdir()
        for path in programs_in(programs):
            shutil.copy(path, copies)
        return copies

    def _isolate(self):
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.unshare(CLONE_NEWNS | CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "cannot make mount and network namespaces")
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        etc = shutil.copytree("/etc", self.scratch / "etc", symlinks=True, ignore=_not_public)
        self._write_accounts(etc)
        subprocess.run(["mount", "--bind", etc, "/etc"], check=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "run", "/run"], check=True)
        os.mkdir("/run/sshd", 0o755)

    def _write_accounts(self, etc):
        users = (ROOT, ANA, BEN, BUILDER, *SYSTEM_USERS)
        empty_home = self.scratch / "empty"
        empty_home.mkdir()
        for name, mode, line in (
            ("passwd", 0o644, lambda u: f"{u.name}:x:{u.uid}:{u.gid}::{empty_home}:/bin/sh\n"),
            ("group", 0o644, lambda u: f"{u.name}:x:{u.gid}:\n"),
            ("shadow", 0o600, lambda u: f"{u.name}:*:19000::::::\n"),
        ):
            (etc / name).unlink(missing_ok=True)
            (etc / name).write_text("".join(map(line, users)))
            (etc / name).chmod(mode)
        with open(etc / "group", "a") as groups:
            groups.write(f"agents:x:{AGENTS}:\n")


def _not_public(directory, names):
    """Keeps the machine's real secrets and its own spawnd policy out of the copy of /etc."""
    def public(name):
        mode = os.lstat(os.path.join(directory, name)).st_mode
        plain = stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)
        return plain and mode & stat.S_IROTH and name != "spawnd"
    return [name for name in names if not public(name)]


def remove_tree(path):
    subprocess.run(["chmod", "-R", "u+rwX", path], check=True)
    shutil.rmtree(path)
