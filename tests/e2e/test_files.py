"""Workspaces, grants and protected paths."""

import pytest

from harness.broker import PLAIN, Broker

pytestmark = pytest.mark.also("root")


def test_the_workspace_is_the_work_tree_around_the_working_directory(broker, account):
    account.write(account.project / "top", "top")
    below = account.mkdir(account.project / "below")
    broker.run("plain", "cat", "../top", cwd=below).failed(1)
    assert broker.sh("plain", "cat ../top", cwd=below, flags=["--workspace", ".."]).ok() == "top"
    account.init_repository()
    assert broker.sh("plain", "pwd; cat ../top", flags=["-C", "below"]).ok() == f"{below}\ntop"


def test_a_directory_outside_the_roots_is_refused(broker, account):
    for name in ("elsewhere", "src-other"):
        outside = account.mkdir(name)
        broker.assert_refuses("plain", "WORKSPACE_NOT_ALLOWED", outside, "roots", cwd=outside)
    link = account.symlink("src/link", outside)
    assert broker.run("plain", "pwd", flags=["-C", link]).failed(125).out == ""


def test_without_a_workspace_the_worker_starts_at_home(serve, account):
    broker = serve("[profiles.p]")
    script = f"pwd; test ! -e {account.project}"
    assert broker.sh("p", script).ok() == "/home/p"
    assert broker.sh("plain", script, flags=["--no-workspace"]).ok() == "/home/plain"
    broker.assert_refuses("p", "WORKSPACE_NOT_ALLOWED", flags=["-C", account.project])


def test_a_workspace_is_writable_unless_the_profile_says_not(serve, account):
    broker = serve('[profiles.p]\nextends = "plain"\nworkspace.writable = false')
    broker.run("p", "touch", "new").failed(1, "Read-only")
    broker.run("plain", "touch", "new").ok()
    assert (account.project / "new").stat().st_uid == account.user.uid


def test_hide_and_read_only_hold_and_their_parents_cannot_be_moved(serve, account):
    account.init_repository()
    for name in (".env", "keys/key", "conf/deep/token"):
        account.write(account.project / name, "secret\n")
    broker = serve("""
        [profiles.p.workspace]
        roots = ["~/src"]
        hide = [".env", "keys", "conf/deep/token", "absent"]
        read_only = [".git/hooks", ".git/config"]
        [profiles.open]
        workspace = { roots = ["~/src"], show = [".env"] }
        git.guard = false
    """)
    read = "cat .env keys/key conf/deep/token || true"
    changes = ["touch .git/hooks/pre-commit", "echo >>.git/config", "mv .git/hooks .git/h",
               "rm .env", "mv conf/deep conf/d", "mv conf c", "mv .git x"]
    assert broker.sh("p", read).ok() == ""
    for change in changes:
        broker.sh("p", change).failed(None)
    broker.sh("p", "touch conf/new; git commit -q --allow-empty -m second").ok()

    assert broker.sh("open", read).ok().split() == ["secret"] * 3
    for change in changes:
        broker.sh("open", change).ok()


def test_grants_are_readable_or_writable_where_the_profile_puts_them(serve, account):
    for name in ("docs", "cache", "settings"):
        account.write(f"{name}/file", f"{name}\n")
    hidden = account.write("docs/hidden", "hidden\n")
    broker = serve("""
        [profiles.p.filesystem]
        read = ["~/docs"]
        write = ["~/cache", { from = "~/settings", to = ".tool" }]
        hide = ["~/docs/hidden"]
        [profiles.control.filesystem]
        read = ["~/docs/hidden"]
    """)
    home = account.home
    read = f"cat {home}/docs/file {home}/cache/file ~/.tool/file {hidden} || true"
    assert broker.sh("p", read).ok().split() == ["docs", "cache", "settings"]
    assert broker.sh("control", read).ok() == "hidden"
    broker.run("p", "touch", home / "docs/new").failed(1, "Read-only")
    broker.sh("p", f"touch {home}/cache/new ~/.tool/new").ok()
    assert (home / "cache/new").exists() and (home / "settings/new").exists()


# Relative to the account's root: a directory that holds, is, or lies inside a protected path.
PROTECTED = ["home", "home/.config", "home/.config/spawnd", "home/.local/state/spawnd",
             "home/.local/state/spawnd/audit", "home/.ssh", "home/.ssh/inside", "home/vault",
             "home/envs", "run", "run/inside"]


def test_a_workspace_or_grant_that_meets_a_protected_path_is_refused(serve, account):
    for name in (".ssh/inside/key", "vault/token", "envs/other.env", "../run/inside/file"):
        account.write(name, "")
    grants = "".join(f'[profiles.grant{i}]\nfilesystem.read = ["{account.root / path}"]\n'
                     for i, path in enumerate([*PROTECTED, "home/src"]))
    broker = serve(grants + f"""
        [profiles.other]
        env.files = ["~/envs/other.env"]
        secrets.TOKEN.file = "~/vault/token"
        [profiles.p]
        workspace = {{ roots = ["{account.root}"], hide = ["token", "other.env"] }}
    """)
    broker.run("p", "true").ok()
    broker.run(f"grant{len(PROTECTED)}", "true").ok()
    for i, path in enumerate(PROTECTED):
        directory = account.root / path
        broker.assert_refuses("p", "PROTECTED_PATH", directory, cwd=directory)
        broker.assert_refuses(f"grant{i}", "PROTECTED_PATH", directory)


@pytest.mark.parametrize("shared", [False, True], ids=["its-own", "shared"])
def test_a_profiles_env_file_may_lie_in_its_workspace_if_no_other_uses_it(serve, account, shared):
    account.write(account.project / ".env", "A=1\n")
    broker = serve("""
        [profiles.p]
        extends = "plain"
        env = { files = ["~/src/project/.env"], allow = ["A"] }
    """ + shared * '[profiles.other]\nenv.files = ["~/src/project/.env"]')
    broker.assert_refuses("plain", "PROTECTED_PATH", ".env")
    if shared:
        broker.assert_refuses("p", "PROTECTED_PATH", ".env")
    else:
        assert broker.environment("p")["A"] == "1"


def test_an_env_file_that_a_worker_turned_into_a_link_is_not_followed(serve, account):
    account.write(account.project / ".env", "TOKEN=own\n")
    account.write_token("other.env")
    broker = serve("""[profiles.p]
        extends = "plain"
        env = { files = ["~/src/project/.env"], allow = ["TOKEN"] }""")
    broker.run("p", "ln", "-sf", account.config / "other.env", ".env").ok()
    assert broker.run("p", "env").failed(125, ".env").out == ""


def test_spawnds_own_programs_are_read_only_in_a_workspace(account):
    programs = account.mkdir(account.project / "build/bin")
    account.run("cp", *account.host.programs.values(), programs).ok()
    account.write_policy(PLAIN)
    broker = Broker(account, [programs / "spawnd"])
    broker.run("plain", "touch", "build/other").ok()
    for name in ("spawnd", "spawnd-launcher", "spawnd-gate", "spawnctl"):
        broker.run("plain", "chmod", "700", programs / name).failed(1, "Read-only")
        broker.run("plain", "rm", programs / name).failed(1)
    broker.run("plain", "mv", "build", "moved").failed(1)
