"""Only less: a narrowed command gets nothing that it would not get otherwise."""

import json

import grpc
import pytest
from spawnd.v1 import broker_pb2

from harness import oauth, web
from harness.account import CANARY_PATTERN, canaries_in, canary
from harness.broker import nested
from harness.scoped import reload, with_key
from harness.web import request
from harness.wire import Wire
from test_python import python

P = '[profiles.p]\nextends = "plain"\n'
TWO = P + 'secrets.A.file = "a"\nsecrets.B.file = "b"\nmay_spawn = ["p"]\n'
HAS = "echo ${A:+A} ${B:+B}"
CURL = ["curl", "-sS", "--fail-with-body"]


def only(kind, *names):
    return [word for name in names for word in (f"--only-{kind}", name)]


@pytest.fixture
def two(serve, account):
    for name in "ab":
        account.write_token(name, "{}")
    return serve(TWO)


@pytest.fixture
def internet(host, cleanup):
    return web.Internet(host, cleanup)


@pytest.fixture
def api(internet, account):
    server = internet.https("api.test", answer=lambda one: one.reply(b"done"))
    server.token = account.write_token("key", "{}\n")
    return server


def statuses(worker, *requests):
    return [reply.status for reply in web.send(worker, *requests)]


@pytest.mark.also("system")
def test_read_only_leaves_nothing_behind(site):
    account = site.caller
    library, cache = account.mkdir("src/library"), account.mkdir("cache")
    broker = site.serve(P + f'filesystem = {{ write = ["{cache}"], tmp = "profile" }}')
    script = f"""for d in . {library} {cache}; do touch $d/new 2>&- && printf w || printf r; done
        echo; ls -A ~ /tmp | grep -c left || true; touch ~/left-$$ /tmp/left-$$"""
    added = ["--add-dir", str(library)]
    for _ in range(2):
        modes, left = broker.sh("p", script, flags=[*added, "--read-only"]).ok().split()
        assert modes == "rrr"
        assert left == "0"
    record = broker.audit("spawn")[-1]
    assert record["restrict"] == {"read_only": True} and record["add_dirs"][0]["read_only"]
    assert broker.sh("p", script, flags=added).ok().split() == ["www", "0"]
    assert broker.sh("p", script, flags=added).ok().split() == ["www", "2"]
    assert "restrict" not in broker.audit("spawn")[-1]


def test_read_only_opens_no_workspace_that_is_otherwise_refused(serve, account):
    account.write(account.project / "tool", "#!/bin/sh\necho value\n", 0o755)
    broker = serve(P + '[profiles.q]\nsecrets.A.command = ["~/src/project/tool"]')
    for flags in ([], ["--read-only"]):
        assert broker.refusal("p", flags=flags) == "PROTECTED_PATH"


def test_it_opens_no_project_that_is_closed_to_its_profile(serve, account):
    account.write_token("q.env")
    roots = 'workspace.roots = ["~/src"]\n'
    broker = serve(f'[profiles.p]\n{roots}ssh_agent.mode = "forward"\n'
                   f'[profiles.q]\n{roots}env = {{ files = ["q.env"], allow = ["TOK*"] }}')
    broker.run("plain", "true").ok()
    for profile, flag in (("p", "--no-agent"), ("q", "--no-secrets")):
        for flags in ([], [flag], [flag, "--read-only"]):
            assert broker.refusal(profile, flags=flags) == "WORKSPACE_SHARED"
        own = account.mkdir(f"src/{profile}")
        for flags in ([flag], [], [flag]):
            broker.run(profile, "touch", "new", flags=flags, cwd=own).ok()


