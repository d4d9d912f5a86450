"""spawnd-proxy byte by byte: framing, malformed input and scrubbing. The test plays both ends."""

import queue
import socket
import ssl
import struct
import time

import pytest

from harness import web
from harness.account import canary
from harness.waiting import PATIENCE, wait_for

pytestmark = [pytest.mark.isolated, pytest.mark.parametrize("account", ["user"], indirect=True)]
KEY = 'secrets.KEY = { file = "key", hosts = ["api.test"] }'
GET = "GET http://api.test/ HTTP/1.1\r\n\r\n"
POST = "POST http://api.test/ HTTP/1.1\r\n"
OK = "HTTP/1.1 200 OK\r\n"
EMPTY = OK + "Content-Length: 0\r\n\r\n"
CHUNKED = "Transfer-Encoding: chunked\r\n\r\n"
UPGRADE = "Connection: Upgrade\r\nUpgrade: made-up\r\n\r\n"
SWITCHED = "HTTP/1.1 101 Switching Protocols\r\n" + UPGRADE
# Hands the test a connection to the proxy whenever it asks.
WORKER = """echo "$KEY" >placeholder; cat "${SSL_CERT_FILE:-/dev/null}" >trusted
exec python3 -c 'if 1:
    import socket
    door = socket.socket(socket.AF_UNIX)
    door.bind("door")
    door.listen()
    print("ready", flush=True)
    while True:
        with door.accept()[0] as test, socket.create_connection(("127.0.0.1", 61080)) as proxy:
            socket.send_fds(test, [b"."], [proxy.fileno()])'"""


class End:
    def __init__(self, connection):
        self.socket = connection
        connection.settimeout(PATIENCE)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, text):
        self.socket.sendall(text.encode())
        return self

    def read(self, size):
        data = b""
        while len(data) < size and (more := self.socket.recv(size - len(data))):
            data += more
        return data.decode()

    def expect(self, text):
        assert self.read(len(text)) == text
        return self

    def head(self):
        text = ""
        while not text.endswith("\r\n\r\n"):
            byte = self.read(1)
            assert byte, text
            text += byte
        return text

    def chunk(self):
        size = ""
        while not size.endswith("\r\n"):
            byte = self.read(1)
            assert byte, size
            size += byte
        text = self.read(int(size, 16))
        self.expect("\r\n")
        return text

    def rest(self):
        return web.read_all(self.socket).decode()

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()


class Ends:
    def __init__(self, serve, account, internet, cleanup, keys):
        self._project, self._internet, self._cleanup = account.project, internet, cleanup
        self.token = account.write_token("key", "{}")
        self.accepted = queue.Queue()
        for port in (80, 443):
            internet.tcp("api.test", self.take, port)
        self.broker = serve(web.profile("work", "api.test", trust=internet.authority, keys=keys))
        self.broker.start("work", WORKER)
        self.placeholder = (self._project / "placeholder").read_text().strip()

    def take(self, connection):
        # Not a copy, or a close here would wait for the handler to close its own.
        self.accepted.put(socket.socket(fileno=connection.detach()))

    def client(self, text=""):
        with socket.socket(socket.AF_UNIX) as door:
            door.connect(str(self._project / "door"))
            fd, = socket.recv_fds(door, 1, 1)[1]
            door.recv(1)  # The worker has closed its copy.
        return self._end(socket.socket(fileno=fd)).send(text)

    def server(self):
        return self._end(self.accepted.get(timeout=PATIENCE))

    def tunnel(self, port=80, early=""):
        client = self.client(f"CONNECT api.test:{port} HTTP/1.1\r\n\r\n{early}")
        assert client.head().startswith("HTTP/1.1 200 ")
        return client, self.server()

    def intercepted(self, request):
        """The server's end has yet to shake hands."""
        client, server = self.tunnel(443)
        context = ssl.create_default_context(cafile=self._project / "trusted")
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        secured = context.wrap_socket(client.socket, server_hostname="api.test")
        return self._end(secured).send(request), server

    def secured(self, fields):
        client, server = self.intercepted(f"GET / HTTP/1.1\r\nHost: api.test\r\n{fields}")
        context = self._internet.authority.context("api.test")
        return client, self._end(context.wrap_socket(server.socket, server_side=True))

    def secure_server(self, *protocols):
        context = self._internet.authority.context("api.test", *protocols)
        return self._end(context.wrap_socket(self.server().socket, server_side=True))

    def _end(self, connection):
        return End(self._cleanup.enter_context(connection))


