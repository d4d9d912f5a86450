"""Work is kept: spawnctl run --detach, attach, logs, wait and watch."""

import json
import os
import re
import shlex
import signal
import subprocess
import termios

import pytest

from harness import processes, web
from harness.tmux import Pane
from harness.waiting import PATIENCE, Reader, wait_for
from test_backends import KINDS, Places

DETACH = "\x1dd"
ECHO = 'echo ready; while read -r line; do echo "got $line"; done; exit 7'
# Draws a "!" and then each key in hexadecimal, with modes on that a shell cannot live with.
KEYS = r"""
import os, signal, tty
tty.setraw(0)
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"!"))
os.write(1, b"\33[?1049h\33[?1000h\33[?25l\33[>1u\33[>4;2m\33=!")
while (key := os.read(0, 1)) != b"q":
    os.write(1, key.hex().encode())
"""
RESETS = ["\33[<1u", "\33[?1049l", "\33[?25h", "\33[?1000l", "\33[>4;0m", "\33>"]


def detach(broker, *argv, flags=(), profile="plain", **options):
    return broker.run(profile, *argv, flags=["--detach", *flags], **options).ok()


def attach(broker, spawn, *flags):
    return broker.account.start_on_terminal(*broker.ctl_argv("attach", spawn, *flags))


def await_logs(broker, spawn, text):
    wait_for(lambda: text in broker.ctl("logs", spawn).ok(), text)


def await_end(broker, spawn):
    wait_for(lambda: spawn not in broker.spawn_ids(), "its end")


def shown_keys(output):
    return output.partition("!")[2].replace("!", "")


def is_cooked(terminal):
    modes = termios.tcgetattr(terminal.fd)
    return modes[3] & termios.ICANON and modes[6][termios.VEOL] == b"\0"


def test_vim_survives_its_callers_and_is_usable_at_another_size(broker, account):
    notes = account.write(account.project / "notes", "".join(f"line{n}\n" for n in range(1, 100)))
    first = Pane(account, "first", 20, 60)
    start = shlex.join(broker.run_argv("plain", "vim", "--clean", "notes", flags=["--detach"]))
    first.keys(f"id=$({start}) && spawnctl attach $id", "Enter")
    first.await_text("line1\n", "line19\n")
    first.keys("ifirst ", "Escape")
    first.await_text("first line1", " 1,6 ")  # The cursor steps back at Escape.
    caller, = processes.wait_until_running(int(first.value("#{pane_pid}")), "spawnctl")
    os.kill(caller, signal.SIGKILL)
    first.await_text("Killed")

    spawn, = broker.spawn_ids()
    second = Pane(account, "second", 40, 100)
    second.enter(broker.ctl_argv("attach", spawn))
    rows = second.await_text("first line1\n", "line39\n").split("\n")
    assert rows[:39] == ["first line1", *(f"line{n}" for n in range(2, 40))]
    second.keys("Down", "Isecond ", "Escape")
    second.await_text("second line2")
    second.keys("C-]", "d")
    assert "line39" not in second.await_text("detached", "prompt>")
    assert second.value("#{alternate_on}#{keypad_cursor_flag}#{mouse_any_flag}#{cursor_flag}") \
        == "0001"

    second.enter(broker.ctl_argv("attach", spawn))
    second.await_text("second line2\n", "line39\n")
    second.keys(":w | cquit 5", "Enter")
    await_end(broker, spawn)
    second.await_text("detached")
    wait_for(lambda: second.value("#{pane_current_command}") == "bash", "the shell")
    second.keys("echo code $?", "Enter")
    second.await_text("code 5")
    assert notes.read_text().startswith("first line1\nsecond line2\nline3\n")


