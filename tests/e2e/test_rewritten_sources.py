"""An env or secret file gives a whole value, or none."""

import os
import subprocess
import time

import pytest

from harness.waiting import PATIENCE

ENV_FILE = 'env = { files = ["source"], allow = ["T"], require = ["T"] }'
SOURCES = pytest.mark.parametrize("setting, start", [
    (ENV_FILE, "T="), ('secrets.T.file = "source"', "")], ids=["env", "secret"])


def test_a_hash_right_after_the_equals_sign_is_refused_where_it_is_used(serve, account):
    path = account.write(account.config / "source", "UNUSED=#note\nT=#note\n")
    broker = serve(f"[profiles.p]\n{ENV_FILE}")
    broker.assert_refuses("p", "SOURCE_UNAVAILABLE", f"{path}:2", "quotes", "blank")
    assert f"{path}:2" in account.run("spawnctl", "policy", "check").failed(None).out
    account.write(path, "UNUSED=#note\nT='#note'\n")
    assert broker.environment("p")["T"] == "#note"


@SOURCES
def test_a_spawn_waits_for_a_writer_and_is_refused_if_that_stays(serve, account, setting, start):
    path = account.write(account.config / "source", start + "old")
    broker = serve(f"[profiles.p]\n{setting}")
    with path.open("w") as writer:
        print(start + "first half", end="", file=writer, flush=True)
        os.utime(path, (0, 0))  # Only the open descriptor tells.
        assert broker.refusal("p", path, "being written") == "SOURCE_UNAVAILABLE"
        waiting = account.start(*broker.run_argv("p", "printenv", "T"))
        time.sleep(0.2)
        writer.write(" and second")
    assert waiting.communicate(b"", PATIENCE)[0] == b"first half and second\n"


@SOURCES
def test_a_file_that_is_rewritten_over_and_over_is_never_seen_empty(serve, account, setting, start):
    path = account.write(account.config / "source", start + "whole")
    broker = serve(f"[profiles.p]\n{setting}")
    account.start("sh", "-c", f"""while :; do : >{path}; sleep 0.05
        (printf {start}who; sleep 0.05; printf le) >{path}; sleep 0.1; done""",
                  stdout=subprocess.DEVNULL)
    results = [broker.run("p", "printenv", "T") for _ in range(12)]
    assert {result.out for result in results if result.code != 125} == {"whole\n"}


def test_a_command_that_finds_its_file_emptied_is_refused(serve, account):
    path = account.write(account.config / "source", "value")
    broker = serve('[profiles.p]\nsecrets.T.command = ["cat", "source"]')
    assert broker.environment("p")["T"] == "value"
    with path.open("w"):
        assert broker.refusal("p", "being written") == "SOURCE_UNAVAILABLE"
