"""spawnctl audit query gives no false "no use": by any name, and from any time."""

import json
import random
import re
import shutil

import pytest

from harness import ssh
from harness.broker import PLAIN
from harness.logs import compact, write_log
from harness.once import all_as_user  # noqa: F401


def query(account, *arguments):
    return account.run("spawnctl", "audit", "query", *arguments)


def found(account, *arguments):
    return list(map(json.loads, query(account, *arguments, "--json").ok().splitlines()))


def holders(account, secret, *flags):
    return {one["profile"] for one in found(account, "--secret", secret, "--event=spawn", *flags)}


def run_each(broker, *profiles):
    for profile in profiles:
        broker.run(profile, "true", flags=["--no-workspace"]).ok()


@pytest.fixture
def store(account):
    """A stand-in for `pass`."""
    return account.write(account.config / "pass", "#!/bin/sh\necho made-up-value\n", 0o700)


def test_a_source_is_found_by_whatever_who_can_takes(serve, account, store):
    for name in ("key", "spare"):
        account.write_token(name, "{}")
    account.symlink(account.config / "link", "key")
    account.write_token("a.env", "FROM_ENV={}\n")
    fingerprint = account.sh(f"ssh-keygen -lf {ssh.make_key(account, 'work')}").ok().split()[1]
    profiles = {
        "first": 'secrets.FIRST = { file = "key", id = "deploy" }',
        "second": 'secrets.SECOND.file = "key"',
        "linked": 'secrets.LINKED.file = "link"',
        "work": f'secrets.WORK.command = ["{store}", "show", "work/github"]',
        "again": f'secrets.AGAIN = {{ command = ["{store}", "show", "work/github"], id = "gh" }}',
        "home": f'secrets.HOME_GH.command = ["{store}", "show", "home/github"]',
        "env": 'env = { files = ["a.env"], allow = ["FROM_ENV"] }',
        "literal": 'env.set.DB_PASSWORD = "made-up-password"',
        "inherits": 'env.inherit = ["CI_*"]',
        "by-path": 'ssh_agent = { mode = "filter", keys = ["~/.ssh/work.pub"], sign = ["git"] }',
        "by-print": f'ssh_agent = {{ mode = "filter", keys = ["{fingerprint}"], sign = ["git"] }}'}
    broker = serve("".join(f"[profiles.{name}]\n{keys}\n" for name, keys in profiles.items()) +
                   '[profiles.idle]\nsecrets.SPARE.file = "spare"\n')
    run_each(broker, "plain", *profiles)
    ids = {one["profile"]: one["secrets"][0]["id"] for one in broker.audit("spawn")
           if one["secrets"]}
    assert ids["work"] != ids["home"] and re.fullmatch(rf"command:{store}#\w{{16}}", ids["work"])

    for expected, names in (
            ("first second linked", ["FIRST", "LINKED", "deploy", "secrets.SECOND", "key",
                                     "~/.config/spawnd/link"]),
            ("work again", ["WORK", "gh", "work/github", ids["work"]]),
            ("home", ["home/github", ids["home"]]),
            ("work again home", [f"command:{store}", str(store)]),
            ("env", ["FROM_ENV", "a.env"]),
            ("literal", ["DB_PASSWORD", "set:DB_PASSWORD"]),
            ("inherits", ["CI_JOB_TOKEN"]),
            ("by-path by-print", [fingerprint, "~/.ssh/work", "~/.ssh/work.pub"])):
        for name in names:
            answer, = broker.report("policy", "who-can", name)["policies"]
            assert holders(account, name) == set(expected.split()), name
            assert {one["profile"] for one in answer["profiles"]} == set(expected.split()), name
    assert query(account, "--secret", "SPARE").ok() == ""
    for name in ("SPAR", "work/gitlab", "SHA256:" + "A" * 43, ""):
        assert query(account, "--secret", name).failed(2, "no policy", f'"{name}"').out == ""
    query(account, "--secret", "FIRST", "--secret", "SPAR").failed(2, '"SPAR"')


def test_a_name_from_an_older_policy_finds_its_source_under_the_new_one(serve, account):
    account.write_token("key", "{}")
    broker = serve('[profiles.old]\nsecrets.OLD.file = "key"')
    account.write_policy('[profiles.new]\nsecrets.NEW.file = "key"' + PLAIN)
    broker.ctl("reload").ok()
    run_each(broker, "new", "plain")
    assert holders(account, "OLD", "--since", broker.audit("spawn")[0]["time"]) == {"new"}


