"""Live policy: after a reload, all that a running worker asks for is judged by the new policy."""

import dataclasses
import json
import os
import pathlib
import signal
import socket
import subprocess
import time

import pytest

from harness import processes, ssh, web
from harness.account import canaries_in
from harness.broker import PLAIN, nested
from harness.engine import Engine
from harness.host import AGENTS, BEN
from harness.once import all_as_user  # noqa: F401
from harness.remote import Remote
from harness.waiting import PATIENCE, wait_for
from harness.wire import Wire, refusal

pytestmark = pytest.mark.isolated
BOX = ["--sandbox", "box"]
CURL = 'curl -sS -H "Authorization: Bearer $KEY" '
PRIVATE = CURL + "https://api.test/private"
# Sends a request for each line of its input, all on one connection.
KEEPER = """exec python3 -uc 'if 1:
    import http.client, os, sys
    link = http.client.HTTPSConnection("127.0.0.1", 61080)
    link.set_tunnel("api.test")
    link.connect()
    link.auto_open = False
    print("ready")
    for line in sys.stdin:
        try:
            link.request("GET", "/", headers={"Authorization": "Bearer " + os.getenv("KEY", "")})
            print(link.getresponse().read().decode().strip())
        except (OSError, http.client.HTTPException):
            print("closed")'"""


def key(*hosts, source='file = "key"'):
    return f'secrets.KEY = {{ {source}, hosts = {json.dumps(hosts or ["api.test"])} }}\n'


@pytest.fixture(autouse=True)
def internet(host, cleanup):
    return web.Internet(host, cleanup)


@pytest.fixture
def api(internet, account):
    server = internet.https("api.test")
    server.token = account.write_token("key", "{}\n")
    return server


@pytest.fixture
def work(internet):
    def profile(keys="", hosts=("api.test", "other.test"), **options):
        return web.profile("work", *hosts, trust=internet.authority, keys=keys, **options)
    return profile


def reload(broker, policy, *flags):
    broker.account.write_policy(policy + PLAIN)
    return broker.report("reload", *flags)


def ask(process, line=""):
    process.stdin.write(line.encode() + b"\n")
    process.stdin.flush()
    return process.output.expect("(.*)\n")[1]


@pytest.mark.parametrize("kind", ["plain", "named", "container"])
def test_a_host_is_added_and_removed(serve, account, internet, api, work, kind):
    internet.https("other.test")
    engine = Engine(account) if kind == "container" else None
    keys = web.in_container(engine) if engine else ""
    broker = serve(work(keys, ["api.test"]), env=engine and engine.env)
    worker = broker.start("work", """echo ready
        while read host; do curl -fs https://$host/ || echo refused; done""",
                          flags=BOX * (kind == "named"))
    assert (ask(worker, "api.test"), ask(worker, "other.test")) == ("hello", "refused")
    assert reload(broker, work(keys, ["other.test"]))["holding"] == []
    assert (ask(worker, "api.test"), ask(worker, "other.test")) == ("refused", "hello")
    before, after = (record["policy"] for record in broker.audit("denied"))
    assert before != after == broker.audit("reload")[0]["policy"]


def test_a_detached_worker_is_reached_too(serve, api, work):
    broker = serve(work(key()))
    spawn_id = broker.sh("work", f"{PRIVATE}; until [ -e go ]; do sleep 0.02; done; {PRIVATE}",
                         flags=["--detach"]).ok()
    wait_for(lambda: broker.ctl("logs", spawn_id).out == "welcome\n", "its first request")
    reload(broker, work())
    broker.account.write(broker.account.project / "go", "")
    assert broker.ctl("logs", "--follow", spawn_id).ok() == "welcome\nwho?"


def test_a_system_broker_refreshes_only_from_what_is_roots(system, internet, work):
    api = internet.https("api.test")
    system.owner.write_token("key", "{}")
    broker = system.serve(work(key()))
    worker = broker.enter("work").account
    api.token = system.owner.write_token("key", "{}")
    assert worker.sh(PRIVATE).ok() == "welcome"
    os.chown(system.owner.config / "key", BEN.uid, BEN.gid)
    (system.owner.config / "key").write_text("bens-own")
    wait_for(lambda: "KEY has no value" in worker.sh(PRIVATE).out, "the next look")
    assert (broker.denials(), set(api.seen())) == (["SOURCE_UNAVAILABLE"], {f"Bearer {api.token}"})