def test_100_mb_survive_their_caller_and_logs_has_the_tail(broker, account):
    count, width = 1_000_000, 100
    script = f"read go; seq -f %0{width - 1}.0f {count}; exit 42"
    start = shlex.join(broker.run_argv("plain", "sh", "-c", script, flags=["--detach"]))
    caller = account.start("sh", "-c", f"id=$({start}); echo $id; exec spawnctl attach $id")
    spawn = caller.output.expect(r"(\S+)\n")[1]
    caller.stdin.write(b"go\n")
    caller.stdin.flush()
    caller.output.expect("01\n")
    caller.kill()
    await_end(broker, spawn)

    logs = broker.ctl("logs", spawn)
    dropped = int(re.search(r"(\d+) bytes of output were dropped", logs.err)[1])
    assert (logs.code, dropped + len(logs.out)) == (0, count * width)
    assert 4_000_000 < len(logs.out) <= 4 << 20
    tail = "".join(f"{n:0{width - 1}}\n" for n in range(count - 50_000, count + 1))
    assert tail.endswith(logs.out)
    assert broker.ctl("wait", spawn).code == 42
    broker.ctl("wait", spawn).failed(125, spawn)


@pytest.mark.parametrize("kind", KINDS)
def test_each_backend(account, kind):
    places = Places(account)
    broker = places.serve(places.profile("p", kind))
    spawn = detach(broker, "sh", "-c", "echo aside >&2; " + ECHO, profile="p")
    visitor = account.start(*broker.ctl_argv("attach", spawn), bufsize=0)
    visitor.stdin.write(b"one\n")
    visitor.output.expect("ready\ngot one\n")
    visitor.kill()
    last = account.start(*broker.ctl_argv("logs", "-f", spawn), stderr=subprocess.PIPE)
    last.output.expect("got one\n")
    joined = broker.ctl("attach", "--close-stdin", spawn, stdin="two\n")
    assert (joined.code, joined.out, joined.err) == (7, "ready\ngot one\ngot two\n", "aside\n")
    assert (last.output.rest(), last.stderr.read(), last.wait()) == ("got two\n", b"aside\n", 0)

    script = "echo ready; read line; stty size; read line; exit 3"
    spawn = detach(broker, "sh", "-c", script, flags=["-t"], profile="p")
    terminal = attach(broker, spawn)
    terminal.expect("ready")
    terminal.type("\r")
    terminal.expect("30 90")
    terminal.type(DETACH)
    assert terminal.process.wait(PATIENCE) == 0
    broker.ctl("kill", spawn, "--tree", "--grace", "5s").ok()
    assert broker.ctl("wait", spawn).code == 143


@pytest.mark.parametrize("keys", [
    DETACH, "\33[93;5ud", "\33[27;5;93~d",
    "\33[93;69u\33[93;69:3u\33[57442;65:3u\33[100;65;100u",
], ids=["plain", "kitty", "modifyOtherKeys", "kitty with releases and caps lock"])
def test_the_detach_keys_in_each_encoding(broker, keys):
    spawn = detach(broker, "python3", "-c", KEYS, flags=["-t"])
    await_logs(broker, spawn, "!")
    terminal = attach(broker, spawn)
    terminal.expect("!")
    terminal.type("z" + keys)
    rest = terminal.rest()
    assert terminal.process.wait() == 0
    assert [reset for reset in RESETS if reset not in rest] == [] and is_cooked(terminal)
    assert shown_keys(broker.ctl("attach", spawn, stdin="aq").ok()) == "7a61"


def test_other_keys_reach_the_worker(broker):
    terminal = attach(broker, detach(broker, "python3", "-c", KEYS, flags=["-t"]))
    terminal.expect("!")
    pasted = "\33[200~\x1dd\33[201~"
    for typed, passed in [("\x1d\x1dd", "\x1dd"), ("\x1dx", "\x1dx"), ("\33", "\33"),
                          ("\x03\x1a\x04", "\x03\x1a\x04"), (pasted, pasted)]:
        terminal.type(typed)
        shown = terminal.expect(f"(!*[0-9a-f]{{2}}){{{len(passed)}}}")[0]
        assert shown.replace("!", "") == passed.encode().hex()
    terminal.type("q")
    assert all(reset in terminal.rest() for reset in RESETS)
    assert terminal.process.wait() == 0


