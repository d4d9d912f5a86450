"""Servers on loopback for a sandbox to reach, with made-up names and authorities."""

import asyncio
import base64
import contextlib
import copy
import functools
import hashlib
import http.server
import json
import os
import pathlib
import socket
import ssl
import subprocess
import threading
import time
import types
import urllib.parse

import websockets.server

from harness import processes
from harness.host import SUBJECTS
from harness.waiting import PATIENCE

ADDRESSES = {"api.test": "127.0.0.2", "other.test": "127.0.0.3", "git.test": "127.0.0.4",
             "a.b.wild.test": "127.0.0.5", "wild.test": "127.0.0.5"}
PROXY = "http://127.0.0.1:61080"
MEGABYTE = bytes(1 << 20)


def profile(name, *hosts, keys="", allow=(), trust=None):
    """A profile whose proxy may reach the usual ports of `hosts`, and the entries in `allow`."""
    entries = [*hosts, *(ADDRESSES[host] for host in hosts), *allow]
    return f"""
        [profiles.{name}]
        extends = "plain"
        network.mode = "proxy"
        network.allow = {json.dumps(entries)}
        {f'network.ca_files = ["{trust.certificate}"]' if trust else ""}
        {keys}
    """


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def proxies(broker):
    """The pids of its spawnd-proxy processes."""
    return [pid for pid in processes.descendants(broker.process.pid)
            if any(word.endswith("/spawnd-proxy") for word in processes.command_line(pid)[:1])]


def in_container(engine):
    """Keys for a container profile that borrows this machine's curl and Python."""
    libraries = next(pathlib.Path("/usr/lib").glob("*/libcurl.so.4")).parent.name
    return f"""
        backend = {engine.backend}
        filesystem.read = [{{ from = "/usr", to = "/opt/usr" }}]
        env.set = {{ PATH = "/usr/bin:/opt/usr/bin", LD_LIBRARY_PATH = "/opt/usr/lib/{libraries}" }}
    """


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def request(line, *headers, body="", host="api.test", authorization="Bearer $KEY"):
    """The text of a request, for send(). `line` is the method and the target."""
    lines = [f"{line} HTTP/1.1", f"Host: {host}", *headers]
    if authorization:
        lines.append(f"Authorization: {authorization}")
    if body:
        lines.append("Content-Length: $LENGTH")
    return "\r\n".join([*lines, "", body])


def send(worker, *requests, to="api.test:443"):
    """Has a worker send each text as it is, but for $NAME, in a tunnel of its own."""
    script = (SUBJECTS / "raw_client.py").read_text()
    replies = []
    for first in range(0, len(requests), 100):
        texts = [text[at:at + 30000] for text in [json.dumps(requests[first:first + 100])]
                 for at in range(0, len(text), 30000)]
        replies += json.loads(worker.run("python3", "-c", script, to, *texts).ok())
    return [types.SimpleNamespace(**reply) for reply in replies]


def splice(one, other):
    """Copies both ways, until both have ended."""
    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
    back = in_background(pump, other, one)
    pump(one, other)
    back.join()


def in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


