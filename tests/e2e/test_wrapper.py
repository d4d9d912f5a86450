"""The wrapper of docs/wrapper.md. Each test expects the same of the program itself."""

import json
import os
import pathlib
import re
import signal
import socket
import termios

import pytest

from harness.host import CHECKOUT
from harness.once import all_as_user  # noqa: F401
from harness.processes import Watch, descendants
from harness.waiting import PATIENCE, SCALE, Reader, wait_for

PYTHON = "#!/usr/bin/python3\nimport os, signal, sys, termios, tty\n"
# Answers each line with the size of its terminal.
SIZES = "#!/bin/sh\necho ready; while read line; do echo \"got $line $(stty size)\"; done"


@pytest.fixture(params=["direct", "wrapped"])
def wrapped(request):
    return request.param == "wrapped"


@pytest.fixture
def program(wrapped, account, serve):
    """program(TEXT) installs a script, and returns the path that an orchestrator would be given."""
    manual = (CHECKOUT / "docs/wrapper.md").read_text()

    def install(text, recipe=0, flags=""):
        subject = account.write(account.project / "subject", text, 0o755)
        if not wrapped:
            return str(subject)
        serve(re.search(r"(?s)```toml\n(.*?)```", manual)[1])
        wrapper = re.findall(r"(?s)```sh\n(.*?)```", manual)[recipe]
        wrapper = wrapper.replace("-- /usr/bin/agent", f"{flags} -- {subject}")
        return str(account.write("wrapper", wrapper, 0o755))
    return install


def status(process):
    """As a shell reports it."""
    code = process.wait(PATIENCE)
    return code if code >= 0 else 128 - code


def stopped(pid):
    return "\nState:\tT" in pathlib.Path(f"/proc/{pid}/status").read_text()


def subject_under(account):
    """The oldest process that runs the subject."""
    for pid in descendants(os.getpid()):
        try:
            argv = pathlib.Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
        except (FileNotFoundError, ProcessLookupError):
            continue
        if argv[1:2] == [bytes(account.project / "subject")]:
            return pid
    raise AssertionError("the subject is not running")


def is_raw(terminal):
    return not termios.tcgetattr(terminal.fd)[3] & termios.ICANON


def hang_up(terminal):
    with open(os.devnull) as null:
        os.dup2(null.fileno(), terminal.fd)


# tmux

@pytest.fixture
def tmux(account):
    def call(*arguments):
        return account.run("tmux", "-u", "-f", "/dev/null", "-S", account.root / "tmux",
                           *arguments)
    account.cleanup.callback(call, "kill-server")
    return lambda *arguments: call(*arguments).ok()


def shown(tmux, text):
    wait_for(lambda: text in tmux("capture-pane", "-p", "-e"), f"{text!r} in the pane")


def test_tmux_passes_keys_sizes_and_colours(program, tmux):
    tmux("new-session", "-d", "-x", "70", "-y", "20", program(PYTHON + r"""
def size(*_):
    os.write(1, b"size %dx%d\r\n" % tuple(os.get_terminal_size()))
signal.signal(signal.SIGWINCH, size)
tty.setraw(0)
os.write(1, f"\33[31mr\u00e9d\33[39m {os.environ['TERM']}\r\n".encode())
size()
while True:
    os.write(1, os.read(0, 1).hex().encode())
"""))
    shown(tmux, f"\33[31mréd\33[39m {tmux('show', '-gv', 'default-terminal')}\nsize 70x20")
    tmux("send-keys", "a", "é", "Up", "C-c", "C-z", "C-d", "C-s", "Enter")
    shown(tmux, "61c3a91b5b41031a04130d")
    tmux("resize-window", "-x", "100", "-y", "33")
    shown(tmux, "size 100x33")


def test_ctrl_z_with_no_shell_to_return_to_does_nothing(program, tmux):
    tmux("new-session", "-d", "-x", "70", "-y", "20", program(SIZES))
    shown(tmux, "ready")
    tmux("send-keys", "C-z")
    shown(tmux, "^Z")
    for word in ("one", "two", "three"):
        tmux("send-keys", word, "Enter")
        shown(tmux, f"got {word} 20 70")


# A second SIGHUP would be counted, or would cut the clean-up short.
CLEANS_UP = PYTHON + """
import subprocess
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
print("ready", flush=True)
signal.sigwait([signal.SIGHUP])
code = subprocess.call(["sleep", "0.3"])
with open("cleaned", "w") as file:
    file.write(f"{code} {len(signal.sigpending())}")
sys.exit(7)
"""


def test_kill_pane_lets_the_program_clean_up(program, tmux, account):
    tmux("new-session", "-d", program(CLEANS_UP))
    shown(tmux, "ready")
    tmux("kill-pane")
    note = account.project / "cleaned"
    assert wait_for(lambda: note.exists() and note.read_text(), "the clean-up") == "0 0"


# Hang-ups and other signals

