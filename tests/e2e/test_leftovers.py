"""A worker's helpers get to finish, and the caller is told of what did not."""

import gzip
import signal
import subprocess
import time

import pytest

from harness.once import all_as_user  # noqa: F401
from harness.waiting import PATIENCE
from test_backends import BOX, kind, places  # noqa: F401
from test_python import python

LINES = "".join(f"{n}\n" for n in range(1, 100001))
# Works for 0.4 s after its input has ended: longer than a helper may idle, and on any machine well
# within the 2 s that a named sandbox waits.
SLOW_CAT = ("tac | tac | { IFS= read -r a; end=$((${EPOCHREALTIME/[.,]} + 400000));"
            " while ((${EPOCHREALTIME/[.,]} < end)); do :; done; echo $a; cat; }")


@pytest.fixture
def broker(places, kind):  # noqa: F811
    return places.serve(places.profile("p", kind))


def bash(broker, script, profile="p", **options):
    return broker.run(profile, "bash", "-c", script, **options)


def notices(broker):
    return [record["reason"] for record in broker.audit("notice")]


def test_helpers_finish_and_what_idles_is_ended_with_a_notice(broker):
    result = bash(broker, f"exec > >({SLOW_CAT}) 2>&1; seq 100000; exit 200")
    assert (result.code, result.out == LINES, result.err) == (200, True, "")
    assert bash(broker, f"exec > >({SLOW_CAT}); echo done", flags=BOX).ok() == "done"
    assert bash(broker, "sleep 600 &", flags=BOX).err == ""
    assert notices(broker) == []
    bash(broker, "sleep 600 & exit 3").failed(3, "--sandbox")
    notice, = broker.audit("notice")
    assert notice["reason"] == "LEFTOVER_ENDED" and "--sandbox" in notice["message"]


def test_output_and_files_are_whole_every_time(serve, account):
    broker = serve()
    for _ in range(40):
        assert bash(broker, "exec > >(tee log) 2>&1; echo done", "plain").ok() == "done"
        assert (account.project / "log").read_text() == "done\n"
        bash(broker, "seq 100000 | tee >(gzip >out.gz) >/dev/null", "plain").ok()
        assert gzip.decompress((account.project / "out.gz").read_bytes()).decode() == LINES
    assert notices(broker) == []


def test_a_helper_outwaits_a_slow_reader(broker, account):
    # More than the caller's pipes hold, from a helper that starts to write as the worker ends.
    argv = broker.run_argv("p", "bash", "-c", "exec > >(tac | tac)" + "; seq 100000" * 4)
    assert account.run("sh", "-c", '"$@" | { sleep 2; cat; }', "-", *argv).out == LINES * 4


def test_a_full_pipe_that_nobody_writes_to_is_not_waited_for(serve, account):
    serve()
    python(account, f"""
        process = Popen("head -c 65000 /dev/zero; sleep 600 &", shell=True, stdout=PIPE)
        assert process.wait({PATIENCE}) == 0 and len(process.stdout.read()) == 65000
    """)


def test_sigterm_leaves_helpers_their_time_and_ends_none_unsaid(broker, account):
    def terminated(script):
        argv = broker.run_argv("p", "bash", "-c", script + "; echo ready >&2; wait")
        caller = account.start(*argv, stderr=subprocess.PIPE)
        assert caller.stderr.readline() == b"ready\n"
        caller.send_signal(signal.SIGTERM)
        return caller.wait(PATIENCE), caller.output.rest()
    trap = "trap 'kill $!; echo saved; exit 0' TERM"
    assert terminated(f"exec > >({SLOW_CAT}); sleep 600 >&- & {trap}") == (0, "saved\n")
    assert notices(broker) == []
    assert terminated("sleep 600 & true")[0] != 0
    assert notices(broker) == ["LEFTOVER_ENDED"]


@pytest.mark.parametrize("kind", ["local", "container"])
@pytest.mark.parametrize("flags", [[], BOX], ids=["unnamed", "named"])
def test_helpers_finish_on_a_terminal(broker, flags):
    script = f"exec > >({SLOW_CAT}); seq 30000; echo the end"
    terminal = broker.start_on_terminal("p", "bash", "-c", script, flags=flags)
    time.sleep(1)  # A slow reader.
    terminal.expect("30000\r\nthe end\r\n")
    assert notices(broker) == []


@pytest.mark.long
def test_a_busy_leftover_has_a_bound_and_holds_up_no_timeout(serve, account):
    broker = serve()
    endless = account.start(*broker.run_argv("plain", "sh", "-c", "while :; do :; done &"))
    script = "(trap '' TERM; while :; do :; done) & sleep 600"
    assert bash(broker, script, "plain", flags=["--timeout", "200ms"]).code == 124
    assert endless.poll() is None
    flood = broker.run_argv("plain", "sh", "-c", "yes &")
    assert int(account.run("sh", "-c", '"$@" | wc -c', "-", *flood).ok()) < 2 << 30
    assert endless.wait(PATIENCE) == 0
    assert notices(broker) == ["LEFTOVER_ENDED"] * 2
