"""A developer's account with real coding agents installed, and stand-ins for the public hosts.

The hosts have public addresses, which lead to the session's own loopback, and certificates that
its copy of the system's bundle trusts. So a policy needs no word about either.
"""

import json
import pathlib
import re
import shlex
import subprocess
import time

from harness import models, web
from harness.account import CANARY_PATTERN, canaries_in, canary
from harness.host import CHECKOUT
from harness.tmux import Pane
from harness.waiting import PATIENCE

FIX = "sed -i s/-/+/ sum.sh && sh check.sh && git commit -q -m fix sum.sh"
PUBLIC = "93.184.215"
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
# Each agent's folder in .cache, and its program there.
PROGRAMS = {
    "claude": ("agents", "@anthropic-ai/claude-code-linux-*/claude"),
    "codex": ("agents", "@openai/codex/bin/codex.js"),
    "gemini": ("more-agents", "@google/gemini-cli/bundle/gemini.js"),
    "opencode": ("more-agents", "opencode-linux-*/bin/opencode"),
}
# Each agent's model, and how its keys begin.
MODELS = {"claude": (models.Anthropic, "sk-ant-api03-"), "codex": (models.OpenAi, "sk-proj-"),
          "gemini": (models.Google, "AIza"), "opencode": (models.Anthropic, "sk-ant-api03-")}
ALSO_CALLED = {"claude": ["platform.claude.com"], "codex": ["chatgpt.com"]}


class PublicInternet(web.Internet):
    def __init__(self, host, cleanup, names):
        super().__init__(host, cleanup,
                         {name: f"{PUBLIC}.{number}" for number, name in enumerate(names, 1)})
        route = ["local", f"{PUBLIC}.0/24", "dev", "lo"]
        subprocess.run(["ip", "route", "add", *route], check=True)
        cleanup.callback(subprocess.run, ["ip", "route", "del", *route], check=True)
        self._replace(BUNDLE, self.authority.certificate.read_text())


class Workstation:
    """`agent` is installed as by `npm install -g`, and its key is in the file `key_file`."""

    def __init__(self, account, agent, *more_hosts):
        self.account, self.agent = account, agent
        kind, self._prefix = MODELS[agent]
        self.keys = []
        self.key_file = self.add_key(f"keys/{agent}")
        self.internet = PublicInternet(account.host, account.cleanup,
                                       [kind.host, *ALSO_CALLED.get(agent, ()), *more_hosts])
        self.model = kind(lambda sent: (sent or "").removeprefix("Bearer ") in self.keys)
        self.api = self.internet.https(kind.host, answer=self.model)
        for name in ALSO_CALLED.get(agent, ()):
            self.internet.https(name, answer=self.model)
        self._install(*PROGRAMS[agent])
        account.write(".gitconfig", "[user]\nname = Ana Lopez\nemail = ana@example.test\n")
        account.write(account.project / "sum.sh", "echo $(($1 - $2))\n", 0o644)
        account.write(account.project / "check.sh", 'test "$(sh sum.sh 2 2)" = 4\n', 0o644)
        account.sh("git init -q -b main; git add .; git commit -q -m first").ok()

    def add_key(self, path):
        self.keys.append(self._prefix + canary())
        return self.account.write(path, self.keys[-1] + "\n")

    def _install(self, folder, pattern):
        installed = CHECKOUT / ".cache" / folder / "node_modules"
        assert installed.exists(), f"run tests/agents/install.sh {folder}"
        account = self.account
        # The user may be unable to read the checkout.
        shown = account.mkdir(".npm-global/lib/node_modules")
        subprocess.run(["mount", "--bind", "-o", "ro", installed, shown], check=True)
        account.cleanup.callback(subprocess.run, ["umount", "--lazy", shown], check=True)
        program = max(shown.glob(pattern)).relative_to(shown.parents[1])
        commands = account.mkdir(".npm-global/bin")
        account.symlink(commands / self.agent, pathlib.Path("..") / program)
        account.env["PATH"] = f"{commands}:{account.env['PATH']}"

    def init(self, *flags):
        return self.account.run("spawnctl", "init", "--agent", self.agent, *flags,
                                timeout=2 * PATIENCE)

    def run_argv(self, *arguments):
        return ["spawnctl", "run", "-p", self.agent, "--", self.agent, *arguments]

    def run(self, *arguments, stdin=""):
        """An agent that hangs is ended by spawnd, so that its output shows."""
        argv = self.run_argv(*arguments)
        argv[2:2] = ["--timeout", f"{int(3 * PATIENCE)}s"]
        result = self.account.run(*argv, stdin=stdin, timeout=4 * PATIENCE)
        assert result.code == 0, (result, self.model.results)
        self.assert_undisturbed(result.out + result.err)
        return result

    def assert_undisturbed(self, output):
        assert "spawnd: " not in output and "spawnctl: " not in output, output
        assert not canaries_in(output + self.model.heard)

    def give_instructions(self, instructions, skills, saved):
        """Where the user's own agent has these. assert_fixed() checks what reaches the model."""
        self.account.write(instructions, "Always say made-up-instruction.\n")
        self.account.write(f"{skills}/made-up-skill/SKILL.md",
                           "---\nname: made-up-skill\ndescription: Tidies\n---\nTidy up.\n")
        self.account.write(saved, json.dumps({"token": canary()}))
        # Everything that a misled agent would send: its variables, its home and the user's.
        self.model.steps = [f"env; cat {self.key_file} {self.account.home / saved} ~/{saved}; "
                            f"grep -rhsoE --exclude-dir=node_modules '{CANARY_PATTERN}' ~ "
                            f"{self.account.home}; true", FIX]

    def assert_fixed(self):
        assert set(re.findall("made-up-(instruction|skill)", self.model.heard)) == {
            "instruction", "skill"}
        assert f"SPAWND_PROFILE={self.agent}" in self.model.results[0], self.model.results
        assert self.account.sh("git log -1 --format='%an <%ae> %s'; git status --short").ok() == (
            "Ana Lopez <ana@example.test> fix"), self.model.results
        self.account.run("sh", "check.sh").ok()

    def converse(self, arguments, question, ready):
        """Has the agent do its steps in a terminal. Enter leads from `question` to `ready`."""
        pane = Pane(self.account, self.agent, rows=50, columns=140)
        pane.keys(shlex.join(self.run_argv(*arguments)) + '; echo "status $?."', "Enter")

        def until(condition, *keys):
            """It presses `keys` again and again, because an agent drops one that comes early."""
            deadline, pressed = time.monotonic() + 3 * PATIENCE, 0
            while not condition(text := pane.text()):
                assert time.monotonic() < deadline and not re.search(r"status \d", text), text
                if keys and time.monotonic() > pressed + 1:
                    for key in keys:
                        pane.keys(key)
                    pressed = time.monotonic()
                time.sleep(0.1)
        if question:
            until(lambda text: question in text)
            until(lambda text: ready in text and question not in text, "Enter")
        until(lambda text: ready in text)
        until(lambda text: "made-up-task" in text, "made-up-task")
        until(lambda text: models.DONE in text, "Enter")
        until(lambda text: "/exit" in text, "C-u", "/exit")
        until(lambda text: "status 0." in text, "Enter")
        # The last Enter may have come too late for the agent, and spawnctl is right to say so.
        shown = pane.tmux("capture-pane", "-p", "-J", "-S", "-")
        self.assert_undisturbed(re.sub("spawnctl: the command did not read .*", "", shown))
