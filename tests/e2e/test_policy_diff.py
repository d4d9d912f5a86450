"""`spawnctl policy diff` tells changes in access, not in text. The planner checks its verdicts in
tests/unit/policy/diff_property_test.cc."""

import json

import pytest

from harness import ssh
from harness.account import canaries_in, canary

P = "[profiles.p]\n"
PROXY = 'network.mode = "proxy"\nnetwork.allow = ["*.x.test"]\n'
ROOTS = 'workspace.roots = ["~/src"]\n'
SSH = 'backend = { type = "ssh", host = "a.test", unconfined = true }\n'
FILTER = f'ssh_agent.mode = "filter"\nssh_agent.keys = ["SHA256:{"A" * 43}"]\n'

GUARDED = PROXY + '[profiles.p.secrets.A]\nfile = "/k/a"\nhosts = ["a.x.test"]\n'
LOGIN = PROXY + 'logins.l = { token_url = "https://a.x.test/token", hosts = ["a.x.test"] }\n'
LEASE = 'aws.command = ["lease"]\naws.hosts = ["*.x.test"]\n'

# The key, then a narrower and a wider form of profile p.
ORDERED = [
    ("commands", 'commands = [["git", "*"]]', 'commands = [["git", "..."]]'),
    ("env.from_caller", 'env.from_caller = ["AWS_A*"]', 'env.from_caller = ["AWS_*"]'),
    ("env.inherit", 'env.inherit = ["*"]\nenv.allow = ["A"]', 'env.inherit = ["*"]'),
    ("env.require", 'env.require = ["A"]', ""),
    ("network.allow", 'network = { mode = "proxy", allow = ["*"] }',
     'network = { mode = "proxy", allow = ["*", "own.test"] }'),
    ("secrets.A.cache", 'secrets.A.file = "/k/a"', 'secrets.A = { file = "/k/a", cache = "1m" }'),
    ("secrets.A.hosts", PROXY + 'secrets.A = { file = "/k/a", hosts = ["a.x.test"] }',
     PROXY + 'secrets.A.file = "/k/a"'),
    ("secrets.A.requests", GUARDED + 'requests = ["GET a.x.test/a/*"]',
     GUARDED + 'requests = ["GET a.x.test/a/**"]'),
    ("secrets.A.requests", GUARDED + 'requests = ["GET a.x.test/*/c"]',
     GUARDED + 'requests = ["GET a.x.test/*/c", "GET a.x.test/a%2Fb/c"]'),
    ("secrets.A.requests", GUARDED + 'requests = ["GRAPHQL-QUERY a.x.test/q"]',
     GUARDED + 'requests = ["POST a.x.test/q"]'),
    ("secrets.A.requests", GUARDED + 'requests = ["* a.x.test/a"]', GUARDED + "exclusive = true"),
    ("secrets.A.git.fetch", GUARDED + 'git.fetch = ["a.x.test/a/b.git"]',
     GUARDED + 'git.fetch = ["a.x.test/a/*"]'),
    ("secrets.A.git.push", GUARDED + 'git.push."a.x.test/a" = ["agent/*"]',
     GUARDED + 'git.push."a.x.test/a" = ["refs/**"]'),
    ("secrets.A.exclusive", GUARDED + "requests = []",
     GUARDED + "requests = []\nexclusive = false"),
    ("secrets.A.swap_in", GUARDED, GUARDED + 'swap_in = ["path"]'),
    ("aws", PROXY, PROXY + LEASE),
    ("ssh_agent.hosts", FILTER + 'ssh_agent.hosts = ["git@a.test"]', FILTER),
    ("ssh_agent.sign", FILTER, FILTER + 'ssh_agent.sign = ["git"]'),
    ("workspace.roots", 'workspace.roots = ["~/src/a"]', ROOTS),
    ("workspace.shared_with", ROOTS + 'workspace.shared_with = ["review-a"]',
     ROOTS + 'workspace.shared_with = ["review-*"]'),
    ("workspace.show", ROOTS, ROOTS + 'workspace.show = [".env"]'),
    ("git.guard", ROOTS, ROOTS + "git.guard = false"),
    ("git.settings", 'git.settings = "none"', ""),
    ("network.publish_to", "network.publish = [8000]",
     'network.publish = [8000]\nnetwork.publish_to = "all"'),
    ("limits.tmp", 'limits.tmp = "1G"', ""),
    ("limits.tmp", "", 'limits.tmp = "64G"'),
    ("filesystem.read", ROOTS + 'filesystem.read = ["~/src/a/b", "~/src/a"]',
     ROOTS + 'filesystem.read = ["~/src/a", "~/src/a/b"]'),
    ("workspace.roots", 'workspace.roots = ["~"]', 'workspace.roots = ["~", "~/.config/nvim"]'),
    ("commands", 'commands = [["git", "{ref}"]]', 'commands = [["git", "*"]]'),
    ("network.publish_to", "network.publish = [80]",
     'network = { publish = [80], publish_to = "all" }'),
    ("network.mode", PROXY, 'network.mode = "host"'),
    ("syscalls.deny", 'syscalls.deny = ["uname"]', ""),
    ("limits.memory", 'limits.memory = "1G"', 'limits.memory = "2G"'),
    ("env.set.API_TOKEN", "", 'env.set.API_TOKEN = "made-up-value"'),
    ("accept.some-id", "", 'accept.some-id = "we know"'),
]

