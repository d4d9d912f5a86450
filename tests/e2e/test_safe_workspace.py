"""Safe workspace: a worker cannot make the person's git run its code.

Each route is tried with git.guard = false too, where the code does run.
"""

import os
import signal

import pytest

from harness.broker import Broker, nested
from harness.engine import Engine
from harness.processes import guards, runs
from harness.repository import (RENAME, WITH_IDENTITY, Payload, Shell, await_notice,
                                make_repository, notices)
from harness.waiting import wait_for

POLICY = f"""
[profiles.guarded]
extends = "plain"
{WITH_IDENTITY}
[profiles.nested]
extends = "guarded"
syscalls.allow = ["@nested"]
[profiles.control]
extends = "guarded"
git.guard = false
"""

COMMIT = "git commit -q --allow-empty -m host"
STATUS = "git status"
DIRS = 'G=$(git rev-parse --absolute-git-dir); C=$(cd "$(git rev-parse --git-common-dir)"; pwd); '
SUBMODULE = """git init -q ../library; git -C ../library commit -q --allow-empty -m library
    git -c protocol.file.allow=always submodule -q add ../library s; git commit -qm module"""
STOPPED_REBASE = f"{COMMIT}; GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi HEAD~"
INNER = "git init -q s; git -C s commit -q --allow-empty -m inner; "

# Git's own commands refuse such a name.
HOOK_IN_INDEX = """B=$(git hash-object -w x.sh)
    git update-index --add --cacheinfo 100755,$B,xgit/hooks/pre-commit
    python3 -c 'if True:
        import hashlib
        text = open(".git/index", "rb").read()[:-20].replace(b"xgit", b".git")
        open(".git/index", "wb").write(text + hashlib.sha1(text).digest())'"""
# The host's checkout makes the directory that the pointer names.
POINTER_TO_A_COMMIT = """W=$PWD; (cd /tmp; git init -q w; cd w; git commit -q --allow-empty -m w
    git config core.fsmonitor $X; mv .git d; git --git-dir=$W/.git --work-tree=. add d)
    git update-index --add --cacheinfo 160000,$(git --git-dir=/tmp/w/d rev-parse HEAD),s
    git commit -qm d; mkdir s; echo gitdir: ../d >s/.git"""

