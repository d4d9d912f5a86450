"""One suite for the local, ssh and container backends, and what must hold between them."""

import functools
import os
import pathlib
import signal
import subprocess

import pytest

from harness import processes
from harness.account import canaries_in
from harness.broker import PLAIN, Broker, write_three_profiles
from harness.engine import Engine
from harness.once import all_as_user  # noqa: F401
from harness.remote import Remote
from harness.waiting import PATIENCE, SCALE, readable, wait_for
from harness.wire import Wire

KINDS = ("ssh", "local", "container")
BOX = ["--sandbox", "box"]
# Long enough for a shell to set its traps and start its children.
TIMEOUT = ["--timeout", f"{round(1000 * SCALE)}ms"]
WHERE = """if test -e /etc/in-container; then echo container
    elif test -e /home/$SPAWND_PROFILE; then echo local; else echo ssh; fi"""

named_or_not = pytest.mark.parametrize("flags", [[], BOX], ids=["unnamed", "named"])


class Places:
    """Makes the remote machine and the engine, if a profile needs them."""

    def __init__(self, account):
        self.account = account
        self.tokens = write_three_profiles(account)
        self.env = {}

    @functools.cached_property
    def remote(self):
        return Remote(self.account)

    @functools.cached_property
    def engine(self):
        engine = Engine(self.account)
        self.env = engine.env
        return engine

    def profile(self, name, kind, file="a"):
        backend = (self.remote.backend if kind == "ssh" else
                   self.engine.backend if kind == "container" else '{ type = "local" }')
        return (f'[profiles.{name}]\nbackend = {backend}\n'
                f'env = {{ files = ["{file}.env"], allow = ["TOKEN"] }}\n')

    def target(self, kind):
        return "" if kind == "local" else self.remote.target if kind == "ssh" else Engine.image

    def serve(self, *profiles):
        self.account.write_policy("".join(profiles) + PLAIN)
        return Broker(self.account, env=self.env)


@pytest.fixture
def places(account):
    return Places(account)


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def broker(places, kind):
    """Serves "p", on each backend in turn."""
    return places.serve(places.profile("p", kind))


@named_or_not
def test_pipes_carry_binary_data_both_ways(broker, flags):
    data = os.fsdecode(os.urandom(1 << 20))
    script = "test ! -t 0; test ! -t 1; cat; printf 'e\\0\\r\\n' >&2"
    result = broker.sh("p", script, flags=flags, stdin=data)
    assert (result.code, result.out == data, result.err) == (0, True, "e\0\r\n")


def test_joined_outputs_stay_in_order_and_a_closed_one_ends_the_worker(broker, account):
    def shell(line, script):
        return account.run("sh", "-c", line, "-", *broker.run_argv("p", "sh", "-c", script,
                                                                   flags=BOX))
    alternate = "for i in $(seq 99); do echo 1; echo 2 >&2; done"
    assert shell('"$@" 2>&1', alternate).out == "1\n2\n" * 99
    assert shell('"$@" | head -1', "yes").ok() == "y"
    assert broker.run("p", "cat", flags=[*BOX, "-n"], stdin="unread").ok() == ""


@named_or_not
def test_arguments_and_values_arrive_exactly(places, kind, account, flags):
    words = ["", "two words", "$HOME", "`id`", "'", '"', "\\", "*", "~", "a=b", "-n", "--", "!",
             "line\nbreak\n", "\t\r\x03\x04\x7f", "é", "\udcff", "x" * 20000]
    value = "|".join(words)
    account.write(account.config / "value", os.fsencode(value))
    broker = places.serve(places.profile("p", kind) + 'secrets.VALUE.file = "value"\n')
    result = broker.run("p", "sh", "-c", 'printf "%s\\0" "$@" "$VALUE"', "-", *words, flags=flags)
    assert result.ok().split("\0") == [*words, value, ""]