def test_every_kind_of_secret_is_dropped_unless_it_is_named(serve, account):
    names = ["FILE", "AS_FILE", "RUN", "FILED", "FILED_TOO", "SET_TOKEN", "OUTER_TOKEN", "OFFERED"]
    for name in ("file", "as-file"):
        account.write_token(name, "{}")
    account.write(account.project / "own.vars", f"FILED={canary()}\nFILED_TOO={canary()}\n")
    account.write(account.project / ".env", canary())
    account.write("netrc", canary())
    ran = account.home / "ran"
    tool = account.write("tool", f"#!/bin/sh\ntouch {ran}\necho {canary()}\n", 0o755)
    outer = {name: canary() for name in ("FILE", "FILED", "OUTER_TOKEN")}
    broker = serve(P + f"""
        secrets.FILE.file = "file"
        secrets.AS_FILE = {{ file = "as-file", as_file = true }}
        secrets.RUN.command = ["{tool}"]
        env.files = ["~/src/project/own.vars"]
        env.allow = ["FILED*"]
        env.require = ["RUN", "FILED"]
        env.inherit = ["FILE*", "OUTER_*"]
        env.from_caller = ["OFFERED"]
        env.set = {{ SET_TOKEN = "made-up-1234", COLOUR = "blue" }}
        workspace.show = [".env"]
        filesystem.home_files.".netrc" = "~/netrc"
    """, env={**outer, "OUTER_PLACE": "here"})
    offer = {"OFFERED": f"postgres://me:{canary()}@db.test/"}

    def has(*flags):
        environment = broker.environment("p", flags=flags, env=offer)
        assert (environment["COLOUR"], environment["OUTER_PLACE"]) == ("blue", "here")
        return [name for name in names if name in environment]

    def finds(*flags):
        script = f"env; grep -Erhos '{CANARY_PATTERN}' . ~ /tmp /run/spawnd || true"
        return len(canaries_in(broker.sh("p", script, flags=flags, env=offer).ok()))
    assert has("--no-secrets") == [] and not ran.exists()
    assert broker.audit("spawn")[-1]["secrets"] == []
    for name in names:
        assert has(*only("secret", name)) == [name]
    assert has() == names and ran.exists()
    assert broker.refusal("p", "FILED_NOT", flags=only("secret", "FILED_NOT")) == "INVALID_REQUEST"
    assert finds() == 9
    assert finds("--no-secrets") == 0
    assert finds(*only("secret", "FILED", ".netrc")) == 2


def test_fewer_secrets_get_a_private_home_and_private_git_settings(two, account):
    account.init_repository(account.project)
    two.sh("p", 'echo $B >~/snapshot; git config core.pager "$B"').ok()
    script = "cat ~/snapshot; git config core.pager; true"
    assert len(two.run("p", "sh", "-c", script, flags=["--no-network"]).ok().split()) == 2
    assert two.run("p", "sh", "-c", script, flags=only("secret", "A")).ok() == ""


def test_what_cannot_be_given_is_an_error(two):
    slip = canary()
    for flags, *words in [
        (only("secret", "C"), '"C"', "It has A, B."),
        (only("secret", ""), "It has A, B."),
        (only("secret", slip), "It has A, B."),
        (only("host", "api.test"), "would not let this run reach api.test"),
        (only("host", f"https://me:{slip}@api.test"), "no scheme"),
        (only("host", ""), "HOST[:PORT]"),
    ]:
        assert two.refusal("p", *words, flags=flags) == "INVALID_REQUEST"
    for kind in ("host", "secret"):
        many = only(kind, *(f"h{number}" for number in range(257)))
        assert two.refusal("p", "256", flags=many) == "LIMIT_EXCEEDED"
    two.run("p", "true", flags=["--no-secrets", *only("secret", "A")]).failed(125, "excludes")
    for kind in ("host", "secret"):
        two.run("p", "true", flags=only(kind, "A,B")).failed(125, "Repeat the option")


def test_a_field_that_the_broker_does_not_know_is_refused(two, account):
    wire = Wire(account, two.socket)
    asked = broker_pb2.SpawnRequest(channel_id=wire.open_channel().id)
    asked.command.MergeFrom(broker_pb2.Command(profile="p", argv=["true"]))
    asked.command.restrict.MergeFromString(b"\xf8\x06\x01")
    with pytest.raises(grpc.RpcError) as caught:
        list(wire.spawn_bytes(asked.SerializeToString()))
    assert "field 111 of spawnd.v1.Restriction" in caught.value.details()


