"""Real Claude Code and Codex, under the profiles that `init` writes. See also more_agents.py."""

import base64
import re
import time

import pytest

from harness import models, ssh, web
from harness.account import canaries_in, canary
from harness.broker import Broker
from harness.forge import Forge
from harness.host import CHECKOUT
from harness.once import all_as_user  # noqa: F401
from harness.waiting import PATIENCE
from harness.workstation import FIX, Workstation

pytestmark = [pytest.mark.isolated, pytest.mark.long]

REGISTRY = "packages.example.test"
# The user's own instructions, skills and saved login.
FILES = {"claude": (".claude/CLAUDE.md", ".claude/skills", ".claude/.credentials.json"),
         "codex": (".codex/AGENTS.md", ".codex/skills", ".codex/auth.json")}
UNATTENDED = {"claude": ["--permission-mode", "default", "--allowedTools", "Bash"],
              "codex": ["--sandbox", "danger-full-access"]}
HEADLESS = {"claude": [*UNATTENDED["claude"], "-p", "go"],
            "codex": ["exec", *UNATTENDED["codex"], "go"]}
# What each asks at its first start, and its prompt.
FIRST_START = {"claude": ("Choose the text style", "for shortcuts"),
               "codex": ("Trust this folder?", "for shortcuts")}
# Claude Code's answers to the two questions where Enter says no.
SAY_YES = """printf '{"projects": {"%s": {"hasTrustDialogAccepted": true}},
    "customApiKeyResponses": {"approved": ["%s"]}}' \\
    "$PWD" "$(printf %s "$ANTHROPIC_API_KEY" | tail -c 20)" >~/.claude.json"""


def start(account, agent, *more_hosts):
    station = Workstation(account, agent, *more_hosts)
    station.give_instructions(*FILES[agent])
    assert station.init("--key-file", station.key_file).err == ""
    return station


@pytest.mark.parametrize("agent", FILES)
def test_it_edits_tests_and_commits(account, agent):
    station = start(account, agent)
    policy = (account.config / "policy.toml").read_text()
    assert models.DONE in station.run(*HEADLESS[agent]).out
    station.assert_fixed()
    assert (account.config / "policy.toml").read_text() == policy
    # The control: outside, that search finds the key, the login and a variable.
    assert len(canaries_in(account.run("sh", "-c", station.model.steps[0]).out)) == 3
    assert f"ran `{agent} --version`" in account.run("spawnctl", "doctor", "-p", agent).ok()


@pytest.mark.parametrize("agent", FILES)
def test_it_does_the_same_in_a_terminal(account, agent):
    station = start(account, agent)
    if agent == "claude":
        account.run("spawnctl", "run", "-p", agent, "sh", "-c", SAY_YES).ok()
    station.converse(UNATTENDED[agent], *FIRST_START[agent])
    station.assert_fixed()


def test_the_sandbox_of_codex_works_inside(account):
    station = start(account, "codex")
    station.model.steps = ["touch made ~/escaped"]
    station.run("exec", "--sandbox", "workspace-write", "go")
    assert (account.project / "made").exists() and "Read-only" in station.model.results[0]


def serve_package(station):
    """A registry with the one package `pad`, which is the user's own and the project's."""
    account = station.account
    account.write("package/package.json", '{"name": "pad", "version": "1.0.0"}', 0o644)
    account.run("tar", "czf", "pad.tgz", "package", cwd=account.home).ok()
    pages = {"/pad.tgz": (account.home / "pad.tgz").read_bytes(), "/pad": {
        "name": "pad", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {
            "name": "pad", "version": "1.0.0",
            "dist": {"tarball": f"https://{REGISTRY}/pad.tgz"}}}}}
    station.internet.https(REGISTRY, answer=lambda request: request.reply(
        pages.get(request.path, {}), 200 if request.path in pages else 404))
    for place in (account.home, account.project):
        account.write(place / ".npmrc", f"registry=https://{REGISTRY}/\nfetch-retries=0\n")
    account.write(account.project / "package.json", "{}")


@pytest.mark.parametrize("agent, running", [("claude", False), ("codex", True)])
def test_allow_makes_its_next_install_work(account, agent, running):
    station = start(account, agent, REGISTRY)
    serve_package(station)
    if running:
        Broker(account)
    allowed = []

    def allow(step):
        if step == 1:
            allowed.append(account.run("spawnctl", "allow", "-p", agent, "@npm"))
    station.model.steps, station.model.before_step = ["npm install --no-audit pad"] * 2, allow
    result = account.run(*station.run_argv(*HEADLESS[agent]), timeout=6 * PATIENCE)
    result.ok()
    assert f"spawnctl allow -p {agent} " in result.err
    allowed[0].ok()
    refused, installed = station.model.results
    assert "403" in refused and "added 1 package" in installed, station.model.results
    assert (account.project / "node_modules/pad/package.json").exists()


