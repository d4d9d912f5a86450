"""Ordinary git works under the guard, on both sides, and a bad repository hangs nothing."""

import concurrent.futures
import os
import random

import pytest

from harness.account import canaries_in, canary
from harness.repository import WITH_IDENTITY, Payload, Shell, make_repository, notices
from harness.waiting import THOROUGH

POLICY = f'[profiles.p]\nextends = "plain"\n{WITH_IDENTITY}'


@pytest.fixture
def broker(serve, account):
    make_repository(account)
    account.sh("""git clone -q --bare . .git/origin; git remote add origin "$PWD/.git/origin"
        git push -q origin main:theirs; git fetch -q""").ok()
    return serve(POLICY)


def host_settings(account, cwd=None):
    return set(account.sh("git config --local --list", cwd=cwd).ok().split("\n"))


@pytest.mark.parametrize("script, gained, lost", [
    ("git push -qu origin main", ["branch.main.remote=origin", "branch.main.merge=refs/heads/main"],
     []),
    ("git remote add up https://example.com/a.git",
     ["remote.up.url=https://example.com/a.git",
      "remote.up.fetch=+refs/heads/*:refs/remotes/up/*"], []),
    ("git remote add up git@example.com:a.git; git config remote.up.fetch +refs/*:refs/*",
     ["remote.up.url=git@example.com:a.git"], []),
    ("git checkout -q --track origin/theirs",
     ["branch.theirs.remote=origin", "branch.theirs.merge=refs/heads/theirs"], []),
    ("git branch -m old new", ["branch.new.rebase=true"], ["branch.old.rebase=true"]),
    ("git config user.name 'A \"B\" #C'", ['user.name=A "B" #C'], []),
    ("git remote add up ext::sh; git remote add near ../a; git config branch.main.remote near; "
     "git config branch.main.merge refs/heads/main", [], []),
    ("git remote add up https://me:word@example.com/a; git remote add o ssh://-oProxy/a", [], []),
    ("git remote remove origin; git config core.bare true", [], []),
    (": >.git/config", [], []),
])
def test_only_harmless_settings_reach_the_host(broker, account, script, gained, lost):
    account.sh("""git branch old; git config branch.old.rebase true
        echo '# mine' >>.git/config""").ok()
    before = host_settings(account)
    inside = broker.sh("p", script + "; git config -f .git/config --list").ok()
    assert host_settings(account) == before - set(lost) | set(gained)
    assert "# mine" in (account.project / ".git/config").read_text() or lost
    kept = broker.sh("p", "git config -f .git/config --list").ok()
    assert sorted(kept.split("\n")) == sorted(inside.split("\n"))


def test_a_changed_url_stays_private(broker, account):
    result = broker.sh("p", "git remote set-url origin https://example.com/a.git")
    assert "example.com" not in account.sh("git remote get-url origin").ok()
    assert "remote.origin.url" in result.err
    again = broker.sh("p", "git remote get-url origin")
    assert (again.ok(), again.err) == ("https://example.com/a.git", "")


def test_new_repositories_stashes_and_rebases_are_there_afterwards(broker, account):
    result = broker.sh("p", """git init -q new; git -C new commit -q --allow-empty -m new
        git clone -q . copy; git -C copy checkout -q -b topic --track origin/main
        echo 2 >file; git stash -q; git init -q; git gc -q
        for n in 2 3; do echo $n >file; git commit -qam $n; done
        git rebase -q HEAD~2 --exec 'sleep 0.3; echo ran'""")
    assert result.ok().split() == ["ran", "ran"]
    found = account.sh("""git -C new log --format=%s; git -C copy rev-parse --abbrev-ref @{u}
        git stash list | wc -l; git fsck --no-dangling""")
    assert found.ok().split() == ["new", "origin/main", "1"]
    broker.sh("p", "rm -rf new copy").ok()


def test_a_submodule_can_be_checked_out(broker, account):
    account.sh("""git init -q library; git -C library commit -q --allow-empty -m library
        git update-index --add --cacheinfo 160000,$(git -C library rev-parse HEAD),s
        git config -f .gitmodules submodule.s.path s
        git config -f .gitmodules submodule.s.url https://example.com/library""").ok()
    result = broker.sh("p", """git -c protocol.file.allow=always \
        -c url."$PWD"/.insteadOf=https://example.com/ submodule -q update --init""")
    assert (result.ok(), result.err) == ("", "")
    assert account.sh("git submodule status").ok().startswith(" ")
    assert "submodule.s.url=https://example.com/library" in host_settings(account)


def test_a_hook_that_a_worker_installs_stays_with_its_profile(broker, account):
    install = "cd .git/hooks; printf '#!/bin/sh\\necho hooked' >pre-commit; chmod +x pre-commit"
    assert "pre-commit" in broker.sh("p", install).err
    commit = "git commit -q --allow-empty -m next"
    assert broker.sh("p", commit).err == "hooked\n"
    assert account.sh(commit).err == ""
    assert broker.sh("plain", "ls .git/hooks").ok() == ""


