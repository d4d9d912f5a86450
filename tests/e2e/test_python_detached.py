"""Detached spawns and Watch in the Python package. Each program runs with threads, with an event
loop, and with both in a forked child."""

import textwrap

import pytest

from harness.once import all_as_user  # noqa: F401

from test_python import python

# The programs are written for aio. This makes the other package look the same.
AWAITABLE = """
import contextlib, inspect
class Awaitable:
    def __init__(self, target): self._target = target
    def __getattr__(self, name):
        value = getattr(self._target, name)
        if not inspect.ismethod(value):
            return value
        if name == "detached":
            return lambda *args, **options: Awaitable(value(*args, **options))
        async def call(*args, **options):
            result = await asyncio.to_thread(value, *args, **options)
            wrap = isinstance(result, (spawnd.Detached, spawnd.OutputStream, spawnd.Watch))
            return Awaitable(result) if wrap else result
        return call
    async def __aenter__(self): return self
    async def __aexit__(self, *error): await asyncio.to_thread(self._target.__exit__, *error)
    def __aiter__(self): return self
    async def __anext__(self):
        if (item := await asyncio.to_thread(next, self._target, None)) is None:
            raise StopAsyncIteration
        return item

async def expect(stream, text):
    seen = b""
    while text not in seen:
        seen += (await anext(stream)).stdout
    return seen
"""
FORK = """
run(["true"])
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.fixture(params=["sync", "aio", "sync-forked", "aio-forked"])
def orchestrate(request, account, broker):
    client = "aio.Client()" if "aio" in request.param else "Awaitable(spawnd.Client())"

    def orchestrate(source):
        body = textwrap.indent(textwrap.dedent(source), "    ")
        return python(account, f"async def main(client, detach):{body}\n"
                      f"client = {client}\n"
                      "detach = functools.partial(client.detach, profile='plain')\n"
                      "asyncio.run(main(client, detach))",
                      AWAITABLE + (FORK if "forked" in request.param else ""))
    return orchestrate


def test_an_orchestrator_picks_up_its_work_after_a_restart(orchestrate):
    orchestrate("""
        await detach("echo out; echo err >&2; read x; echo $x; exit 7", shell=True, stdin=PIPE,
                     labels={"job": "waits"})
        big = await detach(["seq", "1000000"], labels={"job": "big"})
        assert await big.wait(forget=False) == 0
        os._exit(0)
    """)
    orchestrate(r"""
        listed = await client.list()
        (running,), (finished,) = listed.spawns, listed.finished
        assert (running.labels["job"], finished.labels["job"]) == ("waits", "big")

        big, whole = client.detached(finished.spawn_id), subprocess.check_output(["seq", "1000000"])
        logs = await big.logs()
        assert logs.dropped > 0 and logs.stdout == whole[logs.dropped:]
        assert logs.offset == len(whole)
        assert await big.logs(len(whole) - 8) == spawnd.Output(b"1000000\n", b"", 0, len(whole))
        assert await client.detached(big.spawn_id).wait(0) == 0 == await big.wait()
        for forgotten in ("wait", "logs", "attach", "kill"):
            with raises(spawnd.UnknownSpawn):
                await getattr(client.detached(big.spawn_id), forgotten)()

        job = client.detached(running.spawn_id)
        assert await job.poll() is None
        with raises(subprocess.TimeoutExpired):
            await job.wait(0.1)
        assert await job.logs() == spawnd.Output(b"out\n", b"err\n", 0, 8)
        async with await job.follow(8) as stream:
            await job.write(b"in", close_stdin=True)
            assert [piece async for piece in stream] == [spawnd.Output(b"in\n", b"", 0, 11)]
        assert job.returncode == 7 == await job.wait() and not (await client.list()).finished
    """)


def test_an_attachment_forgets_nothing_and_a_timeout_is_no_success(orchestrate):
    orchestrate(r"""
        job = await detach("trap 'exit 0' TERM; echo out; sleep 600 & wait", shell=True,
                           timeout=SCALE)
        assert await job.wait(forget=False) == -signal.SIGTERM and job.exited.exit_code == 0
        async with await job.attach():
            pass
        assert (await client.detached(job.spawn_id).logs()).stdout == b"out\n"
    """)


def test_attaching_gives_input_and_leaving_loses_none(orchestrate):
    orchestrate(r"""
        job = await detach("while read x; do stty size; done; exit 5", shell=True,
                           terminal=spawnd.Terminal(5, 6))
        first = await job.attach(screen=(30, 90))
        await first.write(b"\n")
        await expect(first, b"30 90")
        async with await job.attach(first.offset) as second:
            with raises(spawnd.TakenOver):
                await expect(first, b"never")
            with raises(BrokenPipeError):
                await first.write(b"\n")
            await second.resize(33, 99)
            await second.write(b"\n")
            assert b"30 90" not in await expect(second, b"33 99")
            await second.close_stdin()
            async for _ in second:
                pass
        assert job.returncode == 5 == await job.wait()

        job = await detach(["wc", "-c"], stdin=PIPE)
        for _ in range(3):
            async with await job.attach() as attachment:
                with raises(ValueError):
                    await attachment.resize(1, 1)
                await attachment.write(bytes(3 << 20))
        await job.write(close_stdin=True)
        assert await job.wait(forget=False) == 0 and int((await job.logs()).stdout) == 9 << 20

        # Its last output and its end are unread, and must not hold up a write.
        job = await detach(["head", "-1"], stdin=PIPE)
        async with await job.attach() as attachment:
            await attachment.write(b"last\n")
            while (await client.list()).spawns:
                await asyncio.sleep(0.01)
            with contextlib.suppress(BrokenPipeError):
                await attachment.write(bytes(1 << 20))
            assert [piece.stdout async for piece in attachment] == [b"last\n"]
    """)


def test_watching_and_ending(orchestrate):
    result = orchestrate("""
        old = await detach("trap '' TERM; echo ready; sleep 600", shell=True)
        async with await client.watch() as watch:
            new = await detach(["sleep", "600"], timeout=0.1, labels={"job": "7"})
            current, started, exited = [await anext(watch) for _ in range(3)]
            assert old.spawn_id in [spawn.spawn_id for spawn in current.current.spawns]
            assert (started.spawn_id, started.labels["job"]) == (new.spawn_id, "7")
            assert exited.exited.cause == exited.exited.CAUSE_TIMEOUT
            await new.kill()
            assert await new.wait() == -signal.SIGTERM

            async with await old.follow() as stream:
                await expect(stream, b"ready")
            await old.terminate(tree=True, grace=0.1)
            assert (await anext(watch)).exited.signal == signal.SIGKILL

            waiting = asyncio.ensure_future(anext(watch, None))
            await asyncio.sleep(0.05)
        assert await waiting is None

        job = await detach("sleep 600 &", shell=True)
        assert await job.wait(forget=False) == 0
        await job.logs(), await job.wait()
        assert [notice.reason for notice in job.notices] == ["LEFTOVER_ENDED"]

        with raises(ValueError):
            await old.write(b"nowhere")
        with raises(ValueError):
            await detach(["true"], stdout=sys.stdout)
        with raises(spawnd.CommandNotFound):
            await detach(["no-such-program"])
    """)
    assert result.err.count("spawnd: ") == 1


def test_a_cancelled_read_loses_nothing(account, broker):
    python(account, r"""
        async def main():
            job = await aio.detach(["cat"], profile="plain", stdin=PIPE)
            async with await job.attach() as attachment:
                with raises(asyncio.TimeoutError):
                    await asyncio.wait_for(anext(attachment), 0.05)
                await attachment.write(b"late")
                assert (await anext(attachment)).stdout == b"late"
            assert await job.poll() is None
        asyncio.run(main())
    """)
