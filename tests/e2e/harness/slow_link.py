"""A slow link to a server on loopback."""

import contextlib
import socket
import threading
import time


class SlowLink:
    """Passes on about a megabyte a second each way, while `flowing` is set."""

    def __init__(self, cleanup, port):
        self.flowing = threading.Event()
        self.flowing.set()
        listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port = listener.getsockname()[1]
        cleanup.callback(listener.shutdown, socket.SHUT_RDWR)
        cleanup.callback(self.flowing.set)
        threading.Thread(target=self._accept, args=(listener, port), daemon=True).start()

    def _accept(self, listener, port):
        with contextlib.suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.socket()
                # Small buffers, so that the backlog stays with the sender.
                far.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
                far.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
                far.connect(("127.0.0.1", port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError), source, sink:
            while data := source.recv(16 << 10):
                self.flowing.wait()
                time.sleep(len(data) / 1e6)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
