"""What a broker writes to the audit log, and that the chain holds through trouble."""

import concurrent.futures
import hashlib
import json
import os
import pathlib
import re
import shlex
import socket
import subprocess

import pytest

from harness import wire
from harness.broker import PLAIN, Broker
from harness.logs import compact, write_log
from harness.waiting import PATIENCE, wait_for

BULK = "x" * 9000  # Fills a file of a log that is kept to 64K.


def verify(account, *flags):
    report = json.loads(account.run("spawnctl", "audit", "verify", "--json", *flags).ok())
    log, = report["logs"]
    return log


def files(broker):
    return sorted(broker.state.glob("audit/*.jsonl"))


def archives(broker):
    return {path.stem for path in broker.state.glob("audit/policies/*")}


@pytest.mark.also("root")
def test_each_record_names_the_archived_policy_that_decided_it(serve, account):
    broker = serve(f'[profiles.p]\nenv.set = {{ API_TOKEN = "{account.ambient_token}" }}')
    worker = broker.start("plain", "echo ready; cat")
    account.write_policy(PLAIN)
    broker.ctl("reload").ok()
    worker.stdin.close()
    worker.wait(PATIENCE)
    broker.refusal("p")
    old, new = (record["policy"] for record in broker.audit("policy"))
    assert [(r["event"], r["policy"]) for r in broker.audit()] == [
        ("policy", old), ("spawn", old), ("policy", new), ("reload", new), ("exit", old),
        ("refusal", new)]
    assert {record["caller"]["user"] for record in broker.audit()} == {account.user.name}
    text, = json.loads((broker.state / f"audit/policies/{old}.json").read_text())["texts"]
    assert "API_TOKEN" in text and account.ambient_token not in text
    assert hashlib.sha256(hashlib.sha256(text.encode()).digest()).hexdigest() == old != new
    assert verify(account)["last_seq"] == 6


@pytest.mark.also("root")
def test_nothing_runs_under_a_policy_that_cannot_be_archived(serve, account):
    obstacle = account.write(account.state / "audit/policies", "not a directory")
    broker = serve()
    assert broker.refusal("plain", "audit log") == "AUDIT_FAILED"
    obstacle.unlink()
    broker.assert_serving()
    assert [r["event"] for r in broker.audit()] == ["refusal", "policy", "spawn", "exit"]


def test_a_token_that_the_broker_does_not_hold_is_blanked_too(serve):
    broker = serve()
    token = "ghp_" + "a1" * 18
    broker.run("plain", "true", "--password", "two words", token, f"echo {token} kept").ok()
    assert broker.audit("spawn")[0]["argv"] == [
        "true", "--password", "[secret]", "[secret]", "echo [secret] kept"]


COMMIT = "3f786850e387550fdab836ed7e6dc881de23001b"
# PW stands for a password that looks like any other word.
BLANKED = [
    "curl -u ana:PW https://a.test", "curl -uana:PW", "curl --user=ana:PW", "curl -su 'ana:PW'",
    "curl https://a.test/git --proxy-user ana:PW", "sudo -E mysql -u git -pPW app", "mysql -p'PW'",
    "tool -pPW9", "sshpass -p PW ssh a.test", "docker login -u ana -p PW", "redis-cli -a PW",
    "curl -H 'Authorization: Bearer PW'", "curl -H 'authorization: Basic PW'",
    "curl -H 'Authorization:Bearer PW'", "curl -H 'Authorization:Basic PW'",
    "curl --header 'X-Api-Key: PW'", "curl -H PRIVATE-TOKEN:PW", "curl --oauth2-bearer PW",
    "git -c 'http.extraheader=Authorization: token PW' fetch", "tool Bearer PW",
    """curl -d '{"user": "ana", "password":"PW"}'""", "env TOKEN='PW' tool", "tool -password PW",
    f"git clone https://{COMMIT}@a.test/b", f"git config a.b {COMMIT}", f"tool {COMMIT}",
    f"curl -u {COMMIT}:x", f"tool {COMMIT}:x-oauth-basic", f"tool {COMMIT}:x",
    f"echo git {COMMIT}", f"git push https://{COMMIT}:main@a.test/b", f"git push {COMMIT}@a.test:b",
    f"git fetch https://a.test/b?key={COMMIT}", f"git -c a.b={COMMIT} fetch",
    f"git -c 'http.extraheader=X-Auth: {COMMIT}' fetch", f"git tag -m 'it is {COMMIT}' v1",
    f"git push -o {COMMIT}", f"git remote add a {COMMIT}", f"tool sha256:{COMMIT}",
    "curl -H 'Authorization: ApiKey PW'", "curl -fsSLu ana:PW", "curl 'https://ana:PW$x@a.test'",
    "tool --index=https://a.test/,https://ana:PW@b.test/",
    "mysql git -pPW", "curl -u ana:PW https://a.test/git"]
