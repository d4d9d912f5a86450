"""HTTP/2 at a secret's host, from the worker, to the server, or both."""

import hashlib
import json
import os
import socket
import ssl
import struct

import h2.errors
import pytest

from harness import http2, processes, web
from harness.host import SUBJECTS
from harness.scoped import reload, with_key
from harness.waiting import wait_for
from test_proxy_http import CHUNKED, EMPTY, KEY, OK, End, Ends, chunk

pytestmark = [pytest.mark.isolated, pytest.mark.parametrize("account", ["user"], indirect=True)]
CODES = h2.errors.ErrorCodes
CURL = 'curl -sS -H "Authorization: Bearer $KEY" '
GET = "GET / HTTP/1.1\r\nHost: api.test\r\n"
STATUS = [(":status", "200")]


class Http2Ends(Ends):
    def secure_client(self, *protocols):
        """The connection that its tunnel has opened is the next for server()."""
        client = self.client("CONNECT api.test:443 HTTP/1.1\r\n\r\n")
        assert client.head().startswith("HTTP/1.1 200 ")
        context = ssl.create_default_context(cafile=self._project / "trusted")
        context.set_alpn_protocols(protocols)
        return self._end(context.wrap_socket(client.socket, server_hostname="api.test"))

    def http2_client(self):
        return http2.Peer(self.secure_client("h2").socket, client=True)

    def http2_server(self):
        return http2.Peer(self.secure_server("h2", "http/1.1").socket, client=False)

    def memory(self):
        proxy, = web.proxies(self.broker)
        return processes.status(proxy, "VmHWM") << 10


@pytest.fixture
def internet(host, cleanup):
    return web.Internet(host, cleanup)


@pytest.fixture
def ends(serve, account, internet, cleanup):
    return Http2Ends(serve, account, internet, cleanup, KEY)


def answer_all(ends, internet):
    """From now on, a real HTTP/1 server has the connections."""
    server = web.Http(internet.cleanup, tls=internet.authority.context("api.test"))

    def take(connection):
        with connection, socket.create_connection(("127.0.0.1", server.port)) as behind:
            web.splice(connection, behind)
    ends.accepted.put = lambda connection: web.in_background(take, connection)
    return server


def test_a_real_grpc_client_makes_every_kind_of_call(serve, account, internet):
    token = account.write_token("key", "{}\n")
    files = [account.write(path.name, path.read_text())
             for path in internet.authority.leaf("api.test")]
    script = account.write(account.project / "ends.py", (SUBJECTS / "grpc_ends.py").read_text())
    account.start("/usr/bin/python3", script, "server", f"{web.ADDRESSES['api.test']}:8443", *files,
                  account.config / "key").output.expect("ready\n")
    broker = serve(web.profile("work", "api.test", trust=internet.authority, allow=[
        "api.test:8443", f"{web.ADDRESSES['api.test']}:8443"], keys=KEY.replace(
            " }", ', requests = ["POST api.test/demo/*"] }')))
    got = json.loads(broker.run("work", "/usr/bin/python3", script, "client", "api.test:8443").ok())
    code, details = got.pop("no rule")
    assert code == "PERMISSION_DENIED" and '"POST api.test' in details and "/other/Upper" in details
    done, hidden = [["done", "yes"]], "Bearer " + "*" * len(token)
    for how in ("plain", "gzip"):
        *texts, binary = got.pop(how)
        assert texts == [hidden] * 3 and token[-12:] not in binary
    assert got == {"unary": ["ONE", done], "large": True, "join": "a+b", "split": ["a", "b", "c"],
                   "chat": [["welcome", "A", "AA", "B", "BB"], done],
                   "no key": ["UNAUTHENTICATED", "who?"]}
    assert broker.denials() == ["REQUEST_NOT_ALLOWED"]
    assert sum(one["count"] for one in broker.audit("use") if one["path"] == "/demo/Upper") == 4


