"""The Python package, from an installed wheel. Each test is a program that the user runs."""

import os
import re
import textwrap

import pytest

from harness import wheel
from harness.host import CHECKOUT
from harness.once import all_as_user  # noqa: F401
from harness.waiting import PATIENCE, SCALE, wait_for

PRELUDE = f"SCALE = {SCALE}" + """
import asyncio, functools, gc, os, pickle, select, signal, subprocess, sys, threading, time
import spawnd
from spawnd import DEVNULL, PIPE, STDOUT, aio

run = functools.partial(spawnd.run, profile="plain")
Popen = functools.partial(spawnd.Popen, profile="plain")
arun = functools.partial(aio.run, profile="plain")

def run_in_loop(*args, **options):
    return asyncio.run(arun(*args, **options))

class raises:
    def __init__(self, kind): self.kind = kind
    def __enter__(self): return self
    def __exit__(self, kind, error, traceback):
        assert kind, f"no {self.kind}"
        self.error = error
        return issubclass(kind, self.kind)

def descriptors():
    return len(os.listdir("/proc/self/fd"))

def until(condition):
    while not condition():
        time.sleep(0.01)
"""
both = pytest.mark.parametrize("twin", ["", "run = run_in_loop\n"], ids=["sync", "aio"])


def program(account, source, twin=""):
    """The arguments and the environment. SPAWND_TEST_PYTHON names another interpreter to try."""
    python = os.environ.get("SPAWND_TEST_PYTHON", "/usr/bin/python3")
    return ([python, "-u", "-c", PRELUDE + twin + textwrap.dedent(source)],
            {"PYTHONPATH": wheel.installed(account.host), "SPAWND_SOCKET": account.socket})


def python(account, source, twin="", env=None, **options):
    argv, variables = program(account, source, twin)
    result = account.run(*argv, env={**variables, **(env or {})}, **options)
    assert result.code == 0 and "Traceback" not in result.err, result.err
    return result


@both
def test_run_is_like_subprocess(account, broker, twin):
    account.mkdir("src/project/sub")
    python(account, r"""
        big = os.urandom(1 << 20)
        for args, options in [
            (["cat"], dict(input=big, capture_output=True)),
            (["true"], dict(input=big)),
            (["cat"], dict(input="\xe9\r\n", stdout=PIPE, encoding="latin-1")),
            ([b"printf", b"%s", b"\xff"], dict(stdout=PIPE, errors="replace")),
            ("echo a; echo b >&2; exit 3", dict(shell=True, capture_output=True, text=True)),
            ("echo a; echo b >&2", dict(shell=True, stdout=PIPE, stderr=STDOUT)),
            ("cat; echo b >&2", dict(shell=True, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL)),
            ("kill -TERM $$", dict(shell=True)),
            ("pwd", dict(cwd="sub", stdout=PIPE)),
        ]:
            ours, theirs = run(args, **options), subprocess.run(args, **options)
            assert isinstance(ours, subprocess.CompletedProcess)
            assert repr(ours) == repr(theirs), args
        assert ours.backend.type == "local" and ours.denied == []
        with raises(subprocess.CalledProcessError) as caught:
            run("echo out; exit 4", shell=True, check=True, stdout=PIPE)
        assert (caught.error.returncode, caught.error.stdout) == (4, b"out\n")
        with raises(subprocess.TimeoutExpired) as caught:
            run("echo early; sleep infinity", shell=True, timeout=SCALE, start_timeout=None,
                stdout=PIPE)
        assert caught.error.stdout == b"early\n" and not spawnd.Client().list().spawns
        with raises(FileNotFoundError) as caught:
            run(["no-such-program"])
        copy = pickle.loads(pickle.dumps(caught.error))
        assert caught.error.errno == 2 and type(copy) is spawnd.CommandNotFound
        assert "no-such-program" in str(copy)
        with raises(spawnd.UnknownProfile):
            run(["true"], profile="absent")
        with raises(spawnd.VariableNotAllowed):
            run(["true"], env={"TOKEN": "mine"})
        with raises(TypeError):
            run(["true"], preexec_fn=print)
    """, twin)


