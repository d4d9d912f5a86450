"""Detached spawns, Attach and Watch, as a stock gRPC client meets them."""

import dataclasses
import functools
import os
import signal
import subprocess

import grpc
import pytest
from spawnd.v1.broker_pb2 import Command, ExecRequest, Exited, SpawnRequest, Stdio

from harness import processes
from harness.broker import PLAIN
from harness.detached import (FOLLOW, INPUT, LOGS, WAIT, Attach, detach, detach_by_spawn, finished,
                              stream, watch)
from harness.engine import Engine
from harness.host import AGENTS, ANA
from harness.inside import INNER_SOCKET
from harness.once import all_as_user  # noqa: F401
from harness.remote import Remote
from harness.waiting import PATIENCE, readable, wait_for
from harness.wire import Wire, refusal
from test_service import activate  # noqa: F401

KEPT = 4 << 20
SLEEPER = "echo ready; exec sleep infinity"
AGENT = '[profiles.agent]\nextends = "plain"\nmay_spawn = ["*"]\n'
TERMINAL = {"terminal": {"rows": 24, "columns": 80}}
SCREEN = {"rows": 24, "columns": 80}
# Without a large window, in which the client's library would take output that nobody reads.
SMALL_WINDOW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 16 << 10)]


@functools.cache
def numbers(count):
    """What `seq COUNT` prints."""
    return "".join(f"{number}\n" for number in range(1, count + 1)).encode()


def ids(spawns):
    return [info.spawn_id for info in spawns]


def kind(event):
    return event.WhichOneof("event")


def attach_refusal(wire, cleanup, spawn_id, mode):
    """The reason, or None if it is let in."""
    try:
        Attach(wire, cleanup, spawn_id, mode=mode)
    except grpc.RpcError as error:
        return dict(error.trailing_metadata())["spawnd-reason"]
    return None


@pytest.fixture
def wire(account, broker):
    return Wire(account, broker.socket)


@pytest.fixture
def attach(wire, cleanup):
    return functools.partial(Attach, wire, cleanup)


@pytest.mark.parametrize("backend", ["local", "ssh", "container"])
def test_it_outlives_its_caller_on_each_backend(account, serve, cleanup, backend):
    table, env, shared = '{ type = "local" }', None, {}
    if backend == "ssh":
        table = Remote(account).backend
    elif backend == "container":
        engine = Engine(account)
        table, env, shared = engine.backend, engine.env, {"sandbox": "box"}
    wire = Wire(account, serve(f"[profiles.p]\nbackend = {table}\n", env=env).socket)
    piped = detach(wire, "echo one; echo two >&2; cat; exit 3", "p", **shared)
    script = "trap 'stty size' WINCH; echo ready; while :; do sleep 0.05; done"
    typed = detach(wire, script, "p", stdio=TERMINAL, **shared)
    wire.reconnect()

    first = Attach(wire, cleanup, piped)
    assert first.started.backend.type == backend and not first.started.terminal
    first.send(stdin=b"three\n")
    first.expect(b"three\n").call.cancel()
    second = Attach(wire, cleanup, piped)
    second.send(stdin=b"four\n")
    second.send(close_stdin=True)
    second.rest()
    assert (second.stdout, second.stderr) == (b"one\nthree\nfour\n", b"two\n")
    assert second.exited.exit_code == 3

    Attach(wire, cleanup, typed).expect(b"ready").leave()
    screen = Attach(wire, cleanup, typed, screen={"rows": 40, "columns": 100})
    assert screen.started.terminal
    screen.expect(b"ready\r\n40 100").send(signal={"signal": signal.SIGTERM})
    assert screen.rest().exited.signal == signal.SIGTERM


def test_it_survives_its_callers_death(broker, account, wire, attach):
    command = Command(profile="plain", argv=["sh", "-c", "read line; echo $line"], detach=True)
    caller = account.start("python3", "-c", """if True:
        import grpc, signal, sys
        stub = grpc.insecure_channel("unix:" + sys.argv[1]).stream_stream("/spawnd.v1.Broker/Exec")
        list(stub(iter([bytes.fromhex(sys.argv[2])])))
        print("ready", flush=True)
        signal.pause()""", str(broker.socket), ExecRequest(start=command).SerializeToString().hex())
    caller.output.expect("ready")
    caller.kill()
    caller.wait(PATIENCE)
    assert attach_refusal(wire, account.cleanup, broker.last_id(), LOGS) is None
    attached = attach(broker.last_id())
    attached.send(stdin=b"alive\n")
    assert attached.rest().stdout == b"alive\n"


