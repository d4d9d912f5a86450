"""The other ways to run a command, each against its bare counterpart, with no pause between."""

import json
import math
import shutil

from figures import report, report_ratio, report_target
from harness import tarball, wheel
from harness.account import Account
from harness.engine import Engine
from harness.remote import Remote
from harness.waiting import wait_for
from stopwatch import bubblewrap, measure, serve

NAMED_TARGET = 2  # Times posix_spawn.
BACKEND_TARGET = 1.3  # Times the bare tool.


def named_table(account: Account, rounds: int) -> None:
    rows = {"posix_spawn": ["exec", "/bin/true"], "named sandbox": ["named", "bench", "/bin/true"]}
    medians = report(measure(serve(account), rows, rounds), "posix_spawn")
    report_ratio(medians, "named sandbox", NAMED_TARGET, "posix_spawn")


def python_table(account: Account, rounds: int) -> None:
    serve(account)
    output = account.run("/usr/bin/python3", "-B", account.host.subjects / "python_bench.py",
                         str(rounds), *bubblewrap(account), timeout=None,
                         env={"PYTHONPATH": wheel.installed(account.host)}).ok()
    medians = report(json.loads(output), "Python bwrap")
    report_target("spawnd.run is faster than subprocess.run of bubblewrap",
                  medians["spawnd.run"] < medians["Python bwrap"])


def typescript_table(account: Account, rounds: int) -> None:
    broker = serve(account)
    output = account.run("node", account.host.subjects / "typescript_bench.mjs",
                         tarball.installed(account.host), str(rounds), *bubblewrap(account),
                         timeout=None, env={"SPAWND_SOCKET": broker.socket}).ok()
    medians = report(json.loads(output), "Node bwrap")
    report_target("spawnd's execFile is faster than child_process's of bubblewrap",
                  medians["spawnd execFile"] < medians["Node bwrap"])


def ssh_table(account: Account, rounds: int) -> None:
    remote = Remote(account)
    broker = serve(account, f"[profiles.remote]\nbackend = {remote.backend}\n"
                   'env = { files = ["bench.env"], allow = ["TOKEN"], require = ["TOKEN"] }')
    control = account.runtime / "bare-ssh"
    ssh = [shutil.which("ssh"), "-S", control, *remote.ssh_argv[1:]]
    account.start(ssh[0], "-M", "-N", *ssh[1:])
    wait_for(control.exists, "the bare connection")
    rows = {"bare ssh": ["exec", *ssh, "/bin/true"],
            "ssh backend": ["client", "remote", "/bin/true"]}
    medians = report(measure(broker, rows, math.ceil(rounds / 5)), "bare ssh")
    report_ratio(medians, "ssh backend", BACKEND_TARGET, "bare ssh")


def container_table(account: Account, rounds: int) -> None:
    engine = Engine(account)
    broker = serve(account, f"backend = {engine.backend}", engine.env)
    podman = ["exec", shutil.which("podman")]
    engine("run", "--detach", "--name=bare", "--network=none", engine.image, "sleep", "inf").ok()
    rows = {"podman exec": [*podman, "exec", "bare", "/bin/true"],
            "named container": ["named", "bench", "/bin/true"],
            "podman run": [*podman, "run", "--rm", "--network=none", engine.image, "/bin/true"],
            "new container": ["client", "bench", "/bin/true"]}
    medians = report(measure(broker, rows, math.ceil(rounds / 25), env=engine.env),
                     "podman exec", "podman run")
    report_ratio(medians, "named container", BACKEND_TARGET, "podman exec")
