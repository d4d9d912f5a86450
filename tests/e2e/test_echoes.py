"""However a secret's host repeats the value, the worker does not get it."""

import base64
import gzip
import html
import json
import os
import secrets
import time
import urllib.parse
import zlib

import brotli
import pytest
import zstandard

from harness import web
from harness.once import all_as_user  # noqa: F401
from harness.scoped import agreeable_api, made_up_internet, with_key  # noqa: F401
from harness.waiting import PATIENCE

pytestmark = pytest.mark.isolated
CODINGS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress,
           "zstd": zstandard.compress}
CURL = 'curl -sS -H "Authorization: Bearer $KEY" '


@pytest.fixture
def token(account, api):
    value = "/+".join(secrets.token_hex(10) for _ in range(3)) + "=="
    account.write(account.config / "key", value)
    return value


@pytest.fixture
def worker(serve, internet, token):
    return serve(with_key(internet)).enter("work").account


def sent(request):
    return request.headers["Authorization"].removeprefix("Bearer ")


def longest_part(token, text):
    return max(size for size in range(len(token) + 1) for at in range(len(token) - size + 1)
               if token[at:at + size] in text)


def test_a_placeholder_that_a_host_stores_is_not_the_value(worker, api, token):
    def list_agents(request):
        agents = json.dumps(api.seen("User-Agent")).encode()
        request.reply(gzip.compress(agents), headers=[("Content-Encoding", "gzip")])
    api.answer = list_agents
    listed = worker.sh("""curl -sS -o /dev/null -A $KEY https://api.test/
        echo $KEY; curl -sS --compressed https://api.test/""").ok().splitlines()
    assert json.loads(listed[1])[0] == listed[0] == api.seen("User-Agent")[0] != token


@pytest.mark.parametrize("framing", ["length", "chunked"])
@pytest.mark.parametrize("coding", CODINGS)
def test_an_echo_that_is_compressed_unasked(worker, api, token, coding, framing):
    def echo(request):
        body = CODINGS[coding](f"you sent <{sent(request)}>".encode())
        if framing == "length":
            return request.reply(body, headers=[("Content-Encoding", coding)])
        request.begin(200, [("Content-Encoding", coding), ("Transfer-Encoding", "chunked")])
        for piece in (body[:25], body[25:], b""):
            request.chunk(piece)
    api.answer = echo
    for flags in ("", "--compressed "):
        assert worker.sh(CURL + flags + "https://api.test/").ok() == (
            f"you sent <{'*' * len(token)}>")
    assert set(api.seen("Accept-Encoding")) == {"identity"}
    assert set(api.seen()) == {f"Bearer {token}"}


def test_a_stored_file_stays_compressed_unless_it_holds_the_value(worker, account, api, token):
    noise = os.urandom(2 << 20)
    clean, late = (gzip.compress(noise + end + bytes(999), 0) for end in (b"", token.encode()))
    api.answer = lambda request: request.reply(clean if request.path == "/clean" else late,
                                               headers=[("Content-Encoding", "gzip")])
    worker.sh(CURL + "-o clean https://api.test/clean").ok()
    worker.sh(CURL + "-o late https://api.test/late").failed(None)
    assert (account.project / "clean").read_bytes() == clean
    assert token.encode() in late and token[:16].encode() not in (
        account.project / "late").read_bytes()


@pytest.mark.parametrize("coding, body", [("compress", b"x"), ("gzip, gzip", b"x"),
                                          ("gzip", b"not what it says")])
def test_a_reply_that_cannot_be_searched_is_withheld(worker, api, token, coding, body):
    api.answer = lambda request: request.reply(body + token.encode(),
                                               headers=[("Content-Encoding", coding)])
    reply, = web.send(worker, web.request("GET /"))
    assert reply.status == 502 and reply.body.startswith("spawnd: ")
    assert longest_part(token, reply.body) < 8


FORMS = {
    "json": (lambda text: text.replace("/", "\\/"), lambda text: text.replace("\\/", "/")),
    "unicode": (lambda text: text.replace("+", "\\u002B").replace("=", "\\u003d"),
                lambda text: text.replace("\\u002B", "+")),
    "percent": (lambda text: urllib.parse.quote(text, safe=""), urllib.parse.unquote),
    "twice": (lambda text: urllib.parse.quote(urllib.parse.quote(text, safe="")),
              lambda text: urllib.parse.unquote(urllib.parse.unquote(text))),
    "html": (lambda text: text.replace("/", "&#x2F;").replace("+", "&#43;"), html.unescape),
    "first 32": (lambda text: text[:32] + "...", str),
    "last 32": (lambda text: "..." + text[-32:], str),
    "middle": (lambda text: text[17:49], str),
}


