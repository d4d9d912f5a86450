"""spawnctl audit tail --cursor-file loses and repeats nothing, and a group can read the log."""

import concurrent.futures
import dataclasses
import fcntl
import json
import os
import re
import shutil
import signal
import socket
import subprocess

import pytest

from harness.broker import Broker
from harness.host import AGENTS, BEN
from harness.logs import compact, write_log
from harness.once import all_as_user  # noqa: F401
from harness.waiting import PATIENCE, Reader, readable, wait_for


def tail(account, *flags):
    return ["spawnctl", "audit", "tail", "--json", "--cursor-file", account.home / "cursor", *flags]


def numbers(text):
    return [json.loads(line)["seq"] for line in text.splitlines()]


def ship(account, *flags):
    return numbers(account.run(*tail(account, *flags)).ok())


def write_days(account, days, directory=None, count=3, **fields):
    """A longer log begins as a shorter one did."""
    day = [("12:00:00", compact(event="x", **fields))] * count
    return write_log(account, directory or account.state / "audit",
                     [(f"2026-01-{1 + number:02}", day) for number in range(days)])


def test_a_shipper_that_restarts_gets_each_record_once(serve, account):
    broker = serve(argv=["spawnd", "--audit-max-size", "800K"])
    out = account.write("out", "")
    with concurrent.futures.ThreadPoolExecutor(1) as pool, out.open("a") as file:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP) * 2:
            broker.run("plain", "true", "x" * 30_000).ok()
            size = out.stat().st_size
            shipper = account.start("env", "--default-signal", *tail(account, "--follow"),
                                    stdout=file)
            busy = pool.submit(lambda: broker.run("plain", "true", "x" * 30_000).ok())
            wait_for(lambda: out.stat().st_size > size, "a record")
            shipper.send_signal(number)
            assert shipper.wait(PATIENCE) == -number
            busy.result()
    broker.stop()
    shipped = out.read_text() + account.run(*tail(account)).out
    assert list(map(json.loads, shipped.splitlines())) == broker.audit()
    assert len(list(broker.state.glob("audit/*.jsonl"))) > 2 and ship(account) == []


def test_a_pipes_reader_may_finish_after_a_signal(account):
    write_days(account, 1, count=2000)
    shipper = account.start(*tail(account, "--follow"), stderr=subprocess.PIPE)
    assert readable(shipper.stdout)
    shipper.terminate()
    out, complaint = shipper.communicate(timeout=PATIENCE)
    first, rest = numbers(out), ship(account)
    assert sorted(set(first + rest)) == list(range(1, 2001))
    # It waits for 2 s, which a busy machine may overrun.
    assert len(first + rest) == 2000 or b"has not taken all" in complaint


def test_kills_lose_nothing_and_half_a_line_spoils_no_other(account):
    write_days(account, 4, count=2000)
    out = account.write("out", '{"v":1,"se')
    with out.open("a") as file:
        for _ in range(4):
            size = out.stat().st_size
            shipper = account.start(*tail(account), stdout=file)
            wait_for(lambda: out.stat().st_size > size + 50_000 or shipper.poll() is not None,
                     "records")
            shipper.kill()
            shipper.wait(PATIENCE)
        assert account.start(*tail(account), stdout=file).wait(PATIENCE) == 0
    shipped = numbers("\n".join(re.findall(r'^.*"hash":"\w{64}"}$', out.read_text(), re.M)))
    assert list(dict.fromkeys(shipped)) == list(range(1, 8001))
    assert len(shipped) < 8000 + 4 * 200  # A batch for each kill.


def test_what_is_left_unread_in_a_socket_comes_again(account):
    write_days(account, 2)
    for reads in (False, True):
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                shipper = account.start(*tail(account), stdout=theirs)
            assert readable(ours)
            if reads:
                assert numbers(Reader(ours.fileno()).rest()) == [1, 2, 3, 4, 5, 6]
        assert shipper.wait(PATIENCE) == (0 if reads else 2)
    assert ship(account) == []


def test_a_cursor_is_on_disk_before_it_has_its_name(account):
    write_days(account, 1)
    trace = account.home / "trace"
    account.run("strace", "-y", "-e", "trace=fsync,/rename", "-o", trace, *tail(account)).ok()
    steps = re.findall(r"^fsync\(\d+<(.*)>|^rename", trace.read_text(), re.M)
    assert steps == [f"{account.home}/cursor.draft", "", str(account.home)] * 2