@pytest.mark.parametrize("only_http2", [False, True], ids=["http1-server", "http2-server"])
def test_curl_and_git_work_in_either_version(serve, account, internet, cleanup, only_http2):
    api = web.Http(cleanup) if only_http2 else internet.https("api.test")
    front = http2.serve(internet, "api.test", api.port) if only_http2 else api
    api.token, api.git_account = account.write_token("key", "{}\n"), account
    account.init_repository()
    large = os.urandom(2 << 20)
    account.write(account.project / "large", large)
    account.sh("git add large; git commit -qm second; git init -q --bare -b main ~/origin").ok()
    worker = serve(with_key(internet)).enter("work").account
    for version in ("1.1", "2"):
        curl, before = f"{CURL} --http{version} https://api.test", front.connections
        assert worker.sh(f"{curl}/private https://api.test/echo -w ' %{{http_version}} '").ok(
            ).split() == ["welcome", version, "<Bearer", "*" * len(api.token) + ">", version]
        assert front.connections == before + 1
        assert worker.sh(f"{curl}/digest --data-binary @large").ok() == hashlib.sha256(
            large).hexdigest()
        assert worker.sh(f"{curl}/megabytes/3 | wc -c").ok() == str(3 << 20)
        worker.sh(f"""url=https://git:$KEY@api.test/git/origin
            git="git -c http.version=HTTP/{version} -c http.postBuffer=8m"
            $git push -q $url main:v{version}; $git clone -q -b v{version} $url /tmp/{version}
            cmp large /tmp/{version}/large""").ok()


def test_a_stream_becomes_one_request_and_both_bodies_stream_at_once(ends):
    client = ends.http2_client()
    stream = client.request(("cookie", "a=1"), ("key", ends.placeholder), ("cookie", "b=2"),
                            ("host", "API.test"), ("expect", "100-continue"), end=False)
    server = ends.secure_server().expect(
        f"POST / HTTP/1.1\r\nHost: api.test\r\nkey: {ends.token}\r\nexpect: 100-continue\r\n"
        f"cookie: a=1; b=2\r\nAccept-Encoding: identity\r\n{CHUNKED}")
    server.send("HTTP/1.1 100 Continue\r\n\r\n")
    server.send(f"{OK}Keep-Alive: 1\r\nEcho: {ends.token}\r\n{CHUNKED}")
    reply = client.streams[stream]
    for event in ("data: one\n\n", "data: two\n\n"):
        client.data(stream, event.encode())
        server.expect(chunk(event)).send(chunk(event))
        client.until(lambda: reply.body.endswith(event.encode()))
    client.head(stream, [("sum", "1")], end=True)
    server.expect("0\r\nsum: 1\r\n\r\n").send(f"0\r\nEcho: {ends.token}\r\n\r\n")
    stars = [("echo", "*" * len(ends.token))]
    assert client.whole(stream).ended
    assert (reply.interim, reply.fields, reply.trailers) == (
        [[(":status", "100")]], STATUS + stars, stars)


def test_a_request_with_no_body_gets_none(ends):
    client = ends.http2_client()
    client.data(client.request(method="GET", end=False), b"", end=True)
    server = ends.secure_server().expect(GET + "Accept-Encoding: identity\r\n\r\n").send(EMPTY)
    assert client.whole(1).fields == STATUS + [("content-length", "0")]
    client.request(method="POST")
    assert server.head().endswith("Content-Length: 0\r\n\r\n")
    server.send(EMPTY)
    assert client.whole(3).ended
    client.request(method="HEAD")
    server.head()
    server.send(OK + "Content-Length: 5\r\n\r\n")
    assert client.whole(5).ended and client.streams[5]["content-length"] == "5"