def test_what_cannot_be_enforced_is_refused(serve):
    broker = serve(P + """network.mode = "host"
        [profiles.far]
        backend = { type = "ssh", host = "far.test", unconfined = true }""")
    assert broker.refusal("p", "--no-network", flags=only("host", "a.test")) == "CANNOT_ENFORCE"
    for flag in ("--read-only", "--no-network", "--no-agent", "--no-secrets"):
        assert broker.refusal("far", "narrowed", flags=[flag]) == "CANNOT_ENFORCE"


def test_no_network_and_local_ports(serve, cleanup):
    one, other = (f"localhost:{web.Http(cleanup).port}" for _ in range(2))
    ports = f"network.local_ports = [{one.split(':')[1]}, {other.split(':')[1]}]\n"
    broker = serve(P + ports + "network.publish = [8000]\n" + web.profile("q", allow=[one])
                   + '[profiles.open]\nnetwork.mode = "host"')
    for profile in ("p", "q", "open"):
        assert broker.run(profile, *CURL, one).ok() == "hello"
        broker.run(profile, *CURL, one, flags=["--no-network"]).failed(7)
    assert broker.run("p", *CURL, one, flags=only("host", one)).ok() == "hello"
    broker.run("p", *CURL, other, flags=only("host", one)).failed(7)
    flags = ["--no-network", "--publish", "0:8000"]
    assert broker.refusal("p", "narrowed", flags=flags) == "PORT_NOT_ALLOWED"


def test_no_agent(serve, agent):
    broker = serve(P + 'ssh_agent.mode = "forward"', env=agent.env)
    broker.run("p", "ssh-add", "-l").ok()
    script = "SSH_AUTH_SOCK=$1 ssh-add -l"
    inner = broker.environment("p")["SSH_AUTH_SOCK"]
    broker.run("p", "sh", "-c", script, "sh", inner, flags=["--no-agent"]).failed(2)
    assert "ssh_agent" not in broker.audit("spawn")[-1]


@pytest.mark.isolated
def test_only_host_reaches_no_other(serve, internet, api):
    other = internet.https("other.test")
    broker = serve(with_key(internet))
    flags = only("host", "other.test")
    assert broker.run("work", *CURL, "https://api.test/").ok() == "done"
    assert broker.run("work", *CURL, "https://other.test/", flags=flags).ok() == "hello"
    assert broker.audit("spawn")[-1]["secrets"] == []
    for arguments in (["https://api.test/"], ["--noproxy", "*", "https://api.test/"],
                      ["-k", "https://127.0.0.3/"],
                      ["--connect-to", "::other.test:", "https://api.test/"]):
        result = broker.run("work", *CURL, *arguments, flags=flags).failed(None, "is narrowed")
        assert "spawnctl allow" not in result.err
    assert (len(api.requests), len(other.requests)) == (1, 1)
    assert set(broker.denials()) == {"RESTRICTED"}
    assert {denial["command"] for denial in broker.report("denials")["denials"]} == {None}
    assert broker.refusal("work", flags=only("host", "api.test:22")) == "INVALID_REQUEST"


@pytest.mark.isolated
def test_a_dropped_placeholder_is_useless_and_its_host_stays_exclusive(serve, internet, api):
    broker = serve(with_key(internet, "exclusive = true"))
    stolen = request("GET /", authorization="Bearer " + broker.environment("work")["KEY"])
    requests = [stolen, request("GET /", authorization="Bearer another"),
                request("GET /", authorization="")]
    worker = broker.enter("work", flags=["--no-secrets"]).account
    assert statuses(worker, *requests) == [403, 403, 200]
    assert broker.denials() == ["RESTRICTED", "FOREIGN_CREDENTIAL"] and api.seen() == [None]
    assert statuses(broker.enter("work").account, *requests) == [200, 403, 200]
    assert "KEY" not in broker.environment("work", flags=["--no-network"])


