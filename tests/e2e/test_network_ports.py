"""network.local_ports brings the host's loopback in, and --publish puts the sandbox's out."""

import queue
import signal
import socket
import subprocess
import urllib.request

import pytest

from harness import web
from harness.engine import Engine
from harness.once import as_user
from harness.waiting import PATIENCE, wait_for

pytestmark = pytest.mark.isolated
BOX = ["--sandbox", "box"]
SIZE = 200_000


def profile(mode="none", local=(), keys=""):
    return f"""
        [profiles.p]
        extends = "plain"
        network = {{ mode = "{mode}", local_ports = {list(local)}, publish = [8000, "3000-3010"] }}
        {keys}
    """


def server(address="127.0.0.1", port=8000):
    """A script that serves the project over HTTP, and says when it does."""
    return f"""echo inside >page; python3 -c 'if 1:
        import http.server as web, socket, socketserver
        socketserver.TCPServer.address_family = socket.AF_INET{"6" * (":" in address)}
        server = socketserver.TCPServer(("{address}", {port}), web.SimpleHTTPRequestHandler)
        print("ready", flush=True)
        server.serve_forever()' 2>/dev/null"""


def page(port, address="127.0.0.1"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}:{port}/page", timeout=PATIENCE) as reply:
        return reply.read().decode().strip()


def host_port(broker, kind="spawns"):
    entry, = broker.report("ps")[kind]
    published, = entry["published"]
    return published["host_port"]


def listeners(port):
    lines = subprocess.check_output(["ss", "-Hltn", f"sport = {port}"], text=True).splitlines()
    return {line.split()[3].rpartition(":")[0] for line in lines}


@pytest.mark.parametrize("mode", ["none", "proxy"])
@pytest.mark.also("system")
def test_a_local_port_reaches_the_host_and_the_others_stay_inside(site, cleanup, mode):
    listed, unlisted = web.Http(cleanup), web.Http(cleanup)
    broker = site.serve(profile(mode, [listed.port]))
    worker = broker.enter("p").account
    for name in ("localhost", "127.0.0.1", "[::1]"):
        assert worker.run("curl", "-sS", f"http://{name}:{listed.port}/").ok() == "hello"
    worker.run("curl", f"http://localhost:{unlisted.port}/").failed(7)
    worker.background("sh", "-c", server(port=unlisted.port))
    assert worker.run("curl", "-sS", f"http://localhost:{unlisted.port}/page").ok() == "inside"
    assert unlisted.connections == 0
    broker.run("plain", "curl", f"http://localhost:{listed.port}/").failed(7)


@as_user
def test_a_local_port_finds_a_server_that_starts_late_and_only_on_ipv6(serve, cleanup):
    broker = serve(profile("proxy", [5432]))
    worker = broker.enter("p").account
    worker.run("curl", "http://localhost:5432/").failed(None)
    web.Http(cleanup, "::1", 5432)
    assert worker.run("curl", "-sS", "http://127.0.0.1:5432/").ok() == "hello"
    # As a client does that ignores NO_PROXY.
    assert worker.run("curl", "-sS", "--noproxy", "", "http://localhost:5432/").ok() == "hello"


@as_user
def test_a_local_port_passes_a_greeting_and_a_half_close(serve, host, cleanup):
    def count(connection):
        connection.sendall(b"greeting\n")
        connection.sendall(b"%d" % len(web.read_all(connection)))
    port = web.Tcp(cleanup, count).port
    argv = host.subject("web_client.py", "converse", f"http://127.0.0.1:{port}")
    assert serve(profile(local=[port])).run("p", *argv).ok() == "greeting\n1000000"


@as_user
def test_what_is_written_to_a_local_port_just_before_the_exit_arrives(serve, cleanup):
    sizes = queue.Queue()
    port = web.Tcp(cleanup, lambda connection: sizes.put(len(web.read_all(connection)))).port
    broker = serve(profile(local=[port]))
    for size in (1, SIZE, 20 * SIZE) * 3:
        broker.run("p", "bash", "-c", f"head -c {size} /dev/zero >/dev/tcp/127.0.0.1/{port}").ok()
        assert sizes.get(timeout=PATIENCE) == size


@as_user
def test_what_is_written_to_a_published_port_just_before_the_exit_arrives(serve):
    broker = serve(profile())
    for size in (1, SIZE, 20 * SIZE):
        worker = broker.start("p", f"""exec python3 -c 'if 1:
            import os, socket
            server = socket.create_server(("127.0.0.1", 8000))
            print("ready", flush=True)
            server.accept()[0].sendall(bytes({size}))
            os._exit(0)'""", flags=["--publish", "8000"])
        with socket.create_connection(("127.0.0.1", 8000), PATIENCE) as connection:
            assert len(web.read_all(connection)) == size
        assert worker.wait(PATIENCE) == 0


