"""Programs that know no proxy: names resolve, and connections are judged as through the proxy."""

import ipaddress
import json
import os
import re
import signal
import socket
import struct
import subprocess

import pytest

from harness import ssh, web
from harness.account import canaries_in
from harness.broker import PLAIN
from harness.engine import Engine
from harness.once import as_user
from harness.waiting import PATIENCE, wait_for

pytestmark = pytest.mark.isolated
KEY = 'secrets.KEY = { file = "key", hosts = ["api.test"] }\n'
DIRECT = ("curl", "-sS", "--noproxy", "*")
# All of these lead to the session's own loopback.
MORE = {"public.test": "203.0.113.7", "paste.test": "203.0.113.8", "own.test": "198.51.100.1",
        "vpn.test": "198.18.0.7", "db.test": "10.20.0.5"}
# Its own sandbox needs user namespaces, which a worker lacks by default.
CHROMIUM = """chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run
    --disable-background-networking --disable-component-update --disable-sync --dump-dom""".split()
JAVA = """class Get {
  public static void main(String[] words) throws Exception {
    var link = new java.net.URL(words[0]).openConnection();
    link.setRequestProperty("Authorization", "Bearer " + System.getenv("KEY"));
    link.getInputStream().transferTo(System.out);
  }
}"""


@pytest.fixture(autouse=True)
def internet(host, cleanup):
    internet = web.Internet(host, cleanup, MORE)
    for name, address in MORE.items():
        what = ["address", address] if name == "own.test" else ["route", "local", address]
        subprocess.run(["ip", what[0], "add", *what[1:-1], f"{address}/32", "dev", "lo"],
                       check=True)
        cleanup.callback(subprocess.run,
                         ["ip", what[0], "del", *what[1:-1], f"{address}/32", "dev", "lo"],
                         check=True)
    return internet


def reload(broker, policy):
    broker.account.write_policy(policy + PLAIN)
    broker.ctl("reload").ok()


def refused(broker):
    """Each once: a slow resolver's second try is a denial too."""
    return list(dict.fromkeys((record["reason"], record["remote_host"], int(record["remote_port"]))
                              for record in broker.audit("denied")))


@pytest.mark.also("root", "system")
def test_an_allowed_name_works_and_no_other_is_looked_up(site, internet, cleanup):
    internet.http("api.test"), internet.https("api.test")
    other, odd = internet.http("other.test"), web.Http(cleanup, web.ADDRESSES["api.test"])
    broker = site.serve(web.profile("work", "api.test", trust=internet.authority))
    result = broker.run("work", *DIRECT, "http://API.test/", "https://api.test/")
    assert (result.ok(), result.err) == ("hello\nhello", "")
    assert sorted((r["remote_host"], r["remote_port"]) for r in broker.audit("connect")) == [
        ("api.test", 80), ("api.test", 443)]

    broker.run("work", *DIRECT, "http://leak.invalid/").failed(
        6, "`spawnctl allow -p work leak.invalid`")
    broker.run("work", *DIRECT, f"http://api.test:{odd.port}/").failed(
        None, f"`spawnctl allow -p work api.test:{odd.port}`")
    # The name in a hello is judged too.
    broker.run("work", *DIRECT, "--connect-to", "::api.test:", "https://other.test/").failed(35)
    assert refused(broker) == [("HOST_NOT_ALLOWED", "leak.invalid", 0),
                               ("HOST_NOT_ALLOWED", "api.test", odd.port),
                               ("HOST_NOT_ALLOWED", "other.test", 443)]
    assert (other.connections, odd.connections, internet.looked_up) == (0, 0, set())


@as_user
def test_real_programs_trust_the_proxy_and_have_their_placeholder_swapped(serve, account, internet):
    api = internet.https("api.test")
    api.token = account.write_token("key", "{}")
    account.write(account.project / "Get.java", JAVA)
    broker = serve(web.profile("work", "api.test", trust=internet.authority, keys=KEY))
    result = broker.sh("work", """url=https://api.test/private; header="Authorization: Bearer $KEY"
        only() { env -i PATH="$PATH" KEY="$KEY" "$@"; }
        only curl -sS -H "$header" $url
        only wget -qO- --header "$header" $url
        wget -qO- --header "$header" $url
        only java -XX:TieredStopAtLevel=1 Get.java $url
        node -e 'fetch(process.argv[1], {headers: {Authorization: "Bearer " + process.env.KEY}})
            .then(got => got.text()).then(console.log)' $url
        echo $KEY""", timeout=4 * PATIENCE)
    assert result.ok().split()[:-1] == ["welcome"] * 5
    assert not canaries_in(result.out) and broker.denials() == []
    assert sum(record["count"] for record in broker.audit("use")) == 5


