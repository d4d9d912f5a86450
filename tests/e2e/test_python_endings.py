"""How the Python package starts and ends a command when it is interrupted, or the broker is."""

import pytest

from harness import processes
from harness.once import all_as_user  # noqa: F401
from harness.waiting import SCALE

from test_python import both, python

# Its trap writes more than a pipe holds, and it has a child in another session.
GENTLE = '''
GENTLE = """sleep 600 & trap 'seq 100000; echo parent >>ended; exit 3' TERM
    setsid sh -c 'sleep 600 & trap "echo child >>ended; exit" TERM; : >ready; wait' & wait"""
def ended():
    words = sorted(open("ended").read().split())
    os.remove("ended"), os.remove("ready")
    return words
'''


@both
def test_a_timeout_ends_the_whole_tree_with_sigterm_first(account, broker, twin):
    python(account, f"""
        with raises(subprocess.TimeoutExpired) as caught:
            run(GENTLE, shell=True, sandbox="box", stdout=PIPE, timeout={1.5 * SCALE}, grace=20)
        assert caught.error.stdout.endswith(b"\\n100000\\n") and ended() == ["child", "parent"]
        with raises(subprocess.TimeoutExpired):
            run(GENTLE, shell=True, sandbox="box", timeout=0.3, grace=0)
        with raises(subprocess.TimeoutExpired):
            run("trap '' TERM; setsid sleep 600 & wait", shell=True, sandbox="box", timeout=0.3,
                grace=0.1)
        assert not os.path.exists("ended") and not spawnd.Client().list().spawns
        assert b"sleep" not in run("cat /proc/*/comm", shell=True, sandbox="box",
                                   capture_output=True).stdout
    """, twin + GENTLE)


def test_so_do_ctrl_c_a_cancelled_task_and_a_signal_for_the_tree(account, broker):
    python(account, """
        options = dict(shell=True, sandbox="box", stdout=PIPE, grace=20)
        with raises(KeyboardInterrupt), Popen(GENTLE, **options) as process:
            until(lambda: os.path.exists("ready"))
            raise KeyboardInterrupt
        assert process.returncode == 3 and ended() == ["child", "parent"]

        with Popen(GENTLE, **options) as process:
            until(lambda: os.path.exists("ready"))
            process.terminate(tree=True, grace=20)
            process.communicate()
        assert process.returncode == 3 and ended() == ["child", "parent"]

        async def main():
            # It gets ready only once `run` is reading.
            task = asyncio.create_task(arun("seq 100000; " + GENTLE, **options))
            await asyncio.to_thread(until, lambda: os.path.exists("ready"))
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() and ended() == ["child", "parent"]

            process = await aio.Client().popen("trap '' TERM; echo; sleep 600", profile="plain",
                                               **options)
            await process.stdout.readline()
            process.terminate(tree=True, grace=0.1)
            assert await process.wait() == -signal.SIGKILL
        asyncio.run(main())
    """, GENTLE)


STOPPED = """
import contextlib
from concurrent.futures import ThreadPoolExecutor

def stop(pid):
    # Its other threads run on until one of them has taken the signal.
    os.kill(pid, signal.SIGSTOP)
    def is_stopped():
        with open(f"/proc/{pid}/status") as status:
            return "T (stopped)" in status.read()
    until(is_stopped)

@contextlib.contextmanager
def stopped(pid):
    stop(pid)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)

def is_late(start, **options):
    with raises(spawnd.StartTimeout) as caught:
        start(["touch", "ran"], profile="plain", **options)
    copy = pickle.loads(pickle.dumps(caught.error))
    assert isinstance(copy, subprocess.TimeoutExpired) and copy.cmd == ["touch", "ran"]
    assert "start" in str(copy)
"""


@pytest.mark.parametrize("victim", ["broker", "launcher"])
def test_a_start_that_is_stuck_fails_and_never_runs(account, broker, victim):
    pid = broker.process.pid
    if victim == "launcher":
        pid, = processes.helpers(pid, "spawnd-launcher")
    python(account, f"""
        # Each way has its own connection, made before or after the stop, and all wait at once.
        ways = [("run", dict(timeout=0.5)), ("popen", dict(start_timeout=0.5)),
                ("detach", dict(start_timeout=0.5))]
        gate = threading.Barrier(4 * len(ways) + 1)
        def in_thread(method, options, connected):
            client = spawnd.Client()
            if connected:
                client.list()
            gate.wait(), gate.wait()
            is_late(getattr(client, method), **options)
        def in_loop(method, options, connected):
            client, loop = aio.Client(), asyncio.new_event_loop()
            if connected:
                loop.run_until_complete(client.list())
            gate.wait(), gate.wait()
            start = getattr(client, method)
            is_late(lambda *a, **k: loop.run_until_complete(start(*a, **k)), **options)
            loop.run_until_complete(client.close())
        with ThreadPoolExecutor(gate.parties) as pool:
            futures = [pool.submit(caller, *way, connected) for caller in (in_thread, in_loop)
                       for way in ways for connected in (True, False)]
            gate.wait()
            with stopped({pid}):
                gate.wait()
                for future in futures:
                    future.result()
        for _ in range(5):
            run(["true"], check=True)
        assert not os.path.exists("ran") and not spawnd.Client().list().spawns
    """, STOPPED)
    assert len(broker.audit("exit")) == 5


