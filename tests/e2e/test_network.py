"""network.mode = "proxy": the only way out, to allowed hosts only, and a faithful one."""

import hashlib
import json
import os
import pathlib
import re
import signal
import socket
import subprocess
import time

import pytest

from harness import processes, ssh, web
from harness.account import canaries_in, canary
from harness.engine import Engine
from harness.once import as_user
from harness.waiting import PATIENCE, THOROUGH, wait_for

pytestmark = pytest.mark.isolated
KEY = 'secrets.KEY = { file = "key", hosts = ["api.test"] }'
# The three ways through the proxy.
ROUTES = {"plain": ("work", "http"), "tunnel": ("work", "https"), "opened": ("keyed", "https")}


@pytest.fixture(autouse=True)
def internet(host, cleanup):
    return web.Internet(host, cleanup)


@pytest.fixture
def broker(serve, account, internet):
    account.write_token("key", "{}")
    return serve(web.profile("work", "api.test", trust=internet.authority)
                 + web.profile("keyed", "api.test", trust=internet.authority, keys=KEY))


def curl(broker, profile, *arguments):
    return broker.run(profile, "curl", "-sS", *arguments)


def client(broker, profile, *arguments):
    return broker.run(profile, *broker.account.host.subject("web_client.py", *arguments))


def status(pid):
    lines = pathlib.Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


@as_user
def test_the_variables_name_the_proxy_in_both_cases(serve):
    broker = serve(web.profile("work", "api.test") + web.profile("loop", allow=["127.0.0.1:8080"]))
    env = broker.environment("work")
    for case in (str.lower, str.upper):
        assert env[case("http_proxy")] == env[case("https_proxy")] == web.PROXY
        assert env[case("no_proxy")] == "localhost,127.0.0.1,::1,0.0.0.0"
        assert "socks" not in env.get(case("all_proxy"), "")
    assert "NODE_USE_ENV_PROXY" not in env  # Node 22 warns of it.
    assert broker.environment("loop")["NO_PROXY"] == "localhost,::1,0.0.0.0"
    assert not [name for name in broker.environment("plain") if "proxy" in name.lower()]


@pytest.mark.also("root", "system")
def test_real_clients_reach_an_allowed_host_and_no_other(site, internet):
    plain, other = internet.http("api.test"), internet.https("other.test")
    internet.https("api.test")
    broker = site.serve(web.profile("work", "api.test", trust=internet.authority))
    assert curl(broker, "work", "http://api.test/").ok() == "hello"
    assert (plain.requests[0].path, plain.seen("Host")) == ("/", ["api.test"])
    for argv in web.fetchers(site.caller, "https://api.test/"):
        assert broker.run("work", *argv).ok() == "hello"
    assert broker.denials() == []
    curl(broker, "work", "https://other.test/").failed(56, "403", "other.test", "network.allow")
    assert (broker.denials(), other.connections) == (["HOST_NOT_ALLOWED"], 0)


@pytest.mark.also("root")
def test_a_container_has_the_same_proxy(serve, account, internet):
    engine = Engine(account)
    internet.https("api.test")
    other = internet.http("other.test")
    broker = serve(web.profile("box", "api.test", trust=internet.authority,
                               keys=web.in_container(engine)), env=engine.env)
    lines = broker.sh("box", """cat /etc/in-container; curl -sS https://api.test/
        curl -s -o /dev/null -w '%{http_code}\n' http://other.test/
        curl -s --noproxy '*' http://127.0.0.3/ || echo $?""").ok().split()
    assert lines == ["yes", "hello", "403", "7"]
    assert (broker.denials(), other.connections) == (["HOST_NOT_ALLOWED"], 0)


