"""The programs in client/examples, run as a reader would run them."""

import base64
import hashlib
import json
import os
import pathlib
import random
import re
import shutil
import tempfile
import threading

import pytest

from harness import wheel
from harness.account import canaries_in
from harness.engine import Engine
from harness.host import CHECKOUT
from harness.once import all_as_user  # noqa: F401
from harness.processes import read_memory
from harness.remote import Remote
from harness.waiting import PATIENCE

EXAMPLES = CHECKOUT / "client/examples"
SCRIPT = 'printf %s "$TOKEN" | sha256sum; echo e >&2'


@pytest.fixture(scope="module")
def examples(host):
    """A copy, since the user may be unable to read the checkout."""
    top = pathlib.Path(tempfile.mkdtemp(dir=host.scratch))
    shutil.copytree(CHECKOUT / "proto", top / "proto")
    copy = shutil.copytree(EXAMPLES, top / "client/examples", symlinks=True)
    for path in (top, *top.rglob("*")):
        path.chmod(0o755)
    return copy


def digest(token):
    return hashlib.sha256(token.encode()).hexdigest() + "  -"


def test_the_cpp_example(pytestconfig, account, broker, tokens):
    program = account.write(
        "run", (pytestconfig.getoption("test_programs") / "example_run").read_bytes(), 0o755)
    result = account.run(program, "a", "sh", "-c", SCRIPT)
    assert (result.ok(), result.err) == (digest(tokens["a"]), "e\n")
    account.run(program, "a", "false").failed(1)
    account.run(program, "absent", "true").failed(125, "absent")


def test_the_node_example(examples, account, broker, tokens):
    assert (examples / "node/node_modules").exists(), "run client/examples/install-deps.sh"
    node = ("node", examples / "node/run.js")
    result = account.run(*node, "a", "sh", "-c", SCRIPT)
    assert (result.ok(), result.err) == (digest(tokens["a"]), "e\n")
    data = os.fsdecode(os.urandom(5 << 20))
    result = account.run(*node, "plain", "sh", "-c", "cat; pwd >&2; exit 3", stdin=data)
    assert (result.code, result.out == data, result.err) == (3, True, f"{account.project}\n")
    # Its input stays open here.
    assert account.start(*node, "plain", "sh", "-c", "kill $$").wait(PATIENCE) == 143
    account.run(*node, "absent", "true").failed(125, "absent", "UNKNOWN_PROFILE")


def test_the_go_example(account, broker, tokens):
    program = account.write("run", (CHECKOUT / "build/go/run").read_bytes(), 0o755)
    result = account.run(program, "a", "sh", "-c", SCRIPT)
    assert (result.ok(), result.err) == (digest(tokens["a"]), "e\n")
    data = os.fsdecode(os.urandom(5 << 20))
    result = account.run(program, "plain", "sh", "-c", "cat; pwd >&2; exit 3", stdin=data)
    assert (result.code, result.out == data, result.err) == (3, True, f"{account.project}\n")
    assert account.start(program, "plain", "sh", "-c", "kill $$").wait(PATIENCE) == 143
    account.run(program, "absent", "true").failed(125, "absent", "UNKNOWN_PROFILE")

    # It holds the other end of the worker's own pipe.
    caller = account.start(program, "plain", "sh", "-c", "readlink /proc/self/fd/1; cat")
    pipe = caller.output.expect(r"(pipe:.*)\n")[1]
    assert pipe in account.run("ls", "-l", f"/proc/{caller.pid}/fd").out
    caller.stdin.close()
    assert caller.wait(PATIENCE) == 0


def test_the_node_example_loses_no_output_to_late_input(examples, account, broker):
    # The first part fills the pipe, and the rest is more messages than gRPC reads ahead.
    worker = "head -c 150000 /dev/zero; for n in $(seq 40); do echo; sleep 0.002; done; touch end"
    result = account.sh(f"""while sleep 0.01; do echo; done | {{
        node {examples}/node/run.js plain sh -c '{worker}'; echo $? >&2
    }} | {{ head -c 1 >/dev/null; until test -e end; do sleep 0.05; done; sleep 0.3; cat; }}""")
    assert (len(result.out), result.err) == (150039,  "0\n")


def test_a_misspelt_field_is_an_error_in_node(examples, account, broker):
    snippet = re.search(r"(?s)```js\n(.*?)```", (CHECKOUT / "docs/grpc.md").read_text())[1]
    snippet = snippet.replace("./exec.js", f"{examples}/node/exec.js")

    def run(field):
        script = snippet.replace("noWorkspace: true", field).replace('"work"', '"plain"')
        return account.run("node", "--input-type=module", "-e", script,
                           env={"SPAWND_SOCKET": broker.socket})
    assert run("noWorkspace: true").ok().startswith("/home/plain\n")
    run("no_workspace: true").failed(1, "start.no_workspace is misspelt")
    run("restrict: { read_only: true }").failed(1, "start.restrict.read_only is misspelt")
    run('stdio: { input: "NULL" }').failed(1, "start.stdio.input is misspelt")
    assert len(broker.audit("spawn")) == 1


