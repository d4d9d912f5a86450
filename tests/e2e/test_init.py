"""spawnctl init, with stand-ins for the agents in the layouts that their installers make."""

import os
import shutil
import tomllib

import pytest

from harness.account import canaries_in, canary
from harness.once import as_user

NVM = ".nvm/versions/node/v22.1.0"
# An agent, its file, and the links to that. The first link is in PATH.
LAYOUTS = {
    "nvm": ("claude", f"{NVM}/lib/node_modules/@anthropic-ai/claude-code/cli.js",
            {f"{NVM}/bin/claude": "../lib/node_modules/@anthropic-ai/claude-code/cli.js"}),
    "npm": ("codex", ".npm-global/lib/node_modules/@openai/codex/bin/codex.js",
            {".npm-global/bin/codex": "../lib/node_modules/@openai/codex/bin/codex.js"}),
    "native": ("claude", ".local/share/claude/versions/2.1.0",
               {".local/bin/claude": "~/.local/share/claude/versions/2.1.0"}),
    "standalone": ("codex", ".codex/packages/standalone/releases/1.0/bin/codex",
                   {".local/bin/codex": "~/.codex/packages/standalone/current/bin/codex",
                    ".codex/packages/standalone/current": "releases/1.0"}),
}


def install(account, layout):
    """The stand-in runs its argument as a script. Returns the agent's name."""
    agent, file, links = LAYOUTS[layout]
    account.write(f"{NVM}/bin/node", '#!/bin/sh\nexec sh "$@"\n', 0o755)
    interpreter = "/usr/bin/env node" if file.endswith(".js") else "/bin/sh"
    account.write(file, f'#!{interpreter}\neval "$1"\n', 0o755)
    for link, target in links.items():
        account.mkdir(os.path.dirname(link))
        account.symlink(link, target.replace("~", str(account.home)))
    first = (account.home / next(iter(links))).parent
    account.env["PATH"] = f"{first}:{account.home}/{NVM}/bin:{account.env['PATH']}"
    return agent


def init(account, *arguments, **options):
    return account.run("spawnctl", "init", *arguments, **options)


def assert_clean(account):
    assert "no findings\n" in account.run("spawnctl", "policy", "check").ok() + "\n"


@pytest.mark.parametrize("start", ["src/project", "."])
@pytest.mark.also("root")
def test_the_policy_is_private_clean_and_spawns(account, start):
    init(account, cwd=account.home / start).ok()
    assert account.config.stat().st_mode & 0o777 == 0o700
    assert (account.config / "policy.toml").stat().st_mode & 0o777 == 0o600
    assert_clean(account)
    account.run("spawnctl", "run", "-p", "default", "touch", "made").ok()
    assert (account.project / "made").exists()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.also("root")
def test_an_agent_runs_with_a_login_of_its_own(account, layout):
    agent = install(account, layout)
    login = account.write(f".{agent}/auth.json", canary())
    init(account, "--agent", agent).ok()
    assert_clean(account)

    def run(script, *options):
        return account.run("spawnctl", "run", "-p", agent, *options, "--", agent, script)
    look = f"cat {login} ~/.{agent}/auth.json; true"
    assert canaries_in(account.run(agent, look).ok())
    own = canary()
    run(f"mkdir -p ~/.{agent}; echo {own} >~/.{agent}/auth.json").ok()
    assert canaries_in(run(look).ok()) == {own}
    assert (run("unshare --user true").code == 0) == (account.user.uid != 0)
    policy = tomllib.loads((account.config / "policy.toml").read_text())
    network = policy["profiles"][agent]["network"]
    assert {"claude": "api.anthropic.com", "codex": "api.openai.com"}[agent] in network["allow"]
    assert run("echo $HTTPS_PROXY").ok().startswith("http://")


@as_user
def test_an_existing_policy_stays_and_the_profile_is_printed(account):
    agent = install(account, "native")
    init(account).ok()
    policy = account.config / "policy.toml"
    before = policy.read_text()
    assert init(account).failed(2, policy, "exists").out == ""
    profile = init(account, "--agent", agent).failed(2, "Add the profile").out
    assert policy.read_text() == before
    account.write(policy, before + profile)
    assert_clean(account)
    assert account.run("spawnctl", "run", "-p", agent, agent, "echo hi").ok() == "hi"


@as_user
def test_it_writes_through_no_link_and_nowhere_that_a_broker_refuses(account):
    real = account.mkdir("real")
    init(account, "--policy", account.symlink("link.toml", real / "p.toml")).failed(2, "exists")
    init(account, "--policy", account.symlink("link", real) / "p.toml").failed(2, "is a link")
    real.chmod(0o777)
    init(account, "--policy", real / "p.toml").failed(2, "chmod")
    assert not list(real.iterdir())
    real.chmod(0o755)
    # Only the last directory counts: /home and ~/.config are often links.
    init(account, "--policy", account.home / "link/spawnd/p.toml").ok()
    assert (real / "spawnd/p.toml").exists()


@as_user
def test_an_agent_that_is_missing_or_beside_credentials_is_refused(account):
    def attempt():
        return account.run(shutil.which("spawnctl", path=account.env["PATH"]), "init", "--agent",
                           "codex", env={"PATH": account.home / ".codex"})
    attempt().failed(2, "codex is not in PATH")
    account.write(".codex/codex", "#!/usr/bin/env node\n", 0o755)
    attempt().failed(2, "needs node")
    account.write(".codex/codex", "#!/bin/sh\n", 0o755)
    attempt().failed(2, "your own credentials")
    assert not account.config.exists()