@as_user
def test_a_refusal_names_the_fix_and_looks_nothing_up(serve, internet):
    broker = serve(web.profile("work", allow=["allowed.invalid"]))
    result = curl(broker, "work", "-i", "http://denied.invalid/")
    assert result.ok().startswith("HTTP/1.1 403")
    for word in ("denied.invalid", '"work"', "network.allow"):
        assert word in result.out and word in result.err
    assert "spawnctl: network: " in result.err
    record, = broker.audit("denied")
    assert (record["capability"], record["reason"], record["remote_host"], record["spawn_id"]) == (
        "network", "HOST_NOT_ALLOWED", "denied.invalid", broker.last_id())
    curl(broker, "work", "https://denied.invalid/").failed(56, "403")
    assert internet.looked_up == set()
    assert curl(broker, "work", "-i", "http://allowed.invalid/").ok().startswith("HTTP/1.1 502")
    assert internet.looked_up == {"allowed.invalid"}


@as_user
def test_an_entry_opens_only_its_names_ports_and_addresses(serve, internet, cleanup):
    internet.http("api.test"), internet.http("wild.test")
    unlisted = internet.http("other.test")
    odd = web.Http(cleanup, web.ADDRESSES["api.test"])
    local = web.Http(cleanup)
    broker = serve(web.profile("work", "api.test", allow=[
        "other.test", "*.wild.test", web.ADDRESSES["wild.test"], f"127.0.0.1:{local.port}"]))
    for url in ("API.Test", "a.b.wild.test", f"127.0.0.1:{local.port}"):
        assert curl(broker, "work", f"http://{url}/").ok() == "hello"
    for url in ("wild.test", f"api.test:{odd.port}", "other.test"):
        curl(broker, "work", "-f", f"http://{url}/").failed(22, "403", "network.allow")
    assert broker.denials() == ["HOST_NOT_ALLOWED", "HOST_NOT_ALLOWED", "ADDRESS_NOT_ALLOWED"]
    assert web.ADDRESSES["other.test"] in broker.audit("denied")[-1]["message"]
    assert (unlisted.connections, odd.connections) == (0, 0)


@as_user
def test_each_request_of_a_connection_is_judged(broker, internet):
    internet.http("api.test")
    other = internet.http("other.test")
    curl(broker, "work", "-fL", "http://api.test/redirect/http://other.test/").failed(22, "403")
    assert other.connections == 0


@as_user
def test_a_url_in_allow_is_rejected_with_the_right_spelling(account):
    account.write_policy('[profiles.p.network]\nmode = "proxy"\n'
                         'allow = ["https://demo.invalid/org/*"]\n')
    result = account.run("spawnctl", "policy", "check")
    assert result.code != 0 and '"demo.invalid"' in result.out + result.err, result


@pytest.mark.also("root", "system")
def test_there_is_no_direct_way_out(site, internet):
    server = internet.http("api.test")
    broker = site.serve(web.profile("work", "api.test")
                        + '[profiles.control]\nextends = "plain"\nnetwork.mode = "host"\n')
    direct = ("--noproxy", "*", f"http://{web.ADDRESSES['api.test']}/")
    curl(broker, "work", *direct).failed(7)
    broker.run("work", "getent", "hosts", "leak.invalid").failed(2)
    assert (server.connections, internet.looked_up) == (0, set())
    assert curl(broker, "control", *direct).ok() == "hello"
    broker.run("control", "getent", "hosts", "leak.invalid").failed(2)
    assert internet.looked_up == {"leak.invalid"}


@pytest.mark.also("root")
def test_git_over_ssh_needs_no_set_up(serve, account, internet):
    key = ssh.make_key(account, "work")
    sshd = ssh.Server(account, key)

    def to_sshd(connection):
        with socket.create_connection(("127.0.0.1", sshd.port)) as server:
            web.splice(connection, server)
    internet.tcp("git.test", to_sshd, 22)
    account.write(".ssh/known_hosts", f"git.test {ssh.public_key(sshd.host_key)}\n")
    origin = account.mkdir("origin")
    account.init_repository(origin)
    login = f"{account.user.name}@git.test"
    broker = serve(web.profile(
        "work", allow=[f"{web.ADDRESSES['git.test']}:22"],
        keys=f'ssh_agent = {{ mode = "filter", keys = ["{key}.pub"], hosts = ["{login}"] }}'),
        env=ssh.Agent(account, key).env)
    # Outside the workspace, where the guard would set that setting aside.
    assert broker.sh("work", f"""cd /tmp; git clone -q {login}:{origin} copy; cd copy
        git log --format=%s
        git config core.sshCommand || echo unset
        git config core.sshCommand 'touch own; ssh'; git fetch; ls""").ok().split() == [
            "first", "unset", "own"]
    assert broker.run("work", "ssh", login, "echo in").ok() == "in"
    broker.run("work", "ssh", "other.test", "true").failed(255, "other.test:22", "network.allow")


