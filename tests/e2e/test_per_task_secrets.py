"""secrets.NAME.from_caller: the request brings the value, and it is a secret like any other."""

import json

import pytest

from harness import processes, web
from harness.account import canaries_in, canary
from harness.broker import nested
from harness.once import all_as_user  # noqa: F401
from harness.scoped import agreeable_api, made_up_internet, reload  # noqa: F401
from harness.waiting import wait_for
from harness.wire import Wire, refusal
from test_approvals import asked, begin, finish
from test_backends import Places
from test_ceiling import check

pytestmark = pytest.mark.isolated
TASK = '[profiles.task]\nextends = "plain"\nsecrets.KEY.from_caller = true\n'
CURL = 'curl -sS -H "Authorization: Bearer $KEY" https://api.test/'
BOX = ["--sandbox", "box"]


def swapped(internet, keys="", source="from_caller = true"):
    return web.profile("task", "api.test", trust=internet.authority,
                       keys=f'{keys}\nsecrets.KEY = {{ {source}, hosts = ["api.test"] }}\n')


def bearers(*values):
    return [f"Bearer {value}" for value in values]


@pytest.mark.also("system")
def test_each_command_has_its_own_value_which_is_blanked_and_audited(site):
    broker = site.serve(TASK + 'secrets.FILED = { from_caller = true, as_file = true }')
    # Enough for a remembered plan and a prepared sandbox. Nothing makes these look like tokens.
    for value in ("first words", "second words", "third words", "fourth words"):
        assert broker.run("task", "sh", "-c", 'echo "$KEY"; cat "$FILED"', f"<{value}>",
                          env={"KEY": value, "FILED": f"a\n{value}"},
                          flags=["--label", f"note={value}"]).ok() == f"{value}\na\n{value}"
    assert "words" not in json.dumps(broker.audit())
    record = broker.audit("spawn")[-1]
    assert (record["argv"][-1], record["labels"]) == ("<[secret]>", {"note": "[secret]"})
    assert record["secrets"][1] == {"name": "KEY", "id": "caller:KEY", "source": "caller"}
    broker.run("task", "echo", "last words", env={"KEY": "last words\n", "FILED": "a"}).ok()
    assert broker.audit("spawn")[-1]["argv"] == ["echo", "[secret]"]
    assert "KEY" not in broker.environment("plain", env={"KEY": "first words"})


def test_a_value_that_is_missing_or_of_no_use_is_refused(serve, account, internet):
    broker = serve(swapped(internet, 'commands = [["true"], ["echo", "..."]]'))
    for value, reason, words in ((None, "VARIABLE_REQUIRED", "got none"),
                                 ("", "VARIABLE_REQUIRED", "got it empty"),
                                 (canary() + "\n", "INVALID_REQUEST", "line break")):
        assert broker.refusal("task", "secret KEY", words, env={"KEY": value}) == reason
    broker.refusal("task", argv=["plain-words"], env={"KEY": "plain-words"})
    assert broker.audit("refusal")[-1]["program"] == "[secret]"
    broker.refusal("task", 'take "[secret]"', flags=["-e", "ghp_madeUp0123456789abcdef=KEY"])
    wire = Wire(account, broker.socket)
    assert refusal(lambda: wire.spawn(wire.open_channel(), "true", profile="task",
                                      env={"KEY": "x" * (129 << 10)}))[1] == "LIMIT_EXCEEDED"
    broker.run("task", "true", flags=["-e", "KEY=given"]).ok()


def test_a_placeholder_is_worthless_in_any_other_spawn(serve, internet, api):
    broker = serve(swapped(internet))
    values = canary(), canary()
    first, second = (broker.enter("task", env={"KEY": value}).account for value in values)
    theirs = first.sh("echo $KEY").ok()
    assert "spawnd" in theirs and not canaries_in(first.sh("env").ok())
    assert [worker.sh(CURL).ok() for worker in (first, second)] == ["done", "done"]
    assert "another spawn" in second.sh(f"KEY={theirs}; {CURL}").ok(), "it was swapped"
    assert "another spawn" in broker.sh("task", f"KEY={theirs}; {CURL}",
                                        env={"KEY": values[0]}).ok()
    assert api.seen() == bearers(*values)
    assert {(use["secret"], use["source"]) for use in broker.audit("use")} == {
        ("caller:KEY", "caller")}


