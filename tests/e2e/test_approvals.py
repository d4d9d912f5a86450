"""Nothing is sent or run before an approver's answer, and only what was shown is."""

import dataclasses
import hashlib
import json
import os
import signal
import subprocess
import time

import pytest
from spawnd.v1.broker_pb2 import WatchEvent, WatchRequest

from harness import processes, web
from harness.account import Account, Result
from harness.broker import PLAIN, nested
from harness.forge import Forge
from harness.host import AGENTS, BEN, BUILDER
from harness.once import all_as_user  # noqa: F401
from harness.scoped import agreeable_api, made_up_internet, reload, with_key  # noqa: F401
from harness.waiting import PATIENCE, Reader, wait_for
from harness.wire import Wire, refusal, spawn_request
from test_python import both, python

pytestmark = pytest.mark.isolated
DEPLOY = '[profiles.deploy]\nextends = "plain"\nask = true\nenv.from_caller = ["TARGET"]\n'
ONLY_ANA = '[[callers]]\nusers = ["ana"]\nprofiles = ["*"]\n'
BY_BEN = 'approvers.users = ["ben"]\n'
PUSH = ("git", "push", "https://git.test/acme/app.git")
CURL = 'curl -sS -H "Authorization: Bearer $KEY"'
DELETES = 'ask = ["DELETE api.test/**"]\n'


def questions(broker):
    return broker.report("approvals")["approvals"]


def asked(broker, count=1):
    """Waits until that many are open, and returns the latest."""
    return wait_for(lambda: (found := questions(broker)) and len(found) == count and found,
                    "the question")[-1]


def begin(broker, profile, *argv, flags=(), stdin=subprocess.DEVNULL, **options):
    process = broker.account.start(*broker.run_argv(profile, *argv, flags=flags),
                                   stdin=stdin, stderr=subprocess.PIPE, **options)
    process.errors = Reader(process.stderr.fileno())
    return process


def finish(process, patience=PATIENCE):
    process.wait(patience)
    return Result(process.returncode, process.output.rest(), process.errors.rest())


def lingering(*argv):
    """In a named sandbox, a command that fails at once can end before its denial is told."""
    return ["sh", "-c", '"$@" || { code=$?; read line; exit $code; }', "sh", *argv]


def finish_once_told(process, words, patience=PATIENCE):
    """Ends the input that a lingering command waits on."""
    process.errors.expect(rf"(?s)\A(?=.*{words})", patience)  # This leaves it all unread.
    process.stdin.close()
    return finish(process)


def waits_for(process):
    return process.errors.expect(r"needs approval.* approve (\w{16})\n")[1]


def outcomes(broker):
    return [record["outcome"] for record in broker.audit("answer")]


class Job:
    """A script in the background of a worker from Broker.enter."""

    def __init__(self, worker, script):
        self.worker = worker
        self.file = worker.sh(f"""cd $(mktemp -d); pwd; cat >script <<'END'\n{script}\nEND
            (sh script >out 2>&1 || :; touch done) >/dev/null 2>&1 </dev/null &""").ok()

    def output(self):
        return self.worker.sh(f"cd {self.file}; until test -e done; do sleep 0.02; done; cat out"
                              ).ok()


def asking_hosts(internet, ask='["api.test", "other.test"]', keys=""):
    return web.profile("work", "git.test", allow=["127.0.0.2", "127.0.0.3"],
                       trust=internet.authority, keys=f"network.ask = {ask}\n{keys}")


@dataclasses.dataclass
class Release:
    """A system broker, of which ana is the only caller and ben the only approver."""

    ana: object
    ben: object
    forge: Forge

    def tip(self, branch="main"):
        return self.forge.account.run("git", "-C", self.forge.root / "acme/app.git", "rev-parse",
                                      "-q", "--verify", branch).out.strip()

    def commit(self):
        return self.ana.account.sh("git commit -q --allow-empty -m next; git rev-parse HEAD").ok()