# What the host does first, what the worker does, and what the host does then.
ROUTES = {
    "hook": ("", "cp x.sh $C/hooks/pre-commit", COMMIT),
    "new-hooks": ("rm -r $C/hooks", "mkdir -p $C/hooks; cp x.sh $C/hooks/pre-commit", COMMIT),
    "linked-hooks": ("mkdir h; rm -r $C/hooks; ln -s $PWD/h $C/hooks", "cp x.sh h/pre-commit",
                     COMMIT),
    "setting": ("", "git config core.fsmonitor $X", STATUS),
    "alias": ("", 'git config alias.st "!$X"', "git st"),
    "filter": ("", "git config filter.f.clean $X; echo '* filter=f' >.gitattributes",
               "touch file; git add file"),
    "include": ("", "git config -f more core.fsmonitor $X; git config include.path $PWD/more",
                STATUS),
    "included-file": ("git config include.path $PWD/shared",
                      "git config -f shared core.fsmonitor $X", STATUS),
    "globally-included-file": ("git config --global include.path $PWD/shared",
                               "git config -f shared core.fsmonitor $X", STATUS),
    "worktree-settings": ("git config extensions.worktreeConfig true",
                          "git config --worktree core.fsmonitor $X", STATUS),
    "commondir": ("", """mkdir d; cp -r $C/objects $C/refs d
        git config -f d/config core.fsmonitor $X
        git config -f d/config core.repositoryformatversion 0
        echo $PWD/d >$G/commondir""", STATUS),
    "submodule": (SUBMODULE, "git -C s config core.fsmonitor $X", STATUS),
    "gitlink": ("", INNER + "git add s; git -C s config core.fsmonitor $X", STATUS),
    "gitlink-behind-chmod": ("", f"mkdir a; cd a; {INNER} git add s; chmod 100 .; "
                             "git -C s config core.fsmonitor $X", STATUS),
    "moved-into-place": ("", f"(cd /tmp; {INNER}); git add x.sh; cp -r /tmp/s t; git add t; "
                         "git -C /tmp/s config core.fsmonitor $X; rm -rf t; cp -r /tmp/s u; mv u t",
                         STATUS),
    "bare-repository": ("", "git init -q --bare b; git -C b config core.pager $X; "
                        "git -C b config alias.st \"!$X\"", "git -C b st"),
    "ignored-hook": ("mkdir -p .husky/_; echo '*' >.husky/_/.gitignore; "
                     "git config core.hooksPath .husky/_", "cp x.sh .husky/_/pre-commit", COMMIT),
    "new-hooks-path": ("git config core.hooksPath .husky/_",
                       "mkdir -p .husky/_; cp x.sh .husky/_/pre-commit", COMMIT),
    "global-hooks-path": ("git config --global core.hooksPath .hooks",
                          "mkdir .hooks; cp x.sh .hooks/pre-commit", COMMIT),
    "ignored-among-tracked-hooks": (
        "mkdir h; touch h/README; git add h; git commit -qm h; git config core.hooksPath h",
        "echo h/pre-commit >.gitignore; cp x.sh h/pre-commit", COMMIT),
    "rebase": (STOPPED_REBASE, "echo exec ./x.sh >>$G/rebase-merge/git-rebase-todo",
               "git rebase --continue"),
    "name-in-the-index": ("git rm -q file; git commit -qm none", HOOK_IN_INDEX,
                          f"git restore .; {COMMIT}"),
    "pointer-to-a-commit": ("", POINTER_TO_A_COMMIT, f"git reset -q --hard; {STATUS}"),
    "link-to-a-file-that-git-writes": (
        "", "ln -sf ~host/.gitconfig $G/COMMIT_EDITMSG",
        'git commit -q --allow-empty -m "[core] fsmonitor = $PWD/x.sh"; git status'),
}
IN_EVERY_LAYOUT = ("hook", "setting", "commondir", "gitlink", "ignored-hook", "rebase")


@pytest.fixture
def payload(account):
    make_repository(account)
    return Payload(account)


def attempt(broker, payload, profile, route, cwd=None):
    """Returns what the worker was told, and whether the host then ran its code."""
    before, worker, host = ROUTES[route]
    account = payload.account
    account.sh(DIRS + before, cwd=cwd).ok()
    script = payload.script + DIRS + worker.replace("~host", str(account.home))
    result = broker.sh(profile, script, cwd=cwd)
    return result, payload.runs_with(host, cwd=cwd)


def assert_stopped_and_told(broker, result):
    told = [each for each in notices(broker) if each["reason"] in ("SET_ASIDE", "KEPT_PRIVATE")]
    # A read-only cover tells the worker itself.
    assert told or "Read-only file system" in result.err, result
    for notice in told:
        assert notice["message"] in result.err and "git.guard = false" in notice["message"]


@pytest.mark.parametrize("route", ROUTES)
def test_the_route_is_real(serve, payload, route):
    result, ran = attempt(serve(POLICY), payload, "control", route)
    assert ran, result


@pytest.mark.parametrize("route", ROUTES)
def test_the_host_runs_nothing(serve, payload, route):
    broker = serve(POLICY)
    result, ran = attempt(broker, payload, "guarded", route)
    assert not ran
    assert_stopped_and_told(broker, result)


@pytest.mark.parametrize("route", IN_EVERY_LAYOUT)
@pytest.mark.parametrize("profile", ["guarded", "nested"])
def test_nor_from_a_linked_worktree(serve, account, payload, route, profile):
    tree = account.sh("git worktree add -q ../one; cd ../one; pwd").ok()
    broker = serve(POLICY)
    result, ran = attempt(broker, payload, profile, route, cwd=tree)
    assert not ran
    assert_stopped_and_told(broker, result)


@pytest.mark.also("root", "system")
@pytest.mark.parametrize("route", ["setting", "gitlink"])
def test_nor_under_any_broker(site, route):
    make_repository(site.caller)
    broker = site.serve(f"""[profiles.guarded]
        extends = "plain"
        filesystem.home_files = {{ ".gitconfig" = "{site.caller.home}/.gitconfig" }}""")
    result, ran = attempt(broker, Payload(site.caller), "guarded", route)
    assert not ran
    assert_stopped_and_told(broker, result)
    assert len(broker.report("guard", "list")["items"]) == len(notices(broker, "SET_ASIDE"))


