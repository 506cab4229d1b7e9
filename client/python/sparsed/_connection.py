"""The channels to one server, and the session that owns what a client leaves unnamed."""

import asyncio
import contextlib
import os
import queue
import re
import threading
import time
import urllib.parse
import weakref
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.message import Message

from sparsed import errors
from sparsed._nursery import Nursery
from sparsed.v1 import data_pb2 as data
from sparsed.v1 import service_pb2 as service

DEFAULT_ADDRESS = "127.0.0.1:7770"
# One TCP connection moves bytes at the pace of one core, so a large transfer uses several.
CHANNELS = 4
# For calls that the server answers without computing.
_PATIENCE = 30.0
# Callers wait once this many objects are still to be freed.
_MOST_GARBAGE = 1024
_SECONDS_BETWEEN_SWEEPS = 1.0
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # The server bounds its replies.
    ("grpc.use_local_subchannel_pool", 1),  # Otherwise the channels share one connection.
    ("grpc.enable_http_proxy", 0),  # A proxy for the web cannot reach this host or cluster.
    ("grpc.keepalive_time_ms", 60_000),  # Pings end a call to a host that has vanished.
    ("grpc.http2.max_pings_without_data", 0),
]

Response = TypeVar("Response", bound=Message)


@dataclass(frozen=True, eq=False)
class Method(Generic[Response]):
    name: str
    response: type[Response]


BEGIN_UPLOAD = Method("BeginUpload", service.BeginUploadResponse)
CLOSE_SESSION = Method("CloseSession", service.CloseSessionResponse)
CREATE_REGION = Method("CreateRegion", service.CreateRegionResponse)
DELETE_OBJECT = Method("DeleteObject", service.DeleteObjectResponse)
EXECUTE = Method("Execute", service.ExecuteResponse)
FINISH_UPLOAD = Method("FinishUpload", service.FinishUploadResponse)
GET_OBJECT = Method("GetObject", service.GetObjectResponse)
GET_SERVER_INFO = Method("GetServerInfo", service.GetServerInfoResponse)
KEEP_ALIVE = Method("KeepAlive", service.KeepAliveResponse)
LIST_OBJECTS = Method("ListObjects", service.ListObjectsResponse)
OPEN_SESSION = Method("OpenSession", service.OpenSessionResponse)
PREPARE = Method("Prepare", service.PrepareResponse)
READ_CHUNK = Method("ReadChunk", service.ReadChunkResponse)
RELEASE_PREPARED = Method("ReleasePrepared", service.ReleasePreparedResponse)
RELEASE_REGION = Method("ReleaseRegion", service.ReleaseRegionResponse)
UPDATE_OBJECT = Method("UpdateObject", service.UpdateObjectResponse)
WRITE_CHUNK = Method("WriteChunk", service.WriteChunkResponse)


def _target(address: str) -> str:
    if path := re.fullmatch(r"unix:(?://(?=/))?([^,]+)", address):
        return "unix:" + urllib.parse.quote(os.fsencode(path[1]))
    # gRPC would take port 443 for one that is missing, and wrap one that is too large.
    if (port := re.fullmatch(r".+:(\d+)", address, re.ASCII)) and int(port[1]) < 2**16:
        return address
    raise ValueError(f"{address!r} is neither host:port nor unix:PATH without a comma")


