"""Input that a worker does not read stays with its caller."""

import hashlib
import os
import socket
import textwrap
import threading

import pytest

from harness.once import all_as_user  # noqa: F401
from harness.waiting import PATIENCE, SCALE
from test_backends import Places
from test_python import both, program, python

# A worker's script, and how many bytes it reads.
READERS = [("true", 0), ("exec <&-; sleep 0.05", 0), ("read x; echo $x", 2), ("head -c 4096", 4096),
           ("head -c 70001", 70001), ("dd bs=1000 count=300 iflag=fullblock status=none", 300000),
           ("head -c 1300001", 1300001),
           ("head -c 9000; sleep 0.1; head -c 9000", 18000)]
SCRIPTS = [f"exec >>seen; {script}; wc -c <seen >>sizes; kill -KILL $$" for script, _ in READERS]
DATA = b"1\n" + os.urandom(3 << 20)


@pytest.fixture(params=["pipe", "file", "socket"])
def source(request, account, cleanup):
    """A descriptor that gives DATA, and then ends."""
    if request.param == "file":
        return cleanup.enter_context(account.write("data", DATA).open("rb"))
    ends = os.pipe() if request.param == "pipe" else [end.detach() for end in socket.socketpair()]

    def produce():
        with open(ends[1], "wb") as sink:
            sink.write(DATA)
    threading.Thread(target=produce, daemon=True).start()
    return cleanup.enter_context(open(ends[0], "rb"))


def assert_read_in_turn(account, process):
    """Each of READERS has appended to the file "seen", and `cat` the rest."""
    assert process.wait(PATIENCE) == 0
    sizes = [int(line) for line in (account.project / "sizes").read_text().split()]
    assert sizes == [sum(size for _, size in READERS[:i + 1]) for i in range(len(READERS))]
    assert (account.project / "seen").read_bytes() == DATA


def test_spawnctl_takes_only_what_each_worker_reads(broker, account, source):
    loop = 'for script; do spawnctl run -p plain sh -c "$script"; done'
    assert_read_in_turn(account, account.start("sh", "-c", loop, "-", *SCRIPTS, "cat >>seen",
                                               stdin=source))


@both
def test_python_takes_only_what_each_worker_reads(broker, account, source, twin):
    argv, env = program(account, f"""
        for script in {SCRIPTS}:
            run(script, shell=True)
        Popen("cat >>seen", shell=True).wait()
    """, twin)
    assert_read_in_turn(account, account.start(*argv, env=env, stdin=source))


@pytest.mark.parametrize("flags", ["", "--sandbox box", "--policy ~/.config/spawnd/policy.toml"])
def test_a_while_read_loop_runs_every_line(broker, account, flags):
    loop = f"while read n; do spawnctl run -p plain {flags} echo $n; done"
    assert account.sh(f"seq 3 | {loop}; seq 4 5 >../lines; {loop} <../lines").ok().split() == [
        "1", "2", "3", "4", "5"]


@pytest.mark.parametrize("client", ["spawnctl", "python"])
def test_a_file_that_changes_is_delivered_once(broker, account, client):
    def output(script, path):
        argv, env = broker.run_argv("plain", "sh", "-c", script), None
        if client == "python":
            argv, env = program(account, f"run({script!r}, shell=True)")
        return account.run("sh", "-c", f'"$@" <{path}', "-", *argv, env=env).ok().split()
    assert len(output("head -n 500", "/proc/sys/kernel/random/uuid")) == 1
    account.write(account.project / "list", "1\n2\n3\n")
    assert output("read n; printf 9 1<>list; head -n 9", "list") == ["2", "3"]


def test_a_container_leaves_the_input_too(account):
    places = Places(account)
    places.serve(places.profile("p", "container"))
    assert account.sh("seq 3 | { spawnctl run -p p sh -c 'read x'; cat; }").ok() == "2\n3"


def test_a_nested_spawn_leaves_the_input_too(serve, account):
    serve('[profiles.outer]\nextends = "plain"\nmay_spawn = ["plain"]')
    assert account.sh("seq 3 | { spawnctl run -p outer spawnctl run -p plain sh -c 'read x'; cat; }"
                      ).ok() == "2\n3"


def test_a_timeout_leaves_the_rest(broker, account):
    worker = "sh -c 'read x; exec sleep infinity'"
    assert account.run("sh", "-c", f"spawnctl run -p plain --timeout {SCALE:g}s {worker}; cat",
                       stdin="1\n2\n").ok() == "2"


