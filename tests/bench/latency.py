"""Prints the spawn-to-exit latency of /bin/true through spawnd and its alternatives."""

import argparse
import contextlib
import io
import math
import os
import pathlib
import statistics
import sys

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / "e2e"))

from harness.account import Account  # noqa: E402
from harness.broker import Broker  # noqa: E402
from harness.host import CHECKOUT, ROOT, Host  # noqa: E402

WARM_UP_ROUNDS = 10
POLICY = """
[profiles.bench]
workspace.roots = ["~/src"]
env = { files = ["bench.env"], allow = ["TOKEN"], require = ["TOKEN"] }
"""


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


def rows_to_time(account, broker):
    """In the form that spawn_bench.cc takes."""
    spawnctl = [account.host.bin / "spawnctl", *broker.run_argv("bench")[1:]]
    return {
        "posix_spawn": ["exec", "/bin/true"],
        "bubblewrap": ["exec", *bubblewrap(account), "/bin/true"],
        "C++ client": ["client", "bench", "/bin/true"],
        "spawnctl run": ["exec", *spawnctl, "/bin/true"],
    }


def measure(account, rounds):
    """Returns each row's times in milliseconds."""
    account.init_repository()
    account.write_token("bench.env")
    account.write_policy(POLICY)
    broker = Broker(account)
    rows = rows_to_time(account, broker)
    arguments = [word for row in rows.values() for word in (";", *row)][1:]
    output = account.run(account.host.subjects / "spawn_bench", broker.socket,
                         str(WARM_UP_ROUNDS + rounds), *arguments, timeout=None).ok()
    times = {name: [] for name in rows}
    for index, nanoseconds in map(str.split, output.splitlines()[WARM_UP_ROUNDS * len(rows):]):
        times[list(rows)[int(index)]].append(int(nanoseconds) / 1e6)
    return times


def report(times):
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    print(f"{'':14}{'median ms':>10}{'p99 ms':>10}{'x posix_spawn':>15}{'x bubblewrap':>14}")
    for name, samples in times.items():
        median, p99 = medians[name], sorted(samples)[math.ceil(0.99 * len(samples)) - 1]
        print(f"{name:14}{median:10.2f}{p99:10.2f}{median / medians['posix_spawn']:15.2f}"
              f"{median / medians['bubblewrap']:14.2f}")
    met = medians["C++ client"] <= medians["bubblewrap"]
    print("Target (the C++ client's median is no more than bubblewrap's):",
          "met" if met else "missed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--as-root", action="store_true", help="run everything as root")
    parser.add_argument("--programs", type=pathlib.Path, default=CHECKOUT / "build/bin")
    parser.add_argument("--test-programs", type=pathlib.Path, default=CHECKOUT / "build/test-bin")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.as_root and os.geteuid() != 0:
        parser.error("--as-root needs root; run this with sudo")

    # The harness prints the broker's log as it cleans up.
    with contextlib.redirect_stdout(io.StringIO()), contextlib.ExitStack() as cleanup:
        host = Host(options.programs.resolve(), options.test_programs)
        cleanup.callback(host.close)
        user = ROOT if options.as_root else host.user
        times = measure(Account(host, user, cleanup), options.rounds)
    print(f"/bin/true, spawn to exit: {options.rounds} interleaved rounds, uid {user.uid}, "
          f"{len(os.sched_getaffinity(0))} CPUs, Linux {os.uname().release}")
    report(times)


if __name__ == "__main__":
    main()