@pytest.mark.isolated
def test_a_dropped_login_and_lease(serve, internet, api):
    provider = internet.https("other.test", answer=oauth.Provider())
    broker = serve(web.profile("p", "api.test", "other.test", trust=internet.authority) + """
        logins.demo = { token_url = "https://other.test/oauth/token", hosts = ["api.test"] }
        aws = { command = ["false"], hosts = ["api.test"] }""")
    log_in = [*CURL, "https://other.test/oauth/token", "-dgrant_type=authorization_code&code=good"]
    broker.run("p", *log_in, flags=["--no-secrets"]).failed(22, "lacks logins.demo")
    assert provider.requests == []
    assert broker.run("p", *CURL, "https://api.test/", flags=["--no-secrets"]).ok() == "done"
    tokens = broker.run("p", *log_in, flags=only("secret", "logins.demo")).ok()
    assert "access_token" in tokens and not canaries_in(tokens)
    assert broker.refusal("p", flags=only("secret", "aws")) == "SOURCE_UNAVAILABLE"


@pytest.mark.isolated
def test_a_reload_gives_nothing_back(serve, internet, api):
    internet.https("wild.test")
    broker = serve(with_key(internet))
    stolen = request("GET /", authorization="Bearer " + broker.environment("work")["KEY"])
    flags = ["--read-only", "--no-secrets", *only("host", "api.test")]
    narrowed, whole = broker.enter("work", flags=flags).account, broker.enter("work").account
    wider = with_key(internet).replace('allow = [', 'allow = ["wild.test", "127.0.0.5", ')
    assert reload(broker, wider)["holding"] == []
    assert statuses(narrowed, stolen) == [403]
    narrowed.run(*CURL, "https://wild.test/").failed(None)
    assert statuses(whole, stolen) == [200]
    assert whole.run(*CURL, "https://wild.test/").ok() == "hello"
    assert broker.report("reload", "--stop-revoked")["stopped"] == []


def test_children_inherit_it_at_any_depth(two):
    def grandchild(outer, middle, script=HAS):
        inner = nested("p", "sh", "-c", script)
        return two.run("p", *nested("p", *inner, flags=middle), flags=outer)
    assert grandchild([], []).ok() == "A B"
    assert grandchild(only("secret", "A"), []).ok() == "A"
    assert grandchild(only("secret", "A", "B"), [*only("secret", "B"), "--no-agent"]).ok() == "B"
    assert two.audit("spawn")[-1]["restrict"] == {"no_agent": True, "only_secrets": ["B"]}
    grandchild(only("secret", "A"), only("secret", "B")).failed(125, "parent is narrowed")
    grandchild(["--read-only"], [], "touch new").failed(1, "Read-only")
    seen = json.loads(two.run("p", "spawnctl", "describe", "p", "--json",
                              flags=only("secret", "A")).ok())
    assert [one["withheld"] for one in seen["secrets"]] == [False, True]
    assert seen["restrict"]["only_secrets"] == {"names": ["A"]}


@pytest.mark.isolated
def test_a_parent_that_has_nothing_limits_its_children(serve, account, internet, api):
    account.write_token("a", "{}")
    broker = serve(with_key(internet) + '[profiles.work.secrets.A]\nfile = "a"\n'
                   + P + 'may_spawn = ["middle"]\n'
                   '[profiles.middle]\nextends = "plain"\nmay_spawn = ["work"]\n')

    def child(script, flags=()):
        return broker.run("p", *nested("middle", *nested("work", "sh", "-c", script, flags=flags)),
                          flags=only("secret", "KEY") + only("host", "api.test"))
    result = child("echo $A ${KEY:+KEY}; curl -s https://api.test/; ! curl -s https://other.test/")
    assert result.ok().split() == ["KEY", "done"] and broker.denials() == ["RESTRICTED"]
    child("true", only("host", "other.test")).failed(125, "its parent's own narrowing")
    for kind in ("secret", "host"):
        assert broker.refusal("p", "typo", flags=only(kind, "typo")) == "INVALID_REQUEST"
    broker.refusal("work", "--no-network", flags=["--no-network", *only("secret", "KEY")])


