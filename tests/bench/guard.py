"""What the git guard, the user's settings and the wait for leftovers add to a repeated command."""

import math

from figures import report, report_ratio
from harness.account import Account
from stopwatch import PAUSE_MS, PROFILE, is_trial, measure, serve

TARGET = 1.1  # Times the same with git.guard = false, or git.settings = "none".
LEFTOVER_TARGET = 0.03  # Times a command that waits out an idle leftover.
FILES_IN_A_DIRECTORY = 20


def fill(account: Account, name: str, files: int) -> str:
    top = account.mkdir(f"src/{name}")
    account.init_repository(top)
    account.run("/usr/bin/python3", "-c", f"""if True:
        import os
        for n in range({files}):
            directory = f"{{n // 1000}}/{{n // {FILES_IN_A_DIRECTORY}}}"
            os.makedirs(directory, exist_ok=True)
            open(f"{{directory}}/{{n}}", "w").close()""", cwd=top, timeout=None).ok()
    account.sh("git add -A; git commit -qm all", cwd=top, timeout=None).ok()
    return str(top)


def guard_table(account: Account, rounds: int) -> None:
    files = 100 if is_trial(rounds) else 100_000
    unguarded = PROFILE.format(name="bench").replace("profiles.bench", "profiles.unguarded")
    bare = unguarded.replace("profiles.unguarded", "profiles.bare")
    broker = serve(account, f'{unguarded}git.guard = false\n{bare}git.settings = "none"\n')
    places = {"empty": str(account.project), f"{files} files": fill(account, "large", files)}
    rows = {f"{place}, {label}": [f"dir={path}", "client", profile, "/bin/true"]
            for place, path in places.items()
            for label, profile in (("no guard", "unguarded"), ("guard", "bench"))}
    medians = report(measure(broker, rows, rounds, PAUSE_MS), "empty, no guard")
    for place in places:
        report_ratio(medians, f"{place}, guard", TARGET, f"{place}, no guard")
    settings = [account.write(".gitconfig", "[include]\npath = .gitconfig-work\n"),
                account.write(".gitconfig-work", "[user]\nname = Ana\n")]
    rows = {"no settings": ["client", "bare", "/bin/true"],
            "user's settings": ["client", "bench", "/bin/true"]}
    medians = report(measure(broker, rows, rounds, PAUSE_MS), "no settings")
    report_ratio(medians, "user's settings", TARGET, "no settings")
    for path in settings:
        path.unlink()
    rows = {"leaves nothing": ["client", "bench", "/bin/sh", "-c", "sleep 0 & wait"],
            "leaves a process": ["client", "bench", "/bin/sh", "-c", "sleep 30 &"]}
    medians = report(measure(broker, rows, math.ceil(rounds / 10), PAUSE_MS), "leaves a process")
    report_ratio(medians, "leaves nothing", LEFTOVER_TARGET, "leaves a process")