@pytest.mark.long
@pytest.mark.isolated
def test_a_result_outlasts_an_idle_callers_helper(system, cleanup):
    anas, bens = system.serve_both()
    first = set(processes.rpc_helpers(anas.process.pid))
    wire = Wire(system.ana, anas.socket)
    spawn_id = detach(wire, "echo kept; exit 7")
    finished(wire, spawn_id)
    wire.reconnect()
    # Ben comes later and waits for his, so once his helper has gone, ana's would have.
    helper, = wait_for(lambda: set(processes.rpc_helpers(anas.process.pid)) - first, "a spare")
    control = processes.Watch([helper], cleanup)
    other = Wire(system.ben, bens.socket)
    Attach(other, cleanup, detach(other, "true"), mode=WAIT).rest()
    other.reconnect()
    control.assert_all_end()
    assert ids(wire.call("List").finished) == [spawn_id]
    attached = Attach(wire, cleanup, spawn_id).rest()
    assert (attached.stdout, attached.exited.exit_code) == (b"kept\n", 7)


def test_it_keeps_a_broker_from_its_idle_exit(account, activate):  # noqa: F811
    account.write_policy(PLAIN)
    caller = account.start("spawnctl", "run", "--detach", "-p", "plain", "--", "sleep", "infinity")
    assert readable(activate.listener)
    broker = activate("--idle-exit 10ms")
    spawn_id = caller.output.rest().strip()
    # Running, and then finished.
    for _ in range(2):
        with pytest.raises(subprocess.TimeoutExpired):
            broker.process.wait(0.5)
        broker.ctl("kill", spawn_id)
    assert broker.ctl("wait", spawn_id).code == 128 + signal.SIGTERM
    assert broker.process.wait(PATIENCE) == 0


def test_a_private_broker_refuses_it_except_from_a_worker(account):
    policy, path = account.write_policy(AGENT + PLAIN), account.runtime / "private.sock"
    # As a client library starts one, but on the connection that comes to `path`.
    private = account.start("python3", "-c", """if True:
        import os, socket, sys
        listener = socket.create_server(sys.argv[1], family=socket.AF_UNIX)
        print("ready", flush=True)
        ends = listener.accept()[0], *socket.socketpair()
        for number, end in zip((3, 4), ends):
            os.dup2(end.fileno(), number)
        os.execvp("spawnd", ["spawnd", "--private", "--policy", sys.argv[2]])""", path, policy)
    private.output.expect("ready")
    wire = Wire(account, path)
    _, reason, message = refusal(lambda: detach(wire, "true"))
    assert reason == "INVALID_REQUEST" and "spawnd.socket" in message
    script = "spawnctl wait $(spawnctl run --detach --no-workspace -p plain -- sh -c 'exit 6')"
    command = Command(profile="agent", argv=["sh", "-c", script])
    *_, last = stream(wire, "Exec", [ExecRequest(start=command)])
    assert last.exited.exit_code == 6
    private.stdin.close()
    assert private.wait(PATIENCE) == 0


def test_spawn_needs_no_channel_and_its_input_is_null(wire, attach):
    attached = attach(detach_by_spawn(wire, "sh", "-c", "cat; echo ended"))
    attached.send(stdin=b"dropped")
    assert attached.rest().stdout == b"ended\n"


