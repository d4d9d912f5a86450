"""Work is kept through an upgrade: the old broker serves on, and gives way when it has no work.

These replace a copy of the programs as dpkg would. tests/vm/ upgrades the package under systemd.
"""

import os
import re
import shutil
import signal
import socket
import time

import pytest

from harness import processes, web
from harness.broker import PLAIN, Broker, nested
from harness.engine import Engine
from harness.remote import Remote
from harness.waiting import PATIENCE, readable, wait_for
from harness.wire import Wire

BOX = ["--sandbox", "box"]
BROKEN = "#!/bin/sh\nexit 99\n"
# Those whose frames are private to one build.
HELPERS = [f"spawnd-{name}"
           for name in ("launcher", "rpc", "policy", "gate", "proxy", "ssh", "git", "init")]
# Longer than a broker with no work takes to give way. Nothing announces that it has not.
A_WHILE = 3


class Installation:
    def __init__(self, account):
        self.account = account
        self.directory = account.mkdir(account.root / "installed")
        self.spawnd = self.directory / "spawnd"
        self.upgrade()

    def upgrade(self, broken=(), unfinished=()):
        """Gives each program a new file. Those that are `broken` only fail."""
        for name, original in self.account.host.programs.items():
            draft = self.directory / f"{name}.dpkg-new"
            if name in broken:
                draft.write_text(BROKEN)
            else:
                shutil.copy(original, draft)
            draft.chmod(0o755)
        for draft in self.directory.glob("*.dpkg-new"):
            if draft.stem not in unfinished:
                draft.rename(draft.with_suffix(""))

    def serve(self, policy="", **options):
        self.account.write_policy(policy + PLAIN)
        return Broker(self.account, [self.spawnd], **options)


@pytest.fixture
def installed(account):
    return Installation(account)


def is_waiting(broker):
    return broker.report("status")["upgrade_waiting"]


def await_takeover(broker, count=1):
    wait_for(lambda: broker.log().count("serving") > count, "the new broker")
    assert not is_waiting(broker)
    broker.assert_serving()


def assert_stays(broker):
    time.sleep(A_WHILE)
    assert is_waiting(broker) and broker.log().count("serving") == 1


@pytest.mark.also("system")
def test_a_worker_lives_through_an_upgrade_and_then_the_new_broker_takes_over(site):
    installed = Installation(site.owner)
    site.owner.env["PATH"] = f"{installed.directory}:/usr/bin:/bin"
    site.caller.env["PATH"] = site.owner.env["PATH"]
    broker = site.serve()
    limits, mode = broker.sh("plain", "ulimit -Sn; ulimit -Hn").ok(), broker.socket.stat().st_mode
    worker = broker.start("plain", "echo ready; read line; echo $line")
    assert not is_waiting(broker)

    installed.upgrade()
    time.sleep(A_WHILE)
    assert worker.poll() is None, "the upgrade ended the worker"
    assert "the new broker is waiting" in broker.ctl("status").ok()
    assert worker.communicate(b"alive\n", PATIENCE)[0] == b"alive\n" and worker.returncode == 0

    await_takeover(broker)
    assert broker.report("status")["pid"] == broker.process.pid
    assert broker.sh("plain", "ulimit -Sn; ulimit -Hn").ok() == limits
    assert broker.socket.stat().st_mode == mode
    broker.stop()
    assert not broker.socket.exists()


@pytest.mark.isolated
def test_the_old_broker_goes_on_with_the_helpers_of_its_own_build(installed, account, agent):
    server = web.Http(account.cleanup)
    engine, remote = Engine(account), Remote(account)
    account.init_repository()
    broker = installed.serve(f"""
        [profiles.all]
        extends = "plain"
        may_spawn = ["plain"]
        ssh_agent = {{ mode = "forward", socket = "{agent.socket}" }}
        network = {{ mode = "proxy", allow = ["127.0.0.1:{server.port}"] }}
        [profiles.container]
        backend = {engine.backend}
        [profiles.remote]
        backend = {remote.backend}
    """, env=engine.env)
    broker.start("plain", flags=["--no-workspace"])
    installed.upgrade(broken=HELPERS)
    launcher, = processes.helpers(broker.process.pid, "spawnd-launcher")
    os.kill(launcher, signal.SIGKILL)

    broker.start("plain", flags=["--no-workspace"])
    broker.ctl("reload").ok()
    assert "ED25519" in broker.run("all", "ssh-add", "-l").ok()
    url = f"http://127.0.0.1:{server.port}/"
    assert broker.run("all", "curl", "-sS", "--noproxy", "", url).ok() == "hello"
    assert broker.run("all", *nested("plain", "echo", "nested")).ok() == "nested"
    broker.sh("all", "git config core.pager less").ok()
    assert "pager" not in (account.project / ".git/config").read_text()
    for profile in ("container", "remote"):
        assert broker.run(profile, "echo", "ran", flags=["--no-workspace"]).ok() == "ran"
    assert is_waiting(broker)
    # The control: a broker that starts now gets the new ones.
    account.run(installed.spawnd, "--socket", account.root / "other.sock").failed(2, "spawnd-")


