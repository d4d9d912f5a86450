"""dpkg upgrades the package under running brokers, and nothing ends."""

import os
import subprocess

from harness.waiting import wait_for
from units import UserUnit

POLICY = '[profiles.limited]\nextends = "plain"\nlimits.processes = 32'
WORKER = "echo before; until test -e go; do sleep 1; done; echo after; exit 7"


def test_a_detached_worker_lives_through_an_upgrade_and_the_new_broker_takes_over(system, ben):
    """One upgrade for both brokers, because it is slow here."""
    units = [system.serve(POLICY), UserUnit(ben).serve(POLICY)]
    spawns = [unit.sh("limited", WORKER, flags=["--detach"]).ok() for unit in units]
    before = [unit.report("status") for unit in units]
    assert [status["upgrade_waiting"] for status in before] == [False, False]

    subprocess.run(["dpkg", "--install", "/opt/spawnd.deb"], check=True)

    for unit, spawn_id, old in zip(units, spawns, before):
        assert os.readlink(f"/proc/{old['pid']}/exe").endswith(" (deleted)")
        status = unit.report("status")
        assert (status["pid"], status["upgrade_waiting"]) == (old["pid"], True)
        assert unit.spawn_ids() == [spawn_id]
        # Another project, so that it needs a new spawnd-git.
        assert unit.run("plain", "echo", "ran", cwd=unit.account.mkdir("src/project/other"),
                        ).ok() == "ran"

        (unit.account.project / "go").touch()
        wait_for(lambda: unit.report("ps")["finished"], "the worker to finish")
        assert unit.ctl("logs", spawn_id).ok() == "before\nafter"
        assert unit.ctl("wait", spawn_id).code == 7

        wait_for(lambda: not unit.report("status")["upgrade_waiting"], "the new broker")
        new = unit.report("status")["pid"]
        assert new != old["pid"] and os.readlink(f"/proc/{new}/exe") == "/usr/bin/spawnd"
        unit.run("limited", "true").ok()
        assert {record["cause"] for record in unit.audit("exit")} == {"finished"}
