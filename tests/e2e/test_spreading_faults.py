"""One host, port, secret or pruned file that fails takes nothing else with it."""

import contextlib
import json
import os
import pathlib
import signal
import socket
import subprocess

import pytest

from harness import processes, web
from harness.waiting import PATIENCE, Reader, wait_for

pytestmark = pytest.mark.isolated

ABANDON = """
import socket, sys
for target in sys.argv[2:]:
    for _ in range(int(sys.argv[1])):
        with socket.create_connection(("127.0.0.1", 61080 if ":" in target else int(target))) as s:
            s.sendall(f"CONNECT {target} HTTP/1.1\\r\\n\\r\\n".encode())
"""


def black_hole(cleanup, address):
    """A port whose queue is full, so that the kernel drops what is sent to it."""
    listener = cleanup.enter_context(socket.create_server((address, 0), backlog=0))
    cleanup.enter_context(socket.create_connection(listener.getsockname()))
    return listener.getsockname()[1]


def unanswered_dials():
    # Only the tests' thread has the session's network, and xdist may not use the main one.
    lines = pathlib.Path("/proc/thread-self/net/tcp").read_text().splitlines()
    return {line.split()[1] for line in lines if line.split()[3] == "02"}


@pytest.mark.parametrize("ports, requests", [(1, 40), (1, 300), (4, 50), (40, 1)])
def test_requests_to_silent_hosts_hold_up_no_other(serve, host, cleanup, ports, requests):
    web.Internet(host, cleanup).http("api.test")
    silent = [f"127.0.0.3:{black_hole(cleanup, '127.0.0.3')}" for _ in range(ports)]
    assert_not_held_up(serve(web.profile("p", "api.test", allow=silent)), requests, *silent)


def test_connections_to_a_silent_local_port_hold_up_no_host(serve, host, cleanup):
    web.Internet(host, cleanup).http("api.test")
    port = black_hole(cleanup, "127.0.0.1")
    cleanup.enter_context(socket.create_server(("::1", port), family=socket.AF_INET6, backlog=0))
    cleanup.enter_context(socket.create_connection(("::1", port)))
    broker = serve(web.profile("p", "api.test", keys=f"network.local_ports = [{port}]"))
    assert_not_held_up(broker, 200, str(port))


def assert_not_held_up(broker, requests, *targets):
    broker.account.write(broker.account.project / "abandon.py", ABANDON)
    worker = broker.start("p", f"""python3 abandon.py {requests} {" ".join(targets)}; echo ready
                                   read go; curl -sS http://api.test/; read end""")
    stuck = wait_for(unanswered_dials, "dials that get no answer")
    worker.stdin.write(b"\n")
    worker.stdin.flush()
    worker.output.expect("hello")
    # None of them had to end first.
    assert stuck <= unanswered_dials()


def secret(name, script, keys=""):
    return f'secrets.{name} = {{ command = {json.dumps(["sh", "-c", script])}{keys} }}\n'


def serve_secrets(serve, *secrets):
    return serve('[profiles.p]\nextends = "plain"\n' + "".join(secrets))


# A secret's command runs beside the policy.
HELD = "echo >> runs; until [ -e go ]; do sleep 0.02; done; "
CACHED = ', cache = "1h"'


def start_waiting(broker, count):
    """Spawns that all wait for the first one's fetch."""
    def start():
        return broker.account.start(*broker.run_argv("p", "printenv", "T"), stderr=subprocess.PIPE)

    def waiting():
        wakes = {}
        for task in os.listdir(f"/proc/{broker.process.pid}/task"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # A spare one ended.
                wakes[task] = processes.status(task, "voluntary_ctxt_switches")
        return wakes

    first = start()
    wait_for((broker.account.config / "runs").exists, "the command to run")
    before = waiting()
    others = [start() for _ in range(count - 1)]
    # A thread that waits wakes 20 times a second, to see whether its caller has gone.
    wait_for(lambda: sum(wakes - before.get(task, 0) > 15 for task, wakes in waiting().items())
             >= count - 1, "the others to wait")
    return [first, *others]


def test_spawns_share_a_cached_secrets_failure_and_it_is_not_kept(serve, account):
    broker = serve_secrets(serve, secret("T", HELD + "cat value", CACHED))
    spawns = start_waiting(broker, 10)
    account.write(account.config / "go", "")
    for spawn in spawns:
        assert b"exited with code 1" in spawn.communicate(timeout=PATIENCE)[1]
    assert (account.config / "runs").read_text() == "\n"
    token = account.write_token("value", "{}")
    assert broker.environment("p")["T"] == token


def test_a_spawn_that_is_cancelled_does_not_fail_those_that_wait_for_its_fetch(serve, account):
    token = account.write_token("value", "{}")
    broker = serve_secrets(serve, secret("T", HELD + "cat value", CACHED))
    first, *others = start_waiting(broker, 3)
    first.kill()
    wait_for(lambda: (account.config / "runs").read_text() == "\n\n", "another to fetch it")
    account.write(account.config / "go", "")
    assert [spawn.communicate(timeout=PATIENCE)[0] for spawn in others] == [
        f"{token}\n".encode()] * 2


@pytest.mark.parametrize("nothing", ["", "\n"])
def test_an_empty_value_is_not_cached(serve, account, nothing):
    account.write(account.config / "value", nothing)
    os.utime(account.config / "value", (0, 0))
    broker = serve_secrets(serve, secret("T", "cat val?e", CACHED))
    assert broker.environment("p")["T"] == ""
    token = account.write_token("value", "{}")
    assert broker.environment("p")["T"] == token
    account.write_token("value", "{}")
    assert broker.environment("p")["T"] == token


def test_a_profiles_secrets_are_fetched_side_by_side(serve):
    meet = "touch {}; until [ -e A -a -e B -a -e C ]; do sleep 0.02; done; echo {}"
    broker = serve_secrets(serve, *(secret(name, meet.format(name, name)) for name in "ABC"))
    assert broker.sh("p", "echo $A$B$C").ok() == "ABC"


def test_a_secret_that_fails_does_not_wait_for_one_that_hangs(serve):
    broker = serve_secrets(serve, secret("A", "sleep 600"), secret("B", "exit 3"))
    broker.run("p", "true").failed(125, "secrets.B", "exited with code 3")


@pytest.mark.parametrize("reader", [
    ("audit", "verify"), ("audit", "query"), ("audit", "tail", "-n", "1000"),
    ("policy", "who-can", "prod", "--at", "2999-01-01")], ids=lambda argv: argv[1])
def test_a_log_can_be_read_while_its_broker_prunes_it(serve, account, cleanup, reader):
    broker = serve("[profiles.p]\n" + secret("T", "echo x", ', id = "prod"'),
                   argv=["spawnd", "--audit-max-size", "64K"])
    broker.run("plain", "true").ok()
    oldest, = broker.state.glob("audit/*.jsonl")
    reading = account.start("strace", "-D", "-P", oldest, "-e", "trace=openat", "-e",
                            f"inject=openat:delay_enter={int(20 * PATIENCE)}s:when=1",
                            "spawnctl", *reader, stderr=subprocess.PIPE)
    Reader(reading.stderr.fileno()).expect(r"openat\(")
    tracer = processes.status(reading.pid, "TracerPid")
    try:
        for _ in range(12):
            broker.run("plain", "true", "x" * 9000).ok()
        wait_for(lambda: not oldest.exists(), "the oldest file to be pruned")
    finally:
        os.kill(tracer, signal.SIGKILL)
    _, errors = reading.communicate(timeout=PATIENCE)
    assert reading.returncode == 0, errors