@as_user
def test_javas_store_keeps_its_own_entries_and_gains_the_profiles(serve, internet, account):
    broker = serve(web.profile("work", trust=internet.authority))
    argv = ["keytool", "-J-XX:TieredStopAtLevel=1", "-list", "-cacerts", "-storepass", "changeit"]
    outside, inside = ({line for line in result.ok().splitlines() if "SHA-256" in line}
                       for result in (account.run(*argv), broker.run("work", *argv)))
    ours = subprocess.check_output(["openssl", "x509", "-noout", "-fingerprint", "-sha256", "-in",
                                    internet.authority.certificate], text=True).split("=")[1]
    assert outside < inside and any(ours.strip() in line for line in inside - outside)


@as_user
def test_maven_downloads_with_the_placeholder(serve, account, internet):
    def project(name, more=""):
        return (f"<project><modelVersion>4.0.0</modelVersion><artifactId>{name}</artifactId>"
                f"<groupId>a</groupId><version>1</version><packaging>pom</packaging>{more}"
                "</project>")
    api = internet.https("api.test", answer=lambda request: request.reply(project("up").encode()))
    token = account.write_token("key", "{}")
    account.write(account.project / "pom.xml", project("down", """
        <parent><groupId>a</groupId><artifactId>up</artifactId><version>1</version></parent>
        <repositories><repository><id>r</id><url>https://api.test/</url>
        <releases><checksumPolicy>ignore</checksumPolicy></releases></repository>
        </repositories>"""))
    account.write(account.project / "settings.xml", """<settings><servers><server><id>r</id>
        <configuration><httpHeaders><property><name>Authorization</name>
        <value>Bearer ${env.KEY}</value></property></httpHeaders></configuration>
        </server></servers></settings>""")
    broker = serve(web.profile("work", "api.test", trust=internet.authority, keys=KEY))
    broker.sh("work", """env -i PATH=/usr/bin KEY=$KEY MAVEN_OPTS=-XX:TieredStopAtLevel=1 \\
        mvn -B -q -s settings.xml validate""", timeout=4 * PATIENCE).ok()
    assert set(api.seen()) == {f"Bearer {token}"}


@as_user
def test_chromium_trusts_the_proxy(serve, account, internet):
    for name in "api.test", "other.test":
        internet.https(name, answer=lambda request: request.reply({"says": "hello"}))
    account.write_token("key", "{}")
    broker = serve(web.profile("work", "api.test", trust=internet.authority, keys=KEY)
                   + web.profile("bare", "other.test"))

    def page(profile, host):
        for _ in range(5):
            result = broker.run(profile, "env", "-i", "PATH=/usr/bin", "HOME=/tmp", *CHROMIUM,
                                f"https://{host}/", timeout=4 * PATIENCE)
            shown = result.out + result.err
            # It drops its first request if it notices the network or the authorities only then.
            if not re.search("ERR_(NETWORK|CERT_VERIFIER|CERT_DATABASE)_CHANGED", shown):
                return shown
    assert '{"says": "hello"}' in page("work", "api.test")
    assert "ERR_CERT_AUTHORITY_INVALID" in page("bare", "other.test")


def postgres(connection):
    """Lets anyone in, and answers one query."""
    def say(kind, body):
        connection.sendall(kind + struct.pack("!I", len(body) + 4) + body)
    while len(connection.recv(4096)) == 8:
        connection.sendall(b"N")  # No encryption.
    say(b"R", bytes(4))
    say(b"Z", b"I")
    connection.recv(4096)
    say(b"C", b"ANSWERED\0")
    say(b"Z", b"I")
    connection.recv(4096)