def test_however_an_attach_ends_the_worker_goes_on(broker, account):
    spawn = detach(broker, "python3", "-c", KEYS, flags=["-t"])
    await_logs(broker, spawn, "!")
    first = attach(broker, spawn)
    first.expect("!")
    second = attach(broker, spawn)
    second.expect("!")
    assert "another attach has taken over" in first.rest()
    second.process.terminate()
    for terminal, code in [(first, 125), (second, 143)]:
        assert all(reset in terminal.rest() for reset in RESETS)
        assert terminal.process.wait() == code and is_cooked(terminal)

    closed = attach(broker, spawn)
    closed.expect("!")
    with open(os.devnull) as null:
        os.dup2(null.fileno(), closed.fd)
    assert closed.process.wait(PATIENCE) == 129
    assert shown_keys(broker.ctl("attach", spawn, stdin="aq").ok()) == "61"


def test_in_the_background_attach_leaves_the_screen_to_the_shell(broker, account):
    spawn = detach(broker, "python3", "-c", KEYS, flags=["-t"])
    await_logs(broker, spawn, "!")
    shell = account.start_on_terminal("bash", "--norc", "-bi")
    shell.type(f"spawnctl attach {spawn} &\n")
    assert "1049h" not in shell.expect("(?s).*Stopped")[0]
    shell.type("fg\n")
    shell.expect("1049h")
    shell.type("z")
    shell.expect("7a")


def test_a_lost_broker_leaves_the_terminal_sane(broker):
    terminal = attach(broker, detach(broker, "python3", "-c", KEYS, flags=["-t"]))
    terminal.expect("!")
    broker.kill()
    assert all(reset in terminal.rest() for reset in RESETS)
    assert terminal.process.wait() == 125 and is_cooked(terminal)


def test_resizes_follow_and_a_program_that_suspends_itself_goes_on(broker):
    # No new command in the loop: a shell cannot stop while the child of its vfork is stopped.
    script = """trap 'stty size' WINCH; trap 'echo continued' CONT
        sleep 600 & echo ready; while :; do wait || :; done"""
    spawn = detach(broker, "sh", "-c", script, flags=["-t"])
    terminal = attach(broker, spawn)
    terminal.expect("ready")
    terminal.resize(41, 101)
    terminal.expect("41 101")
    terminal.type("\x1a")
    terminal.expect("continued")


def test_a_worker_that_reads_nothing_does_not_keep_the_user(broker):
    spawn = detach(broker, "sh", "-c", "stty raw -echo; echo ready; exec sleep 600", flags=["-t"])
    terminal = attach(broker, spawn)
    terminal.expect("ready")
    for _ in range(1000):
        terminal.type("x" * 1000)
    terminal.type(DETACH)
    assert terminal.process.wait(PATIENCE) == 0
    assert broker.spawn_ids() == [spawn]


def test_a_worker_with_pipes_keeps_its_input_open(broker, account):
    spawn = detach(broker, "sh", "-c", ECHO)
    piped = account.start(*broker.ctl_argv("attach", spawn))
    piped.stdin.write(b"piped\n")
    piped.stdin.close()
    piped.output.expect("got piped")
    for word, keys, code in [("one", DETACH, 0), ("two", "\x03", 130)]:
        terminal = attach(broker, spawn)
        terminal.expect("got piped")
        terminal.type("\x04")
        terminal.expect("input stays open")
        terminal.type(f"{word}\r")
        terminal.expect(f"got {word}")
        terminal.type(keys)
        assert terminal.process.wait(PATIENCE) == code and is_cooked(terminal)
    assert piped.wait(PATIENCE) == 125
    assert account.sh(f"spawnctl attach -n {spawn} | head -1").ok() == "ready"
    result = broker.ctl("attach", "--close-stdin", spawn)
    assert (result.code, result.out) == (7, "ready\ngot piped\ngot one\ngot two\n")


def test_run_takes_input_only_when_asked_and_says_so(broker, account):
    loop = account.sh("seq 3 | while read n; do spawnctl run -dp plain cat; done")
    assert len(loop.ok().split()) == 3 and "has not been given your input" in loop.err
    quiet = account.sh("seq 3 | { spawnctl run -dnp plain cat >/dev/null; cat; }")
    assert (quiet.out, quiet.err) == ("1\n2\n3\n", "")

    for program, output in [("wc -c", "3000000"), ("head -c 2", "xx")]:
        spawn = detach(broker, *program.split(), flags=["-i"], stdin="x" * 3_000_000)
        assert broker.ctl("logs", "--follow", spawn).ok() == output
        broker.ctl("wait", spawn).ok()
    spawn = account.sh("spawnctl run -dp plain cat </dev/null").ok()
    broker.ctl("wait", spawn).ok()