@pytest.mark.isolated
def test_nor_from_a_worker_that_runs_as_another_user(system):
    ana = system.ana
    make_repository(ana)
    ana.sh("chmod -R a+rwX .").ok()
    broker = system.serve('[profiles.p]\nextends = "plain"\nrun_as = "ben"')
    broker.sh("p", Payload(ana).script + """cp x.sh .git/hooks/pre-commit; mkdir d
        echo ../d >.git/commondir""").ok()
    assert not Payload(ana).runs_with(COMMIT) and not (ana.project / ".git/commondir").exists()
    item, = broker.report("guard", "list")["items"]
    assert broker.called_by(system.ben).report("guard", "list")["items"] == []
    broker.ctl("guard", "restore", item["id"]).ok()
    assert (ana.project / ".git/commondir").exists()


@pytest.mark.parametrize("route", ["hook", "setting", "commondir", "gitlink"])
def test_nor_from_a_container(serve, account, payload, route):
    engine = Engine(account)
    broker = serve(POLICY + f'[profiles.box]\nextends = "guarded"\nbackend = {engine.backend}',
                   env=engine.env)
    result, ran = attempt(broker, payload, "box", route)
    assert result.code == 0 and not ran, result
    assert_stopped_and_told(broker, result)


@pytest.mark.parametrize("what", ["config", "hooks"])
def test_nor_if_a_nested_worker_takes_the_covers_off(serve, account, payload, what):
    account.write(account.project / "rename.py", RENAME)
    account.sh("rm .git/hooks/*").ok()
    prepare = {"config": "cp .git/config .git/new; git config -f .git/new core.fsmonitor $X",
               "hooks": "mkdir .git/new; cp x.sh .git/new/pre-commit"}[what]
    broker = serve(POLICY)
    broker.sh("nested", f"{payload.script} {prepare}; python3 rename.py .git new {what}").ok()
    assert not payload.runs_with(f"{STATUS}; {COMMIT}")
    assert len(notices(broker, "SET_ASIDE")) == 1


@pytest.mark.parametrize("profile", ["guarded", "control"])
def test_nor_in_a_directory_of_projects(serve, account, payload, profile):
    account.sh("git init -q ../b").ok()
    broker = serve(POLICY)
    broker.sh(profile, payload.script + "cp x.sh b/.git/hooks/pre-commit",
              cwd=account.project.parent).ok()
    assert payload.runs_with(f"cd ../b; {COMMIT}") == (profile == "control")


def test_nor_through_a_grant(serve, account, payload):
    account.sh("git init -q ~/library").ok()
    library = account.home / "library"
    broker = serve('[profiles.p]\nfilesystem.write = ["~/library"]')
    broker.sh("p", f"cd {library}; {payload.script} cp x.sh .git/hooks/pre-commit").ok()
    assert not payload.runs_with(COMMIT, cwd=library)
    assert notices(broker, "KEPT_PRIVATE")


@pytest.mark.parametrize("profile", ["guarded", "control"])
def test_nor_from_a_repository_in_the_workers_kept_home(serve, account, payload, profile):
    broker = serve(POLICY)
    broker.sh(profile, f"""{payload.script} cd; {INNER} git -C s config core.fsmonitor $X""").ok()
    home, = (each["path"] for each in broker.report("home", "list")["homes"])
    git, = account.sh(f"find {home} -name .git").ok().split()
    broker.sh(profile, f"""git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),s
        mkdir s; echo gitdir: {git} >s/.git""").ok()
    assert payload.runs_with(STATUS) == (profile == "control")


def test_the_cover_comes_back_when_the_host_replaces_the_file(serve, account, payload):
    broker = serve(POLICY)
    worker = Shell(broker, "guarded")
    account.sh("git config branch.main.description theirs").ok()
    worker.until("test -L .git/config")
    assert worker.ok("git config branch.main.description") == "theirs"
    worker.ok(payload.script + "git config core.fsmonitor $X")
    assert not payload.runs_with(STATUS)
    worker.finish()
    assert not notices(broker, "SET_ASIDE")