def test_a_worker_may_remove_a_project_that_it_cloned(broker, account):
    src = account.project.parent
    broker.sh("p", "git clone -q project copy", cwd=src).ok()
    broker.sh("p", "rm -rf copy", cwd=src).ok()


@pytest.mark.parametrize("profile", ["p", "reader", "control"])
def test_the_private_settings_have_no_credential(serve, account, profile):
    make_repository(account)
    token = canary()
    account.sh(f"""git remote add origin https://me:{token}@example.com/a
        git config url.https://{token}@example.com/.insteadOf gh:; git config github.token {token}
        git config http.https://example.com/.extraHeader 'Authorization: {token}'""").ok()
    broker = serve(POLICY + """[profiles.reader]
        workspace = { roots = ["~/src"], writable = false }
        [profiles.control]
        extends = "p"
        git.guard = false""")
    script = "grep -r . .git/config /run/spawnd/git; git remote get-url origin"
    seen = broker.sh(profile, script).ok()
    assert canaries_in(seen) == ({token} if profile == "control" else set())
    assert seen.endswith("example.com/a")
    assert (account.project / ".git/config").read_text().count(token) == 4


@pytest.mark.parametrize("trick", ["git init -q", "mv b/.git b/x; rm b/x/HEAD", "mv b project/b",
                                   ""])
def test_a_projects_credential_stays_covered_in_a_directory_of_projects(broker, account, trick):
    src, token = account.project.parent, canary()
    clone = f"git init -q b; git -C b remote add origin https://me:{token}@example.com/b"
    if trick:
        account.sh(clone, cwd=src).ok()
    worker = Shell(broker, "p", cwd=src)
    worker.ok(trick) if trick else account.sh(clone, cwd=src).ok()
    worker.finish()
    search = "find . -name config -exec cat {} +"
    assert canaries_in(account.sh(search, cwd=src).ok()) == {token}
    assert canaries_in(broker.sh("p", search, cwd=src).ok()) == set()


def test_a_checkout_may_bring_tracked_hooks(broker, account):
    account.sh("""git config core.hooksPath .githooks; git checkout -qb hooks; mkdir .githooks
        cp /bin/true .githooks/pre-push; echo z >z; echo 'z filter=slow' >.git/info/attributes
        git add .; git commit -qm hooks; git checkout -q main""").ok()
    broker.sh("p", "git -c filter.slow.smudge='sleep 0.5; cat' checkout -q hooks").ok()
    assert account.sh("git status -s").ok() == "" and not notices(broker, "SET_ASIDE")


@pytest.mark.parametrize("setup", [
    "git init -q --object-format=sha256 s; cd s", "git config core.splitIndex true",
    "mkdir a b; touch a/1 b/2; git add .; git commit -qm ab; "
    "git sparse-checkout set --cone --sparse-index a"])
def test_every_kind_of_index_is_read(broker, account, setup):
    tree = account.sh(f"{setup}; echo A=1 >.env.example; git add .env.example; pwd").ok()
    result = broker.sh("p", "touch new; git add new; cat .env.example", cwd=tree)
    assert (result.ok(), result.err) == ("A=1", "")


def test_a_flood_ends_the_worker_and_no_later_one(broker, account):
    flood = "git init -q s; cd s/.git/hooks; seq 1100 | xargs touch; sleep 60"
    broker.sh("p", flood).failed(125, "over 1000")
    broker.run("p", "true").ok()


def test_read_only_still_holds_for_the_settings(serve, account):
    make_repository(account)
    broker = serve(POLICY + 'workspace.read_only = [".git/config", ".git/hooks"]')
    broker.sh("p", "git config user.name Other").failed(None, "config")
    broker.sh("p", "touch .git/hooks/a").failed(None, "Read-only")
    assert broker.sh("p", "ls /run/spawnd/git").ok() == ""


@pytest.mark.parametrize("damage, words", [
    ("echo '[broken' >>.git/config", ["config", "Repair it"]),
    ("truncate -s 5M .git/config", ["config", "is over"]),
])
def test_settings_that_git_cannot_read_are_refused(broker, account, damage, words):
    account.sh(damage).ok()
    assert broker.refusal("p", *words) == "GUARD_FAILED"