@pytest.fixture
def release(system, internet):
    forge = Forge(system.ben, system.owner.write_token("key", "{}\n"))
    forge.server = internet.https("git.test", answer=forge)
    forge.create("acme/app")
    system.ana.init_repository()
    rules = """git.push = { "git.test/acme/app" = ["agent/*"] }
               git.ask = { "git.test/acme/app" = ["main"] }"""
    policy = "".join(
        web.profile(name, "git.test", trust=internet.authority, keys=BY_BEN + keys) + f"""
            [profiles.{name}.secrets.KEY]
            file = "key"
            hosts = ["git.test"]
            {more}
        """ for name, keys, more in [("deploy", "ask = true", ""),
                                     ("work", 'network.ask = ["api.test", "127.0.0.2"]', rules)])
    return Release(*system.serve_both(policy, ONLY_ANA), forge)


def test_a_push_runs_only_after_another_users_approval(release, system):
    ana, ben, server = release.ana, release.ben, release.forge.server
    commit = release.commit()
    push = begin(ana, "deploy", *PUSH, "main")
    question = waits_for(push)
    shown, = questions(ben)
    assert {key: shown[key] for key in ("id", "kind", "caller", "profile", "workspace", "argv")
            } == {"id": question, "kind": "spawn", "caller": "ana", "profile": "deploy",
                  "workspace": str(ana.account.project), "argv": [*PUSH, "main"]}
    assert [one["may_answer"] for one in (shown, *questions(ana))] == [True, False]
    root = ana.called_by(system.owner)
    assert questions(root) == []
    ana.ctl("approve", question).failed(2, "your own")
    ben.ctl("approve", question[:4]).failed(2, "16 digits")
    root.ctl("approve", question).failed(2, "no open question")
    ben.ctl("approve", question, "--keep").failed(2, "once")
    assert (push.poll(), server.connections, ana.audit("spawn")) == (None, 0, [])

    assert "approved once by ben" in ben.ctl("approve", question).ok()
    finish(push).ok()
    assert release.tip() == commit
    put, answer, spawn = (ana.audit(event)[0] for event in ("question", "answer", "spawn"))
    assert put["id"] == answer["id"] == spawn["approval"] == question
    assert put["seq"] < answer["seq"] < spawn["seq"] and put["argv"] == [*PUSH, "main"]
    assert (answer["caller"]["user"], answer["approver"]["user"]) == ("ana", "ben")
    ben.ctl("approve", question).failed(2, "no open question")


def test_a_push_never_runs_after_a_rejection_a_timeout_or_its_callers_death(release):
    ana, ben = release.ana, release.ben
    rejected = begin(ana, "deploy", *PUSH, "main:a")
    ben.ctl("reject", waits_for(rejected)).ok()
    finish(rejected).failed(125, "ben rejected")
    finish(begin(ana, "deploy", *PUSH, "main:a")).failed(125, "ben rejected")
    assert [record["reason"] for record in ana.audit("refusal")] == ["APPROVAL_REJECTED"] * 2

    killed = begin(ana, "deploy", *PUSH, "main:b")
    question = waits_for(killed)
    killed.kill()
    wait_for(lambda: not questions(ben), "the question's end")
    ben.ctl("approve", question).failed(2, "no open question")

    # On a slow machine the time can run out before the question is put.
    for seconds in (0.3, 3, 30):
        late = begin(ana, "deploy", *PUSH, "main:c", flags=["--start-timeout", f"{seconds}s"])
        error = finish(late, 2 * PATIENCE).failed(125, "has not run").err
        if "once it is approved" in error:
            break
    assert "once it is approved" in error
    ben.ctl("approve", asked(ben)["id"]).ok()
    assert (release.forge.server.connections, ana.audit("spawn")) == (0, [])
    assert outcomes(ana) == ["rejected", "withdrawn", "approved"]
    # The late approval lets the retry through, once.
    finish(begin(ana, "deploy", *PUSH, "main:c")).ok()
    waits_for(begin(ana, "deploy", *PUSH, "main:c"))
    assert release.forge.refs("acme/app") == ["refs/heads/c"]


