"""spawnctl init, with stand-ins for the agents in the layouts that their installers make."""

import json
import os
import shutil
import tomllib

import pytest

from harness import agents
from harness.account import canaries_in, canary
from harness.broker import Broker
from harness.once import as_user
from harness.repository import make_repository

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
    account.write(f"{NVM}/lib/node_modules/npm/cli.js", "#!/bin/sh\necho made-up-npm\n", 0o755)
    account.symlink(f"{NVM}/bin/npm", "../lib/node_modules/npm/cli.js")
    account.write(f"{NVM}/etc/npmrc", canary())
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


def stand_ins(account, *names):
    for name in names:
        account.write(f".local/bin/{name}", '#!/bin/sh\ncase $1 in *" "*) eval "$1"; esac\n', 0o755)
    account.env["PATH"] = f"{account.home}/.local/bin:{account.env['PATH']}"


def run_in(account, profile, script, **options):
    return account.run("spawnctl", "run", "-p", profile, "sh", "-ec", script, **options)


def profiles(account):
    return tomllib.loads((account.config / "policy.toml").read_text())["profiles"]


def assert_clean(account):
    """But for the sharing that `init` writes, which is a low finding."""
    report = json.loads(account.run("spawnctl", "policy", "check", "--json").ok())
    assert {finding["id"] for finding in report["findings"]} <= {"shared-workspace"}, report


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
    look = f"cat {login} ~/.{agent}/auth.json {account.home}/{NVM}/etc/npmrc; true"
    assert canaries_in(account.run(agent, look).ok())
    own = canary()
    run(f"mkdir -p ~/.{agent}; echo {own} >~/.{agent}/auth.json").ok()
    assert canaries_in(run(look).ok()) == {own}
    assert (run("unshare --user true").code == 0) == (agent == "codex" and account.user.uid != 0)
    assert run("npm").ok() == "made-up-npm"
    # test_agent_logins.py has the real agent log in with these.
    real = {"claude": agents.ClaudeCode, "codex": agents.Codex}[agent]
    assert list(profiles(account)[agent]["logins"].values()) == [
        {"token_url": f"https://{real.token_host}{real.token_path}", "hosts": [real.api_host]}]
    assert run("echo $HTTPS_PROXY").ok().startswith("http://")


@as_user
def test_an_agent_is_added_to_a_policy_and_its_running_broker(account):
    stand_ins(account, "claude")
    policy = account.write_policy("# Mine.\n[profiles.mine]  # As it is.\n")
    before = policy.read_text()
    broker = Broker(account)
    assert init(account).failed(2, policy, "exists").out == ""
    assert "api.anthropic.com" in init(account, "--agent", "claude").ok()
    assert policy.read_text().startswith(before)
    assert broker.run("claude", "claude", "echo hi").ok() == "hi"


@as_user
def test_running_it_again_adds_only_the_project(account):
    stand_ins(account, "claude")
    flags = ["--agent", "claude", "--key-file", account.write("key", canary())]
    init(account, *flags).ok()
    policy = account.config / "policy.toml"
    text, expected = policy.read_text(), profiles(account)
    init(account, *flags).ok()
    other = account.mkdir("src/other")
    init(account, *flags[:3], account.write("key2", canary()), cwd=other).failed(2, "--name")
    init(account, *flags, "--name", "default").failed(2, "has another profile")
    init(account, *flags, cwd=account.home).ok()
    assert policy.read_text() == text
    run_in(account, "claude", "true", cwd=other).failed(125, "roots")
    init(account, *flags, cwd=other).ok()
    expected["claude"]["workspace"]["roots"].append(str(other))
    assert profiles(account) == expected
    run_in(account, "claude", "true", cwd=other).ok()


@as_user
def test_agents_share_a_project_and_a_second_account_does_not(account):
    names = ["claude", "codex", "gemini", "opencode"]
    stand_ins(account, *names)
    account.run("spawnctl", "run", "touch", "builtin").ok()
    init(account, "--agent", "claude", "--name", "work.eu").ok()
    for name in names:
        init(account, "--agent", name).ok()
    assert_clean(account)
    for name in ["default", *names, *names]:
        run_in(account, name, f"touch {name}").ok()
    run_in(account, "work.eu", "true").failed(125, "spawnctl share")
    assert "work.eu" not in str([one["workspace"] for one in profiles(account).values()])
    assert [name for name, one in profiles(account).items() if "syscalls" in one] == ["codex"]