def test_it_is_listed_until_it_is_waited_for(wire, attach, tokens):
    spawn_id = detach(wire, f"read line; echo {tokens['a']}; exit 4", "a", labels={"job": "1"})
    plain = wire.spawn(wire.open_channel(), "sleep", "infinity").started.spawn_id
    running, other = wire.call("List").spawns
    assert (running.spawn_id, running.detached, other.detached) == (spawn_id, True, False)
    assert attach(spawn_id, mode=LOGS).rest().exited is None
    attach(spawn_id, mode=INPUT).send(close_stdin=True)

    info = finished(wire, spawn_id)
    assert info.exited.exit_code == 4 and tokens["a"] not in str(info)
    info.ClearField("exited")
    assert info == running and ids(wire.call("List").spawns) == [plain]
    for mode in (LOGS, FOLLOW, INPUT):
        assert attach(spawn_id, mode=mode).rest().exited.exit_code == 4
    waited = attach(spawn_id, mode=WAIT).rest()
    assert (waited.stdout, waited.exited.exit_code) == (b"", 4)
    assert not wire.call("List").finished
    assert refusal(lambda: attach(spawn_id))[:2] == ("NOT_FOUND", "UNKNOWN_SPAWN")
    assert "without --detach" in refusal(lambda: attach(plain))[2]


def test_all_who_wait_get_the_exit(wire, attach):
    spawn_id = detach(wire, SLEEPER)
    calls = [attach(spawn_id, mode=mode) for mode in (0, WAIT, WAIT, FOLLOW)]
    wire.call("Signal", spawn_id=spawn_id, signal=signal.SIGTERM)
    assert [call.rest().exited.signal for call in calls] == [signal.SIGTERM] * 4


def test_the_last_4_mib_are_kept_and_the_rest_is_counted(wire, attach):
    whole = numbers(1_500_000)
    spawn_id = detach(wire, "seq 1500000")
    finished(wire, spawn_id)
    logs = attach(spawn_id, mode=LOGS).rest()
    assert (logs.dropped, logs.stdout == whole[-KEPT:]) == (len(whole) - KEPT, True)
    later = attach(spawn_id, mode=LOGS, offset=len(whole) - 8).rest()
    assert (later.dropped, later.stdout) == (0, b"1500000\n")
    assert attach(spawn_id, mode=LOGS, offset=1 << 63).rest().stdout == b""


def test_the_two_outputs_stay_apart(wire, attach):
    script = "import os\nfor n in range(1, 30001): os.write(1, b'%d\\n' % n); os.write(2, b'e')"
    spawn_id = detach_by_spawn(wire, "python3", "-c", script)
    finished(wire, spawn_id)
    logs = attach(spawn_id, mode=LOGS).rest()
    assert (logs.stdout == numbers(30000), logs.stderr == b"e" * 30000) == (True, True)


def test_an_attached_reader_loses_nothing(wire, attach, account):
    wire.reconnect(SMALL_WINDOW)
    attached = attach(detach(wire, "read line; seq 3000000"))
    attached.send(stdin=b"\n")
    # The control: in this time, a worker that is only followed writes it all.
    followed = attach(detach(wire, "read line; seq 3000000"), mode=FOLLOW)
    attach(followed.started.spawn_id, mode=INPUT).send(stdin=b"\n")
    finished(wire, followed.started.spawn_id)
    assert (attached.rest().dropped, attached.stdout == numbers(3_000_000)) == (0, True)
    assert followed.rest().dropped > 0 and followed.offset == attached.offset


@pytest.mark.long
def test_a_stalled_reader_holds_up_the_worker_only_for_a_while(wire, attach):
    wire.reconnect(SMALL_WINDOW)
    spawn_id = detach(wire, "read line; seq 3000000")
    stalled = attach(spawn_id)
    stalled.send(stdin=b"\n")
    assert finished(wire, spawn_id).exited.exit_code == 0
    assert stalled.rest().stdout.endswith(numbers(3_000_000)[-KEPT:])
    assert stalled.dropped + len(stalled.stdout) == len(numbers(3_000_000))


@pytest.mark.memory
def test_one_callers_kept_output_is_bounded(broker, wire, attach):
    helper, = processes.rpc_helpers(broker.process.pid)
    small = detach(wire, "echo small")
    large = [detach(wire, f"head -c {KEPT} /dev/zero", sandbox="box") for _ in range(90)]
    wait_for(lambda: len(wire.call("List").finished) == 91, "all to end")
    assert processes.status(helper, "VmHWM") < 300 << 10
    assert attach(small, mode=LOGS).rest().stdout == b"small\n"
    first, last = (attach(spawn_id, mode=LOGS).rest() for spawn_id in (large[0], large[-1]))
    assert first.offset == last.offset == KEPT
    assert 0 < first.dropped < KEPT // 2 and last.dropped < KEPT // 2


