"""The review commands know a secret's rules, and a rule that could not hold is an error."""

import json

import pytest

HEAD = '[profiles.work]\nnetwork = { mode = "proxy", allow = ["api.test", "git.test"] }\n'
SECRET = '[profiles.work.secrets.KEY]\nfile = "key"\nhosts = ["api.test", "git.test"]\n'
POLICY = HEAD + SECRET + """
requests = ["GET api.test/repos/acme/**", "GRAPHQL-QUERY api.test/graphql"]
git.fetch = ["git.test/acme/*"]
git.push = { "git.test/acme/app.git" = ["agent/*"] }
[profiles.wide]
extends = "work"
secrets.KEY = { file = "key", hosts = ["api.test"] }
logins.demo = { token_url = "https://git.test/token", hosts = ["git.test"] }
"""
USES = ["GET api.test/repos/acme/**", "GRAPHQL-QUERY api.test/graphql", "git fetch git.test/acme/*",
        "git push git.test/acme/app agent/*"]


@pytest.fixture
def policy(account):
    account.write_token("key", "{}")
    account.write_policy(POLICY)
    return lambda *words: account.run("spawnctl", "policy", *words)


def test_explain_answers_for_a_request(policy):
    for profile, request, allowed, why in (
            ("work", "GET https://API.test:443/repos/acme/app?x=1", True, USES[0]),
            ("work", "DELETE api.test/repos/acme/app", False, "may not be used for DELETE"),
            ("work", "GET api.test/repos/acme/../other", False, "different ways"),
            ("work", "POST api.test/graphql", False, "only for queries"),
            ("work", "GRAPHQL-QUERY api.test/graphql", True, USES[1]),
            ("work", "POST git.test/acme/app.git/git-receive-pack", True, "to push agent/*"),
            ("work", "POST git.test/acme/lib/git-receive-pack", False, "to push to"),
            ("work", "GET other.test/", False, "network.allow"),
            ("wide", "DELETE api.test/repos/acme/app", True, "any request"),
            ("wide", "POST git.test/token", True, "token endpoint"),
            ("wide", "POST git.test/Token/", False, "token endpoint")):
        result = policy("explain", profile, "--request", request, "--json")
        answer, = json.loads(result.out)["answers"]
        assert (result.code == 0, answer["allowed"]) == (allowed, allowed), request
        assert why in " ".join(map(str, answer.values())), request
    policy("explain", "work", "--request", "api.test/x").failed(2, "takes a method")
    assert all(use.split()[-1] in policy("explain", "work").ok() for use in USES)


def test_who_can_and_the_report_say_what_a_profile_can_do(policy):
    answer, = json.loads(policy("who-can", "KEY", "--json").ok())["policies"]
    assert {route["profile"]: route["uses"] for route in answer["profiles"]} == {
        "work": USES, "wide": ["any request to api.test"]}
    for text in (policy("who-can", "KEY").ok(), policy("report").ok()):
        assert all(use in text for use in USES)
    answer, = json.loads(policy("who-can", "logins.demo", "--json").ok())["policies"]
    assert [(one["profile"], one["access"]) for one in answer["profiles"]] == [("wide", "use")]


def test_describe_has_the_rules_and_verify_passes(policy, serve):
    broker = serve(POLICY)
    work, wide = (broker.report("describe", name) for name in ("work", "wide"))
    assert work["secrets"][0].items() >= {
        "any_request": False, "exclusive": True, "requests": USES[:2],
        "git_push": [{"repository": "git.test/acme/app", "refs": ["agent/*"]}]}.items()
    assert (wide["secrets"][0]["any_request"], wide["logins"][0]["name"]) == (True, "demo")
    assert "Scoped use" in work["guarantees"]
    assert "Scoped use" not in broker.report("describe", "plain")["guarantees"]
    for name in ("work", "wide"):
        policy("verify", name).ok()


def test_verify_knows_a_lease_and_a_file(policy, account):
    account.write_policy(HEAD + """aws = { command = ["echo", "lease"], hosts = ["api.test"] }
        secrets.FILED = { file = "key", as_file = true }
        secrets.BOTH = { file = "key", as_file = true, hosts = ["git.test"] }
        [profiles.few]
        extends = "work"
        commands = [["true"]]""")
    for name in ("work", "few"):
        policy("verify", name).ok()


def test_a_key_that_could_not_hold_is_an_error(policy, account):
    login = 'logins.a = { token_url = "https://api.test/t", hosts = ["api.test"] }\n'
    lease = 'aws = { command = ["lease"], hosts = ["api.test"] }\n'
    for text, fix in (
            ('secrets.KEY = { file = "key", requests = [] }', 'add "hosts"'),
            (SECRET + 'requests = ["api.test/a"]', "expected one method"),
            (SECRET + 'requests = ["GTE api.test/a"]', "HTTP's methods"),
            (SECRET + 'requests = ["GET https://api.test/a"]', "leave the scheme out"),
            (SECRET + 'requests = ["GET api.test"]', "a host and then a path"),
            (SECRET + 'requests = ["GET /a"]', "a host and then a path"),
            (SECRET + 'requests = ["GET api.test/a?b=1"]', "any query"),
            (SECRET + 'requests = ["GET api.test/a**"]', "whole segments"),
            (SECRET + 'requests = ["GET api.test/{owner}"]', 'write "*"'),
            (SECRET + 'requests = ["GET api.test/a/../b"]', "no request could match"),
            (SECRET + 'requests = ["GET other.test/a"]', 'not among its "hosts"'),
            (SECRET + 'git.push = ["git.test/a"]', "branches by repository"),
            (SECRET + 'git.push."git.test/a" = ["+main"]', "a branch or a full ref"),
            (SECRET + 'git.pull = ["git.test/a"]', "unknown key"),
            (SECRET + 'swap_in = ["body"]', '"header:NAME"'),
            (login.replace("https", "http"), "https URL"),
            (login.replace("//api", "//other"), "network.allow"),
            (login + login.replace("logins.a", "logins.b"), "the same token_url"),
            ('logins.a.hosts = ["api.test"]', 'needs "token_url"'),
            ('aws.command = ["lease"]', '"hosts"'),
            (lease + 'secrets.AWS_SESSION_TOKEN.file = "key"', "keep one of them"),
            (lease + '[profiles.open]\nextends = "work"\nnetwork.mode = "host"', "proxy")):
        account.write_policy(HEAD + text)
        result = policy("check")
        assert result.code != 0 and fix in result.out + result.err, text
