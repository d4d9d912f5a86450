"""One user of a system broker can neither fill the log's disk nor push others out of the log."""

import subprocess

import pytest

from harness.broker import PLAIN, Broker
from harness.waiting import wait_for

pytestmark = pytest.mark.isolated


@pytest.fixture
def small_disk(system, cleanup):
    disk = system.owner.mkdir(system.state)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m,mode=755", "state", disk], check=True)
    cleanup.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
    return disk


def fill(broker):
    assert "No space" in broker.sh("plain", "cat /dev/zero >>~/filler").failed(1).err


def test_a_full_home_leaves_the_log_its_room(system, small_disk):
    anas, bens = system.serve_both()
    bens.run("plain", "true").ok()
    fill(anas)
    with pytest.raises(OSError, match="No space"):
        (small_disk / "control").write_bytes(bytes(8192))
    for _ in range(20):
        bens.run("plain", "true", "x" * 5000).ok()
    assert len(bens.audit("exit")) == 22
    # A reload needs room too, for the policy's archive.
    system.write_policy("# changed")
    anas.called_by(system.owner).ctl("reload").ok()
    bens.run("plain", "true").ok()
    system.owner.run("spawnctl", "audit", "verify", "--state-dir", small_disk).ok()


def test_the_next_file_has_its_room_too(system, small_disk):
    system.argv += ["--audit-max-size", "800K"]
    anas, bens = system.serve_both()
    bens.run("plain", "true").ok()
    fill(anas)
    log, = small_disk.glob("audit/*.jsonl")
    log.chmod(0o400)  # As at midnight.
    bens.run("plain", "true").ok()
    assert len(list(small_disk.glob("audit/*.jsonl"))) == 2


def test_a_user_who_floods_the_log_is_held_back_before_another_is_pruned(system):
    system.argv += ["--audit-max-size", "256K"]
    anas, bens = system.serve_both()
    bens.run("plain", "echo", "evidence").ok()
    results = [anas.run("plain", "true", "x" * 15000) for _ in range(30)]
    assert results[0].code == 0
    results[-1].failed(125, "share of the audit log", "--audit-max-size")
    bens.run("plain", "true").ok()
    assert bens.audit("spawn")[0]["argv"] == ["echo", "evidence"]

    # The control: the same flood prunes a log that is its user's own.
    system.ana.write_policy(PLAIN)
    own = Broker(system.ana, ["spawnd", "--audit-max-size", "256K"])
    for _ in range(30):
        own.run("plain", "true", "x" * 15000).ok()
    wait_for(lambda: not list(own.state.glob("audit/000000000001-*")), "the first file to go")


def test_a_share_spent_on_refusals_has_room_for_a_notice(system):
    system.argv += ["--audit-max-size", "256K"]
    anas, _ = system.serve_both()
    for _ in range(120):
        anas.run("n" * 256, "x" * 256).failed(125)
    assert len(anas.audit("refusal")) < 120
    anas.sh("plain", "sleep 600 &").ok()
    assert len(anas.audit("notice")) == 1
