"""How `policy check`, `policy who-can` and `audit query` grow with the policy."""

import functools
import hashlib
import json
import math
import pathlib

from figures import processor_seconds, report_target
from harness.account import Account
from harness.logs import compact, write_log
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


CEILING = """version = 1
network.local_ports = []
ssh_agent.mode = "off"
"""


def write_teams(account: Account, teams: int) -> pathlib.Path:
    account.write_token("keys/model", "{}")
    account.write_token("keys/test.env", "TEST_TOKEN={}\n")
    for n in range(teams):
        account.write_token(f"keys/t{n}", "{}")
        account.mkdir(f"cache/t{n}")
    return account.write_policy(
        "".join(TEAM.format(n=n, next=(n + 1) % teams) for n in range(teams)))


def write_log_of(account: Account, policy: pathlib.Path) -> None:
    """One in which a broker has loaded `policy`."""
    text = policy.read_text()
    digest = hashlib.sha256(hashlib.sha256(text.encode()).digest()).hexdigest()
    account.write(account.state / f"audit/policies/{digest}.json", json.dumps({"texts": [text]}))
    loaded = compact(event="policy", caller={"user": account.user.name}, policy=digest,
                     home=str(account.home), files=[str(policy)])
    write_log(account, account.state / "audit", [("2026-01-01", [("12:00:00", loaded)])])


def review_table(account: Account, rounds: int) -> None:
    few = max(1, min(MOST_PROFILES // 50, rounds * 2 // 5))
    ceiling = account.write("ceiling.toml", CEILING)
    commands = {
        "policy check": ["policy", "check", "--fail-on", "error"],
        "policy check --ceiling": ["policy", "check", "--offline", "--ceiling", str(ceiling)],
        "policy who-can": ["policy", "who-can", "deploy-0"],
        "audit query --secret": ["audit", "query", "--secret", "deploy-0"]}

    def run(arguments: list[str], runs: int) -> None:
        for _ in range(runs):
            result = account.run("spawnctl", *arguments, timeout=10 * PATIENCE)
            assert result.code == 0 or ("--ceiling" in arguments and result.code == 1), result

    times = {name: [math.inf, math.inf] for name in commands}
    # Each size for about as long, and in turn: a short run would more often miss a busy moment.
    for _ in range(1 if rounds < 10 else 2):
        for size, (teams, runs) in enumerate(((few, min(10, rounds)), (10 * few, 1))):
            write_log_of(account, write_teams(account, teams))
            for name, arguments in commands.items():
                seconds = processor_seconds(functools.partial(run, arguments, runs)) / runs
                times[name][size] = min(times[name][size], 1e3 * seconds)
    print(f"\n{'CPU ms, by profiles':24}{5 * few:10}{50 * few:10}{'x':>10}")
    for name, (small, large) in times.items():
        print(f"{name:24}{small:10.2f}{large:10.2f}{large / small:10.2f}")
    report_target(f"ten times the profiles take at most {GROWTH_TARGET} times as long",
                  all(large <= GROWTH_TARGET * small for small, large in times.values()))
