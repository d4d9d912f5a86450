"""A profile does not bring its credentials into a project that another writes."""

import concurrent.futures
import fcntl
import json

import pytest

from harness import wire as wires
from harness.broker import Broker, nested, read_audit
from harness.inside import INNER_SOCKET
from harness.waiting import wait_for
from harness.wire import Wire

SHARED = "WORKSPACE_SHARED"
ROOTS = 'workspace.roots = ["~/src"]\n'
TOKEN = 'secrets.TOKEN.file = "work"\n'


def two(work="", personal=""):
    return f"[profiles.work]\n{ROOTS}{TOKEN}{work}\n[profiles.personal]\n{ROOTS}{personal}\n"


@pytest.fixture
def token(account):
    account.write_token("other", "{}")
    return account.write_token("work", "{}")


def share(broker, profile, directory):
    return Wire(broker.account, broker.socket).call(
        "Share", profile=profile, directory=bytes(directory))


@pytest.mark.also("root", "system")
def test_a_profile_with_credentials_is_refused_where_another_has_written(site):
    token, project = site.owner.write_token("work", "{}"), site.caller.project
    broker = site.serve(two().replace("~", str(site.caller.home)))
    broker.sh("personal", "echo 'echo $TOKEN >loot' >build.sh").ok()
    broker.assert_refuses("work", SHARED, f"`spawnctl share -p work {project}`", '"personal"',
                          "workspace.shared_with", argv=["sh", "build.sh"])
    assert not (project / "loot").exists()
    broker.run("work", "true", cwd=site.caller.mkdir("src/own")).ok()
    broker.run("work", "true", flags=["--no-workspace"]).ok()

    # The control: this is what the refusal prevents.
    shared = share(broker, "work", project)
    assert (shared.project, list(shared.profiles)) == (str(project), ["personal"])
    broker.run("work", "sh", "build.sh").ok()
    assert broker.run("personal", "cat", "loot").ok() == token
    record, = broker.audit("share")
    assert (record["profile"], record["project"], record["profiles"], record["caller"]["uid"]) == (
        "work", str(project), "personal", site.caller.user.uid)


ENV = 'env = {{ files = {}, allow = ["A"] }}\n'
PROXY = 'network = { mode = "proxy", allow = ["a.invalid"] }\n'
PLACEHOLDER = PROXY + 'secrets.TOKEN = { file = "work", hosts = ["a.invalid"] }\n'
KEY = 'ssh_agent = {{ mode = "filter", keys = ["SHA256:' + "A" * 43 + '"], hosts = [{}] }}\n'


@pytest.mark.parametrize("holder, lacks, has", [
    (TOKEN, 'secrets.TOKEN.file = "other"', 'secrets = { X.file = "work", Y.file = "other" }'),
    ('secrets.T.command = ["cat", "work"]', 'secrets.T.command = ["cat", "other"]',
     'secrets.U.command = ["cat", "work"]'),
    (TOKEN, PLACEHOLDER, TOKEN),
    (PLACEHOLDER, "", TOKEN),
    (ENV.format(["a.env"]), ENV.format(["a.env", "b.env"]), ENV.format(["b.env", "a.env"])),
    (ENV.format(["raw.env", "uses.env"]), ENV.format(["uses.env"]),
     ENV.format(["raw.env", "uses.env"])),
    (KEY.format('"git@a.invalid"'), KEY.format('"git@b.invalid"'), 'ssh_agent.mode = "forward"'),
    ('env.inherit = ["TOKEN"]', "", 'env.inherit = ["TOKEN"]'),
], ids=["file", "command", "value", "placeholder", "env", "expanded", "agent", "inherited"])
def test_only_a_writer_that_lacks_a_credential_counts(serve, account, token, holder, lacks, has):
    for name, template in (("a", "A={}"), ("b", "A={}"), ("raw", "R={}"), ("uses", "A=${{R:-x}}")):
        account.write_token(f"{name}.env", template)
    broker = serve("".join(f"[profiles.{name}]\n{ROOTS}{keys}\n" for name, keys in (
        ("holder", holder), ("lacks", lacks), ("has", has))))
    for name in ("has", "lacks"):
        broker.run(name, "true", cwd=account.mkdir(f"src/{name}")).ok()
    broker.run("holder", "true", cwd=account.home / "src/has").ok()
    assert broker.refusal("holder", cwd=account.home / "src/lacks") == SHARED