KEPT = [
    f"git push origin {COMMIT}:main", f"tool +{COMMIT}:refs/heads/main", f"git checkout {COMMIT}",
    f"git diff {COMMIT}..{COMMIT}~2", f"docker pull a.test/b@sha256:{COMMIT}{COMMIT[:24]}",
    "git push origin -u HEAD:fix-token", "git push origin fix-token:main", "mkdir -pv a",
    "docker run -u 1000:1000 -p8080:80/tcp -p 53:53 a", "find . -print0", "cc -pthread a.c",
    "date -u +%H:%M", "pip install -U git+https://a.test/b", "mysql -u ana -p app",
    "sshpass -e ssh -p 22 a.test", "ssh -p2222 a.test", f"git -C a -c b=c reset --hard {COMMIT}",
    f"sudo -E git cherry-pick -x {COMMIT}", f"git -C $dir show {COMMIT}:a", f"push {COMMIT}:main",
    f"git push --force-with-lease=main:{COMMIT} origin {COMMIT}:login"]


def logged_words(broker, *words):
    broker.run("plain", "true", *words, flags=["--no-workspace"]).ok()
    return broker.audit("spawn")[-1]["argv"][1:]


def test_a_password_is_blanked_by_its_place_and_a_commit_is_kept(serve):
    broker = serve()

    def logged(command):
        """As a program's arguments, and as a script that goes on."""
        for words in (shlex.split(command), ["sh", "-c", f"{command}; echo after"]):
            yield words, logged_words(broker, *words)
    for command in BLANKED:
        for words, argv in logged(command.replace("PW", "swordfish")):
            text = " ".join(argv)
            assert "[secret]" in text and "swordfish" not in text and COMMIT not in text, command
            assert argv[0] == words[0] and ("after" in text) == (words[0] == "sh"), command
    for command in KEPT:
        for words, argv in logged(command):
            assert argv == words


def test_a_password_goes_whole_and_hides_no_script(serve):
    broker = serve()
    for command in ("curl -u 'ana:sword fish;'", "tool -u 'ana:sword$fish'", "mysql '-psword fish'",
                    "python3 tool.py '--password=sword;fish'", "tool 'https://a:sword$fish@a.test'",
                    "python3 -m tool --password 'sword fish'", "tool -H 'Cookie: a=sword; b=fish'"):
        text = " ".join(logged_words(broker, *shlex.split(command)))
        assert "[secret]" in text and not re.search("(?<!pas)sword|fish", text), command
    for command in ("tool -u './wipe all; :'", "bash -c -u 'a:;./wipe'", "perl '-pe;wipe()'",
                    "bash --rcfile curl -c -u './wipe; :'", "python3.11 '-ca_token=1;wipe()'",
                    "sh -c -- '--a_token=1;./wipe'", "env '-SA_TOKEN=1 ./wipe'",
                    "ssh a.test bearer '; ./wipe all'", "sh -c 'a://b:c@d;./wipe'",
                    """sh -c 'curl -H "Authorization: word" a.test/wipe'"""):
        assert "wipe" in " ".join(logged_words(broker, *shlex.split(command))), command


