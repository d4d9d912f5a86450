"""git works in every kind of work tree, and what it did is sound when seen from outside."""

import pytest

from harness.host import BEN

GUARDED = """
[profiles.guarded]
extends = "plain"
workspace.read_only = [".git/hooks", ".git/config"]
workspace.hide = [".env"]
"""

ADD_SUBMODULE = """
    git clone -q . ../library
    git -c protocol.file.allow=always submodule -q add ../library "$1"; git commit -qm module"""

# Each script starts in a repository and ends in the work tree to use.
LAYOUTS = {
    "ordinary": "",
    "subdirectory": "mkdir -p a/b; cd a/b",
    "main-of-linked": "git worktree add -q ../one",
    "linked": "git worktree add -q ../one; git worktree add -q ../two; cd ../one",
    "main-of-inner": "git worktree add -q .trees/one; echo .trees >>.git/info/exclude",
    "inner": "git worktree add -q .trees/one; cd .trees/one",
    "of-bare": "git clone -q --bare . ../bare; git -C ../bare worktree add -q ../one; cd ../one",
    "superproject": f"set lib; {ADD_SUBMODULE}",
    "submodule": f"set lib; {ADD_SUBMODULE}; cd lib",
    "sparse-submodule": f"set lib; {ADD_SUBMODULE}; cd lib; git sparse-checkout set a",
    "odd-submodule": f"""set 'a "b" #c'; {ADD_SUBMODULE}; cd "$1" """,
    "submodule-of-linked": f"""set lib; {ADD_SUBMODULE}; git worktree add -q ../one; cd ../one
        git -c protocol.file.allow=always submodule -q update --init; cd lib""",
}

A_DAYS_WORK = """
    git switch -qc base
    echo one >file; git add .; git commit -qm one
    git switch -qc topic; echo two >other; git add .; git commit -qm two
    git switch -q -; echo three >file; git stash -q; git stash pop -q; git commit -qam three
    git switch -q topic; git rebase -q -; git tag done; git gc -q
    git clone -q "$(git rev-parse --show-toplevel)" /tmp/copy; git -C /tmp/copy log -1 --format=%s
"""


@pytest.fixture
def repository(account):
    account.init_repository()
    account.write(".gitconfig", "[user]\nname = Ana\nemail = a@a.invalid\n")
    account.write(account.project / ".git/info/exclude", ".env\n")


@pytest.fixture
def git_broker(serve, repository):
    return serve(GUARDED + """
        filesystem.home_files = { ".gitconfig" = "~/.gitconfig" }
        [profiles.open]
        extends = "guarded"
        workspace = { read_only = [], hide = [] }""")


@pytest.mark.parametrize("profile", ["open", "guarded"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.also("root")
def test_a_days_work(git_broker, account, layout, profile):
    tree = account.sh(f"{LAYOUTS[layout]}\ntouch .env; pwd").ok()
    result = git_broker.sh(profile, A_DAYS_WORK, cwd=tree)
    assert result.ok() == "two"
    assert all("workspace.show" in line for line in result.err.splitlines()), result
    history = account.sh("git fsck --no-dangling; git log -3 --format=%s", cwd=tree).ok()
    assert history.split() == ["two", "three", "one"]


@pytest.mark.parametrize("start", ["project", "one"])
def test_a_worktree_that_the_sandbox_cannot_see_survives_prune_and_gc(git_broker, account, start):
    account.sh("""git worktree add ../one; git worktree add --detach ../two; cd ../two
        git commit --allow-empty -m detached; echo staged >file; git add file""").ok()
    git_broker.sh("open", "git worktree prune || true; git gc --prune=now",
                  cwd=account.home / "src" / start).ok()
    assert account.sh("cd ../two; git log -1 --format=%s; git show :file").ok() == (
        "detached\nstaged")


def test_a_superproject_commits_in_its_submodule(git_broker, account):
    account.sh(LAYOUTS["superproject"]).ok()
    git_broker.sh("guarded", """git submodule foreach git commit --allow-empty -m inner
        git commit -am outer; git submodule update""").ok()
    assert account.sh("git status -s; git -C lib log -1 --format=%s").ok() == "inner"


def test_a_worktree_made_inside_works_outside(git_broker, account):
    git_broker.sh("guarded", "git worktree add .trees/one; git worktree add .trees/two").ok()
    git_broker.sh("guarded", "git worktree remove .trees/two").ok()
    assert account.sh("git -C .trees/one branch --show-current; ls .trees").ok() == "one\none"


def test_the_built_in_profile_makes_a_repository_and_then_guards_its_configuration(account):
    def run(script):
        return account.run("spawnctl", "run", "--", "sh", "-ec", script)

    run("git init -q; git config user.name Ana; git config user.email a@a.invalid").ok()
    run("git config core.pager private").ok()
    account.sh("git config core.pager").failed(1)
    assert run("""git config --global alias.ci commit; git ci -q --allow-empty -m first
        git log --format=%an""").ok() == "Ana"


@pytest.mark.isolated
@pytest.mark.also("root")
def test_another_users_repository_needs_safe_directory_as_it_does_outside(
        broker, account, account_of):
    ben = account_of(BEN)
    ben.init_repository()
    shared = ben.project.rename(account.home / "src/shared")
    broker.sh("plain", "git log", cwd=shared).failed(128, "safe.directory")
    script = 'git config --global safe.directory "$PWD"; git log --format=%s'
    assert broker.sh("plain", script, cwd=shared).ok() == "first"
