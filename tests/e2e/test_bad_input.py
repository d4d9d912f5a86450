"""Bad input gets an error that names the cause and the fix, quotes no secret, starts nothing and
leaves the broker serving. Unknown profiles and missing sources are in test_fail_closed.py, and
oversized input is in test_stated_limits.py."""

import contextlib
import os

import pytest
from spawnd.v1.broker_pb2 import Stdio

from harness.account import canaries_in, canary
from harness.waiting import Reader
from harness.wire import PREAMBLE, Wire, refusal, spawn_request

SECRET = canary()
BROKEN_POLICIES = {
    "syntax": (f'[profiles.p]\nenv.set.A = "{SECRET}', ["policy.toml:3:"]),
    "bare-value": (f"[profiles.p]\nenv.set.A = {SECRET}", ["policy.toml:3:"]),
    "unknown-key": ("[profiles.p.env]\nalow = []", ["policy.toml:3:1", '"alow"', '"allow"']),
    "wrong-type": (f'[profiles.p]\nenv.set = "{SECRET}"', ["policy.toml:3:", "set"]),
    "unknown-parent": ('[profiles.p]\nextends = "nope"', ["policy.toml:", "nope"]),
    "cycle": ('[profiles.p]\nextends = "q"\n[profiles.q]\nextends = "p"', ["extends"]),
    "two-sources": ('[profiles.p.secrets.A]\nfile = "a"\ncommand = ["a"]', ["file", "command"]),
    "agent-variable": ('[profiles.p]\nenv.inherit = ["SSH_AUTH_SOCK"]', ["ssh_agent"]),
    "duration": ('[profiles.p]\nlimits.timeout = "soon"', ["policy.toml:3:", "timeout"]),
    "network-mode": ('[profiles.p]\nnetwork.mode = "hots"', ["policy.toml:3:", "host"]),
    "system-call": ('[profiles.p]\nsyscalls.deny = ["no_such_call"]', ["toml:3:18", "deny"]),
}


def assert_policy_is_rejected(account, *words):
    policy = account.config / "policy.toml"
    account.run("spawnd").failed(2, *words)
    assert not account.socket.exists()
    run = account.run("spawnctl", "--policy", policy, "run", "-p", "p", "--", "echo", "ran")
    assert run.failed(125, *words).out == ""
    check = account.run("spawnctl", "policy", "check").failed(1)
    assert all(word in check.out + check.err for word in words), check
    assert not canaries_in(check.out)


@pytest.mark.parametrize("case", BROKEN_POLICIES)
def test_a_broken_policy(account, case):
    text, words = BROKEN_POLICIES[case]
    account.write_policy(text)
    assert_policy_is_rejected(account, *words)


@pytest.mark.also("root")
def test_a_policy_that_others_can_write(account):
    account.write_policy("[profiles.p]").chmod(0o666)
    assert_policy_is_rejected(account, "policy.toml", "chmod")


def test_a_profile_defined_twice(account):
    account.write(account.config / "more.toml", "[profiles.p]")
    account.write_policy('include = ["more.toml"]\n[profiles.p]')
    assert_policy_is_rejected(account, "policy.toml", "more.toml")


@pytest.mark.parametrize("text, words", [
    (f'A=1\nTOKEN="{SECRET}', ["a.env:2", "quote"]),
    (f"A=1\n{SECRET}\n", ["a.env:2", "="]),
    (f"A=1\nTOKEN={SECRET}\0\n", ["a.env:2", "NUL"]),
    ("A=1\nTOKEN=${HOME}\n", ["a.env:2"]),
], ids=["unclosed-quote", "no-equals", "nul", "unset-reference"])
def test_a_broken_env_file(broker, account, tokens, text, words):
    account.write(account.config / "a.env", text)
    broker.assert_refuses("a", "SOURCE_UNAVAILABLE", *words)
    assert broker.environment("b")["TOKEN"] == tokens["b"]


def test_an_env_file_that_is_a_directory(broker, account):
    account.sh("rm a.env; mkdir -m 700 a.env", cwd=account.config).ok()
    broker.assert_refuses("a", "SOURCE_UNAVAILABLE", "a.env")


def test_an_invalid_request(broker, account):
    wire = Wire(account, broker.socket)
    channel = wire.open_channel()
    unknown_field = b"\xf8\x07\x01"
    requests = [spawn_request(channel.id), spawn_request(channel.id, "true") + unknown_field,
                spawn_request(channel.id, "echo", f"{SECRET}\0")]
    requests += [spawn_request(channel.id, "true", **fields) for fields in (
        {"cwd": "relative"}, {"timeout": {"seconds": -1}},
        {"raw": {"argv": [b"true"]}}, {"stdio": {"input": 99}}, {"stdio": {"extra_fds": [1]}},
        {"stdio": {"output": Stdio.MODE_TERMINAL}}, {"stdio": {"terminal": {"term": "a b"}}})]
    for request in requests:
        code, reason, message = refusal(lambda: next(wire.spawn_bytes(request)))
        assert (code, reason) == ("INVALID_ARGUMENT", "INVALID_REQUEST"), (request, message)
    refusal(lambda: next(wire.spawn_bytes(b"\xff" * 64)))
    assert broker.audit("spawn") == []
    broker.assert_serving()


@pytest.mark.parametrize("garbage", [
    b"GET / HTTP/1.1\r\n\r\n",
    SECRET.encode() + os.urandom(1 << 20),
    PREAMBLE.replace(b"1", b"9"),
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\xff" * 4096,
], ids=["http1", "noise", "channel-version", "http2"])
def test_garbage_on_the_socket_closes_that_connection_alone(broker, account, garbage):
    running = broker.start("plain", "echo ready; cat; echo alive")
    connection = Wire(account, broker.socket).connect()
    with contextlib.suppress(ConnectionError):
        connection.sendall(garbage)
    assert not canaries_in(Reader(connection.fileno()).rest())
    assert len(broker.audit("spawn")) == 1
    broker.assert_serving()
    running.stdin.close()
    assert running.output.rest() == "alive\n"


@pytest.mark.parametrize("mark", [b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf"])
def test_an_env_file_with_only_a_byte_order_mark_is_empty(broker, account, mark):
    account.write(account.config / "a.env", mark)
    assert "TOKEN" not in broker.environment("a")