def test_sighup_does_the_same(serve, account, api, work):
    broker = serve(work(key()))
    worker = broker.enter("work").account
    assert worker.sh(PRIVATE).ok() == "welcome"
    account.write_policy(work() + PLAIN)
    broker.process.send_signal(signal.SIGHUP)
    wait_for(lambda: worker.sh(PRIVATE).out == "who?\n", "the secret's removal")


@pytest.mark.parametrize("change", ["host", "address", "secret", "its-hosts", "its-source", "unset",
                                    "mode", "upstream", "trust", "profile"])
def test_an_open_connection_closes_when_it_is_no_longer_granted(serve, account, api, work, change):
    account.write_token("another", "{}")
    broker = serve(work(key()))
    worker = broker.start("work", KEEPER, stderr=subprocess.PIPE)
    assert ask(worker) == "hello"
    # The control: a wider policy leaves it open.
    reload(broker, work(key("api.test", "other.test"), allow=["git.test"]))
    assert ask(worker) == "hello" and api.seen() == [f"Bearer {api.token}"] * 2
    reload(broker, {
        "host": work(hosts=["other.test"]),
        "address": work(key(), hosts=[], allow=["api.test"]),
        "secret": work(),
        "its-hosts": work(key("other.test")),
        "its-source": work(key(source='file = "another"')),
        "unset": work(key() + 'env.unset = ["KEY"]'),
        "mode": '[profiles.work]\nextends = "plain"\n',
        "upstream": work(key() + 'network.upstream = "http://127.0.0.1:9"'),
        "trust": web.profile("work", "api.test", keys=key()),
        "profile": ""}[change])
    assert (ask(worker), len(api.requests)) == ("closed", 2)
    wait_for(lambda: broker.denials() == ["REVOKED"], "the record")
    assert b"open connections were closed" in worker.communicate(timeout=PATIENCE)[1]


def test_a_tunnel_that_is_not_decrypted_closes_too(serve, api, work):
    broker = serve(work())
    worker = broker.start("work", KEEPER)
    reload(broker, work(hosts=["api.test"]))
    assert ask(worker) == "hello"
    reload(broker, work(hosts=["other.test"]))
    assert ask(worker) == "closed"


def test_no_request_carries_a_removed_secret_once_reload_has_returned(serve, account, api, work):
    broker = serve(work(key()))
    broker.start("work", """exec python3 -uc 'if 1:
        import http.client, os, ssl, threading
        trust = ssl.create_default_context()
        def flood(number):
            link = http.client.HTTPSConnection("127.0.0.1", 61080, context=trust)
            link.set_tunnel("api.test")
            while True:
                who = f"{number} {os.path.exists(chr(82))}"
                try:
                    link.request("GET", "/", headers={"X-Key": os.environ["KEY"], "X-Who": who})
                    link.getresponse().read()
                except (OSError, http.client.HTTPException):
                    link.close()
        for number in range(50):
            threading.Thread(target=flood, args=[number]).start()
        print("ready")'""")

    def keys_sent(after):
        sent = [r.headers for r in api.requests[:] if r.headers["X-Who"].endswith(str(after))]
        return len({each["X-Who"] for each in sent}) == 50 and {each["X-Key"] for each in sent}
    assert wait_for(lambda: keys_sent(False), "all 50 to send") == {api.token}
    reload(broker, work())
    account.write(account.project / "R", "")
    assert api.token not in wait_for(lambda: keys_sent(True), "all 50 to send again")


def test_a_proxy_that_does_not_answer_is_killed_before_reload_returns(serve, api, work):
    broker = serve(work(key()))
    worker = broker.enter("work").account
    assert worker.sh(PRIVATE).ok() == "welcome"
    proxy, = web.proxies(broker)
    os.kill(proxy, signal.SIGSTOP)
    reload(broker, work())
    assert not processes.command_line(proxy), "the proxy still has the secret"
    assert worker.sh(PRIVATE).ok() == "who?"


