"""What the tables share."""

import math
import pathlib
import re
import resource
import statistics
from collections.abc import Callable

Samples = dict[str, list[float]]  # By row.


def megabytes(pids, file, field):
    """The sum of a field in /proc, or None if that is closed to this user."""
    try:
        texts = [pathlib.Path(f"/proc/{pid}/{file}").read_text() for pid in pids]
    except PermissionError:
        return None
    return sum(int(re.search(rf"^{field}:\s+(\d+) kB", t, re.M)[1]) for t in texts) * 1024 / 1e6


def processor_seconds(run: Callable[[], object]) -> float:
    """What the programs that `run` waits for use. On a busy machine, the clock is unsteady."""
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime
    before = used()
    run()
    return used() - before


def p99(samples: list[float]) -> float:
    return sorted(samples)[math.ceil(0.99 * len(samples)) - 1]


def report(times: Samples, *baselines: str, title: str = "") -> dict[str, float]:
    """Prints a table of milliseconds, and returns the medians."""
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    title = title or f"{len(times[baselines[0]])} rounds"
    print(f"\n{title:36}{'median ms':>10}{'p99 ms':>10}"
          + "".join(f" {'x ' + name:>15}" for name in baselines))
    for name, samples in times.items():
        print(f"{name:36}{medians[name]:10.2f}{p99(samples):10.2f}"
              + "".join(f"{medians[name] / medians[baseline]:16.2f}" for baseline in baselines))
    return medians


def report_target(text: str, met: bool) -> None:
    print(f"Target ({text}):", "met" if met else "missed")


def report_ratio(medians: dict[str, float], row: str, factor: float, baseline: str) -> None:
    report_target(f"{row} takes at most {factor} times {baseline}",
                  medians[row] <= factor * medians[baseline])