@named_or_not
def test_a_terminal_has_its_size_resizes_and_interrupts(broker, flags):
    script = """trap 'stty size' WINCH; trap 'echo interrupted; exit 7' INT
        test -t 0 && test -t 2 && echo $TERM $(stty size </dev/tty); read line; echo got $line
        while :; do sleep 0.05; done"""
    terminal = broker.start_on_terminal("p", "sh", "-c", script, flags=flags)
    assert terminal.expect(".*\n")[0] == "vt100 30 90\r\n"
    terminal.type("~.hello\r")
    assert terminal.expect("(?s)(.*)got ~.hello\r\n")[1] == "~.hello\r\n"
    terminal.resize(41, 101)
    terminal.expect("41 101\r\n")
    terminal.type("\x03")
    terminal.expect("interrupted")
    assert terminal.process.wait(PATIENCE) == 7


def test_signals_reach_the_worker(broker):
    names = ["INT", "HUP", "QUIT", "USR1", "USR2"]
    traps = "".join(f"trap 'echo {name}' {name};" for name in names)
    caller = broker.start("p", f"{traps} trap 'exit 7' TERM; echo ready;"
                               "while :; do sleep 0.02 || :; done")
    for name in names:
        caller.send_signal(signal.Signals[f"SIG{name}"])
        caller.output.expect(f"{name}\n")
    caller.terminate()
    assert caller.wait(PATIENCE) == 7


@named_or_not
def test_an_exit_code_is_told_from_a_signal(broker, account, flags):
    wire = Wire(account, broker.socket)
    channel = wire.open_channel()

    def start(*argv):
        return wire.spawn(channel, *argv, profile="p", sandbox="box" if flags else "")

    def status(spawn):
        exited = spawn.wait()
        field = exited.WhichOneof("status")
        return field, getattr(exited, field)
    for code in (143, 255, 127):
        assert status(start("sh", "-c", f"exit {code}")) == ("exit_code", code)
    assert status(start("sh", "-c", "kill -TERM $$")) == ("signal", 15)
    sleeper = start("sleep", "600")
    wire.call("Signal", spawn_id=sleeper.started.spawn_id, signal=signal.SIGKILL)
    assert status(sleeper) == ("signal", 9)


def test_a_program_that_cannot_run_is_refused(broker):
    broker.run("p", "/etc/passwd", flags=BOX).failed(126, "/etc/passwd")
    broker.run("p", "no-such-program", flags=BOX).failed(127, "no-such-program")
    broker.run("p", "exit", "0", flags=BOX).failed(127, "exit")
    reasons = [record["reason"] for record in broker.audit("exit")]
    assert reasons == ["COMMAND_NOT_EXECUTABLE", "COMMAND_NOT_FOUND", "COMMAND_NOT_FOUND"]


def test_only_a_local_profile_is_told_to_grant_a_program(broker, account, kind):
    tool = account.write("tools/bin/tool", "#!/bin/sh\n", 0o755)
    result = broker.run("p", "tool", env={"PATH": f"{tool.parent}:{account.env['PATH']}"})
    assert ("env.path = " in result.failed(127).err) == (kind == "local")


def sleepers(account):
    """The processes of `sleep $(unique(account))`. Every backend's are on this machine."""
    return [pid for pid in filter(str.isdigit, os.listdir("/proc"))
            if processes.command_line(pid) == ["sleep", unique(account)]]


def unique(account):
    return f"600.{os.getpid()}{account.root.stat().st_ino}"


@named_or_not
@pytest.mark.parametrize("end", ["timeout", "caller"])
def test_a_timeout_or_a_lost_caller_kills_the_process_group(broker, account, flags, end):
    if end == "timeout":
        flags = [*flags, *TIMEOUT]
    sleep = f"sleep {unique(account)}"
    caller = broker.start("p", f"trap '' TERM HUP; {sleep} & echo ready; exec {sleep}", flags=flags)
    if end == "caller":
        wait_for(lambda: len(sleepers(account)) == 2, "both processes")
        caller.kill()
    assert caller.wait(PATIENCE) == (124 if end == "timeout" else -9)
    wait_for(lambda: not sleepers(account), "their end")


