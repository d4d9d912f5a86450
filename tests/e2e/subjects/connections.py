"""usage: connections.py SOCKET churn | channels COUNT | silent COUNT

churn: opens and drops connections until SIGTERM, then prints how many.
channels, silent: makes that many connections, holds those that are not refused, and prints how many
the broker opened as channels.
"""

import contextlib
import itertools
import resource
import signal
import socket
import sys

PREAMBLE = b"SPAWND-FD/1\n"
HTTP2 = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
OPENED = b"\x0a"  # The tag of ChannelMessage.opened.


def connect():
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(sys.argv[1])
    return connection


def churn():
    stop = []
    signal.signal(signal.SIGTERM, lambda *_: stop.append(True))
    print("ready", flush=True)
    made = 0
    for first_bytes in itertools.cycle((HTTP2, PREAMBLE, HTTP2, b"", PREAMBLE[:5])):
        if stop:
            return print(made)
        with contextlib.suppress(OSError), connect() as connection:
            made += 1
            connection.sendall(first_bytes)


def opens_as_channel(connection):
    with contextlib.suppress(ConnectionError):
        connection.sendall(PREAMBLE)
        return connection.recv(5, socket.MSG_WAITALL)[4:] == OPENED
    return False


def hold(count, speak):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    held, opened = [], 0
    for _ in range(count):
        held.append(connect())
        if speak and opens_as_channel(held[-1]):
            opened += 1
        elif speak:
            held.pop().close()
    print(opened, "opened", flush=True)
    signal.pause()


if sys.argv[2] == "churn":
    churn()
else:
    hold(int(sys.argv[3]), sys.argv[2] == "channels")
