"""The ceiling: every broker refuses a profile that is wider than root's file allows."""

import json
import os
import pathlib
import re
import shutil

import pytest

from harness import web
from harness.broker import PLAIN, Broker, nested
from harness.host import ANA, CHECKOUT
from harness.once import all_as_user  # noqa: F401

pytestmark = pytest.mark.isolated
DIRECTORY = pathlib.Path("/etc/spawnd")
CEILING = DIRECTORY / "ceiling.toml"
OPEN = '[profiles.open]\nextends = "plain"\nnetwork.mode = "host"\n'
NO_HOST = 'network.mode = "proxy"'
PROXY = NO_HOST + "\n"
SSH = 'backend = { type = "ssh", host = "build.invalid", unconfined = true }'
KEY, OTHER_KEY = (f'"SHA256:{letter * 43}"' for letter in "AB")
FILTER = f'ssh_agent.mode = "filter"\nssh_agent.keys = [{KEY}]\n'
ROOTS = 'workspace.roots = ["~/src"]\n'
HIDE = 'filesystem.hide = ["~/keys"]\n'
SECRET = PROXY + 'network.allow = ["*.test"]\nsecrets.T.file = "token"\n'


@pytest.fixture
def ceiling(host, cleanup):
    """ceiling(TOML) puts one in the session's own /etc."""
    assert host.isolated
    DIRECTORY.mkdir()
    DIRECTORY.chmod(0o755)
    cleanup.callback(lambda: DIRECTORY.unlink() if DIRECTORY.is_symlink()
                     else shutil.rmtree(DIRECTORY))

    def install(text):
        CEILING.write_text("version = 1\n" + text + "\n")
        CEILING.chmod(0o644)
    return install


def check(account, ceiling, profiles, *flags):
    """The findings about the ceiling. Nothing here is root's."""
    file = account.write("ceiling.toml", "version = 1\n" + ceiling)
    policy = account.write_policy(profiles)
    result = account.run("spawnctl", "policy", "check", "--json", "--ceiling", file, *flags, policy)
    findings = json.loads(result.out)["findings"]
    assert "invalid-policy" not in [found["id"] for found in findings], findings
    return [found for found in findings if found["id"].endswith("-ceiling")]


@pytest.mark.also("root", "system")
def test_a_running_broker_follows_the_file_with_no_reload(site, ceiling):
    broker = site.serve(OPEN)
    for _ in range(3):  # So that a plan is remembered, and a sandbox prepared.
        broker.run("open", "true").ok()
    broker.run("open", "true", flags=["--sandbox", "box"]).ok()
    ceiling(NO_HOST)
    broker.assert_refuses("open", "CEILING_EXCEEDED", CEILING, "network.mode", "host's network")
    assert broker.report("describe", "open")["refusal_reason"] == "CEILING_EXCEEDED"
    for flags in (["--sandbox", "box"], ["--no-network"]):
        assert broker.refusal("open", flags=flags) == "CEILING_EXCEEDED"
    assert broker.report("status")["ceiling_path"] == str(CEILING)
    ceiling('network.mode = "host" ')  # In place, and of the same size.
    broker.run("open", "true").ok()
    ceiling(NO_HOST)
    assert broker.refusal("open") == "CEILING_EXCEEDED"
    CEILING.unlink()
    broker.run("open", "true").ok()
    assert broker.report("status")["ceiling_path"] == ""


def test_it_bounds_a_private_broker_and_the_built_in_profile(account, ceiling):
    ceiling(NO_HOST)
    assert account.run("spawnctl", "run", "--", "echo", "ran").ok() == "ran"
    ceiling(ROOTS)
    account.run("spawnctl", "run", "--", "true").failed(125, '"builtin"', "workspace.roots")
    ceiling(ROOTS + NO_HOST)
    account.write_policy(OPEN + PLAIN)
    account.run("spawnctl", "run", "-p", "open", "--", "true").failed(125, "network.mode")
    account.run("spawnctl", "run", "-p", "plain", "--", "true").ok()


