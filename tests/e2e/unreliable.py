"""A connection that breaks, and a server that refuses, when a test says so."""

import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from sparsed.v1 import service_pb2

HEADERS, END_STREAM = 1, 1


class Proxy:
    """Passes plaintext gRPC on to a server on loopback."""

    def __init__(self, address):
        self._port = int(address.rpartition(":")[2])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.drops = 0
        self._traps = []
        self._lock = threading.Lock()
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def drop(self, what, marker):
        """Breaks the connection of the next request that holds these bytes.

        That is before its "request" arrives, before its "reply" does, or once `what()` returns.
        """
        self._traps.append((marker, what))

    def cut(self):
        hang_up(*self._sockets)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        hang_up(self._listener, *self._sockets)
        for each in (self._listener, *self._sockets):
            each.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._port))
                self._sockets += [client, server]
                doomed = threading.Event()
                for end, pump in ((server, self._up), (client, self._down)):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    ends = pump, client, server, doomed
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    @staticmethod
    def _pump(pump, client, server, doomed):
        with contextlib.suppress(OSError):
            pump(client, server, doomed)
        hang_up(client, server)

    def _spring(self, data):
        with self._lock:
            if not self._traps or self._traps[0][0] not in data:
                return None
            self.drops += 1
            return self._traps.pop(0)[1]

    def _up(self, client, server, doomed):
        while data := client.recv(1 << 20):
            what = self._spring(data)
            if what == "request":
                return
            if what == "reply":
                doomed.set()
            server.sendall(data)
            if callable(what):
                what()
                return

    @staticmethod
    def _down(client, server, doomed):
        with server.makefile("rb") as frames:
            while len(head := frames.read(9)) == 9:
                body = frames.read(int.from_bytes(head[:3]))
                if doomed.is_set() and head[3] == HEADERS and head[4] & END_STREAM:
                    return
                client.sendall(head + body)


def hang_up(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


class Refuser(grpc.GenericRpcHandler):
    """Fails each Execute with the next of `reasons`, and is NOT_SERVING."""

    CODES = {
        "QUEUE_FULL": grpc.StatusCode.RESOURCE_EXHAUSTED,
        "SHUTTING_DOWN": grpc.StatusCode.UNAVAILABLE,
        "DEVICE_LOST": grpc.StatusCode.UNAVAILABLE,
        "INTERNAL": grpc.StatusCode.INTERNAL,
    }
    REPLIES = {
        "GetServerInfo": service_pb2.GetServerInfoResponse(
            limits={"message_bytes": 1 << 20, "replay_seconds": 600}
        ).SerializeToString(),
        "OpenSession": service_pb2.OpenSessionResponse(
            session="s", lease_seconds=30
        ).SerializeToString(),
        "Check": b"\x08\x02",
    }

    def __init__(self, reasons):
        self._reasons = iter(reasons)
        self.batches = []
        self._server = grpc.server(ThreadPoolExecutor(2), [self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def service(self, details):
        method = details.method.rpartition("/")[2]

        def answer(request, context):
            if method != "Execute":
                return self.REPLIES.get(method, b"")
            self.batches.append(service_pb2.ExecuteRequest.FromString(request))
            reason = next(self._reasons)
            context.set_trailing_metadata([("sparsed-error-reason", f"ERROR_REASON_{reason}")])
            context.abort(self.CODES[reason], reason)

        return grpc.unary_unary_rpc_method_handler(answer)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()
