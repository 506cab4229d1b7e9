"""The thread of a connection that renews its leases, frees what was dropped, and closes it."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from google.protobuf.message import Message

from sparsed import _cancellation, _retry, errors
from sparsed import _rpc as rpc
from sparsed._transport import Transport
from sparsed.v1 import data_pb2 as data
from sparsed.v1 import service_pb2 as service

_MAX_HANDLES_IN_A_CALL = 4096
# An upper bound on the bytes that a handle takes in a request.
_HANDLE_BYTES = 128
_SECONDS_BETWEEN_SWEEPS = 1.0
_CALL_SECONDS = 5.0
# The longest that closing a client waits for a server that does not answer.
_SECONDS_TO_STOP = 2.0

# A handle to drop, a call to make, or an event to set. None only wakes the thread.
_Task: TypeAlias = str | tuple[rpc.Method[Any], Message] | threading.Event | None


class Housekeeper:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        # SimpleQueue is the one kind of queue that a destructor may use.
        self._tasks: queue.SimpleQueue[_Task] = queue.SimpleQueue()
        self._stopping = False

    def start(self, sweep: Callable[[], None]) -> None:
        """The thread also calls `sweep` once a second."""
        self._thread = threading.Thread(None, self._run, "sparsed", [sweep], daemon=True)
        self._thread.start()

    def later(self, method: rpc.Method[Any], request: Message) -> None:
        if not self._transport.closed:
            self._tasks.put((method, request))

    def drop(self, info: data.ObjectInfo) -> None:
        if not info.name and not self._transport.closed:
            self._tasks.put(info.handle)

    def wait(self) -> None:
        """Until the tasks that are queued now are done."""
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
        """Ends the sessions and closes the channels."""
        for session in self._transport.open_sessions.copy():
            request = service.CloseSessionRequest(session=session)
            self._try_call(rpc.CLOSE_SESSION, request, _retry.IF_SERVER_IS_UP)
        self._transport.close_channels()

    def _run(self, sweep: Callable[[], None]) -> None:
        transport = self._transport
        room = transport.server.limits.message_bytes // _HANDLE_BYTES
        max_handles = max(1, min(_MAX_HANDLES_IN_A_CALL, room))
        next_renewal = time.monotonic() + transport.lease / 3
        next_sweep = time.monotonic() + _SECONDS_BETWEEN_SWEEPS
        while not self._stopping:
            if (now := time.monotonic()) >= next_renewal:
                next_renewal = now + transport.lease / 3
                for session in list(transport.open_sessions):
                    self._try_call(rpc.KEEP_ALIVE, service.KeepAliveRequest(session=session))
            if now >= next_sweep:
                next_sweep = now + _SECONDS_BETWEEN_SWEEPS
                sweep()
            idle_seconds = max(0.0, min(next_renewal, next_sweep) - time.monotonic())
            try:
                task = self._tasks.get(timeout=idle_seconds)
            except queue.Empty:
                continue
            # Handles that queued up during the last call are freed together by the next.
            handles = []
            while isinstance(task, str):
                handles.append(task)
                last = len(handles) == max_handles or self._tasks.empty()
                task = None if last else self._tasks.get()
            if handles:
                self._try_call(rpc.DROP_OBJECTS, service.DropObjectsRequest(handles=handles))
            if isinstance(task, threading.Event):
                task.set()
            elif task is not None:
                self._make_queued_call(*task)
        self.release()

    def _make_queued_call(self, method: rpc.Method[Any], request: Message) -> None:
        reply = self._try_call(method, request, _retry.IF_SERVER_IS_UP)
        if isinstance(request, service.CloseSessionRequest):
            self._transport.open_sessions.discard(request.session)
        elif isinstance(reply, service.FinishUploadResponse):  # Abandoned, but all of it arrived.
            self.drop(reply.object)

    def _try_call(
        self, method: rpc.Method[Any], request: Message, rule: _retry.Rule = _retry.REPEAT
    ) -> Any:
        """The reply, or None after a failure: the lease frees what that leaves behind."""
        # gRPC raises ValueError once a channel is closed.
        with contextlib.suppress(errors.SparsedError, ValueError):
            return self._transport.call(method, request, _CALL_SECONDS, rule=rule)
        return None