@pytest.mark.memory
def test_a_burst_of_unread_logs_is_bounded(broker, wire, cleanup):
    helper, = processes.rpc_helpers(broker.process.pid)
    wire.reconnect(SMALL_WINDOW)
    spawn_id = detach(wire, f"head -c {KEPT} /dev/zero")
    finished(wire, spawn_id)
    request = ExecRequest(attach={"spawn_id": spawn_id, "mode": LOGS})
    # So that the broker answers them all at once.
    broker.process.send_signal(signal.SIGSTOP)
    cleanup.callback(broker.process.send_signal, signal.SIGCONT)
    calls = [stream(wire, "Attach", [request]) for _ in range(400)]
    for call in calls:
        cleanup.callback(call.cancel)
    broker.process.send_signal(signal.SIGCONT)
    for call in calls:
        call.initial_metadata()
    assert 400 << 10 < processes.status(helper, "VmHWM") < 768 << 10
    assert ids(wire.call("List").finished) == [spawn_id]


@pytest.mark.long
def test_past_1024_results_the_oldest_is_forgotten(wire):
    started = [detach_by_spawn(wire, "true", sandbox="box")]
    finished(wire, started[0])
    started += [detach_by_spawn(wire, "true", sandbox="box") for _ in range(1024)]
    wait_for(lambda: set(ids(wire.call("List").finished)) == set(started[1:]), "all but the first")


def test_a_second_attach_takes_over(wire, attach):
    spawn_id = detach(wire, "echo ready; cat")
    first, follower = attach(spawn_id).expect(b"ready"), attach(spawn_id, mode=FOLLOW)
    second = attach(spawn_id)
    assert refusal(first.rest)[:2] == ("ABORTED", "TAKEN_OVER")
    second.send(stdin=b"typed")
    for call in (second, follower):
        call.expect(b"ready\ntyped")


def test_input_arrives_whole_and_stays_open(wire, attach):
    data = os.urandom(1 << 20)
    spawn_id = detach(wire, "sleep 0.2; cat")
    leaving = attach(spawn_id)
    leaving.send(stdin=data)
    leaving.leave()
    closing = attach(spawn_id, mode=INPUT)
    closing.send(stdin=data)
    closing.close()
    assert closing.rest().exited is None
    listening = attach(spawn_id)
    listening.close()
    last = attach(spawn_id, mode=INPUT)
    last.send(stdin=b"end")
    last.send(close_stdin=True)
    assert listening.rest().stdout == data + data + b"end"


def test_a_terminal_takes_input_after_an_end_of_file(wire, attach):
    spawn_id = detach(wire, "cat; echo again; read line; exit $line", stdio=TERMINAL)
    first = attach(spawn_id)
    first.send(close_stdin=True)
    first.expect(b"again").leave()
    second = attach(spawn_id)
    second.send(stdin=b"9\n")
    assert second.rest().exited.exit_code == 9


def test_events_are_kept_in_their_place(serve, account, cleanup):
    wire = Wire(account, serve('[profiles.p]\nnetwork.mode = "proxy"\n').socket)
    # The proxy refuses these without looking them up.
    script = """echo first; read go; curl -s 'http://host[1-400].invalid' >/dev/null
        echo half; read go; echo last; read go; sleep 9 &"""
    events = watch(wire, cleanup)
    next(events)
    spawn_id = detach(wire, script, "p")
    # Output and events reach spawnd-rpc by different ways, so each step waits until it has both.
    attached = Attach(wire, cleanup, spawn_id)
    for word in (b"first\n", b"half\n", b"last\n"):
        attached.expect(word)
        wire.call("List")  # The broker's answer comes behind its events.
        attached.send(stdin=b"\n")
    finished(wire, spawn_id)
    assert "denied" in [kind(next(events)) for _ in range(2)]
    logs = Attach(wire, cleanup, spawn_id, mode=LOGS).expect(b"first")
    assert not logs.events
    *denied, notice = logs.rest().events
    assert {event.capability for event in denied} == {"network"}
    assert sum(event.ByteSize() for event in denied) <= 32 << 10
    assert notice.reason == "LEFTOVER_ENDED"
    assert Attach(wire, cleanup, spawn_id, mode=LOGS, offset=16).rest().events == [notice]
    assert Attach(wire, cleanup, spawn_id, mode=WAIT).rest().events == logs.events


