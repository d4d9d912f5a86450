"""What a reload costs, by the number of running sandboxes that it must reach."""

import time

from figures import Samples, report, report_ratio
from harness import processes, web
from harness.account import Account
from harness.broker import Broker
from harness.waiting import PATIENCE, readable, wait_for
from scale import sandboxes_allowed
from stopwatch import is_trial, spawn_bench

TARGET = 12  # For ten times as many.
SANDBOXES = 1000
RELOADS = 10
POLICY = '[profiles.bench]\nnetwork = {{ mode = "proxy", allow = ["host-{}.test"] }}\n'
# One connection starts the sandbox's proxy, which must then answer each reload.
WORKER = ["/bin/bash", "-c", ": </dev/tcp/127.0.0.1/61080; exec sleep infinity"]


def time_reloads(broker: Broker, count: int) -> list[float]:
    account = broker.account
    holder = account.start(*spawn_bench(broker, {"held": ["client", "bench", *WORKER]}, count,
                                        "--hold"))
    assert readable(holder.stdout, 10 * PATIENCE)
    holder.output.expect("ready\n")
    processes.wait_until_running(broker.process.pid, "sleep", count)
    wait_for(lambda: len(web.proxies(broker)) == count, "the proxies")
    times = []
    for number in range(RELOADS):
        account.write_policy(POLICY.format(f"{count}-{number}"))
        start = time.perf_counter()
        broker.ctl("reload").ok()
        times.append((time.perf_counter() - start) * 1000)
    assert len(web.proxies(broker)) == count
    holder.stdin.close()
    assert holder.wait(10 * PATIENCE) == 0
    wait_for(lambda: not web.proxies(broker), "the proxies' end")
    return times


def reload_table(account: Account, rounds: int) -> None:
    account.write_policy(POLICY.format(0))
    broker = Broker(account)
    few = 1 if is_trial(rounds) else sandboxes_allowed(SANDBOXES) // 10
    times: Samples = {f"reload, {count} running": time_reloads(broker, count)
                      for count in (few, 10 * few)}
    small, large = times
    report_ratio(report(times, small), large, TARGET, small)