def test_a_follower_goes_on_through_rotation_pruning_and_a_torn_line(serve, account):
    options = {"argv": ["spawnd", "--audit-max-size", "64K"]}
    broker = serve(**options)
    shipper = account.start(*tail(account, "--follow"))
    shipped = []
    for turn in range(12):
        broker.run("plain", "true", "x" * 9000).ok()
        # Pruning may be under way, so the log cannot be listed.
        while (record := json.loads(shipper.output.expect("^.*\n")[0]))["event"] != "exit":
            shipped.append(record)
        shipped.append(record)
        if turn == 0:
            broker.kill()
            with max(broker.state.glob("audit/*.jsonl")).open("a") as last:
                last.write('{"v":1,')
            broker = serve(**options)
    wait_for(lambda: not list(broker.state.glob("audit/000000000001-*")), "pruning")
    broker.stop()
    assert [one["seq"] for one in shipped] == list(range(1, len(shipped) + 1))
    assert "torn" in [one["event"] for one in shipped]


@pytest.mark.parametrize("ending", ["closed", "killed", "stalled"])
def test_what_is_left_unread_in_the_pipe_comes_again(account, ending):
    first, = write_days(account, 1, count=2000)
    shipper = account.start(*tail(account, "--follow"))
    wanted = sum(map(len, first.read_text().splitlines(keepends=True)[:500])) + 20
    while wanted:
        assert readable(shipper.stdout)
        wanted -= len(os.read(shipper.stdout.fileno(), wanted))
    {"closed": shipper.stdout.close, "killed": shipper.kill, "stalled": shipper.terminate}[ending]()
    assert shipper.wait(PATIENCE) != 0
    rest = ship(account)
    assert rest == list(range(rest[0], 2001))
    assert 300 < rest[0] <= 501 if ending == "killed" else rest[0] == 501


def test_output_that_fails_moves_nothing(account):
    write_days(account, 2)
    command = " ".join(map(str, tail(account)))
    account.sh(command + " >/dev/full").failed(2, "No space")
    account.sh(f"{command} >>out; {command} >>out").ok()
    assert numbers((account.project / "out").read_text()) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("lines, first", [(0, 7), (1, 6), (3, 4), (6, 1), (9, 1)])
def test_a_count_places_only_a_new_cursor(account, lines, first):
    write_days(account, 2)
    account.write("cursor", "")
    assert ship(account, f"-n{lines}") == list(range(first, 7))
    write_days(account, 6)
    assert ship(account, f"-n{lines}") == list(range(7, 19))


@pytest.mark.parametrize("pruned", [1, 2, 3])
def test_pruning_is_told_of_only_if_it_took_unread_records(account, pruned):
    write_days(account, 2)
    ship(account)
    for path in write_days(account, 4)[:pruned]:
        path.unlink()
    if pruned < 3:
        assert ship(account) == [7, 8, 9, 10, 11, 12]
    else:
        result = account.run(*tail(account)).failed(1, "records 7 to 9", "pruned")
        assert numbers(result.out) == [10, 11, 12]
    assert ship(account) == []


@pytest.mark.parametrize("days, count", [(1, 2), (1, 9), (3, 3)])
def test_a_log_that_was_started_afresh_is_read_from_its_start(account, days, count):
    write_days(account, 1 if days == 1 else 4)
    ship(account)
    shutil.rmtree(account.state / "audit")
    write_days(account, days, count=count, host="b")
    result = account.run(*tail(account)).failed(1, "replaced")
    assert numbers(result.out) == list(range(1, days * count + 1))
    assert ship(account) == []


def test_an_unreadable_file_is_not_passed_over_and_damage_is_told_once(account):
    files = write_days(account, 3)
    files[1].chmod(0)
    assert numbers(account.run(*tail(account)).failed(2, files[1]).out) == [1, 2, 3]
    files[1].chmod(0o600)
    files[2].write_text(files[2].read_text() + "damage\n")
    assert numbers(account.run(*tail(account)).failed(1, files[2]).out) == [4, 5, 6, 7, 8, 9]
    assert ship(account) == []