@pytest.mark.parametrize("mode, address", [("none", "127.0.0.1"), ("proxy", "::1")])
@pytest.mark.also("system")
def test_a_published_port_is_on_the_hosts_loopback_until_the_end(site, mode, address):
    broker = site.serve(profile(mode))
    worker = broker.start("p", server(address, 3005), flags=["--publish", "0:3005"],
                          stderr=subprocess.PIPE)
    port = host_port(broker)
    assert str(port) in worker.stderr.readline().decode()
    assert page(port) == page(port, "[::1]") == "inside"
    assert listeners(port) == {"127.0.0.1", "[::1]"}
    worker.terminate()
    worker.wait(PATIENCE)
    assert listeners(port) == set()


@as_user
def test_a_port_that_is_not_allowed_or_not_free_refuses_the_spawn(serve, cleanup):
    taken = web.Http(cleanup).port
    broker = serve(profile())
    for name, port in (("p", "3011"), ("plain", "8000")):
        broker.assert_refuses(name, "PORT_NOT_ALLOWED", port, "network.publish",
                              flags=["--publish", port])
    flags = ["--publish", "3000", "--publish", f"{taken}:8000"]
    assert broker.refusal("p", taken, flags=flags) == "PORT_UNAVAILABLE"
    assert listeners(3000) == set()
    broker.start("p", server())
    assert listeners(8000) == set()


@as_user
def test_a_named_sandbox_keeps_its_published_port(serve):
    broker = serve(profile())
    broker.run("p", "true", flags=[*BOX, "--publish", "0:8000"]).ok()
    port = host_port(broker, "sandboxes")
    with pytest.raises(OSError):
        page(port)
    broker.sh("p", f"mkfifo /tmp/up; ({server()}) >/tmp/up 2>&1 & read ready </tmp/up",
              flags=BOX).ok()
    assert page(port) == "inside"
    again = broker.run("p", "true", flags=[*BOX, "--publish", "0:8000"])
    assert again.code == 0 and str(port) in again.err
    broker.ctl("stop", "-p", "p", "box").ok()
    wait_for(lambda: not listeners(port), "the port to close")


@pytest.mark.also("root")
def test_both_work_in_a_container(serve, account, cleanup):
    engine = Engine(account)
    port = web.Http(cleanup).port
    broker = serve(profile(local=[port], keys=web.in_container(engine)), env=engine.env)
    broker.start("p", f"test -e /etc/in-container; curl -sS 127.0.0.1:{port} >got; {server()}",
                 flags=["--publish", "0:8000"])
    assert (account.project / "got").read_text() == "hello\n"
    assert page(host_port(broker)) == "inside"


@as_user
def test_no_port_is_published_without_a_record(serve, account):
    broker = serve(profile())
    flags = [*BOX, "--publish", "3005"]
    broker.run("p", "true", flags=BOX).ok()
    account.run("prlimit", f"--pid={broker.process.pid}", "--fsize=0:").ok()
    broker.run("p", "true", flags=flags).failed(125, "audit")
    assert not listeners(3005)
    account.run("prlimit", f"--pid={broker.process.pid}", "--fsize=unlimited:").ok()
    broker.run("p", "true", flags=flags).ok()
    assert listeners(3005)


def test_a_published_port_serves_only_its_caller_and_root(system):
    broker = system.serve(profile() + '[profiles.open]\nextends = "p"\nnetwork.publish_to = "all"')
    worker = broker.start("p", server(), flags=["--publish", "8000"], stderr=subprocess.PIPE)
    broker.start("open", server(), flags=["--publish", "8001:8000"])
    for address in ("127.0.0.1", "[::1]", "[::ffff:127.0.0.1]"):
        for account in (system.ana, system.owner):
            assert account.run("curl", "-sS", f"{address}:8000/page").ok() == "inside"
        assert system.ben.run("curl", f"{address}:8000/page").failed(None).out == ""
        assert system.ben.run("curl", "-sS", f"{address}:8001/page").ok() == "inside"
    assert any(b'network.publish_to = "all"' in line for line in worker.stderr)
    assert broker.denials() == ["PEER_NOT_ALLOWED"]


def test_a_stranger_who_closes_at_once_is_not_taken_for_root(system):
    broker = system.serve(profile())
    worker = broker.start("p", """exec python3 -uc 'if 1:
        import socket
        server = socket.create_server(("127.0.0.1", 8000))
        print("ready")
        print(server.accept()[0].recv(99).decode())'""", flags=["--publish", "8000"])
    broker.process.send_signal(signal.SIGSTOP)
    system.ben.run("bash", "-c", "echo stranger >/dev/tcp/127.0.0.1/8000; sleep 0.3").ok()
    broker.process.send_signal(signal.SIGCONT)
    wait_for(lambda: broker.denials() == ["PEER_NOT_ALLOWED"], "the denial")
    system.ana.run("bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/8000; echo caller >&3; cat <&3")
    assert worker.output.rest().split() == ["caller"]
