"""Work is kept: a named sandbox is brought up to date, and replaced only when it must or may be."""

import contextlib
import os
import random
import shutil
import socket
import subprocess
import threading

import pytest

from harness import processes, web
from harness.account import canary
from harness.broker import PLAIN, Broker
from harness.engine import Engine
from harness.once import all_as_user  # noqa: F401
from harness.remote import Remote
from harness.repository import WITH_IDENTITY, make_repository, notices
from harness.waiting import PATIENCE, wait_for
from harness.wire import Wire, refusal

BOX = ["--sandbox", "box"]
P = '[profiles.p]\nextends = "plain"\n'
COVERS = 'workspace.hide = ["conf/key"]\nworkspace.read_only = ["ci/deploy/run", ".git/hooks"]\n'
SERVER = """import os, socket
server, name = socket.create_server(("127.0.0.1", 8000)), os.urandom(8).hex().encode()
while True:
    with server.accept()[0] as client:
        client.sendall(name)
"""


class Box:
    """Profile p's named sandbox, with a process left running in it."""

    def __init__(self, broker, **options):
        self.broker = broker
        self.pid = self.sh("sleep 600 >/dev/null 2>&1 & echo $!", **options).ok()
        self.id = broker.audit("spawn")[-1]["sandbox_id"]

    def sh(self, script, flags=(), **options):
        return self.broker.sh("p", script, flags=[*BOX, *flags], **options)

    def assert_kept(self, **options):
        assert "replaced" not in (result := self.sh(f"kill -0 {self.pid}", **options)).err
        assert (result.ok(), self.broker.audit("spawn")[-1]["sandbox_id"]) == ("", self.id)

    def assert_busy(self, why, flags=(), **options):
        result = self.sh("echo ran", flags, **options).failed(125, why, "--replace")
        assert (result.out, self.broker.audit("refusal")[-1]["reason"]) == ("", "SANDBOX_BUSY")


def reload(broker, policy):
    broker.account.write_policy(policy + PLAIN)
    broker.ctl("reload").ok()


def serve_on(account, kind, keys=""):
    """Returns a broker, and the text of its profile p."""
    engine = Engine(account) if kind == "container" else None
    if kind == "ssh":
        policy = f"[profiles.p]\nbackend = {Remote(account).backend}\n"
    else:
        policy = P + (f"backend = {engine.backend}\n" if engine else "")
    account.write_policy(policy + keys + PLAIN)
    return Broker(account, env=engine.env if engine else {}), policy


@pytest.mark.parametrize("kind", ["local", "ssh", "container"])
def test_a_sandbox_is_replaced_only_if_it_is_empty_or_the_caller_says_so(account, kind):
    broker, policy = serve_on(account, kind)
    # It widens, and a sandbox gains no gate that it was built without.
    agent = 'ssh_agent.mode = "forward"\n'
    box = Box(broker)
    reload(broker, policy + agent)
    box.assert_busy("ssh_agent.mode")
    reload(broker, policy)
    box.assert_kept()

    box.sh(f"kill {box.pid}").ok()
    reload(broker, policy + agent)
    result = wait_for(lambda: (each := box.sh("true")).code == 0 and each, "an empty sandbox")
    assert "ssh_agent.mode" in result.err and "processes" not in result.err

    broker.ctl("stop", "-p", "p", "box").ok()
    reload(broker, policy)
    box = Box(broker)
    assert box.sh("true", ["--replace"]).err == ""
    box.assert_kept()
    reload(broker, policy + agent)
    result = box.sh("echo ran", ["--replace"])
    assert result.ok() == "ran" and "ends the processes" in result.err
    new = broker.audit("sandbox_start")[-1]
    assert new["replaces"] == box.id and new["message"] in result.err


def test_a_running_command_makes_a_sandbox_busy(serve, account):
    broker = serve(P)
    caller = broker.start("p", "echo ready; read x", flags=BOX)
    other = account.mkdir("src/other")
    broker.run("p", "true", flags=BOX, cwd=other).failed(125, "--replace")
    caller.communicate(b"\n", PATIENCE)
    assert broker.run("p", "pwd", flags=BOX, cwd=other).ok() == str(other)


