"""Loading the policy again, all or nothing, and the cache of secrets that it drops."""

import signal
import subprocess
import time

import pytest

from harness.broker import PLAIN, nested
from harness.waiting import PATIENCE, wait_for

SLEEP = ("sh", "-c", "echo ready; exec sleep infinity")


@pytest.mark.also("system")
def test_spawnctl_and_sighup_load_the_policy_again(site):
    broker = site.serve("[profiles.first]")
    owners = broker.called_by(site.owner)
    site.write_policy("[profiles.second]")
    assert broker.profiles() == ["first", "plain"]
    owners.ctl("reload").ok()
    assert broker.profiles() == ["plain", "second"]
    assert broker.refusal("first") == "UNKNOWN_PROFILE"
    site.write_policy("[profiles.third]")
    broker.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "third" in broker.profiles(), "the new policy")
    broker.run("third", "true").ok()
    wait_for(lambda: len(broker.audit("reload")) == 2, "a record of each reload")


@pytest.mark.also("root")
def test_a_bad_policy_leaves_the_last_good_one_whole(serve, account):
    broker = serve("[profiles.old]")
    worker = broker.start("old")
    policy = account.config / "policy.toml"
    account.write(account.config / "more.toml", "[profiles.bad]\nnetwrok.mode = 1")
    for spoil, word in (
        (lambda: account.write_policy("[profiles.new]\n[profiles"), "policy.toml:3"),
        (lambda: account.write_policy('include = ["more.toml"]\n[profiles.new]'), "netwrok"),
        (lambda: account.write_policy("[profiles.new]").chmod(0o666), "chmod"),
        (policy.unlink, "policy.toml"),
    ):
        spoil()
        broker.ctl("reload", "--stop-revoked").failed(None, word)
        logged = broker.log().count(word)
        broker.process.send_signal(signal.SIGHUP)
        wait_for(lambda: broker.log().count(word) > logged, "the error in the log")
        assert broker.profiles() == ["old", "plain"]
        assert broker.report("status")["policy_changed"] is True
    assert worker.poll() is None
    broker.run("old", "true").ok()


def test_status_says_when_the_files_differ_from_what_is_loaded(serve, account):
    include = account.mkdir(account.config / "policy.d")
    text = 'include = ["policy.d/*.toml"]\n'
    broker = serve(text)
    account.write_policy(text + PLAIN)
    for change in (lambda: account.write_policy(text + PLAIN + "[profiles.p]"),
                   lambda: account.write(include / "a.toml", "[profiles.a]"),
                   lambda: account.write(include / "a.toml", "[profiles.b]"),
                   (include / "a.toml").unlink):
        before = broker.report("status")
        assert before["policy_changed"] is False
        change()
        assert broker.report("status")["policy_changed"] is True
        broker.ctl("reload").ok()
        assert broker.report("status")["policy_load_time"] != before["policy_load_time"]


@pytest.mark.also("system")
def test_running_spawns_go_on_and_their_requests_meet_the_new_policy(site):
    children = "[profiles.a]\n[profiles.b]\n"
    broker = site.serve(children + '[profiles.agent]\nmay_spawn = ["a"]')
    owners = broker.called_by(site.owner)
    agent = broker.enter("agent")
    agent.account.background(*nested("a", *SLEEP))
    running = broker.spawn_ids()
    site.write_policy(children + 'env.set.V = "new"\n[profiles.agent]\nmay_spawn = ["b"]')
    owners.ctl("reload").ok()
    assert agent.refusal("a") == "PROFILE_NOT_GRANTED"
    assert agent.run("b", "printenv", "V").ok() == "new"
    site.write_policy(children)
    owners.ctl("reload").ok()
    assert agent.run("b", "echo", "ran").failed(125).out == ""
    assert broker.spawn_ids() == running