def test_no_command_line_is_too_much_to_blank(serve):
    """Each took minutes, in the broker."""
    broker = serve()
    name = "a_" * 30_000
    for words in ([name + " :" * 30_000], [name + "token:" + " Bearer" * 9000],
                  [name + "token:", *["Bearer"] * 9000]):
        assert logged_words(broker, *words) == words


def test_a_comment_or_a_label_has_no_commits(serve):
    text = f"git checkout {COMMIT} {COMMIT}:main"
    broker = serve(f"# {text}")
    broker.run("plain", "true", flags=["--label", f"note={text}"]).ok()
    assert broker.audit("spawn")[0]["labels"] == {"note": "git checkout [secret] [secret]"}
    assert not [path for path in broker.state.glob("audit/**/*.json*")
                if COMMIT in path.read_text()]


def test_policies_that_differ_beside_a_password_are_told_apart(account):
    def write(name, *words):
        return account.write(f"{name}/policy.toml",
                             f"version = 1\n[profiles.p]\ncommands = [{json.dumps(words)}]")

    def hash_of(path):
        return json.loads(account.run("spawnctl", "policy", "check", "--offline", "--json",
                                      "--policy", path).out)["policy_hash"]
    for old, new, alike in (
            ('curl -u "ana:swordfish" a.test\nls', 'curl -u "ana:swordfish" b.test\nls', False),
            # Or the hash would confirm a guess.
            ("curl -u ana:swordfish a.test", "curl -u ana:marlin a.test", True),
            ("curl -u 'ana:sword fish' a.test", "curl -u 'ana:sword tail' a.test", True),
            ("curl -u ana:sword$fish a.test", "curl -u ana:sword$tail a.test", True)):
        paths = write("old", "sh", "-c", old), write("new", "sh", "-c", new)
        assert (hash_of(paths[0]) == hash_of(paths[1])) == alike, old
        diff = account.run("spawnctl", "policy", "diff", "--offline", *paths)
        assert diff.code == 1 and "commands" in diff.out and "sword" not in diff.out, diff
    assert len({hash_of(write("old", "git", "checkout", commit))
                for commit in (COMMIT, COMMIT[::-1])}) == 2


def test_brokers_share_one_chain_across_rotation(account):
    account.write_policy(PLAIN)
    brokers = []
    for name in "ab":
        path = account.runtime / name
        argv = ["spawnd", "--socket", path, "--audit-max-size", "800K"]
        brokers.append(Broker(account, argv).called_by(account, path))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: brokers[i % 2].run("plain", "true", BULK).ok(), range(40)))
    assert len(files(brokers[0])) > 2 and len(brokers[0].audit("spawn")) == 40
    assert verify(account)["last_seq"] == len(brokers[0].audit())


@pytest.mark.parametrize("date", ["2001-01-01", "2999-01-01"])
def test_another_day_gets_another_file_whichever_way_the_clock_went(serve, account, date):
    records = [("12:00:00", compact(event="x"))]
    first, = write_log(account, account.state / "audit", [(date, records)])
    broker = serve()
    assert files(broker)[0] == first and len(files(broker)) == 2
    assert verify(account)["last_seq"] == 2


def test_a_torn_tail_is_recorded_by_the_next_writer(serve, account):
    broker = serve()
    broker.run("plain", "true").ok()
    broker.kill()
    path, = files(broker)
    os.truncate(path, path.stat().st_size - 100)
    torn = path.read_text().rsplit("\n", 1)[1]
    assert verify(account)["torn_tail"]["line"] == 3
    assert "crash" in account.run("spawnctl", "audit", "verify").ok()
    assert serve().audit("torn")[0]["text"] == torn
    log = verify(account)
    assert (log["mended"], log["torn_tail"]) == (1, None)