def test_a_stream_must_name_the_host_of_its_tunnel(ends, internet):
    server, client = answer_all(ends, internet), ends.http2_client()
    key = ("key", ends.placeholder)
    streams = [client.request(key, authority="other.test"),
               client.request(key, authority="api.test:444"),
               client.request(key, authority="other.test@api.test"),
               client.request(key, ("host", "other.test")),
               client.request(key, ("host", "api.test"), authority="other.test"),
               client.request(key, scheme="http"),
               client.request(key, method="TRACE"),
               client.request(key, method="CONNECT", scheme=None, path=None),
               client.request(key, *[("long", "x" * 4000)] * 20),
               client.request(key, authority="API.test:443")]
    assert [client.whole(one)[":status"] for one in streams] == [
        *["421"] * 6, "405", "405", "431", "200"]
    assert server.seen("Key") == [ends.token]
    wait_for(lambda: ends.broker.denials() == ["HOST_MISMATCH"] * 6, "the audit records")


def test_a_burst_with_long_tokens_passes(ends, internet):
    answer_all(ends, internet)
    client = ends.http2_client()
    burst = [client.h2.get_next_available_stream_id() + 2 * number for number in range(90)]
    for stream in burst:
        client.h2.send_headers(stream, [(":method", "GET"), (":scheme", "https"), (":path", "/"),
                                        (":authority", "api.test"), ("token", "x" * 3950)], True)
    client.flush()
    assert {client.whole(stream)[":status"] for stream in burst} == {"200"}


def test_a_malformed_stream_is_reset_alone_and_never_sent(ends, internet):
    server, client = answer_all(ends, internet), ends.http2_client()
    bystander = client.request(("content-length", "4"), path="/digest", end=False)
    streams = [client.request(field) for field in [
        ("a", "b\r\nHost: other.test"), ("a", "b\nc: d"), ("a", "b\0"), ("a b", "c"), ("a:b", "c"),
        ("Upper", "c"), ("transfer-encoding", "chunked"), ("connection", "upgrade"),
        ("upgrade", "websocket"), ("te", "gzip"), ("content-length", "1"), ("content-length", "+0"),
        (":path", "/again"), (":protocol", "websocket")]]
    streams += [client.request(**pseudo) for pseudo in [
        {"path": "/ HTTP/1.1\r\nA: b"}, {"path": "/a b"}, {"path": "https://other.test/"},
        {"path": None}, {"method": "GET /a"}, {"authority": "api.test\r\nA: b"},
        {"authority": None}]]
    assert {client.whole(one).reset for one in streams} == {CODES.PROTOCOL_ERROR}
    client.data(bystander, b"body", end=True)
    assert client.whole(bystander).body.decode() == hashlib.sha256(b"body").hexdigest()
    assert [one.path for one in server.requests] == ["/digest"]

    broken = ends.http2_client()
    broken.socket.sendall(b"\0\0\1\1\5\0\0\0\1\xff")  # A header that HPACK cannot read.
    broken.until_closed()
    assert broken.goaway == CODES.COMPRESSION_ERROR
    assert client.whole(client.request()).body == b"hello\n"


@pytest.mark.parametrize("length", [4, 5, 40], ids=["whole", "longer", "shorter"])
def test_a_body_of_another_length_never_looks_whole(ends, length):
    client = ends.http2_client()
    stream = client.request(("content-length", str(length)), end=False)
    server = ends.secure_server()
    server.head()
    client.data(stream, b"body" if length == 4 else b"body.")
    server.expect({4: "bod", 5: "body", 40: "body."}[length])
    client.data(stream, b"GET /a HTTP/1.1\r\n\r\n" if length == 5 else b"", end=length != 5)
    if length == 4:
        server.expect("y").send(EMPTY)
        assert client.whole(stream).ended
        return
    assert client.whole(stream).reset == CODES.PROTOCOL_ERROR
    assert what_is_left(server) == b""


def what_is_left(end):
    try:
        return web.read_all(end.socket)
    except (ConnectionResetError, ssl.SSLEOFError):
        return b""