@as_user
def test_psql_connects_and_the_worker_can_still_serve_that_port(serve, cleanup):
    web.Tcp(cleanup, postgres, MORE["db.test"], 5432)
    broker = serve(web.profile("work", allow=["db.test:5432", "10.20.0.0/16:5432"]))
    # By address first, which takes no look-up.
    script = """if True:
        import socket, subprocess
        def query(host):
            subprocess.run(["psql", "-Xw", "-h", host, "-c", "select"], check=True)
        query("10.20.0.5")
        query("db.test")
        own = socket.socket()
        own.bind(("0.0.0.0", 5432))
        own.listen()
        query("db.test")
        client = socket.create_connection(("localhost", 5432))
        assert own.accept()[1] == client.getsockname()"""
    assert broker.run("work", "python3", "-c", script).ok().split() == ["ANSWERED"] * 3
    assert broker.denials() == []


@as_user
def test_a_reload_gives_and_takes_hosts_ports_and_addresses(serve, internet, cleanup):
    port = web.Http(cleanup, MORE["db.test"]).port
    local = web.Http(cleanup).port
    broker = serve(web.profile("work"))
    worker = broker.enter("work").account
    urls = [f"http://db.test:{port}/", f"http://10.20.0.5:{port}/", f"http://localhost:{local}/"]

    def reached():
        return [worker.run(*DIRECT, url).out == "hello\n" for url in urls]
    assert reached() == [False] * 3
    reload(broker, web.profile("work", allow=[f"db.test:{port}", f"10.20.0.0/16:{port}",
                                              f"localhost:{local}"]))
    assert reached() == [True] * 3
    reload(broker, web.profile("work"))
    assert reached() == [False] * 3


@as_user
def test_an_address_outlasts_its_proxy_and_looks_public(serve, internet):
    internet.http("api.test")
    broker = serve(web.profile("work", "other.test", "api.test"))
    worker = broker.enter("work").account
    address = worker.run("getent", "hosts", "api.test").ok().split()[0]
    assert ipaddress.ip_address(address).is_global
    os.kill(*web.proxies(broker), signal.SIGKILL)
    wait_for(broker.denials, "the proxy's end")
    assert worker.run("getent", "hosts", "other.test").ok().split()[0] != address
    assert worker.run(*DIRECT, "--resolve", f"api.test:80:{address}",
                      "http://api.test/").ok() == "hello"


@as_user
def test_a_name_under_a_wildcard_leaves_only_with_a_record(serve, internet):
    broker = serve(web.profile("work", allow=["*.wild.test"]))
    broker.run("work", "getent", "hosts", "kept.wild.test").ok()
    assert internet.looked_up == set()
    broker.run("work", *DIRECT, "https://direct.wild.test/").failed(None)
    broker.run("work", "curl", "https://proxied.wild.test/").failed(56, "502")
    recorded = {record["remote_host"] for record in broker.audit("connect")}
    assert internet.looked_up == {"direct.wild.test", "proxied.wild.test"}
    assert recorded == internet.looked_up


@as_user
def test_a_malformed_query_ends_only_that_exchange(serve, internet):
    server = internet.http("api.test")
    broker = serve(web.profile("work", "api.test"))
    head, name, kind = b"\1\0\0\1" + bytes(6), b"\3aPi\4test\0", b"\0\1\0\1"
    queries = [(b"", None), (b"\1", None), (b"\x81" + head[1:] + name + kind, None),
               (head, 1), (head + name, 1), (head + b"\xc0\x0c" + kind, 1),
               (head + b"\x3fshort", 1), (head + name + kind + bytes(9000), 1),
               (head + name + b"\0\1\0\3", 4), (head + b"\x08api.test\0" + kind, 3),
               (head + name + b"\0\x10\0\1", 0), (head + name + kind, 0)]
    script = """if True:
        import socket, sys
        stream = socket.create_connection(("api.test", 80))
        stream.sendall(b"GET /stream HTTP/1.0\\r\\nHost: api.test\\r\\n\\r\\n")
        server = socket.socket(type=socket.SOCK_DGRAM)
        server.connect(("127.0.0.1", 53))
        for number, text in enumerate(sys.argv[1:]):
            server.send(bytes([0, number]) + bytes.fromhex(text))
        replies = {}
        while number not in replies:
            reply = server.recv(512)
            replies[reply[1]] = reply[3] & 15
        print([replies.get(each) for each in range(number + 1)], b"aPi" in reply, flush=True)
        print(b"second" in stream.makefile("rb").read())"""
    argv = broker.run_argv("work", "python3", "-c", script, *(query.hex() for query, _ in queries))
    worker = broker.account.start(*argv)
    assert worker.output.expect(".*\n")[0] == f"{[code for _, code in queries]} True\n"
    server.go_on.set()
    assert (worker.output.rest(), worker.wait(PATIENCE)) == ("True\n", 0)
    assert (broker.denials(), internet.looked_up) == (["HOST_NOT_ALLOWED"], set())