@as_user
@pytest.mark.parametrize("agent, prefix, variable, provider", [
    ("claude", "sk-ant-api03-", "ANTHROPIC_API_KEY", "api.anthropic.com"),
    ("claude", "sk-ant-oat01-", "CLAUDE_CODE_OAUTH_TOKEN", "api.anthropic.com"),
    ("gemini", "", "GEMINI_API_KEY", "generativelanguage.googleapis.com"),
    ("opencode", "sk-or-", "OPENROUTER_API_KEY", "openrouter.ai")])
def test_a_key_is_a_placeholder_for_its_own_provider(account, agent, prefix, variable, provider):
    stand_ins(account, agent)
    key = account.write("my keys/key", prefix + canary() + "\n")
    sources = {"file": ["--key-file", "../../my keys/key"],
               "words": ["--key-command", f"cat {account.symlink('link', key)}"],
               "shell": ["--key-command", "head -n 1 ~/'my keys/key'"]}
    for name, flags in sources.items():
        assert not canaries_in(str(init(account, "--agent", agent, "--name", name, *flags).ok()))
        assert profiles(account)[name]["secrets"][variable]["hosts"] == [provider]
        held = account.run("spawnctl", "run", "--no-workspace", "-p", name, "printenv", variable)
        assert "spawnd" in held.ok() and not canaries_in(held.out)
    assert not canaries_in((account.config / "policy.toml").read_text())


@as_user
def test_bad_input_writes_nothing(account):
    stand_ins(account, "claude", "opencode")
    key = account.write("key", canary())
    inside = account.write(account.project / "key", canary())
    for flags, cause in [
            (["--key-file", "absent"], "absent"),
            (["--key-file", account.write("empty", "")], "the key alone"),
            (["--key-file", account.write("env", f"ANTHROPIC_API_KEY={canary()}")], "key alone"),
            (["--key-file", account.write("quoted", f'"{canary()}"')], "quotes"),
            (["--key-file", account.write("spaced", f"{canary()} \n")], "a space"),
            (["--key-file", account.write("wide", canary().encode("utf-16"))], "UTF-16"),
            (["--key-file", inside], "could read it"),
            (["--key-file", account.symlink("link", inside)], "could read it"),
            (["--key-file", account.write(".local/bin/key", canary())], "would not pass"),
            (["--key-file", key, "--key-command", "true"], "excludes"),
            (["--key-file", key, "--key-variable", "OTHER"], "ANTHROPIC_API_KEY"),
            (["--key-command", " "], "empty"),
            (["--name", "a]\nb"], "no name for a profile"),
            (["--name", ""], "no name for a profile")]:
        init(account, "--agent", "claude", *flags).failed(2, cause)
    init(account, "--key-file", key).failed(2, "--agent")
    init(account, "--agent", "opencode", "--key-file", key).failed(2, "--key-variable")
    assert not (account.config / "policy.toml").exists()
    init(account, "--agent", "opencode", "--key-file", key, "--key-variable", "OPENAI_API_KEY").ok()
    assert profiles(account)["opencode"]["network"]["allow"] == ["api.openai.com"]


@as_user
def test_instructions_are_readable_through_links_and_credentials_never(account):
    stand_ins(account, "claude")
    login = account.write(".claude/.credentials.json", canary())
    account.write("dotfiles/token", canary())
    for name in ("near", "far"):
        account.write(f"dotfiles/{name}/SKILL.md", name)
    account.mkdir(".claude/skills")
    account.symlink(".claude/skills/near", "../../dotfiles/near")
    account.symlink(".claude/skills/far", account.home / "dotfiles/far")
    account.symlink(".claude/skills/all", account.home / "dotfiles")
    account.symlink(".claude/commands", login.parent)
    account.write("dotfiles/near/.env", canary())
    account.write(".claude/skills/own/scripts/.env", canary())
    init(account, "--agent", "claude").ok()
    account.write(".claude/CLAUDE.md", "later")
    script = "cd ~/.claude; cat skills/near/SKILL.md skills/far/SKILL.md CLAUDE.md"
    assert run_in(account, "claude", script).ok() == "nearfarlater"
    run_in(account, "claude", "echo >~/.claude/CLAUDE.md").failed(None, "Read-only")
    search = "cat ~/.claude/skills/all/token ~/.claude/commands/.credentials.json"
    search += " ~/.claude/skills/near/.env ~/.claude/skills/own/scripts/.env"
    assert len(canaries_in(account.sh(search).ok())) == 4
    assert not canaries_in(run_in(account, "claude", search).out)