def test_an_id_tells_commands_apart_and_shows_nothing_of_a_password(serve, account, store):
    def policy(password):
        return "".join(f'[profiles.{name}]\nsecrets.KEY.command = ["{store}", "-u", "ana:{word}"]\n'
                       for name, word in (("a", password), ("b", "another")))
    broker = serve(policy("swordfish"))
    run_each(broker, "a", "b")
    account.write_policy(policy("changed") + PLAIN)
    broker.ctl("reload").ok()
    run_each(broker, "a")
    a, b, later = (one["secrets"][0]["id"] for one in broker.audit("spawn"))
    assert a == later != b
    then, = broker.report("policy", "who-can", a, "--at", broker.audit()[-1]["time"])["policies"]
    assert a in [one["holder"]["id"] for one in then["profiles"]]
    assert not [path for path in broker.state.glob("audit/**/*.json*")
                if "swordfish" in path.read_text()]


def test_an_id_confirms_no_guess_at_a_password_that_looks_like_any_word(serve, account):
    tool = account.write(account.config / "tool", "#!/bin/sh\necho made-up-value\n", 0o700)

    def policy(word):
        return (f'[profiles.a]\nsecrets.A.command = ["echo", "said-{word}"]\n'
                f'[profiles.b]\nsecrets.B.command = ["echo", "said-otherwise"]\n'
                f'[profiles.c]\nsecrets.C.command = ["{tool}", "{word}"]\n')
    broker = serve(policy("hunter2"))
    run_each(broker, *"abc")
    account.write_policy(policy("hunter3") + PLAIN)
    broker.ctl("reload").ok()
    run_each(broker, *"abc")
    spawns = broker.audit("spawn")
    ids = [one["secrets"][0]["id"] for one in spawns]
    assert ids[:3] == ids[3:] and len(set(ids)) == 3
    assert not [path for path in broker.state.glob("audit/**/*.json*")
                if "said-" in path.read_text()]
    assert holders(account, "A") == holders(account, ids[0]) == {"a"}
    assert found(account, "--secret", "hunter2", "--event", "spawn") == [spawns[2]]


def test_a_file_that_no_source_names_is_found_in_the_spawns_that_had_it(serve, account):
    for name in ("kept/npmrc", "kept/other", "tools/token", account.project / "token"):
        account.write(name, "made up")
    broker = serve('''[profiles.copy]
        filesystem.home_files = { ".npmrc" = "~/kept/npmrc", ".other" = "~/kept/other" }
        [profiles.reader]
        filesystem.read = ["~/tools"]''')
    run_each(broker, "copy", "reader", "plain")
    broker.run("plain", "true").ok()
    broker.run("copy", "true", flags=["--no-workspace", "--only-secret", ".other"]).ok()
    copy, reader, _, working, _ = broker.audit("spawn")
    for name, spawn in (("~/kept/npmrc", copy), (".npmrc", copy), ("~/tools/token", reader),
                        (account.project / "token", working)):
        assert found(account, "--secret", name, "--event", "spawn") == [spawn], name
    query(account, "--secret", "~/src/nowhere/token").failed(2, "no policy")


def test_shipped_records_are_searched_without_their_archive(serve, account, store):
    broker = serve("".join(
        f'[profiles.{name}]\nsecrets.{name.upper()}.command = ["{store}", "{entry}"]\n'
        for name, entry in (("a", "one"), ("b", "one"), ("c", "two"))))
    run_each(broker, *"abc")
    # As a shipper may store them.
    copy = account.write("copy/all.jsonl", "".join(
        json.dumps(record, sort_keys=True) + "\n" for record in broker.audit()))
    assert holders(account, "A", copy) == {"a", "b"}
    query(account, "--secret", "one", copy).failed(2, "archived policy is missing", "no policy")
    shutil.copytree(broker.state / "audit/policies", copy.parent / "policies",
                    copy_function=lambda old, new: account.write(new, open(old).read()))
    (copy.parent / "policies").chmod(0o755)
    assert holders(account, "one", copy) == {"a", "b"}


def test_a_running_spawn_and_a_sandboxs_background_process_are_listed(serve, account):
    account.write_token("key", "{}")
    broker = serve('[profiles.p]\nextends = "plain"\nsecrets.KEY.file = "key"')
    broker.run("p", "echo", "over").ok()
    broker.sh("p", "sleep infinity >/dev/null 2>&1 &", flags=["--sandbox", "box"]).ok()
    broker.start("p")
    run_each(broker, "plain")
    _, left, running, last = broker.audit("spawn")
    flags = ["--secret", "KEY", "--since", last["time"]]
    assert found(account, *flags) == [left, running]
    assert re.search(r"its sandbox had not ended.*\n.*\(had not ended", query(account, *flags).ok())
    broker.ctl("stop", "-p", "p", "box").ok()
    assert found(account, *flags) == [left, running, *broker.audit("sandbox_end")]
    run_each(broker, "plain")
    assert found(account, *flags[:3], broker.audit("spawn")[-1]["time"]) == [running]