@pytest.mark.parametrize("running", [True, False], ids=["cut-while-running", "edited-at-rest"])
def test_the_next_writer_does_not_cover_up_damage(serve, account, running):
    broker = serve()
    broker.run("plain", "true").ok()
    if not running:
        broker.stop()
    path, = files(broker)
    *lines, last = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines) + ("" if running else last.replace("plain", "other").strip()))
    (broker if running else serve()).assert_serving()
    said = account.run("spawnctl", "audit", "verify").failed(1).out
    assert ("record 3 is missing" if running else f"{path}:3") in said


def test_a_head_from_the_brokers_log_shows_that_the_end_was_cut(serve, account):
    broker = serve()
    wait_for(lambda: "audit head" in broker.log(), "the first head")
    broker.assert_serving()
    broker.stop()
    first, *_, last = re.findall(r"audit head (\w+)", broker.log())
    assert verify(account, "--head", first, "--head", last)["head"] == last
    path, = files(broker)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    verify(account, "--head", first)
    assert last in account.run("spawnctl", "audit", "verify", "--head", last).failed(1).out


@pytest.mark.isolated
def test_under_systemd_the_head_goes_to_the_journal(account, cleanup):
    # /run is the tests' own.
    path = pathlib.Path("/run/systemd/journal/socket")
    path.parent.mkdir(parents=True)
    cleanup.callback(os.removedirs, path.parent)
    journal = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    journal.bind(str(path))
    cleanup.callback(path.unlink)
    path.chmod(0o666)
    journal.settimeout(PATIENCE)
    account.write_policy(PLAIN)
    log = account.write("log", "")
    with log.open("w") as file:
        account.start("spawnd", stderr=file,
                      env={"JOURNAL_STREAM": f"{log.stat().st_dev}:{log.stat().st_ino}"})
    entry = journal.recv(4096).decode()
    assert f"SPAWND_AUDIT_HEAD={verify(account)['head']}\n" in entry


def test_pruning_by_size_keeps_the_chain_and_the_policy_in_force(serve, account):
    broker = serve("# first", argv=["spawnd", "--audit-max-size", "64K"])
    first, = archives(broker)
    account.write_policy(PLAIN)
    broker.ctl("reload").ok()
    for _ in range(12):
        broker.run("plain", "true", BULK).ok()
    wait_for(lambda: first not in archives(broker), "the first policy to go")
    broker.stop()
    assert verify(account)["first_seq"] > 1
    assert archives(broker) == {record["policy"] for record in broker.audit("policy")}
    assert sum(path.stat().st_size for path in files(broker)) < (64 << 10) + 3 * len(BULK)
    for path in files(broker)[:2]:
        path.unlink()
    assert "removed_file" in account.run("spawnctl", "audit", "verify").failed(1).out


def test_pruning_by_age_keeps_the_policy_of_an_idle_broker(serve, account):
    def load(digit, time):
        account.write(account.state / f"audit/policies/{digit * 64}.json", "{}")
        return time, compact(host="h", event="policy", policy=digit * 64, files=["/p.toml"],
                             load_time=f"2001-01-01T{time}Z")
    old, = write_log(account, account.state / "audit",
                     [("2001-01-01", [load("1", "01:00:00"), load("2", "02:00:00")])])
    broker = serve(argv=["spawnd", "--audit-retention", "30d"])
    broker.stop()
    assert not old.exists() and verify(account)["first_seq"] == 3
    own, carried = broker.audit("policy")
    assert carried["load_time"] == "2001-01-01T02:00:00Z"
    assert archives(broker) == {own["policy"], "2" * 64}


@pytest.mark.parametrize("flag, value", [("--audit-retention", "soon"), ("--audit-retention", "0"),
                                         ("--audit-max-size", "1K"), ("--audit-max-size", "big")])
