"""The channels to one server, and the session that owns what a client leaves unnamed."""

import asyncio
import contextlib
import threading
import time
import weakref
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.message import Message

from sparsed import _cancellation, _fork, _housekeeping, _retry, errors
from sparsed._endpoint import Endpoint
from sparsed._bulk_free import Nursery
from sparsed._sending import Sending, request_ids, session_holder
from sparsed.v1 import data_pb2 as data
from sparsed.v1 import service_pb2 as service

DEFAULT_ADDRESS = "127.0.0.1:7770"
# One TCP connection moves bytes at the pace of one core, so a large transfer uses several.
CHANNELS = 4
# For calls that the server answers without computing.
_PATIENCE = 30.0
# The same, for a server that others can stand in for.
SIGN_OF_LIFE_SECONDS = 5.0
_CLOSED = "the client is closed: read results before closing it"
_INHERITED = "a client does not survive a fork: connect again in the child"
# Refusals that freeing what was dropped may lift.
NO_ROOM = (errors.OutOfMemoryError, errors.QuotaExceededError, errors.LimitReachedError)
_HEALTH_CHECK = "/grpc.health.v1.Health/Check"

Response = TypeVar("Response", bound=Message)


@dataclass(frozen=True, eq=False)
class Method(Generic[Response]):
    name: str
    response: type[Response]


BEGIN_UPLOAD = Method("BeginUpload", service.BeginUploadResponse)
CLOSE_SESSION = Method("CloseSession", service.CloseSessionResponse)
CREATE_REGION = Method("CreateRegion", service.CreateRegionResponse)
DELETE_OBJECT = Method("DeleteObject", service.DeleteObjectResponse)
DROP_OBJECTS = Method("DropObjects", service.DropObjectsResponse)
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


