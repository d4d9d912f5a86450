"""A notice reaches the caller through every client."""

import json

import pytest

from harness.once import all_as_user  # noqa: F401
from harness.wire import Wire
from test_exec import call_exec, start
from test_python import both, python

LEAVES_ONE = "sleep 600 & echo out"


def test_spawnctl_prints_one_line_and_the_audit_log_has_it(broker):
    result = broker.sh("plain", LEAVES_ONE)
    assert (result.code, result.out) == (0, "out\n")
    line, = result.err.splitlines()
    assert line.startswith("spawnd: ") and "--sandbox" in line
    record, = map(json.loads, broker.ctl("audit", "query", "--event", "notice", "--json").ok()
                  .splitlines())
    assert (record["reason"], record["spawn_id"]) == ("LEFTOVER_ENDED", broker.last_id())
    shown = broker.ctl("audit", "query", "--event", "notice").ok()
    assert "reason=LEFTOVER_ENDED" in shown
    assert broker.sh("plain", "echo out").err == ""


def test_a_raw_terminal_gets_a_whole_line(broker):
    terminal = broker.start_on_terminal("plain", "sh", "-c", "trap '' HUP; " + LEAVES_ONE)
    assert terminal.expect("spawnd: [^\r\n]*(\r*\n)")[1] == "\r\n"


def test_exec_has_it_before_the_exit(broker, account):
    events = list(call_exec(Wire(account, broker.socket), iter([start("sh", "-c", LEAVES_ONE)])))
    assert [e.notice.reason for e in events if e.HasField("notice")] == ["LEFTOVER_ENDED"]
    assert events[-1].HasField("exited")


def test_the_cpp_client_keeps_it_and_calls_back(broker, account, host):
    assert account.run(host.subjects / "client_driver", broker.socket, "notices").ok() == (
        "run=LEFTOVER_ENDED callback=LEFTOVER_ENDED worker=LEFTOVER_ENDED")


@both
def test_python_lists_it_and_logs_it_unless_there_is_a_callback(broker, account, twin):
    result = python(account, f"""
        heard = []
        for options in ({{}}, {{"on_notice": heard.append}}):
            result = run({LEAVES_ONE!r}, shell=True, capture_output=True, **options)
            assert [notice.reason for notice in result.notices] == ["LEFTOVER_ENDED"]
        assert heard == result.notices and result.stderr == b""
    """, twin)
    line, = result.err.splitlines()
    assert line.startswith("spawnd: ")


@pytest.mark.parametrize("client", ["spawnctl", "python"])
def test_a_name_in_it_stays_text(broker, account, client):
    account.init_repository()
    account.write(account.project / ".env.\33[2J\nforged", "KEY=value\n")
    result = broker.run("plain", "true") if client == "spawnctl" else python(account, "run('true')")
    line, = result.err.splitlines()
    assert line.isprintable() and r".env.\x1b[2J" in line


@pytest.mark.parametrize("way", [
    "run(args, stdout=PIPE).stdout",
    "run_in_loop(args, stdout=PIPE).stdout",
    "Popen(args, stdout=PIPE, stderr=PIPE).communicate()[0]",
    "polled(Popen(args, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, bufsize=0))",
    "relayed()",
])
def test_python_reads_what_a_helper_writes_after_the_worker_has_ended(broker, account, way):
    python(account, f"""
        # It never sleeps, because a helper that seems idle is ended.
        args = ["sh", "-c", "(while kill -0 $$ 2>/dev/null; do :; done; seq 100000) &"]
        def polled(process):
            data = b""
            while process.poll() is None:
                data += process.stdout.read(1 << 16)
            return data + process.stdout.readall()
        def relayed():
            with open("out", "w") as out:
                Popen(args, stdout=out).wait()
            return open("out", "rb").read()
        assert len(({way}).split()) == 100000
    """)
