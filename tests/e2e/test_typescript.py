"""The TypeScript package, installed from its tarball. Its own tests are in client/typescript/test.

Each program here must also exit by itself: none calls process.exit or closes the default client.
"""

import json
import os
import re
import shutil
import signal
import socket
import subprocess

import pytest

from harness import tarball
from harness.broker import Broker, THREE_PROFILES
from harness.host import CHECKOUT
from harness.once import all_as_user  # noqa: F401
from harness.waiting import PATIENCE, wait_for

# One process installs the package.
pytestmark = [pytest.mark.xdist_group("typescript"), pytest.mark.long]

POLICY = THREE_PROFILES + """
[profiles.ask]
ask = true

[profiles.net]
network = { mode = "proxy", allow = ["a.invalid", "b.invalid"], publish = [8000] }

[profiles.slow]
secrets.SLOW.command = ["sleep", "20"]

[profiles.task]
secrets.TASK.from_caller = true
"""


@pytest.fixture(scope="module")
def project(host):
    tests = shutil.copytree(tarball.PACKAGE / "test", tarball.installed(host) / "test")
    subprocess.run(["chmod", "-R", "a+rX", tests], check=True)
    return tests


@pytest.fixture(autouse=True)
def only_this_broker(account):
    account.env["SPAWND_SOCKET"] = str(account.socket)


class Obeying:
    def __init__(self, account, project, **env):
        self.process = account.start("node", project / "obey.mjs", env=env)

    def send(self, **options):
        self.process.stdin.write(json.dumps(options, default=str).encode() + b"\n")
        self.process.stdin.flush()

    def result(self):
        return self.process.output.expect("(?m)^(?!spawn\n)(.*)\n")[1]

    def ask(self, **options):
        self.send(**options)
        return self.result()

    def finish(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("name", ["parity", "streams", "options", "detached"])
def test_the_packages_own_tests(project, account, serve, tokens, name):
    serve(POLICY)
    result = account.run("node", "--test-reporter=tap", project / f"{name}.test.mjs",
                         timeout=4 * PATIENCE)
    assert result.code == 0, result.out + result.err
    assert re.search(r"(?m)^# pass [1-9]", result.out), result.out


def test_a_terminal_program_outlives_its_orchestrator(project, account, broker):
    first = account.start("node", project / "restart.mjs")
    spawn_id = first.output.expect("(.+)\n")[1]
    first.kill()
    assert first.wait(PATIENCE) == -signal.SIGKILL
    assert account.run("node", project / "restart.mjs", spawn_id).ok() == "5 null 5"
    assert len(broker.audit("spawn")) == 1


@pytest.mark.memory
def test_a_gibibyte_reaches_a_slow_reader_in_flat_memory(project, account, broker):
    report = json.loads(account.run("node", project / "slow-reader.cjs", timeout=8 * PATIENCE).ok())
    print(report)
    assert report["bytes"] == 1 << 30
    assert report["mostUnread"] < 24 << 20
    # Most of the growth is buffers that wait for the garbage collector.
    start, quarter, *_, end = report["peaks"]
    assert end - start < 300 << 20 and end - quarter < 128 << 20, report


def test_inherited_streams_do_not_keep_the_process_alive(project, account, broker):
    script = f"""const {{ spawn }} = require("node:module").createRequire("{project}/")("spawnd");
        spawn("head", ["-1"], {{ profile: "plain", stdio: "inherit", timeout: 1e9 }});"""
    process = account.start("node", "-e", script)
    process.stdin.write(b"line\n")
    process.stdin.flush()
    assert (process.output.rest(), process.wait(PATIENCE)) == ("line\n", 0)


def listens(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def test_a_lost_broker_is_an_error_and_the_next_one_is_found(project, account, broker):
    program = Obeying(account, project)
    program.send(script="exec sleep inf")
    program.process.output.expect("spawn\n")
    broker.kill()
    assert program.result().startswith("BROKER_LOST: ")
    # A helper that the broker was just starting holds the socket for a moment.
    wait_for(lambda: not listens(account.socket), "the socket to close")
    assert program.ask().startswith(f"BROKER_LOST: no broker listens at {account.socket}. ")
    for _ in range(2):
        successor = Broker(account)
        assert program.ask() == "ran"
        successor.stop()
    program.finish()


def test_a_timeout_does_not_hang_on_a_stuck_broker(project, account, broker, cleanup):
    programs = [Obeying(account, project) for _ in range(2)]
    assert programs[0].ask() == "ran"
    broker.process.send_signal(signal.SIGSTOP)
    cleanup.callback(broker.process.send_signal, signal.SIGCONT)
    # Its other threads run on until one of them has taken the signal.
    os.waitid(os.P_PID, broker.process.pid, os.WSTOPPED)
    programs[0].send(timeout=10)
    programs[1].send(startTimeout=10)
    for program in programs:
        assert program.result().startswith("START_TIMEOUT: ")
        program.finish()


def test_a_worker_ends_with_its_caller(project, account, broker):
    program = Obeying(account, project)
    program.send(script="exec sleep inf")
    program.process.output.expect("spawn\n")
    assert broker.spawn_ids()
    program.process.kill()
    wait_for(lambda: not broker.spawn_ids(), "the worker's end")


@pytest.mark.isolated  # Only then is /run the test's own.
def test_the_socket_is_chosen_as_in_python(project, account, serve):
    program = Obeying(account, project, SPAWND_SOCKET=None)
    assert f"at {account.socket} or /run/spawnd/broker.sock. " in program.ask()
    serve()
    assert program.ask() == "ran"
    absent = account.root / "absent"
    named = Obeying(account, project, SPAWND_SOCKET=absent)
    assert f"no broker listens at {absent}. " in named.ask()
    odd = account.symlink(account.project / "a b%20?#.sock", account.socket)
    assert named.ask(socket=odd.name) == "ran"
    assert "over 107 bytes" in named.ask(socket=account.root / ("x" * 108))
    bare = Obeying(account, project, SPAWND_SOCKET=None, XDG_RUNTIME_DIR="relative")
    assert f"at /run/user/{account.user.uid}/spawnd/broker.sock or " in bare.ask()


def test_the_installed_types(project):
    result = subprocess.run(
        ["node", tarball.PACKAGE / "node_modules/typescript/bin/tsc", "--noEmit", "--strict",
         "--skipLibCheck", "--module", "node16", "--target", "es2022", "--lib", "es2022",
         "--types", "node", "--typeRoots", tarball.PACKAGE / "node_modules/@types", "types.mts"],
        cwd=project, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_every_reason_has_its_type():
    union = re.search(r"(?s)REASONS =.*?;", (tarball.PACKAGE / "src/errors.ts").read_text())[0]
    documented = re.findall(r"(?m)^\| `([A-Z_]+)` \| `[A-Z_]+` \|",
                            (CHECKOUT / "docs/protocol.md").read_text())
    assert set(re.findall(r'"([A-Z_]+)"', union)) == set(documented)
