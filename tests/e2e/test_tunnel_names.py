"""A tunnel to one host does not lead to the other hosts of the same server."""

import socket
import time

import pytest

from harness import web
from harness.waiting import wait_for
from test_proxy_http import EMPTY, make_ends  # noqa: F401

pytestmark = [pytest.mark.isolated, pytest.mark.parametrize("account", ["user"], indirect=True)]
ACCESS_DENIED = b"\x15\x03\x03\x00\x02\x02\x31"
ENCRYPTED_HELLO = b"\xfe\x0d\x00\x04made"


def sized(width, data):
    return len(data).to_bytes(width, "big") + data


def naming(*names):
    entries = b"".join(b"\0" + sized(2, name.encode()) for name in names)
    return b"\0\0" + sized(2, sized(2, entries))


def hello(extensions, record_size=1000):
    message = b"\1" + sized(3, b"\3\3" + bytes(33) + sized(2, b"\x13\1") + b"\1\0"
                            + sized(2, extensions))
    return b"".join(b"\x16\3\1" + sized(2, message[at:at + record_size])
                    for at in range(0, len(message), record_size))


def received(end):
    """All that comes before the end or a reset."""
    data = b""
    try:
        while more := end.socket.recv(4096):
            data += more
    except ConnectionResetError:
        pass
    return data


def test_a_real_client_that_names_another_host_is_refused(serve, host, cleanup):
    internet = web.Internet(host, cleanup)
    shared = internet.https("api.test", internet.authority.context("other.test"))
    broker = serve(web.profile("one", "api.test", trust=internet.authority)
                   + web.profile("both", "api.test", "other.test", trust=internet.authority))
    argv = ["curl", "-sS", "--connect-to", "::api.test:", "https://other.test/"]
    broker.run("one", *argv).failed(35, "other.test", "network.allow")
    assert (broker.denials(), shared.requests) == (["HOST_NOT_ALLOWED"], [])
    assert broker.run("both", *argv).ok() == "hello"


def test_a_hello_is_passed_on_whole_or_not_at_all(make_ends):  # noqa: F811
    ends = make_ends("")
    good, bad = naming("API.test."), naming("other.test")
    passed = [hello(good), hello(good, 7), hello(b""), hello(good + ENCRYPTED_HELLO),
              b"SSH-2.0-x\r\n", b"\x16\x01\0\0\x07\0\0\0", b"\x16"]
    refused = [hello(bad), hello(bad, 7), hello(bad + ENCRYPTED_HELLO), hello(good + bad),
               hello(naming("api.test", "other.test")), hello(naming("api.test\0.other.test")),
               b"\x15\3\1\0\2\1\x5a" + hello(bad), b"\x16\2" + hello(bad)[2:]]
    for data in passed + refused:
        client, server = ends.tunnel(443)
        server.send("the server speaks first")
        client.expect("the server speaks first")
        for piece in (data[:3], data[3:20]):
            client.socket.sendall(piece)
            time.sleep(0.01)
        try:
            client.socket.sendall(data[20:])
            client.socket.shutdown(socket.SHUT_WR)
        except OSError:
            assert data in refused
        assert received(server) == (data if data in passed else b""), data
        if data == refused[0]:
            assert received(client) == ACCESS_DENIED
    wait_for(lambda: len(ends.broker.denials()) == len(refused), "the denials")


def test_plain_http_in_a_tunnel_names_that_host_too(make_ends):  # noqa: F811
    ends = make_ends("")
    own, other = (f"GET / HTTP/1.1\r\nHost: {name}.test\r\n\r\n" for name in ("api", "other"))
    client, server = ends.tunnel(80, own)
    server.expect(own).send(EMPTY)
    assert client.head().startswith("HTTP/1.1 200 ")
    assert client.send(other).head().startswith("HTTP/1.1 421 ")
    assert received(server) == b""

    client, server = ends.tunnel(80, "\r\nG")
    server.expect("\r\nG")
    client.send(other[1:])
    assert received(server) == b""
    wait_for(lambda: ends.broker.denials() == ["HOST_MISMATCH"] * 2, "the denials")