class Connection:
    """Thread-safe. A thread of its own renews the lease and frees what was dropped."""

    def __init__(self, address: str, lease: int, timeout: float | None) -> None:
        self.address = address
        self.timeout = timeout
        self.closed = False
        self._lease = lease
        self._process = os.getpid()
        self._channels = [
            grpc.insecure_channel(_target(address), _OPTIONS) for _ in range(CHANNELS)
        ]
        self._stubs: dict[tuple[Method[Any], int], Any] = {}
        self.current_session = ""
        self._open_sessions: set[str] = set()
        self._opening = threading.Lock()
        # The one kind of queue that a destructor may use.
        self._chores: queue.SimpleQueue[tuple[Method[Any], Message] | threading.Event | None]
        self._chores = queue.SimpleQueue()
        self.nursery = Nursery(self)
        # By handle, the slots that own results which a request id can deliver again.
        self.repeatable: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        try:
            self.server = self.call(GET_SERVER_INFO, service.GetServerInfoRequest(), _PATIENCE)
            self.session()
        except BaseException:
            self.close()
            raise
        self._keeper = threading.Thread(target=self._keep_house, name="sparsed", daemon=True)
        self._keeper.start()

    def call(
        self,
        method: Method[Response],
        request: Message,
        timeout: float | None = None,
        channel: int = 0,
    ) -> Response:
        stub = self._stub(method, channel)
        try:
            reply = stub(request.SerializeToString(), self.timeout if timeout is None else timeout)
        except grpc.RpcError as error:
            raise self._failure(error, request) from None
        return method.response.FromString(reply)

    async def call_async(
        self, method: Method[Response], request: Message, timeout: float | None = None
    ) -> Response:
        """Holds no thread while it waits. Cancelling it cancels the work on the server."""
        loop = asyncio.get_running_loop()
        done = asyncio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(done.set)

        timeout = self.timeout if timeout is None else timeout
        call = self._stub(method, 0).future(request.SerializeToString(), timeout)
        call.add_done_callback(wake)
        try:
            await done.wait()
            return method.response.FromString(call.result())
        except grpc.RpcError as error:
            raise self._failure(error, request) from None
        finally:
            call.cancel()

    def session(self) -> str:
        """Opens a new one after the server has lost the last."""
        if known := self.current_session:
            return known
        with self._opening:
            if not self.current_session:
                self.current_session = self.open_session()
            return self.current_session

    def open_session(self) -> str:
        request = service.OpenSessionRequest(lease_seconds=self._lease)
        opened = self.call(OPEN_SESSION, request, _PATIENCE)
        self._lease = opened.lease_seconds
        self._open_sessions.add(opened.session)
        return opened.session

    def close_session_later(self, session: str) -> None:
        self.later(CLOSE_SESSION, service.CloseSessionRequest(session=session))

    def later(self, method: Method[Any], request: Message) -> None:
        """Makes the call from another thread, and ignores its outcome. Safe in a destructor."""
        if not self.closed:
            self._chores.put((method, request))

    def drop(self, info: data.ObjectInfo) -> None:
        """Frees an object later, unless it has a name by then."""
        if not info.name:
            request = service.DeleteObjectRequest(unless_named=True)
            request.object.handle = info.handle
            self.later(DELETE_OBJECT, request)

    def settle(self) -> None:
        """Waits until all that was dropped so far is freed."""
        self._check_open()
        self.nursery.sweep(everything=True)
        done = threading.Event()
        self._chores.put(done)
        while not done.wait(0.1) and self._keeper.is_alive():
            pass

    @property
    def behind(self) -> bool:
        """Whether objects are being dropped faster than they are freed."""
        return self._chores.qsize() > _MOST_GARBAGE

    def close(self) -> None:
        if self.closed or os.getpid() != self._process:  # A forked child owns none of this.
            return
        for session in list(self._open_sessions):
            self._tell(CLOSE_SESSION, service.CloseSessionRequest(session=session))
        self.closed = True
        self._chores.put(None)
        for channel in self._channels:
            channel.close()

    def _check_open(self) -> None:
        if self.closed:
            raise errors.UnavailableError("the client is closed: read results before closing it")
        if os.getpid() != self._process:
            raise errors.UnavailableError("a client does not survive a fork: connect again")

    def _stub(self, method: Method[Any], channel: int) -> Any:
        self._check_open()
        if (stub := self._stubs.get((method, channel))) is None:
            stub = self._channels[channel].unary_unary(f"/sparsed.v1.SparseService/{method.name}")
            self._stubs[method, channel] = stub
        return stub

    def _failure(self, error: grpc.RpcError, request: Message) -> errors.SparsedError:
        failure = errors.from_grpc(error, self.address)
        if isinstance(failure, errors.SessionNotFoundError):
            self.nursery.sweep(everything=True)
            used = getattr(getattr(request, "header", request), "session", "")
            self._open_sessions.discard(used)
            if used == self.current_session:
                self.current_session = ""
        return failure

    def _tell(self, method: Method[Any], request: Message) -> None:
        # The lease frees what this misses. gRPC raises ValueError once a channel is closed.
        with contextlib.suppress(errors.SparsedError, ValueError):
            self.call(method, request, timeout=5)

    def _keep_house(self) -> None:
        renewal = time.monotonic() + self._lease / 3
        sweep = time.monotonic() + _SECONDS_BETWEEN_SWEEPS
        while not self.closed:
            if (now := time.monotonic()) >= renewal:
                renewal = now + self._lease / 3
                for session in list(self._open_sessions):
                    self._tell(KEEP_ALIVE, service.KeepAliveRequest(session=session))
            if now >= sweep:
                sweep = now + _SECONDS_BETWEEN_SWEEPS
                self.nursery.sweep()
            try:
                chore = self._chores.get(timeout=max(0.0, min(renewal, sweep) - time.monotonic()))
            except queue.Empty:
                continue
            if isinstance(chore, threading.Event):
                chore.set()
            elif chore is not None:
                self._tell(*chore)
                if isinstance(chore[1], service.CloseSessionRequest):
                    self._open_sessions.discard(chore[1].session)
