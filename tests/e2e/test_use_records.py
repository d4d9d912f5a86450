"""`connect` and `use` records: the log shows that a secret was used, where and when."""

import json

import pytest

from harness.once import all_as_user  # noqa: F401
from harness.scoped import agreeable_api, made_up_internet, with_key  # noqa: F401
from harness.waiting import wait_for

pytestmark = pytest.mark.isolated
CURL = 'curl -sS -H "Authorization: Bearer $KEY" '


@pytest.fixture
def broker(serve, internet, api):
    return serve(with_key(internet, 'id = "vault/key"') + with_key(internet, name="idle"))


def test_a_use_and_a_connection_are_recorded(broker, internet, api):
    internet.https("other.test")
    broker.sh("work", f"""{CURL} -X DELETE 'https://api.test/repos/app?private=words'
        head -c 50000 /dev/zero | curl -sS --data-binary @- https://other.test/megabytes/1 | wc -c
        curl -sS https://api.test/no/secret""").ok()
    first, use = broker.audit("use")
    wanted = {"spawn_id": broker.last_id(), "profile": "work", "name": "KEY", "secret": "vault/key",
              "method": "DELETE", "remote_host": "api.test", "remote_port": 443,
              "path": "/repos/app"}
    assert first.items() >= {**wanted, "first": True, "count": 0}.items()
    assert use.items() >= {**wanted, "status": 200, "count": 1}.items()
    connections = broker.audit("connect")
    assert sorted(one["remote_host"] for one in connections) == ["api.test"] * 2 + ["other.test"]
    tunnel, = (one for one in connections if one["remote_host"] == "other.test")
    assert 50000 < tunnel["bytes_sent"] < 60000 and 0 < tunnel["bytes_received"] - (1 << 20) < 20000
    assert "private" not in json.dumps([first, use, connections])
    broker.ctl("audit", "verify").ok()


def test_the_first_use_is_in_the_log_before_the_host_has_it(broker, api):
    api.answer = lambda request: request.reply([one["path"] for one in broker.audit("use")])
    assert json.loads(broker.sh("work", CURL + "https://api.test/first").ok()) == ["/first"]


def test_no_secret_is_sent_without_a_record(broker, account, api):
    worker = broker.enter("work").account
    worker.sh("curl -sS https://api.test/").ok()  # Its proxy is running by now.
    log, = (broker.state / "audit").glob("*.jsonl")
    limit = ["prlimit", f"--pid={broker.process.pid}"]
    account.run(*limit, f"--fsize={log.stat().st_size}:").ok()
    assert "no secret is sent without a record" in worker.sh(CURL + "https://api.test/").ok()
    assert api.seen() == [None]
    account.run(*limit, "--fsize=unlimited:").ok()
    assert worker.sh(CURL + "https://api.test/").ok() == "done"


def test_a_busy_worker_is_summed_up_and_buries_nothing(broker, api):
    broker.sh("work", f"""{CURL} 'https://api.test/page/[1-1500]' >/dev/null
        {CURL} -X DELETE https://api.test/repos/app""").ok()
    uses = broker.audit("use")
    assert sum(one["count"] for one in uses) == len(api.requests) == 1501
    assert len(uses) < 500
    assert ("DELETE", "/repos/app") in [(one["method"], one["path"]) for one in uses]


def test_a_request_that_is_never_answered_is_recorded(broker, api):
    api.answer = lambda request: api.go_on.wait()
    caller = broker.start("work", f"echo ready; {CURL} -X PUT https://api.test/slow")
    wait_for(lambda: api.requests, "the request")
    caller.kill()
    use, = wait_for(lambda: [one for one in broker.audit("use") if one["count"]], "the record")
    assert (use["method"], use["path"], use.get("status")) == ("PUT", "/slow", None)


def test_a_query_finds_what_the_rules_refused(serve, internet, api):
    broker = serve(with_key(internet, 'id = "vault/key"\nrequests = []'))
    broker.sh("work", CURL + "https://api.test/a; curl -s https://nowhere.test || true").ok()
    found = broker.ctl("audit", "query", "--secret", "vault/key", "--event", "denied", "--json")
    assert (json.loads(found.ok())["reason"], len(broker.denials())) == ("REQUEST_NOT_ALLOWED", 2)


@pytest.mark.parametrize("name", ["KEY", "vault/key", "~/.config/spawnd/key"])
def test_a_query_says_who_did_use_it(broker, name):
    broker.sh("idle", "curl -sS https://api.test/").ok()
    broker.sh("work", CURL + "-X POST 'https://api.test/a\\%1b%5b31m'").ok()
    lines = broker.ctl("audit", "query", "--secret", name, "--event", "use").ok().splitlines()
    uses = [line for line in lines if "name=KEY" in line]
    assert len(uses) == 2 and all(" work " in line and "POST" in line for line in uses)
    assert "api.test/a" in uses[1] and "status=200" in uses[1]
    assert broker.ctl("audit", "query", "--secret", "OTHER").failed(2, "no policy").out == ""
