"""The policy, the audit log and the home that spawnd 0.1.0 left in tests/release/ still open."""

import json

import pytest

from harness import release
from harness.broker import Broker, nested, read_audit
from harness.engine import Engine
from harness.release import KEPT

pytestmark = pytest.mark.isolated

EVENTS = {"spawn", "exit", "sandbox_start", "sandbox_end", "refusal", "denied", "signature",
          "reload", "policy", "suppressed", "prune", "torn"}
ANSWERS = (KEPT / "answers.json").read_text()


def assert_still_says(new, old, where="the answer"):
    """An object may have gained fields and a profile guarantees. Nothing else may differ."""
    if where.endswith(".guarantees"):
        assert set(old) <= set(new), where
    elif isinstance(old, dict):
        assert old.keys() <= new.keys(), where
        for key in old:
            assert_still_says(new[key], old[key], f"{where}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), (where, new, old)
        for index, pair in enumerate(zip(new, old)):
            assert_still_says(*pair, f"{where}[{index}]")
    else:
        assert new == old, where


@pytest.fixture
def stage(account):
    return release.Stage(account)


@pytest.fixture
def log(account):
    """Puts the kept log in the state directory, and returns its records."""
    account.mkdir(account.state, 0o700)
    audit = account.mkdir(account.state / "audit", 0o700)
    for path in (KEPT / "audit").rglob("*.json*"):
        account.write(audit / path.relative_to(KEPT / "audit"), path.read_bytes())
    for full in sorted(audit.glob("*.jsonl"))[:-1]:
        full.chmod(0o400)
    return read_audit(account.state)


def test_the_policy_passes_the_check_and_describes_the_same_profiles(stage, account):
    account.run("spawnctl", "policy", "check", "--fail-on", "error",
                env={"CREDENTIALS_DIRECTORY": account.root / "credentials"}).ok()
    broker = stage.serve()
    old = json.loads(ANSWERS.replace(release.MADE_IN, str(account.root)))["profiles"]
    assert broker.profiles() == list(old)
    assert_still_says({name: broker.report("describe", name) for name in old}, old)


def test_its_profiles_spawn_with_what_they_name(stage, account):
    broker = stage.serve()
    env = broker.environment("work", flags=["-e", "FROM_CALLER=offered"])
    assert env.items() >= {**stage.secrets, "EDITOR": "vi", "FROM_BROKER": "inherited",
                           "FROM_CALLER": "offered"}.items()
    assert "LOGNAME" not in env
    seen = broker.sh("work", f"greet; cat .env {account.home}/docs/*;"
                     "git config --global user.name; touch ~/.cache/shared/made")
    assert seen.ok().split() == ["hello", "public", "Ana"]
    assert (account.home / "cache/made").exists()
    broker.run("work", "touch", ".git/hooks/new").failed(1, "Read-only")
    assert broker.run("work", *nested("status", "echo", "child")).ok() == "child"
    assert broker.refusal("status", argv=["id"]) == "COMMAND_NOT_ALLOWED"

    # These have other credentials than "work", so each gets a project of its own.
    signers, onlines = account.mkdir("src/signer"), account.mkdir("src/online")
    assert broker.refusal("signer") == "WORKSPACE_SHARED"
    sign = "echo text | ssh-keygen -Y sign -f ~/.ssh/work.pub -n "
    assert "SSH SIGNATURE" in broker.sh("signer", sign + "git", cwd=signers).ok()
    broker.sh("signer", sign + "file", cwd=signers).failed(255)
    assert broker.environment("online", cwd=onlines)["API_TOKEN"].startswith("spawnd-placeholder-")
    assert broker.run("remote", "pwd").ok() == "/usr"


def test_its_container_profile_spawns(stage, account):
    broker = stage.serve(env=Engine(account).env)
    assert broker.sh("boxed", "id -u; pwd; cat in-container").ok() == "405\n/etc\nyes"


def test_the_system_policy_runs_its_worker_as_another_user(system):
    root = system.owner
    root.write(root.config / "policy.toml", (KEPT / "config/system.toml").read_text())
    broker = Broker(root, system.argv).called_by(system.ana, system.socket)
    assert broker.run("build", "id", "-un").ok() == "builder"


def test_the_log_reads_whole_and_gives_the_same_answers(log, account):
    assert {record["event"] for record in log} == EVENTS
    assert release.ask(account, "audit", "query") == log
    shown = account.run("spawnctl", "audit", "tail", "-n", str(len(log))).ok()
    assert all(event in shown for event in EVENTS)
    audit = "/home/.local/state/spawnd/audit"
    answers = ANSWERS.replace(release.MADE_IN + audit, f"{account.root}{audit}")
    for asked in json.loads(answers)["log"]:
        answer = release.ask(account, *asked["question"])
        if asked["question"] == ["audit", "query", "--secret", "prod"]:
            # That release missed this spawn, which had the same file under another name.
            missed = [record for record in answer if record["profile"] == "guest"]
            assert [record["event"] for record in missed] == ["spawn", "exit"]
            assert missed[0]["secrets"][0]["source"].endswith("/filed.token")
            answer = [record for record in answer if record not in missed]
        # The release missed that "remote" logs in to the broker's own machine.
        for version in answer["policies"] if "who-can" in asked["question"] else []:
            missed = version["profiles"].pop()
            assert (missed["profile"], missed["route"][0]["by"]) == ("remote", "host")
        assert_still_says(answer, asked["answer"], " ".join(asked["question"]))


def test_a_new_broker_continues_the_chain(log, stage, account):
    broker = stage.serve()
    broker.run("base", "true").ok()
    broker.stop()
    records = broker.audit()
    assert records[:len(log)] == log
    assert [record["event"] for record in records[len(log):]] == ["policy", "spawn", "exit"]
    assert records[len(log)]["prev"] == log[-1]["hash"]
    verified, = release.ask(account, "audit", "verify", "--head", log[-1]["hash"])["logs"]
    assert (verified["first_seq"], verified["last_seq"]) == (log[0]["seq"], records[-1]["seq"])


def test_the_next_spawn_finds_the_home_with_its_files_and_modes(stage, account):
    old = json.loads(ANSWERS)["home"]
    assert {"./bin/tool f 755 ", "./notes/empty d 755 ", "/tmp/scratch f 644 "} < set(old)
    archive = account.write("homes.tar.gz", (KEPT / "homes.tar.gz").read_bytes())
    account.run("tar", "-xpf", archive, "-C", account.mkdir(account.state, 0o700)).ok()
    broker = stage.serve()
    assert set(broker.sh("work", release.SURVEY).ok().splitlines()) >= set(old)
    assert broker.sh("work", "~/bin/tool").ok() == "kept"
    broker.sh("base", "~/bin/tool").failed(127)
