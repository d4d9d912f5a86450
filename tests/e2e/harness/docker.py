"""Root's Docker daemon, from .cache/docker, which leaves the machine alone.

It has mount, network and pid namespaces of its own, so its mounts and processes end with them.
"""

import contextlib
import os
import pathlib
import shutil
import subprocess

from harness.engine import IMAGE, IMAGE_VARIABLE, image_archive
from harness.host import CHECKOUT
from harness.waiting import PATIENCE, wait_for

UNPACKED = CHECKOUT / ".cache/docker"

# Covers each place that the daemon writes to whatever it is told. The checkout may lie in one.
ISOLATE = """
set -e
mount --bind "$1" programs
shift
for place in /run /opt /var/lib; do mount -t tmpfs none $place; done
mount -t tmpfs none data
mount -t overlay -o "lowerdir=$PWD/etc:/etc" none /etc
mount -t tmpfs none /etc/docker
"$@" &
read -r _ || true  # As process 1, it takes all the others with it when its input closes.
"""


class Docker:
    """Like an Engine: give the broker its `env`. The session's user may use its socket."""

    image = IMAGE

    def __init__(self, host, cleanup):
        assert host.isolated and UNPACKED.exists(), "run tests/docker/run.sh"
        self.home = host.scratch / "docker"
        for name in ("data", "etc/docker", "programs"):
            (self.home / name).mkdir(parents=True)
        self.client = shutil.copy(UNPACKED / "usr/bin/docker", self.home)
        self.backend = f'{{ type = "container", image = "{IMAGE}", engine = "{self.client}" }}'
        self.env = {"DOCKER_HOST": f"unix://{self.home}/socket"}
        # Relative, so that the containers stay within this process's own limits.
        self._cgroup = host.scratch.name
        cleanup.callback(self._remove_cgroups)
        (self.home / "daemon.json").write_text("{}")
        log = cleanup.enter_context(open(self.home / "log", "a"))
        programs = self.home / "programs/usr"
        self._holder = cleanup.enter_context(subprocess.Popen(
            ["unshare", "--mount", "--net", "--pid", "--kill-child", "--mount-proc",
             "sh", "-c", ISOLATE, "sh", UNPACKED,
             "dockerd", f"--host={self.env['DOCKER_HOST']}", f"--group={host.user.name}",
             f"--config-file={self.home}/daemon.json", f"--data-root={self.home}/data",
             "--storage-driver=overlay2", "--bridge=none", "--iptables=false", "--ip-forward=false",
             "--exec-opt=native.cgroupdriver=cgroupfs", f"--cgroup-parent={self._cgroup}"],
            env={"PATH": f"{programs}/sbin:{programs}/bin:/usr/sbin:/usr/bin"}, cwd=self.home,
            stdin=subprocess.PIPE, stdout=log, stderr=log))
        try:
            wait_for(lambda: self._run("version").returncode == 0, "dockerd")
        finally:
            print(f"dockerd's log:\n{(self.home / 'log').read_text()}")
        self("import", f"--change=ENV {IMAGE_VARIABLE}=1", image_archive(host), IMAGE)

    def __call__(self, *arguments):
        done = self._run(*arguments)
        assert done.returncode == 0, done
        return done.stdout

    def containers(self):
        """The names of all, running or not."""
        return self("ps", "--all", "--format={{.Names}}").split()

    def _run(self, *arguments):
        return subprocess.run([self.client, *arguments], env={**self.env, "HOME": self.home},
                              stdin=subprocess.DEVNULL, capture_output=True, text=True,
                              timeout=2 * PATIENCE)

    def _remove_cgroups(self):
        for directory, _, _ in os.walk("/sys/fs/cgroup", topdown=False):
            if self._cgroup in pathlib.Path(directory).parts:
                with contextlib.suppress(FileNotFoundError):
                    os.rmdir(directory)
