"""spawnd writes no secret value anywhere. Every test's broker also has its logs searched."""

import json
import pathlib

import pytest

from harness import processes
from harness.account import canaries_in
from harness.broker import PLAIN, THREE_PROFILES, Broker
from harness.waiting import wait_for

pytestmark = pytest.mark.also("root")


def test_no_file_report_or_command_line_holds_a_secret(serve, account, tokens):
    sources = {account.config / name for name in ("a.env", "b.env", "c.env", "file", "vault")}
    values = {tokens["a"], account.write_token("file", "{}"), account.write_token("vault", "{}")}
    broker = serve(THREE_PROFILES + """
        [profiles.p]
        extends = "a"
        secrets.F.file = "file"
        secrets.C.command = ["cat", "vault"]
    """)
    assert canaries_in(broker.run("p", "env").ok()) == values
    caller = broker.start("p")

    for command in (["profiles"], ["describe", "p"], ["ps"], ["status"], ["policy", "check"]):
        for flags in ([], ["--json"]):
            result = broker.ctl(*command, *flags)
            assert not canaries_in(result.ok() + result.err)
    for pid in (caller.pid, broker.process.pid, *processes.descendants(broker.process.pid)):
        assert not canaries_in(" ".join(processes.command_line(pid)))
    holders = account.run("grep", "-rl", "canary-", account.root).ok().splitlines()
    assert set(map(pathlib.Path, holders)) == sources
    names = {secret["name"] for secret in broker.audit("spawn")[-1]["secrets"]}
    assert {"F", "C"} <= names


def test_a_secret_in_argv_is_blanked_in_the_audit_log_and_ps(broker, account, tokens):
    # Nothing but its being the profile's marks it as a secret. The other only looks like one.
    account.write(account.config / "a.env", "TOKEN=plain-old-words\n")
    broker.start("a", f"echo ready; sleep infinity # visible plain-old-words {tokens['b']}")
    for report in (json.dumps(broker.audit("spawn")), broker.ctl("ps", "--json").ok()):
        assert "visible" in report and not canaries_in(report)
        assert "plain-old-words" not in report


def test_a_literal_value_is_not_described(serve, account):
    broker = serve(f'[profiles.p]\nenv.set = {{ LITERAL = "{account.ambient_token}" }}')
    report = broker.ctl("describe", "p").ok()
    assert "LITERAL" in report and not canaries_in(report)


def test_the_broker_is_not_dumpable(host, account_of):
    account = account_of(host.user)
    account.write_policy(PLAIN)
    broker = Broker(account)
    control = account.start("sleep", "infinity")
    assert canaries_in(account.run("cat", f"/proc/{control.pid}/environ").ok())
    account.run("cat", f"/proc/{broker.process.pid}/environ").failed(1, "denied")


@pytest.mark.parametrize("part", ["audit", "homes"])
def test_the_state_is_closed_to_other_users(broker, part):
    broker.assert_serving()
    assert not broker.state.stat().st_mode & (broker.state / part).stat().st_mode & 0o077


@pytest.mark.isolated
@pytest.mark.memory
@pytest.mark.parametrize("flags", [[], ["--sandbox", "box"]], ids=["plain", "named"])
def test_the_broker_keeps_no_value_of_a_running_workers_that_it_does_not_need(
        serve, account, tokens, flags):
    values = {tokens["a"], account.write_token("file", "{}"), account.write_token("vault", "{}")}
    broker = serve(THREE_PROFILES + """
        [profiles.p]
        extends = "a"
        secrets.F.file = "file"
        secrets.C.command = ["cat", "vault"]
        [profiles.parent]
        extends = "p"
        may_spawn = ["plain"]
    """)

    def held():
        return canaries_in(processes.read_memory(broker.process.pid)) & values
    broker.start("p", flags=flags)
    wait_for(lambda: not held(), "the values to be wiped")
    # The control: it must blank these in whatever this worker asks for.
    broker.start("parent", flags=flags)
    assert held() == values