def test_a_named_sandbox_serves_one_value(serve, internet, api):
    broker = serve(swapped(internet))
    one, other = {"KEY": canary()}, {"KEY": canary()}
    running = broker.enter("task", flags=BOX, env=one).account
    theirs = running.sh("echo $KEY | tee /tmp/kept").ok()
    assert broker.sh("task", f"test $KEY != {theirs}; {CURL}", flags=BOX, env=one).ok() == "done"
    assert broker.refusal("task", "other values", "KEY", flags=BOX, env=other) == "SANDBOX_BUSY"
    assert running.sh(CURL).ok() == "done"
    assert broker.sh("task", CURL, flags=["--sandbox", "own"], env=other).ok() == "done"

    running.process.stdin.close()
    running.process.wait()
    after = broker.sh("task", f"test ! -e /tmp/kept; {CURL}; KEY={theirs}; {CURL}", flags=BOX,
                      env=other)
    assert after.ok().startswith("done") and "another spawn" in after.out
    assert "was replaced" in after.err
    assert api.seen() == bearers(one["KEY"], one["KEY"], other["KEY"], other["KEY"])


def test_a_401_fetches_nothing_and_a_reload_takes_the_value_back(serve, account, internet):
    api, value = internet.https("api.test"), canary()
    account.write_token("key", "{}")
    broker = serve(swapped(internet))
    worker = broker.enter("task", env={"KEY": value}).account
    assert worker.sh(CURL + "private").ok() == "who?"
    api.token = value
    assert reload(broker, swapped(internet, 'description = "new"'))["holding"] == []
    assert worker.sh(CURL + "private").ok() == "welcome"
    assert broker.denials() == []
    for policy in (swapped(internet, source='file = "key"'),
                   web.profile("task", "api.test", trust=internet.authority)):
        assert reload(broker, policy)["holding"] == []
        assert "welcome" not in worker.sh(CURL + "private || true").ok()
    assert [seen for seen in api.seen() if canaries_in(seen)] == bearers(value, value)


def test_a_worker_that_has_the_value_is_revoked_only_when_it_loses_it(serve):
    broker = serve(TASK)
    broker.start("task", env={"KEY": canary()})
    assert reload(broker, TASK + 'env.set.NEW = "1"')["holding"] == []
    held, = reload(broker, '[profiles.task]\nextends = "plain"\n')["holding"]
    assert "secrets" in held["message"]


def test_a_dropped_secret_is_neither_needed_nor_passed_on(serve):
    broker = serve(TASK)
    for offered in ([], ["-e", "KEY=plain-words"]):
        assert broker.sh("task", "echo ${KEY-none} # plain-words",
                         flags=["--no-secrets", *offered]).ok() == "none"
    record = broker.audit("spawn")[-1]
    assert record["secrets"] == [] and record["argv"][-1].endswith("[secret]")
    assert broker.sh("task", "echo $KEY", flags=["--only-secret", "KEY", "-e", "KEY=a"]).ok() == "a"


def test_an_approval_is_bound_to_the_value_and_does_not_show_it(serve):
    broker = serve(TASK + "ask = true")
    first = begin(broker, "task", "printenv", "KEY", env={"KEY": "plain-words"})
    question = asked(broker)
    assert question["options"]["env"] == {"KEY": ""} and "words" not in json.dumps(question)
    second = begin(broker, "task", "printenv", "KEY", env={"KEY": "other-words"})
    other = asked(broker, 2)
    broker.ctl("approve", question["id"]).ok()
    assert finish(first).ok() == "plain-words"
    assert asked(broker)["id"] == other["id"] and second.poll() is None
    assert broker.refusal("task", "got none") == "VARIABLE_REQUIRED"
    for hidden in ("--force", "src/project"):
        assert broker.refusal("task", "hide", argv=["git", "push", "--force"],
                              env={"KEY": hidden}) == "INVALID_REQUEST"
    assert "words" not in json.dumps(broker.audit())


def test_a_value_neither_hides_a_host_from_an_approver_nor_reaches_one(serve):
    broker = serve(TASK + 'network = { mode = "proxy", ask = ["api.test"] }')
    begin(broker, "task", "curl", "-sSH", "X: plain-words", "-A", "ghp_madeUp0123456789abcdef",
          "http://api.test/", flags=["--no-secrets", "-e", "KEY=plain-words"])
    question = asked(broker)
    assert question["host"] == "api.test" and question["argv"][2] == "X: [secret]"
    assert "madeUp" not in json.dumps(question)
    assert "would hide" in broker.run("task", "curl", "-sS", "http://api.test/",
                                      env={"KEY": "api.test"}).ok()
    assert len(broker.audit("question")) == 1