def test_a_hang_up_arrives_once_and_the_status_is_passed_on(program, account):
    terminal = account.start_on_terminal(program(CLEANS_UP))
    terminal.expect("ready")
    hang_up(terminal)
    assert terminal.process.wait(PATIENCE) == 7
    assert (account.project / "cleaned").read_text() == "0 0"


def test_sighup_with_no_terminal(program, account):
    process = account.start(program(CLEANS_UP))
    process.output.expect("ready")
    process.send_signal(signal.SIGHUP)
    assert process.wait(PATIENCE) == 7
    assert (account.project / "cleaned").read_text() == "0 0"


def test_death_by_a_signal_is_128_plus_its_number(program, account, wrapped):
    path = program("#!/bin/sh\necho ready; exec sleep infinity")
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        process = account.start(path)
        process.output.expect("ready")
        process.send_signal(number)
        assert process.wait(PATIENCE) == (128 + number if wrapped else -number)


def start_as_job(account, path):
    """In a group of its own that is not orphaned, where SIGTSTP can stop it."""
    process = account.start(path, start_new_session=False, process_group=0, bufsize=0)
    process.output.expect("ready")
    return process


@pytest.mark.parametrize("handled", [False, True])
def test_sigtstp_and_sigcont_with_no_terminal(program, account, handled):
    process = start_as_job(account, program(PYTHON + f"""
def stop(*_):
    os.write(1, b"handled")
    signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTSTP)
if {handled}:
    signal.signal(signal.SIGTSTP, stop)
os.write(1, b"ready")
os.write(1, os.read(0, 9))
"""))
    subject = subject_under(account)
    process.send_signal(signal.SIGTSTP)
    assert os.waitid(os.P_PID, process.pid, os.WSTOPPED).si_status == signal.SIGTSTP
    wait_for(lambda: stopped(subject), "the subject to stop")
    process.send_signal(signal.SIGCONT)
    process.stdin.write(b"again")
    assert process.output.rest() == "handled" * handled + "again"
    assert status(process) == 0


def test_a_program_that_ignores_sigtstp_keeps_running(program, account):
    process = start_as_job(account, program(
        "#!/bin/sh\ntrap '' TSTP; trap 'exit 5' WINCH; echo ready; while :; do sleep 0.05; done"))
    process.send_signal(signal.SIGTSTP)
    process.send_signal(signal.SIGWINCH)  # The higher number is taken second.
    assert status(process) == 5


# Ctrl-Z

@pytest.fixture
def bash(account):
    terminal = account.start_on_terminal("bash", "--norc", "--noediting", "-i", "-b",
                                         env={"PS1": "outer> "})
    terminal.expect("outer> ")
    return terminal


def launch(bash, command):
    bash.type(command + "\n")
    bash.expect("ready")


def suspend(bash):
    bash.type("\x1a")
    bash.expect("(?s)Stopped.*outer> ")


def test_ctrl_z_stops_the_job_and_fg_resumes_it(program, bash, account, wrapped):
    modes = termios.tcgetattr(bash.fd)
    launch(bash, program(SIZES))
    subject = subject_under(account)
    for rows in (41, 42):
        wait_for(lambda: is_raw(bash) == wrapped, "the terminal's mode")
        suspend(bash)
        wait_for(lambda: stopped(subject), "the subject to stop")
        bash.type("echo status $?\n")
        bash.expect("status 148")
        bash.resize(rows, 101)
        bash.type("fg\n")
        wait_for(lambda: not stopped(subject), "the subject to resume")
        bash.type("back\n")
        bash.expect(f"got back {rows} 101")
    bash.type("\x16\x1a\n")
    bash.expect("got \x1a 42")
    bash.type("\x04")
    bash.expect("outer> ")
    assert termios.tcgetattr(bash.fd) == modes


def test_bg_lets_it_run_and_leaves_the_keyboard_to_the_shell(program, bash, account):
    launch(bash, program(PYTHON + """
import time
print("ready")
while not os.path.exists("go"):
    time.sleep(0.02)
print("working")
while os.path.exists("go"):
    time.sleep(0.02)
print("got", input())
"""))
    suspend(bash)
    go = account.write(account.project / "go", "")
    bash.type("bg\n")
    bash.expect("working")
    bash.type("echo shell$((1 + 1))\n")
    bash.expect("shell2")
    bash.type("fg\n")
    wait_for(lambda: os.tcgetpgrp(bash.fd) != bash.process.pid, "the job to have the terminal")
    go.unlink()
    bash.type("back\n")
    bash.expect("got back")


def test_a_hang_up_under_a_shell_reaches_the_whole_job(program, bash, account):
    launch(bash, program(
        "#!/bin/sh\ntrap ': >cleaned' HUP; sh -c 'echo ready; exec sleep 600' 2>&-"))
    hang_up(bash)
    wait_for((account.project / "cleaned").exists, "the trap")