@pytest.mark.also("root")
def test_a_container_needs_no_variables_either(serve, account, internet):
    engine = Engine(account)
    internet.https("api.test").token = account.write_token("key", "{}")
    broker = serve(web.profile("box", "api.test", trust=internet.authority,
                               keys=KEY + web.in_container(engine)), env=engine.env)
    assert broker.sh("box", """unset https_proxy HTTPS_PROXY SSL_CERT_FILE CURL_CA_BUNDLE
        curl -sS -H "Authorization: Bearer $KEY" https://api.test/private
        curl -s https://leak.invalid/ || echo $?""").ok().split() == ["welcome", "6"]
    assert (refused(broker), internet.looked_up) == ([("HOST_NOT_ALLOWED", "leak.invalid", 0)],
                                                     set())


@as_user
def test_a_star_opens_only_public_names_and_deny_wins(serve, internet, cleanup):
    servers = {name: web.Http(cleanup, address, 80)
               for name, address in {**MORE, "api.test": "127.0.0.2"}.items()}
    broker = serve(web.profile("work", allow=["*"], keys='network.deny = ["paste.test"]')
                   + web.profile("vpn", allow=["*", "198.18.0.0/15", MORE["own.test"]],
                                 keys='network.deny = ["203.0.113.0/24"]'))
    worker = broker.enter("work").account
    for way in (("curl", "-s", "--noproxy", ""), DIRECT):
        assert worker.run(*way, "http://public.test/").ok() == "hello"
        for host in ("paste.test", "own.test", "vpn.test", "db.test", "api.test", "localhost",
                     MORE["public.test"]):
            worker.run(*way, "-f", f"http://{host}/").failed(None)
    assert [name for name, server in servers.items() if server.connections] == ["public.test"]
    assert "network.deny" in broker.audit("denied")[0]["message"]
    assert broker.audit("denied")[2]["remote_address"] == MORE["vpn.test"]
    assert broker.run("vpn", *DIRECT, "http://vpn.test/", "http://own.test/").ok() == "hello\nhello"
    broker.run("vpn", *DIRECT, "-f", "http://public.test/").failed(22, "network.deny")


@as_user
@pytest.mark.parametrize("entry", ["public.test", "203.0.113.0/24:80"])
def test_a_new_deny_closes_open_connections(serve, cleanup, entry):
    web.Http(cleanup, MORE["public.test"], 80)
    broker = serve(web.profile("work", allow=["*"]))
    worker = broker.start("work", """echo ready
        curl -sN --noproxy '*' http://public.test/stream || echo cut""")
    worker.output.expect("data: first\n")
    reload(broker, web.profile("work", allow=["*"], keys=f'network.deny = ["{entry}"]'))
    assert worker.output.rest().strip() == "cut"


@as_user
def test_a_star_keeps_only_the_connections_that_it_would_open(serve, cleanup):
    _, public = (web.Http(cleanup, MORE[name], 80) for name in ("own.test", "public.test"))
    broker = serve(web.profile("work", allow=["public.test", "own.test"]))
    workers = [broker.start("work", f"""echo ready
        curl -sN --noproxy '*' http://{name}/stream || echo cut""")
               for name in ("own.test", "public.test")]
    for worker in workers:
        worker.output.expect("data: first\n")
    reload(broker, web.profile("work", allow=["*"]))
    assert workers[0].output.rest().strip() == "cut"
    public.go_on.set()
    assert workers[1].output.rest().strip() == "data: second"


