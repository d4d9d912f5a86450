"""Real Claude Code and Codex log in and refresh, and never hold a token."""

import json
import os
import time

import pytest

from harness import agents
from harness.account import CANARY_PATTERN, canaries_in
from harness.once import all_as_user  # noqa: F401
from harness.waiting import PATIENCE, readable

pytestmark = [pytest.mark.isolated, pytest.mark.long]


@pytest.mark.parametrize("kind", [agents.ClaudeCode, agents.Codex])
def test_ten_agents_share_one_login_that_none_holds(serve, account, kind):
    agent = kind(account)
    control = account.write_token("control", "{}")
    broker = serve(agent.profile + '\n[profiles.agent.secrets.CONTROL]\nfile = "control"')
    log_in = f"{agent.program} {agent.log_in} >&2; cat ~/{agent.saved}"
    saved = json.loads(broker.sh("agent", log_in, timeout=4 * PATIENCE).ok())
    assert not canaries_in(str(saved)) and agent.provider.grants == ["authorization_code"]

    # Each has a home of its own, so no lock of the agent's can put their refreshes in order.
    agent.age(saved)
    account.write(account.project / "saved.json", json.dumps(saved))
    probe = account.host.subject("probe.py", CANARY_PATTERN, int(time.time()) - 2)
    script = f"""install -D -m 600 saved.json ~/{agent.saved}; echo ready; read go
        {agent.program} {agent.ask} </dev/null 2>/tmp/errors || cat /tmp/errors &
        if read search; then "$@" </dev/null; echo; fi
        wait"""
    workers = [account.start(*broker.run_argv("agent", "sh", "-ec", script, "sh", *probe))
               for _ in range(10)]
    for worker in workers:
        worker.output.expect("ready\n")
    for worker in workers:
        worker.stdin.write(b"\n")
        worker.stdin.flush()
    for _ in workers:
        while not agent.asked.acquire(timeout=0.1):
            for worker in workers:
                assert not readable(worker.stdout, 0), worker.stdout.read1().decode()
    assert agent.provider.grants == ["authorization_code", "refresh_token"]

    # The model keeps them waiting meanwhile, each with its new tokens.
    workers[0].stdin.write(b"\n")
    for worker in workers:
        worker.stdin.close()
    found = json.loads(workers[0].output.expect(".*\n", 8 * PATIENCE)[0])
    assert set(found) == {control}, found
    assert {"environ", "mem"} <= set(map(os.path.basename, found[control]))
    assert len({place for place in found[control] if place.endswith("/mem")}) >= 3
    agent.may_answer.set()
    for worker in workers:
        assert worker.output.rest().split() == [agents.ANSWER]
    assert agent.provider.grants == ["authorization_code", "refresh_token"]
