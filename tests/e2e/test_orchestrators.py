"""The recipes of docs/orchestrators.md, word for word, launched as each orchestrator would.

The agent and both launchers are stand-ins.
"""

import os
import pathlib
import re
import shlex
import shutil

import pytest

from harness.account import canaries_in, canary
from harness.broker import Broker
from harness.host import CHECKOUT, remove_tree
from harness.once import all_as_user  # noqa: F401
from harness.tmux import Pane

pytestmark = pytest.mark.isolated

AGENT = """#!/bin/sh
case $1 in
  --version | auth) echo "$SPAWND_PROFILE in $PWD" ;;
  --output-format) while read -r script; do eval "$script"; done ;;
  --append-system-prompt-file) cat "$2" && eval "$4" ;;
esac
"""
# Some of what omnigent's daemon passes on to a runner.
RUNNER_KEEPS = ["PATH", "HOME", "LANG", "TMPDIR", "ANTHROPIC_API_KEY",
                "OMNIGENT_CLAUDE_SDK_NO_SANDBOX"]


@pytest.fixture
def follow(account, cleanup):
    """follow(HEADING) does what that section says. Returns the broker and the shell's variables."""
    runtime = pathlib.Path(f"/run/user/{account.user.uid}")
    cleanup.callback(remove_tree, account.mkdir(runtime, 0o700))
    os.chown(runtime.parent, 0, 0)
    account.env["XDG_RUNTIME_DIR"] = runtime
    account.socket = runtime / "spawnd/broker.sock"
    account.project = account.mkdir("src/app")
    account.init_repository()
    agent = account.write(".local/bin/claude", AGENT, 0o755)
    account.env["PATH"] = f"{agent.parent}:{account.env['PATH']}"
    account.write("keys/claude", "sk-ant-api03-" + canary())
    start, *sections = (CHECKOUT / "docs/orchestrators.md").read_text().split("\n## ")

    def do(heading):
        section, = (text for text in sections if text.startswith(heading + "\n"))
        wrapper, policy, exports = re.findall(r"(?s)```\w+\n(.*?)```", section)
        account.sh(re.search(r"(?s)```sh\n(.*?)```", start)[1]).ok()
        account.write(re.search(r"Save this as `~/(.*?)`", section)[1], wrapper, 0o755)
        path = account.config / "policy.toml"
        sharing = re.search(r"(?s)```toml\n(.*?)```", start)[1]
        edited, count = re.subn(r'(?m)^workspace.shared_with = \["builtin", "default"]\n', sharing,
                                path.read_text())
        assert count == 1
        account.write(path, f"{edited}\n{policy}")
        account.run("spawnctl", "policy", "check").ok()
        listed = account.sh(exports + "env -0", env={"ANTHROPIC_API_KEY": canary()}).ok()
        broker = Broker(account)
        # The person also runs the agent by hand in this project, before a session and after one.
        broker.run("claude", "claude", "--version").ok()
        return broker, dict(entry.split("=", 1) for entry in listed.split("\0")[:-1])
    return do


@pytest.mark.parametrize("passes_through", [True, False], ids=["variable", "path"])
def test_omnigent(account, follow, passes_through):
    broker, shell = follow("omnigent")
    kept = RUNNER_KEEPS + shell["OMNIGENT_RUNNER_ENV_PASSTHROUGH"].split(",") * passes_through
    env = {**dict.fromkeys(account.env), **{name: shell[name] for name in kept}, "OMNIGENT": "1",
           "CLAUDE_CODE_ENTRYPOINT": "sdk-py", "OMNIGENT_RUNNER_TUNNEL_BINDING_TOKEN": canary()}
    program = env.get("OMNIGENT_CLAUDE_PATH") or shutil.which("claude", path=env["PATH"])
    argv = [program, "--output-format", "stream-json", "--input-format", "stream-json"]

    agent = account.start(*argv, env=env, bufsize=0)
    agent.stdin.write(b"touch made; echo $SPAWND_PROFILE $OMNIGENT $CLAUDE_CODE_ENTRYPOINT\n")
    agent.output.expect("omnigent 1 sdk-py\n")
    assert (account.project / "made").exists() and len(broker.spawn_ids()) == 1
    look = f"env; cat {account.home}/keys/claude; true\n"
    seen = agent.communicate(look.encode())[0].decode()
    assert agent.returncode == 0 and "ANTHROPIC_API_KEY=sk-ant-" in seen and not canaries_in(seen)
    # The control: the agent itself, as omnigent would have run it.
    direct = account.run(account.home / ".local/bin/claude", *argv[1:], env=env, stdin=look)
    assert len(canaries_in(direct.ok())) == 3

    broker.run("claude", "claude", "--version").ok()
    broker.stop()
    assert account.run(*argv, env=env, stdin="echo ran\n").failed(125, broker.socket).out == ""


def test_agent_orchestrator(account, follow):
    broker, daemon = follow("agent-orchestrator")
    program = shutil.which("claude", path=daemon["PATH"])
    assert account.run(program, "auth", "status", env=daemon, cwd=account.home).ok() == (
        "claude in /home/claude")

    data = account.mkdir(".ao/data")
    tree = data / "worktrees/app/app-1"
    account.run("git", "worktree", "add", "-q", "-b", "ao/app-1", tree).ok()
    prompt = account.write(data / "prompts/app-1/system.md", "Be brief.\n")
    database = account.write(data / "ao.db", canary())
    session = {"AO_PROJECT_ID": "app", "AO_SESSION_ID": "app-1", "AO_DATA_DIR": data,
               "AO_TOKEN": canary(), "ANTHROPIC_API_KEY": daemon["ANTHROPIC_API_KEY"]}
    look = f"env >seen; cat {database} >>seen 2>&1; true"
    task = (f"{look}; git -c user.name=A -c user.email=a@a.invalid commit -qm work --allow-empty;"
            'echo "$SPAWND_PROFILE/$AO_SESSION_ID asks"; read -r reply; echo "got $reply"')
    argv = ["--append-system-prompt-file", prompt, "--", task]
    launch = shlex.join(map(str, ["env", "-C", tree, *(f"{k}={v}" for k, v in session.items()),
                                  program, *argv]))
    pane = Pane(account, "ao")
    pane.enter(["sh", account.write("launch", "exec " + launch)])
    pane.await_text("Be brief.", "app/app-1 asks")
    spawn, = broker.report("ps")["spawns"]
    assert (spawn["profile"], spawn["workspace"]) == ("app", str(tree))
    pane.keys("yes", "Enter")
    pane.await_text("got yes")
    assert account.run("git", "log", "-1", "--format=%s", "ao/app-1").ok() == "work"
    assert not canaries_in((tree / "seen").read_text())

    # The control: the agent itself.
    account.run(account.home / ".local/bin/claude", *argv[:3], look, env=session, cwd=tree).ok()
    assert len(canaries_in((tree / "seen").read_text())) == 4
    broker.run("claude", "claude", "--version").ok()
    # A project with no profile does not run.
    other = {**session, "AO_PROJECT_ID": "other"}
    assert account.run(program, *argv, env=other, cwd=tree).failed(125, "other").out == ""
