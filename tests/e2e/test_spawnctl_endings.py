"""How a plain `spawnctl run`, or a call of the C++ client, ends when it is interrupted or late."""

import contextlib
import os
import pathlib
import random
import signal
import subprocess
import time

import pytest

from harness.waiting import PATIENCE, SCALE, THOROUGH, wait_for


@contextlib.contextmanager
def stopped(broker):
    broker.process.send_signal(signal.SIGSTOP)
    try:
        # Its other threads run on until one of them has taken the signal.
        status = pathlib.Path(f"/proc/{broker.process.pid}/status")
        wait_for(lambda: "T (stopped)" in status.read_text(), "the broker to stop")
        yield
    finally:
        broker.process.send_signal(signal.SIGCONT)


def test_a_stopped_broker_is_an_error_in_time(broker, account, host):
    driver = account.start(host.subjects / "client_driver", broker.socket, "stopped", bufsize=0)
    driver.output.expect("ready\n")
    running = broker.start("plain", flags=["--timeout", "3s"], stderr=subprocess.PIPE)
    with stopped(broker):
        driver.stdin.write(b"go\n")
        late = [account.start(*broker.run_argv("plain", "sleep", "600", flags=flags),
                              stderr=subprocess.PIPE)
                for flags in (["--timeout", "1s"], ["--start-timeout", "1s"])]
        for process in [running, *late]:
            assert process.wait(PATIENCE) == 125
            assert b"not stopped" in process.stderr.read()
        assert driver.output.rest() == "START_TIMEOUT DEADLINE_EXCEEDED UNAVAILABLE"
    wait_for(lambda: not broker.spawn_ids(), "the workers to end")
    broker.assert_serving()


def test_a_start_that_outlasts_the_timeout_is_no_error(serve):
    script = f"sleep {SCALE + 0.5}; echo x"
    broker = serve(f'[profiles.slow]\nsecrets.WORD.command = ["sh", "-c", "{script}"]\n')
    assert broker.run("slow", "echo", "ran", flags=["--timeout", f"{SCALE:g}s"]).ok() == "ran"


@pytest.mark.parametrize("flags", [[], ["--sandbox", "box"], ["--detach"]], ids=str)
def test_ctrl_c_during_the_start_leaves_no_worker(broker, account, flags):
    broker.assert_serving()
    began = time.monotonic()
    broker.run("plain", "true", flags=flags).ok()
    span = time.monotonic() - began
    dice = random.Random(1)
    told = set()
    for _ in range(25 * max(THOROUGH, 1)):
        run = account.start(*broker.run_argv("plain", "sleep", "600", flags=["-n", *flags]))
        time.sleep(dice.uniform(0, span))
        run.send_signal(signal.SIGINT)
        out = run.communicate(timeout=PATIENCE)[0]
        told.update(out.decode().split())
        assert run.returncode in (130, -signal.SIGINT) or out
    wait_for(lambda: set(broker.spawn_ids()) == told, "only the workers whose ids were printed")


@pytest.mark.parametrize("how", ["HUP", "TERM", "KILL", "closed terminal"])
def test_the_workers_traps_run(broker, account, how):
    script = """trap 'sleep 0.2; touch cleaned; exit' HUP TERM
        echo ready; while :; do sleep 0.05; done"""
    terminal = broker.start_on_terminal("plain", "sh", "-c", script, flags=["--grace", "1m"])
    terminal.expect("ready")
    if how == "closed terminal":
        with open(os.devnull) as null:
            os.dup2(null.fileno(), terminal.fd)
    else:
        terminal.process.send_signal(signal.Signals[f"SIG{how}"])
    wait_for(lambda: not broker.spawn_ids(), "the worker to end")
    assert (account.project / "cleaned").exists()
