"""Env files and what `hide` names stay out of a worker's sight, and their content is never lost."""

import os
import signal

import pytest

from harness.account import canaries_in, canary
from harness.broker import nested
from harness.engine import Engine
from harness.processes import guards
from harness.repository import (RENAME, WITH_IDENTITY, Shell, await_notice, make_repository,
                                notices)

POLICY = f'[profiles.p]\nextends = "plain"\n{WITH_IDENTITY}'
SEARCH = "grep -rhs --exclude-dir=.git canary . || :"


@pytest.fixture
def put(account):
    """put(NAME) writes a new canary to that file of the project, and returns it."""
    make_repository(account)

    def write(name):
        token = canary()
        account.write(account.project / name, f"KEY={token}\n")
        return token
    return write


def seen(broker, profile="p", **options):
    return canaries_in(broker.sh(profile, SEARCH, **options).ok())


def test_the_built_in_profile_does_not_read_the_projects_env_file(account, put):
    put(".env")
    first, second = (account.run("spawnctl", "run", "--", "cat", ".env") for _ in range(2))
    assert (first.ok(), second.ok(), second.err) == ("", "", "")
    assert first.err.count("\n") == 1 and "workspace.show" in first.err


def test_which_env_files_are_hidden(serve, account, put):
    for name in (".env", ".env.local", ".envrc", "a/.env", "a/b/.env"):
        put(name)
    visible = {put(name) for name in (".env.example", ".env.shown", "env", ".environment")}
    elsewhere = put("c/.env")
    account.sh("git add .env.example").ok()
    broker = serve(POLICY + 'workspace.show = [".env.sh*"]')
    top = f"cd {account.project}; {SEARCH}"
    from_below = broker.sh("p", top, cwd=account.project / "a/b").ok()
    assert canaries_in(from_below) == visible | {elsewhere}
    assert len(notices(broker, "HIDDEN")) == 5
    assert seen(broker) == visible | {elsewhere}


@pytest.mark.parametrize("trick", [
    "git add -f a/.env; git commit -qm env", "mv a b", "mv .git/index .git/other",
    "git update-index --add --cacheinfo 100644,$(git rev-parse :file),a/.env"])
def test_once_hidden_it_stays_so(serve, account, put, trick):
    token = put("a/.env")
    broker = serve(POLICY)
    broker.sh("p", f"cd ..; {trick}", cwd=account.project / "a").ok()
    broker.stop()
    assert seen(serve(POLICY)) == set()
    assert canaries_in(account.sh(SEARCH).ok()) == {token}


@pytest.mark.parametrize("name, old", [(".env", ".env"), ("keys/a", "keys")])
def test_it_stays_hidden_when_a_nested_worker_renames_it(serve, account, put, name, old):
    token = put(name)
    account.write(account.project / "rename.py", RENAME)
    policy = POLICY + 'syscalls.allow = ["@nested"]\nworkspace.hide = ["keys/a"]'
    broker = serve(policy)
    broker.sh("p", f"python3 rename.py . {old} other").ok()
    broker.stop()
    assert not (account.project / old).exists()
    assert seen(serve(policy)) == set()
    assert canaries_in(account.sh(SEARCH).ok()) == {token}


@pytest.mark.parametrize("entry", [
    "$(git hash-object -w /dev/null),.env",
    "$(git rev-parse :file),.env; git update-index --skip-worktree .env"])
def test_a_worker_cannot_have_one_shown_in_advance(serve, put, entry):
    broker = serve(POLICY)
    broker.sh("p", f"git update-index --add --cacheinfo 100644,{entry}").ok()
    put(".env")
    assert seen(broker) == set()


def test_the_caller_is_told_when_git_comes_to_track_one_as_empty(serve, put):
    put(".env")
    assert "git rm --cached .env" in serve(POLICY).sh("p", "git add -f .env").err


def test_no_command_starts_uncovered_while_another_moves_the_file(serve, account, put):
    put("a/.env")
    broker = serve(POLICY)
    worker = Shell(broker, "p", cwd=account.project / "a")
    worker.send("cd ..; until test -e stop; do mv a b; mv b a; done")
    results = [broker.sh("p", "cat a/.env b/.env a/.env || :") for _ in range(8)]
    account.sh("touch stop").ok()
    worker.finish()
    for result in results:
        assert result.out == "" and (result.code == 0 or "keep moving" in result.err), result


def test_one_that_the_person_then_commits_is_shown(serve, account, put):
    token = put(".env.example")
    broker = serve(POLICY)
    assert seen(broker) == set()
    account.sh("git add .env.example").ok()
    assert seen(broker) == {token}