def test_another_workspace_or_none_is_refused(serve, account):
    box = Box(serve(P))
    box.assert_busy("the workspace changed", cwd=account.mkdir("src/other"))
    box.assert_busy("to none", ["--no-workspace"])
    box.assert_busy("below", ["--workspace", account.mkdir(account.project / "below")])
    box.assert_kept()


@pytest.mark.parametrize("script", [":", "git init -q below", "git init -q .."])
def test_any_directory_of_the_workspace_works(serve, account, script):
    box = Box(serve(P))
    account.sh(f"mkdir below; echo top >file; {script}").ok()
    below = account.project / "below"
    assert box.sh("pwd; cat ../file", cwd=below).ok() == f"{below}\ntop"
    assert box.broker.audit("spawn")[-1]["workspace"] == str(account.project)
    box.assert_kept(cwd=below)


@pytest.mark.parametrize("kind", ["local", "ssh", "container"])
def test_what_each_command_gets_anew_replaces_nothing(account, kind):
    broker, policy = serve_on(account, kind, 'env.set = { A = "1" }\nlimits.timeout = "1h"\n')
    box = Box(broker)
    account.write_token("key", "{}")
    reload(broker, policy + """env.set = { A = "2", B = "3" }
        secrets.KEY.file = "key"
        limits.timeout = "1m"\n""")
    token = account.write_token("key", "{}")
    assert box.sh("echo $A $B $KEY").ok() == f"2 3 {token}"
    box.assert_kept()


@pytest.mark.parametrize("wide, narrow", [
    ('secrets.KEY.file = "key"', ""), ('filesystem.read = ["~/data"]', ""),
    ("", 'workspace.hide = ["x"]'), ("", "workspace.writable = false"),
    ('env.from_caller = ["X"]', ""), ("", 'commands = [["sh", "-ec", "*"]]')],
    ids=["secret", "grant", "hide", "writable", "offered", "commands"])
def test_a_narrowed_policy_replaces_a_busy_sandbox(serve, account, wide, narrow):
    account.write_token("key", "{}")
    account.mkdir("data")
    box = Box(broker := serve(P + wide + "\n"))
    box.sh("env >/tmp/held", ["-e", "X=1"] if "from_caller" in wide else []).ok()
    watch = processes.Watch(processes.wait_until_running(broker.process.pid, "sleep"),
                            account.cleanup)
    box.assert_kept()
    reload(broker, P + narrow + "\n")
    result = box.sh("ls /tmp")
    assert result.ok() == "", "the old sandbox's files are there"
    assert "no longer" in result.err and "ends the processes" in result.err
    watch.assert_all_end()


def test_what_a_reload_takes_back_live_replaces_nothing(serve, account):
    account.write_token("key", "{}")
    keys = {name: f'secrets.{name} = {{ file = "key", hosts = ["api.test"] }}\n' for name in "AB"}
    box = Box(broker := serve(web.profile("p", "api.test", "other.test",
                                          keys=keys["A"] + keys["B"] + 'may_spawn = ["plain"]')))
    for left in (keys["A"], ""):
        reload(broker, web.profile("p", "api.test", keys=left))
        assert box.sh("echo ${A+A}${B+B}").ok() == ("A" if left else "")
        box.assert_kept()


def test_what_was_added_to_a_running_sandbox_counts_when_it_is_removed(serve, account):
    account.write_token("key", "{}")
    box = Box(broker := serve(P))
    reload(broker, P + 'secrets.KEY.file = "key"\n')
    box.sh("env >/tmp/held").ok()
    box.assert_kept()
    reload(broker, P)
    assert box.sh("ls /tmp").ok() == ""