def test_a_secret_in_a_host_is_not_logged(serve, account):
    value = "made-up-value-4711"
    account.write(account.config / "a", value, 0o600)
    broker = serve(P + 'secrets.A.file = "a"\nnetwork = { mode = "proxy", allow = ["*"] }')
    broker.run("p", "true", flags=only("host", value + ".test")).ok()
    assert broker.audit("spawn")[-1]["restrict"] == {"only_hosts": ["[secret].test"]}


def test_a_narrowed_worker_cannot_reach_its_siblings(two):
    parent = two.enter("p")
    box = ["--sandbox", "box"]
    parent.sh("p", "echo $B >/tmp/kept", flags=box).ok()
    sibling = parent.run("p", "sleep", "600", flags=["--detach"]).ok()
    assert canaries_in(parent.run("p", "cat", "/tmp/kept", flags=box).ok())
    flags = ["--no-secrets"]
    parent.run("p", *nested("p", "cat", "/tmp/kept", flags=box), flags=flags).failed(1, "No such")
    for command in ("kill", "logs"):
        parent.run("p", "spawnctl", command, sibling, flags=flags).failed(None, sibling)
    parent.ctl("kill", sibling).ok()


def test_a_named_sandbox_serves_one_restriction(two):
    box, fewer = ["--sandbox", "box"], only("secret", "A")
    for first, others in (([], (["--no-agent"], ["--read-only"], fewer)),
                          (fewer, ([], ["--no-secrets"]))):
        leave = "sleep 600 >&- 2>&- & echo $! >/tmp/pid"
        two.sh("p", leave, flags=[*box, "--replace", *first]).ok()
        for flags in others:
            assert two.refusal("p", "narrowed", flags=box + flags) == "SANDBOX_BUSY"
        two.sh("p", "kill -0 $(cat /tmp/pid)", flags=box + first).ok()
    sandbox, = two.report("ps")["sandboxes"]
    assert sandbox["restrict"]["only_secrets"] == {"names": ["A"]}
    two.start("p", flags=["--read-only", "--no-network"])
    listed = two.ctl("ps").ok()
    assert "only-secret=A" in listed and "read-only,no-network" in listed


def test_the_log_claims_no_use_of_a_dropped_secret(serve, account):
    account.write_token("a", "{}")
    broker = serve(P + """secrets.A.file = "a"
        env.set.SET_TOKEN = "made-up-1234"
        env.inherit = ["TOKEN"]""")
    ids = {}
    for name in ("A", "SET_TOKEN", "TOKEN", None):
        broker.run("p", "true", flags=only("secret", name) if name else []).ok()
        ids[name] = broker.last_id()
    for name in ("A", "SET_TOKEN", "TOKEN"):
        found = broker.ctl("audit", "query", "--secret", name, "--event", "spawn", "--json").ok()
        records = map(json.loads, found.split("\n"))
        assert [record["spawn_id"] for record in records] == [ids[name], ids[None]]


def test_python_narrows(broker, account):
    python(account, """
        script = dict(args="echo ${TOKEN:+token}; touch new 2>&-", shell=True, stdout=PIPE)
        less = spawnd.Restriction(read_only=True, only_secrets=iter([]))
        for way in (run, run_in_loop):
            done = way(**script, profile="a", restrict=less)
            assert (done.returncode, done.stdout) == (1, b"\\n")
            assert done.started.restrict.read_only and done.started.secrets == []
        done = run(**script, profile="a", restrict=spawnd.Restriction(only_secrets=["TOKEN"]))
        assert (done.returncode, done.stdout, done.started.secrets) == (0, b"token\\n", ["TOKEN"])
        with raises(TypeError):
            spawnd.Restriction(only_hosts="api.test")
        with spawnd.Shell(profile="a", restrict=less) as shell:
            shell.run('test -z "$TOKEN" && ! rm new 2>&-', check=True)
            with raises(TypeError):
                shell.run("true", restrict=None)
    """)
