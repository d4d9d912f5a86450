"""`spawnctl audit query` on a log and on one ten times as long: its time and its peak memory."""

import pathlib
from collections.abc import Iterator

from figures import processor_seconds, report_target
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


def query(account: Account, directory: pathlib.Path, flags: str, found: int) -> tuple[float, float]:
    """Seconds and megabytes. Python's own size would count in the peak of a child of its own."""
    results = []
    seconds = processor_seconds(lambda: results.append(account.sh(
        f"/usr/bin/time -f %M spawnctl audit query --json {flags} {directory} | wc -l",
        timeout=20 * PATIENCE)))
    assert int(results[0].ok()) == found, results
    return seconds, int(results[0].err) * 1024 / 1e6


def audit_table(account: Account, rounds: int) -> None:
    print(f"\n{'audit query':36}{'CPU s':>10}{'peak MB':>10}")
    last_day = f"--since 2026-01-{FILES}T00:00:00Z"
    # With the share of the records that each finds.
    questions = {"": ("--secret token-0", 10), ", --since": (last_day, FILES),
                 ", --secret --since": (f"--secret token-0 {last_day}", 10 * FILES)}
    rows: dict[str, list[tuple[float, float]]] = {name: [] for name in questions}
    for count in (200 * rounds, 2000 * rounds):
        directory = account.home / f"log-{count}"
        write_log(account, directory, ((f"2026-01-{1 + file:02}", records(file, count // FILES))
                                       for file in range(FILES)))
        for name, (flags, share) in questions.items():
            seconds, peak = min(query(account, directory, flags, count // share) for _ in range(2))
            rows[name].append((seconds, peak))
            print(f"{f'{count} records{name}':36}{seconds:10.2f}{peak:10.1f}")
    report_target(f"ten times the records take at most {TIME_TARGET} times as long",
                  all(long[0] <= TIME_TARGET * short[0] for short, long in rows.values()))
    report_target(f"and at most {MEMORY_TARGET} times the memory",
                  all(long[1] <= MEMORY_TARGET * short[1] for short, long in rows.values()))