@pytest.mark.parametrize("damage", [
    "mkfifo .git/config.worktree .git/commondir; rm .git/index; mkfifo .git/index",
    "echo junk >.git/index; git init -q s; ln -sf config s/.git/config",
    "git init -q s; truncate -s 9G s/.git/config; truncate -s 9G s/.git/hooks/pre-commit",
    "git init -q s; for n in $(seq 99); do echo \"[alias] a$n = !x\"; done >>s/.git/config",
    "git init -q s; git -C s config include.path config; touch s/.git/config.lock",
    "rm -rf /run/spawnd/git/config*; ln -s /etc/passwd /run/spawnd/git/x; chmod 0 /run/spawnd/git",
    "for n in $(seq 16); do n=$(printf %0230d 0); mkdir $n; cd -P $n; done; git init -q; "
    "git config core.fsmonitor x",
])
def test_a_hostile_repository_gets_a_bounded_check(broker, account, damage):
    account.write(account.project / ".env", "A=1")
    assert broker.sh("p", damage).code == 0
    assert not notices(broker, "GUARD_FAILED")
    assert broker.sh("p", "cat .env").ok() == ""
    left = account.sh("""find . -name config -size -99k \
        -execdir grep -E 'fsmonitor|alias|include' {} +""")
    assert left.out == ""


def test_a_directory_that_is_dressed_as_a_repository_keeps_its_protected_files(serve, account):
    make_repository(account)
    account.write(account.project / "a/hooks/key", "hidden", 0o700)
    broker = serve(POLICY + 'workspace.hide = ["a/hooks/key"]')
    broker.sh("p", "cd a; mkdir objects refs; echo 'ref: refs/heads/main' >HEAD").ok()
    assert sorted(os.listdir(account.project / "a")) == ["hooks", "objects", "refs"]
    assert os.listdir(account.project / "a/hooks") == ["key"]


@pytest.mark.isolated
def test_with_no_inotify_watches_it_looks_instead(account, serve):
    make_repository(account)
    payload = Payload(account)
    account.write_policy(POLICY)
    limit = 'echo 0 >/proc/sys/user/max_inotify_watches; exec unshare --map-user="$0" ' \
            '--map-group="$1" spawnd'
    broker = serve(POLICY, argv=["unshare", "-Ur", "sh", "-ec", limit, str(account.user.uid),
                                 str(account.user.gid)])
    script = payload.script + "mkdir -p a/b; git init -q a/b; git -C a/b config core.fsmonitor $X"
    account.run("nsenter", "-U", "--preserve-credentials", "-t", str(broker.process.pid),
                *broker.run_argv("p", "sh", "-ec", script)).ok()
    assert not payload.runs_with("git -C a/b status")
    assert notices(broker, "SET_ASIDE")


def ordinary_commands(dice, side, count):
    """Yields commands, each with the setting that it makes if it succeeds."""
    branches = ["main"]
    for n in range(count):
        name = f"{side}{n}"
        yield dice.choice([
            (f"echo {n} >{name}; git add {name}; git commit -qm {name}", None),
            (f"git branch -q --track {name} origin/theirs", f"branch.{name}.remote=origin"),
            (f"git branch {name}; git push -qu origin {name}", f"branch.{name}.remote=origin"),
            (f"git remote add {name} https://example.com/{n}",
             f"remote.{name}.url=https://example.com/{n}"),
            (f"git config {side}.key{n} {n}", f"{side}.key{n}={n}" if side == "host" else None),
            (f"git branch {name}; git config branch.{name}.rebase true; "
             f"git branch -m {name} {name}b", f"branch.{name}b.rebase=true"),
            (f"git branch {name}; git branch -qD {name}", None),
            (f"git checkout -q {dice.choice(branches)}", None),
            (f"echo {n} >>file; git stash -q; git stash drop -q", None),
            ("git status -s; git fetch -q", None),
            (f"git tag {name}; git pack-refs --all", None),
            ("git rebase -q origin/theirs || git rebase --abort", None),
            ("git gc -q" if n % 5 == 0 else "git log -1", None),
        ])
        if n % 25 == 0:
            branches.append(f"-B {name}c")


@pytest.mark.long
@pytest.mark.parametrize("seed", range(1 + THOROUGH))
def test_a_random_mix_of_commands_inside_and_out_keeps_the_hosts_settings(broker, account, seed):
    before = host_settings(account)
    worker = Shell(broker, "p")

    def work(side, run):
        # As with any two gits at once, a command may find a lock taken, and say so.
        done = [(setting, run(command)) for command, setting in
                ordinary_commands(random.Random(f"{seed}{side}"), side, 250)]
        assert sum(passed for _, passed in done) > 150
        return {setting for setting, passed in done if passed and setting}

    def on_host(command):
        result = account.sh(command)
        return result.code == 0 and "error" not in result.err

    def inside(command):
        code, output = worker.run(f"(set -e; {command})")
        return code == 0 and "error" not in output

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        hosts, workers = pool.map(work, ["host", "worker"], [on_host, inside])
    worker.finish()
    account.sh("git fsck --strict --no-dangling").ok()
    after = host_settings(account)
    assert before | hosts <= after
    # A command that runs while the host replaces the file can miss an earlier one's setting, and a
    # busy machine has more of those.
    assert len(workers & after) > len(workers) / 2
    assert not notices(broker, "SET_ASIDE")