def test_the_grpcurl_example(examples, account, broker):
    grpcurl = shutil.which("grpcurl") or shutil.which(CHECKOUT / ".cache/grpcurl/bin/grpcurl")
    if not grpcurl:
        pytest.skip("NO GRPCURL: put it on PATH, or run client/examples/install-deps.sh")
    copy = account.write("bin/grpcurl", pathlib.Path(grpcurl).read_bytes(), 0o755)
    env = {"PATH": f"{copy.parent}:{account.env['PATH']}"}
    output = account.run(examples / "grpcurl.sh", "plain", env=env).ok()
    health, started, *data, exited = map(json.loads, re.findall(r"(?ms)^\{.*?^\}", output))
    assert (health, started["started"]["profile"]) == ({"status": "SERVING"}, "plain")
    assert b"".join(base64.b64decode(event["stdout"]) for event in data) == b"HELLO\n"
    assert exited["exited"]["exitCode"] == 0
    account.run(examples / "grpcurl.sh", "absent", env=env).failed(None, "NotFound", "absent")


class Gateway:
    def __init__(self, account, examples):
        self.process = account.start("/usr/bin/python3", "-B", examples / "gateway.py",
                                     env={"PYTHONPATH": wheel.installed(account.host)})

    def send(self, *requests):
        self.process.stdin.write("".join(json.dumps(r) + "\n" for r in requests).encode())
        self.process.stdin.flush()

    def receive(self):
        return json.loads(self.process.output.expect(".*\n")[0])

    def ask(self, request):
        self.send(request)
        return self.receive()

    def canaries(self):
        """Those in its environment, and those in its memory."""
        environment = pathlib.Path(f"/proc/{self.process.pid}/environ").read_text()
        return canaries_in(environment), canaries_in(read_memory(self.process.pid))


def test_the_gateway_answers_bad_requests_and_goes_on(examples, account, broker):
    gateway = Gateway(account, examples)
    assert gateway.ask({"profile": "absent", "script": "true"})["reason"] == "UNKNOWN_PROFILE"
    for request in (7, {"profile": "a"}, {"profile": "a", "script": "true", "mode": "other"}):
        assert "bad request" in gateway.ask(request)["error"]
    assert gateway.ask({"id": 1, "profile": "a", "script": "echo e >&2; exit 3"}) == {
        "id": 1, "backend": "local", "code": 3, "output": "e\n"}


@pytest.mark.long
def test_the_gateway_serves_twenty_profiles_and_never_holds_a_token(examples, account, serve):
    remote, engine = Remote(account), Engine(account)
    tables = {"local": '{ type = "local" }', "ssh": remote.backend, "container": engine.backend}
    kinds = {f"p{n}": kind for n, kind in enumerate(["local"] * 16 + ["ssh", "container"] * 2)}
    tokens = {name: account.write_token(f"{name}.env") for name in kinds}
    broker = serve("".join(f'[profiles.{name}]\nbackend = {tables[kind]}\n'
                           f'env = {{ files = ["{name}.env"], allow = ["TOKEN"] }}\n'
                           for name, kind in kinds.items()), env=engine.env)
    script = """echo %d; test -t 1 && echo terminal
        if test -e /etc/in-container; then echo container
        elif test -e /home/$SPAWND_PROFILE; then echo local; else echo ssh; fi
        printf %%s "$TOKEN" | sha256sum"""
    requests, expected = [], {}
    for number, name in enumerate(random.sample(list(kinds) * 100, 2000)):
        mode = ("foreground", "background", "terminal")[number % 3]
        named = kinds[name] == "container" or number % 2
        requests.append({"id": number, "profile": name, "mode": mode, "script": script % number,
                         "sandbox": "box" if named else None})
        lines = [number, *["terminal"] * (mode == "terminal"), kinds[name], digest(tokens[name])]
        end = "\r\n" if mode == "terminal" else "\n"
        expected[number] = {"id": number, "backend": kinds[name], "code": 0,
                            "output": "".join(f"{line}{end}" for line in lines)}

    gateway = Gateway(account, examples)
    sender = threading.Thread(target=gateway.send, args=requests, daemon=True)
    sender.start()
    # It was started with this one, which shows that both searches work.
    only_its_own = ({account.ambient_token},) * 2
    started = set()
    while expected:
        reply = gateway.receive()
        if reply.get("started"):
            started.add(reply["id"])
            continue
        assert reply == expected.pop(reply["id"])
        if len(expected) % 500 == 0:
            assert gateway.canaries() == only_its_own
    sender.join()
    assert started == {r["id"] for r in requests if r["mode"] == "background"}
    assert len(broker.audit("spawn")) == 2000

    # A token that does pass through it is found.
    gateway.ask({"profile": "p0", "script": "printenv TOKEN"})
    assert gateway.canaries()[1] == {account.ambient_token, tokens["p0"]}
    gateway.process.stdin.close()
    assert gateway.process.wait(PATIENCE) == 0