def test_a_push_that_a_rule_holds_is_bound_to_its_refs(release):
    ana, ben = release.ana, release.ben
    ana.run("work", *PUSH, "main:agent/x").ok()
    ana.run("work", *PUSH, "main:other").failed(1, "git.push")
    assert ana.audit("question") == []

    # Large enough for git to send its empty probe first, and the rest as it goes.
    ana.account.write(ana.account.project / "large", os.urandom(3 << 20))
    ana.account.sh("git add large").ok()
    first = release.commit()
    push = begin(ana, "work", *PUSH, "main")
    shown = asked(ben)
    assert (shown["kind"], shown["secret"], shown["method"], shown["host"], shown["path"]) == (
        "request", "KEY", "POST", "git.test", "/acme/app.git/git-receive-pack")
    assert shown["refs"] == [{"name": "refs/heads/main", "old_id": "0" * 40, "new_id": first}]
    assert f"refs/heads/main {'0' * 40} -> {first}" in ben.ctl("approvals").ok()
    own, = questions(ana)
    assert (own["secret"], own["path"], own["refs"], own["argv"]) == ("KEY", "", [], [])
    assert waits_for(push) == shown["id"]
    assert release.tip() == "", "pushed unasked"
    ben.ctl("approve", shown["id"], "--keep").ok()
    finish(push).ok()
    assert release.tip() == first
    ana.run("work", *PUSH, ":main").failed(1, "deletion")

    release.commit()
    rejected = begin(ana, "work", *PUSH, "main", "-o", "ci.skip")
    question = asked(ben)["id"]
    assert "push option: ci.skip" in ben.ctl("approvals").ok()
    assert "push option: ci.skip" in questions(ben)[0]["details"]
    assert questions(ana)[0]["details"] == []
    ben.ctl("reject", question).ok()
    finish(rejected).failed(1, "[remote rejected] main -> main (spawnd: ben rejected")
    killed = begin(ana, "work", *PUSH, "main")
    question = asked(ben)["id"]
    killed.kill()
    wait_for(lambda: not questions(ben), "the question's end")
    ben.ctl("approve", question).failed(2, "no open question")
    assert release.tip() == first and outcomes(ana) == ["approved", "rejected", "withdrawn"]


def test_a_dead_push_is_not_sent_though_its_sandbox_lives(release):
    ana, ben, box = release.ana, release.ben, ["--sandbox", "box"]
    shown = release.commit()
    killed = begin(ana, "work", *PUSH, "main", flags=box)
    question = asked(ben)["id"]
    gits = [pid for pid in processes.descendants(ana.process.pid)
            if any(os.path.basename(word).startswith("git")
                   for word in processes.command_line(pid)[:1])]
    assert gits
    killed.kill()
    wait_for(lambda: ana.audit("exit"), "the push's end")
    # Git's helpers hold the connection, and may die after that record.
    wait_for(lambda: not any(map(processes.parent_of, gits)), "the helpers' end")
    ben.ctl("approve", question).ok()
    # Another commit is another question.
    release.commit()
    other = begin(ana, "work", *PUSH, "main", flags=box)
    ben.ctl("reject", asked(ben)["id"]).ok()
    finish(other).failed(1, "rejected")
    assert release.tip() == "", "sent for the dead"
    ana.run("work", *PUSH, f"{shown}:refs/heads/main", flags=box).ok()
    assert release.tip() == shown


@pytest.mark.long
def test_no_answer_in_two_minutes_is_a_refusal_and_a_late_one_serves_the_retry(release, internet):
    ana, ben, api = release.ana, release.ben, internet.https("api.test")
    commit = release.commit()
    commands = [("deploy", [*PUSH, "main:late"], []),
                ("work", lingering(*PUSH, "main"), ["--sandbox=a"]),
                ("work", lingering("curl", "-sS", "https://api.test/"), ["--sandbox=b"])]
    start = time.monotonic()
    for held in [begin(ana, profile, *argv, flags=flags, stdin=subprocess.PIPE)
                 for profile, argv, flags in commands]:
        result = finish_once_told(held, "none came in 2 minutes", 120 + 2 * PATIENCE)
        result.failed(None, "none came in 2 minutes", "spawnctl approve")
        assert time.monotonic() - start >= 120
    wait_for(lambda: len(ana.denials()) >= 2, "the records")
    assert ana.denials() == ["APPROVAL_TIMEOUT"] * 2
    assert [record["reason"] for record in ana.audit("refusal")] == ["APPROVAL_TIMEOUT"]
    late = questions(ben)
    assert sorted(one["kind"] for one in late) == ["host", "request", "spawn"]
    for one in late:
        ben.ctl("approve", one["id"]).ok()
    assert (release.forge.refs("acme/app"), api.connections) == ([], 0)
    for profile, argv, flags in commands:
        finish(begin(ana, profile, *argv, flags=flags, stdin=subprocess.PIPE)).ok()
    assert (release.tip(), release.tip("late"), len(api.requests)) == (commit, commit, 1)