def test_a_tilde_is_each_callers_own_home(system, ceiling, cleanup):
    passwd = pathlib.Path("/etc/passwd")
    cleanup.callback(passwd.write_text, passwd.read_text())
    for account in (system.ana, system.ben):
        passwd.write_text(re.sub(rf"(?m)^({account.user.name}:.*::).*:", rf"\1{account.home}:",
                                 passwd.read_text()))
    ana, ben = system.serve_both('[profiles.p]\nworkspace.roots = ["~/src"]\n'
                                 f'[profiles.bens]\nworkspace.roots = ["{system.ben.home}/src"]\n')
    ceiling(ROOTS)
    for broker, profile in ((ana, "p"), (ben, "p"), (ben, "bens")):
        broker.run(profile, "true", flags=["--no-workspace"]).ok()
    assert ana.refusal("bens", "may work in", flags=["--no-workspace"]) == "CEILING_EXCEEDED"


def test_a_users_link_moves_neither_a_root_nor_the_ceiling(account, serve, ceiling):
    outside = account.mkdir("outside")
    link = account.symlink("link", outside)
    broker = serve('[profiles.p]\nworkspace.roots = ["~/link"]\n')
    ceiling('workspace.roots = ["~/link"]')
    assert broker.refusal("p", f"may work in {outside}", cwd=outside) == "CEILING_EXCEEDED"
    os.lchown(link, 0, 0)
    broker.run("p", "true", cwd=outside).ok()


def test_one_that_cannot_be_used_refuses_every_spawn(account, serve, ceiling):
    def dangle(path):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        path.symlink_to("/nowhere")
    broker = serve()
    for damage, cause in (
        (lambda: CEILING.write_text(""), "no version"),
        (lambda: ceiling("network.mode ="), "invalid TOML"),
        (lambda: ceiling('network.mod = "none"'), 'did you mean "mode"'),
        (lambda: CEILING.chmod(0o600), "Permission denied"),
        (lambda: CEILING.chmod(0o666), "other users can write"),
        (lambda: os.chown(CEILING, ANA.uid, -1), f"belongs to uid {ANA.uid}"),
        (lambda: DIRECTORY.chmod(0o700), "Permission denied"),
        (lambda: DIRECTORY.chmod(0o777), "other users can write"),
        (lambda: dangle(CEILING), "No such file"),
        (lambda: dangle(DIRECTORY), "No such file"),
    ):
        DIRECTORY.chmod(0o755)
        CEILING.unlink(missing_ok=True)
        ceiling(NO_HOST)
        broker.assert_serving()
        damage()
        assert broker.refusal("plain", CEILING, cause) == "INVALID_CEILING"
    assert "No such file" in broker.report("status")["ceiling_problem"]
    assert "refuses every spawn" in broker.ctl("status").out
    assert re.search("problem +ceiling", broker.ctl("doctor").failed(1).out)
    assert "invalid-ceiling" in account.run("spawnctl", "policy", "check").failed(1).out


def test_it_holds_in_a_user_namespace_that_does_not_map_root(account, ceiling):
    account.write_policy(OPEN + PLAIN)
    ceiling(NO_HOST)
    run = ("unshare", "--map-current-user", "spawnctl", "run", "-p")
    account.run(*run, "open", "--", "true").failed(125, "exceeds the ceiling")
    account.run(*run, "plain", "--", "true").ok()