# Neither form is the narrower.
UNORDERED = [
    ("secrets.A.command", 'secrets.A.command = ["pass", "a"]', 'secrets.A.command = ["pass", "b"]'),
    ("logins.l", LOGIN, LOGIN.replace("/token", "/other")),
    ("logins.l", LOGIN, PROXY),
    ("env.path", 'env.path = ["/opt/a", "/opt/b"]', 'env.path = ["/opt/b", "/opt/a"]'),
    ("backend.host", SSH, SSH.replace("a.test", "b.test")),
    ("run_as", 'run_as = "ann"', 'run_as = "bob"'),
    ("env.set.NPM_CONFIG_IGNORE_SCRIPTS", 'env.set.NPM_CONFIG_IGNORE_SCRIPTS = "true"', ""),
    ("env.unset", 'env.set.SAFE = "1"', 'env.set.SAFE = "1"\nenv.unset = ["SA*"]'),
    ("workspace.hide", ROOTS, ROOTS + 'workspace.hide = [".npmrc"]'),
    ("filesystem.hide", "", 'filesystem.hide = ["~/.npmrc"]'),
    ("filesystem.home_files", 'filesystem.home_files.".npmrc" = "/opt/npmrc"', ""),
    ("filesystem.read", 'filesystem.read = [{ from = "/opt/npmrc", to = ".npmrc" }]', ""),
]


@pytest.fixture
def run_diff(account):
    def run(old, new, *flags):
        paths = [account.write(f"{name}/policy.toml", "version = 1\n" + text)
                 for name, text in (("old", old), ("new", new))]
        return account.run("spawnctl", "policy", "diff", *paths, *flags)
    return run


@pytest.fixture
def widenings(run_diff):
    def run(old, new, flags=("--offline",)):
        result = run_diff(old, new, "--json", *flags)
        assert result.code in (0, 1), result
        report = json.loads(result.out)
        found = [change for change in report["changes"] if change["direction"] == "widens"]
        assert bool(found) == report["widens"] == bool(result.code)
        return [(change["profile"] or change["caller"], change["key"]) for change in found]
    return run


def test_one_way_widens_and_the_other_does_not(widenings):
    for key, narrow, wide in ORDERED:
        assert widenings(P + narrow, P + wide) == [("p", key)]
        assert widenings(P + wide, P + narrow) == [], key


def test_what_cannot_be_ranked_widens(widenings):
    head = 'callers = [{ users = ["ann"], profiles = ["p"] }]\n' + P
    for key, one, other in UNORDERED:
        for old, new in ((one, other), (other, one)):
            assert ("p", key) in widenings(head + old, head + new, ["--offline", "--system"])


def test_what_lifts_a_credentials_protection_widens(widenings):
    exclusive = GUARDED + "exclusive = true"
    assert widenings(P + exclusive, P + 'env.unset = ["A"]\n' + exclusive) == [("p", "secrets.A")]
    rule = PROXY + LEASE + 'aws.requests = ["POST {}.x.test/"]'
    assert widenings(P + PROXY + LEASE, P + rule.format("*")) == []
    for old in (PROXY + LEASE, rule.format("*")):
        assert widenings(P + old, P + rule.format("sts")) == [("p", "aws.requests")]