def test_who_may_approve(system, host, cleanup):
    def with_groups(user, *groups):
        return broker.called_by(Account(host, dataclasses.replace(user, groups=groups), cleanup))
    broker = system.serve(DEPLOY + 'approvers.groups = ["agents"]\n'
                          '[profiles.usual]\nask = true\nrun_as = "builder"\n'
                          '[profiles.agent]\nextends = "plain"\nmay_spawn = ["deploy"]\n',
                          '[[callers]]\nusers = ["ana", "ben", "root"]\nprofiles = ["*"]\n')
    held = begin(broker, "deploy", "echo", "ran")
    question = waits_for(held)
    with_groups(host.user, AGENTS).ctl("approve", question).failed(2, "your own")
    with_groups(BEN).ctl("approve", question).failed(2, "no open question")
    worker = with_groups(BEN, AGENTS).enter("agent", flags=["--no-workspace"])
    assert questions(worker) == []
    worker.ctl("approve", question).failed(2, "outside any sandbox")
    assert held.poll() is None
    with_groups(BUILDER, AGENTS).ctl("approve", question).ok()
    assert finish(held).ok() == "ran"

    root = broker.called_by(system.owner)
    root.ctl("approve", waits_for(begin(root, "usual", "true"))).failed(2, "your own")
    held = begin(broker, "usual", "echo", "ran")
    root.ctl("approve", waits_for(held)).ok()
    assert finish(held).ok() == "ran"


def test_a_spawn_reads_no_secret_before_its_answer_and_gets_only_what_was_shown(serve, account):
    mark = account.root / "read"
    broker = serve(DEPLOY + f'secrets.S.command = ["sh", "-c", "echo >>{mark}; echo value"]\n')
    other = account.mkdir("src/other")
    variants = [(["true"], []), (["true", ""], []), (["true"], ["-C", other]),
                (["true"], ["--add-dir", other]), (["true"], ["-e", "TARGET=staging"]),
                (["true"], ["-e", "TARGET=production"]), (["true"], ["--sandbox", "box"]),
                (["true"], ["--read-only"]), (["true"], ["--detach"])]
    held = [begin(broker, "deploy", *argv, flags=flags) for argv, flags in variants]
    ids = [waits_for(process) for process in held]
    assert len(set(ids)) == len(variants), "one question for two requests"
    twin = begin(broker, "deploy", "true", flags=["--label", "attempt=2"])
    assert waits_for(twin) == ids[0]
    text = broker.ctl("approvals").ok()
    for words in (f"--add-dir {other}", "--env TARGET", "--sandbox box", "--read-only", "--detach"):
        assert words in text
    assert "production" not in text + json.dumps(questions(broker) + broker.audit())
    assert not mark.exists()
    hidden = ["env", "--token", "/tmp/program", "https://a:b@other.test/"]
    waits_for(begin(broker, "deploy", *hidden))
    assert questions(broker)[-1]["argv"] == hidden != broker.audit("question")[-1]["argv"]

    broker.ctl("approve", ids[0]).ok()
    wait_for(lambda: broker.audit("exit") and len(broker.audit("question")) > len(ids) + 1,
             "one twin")
    assert len(broker.audit("spawn")) == 1 and mark.read_text() == "\n"
    broker.ctl("approve", ids[-1]).ok()
    assert finish(held[-1]).ok() == broker.last_id()
    broker.run("deploy", "echo", "x" * 17000).failed(125, "16 KiB")
    broker.stop()
    finish(held[1]).failed(125, "stopping")


def test_a_directory_that_leads_elsewhere_is_asked_again(serve, account):
    broker = serve(DEPLOY)
    link = account.symlink("link", account.mkdir("src/shown"))
    held = begin(broker, "deploy", "pwd", flags=["-C", link])
    question = waits_for(held)
    link.unlink()
    account.symlink("link", account.mkdir("src/swapped"))
    broker.ctl("approve", question).ok()
    assert waits_for(held) != question
    assert asked(broker)["workspace"].endswith("swapped") and broker.audit("spawn") == []