BASE = 'extends = "plain"\n'
# A profile before and after the reload. None: it is gone.
REVOKED = {
    "removed": ("", None),
    "secret": ('secrets.T.file = "token"', ""),
    "source": ('secrets.T.file = "token"', 'secrets.T.file = "another"'),
    "variable": ('env = { files = ["a.env"], allow = ["TOKEN"] }', 'env.files = ["a.env"]'),
    "network": ('network.mode = "host"', ""),
    "grant": ('filesystem.read = ["~/data"]', ""),
    "grant-write": ('filesystem.write = ["~/data"]', 'filesystem.read = ["~/data"]'),
    "grant-of-usr": ('filesystem.read = [{ from = "/usr", to = "/hostusr" }]', ""),
    "hide-by-link": ('workspace.hide = ["top"]', 'workspace.hide = ["top", "top/link"]'),
    "read-only-by-link": ('workspace.read_only = ["top"]',
                          'workspace.read_only = ["top", "top/link"]'),
    "grant-below": ('filesystem.read = ["~/data"]', 'filesystem.read = ["~/data/sub"]'),
    "inherit": ('env.inherit = ["FOO*"]', 'env.inherit = ["FOO"]'),
    "writable": ("", "workspace.writable = false"),
    "roots": ("", 'workspace.roots = ["~/data"]'),
    "hide": ("", 'workspace.hide = ["file"]'),
    "command": ("", 'commands = [["true"]]'),
    "agent": ('ssh_agent.mode = "forward"', ""),
    "syscalls": ('syscalls.allow = ["@debug"]', ""),
}
KEPT = {
    "same": ('secrets.T.file = "token"', 'secrets.T.file = "token"'),
    "described": ('description = "old"', 'description = "new"'),
    "more-secrets": ("", 'secrets.T.file = "token"'),
    "more-grants": ("", 'filesystem.read = ["~/data"]'),
    "more-write": ('filesystem.read = ["~/data"]', 'filesystem.write = ["~/data"]'),
    "grant-above": ('filesystem.read = ["~/data/sub"]', 'filesystem.read = ["~/data"]'),
    "more-inherit": ('env.inherit = ["FOO"]', 'env.inherit = ["FOO*"]'),
    "more-roots": ("", 'workspace.roots = ["~/src", "~/data"]'),
    "more-network": ("", 'network.mode = "host"'),
    "more-commands": ('commands = [["sh", "..."]]', ""),
    "less-hidden": ('workspace.hide = ["file"]', ""),
}


def test_stop_revoked_kills_only_what_the_new_policy_would_not_give(serve, account):
    def policy(version):
        return "".join(f"[profiles.{name}]\n{BASE}{texts[version]}\n"
                       for name, texts in (REVOKED | KEPT).items() if texts[version] is not None)
    for name in ("token", "another", "a.env"):
        account.write_token(name)
    account.mkdir("data")
    account.mkdir("data/sub")
    account.symlink(account.mkdir("src/project/top") / "link", "../file")
    account.write("src/project/file", "")
    broker = serve(policy(0))
    callers = {name: broker.start(name, stderr=subprocess.PIPE) for name in REVOKED | KEPT}
    account.write_policy(policy(1) + PLAIN)
    broker.ctl("reload").ok()
    assert len(broker.spawn_ids()) == len(callers)

    stopped = broker.report("reload", "--stop-revoked")["stopped"]
    assert {spawn["profile"] for spawn in stopped} == set(REVOKED)
    for name in REVOKED:
        assert callers[name].wait(PATIENCE) == 125
        assert b"policy" in callers[name].stderr.read()
    assert {r["profile"]: r["cause"] for r in broker.audit("exit")} == dict.fromkeys(
        REVOKED, "revoked")
    assert {spawn["profile"] for spawn in broker.report("ps")["spawns"]} == set(KEPT)


@pytest.mark.isolated
def test_stop_revoked_follows_callers_and_may_spawn(system):
    policy = "[profiles.a]\n[profiles.b]\n[profiles.agent]\nmay_spawn = {}"
    anas, bens = system.serve_both(policy.format(["a", "b"]))
    agents = [broker.enter("agent") for broker in (anas, bens)]
    for agent in agents:
        for profile in "ab":
            agent.account.background(*nested(profile, *SLEEP))
    system.write_policy(policy.format(["a"]), '[[callers]]\nusers = ["ana"]\nprofiles = ["agent"]')
    roots = anas.called_by(system.owner)
    roots.ctl("reload", "--stop-revoked").ok()
    assert agents[1].account.process.wait(PATIENCE) == 125
    wait_for(lambda: len(roots.spawn_ids("--all")) <= 2, "the revoked spawns' end")
    assert [spawn["profile"] for spawn in anas.report("ps")["spawns"]] == ["agent", "a"]