@as_user
def test_a_stream_is_passed_on_at_once_and_survives_silence(broker, internet):
    servers = internet.http("api.test"), internet.https("api.test")
    workers = [broker.start(profile, f"echo ready; curl -sSN {scheme}://api.test/stream")
               for profile, scheme in ROUTES.values()]
    for worker in workers:
        worker.output.expect("data: first\n\n")
    time.sleep(130 if THOROUGH else 3)
    for server in servers:
        server.go_on.set()
    for worker in workers:
        assert (worker.output.rest(), worker.wait(PATIENCE)) == ("data: second\n\n", 0)


@as_user
def test_a_server_may_speak_first_and_answer_after_a_half_close(broker, internet):
    def count(connection):
        connection.sendall(b"greeting\n")
        connection.sendall(b"%d" % len(web.read_all(connection)))
    internet.tcp("api.test", count)
    assert client(broker, "work", "converse", "https://api.test").ok() == "greeting\n1000000"


@as_user
def test_1000_connections_in_turn_leave_nothing_open(broker, internet):
    server = internet.http("api.test")
    worker = broker.enter("work").account
    worker.run("curl", "-f", "http://api.test/").ok()
    proxy, = web.proxies(broker)

    def descriptors():
        return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in (proxy, broker.process.pid))
    wait_for(lambda: len(processes.rpc_helpers(broker.process.pid)) == 2, "the spare helper")
    before = descriptors()
    argv = broker.account.host.subject("web_client.py", "repeat", "http://api.test/", 1000)
    assert (worker.run(*argv).ok(), len(server.requests)) == ("1000", 1001)
    wait_for(lambda: descriptors() <= before, "the connections to be closed")


@as_user
@pytest.mark.parametrize("route", ROUTES)
def test_an_upload_arrives_whole(broker, account, internet, route):
    internet.http("api.test"), internet.https("api.test")
    profile, scheme = ROUTES[route]
    data = os.urandom(10_000_000)
    account.write(account.project / "data", data)
    for framing in ([], ["-H", "Transfer-Encoding: chunked"]):
        result = curl(broker, profile, *framing, "--data-binary", "@data",
                      f"{scheme}://api.test/digest")
        assert result.ok() == hashlib.sha256(data).hexdigest()


@as_user
def test_websockets_pass(broker, account, internet, cleanup):
    address = web.ADDRESSES["api.test"]
    web.WebSocket(cleanup, address, 80)
    secure = web.WebSocket(cleanup, address, 443, internet.authority.context("api.test"))
    assert broker.run("work", *web.fetchers(account, "ws://api.test/")[1]).ok() == "welcome"
    for profile, scheme in (("work", "ws"), ("work", "wss"), ("keyed", "wss")):
        result = client(broker, profile, "websocket", f"{scheme}://api.test/")
        assert result.ok().split() == ["welcome", "True", "True"]
    assert secure.authorizations == [None, f"Bearer {(account.config / 'key').read_text()}"]


@as_user
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.memory
def test_a_slow_reader_holds_back_the_server_and_does_not_grow_the_proxy(broker, internet, route):
    profile, scheme = ROUTES[route]
    server = getattr(internet, scheme)("api.test")
    worker = broker.start(profile, f"""curl -fsS {scheme}://api.test/; echo ready; read go
        exec 3<&0
        curl -sS {scheme}://api.test/megabytes/128 | (read go <&3; wc -c)""", bufsize=0)
    proxy, = web.proxies(broker)

    def kilobytes():
        return int(status(proxy)["VmRSS"].split()[0])

    def stalled():
        sent = server.megabytes_sent
        time.sleep(0.3)
        return server.megabytes_sent == sent > 0
    before = kilobytes()
    worker.stdin.write(b"go\n")
    wait_for(stalled, "the server to be held back")
    assert server.megabytes_sent < 64
    assert kilobytes() - before < 8000
    worker.stdin.write(b"go\n")
    assert int(worker.output.rest()) == 128 << 20