def test_a_secret_gains_a_host_changes_its_source_and_comes_back(
        serve, account, internet, api, work):
    other = internet.https("other.test")
    other.token = api.token
    broker = serve(work(key()))
    worker = broker.enter("work").account
    both = f"{PRIVATE}; {CURL} https://other.test/private"
    assert worker.sh(both).ok() == "welcome\nwho?"
    reload(broker, work(key("api.test", "other.test")))
    assert worker.sh(both).ok() == "welcome\nwelcome"
    # The new value must not go to the old host, nor the old one to the new.
    other.token = account.write_token("another", "{}")
    reload(broker, work(key("other.test", source='command = ["cat", "another"]')))
    assert worker.sh(both).ok() == "who?\nwelcome"
    assert not canaries_in(api.seen()[-1]) and len(other.requests) == 3
    reload(broker, work())
    assert worker.sh(both).ok() == "who?\nwho?"
    reload(broker, work(key()))
    assert worker.sh(both).ok() == "welcome\nwho?"


def test_the_proxys_authority_vouches_only_for_the_secrets_hosts(serve, api, work):
    shown = serve(work(key())).sh("work", """
        openssl s_client -proxy 127.0.0.1:61080 -connect api.test:443 -showcerts </dev/null |
            openssl crl2pkcs7 -nocrl -certfile /dev/stdin | openssl pkcs7 -print_certs -text""")
    assert "Name Constraints: critical Permitted: DNS:api.test " in " ".join(shown.ok().split())


def test_ports_are_taken_back_and_given_again(serve, cleanup):
    def echo(connection):
        while data := connection.recv(99):
            connection.sendall(data)
    port = web.Tcp(cleanup, echo).port
    policy = '[profiles.p]\nnetwork = {{ local_ports = {}, publish = {} }}\n'.format
    broker = serve(policy([port], [8000]))
    worker = broker.start("p", f"""exec python3 -uc 'if 1:
        import socket, sys, threading
        kept = socket.create_connection(("127.0.0.1", {port}))
        def greet(server, held=[]):
            while True:
                held.append(server.accept()[0])
                held[-1].send(b"hi")
        threading.Thread(target=greet, args=[socket.create_server(("", 8000))]).start()
        print("ready")
        for line in sys.stdin:
            try:
                link = kept if "kept" in line else socket.create_connection(("127.0.0.1", {port}))
                link.send(b"echo")
                print(link.recv(4).decode() or "closed")
            except OSError:
                print("closed")'""", flags=["--publish", "0:8000"])
    published = broker.report("ps")["spawns"][0]["published"][0]["host_port"]

    def visit():
        return cleanup.enter_context(socket.create_connection(("127.0.0.1", published), PATIENCE))
    early = visit()
    assert (ask(worker, "kept"), early.recv(2)) == ("echo", b"hi")
    assert reload(broker, policy([], []))["holding"] == []
    assert (ask(worker, "kept"), ask(worker, "new")) == ("closed", "closed")
    for connect in (lambda: early, visit):
        with pytest.raises(ConnectionResetError):
            connect().recv(2)
    reload(broker, policy([port], [8000]))
    assert (ask(worker, "new"), visit().recv(2)) == ("echo", b"hi")


def agent_policy(*keys, more=""):
    files = [f"~/.ssh/{name}.pub" for name in keys]
    return f'[profiles.p]\nssh_agent = {{ mode = "filter", keys = {files}{more} }}\n'