def test_an_http1_client_has_the_whole_reply_of_an_http2_server(ends):
    client = ends.secure_client("http/1.1").send(
        f"{GET}Key: {ends.placeholder}\r\nTE: trailers\r\nConnection: TE\r\n\r\n")
    server = ends.http2_server()
    assert server.whole(1).fields == [
        (":method", "GET"), (":scheme", "https"), (":authority", "api.test"), (":path", "/"),
        ("te", "trailers"), ("key", ends.token), ("accept-encoding", "identity")]
    server.head(1, [(":status", "103"), ("link", ends.token)])
    server.head(1, STATUS + [("content-length", "6")])
    server.data(1, b"first\n")
    stars = "*" * len(ends.token)
    assert f"link: {stars}\r\n" in client.head()
    client.expect(OK + CHUNKED + chunk("first\n"))
    server.head(1, [("echo", ends.token)], end=True)
    client.expect(f"0\r\necho: {stars}\r\n\r\n").send(GET + "\r\n")

    # Once it has said that it is going, the next request goes elsewhere.
    server.whole(3)
    server.h2.send_headers(3, STATUS, end_stream=True)
    server.h2.close_connection()
    server.flush()
    client.expect(EMPTY)
    assert what_is_left(End(server.socket)) == b""
    client.send("POST / HTTP/1.1\r\nHost: api.test\r\nContent-Length: 2\r\n\r\nhi")
    server = ends.http2_server()
    assert server.whole(1).body == b"hi"
    client.socket.close()
    server.until_closed()


def test_a_malformed_or_cut_reply_never_looks_whole(ends):
    client = ends.http2_client()
    for fields in ([("a", "b\r\nc: d")], [("transfer-encoding", "chunked")],
                   [("content-length", "1")], [("long", "x" * 4000)] * 20):
        stream, server = client.request(), ends.http2_server()
        server.whole(1)
        server.head(1, STATUS + fields, end=True)
        assert client.whole(stream)[":status"] == "502"
    for fields in ([], [("content-length", "4")]):
        stream, server = client.request(), ends.http2_server()
        server.whole(1)
        server.head(1, STATUS + fields)
        server.data(1, b"cut\n")
        client.until(lambda: client.streams[stream].fields)
        server.h2.reset_stream(1, CODES.INTERNAL_ERROR)
        server.flush()
        assert client.whole(stream).reset == CODES.INTERNAL_ERROR
    stream, server = client.request(), ends.secure_server()
    server.head()
    server.send(OK + "\r\nuntil the end\n")
    client.until(lambda: client.streams[stream].body)
    server.reset()
    assert client.whole(stream).reset == CODES.INTERNAL_ERROR


def test_an_http2_server_never_has_the_end_of_a_request_that_was_cut(ends):
    client = ends.secure_client().send(GET.replace("GET", "POST") + CHUNKED + chunk("cut"))
    server = ends.http2_server()
    server.until(lambda: server.streams[1].body)
    assert client.send("no size\r\n").head().startswith("HTTP/1.1 400 ")
    server.until_closed()
    assert not server.streams[1].ended


def test_what_http2_cannot_carry_goes_in_http1(ends):
    for fields in ("Connection: Upgrade\r\nUpgrade: websocket", "Authorization: NTLM made-up"):
        client = ends.secure_client().send(GET + "\r\n")
        server = ends.http2_server()
        server.whole(1)
        server.head(1, STATUS, end=True)
        client.expect(EMPTY).send(f"{GET}{fields}\r\n\r\n")
        assert fields in ends.secure_server("h2", "http/1.1").head()
    client = ends.secure_client().send(GET + "\r\n")
    server = ends.http2_server()
    server.whole(1)
    server.h2.reset_stream(1, CODES.HTTP_1_1_REQUIRED)
    server.flush()
    ends.secure_server("h2", "http/1.1").expect(GET).send(EMPTY)
    client.expect(EMPTY)