@pytest.mark.parametrize("flags", [["--secret", "KEY"], ["--label", "task"]])
def test_spawns_from_earlier_days_are_listed(account, flags):
    def spawn(id, **more):
        # A caller's labels cannot pass for the record's own fields.
        return compact(event="spawn", spawn_id=id, **more, secrets=[{"name": "KEY"}],
                       labels={"task": "7", "sandbox_id": "gone", "spawn_id": "over"})
    days = {
        "01": [spawn("long"), spawn("over"), spawn("left", sandbox_id="kept"),
               spawn("cleared", sandbox_id="gone"), compact(event="spawn", spawn_id="other"),
               *(compact(event="exit", spawn_id=id) for id in ("left", "cleared"))],
        "02": [compact(event="exit", spawn_id="over"),
               compact(event="sandbox_end", sandbox_id="gone")],
        "09": [compact(event="exit", spawn_id="long"),
               compact(event="sandbox_end", sandbox_id="kept")]}
    write_log(account, account.state / "audit", [
        (f"2026-01-{day}", [("12:00:00", one) for one in all]) for day, all in days.items()])

    def listed(*times):
        return [one["seq"] for one in found(account, *flags, *times)]
    assert listed("--since", "2026-01-04", "--until", "2026-01-05") == [1, 3]
    assert listed("--since", "2026-01-02T11:00:00Z", "--until", "2026-01-05") == [1, 2, 3, 4, 8, 9]
    assert listed("--since", "2026-01-04") == [1, 3, 10, 11]
    assert listed("--since", "2026-01-04", "--event", "exit") == [10]
    assert listed("--since", "2026-01-11") == []


def test_questions_answers_and_narrowing_are_found_and_shown(account):
    asked = dict(spawn_id="a", id="q1", kind="request", argv=["git"], remote_host="a.test",
                 remote_port=443, name="KEY", secret="deploy", method="POST", path="/b\x1b",
                 refs=["refs/heads/main"])
    write_log(account, account.state / "audit", [("2026-01-01", [("12:00:00", one) for one in (
        compact(event="question", id="q0", kind="spawn", argv=["git", "push"]),
        compact(event="spawn", spawn_id="a", argv=["git"], secrets=[{"name": "KEY"}],
                restrict={"read_only": True}, approval="q0", labels={"task": "7"}),
        compact(event="question", **asked),
        compact(event="answer", **asked, outcome="approved", approver={"user": "ben"}))])])
    for flags in (["--secret", "KEY"], ["--label", "task"]):
        assert [one["seq"] for one in found(account, *flags)] == [2, 3, 4]
    assert [one["seq"] for one in found(account, "--event=question", "--event=answer")] == [1, 3, 4]
    _, whole, spawn, _, answer = account.run("spawnctl", "audit", "tail").ok().splitlines()
    assert whole.endswith("id=q0 kind=spawn git push")
    assert '(narrowed {"read_only":true}) (approval q0)' in spawn
    assert answer.endswith('id=q1 outcome=approved by=ben kind=request POST "a.test/b\\u001b" '
                           "name=KEY ref=refs/heads/main")


def test_a_torn_record_is_found_by_its_own_time(serve, account):
    old, = write_log(account, account.state / "audit",
                     [("2020-01-01", [("12:00:00", compact(event="x"))])])
    old.write_text(old.read_text() + '{"v":1,')
    torn, = serve().audit("torn")
    assert '"torn"' in old.read_text()
    assert found(account, "--since", "1h", "--event", "torn") == [torn]
    assert found(account, "--until", "2021-01-01", "--event", "torn") == []


def test_the_files_of_other_days_are_not_read(account):
    record = compact(event="spawn", spawn_id="a", secrets=[{"name": "KEY"}])
    # The clock went back.
    files = write_log(account, account.state / "audit", [
        (f"2026-01-0{day}", [("00:00:00", record), ("23:59:59", record)]) for day in "125259"])
    for path in (files[0], files[5]):
        path.chmod(0)
    # Only the last line of these is looked at.
    for path in (files[1], files[3]):
        path.write_text("damage\n" + path.read_text())
    times = ["--since", "2026-01-03T00:00:00Z", "--until", "2026-01-08T23:59:59Z"]
    assert [one["seq"] for one in found(account, *times)] == [5, 6, 9, 10]
    query(account, "--since", "2026-01-02T23:59:59Z").failed(1, files[3], files[5])
    # An earlier spawn may be there, so this answer is not whole.
    query(account, *times, "--secret", "KEY").failed(1, files[0])


def test_the_archive_of_any_commands_can_be_read_back(serve, account):
    dice = random.Random(1)
    parts = [*" \n\t'\"\\#;$=:é/", " ", "-u ", "a:b", "--password ", "TOKEN=", "a://b:c@d", "sh"]

    def words():
        return json.dumps(["tool", *("".join(dice.choices(parts, k=6)) for _ in range(3))])
    broker = serve(f"""[profiles.p]\nsecrets.KEY.command = {words()}
        commands = [{", ".join(words() for _ in range(200))}]""")
    archive, = broker.state.glob("audit/policies/*")
    assert "[secret] " in archive.read_text()
    assert query(account, "--secret", "KEY").ok() == ""