def test_each_signature_on_an_open_connection_meets_the_new_policy(serve, account):
    keys = {name: ssh.make_key(account, name) for name in ("old", "new")}
    signs = ', sign = ["git"]'
    broker = serve(agent_policy("old", more=signs), env=ssh.Agent(account, *keys.values()).env)
    worker = broker.start("p", """exec python3 -uc 'if 1:
        import os, socket, sys
        link = socket.socket(socket.AF_UNIX)
        link.connect(os.environ["SSH_AUTH_SOCK"])
        print("ready")
        for line in sys.stdin:
            link.sendall(bytes.fromhex(line))
            print(link.recv(int.from_bytes(link.recv(4), "big"), socket.MSG_WAITALL).hex())'""")
    data = b"SSHSIG" + ssh.strings("git", "", "sha512", bytes(64))

    def answer(request):
        return bytes.fromhex(ask(worker, ssh.strings(request).hex()))

    def usable():
        listed = answer(b"\x0b")
        return ([name for name in keys if ssh.blob(keys[name]) in listed],
                [name for name in keys
                 if answer(ssh.sign_request(ssh.blob(keys[name]), data))[0] == 14])
    assert usable() == (["old"], ["old"])
    for policy, expected in (
            (agent_policy("new", more=signs), (["new"], ["new"])),
            (agent_policy("new"), (["new"], [])),
            ('[profiles.p]\nssh_agent.mode = "forward"\n', (["old", "new"], ["old", "new"])),
            ("[profiles.p]\n", ([], [])),
            (agent_policy("old", more=signs), (["old"], ["old"]))):
        assert reload(broker, policy)["holding"] == []
        assert usable() == expected, policy
    reload(broker, "")
    assert ask(worker, ssh.strings(ssh.sign_request(ssh.blob(keys["old"]), data)).hex()) == "05"


def test_a_remote_commands_agent_is_reached_too(serve, account):
    remote, keys = Remote(account), [ssh.make_key(account, name) for name in ("old", "new")]

    def policy(name):
        return (agent_policy(name, more=f", hosts = {[remote.target]}")
                + f'network.mode = "host"\nbackend = {remote.backend}\n')
    broker = serve(policy("old"), env=ssh.Agent(account, *keys).env)
    worker = broker.start("p", "echo ready; while read go; do ssh-add -L; done")
    assert ask(worker) == ssh.public_key(keys[0])
    reload(broker, policy("new"))
    assert ask(worker) == ssh.public_key(keys[1])


def test_a_lent_agent_is_lost_once_a_user_could_choose_its_keys(system):
    key = ssh.make_key(system.owner, "lent")
    agent = ssh.Agent(system.owner, key)
    public = system.owner.write(system.owner.config / "lent.pub", ssh.public_key(key), 0o644)
    broker = system.serve('[profiles.p.ssh_agent]\nmode = "filter"\n'
                          f'keys = ["{public}"]\nsocket = "{agent.socket}"\n')
    worker, roots = broker.enter("p").account, broker.called_by(system.owner)
    roots.ctl("reload").ok()
    assert worker.sh("ssh-add -L").ok() == ssh.public_key(key)
    os.chown(public, BEN.uid, BEN.gid)
    roots.ctl("reload").ok()
    assert "no identities" in worker.sh("ssh-add -L").out


def test_a_later_command_does_not_bring_back_a_secret_that_env_set_replaced(serve, api, work):
    broker = serve(work(key()))
    worker = broker.enter("work", flags=BOX).account
    assert worker.sh(PRIVATE).ok() == "welcome"
    reload(broker, work(key() + 'env.set.KEY = "dummy"'))
    assert broker.run("work", "printenv", "KEY", flags=BOX).ok() == "dummy"
    assert worker.sh(PRIVATE).ok() == "who?"


@pytest.mark.parametrize("removed", [False, True])
def test_a_spawn_that_is_starting_does_not_get_a_removed_value(serve, account, removed):
    policy = """[profiles.p]
        secrets.T.command = ["sh", "-c", "touch asked; until [ -e go ]; do sleep .02; done; echo x"]
    """
    broker = serve(policy)
    caller = account.start(*broker.run_argv("p", "printenv", "T"))
    wait_for((account.config / "asked").exists, "the command")
    reload(broker, "[profiles.p]\n" if removed else policy)
    account.write(account.config / "go", "")
    assert (caller.output.rest(), caller.wait(PATIENCE)) == (("", 1) if removed else ("x\n", 0))


def test_a_login_is_added_and_removed(serve, account):
    work = ssh.make_key(account, "work")
    server = ssh.Server(account, work)

    def policy(*logins):
        return agent_policy("work", more=f", hosts = {list(logins)}") + 'network.mode = "host"\n'
    broker = serve(policy(), env=ssh.Agent(account, work).env)
    worker = broker.enter("p").account
    for logins, output in (([], ""), ([server.login], "in\n"), ([], "")):
        reload(broker, policy(*logins))
        assert worker.run("ssh", "-o", "BatchMode=yes", server.url, "echo in").out == output


