"""These programs beside another build's, such as the last release's, in one run."""

import pathlib
import shutil

from figures import report, report_ratio
from harness.account import Account
from stopwatch import CLIENT, PAUSE_MS, measure, serve, unprepared_row, warm_up

TARGET = 1.1  # Times the other build's, for a prepared spawn.


def against_table(account: Account, rounds: int, programs: pathlib.Path) -> None:
    other = Account(account.host, account.user, account.cleanup)
    copies = shutil.copytree(programs, other.root / "bin")
    other.env["PATH"] = f"{copies}:{other.env['PATH']}"
    brokers = {"other": serve(other), "this": serve(account)}
    rows = {}
    for label, broker in brokers.items():
        own, socket = broker.account, f"socket={broker.socket}"
        spawnctl = shutil.which("spawnctl", path=own.env["PATH"])
        rows[f"prepared, {label}"] = [socket, f"dir={own.project}", *CLIENT]
        rows[f"nothing prepared, {label}"] = [
            socket, *unprepared_row(own, "unseen", warm_up(rounds) + rounds)]
        run = ["run", "-p", "bench", "-C", own.project, "--", "/bin/true"]
        rows[f"spawnctl run, {label}"] = ["exec", spawnctl, "--socket", broker.socket, *run]
        places = ["--policy", own.config / "policy.toml", "--state-dir", own.state]
        # The policy's `~` is the caller's HOME, and every row runs with this build's.
        in_own_home = ["exec", "/usr/bin/env", f"HOME={own.home}"]
        rows[f"no broker running, {label}"] = [*in_own_home, spawnctl, *places, *run]
    times = measure(brokers["this"], rows, rounds, PAUSE_MS)
    for kind in ("prepared", "nothing prepared", "spawnctl run", "no broker running"):
        pair = {name: times[name] for name in (f"{kind}, other", f"{kind}, this")}
        medians = report(pair, f"{kind}, other", title=f"{rounds} rounds, {kind}")
        if kind == "prepared":
            report_ratio(medians, "prepared, this", TARGET, "prepared, other")