def test_a_reload_gives_a_running_worker_nothing_above_it(host, cleanup, account, serve, ceiling):
    internet = web.Internet(host, cleanup)
    internet.http("api.test")
    other = internet.http("other.test")
    ceiling(f'network.allow = ["api.test", "{web.ADDRESSES["api.test"]}"]')
    broker = serve(web.profile("p", "api.test"))
    worker = broker.enter("p").account
    worker.run("curl", "-fsS", "http://api.test/").ok()
    account.write_policy(web.profile("p", "api.test", "other.test") + PLAIN)
    broker.ctl("reload").ok()
    assert worker.run("curl", "-fsS", "http://other.test/").code != 0, "it went above the ceiling"
    assert other.seen() == [] and "CEILING_EXCEEDED" in broker.denials()
    told = worker.run("curl", "-sS", "http://api.test/").ok()
    assert "took this worker's proxy away" in told and "spawnctl allow" not in told
    CEILING.unlink()
    broker.ctl("reload").ok()
    worker.run("curl", "-fsS", "http://other.test/").ok()
    ceiling("network.allow = []")
    assert "exceeds the ceiling" in broker.report("reload")["holding"][0]["message"]
    assert len(broker.report("reload", "--stop-revoked")["stopped"]) == 1


def test_it_bounds_a_child_and_what_its_parent_may_spawn(account, serve, ceiling):
    parent = '[profiles.child]\nextends = "plain"\n[profiles.p]\nextends = "plain"\nmay_spawn = '
    ceiling(PROXY + 'may_spawn = ["plain", "open"]')
    broker = serve(OPEN + parent + '["plain", "open"]\n')
    worker = broker.enter("p").account
    worker.run(*nested("plain", "true")).ok()
    worker.run(*nested("open", "true")).failed(125, "exceeds the ceiling")
    account.write_policy(OPEN + parent + '["child"]\n' + PLAIN)
    broker.ctl("reload").ok()
    worker.run(*nested("child", "true")).failed(125, '"p" exceeds the ceiling', "may_spawn")
    CEILING.unlink()
    worker.run(*nested("child", "true")).ok()


def test_only_the_system_broker_serves_even_when_its_socket_is_gone(system, ceiling):
    ana = system.ana
    ana.write_policy(PLAIN)
    run = ("spawnctl", "run", "-p", "plain", "--", "echo", "ran")
    assert ana.run(*run).ok() == "ran"
    own = Broker(ana)
    ceiling('brokers = "system"')
    assert own.refusal("plain", 'brokers = "system"') == "CEILING_EXCEEDED"
    own.stop()
    ana.run("spawnd").failed(2, 'brokers = "system"')
    system.serve().assert_serving()
    # Nothing listens at the system's usual socket.
    assert ana.run(*run).failed(125, CEILING, 'brokers = "system"').out == ""
    ana.run("spawnctl", "--policy", ana.config / "policy.toml", *run[1:]).failed(125, CEILING)
    assert "only the system broker" in ana.run("spawnctl", "doctor").failed(1).out
    assert "above-ceiling" in ana.run("spawnctl", "policy", "check").failed(1).out


def test_doctor_tries_each_profile_under_it(account, ceiling):
    ceiling(ROOTS + NO_HOST)
    account.write_policy(OPEN + PLAIN)
    checks = json.loads(account.run("spawnctl", "doctor", "--json").failed(1).out)["checks"]
    problem, = (each for each in checks if each["level"] == "problem")
    assert problem["message"].startswith("open: ") and "ceiling" in problem["message"]
    assert {("ceiling", "ok"), ("sandbox", "note"), ("profile", "ok")} <= {
        (each["check"], each["level"]) for each in checks}


def test_allow_makes_no_edit_that_it_forbids(account, ceiling):
    ceiling('network.allow = ["*.example.com"]')
    policy = account.write_policy("[profiles.p]\n" + PROXY)
    account.run("spawnctl", "allow", "-p", "p", "a.example.com").ok()
    before = policy.read_text()
    account.run("spawnctl", "allow", "-p", "p", "example.org").failed(None, CEILING, "example.org")
    assert policy.read_text() == before