def picture(wire, attach, written):
    """What a new screen is sent after a program has written these bytes."""
    script = ("import sys, tty; tty.setraw(0); out = sys.stdout.buffer;"
              f"out.write({written!r}); out.flush(); input()")
    spawn_id = detach_by_spawn(wire, "python3", "-c", script, stdio=TERMINAL)
    attach(spawn_id, mode=FOLLOW).expect(written)
    attached = attach(spawn_id, screen=SCREEN)
    attached.leave()
    assert attached.offset == len(written)
    return bytes(attached.stdout)


def test_a_screen_gets_the_modes_and_the_tail_but_no_query(wire, attach):
    queries = (b"\x1b[6n\x1b[c\x1b[>c\x1b[?u\x1b[>q\x1b[18t\x1b[?2004$p\x1b]11;?\a"
               b"\x1b]52;c;?\x1b\\\x1bP+q544e\x1b\\\x1b_Ga=q\x1b\\\x1bZ\x05\xc2\x9a\a")
    text = "\x1b[1;38:5:2mgrün ě\x1b[m\r\n$ ".encode()
    for written, expected in (
        (queries + text + queries, text),
        (b"old\x1b[H\x1b[2Jnew", b"\x1b[H\x1b[2Jnew"),
        (b"\x1b[?2004h$ ", b"\x1b[?2004h$ "),
        (b"$ vi\x1b[?1049h\x1b[?1;1000;1002;1006h\x1b=\x1b[?25l"
         b"\x1b[>4;2m\x1b[6 q\x1b[>1u\x1b[=4;2ux",
         b"\x1b[?1h\x1b[?1002h\x1b[?1006h\x1b[?25l\x1b=\x1b[6 q\x1b[>4;2m$ vi"
         b"\x1b[?1049h\x1b[H\x1b[2J\x1b[>5u"),
        (b"a\x1b[?1049;1;1003h\x1b=\x1b[>1ufile\x1b[<u\x1b>\x1b[?1049;1;1000lb", b"ab"),
        (b"a\x1b[?1049;2004h\x1bcb", b"b"),
        (b"a\x1b[38;5", b"a\x1b[38;5"),
    ):
        assert picture(wire, attach, written) == expected
    tail = picture(wire, attach, numbers(15000))
    assert numbers(15000).endswith(b"\n" + tail) and 16 << 10 < len(tail) <= 64 << 10


def test_a_program_draws_again_at_the_size_that_it_had(wire, attach):
    # As a curses program does, it ignores a signal that brings no new size.
    script = """if True:
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
        size = os.get_terminal_size()
        print("\\x1b[?1049hready", flush=True)
        while signal.sigwait([signal.SIGWINCH]):
            if size != (size := os.get_terminal_size()):
                print("drawn", size.lines, size.columns, flush=True)"""
    spawn_id = detach_by_spawn(wire, "python3", "-c", script, stdio=TERMINAL)
    attach(spawn_id).expect(b"ready").leave()
    attached = attach(spawn_id, screen=SCREEN)
    attached.send(resize=SCREEN)
    assert b"ready" not in attached.expect(b"drawn 24 80").stdout
    attached.send(resize={"rows": 5, "columns": 6})
    attached.expect(b"drawn 5 6")


def test_limits_timeouts_and_revocation_hold(serve, account, cleanup):
    broker = serve("[profiles.p]\nlimits.concurrent = 1\n")
    wire = Wire(account, broker.socket)
    timed = detach(wire, SLEEPER, "p", timeout={"nanos": 100_000_000})
    assert finished(wire, timed).exited.cause == Exited.CAUSE_TIMEOUT
    revoked = detach(wire, SLEEPER, "p")
    assert refusal(lambda: detach(wire, "true", "p"))[1] == "LIMIT_EXCEEDED"
    account.write_policy("[profiles.other]\n")
    assert ids(wire.call("Reload", stop_revoked=True).stopped) == [revoked]
    assert Attach(wire, cleanup, revoked).rest().exited.cause == Exited.CAUSE_REVOKED


