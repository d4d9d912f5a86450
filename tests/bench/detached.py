"""What an idle detached terminal costs in memory."""

from figures import megabytes, report_target
from harness.account import Account
from harness.broker import Broker
from harness.processes import command_line, descendants, helpers, parent_of, rpc_helpers
from harness.waiting import wait_for
from scale import sandboxes_allowed
from stopwatch import is_trial, serve

TARGET_MB = 0.5
TERMINALS = 500
# A screenful, and then nothing.
SCRIPT = "seq -f %079g 24; exec sleep infinity"


def sizes(broker: Broker, terminals: int) -> dict[str, float | None]:
    """The PSS of all but the workers, with no sandbox prepared."""
    broker.ctl("reload").ok()  # Empties the pool.
    launcher, = helpers(broker.process.pid, "spawnd-launcher")

    def weigh() -> dict[str, float | None]:
        pids = descendants(launcher)
        inside = [pid for pid in pids if command_line(pid)[:1] != ["sleep"]]
        inits = [pid for pid in pids if parent_of(pid) == launcher]
        if not len(pids) - len(inside) == len(inits) == terminals or (inside and not terminals):
            return {}
        parts = {"spawnd-rpc": rpc_helpers(broker.process.pid),
                 "broker and launcher": [broker.process.pid, launcher],
                 "spawnd's processes in the sandbox": inside}
        try:
            return {name: megabytes(pids, "smaps_rollup", "Pss") for name, pids in parts.items()}
        except (FileNotFoundError, ProcessLookupError):  # One of them was just ending.
            return {}
    return wait_for(weigh, f"{terminals} idle workers")


def detached_table(account: Account, rounds: int) -> None:
    count = sandboxes_allowed(10 if is_trial(rounds) else TERMINALS)
    broker = serve(account)
    broker.run("bench", "true").ok()
    before = sizes(broker, 0)
    for _ in range(count):
        broker.sh("bench", SCRIPT, flags=["--detach", "--tty"]).ok()
    after = sizes(broker, count)
    target = f"{count} idle detached terminals cost under {TARGET_MB} MB each beyond their workers"
    if None in after.values():
        print(f"\nTarget ({target}): needs root, to read the memory of undumpable processes")
        return
    each = {name: (after[name] - before[name]) / count for name in after}
    print(f"\n{f'Each of {count} detached terminals':36}{'PSS MB':>10}")
    for name, size in (*each.items(), ("in all", sum(each.values()))):
        print(f"{name:36}{size:10.3f}")
    report_target(target, sum(each.values()) < TARGET_MB)
