"""Either end of an HTTP/2 connection, frame by frame, and a server that speaks nothing else."""

import collections
import contextlib
import dataclasses
import http.client
import ssl

import h2.config
import h2.connection
import h2.events
import h2.exceptions

from harness.waiting import PATIENCE


@dataclasses.dataclass
class Message:
    """What has come on one stream. `reset` is an error code."""

    fields: list = None
    interim: list = dataclasses.field(default_factory=list)
    body: bytearray = dataclasses.field(default_factory=bytearray)
    trailers: list = None
    ended: bool = False
    reset: int = None

    def __getitem__(self, name):
        return dict(self.fields or ()).get(name)

    @property
    def over(self):
        return self.ended or self.reset is not None


class Peer:
    """It checks nothing that it sends. Streams in `stalled` get no more window."""

    def __init__(self, connection, client):
        assert connection.selected_alpn_protocol() == "h2"
        connection.settimeout(PATIENCE)
        self.socket = connection
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(
            client_side=client, header_encoding="latin-1", validate_outbound_headers=False,
            normalize_outbound_headers=False, normalize_inbound_headers=False))
        self.streams = collections.defaultdict(Message)
        self.stalled = set()
        self.goaway = None
        self._pongs = 0
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(1 << 30)
        self.flush()

    def flush(self):
        self.socket.sendall(self.h2.data_to_send())

    def read(self):
        """False once the connection has ended."""
        try:
            data = self.socket.recv(1 << 16)
        except ConnectionResetError:
            return False
        for event in self.h2.receive_data(data):
            self._note(event)
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            self.flush()
        return bool(data)

    def until(self, condition):
        while not condition():
            assert self.read(), "the connection has ended"

    def until_closed(self):
        while self.read():
            pass

    def whole(self, stream):
        self.until(lambda: self.streams[stream].over)
        return self.streams[stream]

    def ping(self):
        """Returns once the other end has read all that was sent."""
        before = self._pongs
        self.h2.ping(bytes(8))
        self.flush()
        self.until(lambda: self._pongs > before)

    def head(self, stream, fields, end=False):
        self.h2.send_headers(stream, fields, end_stream=end)
        self.flush()
        return stream

    def data(self, stream, data, end=False):
        for at in range(0, len(data), 1 << 14):
            piece = data[at:at + (1 << 14)]
            self.until(lambda: self.h2.local_flow_control_window(stream) >= len(piece))
            self.h2.send_data(stream, piece)
            self.flush()
        if end:
            self.h2.end_stream(stream)
            self.flush()

    def request(self, *fields, end=True, **pseudo):
        pseudo = {"method": "GET" if end else "POST", "scheme": "https", "authority": "api.test",
                  "path": "/", **pseudo}
        return self.head(self.h2.get_next_available_stream_id(), [
            *((f":{name}", value) for name, value in pseudo.items() if value), *fields], end)

    def _note(self, event):
        if isinstance(event, h2.events.ConnectionTerminated):
            self.goaway = event.error_code
        self._pongs += isinstance(event, h2.events.PingAckReceived)
        if not getattr(event, "stream_id", 0):
            return
        message = self.streams[event.stream_id]
        if isinstance(event, (h2.events.RequestReceived, h2.events.ResponseReceived)):
            message.fields = event.headers
        elif isinstance(event, h2.events.InformationalResponseReceived):
            message.interim.append(event.headers)
        elif isinstance(event, h2.events.TrailersReceived):
            message.trailers = event.headers
        elif isinstance(event, h2.events.StreamEnded):
            message.ended = True
        elif isinstance(event, h2.events.StreamReset):
            message.reset = event.error_code
        elif isinstance(event, h2.events.DataReceived):
            message.body += event.data
            if event.stream_id not in self.stalled:
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)


def serve(internet, name, port):
    """Makes the HTTP/1 server on the loopback's `port` an HTTP/2-only server at `name`."""
    context = internet.authority.context(name, "h2")

    def handle(connection):
        with context.wrap_socket(connection, server_side=True) as secure:
            if secure.selected_alpn_protocol() != "h2":
                return
            peer = Peer(secure, client=False)
            while peer.read():
                for stream in [stream for stream, one in peer.streams.items() if one.ended]:
                    _pass_on(peer, stream, port)
    return internet.tcp(name, handle)


def _pass_on(peer, stream, port):
    request = peer.streams.pop(stream)
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as backend:
        backend.request(request[":method"], request[":path"], bytes(request.body) or None,
                        {name: value for name, value in request.fields if name[0] != ":"})
        reply = backend.getresponse()
        peer.head(stream, [(":status", str(reply.status)), *(
            (name.lower(), value) for name, value in reply.getheaders()
            if name.lower() not in ("connection", "transfer-encoding"))])
        peer.data(stream, reply.read(), end=True)
