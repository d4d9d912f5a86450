"""Latency among many running sandboxes and many profiles, and what each sandbox costs in memory."""

import collections
import contextlib
import math
import resource
import time
from collections.abc import Iterator

from figures import Samples, megabytes, report, report_target
from harness.account import Account
from harness.broker import Broker
from harness.processes import parent_of
from harness.waiting import PATIENCE, readable
from stopwatch import (CLIENT, PAUSE_MS, PROFILE, is_trial, measure, serve, settled, spawn_bench,
                       unprepared_row, warm_up)

LATENCY_TARGET = 1.5  # Times that with few.
MEMORY_TARGET_MB = 1
SANDBOXES = 1000
FEW_PROFILES, MANY_PROFILES = 10, 10_000
KINDS = ("repeated", "nothing prepared")
# Of descriptors, and of processes and threads: more than one sandbox needs.
RESOURCES_EACH = 8
# For the kernel to free a sandbox's namespaces, which it does after the processes have gone.
TEARDOWN_SECONDS_EACH = 0.003


def rows_of(broker: Broker, label: str, rounds: int, phase: int = 0) -> dict[str, list]:
    account = broker.account
    rows = ([f"dir={account.project}", *CLIENT],
            unprepared_row(account, f"unseen-{label.split()[0]}-{phase}", warm_up(rounds) + rounds))
    return {f"{kind}, {label}": [f"socket={broker.socket}", *row] for kind, row in zip(KINDS, rows)}


def report_growth(times: Samples, few: str, many: str) -> None:
    for kind in KINDS:
        small, large = f"{kind}, {few}", f"{kind}, {many}"
        medians = report({few: times[small], many: times[large]}, few,
                         title=f"{len(times[small])} rounds, {kind}")
        report_target(f"{large}, takes at most {LATENCY_TARGET} times {few}",
                      medians[many] <= LATENCY_TARGET * medians[few])


def sandboxes_allowed(wanted: int) -> int:
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    processes = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    count = min([wanted, *(limit // RESOURCES_EACH for limit in (descriptors, processes)
                           if limit != resource.RLIM_INFINITY)])
    if count < wanted:
        print(f"\nOnly {count} sandboxes: for {wanted}, raise `ulimit -Hn` and `ulimit -u` to "
              f"{wanted * RESOURCES_EACH}.")
    return count


@contextlib.contextmanager
def running(broker: Broker, count: int) -> Iterator[None]:
    rows = {"held": ["client", "bench", "/bin/sleep", "infinity"]}
    holder = broker.account.start(*spawn_bench(broker, rows, count, "--hold"))
    assert readable(holder.stdout, 10 * PATIENCE)
    holder.output.expect("ready\n")
    yield
    holder.stdin.close()
    assert holder.wait(10 * PATIENCE) == 0


def overhead(broker: Broker, sandboxes: int) -> float | None:
    """The PSS of the broker, its launcher and the inits, with no sandbox prepared."""
    broker.ctl("reload").ok()  # Empties the pool.
    launcher, *rest = settled(broker, sandboxes)
    inits = [pid for pid in rest if parent_of(pid) == launcher]
    assert len(inits) == sandboxes
    return megabytes([broker.process.pid, launcher, *inits], "smaps_rollup", "Pss")


def report_memory(before: float | None, after: float | None, count: int) -> None:
    target = f"each sandbox takes under {MEMORY_TARGET_MB} MB"
    if before is None or after is None:
        print(f"\nTarget ({target}): needs root, to read the memory of undumpable processes")
        return
    each = (after - before) / count
    print(f"\n{'The broker, launcher and inits':36}{'PSS MB':>10}")
    for name, size in (("with none", before), (f"with {count}", after), ("each sandbox", each)):
        print(f"{name:36}{size:10.2f}")
    report_target(target, each < MEMORY_TARGET_MB)


def compare_sandboxes(broker: Broker, rounds: int) -> None:
    """In alternating phases, since the kernel's state counts as well as the broker's."""
    count = sandboxes_allowed(10 if is_trial(rounds) else SANDBOXES)
    phases = max(1, min(3, rounds // 50))
    rounds_each = math.ceil(rounds / phases)
    times: Samples = collections.defaultdict(list)
    sizes = []

    def time_phase(phase: int, sandboxes: int) -> None:
        rows = rows_of(broker, f"{sandboxes} running", rounds_each, phase)
        for name, samples in measure(broker, rows, rounds_each, PAUSE_MS).items():
            times[name] += samples
        if phase == 0:  # Later ones reuse memory that the broker has kept.
            sizes.append(overhead(broker, sandboxes))

    for phase in range(phases):
        time_phase(phase, 0)
        with running(broker, count):
            time_phase(phase, count)
        broker.ctl("reload").ok()
        settled(broker)
        time.sleep(count * TEARDOWN_SECONDS_EACH)
    report_growth(times, "0 running", f"{count} running")
    report_memory(*sizes, count)


def serve_profiles(account: Account, count: int) -> Broker:
    """From a new home beside `account`'s, with an env file for each profile."""
    own = Account(account.host, account.user, account.cleanup)
    names = [f"other-{number}" for number in range(count - 1)]
    for name in names:
        own.write_token(f"{name}.env")
    return serve(own, "".join(PROFILE.format(name=name) for name in names))


def compare_profiles(account: Account, rounds: int) -> None:
    counts = FEW_PROFILES, 100 if is_trial(rounds) else MANY_PROFILES
    brokers = {f"{count} profiles": serve_profiles(account, count) for count in counts}
    rows = {}
    for label, broker in brokers.items():
        rows |= rows_of(broker, label, rounds)
    report_growth(measure(broker, rows, rounds, PAUSE_MS), *brokers)


def scale_table(account: Account, rounds: int) -> None:
    compare_sandboxes(serve(account), rounds)
    compare_profiles(account, rounds)