def test_sandbox_id_refuses_any_other_sandbox(serve, account):
    box = Box(broker := serve(P))
    wire = Wire(account, broker.socket)
    channel = wire.open_channel()

    def spawn(**fields):
        fields = {"profile": "p", "sandbox": "box", "cwd": str(account.project), **fields}
        return wire.spawn(channel, "true", **fields)

    def reason(**fields):
        return refusal(lambda: spawn(**fields))[1]
    assert spawn(sandbox_id=box.id).wait().exit_code == 0
    for fields in ({"sandbox": "", "replace": True}, {"sandbox": "", "sandbox_id": box.id},
                   {"replace": True, "sandbox_id": box.id}):
        assert reason(**fields) == "INVALID_REQUEST"
    for fields in ({"sandbox_id": "0" * 16}, {"sandbox": "new"}, {"profile": "plain"},
                   {"cwd": str(account.mkdir("src/other"))}):
        assert reason(**{"sandbox_id": box.id, **fields}) == "SANDBOX_CHANGED"
    box.assert_kept()
    reload(broker, P + "workspace.writable = false\n")
    assert reason(sandbox_id=box.id) == "SANDBOX_CHANGED"
    assert broker.audit("sandbox_end") == []
    broker.ctl("stop", "-p", "p", "box").ok()
    assert reason(sandbox_id=box.id) == "SANDBOX_CHANGED"
    assert len(broker.audit("sandbox_start")) == 1


@pytest.mark.parametrize("guard", ["true", "false"])
def test_git_on_the_host_and_inside_keeps_the_sandbox(serve, account, guard):
    make_repository(account)
    account.sh("git init -q --bare ../origin; git remote add origin ../origin").ok()
    box = Box(broker := serve(P + WITH_IDENTITY + f"git.guard = {guard}\n"))
    account.sh("git config user.name Ben; git push -qu origin main").ok()
    assert box.sh("git config user.name; git config branch.main.remote").ok() == "Ben\norigin"
    for _ in range(2):
        account.sh("git worktree add -q --detach ../one").ok()
        box.sh("touch .git/worktrees/one/x").failed(1, "Read-only")
        box.sh("mv .git/worktrees .git/moved").failed(1, "busy")
        box.sh("git worktree prune || :; git gc -q").ok()
        account.sh("git -C ../one status; git worktree remove ../one").ok()
    for tree in (".trees/two", "/tmp/three"):
        box.sh(f"git worktree add -q {tree}").ok()
        box.sh(f"git -C {tree} commit -q --allow-empty -m inner; git worktree remove {tree}").ok()
    box.assert_kept()
    assert notices(broker, "SET_ASIDE") == []


@pytest.mark.parametrize("keys", ["", COVERS], ids=["default", "covers"])
def test_a_workers_git_init_keeps_the_sandbox(serve, account, keys):
    box = Box(serve(P + keys))
    box.sh("git init -q").ok()
    box.sh("echo 'exit 1' >.git/hooks/pre-commit")
    box.sh("mv .git moved").failed(1, "busy")
    assert not (account.project / ".git/hooks/pre-commit").exists()
    box.assert_kept()


@pytest.mark.parametrize("kind", ["local", "container"])
def test_new_and_saved_files_get_their_covers(account, kind):
    broker, _ = serve_on(account, kind, COVERS)
    account.sh("mkdir conf").ok()
    box = Box(broker)
    # It is inside the directory before that is pinned.
    box.sh("""mkfifo /tmp/ask /tmp/answer; cd conf
        while read name </tmp/ask; do cat $name >/tmp/answer; done >/dev/null 2>&1 &""").ok()
    for _ in range(2):
        for name in ("conf/key", "conf/open", ".env", "ci/deploy/run"):
            account.write(account.project / name, "text")
        assert box.sh("cat conf/key .env conf/open").ok() == "text"
        for name, text in (("key", ""), ("open", "text")):
            assert box.sh(f"echo {name} >/tmp/ask; cat /tmp/answer").ok() == text
        box.sh("echo x >ci/deploy/run").failed(None, "Read-only")
        for directory in ("ci", "ci/deploy", "conf"):
            box.sh(f"mv {directory} {directory}.moved").failed(1, "busy")
    box.assert_kept()


def test_a_cover_that_came_later_holds_for_a_nested_spawn(serve, account):
    account.symlink("link", account.project)
    box = Box(serve(P + COVERS + 'may_spawn = ["plain"]\nfilesystem.hide = ["~/link/secret"]\n'))
    for name in ("conf/key", "secret", "open"):
        account.write(account.project / name, name)
    assert box.sh("spawnctl run -n -p plain cat conf/key secret open").ok() == "open"
    box.assert_kept()