@both
def test_the_callers_files_are_relayed(account, broker, twin):
    result = python(account, """
        run("cat; echo err >&2", shell=True)
        big = os.urandom(1 << 20)
        open("in", "wb").write(big)
        with open("in") as source, open("out", "w") as sink:
            run(["cat"], stdin=source, stdout=sink.fileno())
            assert run("test -p /dev/stdout", shell=True, stdout=sink).returncode == 0
        assert open("out", "rb").read() == big
        unread, full = os.pipe()
        with raises(subprocess.TimeoutExpired):
            run(["yes"], stdout=full, timeout=0.2)
        os.close(unread)
        assert run(["yes"], stdout=full).returncode == -signal.SIGPIPE
        with raises(OSError), open("/dev/full", "w") as sink:
            run(["echo"], stdout=sink)
    """, twin, stdin="in\n")
    assert (result.out, result.err) == ("in\n", "err\n")


@both
def test_cwd_may_be_the_sandboxs(account, broker, twin):
    python(account, r"""
        for more in ({}, {"no_workspace": True}):
            assert run(["pwd"], cwd="/tmp", stdout=PIPE, **more).stdout == b"/tmp\n"
        with raises(ValueError):
            run(["pwd"], cwd="tmp", no_workspace=True)
    """, twin)


@both
def test_terminals_and_named_sandboxes(account, broker, twin):
    python(account, r"""
        result = run("stty size; wc -c", shell=True, terminal=spawnd.Terminal(11, 47), input=b"abc")
        assert b"11 47\r\n" in result.stdout and result.stdout.endswith(b"3\r\n"), result
        result = run("sleep infinity & echo $! >/tmp/pid; seq 50000", shell=True, sandbox="box",
                     capture_output=True)
        assert result.stdout.endswith(b"\n50000\n") and result.started.sandbox.created
        run("kill -0 $(cat /tmp/pid)", shell=True, sandbox="box", check=True)
        run("yes >&2 &", shell=True, sandbox="box", capture_output=True, check=True)
        client = spawnd.Client()
        assert [box.name for box in client.list().sandboxes] == ["box"]
        client.stop("plain", "box")
        with raises(spawnd.UnknownSandbox):
            client.stop("plain", "box")
    """, twin)


def test_every_reason_has_a_class(account):
    table = (CHECKOUT / "docs/protocol.md").read_text()
    reasons = re.findall(r"^\| `([A-Z_]+)` \| `[A-Z_]+` \|", table, re.M)
    assert reasons
    python(account, f"""
        for reason in {reasons}:
            kind = getattr(spawnd, reason.title().replace("_", ""))
            assert issubclass(kind, spawnd.Refused) and kind.reason == reason
        assert os.path.exists(os.path.dirname(spawnd.__file__) + "/py.typed")
        with raises(spawnd.BrokerLost):
            run(["true"])
    """)


def test_popen(account, broker):
    python(account, r"""
        with Popen(["cat"], stdin=PIPE, stdout=PIPE, text=True, labels={"job": "7"}) as cat:
            cat.stdin.write("one\n")
            cat.stdin.flush()
            assert cat.stdout.readline() == "one\n" and cat.poll() is None
            assert not os.get_inheritable(cat.stdout.fileno())
            assert spawnd.Client().list().spawns[0].labels["job"] == "7"
            with raises(subprocess.TimeoutExpired):
                cat.wait(0.01)
            assert cat.communicate("two\n") == ("two\n", None)
        assert cat.returncode == 0
        cat.kill()

        sleeper = Popen("echo early; exec sleep infinity", shell=True, stdout=PIPE)
        select.select([sleeper.stdout], [], [])
        with raises(subprocess.TimeoutExpired):
            sleeper.communicate(timeout=0.2)
        threading.Timer(0.05, sleeper.terminate).start()
        assert sleeper.communicate() == (b"early\n", None) and sleeper.poll() == -15

        with Popen("read x; stty size", shell=True, terminal=spawnd.Terminal(5, 6)) as shell:
            shell.resize(33, 99)
            shell.terminal.write(b"\n")
            assert b"33 99" in shell.communicate()[0]

        with open("out", "w") as out:
            relayed = Popen(["seq", "99999"], stdout=out)
        until(lambda: relayed.poll() == 0)
        assert open("out").read().endswith("\n99999\n")

        Popen("sleep 0.2; touch done", shell=True, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
        gc.collect()
        until(lambda: os.path.exists("done") and not spawnd.Client().list().spawns)

        def interrupt():
            until(lambda: os.path.exists("read"))
            signal.setitimer(signal.ITIMER_REAL, 0.1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        threading.Thread(target=interrupt, daemon=True).start()
        with raises(KeyboardInterrupt):
            # More than a pipe holds, so `run` is past the start, which it would only cancel.
            run("seq 100000; : >read; exec sleep infinity", shell=True, stdout=PIPE)
        assert not spawnd.Client().list().spawns

        with spawnd.Client() as client:
            orphan = client.popen(["sleep", "infinity"], profile="plain")
            assert client.describe("a").profiles[0].name == "a" and client.reload().profile_count
        with raises(spawnd.BrokerLost):
            orphan.wait()
    """)


