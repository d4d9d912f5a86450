"""spawnctl policy verify: it passes sound sandboxes, and names what is wrong with others."""

import json
import socket

import pytest

from harness.account import canaries_in
from harness.broker import PLAIN, read_audit
from harness.engine import IMAGE, Engine
from harness.once import as_user
from harness.remote import Remote
from harness.ssh import Agent, fingerprint, make_key
from harness.waiting import readable

RICH = """
workspace.hide = ["private", "note"]
workspace.read_only = ["sub/fixed"]
env.files = ["p.env"]
env.allow = ["TOKEN"]
env.set.EDITOR = "vi"
secrets.GH = { file = "gh", hosts = ["api.example.test"] }
network = { mode = "proxy", allow = ["api.example.test"], local_ports = [4567] }
syscalls.deny = ["flock"]
"""
LOCAL = RICH + 'syscalls.allow = ["@debug"]\nmay_spawn = ["plain"]\n'
ONLY_SECRETS = """
secrets.GH = { file = "gh", hosts = ["api.example.test"] }
secrets.FILED = { file = "gh", as_file = true }
network = { mode = "proxy", allow = ["api.example.test"] }
"""
RESTRICTED = 'commands = [["true"]]\n'


def profile(keys, name="p"):
    return f'[profiles.{name}]\nextends = "plain"\n{keys}\n'


def furnish(owner, caller):
    owner.write_token("p.env")
    owner.write_token("gh", "{}")
    for name in ("private/key", "note", "sub/fixed"):
        caller.write(caller.project / name, "text")


def parsed(result):
    assert result.code in (0, 1) and not canaries_in(result.out + result.err), result
    report = json.loads(result.out)
    report["differences"] = {(each["area"], each["subject"]) for each in report["checks"]
                             if not each["same"]}
    report["found"] = {each["subject"]: each["found"] for each in report["checks"]}
    assert result.code == bool(report["differences"])
    return report


def verify(broker, name="p", **options):
    return parsed(broker.ctl("policy", "verify", name, "--json", **options))


def passed(report):
    assert not report["differences"], str([each for each in report["checks"] if not each["same"]])
    return report


@pytest.mark.also("root", "system")
def test_sound_sandboxes_pass_and_nothing_is_left(site):
    furnish(site.owner, site.caller)
    broker = site.serve(profile(LOCAL) + profile(LOCAL + RESTRICTED, "narrow")
                        + profile('network.mode = "host"', "open") + profile(ONLY_SECRETS, "bare"))
    if site.owner is not site.caller:
        (site.owner.config / "policy.toml").chmod(0o644)
    before = sorted(site.caller.project.rglob("*")), sorted(site.caller.runtime.iterdir())
    for name, how in (("p", "running"), ("narrow", "copy")):
        report = passed(verify(broker, name))
        found = report["found"]
        assert report["broker"] == how
        assert (found["GH"], found["EDITOR"]) == ("a placeholder", "a value")
        assert (found["ptrace"], found["mount"], found["flock"]) == (
            "allowed", "refused", "refused")
        assert found[str(site.caller.project / "private")] == "hidden"
        assert found[str(site.owner.config / "policy.toml")] == "absent"
        assert found["the proxy's answer for a made-up name"] == "403"
    assert passed(verify(broker, "bare"))["found"]["GIT_CONFIG_PARAMETERS"] == "a value"
    assert passed(verify(broker, "open"))["found"]["a listener on the host's loopback"] == (
        "reachable")
    assert before == (sorted(site.caller.project.rglob("*")), sorted(site.caller.runtime.iterdir()))
    assert list(broker.state.glob("homes/*/p/home/*")) == []
    assert broker.audit("spawn")[0]["labels"] == {"spawnctl": "policy verify"}


@as_user
def test_a_policy_file_gets_a_private_broker(account):
    account.write("data/file", "text")
    keys = ('filesystem.write = [{ from = "~/data", to = "data" }]\nsyscalls.allow = ["@nested"]\n'
            'filesystem.home_files = { ".a/b" = "~/data/file" }\nlimits.timeout = "1h30m"\n')
    path = account.write_policy(PLAIN + profile(keys) + profile(keys + RESTRICTED, "narrow"))
    for name, words in (("p", "a private broker"), ("narrow", "on a copy")):
        text = account.run("spawnctl", "--policy", path, "policy", "verify", name).ok()
        assert words in text and text.endswith("The sandbox is as claimed.")
    assert [record["profile"] for record in read_audit(account.state, "spawn")] == ["p"]
    account.run("spawnctl", "--policy", path, "policy", "verify", "nope").failed(2, "no profile")