@both
def test_a_timeout_holds_when_the_broker_stops_later(account, broker, twin):
    python(account, f"""
        def stop_once_ready():
            until(lambda: os.path.exists("ready") and spawnd.Client().list().spawns)
            stop({broker.process.pid})
            open("stopped", "w").close()
        threading.Thread(target=stop_once_ready).start()
        try:
            # It ends, but the broker cannot say so.
            with raises(subprocess.TimeoutExpired) as caught:
                run("echo out; sleep 0.2; : >ready; until [ -e stopped ]; do sleep 0.01; done",
                    shell=True, capture_output=True, timeout={2 * SCALE})
        finally:
            os.kill({broker.process.pid}, signal.SIGCONT)
        assert caught.error.stdout == b"out\\n"
        run(["true"], check=True)
    """, twin + STOPPED)


def test_a_slow_secret_does_not_count_against_the_timeout(account, serve):
    serve('[profiles.slow]\nsecrets.KEY.command = ["/bin/sh", "-c", "sleep 3.5; echo value"]')
    python(account, """
        async def main():
            options = dict(profile="slow", timeout=2, check=True)
            *done, late = await asyncio.gather(
                aio.run(["true"], **options), asyncio.to_thread(spawnd.run, ["true"], **options),
                aio.run(["true"], start_timeout=0.2, **options), return_exceptions=True)
            assert [result.returncode for result in done] == [0, 0]
            assert isinstance(late, spawnd.StartTimeout)
        asyncio.run(main())
    """)


@pytest.mark.long
@pytest.mark.parametrize("start", ["run", "Popen", "detach"])
def test_ctrl_c_at_any_moment_of_a_start_leaves_no_worker(account, broker, start):
    python(account, f"""
        detach = functools.partial(spawnd.detach, profile="plain")
        client, kept = spawnd.Client(), []
        gc.disable()
        run(["true"])

        def interrupted(step):
            '''Raises at the `step`th of the places where Python runs signal handlers.'''
            def count(frame, event, argument):
                nonlocal step
                name = frame.f_code.co_name
                file = frame.f_code.co_filename
                # Python ignores one in a finalizer, and threading's locks do not survive one.
                if (event in ("call", "c_return") and name != "__del__"
                        and not file.endswith(("<string>", "/threading.py", "/_weakrefset.py"))):
                    step -= 1
                    if step == 0:
                        raise KeyboardInterrupt
                if name == "next_wait" and frame.f_back.f_code.co_name == "pump":
                    step = None
                    raise KeyboardInterrupt
            try:
                sys.setprofile(count)
                process = {start}(["sleep", "infinity"], stdin=DEVNULL, stdout=PIPE, stderr=PIPE,
                                  grace=0)
                sys.setprofile(None)
            except KeyboardInterrupt as error:
                kept.append(error)  # As an interactive session does, so nothing is collected.
                return step is not None
            process.kill()
            return False

        step = 1
        while interrupted(step):
            step += 1
        assert step > 20
        run(["true"], check=True)
        until(lambda: not client.list().spawns)
    """)


def test_a_task_that_is_cancelled_at_any_moment_leaves_no_worker(account, broker):
    python(account, """
        async def main():
            client = aio.Client()
            for start in (client.run, client.popen, client.detach):
                for step in range(24):
                    task = asyncio.create_task(start(["sleep", "infinity"], profile="plain",
                                                     stdin=PIPE, grace=0))
                    for _ in range(step):
                        await asyncio.sleep(0)
                        time.sleep(0.003)
                    if not task.cancel():
                        await (task.result().kill() or asyncio.sleep(0))
                        continue
                    await asyncio.wait([task])
                    assert task.cancelled()
            while (await client.list()).spawns:
                await asyncio.sleep(0.01)
        asyncio.run(main())
    """)


def test_loops_in_several_threads_are_quiet(account, broker):
    result = python(account, """
        from concurrent.futures import ThreadPoolExecutor
        heard = []
        async def main(number):
            loop = asyncio.get_running_loop()
            if number % 2:
                loop.set_exception_handler(lambda _, context: heard.append(context["message"]))
            for result in await asyncio.gather(*(arun(["echo", str(number)], stdout=PIPE)
                                                 for _ in range(4))):
                assert int(result.stdout) == number
            await aio.create_subprocess_exec("sleep", "600", profile="plain", stdin=DEVNULL)
            if number < 2:
                loop.call_exception_handler({"message": f"error {number}"})
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda number: asyncio.run(main(number)), range(16)))
        assert heard == ["error 1"], heard
    """)
    assert result.err == "error 0\n"


@both
def test_a_request_that_finds_its_channel_gone_is_sent_again(account, broker, twin):
    python(account, """
        address = spawnd._start.StartBase._address
        def once_stale(self, message, channel_id):
            spawnd._start.StartBase._address = address
            address(self, message, channel_id[::-1])
        spawnd._start.StartBase._address = once_stale
        run("echo once >>log", shell=True, check=True)
        assert open("log").read() == "once\\n"
    """, twin)
    assert [record["reason"] for record in broker.audit("refusal")] == ["UNKNOWN_CHANNEL"]
