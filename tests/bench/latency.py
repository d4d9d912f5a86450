"""Prints the latency of /bin/true through spawnd and its alternatives, and a broker's memory."""

import argparse
import contextlib
import io
import json
import math
import os
import pathlib
import shutil
import statistics
import sys

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / "e2e"))

from audit import audit_table  # noqa: E402
from figures import megabytes, report_target  # noqa: E402
from harness import wheel  # noqa: E402
from harness.account import Account  # noqa: E402
from harness.broker import Broker  # noqa: E402
from harness.engine import Engine  # noqa: E402
from harness.host import CHECKOUT, ROOT, Host  # noqa: E402
from harness.processes import descendants  # noqa: E402
from harness.remote import Remote  # noqa: E402
from harness.waiting import wait_for  # noqa: E402
from network import network_table  # noqa: E402
from review import review_table  # noqa: E402

Rows = dict[str, list]
Times = dict[str, list[float]]

NAMED_TARGET = 2  # Times posix_spawn.
BACKEND_TARGET = 1.3  # Times the bare tool.
FIRST_REQUEST_TARGET = 10  # Times bubblewrap.
MEMORY_TARGET_MB = 30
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


def first_request(account):
    """A whole `spawnctl run` whose connection makes systemd's own tool execute a new broker."""
    socket = account.runtime / "activated.sock"
    return ["/usr/bin/systemd-socket-activate", "--listen", socket,
            *(f"--setenv={name}" for name in account.env), account.host.bin / "spawnd", ",",
            account.host.bin / "spawnctl", "--socket", socket, "run", "-p", "bench", "--"]


def rows_to_time(account, broker):
    """In the form that spawn_bench.cc takes."""
    spawnctl = [account.host.bin / "spawnctl", *broker.run_argv("bench")[1:]]
    return {
        "posix_spawn": ["exec", "/bin/true"],
        "bubblewrap": ["exec", *bubblewrap(account), "/bin/true"],
        "C++ client": ["client", "bench", "/bin/true"],
        "spawnctl run": ["exec", *spawnctl, "/bin/true"],
        "first request": ["activate", *first_request(account), "/bin/true"],
    }


def idle_memory(broker):
    """The RSS and PSS of the broker with its launcher."""
    def only_the_launcher():
        pids = descendants(broker.process.pid)
        return len(pids) == 1 and pids
    pids = [broker.process.pid, *wait_for(only_the_launcher, "the broker to be idle")]
    return megabytes(pids, "status", "VmRSS"), megabytes(pids, "smaps_rollup", "Pss")


def serve(account: Account, backend: str = "", env: dict | None = None) -> Broker:
    account.init_repository()
    account.write_token("bench.env")
    account.write_policy(POLICY + backend)
    return Broker(account, env=env)


def measure(broker: Broker, rows: Rows, rounds: int, env: dict | None = None) -> Times:
    """Returns each row's times in milliseconds."""
    warm_up = 1 + min(rounds // 20, 9)
    arguments = [word for row in rows.values() for word in (";", *row)][1:]
    output = broker.account.run(broker.account.host.subjects / "spawn_bench", broker.socket,
                                str(warm_up + rounds), *arguments, timeout=None, env=env).ok()
    times: Times = {name: [] for name in rows}
    for index, nanoseconds in map(str.split, output.splitlines()[warm_up * len(rows):]):
        times[list(rows)[int(index)]].append(int(nanoseconds) / 1e6)
    return times


def report(times: Times, *baselines: str) -> dict[str, float]:
    """Prints a table, and returns the medians."""
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    print(f"\n{f'{len(times[baselines[0]])} rounds':18}{'median ms':>10}{'p99 ms':>10}"
          + "".join(f"{'x ' + name:>15}" for name in baselines))
    for name, samples in times.items():
        median, p99 = medians[name], sorted(samples)[math.ceil(0.99 * len(samples)) - 1]
        print(f"{name:18}{median:10.2f}{p99:10.2f}"
              + "".join(f"{median / medians[baseline]:15.2f}" for baseline in baselines))
    return medians


def report_ratio(medians: dict[str, float], row: str, factor: float, baseline: str) -> None:
    report_target(f"{row} is under {factor} times {baseline}",
                  medians[row] < factor * medians[baseline])


def report_memory(memory):
    print(f"\n{'An idle broker and its launcher':32}{'RSS MB':>10}{'PSS MB':>12}")
    for name, (rss, pss) in memory.items():
        print(f"{'after ' + name:32}{rss:10.1f}{'needs root' if pss is None else f'{pss:.1f}':>12}")
    report_target(f"their RSS is under {MEMORY_TARGET_MB} MB",
                  all(rss < MEMORY_TARGET_MB for rss, _ in memory.values()))


def local_table(account: Account, rounds: int) -> None:
    broker = serve(account)
    broker.run("bench", "/bin/true").ok()
    memory = {"one request": idle_memory(broker)}
    medians = report(measure(broker, rows_to_time(account, broker), rounds),
                     "posix_spawn", "bubblewrap")
    memory["every round"] = idle_memory(broker)
    report_target("the C++ client's median is no more than bubblewrap's",
                  medians["C++ client"] <= medians["bubblewrap"])
    report_target(f"the first request's median is under {FIRST_REQUEST_TARGET} times bubblewrap's",
                  medians["first request"] < FIRST_REQUEST_TARGET * medians["bubblewrap"])
    report_memory(memory)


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
    medians = report(measure(broker, rows, math.ceil(rounds / 25), engine.env),
                     "podman exec", "podman run")
    report_ratio(medians, "named container", BACKEND_TARGET, "podman exec")


TABLES = {"local": local_table, "named": named_table, "python": python_table,
          "ssh": ssh_table, "container": container_table, "network": network_table,
          "review": review_table, "audit": audit_table}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=500,
                        help="ssh gets a fifth of them, and containers one in 25")
    parser.add_argument("--only", action="append", choices=TABLES, help="repeatable")
    parser.add_argument("--as-root", action="store_true", help="run everything as root")
    parser.add_argument("--programs", type=pathlib.Path, default=CHECKOUT / "build/bin")
    parser.add_argument("--test-programs", type=pathlib.Path, default=CHECKOUT / "build/test-bin")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.as_root and os.geteuid() != 0:
        parser.error("--as-root needs root; run this with sudo")

    with contextlib.closing(Host(options.programs.resolve(), options.test_programs)) as host:
        user = ROOT if options.as_root else host.user
        print(f"/bin/true, spawn to exit, interleaved: uid {user.uid}, "
              f"{len(os.sched_getaffinity(0))} CPUs, Linux {os.uname().release}")
        for name in options.only or TABLES:
            with contextlib.ExitStack() as cleanup:
                TABLES[name](Account(host, user, cleanup), options.rounds)
                # The harness prints the broker's log as it cleans up.
                with contextlib.redirect_stdout(io.StringIO()):
                    cleanup.close()


if __name__ == "__main__":
    main()
