"""What no workspace holds unasked: the home's dot-files, and what a secret's command reads."""

import json

import pytest

from harness.account import canary
from harness.host import CHECKOUT
from harness.waiting import PATIENCE


def rooted(name, *roots):
    return f"[profiles.{name}]\nworkspace.roots = {json.dumps(roots)}\n"


def fetching(*command):
    return f"[profiles.holder]\nsecrets.T.command = {json.dumps(command)}\n"


@pytest.mark.parametrize("root", ["~", "/"])
def test_a_wide_root_leaves_out_the_dot_directories(serve, account, root):
    places = [".aws", ".local/bin", "dotfiles", "dotfiles/gh/sub", "disk/kube",
              "stow/aws", "stow/op", "scripts"]
    for place in places:
        account.write(f"{place}/file", "made-up")
    account.symlink(".kube", "disk/kube")
    account.mkdir(".config")
    account.symlink(".config/gh", "../dotfiles/gh")
    account.mkdir(".config/op")
    account.symlink(".config/op/config", "../../stow/op/file")
    account.symlink(".aws/credentials", "../stow/aws/file")
    account.symlink(".local/bin/tool", "../../scripts/file")
    account.symlink("alias", ".aws")
    broker = serve(rooted("wide", root) + rooted("named", root, *(f"~/{p}" for p in places)))
    for place in (*places, ".kube", "alias"):
        flags = ["-C", account.home / place]
        broker.assert_refuses("wide", "WORKSPACE_NOT_ALLOWED", "workspace.roots", flags=flags)
        assert broker.run("named", "cat", "file", flags=flags).ok() == "made-up"
    broker.refusal("wide", flags=["-C", account.home])
    broker.run("wide", "true", cwd=account.mkdir("src/.hidden")).ok()


def test_so_does_the_built_in_profile(account):
    account.write(".aws/credentials", canary())
    account.run("spawnctl", "run", "-C", account.home / ".aws", "cat", "credentials").failed(
        125, "workspace.roots")
    account.run("spawnctl", "run", "true").ok()


def test_a_root_may_name_a_part_of_a_repository_of_dot_files(serve, account):
    part = account.mkdir(".config/editor/plugin")
    account.init_repository(part.parent)
    account.write(part.parent / "login", "made-up")
    broker = serve(rooted("p", "~", str(part)))
    assert broker.run("p", "ls", "-A", "..", cwd=part).ok() == "plugin"


def test_a_reload_that_leaves_only_the_wide_root_revokes(serve, account):
    broker = serve(rooted("p", "~", "~/.tool"))
    inside, bystander = broker.start("p", cwd=account.mkdir(".tool")), broker.start("p")
    account.write_policy(rooted("p", "~"))
    broker.ctl("reload", "--stop-revoked").ok()
    assert inside.wait(PATIENCE) != 0 and bystander.poll() is None


def test_a_workspace_is_no_part_of_a_git_directory(serve, account):
    account.init_repository()
    account.sh("mkdir -p .git/hooks; git init -q --bare ../bare; mkdir -p ../bare/hooks")
    broker = serve()
    for part in (".git", ".git/hooks", "../bare/hooks"):
        broker.assert_refuses("plain", "WORKSPACE_NOT_ALLOWED", "git directory",
                              flags=["--workspace", account.project / part])
    broker.run("plain", "true", cwd=account.project / ".git").ok()


def test_what_a_secrets_command_names_is_protected(serve, account):
    tools = account.write("src/my tools/token", "made-up").parent
    infra = account.write("src/infra/token", "made-up").parent
    broker = serve()
    for place, command in [
        (infra, ["make", "-C", "~/src/infra", "token"]),
        (infra, ["make", f"-C{infra}"]),
        (infra, ["make", "--directory=../../src/infra"]),
        (infra, ["sh", "-c", "cat ~/src/infra/token"]),
        (infra, ["sh", "-c", "tr -d x <${HOME}/src/infra/token|head -1"]),
        (infra, ["sh", "-c", 'echo "$(cat ~/src/infra/tok*)"']),
        (infra, ["sh", "-c", "cd ~ && cat src/infra/token"]),
        (infra, ["sh", "-c", ". ~/src/infra/not/there/yet"]),
        (infra, ["curl", f"file://{infra}/token"]),
        (infra, ["sh", "-c", "curl file://$HOME/src/infra/token"]),
        (infra, ["sh", "-c", "cat ${INFRA:-$HOME/src/infra}/token"]),
        (infra, ["sh", "-c", "cat ${A-${B:=~/src}}/infra/token"]),
        (infra, ["sh", "-c", "cd; cat src/infra/token"]),
        (infra, ["sh", "-c", "cd && cat src/infra/token"]),
        (infra, ["bash", "-c", "pushd ~; cat src/infra/token"]),
        (infra, ["make", "--directory", "~", "-f", "src/infra/token"]),
        (infra, ["make", "--directory=~", "-f", "src/infra/token"]),
        (infra, ["python3", "-c", f"print(open('{infra}/token').read())"]),
        (tools, ["sh", "-c", 'cat "$HOME/src/my tools/token"']),
    ]:
        account.write_policy(rooted("plain", "~/src") + fetching(*command))
        broker.ctl("reload").ok()
        assert broker.refusal("plain", "a secret's command", cwd=place) == "PROTECTED_PATH", command
        assert broker.run("plain", "cat", "token", cwd=tools if place == infra else infra).ok()


def test_words_that_are_no_paths_protect_nothing(serve, account):
    account.write(account.config / "rc", "made-up")
    script = "cd ~; echo /prod/key https://a.test/ . / $UNSET/src 2>/dev/null | TMPDIR=/tmp tr / _"
    broker = serve(fetching("sh", "-c", script)
                   + '[profiles.p]\nextends = "plain"\nfilesystem.home_files = { rc = "rc" }\n')
    assert broker.sh("p", "cat ~/rc").ok() == "made-up"
    assert broker.environment("holder")["T"].startswith("_prod_key")


def test_the_stores_of_well_known_programs_are_protected(serve, account):
    stores = {"pass": ".password-store", "gh": ".config/gh", "aws": ".aws", "gpg": ".gnupg",
              "gcloud": "src/moved", "vault": ".vault-token"}
    readers = "".join(f'[profiles.{name}]\nfilesystem.read = ["{account.mkdir(path)}"]\n'
                      for name, path in stores.items())
    broker = serve(readers, env={"CLOUDSDK_CONFIG": account.home / "src/moved"})
    for name in stores:
        broker.run(name, "true").ok()
    for name in stores:
        command = ["sh", "-c", f"/usr/bin/{name} x | head"] if name == "aws" else [name, "x"]
        account.write_policy(readers + fetching(*command))
        broker.ctl("reload").ok()
        assert broker.refusal(name, "a secret's command") == "PROTECTED_PATH"


def test_the_example_agent_can_neither_rewind_nor_delete_a_branch(account):
    account.write(account.config / "policy.toml",
                  (CHECKOUT / "deploy/examples/coding-agent.toml").read_text())
    for refspec, code in (("main", 0), ("+HEAD~:main", 1), (":release", 1)):
        result = account.run("spawnctl", "policy", "explain", "push", "--offline", "--command",
                             "git", "push", "origin", refspec)
        assert result.code == code, result