def test_asyncio_processes(account, broker):
    python(account, r"""
        async def main():
            client = aio.Client()
            async def running(count):
                while len((await client.list()).spawns) != count:
                    await asyncio.sleep(0.01)

            cat = await aio.create_subprocess_exec("cat", profile="plain", stdin=PIPE, stdout=PIPE)
            cat.stdin.write(b"one\n")
            await cat.stdin.drain()
            assert await cat.stdout.readline() == b"one\n" and cat.returncode is None
            cat.terminate()
            assert await cat.wait() == -15

            shell = await aio.create_subprocess_shell("read x; stty size", profile="plain",
                                                      terminal=spawnd.Terminal(5, 6))
            shell.resize(33, 99)
            shell.terminal.write(b"\n")
            assert b"33 99" in await shell.terminal.read() and await shell.wait() == 0

            threads = threading.active_count()
            tasks = [asyncio.create_task(arun(["sleep", "infinity"])) for _ in range(20)]
            await running(20)
            assert threading.active_count() <= threads
            for task in tasks:
                task.cancel()
            await running(0)

            orphan = await client.popen(["sleep", "infinity"], profile="plain")
            await client.close()
            with raises(spawnd.BrokerLost):
                await orphan.wait()
            await running(0)
        asyncio.run(main())
    """)


@both
def test_denials_are_reported(account, serve, twin):
    serve('[profiles.web]\nnetwork = { mode = "proxy", allow = ["api.test"] }\n')
    python(account, """
        heard = []
        for options in ({}, {"on_denied": heard.append}):
            result = run(["curl", "-s", "http://other.test/"], profile="web", stdout=DEVNULL,
                         **options)
            assert [denied.capability for denied in result.denied] == ["network"]
        assert heard == result.denied
    """, twin)


def test_threads_and_tasks_share_a_client_and_leak_nothing(account, broker):
    python(account, """
        from concurrent.futures import ThreadPoolExecutor
        gc.disable()

        def echo(number):
            with raises(spawnd.CommandNotFound):
                run(["no-such-program"])
            assert int(run(["cat"], input=b"%d" % number, stdout=PIPE).stdout) == number
        echo(0)
        before = descriptors()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(echo, range(40)))
        assert descriptors() == before

        start, threading.Thread.start = threading.Thread.start, None
        run(["true"], timeout=60)
        threading.Thread.start = start

        async def main():
            await arun(["true"])
            before = descriptors()
            results = await asyncio.gather(*(
                arun(["cat"], input=b"%d" % number, stdout=PIPE) for number in range(40)))
            assert [int(result.stdout) for result in results] == list(range(40))
            for step in range(40):  # Cancelled at every stage of starting.
                task = asyncio.create_task(arun(["sleep", "infinity"], terminal=spawnd.Terminal(),
                                                stdin=PIPE, stderr=2))
                await asyncio.sleep(0)
                time.sleep(step / 4000)
                for _ in range(step % 10):
                    await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task])
            while descriptors() > before or (await aio._client.DEFAULT.list()).spawns:
                await asyncio.sleep(0.01)
        asyncio.run(main())
    """, env={"http_proxy": "http://127.0.0.1:1", "grpc_proxy": "http://127.0.0.1:1"})