def test_a_stopping_broker_tells_whoever_is_attached(broker, wire, attach):
    attached = attach(detach(wire, SLEEPER)).expect(b"ready")
    broker.stop()
    assert attached.rest().exited.cause == Exited.CAUSE_SHUTDOWN


def test_it_ends_with_its_helper(broker, wire, attach, cleanup):
    helper, = processes.rpc_helpers(broker.process.pid)
    attach(detach(wire, "setsid sleep infinity & " + SLEEPER)).expect(b"ready")
    pids = processes.wait_until_running(broker.process.pid, "sleep", 2)
    sleepers = processes.Watch(pids, cleanup)
    os.kill(helper, signal.SIGKILL)
    sleepers.assert_all_end()
    wait_for(lambda: broker.audit("exit"), "the record of its end")
    assert broker.spawn_ids() == []


def assert_out_of_reach(wire, cleanup, spawn_id):
    for mode in (0, LOGS, FOLLOW, WAIT, INPUT):
        assert attach_refusal(wire, cleanup, spawn_id, mode) == "UNKNOWN_SPAWN"


def assert_own_alone(own, other, cleanup):
    """`other` neither sees nor reaches what `own` detaches, which `own` does."""
    watches = [watch(wire, cleanup) for wire in (own, other)]
    assert [kind(next(events)) for events in watches] == ["current"] * 2
    running, ended = detach(own, SLEEPER), detach(own, "true")
    finished(own, ended)
    listed = other.call("List")
    assert ids([*listed.spawns, *listed.finished]) == []
    for spawn_id in (running, ended):
        assert_out_of_reach(other, cleanup, spawn_id)
        Attach(own, cleanup, spawn_id, mode=LOGS).rest()
    others = detach(other, "true")
    assert [next(events).spawn_id for events in watches] == [running, others]
    return running


@pytest.mark.isolated
def test_it_is_its_callers_alone(system, cleanup):
    socket = system.serve().socket
    ana, ben, root = (Wire(who, socket) for who in (system.ana, system.ben, system.owner))
    running = assert_own_alone(ana, ben, cleanup)
    assert running in ids(info for info in root.call("List", all=True).spawns if info.detached)
    assert_out_of_reach(root, cleanup, running)


def test_a_worker_reaches_only_its_own_and_they_end_with_it(serve, account, cleanup):
    broker = serve(AGENT)
    agent = broker.enter("agent")
    outside, inside = Wire(account, broker.socket), Wire(account, INNER_SOCKET, agent)
    running = assert_own_alone(outside, inside, cleanup)
    child = detach(inside, "exec tail -f /dev/null")
    assert_out_of_reach(outside, cleanup, child)
    tail = processes.Watch(processes.wait_until_running(broker.process.pid, "tail"), cleanup)
    agent.account.process.kill()
    tail.assert_all_end()
    wait_for(lambda: broker.spawn_ids() == [running], "the worker's end")


@pytest.mark.isolated
def test_a_new_login_reaches_it_and_gains_no_group(system, account_of, cleanup):
    socket = system.serve().socket
    plain = Wire(system.ana, socket)
    member = Wire(account_of(dataclasses.replace(ANA, groups=(AGENTS,))), socket)
    without, within = detach(plain, "id -G; cat"), detach(member, "id -G; cat")

    attached = Attach(member, cleanup, without)
    attached.send(stdin=b"typed")
    control = Attach(member, cleanup, within).expect(b"\n")
    assert len(attached.expect(b"typed").stdout.splitlines()[0].split()) == 1
    assert len(control.stdout.split()) == 2
    # To type into that one would be to use its group.
    for mode in (0, INPUT):
        assert attach_refusal(plain, cleanup, within, mode) == "CALLER_NOT_ALLOWED"
    assert Attach(plain, cleanup, within, mode=LOGS).rest().stdout == control.stdout
    plain.call("Signal", spawn_id=within, signal=signal.SIGKILL)
    assert Attach(plain, cleanup, within, mode=WAIT).rest().exited.signal == signal.SIGKILL


