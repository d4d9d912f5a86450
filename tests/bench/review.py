"""How `policy check` and `policy who-can` grow with the policy."""

import time

from figures import report_target
from harness.account import Account
from harness.waiting import PATIENCE

GROWTH_TARGET = 12  # Times as long, for ten times the profiles.
MOST_PROFILES = 10_000

# Five profiles. Every team works in ~/src, writes one cache, and may spawn the next team's agent.
TEAM = """
[profiles.t{n}-base]
workspace.roots = ["~/src"]
filesystem.write = ["~/cache"]
[profiles.t{n}-agent]
extends = "t{n}-base"
may_spawn = ["t{n}-run-*", "t{next}-agent"]
secrets.MODEL_KEY = {{ file = "keys/model", hosts = ["model.example"] }}
network = {{ mode = "proxy", allow = ["model.example"] }}
[profiles.t{n}-run-test]
extends = "t{n}-base"
env = {{ files = ["keys/test.env"], allow = ["TEST_*"], path = ["~/cache/t{n}"] }}
[profiles.t{n}-run-deploy]
extends = "t{n}-base"
commands = [["deploy", "*"]]
secrets.DEPLOY_TOKEN = {{ file = "keys/t{n}", id = "deploy-{n}" }}
network.mode = "host"
[profiles.t{n}-remote]
secrets.DEPLOY_TOKEN = {{ file = "keys/t{n}", id = "deploy-{n}" }}
backend = {{ type = "ssh", host = "build.example", user = "ci", unconfined = true }}
"""


def write_teams(account: Account, teams: int) -> None:
    account.write_token("keys/model", "{}")
    account.write_token("keys/test.env", "TEST_TOKEN={}\n")
    for n in range(teams):
        account.write_token(f"keys/t{n}", "{}")
        account.mkdir(f"cache/t{n}")
    account.write_policy("".join(TEAM.format(n=n, next=(n + 1) % teams) for n in range(teams)))


def review_table(account: Account, rounds: int) -> None:
    few = max(1, min(MOST_PROFILES // 50, rounds * 2 // 5))
    commands = {"check": ["check", "--fail-on", "error"], "who-can": ["who-can", "deploy-0"]}

    def milliseconds(arguments: list[str]) -> float:
        start = time.perf_counter()
        account.run("spawnctl", "policy", *arguments, timeout=10 * PATIENCE).ok()
        return (time.perf_counter() - start) * 1e3

    times: dict[str, list[float]] = {name: [] for name in commands}
    for teams in (few, 10 * few):
        write_teams(account, teams)
        for name, arguments in commands.items():
            times[name].append(min(milliseconds(arguments) for _ in range(min(3, rounds // 3 + 1))))
    print(f"\n{'Review, ms by profiles':24}{5 * few:10}{50 * few:10}{'x':>10}")
    for name, (small, large) in times.items():
        print(f"{'policy ' + name:24}{small:10.2f}{large:10.2f}{large / small:10.2f}")
    report_target(f"ten times the profiles take at most {GROWTH_TARGET} times as long",
                  all(large <= GROWTH_TARGET * small for small, large in times.values()))
