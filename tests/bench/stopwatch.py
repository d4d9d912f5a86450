"""The broker that is timed, its rival, and spawn_bench, which times them."""

import collections
import pathlib

from figures import Samples
from harness.account import Account
from harness.broker import Broker
from harness.processes import descendants
from harness.waiting import wait_for

Rows = dict[str, list]  # By name, in the form that spawn_bench takes.

PAUSE_MS = 20
PROFILE = """
[profiles.{name}]
workspace.roots = ["~/src"]
env = {{ files = ["{name}.env"], allow = ["TOKEN"], require = ["TOKEN"] }}
"""
CLIENT = ["client", "bench", "/bin/true"]


def is_trial(rounds: int) -> bool:
    """So few rounds only show that a table works, so it may be small."""
    return rounds < 10


def warm_up(rounds: int) -> int:
    """Enough for the broker to start preparing sandboxes."""
    return 1 if is_trial(rounds) else 8


def bubblewrap(account):
    """The namespaces and mounts of a worker, with no system-call filter."""
    argv = ["/usr/bin/bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--clearenv",
            "--ro-bind", "/usr", "/usr", "--ro-bind", "/etc", "/etc"]
    for link in pathlib.Path("/").glob("*"):
        if link.is_symlink() and link.name.startswith(("bin", "sbin", "lib")):
            argv += ["--symlink", link.readlink(), link]
    return [*argv, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp",
            "--bind", account.mkdir("bubblewrap"), "/home/bench",
            "--bind", account.project, account.project, "--chdir", account.project]


def serve(account: Account, more_policy: str = "", env: dict | None = None) -> Broker:
    account.init_repository()
    account.write_token("bench.env")
    account.write_policy(PROFILE.format(name="bench") + more_policy)
    return Broker(account, env=env)


def unprepared_row(account: Account, name: str, count: int) -> list:
    """For `count` rounds, each in a copy of the project that no broker has seen."""
    parent = account.mkdir(f"src/{name}")
    account.sh(f"for n in $(seq 0 {count - 1}); do cp -r . {parent}/$n; done", timeout=None)
    return [f"dir={parent}/{{}}", *CLIENT]


def settled(broker: Broker, sandboxes: int = 0) -> list[int]:
    """The broker's descendants, once they are its launcher and `sandboxes` inits and workers."""
    def exactly_those():
        pids = descendants(broker.process.pid)
        return len(pids) == 1 + 2 * sandboxes and pids
    return wait_for(exactly_those, f"the broker to have {sandboxes} sandboxes")


def spawn_bench(broker: Broker, rows: Rows, rounds: int, *options: str) -> list:
    return [broker.account.host.subjects / "spawn_bench", *options, broker.socket, str(rounds),
            *[word for row in rows.values() for word in (";", *row)][1:]]


def sample(broker: Broker, rows: Rows, rounds: int, *options: str,
           env: dict | None = None) -> dict[str, Samples]:
    """Returns the samples by unit."""
    argv = spawn_bench(broker, rows, rounds, "--samples", *options)
    output = broker.account.run(*argv, timeout=None, env=env).ok()
    units: dict[str, Samples] = collections.defaultdict(lambda: {name: [] for name in rows})
    for index, unit, value in map(str.split, output.splitlines()):
        units[unit][list(rows)[int(index)]].append(float(value))
    return units


def measure(broker: Broker, rows: Rows, rounds: int, pause_ms: int = 0,
            env: dict | None = None) -> Samples:
    """Returns each row's times in milliseconds."""
    return sample(broker, rows, rounds, f"--pause={pause_ms}", f"--warm-up={warm_up(rounds)}",
                  env=env)["ms"]