@as_user
def test_upstream_serves_its_profile_alone_and_keeps_its_password(serve, account, internet,
                                                                  cleanup):
    password, token = canary(), account.write_token("key", "{}")
    secure = web.Http(cleanup, tls=internet.authority.context("corp.test"))
    company = web.CompanyProxy(cleanup, password,
                               {"corp.test:443": secure, "corp.test:80": web.Http(cleanup)})
    internet.https("api.test")

    def chained(name, url, keys=""):
        return web.profile(name, allow=["corp.test"], trust=internet.authority,
                           keys=f'network.upstream = "{url}"\n{keys}')
    broker = serve(chained("corp", company.url)
                   + chained("keyed", company.url, KEY.replace("api", "corp"))
                   + chained("wrong", company.url.replace(password, "guess"))
                   + web.profile("direct", "api.test", trust=internet.authority))
    assert curl(broker, "direct", "https://api.test/").ok() == "hello"
    curl(broker, "corp", "https://api.test/").failed(56, "403")
    assert company.connections == 0

    result = broker.sh("corp", "curl -sv https://corp.test/ http://corp.test/; env")
    assert result.ok().startswith("hello\nhello\n")
    assert len(company.asked) == 2 and company.asked[0] == "corp.test:443"
    shown = result.out + result.err + json.dumps(broker.report("describe", "corp"))
    assert not canaries_in(shown) and company.authorization not in shown
    secure.token = token
    assert broker.run("keyed", *web.fetchers(account, "https://corp.test/private")[0]).ok() == (
        "welcome")
    assert secure.seen("Proxy-Authorization") == [None, None]
    curl(broker, "wrong", "https://corp.test/").failed(56, "502")
    assert internet.looked_up == set()


@pytest.mark.memory
@pytest.mark.also("root", "system")
def test_the_proxy_is_confined_and_runs_only_from_first_use_to_the_end(site, internet, cleanup):
    internet.http("api.test")
    broker = site.serve(web.profile("work", "api.test"))
    worker = broker.enter("work").account
    assert web.proxies(broker) == []
    assert worker.run("curl", "-sS", "http://api.test/").ok() == "hello"
    pid, = web.proxies(broker)
    proxy, outside = status(pid), status(os.getpid())
    assert (proxy["NoNewPrivs"], int(proxy["CapPrm"], 16), proxy["Threads"]) == ("1", 0, "1")
    assert int(proxy["Seccomp_filters"]) > int(outside["Seccomp_filters"])
    assert not canaries_in(processes.read_memory(pid))
    watch = processes.Watch([pid], cleanup)
    os.kill(pid, signal.SIGSTOP)  # Not even this holds up the exit.
    worker.process.stdin.close()
    assert worker.process.wait(PATIENCE) == 0
    watch.assert_all_end()


@as_user
def test_a_killed_proxy_cuts_off_only_its_own_connections(broker, internet):
    server = internet.http("api.test")

    def stream():
        worker = broker.start("work", """echo ready; curl -sN http://api.test/stream || echo cut
            read go; curl -sS http://api.test/""", stderr=subprocess.STDOUT, bufsize=0)
        worker.output.expect("data: first\n")
        return worker
    victim = stream()
    proxy, = web.proxies(broker)
    bystander = stream()
    os.kill(proxy, signal.SIGKILL)
    victim.output.expect(re.compile("(?=.*cut\n)(?=.*proxy ended)", re.S))
    server.go_on.set()
    bystander.output.expect("data: second\n")
    for worker in (victim, bystander):
        worker.stdin.write(b"go\n")
        worker.output.expect("hello\n")
    assert broker.denials() == ["PROXY_UNAVAILABLE"]