@as_user
def test_a_sandbox_that_is_wider_than_the_file_is_caught(serve, account):
    furnish(account, account)
    data = account.write("data/file", "text").parent
    keys = [make_key(account, name) for name in ("one", "two")]
    agent = Agent(account, *keys)
    one, two = (fingerprint(account, key) for key in keys)
    filtered = f'ssh_agent = {{ mode = "filter", keys = ["{one}"] }}'
    proxy = 'network = { mode = "proxy", allow = ["a.test"] }\nsecrets.GH.file = "gh"\n'
    project = account.project
    # What the broker loaded, what the file then says, and the difference.
    cases = [
        ('env.inherit = ["TOKEN"]', "", "variables", "TOKEN"),
        (proxy, proxy + 'secrets.GH.hosts = ["a.test"]', "variables", "GH"),
        ('filesystem.read = ["~/data"]', "", "mounts", data),
        ("", "workspace.writable = false", "mounts", project),
        ("", 'workspace.read_only = ["note"]', "mounts", project / "note"),
        ('filesystem.tmp = "profile"', "", "mounts", "/tmp"),
        ('limits.tmp = "64M"', 'limits.tmp = "32M"', "limits", "the size of /tmp"),
        ('limits.tmp = "8G"', "", "limits", "the size of /dev/shm"),
        ("limits.processes = 200", "limits.processes = 20", "limits", "the number of processes"),
        ("", 'limits.memory = "1G"', "limits", "limits.memory"),
        ("", "limits.cpus = 1", "limits", "limits.cpus"),
        ("", 'workspace.hide = ["private"]', "hidden", project / "private"),
        ('filesystem.read = ["~/data"]', 'secrets.S.file = "~/data/file"', "protected",
         data / "file"),
        ('syscalls.allow = ["@debug"]', "", "syscalls", "ptrace"),
        ('syscalls.allow = ["@nested"]', "", "syscalls", "unshare"),
        ("", 'syscalls.deny = ["flock"]', "syscalls", "flock"),
        ('network.mode = "host"', "", "network", "a listener on the host's loopback"),
        ("network.local_ports = [4567]", "", "network", "listening ports"),
        ('ssh_agent.mode = "forward"', "", "agent", "its socket"),
        ('ssh_agent.mode = "forward"', filtered, "agent", two),
        ('may_spawn = ["plain"]', "", "broker", "/run/spawnd/broker.sock"),
        ("", RESTRICTED, "commands", "the probe's shell"),
    ]

    def policy(side):
        return profile(filtered) + "".join(profile(case[side], f"p{number}")
                                           for number, case in enumerate(cases))
    broker = serve(policy(0), env=agent.env)
    found = passed(verify(broker))["found"]
    assert found[one] == "present" and two not in found
    account.write_policy(policy(1) + PLAIN)
    for number, (_, _, area, subject) in enumerate(cases):
        assert (area, str(subject)) in verify(broker, f"p{number}")["differences"], cases[number]
    result = broker.ctl("policy", "verify", "p0")
    assert result.code == 1 and "TOKEN" in result.out and "2 differences." in result.out


@pytest.mark.isolated
def test_the_workers_user_is_compared(system):
    run_as = f'run_as = "{system.ben.user.name}"\n'
    narrow = profile(run_as + RESTRICTED, "narrow")
    broker = system.serve(profile(run_as) + narrow)
    (system.owner.config / "policy.toml").chmod(0o644)
    found = passed(verify(broker))["found"]
    assert (found["uid"], found["fchmod to setuid"]) == (str(system.ben.user.uid), "refused")
    assert any("run_as" in what for what in passed(verify(broker, "narrow"))["skipped"])
    system.write_policy(profile("")).chmod(0o644)
    differences = verify(broker)["differences"]
    assert {("privileges", "uid"), ("syscalls", "fchmod to setuid")} <= differences


@pytest.mark.isolated
@pytest.mark.also("root")
def test_a_container_is_verified(serve, account):
    furnish(account, account)
    engine = Engine(account)
    backend = f'backend = {{ type = "container", image = "{IMAGE}" }}\n'
    broker = serve(profile(RICH + backend), env=engine.env)
    assert passed(verify(broker))["found"]["no_new_privs"] == "1"
    account.write_policy(PLAIN + profile(RICH + backend + "workspace.writable = false"))
    assert ("mounts", str(account.project)) in verify(broker)["differences"]