@pytest.mark.parametrize("work, personal", [
    ('workspace.shared_with = ["pers*"]', ""),
    ('may_spawn = ["personal"]', ""),
    ("", 'may_spawn = ["work"]'),
    ("", f'may_spawn = ["between"]\n[profiles.between]\n{ROOTS}may_spawn = ["work"]'),
    ("", "workspace.writable = false"),
])
def test_the_policy_can_allow_it(serve, token, work, personal):
    broker = serve(two(work, personal))
    broker.start("work")
    broker.run("personal", "true").ok()
    broker.run("work", "true").ok()
    assert broker.refusal("plain") == SHARED


def test_it_is_the_profile_with_credentials_that_must_agree(serve, token):
    broker = serve(two("workspace.writable = false", 'workspace.shared_with = ["work"]'))
    broker.run("personal", "true").ok()
    assert broker.refusal("work") == SHARED


def test_the_policy_counts_as_it_is_now(serve, account, token):
    broker = serve(two(personal=TOKEN))

    def reload(policy):
        account.write_policy(policy)
        broker.ctl("reload").ok()
    broker.run("personal", "true").ok()
    broker.run("work", "true").ok()
    more = 'secrets.MORE.file = "other"\n'
    reload(two(more, TOKEN + more))
    broker.run("work", "true").ok()
    reload(two(more + 'workspace.shared_with = ["personal"]', TOKEN))
    broker.run("work", "true").ok()
    reload(two(more, TOKEN))
    assert broker.refusal("work") == SHARED


def test_a_profile_never_conflicts_with_its_own_past(serve, account, token):
    first = serve(f"[profiles.work]\n{ROOTS}")
    first.run("work", "true").ok()
    first.stop()
    serve(two()).run("work", "true").ok()


@pytest.mark.parametrize("grant, flags", [
    ("", ["--workspace", "{}/.."]),
    ("", ["--workspace", "{}/part"]),
    ("~/src", ["--no-workspace"]),
    ("~/src/project", ["--no-workspace"]),
    ("~/src/project/part/file", ["--no-workspace"]),
], ids=["wider", "part", "wider-grant", "grant", "file-grant"])
def test_a_writer_of_more_or_less_than_the_project_counts(serve, account, token, grant, flags):
    account.write(account.project / "part/file", "")
    flags = [flag.format(account.project) for flag in flags]
    broker = serve(two(personal=f'filesystem.write = ["{grant}"]' if grant else ""))
    running = broker.start("work", "echo ready; cat")
    assert broker.refusal("personal", "is running", "spawnctl share", "workspace.shared_with",
                          flags=flags) == SHARED
    running.communicate()
    broker.run("work", "true").ok()
    broker.run("personal", "true", flags=flags).ok()
    assert broker.refusal("work") == SHARED
    share(broker, "work", account.project)
    broker.run("work", "true").ok()


def test_a_wider_workspace_counts_for_the_projects_that_it_held(serve, account, token):
    broker, src = serve(two()), account.home / "src"
    broker.run("personal", "mkdir", "made", cwd=src).ok()
    assert broker.refusal("work", cwd=src / "made") == SHARED
    for _ in range(2):
        broker.run("work", "true", cwd=account.mkdir("src/later")).ok()
    broker.start("personal", "mkdir last; echo ready; sleep infinity", cwd=src)
    assert broker.refusal("work", cwd=src / "later") == SHARED
    broker.kill()
    assert Broker(account).refusal("work", cwd=src / "last") == SHARED


def test_a_linked_worktree_shares_its_repositorys_writers(serve, account, token):
    account.init_repository()
    account.sh("git worktree add -q ../linked").ok()
    broker = serve(two())
    broker.run("personal", "true").ok()
    assert broker.refusal("work", cwd=account.home / "src/linked") == SHARED
    share(broker, "work", account.home / "src/linked")
    broker.run("work", "true", cwd=account.home / "src/linked").ok()


def test_records_follow_a_renamed_project_and_go_with_it(serve, account, token):
    broker, old = serve(two()), account.mkdir("src/old")
    broker.run("personal", "true", cwd=old).ok()
    moved = old.rename(account.mkdir("src/deeper") / "new")
    assert broker.refusal("work", cwd=moved) == SHARED
    broker.run("work", "true", cwd=account.mkdir("src/old")).ok()
    share(broker, "work", moved)
    moved = moved.rename(account.home / "src/third")
    broker.run("work", "true", cwd=moved).ok()
    broker.run("plain", "true", cwd=moved).ok()
    assert broker.refusal("work", '"plain"', cwd=moved) == SHARED
    moved.rmdir()
    broker.run("work", "true", cwd=account.mkdir(moved)).ok()