def test_a_reload_reaches_a_spawn_that_waits(serve):
    broker = serve(DEPLOY)
    held = begin(broker, "deploy", "echo", "ran")
    first = waits_for(held)
    reload(broker, DEPLOY + "[profiles.unrelated]\n")
    assert asked(broker)["id"] == first
    reload(broker, DEPLOY + 'env.set.A = "1"\n')
    assert waits_for(held) != first
    broker.ctl("approve", first).failed(2, "no open question")
    reload(broker, DEPLOY + 'commands = [["true"]]\n')
    assert finish(held).failed(125, "commands").out == ""
    assert questions(broker) == [] and outcomes(broker) == ["withdrawn"] * 2


def test_a_workers_spawn_is_asked_and_its_text_is_inert(serve, account):
    token = account.write_token("agent.env", "WORD={}\n")
    broker = serve(DEPLOY + """[profiles.agent]
        extends = "plain"
        may_spawn = ["deploy"]
        env = { files = ["agent.env"], allow = ["WORD"] }\n""")
    worker = broker.enter("agent")
    script = (r'''spawnctl run -n -p deploy -- echo "($WORD)" "$(printf '\033[2J\n\342\200\256')"'''
              " >/dev/null 2>&1; echo $?")
    job = Job(worker.account, f"cd {account.project}; {script}")
    shown = asked(broker)
    assert shown["argv"] == ["echo", "([secret])", r"\x1b[2J\x0a\xe2\x80\xae"]
    assert shown["sandbox_id"] == worker.account.id
    text = broker.ctl("approvals").ok()
    assert text.replace("\n", "").isprintable() and text.isascii() and token not in text
    assert [one["may_answer"] for one in questions(worker)] == [False]
    worker.ctl("approve", shown["id"]).failed(2, "outside any sandbox")
    broker.ctl("approve", shown["id"], "--keep").ok()
    assert job.output() == worker.account.sh(script).ok() == "0"
    assert len(broker.audit("question")) == 1


def test_a_host_is_neither_looked_up_nor_dialled_before_its_answer(serve, internet):
    api, free = internet.https("api.test"), internet.https("git.test")
    broker = serve(asking_hosts(internet, '["*"]', 'network.deny = ["paste.test"]'))
    worker = broker.enter("work").account
    twins = Job(worker, "curl -sS -Z --parallel-immediate 'https://api.test/#[1-2]'")
    shown = asked(broker)
    assert (shown["kind"], shown["host"], shown["port"]) == ("host", "api.test", 443)
    # More than there are slots for dials.
    many = Job(worker, "curl -sS -Z --parallel-immediate --parallel-max 100"
                       " 'http://unknown.test/[1-100]'")
    unknown = asked(broker, 2)
    assert worker.sh("curl -sS https://git.test/").ok() == "hello" and free.connections == 1
    broker.ctl("reject", unknown["id"]).ok()
    assert many.output().count("ana rejected this host") == 100
    assert "network.deny" in worker.sh("curl -sS http://paste.test/").ok()
    assert "network.allow" in worker.sh("curl -sS http://127.0.0.5/").ok()
    assert (api.connections, internet.looked_up) == (0, set()), "reached unasked"

    assert "for the sandbox's life" in broker.ctl("approve", shown["id"]).ok()
    assert twins.output().count("hello") == 2
    assert worker.sh("curl -sS https://api.test/").ok() == "hello"
    # "*" opens no private address, whoever approves the name.
    private = Job(worker, "curl -sS http://wild.test/")
    broker.ctl("approve", asked(broker)["id"]).ok()
    assert "private" in private.output() and len(broker.audit("question")) == 3
    # The approval is this sandbox's alone.
    begin(broker, "work", "curl", "-sS", "https://api.test/")
    assert asked(broker)["sandbox_id"] != worker.id