class Connection:
    """Thread-safe. A thread of its own renews the lease and frees what was dropped."""

    def __init__(
        self,
        endpoint: Endpoint,
        lease: int,
        timeout: float | None,
        retry_seconds: float | None,
        alone: bool = True,
    ) -> None:
        """Unless the server is `alone`, no call waits for it to come back."""
        self._alone = alone
        self.address = endpoint.address
        self._endpoint = endpoint
        self.retry_seconds = _retry.DEFAULT_SECONDS if retry_seconds is None else retry_seconds
        self.timeout = timeout
        self.closed = False
        self._why_closed = _CLOSED
        self.lease = lease
        # Set by a cluster, to order this client's writes of names against those of others.
        self.order: data.WriteOrder | None = None
        self._channels = [endpoint.new_channel() for _ in range(CHANNELS)]
        self._stubs: dict[tuple[Method[Any], int], Any] = {}
        self._futures: set[Any] = set()
        self._request_ids = request_ids()
        self.current_session = ""
        self.open_sessions: set[str] = set()
        self._opening = threading.Lock()
        self._housekeeper = _housekeeping.Housekeeper(self)
        self.nursery = Nursery(self)
        # By handle, the slots that own results which a request id can deliver again.
        self.repeatable: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        _fork.watch(self)
        # A wrong address is likelier than a server that is about to start.
        rule = _retry.IF_SERVER_IS_UP if retry_seconds is None else _retry.REPEAT
        patience = _PATIENCE + self.retry_seconds if alone else SIGN_OF_LIFE_SECONDS
        try:
            self.server = self.call(
                GET_SERVER_INFO, service.GetServerInfoRequest(), patience, rule=rule
            )
            # Whether the token may make no objects.
            self.read_only = self.server.role == service.ROLE_READ
            self.session(patience)
        except BaseException:
            self.release()
            raise
        self._housekeeper.thread.start()

    def call(
        self,
        method: Method[Response],
        request: Message,
        timeout: float | None = None,
        channel: int = 0,
        rule: _retry.Rule = _retry.REPEAT,
    ) -> Response:
        """Retries as far as `rule` allows, all within the timeout."""
        sending = self._sending(request, timeout, rule)
        while True:
            stub = self._stub(method, channel)
            try:
                reply = self._reply(
                    stub,
                    sending.payload,
                    timeout=sending.time_left(),
                    metadata=sending.metadata or None,
                )
                return method.response.FromString(reply)
            except grpc.RpcError as error:
                then = sending.plan(self._failure(error, request))
            if then.new_session:
                sending.change_session(self.session(sending.time_left()))
            elif then.reconnect:
                with contextlib.suppress(grpc.RpcError):
                    self._reply(self._prober(channel), b"", timeout=then.pause, wait_for_ready=True)
            else:
                time.sleep(then.pause)

    async def call_async(
        self,
        method: Method[Response],
        request: Message,
        timeout: float | None = None,
        rule: _retry.Rule = _retry.REPEAT,
    ) -> Response:
        """The same, holding no thread while it waits. Cancelling it cancels the server's work."""
        sending = self._sending(request, timeout, rule)
        while True:
            stub = self._stub(method, 0)
            try:
                reply = await self._reply_async(
                    stub,
                    sending.payload,
                    timeout=sending.time_left(),
                    metadata=sending.metadata or None,
                )
                return method.response.FromString(reply)
            except grpc.RpcError as error:
                then = sending.plan(self._failure(error, request))
            if then.new_session:
                session = await _cancellation.in_thread(self.session, sending.time_left())
                sending.change_session(session)
            elif then.reconnect:
                with contextlib.suppress(grpc.RpcError):
                    await self._reply_async(
                        self._prober(0), b"", timeout=then.pause, wait_for_ready=True
                    )
            else:
                await asyncio.sleep(then.pause)

    def call_once(self, method: Method[Response], request: Message) -> Response:
        """For a call that must not arrive twice."""
        # A connection that broke while idle shows only when it is used.
        self.call(GET_SERVER_INFO, service.GetServerInfoRequest())
        return self.call(method, request, rule=_retry.ONCE)

    def session(self, timeout: float | None = None) -> str:
        """Opens a new one after the server has lost the last."""
        if known := self.current_session:
            return known
        with self._opening:
            if not self.current_session:
                self.current_session = self.open_session(timeout)
            return self.current_session

    def has_lost(self, session: str) -> bool:
        """Whether the server has restarted or the lease has run out, which frees all it owned."""
        try:
            self.call(KEEP_ALIVE, service.KeepAliveRequest(session=session))
        except errors.SessionNotFoundError:
            return True
        return False

    def open_session(self, timeout: float | None = None) -> str:
        request = service.OpenSessionRequest(lease_seconds=self.lease)
        if timeout is None:
            timeout = self.timeout or _PATIENCE + self.retry_seconds
        opened = self.call(OPEN_SESSION, request, timeout)
        self.lease = opened.lease_seconds
        self.open_sessions.add(opened.session)
        return opened.session

    def close_session_later(self, session: str) -> None:
        self.later(CLOSE_SESSION, service.CloseSessionRequest(session=session))

    def later(self, method: Method[Any], request: Message) -> None:
        """Makes the call from another thread, and ignores its outcome. Safe in a destructor."""
        if not self.closed:
            self._housekeeper.chores.put((method, request))

    def drop(self, info: data.ObjectInfo) -> None:
        """Frees an object later, unless it has a name by then."""
        if not info.name and not self.closed:
            self._housekeeper.chores.put(info.handle)

    def settle(self) -> None:
        """Waits until all that was dropped so far is freed."""
        self._check_open()
        self.nursery.sweep(everything=True)
        self._housekeeper.wait()

    def close(self) -> None:
        if not self.closed:
            try:
                self._housekeeper.stop()
            finally:
                self.closed = True

    def release(self) -> None:
        """Ends the sessions and closes the channels."""
        for session in self.open_sessions.copy():
            self._housekeeper.tell(CLOSE_SESSION, service.CloseSessionRequest(session=session))
        self.closed = True
        for channel in self._channels:
            channel.close()

    def disown(self) -> None:
        """Closes a forked child's copy, and leaves the sessions and sockets to the parent."""
        if not self.closed:
            self.closed, self._why_closed = True, _INHERITED
        # The threads that may have held these locks are gone.
        self._opening, self.nursery = threading.Lock(), Nursery(self)
        self.current_session = ""
        # The destructor of a future cancels its call.
        _fork.leak([*self._channels, *self._futures])

    def _check_open(self) -> None:
        if self.closed:
            raise errors.UnavailableError(self._why_closed)

    def _reply(self, stub: Any, payload: bytes, **options: Any) -> Any:
        """A plain call is the faster kind, but only Ctrl-C on the main thread can end it."""
        if (cancellation := _cancellation.current.get()) is None:
            return stub(payload, **options)
        cancellation.check()
        self._futures.add(call := stub.future(payload, **options))
        try:
            return cancellation.result_of(call)
        finally:
            self._futures.discard(call)
            del call  # A failed call is its own exception, whose traceback leads here.

    async def _reply_async(self, stub: Any, payload: bytes, **options: Any) -> Any:
        loop = asyncio.get_running_loop()
        done = asyncio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(done.set)

        self._futures.add(call := stub.future(payload, **options))
        try:
            call.add_done_callback(wake)
            await done.wait()
            return call.result()
        finally:
            self._futures.discard(call)
            if self._why_closed is not _INHERITED:
                call.cancel()

    def _stub(self, method: Method[Any], channel: int) -> Any:
        self._check_open()
        if (stub := self._stubs.get((method, channel))) is None:
            stub = self._channels[channel].unary_unary(f"/sparsed.v1.SparseService/{method.name}")
            self._stubs[method, channel] = stub
        return stub

    def _prober(self, channel: int) -> Any:
        """To wait with: gRPC makes progress on a new connection only while a call waits for it."""
        self._check_open()
        return self._channels[channel].unary_unary(_HEALTH_CHECK)

    def _sending(self, request: Message, timeout: float | None, rule: _retry.Rule) -> Sending:
        patience = self.retry_seconds
        if rule.needs_id:  # An id protects only for as long as the server remembers it.
            patience = min(patience, self.server.limits.replay_seconds)
        if not self._alone:
            rule = rule._replace(awaits_server=False)
        timeout = self.timeout if timeout is None else timeout
        return Sending(self._endpoint, request, rule, patience, timeout, self._request_ids)

    def _failure(self, error: grpc.RpcError, request: Message) -> errors.SparsedError:
        failure = self._endpoint.explain(error)
        if isinstance(failure, errors.SessionNotFoundError):
            self.nursery.sweep(everything=True)
            used = getattr(session_holder(request), "session", "")
            self.open_sessions.discard(used)
            if used == self.current_session:
                self.current_session = ""
        return failure