class Authority:
    def __init__(self, directory, parent=None):
        directory.mkdir()
        directory.chmod(0o755)
        self._directory = directory
        signer = ("-CA", parent.certificate, "-CAkey", parent._key) if parent else ()
        self.certificate, self._key = self._make(directory.name, "keyUsage=keyCertSign", *signer)
        self.certificate.chmod(0o644)

    @functools.cache
    def leaf(self, name):
        """The files of a certificate for `name`, and of its key."""
        kind = "IP" if name[0].isdigit() else "DNS"
        return self._make(
            name, f"subjectAltName={kind}:{name}", "-addext", "basicConstraints=CA:FALSE",
            "-CA", self.certificate, "-CAkey", self._key)

    @functools.cache
    def context(self, name, *protocols):
        """For a server that is `name`, and chooses from `protocols` by ALPN."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.leaf(name))
        if protocols:
            context.set_alpn_protocols(protocols)
        return context

    def _make(self, name, *extension):
        certificate, key = (self._directory / f"{name}.{suffix}" for suffix in ("pem", "key"))
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                        "ec_paramgen_curve:P-256", "-nodes", "-days", "2", "-subj", f"/CN={name}",
                        "-out", certificate, "-keyout", key, "-addext", *extension],
                       check=True, capture_output=True)
        return certificate, key


@functools.cache
def authority(host, name, parent=None):
    return Authority(host.scratch / name, parent)


class Tcp:
    """Calls handle(connection) on a thread for each connection."""

    def __init__(self, cleanup, handle, address="127.0.0.1", port=0):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = cleanup.enter_context(
            socket.create_server((address, port), family=family, backlog=1024))
        self.port = listener.getsockname()[1]
        self.connections = 0
        cleanup.callback(in_background(self._accept, listener, handle).join)
        cleanup.callback(listener.shutdown, socket.SHUT_RDWR)

    def _accept(self, listener, handle):
        def serve(connection):
            with connection, contextlib.suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                handle(connection)
        with contextlib.suppress(OSError):
            while True:
                connection = listener.accept()[0]
                self.connections += 1
                in_background(serve, connection)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, body, status=200, headers=()):
        self.begin(status, [*headers, ("Content-Length", len(body))])
        self.wfile.write(body)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)


class _Pages(_Handler):
    """/NAME/ARGUMENT is page_NAME(ARGUMENT)."""

    def do_GET(self):
        self.server.requests.append(self)
        self.content = self.body()
        name, _, argument = self.path[1:].partition("/")
        getattr(self, f"page_{name}")(argument)

    do_POST = do_GET

    def page_(self, _):
        self.reply(b"hello\n")

    def page_digest(self, _):
        self.reply(hashlib.sha256(self.content).hexdigest().encode())

    def page_private(self, _):
        if self.headers["Authorization"] == f"Bearer {self.server.token}":
            self.reply(b"welcome\n")
        else:
            self.reply(b"who?\n", 401)

    def page_redirect(self, url):
        self.reply(b"", 302, [("Location", url)])

    def page_echo(self, how):
        value = self.headers["Authorization"]
        body, headers = f"<{value}>".encode(), [("X-Echo", f"<{value}>")]
        if how != "pieces":
            return self.reply(body, headers=headers)
        self.begin(200, [*headers, ("Transfer-Encoding", "chunked")])
        for piece in (body[:20], body[20:30], body[30:], b""):
            self.chunk(piece)
            time.sleep(0.02)

    def page_stream(self, _):
        self.begin(200, [("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked")])
        self.chunk(b"data: first\n\n")
        self.server.go_on.wait(PATIENCE * 2)
        self.chunk(b"data: second\n\n")
        self.chunk(b"")

    def page_clock(self, count):
        self.begin(200, [("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked")])
        for _ in range(int(count)):
            time.sleep(0.002)
            self.chunk(b"%d\n" % time.time_ns())
        self.chunk(b"")

    def page_megabytes(self, count):
        self.begin(200, [("Content-Length", int(count) * len(MEGABYTE))])
        for _ in range(int(count)):
            self.wfile.write(MEGABYTE)
            self.server.megabytes_sent += 1

    def page_git(self, rest):
        if self.headers["Authorization"] != basic("git", self.server.token):
            return self.reply(b"", 401, [("WWW-Authenticate", 'Basic realm="git"')])
        path, _, query = rest.partition("?")
        account = self.server.git_account
        output = account.run("git", "http-backend", stdin=self.content, env={
            "GIT_PROJECT_ROOT": account.home, "GIT_HTTP_EXPORT_ALL": 1, "REMOTE_USER": "git",
            "PATH_INFO": f"/{path}", "QUERY_STRING": query, "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers["Content-Type"], "CONTENT_LENGTH": len(self.content),
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"]}).out
        head, _, body = output.partition("\r\n\r\n")
        self.reply(os.fsencode(body), headers=[line.split(": ", 1) for line in head.splitlines()])


class _Answered(_Handler):
    def __getattr__(self, name):
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self._serve

    def _serve(self):
        self.content = self.body()
        self.server.requests.append(copy.copy(self))  # The next request reuses this object.
        self.server.answer(self)

    def reply(self, body, status=200, headers=()):
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
            headers = [("Content-Type", "application/json"), *headers]
        self.begin(status, [*headers, ("Content-Length", len(body))])
        if self.command != "HEAD":
            self.wfile.write(body)


class Http(Tcp):
    """Serves _Pages. /private and /git want `token`, and /git is the home of `git_account`.

    With `answer`, it calls answer(request) instead, whatever the method and path.
    """

    token = git_account = None

    def __init__(self, cleanup, address="127.0.0.1", port=0, tls=None, answer=None):
        self.answer = answer
        self.requests = []
        self.megabytes_sent = 0
        self.go_on = threading.Event()
        self._tls = tls
        cleanup.callback(self.go_on.set)
        super().__init__(cleanup, self._handle, address, port)

    def _handle(self, connection):
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_side=True)
        with connection:
            (_Answered if self.answer else _Pages)(connection, None, self)

    def seen(self, header="Authorization"):
        return [request.headers[header] for request in self.requests]


class WebSocket:
    """Says "welcome", and then echoes."""

    def __init__(self, cleanup, address, port, tls=None):
        self.authorizations = []
        loop = asyncio.new_event_loop()

        async def start():
            return await websockets.server.serve(self._echo, address, port, ssl=tls)

        async def stop():
            server.close()
            await server.wait_closed()
        server = loop.run_until_complete(start())
        cleanup.callback(loop.close)
        cleanup.callback(in_background(loop.run_forever).join)
        cleanup.callback(loop.call_soon_threadsafe, loop.stop)
        cleanup.callback(lambda: asyncio.run_coroutine_threadsafe(stop(), loop).result(PATIENCE))

    async def _echo(self, connection):
        self.authorizations.append(connection.request_headers.get("Authorization"))
        await connection.send("welcome")
        async for message in connection:
            await connection.send(message)


class _Forwarder(_Handler):
    rbufsize = 0

    def do_CONNECT(self):
        if self._admitted():
            with socket.create_connection(self.server.routes[self.path]) as server:
                self.begin(200, [])
                splice(self.connection, server)

    def do_GET(self):
        if self._admitted():
            url = urllib.parse.urlsplit(self.path)
            with socket.create_connection(self.server.routes[f"{url.hostname}:80"]) as server:
                server.sendall(f"GET {url.path} HTTP/1.0\r\nHost: {url.netloc}\r\n\r\n".encode())
                self.wfile.write(read_all(server))

    def _admitted(self):
        self.close_connection = True
        self.server.asked.append(self.path)
        admitted = self.headers["Proxy-Authorization"] == self.server.authorization
        if not admitted:
            self.reply(b"", 407, [("Proxy-Authenticate", "Basic")])
        return admitted


class CompanyProxy(Tcp):
    """Wants a password, and knows only `routes`: "HOST:PORT" to a server on 127.0.0.1."""

    def __init__(self, cleanup, password, routes):
        self.asked = []
        self.authorization = basic("staff", password)
        self.routes = {name: ("127.0.0.1", server.port) for name, server in routes.items()}
        super().__init__(cleanup, lambda connection: _Forwarder(connection, None, self))
        self.url = f"http://staff:{password}@127.0.0.1:{self.port}"


class Internet:
    """Puts ADDRESSES and `more` in the session's own /etc/hosts. Other names are only noted."""

    def __init__(self, host, cleanup, more=None):
        assert host.isolated
        self.addresses = {**ADDRESSES, **(more or {})}
        self.cleanup = cleanup
        self.authority = authority(host, "made-up")
        self.looked_up = set()
        resolver = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        resolver.bind(("127.0.0.1", 53))
        cleanup.callback(in_background(self._resolve, resolver).join)
        cleanup.callback(resolver.sendto, b"", resolver.getsockname())
        self._replace("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch .\n")
        self._replace("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n" + "".join(
            f"{address} {name}\n"
            for name, address in {**self.addresses, socket.gethostname(): "127.0.1.1"}.items()))

    def http(self, name):
        return Http(self.cleanup, ADDRESSES[name], 80)

    def https(self, name, tls=None, answer=None):
        tls = tls or self.authority.context(name)
        return Http(self.cleanup, self.addresses[name], 443, tls, answer)

    def tcp(self, name, handle, port=443):
        return Tcp(self.cleanup, handle, ADDRESSES[name], port)

    def _replace(self, name, text):
        path = pathlib.Path(name)
        if os.path.lexists(path):
            self.cleanup.callback(path.rename(f"{name}.kept").rename, path)
        path.write_text(text)
        path.chmod(0o644)

    def _resolve(self, resolver):
        while (received := resolver.recvfrom(512))[0]:
            query, sender = received
            labels, at = [], 12
            while size := query[at]:
                labels.append(query[at + 1:at + 1 + size].decode())
                at += 1 + size
            self.looked_up.add(".".join(labels))
            resolver.sendto(query[:2] + b"\x81\x83" + query[4:], sender)  # NXDOMAIN


def fetchers(account, url):
    """Commands that print an https page, sending $KEY, with no word of proxies or authorities."""
    script = account.write(account.project / "web_client.js",
                           (account.host.subjects / "web_client.js").read_text())
    return [["sh", "-c", f'curl -sS -H "Authorization: Bearer $KEY" {url}'],
            ["node", script, url],
            ["python3", "-c", f"""if True:
                import os, urllib.request as web
                headers = {{"Authorization": "Bearer " + os.environ.get("KEY", "")}}
                print(web.urlopen(web.Request("{url}", headers=headers)).read().decode())"""]]