@pytest.fixture
def make_ends(serve, account, host, cleanup):
    return lambda keys: Ends(serve, account, web.Internet(host, cleanup), cleanup, keys)


@pytest.fixture
def ends(make_ends):
    return make_ends(KEY)


def chunk(text):
    return f"{len(text):x}\r\n{text}\r\n"


def test_a_bad_request_gets_a_4xx_and_closes_only_its_connection(ends):
    bystander, server = ends.tunnel()
    for status, request in [
            (400, "\x16\x03\x01 not HTTP\r\n\r\n"),
            (400, "GET / HTTP/1.1\r\nHost: api.test\r\n\r\n"),
            (400, "GET ftp://api.test/ HTTP/1.1\r\n\r\n"),
            (400, "GET http://other.test@api.test/ HTTP/1.1\r\n\r\n"),
            (400, "GET http://api.test:65616/ HTTP/1.1\r\n\r\n"),
            (400, "CONNECT api.test HTTP/1.1\r\n\r\n"),
            (400, POST + "Name : value\r\n\r\n"),
            (400, POST + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n"),
            (400, POST + "Content-Length: 1\r\n" + CHUNKED),
            (400, POST + "Transfer-Encoding: gzip\r\nContent-Length: 1\r\n\r\n"),
            (400, POST + "Transfer-Encoding: chunked, gzip\r\n\r\n"),
            (431, POST + "Name: " + "x" * (4 << 20)),
            (431, POST + "Name: value\r\n" * 6000 + "\r\n")]:
        assert ends.client(request).rest().startswith(f"HTTP/1.1 {status} "), request[:80]
    assert ends.accepted.empty()
    assert ends.client(POST + CHUNKED + "no size\r\n").rest().startswith("HTTP/1.1 400 ")
    bystander.send("still here")
    server.expect("still here")


def test_a_tunnel_passes_early_bytes_half_closes_and_resets(ends):
    for port in (80, 443):
        client, server = ends.tunnel(port, "early")
        server.expect("early").send("last").socket.shutdown(socket.SHUT_WR)
        assert client.rest() == "last"
        client.send("after").socket.close()
        assert server.rest() == "after"
    for order in (1, -1):
        one, other = ends.tunnel()[::order]
        one.send("before").reset()
        other.expect("before")
        with pytest.raises(ConnectionResetError):
            other.rest()


def test_a_request_is_rewritten_and_both_bodies_stream_at_once(ends):
    client = ends.client("POST http://API.test?q HTTP/1.1\r\nHost: other.test\r\nKept: 1\r\n"
                         "Connection: Hop, Transfer-Encoding\r\nHop: 1\r\nProxy-Any: 1\r\n"
                         "Expect: 100-continue\r\n" + CHUNKED)
    server = ends.server().expect("POST /?q HTTP/1.1\r\nHost: api.test\r\nKept: 1\r\n"
                                  "Expect: 100-continue\r\n" + CHUNKED)
    server.send("HTTP/1.1 100 Continue\r\n\r\n" + OK + CHUNKED)
    assert client.head() == "HTTP/1.1 100 Continue\r\n\r\n" and client.head().startswith(OK)
    for piece in (chunk("one"), chunk("two"), "0\r\nSum: 1\r\n\r\n"):
        client.send(piece)
        server.expect(piece).send(piece)
        client.expect(piece)


def test_each_framing_of_a_reply_ends_where_it_should(ends):
    client = ends.client(GET.replace("GET", "HEAD") + GET * 5)
    server = ends.server()
    for reply in (OK + "Content-Length: 5\r\n\r\n", "HTTP/1.1 204 No Content\r\n\r\n",
                  "HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n",
                  OK + "Content-Length: 2\r\n\r\nhi", OK + CHUNKED + "0\r\n\r\n"):
        server.head()
        server.send(reply)
        client.expect(reply)
    server.head()
    server.send(OK + "\r\nto the end").socket.close()
    assert client.rest() == OK + "Connection: close\r\n\r\nto the end"

    client = ends.client(GET.replace("1.1", "1.0"))
    ends.server().send(OK + CHUNKED + chunk("old") + "0\r\n\r\n")
    assert client.rest() == OK + "Connection: close\r\n\r\nold"

    client = ends.client(GET)
    ends.server().send("not HTTP at all\r\n\r\n")
    assert client.rest().startswith("HTTP/1.1 502 ")

    client = ends.client(GET)
    ends.server().send(OK + CHUNKED + chunk("cut")).socket.shutdown(socket.SHUT_WR)
    assert client.rest() == OK + CHUNKED + chunk("cut")


def test_a_reply_with_no_reason_or_bare_line_feeds_is_passed_on_in_clean_form(ends):
    client = ends.client(GET * 3)
    server = ends.server()
    for reply, clean in [
            ("HTTP/1.1 200\r\nContent-Length: 0\r\n\r\n", EMPTY),
            ("HTTP/1.1 200\nContent-Length: 2\n\n\n\n", OK + "Content-Length: 2\r\n\r\n\n\n"),
            ("HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n2\nhi\n0\nA: b\n\n",
             OK + CHUNKED + chunk("hi") + "0\r\nA: b\r\n\r\n")]:
        server.head()
        server.send(reply)
        client.expect(clean)


def test_an_https_url_needs_no_tunnel_and_clear_text_never_follows_it(ends):
    fields = f"HTTP/1.1\r\nKey: {ends.placeholder}\r\n\r\n"
    client, server = ends.client(f"GET https://API.test./a {fields}"), ends.secure_server()
    for following in ("https://api.test./b", "http://api.test:443/c"):
        assert f"Key: {ends.token}\r\n" in server.head()
        server.send(f"HTTP/1.1 204 {ends.token}\r\n\r\n")
        client.expect(f"HTTP/1.1 204 {'*' * len(ends.token)}\r\n\r\n")
        client.send(f"GET {following} {fields}")
    assert f"Key: {ends.placeholder}\r\n" in ends.server().head()
    for status, line in [(405, "TRACE https://api.test/"), (403, "GET https://other.test/")]:
        assert ends.client(f"{line} {fields}").rest().startswith(f"HTTP/1.1 {status} ")


@pytest.mark.parametrize("trust", ["system", "ca_files", "nobody"])
def test_an_https_url_of_a_host_with_no_secret_is_verified(serve, host, cleanup, trust):
    internet = web.Internet(host, cleanup)
    server = internet.https("api.test")
    if trust == "system":
        internet._replace("/etc/ssl/certs/ca-certificates.crt",
                          internet.authority.certificate.read_text())
    listed = internet.authority if trust == "ca_files" else None
    broker = serve(web.profile("work", "api.test", trust=listed))
    reply = broker.sh("work", "curl -sS --request-target https://api.test/ http://api.test/").ok()
    if trust == "nobody":
        assert (server.requests, broker.denials()) == ([], ["SERVER_NOT_TRUSTED"])
    else:
        assert reply == "hello"


def test_a_server_may_close_between_requests_or_refuse_an_upload(ends):
    client = ends.client(GET)
    server = ends.server()
    server.head()
    server.send(EMPTY)
    client.expect(EMPTY).send(GET)
    server.head()
    server.socket.close()
    server = ends.server()
    server.head()
    server.send(EMPTY).socket.close()
    client.expect(EMPTY).send(POST + f"Content-Length: {32 << 20}\r\n\r\n")
    server = ends.server()
    server.head()
    server.send("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n").socket.close()
    assert client.send("x" * (32 << 20)).rest().startswith("HTTP/1.1 413 ")


def test_a_server_sees_its_client_leave(ends):
    client, server = ends.client(GET), ends.server()
    server.head()
    client.socket.close()
    assert server.rest() == ""


def test_a_real_value_is_overwritten_wherever_and_however_it_comes_back(ends):
    token, stars = ends.token, "*" * len(ends.token)
    client, server = ends.secured(f"Key: {ends.placeholder}\r\nAccept-Encoding: gzip\r\n\r\n")
    assert server.head().endswith(f"Key: {token}\r\nAccept-Encoding: identity\r\n\r\n")
    server.send(f"HTTP/1.1 200 {token}\r\nEcho: {token}\r\n{CHUNKED}")
    client.expect(f"HTTP/1.1 200 {stars}\r\nEcho: {stars}\r\n{CHUNKED}")
    for cut in range(1, len(token)):
        start = time.monotonic()
        server.send(chunk("<" + token[:cut]))
        client.expect(chunk("<"))
        server.send(chunk(token[cut:] + ">"))
        text = client.chunk()
        if text.endswith(">"):
            assert text == stars + ">"
        else:
            # The proxy holds a word back for 200 ms at most, and a busy machine can take longer.
            assert time.monotonic() - start >= 0.2 and len(text) == cut
            client.expect(chunk(stars[cut:] + ">"))
    server.send(chunk(token[:3]) + f"0\r\nEcho: {token}\r\n\r\n")
    client.expect(chunk(token[:3]) + f"0\r\nEcho: {stars}\r\n\r\n")

    client.send("GET / HTTP/1.1\r\nHost: api.test\r\n"
                f"Authorization: {web.basic(ends.placeholder, 'x')}\r\n{UPGRADE}")
    real = web.basic(token, "x")
    assert real in server.head()
    server.send(f"{SWITCHED}{token} {real}!")
    encoded = real.split()[1].rstrip("=")
    client.expect(f"{SWITCHED}{stars} {real.replace(encoded, '*' * len(encoded))}!")
    client.send(ends.placeholder)
    server.expect(ends.placeholder)


def test_a_request_that_could_misplace_a_real_value_is_not_sent(ends):
    for status, request in [
            (405, "TRACE / HTTP/1.1\r\nHost: api.test"),
            (421, "GET / HTTP/1.1"),
            (421, "GET / HTTP/1.1\r\nHost: api.test:444"),
            (421, "GET / HTTP/1.1\r\nHost: api.test\r\nHost: other.test"),
            (421, "GET https://other.test/ HTTP/1.1\r\nHost: api.test")]:
        client, server = ends.intercepted(f"{request}\r\nKey: {ends.placeholder}\r\n\r\n")
        assert client.rest().startswith(f"HTTP/1.1 {status} ")
        assert server.rest() == ""
    wait_for(lambda: ends.broker.denials() == ["HOST_MISMATCH"] * 4, "the audit records")


def test_an_upstream_proxy_gets_no_request_of_the_workers_own(make_ends, cleanup):
    password = canary()
    port = web.Tcp(cleanup, lambda connection: ends.take(connection)).port
    ends = make_ends(f'network.upstream = "http://staff:{password}@127.0.0.1:{port}"')
    credentials = web.basic("staff", password)

    client, upstream = ends.client("CONNECT api.test:443 HTTP/1.1\r\n\r\n" + GET), ends.server()
    assert credentials in upstream.head()
    upstream.send(f"HTTP/1.1 407 {credentials}\r\n\r\n")
    refusal = client.rest()
    assert " 502 " in refusal and "network.upstream" in refusal and credentials not in refusal
    assert upstream.rest() == ""

    client, upstream = ends.client(GET), ends.server()
    head = upstream.head()
    assert head.startswith("GET http://api.test/ ") and credentials in head
    upstream.send(f"{OK}Content-Length: {len(head)}\r\n\r\n{head}")
    client.head()
    encoded = credentials.split()[1].rstrip("=")
    client.expect(head.replace(encoded, "*" * len(encoded))).send(GET)
    upstream.head()
    upstream.send(SWITCHED)
    assert client.rest().startswith("HTTP/1.1 502 ")