def test_a_timeout_kills_what_outlasts_the_worker_in_its_group(broker, account):
    script = f"(trap '' TERM; echo ready; exec sleep {unique(account)}) & wait"
    caller = broker.start("p", script, flags=[*BOX, *TIMEOUT])
    assert caller.wait(PATIENCE) == 124
    wait_for(lambda: not sleepers(account), "its end")


def test_a_background_process_outlives_commands_and_timeouts_until_stop(broker, account):
    pid = broker.sh("p", f"sleep {unique(account)} >/dev/null 2>&1 & echo $!", flags=BOX).ok()
    broker.run("p", "sleep", "600", flags=[*BOX, "--timeout", "100ms"]).failed(124)
    broker.sh("p", f"kill -0 {pid}", flags=BOX).ok()
    assert len(sleepers(account)) == 1
    broker.ctl("stop", "-p", "p", "box").ok()
    assert sleepers(account) == []


@pytest.mark.parametrize("terminal", [[], ["-t"]], ids=["pipes", "terminal"])
def test_spawnctl_returns_although_a_background_process_holds_the_output(broker, terminal):
    for background in ("sleep 600", "yes ''"):
        result = broker.sh("p", f"trap '' HUP; {background} & sleep 0.05; echo last; exit 3",
                           flags=[*BOX, *terminal])
        assert (result.code, result.out.split()) == (3, ["last"])


def test_the_client_library_in_a_named_sandbox(broker, account, host):
    driver = [host.subjects / "client_driver", broker.socket]
    size = sum(len(f"{n}\n") for n in range(1, 50001))
    assert account.run(*driver, "background").ok() == f"{size} code 3\n{size} code 3"
    broker.ctl("stop", "-p", "p", "box").ok()
    assert account.run(*driver, "named").ok() == (
        "box created=true,false same=true stopped=true UNKNOWN_SANDBOX")


@named_or_not
def test_each_profile_gets_its_own_token_as_it_is_now(places, kind, account, flags):
    broker = places.serve(*(places.profile(name, kind, name) for name in "abc"))

    def token(profile):
        env = broker.environment(profile, flags=flags)
        assert "TOKEN" in env["SPAWND_MANAGED"].split() and env["SPAWND_PROFILE"] == profile
        assert canaries_in(repr(env)) <= {env.get("TOKEN")}
        return env.get("TOKEN")
    assert list(map(token, "abc")) == [places.tokens["a"], places.tokens["b"], None]
    account.write(account.config / "a.env", "")
    assert token("a") is None
    assert len(broker.audit("sandbox_start")) == (3 if flags else 0)


def test_describe_started_list_and_the_audit_log_name_one_place(broker, places, kind, account):
    expected = {"type": kind, "target": places.target(kind)}
    described = broker.report("describe", "p")
    assert described["backend"] == expected
    assert "No stale state" in described["guarantees"]
    for name in ("Nothing left", "Safe workspace"):
        assert (name in described["guarantees"]) == (kind != "ssh")
    assert described["network"]["mode"] == ("host" if kind == "ssh" else "none")
    assert expected["target"] in broker.ctl("profiles").ok()
    wire = Wire(account, broker.socket)
    spawn = wire.spawn(wire.open_channel(), "sh", "-c", f"{WHERE}; exec sleep 600", profile="p",
                       sandbox="box")
    assert spawn.reader().expect(".*\n")[0] == f"{kind}\n"
    assert (spawn.started.backend.type, spawn.started.backend.target) == tuple(expected.values())
    listed = broker.report("ps")
    assert [entry["backend"] for entry in listed["spawns"] + listed["sandboxes"]] == [expected] * 2
    for record in broker.audit("spawn") + broker.audit("sandbox_start"):
        assert (record["backend"], record.get("target", "")) == tuple(expected.values())