def test_ctrl_z_stops_the_script_that_called_it_too(program, bash, account, cleanup):
    launch(bash, f"sh -c '{program(SIZES)}; echo after'")
    suspend(bash)
    wait_for(lambda: stopped(subject_under(account)), "the subject to stop")
    # Not by bash's notice, which it now and then holds back until the next prompt.
    subject = Watch([subject_under(account)], cleanup)
    bash.type("kill %1\n")
    subject.assert_all_end()


@pytest.mark.parametrize("stop", ["SIGTSTP", "SIGSTOP"])
def test_a_raw_program_that_suspends_itself(program, bash, account, stop):
    launch(bash, program(PYTHON + f"""
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])
modes = termios.tcgetattr(0)
tty.setraw(0)
os.write(1, b"ready")
assert os.read(0, 1) == b"\\x1a"
termios.tcsetattr(0, termios.TCSANOW, modes)
os.kill(0, signal.{stop})
signal.sigwait([signal.SIGCONT])
print("resumed")
"""))
    suspend(bash)
    assert not is_raw(bash)
    bash.type("fg\n")
    bash.expect("(?s)resumed.*outer> ")


@pytest.mark.parametrize("setup", ["tty.setraw(0)",
                                   "signal.signal(signal.SIGTSTP, signal.SIG_IGN)"])
def test_a_program_may_keep_ctrl_z_for_itself(program, bash, setup):
    launch(bash, program(PYTHON + f"""
import time
{setup}
os.write(1, b"ready")
os.read(0, 1)
time.sleep(0.5)
os.write(1, b"finished")
"""))
    bash.type("\x1a\n")
    assert "Stopped" not in bash.expect("(?s).*outer> ")[0].partition("finished")[0]


def test_an_inner_shell_keeps_its_own_job_control(program, bash):
    bash.type(program("#!/bin/sh\nPS1='inner> ' exec bash --norc -i") + "\n")
    bash.expect("inner> ")
    bash.type("\x1a")
    bash.type("sh -c 'echo job$((1 + 1)); exec sleep 600'\n")
    bash.expect("job2")
    bash.type("\x1a")
    bash.expect("(?s)Stopped.*inner> ")
    bash.type(f"kill -9 %1; sleep {0.3 * SCALE}; suspend\n")
    bash.expect("(?s)Killed.*Stopped.*outer> ")
    bash.type("fg\n")
    bash.expect("inner> ")


# Descriptors

def node(account, path, script):
    prelude = """
        const {spawn} = require('child_process'), {once} = require('events');
        const text = async stream => (await stream.toArray()).join('');
        const path = process.argv[1];"""
    main = f"(async () => {{ {script} }})().then(result => console.log(JSON.stringify(result)))"
    return json.loads(account.run("node", "-e", prelude + main, path).ok())


def test_nodes_socket_pairs_half_close_and_end(program, account):
    path = program("""#!/bin/sh
        printf '[%s]' "$@"; wc -c; head -c 1000000 /dev/zero; echo problem >&2; exit 3""")
    assert node(account, path, """
        const child = spawn(path, ['a b', '', '-p'], {stdio: 'pipe'});
        child.stdin.end(Buffer.alloc(3000000));
        const [out, err, [code]] =
            await Promise.all([text(child.stdout), text(child.stderr), once(child, 'close')]);
        return [out.split('\\n')[0], out.split('\\n')[1].length, err, code];
    """) == ["[a b][][-p]3000000", 1000000, "problem\n", 3]


def test_node_sees_output_end_while_input_is_open(program, account):
    path = program("#!/bin/sh\necho early; exec >&-; read line; echo $line >&2")
    assert node(account, path, """
        const child = spawn(path), closed = once(child, 'close');
        const out = await text(child.stdout);
        child.stdin.write('late\\n');
        return [out, await text(child.stderr), await closed];
    """) == ["early\n", "late\n", [0, None]]


def test_nodes_ipc_channel(program, account):
    path = program("""#!/usr/bin/node
        process.on('message', message => process.send({echo: message}));
        process.on('disconnect', () => { process.exitCode = 4; });""", recipe=1)
    assert node(account, path, """
        const results = [];
        for (const serialization of ['json', 'advanced']) {
            const child = spawn(path, {stdio: ['pipe', 'pipe', 'inherit', 'ipc'], serialization});
            child.send('x'.repeat(500000));
            const [reply] = await once(child, 'message');
            child.disconnect();
            results.push([reply.echo.length, (await once(child, 'exit'))[0]]);
        }
        results.push(await once(spawn(path), 'close'));
        return results;
    """) == [[500000, 4], [500000, 4], [0, None]]


def test_a_kept_descriptor_passes_a_half_close(program, account, cleanup):
    ours, theirs = map(cleanup.enter_context, socket.socketpair())
    path = program("#!/bin/sh\ntr a-z A-Z <&5 >&5", flags="--keep-fd 5")
    process = account.start("sh", "-c", 'exec "$0" 5<&0 </dev/null', path, stdin=theirs)
    theirs.close()
    ours.sendall(b"hello")
    ours.shutdown(socket.SHUT_WR)
    assert Reader(ours.fileno()).rest() == "HELLO"
    assert status(process) == 0