@both
def test_run_tool_leaves_its_callers_input(broker, account, twin):
    result = python(account, r"""
        with raises(subprocess.TimeoutExpired):
            run("read x; exec sleep infinity", shell=True, timeout=SCALE, start_timeout=None)
        for line in open(0, "rb", buffering=0):
            print(run(["bash", "-c", line], capture_output=True, text=True, timeout=60).stdout,
                  end="")
    """, twin, stdin="taken\necho 1\necho 2\necho 3\n")
    assert result.out == "1\n2\n3\n"


def waiting_caller(account, client, script):
    if client == "spawnctl":
        return account.start("spawnctl", "run", "-p", "plain", "sh", "-c", script, bufsize=0)
    argv, env = program(account, f"{client}({script!r}, shell=True)")
    return account.start(*argv, env=env, bufsize=0)


clients = pytest.mark.parametrize("client", ["spawnctl", "run", "run_in_loop"])


@clients
def test_a_dialogue_needs_no_end_of_input(broker, account, client):
    caller = waiting_caller(account, client, "while read line; do echo ${#line}; done; echo end")
    for size in (1, 5000, 2, 20000, 3):
        caller.stdin.write(b"x" * size + b"\n")
        caller.output.expect(f"^{size}\n")
    caller.stdin.close()
    assert caller.output.rest() == "end\n"


@clients
def test_a_writer_learns_that_the_worker_has_gone(broker, account, client):
    caller = waiting_caller(account, client, "head -c 1")
    with pytest.raises(BrokenPipeError):
        while True:
            caller.stdin.write(bytes(4096))


@clients
def test_a_worker_that_does_not_read_keeps_nobody_busy(broker, account, client):
    caller = waiting_caller(account, client, "sleep 0.5; echo ready; sleep 0.5; echo later; md5sum")
    caller.stdin.write(DATA[:20000])

    def ticks():
        with open(f"/proc/{caller.pid}/stat") as stat:
            return sum(map(int, stat.read().rpartition(")")[2].split()[11:13]))
    caller.output.expect("ready\n")
    before = ticks()
    caller.output.expect("later\n")
    assert ticks() - before < os.sysconf("SC_CLK_TCK") / 10
    caller.stdin.close()
    assert hashlib.md5(DATA[:20000]).hexdigest() in caller.output.rest()


@pytest.mark.parametrize("client", ["spawnctl", "run"])
def test_bytes_are_not_taken_twice_when_the_caller_reads_too(broker, account, cleanup, client):
    reader, writer = (cleanup.enter_context(open(fd, mode, 0))
                      for fd, mode in zip(os.pipe(), ("rb", "wb")))
    writer.write(b"old\n")
    script = textwrap.dedent("""
        until read -t 0; do sleep 0.01; done; echo lent
        until [ -e go ]; do sleep 0.01; done; read x; echo $x""")
    argv, env = ((broker.run_argv("plain", "bash", "-c", script), {}) if client == "spawnctl" else
                 program(account, f"run(['bash', '-c', {script!r}])"))
    caller = account.start(*argv, env=env, stdin=reader)
    caller.output.expect("lent\n")
    assert reader.read(4) == b"old\n"
    writer.write(b"new\n")
    writer.close()
    account.write(account.project / "go", "")
    assert (caller.output.rest(), caller.wait(PATIENCE)) == ("old\n", 0)
    assert reader.read() == b"new\n"


AWAITS_INPUT = "echo ready; until read -t 0; do sleep 0.01; done"


def test_a_typed_line_that_is_left_unread_is_reported(broker):
    terminal = broker.start_on_terminal("plain", "bash", "-c", AWAITS_INPUT)
    terminal.expect("ready")
    terminal.type("abc\r")
    assert "did not read 4 bytes" in terminal.rest()
    terminal = broker.start_on_terminal("plain", "bash", "-c", AWAITS_INPUT + "; read x")
    terminal.expect("ready")
    terminal.type("abc\r")
    assert "did not read" not in terminal.rest()


@pytest.mark.parametrize("client", ["spawnctl", "run"])
def test_a_worker_with_no_terminal_costs_one_typed_line_at_most(broker, account, client):
    worker = ["bash", "-c", AWAITS_INPUT + "; sleep 0.1"]
    argv, env = ((broker.run_argv("plain", *worker, flags=["-T"]), {}) if client == "spawnctl" else
                 program(account, f"run({worker})"))
    terminal = account.start_on_terminal("sh", "-c", '"$@"; read x; echo "then $x"', "-", *argv,
                                         env=env)
    terminal.expect("ready")
    terminal.type("one\ntwo\n")
    terminal.expect("(?s)did not read 4 .*then two")
