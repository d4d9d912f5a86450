"""Real Claude Code and Codex, and stand-ins for the hosts that they log in to and call."""

import json
import subprocess
import threading
import time
import uuid

from harness import oauth, web
from harness.host import CHECKOUT
from harness.waiting import PATIENCE

ANSWER = "made-up-answer"
# Plays the user's browser: it approves the login, and follows the redirect to the agent's own port.
BROWSER = """#!/usr/bin/python3
import contextlib, os, sys, urllib.parse, urllib.request
if os.fork() == 0:
    asked = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(sys.argv[1]).query))
    query = urllib.parse.urlencode({"code": "good", "state": asked["state"]})
    with contextlib.suppress(OSError):
        urllib.request.urlopen(asked["redirect_uri"] + "?" + query)
"""


class Agent:
    """One agent's program and hosts. `profile` is the policy under which it runs."""

    def __init__(self, account):
        hosts = (self.token_host, self.api_host)
        addresses = {name: f"127.0.2.{number}" for number, name in enumerate(hosts, 1)}
        internet = web.Internet(account.host, account.cleanup, addresses)
        self.provider = oauth.Provider(self.tokens)
        self.asked = threading.Semaphore(0)  # Counts the questions that the model has been asked.
        self.may_answer = threading.Event()
        account.cleanup.callback(self.may_answer.set)
        internet.https(self.token_host, answer=self._serve_login)
        self.api = internet.https(self.api_host, answer=self._serve_api)
        installed = CHECKOUT / ".cache/agents/node_modules"
        assert installed.exists(), "run tests/build.sh"
        # The user may be unable to read the checkout.
        shown = account.mkdir("agents")
        subprocess.run(["mount", "--bind", "-o", "ro", installed, shown], check=True)
        account.cleanup.callback(subprocess.run, ["umount", "--lazy", shown], check=True)
        self.program = next(shown.glob(self.pattern))
        browser = account.write("bin/browser", BROWSER, 0o755)
        self.profile = web.profile("agent", allow=[*hosts, *addresses.values()],
                                   trust=internet.authority, keys=f"""
            filesystem = {{ read = ["{shown}", "{browser}"], home = "private" }}
            env.set = {{ BROWSER = "{browser}" }}
            [profiles.agent.logins.model]
            token_url = "https://{self.token_host}{self.token_path}"
            hosts = ["{self.api_host}"]""")

    def _serve_login(self, request):
        if request.path == self.token_path:
            return self.provider(request)
        request.reply({"message": "hello"})

    def _serve_api(self, request):
        if request.headers["Upgrade"]:
            return request.reply({}, 426)
        if request.headers["Authorization"] and not self.provider.admits(request):
            return request.reply({"error": {"type": "authentication_error", "code": "token_expired",
                                            "message": "OAuth token has expired"}}, 401)
        path = request.path.partition("?")[0]
        if path != self.model_path:
            return request.reply(*((self.pages[path], 200) if path in self.pages else ({}, 404)))
        assert self.provider.admits(request)
        self.asked.release()
        self.may_answer.wait(12 * PATIENCE)
        stream = "".join(f"event: {one['type']}\ndata: {json.dumps(one)}\n\n"
                         for one in self.events())
        request.reply(stream.encode(), headers=[("Content-Type", "text/event-stream")])


class ClaudeCode(Agent):
    pattern = "@anthropic-ai/claude-code-linux-*/claude"
    token_host, token_path = "platform.claude.com", "/v1/oauth/token"
    api_host, model_path = "api.anthropic.com", "/v1/messages"
    log_in, ask, saved = "auth login", "-p hello", ".claude/.credentials.json"
    pages = {"/api/oauth/profile": {
        "account": {"uuid": str(uuid.UUID(int=1)), "email": "ana@example.test"},
        "organization": {"uuid": str(uuid.UUID(int=2)), "organization_type": "claude_max"}},
        "/api/oauth/claude_cli/roles": {"organization_role": "admin"}}

    def tokens(self, access, refresh):
        return {"access_token": f"sk-ant-oat01-{access}", "token_type": "Bearer",
                "refresh_token": f"sk-ant-ort01-{refresh}", "expires_in": 28800,
                "scope": "user:inference user:profile"}

    def age(self, saved):
        saved["claudeAiOauth"]["expiresAt"] = 1000

    def events(self):
        usage = {"input_tokens": 1, "output_tokens": 1}
        return [
            {"type": "message_start", "message": {"id": "msg_1", "type": "message", "content": [],
                                                  "role": "assistant", "usage": usage}},
            {"type": "content_block_start", "index": 0,
             "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0,
             "delta": {"type": "text_delta", "text": ANSWER}},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
            {"type": "message_stop"}]


class Codex(Agent):
    pattern = "@openai/codex-linux-*/vendor/*/bin/codex"
    token_host, token_path = "auth.openai.com", "/oauth/token"
    api_host, model_path = "chatgpt.com", "/backend-api/codex/responses"
    log_in, ask, saved = "login", "exec --skip-git-repo-check hello", ".codex/auth.json"
    pages = {"/backend-api/codex/models": {"models": []}, "/backend-api/wham/accounts/check": {
        "accounts": [{"id": "made-up-account", "plan_type": "pro",
                      "workspace_backend_origin": "https://chatgpt.com",
                      "account_routing_override": "NO_CONSTRAINT"}]}}

    def tokens(self, access, refresh):
        claims = {"email": "ana@example.test", "exp": int(time.time()) + 864000,
                  "https://api.openai.com/auth": {"chatgpt_plan_type": "pro",
                                                  "chatgpt_account_id": "made-up-account"}}
        return {"access_token": oauth.jwt(claims, access), "refresh_token": refresh,
                "id_token": oauth.jwt(claims, oauth.canary()), "expires_in": 864000}

    def age(self, saved):
        # It reads the claims of the placeholder.
        assert saved["tokens"]["account_id"] == "made-up-account"
        head, _, mark = saved["tokens"]["access_token"].split(".")
        expired = oauth.jwt({"exp": 1000}, "").split(".")[1]
        saved["tokens"]["access_token"] = f"{head}.{expired}.{mark}"

    def events(self):
        item = {"type": "message", "role": "assistant", "id": "msg_1",
                "content": [{"type": "output_text", "text": ANSWER}]}
        return [{"type": "response.created", "response": {"id": "resp_1"}},
                {"type": "response.output_item.done", "item": item},
                {"type": "response.completed", "response": {"id": "resp_1"}}]
