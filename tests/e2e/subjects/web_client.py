"""usage: web_client.py ACTION URL [COUNT]. Goes through the proxy if the environment names one."""

import asyncio
import http.client
import os
import socket
import ssl
import statistics
import sys
import time
import urllib.parse

url = urllib.parse.urlsplit(sys.argv[2])
secure = url.scheme in ("https", "wss")
port = url.port or (443 if secure else 80)
proxy = urllib.parse.urlsplit(os.environ.get("https_proxy", ""))
headers = {"Authorization": f"Bearer {os.environ['KEY']}"} if "KEY" in os.environ else {}
context = ssl.create_default_context() if secure else None


def tunnel() -> socket.socket:
    if not proxy.hostname:
        return socket.create_connection((url.hostname, port))
    connection = socket.create_connection((proxy.hostname, proxy.port))
    connection.sendall("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n\r\n".format(
        f"{url.hostname}:{port}").encode())
    # http.client reads ahead, and would lose the words of a server that speaks first.
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    assert head.startswith(b"HTTP/1.1 200"), head
    return connection


def get(tunnelled: bool = secure) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse]:
    connection = http.client.HTTPConnection(url.hostname, port)
    connection.default_port = 443 if secure else 80
    target = url.path
    if proxy.hostname and not tunnelled:
        connection.sock = socket.create_connection((proxy.hostname, proxy.port))
        target = url.geturl()
    else:
        connection.sock = tunnel()
    connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # As http.client does.
    if context:
        connection.sock = context.wrap_socket(connection.sock, server_hostname=url.hostname)
    connection.request("GET", target, headers=headers)
    reply = connection.getresponse()
    assert reply.status == 200, reply.read()
    return connection, reply


def converse() -> None:
    """Hears the server first, then answers, stops writing and hears the rest."""
    connection = tunnel()
    lines = connection.makefile()
    print(lines.readline(), end="")
    connection.sendall(b"x" * 1000000)
    connection.shutdown(socket.SHUT_WR)
    print(lines.read())


def repeat(count: int) -> None:
    print(sum(get(tunnelled=i % 2 == 0)[1].read() == b"hello\n" for i in range(count)))


def websocket() -> None:
    import websockets.client

    async def talk() -> None:
        tls = {"ssl": context, "server_hostname": url.hostname} if secure else {}
        async with websockets.client.connect(url.geturl(), sock=tunnel(), extra_headers=headers,
                                             **tls) as connection:
            print(await connection.recv())
            for message in ("text", os.urandom(300000)):
                await connection.send(message)
                print(await connection.recv() == message)
    asyncio.run(talk())


def throughput() -> None:
    """Prints megabytes a second."""
    _, reply = get(tunnelled=True)
    buffer, size, start = bytearray(1 << 20), reply.length, time.monotonic()
    while reply.readinto(buffer):
        pass
    assert reply.length == 0
    print(size / 1e6 / (time.monotonic() - start))


def first_byte(count: int) -> None:
    """Prints the median milliseconds from nothing, with any look-up, to the head of a reply."""
    def once() -> float:
        start = time.monotonic()
        connection, reply = get()
        taken = time.monotonic() - start
        reply.read()
        connection.close()
        return taken * 1000
    print(statistics.median(once() for _ in range(count)))


def delay() -> None:
    """Prints the median age, in milliseconds, of lines that each hold the time of their sending."""
    _, reply = get()
    print(statistics.median((time.time_ns() - int(line)) / 1e6 for line in reply))


def latency() -> None:
    """For each line of its input, prints the milliseconds of one more request on one connection."""
    connection, reply = get()
    reply.read()
    print("ready", flush=True)
    for _ in sys.stdin:
        start = time.monotonic()
        connection.request("GET", url.path, headers=headers)
        reply = connection.getresponse()
        assert reply.read() and reply.status == 200
        print((time.monotonic() - start) * 1000, flush=True)


def hold(count: int) -> None:
    held = []
    for _ in range(count):
        connection, reply = get()
        reply.read()
        held.append(connection)
    print("ready", flush=True)
    sys.stdin.read()


globals()[sys.argv[1]](*map(int, sys.argv[3:]))