def test_a_named_sandbox_is_kept_for_as_long_as_it_has_processes(installed):
    broker = installed.serve(web.profile("p", allow=["example.test"], keys='may_spawn = ["plain"]'))
    pid = broker.sh("p", "sleep infinity >/dev/null 2>&1 & echo $!", flags=BOX).ok()
    installed.upgrade()
    assert_stays(broker)
    result = broker.sh("p", f"kill {pid}", flags=BOX)
    assert (result.code, result.err) == (0, "")
    await_takeover(broker)


def test_a_sandbox_that_does_not_answer_holds_up_only_the_upgrade(installed, cleanup):
    broker = installed.serve()
    broker.sh("plain", "sleep infinity >/dev/null 2>&1 &", flags=BOX).ok()
    server, = processes.wait_until_running(broker.process.pid, "sleep")
    init = os.pidfd_open(processes.parent_of(server))
    cleanup.callback(os.close, init)
    signal.pidfd_send_signal(init, signal.SIGSTOP)
    installed.upgrade()
    assert_stays(broker)
    broker.assert_serving()
    broker.stop()


def test_a_finished_detached_spawn_is_kept_until_it_has_been_waited_for(installed):
    broker = installed.serve()
    spawn_id = broker.sh("plain", "exit 7", flags=["--detach"]).ok()
    wait_for(lambda: broker.report("ps")["finished"], "its end")
    installed.upgrade()
    assert_stays(broker)
    assert re.search(rf"{spawn_id} .* exit 7 ", broker.ctl("ps").ok())
    assert broker.ctl("wait", spawn_id).code == 7
    await_takeover(broker)


def test_idle_connections_do_not_delay_it(installed, account):
    broker = installed.serve()
    wire = Wire(account, broker.socket)
    channel = wire.open_channel()
    watch = wire.grpc.unary_stream("/spawnd.v1.Broker/Watch")(b"", timeout=4 * PATIENCE)
    next(watch)
    installed.upgrade()
    await_takeover(broker)
    assert channel.connection.recv(1) == b""


@pytest.mark.long
def test_no_request_is_lost_around_a_takeover(installed, account):
    broker = installed.serve()
    loop = "until test -e stop; do {} >/dev/null; sleep 0.05; done"
    callers = [account.start("sh", "-ec", loop.format(command)) for command in (
        "spawnctl ps", "spawnctl status", "spawnctl run -n -p plain --no-workspace true")]
    for count in (1, 2, 3):
        installed.upgrade()
        await_takeover(broker, count)
    (account.project / "stop").touch()
    assert [caller.wait(PATIENCE) for caller in callers] == [0, 0, 0]


@pytest.mark.parametrize("obstacle", ["policy", "program", "unpacking"])
def test_it_does_not_give_way_to_a_broker_that_could_not_start(installed, account, obstacle):
    broker = installed.serve()
    if obstacle == "policy":
        account.write_policy("misspelt = 1")
    installed.upgrade(broken=["spawnd"] if obstacle == "program" else [],
                      unfinished=["spawnd-rpc"] if obstacle == "unpacking" else [])
    assert_stays(broker)
    broker.assert_serving()
    installed.upgrade()
    account.write_policy(PLAIN)
    await_takeover(broker)


def test_it_runs_no_new_program_from_a_place_that_a_worker_could_write(installed):
    """The other tests are the control: there, no profile is granted that directory."""
    broker = installed.serve(f'[profiles.p]\nfilesystem.write = ["{installed.directory}"]')
    broker.run("p", "true", flags=["--no-workspace"]).ok()
    installed.upgrade()
    assert_stays(broker)


def test_an_activated_broker_exits_and_the_next_request_starts_the_new_one(installed, account):
    account.write_policy(PLAIN)
    account.mkdir(account.socket.parent, 0o700)
    listener = account.cleanup.enter_context(
        socket.create_server(str(account.socket), family=socket.AF_UNIX))
    os.chown(account.socket, account.user.uid, account.user.gid)
    script = f"LISTEN_FDS=1 LISTEN_PID=$$ exec {installed.spawnd} --idle-exit 1h 3<&0 </dev/null"
    old = Broker(account, ["sh", "-c", script], stdin=listener)
    installed.upgrade()
    assert old.process.wait(PATIENCE) == 0
    caller = account.start(*old.run_argv("plain", "echo", "served"))
    assert readable(listener)
    assert not is_waiting(Broker(account, ["sh", "-c", script], stdin=listener))
    assert caller.communicate(b"", PATIENCE)[0] == b"served\n"
