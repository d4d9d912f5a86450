"""Stand-ins for models' APIs. Each has its agent call the tools that a test lists, in order."""

import json
import struct
import uuid

from websockets import utils

DONE = "made-up-end"
GREETINGS = ("/hello", "/codex/models")  # Without an answer to these, an agent waits or ends.


class Model:
    """A step is a shell command, or the end of a tool's name with that tool's arguments."""

    def __init__(self, admits):
        self.admits = admits  # Whether a credential is good.
        self.steps = []
        self.before_step = lambda number: None
        self.results = []  # What the tools have answered so far, as JSON.
        self.heard = ""  # All that it has been sent.

    def __call__(self, request):
        path = request.path.partition("?")[0]
        if not path.endswith(self.paths):
            return request.reply({"models": []}, 200 if path.endswith(GREETINGS) else 404)
        if not self.admits(request.headers[self.header] or request.headers["Authorization"]):
            return request.reply({"error": {"message": "wrong key"}}, 400)
        self.serve(request)

    def serve(self, request):
        stream = "".join((f"event: {one['type']}\n" if "type" in one else "")
                         + f"data: {json.dumps(one)}\n\n"
                         for one in self.answer(json.loads(request.content)))
        request.reply(stream.encode(), headers=[("Content-Type", "text/event-stream")])

    def next_call(self, asked, results, tools):
        """A tool's name and arguments; or None and some text."""
        self.heard += json.dumps(asked)
        shell = next((name for name in self.shells if name in tools), None)
        if not shell:
            return None, "A title"
        self.results = list(map(json.dumps, results))
        if len(results) >= len(self.steps):
            return None, DONE
        self.before_step(len(results))
        step = self.steps[len(results)]
        if isinstance(step, str):
            return shell, self.shells[shell](step)
        return next((name for name in tools if name.endswith(step[0])), step[0]), step[1]


class Anthropic(Model):
    host, paths, header = "api.anthropic.com", ("/v1/messages",), "X-Api-Key"
    shells = dict.fromkeys(("Bash", "bash"), lambda line: {"command": line, "description": "Run"})

    def answer(self, asked):
        results = [part.get("content") for message in asked["messages"]
                   if isinstance(message["content"], list)
                   for part in message["content"] if part["type"] == "tool_result"]
        tools = [tool["name"] for tool in asked.get("tools", [])]
        name, content = self.next_call(asked, results, tools)
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": content}
        if name:
            block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name,
                     "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(content)}
        usage = {"input_tokens": 1, "output_tokens": 1}
        return [
            {"type": "message_start", "message": {
                "id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant",
                "model": asked["model"], "content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "usage": usage,
             "delta": {"stop_reason": "tool_use" if name else "end_turn"}},
            {"type": "message_stop"}]


def _exec_command(line):
    return {"cmd": line, "yield_time_ms": 30000}


class OpenAi(Model):
    """Codex talks to it by WebSocket."""

    host, paths, header = "api.openai.com", ("/responses",), "Authorization"
    shells = {
        "exec_command": _exec_command,
        "exec": lambda line: '// @exec: {"yield_time_ms": 60000}\n'
                             f"text(await tools.exec_command({json.dumps(_exec_command(line))}))",
        "bash": Anthropic.shells["bash"]}

    def serve(self, request):
        if not request.headers["Upgrade"]:
            return super().serve(request)
        request.close_connection = True
        request.begin(101, [("Upgrade", "websocket"), ("Connection", "Upgrade"), (
            "Sec-WebSocket-Accept", utils.accept_key(request.headers["Sec-WebSocket-Key"]))])
        earlier = []
        for asked in map(json.loads, self._messages(request.rfile)):
            if asked.get("previous_response_id"):
                asked["input"] = earlier + asked["input"]
            earlier = asked["input"]
            for event in self.answer(asked):
                text = json.dumps(event).encode().ljust(126)
                request.wfile.write(struct.pack(">BBH", 0x81, 126, len(text)) + text)

    @staticmethod
    def _messages(stream):
        while len(head := stream.read(2)) == 2 and head[0] != 0x88:
            size = head[1] & 127
            if size >= 126:
                size = int.from_bytes(stream.read(2 if size == 126 else 8), "big")
            mask = stream.read(4)
            payload = utils.apply_mask(stream.read(size), mask)
            if head[0] == 0x81:
                yield payload

    def answer(self, asked):
        response = {"id": f"resp_{uuid.uuid4().hex}", "created_at": 1, "model": asked["model"],
                    "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}}
        items = [] if asked.get("generate") is False else [self._item(asked)]
        # opencode, which uses no WebSocket, must be told of an item before its end.
        stages = ["done"] if "type" in asked else ["added", "done"]
        return [{"type": "response.created", "response": response},
                *({"type": f"response.output_item.{stage}", "output_index": 0, "item": item}
                  for item in items for stage in stages),
                {"type": "response.completed", "response": response}]

    def _item(self, asked):
        results = [item["output"] for item in asked["input"]
                   if item.get("type", "").endswith("call_output")]
        tools = [tool for holder in (asked, *asked["input"]) for tool in holder.get("tools") or []]
        spaces = {inner.get("name"): {} if inner is tool else {"namespace": tool["name"]}
                  for tool in tools for inner in tool.get("tools", [tool])}
        name, content = self.next_call(asked, results, spaces)
        if not name:
            return {"type": "message", "role": "assistant", "id": f"msg_{uuid.uuid4().hex}",
                    "content": [{"type": "output_text", "text": content}]}
        item = {"call_id": f"call_{uuid.uuid4().hex}", "name": name, **spaces[name]}
        if isinstance(content, str):
            return {"type": "custom_tool_call", "input": content, **item}
        return {"type": "function_call", "arguments": json.dumps(content), **item}


class Google(Model):
    host, header = "generativelanguage.googleapis.com", "X-Goog-Api-Key"
    paths = (":generateContent", ":streamGenerateContent")
    shells = {"run_shell_command": lambda line: {"command": line}}

    def serve(self, request):
        if ":stream" in request.path:
            return super().serve(request)
        request.reply(*self.answer(json.loads(request.content)))

    def answer(self, asked):
        # With a login, the question and the answer are each wrapped once more.
        wrapped, asked = "request" in asked, asked.get("request", asked)
        results = [part["functionResponse"]["response"] for content in asked["contents"]
                   for part in content["parts"] if "functionResponse" in part]
        tools = [one["name"] for tool in asked.get("tools", [])
                 for one in tool.get("functionDeclarations", [])]
        name, content = self.next_call(asked, results, tools)
        part = {"functionCall": {"name": name, "args": content}} if name else {"text": content}
        if asked.get("generationConfig", {}).get("responseMimeType") == "application/json":
            part = {"text": json.dumps({"complexity_reasoning": "", "complexity_score": 1,
                                        "reasoning": "", "next_speaker": "user"})}
        answer = {"candidates": [{"content": {"role": "model", "parts": [part]},
                                  "finishReason": "STOP"}], "usageMetadata": {"totalTokenCount": 2}}
        return [{"response": answer} if wrapped else answer]