def test_rewriting_changes_nothing(account, run_diff):
    callers = 'callers = [{ users = ["ann"], profiles = ["p"] }]\n'
    account.write("new/more/base.toml", '[profiles.base]\nenv.allow = ["B", "A*", "AB"]\n' + ROOTS)
    old = callers + P + ROOTS + 'env.allow = ["A*", "B"]\nenv.files = ["p.env"]'
    new = callers + 'include = ["more/*.toml"]\n' + P + 'env.files = ["p.env"]\nextends = "base"'
    assert "0 widening, 0 narrowing" in run_diff(old, new, "--offline", "--as", "ann").ok()
    assert run_diff(old, old, "--offline").ok().startswith("No change in access.")


def test_who_gains_a_new_profile(widenings):
    old = 'callers = [{ groups = ["dev"], profiles = ["p*"] }]\n' + P + 'may_spawn = ["*-x"]\n'
    assert ("group dev", "callers.profiles") in widenings(old, old + "[profiles.p2]")
    assert ("p", "may_spawn") in widenings(old, old + "[profiles.a-x]")
    assert widenings(old, old + "[profiles.other]") == []
    by_name = old.replace("[{", '[{ users = ["ann"], profiles = ["p"] }, {')
    assert widenings(old, by_name) == [("user ann", "callers.profiles")]
    assert widenings(old, by_name, ["--offline", "--as", "ann", "--groups", "dev"]) == []


def test_a_system_brokers_home_is_each_callers_own(widenings):
    head = 'callers = [{ groups = ["dev"], profiles = ["p"] }]\n' + P
    flags = ["--offline", "--system", "--home", "/srv/ann"]
    fixed = head + 'filesystem.read = ["/srv/ann/a"]'
    assert widenings(fixed, head + 'filesystem.read = ["~/a"]', flags) == [("p", "filesystem.read")]


def test_what_stood_in_the_way_is_gone(widenings):
    for secret in ('file = "~/src/a/token"', 'command = ["cat", "~/src/a/token"]'):
        other = "[profiles.q]\nsecrets.A." + secret
        assert [who for who, _ in widenings(P + ROOTS + other, P + ROOTS)] == ["p"]
    assert widenings(P + ROOTS + '[profiles.q]\nsecrets.A.file = "~/token"', P + ROOTS) == []
    assert widenings(P + 'filesystem.read = ["~/.ssh"]', P) == [("p", None)]
    assert widenings(P + SSH + 'filesystem.home = "profile"', P + SSH) == [("p", "filesystem.home")]


def test_the_table_gives_lines_and_no_secret(run_diff):
    def policy():
        return (P + f'env.set.A = "{canary()}"\nnetwork.mode = "proxy"\n'
                f'network.upstream = "http://ann:{canary()}@proxy.test"\n'
                f'commands = [["login", "--password", "{canary()}"]]\n'
                f'secrets.B.command = ["echo", "{canary()}"]\n')

    for flags in (["--json"], []):
        result = run_diff(policy() + 'limits.timeout = "1h"', policy(), "--offline", *flags)
        assert result.code == 1 and not canaries_in(result.out)
    rows = {" ".join(line.split()[:5]) for line in result.out.splitlines()}
    assert rows >= {"widens p env.set.A policy.toml:3 sets", "widens p commands policy.toml:6 may",
                    "widens p network.upstream policy.toml:5 gives",
                    "widens p secrets.B.command policy.toml:7 runs",
                    "widens p limits.timeout old policy.toml:8"}


def test_a_link_can_lead_out_of_a_grant(account, widenings):
    for name in ("data/real", "elsewhere"):
        account.mkdir(account.home / name)
    account.symlink("data/link", account.home / "elsewhere")
    old = P + 'filesystem.read = ["~/data"]'
    assert widenings(old, old.replace("data", "data/real"), []) == []
    assert widenings(old, old.replace("data", "data/link"), []) == [("p", "filesystem.read")]


def test_a_file_that_is_invalid_or_missing(account, run_diff):
    run_diff(P + "alow = 1", P).failed(2, "old/policy.toml:3:1", "alow")
    run_diff(P, P + "alow = 1").failed(2, "new/policy.toml:3:1")
    account.run("spawnctl", "policy", "diff", "absent.toml", "absent.toml").failed(2, "absent.toml")


def test_a_dropped_directory_of_path_may_let_another_win(widenings):
    both, offered = 'env.path = ["/opt/a", "/opt/b"]\n', 'env.from_caller = ["PATH"]\n'
    assert widenings(P + both, P + 'env.path = ["/opt/a"]') == []
    assert widenings(P + both, P + 'env.path = ["/opt/b"]') == [("p", "env.path")]
    assert widenings(P + offered + 'env.path = ["/usr/bin"]', P + offered) == [("p", "env.path")]