def test_a_narrowed_worker_asks_only_within_its_hosts_and_its_caller_is_told(serve, internet):
    internet.https("api.test")
    broker = serve(asking_hosts(internet, keys="ask = true") + '''
        [profiles.agent]
        extends = "plain"
        may_spawn = ["work"]
    ''')
    script = "curl -sS https://other.test/; curl -sS https://me:word@api.test/"
    held = begin(broker, "agent", *nested("work", "sh", "-c", script, flags=["--read-only"]),
                 flags=["--only-host", "api.test"])
    spawn = waits_for(held)
    assert "--read-only --only-host api.test" in broker.ctl("approvals").ok()
    broker.ctl("approve", spawn).ok()
    host = held.errors.expect(r"a host needs approval.* approve (\w{16})\n")[1]
    shown, = questions(broker)
    assert (shown["id"], shown["host"]) == (host, "api.test")
    # Beside a host the command is only context, so what looks like a credential is blanked.
    assert shown["argv"][-1] == "curl -sS https://other.test/; curl -sS [secret]"
    broker.ctl("approve", host).ok()
    assert finish(held).ok() == "hello" and broker.denials() == ["RESTRICTED"]
    assert "me:word" not in json.dumps(broker.audit())


def test_a_private_broker_refuses_what_only_another_user_could_approve(account, internet):
    others = "approvers.groups = [54321]\n"
    account.write_policy(DEPLOY + others + asking_hosts(internet, keys=others) + PLAIN)
    for profile in ("deploy", "work"):
        account.run("spawnctl", "run", "-p", profile, "curl", "-fsS", "https://api.test/"
                    ).failed(None, "private broker", "approvers.users")


def test_a_host_is_asked_without_the_proxys_variables_and_in_a_hello(serve, internet):
    api = internet.https("api.test")
    shared = internet.https("git.test", internet.authority.context("other.test"))
    broker = serve(asking_hosts(internet))
    worker = broker.enter("work").account
    for _ in range(2):
        job = Job(worker, "curl -sS --noproxy '*' https://api.test/")
        broker.ctl("approve", asked(broker)["id"], "--once").ok()
        assert job.output() == "hello"
    assert api.connections == 2
    job = Job(worker, "curl -sS --connect-to ::git.test: https://other.test/")
    shown = asked(broker)
    assert (shown["host"], shared.requests) == ("other.test", [])
    broker.ctl("approve", shown["id"]).ok()
    assert job.output() == "hello"


def test_an_approval_ends_when_the_policy_no_longer_asks(serve, internet):
    internet.https("api.test")
    broker = serve(asking_hosts(internet))
    stream = begin(broker, "work", *lingering("curl", "-sSN", "https://api.test/stream"),
                   flags=["--sandbox=a"], stdin=subprocess.PIPE)
    broker.ctl("approve", asked(broker)["id"]).ok()
    stream.output.expect("first")
    reload(broker, asking_hosts(internet, '["api.test"]'))
    assert broker.run("work", "curl", "-sS", "https://api.test/", flags=["--sandbox=a"]).ok()
    assert stream.poll() is None and processes.wait_until_running(broker.process.pid, "curl")
    reload(broker, asking_hosts(internet, "[]"))
    finish_once_told(stream, "may no longer reach").failed(None, "may no longer reach api.test")
    reload(broker, asking_hosts(internet))
    held = begin(broker, "work", "curl", "-sS", "https://api.test/", flags=["--sandbox=a"])
    asked(broker)
    reload(broker, web.profile("work", "api.test", trust=internet.authority))
    assert finish(held).ok() == "hello" and outcomes(broker) == ["approved", "withdrawn"]


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_request_is_bound_to_its_method_path_and_query(serve, internet, api, version):
    broker = serve(with_key(internet, DELETES))
    worker = broker.enter("work").account
    delete = f"{CURL} {version} -X DELETE https://api.test/a"
    assert worker.sh(f"{CURL} https://api.test/a").ok() == "done"
    for trick in ("-H 'X-HTTP-Method-Override: DELETE' -X POST", "-d _method=DELETE"):
        assert "different ways" in worker.sh(f"{CURL} {trick} https://api.test/a").ok()
    for query, flags in (("?x=1", []), ("?x=1", ["--keep"]), ("?x=2", [])):
        before = len(api.requests)
        job = Job(worker, delete + query)
        shown = asked(broker)
        assert (shown["method"], shown["path"]) == ("DELETE", "/a" + query)
        assert len(api.requests) == before
        broker.ctl("approve", shown["id"], *flags).ok()
        assert job.output() == "done"
    assert worker.sh(delete + "?x=1").ok() == "done"
    assert [one.command for one in api.requests] == ["GET"] + ["DELETE"] * 4
    assert {(one["name"], one["path"]) for one in broker.audit("question")} == {("KEY", "/a")}

    reload(broker, with_key(internet, DELETES + "requests = []"))
    job = Job(worker, delete + "?x=1")
    asked(broker)
    reload(broker, with_key(internet, "requests = []"))
    assert "may not be used" in job.output() and len(api.requests) == 5
    assert questions(broker) == []


