"""usage: relay.py LISTEN UPSTREAM. Copies bytes and descriptors between two Unix sockets."""

import contextlib
import os
import socket
import sys
import threading


def copy(source, sink):
    with contextlib.suppress(OSError):
        while True:
            data, fds, _, _ = socket.recv_fds(source, 1 << 16, 64)
            if not data:
                break
            sent = socket.send_fds(sink, [data], fds) if fds else 0
            for fd in fds:
                os.close(fd)
            if sent < len(data):
                sink.sendall(data[sent:])
    with contextlib.suppress(OSError):
        source.shutdown(socket.SHUT_RD)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


listener = socket.create_server(sys.argv[1], family=socket.AF_UNIX, backlog=128)
print("ready", flush=True)
while True:
    near, _ = listener.accept()
    far = socket.socket(socket.AF_UNIX)
    far.connect(sys.argv[2])
    threading.Thread(target=copy, args=(near, far)).start()
    threading.Thread(target=copy, args=(far, near)).start()