@pytest.mark.memory
def test_a_stream_that_is_not_read_holds_up_no_other_and_little_memory(ends, internet):
    server, client = answer_all(ends, internet), ends.http2_client()
    assert client.whole(client.request()).body == b"hello\n"
    before = ends.memory()
    stalled = client.request(path="/megabytes/256")
    client.stalled.add(stalled)
    client.until(lambda: len(client.streams[stalled].body) == 65535)
    assert len(client.whole(client.request(path="/megabytes/16")).body) == 16 << 20
    assert server.megabytes_sent < 200 and ends.memory() - before < 8 << 20


def test_an_upload_that_is_not_read_is_given_no_more_window(ends):
    client = ends.http2_client()
    stream, server = client.request(end=False), ends.http2_server()
    server.stalled.add(1)
    sent = 0
    for _ in range(100):
        room = client.h2.local_flow_control_window(stream)
        client.data(stream, bytes(room))
        sent += room
        client.ping()
    assert 65535 < sent < 1 << 20


def test_streams_and_resets_are_bounded(ends, internet):
    server, client = answer_all(ends, internet), ends.http2_client()
    streams = [client.request(path="/stream") for _ in range(20)]
    client.until(lambda: all(client.streams[one].body for one in streams))
    server.go_on.set()
    assert all(client.whole(one).ended for one in streams)
    assert client.h2.remote_settings.max_concurrent_streams == 100

    # Each is a GET of / with no body, and then its reset.
    def frames(stream):
        fields = b"\x82\x87\x84\x01\x08api.test"
        return (struct.pack("!I", len(fields))[1:] + struct.pack("!BBI", 1, 5, stream) + fields
                + b"\0\0\4\3\0" + struct.pack("!II", stream, CODES.CANCEL))
    flood = ends.secure_client("h2")
    flood.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
                         + b"".join(map(frames, range(1, 20000, 2))))
    assert b"\0\0\x08\7\0\0\0\0\0" in web.read_all(flood.socket)  # GOAWAY
    assert server.connections < 40
    assert client.whole(client.request()).body == b"hello\n"


def test_a_server_sees_a_stream_cancelled_or_its_client_leave(ends):
    client = ends.http2_client()
    first, one = client.request(), ends.http2_server()
    one.whole(1)
    client.request()
    other = ends.http2_server()
    other.whole(1)
    client.h2.reset_stream(first, CODES.CANCEL)
    client.flush()
    one.until_closed()
    other.ping()
    client.socket.close()
    other.until_closed()


def test_a_reload_reaches_each_stream_of_an_open_connection(serve, account, internet, cleanup):
    def keys(*paths):
        rules = json.dumps([f"GET api.test/{path}" for path in paths])
        return KEY.replace(" }", f", requests = {rules} }}")
    ends = Http2Ends(serve, account, internet, cleanup, keys("a", "b"))
    client, key = ends.http2_client(), ("authorization", ends.placeholder)
    streams, servers = {}, {}
    for path in ("/a", "/b"):
        streams[path], servers[path] = client.request(key, path=path), ends.http2_server()
        assert servers[path].whole(1)["authorization"] == ends.token
    reload(ends.broker, web.profile("work", "api.test", trust=internet.authority, keys=keys("a")))
    assert client.whole(streams["/b"]).reset == CODES.INTERNAL_ERROR
    servers["/b"].until_closed()
    servers["/a"].head(1, STATUS + [("set-cookie", "session=1")], end=True)
    assert client.whole(streams["/a"]).fields == STATUS + [("content-length", "0")]
    refused = [client.request(key, path="/b"), client.request(("authorization", "eve"), path="/a")]
    assert [client.whole(one)[":status"] for one in refused] == ["403"] * 2
    wait_for(lambda: sorted(ends.broker.denials()) == [
        "FOREIGN_CREDENTIAL", "REQUEST_NOT_ALLOWED", "REVOKED"], "the audit records")
    reload(ends.broker, web.profile("work", "other.test", trust=internet.authority))
    client.until_closed()