def test_a_child_has_only_what_its_parent_sends(serve, internet):
    broker = serve(swapped(internet, 'may_spawn = ["child"]') + """
        [profiles.child]
        secrets.KEY.from_caller = true
        [profiles.filed]
        may_spawn = ["child"]
        secrets.KEY = { from_caller = true, as_file = true }
    """)
    child, env = nested("child", "printenv", "KEY"), {"KEY": canary()}
    assert broker.run("filed", *child, env=env).ok() == env["KEY"]
    worker = broker.enter("task", env=env).account
    worker.run(*child).failed(125, "placeholder")
    worker.run("env", "-u", "KEY", *child).failed(125, "got none")
    assert worker.run("env", "KEY=its own", *child).ok() == "its own"


def test_two_profiles_values_count_as_different_credentials(serve):
    broker = serve("".join(f"""[profiles.{name}]
        workspace.roots = ["~/src"]
        secrets.KEY.from_caller = true\n""" for name in "ab"))
    for _ in range(2):
        broker.run("a", "true", env={"KEY": canary()}).ok()
    assert broker.refusal("b", env={"KEY": canary()}) == "WORKSPACE_SHARED"


@pytest.mark.parametrize("kind", ["ssh", "container"])
def test_the_other_backends_take_it(account, kind):
    places = Places(account)
    broker = places.serve(places.profile("p", kind) + "secrets.KEY.from_caller = true\n")
    for value in canary(), canary():
        assert broker.run("p", "printenv", "KEY", env={"KEY": value}).ok() == value


@pytest.mark.memory
def test_the_broker_wipes_the_request(serve):
    broker = serve(TASK + '[profiles.asks]\nextends = "task"\nask = true\n'
                   '[profiles.parent]\nextends = "task"\nmay_spawn = ["plain"]')
    # Long, since an allocator writes over the start of what is freed.
    plain, named, refused, approved, control = ({"KEY": "x" * 300 + canary()} for _ in range(5))
    broker.start("task", env=plain)
    broker.start("task", env=named, flags=BOX)
    broker.refusal("task", env=refused, flags=["-e", "OTHER=1"])
    waiting = begin(broker, "asks", "sh", "-c", "echo ready; exec sleep infinity", env=approved)
    broker.ctl("approve", asked(broker)["id"]).ok()
    waiting.output.expect("ready")
    broker.start("parent", env=control)

    def held():
        return canaries_in(processes.read_memory(broker.process.pid)) - {
            broker.account.ambient_token}
    wait_for(lambda: held() == canaries_in(control["KEY"]), "the other values to be wiped")


def test_the_ceiling_bounds_it(account):
    profile = "[profiles.p]\nsecrets.KEY.from_caller = true\n"
    for ceiling, fits in (("env.from_caller = []", False), ('env.from_caller = ["K*"]', True),
                          ("secrets = {}", False), ('secrets."*".hosts = ["*"]', False),
                          ('secrets.KEY.file = "/key"', False),
                          ("secrets.KEY.from_caller = true", True)):
        assert (check(account, ceiling, profile) == []) == fits, ceiling


def test_the_review_commands_know_it(serve, account, internet):
    def policy(*words):
        return account.run("spawnctl", "policy", *words)

    text = swapped(internet) + """
        [profiles.few]
        commands = [["true"]]
        secrets.KEY = { from_caller = true, as_file = true }
        secrets.BASH_ENV.from_caller = true
    """
    broker = serve(text)
    secret, = broker.report("describe", "task")["secrets"]
    assert (secret["from_caller"], secret["source"]) == (True, "caller")
    findings = json.loads(policy("check", "--json").out)["findings"]
    assert [found["id"] for found in findings if found["profile"] == "few"] == ["loader-variable"]
    assert "secrets.KEY.from_caller" in policy("explain", "task").ok()
    assert "each request must bring" in policy("explain", "task", "--variable", "KEY").ok()
    assert {"task", "few"} <= set(policy("who-can", "caller:KEY").ok().split())
    assert "from each request" in policy("report").ok()
    for name in ("task", "few"):
        policy("verify", name).ok()
    assert "ran `true`" in broker.ctl("doctor", "-p", "few").out
    assert "caller:KEY" in broker.ctl("audit", "query", "--secret", "caller:KEY", "--json").ok()

    old = account.write("old.toml", 'version = 1\n[profiles.p]\nsecrets.KEY.file = "/key"')
    new = account.write("new.toml", "version = 1\n[profiles.p]\nsecrets.KEY.from_caller = true")
    assert "takes KEY from caller, not file:/key" in policy("diff", old, new).out
    for keys, fix in (('from_caller = true, cache = "5m"', "none is reused"),
                      ('from_caller = true, file = "key"', "exactly one"),
                      ("from_caller = false", "exactly one")):
        account.write_policy(f"[profiles.p]\nsecrets.KEY = {{ {keys} }}")
        result = policy("check")
        assert result.code != 0 and fix in result.out + result.err, keys