def test_input_for_a_worker_that_has_none_is_not_lost_in_silence(broker):
    terminal = attach(broker, detach(broker, "sleep", "600", flags=["-n"]))
    terminal.type("hello\r")
    terminal.expect("spawnd: .* what you send is dropped")


def test_a_worker_whose_id_cannot_be_written_is_ended(broker, account):
    account.sh("spawnctl run -dnp plain sleep 600 >/dev/full").failed(125, "id cannot be written")
    listed = broker.report("ps")
    assert listed["spawns"] == listed["finished"] == []


def test_an_attach_that_cannot_write_loses_nothing(broker, account):
    spawn = detach(broker, "sh", "-c", "echo result; exit 9")
    await_end(broker, spawn)
    account.sh(f"spawnctl attach {spawn} >/dev/full").failed(9, "cannot write")
    assert broker.ctl("attach", spawn).failed(9).out == "result\n"
    assert broker.report("ps")["finished"] == []
    spawn = detach(broker, "sh", "-c", ECHO)
    account.sh(f"spawnctl attach {spawn} >/dev/full").failed(125, "cannot write")
    assert broker.spawn_ids() == [spawn]


@pytest.mark.parametrize("reader", ["cat", "sed -u '/!/q'"])
def test_attach_through_a_pipe_gives_the_terminal_back(broker, account, reader):
    spawn = detach(broker, "python3", "-c", KEYS.replace("=!", "=!\\n"), flags=["-t"])
    terminal = account.start_on_terminal("sh", "-c", f"spawnctl attach {spawn} | {reader}")
    terminal.expect("!")
    if reader == "cat":
        terminal.type(DETACH)
    rest = terminal.rest()
    assert [reset for reset in RESETS if reset not in rest] == []


def test_a_denial_is_shown_to_one_attach_only(serve):
    broker = serve(web.profile("net"))
    spawn = detach(broker, "sh", "-c", f"{DENY.format('-once')}; {ECHO}", flags=["-t"],
                   profile="net")
    await_logs(broker, spawn, "ready")
    for told in (True, False):
        terminal = attach(broker, spawn)
        shown = terminal.expect("(?s).*ready")[0]
        terminal.type(DETACH)
        assert ("spawnctl: network" in shown + terminal.rest()) == told


def test_logs_changes_no_mode_of_a_terminal(broker, account):
    noise = "\33[?1049h\33[?1000h\33]0;title\a\33[6n\33(0\x0e\u009b6n\33[31mréd\33[>1u"
    spawn = detach(broker, "printf", "%s", noise, flags=["-t"])
    assert broker.ctl("logs", "-f", spawn).ok() == noise
    shown = account.start_on_terminal(*broker.ctl_argv("logs", spawn)).rest()
    assert shown == "6n\33[31mréd\33[m"


@pytest.mark.parametrize("script, flags", [
    ("exit 2", []), ("kill -USR1 $$", []), ("sleep 600", ["--timeout", "100ms"]),
    ("sleep 600 & exit 0", []), ("tool", []),
])
def test_wait_ends_as_run_does(broker, account, script, flags):
    tool = account.write("opt/bin/tool", "#!/bin/sh\n", 0o755)
    options = {"env": {"PATH": f"{account.env['PATH']}:{tool.parent}"}}
    argv = ["sh", "-c", f"{script} 2>/dev/null"]
    ran = broker.run("plain", *argv, flags=flags, **options)
    waited = broker.ctl("wait", detach(broker, *argv, flags=flags), **options)
    assert (waited.code, waited.out, waited.err) == (ran.code, "", ran.err)