def test_bad_requests_are_refused_and_harm_no_worker(broker, wire, attach, cleanup):
    def invalid(action, words):
        _, reason, message = refusal(action)
        assert reason == "INVALID_REQUEST" and words in message, message

    spawn_id = detach(wire, "cat")
    for requests in ([], [ExecRequest(stdin=b"x")], [ExecRequest(start={"profile": "plain"})]):
        invalid(lambda: list(stream(wire, "Attach", requests)), "first message")
    invalid(lambda: attach(spawn_id, mode=99), "mode 99")
    invalid(lambda: attach(spawn_id, mode=LOGS, screen=SCREEN), "first mode")
    for mode, request, words in ((0, {"resize": SCREEN}, "terminal"), (0, {}, "send only"),
                                 (0, {"signal": {"signal": 99}}, "not a signal"),
                                 (FOLLOW, {"stdin": b"x"}, "no input")):
        attached = attach(spawn_id, mode=mode)
        attached.send(**request)
        invalid(attached.rest, words)
    typed = detach(wire, "cat", stdio=TERMINAL)
    invalid(lambda: attach(typed, screen={"rows": 0, "columns": 80}), "rows")
    invalid(lambda: detach_by_spawn(wire, "true", stdio=Stdio(extra_fds=[3])), "extra_fds")
    request = SpawnRequest(command={"profile": "plain", "argv": ["true"], "detach": True})
    invalid(lambda: list(wire.spawn_bytes(request.SerializeToString() + b"\x78\x01")), "field 15")
    invalid(lambda: next(watch(wire, cleanup, b"\x78\x01")), "field 15")
    assert refusal(lambda: detach_by_spawn(wire, "missing"))[1] == "COMMAND_NOT_FOUND"
    listed = wire.call("List")
    assert (ids(listed.spawns), ids(listed.finished)) == ([spawn_id, typed], [])


def test_watch_tells_of_every_kind_of_spawn(broker, wire, cleanup):
    before, ended = detach(wire, SLEEPER), detach(wire, "true")
    finished(wire, ended)
    events = watch(wire, cleanup)
    current = next(events).current
    assert (ids(current.spawns), ids(current.finished)) == ([before], [ended])

    # Another program's, whose call is cancelled.
    caller = broker.start("plain", flags=["--label", "job=7"])
    started = next(events)
    assert started.spawn_id == started.started.spawn_id == broker.last_id()
    assert dict(started.labels) == {"job": "7"} and started.time.seconds > 0
    caller.kill()
    exited = next(events)
    assert (exited.spawn_id, exited.exited.cause) == (started.spawn_id, Exited.CAUSE_CANCELLED)

    refusal(lambda: detach(wire, "true", "unknown"))
    spawn_id = detach(wire, "sleep 9 & echo unseen; exit 2")
    told = [next(events) for _ in range(3)]
    assert [(kind(event), event.spawn_id) for event in told] == [
        (name, spawn_id) for name in ("started", "notice", "exited")]
    assert told[2].exited.exit_code == 2


def test_a_watch_that_begins_among_spawns_is_told_of_each_once(wire, cleanup):
    request = ExecRequest(start={"profile": "plain", "argv": ["cat"], "detach": True})
    pairs = [(stream(wire, "Exec", [request]), watch(wire, cleanup)) for _ in range(20)]
    started = sorted(event.started.spawn_id for call, _ in pairs for event in call)
    for _, events in pairs:
        told = ids(next(events).current.spawns)
        told += [next(events).started.spawn_id for _ in range(20 - len(told))]
        assert sorted(told) == started


def test_a_slow_watcher_gets_a_new_list_for_what_it_missed(wire, cleanup):
    wire.reconnect(SMALL_WINDOW)
    events = watch(wire, cleanup)
    next(events)
    labels = {str(number): "x" * 1000 for number in range(64)}
    started = {detach(wire, SLEEPER, labels=labels, sandbox="box") for _ in range(20)}
    told = 0
    while kind(event := next(events)) == "started":
        told += 1
    assert 0 < told < 20 and set(ids(event.current.spawns)) == started
    last = detach(wire, "true")
    assert next(events).spawn_id == last