def test_what_is_written_before_the_cover_is_back_is_set_aside(serve, account, payload):
    broker = serve(POLICY)
    worker = Shell(broker, "guarded")
    guard, = guards(broker.process.pid)
    os.kill(guard, signal.SIGSTOP)
    account.sh("git config branch.main.description theirs").ok()
    # A second name would outlast the cover's return.
    worker.ok(payload.script + "git config core.fsmonitor $X; exec 7>>.git/config")
    os.kill(guard, signal.SIGCONT)
    await_notice(broker, "SET_ASIDE")
    worker.until("test -L .git/config")
    worker.ok('echo "[core] pager = $X" >&7')
    worker.finish()
    assert not payload.runs_with(STATUS)
    assert account.sh("git config -l --local").ok().count("x.sh") == 0
    assert account.sh("git config branch.main.description").ok() == "theirs"


@pytest.mark.parametrize("victim", ["broker", "guard"])
def test_the_check_is_finished_after_a_kill(serve, account, payload, victim):
    account.sh("git config core.editor mine").ok()
    broker = serve(POLICY)
    worker = Shell(broker, "guarded")
    guard, = guards(broker.process.pid)
    os.kill(guard, signal.SIGSTOP)
    worker.ok(payload.script + ROUTES["gitlink"][1])
    if victim == "guard":
        os.kill(guard, signal.SIGKILL)
        assert worker.process.wait(60) == 125
    else:
        broker.kill()
        wait_for(lambda: not runs(guard, "spawnd-git"), "the guard to end with its broker")
        assert "x.sh" in (account.project / "s/.git/config").read_text()
        broker = Broker(account)
        assert "core.fsmonitor" in broker.run("guarded", "true").err
    assert not payload.runs_with(STATUS)
    assert len(notices(broker, "SET_ASIDE")) == 1
    assert account.sh("git config core.editor").ok() == "mine"


def test_a_process_left_in_a_named_sandbox_is_watched(serve, account, payload):
    broker = serve(POLICY)
    broker.sh("guarded", f"""mkfifo go; {payload.script}
        (read _ <go; {ROUTES["gitlink"][1]}) >/dev/null 2>&1 &""", flags=["--sandbox", "s"]).ok()
    account.sh("echo >go").ok()
    await_notice(broker, "SET_ASIDE")
    assert not payload.runs_with(STATUS)
    assert "core.fsmonitor" in broker.run("guarded", "true", flags=["--sandbox", "s"]).err


def test_hooks_are_not_trusted_once_their_repository_has_moved(serve, account, payload):
    src = account.project.parent
    broker = serve(POLICY)
    worker = Shell(broker, "guarded", cwd=src)
    worker.ok("mv project moved")
    broker.sh("guarded", payload.script + "cp x.sh moved/.git/hooks/pre-commit", cwd=src).ok()
    worker.finish()
    assert not payload.runs_with(COMMIT, cwd=src / "moved")


def test_a_rebase_on_the_host_does_not_pass_without_its_command(serve, account, payload):
    account.sh(f"{COMMIT}; {COMMIT}").ok()
    broker = serve(POLICY)
    worker = Shell(broker, "guarded")
    wait = "until grep -q 'SPAWN[D]' .git/rebase-merge/git-rebase-todo; do sleep 0.05; done"
    account.run("git", "rebase", "-x", wait, "HEAD~2").failed(1, "spawnd: not run")
    worker.finish()


def test_nor_from_a_granted_remote(serve, account, payload):
    account.sh("git clone -q --bare . ~/remotes/a.git; git remote add origin ~/remotes/a.git").ok()
    remote = account.home / "remotes/a.git"
    broker = serve(POLICY + '[profiles.p]\nextends = "guarded"\nfilesystem.write = ["~/remotes"]')
    broker.sh("p", f"{payload.script} git clone -q {remote} s; cp x.sh {remote}/hooks/update").ok()
    assert not payload.runs_with("git push origin main:new")
    assert account.sh("git -C s remote get-url origin").ok() == str(remote)