def test_a_named_sandbox_counts_as_running_until_it_ends(serve, account, token):
    broker = serve(two())
    broker.run("work", "true", flags=["--sandbox", "box"]).ok()
    assert broker.refusal("personal", "is running") == SHARED
    broker.ctl("stop", "-p", "work", "box").ok()
    broker.run("personal", "true").ok()
    assert broker.refusal("work", flags=["--sandbox", "box"]) == SHARED


def test_share_admits_a_writer_that_was_refused_and_only_in_that_project(serve, account, token):
    broker, other = serve(two()), account.mkdir("src/other")
    broker.run("personal", "true", cwd=other).ok()
    broker.start("work")
    assert broker.refusal("personal") == SHARED
    assert list(share(broker, "work", account.project).profiles) == ["personal"]
    broker.run("personal", "true").ok()
    assert broker.refusal("work", cwd=other) == SHARED


def private(account, *argv):
    """Through a broker of its own, on the same state directory."""
    return account.run("spawnctl", "run", *argv)


def test_another_brokers_writer_stops_a_repeated_command(serve, account, token):
    broker = serve(two())

    def repeat():
        broker.run("work", "true").ok()
        return broker.report("status")["prepared_sandboxes"]
    wait_for(repeat, "a prepared sandbox")
    # Its profile has the same name, and is another.
    other = account.write("other/policy.toml", f"version = 1\n[profiles.work]\n{ROOTS}")
    private(account, "--policy", other, "-p", "work", "--", "true").ok()
    assert broker.refusal("work", "of another policy") == SHARED


def test_a_writer_waits_for_another_brokers_worker_but_not_a_killed_one(serve, account, token):
    broker = serve(two('workspace.shared_with = ["friend"]'))
    other = account.write("other/policy.toml", "version = 1\n" + "".join(
        f"[profiles.{name}]\n{ROOTS}" for name in ("friend", "stranger")))
    broker.start("work")
    private(account, "--policy", other, "-p", "friend", "--", "true").ok()
    private(account, "--policy", other, "-p", "stranger", "--", "true").failed(125, "is running")
    broker.kill()
    private(account, "--policy", other, "-p", "stranger", "--", "true").ok()


def test_of_two_that_start_at_once_only_one_runs(account, token):
    policy = account.write_policy(two())

    def start(profile, project):
        process = account.start("spawnctl", "run", "--policy", policy, "-p", profile, "--",
                                "sh", "-c", "echo ran; exec cat", cwd=project)
        return process.stdout.readline() == b"ran\n"
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for number in range(8):
            project = account.mkdir(f"src/{number}")
            assert sum(pool.map(start, ("work", "personal"), [project] * 2)) == 1
    assert [record["reason"] for record in read_audit(account.state, "refusal")] == [SHARED] * 8


def test_a_worker_cannot_share_and_its_children_are_judged_too(serve, account, token):
    broker = serve(two() + f'[profiles.agent]\n{ROOTS}may_spawn = ["work"]\n')
    broker.run("agent", *nested("work", "true")).ok()
    broker.run("personal", "true").ok()
    broker.run("agent", *nested("work", "true")).failed(125, '"personal"')
    inside = Wire(account, INNER_SOCKET, broker.enter("agent"))
    for method, fields in (("Share", {"profile": "work", "directory": bytes(account.project)}),
                           ("Homes", {"reset": "work"})):
        assert wires.refusal(lambda: inside.call(method, **fields))[1] == "CALLER_NOT_ALLOWED"
    assert broker.refusal("work") == SHARED


def test_share_refuses_bad_input_and_needs_its_audit_record(serve, account, token):
    broker = serve(two())
    broker.run("personal", "true").ok()
    wire, here = Wire(account, broker.socket), bytes(account.project)

    def reason(profile, directory):
        return wires.refusal(lambda: wire.call("Share", profile=profile, directory=directory))[1]
    assert reason("typo", here) == "UNKNOWN_PROFILE"
    assert {reason("work", bad) for bad in (b"", b"src", here + b"\0")} == {"INVALID_REQUEST"}
    assert {reason("work", bad) for bad in (b"/usr", here + b"/absent")} == {
        "WORKSPACE_NOT_ALLOWED"}
    audit = broker.state / "audit"
    audit.rename(broker.state / "away")
    account.write(audit, "")
    assert reason("work", here) == "AUDIT_FAILED"
    audit.unlink()
    (broker.state / "away").rename(audit)
    broker.run("work", "true").failed(125, "spawnctl share")