def test_a_cover_that_came_later_comes_back_between_commands(serve, account):
    box = Box(broker := serve(P + COVERS))
    account.write(account.project / "ci/deploy/run", "old")
    box.assert_kept()
    sleep, = processes.wait_until_running(broker.process.pid, "sleep")
    account.write(account.project / "ci/deploy/run", "new")
    wait_for(lambda: "/ci/deploy/run ro" in open(f"/proc/{sleep}/mountinfo").read(), "the cover")


@pytest.mark.parametrize("kind", ["local", "container"])
def test_a_worktree_in_the_workers_home_keeps_working(account, kind):
    make_repository(account)
    broker, _ = serve_on(account, kind, WITH_IDENTITY)
    # What `git worktree add ~/.codex/worktrees/one` leaves, for an image that has no git.
    made = """mkdir -p ~/.codex/worktrees/one .git/worktrees/one; cd .git/worktrees/one
        echo "gitdir: $PWD" >~/.codex/worktrees/one/.git; echo ../.. >commondir; cp ../../HEAD .
        echo ~/.codex/worktrees/one/.git >gitdir"""
    local = kind == "local"
    broker.sh("p", "git worktree add -q ~/.codex/worktrees/one" if local else made).ok()
    account.sh("git worktree add -q ../gone; rm -r ../gone").ok()
    broker.sh("p", "touch .git/worktrees/gone/x").failed(1, "Read-only")
    account.sh("git worktree prune; git -c gc.worktreePruneExpire=now gc -q").ok()
    assert [record.name for record in account.project.glob(".git/worktrees/*")] == ["one"]
    broker.sh("p", "touch .git/worktrees/one/x").ok()
    broker.sh("plain", "touch .git/worktrees/one/x").failed(1, "Read-only")
    if local:
        broker.sh("p", "cd ~/.codex/worktrees/one; git commit -q --allow-empty -m second").ok()
        assert account.sh("git log -1 --format=%s one").ok() == "second"
    broker.sh("p", "rm -r ~/.codex").ok()
    account.sh("git worktree prune; test ! -e .git/worktrees").ok()


def test_a_home_worktree_is_locked_while_its_maker_runs_and_only_once(serve, account):
    make_repository(account)
    broker = serve(P)
    broker.start("p", "git worktree add -q ~/one; echo ready; exec sleep infinity")
    lock = account.project / ".git/worktrees/one/locked"
    wait_for(lock.exists, "the lock")
    broker.sh("p", "git worktree remove ~/one").failed(128, "profile p", "unlock")
    broker.sh("p", "git worktree unlock ~/one").ok()
    broker.sh("p", "git worktree remove ~/one").ok()


def test_the_hosts_worktree_in_tmp_is_not_taken_for_the_workers(serve, account, cleanup):
    make_repository(account)
    tree = account.run("mktemp", "-d", "-p", "/tmp").ok()
    cleanup.callback(shutil.rmtree, tree)
    account.sh(f"git worktree add -q {tree}/one").ok()
    serve(P).sh("p", "touch .git/worktrees/one/x").failed(1, "Read-only")


@contextlib.contextmanager
def repeatedly(action, pause):
    stop, failures = threading.Event(), []

    def repeat():
        try:
            while not stop.wait(pause):
                action()
        except Exception as error:
            failures.append(error)
    thread = web.in_background(repeat)
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert failures == []


@pytest.mark.parametrize("flags", [[], BOX], ids=["unnamed", "named"])
def test_no_spawn_is_refused_while_worktrees_and_granted_files_change(serve, account, flags):
    make_repository(account)
    granted = account.write("granted", "text")
    broker = serve(P + 'filesystem.read = ["~/granted"]\n')

    def change():
        account.write("granted", "text")
        account.sh("git worktree remove ../one || git worktree add -q --detach ../one").ok()
    with repeatedly(change, 0.05):
        for _ in range(40):
            assert broker.run("p", "cat", granted, flags=flags).ok() == "text"


@pytest.mark.isolated
@pytest.mark.parametrize("where", ["home", "memory"])
def test_nor_is_a_container_refused(account, cleanup, where):
    make_repository(account)
    directory = account.mkdir(where)
    if where == "memory":  # From which no hard link leads to the state directory.
        subprocess.run(["mount", "-t", "tmpfs", "none", directory], check=True)
        cleanup.callback(subprocess.run, ["umount", "--lazy", directory], check=True)
    granted = account.write(directory / "granted", "text")
    broker, _ = serve_on(account, "container", f'filesystem.read = ["{granted}"]\n')

    def change():
        account.write(granted, "text")
        account.sh("git worktree remove ../one || git worktree add -q --detach ../one").ok()
    with repeatedly(change, 0.05):
        for _ in range(3):
            assert broker.run("p", "cat", granted).ok() == "text"


