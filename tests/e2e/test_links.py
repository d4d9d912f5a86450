"""What a worker leaves in its workspace never steers a later spawn, or one that is starting."""

import collections

import pytest

from harness.account import canaries_in, canary
from harness.waiting import wait_for

pytestmark = pytest.mark.also("system")

HIDING = '[profiles.p]\nextends = "plain"\nworkspace.hide = [".env", "deploy/prod.env"]\n'


@pytest.mark.also("root")
def test_a_secrets_command_is_not_looked_up_where_workers_write(serve, account):
    account.write("tools/fetch", "#!/bin/sh\necho genuine\n", 0o755)
    planted = account.project / ".venv/bin"
    path = f"{planted}:{account.home}/tools:{account.env['PATH']}"
    broker = serve('[profiles.s]\nsecrets.T.command = ["fetch"]\n', env={"PATH": path})
    broker.sh("plain", f"""mkdir -p {planted}; printf '#!/bin/sh\\necho planted' >{planted}/fetch
                           chmod +x {planted}/fetch""").ok()
    assert account.run("fetch", env={"PATH": path}).ok() == "planted"
    assert broker.environment("s")["T"] == "genuine"


def test_a_parent_dressed_up_as_a_git_directory_is_not_mounted(serve, account):
    account.write("src/modules/app/token", canary())
    top = account.home / "src/modules/app"
    broker = serve(HIDING)
    broker.sh("p", """touch HEAD; mkdir objects sub; echo 'worktree = sub' >config
                      echo 'gitdir: ..' >sub/.git""", cwd=top).ok()
    assert canaries_in(broker.run("plain", "cat", "token", cwd=top).ok())
    assert broker.run("p", "ls", "-A", "..", cwd=top / "sub").ok() == "sub"


def test_a_git_file_does_not_bring_another_repository(broker, account):
    other = account.mkdir("src/other")
    account.init_repository(other)
    account.sh("git worktree add -q ../linked", cwd=other).ok()
    broker.sh("plain", f"echo 'gitdir: {other}/.git/worktrees/linked' >.git").ok()
    broker.run("plain", "ls", other / ".git", cwd=account.home / "src/linked").ok()
    broker.run("plain", "ls", other / ".git").failed(None, "No such file")


def test_a_new_git_directory_does_not_shed_the_covers(serve, account):
    account.init_repository()
    account.write("src/project/deploy/prod.env", canary())
    broker = serve(HIDING)
    broker.sh("p", "git init -q deploy").ok()
    deploy = account.project / "deploy"
    assert canaries_in(broker.run("plain", "cat", "prod.env", cwd=deploy).ok())
    assert broker.run("p", "cat", "prod.env", cwd=deploy).ok() == ""


def test_removing_dot_git_does_not_widen_the_next_workspace(broker, account):
    inner = account.mkdir("src/project/inner")
    account.init_repository()
    account.init_repository(inner)
    broker.run("plain", "rm", "-rf", ".git", cwd=inner).failed(1, "busy")
    assert broker.run("plain", "ls", "-A", "..", cwd=inner).ok() == "inner"


@pytest.mark.also("root")
def test_a_link_in_place_of_an_env_file_locks_no_other_profile_out(serve, account):
    account.write("src/project/.env", "A=1\n")
    broker = serve('[profiles.p]\nextends = "plain"\nenv.files = ["~/src/project/.env"]\n')
    broker.sh("p", "ln -sf /usr/bin .env").ok()
    broker.assert_refuses("p", "UNSAFE_PATH", ".env")


@pytest.mark.also("root")
def test_a_path_to_hide_behind_a_doubtful_link_is_refused_not_skipped(serve, account):
    account.write("src/project/key", canary())
    account.symlink("src/current", "project")
    broker = serve('[profiles.p]\nextends = "plain"\nfilesystem.hide = ["~/src/current/key"]\n')
    broker.assert_refuses("p", "UNSAFE_PATH", "current")


