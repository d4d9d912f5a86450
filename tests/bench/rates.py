"""Sustained rates, in alternating slices: spawns by several callers, and bytes through a pipe."""

import math
import statistics

from figures import Samples, report, report_target
from harness.account import Account
from stopwatch import CLIENT, bubblewrap, is_trial, sample, serve

CALLERS = 8
THROUGHPUT_TARGET = 1.3  # Times bubblewrap.
PIPE_TARGET = 0.95  # Times a plain pipe.


def report_rates(title: str, rates: Samples, factor: float) -> None:
    """The second row should reach `factor` times the first."""
    medians = {name: statistics.median(samples) for name, samples in rates.items()}
    baseline, row = rates
    print(f"\n{f'{title}, {len(rates[row])} slices':36}{'median':>10}{'least':>10}{'most':>10}"
          f"{'x ' + baseline:>16}")
    for name, samples in rates.items():
        print(f"{name:36}{medians[name]:10.1f}{min(samples):10.1f}{max(samples):10.1f}"
              f"{medians[name] / medians[baseline]:16.2f}")
    report_target(f"{row} reaches {factor} times {baseline}",
                  medians[row] >= factor * medians[baseline])


def throughput_table(account: Account, rounds: int) -> None:
    rows = {f"{CALLERS} bubblewrap": ["exec", *bubblewrap(account), "/bin/true"],
            f"{CALLERS} C++ clients": CLIENT}
    # The kernel frees namespaces after their last process has gone, which the pause is for.
    slice_ms, warm_up = (50, 0) if is_trial(rounds) else (1000, 1)
    units = sample(serve(account), rows, 1 + math.ceil(rounds / 50), f"--callers={CALLERS}",
                   f"--slice={slice_ms}", f"--pause={slice_ms}", f"--warm-up={warm_up}")
    report_rates("Spawns a second", units["spawns/s"], THROUGHPUT_TARGET)
    report(units["ms"], next(iter(rows)), title="Each of those spawns")


def pipes_table(account: Account, rounds: int) -> None:
    writer = ["/bin/dd", "if=/dev/zero", "bs=64K", "iflag=count_bytes", "status=none",
              f"count={'16M' if is_trial(rounds) else '512M'}"]
    rows = {"plain pipe": ["exec", *writer], "returned pipe": ["client", "bench", *writer]}
    units = sample(serve(account), rows, 2 + rounds // 10, "--read", "--warm-up=1")
    report_rates("MB a second", units["MB/s"], PIPE_TARGET)