MCP_SERVER = """#!/usr/bin/python3
import json, os, sys, urllib.request as web
def issues():
    token = {"Authorization": "Bearer " + os.environ["GITHUB_PERSONAL_ACCESS_TOKEN"]}
    return web.urlopen(web.Request("https://api.github.com/issues", headers=token)).read().decode()
answers = {
    "initialize": lambda: {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                           "serverInfo": {"name": "issues", "version": "1"}},
    "tools/list": lambda: {"tools": [{"name": "list_issues", "inputSchema": {"type": "object"}}]},
    "tools/call": lambda: {"content": [{"type": "text", "text": issues()}]}}
for asked in map(json.loads, sys.stdin):
    if "id" in asked:
        answer = answers.get(asked["method"])
        outcome = {"result": answer()} if answer else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **outcome}), flush=True)
"""


class Page:
    """Does what docs/agent.md says, a section at a time."""

    def __init__(self, account):
        self.account = account
        self.directory = account.home
        parts = re.split(r"^## (.*)\n", (CHECKOUT / "docs/agent.md").read_text(), flags=re.M)
        self.sections = {title: blocks for title, text in zip(parts[1::2], parts[2::2])
                         if (blocks := re.findall(r"```(\w+)\n(.*?)```", text, re.S))}

    def follow(self, title):
        """Returns what the section's commands print."""
        output = ""
        for language, text in self.sections.pop(title):
            if language == "toml":
                self._add_to_policy(text)
                continue
            result = self.account.run("bash", "-ec", text + "echo; pwd", cwd=self.directory,
                                      stdin="go\n" * (title == "Start"), timeout=6 * PATIENCE)
            printed, _, self.directory = result.ok().rpartition("\n")
            output += printed + result.err
        assert not canaries_in(output)
        return output

    def _add_to_policy(self, text):
        path = self.account.config / "policy.toml"
        policy = path.read_text()
        for head, keys in re.findall(r"^(\[.*\]\n)((?:\w.*\n)*)", text, re.M):
            policy = policy.replace(head, head + keys) if head in policy else policy + head + keys
        self.account.write(path, policy)


def test_the_page_goes_from_nothing_to_a_pushed_branch(account):
    station = Workstation(account, "claude", "github.com", "api.github.com", REGISTRY)
    model, page = station.model, Page(account)
    account.write(".npmrc", f"registry=https://{REGISTRY}/\n")
    station.add_key("keys/work")
    account.sh("""git remote add origin https://github.com/acme/app.git
        cp -r . ../app; cp -r . ../client""").ok()
    forge = Forge(account, canary())
    forge.create("acme/app")
    account.write("keys/github", forge.token)

    def serve_git(request):
        # Like GitHub, it takes the token with any user's name.
        if sent := request.headers["Authorization"]:
            token = base64.b64decode(sent.split()[1]).decode().partition(":")[2]
            request.headers.replace_header("Authorization", web.basic("git", token))
        forge(request)
    station.internet.https("github.com", answer=serve_git)
    issues_token = account.write("keys/issues", canary()).read_text()
    issues = station.internet.https("api.github.com", answer=lambda one: one.reply(["made-up-bug"]))
    account.write("go/bin/github-mcp-server", MCP_SERVER, 0o755)
    signing = ssh.make_key(account, "signing")
    account.env.update(ssh.Agent(account, signing).env)

    # test_package.py and tests/vm/ install the package and enable its unit.
    assert "spawnd.socket" in page.sections.pop("Install")[0][1]
    output = page.follow("Start")
    assert models.DONE in output and "No problems." in output
    station.assert_undisturbed(output)
    Broker(account)
    assert REGISTRY in page.follow("Allow a host or a toolchain")
    page.follow("Sign commits")

    model.steps = [f"git switch -c agent/fix && {FIX} && git push -u origin agent/fix",
                   "git push origin HEAD:main"]
    assert "refs/heads/agent/fix" in page.follow("Push a branch"), model.results
    assert forge.refs("acme/app") == ["refs/heads/agent/fix"]
    signers = account.write("signers", f"ana@example.test {ssh.public_key(signing)}\n")
    account.run("git", "-C", forge.root / "acme/app.git", "-c",
                f"gpg.ssh.allowedSignersFile={signers}", "verify-commit", "agent/fix").ok()

    def ask_until_answered(step):
        # The agent does not wait for a server that is slow to start.
        if "made-up-bug" not in str(model.results) and step < 2 * PATIENCE:
            time.sleep(min(step, 1))
            model.steps.insert(step, ("mcp__issues__list_issues", {}))
    model.steps, model.before_step = ["true"], ask_until_answered
    page.follow("An MCP server with a token of its own")
    assert "made-up-bug" in str(model.results) and issues.seen() == [f"Bearer {issues_token}"]
    assert "GITHUB_PERSONAL" not in account.run("spawnctl", "run", "-p", "claude", "env",
                                                cwd=page.directory).ok()

    model.steps, model.before_step = [], lambda step: None
    assert models.DONE in page.follow("A second account")
    asked = [one.headers["X-Api-Key"] for one in station.api.requests if "messages" in one.path]
    assert [asked[0], asked[-1]] == station.keys
    account.run("spawnctl", "run", "-p", "work", "true", cwd=account.home / "src/app").failed(125)

    model.steps = [FIX]
    assert page.follow("Detach").count(models.DONE) == 2
    account.run("sh", "check.sh", cwd=account.home / "src/client").ok()
    assert not page.sections and not canaries_in(model.heard)
