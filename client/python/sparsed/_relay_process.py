"""The program that makes the gRPC calls of a forked child. `_fork` says why.

It reads (verb, number, ...) from its standard input, a socket, and answers each call there with
(number, reply). It starts quickly since it imports nothing of sparsed, and ends with its input.
"""

import contextlib
import os
import queue
import threading
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, TypeAlias

import grpc

# In PEM: the trusted certificates, the client's key, and the client's certificate.
TlsFiles: TypeAlias = tuple[bytes | None, bytes | None, bytes | None]
# The target, gRPC's options, and None for no TLS.
ChannelSettings: TypeAlias = tuple[str, list[tuple[str, int | str]], TlsFiles | None]
# The reply's bytes, or the name of a status code with the details and the trailing metadata.
Reply: TypeAlias = bytes | tuple[str, str, list[tuple[str, str | bytes]]]


def direct_channel(settings: ChannelSettings) -> grpc.Channel:
    target, options, tls = settings
    if tls is None:
        return grpc.insecure_channel(target, options)
    return grpc.secure_channel(target, grpc.ssl_channel_credentials(*tls), options)


def send_all(messages: queue.SimpleQueue[Any], peer: Connection) -> None:
    """Until a None. On a thread of its own, no signal can cut a message short."""
    with contextlib.suppress(OSError):
        while (message := messages.get()) is not None:
            peer.send(message)


def _reply(call: Any) -> Reply:
    if call.code() == grpc.StatusCode.OK:
        return bytes(call.result())
    trailers = [(key, value) for key, value in call.trailing_metadata() or ()]
    return call.code().name, call.details(), trailers


def _serve(peer: Connection) -> None:
    channels: dict[int, grpc.Channel] = {}
    calls: dict[int, Any] = {}
    replies: queue.SimpleQueue[tuple[int, Reply]] = queue.SimpleQueue()
    threading.Thread(target=send_all, args=(replies, peer), daemon=True).start()

    def answer(number: int, call: Any) -> None:
        del calls[number]
        replies.put((number, _reply(call)))

    while True:
        match peer.recv():
            case "open", number, settings:
                channels[number] = direct_channel(settings)
            case "close", number if number in channels:
                channels.pop(number).close()
            case "call", number, channel, *_ if channel not in channels:
                replies.put((number, ("CANCELLED", "the channel is closed", [])))
            case "call", number, channel, path, payload, options:
                stub: Any = channels[channel].unary_unary(path)
                call = calls[number] = stub.future(payload, **options)
                call.add_done_callback(partial(answer, number))
            case "cancel", number if (running := calls.get(number)) is not None:
                running.cancel()


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(Connection(0))
    os._exit(0)