@pytest.mark.isolated
def test_a_system_broker_keeps_records_by_caller(system):
    system.owner.write_token("work", "{}")
    roots = f'workspace.roots = ["{system.ana.home}/src"]\n'
    anas, bens = system.serve_both(two().replace(ROOTS, roots))
    anas.run("personal", "true").ok()
    bens.run("work", "true", cwd=system.ana.project).ok()
    assert list(share(bens, "work", system.ana.project).profiles) == []
    assert anas.refusal("work") == SHARED


def test_explain_lists_whose_writes_count_and_verify_falls_back_to_a_copy(serve, account, token):
    broker = serve(two('workspace.shared_with = ["pers*"]\nmay_spawn = ["child"]',
                       'may_spawn = ["work"]')
                   + '[profiles.child]\n[profiles.top]\nmay_spawn = ["personal"]\n')
    listed = broker.report("policy", "explain", "work")["accepts_writes_of"]
    assert {one["profile"]: one["key"] for one in listed} == {
        "child": "may_spawn", "personal": "workspace.shared_with", "top": "may_spawn"}
    broker.run("plain", "true").ok()
    verified = json.loads(broker.ctl("policy", "verify", "work", "--json").ok())
    assert (verified["broker"], verified["difference_count"]) == ("copy", 0)


def test_a_lost_record_of_credentials_refuses(serve, account, token):
    broker = serve(two("workspace.writable = false"))
    twin = account.write(account.config / "twin.toml",
                         f"version = 1\n[profiles.twin]\n{ROOTS}{TOKEN}")
    private(account, "--policy", twin, "-p", "twin", "--", "true").ok()
    broker.run("work", "true").ok()
    broker.stop()
    for path in account.state.glob("projects/*/profiles/*"):
        path.write_text("\n")
    assert Broker(account).refusal("work", '"twin" of another policy') == SHARED


@pytest.mark.parametrize("written", [".", "..", "api"])
def test_a_directory_that_git_makes_again_keeps_its_writers(serve, account, token, written):
    account.init_repository()
    broker, api = serve(two()), account.project / "api"
    account.write(api / "build.sh", "true")
    broker.run("personal", "true", flags=["--workspace", account.project / written]).ok()
    account.sh("sleep .05; git -c user.name=a -c user.email=a@b stash -uq; test ! -e api &&"
               " git stash pop -q").ok()
    part = ["--workspace", api]
    assert broker.refusal("work", flags=part) == SHARED
    if written == "api":
        broker.run("work", "true", flags=["--workspace", account.mkdir("src/project/web")]).ok()
    share(broker, "work", api)
    broker.run("work", "true", flags=part).ok()


def test_a_work_tree_keeps_the_writers_of_the_workspace_that_it_left(serve, account, token):
    broker, app = serve(two()), account.mkdir("src/group/app")
    account.init_repository(app)
    account.init_repository()
    account.symlink("src/group/link", account.project)
    broker.run("personal", "true", cwd=app.parent).ok()
    assert broker.refusal("work", cwd=app.rename(account.home / "src/moved")) == SHARED
    broker.run("work", "true").ok()


def test_a_spawn_that_ran_nothing_makes_no_writer(serve, account, token):
    broker = serve(two())
    account.write(account.project / "text", "")
    for flags in ([], ["--sandbox", "box"]):
        broker.run("personal", "nosuchprogram", flags=flags).failed(127, "nosuchprogram")
        broker.run("personal", "./text", flags=flags).failed(126, "text")
    audit = broker.state / "audit"
    audit.rename(broker.state / "away")
    account.write(audit, "")
    broker.run("personal", "true").failed(125, "audit")
    audit.unlink()
    (broker.state / "away").rename(audit)
    assert json.loads(broker.ctl("policy", "verify", "personal", "--json").ok())["broker"] == (
        "running")
    broker.run("work", "true").ok()
    broker.run("personal", "true", flags=["--sandbox", "box"]).ok()
    assert broker.refusal("work") == SHARED