@pytest.mark.isolated
def test_a_worker_does_not_keep_what_its_caller_has_lost(system):
    policy = '[profiles.a]\n[profiles.agent]\nmay_spawn = ["a"]'
    broker = system.serve(policy)
    agent, roots = broker.enter("agent"), broker.called_by(system.owner)
    agent.run("a", "true").ok()
    system.write_policy(policy, '[[callers]]\nusers = ["ben"]\nprofiles = ["*"]')
    roots.ctl("reload").ok()
    assert agent.run("a", "echo", "ran").failed(125).out == ""


def counting(cache, first=":"):
    """Profiles p and twin, whose secret is the number of times that its command has run."""
    return f"""
        [profiles.p]
        extends = "plain"
        secrets.N.command = ["sh", "-c", "echo >>calls; n=$(wc -l <calls); {first}; echo $n"]
        secrets.N.cache = "{cache}"
        [profiles.twin]
        extends = "p"
    """


def fetched(broker, profile="p", **options):
    return int(broker.run(profile, "printenv", "N", **options).ok())


@pytest.mark.also("system")
def test_a_secret_is_cached_by_profile_and_workspace_until_a_reload(site):
    broker = site.serve(counting("1h"))
    beside = site.caller.mkdir("src/beside")
    for _ in range(2):
        assert [fetched(broker), fetched(broker, "twin"), fetched(broker, cwd=beside)] == [1, 2, 3]
    broker.called_by(site.owner).ctl("reload").ok()
    assert [fetched(broker), fetched(broker)] == [4, 4]


@pytest.mark.isolated
def test_a_secret_is_cached_by_caller(system):
    brokers = system.serve_both(counting("1h"))
    assert [fetched(broker, flags=["--no-workspace"]) for broker in brokers * 2] == [1, 2, 1, 2]


def test_a_cached_secret_expires(serve):
    broker = serve(counting("500ms"))
    began = time.monotonic()
    assert fetched(broker) == 1
    wait_for(lambda: fetched(broker) == 2, "a new value")
    assert time.monotonic() - began >= 0.5


def test_a_failure_is_not_cached(serve):
    broker = serve(counting("1h", "[ $n != 1 ] || exit 1"))
    assert broker.refusal("p") == "SOURCE_UNAVAILABLE"
    assert [fetched(broker), fetched(broker)] == [2, 2]


HELD = "until [ -e go ]; do sleep 0.02; done"


def start_fetching(broker):
    return broker.account.start(*broker.run_argv("p", "printenv", "N"))


def test_spawns_that_start_together_run_the_command_once(serve, account):
    broker = serve(counting("1h", HELD))
    callers = [start_fetching(broker) for _ in range(8)]
    wait_for((account.config / "calls").exists, "the command")
    for _ in range(5):  # Time for the others' requests to arrive.
        broker.assert_serving()
    account.write(account.config / "go", "")
    assert [caller.output.rest() for caller in callers] == ["1\n"] * 8


def test_a_caller_that_gives_up_does_not_fail_those_that_wait_with_it(serve, account):
    broker = serve(counting("1h", HELD))
    first = start_fetching(broker)
    wait_for((account.config / "calls").exists, "the command")
    second = start_fetching(broker)
    for _ in range(3):
        broker.assert_serving()
    first.kill()
    first.wait(PATIENCE)
    broker.assert_serving()
    account.write(account.config / "go", "")
    assert second.output.rest() in ("1\n", "2\n")


def test_a_value_fetched_across_a_reload_is_not_cached(serve, account):
    broker = serve(counting("1h", HELD))
    early = start_fetching(broker)
    wait_for((account.config / "calls").exists, "the command")
    broker.ctl("reload").ok()
    account.write(account.config / "go", "")
    early.wait(PATIENCE)
    assert fetched(broker) == 2