def test_an_echo_that_is_escaped_or_cut(worker, api, token):
    def echo(request):
        written = FORMS[request.headers["Form"]][0](sent(request))
        request.reply(f'{{"seen": "{written}"}}'.encode(), 302,
                      [("Location", f"https://api.test/?t={written}")])
    api.answer = echo
    replies = web.send(worker, *(web.request("GET /", f"Form: {name}") for name in FORMS))
    for (write, read), reply in zip(FORMS.values(), replies):
        assert longest_part(token, read(write(token))) >= 32
        assert reply.body.startswith('{"seen": "') and reply.body.endswith('"}')
        assert longest_part(token, read(reply.body + reply.headers["Location"])) < 8


@pytest.mark.parametrize("before", ["", "a", "ab"])
def test_an_echo_inside_base64(worker, api, token, before):
    def encoded(value):
        return base64.b64encode(f"{before}{value} and more".encode()).decode()
    api.answer = lambda request: request.reply(encoded(sent(request)).encode())
    reply, = web.send(worker, web.request("GET /"))
    assert len(reply.body) == len(encoded(token))
    assert longest_part(encoded(token)[4:-16], reply.body) < 8


@pytest.mark.parametrize("cut", [5, 12, 40])
def test_an_echo_with_a_pause_inside(serve, internet, api, token, cut):
    def echo(request):
        request.begin(200, [("Transfer-Encoding", "chunked")])
        request.chunk(f"<{token[:cut]}".encode())
        time.sleep(0.4)
        api.go_on.wait(2 * PATIENCE)
        request.chunk(f"{token[cut:]}>".encode())
        request.chunk(b"")
    api.answer = echo
    shown = token[:cut] if cut < 8 else ""
    reader = serve(with_key(internet)).start("work", f"echo ready; {CURL} -N https://api.test/")
    if shown:  # A proxy that is kept from running sees no pause, so this one lasts until it has.
        reader.output.expect(f"(?=<{shown})")
    api.go_on.set()
    assert (reader.output.rest(), reader.wait(PATIENCE)) == (f"<{shown.ljust(len(token), '*')}>", 0)


@pytest.mark.parametrize("cut", [12, 40])
def test_an_echo_over_two_websocket_frames(worker, api, token, cut):
    def frames(value):
        return (bytes([1, cut]) + value[:cut].encode() + b"\x89\x02hi"
                + bytes([0x80, len(value) - cut]) + value[cut:].encode())

    def echo(request):
        request.begin(101, [("Connection", "Upgrade"), ("Upgrade", "websocket")])
        request.wfile.write(frames(sent(request)))
        request.close_connection = True
    api.answer = echo
    reply, = web.send(worker, web.request("GET /", "Connection: Upgrade", "Upgrade: websocket",
                                          "Sec-WebSocket-Extensions: permessage-deflate"))
    assert reply.body.encode("latin-1") == frames("*" * len(token))
    assert api.seen("Sec-WebSocket-Extensions") == [None]


def test_a_request_with_no_placeholder_is_searched_too(worker, api, token):
    api.answer = lambda request: request.reply(f"<{token}>".encode())
    assert worker.sh("curl -sS https://api.test/").ok() == f"<{'*' * len(token)}>"


@pytest.mark.parametrize("coding", ["identity", "gzip"])
def test_a_streamed_event_does_not_wait_for_the_next(serve, internet, api, token, coding):
    def stream(request):
        request.begin(200, [("Content-Encoding", coding), ("Transfer-Encoding", "chunked")])
        packer = zlib.compressobj(wbits=31)
        for event in (b"data: first\n\n", b"data: second\n\n"):
            packed = packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH)
            request.chunk(packed if coding == "gzip" else event)
            api.go_on.wait(2 * PATIENCE)
    api.answer = stream
    reader = serve(with_key(internet)).start("work", f"echo ready; {CURL} -N https://api.test/")
    reader.output.expect("data: first\n\n")
    api.go_on.set()
    reader.output.expect("data: second\n\n")
