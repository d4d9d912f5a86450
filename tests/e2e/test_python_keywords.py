"""Each keyword of subprocess and asyncio works in the Python package, or says why not."""

from harness.once import all_as_user  # noqa: F401
from harness.remote import Remote
from test_python import both, python


def test_every_keyword_takes_its_default_and_explains_a_refusal(account, serve):
    broker = serve()
    python(account, """
        import inspect
        defaults = {name: parameter.default for name, parameter
                    in inspect.signature(subprocess.Popen).parameters.items() if name != "args"}

        async def created(*args, how=aio.create_subprocess_exec, **options):
            return await (await how(*args, profile="plain", **options)).wait()

        ways = [lambda **options: run(["true"], **options).returncode,
                lambda **options: Popen(["true"], **options).wait(),
                lambda **options: spawnd.detach(["true"], profile="plain", **options).wait(),
                lambda **options: run_in_loop(["true"], **options).returncode,
                lambda **options: asyncio.run(created("true", **options))]
        for way in ways:
            assert way(**defaults) == 0
            for name, value, fix in [
                ("executable", "/bin/false", "args[0]"), ("preexec_fn", print, "script"),
                ("close_fds", False, "pass_fds"), ("restore_signals", False, "trap"),
                ("startupinfo", object(), "Windows"), ("creationflags", 8, "Windows"),
                ("user", 0, "run_as"), ("group", 0, "run_as"), ("extra_groups", [], "run_as"),
                ("umask", 0, "umask 077"), ("process_group", 1, "send_signal"),
                ("sandbx", "box", "Did you mean 'sandbox'?"),
            ]:
                with raises(TypeError) as caught:
                    way(**{name: value})
                text = str(caught.error)
                assert name in text and fix in text and "Request" not in text, text

        # What asyncio's own functions take.
        options = dict(bufsize=0, universal_newlines=False, text=None, limit=100)
        shell = aio.create_subprocess_shell
        assert asyncio.run(created("exit 3", how=shell, shell=True, **options)) == 3
        for options in (dict(how=shell, shell=False), dict(shell=True)):
            with raises(ValueError):
                asyncio.run(created("true", **options))
        with raises(TypeError):
            asyncio.run(created("true", bufsize=1))
    """)
    assert len(broker.audit("spawn")) == 6


@both
def test_sessions_shells_pipe_sizes_and_timeouts(account, serve, twin):
    serve()
    python(account, """
        import fcntl
        leader = "import os; assert os.getpid() == os.getsid(0) == os.getpgrp()"
        for options in (dict(start_new_session=True), dict(process_group=0),
                        dict(preexec_fn=os.setsid)):
            run(["python3", "-c", leader], check=True, **options)
        assert run("echo ${BASH_VERSION:+bash}", shell=True, executable="/bin/bash",
                   stdout=PIPE).stdout == b"bash\\n"
        run(["true"], executable="true", check=True)
        size = "import fcntl; input(); print(fcntl.fcntl(1, fcntl.F_GETPIPE_SZ))"
        assert int(run(["python3", "-c", size], input=b"\\n", stdout=PIPE,
                       pipesize=1 << 17).stdout) == 1 << 17

        with Popen("sleep infinity & echo; wait", shell=True, stdout=PIPE, sandbox="box",
                   start_new_session=True) as process:
            process.stdout.readline()
            os.killpg(os.getpgid(process.pid), signal.SIGTERM)
            assert process.stdout.read() == b"" and process.wait() == -signal.SIGTERM
        with Popen(["sleep", "infinity"], timeout=0.1) as process:
            assert process.wait() == -signal.SIGTERM
            assert process.exited.cause == process.exited.CAUSE_TIMEOUT
    """, twin)


def test_a_remote_worker_has_no_pid_for_killpg_and_takes_no_descriptors(account, serve):
    serve(f"[profiles.far]\nbackend = {Remote(account).backend}\n")
    python(account, """
        async def main():
            process = await aio.create_subprocess_exec("true", profile="far", process_group=0)
            await process.wait()
            return process.pid
        with Popen(["true"], profile="far", start_new_session=True) as process:
            assert process.pid is None and asyncio.run(main()) is None
        with raises(spawnd.CannotEnforce):
            run(["true"], profile="far", pass_fds=os.pipe())
    """)


