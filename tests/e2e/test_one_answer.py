"""Describe, List, the audit log and the worker agree."""

import datetime

import pytest

from harness.wire import Wire

pytestmark = pytest.mark.also("root")


def test_describe_list_the_audit_log_and_the_worker_agree(serve, account):
    token = account.write_token("token", "{}")
    docs = account.mkdir("docs")
    broker = serve("""
        [profiles.p]
        extends = "plain"
        description = "An example"
        env.set = { EDITOR = "vi" }
        secrets.TOKEN = { file = "token", id = "example" }
        filesystem.read = ["~/docs"]
        limits.timeout = "10m"
    """)
    wire = Wire(account, broker.socket)
    profile, = wire.call("Describe", profile="p").profiles
    assert profile.description == "An example"
    assert profile.workspace.roots == [str(account.home / "src")]
    assert profile.env.set == ["EDITOR"]
    assert [getattr(grant, "from") for grant in profile.filesystem.read] == [str(docs)]
    assert (profile.network.mode, profile.ssh_agent.mode) == ("none", "off")
    assert profile.limits.timeout.seconds == 600

    argv = ["sh", "-c", f"cd {docs} && echo $EDITOR $TOKEN $OLDPWD; exec sleep infinity"]
    # By a link, so that what was asked for is not what was planned.
    account.sh("ln -s $PWD ~/shortcut").ok()
    spawn = wire.spawn(wire.open_channel(), *argv, profile="p", cwd=str(account.home / "shortcut"),
                       labels={"job": "7"})
    assert spawn.reader().expect(".*\n")[0].split() == ["vi", token, spawn.started.cwd]
    listed, = wire.call("List").spawns
    record, = broker.audit("spawn")
    assert listed.spawn_id == record["spawn_id"] == spawn.started.spawn_id
    assert listed.profile == record["profile"] == spawn.started.profile == "p"
    assert listed.argv == record["argv"] == argv
    assert record["cwd"] == spawn.started.cwd == str(account.project)
    assert listed.workspace == spawn.started.workspace == str(account.project)
    assert dict(listed.labels) == record["labels"] == {"job": "7"}
    assert [(s.name, s.id) for s in profile.secrets] == [("TOKEN", "example")]
    assert [(s["name"], s["id"]) for s in record["secrets"]] == [("TOKEN", "example")]


def test_each_spawn_refusal_and_exit_is_one_audit_line(broker):
    broker.sh("a", "exit 3").failed(3)
    broker.run("nope", "true").failed(125)
    broker.sh("b", "kill -KILL $$").failed(137)
    records = broker.audit()
    assert [r["event"] for r in records] == ["policy", "spawn", "exit", "refusal", "spawn", "exit"]
    for record in records:
        assert record["v"] == 1
        assert datetime.datetime.fromisoformat(record["time"]).tzinfo
    first, first_exit, refused, second, second_exit = records[1:]
    assert first["spawn_id"] == first_exit["spawn_id"] != second["spawn_id"]
    assert (first_exit["exit_code"], second_exit["signal"]) == (3, 9)
    assert (refused["profile"], refused["reason"]) == ("nope", "UNKNOWN_PROFILE")


def test_extends_merges_tables_and_replaces_lists_across_included_files(serve, account):
    account.write(account.config / "policy.d/child.toml", """
        [profiles.child]
        extends = "parent"
        env = { set = { B = "child" }, unset = ["USER"] }
    """)
    broker = serve("""include = ["policy.d/*.toml"]
        [profiles.parent]
        env = { set = { A = "parent", B = "parent" }, unset = ["LANG"] }
    """)
    env = broker.environment("child")
    assert (env["A"], env["B"], "LANG" in env, "USER" in env) == ("parent", "child", True, False)