PROBE = ["--label", "spawnctl=policy verify"]


def test_a_failed_spawn_leaves_the_records_of_others(serve, account, token):
    broker = serve(two())
    # The first makes the record and gives it up, after another broker's spawn has relied on it.
    first = broker.start("personal", "echo ready; cat", flags=PROBE)
    assert broker.refusal("work") == SHARED
    private(account, "--policy", account.config / "policy.toml", "-p", "personal", "--",
            "true").ok()
    first.communicate()
    broker.run("personal", "nosuchprogram").failed(127, "nosuchprogram")
    assert broker.refusal("work") == SHARED

    other = account.mkdir("src/other")
    broker.start("personal", flags=PROBE, cwd=other)
    broker.kill()
    assert Broker(account).refusal("work", cwd=other) == SHARED


def test_the_label_of_verify_is_no_way_around_the_records(serve, account, token):
    broker = serve(two('may_spawn = ["personal"]') + f"[profiles.third]\n{ROOTS}{TOKEN}")
    broker.run("work", "spawnctl", "run", "-p", "personal", *PROBE, "--", "true").ok()
    assert broker.refusal("third", '"personal"') == SHARED
    other = account.mkdir("src/other")
    broker.run("personal", "true", flags=[*PROBE, "--sandbox", "box"], cwd=other).ok()
    assert broker.refusal("third", cwd=other) == SHARED


@pytest.mark.parametrize("key, path", [
    ("filesystem.write", "src/tools"), ("filesystem.read", "tools/build.sh"), ("env.path", "tools"),
], ids=["write", "file", "path"])
def test_a_grant_counts_as_a_place_in_use(serve, account, token, key, path):
    tools = account.mkdir(path.removesuffix("/build.sh"))
    account.write(tools / "build.sh", "")
    device = 'filesystem.write = ["/dev/null"]\n'
    broker = serve(two(f'{key} = ["~/{path}"]\n' + ("" if "write" in key else device))
                   + f'[profiles.tools]\nworkspace.roots = ["{tools}"]\n{device}')
    running = broker.start("work", "echo ready; cat")
    assert broker.refusal("tools", "is running", cwd=tools) == SHARED
    running.communicate()
    broker.sh("tools", "echo 'printf %s $TOKEN' >build.sh", cwd=tools).ok()
    assert broker.refusal("work", f"`spawnctl share -p work {account.home / path}`") == SHARED
    broker.ctl("share", "-p", "work", account.home).failed(2, "workspace.roots")
    broker.ctl("share", "-p", "work", account.home / path).ok()
    assert broker.run("work", "sh", tools / "build.sh").ok() == token


def test_share_admits_a_writer_that_was_refused_at_a_grant(serve, account, token):
    tools = account.mkdir("tools/bin").parent
    broker = serve(two('env.path = ["~/tools/bin"]', 'filesystem.write = ["~/tools"]'))
    broker.start("work")
    alone = ["--no-workspace"]
    assert broker.refusal("personal", f"`spawnctl share -p work {tools}`", flags=alone) == SHARED
    share(broker, "work", tools)
    broker.run("personal", "true", flags=alone).ok()
    broker.run("work", "true").ok()


def test_a_named_sandbox_keeps_what_a_later_command_brought(serve, account):
    account.write(account.config / "a.env", "A=\n")
    broker = serve(f"[profiles.work]\n{ROOTS}{ENV.format(['a.env'])}[profiles.personal]\n{ROOTS}")
    broker.run("work", "true", flags=["--sandbox", "box"]).ok()
    account.write(account.config / "a.env", "A=made-up-value\n")
    broker.sh("work", "sleep infinity >/dev/null 2>&1 &", flags=["--sandbox", "box"]).ok()
    assert broker.refusal("personal", "is running") == SHARED


def test_a_lock_that_is_never_released_refuses_spawns_and_lets_a_reload_end(serve, token):
    broker = serve(two())
    broker.run("personal", "true").ok()
    path, = broker.state.glob("projects/*/lock")
    with path.open("r+") as lock, concurrent.futures.ThreadPoolExecutor(1) as pool:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        reloaded = pool.submit(broker.ctl, "reload")
        broker.run("personal", "true").failed(125, str(path), "suspended")
        reloaded.result().ok()
    broker.run("personal", "true").ok()