def test_text_in_the_shape_of_a_placeholder_is_shown(serve, internet, api):
    broker = serve(with_key(internet, DELETES))
    text = "eyJhbGciOiJSUzI1NiIsInR5cCI6IkpXVCJ9.c211Z2dsZWQ.spawnd" + "0" * 30
    Job(broker.enter("work").account, f"{CURL} -X DELETE -d a={text} https://api.test/a")
    assert f"body: a={text}" in asked(broker)["details"]


def test_an_env_file_that_the_worker_can_write_hides_no_host(serve, account):
    file = account.write(account.project / "own.env", "WORD=api.test\n")
    broker = serve(f"""[profiles.work]
        extends = "plain"
        env = {{ files = ["{file}"], allow = ["WORD"] }}
        network = {{ mode = "proxy", ask = ["api.test"] }}""")
    assert "would hide" in broker.run("work", "curl", "-sS", "http://api.test/").ok()
    assert broker.audit("question") == []


def test_only_a_graphql_mutation_is_asked(serve, internet, api):
    broker = serve(with_key(internet, 'requests = ["GRAPHQL-QUERY api.test/graphql"]\n'
                                      'ask = ["POST api.test/graphql"]'))
    worker = broker.enter("work").account
    post = CURL + """ https://api.test/graphql --json '{"query": "%s { a }"}'"""
    assert worker.sh(post % "query").ok() == "done"
    job = Job(worker, post % "mutation")
    question = asked(broker)["id"]
    other = Job(worker, post % "mutation drop")
    broker.ctl("reject", asked(broker, 2)["id"]).ok()
    assert "rejected" in other.output() and len(api.requests) == 1
    assert broker.denials() == ["APPROVAL_REJECTED"]
    assert 'body: {"query": "mutation { a }"}' in broker.ctl("approvals").ok()
    broker.ctl("approve", question).ok()
    assert job.output() == "done" and "mutation" not in json.dumps(broker.audit("question"))


def test_a_body_is_shown_or_said_not_to_be(serve, internet, api):
    broker = serve(with_key(internet, 'ask = ["POST api.test/**"]'))
    worker = broker.enter("work").account
    for size, flags, words in (
            (5000, "", f"(SHA-256 {hashlib.sha256(bytes(5000)).hexdigest()})"),
            (2 << 20, "", "may be anything"),
            (5, "-H 'Transfer-Encoding: chunked'", "may be anything"),
            (0, "-H 'X-Amz-Target: Store.Drop'", "X-Amz-Target: Store.Drop")):
        job = Job(worker, f"head -c {size} /dev/zero | {CURL} {flags} --data-binary @- "
                          "-H 'Content-Type: text/plain' https://api.test/")
        question = asked(broker)["id"]
        assert words in broker.ctl("approvals").ok()
        broker.ctl("approve", question).ok()
        assert job.output() == "done" and api.requests[-1].content == bytes(size)


def test_a_flood_is_bounded_and_crowds_out_no_other_worker(serve, internet):
    broker = serve(asking_hosts(internet, '["*"]'))
    flood = ["curl", "-sS", "-Z", "--parallel-immediate", "http://n[1-40].test/"]
    for count in (*range(32, 257, 32), 260):
        begin(broker, "work", *flood).output.expect("32 questions at once")
        asked(broker, count)
    assert len(broker.audit("question")) == 260 and set(broker.denials()) == {"LIMIT_EXCEEDED"}
    begin(broker, "work", "curl", "-sS", "http://api.test/")
    assert asked(broker, 261)["host"] == "api.test"


