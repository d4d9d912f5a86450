"""A podman that leaves the machine alone, and the broker's image, made with no registry.

It runs in mount, network and pid namespaces of its own, so its mounts and processes end with them.
"""

import fcntl
import os
import pathlib
import shutil
import subprocess
import tempfile

from .account import Result
from .host import CHECKOUT
from .waiting import PATIENCE

DEPLOY = CHECKOUT / "deploy/kubernetes"
CACHE = CHECKOUT / "build/sidecar"
IMAGE = "spawnd:local"
# Opened on import, before the session leaves for a network from which no mirror can be reached.
MACHINE = {kind: os.open(f"/proc/self/ns/{name}", os.O_RDONLY)
           for kind, name in (("mount", "mnt"), ("net", "net"))}

CONTAINERS_CONF = """
[containers]
netns = "none"
default_sysctls = []
default_ulimits = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
runtime = "crun"
hooks_dir = ["{0}/hooks"]
tmp_dir = "{0}/libpod"
image_copy_tmp_dir = "{0}/tmp"
[network]
network_config_dir = "{0}/networks"
"""

STORAGE_CONF = """
[storage]
driver = "overlay"
graphroot = "{0}/storage"
runroot = "{0}/run"
[storage.options]
additionalimagestores = {1}
"""

# Covers each place that podman writes to whatever it is told: its locks, its caches and the
# cgroups. The ids for `hostUsers: false` can come only from /etc.
ISOLATE = """
set -e
for place in /run /dev/shm /var/lib /var/cache /sys/fs/cgroup; do mount -t tmpfs none $place; done
mount -t overlay -o "lowerdir=$PWD/etc:/etc" none /etc
echo ready
read -r _ || true  # As process 1, it takes all the others with it when its input closes.
"""

# In memory, because dpkg syncs every file.
BOOTSTRAP = """
set -e
mount -t tmpfs -o mode=755 none "$1"
debootstrap --variant=minbase --include="$2" bookworm "$1"
cd "$1"
: >etc/apt/sources.list
rm -rf usr/share/doc/* usr/share/locale/* var/cache/apt/archives/*.deb var/lib/apt/lists/*
tar -cf "$3" --one-file-system --exclude='./dev/*' .
"""


def run(*command, timeout=PATIENCE, **options):
    done = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True,
                          text=True, errors="replace", timeout=timeout, **options)
    return Result(done.returncode, done.stdout, done.stderr)


def run_on_machine(*command):
    enter = [f"--{kind}=/proc/{os.getpid()}/fd/{fd}" for kind, fd in MACHINE.items()]
    return run("nsenter", *enter, *command, timeout=24 * PATIENCE)


def dependencies(package):
    """By their real names, because debootstrap knows no virtual packages."""
    def names(field):
        return {entry.split()[0] for entry in field.split(",") if entry.strip()}
    wanted = names(run("dpkg-deb", "--field", package, "Depends").ok())
    known = run("dpkg-query", "--show", "--showformat=${Package},${Provides}\n").ok().splitlines()
    return sorted({line.split(",")[0] for line in known if names(line) & wanted})


def base_archive(package):
    """Debian with what `package` depends on, so that the image builds with no network."""
    names = ",".join(dependencies(package))
    archive, contents = CACHE / "base.tar", CACHE / "base.packages"
    if not contents.exists() or contents.read_text() != names:
        contents.unlink(missing_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            run_on_machine("unshare", "--mount", "sh", "-c", BOOTSTRAP, "sh", scratch, names,
                           archive).ok()
        contents.write_text(names)
    return archive


class Podman:
    def __init__(self, cleanup, images=None):
        """`images` is another Podman, whose images this one can run."""
        self.home = pathlib.Path(tempfile.mkdtemp(prefix="spawnd-pod-", dir="/var/tmp"))
        cleanup.callback(shutil.rmtree, self.home)
        self.home.chmod(0o711)
        for name in ("context", "etc", "hooks", "tmp"):
            (self.home / name).mkdir()
        for name in ("subuid", "subgid"):
            (self.home / "etc" / name).write_text("containers:1000000:1000000\n")
        (self.home / "containers.conf").write_text(CONTAINERS_CONF.format(self.home))
        stores = [f"{images.home}/storage"] if images else []
        (self.home / "storage.conf").write_text(STORAGE_CONF.format(self.home, stores))
        self._holder = cleanup.enter_context(subprocess.Popen(
            ["unshare", "--mount", "--net", "--pid", "--kill-child", "--mount-proc",
             "sh", "-c", ISOLATE], cwd=self.home, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert self._holder.stdout.readline() == b"ready\n"

    def __call__(self, *arguments):
        # `kube play` fails with cgroups = "disabled", so it is crun that is told to make none.
        spaces = f"/proc/{self._holder.pid}/ns"
        return run("nsenter", f"--mount={spaces}/mnt", f"--net={spaces}/net",
                   f"--pid={spaces}/pid_for_children", "podman",
                   "--runtime-flag=cgroup-manager=disabled", *arguments, timeout=4 * PATIENCE,
                   env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": self.home,
                        "TMPDIR": self.home / "tmp",
                        "CONTAINERS_CONF": self.home / "containers.conf",
                        "CONTAINERS_STORAGE_CONF": self.home / "storage.conf"})

    def build_image(self):
        CACHE.mkdir(parents=True, exist_ok=True)
        with open(CACHE / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            package = run_on_machine(CHECKOUT / "deploy/build-deb.sh").ok().splitlines()[-1]
            package = shutil.copy(CHECKOUT / package, self.home / "context")
            self("import", base_archive(package), "base:local").ok()
        self("build", "--pull=never", "--isolation=chroot", "--layers=false", "--tag", IMAGE,
             "--build-arg=BASE=base:local", "--file", DEPLOY / "Containerfile",
             self.home / "context").ok()