@as_user
@pytest.mark.parametrize("entry", ["127.0.0.0/8", "localhost"])
def test_a_denied_loopback_has_no_other_name(serve, cleanup, entry):
    server = web.Http(cleanup)
    allow = [f"0.0.0.0/0:{server.port}"]
    broker = serve(web.profile("open", allow=allow)
                   + web.profile("work", allow=allow, keys=f'network.deny = ["{entry}"]'))
    curl = ["curl", "-fsS", "--noproxy", ""]
    assert broker.run("open", *curl, f"http://127.0.0.1:{server.port}/").ok() == "hello"
    for address in ("127.0.0.1", "0.0.0.0"):
        broker.run("work", *curl, f"http://{address}:{server.port}/").failed(22, "403")


@as_user
def test_a_quiet_host_is_refused_and_recorded_but_not_printed(serve, account):
    policy = web.profile("work", keys='network.quiet = ["*.stats.test"]\n'
                                      'network.deny = ["paste.test"]')
    broker = serve(policy)
    result = broker.sh("work", """curl -s https://a.stats.test/ || echo $?
        curl -s --noproxy '*' https://b.stats.test/ || echo $?""")
    assert (result.ok().split(), result.err) == (["56", "6"], "")
    broker.run("work", "curl", "-s", "https://loud.test/").failed(56, "loud.test")
    assert {record["remote_host"]: record.get("quiet") for record in broker.audit("denied")} == {
        "a.stats.test": True, "b.stats.test": True, "loud.test": None}

    for host, key in (("a.stats.test", "network.quiet"), ("paste.test", "network.deny")):
        assert key in account.run("spawnctl", "policy", "explain", "work", "--host", host).out
    assert '"*.stats.test"' in json.dumps(broker.report("describe", "work"))


@as_user
def test_localhost_is_the_hosts_where_allowed_and_a_workers_server_is_its_own(serve, cleanup):
    port = web.Http(cleanup).port
    broker = serve(web.profile("work", allow=[f"localhost:{port}"]))
    # The second is how Go's programs do it, whatever the variables say.
    for way in (("curl", "-sS"), DIRECT):
        assert broker.run("work", *way, f"http://localhost:{port}/",
                          f"http://127.0.0.1:{port}/").ok() == "hello\nhello"
    script = """if True:
        import http.server as http, subprocess, threading
        server = http.HTTPServer(("0.0.0.0", 8000), http.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        subprocess.run(["curl", "-fsS", "http://0.0.0.0:8000/"], check=True)"""
    assert "Directory listing" in broker.run("work", "python3", "-c", script).ok()
    assert broker.denials() == []


@as_user
def test_ssh_knows_the_users_aliases_for_allowed_hosts_and_nothing_else(serve, account, internet):
    key = ssh.make_key(account, "work")
    sshd = ssh.Server(account, key)

    def to_sshd(connection):
        with socket.create_connection(("127.0.0.1", sshd.port)) as server:
            web.splice(connection, server)
    internet.tcp("git.test", to_sshd, 2222)
    account.write(".ssh/known_hosts", f"[git.test]:2222 {ssh.public_key(sshd.host_key)}\n")
    account.write(".ssh/config", f"""Include more/*
        Host * !forge\n User nobody
        Host private\n HostName other.test
        Match exec "true"\n Port 1
        Host for* git\n Port=2222\n User {account.user.name}\n SetEnv NOTE=unshared""")
    account.write(".ssh/more/work", "Host forge\n hostname git.test\nHost git\n HostName %h.test\n")
    broker = serve(web.profile(
        "work", allow=["git.test:2222", f"{web.ADDRESSES['git.test']}:2222"],
        keys='ssh_agent.mode = "forward"'), env=ssh.Agent(account, key).env)
    assert broker.run("work", "ssh", "forge", "echo in").ok() == "in"
    assert {"hostname git.test", "port 2222", "user nobody"} <= set(
        broker.run("work", "ssh", "-G", "git").ok().splitlines())
    shown = broker.run("work", "cat", "/etc/ssh/ssh_config").ok()
    assert "other.test" not in shown and "unshared" not in shown