@as_user
def test_no_link_that_a_worker_could_have_made_is_granted(account):
    stand_ins(account, "claude")
    account.write("private/notes.md", canary())
    account.symlink(account.mkdir(account.project / "commands") / "x.md",
                    account.home / "private/notes.md")
    account.symlink(account.mkdir(".claude") / "commands", account.project / "commands")
    account.symlink(account.mkdir(account.project / "bin") / "node",
                    account.write("private/deploy", "#!/bin/sh\n", 0o755))
    account.symlink(account.mkdir("src/elsewhere") / "y.md", account.home / "private/notes.md")
    account.symlink(".claude/agents", account.home / "src/elsewhere")
    account.env["PATH"] = f"{account.project}/bin:{account.env['PATH']}"
    init(account, "--agent", "claude").ok()
    assert not any(path in str(profiles(account)) for path in ("~/private", "home/private"))


@as_user
@pytest.mark.parametrize("first", [True, False])
def test_git_works_in_a_linked_worktree(account, first):
    stand_ins(account, "claude")
    make_repository(account)
    account.sh("git worktree add -q ../linked").ok()
    linked = account.project.parent / "linked"
    if not first:
        init(account, "--agent", "claude", cwd=account.mkdir("src/other")).ok()
    init(account, "--agent", "claude", cwd=linked).ok()
    assert run_in(account, "claude", "git branch --show-current", cwd=linked).ok() == "linked"


@as_user
def test_a_key_may_be_saved_as_editors_do(account):
    stand_ins(account, "claude")
    key = account.write("key", f"\ufeff{canary()}\r\n\r\n".encode())
    init(account, "--agent", "claude", "--key-file", key).ok()
    run_in(account, "claude", "printenv ANTHROPIC_API_KEY").ok()


@as_user
def test_a_shim_is_followed_to_its_program(account):
    real = account.write(".local/share/mise/installs/gemini/1/bin/gemini", "#!/bin/sh\necho real\n",
                         0o755)
    mise = account.write("tools/mise", f'#!/bin/sh\n[ "$*" = "which gemini" ] && echo {real}\n',
                         0o755)
    shims = account.mkdir(".local/share/mise/shims")
    account.symlink(shims / "gemini", mise)
    init(account, "--agent", "gemini", env={"PATH": f"{shims}:{account.env['PATH']}"}).ok()
    assert run_in(account, "gemini", "gemini").ok() == "real"


@as_user
@pytest.mark.parametrize("profile", ["default", "claude"])
def test_the_terminal_and_the_time_zone_are_as_outside(account, profile):
    stand_ins(account, "claude")
    init(account, "--agent", "claude").ok()
    account.write("ghostty.ti", "xterm-ghostty|made up,\n\tcolors#77, cols#80,\n")
    account.sh("tic -o ~/.terminfo ~/ghostty.ti").ok()
    env = {"TERM": "xterm-ghostty", "COLORTERM": "truecolor", "TZ": "XYZ-9"}
    script = "echo $(tput colors) $COLORTERM $(date +%z)"
    assert account.sh(script, env=env).ok() == "77 truecolor +0900"
    assert run_in(account, profile, script, env=env).ok() == "77 truecolor +0900"
    argv = ["spawnctl", "run", "-p", profile, "sh", "-c", script]
    account.start_on_terminal(*argv, env=env).expect(r"77 truecolor \+0900")


@as_user
def test_doctor_starts_the_agent(account):
    agent = install(account, "native")
    program = account.home / LAYOUTS["native"][1]
    account.write(program, '#!/bin/sh\ntest "$1" = --version\n', 0o755)
    init(account, "--agent", agent, "--name", "work").ok()
    assert "work: ran `claude --version`" in account.run("spawnctl", "doctor").ok()
    account.write(program, "#!/bin/sh\nexit 3\n", 0o755)
    report = account.run("spawnctl", "doctor").failed(1).out
    assert "exited with 3" in report and "spawnctl run -p work -- claude --version" in report
    program.unlink()
    assert "spawnctl run -p work -- claude" in account.run("spawnctl", "doctor").failed(1).out


@as_user
def test_it_is_refused_in_a_sandbox(account, serve):
    broker = serve('[profiles.boss]\nextends = "plain"\nmay_spawn = ["plain"]')
    broker.run("boss", "spawnctl", "init", "--policy", "p.toml").failed(2, "sandbox")
    assert not (account.project / "p.toml").exists()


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
    assert not (account.config / "policy.toml").exists()