def test_check_reports_an_error_that_nothing_accepts(account, ceiling):
    ceiling(NO_HOST)
    policy = account.write_policy(OPEN + 'accept.above-ceiling = "I need it"\n' + PLAIN)
    command = ("spawnctl", "policy", "check", "--fail-on", "error")
    text = account.run(*command).failed(1).out
    assert f"error  above-ceiling  {policy}:4:1" in text and "Fix: Narrow the profile" in text
    for flags, count in (([], 1), (["--offline"], 0), (["--offline", "--ceiling", CEILING], 1)):
        run, = json.loads(account.run(*command, "--sarif", *flags).out)["runs"]
        assert [result["ruleId"] for result in run["results"]].count("above-ceiling") == count
    account.run(*command, "--ceiling", "absent.toml").failed(2, "absent.toml")


# A ceiling, a profile within it, and some that exceed it, each under the key that is blamed.
BOUNDS = [
    ('network.allow = ["*.test", "localhost:3000"]',
     PROXY + 'network.allow = ["a.test"]\nnetwork.ask = ["b.test"]\nnetwork.local_ports = [3000]', {
         "network.allow": PROXY + 'network.allow = ["a.test:22"]',
         "network.mode": 'network.mode = "host"',
         "network.local_ports": "network.local_ports = [3128]",
         "network.upstream": PROXY + 'network.upstream = "http://proxy.invalid"',
         "network.ask": PROXY + 'network.ask = ["*"]',
         "ssh_agent.hosts": PROXY + FILTER + 'ssh_agent.hosts = ["a.invalid"]',
         "backend.type": SSH}),
    ('network.allow = ["*"]', PROXY + 'network.allow = ["a.test", "*.b.test:443"]',
     {"network.allow": PROXY + 'network.allow = ["localhost"]'}),
    ("network.local_ports = [5432]", PROXY + 'network.allow = ["a.test:22", "localhost:5432"]',
     {"network.allow": PROXY + 'network.allow = ["127.0.0.2:2375"]',
      "network.upstream": PROXY + 'network.upstream = "http://localhost:2375"'}),
    (NO_HOST, PROXY + 'network.allow = ["*"]\nnetwork.local_ports = [80]\n' + FILTER + ROOTS, {}),
    (ROOTS + 'filesystem.read = ["/opt"]',
     'workspace.roots = ["~/src/a"]\nenv.path = ["/opt/bin", "/usr/games"]\n'
     'filesystem.write = [{ from = "~/src/b", to = "b" }]', {
         "workspace.roots": 'workspace.roots = ["~"]',
         "filesystem.read": 'filesystem.read = ["~/notes"]',
         "filesystem.write": 'filesystem.write = ["/opt/a"]',
         "env.path": 'env.path = ["~/bin"]',
         "filesystem.home_files": 'filesystem.home_files.a = "~/.netrc"'}),
    ('workspace.roots = ["~"]', 'workspace.roots = ["~", "~/src"]',
     {"workspace.roots": 'workspace.roots = ["~/.aws"]',
      "filesystem.read": 'filesystem.read = ["~"]'}),
    ('workspace.hide = ["*.pem"]', ROOTS + 'workspace.hide = ["**/*.pem"]',
     {"workspace.hide": ROOTS, "filesystem.read": 'filesystem.read = ["~/src"]',
      "syscalls.allow": 'syscalls.allow = ["@nested"]'}),
    (HIDE, HIDE + SECRET.replace("token", "~/keys/t") + 'secrets.T.hosts = ["a.test"]',
     {"filesystem.hide": "", "secrets.T.file": HIDE + 'secrets.T.file = "~/keys/t"',
      "env.files": HIDE + 'env = { files = ["~/keys/e"], allow = ["T"] }'}),
    ("git.guard = true", ROOTS,
     {"git.guard": 'git.guard = false\nfilesystem.write = ["~/src"]', "backend.type": SSH}),
    (f"ssh_agent.keys = [{KEY}]", FILTER,
     {"ssh_agent.mode": 'ssh_agent.mode = "forward"',
      "ssh_agent.keys": FILTER.replace(KEY, OTHER_KEY)}),
    ('ssh_agent.mode = "off"', "", {"ssh_agent.keys": FILTER}),
    ('secrets."*".hosts = ["a.test"]', SECRET + 'secrets.T.hosts = ["a.test"]',
     {"secrets.T.hosts": SECRET, "env.inherit": 'env.inherit = ["T"]',
      "network.ca_files": PROXY + 'network.ca_files = ["ca.pem"]',
      "env.files": 'env = { files = ["e"], allow = ["T"] }'}),
    ('secrets.T.command = ["pass", "t"]', 'secrets.T.command = ["pass", "t"]',
     {"secrets.T": 'secrets.T.file = "token"', "secrets.U": 'secrets.U.command = ["pass", "t"]'}),
    ('limits.timeout = "1h"', 'limits.timeout = "1h"\n' + SSH, {"limits.timeout": ""}),
    ('backend.type = "container"', 'backend = { type = "container", image = "a" }',
     {"backend.type": ""}),
    ("ask = true", "ask = true", {"ask": ""}),
    ('network.ask = ["*"]', PROXY + 'network.ask = ["a.test"]',
     {"network.allow": PROXY + 'network.allow = ["a.test"]'}),
    ('approvers.groups = ["release"]', 'ask = true\napprovers.groups = ["release"]',
     {"approvers.users": "ask = true"}),
]


