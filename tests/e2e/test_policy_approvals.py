"""The review commands know what needs approval, and whose."""

import json
import re

import pytest

POLICY = """
[profiles.work]
approvers = { users = [7], groups = [8] }
may_spawn = ["deploy"]
network = { mode = "proxy", allow = ["api.test"], ask = ["*", "db.test:5432"], deny = ["bad.test"] }
[profiles.work.secrets.KEY]
file = "key"
hosts = ["api.test"]
requests = ["GET api.test/repos/**", "GRAPHQL-QUERY api.test/graphql"]
ask = ["DELETE api.test/repos/**", "POST api.test/graphql"]
git.push = { "api.test/acme/app" = ["agent/*"] }
git.ask = { "api.test/acme/app" = ["main"], "api.test/acme/lib" = ["main"] }

[profiles.open]
network = { mode = "proxy", allow = ["api.test"] }
secrets.KEY = { file = "key", hosts = ["api.test"], ask = ["DELETE api.test/**"] }

[profiles.deploy]
ask = true
approvers.groups = [9]
secrets.PROD.file = "prod"
"""
BOTH = "user 7 or group 8"
ASKED = "asked, and refused when rejected"


@pytest.fixture
def policy(account):
    for name in ("key", "prod"):
        account.write_token(name, "{}")
    account.write_policy(POLICY)
    return lambda *words: account.run("spawnctl", "policy", *words)


def test_explain_answers_only_with_approval_and_never_no(policy, account):
    owner = f"the broker's owner, {account.user.name}"
    push = "POST api.test/acme/{}/git-receive-pack".format
    for profile, flag, subject, expected, why in (
            ("work", "--host", "other.test", BOTH, "network.ask"),
            ("work", "--host", "db.test:5432", BOTH, "5432"),
            ("work", "--host", "api.test", True, "network.allow"),
            ("work", "--host", "bad.test", False, "network.deny"),
            ("work", "--host", "other.test:22", False, "no entry"),
            ("work", "--request", "GET other.test/", BOTH, "network.ask"),
            ("work", "--request", "DELETE api.test/repos/a", BOTH, "secrets.KEY.ask"),
            ("work", "--request", "GET api.test/repos/a", True, "secrets.KEY.requests"),
            ("work", "--request", "PUT api.test/repos/a", False, "may not"),
            ("work", "--request", "POST api.test/graphql", BOTH, "only for queries"),
            ("work", "--request", "GRAPHQL-QUERY api.test/graphql", True, "GRAPHQL-QUERY"),
            ("work", "--request", push("app"), True, "push agent/*; with approval, to push main"),
            ("work", "--request", push("lib"), BOTH, "to push main"),
            ("open", "--request", "DELETE api.test/a", owner, "secrets.KEY.ask"),
            ("open", "--request", "PUT api.test/a", True, "any request"),
            ("deploy", "--variable", "PROD", "group 9", "each spawn"),
            ("deploy", "--host", "api.test", False, "no network")):
        result = policy("explain", profile, flag, subject, "--json")
        answer, = json.loads(result.out)["answers"]
        assert (answer["approval_by"] or answer["allowed"], result.code) == (
            expected, int(not expected)), answer
        assert why in f"{answer['why']} {answer['key']}", answer
    assert f": only with approval, by {BOTH}" in policy("explain", "work", "--host", "a.test").ok()
    assert "Only with approval, by group 9\n  each spawn" in policy("explain", "deploy").ok()


def test_who_can_says_so_only_if_no_route_as_strong_goes_without(policy, account):
    def who(secret="PROD"):
        answer, = json.loads(policy("who-can", secret, "--json").ok())["policies"]
        return {one.get("caller", one["profile"]).split()[0]: one
                for one in answer["profiles"] + answer["callers"]}

    def approvals(routes):
        return {name: (one["access"], one.get("approval_by"), one.get("without_approval"))
                for name, one in routes.items()}
    assert approvals(who()) == dict.fromkeys(["deploy", "work", "user"], ("value", "group 9", None))
    assert "only with approval, by group 9" in policy("who-can", "PROD").ok()
    assert who("KEY")["work"]["uses_with_approval"] == {"approval_by": BOTH, "uses": [
        "DELETE api.test/repos/**", "POST api.test/graphql", "git push api.test/acme/app main",
        "git push api.test/acme/lib main"]}
    other = POLICY.replace('["deploy"]', '["deploy", "middle"]') + """
        [profiles.middle]
        may_spawn = ["last"]
        [profiles.last]
        secrets.PROD.file = "prod"
        """
    account.write_policy(other)
    assert approvals(who())["work"] == ("value", None, None)
    assert [step["to"] for step in who()["work"]["route"]] == ["middle", "last"]
    account.write_policy(other + 'commands = [["date"]]')
    assert approvals(who())["work"] == ("value", "group 9", "use")