def test_a_nested_worker_loses_its_gates_with_its_parents_grant(serve, account, api, work):
    parent = '[profiles.agent]\nextends = "plain"\nmay_spawn = {}\n'.format
    broker = serve(work(key()) + parent(["work"]))
    child = account.start(*broker.run_argv("agent", *nested("work", "sh", "-c", KEEPER)))
    child.output.expect("ready\n")
    assert ask(child) == "hello"
    holding, = reload(broker, work(key()) + parent(["plain"]))["holding"]
    assert (holding["profile"], ask(child)) == ("work", "closed")


def test_reload_lists_those_that_hold_what_cannot_be_taken_back(serve, account, api, work):
    account.mkdir("data")
    holders = '[profiles.value]\n{}\n[profiles.mount]\n{}\n[profiles.net]\n{}\n'.format
    broker = serve(work(key()) + holders(
        'secrets.T.file = "key"', 'filesystem.read = ["~/data"]', 'network.mode = "host"'))
    workers = [broker.start(name) for name in ("work", "value", "net")]
    broker.run("mount", "true", flags=BOX).ok()
    assert broker.report("reload")["holding"] == []
    report = reload(broker, work(hosts=[]) + holders("", "", ""))
    assert [(each["profile"], each["sandbox"], each["message"].split()[-1])
            for each in report["holding"]] == [
                ("value", "", "secrets"), ("net", "", "network"), ("mount", "box", "files")]
    text = broker.ctl("reload").ok()
    assert report["holding"][0]["spawn_id"] in text and "--stop-revoked" in text
    assert [worker.poll() for worker in workers] == [None] * 3
    report = broker.report("reload", "--stop-revoked")
    assert (len(report["stopped"]), report["holding"]) == (4, [])


@pytest.mark.parametrize("how", ["written", "linked"])
def test_a_changed_file_gives_the_new_value_which_is_blanked_too(serve, account, api, work, how):
    account.symlink(account.config / "link", "key")
    broker = serve(work(key(source='file = "link"')))
    worker = broker.enter("work").account
    assert worker.sh(PRIVATE).ok() == "welcome"
    token = account.write_token("key" if how == "written" else "next", "{}\n")
    if how == "linked":
        account.sh("ln -sfn next link", cwd=account.config).ok()
    time.sleep(1)  # The promise. This page never answers 401.
    echo = worker.sh(CURL + "https://api.test/echo").ok()
    assert (api.seen()[-1], canaries_in(echo)) == (f"Bearer {token}", set())
    worker.sh(f"curl -s http://{token}.test/").ok()
    assert "[secret]" in broker.audit("denied")[-1]["remote_host"]


@pytest.mark.parametrize("source", ['file = "key"', 'command = ["cat", "key"], cache = "100ms"'])
@pytest.mark.parametrize("how", ["deleted", "emptied"])
def test_a_source_that_fails_or_is_empty_withdraws_it(serve, account, api, work, source, how):
    broker = serve(work(key(source=source)))
    worker = broker.enter("work").account
    assert worker.sh(PRIVATE).ok() == "welcome"
    (account.config / "key").unlink() if how == "deleted" else account.write(
        account.config / "key", "")
    wait_for(lambda: "KEY has no value" in worker.sh(PRIVATE).out, "the value's withdrawal")
    assert broker.denials() == ["SOURCE_UNAVAILABLE"] * (how == "deleted")
    if "file" in source:
        api.token = account.write_token("key", "{}")
        wait_for(lambda: worker.sh(PRIVATE).out == "welcome\n", "the new value")


def test_a_credential_that_grows_must_suit_the_project(serve, account, internet, api, work):
    other = internet.https("other.test")
    other.token = api.token

    def policy(*hosts):
        return (work(key(*hosts) + "workspace.shared_with = []")
                + web.profile("writer", "api.test", keys=key()))
    broker = serve(policy("api.test"))
    broker.run("writer", "true").ok()
    worker = broker.enter("work").account
    reload(broker, policy("api.test", "other.test"))
    denial, = broker.audit("denied")
    assert "may not be used" in worker.sh(f"{CURL} https://other.test/private").ok()
    assert denial["reason"] == "WORKSPACE_SHARED" and "spawnctl share -p work" in denial["message"]
    broker.ctl("share", "-p", "work").ok()
    broker.ctl("reload").ok()
    assert worker.sh(f"{CURL} https://other.test/private").ok() == "welcome"


