"""A real podman for the container backend, with an image made of this machine's programs.

Each user has one store for the session, in the scratch directory, and each test finds it with no
container in it.
"""

import atexit
import contextlib
import fcntl
import functools
import io
import os
import pathlib
import re
import resource
import shutil
import signal
import subprocess
import tarfile

from harness.processes import command_line
from harness.waiting import PATIENCE, wait_for

IMAGE = "localhost/spawnd-test:latest"
IMAGE_VARIABLE = "FROM_THE_IMAGE"
PROGRAMS = """bash sh basename cat chmod cp cut date dd dirname echo env false find git grep head
    hostname id kill ln ls mkdir mkfifo mktemp mv nohup od printenv printf pwd readlink rm rmdir sed
    seq setsid sha256sum sleep sort ssh-add ssh-keygen stat stty tac tail tee test timeout touch
    tr true tty uname wc whoami xargs yes""".split()
FILES = {
    "etc/in-container": "yes\n",
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nguest:x:405:100::/home/guest:/bin/sh\n",
    "etc/group": "root:x:0:\nusers:x:100:\n",
}

CONTAINERS_CONF = """
[containers]
default_sysctls = []
default_ulimits = ["nofile={files}:{files}", "nproc={processes}:{processes}"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
runtime = "runc"
tmp_dir = "{home}/libpod"
image_copy_tmp_dir = "{home}"
[network]
network_config_dir = "{home}/networks"
"""

STORAGE_CONF = """
[storage]
driver = "overlay"
graphroot = "{home}/storage"
rootless_storage_path = "{home}/storage"
runroot = "{home}/run"
"""


@functools.cache
def image_archive(host):
    programs = {name: path for name in PROGRAMS
                if (path := shutil.which(name, path="/usr/bin:/bin"))}
    needed = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True).stdout
    path = host.scratch / "image.tar"
    with tarfile.open(path, "w", dereference=True) as archive:
        def add(name, content="", **fields):
            entry = tarfile.TarInfo(name)
            for key, value in {"size": len(content), **fields}.items():
                setattr(entry, key, value)
            archive.addfile(entry, io.BytesIO(content.encode()))
        for name in ("etc", "root", "srv", "tmp", "usr", "usr/bin", "var", "var/tmp"):
            add(name, type=tarfile.DIRTYPE, mode=0o1777 if name.endswith("tmp") else 0o755)
        add("bin", type=tarfile.SYMTYPE, linkname="usr/bin")
        for name, content in FILES.items():
            add(name, content)
        for name, program in programs.items():
            archive.add(program, f"usr/bin/{name}")
        for library in sorted(set(re.findall(r"(/\S+) \(0x", needed))):
            archive.add(library)
    path.chmod(0o644)
    return path


@functools.cache
def _allow_rootless():
    """In the session's own /etc."""
    for name in ("subuid", "subgid"):
        path = pathlib.Path("/etc", name)
        path.unlink(missing_ok=True)
        path.write_text("ana:1000000:65536\nben:1100000:65536\n")
        path.chmod(0o644)


@functools.cache
def _tidy_cgroups_at_exit():
    """Root's podman leaves an empty cgroup in each hierarchy. The last session removes them."""
    root = pathlib.Path("/sys/fs/cgroup")
    lock = os.open(root, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_SH)

    @atexit.register
    def tidy():
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for pattern in ("libpod_parent/conmon", "libpod_parent"):
                for path in (*root.glob(pattern), *root.glob(f"*/{pattern}")):
                    with contextlib.suppress(OSError):
                        path.rmdir()


def _hard_limit(kind):
    hard = resource.getrlimit(kind)[1]
    return 16384 if hard == resource.RLIM_INFINITY else min(hard, 16384)


class Engine:
    """Make it before the broker, and give the broker its `env`."""

    image = IMAGE
    backend = f'{{ type = "container", image = "{IMAGE}" }}'

    def __init__(self, account):
        self.account = account
        self.home = account.host.scratch / f"engine-{account.user.name}"
        self.env = {"CONTAINERS_CONF": str(self.home / "containers.conf"),
                    "CONTAINERS_STORAGE_CONF": str(self.home / "storage.conf")}
        self.state_dirs = [self.home, account.runtime, account.home / ".local/share/containers"]
        if account.user.uid == 0:
            self.state_dirs.append(pathlib.Path("/run/runc"))
        account.cleanup.callback(self._finish)
        if not self.home.exists():
            self._create()

    def __call__(self, *arguments, **options):
        return self.account.run("podman", *map(str, arguments), env=self.env, cwd="/",
                                timeout=2 * PATIENCE, **options)

    def containers(self):
        """The names of all, running or not."""
        return self("ps", "--all", "--format={{.Names}}").ok().split()

    def _create(self):
        account = self.account
        account.mkdir(self.home)
        values = {"home": self.home, "files": _hard_limit(resource.RLIMIT_NOFILE),
                  "processes": _hard_limit(resource.RLIMIT_NPROC)}
        account.write(self.home / "containers.conf", CONTAINERS_CONF.format(**values))
        account.write(self.home / "storage.conf", STORAGE_CONF.format(**values))
        command = ["podman", "import", f"--change=ENV={IMAGE_VARIABLE}=1",
                   str(image_archive(account.host)), IMAGE]
        if account.user.uid == 0:
            _tidy_cgroups_at_exit()
            # Whatever it is told, root's podman notes each imported layer in /var/lib.
            command = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs none /var/lib; "$@"',
                       "sh", *command]
        elif account.host.isolated:
            _allow_rootless()
        account.run(*command, env=self.env, timeout=2 * PATIENCE).ok()

    def _still_working(self):
        """Whether a conmon or the podman that it runs at a container's end is left."""
        store = str(self.home / "storage")
        return any(store in command_line(pid) for pid in os.listdir("/proc") if pid.isdigit())

    def _finish(self):
        self("rm", "--all", "--force", "--time=0")
        # A late one would put this test's runtime directory in the next test's database.
        wait_for(lambda: not self._still_working(), "podman's clean-up")
        # A rootless podman keeps its user namespace in a process.
        pause = self.home / "libpod/pause.pid"
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            os.kill(int(pause.read_text()), signal.SIGKILL)
        pause.unlink(missing_ok=True)
        subprocess.run(["umount", "--lazy", self.home / "storage/overlay"], capture_output=True)
        # Its database names this test's runtime directory.
        shutil.rmtree(self.home / "storage/libpod", ignore_errors=True)
