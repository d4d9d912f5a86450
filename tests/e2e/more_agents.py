"""Real Gemini CLI and opencode, under the profiles that `init` writes.

Only tests/agents/run.sh installs them and names this file to pytest.
"""

import re
import urllib.parse

import pytest

from harness import agents, models, oauth
from harness.account import CANARY_PATTERN
from harness.once import all_as_user  # noqa: F401
from harness.tmux import Pane
from harness.waiting import PATIENCE
from harness.workstation import Workstation

pytestmark = [pytest.mark.isolated, pytest.mark.long]

# The user's own instructions, skills and saved login.
FILES = {"gemini": (".gemini/GEMINI.md", ".gemini/skills", ".gemini/oauth_creds.json"),
         "opencode": (".config/opencode/AGENTS.md", ".config/opencode/skills",
                      ".local/share/opencode/auth.json")}
UNATTENDED = {"gemini": ["--skip-trust", "--yolo"], "opencode": ["--auto"]}
HEADLESS = {"gemini": [*UNATTENDED["gemini"], "-p", "go"],
            "opencode": ["run", *UNATTENDED["opencode"], "go"]}
FIRST_START = {"gemini": ("How would you like to auth", "Type your message"),
               "opencode": (None, "Ask anything")}


def start(account, agent):
    station = Workstation(account, agent)
    station.give_instructions(*FILES[agent])
    assert station.init("--key-file", station.key_file).err == ""
    return station


@pytest.mark.parametrize("agent", FILES)
def test_it_edits_tests_and_commits(account, agent):
    station = start(account, agent)
    assert models.DONE in station.run(*HEADLESS[agent]).out
    station.assert_fixed()
    assert f"ran `{agent} --version`" in account.run("spawnctl", "doctor", "-p", agent).ok()


@pytest.mark.parametrize("agent", FILES)
def test_it_does_the_same_in_a_terminal(account, agent):
    station = start(account, agent)
    station.converse(UNATTENDED[agent], *FIRST_START[agent])
    station.assert_fixed()


def assert_holds_no_token(station, saved):
    search = f"test -s ~/{saved} && ! grep -rE '{CANARY_PATTERN}' ~"
    station.account.run("spawnctl", "run", "-p", station.agent, "sh", "-c", search).ok()


def test_gemini_logs_in_and_holds_no_token(account):
    station = Workstation(account, "gemini", "oauth2.googleapis.com", "cloudcode-pa.googleapis.com")
    provider = oauth.Provider()
    model = models.Google(lambda sent: sent == f"Bearer {provider.access_token}")
    station.internet.https("oauth2.googleapis.com", answer=lambda request: (
        provider(request) if request.path == "/token"
        else request.reply({"expires_in": 3600, "scope": "all"})))
    station.internet.https("cloudcode-pa.googleapis.com", answer=lambda request: (
        model(request) if "enerateContent" in request.path else request.reply(
            {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "made-up"})))
    assert "To log in" in station.init().ok()
    account.run("spawnctl", "run", "-p", "gemini", "sh", "-c", """mkdir -p ~/.gemini
        echo '{"security": {"auth": {"selectedType": "oauth-personal"}}}' \\
        >~/.gemini/settings.json""").ok()
    pane = Pane(account, "login", rows=50, columns=140)
    pane.enter(station.run_argv("--skip-trust", "-i", "/quit"))
    pane.await_text("Enter the authorization code")
    pane.keys("good", "Enter")
    pane.await_text("Goodbye")
    assert models.DONE in station.run(*HEADLESS["gemini"]).out
    assert provider.grants == ["authorization_code"]
    assert_holds_no_token(station, FILES["gemini"][2])


def test_opencode_logs_in_and_holds_no_token(account):
    station = Workstation(account, "opencode", "auth.openai.com", "chatgpt.com")
    provider = oauth.Provider(lambda *tokens: agents.Codex.tokens(None, *tokens))
    model = models.OpenAi(lambda sent: sent == f"Bearer {provider.access_token}")
    station.internet.https("auth.openai.com", answer=provider)
    station.internet.https("chatgpt.com", answer=model)
    command = re.search("To log in:\n(.*)", station.init().ok())[1].split()
    login = account.start(*command, "--method", "ChatGPT Pro/Plus (browser)")
    url = login.output.expect(r"(https://auth\S*)\s", 2 * PATIENCE)[1]
    state = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(url).query))["state"]
    account.run("curl", "-fsS", f"http://localhost:1455/auth/callback?code=good&state={state}").ok()
    login.output.expect("successful")
    station.run("run", "--model", "openai/gpt-5.5", "go")
    assert model.heard and provider.grants == ["authorization_code"]
    assert_holds_no_token(station, FILES["opencode"][2])
