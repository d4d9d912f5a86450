"""The latency of /bin/true through spawnd and its alternatives, and an idle broker's memory."""

from figures import Samples, megabytes, report, report_ratio, report_target
from harness.account import Account
from harness.processes import helpers
from stopwatch import (CLIENT, PAUSE_MS, bubblewrap, measure, serve, settled, unprepared_row,
                       warm_up)

# A row, and how many times another's median its own may be.
TARGETS = (("C++ client", 0.3, "bubblewrap"), ("C++ client", 2, "posix_spawn"),
           ("nothing prepared", 0.75, "bubblewrap"), ("spawnctl run", 1, "bubblewrap"),
           ("first request", 10, "bubblewrap"))
MEMORY_TARGET_MB = 30


def first_request(account):
    """A whole `spawnctl run` whose connection makes systemd's own tool execute a new broker."""
    socket = account.runtime / "activated.sock"
    return ["/usr/bin/systemd-socket-activate", "--listen", socket,
            *(f"--setenv={name}" for name in account.env), account.host.bin / "spawnd", ",",
            account.host.bin / "spawnctl", "--socket", socket, "run", "-p", "bench", "--"]


def idle_memory(broker):
    """The RSS and PSS of the broker with its launcher and helpers, once no sandbox is prepared."""
    pids = [broker.process.pid, *settled(broker), *helpers(broker.process.pid, "spawnd-rpc")]
    return megabytes(pids, "status", "VmRSS"), megabytes(pids, "smaps_rollup", "Pss")


def report_memory(memory):
    print(f"\n{'An idle broker and its helpers':32}{'RSS MB':>10}{'PSS MB':>12}")
    for name, (rss, pss) in memory.items():
        print(f"{'after ' + name:32}{rss:10.1f}{'needs root' if pss is None else f'{pss:.1f}':>12}")
    report_target(f"their RSS is under {MEMORY_TARGET_MB} MB",
                  all(rss < MEMORY_TARGET_MB for rss, _ in memory.values()))


def local_table(account: Account, rounds: int) -> Samples:
    broker = serve(account)
    rows = {
        "posix_spawn": ["exec", "/bin/true"],
        "bubblewrap": ["exec", *bubblewrap(account), "/bin/true"],
        "C++ client": CLIENT,
        "nothing prepared": unprepared_row(account, "unseen", warm_up(rounds) + rounds),
        "spawnctl run": ["exec", account.host.bin / "spawnctl",
                         *broker.run_argv("bench", "/bin/true")[1:]],
        "first request": ["activate", *first_request(account), "/bin/true"],
    }
    broker.run("bench", "/bin/true").ok()
    memory = {"one request": idle_memory(broker)}
    times = measure(broker, rows, rounds, PAUSE_MS)
    medians = report(times, "posix_spawn", "bubblewrap",
                     title=f"{rounds} rounds, {PAUSE_MS} ms apart")
    for target in TARGETS:
        report_ratio(medians, *target)
    memory["every round"] = idle_memory(broker)
    report_memory(memory)
    return times