def test_planning_again_does_not_fetch_a_secret_again(serve, account):
    granted = account.write("granted", "old")
    fetch = account.write("bin/fetch", f"""#!/bin/sh
        cd {account.home}; echo >>fetched; echo new >draft; mv draft granted; echo fresh""", 0o700)
    broker = serve(P + f'filesystem.read = ["~/granted"]\nsecrets.KEY.command = ["{fetch}"]\n')
    assert broker.sh("p", f"cat {granted}; echo $KEY").ok() == "new\nfresh"
    assert (account.home / "fetched").read_text() == "\n"


@pytest.mark.long
@pytest.mark.isolated
def test_a_server_answers_throughout_1000_random_events(serve, account, host, cleanup):
    seed = int(os.environ.get("SPAWND_TEST_SEED", "15"))
    print(f"SPAWND_TEST_SEED={seed}")
    choice = random.Random(seed).choice
    make_repository(account)
    hosts, trees, state = [], set(), {"token": account.write_token("key", "{}"), "name": "Ana"}
    web.Internet(host, cleanup).http("other.test")

    def policy():
        return web.profile("p", "api.test", allow=hosts, keys=COVERS + """
            network.publish = [8000]
            secrets.KEY.file = "key"
            secrets.HELD = { file = "held", hosts = ["api.test"] }""")
    account.write_token("held", "{}")
    account.write(account.project / "server.py", SERVER)
    broker = serve(policy())
    broker.sh("p", "python3 server.py >/dev/null 2>&1 &", flags=[*BOX, "--publish", "0:8000"]).ok()
    port = broker.report("ps")["sandboxes"][0]["published"][0]["host_port"]

    def ask():
        with contextlib.suppress(ConnectionResetError):
            with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
                return web.read_all(connection)
    name = wait_for(ask, "the server")

    def assert_answers():
        assert ask() == name

    def sh(script):
        result = broker.sh("p", script, flags=BOX)
        assert "replaced by" not in result.err
        return result.ok()

    def worktree():
        tree = choice(["../one", "../two", "../three", ".trees/four", ".trees/five"])
        trees.symmetric_difference_update({tree})
        command = f"git worktree {'add -q --detach' if tree in trees else 'remove'} {tree}"
        sh(command) if tree == ".trees/five" else account.sh(command).ok()

    def setting():
        state["name"] = choice(["Ana", "Ben", "Cyd"])
        account.run("git", "config", "user.name", state["name"]).ok()

    def save():
        file = choice(["conf/key", ".env", "ci/deploy/run", "notes"])
        account.write(account.project / file, canary())

    def add_host():
        hosts.append(f"host{len(hosts)}.test")
        reload(broker, policy())

    def rotate():
        account.write_token("held", "{}")
        state["token"] = account.write_token("key", "{}")

    def check():
        records = " ".join(f".git/worktrees/{tree[3:]}" for tree in trees if tree[:3] == "../")
        assert sh(f"""cat conf/key .env 2>/dev/null || :; echo $KEY; git config user.name
            for path in ci/deploy/run {records}; do test ! -w $path; done""") == (
            f"{state['token']}\n{state['name']}")

    account.write(account.project / ".env", canary())
    setting()
    events = [worktree, setting, save, add_host, rotate, lambda: broker.ctl("reload").ok()]
    with repeatedly(assert_answers, 0.02):
        for number in range(1000):
            choice(events)()
            assert_answers()
            if number % 10 == 9:
                check()
    fetch = "curl -s -o /dev/null -w %{http_code} http://other.test/"
    assert sh(fetch) == "403"
    hosts.extend(["other.test", web.ADDRESSES["other.test"]])
    reload(broker, policy())
    assert sh(fetch) == "200"
    assert (len(broker.audit("sandbox_start")), broker.audit("sandbox_end")) == (1, [])
    assert notices(broker, "SET_ASIDE") == []
