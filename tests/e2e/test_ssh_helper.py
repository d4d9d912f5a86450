"""The process that reads a remote machine's bytes is confined, and serves only one command."""

import os
import pathlib
import signal

import pytest

from harness.processes import Watch, helpers, read_memory, status, wait_until_running
from harness.remote import Remote
from harness.waiting import PATIENCE, wait_for


@pytest.fixture
def remote(account):
    return Remote(account)


@pytest.fixture
def token(account):
    return account.write_token("value", "{}")


@pytest.fixture
def broker(serve, remote, token):
    return serve(f'[profiles.far]\nbackend = {remote.backend}\nsecrets.TOKEN.file = "value"\n')


def start(broker, *arguments, **options):
    """Returns spawnctl's process, and the pid of the helper that started for it."""
    before = helpers(broker.process.pid, "spawnd-ssh")
    process = broker.start("far", *arguments, **options)
    helper, = set(helpers(broker.process.pid, "spawnd-ssh")) - set(before)
    return process, helper


@pytest.mark.also("root")
def test_the_helper_is_confined(broker):
    helper = start(broker)[1]
    assert (status(helper, "NoNewPrivs"), status(helper, "Threads")) == (1, 1)
    assert "CapPrm:\t0000000000000000\n" in pathlib.Path(f"/proc/{helper}/status").read_text()
    assert status(helper, "Seccomp_filters") > status(broker.process.pid, "Seccomp_filters")


@pytest.mark.isolated
@pytest.mark.parametrize("flags", [[], ["-t"]])
def test_the_helper_has_no_memory_of_a_variable_or_an_argument(broker, remote, token, flags):
    argument = os.urandom(8).hex()
    script = f'[ ! -t 1 ] || stty -opost; test "$TOKEN"; echo ready; read go; : {argument}'
    helper = start(broker, script, flags=flags)[1]
    memory = read_memory(helper)
    assert remote.user in memory and "put_variables" in memory
    assert token not in memory and argument not in memory
    assert pathlib.Path(f"/proc/{helper}/environ").read_bytes() == b""


@pytest.mark.parametrize("flags", [[], ["--sandbox", "box"]])
def test_a_killed_helper_ends_only_its_own_command(broker, remote, cleanup, flags):
    bystander = broker.start("far", "echo ready; read line; exit 7", flags=flags)
    victim, helper = start(broker, flags=flags)
    sleep = Watch(wait_until_running(remote.server.process.pid, "sleep"), cleanup)
    os.kill(helper, signal.SIGKILL)
    assert victim.wait(PATIENCE) != 0
    assert broker.audit("exit")[-1]["cause"] == "sandbox_lost"
    assert "its helper spawnd-ssh ended" in broker.log()
    sleep.assert_all_end()
    bystander.communicate(b"go\n", PATIENCE)
    assert bystander.returncode == 7


def test_a_stalled_helper_holds_up_no_kill(broker, remote, cleanup):
    victim, helper = start(broker)
    watch = Watch([helper, *wait_until_running(remote.server.process.pid, "sleep")], cleanup)
    os.kill(helper, signal.SIGSTOP)
    assert broker.run("far", "echo", "other").ok() == "other"
    victim.kill()
    watch.assert_all_end()


def test_a_spare_helper_that_was_killed_is_replaced(broker, cleanup):
    broker.run("far", "true").ok()
    spare, = wait_for(lambda: helpers(broker.process.pid, "spawnd-ssh"), "the spare")
    watch = Watch([spare], cleanup)
    os.kill(spare, signal.SIGKILL)
    watch.assert_all_end()
    assert broker.run("far", "echo", "again").ok() == "again"