def test_diff_says_what_may_be_asked_and_what_no_longer_is(policy, account):
    def diff(written, instead):
        other = account.write(account.config / "other.toml",
                              "version = 1\n" + POLICY.replace(written, instead))
        return policy("diff", other, account.config / "policy.toml")
    assert "the value of PROD with approval" in diff('may_spawn = ["deploy"]', "").failed(1).out
    assert "may now ask to connect to *" in diff('"*", ', "").failed(1).out
    assert "now needs approval for each spawn" in diff("ask = true", "").ok()
    assert "approved by the user 7" in diff("users = [7], ", "").failed(1).out


def test_diff_claims_no_loss_of_what_still_works(policy, account):
    def lost(old, new):
        before = account.write(account.config / "other.toml", "version = 1\n" + old)
        report = json.loads(policy("diff", before, account.write_policy(new), "--json").out)
        return [one["message"] for one in report["changes"] if one["direction"] == "narrows"]
    ruled = POLICY.replace("git.push", 'git.fetch = ["api.test/acme/*"]\ngit.push')
    assert lost(ruled, re.sub(r"(?m)^(requests|git.push).*", "", POLICY)) == [
        "may no longer use KEY for GRAPHQL-QUERY api.test/graphql"]
    assert lost(POLICY.replace('"*"', '"docs.test"'), POLICY) == [
        "may no longer ask to connect to docs.test if that leads to this machine"]


def test_who_can_shows_the_route_that_needs_nobodys_approval(policy, account):
    shared = 'workspace = { roots = ["~/src"], shared_with = ["*"] }\n'
    account.write_policy(f'[profiles.agent]\n{shared}may_spawn = ["deploy", "work"]\n' + "".join(
        f'[profiles.{name}]\n{shared}secrets.DB.file = "key"\nask = {ask}\n'
        for name, ask in (("deploy", "true"), ("work", "false"))))
    answer, = json.loads(policy("who-can", "DB", "--json").ok())["policies"]
    agent, = (one for one in answer["profiles"] if one["profile"] == "agent")
    assert [(step["by"], step["to"]) for step in agent["route"]] == [("may_spawn", "work")]


def test_check_finds_approvers_that_cannot_serve(policy, account):
    def found(callers, approvers):
        path = account.write_policy(f"""
            callers = [{{ users = {callers}, profiles = ["agent"] }}]
            profiles.agent.may_spawn = ["p"]
            profiles.p = {{ ask = true, approvers{approvers} }}""")
        return policy("check", path, "--system", "--offline").out
    assert "nobody-can-approve" in found(["cy"], '.users = ["cy"]')
    assert "no findings" in found(["cy", "dee"], '.users = ["cy"]')
    assert "no findings" in found(["cy"], '.users = ["cy", "dee"]')
    assert "approvers.users or approvers.groups" in found(["cy"], ' = ["dee"]')


def test_check_finds_a_login_as_an_approver_under_a_system_broker(policy, account):
    def found(user):
        path = account.write_policy(f"""
            [profiles.p]
            ask = true
            approvers.users = ["cy"]
            network.mode = "proxy"
            ssh_agent = {{ mode = "filter", keys = ["/k.pub"], hosts = ["{user}@localhost"] }}""")
        result = policy("check", path, "--system", "--offline", "--json")
        return [finding["id"] for finding in json.loads(result.out)["findings"]]
    assert (found("cy"), found("dee")) == (["approves-itself"], [])


def test_verify_tests_what_asks_and_puts_no_question_to_an_approver(policy, serve, account):
    broker = serve(POLICY)

    def verify(name, code=0):
        result = policy("verify", name, "--json")
        report = json.loads(result.out)
        assert result.code == code, [one for one in report["checks"] if not one["same"]]
        return {one["subject"]: one["found"] for one in report["checks"]}, report["skipped"]
    found, skipped = verify("work")
    push = "POST api.test/acme/app/git-receive-pack with KEY, to push refs/heads/"
    for subject in ("spawnd-probe.invalid:443", "db.test:5432", push + "main",
                    "DELETE api.test/repos/a/b with KEY",
                    "POST api.test/graphql with KEY, a mutation"):
        assert found[subject] == ASKED
    assert (found[push + "agent/a"], found["bad.test:443"]) == ("allowed", "refused")
    assert "this sandbox's proxy: it might ask the approvers" in skipped
    assert verify("open")[0]["DELETE api.test/a/b with KEY"] == ASKED
    found, skipped = verify("deploy")
    assert (found["a spawn"], found["for each spawn"]) == (ASKED, "needed")
    assert "the profile's own sandbox: each spawn needs approval" in skipped
    # The broker still asks, though the file no longer does.
    account.write_policy(POLICY.replace("ask = true", "").replace('"*", "db.test:5432"', ""))
    assert verify("deploy", 1)[0]["for each spawn"] == "needed"
    verify("work", 1)
    assert {record["event"] for record in broker.audit()} <= {"policy", "spawn", "denied", "exit"}