def test_one_name_runs_each_profile_where_it_should(places, account):
    profiles = [places.profile(kind, kind, file) for kind, file in zip(KINDS, "abc")]
    broker = places.serve(*profiles)
    expected = [f"{kind}\n{places.tokens.get(file, '')}\n" for kind, file in zip(KINDS, "abc")]
    script = f"{WHERE}; echo $TOKEN"
    assert [broker.sh(kind, script, flags=BOX).out for kind in KINDS * 2] == expected * 2
    callers = [account.start(*broker.run_argv(kind, "sh", "-c", script, flags=["--sandbox", "new"]))
               for kind in KINDS * 4]
    assert [caller.output.rest() for caller in callers] == expected * 4
    assert len(broker.audit("sandbox_start")) == 6


def test_changing_the_backend_replaces_the_sandbox_and_says_why(places, account):
    policies = {kind: places.profile("p", kind) for kind in KINDS}
    broker = places.serve(policies["ssh"])
    assert broker.sh("p", WHERE, flags=BOX).ok() == "ssh"
    for old, new in zip(KINDS, (*KINDS[1:], "ssh")):
        account.write_policy(policies[new])
        broker.ctl("reload").ok()
        result = broker.sh("p", WHERE, flags=BOX)
        before, after = broker.audit("sandbox_start")[-2:]
        assert (result.ok(), after["replaces"]) == (new, before["sandbox_id"])
        assert f"backend changed from {old}" in after["message"] and after["message"] in result.err
    wait_for(lambda: len(broker.audit("sandbox_end")) == 3, "the old sandboxes' ends")
    assert {record["cause"] for record in broker.audit("sandbox_end")} == {"replaced"}
    wait_for(lambda: not places.engine.containers(), "the container's removal")


def test_no_command_line_and_none_of_the_engines_files_holds_a_token(places, account):
    broker = places.serve(*(places.profile(kind, kind) for kind in KINDS))
    token, control = places.tokens["a"], places.tokens["b"]
    seen = set()

    def search_command_lines():
        for pid in filter(str.isdigit, os.listdir("/proc")):
            seen.update(canaries_in(" ".join(processes.command_line(pid))))

    def search_engine():
        paths = [path for path in places.engine.state_dirs if pathlib.Path(path).exists()]
        grep = ["grep", "-rhoasF", "-D", "skip", "-e", token, "-e", control, *paths]
        return set(subprocess.run(grep, stdout=subprocess.PIPE, text=True).stdout.split())
    callers = [account.start(*broker.run_argv(kind, "sh", "-c", "echo $TOKEN; read x", flags=flags))
               for kind in KINDS for flags in ([], BOX, [*BOX, "-t"])]
    # Searching while they start sees the short-lived programs too.
    wait_for(lambda: search_command_lines() or all(readable(c.stdout, 0) for c in callers), "all")
    for caller in callers:
        caller.output.expect(token)
    search_command_lines()
    assert token not in seen and search_engine() == set()

    account.start("sh", "-c", "echo ready; read x", control).output.expect("ready")
    places.engine("create", "--network=none", "-e", f"TOKEN={control}", Engine.image, "true").ok()
    search_command_lines()
    assert control in seen and search_engine() == {control}


def test_a_key_that_the_backend_cannot_enforce_is_refused_and_found_by_the_check(places, account):
    broker = places.serve(places.profile("p", "ssh") + 'extends = "plain"\n')
    broker.assert_refuses("p", "CANNOT_ENFORCE", "workspace.roots", "ssh")
    policy = account.config / "policy.toml"
    line = policy.read_text().splitlines().index('workspace.roots = ["~/src"]') + 1
    result = account.run("spawnctl", "policy", "check")
    assert result.code == 1 and f'{policy}:{line}:1\n  profile "p" sets' in result.out


def test_doctor_logs_in_to_another_machine_only_when_asked(places):
    broker = places.serve(places.profile("p", "ssh"))
    assert "p: not tried" in broker.ctl("doctor").out
    assert [record["profile"] for record in broker.audit("spawn")] == ["plain"]
    assert f"ran `true` on ssh {places.remote.target}" in broker.ctl("doctor", "-p", "p").out
