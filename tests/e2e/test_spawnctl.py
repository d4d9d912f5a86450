"""spawnctl as a transparent wrapper, and its reports."""

import json
import os
import signal
import socket

import pytest

from harness.waiting import PATIENCE


def test_exit_codes(broker, account):
    for script, code in (("exit 0", 0), ("exit 7", 7), ("exit 255", 255), ("kill -TERM $$", 143)):
        result = broker.sh("plain", script)
        assert (result.code, result.out) == (code, "")
    account.write(account.project / "data", "", 0o644)
    broker.run("plain", "./data").failed(126, "./data")
    broker.run("plain", "no-such-program").failed(127, "no-such-program")
    broker.ctl("run", "--no-such-option").failed(125)
    broker.ctl("no-such-command").failed(2)


def test_arguments_pass_through_exactly(broker):
    arguments = ["", "two words", "$HOME", "--json", "--", "-p", "line\nbreak", "é", "\udcff"]
    assert broker.run("plain", "printf", "%s|", *arguments).ok() == "|".join(arguments) + "|"


def test_large_binary_streams_pass_through(broker):
    data = os.fsdecode(os.urandom(3 << 20))
    result = broker.run("plain", "tee", "/dev/stderr", stdin=data)
    assert (result.code, result.out == data, result.err == data) == (0, True, True)


def test_joined_outputs_stay_in_order(broker, account):
    argv = broker.run_argv("plain", "sh", "-c", "for i in $(seq 99); do echo 1; echo 2 >&2; done")
    assert account.run("sh", "-c", '"$@" 2>&1', "-", *argv).out == "1\n2\n" * 99


def test_a_closed_output_ends_the_worker(broker, account):
    argv = broker.run_argv("plain", "yes")
    assert account.run("sh", "-c", '"$@" | head -1', "-", *argv).ok() == "y"


def test_n_gives_dev_null_and_leaves_the_input_unread(broker, account):
    argv = broker.run_argv("plain", "readlink", "/proc/self/fd/0", flags=["-n"])
    assert account.run("sh", "-c", '"$@"; cat', "-", *argv, stdin="mine").ok() == "/dev/null\nmine"


def test_t_and_capital_t_override_the_choice_of_a_terminal(broker):
    argv = ["sh", "-c", "test -t 1 && echo terminal || echo pipe"]
    assert broker.run("plain", *argv).ok() == "pipe"
    assert broker.run("plain", *argv, flags=["-t"]).ok().strip() == "terminal"
    assert broker.start_on_terminal("plain", *argv).rest().strip() == "terminal"
    assert broker.start_on_terminal("plain", *argv, flags=["-T"]).rest().strip() == "pipe"


def test_the_callers_terminal_is_restored(broker, account):
    argv = broker.run_argv("plain", "stty", "raw", "-echo")
    terminal = account.start_on_terminal("sh", "-ec", 'stty -g; "$@"; stty -g', "-", *argv)
    before, after = terminal.rest().split()
    assert before == after


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_signals_pass_through(broker, name):
    script = f"trap 'echo saved; exit 7' {name}; echo ready; while :; do sleep 0.1; done"
    caller = broker.start("plain", script)
    caller.send_signal(signal.Signals[f"SIG{name}"])
    assert (caller.output.rest(), caller.wait(PATIENCE)) == ("saved\n", 7)


def test_keep_fd_relays_both_ways(broker):
    near, far = socket.socketpair()
    with near, far:
        fd = far.fileno()
        near.sendall(b"ping\n")
        broker.run("plain", "bash", "-ec", f"read -u {fd} word; echo got $word >&{fd}",
                   flags=["--keep-fd", str(fd)], pass_fds=[fd]).ok()
        assert near.recv(100) == b"got ping\n"


def test_ps_lists_a_spawn_and_kill_ends_it(broker):
    caller = broker.start("a", flags=["--label", "job=7"])
    spawn, = json.loads(broker.ctl("ps", "--json").ok())["spawns"]
    assert (spawn["profile"], spawn["labels"]) == ("a", {"job": "7"})
    assert spawn["spawn_id"] in broker.ctl("ps").ok()
    broker.ctl("kill", spawn["spawn_id"]).ok()
    assert caller.wait(PATIENCE) == 143
    assert json.loads(broker.ctl("ps", "--json").ok())["spawns"] == []
    broker.ctl("kill", spawn["spawn_id"]).failed(2, spawn["spawn_id"])


def test_profiles_describe_and_status_report(broker, account):
    profiles = json.loads(broker.ctl("profiles", "--json").ok())["profiles"]
    assert [profile["name"] for profile in profiles] == ["a", "b", "c", "plain"]
    assert "plain" in broker.ctl("profiles").ok()
    for flags in ([], ["--json"]):
        assert str(account.config / "a.env") in broker.ctl("describe", "a", *flags).ok()
        assert str(broker.process.pid) in broker.ctl("status", *flags).ok()
    broker.ctl("describe", "nope").failed(2, "nope")


def test_the_socket_is_the_option_else_the_variable_else_the_default(broker, account):
    absent = {"SPAWND_SOCKET": account.root / "absent.sock"}
    account.run("spawnctl", "status").ok()
    account.run("spawnctl", "status", env=absent).failed(2, "absent.sock")
    account.run("spawnctl", "run", "-p", "a", "--", "true", env=absent).failed(125, "absent.sock")
    account.run("spawnctl", "status", "--socket", broker.socket, env=absent).ok()


def test_policy_check_needs_no_broker(account):
    policy = account.write_policy("[profiles.p]")
    account.run("spawnctl", "policy", "check").ok()
    json.loads(account.run("spawnctl", "policy", "check", policy, "--json").ok())
    account.run("spawnctl", "policy", "check", "absent.toml").failed(2, "absent.toml")
