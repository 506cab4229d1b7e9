"""The thread of a connection that renews its lease, frees what was dropped, and closes it."""

import collections
import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from google.protobuf.message import Message

from sparsed import _cancellation, _retry, errors
from sparsed import _rpc as rpc
from sparsed._transport import Transport
from sparsed.v1 import service_pb2 as service

_MAX_HANDLES_IN_A_CALL = 4096
# An upper bound on the bytes that a handle takes in a request.
_HANDLE_BYTES = 128
# A call to free each result would double the calls of a loop such as `x = A @ x`. So a dropped
# object waits this long for a batch to take its handle along.
_SECONDS_BEFORE_DROP = 0.05
_SECONDS_BETWEEN_SWEEPS = 1.0
_CALL_SECONDS = 5.0
# The longest that closing a client waits for a server that does not answer.
_SECONDS_TO_STOP = 2.0

# A call to make, or an event to set. None only wakes the thread.
_Task: TypeAlias = tuple[rpc.Method[Any], Message] | threading.Event | None


class Housekeeper:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        # SimpleQueue is the one kind of queue that a destructor may use.
        self._tasks: queue.SimpleQueue[_Task] = queue.SimpleQueue()
        self._dropped: collections.deque[str] = collections.deque()
        self._drop_at = math.inf
        self._stopping = False
        # The thread calls it once a second.
        self.sweep: Callable[[], None] = lambda: None

    def start(self) -> None:
        self._thread = threading.Thread(None, self._run, "sparsed", daemon=True)
        self._thread.start()

    def later(self, method: rpc.Method[Any], request: Message) -> None:
        if not self._transport.closed:
            self._tasks.put((method, request))

    def drop(self, handles: Iterable[str]) -> None:
        if self._transport.closed:
            return
        self._dropped.extend(handles)
        if self._drop_at == math.inf:
            self._drop_at = time.monotonic() + _SECONDS_BEFORE_DROP
            self._tasks.put(None)

    def take_dropped(self, share: int = 1) -> list[str]:
        """Handles for the caller to send, which fill at most one in `share` of a message."""
        handles: list[str] = []
        if self._dropped:
            room = self._transport.server.limits.message_bytes // _HANDLE_BYTES
            limit = max(1, min(_MAX_HANDLES_IN_A_CALL, room)) // share
            with contextlib.suppress(IndexError):  # Another thread has taken the rest.
                for _ in range(min(limit, len(self._dropped))):
                    handles.append(self._dropped.popleft())
        return handles

    def wait(self) -> None:
        """Until the tasks that are queued now are done, and the dropped objects freed."""
        done = threading.Event()
        self._tasks.put(done)
        while not done.wait(_cancellation.POLL_SECONDS) and self._thread.is_alive():
            _cancellation.check()

    def stop(self) -> None:
        """Has the thread call `release`, and waits a while for that.

        `release` can block for ever: closing a channel waits for its calls, and neither a deadline
        nor a cancellation ends a call whose bytes the server does not read.
        """
        self._stopping = True
        self._tasks.put(None)
        # The garbage collector may finalise the client on the housekeeper's own thread.
        if threading.current_thread() is not self._thread:
            self._thread.join(_SECONDS_TO_STOP)

    def release(self) -> None:
        """Ends the session and closes the channels."""
        if session := self._transport.current_session:
            request = service.CloseSessionRequest(session=session)
            self._try_call(rpc.CLOSE_SESSION, request, _retry.IF_SERVER_IS_UP)
        self._transport.close_channels()

    def _run(self) -> None:
        transport = self._transport
        next_renewal = time.monotonic() + transport.lease / 3
        next_sweep = time.monotonic() + _SECONDS_BETWEEN_SWEEPS
        while not self._stopping:
            if (now := time.monotonic()) >= next_renewal:
                next_renewal = now + transport.lease / 3
                if session := transport.current_session:
                    self._try_call(rpc.KEEP_ALIVE, service.KeepAliveRequest(session=session))
            if now >= next_sweep:
                next_sweep = now + _SECONDS_BETWEEN_SWEEPS
                self.sweep()
            if now >= self._drop_at:
                self._free_dropped()
            idle_seconds = max(0.0, min(next_renewal, next_sweep, self._drop_at) - time.monotonic())
            try:
                task = self._tasks.get(timeout=idle_seconds)
            except queue.Empty:
                continue
            if isinstance(task, threading.Event):
                self._free_dropped()
                task.set()
            elif task is not None:
                self._make_queued_call(*task)
        self.release()

    def _free_dropped(self) -> None:
        self._drop_at = math.inf
        while not self._stopping and (handles := self.take_dropped()):
            self._try_call(rpc.DROP_OBJECTS, service.DropObjectsRequest(handles=handles))

    def _make_queued_call(self, method: rpc.Method[Any], request: Message) -> None:
        reply = self._try_call(method, request, _retry.IF_SERVER_IS_UP)
        # An upload that was abandoned, but all of which arrived.
        if isinstance(reply, service.FinishUploadResponse) and not reply.object.name:
            self.drop([reply.object.handle])

    def _try_call(
        self, method: rpc.Method[Any], request: Message, rule: _retry.Rule = _retry.REPEAT
    ) -> Any:
        """The reply, or None after a failure: the lease frees what that leaves behind."""
        # gRPC raises ValueError once a channel is closed.
        with contextlib.suppress(errors.SparsedError, ValueError):
            return self._transport.call(method, request, _CALL_SECONDS, rule=rule)
        return None