def test_no_key_is_dodged_through_another(account):
    for bound, within, beyond in BOUNDS:
        profiles = {"within": within, **{key.replace(".", "-"): beyond[key] for key in beyond}}
        policy = "".join(f"[profiles.{name}]\n{text}\n" for name, text in profiles.items())
        blamed = {(found["profile"], re.search(r" at (\S+):", found["message"])[1])
                  for found in check(account, bound, policy, "--offline")}
        assert blamed == {(key.replace(".", "-"), key) for key in beyond}, bound


def test_no_key_is_accepted_and_ignored(account):
    for text, cause in (
        ('description = "a"', "gives no access"), ('extends = "a"', "gives no access"),
        ('accept.any-host = "a"', "gives no access"), ('network.quiet = ["a"]', "gives no access"),
        ('secrets.T = { file = "t", id = "a" }', "gives no access"),
        ('env.set.A = "b"', "no bound"), ('brokers = "user"', 'expected "system"'),
        ("[profiles.a]", "at its top level"), ('include = ["a"]', "unknown key"),
        ('secrets."*" = {}', 'needs "hosts"'), ('secrets."*".file = "a"', "unknown key"),
        ('network = { mode = "host", allow = [] }', "no effect"),
        ('ssh_agent = { mode = "forward", hosts = [] }', "no effect"),
        ('backend.image = "a"', "backend.type"),
        ('backend.type = "ssh"\ngit.guard = true', "ssh backend"),
        ('filesystem.read = [{ from = "/a", to = "b" }]', "path alone"),
    ):
        found, = check(account, text, "[profiles.a]", "--offline")
        assert found["id"] == "invalid-ceiling" and cause in found["message"], text
    for text, key in (("nonsense = 1", "description"), ("env.nonsense = 1", " set,")):
        found, = check(account, text, "[profiles.a]", "--offline")
        assert "the keys here are" in found["message"] and key not in found["message"]


def test_a_system_brokers_caller_is_told_how_to_check(system, ceiling):
    ceiling(NO_HOST)
    system.serve(OPEN).refusal("open", "--system")
    (DIRECTORY / "policy.toml").write_text("version = 1\n")
    for words in (["check"], ["explain", "open"], ["who-can", "TOKEN"]):
        system.ana.run("spawnctl", "policy", *words).failed(2, "add --system")


def test_the_examples_are_valid(account):
    examples = re.findall(r"```toml\n(.*?)```", (CHECKOUT / "docs/ceiling.md").read_text(), re.S)
    assert examples
    for text in (*examples, (CHECKOUT / "deploy/examples/ceiling.toml").read_text()):
        assert check(account, text.replace("version = 1\n", ""), "[profiles.a]\n" + ROOTS,
                     "--offline", "--system") == []
