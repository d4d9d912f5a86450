"""Whichever process is killed, and whenever: callers get true answers, and nothing is left."""

import collections
import concurrent.futures
import contextlib
import ctypes
import errno
import itertools
import os
import pathlib
import random
import re
import shlex
import signal
import socket
import subprocess
import threading
import time

import pytest

from harness import processes
from harness.account import Result
from harness.broker import Broker
from harness.waiting import PATIENCE, SCALE, THOROUGH, readable, wait_for
from harness.ways import Ways

pytestmark = pytest.mark.isolated

KILLS = 15 * max(THOROUGH, 1)
SEED = int(os.environ.get("SPAWND_TEST_SEED", random.randrange(1 << 32)))
PR_SET_CHILD_SUBREAPER = 36
WAYS = ("plain", "named", "agent", "proxy")
# More than a pipe holds, so that a worker can be killed in the middle of it.
LINES = 20000
NUMBERS = "".join(f"{number + 1}\n" for number in range(LINES))
GATE_FAILED = 9
LOST = "sandbox was (destroyed|killed)|sandbox ended before|spawnd-git cannot guard"
# What a caller may be told, by victim and exit code.
ERRORS = {
    "launcher": {125: "spawnd-launcher ended twice"},
    "init": {125: LOST},
    "worker": {125: LOST, 128 + signal.SIGKILL: "^$"},
    "gate": {GATE_FAILED: "agent"},
    "proxy": {GATE_FAILED: "proxy"},
    "rpc": {125: "lost the connection to the broker|cannot start spawnd-rpc"},
    "client": {-signal.SIGKILL: ""},
    "broker": {125: "Start spawnd|lost the connection to the broker|broker closed the connection"},
}


@pytest.fixture
def strays(account):
    """strays() lists what the test has started since and still runs, orphans included."""
    def running():
        return set(filter(processes.command_line, processes.descendants(os.getpid(), True)))

    def adopt(orphans):
        assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, int(orphans), 0, 0, 0) == 0

    def reap():
        for pid in set(processes.children(os.getpid())) - earlier:
            os.waitpid(pid, os.WNOHANG)

    earlier = set(processes.children(os.getpid()))
    adopt(True)
    account.cleanup.callback(reap)
    account.cleanup.callback(adopt, False)
    return running


def ancestors(pid):
    """Its parent, and so on up to this process, or as far as they go."""
    parent = processes.parent_of(pid) if pid != os.getpid() else None
    return [parent, *ancestors(parent)] if parent else []