def test_an_include_that_both_read_from_one_place_is_not_passed_over(account, run_diff):
    policy = f'include = ["{account.home}/more/*.toml"]\n'
    assert "both policies include it" in run_diff(policy, policy).ok()
    run_diff(policy, policy, "--offline").failed(2, "cannot compare", "more/*.toml")


def test_a_first_workspace_shows_what_it_allows_beyond_the_defaults(widenings):
    loose = ROOTS + 'workspace.shared_with = ["*"]\nworkspace.show = [".env"]\ngit.guard = false'
    for old in ("", P):
        assert {key for _, key in widenings(old, P + loose)} >= {
            "workspace.roots", "workspace.shared_with", "workspace.show", "git.guard"}


@pytest.mark.parametrize("flags", [["--offline"], []])
def test_other_content_beside_the_policy_widens(account, run_diff, widenings, flags):
    keys = [ssh.make_key(account, name) for name in ("one", "two")]
    one, two = (key.with_suffix(".pub").read_text() for key in keys)
    policy = P + PROXY + """network.ca_files = ["ca.pem"]
        ssh_agent = { mode = "filter", keys = ["keys/a.pub"], hosts = [] }
        secrets.A.command = ["./get.sh"]
        secrets.B.command = ["sh", "other.sh"]
        secrets.C.file = "token"
        env.path = ["bin"]
        filesystem.home_files.".npmrc" = "npmrc"
        """
    files = {"keys/a.pub": (one, "ssh_agent.keys"), "ca.pem": ("one", "network.ca_files"),
             "get.sh": ('. "$(dirname "$0")/lib.sh"', "secrets.A.command"),
             "lib.sh": ("pass a", "secrets.A.command"), "other.sh": ("pass b", "secrets.B.command"),
             "token": (canary(), "secrets.C.file"), "bin/tool": ("true", "env.path"),
             "npmrc": ("ignore-scripts=true", "filesystem.home_files")}
    for side in ("old", "new"):
        for name, (text, _) in files.items():
            account.write(f"{side}/{name}", text)
    assert widenings(policy, policy, flags) == []
    for name, (text, key) in files.items():
        account.write(f"new/{name}", two if text == one else text + canary())
        assert widenings(policy, policy, flags) == [("p", key)], name
        said = run_diff(policy, policy, *flags).out
        assert not canaries_in(said) and (text != one or ssh.fingerprint(account, keys[1]) in said)
        account.write(f"new/{name}", text)
    account.write("old/keys/a.pub", two + one)
    (account.home / "old/ca.pem").unlink()
    assert "the content of ca.pem: it is missing" in run_diff(policy, policy, *flags).ok()


def test_one_line_of_a_base_is_one_row(run_diff, widenings):
    heirs = "".join(f'[profiles.h{n}]\nextends = "base"\n' for n in range(12))
    heirs += 'network.allow = ["...", "own.test"]\n'
    for callers in ("", 'callers = [{ users = ["ann"], profiles = ["h*"] }]\n'):
        old = callers + "[profiles.base]\n" + PROXY + heirs
        new = old.replace('"*.x.test"', '"*.x.test", "y.test"')
        said = run_diff(old, new, "--offline").out
        row, = (line for line in said.splitlines() if "y.test" in line)
        assert row.split()[:4] == ["widens", "base", "network.allow",
                                   f"policy.toml:{4 + bool(callers)}"]
        assert all(f"h{n}" in row for n in range(12))
        assert {who for who, _ in widenings(old, new)} >= {f"h{n}" for n in range(12)}


def test_a_new_may_spawn_says_what_it_brings(run_diff):
    rest = """
        [profiles.middle]
        secrets.NEAR.file = "/k/near"
        may_spawn = ["far"]
        [profiles.far]
        commands = [["deploy"]]
        secrets.FAR.file = "/k/far"
        """
    said = run_diff(P + rest, P + 'may_spawn = ["middle"]' + rest, "--offline").failed(1).out
    assert 'spawn "middle", which brings the value of NEAR, the use of FAR' in said


def test_a_key_that_appears_in_a_checkout_widens(account, widenings):
    policy = P + 'ssh_agent = { mode = "filter", keys = ["a.pub"] }\nsecrets.T.file = "token"'
    account.write("new/a.pub", ssh.make_key(account, "one").with_suffix(".pub").read_text())
    account.write("new/token", canary())
    assert widenings(policy, policy) == []
    account.mkdir("old/.git")
    assert widenings(policy, policy) == [("p", "ssh_agent.keys")]
