"""`spawnctl audit query` on a log and on one ten times as long: its time and its peak memory."""

import pathlib
import time
from collections.abc import Iterator

from figures import report_target
from harness.account import Account
from harness.logs import compact, write_log
from harness.waiting import PATIENCE

TIME_TARGET = 12  # Times the shorter log's.
MEMORY_TARGET = 1.2  # The same.
FILES = 10


def records(file: int, count: int) -> Iterator[tuple[str, str]]:
    """Spawns and their exits. One in ten has the secret that is looked for."""
    common = {"host": "build-1", "caller": {"uid": 1000, "user": "ana"}, "profile": "work",
              "policy": "5" * 64, "spawn_id": "%016x"}
    spawn = compact(event="spawn", **common, backend="local", target="", uid=1000,
                    argv=["git", "status"], cwd="/src/app", workspace="/src/app",
                    secrets=[{"name": "TOKEN", "id": "token-%d"}], labels={"task": "review"})
    end = compact(event="exit", **common, cause="finished", exit_code=0, wall_ms=5, cpu_ms=2)
    for number in range(file * count, file * count + count // 2):
        yield "12:00:00.000000", spawn % (number, number % 10)
        yield "12:00:00.000000", end % number


def query(account: Account, directory: pathlib.Path, count: int) -> tuple[float, float]:
    """Seconds and megabytes. Python's own size would count in the peak of a child of its own."""
    start = time.monotonic()
    result = account.sh(f"/usr/bin/time -f %M spawnctl audit query --secret token-0 {directory}"
                        " | wc -l", timeout=20 * PATIENCE)
    assert int(result.ok()) == 1 + count // 10, result
    return time.monotonic() - start, int(result.err) * 1024 / 1e6


def audit_table(account: Account, rounds: int) -> None:
    print(f"\n{'audit query':24}{'seconds':>10}{'peak MB':>10}")
    rows = []
    for count in (200 * rounds, 2000 * rounds):
        directory = account.home / f"log-{count}"
        write_log(account, directory, ((f"2026-01-{1 + file:02}", records(file, count // FILES))
                                       for file in range(FILES)))
        rows.append(min(query(account, directory, count) for _ in range(2)))
        print(f"{f'{count} records':24}{rows[-1][0]:10.2f}{rows[-1][1]:10.1f}")
    (short_time, short_peak), (long_time, long_peak) = rows
    report_target(f"ten times the records take at most {TIME_TARGET} times as long",
                  long_time <= TIME_TARGET * short_time)
    report_target(f"and at most {MEMORY_TARGET} times the memory",
                  long_peak <= MEMORY_TARGET * short_peak)