def test_a_workers_own_stays_visible_until_someone_else_changes_it(serve, account, put):
    broker = serve(POLICY)
    broker.sh("p", "echo A=1 >.env").ok()
    assert broker.sh("plain", "cat .env").ok() == ""
    assert broker.sh("p", "echo B=2 >>.env; cat .env").ok() == "A=1\nB=2"
    assert broker.sh("p", "wc -l <.env").ok() == "2"
    account.sh("echo KEY=mine >>.env").ok()
    assert broker.sh("p", "cat .env").ok() == ""


def test_a_child_sees_no_more_than_its_parent(serve, put):
    token = put(".env")
    put("a/b.pem")
    broker = serve(POLICY + """workspace.hide = ["**/*.pem"]
        may_spawn = ["child"]
        [profiles.child]
        workspace = { roots = ["~/src"], show = [".env"] }""")
    assert token in seen(broker, "child")
    assert canaries_in(broker.run("p", *nested("child", "sh", "-c", SEARCH)).ok()) == set()


def test_globs(serve, account, put):
    for name in ("a.pem", "x/y/b.pem", "keys/one.key", "private-1/deep/file"):
        put(name)
    visible = {put(name) for name in ("a.pem.txt", "x/keys/two.key", "keys/more/three.key")}
    broker = serve(POLICY + 'workspace.hide = ["**/*.pem", "keys/*.key", "private-*"]')
    assert seen(broker) == visible
    broker.sh("p", "mv keys other").failed(None, "busy")
    broker.sh("p", "mv x z").ok()
    put("z/later.pem")
    assert seen(broker) == visible


@pytest.mark.parametrize("name, setting", [
    (".env", ""), ("key", 'workspace.hide = ["key"]'), ("a.pem", 'workspace.hide = ["*.pem"]'),
    ("~/data/key", 'filesystem = { read = ["~/data"], hide = ["~/data/key"] }'),
    (".env", "backend")])
def test_the_cover_comes_back_when_the_host_saves_the_file(serve, account, put, name, setting):
    path = account.project / name.replace("~", str(account.home))
    put(path)
    engine = Engine(account) if setting == "backend" else None
    setting = f"backend = {engine.backend}" if engine else setting
    broker = serve(f'[profiles.p]\nextends = "plain"\n{setting}', env=engine and engine.env)
    worker = Shell(broker, "p")
    for save in (f"sed -i s/KEY/NEW/ {path}", f"mv {path} {path}~; cp {path}~ {path}; rm {path}~"):
        account.sh(save).ok()
        worker.until(f"test ! -s {path}")
        assert worker.ok(f"cat {path}") == ""
    worker.finish()
    assert not notices(broker, "EXPOSED")


def test_the_caller_is_told_if_it_was_opened_in_between(serve, account, put):
    token = put(".env")
    broker = serve(POLICY)
    worker = Shell(broker, "p")
    guard, = guards(broker.process.pid)
    os.kill(guard, signal.SIGSTOP)
    account.sh("sed -i s/KEY/NEW/ .env").ok()
    assert canaries_in(worker.ok("cat .env")) == {token}
    os.kill(guard, signal.SIGCONT)
    assert await_notice(broker, "EXPOSED")[0]["path"] == str(account.project / ".env")
    worker.finish()


@pytest.mark.parametrize("flags", [[], ["--sandbox", "s"]], ids=["prepared", "named"])
def test_a_sandbox_that_was_waiting_has_the_new_covers(serve, account, put, flags):
    broker = serve(POLICY)
    for change in ("", "", "", ".env", ".env", ".env.local", ".env"):
        if change:
            put(change)
        assert seen(broker, flags=flags) == set()
    assert len(broker.audit("sandbox_start")) == bool(flags)


@pytest.mark.parametrize("hide", ['"a b/key"', '"**/key"', '"a b"'])
@pytest.mark.parametrize("commit", ["git commit -qam next", "git add -A; git commit -qm next"])
def test_a_hidden_file_is_never_committed_empty(serve, account, put, hide, commit):
    token = put("a b/key")
    account.sh("git add .; git commit -qm key").ok()
    put(".env")
    broker = serve(POLICY + f"workspace.hide = [{hide}]")
    assert seen(broker) == set()
    broker.sh("p", f"echo 2 >file; {commit}; git reset -q --hard || :; echo 3 >file").ok()
    assert account.sh("git show --name-only --format=").ok() == "file"
    assert canaries_in(account.sh("git show 'HEAD:a b/key'").ok()) == {token}
    assert account.sh("git status -s").ok() == " M file\n?? .env"


def test_a_secret_in_a_files_name_stays_out_of_the_notice(serve, account, put):
    account.write_token("p.env")
    broker = serve(POLICY + 'env = { files = ["p.env"], allow = ["TOKEN"] }')
    broker.sh("p", 'git init -q "$TOKEN"; git -C "$TOKEN" config core.pager x').ok()
    assert "[secret]" in notices(broker, "SET_ASIDE")[0]["path"]
