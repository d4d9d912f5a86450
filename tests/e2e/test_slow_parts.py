"""Something slow under one spawn holds up no other."""

import subprocess

import pytest

from harness import processes
from harness.waiting import PATIENCE, Reader

pytestmark = pytest.mark.isolated


def test_a_slow_file_system_stalls_only_the_spawns_that_use_it(broker, account, cleanup):
    slow = account.mkdir("src/slow")
    for _ in range(4):  # From the third on, the broker watches what plans look at.
        broker.assert_serving()
    tracer = cleanup.enter_context(subprocess.Popen(
        ["strace", "-f", "-p", str(broker.process.pid), "-P", slow, "-e", "trace=statfs",
         "-e", f"inject=statfs:delay_enter={int(20 * PATIENCE)}s"], stderr=subprocess.PIPE))
    cleanup.callback(tracer.kill)
    trace = Reader(tracer.stderr.fileno())
    trace.expect("attached")
    stalled = account.start(*broker.run_argv("plain", "true"), cwd=slow)
    trace.expect(r"statfs\(")
    broker.run("plain", "true").ok()
    assert stalled.poll() is None
    assert processes.status(broker.process.pid, "TracerPid") == tracer.pid
    tracer.kill()
    assert stalled.wait(PATIENCE) == 0