@both
def test_a_restart_loses_the_running_command_and_repeats_nothing(account, serve, twin):
    first = serve()
    argv, env = program(account, """
        with raises(spawnd.BrokerLost):
            run("echo once >>log; echo ready; sleep infinity", shell=True, stdin=DEVNULL)
        input()
        run(["cat", "log"])
    """, twin)
    caller = account.start(*argv, env=env)
    caller.output.expect("ready\n")
    first.kill()
    serve()
    assert caller.communicate(b"\n", PATIENCE)[0] == b"once\n" and caller.returncode == 0


@both
def test_a_forked_child_makes_its_own_connection(account, broker, twin):
    python(account, """
        cat = Popen(["head", "-1"], stdin=PIPE, stdout=PIPE)
        def keep_busy():
            while cat.returncode is None:
                spawnd.run(["true"], profile="plain")
        busy = threading.Thread(target=keep_busy, daemon=True)
        run(["true"])
        busy.start()
        for _ in range(2):
            if not os.fork():
                with raises(spawnd.CommandNotFound):
                    run(["no-such-program"])
                with raises(subprocess.TimeoutExpired):
                    run(["sleep", "infinity"], timeout=0.01)
                assert spawnd.Client().list().spawns
                run(["true", *["x" * 100000] * 5], check=True)
                sys.exit(run("exit 7", shell=True).returncode)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        assert cat.communicate(b"still here") == (b"still here", None) and cat.returncode == 0
        busy.join()
    """, twin)


@pytest.mark.isolated
def test_a_listed_port_keeps_its_number_on_the_host(serve, account):
    serve('[profiles.web]\nextends = "plain"\nnetwork.publish = [3000]')
    python(account, """
        def host_port(publish):
            with Popen(["true"], profile="web", publish=publish) as process:
                return process.started.published[0].host_port
        assert (host_port([3000]), host_port({3000: 3001})) == (3000, 3001)
        assert host_port({3000: 0}) not in (0, 3000)
    """)


def test_a_popen_that_is_collected_in_a_cycle_runs_on(account, broker):
    python(account, """
        cycle = [Popen("until [ -e go ]; do sleep 0.02; done; : >done", shell=True, stdin=DEVNULL,
                       stdout=DEVNULL, stderr=DEVNULL)]
        cycle.append(cycle)
        del cycle
        gc.collect()
        run(["touch", "go"], check=True)
        until(lambda: os.path.exists("done"))
    """)


def test_communicate_keeps_what_readline_buffered(account, broker):
    python(account, r"""
        process = Popen(["printf", "a\nb\nc\n"], stdout=PIPE, text=True)
        assert process.stdout.readline() == "a\n"
        assert (process.communicate(), process.returncode) == (("b\nc\n", None), 0)
        # The first read ends inside a character.
        process = Popen(r"printf 'a\nb\303'; read x; printf '\251'; echo e >&2", shell=True,
                        stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True, sandbox="box")
        assert process.stdout.readline() == "a\n"
        assert process.communicate("\n", 30) == process.communicate() == ("b\xe9", "e\n")
        assert process.stdout.closed
    """)


def test_ctrl_c_at_the_end_of_a_with_block_ends_the_worker(account, broker):
    python(account, """
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with raises(KeyboardInterrupt), Popen(["sleep", "infinity"]) as process:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
        assert process.wait(5) == -signal.SIGTERM
    """)


def test_workers_die_with_their_caller_although_its_forked_child_lives(account, broker):
    argv, variables = program(account, """
        worker = Popen(["sleep", "infinity"], stdin=DEVNULL)
        if not os.fork():
            print("forked")
        sys.stdin.read()
    """)
    caller = account.start(*argv, env=variables)
    caller.output.expect("forked\n")
    assert broker.spawn_ids()
    caller.kill()
    wait_for(lambda: not broker.spawn_ids(), "the worker's end")
    caller.stdin.close()