@both
def test_pass_fds_relays_pipes_files_and_sockets(account, serve, twin):
    serve()
    python(account, """
        import socket, tempfile
        from concurrent.futures import ThreadPoolExecutor
        background = ThreadPoolExecutor().submit
        big = os.urandom(1 << 20)

        def bash(script, *numbers, **options):
            return run(["bash", "-c", script % numbers], pass_fds=numbers, stdin=DEVNULL, **options)

        run(["true"])
        for options in ({}, {"sandbox": "box"}):
            open("in", "wb").write(big)
            with open("in") as source, open("out", "w") as sink:
                bash("cat <&%d >&%d", source.fileno(), sink.fileno(), check=True, **options)
            assert open("out", "rb").read() == big

        (source, feed), (drain, sink) = os.pipe(), os.pipe()
        background(lambda: (os.write(feed, big), os.close(feed)))
        drained = background(lambda: open(drain, "rb").read())
        bash("cat <&%d >&%d", source, sink, check=True)
        os.close(sink)
        assert drained.result() == big

        drain, sink = os.pipe()
        os.close(drain)
        assert b"Broken pipe" in bash("trap '' PIPE; yes >&%d", sink, stderr=PIPE).stderr
        # The control: a descriptor that is not named does not arrive.
        assert run(["bash", "-c", f"echo >&{sink}"], stderr=DEVNULL).returncode == 1

        # A worker's exit leaves the socket whole for the next, and a half-close passes both ways.
        ours, theirs = socket.socketpair()
        number = theirs.fileno()
        for _ in range(2):
            ours.sendall(b"ping\\n")
            bash("head -1 <&%d >&%d", number, number, check=True)
            assert ours.recv(9) == b"ping\\n"
        talked = background(lambda: (ours.makefile().read(), ours.sendall(b"bye"),
                                     ours.shutdown(socket.SHUT_WR)))
        script = (f"import socket; s = socket.socket(fileno={number}); s.sendall(b'hi');"
                  "s.shutdown(socket.SHUT_WR); print(s.makefile().read())")
        assert run(["python3", "-c", script], pass_fds=[1, number], stdout=PIPE).stdout == b"bye\\n"
        assert talked.result()[0] == "hi" and os.get_blocking(number)

        listener = socket.socket(socket.AF_UNIX)
        listener.bind("listener")
        listener.listen()
        packets, _ = socket.socketpair(type=socket.SOCK_SEQPACKET)
        both_ways = tempfile.TemporaryFile()
        for number, fix in [(listener.fileno(), "publish"), (packets.fileno(), "stream socket"),
                            (both_ways.fileno(), "Open it for one"), (os.open(".", 0), "Grant")]:
            with raises(ValueError) as caught:
                run(["true"], pass_fds=[number])
            assert fix in str(caught.error), caught.error
        with raises(OSError):
            run(["true"], pass_fds=[200])
        with raises(spawnd.InvalidRequest) as caught:
            run(["true"], pass_fds=[os.dup2(source, 300)])
        assert "255" in str(caught.error)
        with raises(ValueError):
            spawnd.detach(["true"], profile="plain", pass_fds=[source])
    """, twin)


def test_a_descriptor_that_a_running_worker_closes_is_let_go(account, serve):
    serve()
    python(account, """
        import socket
        gc.disable()

        def start(how):
            ours, theirs = socket.socketpair()
            number = theirs.fileno()
            script = f"echo ready >&{number}; exec {number}>&-; exec sleep infinity"
            return ours, theirs, how("bash", "-c", script, profile="plain", pass_fds=[number],
                                     stdin=DEVNULL)

        run(["true"])
        before = descriptors()
        ours, theirs, process = start(lambda *args, **options: Popen(args, **options))
        theirs.close()
        with process, ours, ours.makefile() as lines:
            assert lines.read() == "ready\\n" and process.poll() is None
            process.kill()
        until(lambda: descriptors() <= before)

        async def main():
            ours, theirs, starting = start(aio.create_subprocess_exec)
            process = await starting
            theirs.close()
            assert await asyncio.to_thread(ours.makefile().read) == "ready\\n"
            assert process.returncode is None
            process.kill()
            await process.wait()
        asyncio.run(main())
    """)