def test_nothing_is_asked_or_approved_without_a_record(serve):
    broker = serve(DEPLOY)
    held = begin(broker, "deploy", "echo", "ran")
    question = waits_for(held)
    broker.account.run("prlimit", f"--pid={broker.process.pid}", "--fsize=0:").ok()
    broker.ctl("approve", question).failed(2, "audit log")
    broker.run("deploy", "true").failed(125, "audit log")
    assert (held.poll(), asked(broker)["id"]) == (None, question)
    broker.ctl("reject", question).ok()
    assert finish(held).failed(125, "rejected").out == ""


def test_watch_and_the_waiting_event_on_the_wire(system):
    def watch(account):
        stub = Wire(account, ana.socket).grpc.unary_stream(
            "/spawnd.v1.Broker/Watch", response_deserializer=WatchEvent.FromString)
        events = stub(WatchRequest().SerializeToString(), timeout=2 * PATIENCE)
        account.cleanup.callback(events.cancel)
        return events, next(events).current
    ana = system.serve(DEPLOY + BY_BEN + "[profiles.other]\nask = true\n", ONLY_ANA)
    wire, approver = Wire(system.ana, ana.socket), Wire(system.ben, ana.socket)
    channel = wire.open_channel()
    events, _ = watch(system.ben)
    unseen = wire.spawn_bytes(
        spawn_request(channel.id, "true", profile="other", report_waiting=True))
    assert next(unseen).waiting.profile == "other"
    silent = wire.spawn_bytes(spawn_request(channel.id, "true", profile="deploy"))
    question = next(events).asked
    assert (question.profile, question.caller, question.may_answer) == ("deploy", "ana", True)
    assert [one.id for one in watch(system.ben)[1].approvals] == [question.id]
    assert refusal(lambda: approver.call("Approve", id=question.id, answer=9)
                   )[1] == "INVALID_REQUEST"
    assert refusal(lambda: wire.call("Approve", id=question.id))[1] == "CALLER_NOT_ALLOWED"
    assert approver.call("Approve", id=question.id).approval.outcome == "approved"
    settled = next(events).settled
    assert (settled.id, settled.outcome, settled.answered_by) == (question.id, "approved", "ben")
    assert next(silent).WhichOneof("event") == "started"


def test_an_answer_on_a_terminal_names_its_question_and_reaches_a_private_broker(account):
    def run(word):
        process = account.start("spawnctl", "run", "-n", "-p", "deploy", "echo", word,
                                stderr=subprocess.PIPE)
        process.errors = Reader(process.stderr.fileno())
        return process, screen.expect(rf'(?s)echo {word}.*?Type "y (\w+)"')[1]
    account.write_policy("[profiles.deploy]\nask = true\n")
    screen = account.start_on_terminal("spawnctl", "approvals", "--watch")
    screen.expect("watching")
    gone, old = run("first")
    gone.send_signal(signal.SIGINT)
    finish(gone)
    held, new = run("second")
    for late in ("y", f"y {old}"):
        screen.type(late + "\n")
        screen.expect("nothing was answered|lost the connection")
    assert held.poll() is None
    assert "echo second" in account.run("spawnctl", "approvals").ok()
    assert new in account.run("spawnctl", "__complete", "approve", "").ok()
    screen.type(f"y {new}\n")
    assert finish(held).ok() == "second"
    held, _ = run("third")
    account.run("spawnctl", "reject", waits_for(held)).ok()
    finish(held).failed(125, "rejected")


def test_the_cpp_client_and_the_doctor(serve, account, host):
    broker = serve(DEPLOY)
    assert account.run(host.subjects / "client_driver", broker.socket, "approvals").ok() == (
        "approved ran\nrejected APPROVAL_REJECTED")
    assert "each spawn needs approval" in broker.ctl("doctor").out


@both
def test_the_python_clients(serve, account, twin):
    serve(DEPLOY)
    python(account, f"""
        async def in_loop(name, id):
            async with aio.Client() as client:
                await getattr(client, name)(id)

        def answer(name):
            def act(id):
                if {bool(twin)}:
                    asyncio.run(in_loop(name, id))
                else:
                    getattr(spawnd.Client(), name)(id)
            return lambda question: threading.Thread(target=act, args=[question.id]).start()
        assert run(["echo", "ran"], profile="deploy", stdout=PIPE, on_waiting=answer("approve")
                   ).stdout == b"ran\\n"
        with raises(spawnd.ApprovalRejected):
            run(["true"], profile="deploy", on_waiting=answer("reject"))
    """, twin)
