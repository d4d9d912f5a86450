"""usage: grpc_ends.py server ADDRESS CERTIFICATE KEY TOKEN_FILE, or grpc_ends.py client TARGET.

A gRPC server that wants a token, and a client that sends $KEY and prints what it gets as JSON.
"""

import concurrent.futures
import json
import os
import pathlib
import queue
import sys
from collections.abc import Iterator
from typing import Any

import grpc


def serve(address: str, certificate: str, key: str, token_file: str) -> None:
    wanted = "Bearer " + pathlib.Path(token_file).read_text().strip()

    def admit(context: Any) -> None:
        if dict(context.invocation_metadata()).get("authorization") != wanted:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "who?")
        context.set_trailing_metadata([("done", "yes")])

    def upper(request: bytes, context: Any) -> bytes:
        admit(context)
        return request.upper()

    def leak(request: bytes, context: Any) -> bytes:
        if request == b"gzip":
            context.set_compression(grpc.Compression.Gzip)
        context.send_initial_metadata([("early", wanted)])
        context.set_trailing_metadata([("late", wanted), ("late-bin", wanted.encode())])
        return b" " * 1000 + wanted.encode()

    def join(requests: Iterator[bytes], context: Any) -> bytes:
        admit(context)
        return b"+".join(requests)

    def split(request: bytes, context: Any) -> Iterator[bytes]:
        admit(context)
        yield from request.split()

    def chat(requests: Iterator[bytes], context: Any) -> Iterator[bytes]:
        admit(context)
        yield b"welcome"
        for request in requests:
            if request == b"bye":
                return
            yield request.upper()

    server = grpc.server(concurrent.futures.ThreadPoolExecutor(8))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("demo", {
        "Upper": grpc.unary_unary_rpc_method_handler(upper),
        "Leak": grpc.unary_unary_rpc_method_handler(leak),
        "Join": grpc.stream_unary_rpc_method_handler(join),
        "Split": grpc.unary_stream_rpc_method_handler(split),
        "Chat": grpc.stream_stream_rpc_method_handler(chat)})])
    pair = pathlib.Path(key).read_bytes(), pathlib.Path(certificate).read_bytes()
    server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
    server.start()
    print("ready", flush=True)
    server.wait_for_termination()


def call(target: str) -> dict[str, Any]:
    channel = grpc.secure_channel(target, grpc.ssl_channel_credentials())
    key = {"metadata": [("authorization", "Bearer " + os.environ["KEY"])]}
    upper = channel.unary_unary("/demo/Upper")
    reply, ending = upper.with_call(b"one", **key)
    got = {"unary": [reply, ending.trailing_metadata()],
           "large": upper(b"x" * (3 << 20), **key) == b"X" * (3 << 20),
           "join": channel.stream_unary("/demo/Join")(iter([b"a", b"b"]), **key),
           "split": list(channel.unary_stream("/demo/Split")(b"a b c", **key))}
    # Each waits for the other, with further calls beside them, and the server ends it.
    said: queue.Queue[bytes | None] = queue.Queue()
    chat = channel.stream_stream("/demo/Chat")(iter(said.get, None), **key)
    heard = [next(chat)]
    for word in (b"a", b"b"):
        said.put(word)
        heard += [next(chat), upper(word * 2, **key)]
    said.put(b"bye")
    got["chat"] = [heard + list(chat), chat.trailing_metadata()]
    said.put(None)
    for how in ("plain", "gzip"):
        reply, ending = channel.unary_unary("/demo/Leak").with_call(how.encode(), **key)
        got[how] = [reply.strip(), *(value for _, value in (*ending.initial_metadata(),
                                                            *ending.trailing_metadata()))]
    for name, failure in (("no key", upper.future(b"")),
                          ("no rule", channel.unary_unary("/other/Upper").future(b"", **key))):
        got[name] = [failure.code().name, failure.details()]
    return got


if sys.argv[1] == "server":
    serve(*sys.argv[2:])
else:
    print(json.dumps(call(sys.argv[2]), default=lambda data: data.decode("latin-1")))
