"""spawnctl audit tail, query and verify."""

import json
import re

import pytest

from harness.broker import Broker
from harness.logs import chained, compact, write_log
from harness.once import all_as_user  # noqa: F401


def audit(account, *arguments, **options):
    return account.run("spawnctl", "audit", *arguments, **options)


def records(account, *arguments, **options):
    return list(map(json.loads, audit(account, *arguments, "--json", **options).ok().splitlines()))


@pytest.fixture
def log(account):
    """Three days of three records."""
    day = [(f"0{hour}:00:00", compact(event="spawn", profile="p")) for hour in range(3)]
    return write_log(account, account.state / "audit", [(f"2026-01-0{d}", day) for d in (1, 2, 3)])


def rehashed(line):
    record = json.loads(line)
    return chained(record["seq"], record["time"], compact(event="other"), record["prev"])[0]


@pytest.mark.parametrize("file, change, line, kind", [
    (1, lambda a, b, c: [a, b.replace('"p"', '"q"'), c], 2, "edited"),
    (2, lambda a, b, c: [a, b, c.replace('"p"', '"q"')], 3, "edited"),
    (2, lambda a, b, c: [a, b, c.replace('"p"', '"q"').strip()], 3, "edited"),
    (2, lambda a, b, c: [a, b, c[:50] + "\n"], 3, "edited"),
    (1, lambda a, b, c: [a, b, c[:50]], 3, "edited"),
    (1, lambda a, b, c: [a, rehashed(b), c], 3, "edited"),
    (1, lambda a, b, c: [a, c], 2, "removed_record"),
    (0, lambda a, b, c: [b, c], 1, "removed_record"),
    (1, lambda a, b, c: [a, c, b], 2, "reordered"),
    (1, lambda a, b, c: [a, a, b, c], 2, "reordered"),
])
def test_verify_names_the_first_bad_record(account, log, file, change, line, kind):
    assert "records 1 to 9" in audit(account, "verify").ok()
    log[file].write_text("".join(change(*log[file].read_text().splitlines(keepends=True))))
    said = audit(account, "verify").failed(1).out
    assert re.match(rf"bad {log[file]}:{line}: .*\({kind}\)", said)


@pytest.mark.parametrize("file", [0, 1])
def test_verify_tells_a_removed_file_from_a_moved_one(account, log, file):
    def problem():
        return json.loads(audit(account, "verify", "--json").failed(1).out)["logs"][0]["problem"]
    text = log[file].read_text()
    log[file].unlink()
    assert (problem()["kind"], problem()["file"]) == ("removed_file", str(log[file + 1]))
    account.write(log[file], log[2].read_text())
    log[2].write_text(text)
    assert problem()["kind"] == "reordered"


@pytest.mark.parametrize("count", [0, 1, 3, 4, 9, 50])
def test_tail_counts_across_files(account, log, count):
    assert [r["seq"] for r in records(account, "tail", f"-n{count}")] == \
        list(range(max(1, 10 - count), 10))


def test_tail_follows_across_rotation(serve, account):
    broker = serve(argv=["spawnd", "--audit-max-size", "800K"])
    tail = account.start("spawnctl", "audit", "tail", "--follow", "--json")
    tail.output.expect('"event":"policy".*\n')
    for _ in range(3):
        broker.run("plain", "true", "x" * 110_000).ok()
    assert len(list(broker.state.glob("audit/*.jsonl"))) == 4
    for record in broker.audit()[1:]:
        assert json.loads(tail.output.expect("^.*\n")[0]) == record


def test_query_filters(serve, account):
    account.write_token("a.env")
    account.write_token("key", "{}")
    account.sh("ssh-keygen -q -N '' -t ed25519 -f ~/id")
    fingerprint = account.sh("ssh-keygen -lf ~/id.pub").ok().split()[1]
    broker = serve("""
        [profiles.env]
        env = { files = ["a.env"], allow = ["TOKEN"] }
        [profiles.file]
        secrets.KEY = { file = "key", id = "deploy" }
        [profiles.agent]
        ssh_agent = { mode = "filter", keys = ["~/id.pub"], sign = ["git"] }""")
    for profile in ("env", "file", "agent"):
        broker.run(profile, "true", flags=["--no-workspace", "--label", f"task={profile}"]).ok()
    broker.refusal("nope")

    def found(*flags):
        return " ".join(f"{r['event']}:{r['profile']}" for r in records(account, "query", *flags))
    for profile, names in (("env", ["TOKEN", account.config / "a.env"]),
                           ("file", ["KEY", "deploy", "~/.config/spawnd/key"]),
                           ("agent", [fingerprint, "../../id"])):
        for flags in (*(("--secret", name) for name in names), ("--label", f"task={profile}"),
                      ("-p", profile[:2] + "*")):
            assert found(*flags) == f"spawn:{profile} exit:{profile}"
    assert found("--label", "task", "--event", "exit") == "exit:env exit:file exit:agent"
    for caller in (account.user.name, str(account.user.uid)):
        assert found("--caller", caller, "--event", "refusal", "--since", "1h") == "refusal:nope"
    for flags in (("--caller", "nobody"), ("--until", "7d"),
                  ("--label", "task", "--label", "more")):
        assert found(*flags) == ""
    assert re.search(r"spawn +\S+ +file +\w{16} +true \(with KEY\)", audit(account, "query").ok())