@as_user
def test_over_ssh_what_is_not_claimed_is_skipped(serve, account):
    policy = f"[profiles.p]\nbackend = {Remote(account).backend}\n"
    broker = serve(policy + 'env.set.EDITOR = "vi"\n')
    report = passed(verify(broker))
    assert report["found"]["EDITOR"] == "a value" and "ssh confines none" in report["skipped"][0]
    account.write_policy(policy)
    assert verify(broker)["differences"] == {
        ("variables", "EDITOR"), ("policy", "what the broker has loaded")}


@as_user
def test_a_repository_with_an_env_file_passes(serve, account):
    account.init_repository()
    account.write(account.project / ".env", "A=1")
    assert verify(serve(), "plain")["differences"] == set()


@as_user
def test_the_git_guard_is_tested_and_the_project_left_alone(serve, account):
    account.init_repository()
    git = account.project / ".git"
    broker = serve(profile("git.guard = false"))
    before = (git / "config").read_text(), sorted((git / "hooks").iterdir())
    found = passed(verify(broker, "plain"))["found"]
    assert found[str(git / "config")] == found[str(git / "hooks")] == "guarded"
    assert found["a worker's ordinary file"] == "reaches the host"
    assert {found[f"a worker's {what}"] for what in ("hook", "core.fsmonitor", "commondir")} == {
        "kept from it"}
    assert before == ((git / "config").read_text(), sorted((git / "hooks").iterdir()))
    assert list((account.root / "tmp").iterdir()) == []
    assert "the git guard: git.guard turns it off" in passed(verify(broker))["skipped"]
    account.write_policy(PLAIN + profile(""))
    unguarded = {("git", str(git / name)) for name in ("config", "hooks")}
    assert unguarded < verify(broker)["differences"]


@as_user
def test_hosts_and_rules_are_tested_and_no_host_is_contacted(serve, account, cleanup):
    server = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    own = f"127.0.0.1:{server.getsockname()[1]}"
    account.write_token("key", "{}")
    broker = serve(f"""
        [profiles.p]
        limits.processes = 50
        network.mode = "proxy"
        network.allow = ["api.test", "*.wild.test:8443", "{own}"]
        network.deny = ["bad.wild.test:8443"]
        logins.demo = {{ token_url = "https://a.wild.test:8443/t", hosts = ["a.wild.test"] }}
        [profiles.p.secrets.KEY]
        file = "key"
        hosts = ["api.test", "{own}"]
        requests = ["GET api.test/repos/**", "GRAPHQL-QUERY api.test/graphql", "* {own}/a",
                    "WEBSOCKET api.test/live"]
        git.fetch = ["api.test/acme/*"]
        git.push = {{ "api.test/acme/app" = ["agent/*"] }}""")
    found = passed(verify(broker))["found"]
    push = "POST api.test/acme/app/git-receive-pack with KEY, to "
    allowed = ["api.test:443", "spawnd-probe.wild.test:8443", own, f"DELETE {own}/a with KEY",
               "GET api.test/repos/a/b with KEY", "POST api.test/graphql with KEY, a query",
               "GET api.test/acme/a/info/refs?service=git-upload-pack with KEY",
               push + "push refs/heads/agent/a", "WEBSOCKET api.test/live with KEY",
               "GET a.wild.test:8443/spawnd-probe with logins.demo"]
    refused = ["api.test:9", "wild.test:8443", "bad.wild.test:8443", "spawnd-probe.api.test:443",
               "DELETE api.test/repos/a/b with KEY", "POST api.test/graphql with KEY, a mutation",
               "GET api.test/spawnd-probe with another credential",
               push + "push refs/heads/spawnd-probe", push + "delete refs/heads/agent/a"]
    assert {subject: found.get(subject) for subject in allowed + refused} == {
        **dict.fromkeys(allowed, "allowed"), **dict.fromkeys(refused, "refused")}
    assert found["the number of processes"] == "at most 50"
    assert not readable(server, 0) and broker.audit("use") == []


@as_user
def test_limits_on_time_and_spawns_are_tested(serve):
    limits = 'limits = { timeout = "1h", idle = "1h", concurrent = 2 }'
    report = passed(verify(serve(profile(limits))))
    found = report["found"]
    assert found["a command at its timeout"] == found["an idle named sandbox"] == "ended"
    assert found["spawns at once, with a limit of 2"] == "2"
    assert not [what for what in report["skipped"] if "limits" in what]