def counted(more=""):
    """Its value is the number of times that its command has run."""
    return key(source=f'command = ["sh", "-c", "echo >>calls; echo run-$(wc -l <calls)"]{more}')


def runs(account):
    return len((account.config / "calls").read_text())


def test_a_command_runs_again_when_its_cache_runs_out(serve, account, api, work):
    worker = serve(work(counted(', cache = "300ms"'))).enter("work").account
    wait_for(lambda: worker.sh(CURL + "https://api.test/") and api.seen()[-1] == "Bearer run-3",
             "the third value")


@pytest.mark.parametrize("cache", ["", ', cache = "1h"'], ids=["uncached", "cached"])
def test_a_401_fetches_the_value_again_once(serve, account, api, work, cache):
    worker = serve(work(counted(cache))).enter("work").account
    api.token = "run-1"
    assert (worker.sh(PRIVATE).ok(), runs(account)) == ("welcome", 1)
    api.token = "run-2"
    assert (worker.sh(PRIVATE).ok(), runs(account)) == ("welcome", 2)
    # A request with a body is not sent twice, but the next one has the value.
    api.token = "run-3"
    assert worker.sh(f"{PRIVATE} -d x; {PRIVATE} -d x").ok() == "who?\nwelcome"
    # Nor do successes in between let a worker go on making it run.
    api.token = "none"
    worker.sh(f"for i in 1 2 3 4 5; do {PRIVATE} https://api.test/; done").ok()
    assert runs(account) == 4


def test_many_401s_run_the_command_once(serve, account, api, work):
    worker = serve(work(counted())).enter("work").account
    output = worker.sh(f"for i in 1 2; do {PRIVATE} & {PRIVATE} & {PRIVATE}; wait; done").ok()
    assert (output.split(), runs(account)) == (["who?"] * 6, 2)


def test_a_caller_that_leaves_a_group_is_stopped_and_refused(system, account_of, cleanup):
    groups = pathlib.Path("/etc/group")
    without = groups.read_text()
    cleanup.callback(groups.write_text, without)
    groups.write_text(without.replace(f":{AGENTS}:", f":{AGENTS}:ben"))
    member = account_of(dataclasses.replace(BEN, groups=(AGENTS,)))
    broker = system.serve("", '[[callers]]\ngroups = ["agents"]\nprofiles = ["plain"]')
    bens, roots = broker.called_by(member), broker.called_by(system.owner)
    worker = bens.start("plain", flags=["--no-workspace"])
    wire = Wire(member, broker.socket)
    channel = wire.open_channel()
    assert roots.report("reload", "--stop-revoked")["stopped"] == []
    assert wire.spawn(channel, "true").wait().exit_code == 0
    groups.write_text(without)
    assert len(roots.report("reload", "--stop-revoked")["stopped"]) == 1
    assert worker.wait(PATIENCE) == 125
    assert refusal(lambda: wire.spawn(channel, "true"))[1] == "UNKNOWN_PROFILE"
    # Nor does a new connection help a login that still has the group.
    assert bens.refusal("plain") == "PROFILE_NOT_GRANTED"
    groups.write_text(without.replace(f":{AGENTS}:", f":{AGENTS}:ben"))
    roots.ctl("reload").ok()
    bens.assert_serving()


def test_a_refusal_says_to_reload_if_the_policy_has_been_edited(serve, account, work):
    policy = work(hosts=[]) + "[profiles.few]\ncommands = []\n"
    broker = serve(policy)
    worker = broker.enter("work").account

    def refusals():
        return [worker.sh("curl -s http://api.test/").ok(), broker.audit("denied")[-1]["message"],
                broker.run("new", "true").err, broker.ctl("describe", "new").err,
                broker.run("few", "true").err]
    before = refusals()
    assert "network.allow" in before[0] and not any("reload" in text for text in before)
    account.write_policy(policy + "[profiles.new]\n" + PLAIN)
    after = refusals()
    assert "network.allow" not in after[0] and all("spawnctl reload" in text for text in after)
