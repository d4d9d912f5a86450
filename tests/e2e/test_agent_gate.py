"""The process that filters the agent is confined, and the broker does not depend on it."""

import os
import pathlib
import signal
import subprocess

import pytest

from harness import processes, ssh
from harness.waiting import PATIENCE

POLICY = """
[profiles.work]
network.mode = "host"
ssh_agent = { mode = "filter", keys = ["~/.ssh/work.pub"] }
"""


@pytest.fixture
def broker(serve, agent):
    return serve(POLICY, env=agent.env)


def start(broker, then):
    """Returns a worker that has used the agent and waits for a line, and its gate's pid."""
    worker = broker.start("work", f"ssh-add -l > /dev/null; echo ready; read go; {then}",
                          stderr=subprocess.STDOUT)
    [gate] = processes.wait_until_running(broker.process.pid,
                                          str(broker.account.host.programs["spawnd-gate"]))
    return worker, gate


def finish(worker):
    worker.stdin.write(b"go\n")
    worker.stdin.close()
    assert worker.wait(PATIENCE) == 0
    return worker.output.rest()


@pytest.mark.also("root")
def test_the_gate_is_confined(broker):
    def status(pid):
        lines = pathlib.Path(f"/proc/{pid}/status").read_text().splitlines()
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    gate, outside = status(start(broker, "true")[1]), status(os.getpid())
    assert (gate["NoNewPrivs"], int(gate["CapPrm"], 16), gate["Threads"]) == ("1", 0, "1")
    assert int(gate["Seccomp_filters"]) > int(outside["Seccomp_filters"])


def test_a_gate_that_dies_is_reported_and_replaced(broker, key):
    worker, gate = start(broker, "ssh-add -L")
    os.kill(gate, signal.SIGKILL)
    worker.output.expect("gate ended")
    assert ssh.public_key(key) in finish(worker)
    assert broker.denials() == ["AGENT_UNAVAILABLE"]


def test_a_gate_that_stalls_does_not_hold_up_the_exit(broker, cleanup):
    worker, gate = start(broker, "true")
    watch = processes.Watch([gate], cleanup)
    os.kill(gate, signal.SIGSTOP)
    finish(worker)
    watch.assert_all_end()


def test_connections_are_limited_and_the_open_ones_go_on(broker):
    result = broker.run("work", "python3", "-c", """if True:
        import os, socket
        def lists(connection):
            try:
                connection.sendall(bytes([0, 0, 0, 1, 11]))
                return connection.recv(4096)[4:5] == bytes([12])
            except OSError:
                return False
        held = []
        while len(held) < 300:
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(os.environ["SSH_AUTH_SOCK"])
            if not lists(connection):
                break
            held.append(connection)
        print(len(held), lists(held[0]))""")
    assert result.ok() == "256 True"
    assert "256 connections" in result.err


def test_a_large_known_hosts_is_read_to_its_end(serve, account, key):
    account.write(".ssh/known_hosts", "".join(
        f"host{number}.invalid {public}\n"
        for public in [ssh.public_key(key)] for number in range(20000)))
    server = ssh.Server(account, key)
    broker = serve(POLICY.replace(" }", f', hosts = ["{server.login}"] }}'),
                   env=ssh.Agent(account, key).env)
    assert broker.run("work", "ssh", server.url, "echo in").ok() == "in"