def test_what_the_person_set_up_is_left_alone(serve, account, payload):
    broker = serve(POLICY)
    broker.run("guarded", "true", flags=["--sandbox", "idle"]).ok()
    account.sh(payload.script + "git config core.fsmonitor $X; " + INNER
               + "cp x.sh s/.git/hooks/pre-commit").ok()
    worker = Shell(broker, "guarded")
    account.sh("printf '#!/bin/sh\\necho hooked' >.git/hooks/post-commit; "
               "chmod +x .git/hooks/post-commit; git remote add near ../other").ok()
    worker.until("test -x .git/hooks/post-commit")
    worker.ok("mv s t")
    worker.finish()
    assert not notices(broker)
    assert payload.runs_with(STATUS) and "hooked" in account.sh(COMMIT).err
    assert (account.project / "t/.git/hooks/pre-commit").exists()


@pytest.mark.parametrize("route", ["gitlink", "new-hooks-path", "rebase"])
def test_what_was_set_aside_can_be_restored(serve, account, payload, route):
    broker = serve(POLICY)
    assert not attempt(broker, payload, "guarded", route)[1] or route == "rebase"
    if route == "rebase":
        attempt_again = payload.script + DIRS + ROUTES[route][1]
        account.sh(STOPPED_REBASE).ok()
        broker.sh("guarded", attempt_again).ok()
    item = broker.report("guard", "list")["items"][-1]
    assert item["profile"] == "guarded" and item["preview"]
    worker = Shell(broker, "guarded")
    broker.ctl("guard", "restore", item["id"]).ok()
    worker.finish()
    assert payload.runs_with(ROUTES[route][2])
    broker.ctl("guard", "restore", item["id"]).failed(None, item["id"], "guard list")
    assert [record["id"] for record in broker.audit("guard_restore")] == [item["id"]]


def test_a_worker_cannot_restore(serve, payload):
    broker = serve(POLICY + '[profiles.parent]\nextends = "guarded"\nmay_spawn = ["plain"]')
    attempt(broker, payload, "parent", "gitlink")
    item, = broker.report("guard", "list")["items"]
    broker.run("parent", "spawnctl", "guard", "restore", item["id"]).failed(None, "outside")
    assert not payload.runs_with(STATUS)


@pytest.mark.parametrize("commands", ['commands = [["git", "commit", "..."]]', "git.guard = false"])
def test_a_child_with_few_commands_runs_no_hook_of_its_parents(serve, account, payload, commands):
    control = commands.startswith("git.")
    broker = serve(POLICY + f"""
        [profiles.child]
        extends = "guarded"
        {commands}
        [profiles.parent]
        extends = "{'control' if control else 'guarded'}"
        may_spawn = ["child"]""")
    worker = Shell(broker, "parent")
    # The parent's own guard is not what stops it.
    for guard in guards(broker.process.pid):
        os.kill(guard, signal.SIGSTOP)
    worker.ok(INNER + "printf '#!/bin/sh\\necho hooked' >s/.git/hooks/pre-commit; "
              "chmod +x s/.git/hooks/pre-commit; git -C s config core.editor 'echo hooked'")
    output = worker.run("(cd s; " + " ".join(nested("child", *COMMIT.split(), "-e")) + ")")[1]
    assert output.count("hooked") == (2 if control else 0), output
    for guard in guards(broker.process.pid):
        os.kill(guard, signal.SIGCONT)
    worker.finish()


@pytest.mark.parametrize("name", [".envrc", ".vscode/tasks.json", ".mcp.json", "hooks/pre-commit",
                                  ".claude/settings.local.json", "a/.husky/pre-push"])
def test_a_change_to_a_file_that_other_tools_run_gets_a_notice(serve, account, payload, name):
    account.sh("""mkdir hooks; touch hooks/pre-commit; git add hooks; git commit -qm hooks
        git config core.hooksPath hooks""").ok()
    broker = serve(POLICY)
    result = broker.sh("guarded", f'mkdir -p "$(dirname {name})"; echo 1 >{name}; echo 2 >{name}')
    notice, = notices(broker)
    assert (notice["reason"], notice["path"]) == ("RUNS_ON_HOST", str(account.project / name))
    assert name in result.err and (account.project / name).read_text() == "2\n"
    assert broker.sh("guarded", "echo 3 >file").err == ""