def test_watch_and_completion_know_the_spawns(broker, account):
    first = detach(broker, "sleep", "600")
    text = account.start(*broker.ctl_argv("watch"))
    text.output.expect(f"{first} running plain\n")
    lines = account.start(*broker.ctl_argv("watch", "--json"))
    assert json.loads(lines.output.expect(".*\n")[0])["current"]["spawns"][0]["spawn_id"] == first
    second = detach(broker, "false")
    text.output.expect(f"{second} started plain\n.* {second} exited code 1\n")
    assert json.loads(lines.output.expect(".*\n")[0])["spawn_id"] == second
    for command, ids in [("logs", [first, second]), ("kill", [first])]:
        answer = account.run("spawnctl", "__complete", command, "").ok()
        assert re.findall(r"^(\S+)\t", answer, re.M) == ids


def test_mistakes_are_named(account, serve):
    account.run("spawnctl", "run", "--detach", "true").failed(125, "running broker", "systemctl")
    broker = serve()
    for flags, word in [(["-d", "--keep-fd", "3"], "excludes"), (["-i"], "--detach"),
                        (["--replace"], "--sandbox"), (["--grace", "soon"], "--grace"),
                        (["--start-timeout", "0"], "--start-timeout")]:
        broker.run("plain", "true", flags=flags).failed(125, word)
    for command, code in [("attach", 125), ("wait", 125), ("logs", 2)]:
        broker.ctl(command, "nope").failed(code, "nope")
        broker.ctl(command).failed(code, "ID")


DENY = "curl -so /dev/null http://refused{}.invalid"


@pytest.mark.parametrize("command", ["run", "attach"])
def test_denials_wait_for_a_full_screen_program_to_end(serve, command):
    broker = serve(web.profile("net"))
    script = f"""echo ready; read go; {DENY.format("-early")}; read go; printf '\33[?1049hdrawn'
        read go; for n in 1 $(seq 25); do {DENY.format("$n")}; done
        printf waiting; read go; sleep 600 & printf '\33[?1049l'"""
    if command == "run":
        terminal = broker.start_on_terminal("net", "sh", "-c", script)
    else:
        terminal = attach(broker, detach(broker, "sh", "-c", script, flags=["-t"], profile="net"))
    for text in ["ready", "spawnctl: network: .*refused-early", "drawn"]:
        terminal.expect(text)
        terminal.type("\r")
    assert "refused" not in terminal.expect("(?s).*waiting")[0]
    wait_for(lambda: len(broker.denials()) == 27, "the denials")
    terminal.type("\r")
    screen, summary = terminal.rest().split("\33[?1049l")
    assert "spawn" not in screen and "while the command had the screen" in summary
    # The last may still be on their way when the screen is given back.
    late, held = summary.split("while the command had the screen")
    more = int(re.search(r"and (\d+) more denials", held)[1])
    assert (held.count("spawnctl: network: "), late.count("spawnctl: network: ") + more) == (20, 5)
    assert terminal.process.wait() == 0


@pytest.mark.parametrize("rest", ["two\n", ""], ids=["ended", "never-ended"])
def test_a_denial_does_not_break_into_a_line(serve, rest):
    broker = serve(web.profile("net"))
    script = f"echo ready; printf 'one ' >&2; read go; {DENY.format('')}; head -n1 >&2; read go"
    worker = broker.start("net", script, stderr=subprocess.PIPE, bufsize=0)
    errors = Reader(worker.stderr.fileno())
    errors.expect("one ")
    worker.stdin.write(b"\n")
    wait_for(broker.denials, "the denial")
    worker.stdin.write(rest.encode())
    assert errors.expect("(?s)(.*)spawnctl: network: ")[1] == (rest or "\n")


def test_a_notice_waits_too_and_a_killed_program_gives_the_screen_back(broker, account):
    account.init_repository()
    script = "printf '\33[?1049hdrawn'; read go; echo /x >.git/commondir; kill -9 $$"
    terminal = broker.start_on_terminal("plain", "sh", "-c", script)
    terminal.expect("drawn")
    terminal.type("\r")
    screen, summary = terminal.rest().split("\33[?1049l")
    assert "spawnd:" not in screen and re.search("spawnd: .*commondir", summary)