def test_a_label_finds_what_its_spawn_did(account):
    write_log(account, account.state / "audit", [("2026-01-01", [
        ("01:00:00", compact(event=event, spawn_id=id, **more))
        for event, id, more in [
            ("spawn", "a", {"labels": {"task": "7"}}), ("spawn", "b", {}), ("denied", "b", {}),
            ("denied", "a", {}), ("signature", "a", {})]])])
    assert [r["seq"] for r in records(account, "query", "--label", "task=7")] == [1, 4, 5]


def test_a_linked_directory_of_logs_is_read_once(account, log):
    account.mkdir("all")
    account.symlink("all/web", account.state / "audit")
    account.symlink("all/same", account.state / "audit")
    account.symlink("all/loop", account.home / "all")
    assert len(records(account, "query", account.home / "all")) == 9


def test_a_named_socket_leads_to_its_brokers_log_and_policy(account, log):
    policy = account.write("other/policy.toml", "version = 1\n[profiles.elsewhere]\n")
    broker = Broker(account, ["spawnd", "--policy", policy, "--state-dir", account.home / "state"])
    broker.run("elsewhere", "true").ok()
    named = {"SPAWND_SOCKET": broker.socket}
    assert records(account, "tail")[-1]["profile"] == "p"
    assert records(account, "tail", env=named)[-1]["profile"] == "elsewhere"
    assert broker.report("policy", "explain", "elsewhere")["policy_path"] == str(policy)
    broker.stop()
    broker.ctl("audit", "verify").failed(2, "--state-dir")
    broker.ctl("policy", "check").failed(2, "--policy")
    account.run("spawnctl", "policy", "check", policy, env=named).ok()


def test_query_takes_local_times(account, log):
    flags = ["--since", "2026-01-02", "--until", "2026-01-02 23:30"]
    assert [r["seq"] for r in records(account, "query", *flags, env={"TZ": "Etc/GMT+1"})] \
        == [5, 6, 7]


def test_collected_logs_are_merged_by_time_and_homes_are_not_read(account):
    for place, hours in (("a/audit", "14"), ("b/deep/er", "23"), ("a/homes/1/p/home", "5")):
        write_log(account, account.home / "all" / place,
                  [("2026-01-01", [(f"0{h}:00:00", compact(event="x", host=h)) for h in hours])])
    assert [r["host"] for r in records(account, "query", account.home / "all")] == list("1234")
    assert audit(account, "verify", account.home / "all").ok().count("records 1 to 2") == 2


def test_a_damaged_line_is_reported_and_skipped(account, log):
    deep = '{"a":' + "[" * 100_000 + "]" * 100_000 + ',"event":"x","time":"2026-01-01T00:00:00Z"}'
    log[1].write_text(f"not JSON\n[]\n{deep}\n" + log[1].read_text())
    result = audit(account, "query", "--json").failed(1, *(f"{log[1]}:{n} " for n in (1, 2, 3)))
    assert len(result.out.splitlines()) == 9


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_no_text_forges_a_line_or_reaches_the_terminal(serve, account, flags):
    text = '\x1b[2J\x9b\x7f\u202e\r\n{"event":"spawn"}'
    broker = serve()
    broker.run("plain", "true", text, flags=["--label", "k=\u202e"]).ok()
    broker.refusal(text)
    odd = {"time": "2026-01-01T00:00:00Z", "event": text, "host": text, "caller": [text],
           "argv": [text, 1], "secrets": [text], "labels": text, "message": {text: text}}
    account.write(broker.state / "audit/other.jsonl", json.dumps(odd, ensure_ascii=False) + "\n")
    lines = audit(account, "query", *flags).ok().split("\n")
    assert len(lines) == 5 + (not flags) and all(re.fullmatch("[ -~]+", line) for line in lines)


@pytest.mark.parametrize("arguments, words", [
    (["query", "--since", "tuesday"], "not a time"), (["query", "--event", "spwan"], "no event"),
    (["query", "--since", "1h", "--until", "2h"], "after"), (["verify", "--head", "1"], "64"),
    (["tail", "."], "no audit log"), (["verify", "missing"], "No such file"),
    (["tail", "--state-dir", "."], "no audit log")])
def test_bad_input_is_an_error(account, log, arguments, words):
    audit(account, *arguments).failed(2, words)
