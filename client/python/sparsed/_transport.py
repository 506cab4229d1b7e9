"""Calls to one server: the channels, the retry loops, and the session that requests name."""

import asyncio
import contextlib
import threading
import time
from typing import Any

import grpc
from google.protobuf.message import Message

from sparsed import _cancellation, _fork, _retry, errors
from sparsed import _rpc as rpc
from sparsed._attempts import Attempts, request_ids, session_holder
from sparsed._endpoint import Endpoint
from sparsed.v1 import service_pb2 as service

_CLOSED = "the client is closed: read results before closing it"
_INHERITED = "a client does not survive a fork: connect again in the child"
_HEALTH_CHECK = "/grpc.health.v1.Health/Check"
# Any other status of a health check came from the server, and so shows that the channel works.
_NO_REPLY = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)


class Transport:
    """Thread-safe.

    gRPC gives one status to a call that found no connection and to one whose connection broke,
    but only the second can have taken effect. To tell them apart, a request is sent only on a
    channel that is known to be connected. Any other channel must first pass a health check.
    """

    # Set by the first call.
    server: service.GetServerInfoResponse

    def __init__(
        self,
        endpoint: Endpoint,
        lease: int,
        timeout: float | None,
        retry_seconds: float | None,
        awaits_server: bool,
    ) -> None:
        """Without `awaits_server`, a call fails at once if the server is down."""
        self.address = endpoint.address
        self.lease = lease
        self.timeout = timeout
        self.retry_seconds = _retry.DEFAULT_SECONDS if retry_seconds is None else retry_seconds
        self.closed = False
        self.current_session = ""
        self._endpoint = endpoint
        self._awaits_server = awaits_server
        self._why_closed = _CLOSED
        self._channels = [endpoint.new_channel() for _ in range(rpc.CHANNELS)]
        # The channels that have passed a health check, and failed no call since.
        self._connected: set[int] = set()
        self._stubs: dict[tuple[rpc.Method[Any], int], Any] = {}
        self._futures: set[Any] = set()
        self._request_ids = request_ids()
        self._opening = threading.Lock()

    def call(
        self,
        method: rpc.Method[rpc.Response],
        request: Message,
        timeout: float | None = None,
        channel: int = 0,
        rule: _retry.Rule = _retry.REPEAT,
    ) -> rpc.Response:
        """Retries as far as `rule` allows, all within the timeout."""
        attempts = self._attempts(request, timeout, rule)
        while True:
            stub, sent = self._stub(method, channel), False
            try:
                if channel not in self._connected:
                    self._connect(channel, timeout=attempts.time_left())
                sent = True
                reply = self._reply(
                    stub,
                    attempts.payload,
                    timeout=attempts.time_left(),
                    metadata=attempts.metadata or None,
                )
                return method.response.FromString(reply)
            except grpc.RpcError as error:
                then = attempts.plan(self._failure(error, request, channel, sent), sent)
            if then.new_session:
                attempts.change_session(self.session(attempts.time_left()))
            elif then.reconnect:
                # gRPC makes progress on a new connection only while a call waits for it.
                with contextlib.suppress(grpc.RpcError):
                    self._connect(channel, timeout=then.pause, wait_for_ready=True)
            else:
                time.sleep(then.pause)

    async def call_async(
        self,
        method: rpc.Method[rpc.Response],
        request: Message,
        timeout: float | None = None,
        rule: _retry.Rule = _retry.REPEAT,
    ) -> rpc.Response:
        """The same, holding no thread while it waits. Cancelling it cancels the server's work."""
        attempts = self._attempts(request, timeout, rule)
        while True:
            stub, sent = self._stub(method, 0), False
            try:
                if 0 not in self._connected:
                    await self._connect_async(0, timeout=attempts.time_left())
                sent = True
                reply = await self._reply_async(
                    stub,
                    attempts.payload,
                    timeout=attempts.time_left(),
                    metadata=attempts.metadata or None,
                )
                return method.response.FromString(reply)
            except grpc.RpcError as error:
                then = attempts.plan(self._failure(error, request, 0, sent), sent)
            if then.new_session:
                session = await _cancellation.in_thread(self.session, attempts.time_left())
                attempts.change_session(session)
            elif then.reconnect:
                with contextlib.suppress(grpc.RpcError):
                    await self._connect_async(0, timeout=then.pause, wait_for_ready=True)
            else:
                await asyncio.sleep(then.pause)

    def call_once(self, method: rpc.Method[rpc.Response], request: Message) -> rpc.Response:
        """For a call that must not arrive twice."""
        # A connection that broke while idle shows only when it is used.
        self.call(rpc.GET_SERVER_INFO, service.GetServerInfoRequest())
        return self.call(method, request, rule=_retry.ONCE)

    def session(self, timeout: float | None = None) -> str:
        """The client's own session. Opens a new one if the server has lost the last."""
        if known := self.current_session:
            return known
        with self._opening:
            if not self.current_session:
                self.current_session = self._open_session(timeout)
            return self.current_session

    def has_lost(self, session: str) -> bool:
        """Whether the server has restarted or the lease has run out, which frees all it owned."""
        try:
            self.call(rpc.KEEP_ALIVE, service.KeepAliveRequest(session=session))
        except errors.SessionNotFoundError:
            return True
        return False

    def _open_session(self, timeout: float | None = None) -> str:
        request = service.OpenSessionRequest(lease_seconds=self.lease)
        if timeout is None:
            timeout = self.timeout or rpc.METADATA_SECONDS + self.retry_seconds
        opened = self.call(rpc.OPEN_SESSION, request, timeout)
        self.lease = opened.lease_seconds
        return opened.session

    def close_channels(self) -> None:
        """Waits for the calls that are under way."""
        self.closed = True
        for channel in self._channels:
            channel.close()

    def disown(self) -> None:
        """Closes a forked child's copy, and leaves the sessions and sockets to the parent."""
        if not self.closed:
            self.closed, self._why_closed = True, _INHERITED
        self._opening = threading.Lock()  # The thread that may have held the old one is gone.
        self.current_session = ""
        # The destructor of a future cancels its call.
        _fork.leak([*self._channels, *self._futures])

    def check_open(self) -> None:
        if self.closed:
            raise errors.UnavailableError(self._why_closed)

    def _connect(self, channel: int, **options: Any) -> None:
        try:
            self._reply(self._health_stub(channel), b"", **options)
        except grpc.RpcError as error:
            if error.code() in _NO_REPLY:
                raise
        self._connected.add(channel)

    async def _connect_async(self, channel: int, **options: Any) -> None:
        try:
            await self._reply_async(self._health_stub(channel), b"", **options)
        except grpc.RpcError as error:
            if error.code() in _NO_REPLY:
                raise
        self._connected.add(channel)

    def _reply(self, stub: Any, payload: bytes, **options: Any) -> Any:
        """A blocking call is faster than a future, but only Ctrl-C on the main thread ends it."""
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

    def _stub(self, method: rpc.Method[Any], channel: int) -> Any:
        self.check_open()
        if (stub := self._stubs.get((method, channel))) is None:
            stub = self._channels[channel].unary_unary(f"/sparsed.v1.SparseService/{method.name}")
            self._stubs[method, channel] = stub
        return stub

    def _health_stub(self, channel: int) -> Any:
        self.check_open()
        return self._channels[channel].unary_unary(_HEALTH_CHECK)

    def _attempts(self, request: Message, timeout: float | None, rule: _retry.Rule) -> Attempts:
        retry_seconds = self.retry_seconds
        if rule.needs_id:  # An id protects only for as long as the server remembers it.
            retry_seconds = min(retry_seconds, self.server.limits.replay_seconds)
        if not self._awaits_server:
            rule = rule._replace(awaits_server=False)
        timeout = self.timeout if timeout is None else timeout
        return Attempts(self._endpoint, request, rule, retry_seconds, timeout, self._request_ids)

    def _failure(
        self, error: grpc.RpcError, request: Message, channel: int, sent: bool
    ) -> errors.SparsedError:
        failure = self._endpoint.explain(error, connecting=not sent)
        if isinstance(failure, errors.CancelledError) and not (failure.from_server or self.closed):
            # gRPC itself cancels the calls that reach a server in its last moments.
            failure = errors.UnavailableError(
                f"cannot reach sparsed at {self.address}: the server is stopping"
            )
        if isinstance(failure, errors.UnavailableError):
            self._connected.discard(channel)
        session = getattr(session_holder(request), "session", "")
        if isinstance(failure, errors.SessionNotFoundError) and session == self.current_session:
            self.current_session = ""
        return failure
