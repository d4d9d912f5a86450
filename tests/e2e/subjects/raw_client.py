"""usage: raw_client.py HOST:PORT JSON... Sends each text of a list, and prints the replies as JSON.

Each goes in TLS through a tunnel of its own, with $NAME replaced by that variable, and $LENGTH by
the size of its body.
"""

import contextlib
import http.client
import json
import os
import re
import socket
import ssl
import sys

context = ssl.create_default_context()


def exchange(text: str) -> dict[str, object]:
    text = re.sub(r"\$([A-Z_]+)", lambda found: os.environ.get(found[1], found[0]), text)
    head, _, body = text.partition("\r\n\r\n")
    with socket.create_connection(("127.0.0.1", 61080)) as tunnel:
        tunnel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        tunnel.sendall(f"CONNECT {sys.argv[1]} HTTP/1.1\r\n\r\n".encode())
        assert tunnel.recv(4096).startswith(b"HTTP/1.1 200")
        name = sys.argv[1].rpartition(":")[0].rstrip(".")
        with context.wrap_socket(tunnel, server_hostname=name) as secure:
            # The proxy may have refused it by its first bytes.
            with contextlib.suppress(OSError):
                secure.sendall((head.replace("$LENGTH", str(len(body))) + "\r\n\r\n"
                                + body).encode("latin-1"))
            reply = http.client.HTTPResponse(secure, method=text.split()[0])
            reply.begin()
            try:
                content = reply.fp.read() if reply.status == 101 else reply.read()
            except (http.client.IncompleteRead, OSError) as error:
                content = getattr(error, "partial", b"") + b"(cut short)"
    return {"status": reply.status, "headers": dict(reply.headers),
            "body": content.decode("latin-1")}


json.dump(list(map(exchange, json.loads("".join(sys.argv[2:])))), sys.stdout)
