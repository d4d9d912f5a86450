"""What a worker leaves in its workspace never steers a later spawn."""

from harness.account import canaries_in, canary

HIDING = '[profiles.p]\nextends = "plain"\nworkspace.hide = [".env", "deploy/prod.env"]\n'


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
    account.write("src/modules/app/.env", canary())
    top = account.home / "src/modules/app"
    broker = serve(HIDING)
    broker.sh("p", """touch HEAD; mkdir objects sub; echo 'worktree = sub' >config
                      echo 'gitdir: ..' >sub/.git""", cwd=top).ok()
    assert canaries_in(broker.run("plain", "cat", ".env", cwd=top).ok())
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


def test_a_link_in_place_of_an_env_file_locks_no_other_profile_out(serve, account):
    account.write("src/project/.env", "A=1\n")
    broker = serve('[profiles.p]\nextends = "plain"\nenv.files = ["~/src/project/.env"]\n')
    broker.sh("p", "ln -sf /usr/bin .env").ok()
    broker.assert_refuses("p", "UNSAFE_PATH", ".env")


def test_a_path_to_hide_behind_a_doubtful_link_is_refused_not_skipped(serve, account):
    account.write("src/project/key", canary())
    account.symlink("src/current", "project")
    broker = serve('[profiles.p]\nextends = "plain"\nfilesystem.hide = ["~/src/current/key"]\n')
    broker.assert_refuses("p", "UNSAFE_PATH", "current")