def test_each_collected_log_has_its_own_place(account):
    logs = account.home / "all"
    write_days(account, 2, logs / "a")
    assert len(ship(account, logs)) == 6
    write_days(account, 3, logs / "a")
    write_days(account, 1, logs / "b")
    assert ship(account, logs) == [7, 8, 9, 1, 2, 3]


def test_a_cursor_that_cannot_be_used_prints_nothing(account):
    write_days(account, 1)
    notes = account.write("notes", "mine")
    for path, words in ((notes, "not a cursor"), (account.project, "does not exist yet"),
                        (account.home / "no/cursor", "No such file"), ("", "empty")):
        assert account.run("spawnctl", "audit", "tail", "--cursor-file",
                           path).failed(2, words).out == ""
    assert notes.read_text() == "mine"
    account.start(*tail(account, "--follow")).output.expect("\n")
    assert account.run(*tail(account)).failed(2, "another `audit tail`").out == ""


def test_writers_take_the_lock_that_has_the_name_and_no_other(serve, account):
    broker = serve()
    lock = broker.state / "audit/lock"

    def share():
        account.run("spawnctl", "audit", "readers", str(account.user.gid), "--state-dir",
                    broker.state).ok()
    share()
    broker.assert_serving()
    with lock.open() as old:
        lock.unlink()
        share()
        fcntl.flock(old, fcntl.LOCK_EX)
        lock.chmod(0)
        assert broker.run("plain", "echo", "ran").failed(125, "cannot open its lock").out == ""
        lock.chmod(0o600)
        broker.assert_serving()
    account.run("spawnctl", "audit", "verify").ok()


@pytest.mark.isolated
def test_a_group_reads_a_system_brokers_log_and_nothing_else(system, account_of):
    system.owner.write_token("key", "{}")
    system.write_policy('[profiles.p]\nsecrets.KEY.file = "key"')
    broker = Broker(system.owner, ["sh", "-c", 'umask 077; exec "$@"', "sh", *system.argv,
                                   "--audit-max-size", "800K"])
    broker.state = system.state
    broker = broker.called_by(system.ana, system.socket)
    reader = account_of(dataclasses.replace(BEN, groups=(AGENTS,)))
    there = ["--state-dir", system.state]

    def audit(account, *arguments):
        return account.run("spawnctl", "audit", *arguments, *there)

    def rotate(caller):
        """A second such record would be over that caller's share."""
        before = len(list(system.state.glob("audit/*.jsonl")))
        broker.called_by(caller).run("p", "true", "x" * 110_000, flags=["--no-workspace"]).ok()
        wait_for(lambda: len(list(system.state.glob("audit/*.jsonl"))) > before, "a new file")
    broker.run("p", "true", flags=["--no-workspace"]).ok()
    audit(reader, "tail").failed(2, "audit readers")
    audit(reader, "readers", "agents").failed(2, "sudo")
    audit(system.owner, "readers", "no-such").failed(2, "no group")
    assert '"agents" may read' in audit(system.owner, "readers", "agents").ok()
    system.write_policy('[profiles.p]\nsecrets.NEW.file = "key"')
    broker.called_by(system.owner).ctl("reload").ok()
    # As a reader could.
    directory = os.open(system.state / "audit", os.O_RDONLY)
    reader.cleanup.callback(os.close, directory)
    fcntl.flock(directory, fcntl.LOCK_EX)
    rotate(system.ana)
    broker.run("plain", "true").ok()

    assert ship(reader, *there) == [one["seq"] for one in broker.audit()]
    audit(reader, "verify").ok()
    assert audit(reader, "query", "--secret", "NEW").ok().count(" spawn ") == 2
    audit(system.ben, "tail").failed(2, "Permission denied")
    closed = [path for path in system.state.iterdir() if path.name != "audit"]
    assert system.state / "homes" in closed
    for path in (system.state, system.state / "audit/lock", *closed):
        reader.run("test", "-r", path).failed(1)
    for path in closed:
        reader.run("test", "-x", path).failed(1)
    assert reader.run("find", system.state / "audit", "-writable").ok() == ""

    assert "No group" in audit(system.owner, "readers", "--none").ok()
    rotate(system.ben)
    audit(reader, "tail").failed(2, "Permission denied")
    assert not broker.audit("suppressed")
    assert not [path for path in system.state.glob("audit/**/*") if path.stat().st_mode & 0o77]