def is_stale(path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
        return probe.connect_ex(str(path)) == errno.ECONNREFUSED


class Load:
    """A broker, and four callers that each keep spawning in their own way."""

    def __init__(self, serve, account, victim):
        self.ways = Ways(account)
        self.broker = serve(self.ways.policy)
        self.victim = victim
        self.clients = set()
        self.outcomes = collections.Counter()

    def call(self, way, number):
        """Returns the exit code, once it has checked the answer."""
        profile, command, printed, _ = self.ways[way]
        # SIGPIPE would end it without a word, if its gate died just before it wrote.
        use = f"(trap '' PIPE; exec {shlex.join(command)}) || exit {GATE_FAILED}"
        script = f"{use}; seq {LINES}; sleep 0.05; {use}; echo $0"
        flags = ["--sandbox", f"box{number // 3}"] if way == "named" else []
        argv = self.broker.run_argv(profile, "sh", "-c", script, str(number), flags=flags)
        client = self.broker.account.start(*argv, env=self.ways.agent.env, stderr=subprocess.PIPE)
        self.clients.add(client.pid)
        out, err = map(os.fsdecode, client.communicate(b"", PATIENCE))
        self.clients.remove(client.pid)
        whole = f"{printed}{NUMBERS}{printed}{number}\n"
        result = Result(client.returncode, out[:100], err)
        self.outcomes[result.code, re.sub(r"/\S+|\d+", "_", err)] += 1
        if result.code == 0:
            assert out == whole, result
        else:
            assert result.code in ERRORS[self.victim], result
            assert re.search(ERRORS[self.victim][result.code], err), result
            assert result.code == GATE_FAILED or whole.startswith(out), result
        return result.code

    @contextlib.contextmanager
    def running(self):
        """Yields a function that says whether every caller is still going."""
        done = threading.Event()

        def keep_calling(way):
            for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
                self.call(way, number)

        with concurrent.futures.ThreadPoolExecutor(len(WAYS)) as pool:
            callers = [pool.submit(keep_calling, way) for way in WAYS]
            try:
                yield lambda: not any(caller.done() for caller in callers)
            finally:
                done.set()
        for caller in callers:
            caller.result()

    def kill_one(self, chance):
        """Kills a process at a random age, unless it ends first. Returns whether it did."""
        time.sleep(chance.uniform(0, 0.05) * SCALE)
        if not (pid := self._choose()):
            return False
        with contextlib.suppress(ProcessLookupError), contextlib.ExitStack() as stack:
            pidfd = os.pidfd_open(pid)
            stack.callback(os.close, pidfd)
            # The number may have gone to another process meanwhile.
            ours = os.getpid() in ancestors(pid)
            if ours and not readable(pidfd, chance.random() ** 3 * 0.05 * SCALE):
                signal.pidfd_send_signal(pidfd, signal.SIGKILL)
                return True
        return False

    def _choose(self):
        broker = self.broker.process.pid
        if self.victim == "broker":
            return broker
        if self.victim == "client":
            return max(self.clients.copy(), default=None)
        if self.victim == "launcher":
            return max(processes.helpers(broker, "spawnd-launcher"), default=None)
        if self.victim == "rpc":  # The older is the callers', and the other is the spare.
            return min(filter(processes.command_line, processes.rpc_helpers(broker)), default=None)
        # The next to start, so that its set-up can be hit too.
        depth = {"init": 1, "worker": 2}.get(self.victim, 0)
        program = "spawnd-launcher" if depth else f"spawnd-{self.victim}"
        old = set(os.listdir("/proc"))
        for _ in range(100):
            time.sleep(0.001 * SCALE)
            for pid in map(int, set(os.listdir("/proc")) - old):
                line = [pid, *ancestors(pid)]
                if line[depth + 1:depth + 2] != [broker]:
                    old.add(str(pid))
                elif processes.runs(line[depth], program):
                    return pid
        return None


@pytest.mark.timeout(PATIENCE * KILLS)
@pytest.mark.parametrize("victim", ERRORS)
@pytest.mark.long
def test_every_caller_gets_an_answer_and_nothing_is_left(strays, serve, account, victim):
    print(f"SPAWND_TEST_SEED={SEED}")
    chance = random.Random(SEED)
    mounts = pathlib.Path("/proc/thread-self/mountinfo")
    mounted, bystanders = mounts.read_text(), strays()
    load = Load(serve, account, victim)
    with load.running() as going:
        def kill():
            wait_for(lambda: not going() or load.kill_one(chance), f"a {victim} to kill")
            if victim == "broker" and going():
                load.broker.process.wait(PATIENCE)
                # A child that has not yet reached execve holds the socket a moment longer.
                wait_for(lambda: is_stale(account.socket), "the socket to close")
                load.broker = Broker(account)
            # The control: some caller has noticed. None need miss the launcher.
            return not going() or victim == "launcher" or set(load.outcomes) - {(0, "")}

        for _ in range(KILLS - 1):
            kill()
        wait_for(kill, "a kill that a caller notices")
    print(*load.outcomes.items(), sep="\n")

    broker = load.broker
    assert [load.call(way, 1 << 20) for way in WAYS] == [0] * len(WAYS)
    wait_for(lambda: not broker.spawn_ids(), "the spawns to end")
    for sandbox in broker.report("ps")["sandboxes"]:
        broker.ctl("stop", "-p", "plain", sandbox["name"]).ok()
    broker.ctl("reload").ok()  # Which ends the prepared sandboxes and the idle guards.
    launcher, = processes.helpers(broker.process.pid, "spawnd-launcher")
    bystanders |= {load.ways.agent.process.pid, broker.process.pid, launcher}
    wait_for(lambda: strays() <= bystanders | set(processes.rpc_helpers(broker.process.pid)),
             "every other process to end")
    wait_for(lambda: processes.descendants(broker.process.pid) == [launcher], "zombies to go")
    assert (mounts.read_text(), os.listdir(account.project)) == (mounted, [])
    account.run("spawnctl", "audit", "verify").ok()
    if victim != "broker":
        began, ended = ({record["spawn_id"] for record in broker.audit(event)}
                        for event in ("spawn", "exit"))
        assert began == ended