def test_a_bad_retention_is_an_error(account, flag, value):
    account.run("spawnd", flag, value).failed(2, flag)


@pytest.mark.parametrize("account", ["user"], indirect=True)
def test_a_flood_of_refusals_is_counted_and_not_written(serve, account):
    broker = serve()
    client = wire.Wire(account, broker.socket)
    request = wire.spawn_request("", "true", profile="nope")
    for _ in range(100):
        for call in [client.spawn_bytes(request) for _ in range(50)]:
            assert call.code().name != "OK"
    broker.sh("plain", "sleep 600 &").ok()
    broker.stop()
    assert len(broker.audit("notice")) == 1
    written, counted = broker.audit("refusal"), broker.audit("suppressed")
    assert 4000 <= len(written) == 5000 - sum(record["count"] for record in counted) < 5000
    assert list(counted[0]["counts"]) == ["refusal:UNKNOWN_PROFILE"]
    assert counted[0]["caller"] == written[0]["caller"]
    verify(account)


@pytest.mark.isolated
@pytest.mark.also("root")
def test_spawns_are_refused_while_the_disk_is_full(serve, account, cleanup):
    disk = account.mkdir(account.state / "audit")
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size=64k,mode=700,uid={account.user.uid}",
                    "audit", disk], check=True)
    cleanup.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
    broker = serve()
    account.sh(f"cat /dev/zero > {disk}/filler").failed(1, "No space")
    broker.run("plain", "sh", "-c", "touch ran", BULK).failed(125, "No space")
    assert not (account.project / "ran").exists()
    assert verify(account)["torn_tail"] is None
    (disk / "filler").unlink()
    broker.run("plain", "sh", "-c", "touch ran", BULK).ok()
    assert len(broker.audit("spawn")) == 1 and verify(account)["mended"] == 0


def test_after_sigkill_under_load_every_worker_that_ran_has_its_record(serve, account):
    broker = serve()
    run = " ".join(broker.run_argv("plain", "touch", "ran-$0-$i"))
    callers = [account.start("sh", "-c", f"i=0; while {run}; do i=$((i+1)); done", str(number))
               for number in range(6)]
    wait_for(lambda: len(list(account.project.glob("ran-*"))) > 30, "some load")
    broker.kill()
    for caller in callers:
        caller.wait(PATIENCE)
    ran = {path.name for path in account.project.glob("ran-*")}
    assert ran <= {record["argv"][1] for record in broker.audit("spawn")}
    verify(account)


def test_a_token_hides_nothing_else_of_a_command_and_is_not_archived(serve):
    token = "ghp_" + "madeUp00" * 4
    broker = serve(f"""# env.set.OLD = "{token}"
        [profiles.p]
        description = "#1 uses {token}"
        accept.agent-any-host = "{token}"
        commands = [["sh", "-c", "deploy --password {token[4:12]}"]]  # was {token}""")
    assert broker.refusal("p", argv=[f"GH_TOKEN={token}", "gh"]) == "COMMAND_NOT_ALLOWED"
    script = f"/bin/true\t{token};true # PRIVATE KEY-----"
    broker.sh("plain", script, flags=["--label", f"note={token}", "--label", "event=policy"]).ok()
    record, = broker.audit("spawn")
    assert record["argv"][-1] == script.replace(token, "[secret]")
    broker.run("plain", f"curl -u {token} a.test").failed(127)
    files = broker.state.glob("audit/**/*.json*")
    assert not [path for path in files if token[4:12] in path.read_text()]


def test_long_commands_are_cut_once_their_caller_has_spent_its_budget(serve):
    broker = serve()
    for _ in range(8):
        broker.run("plain", "true", "\x01" * 120_000).ok()
    records = broker.audit("spawn")
    assert len(records[0]["argv"][1]) == 120_000 and "shortened" not in records[0]
    assert len(records[-1]["argv"][1]) < 4096 and records[-1]["shortened"]