class Race:
    """A worker of "agent" swaps a directory with a link, while it or its caller starts spawns."""

    def __init__(self, site, policy, from_worker):
        self.host = site.caller.host
        self.broker = site.serve(
            '[profiles.agent]\nextends = "plain"\nmay_spawn = ["p*"]\n' + policy)
        self.agent = self.broker.enter("agent")
        self.caller = self.agent if from_worker else self.broker

    def swap(self, worker, name, target):
        worker.account.background(*self.host.subject("swap.py", name, target))

    def run(self, profile, script, flags=()):
        """Spawns until some were refused and some saw the true directory. None may see another."""
        outcomes = collections.Counter()

        def spawn():
            result = self.caller.sh(profile, script + " || true", flags=flags)
            assert not canaries_in(result.out + result.err), (profile, flags, result)
            assert result.code in (0, 125), result
            outcomes["refused" if result.code else result.out] += 1
            return outcomes.total() >= 20 and outcomes["refused"] and outcomes["inside"]
        try:
            wait_for(spawn, "spawns that both succeed and fail")
        finally:
            print(profile, *flags, outcomes)


def make_twins(account, inside, outside):
    """Two trees of one shape. Only the files of the second hold canaries."""
    for name in ("file", "deep/file"):
        account.write(inside / name, "inside")
        account.write(outside / name, canary())


BY_CALLER_AND_WORKER = pytest.mark.parametrize("from_worker", [False, True], ids=["top", "nested"])


@BY_CALLER_AND_WORKER
@pytest.mark.long
def test_swapping_links_in_a_workspace_never_steers_a_starting_spawn(site, from_worker):
    project = site.caller.project
    sub = project / "sub"
    # For a child, even the rest of its own roots is out of bounds.
    outside = site.caller.home / ("src/beside" if from_worker else "outside")
    make_twins(site.caller, sub, outside)
    race = Race(site, f"""
        [profiles.p-grant]
        filesystem.read = [{{ from = "{sub}/deep", to = "data" }}]
        [profiles.p-copy]
        filesystem.home_files = {{ copy = "{sub}/file" }}
        [profiles.control]
        filesystem.read = ["{outside}"]
    """, from_worker)
    assert canaries_in(race.broker.run("control", "cat", outside / "file").ok())
    race.swap(race.agent, sub, outside)
    race.run("plain", "cat file", ["--workspace", sub, "-C", sub])
    race.run("plain", "cat file", ["-C", sub / "deep"])
    race.run("plain", "cat file", ["--workspace", project, "-C", sub])
    race.run("p-grant", "cat ~/data/file")
    race.run("p-copy", "cat ~/copy")


@BY_CALLER_AND_WORKER
def test_swapping_links_in_a_home_never_steers_a_starting_spawn(site, from_worker):
    caller = site.caller
    outside = caller.home / "outside"
    make_twins(caller, caller.home / "granted", outside)
    before = caller.sh(f"find {outside} -ls -type f -exec cat {{}} +").ok()
    race = Race(site, f"""
        [profiles.p]
        filesystem.read = [{{ from = "{caller.home}/granted", to = "tool/mounted" }}]
        filesystem.home_files = {{ "tool/file" = "{caller.home}/granted/file" }}
    """, from_worker)
    race.swap(race.broker.enter("p"), "tool", outside)
    race.run("p", f"cat ~/tool/deep/file {outside}/file ~/tool/mounted/file")
    assert caller.sh(f"find {outside} -ls -type f -exec cat {{}} +").ok() == before


def test_a_directory_renamed_over_a_parents_workspace_does_not_reach_its_child(site):
    sub, beside = site.caller.project / "sub", site.caller.project / "beside"
    make_twins(site.caller, sub, beside)
    broker = site.serve('[profiles.agent]\nextends = "plain"\nmay_spawn = ["plain"]')
    agent = broker.enter("agent", cwd=sub)
    assert agent.run("plain", "cat", "file").ok() == "inside"
    broker.sh("plain", "mv sub moved; mv beside sub").ok()
    assert canaries_in(broker.run("plain", "cat", "file", cwd=sub).ok())
    assert agent.account.run("cat", "file").ok() == "inside"
    for directory in (sub, sub / "deep"):
        assert not canaries_in(agent.run("plain", "cat", "file", flags=["-C", directory]).out)


def test_a_parents_hidden_file_stays_hidden_from_its_child_after_a_rename(site):
    site.caller.write("src/project/deploy/prod.env", canary())
    broker = site.serve(HIDING + 'may_spawn = ["plain"]')
    agent = broker.enter("p")
    agent.account.run("mv", "deploy", "moved").failed(1, "busy")
    # A worker with no covers is free to, and the parent's own cover moves along.
    broker.run("plain", "mv", "deploy", "moved").ok()
    assert canaries_in(broker.run("plain", "cat", "moved/prod.env").ok())
    assert agent.account.run("cat", "moved/prod.env").ok() == ""
    assert not canaries_in(agent.run("plain", "cat", "moved/prod.env").out)
