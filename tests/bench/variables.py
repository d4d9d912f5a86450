"""How a command's cost grows with the variables in its env file."""

import math

from figures import report, report_ratio
from harness.account import Account
from stopwatch import is_trial, measure, serve

TARGET = 12  # Times as long, for ten times the variables.


def variables_table(account: Account, rounds: int) -> None:
    few = 40 if is_trial(rounds) else 4000
    policy = ""
    for count in (few, 10 * few):
        account.write(account.config / f"{count}.env",
                      "".join(f"V{n}=made-up-{n}\n" for n in range(count)))
        policy += f'[profiles.v{count}]\nenv = {{ files = ["{count}.env"], allow = ["V*"] }}\n'
    rows = {f"{count} variables": ["client", f"v{count}", "/bin/true"] for count in (few, 10 * few)}
    small, large = rows
    times = measure(serve(account, policy), rows, math.ceil(rounds / 50), 0)
    report_ratio(report(times, small), large, TARGET, small)
