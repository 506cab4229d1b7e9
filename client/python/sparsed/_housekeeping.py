"""The thread of a connection that renews its leases, frees what was dropped, and closes it."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from typing import Any, TypeAlias

from google.protobuf.message import Message

from sparsed import _cancellation, _retry, errors
from sparsed import _connection as rpc
from sparsed.v1 import service_pb2 as service

_MAX_HANDLES_IN_A_CALL = 4096
# No less than a handle takes in a request.
_HANDLE_BYTES = 128
_SECONDS_BETWEEN_SWEEPS = 1.0
_PATIENCE = 5.0
# A program that ends waits no longer for a server that does not answer.
_SECONDS_TO_STOP = 2.0

# A handle to drop, a call to make, or an event to set. None only wakes the thread.
Chore: TypeAlias = "str | tuple[rpc.Method[Any], Message] | threading.Event | None"


class Housekeeper:
    def __init__(self, connection: rpc.Connection) -> None:
        self._connection = connection
        # The one kind of queue that a destructor may use.
        self.chores: queue.SimpleQueue[Chore] = queue.SimpleQueue()
        self._stopping = False
        self.thread = threading.Thread(target=self._run, name="sparsed", daemon=True)

    def wait(self) -> None:
        """Until the chores that are queued now are done."""
        done = threading.Event()
        self.chores.put(done)
        while not done.wait(_cancellation.POLL_SECONDS) and self.thread.is_alive():
            _cancellation.check()

    def stop(self) -> None:
        """Has the thread release the connection, and waits a while for that.

        Neither a deadline nor a cancellation ends a call whose bytes the server does not read, and
        closing a channel waits for its calls. So no thread but this one may risk that.
        """
        self._stopping = True
        self.chores.put(None)
        if threading.current_thread() is not self.thread:  # It may have collected the client.
            self.thread.join(_SECONDS_TO_STOP)

    def tell(self, method: rpc.Method[Any], request: Message) -> Any:
        """The reply, or None after a failure: the lease frees what that leaves behind."""
        rule = _retry.REPEAT if method is rpc.KEEP_ALIVE else _retry.IF_SERVER_IS_UP
        # gRPC raises ValueError once a channel is closed.
        with contextlib.suppress(errors.SparsedError, ValueError):
            return self._connection.call(method, request, _PATIENCE, rule=rule)
        return None

    def _run(self) -> None:
        connection = self._connection
        room = connection.server.limits.message_bytes // _HANDLE_BYTES
        most_handles = max(1, min(_MAX_HANDLES_IN_A_CALL, room))
        renewal = time.monotonic() + connection.lease / 3
        sweep = time.monotonic() + _SECONDS_BETWEEN_SWEEPS
        while not self._stopping:
            if (now := time.monotonic()) >= renewal:
                renewal = now + connection.lease / 3
                for session in list(connection.open_sessions):
                    self.tell(rpc.KEEP_ALIVE, service.KeepAliveRequest(session=session))
            if now >= sweep:
                sweep = now + _SECONDS_BETWEEN_SWEEPS
                connection.nursery.sweep()
            try:
                chore = self.chores.get(timeout=max(0.0, min(renewal, sweep) - time.monotonic()))
            except queue.Empty:
                continue
            # The more is dropped during one call, the more the next one frees.
            handles = []
            while isinstance(chore, str):
                handles.append(chore)
                last = len(handles) == most_handles or self.chores.empty()
                chore = None if last else self.chores.get()
            if handles:
                self._drop(handles)
            if isinstance(chore, threading.Event):
                chore.set()
            elif chore is not None:
                self._do(*chore)
        connection.release()

    def _drop(self, handles: list[str]) -> None:
        request = service.DropObjectsRequest(handles=handles)
        try:
            self._connection.call(rpc.DROP_OBJECTS, request, _PATIENCE)
        except errors.NotOfferedError:  # The server is older than this package.
            for handle in handles:
                one = service.DeleteObjectRequest(object={"handle": handle}, unless_named=True)
                self.tell(rpc.DELETE_OBJECT, one)
        except (errors.SparsedError, ValueError):
            pass

    def _do(self, method: rpc.Method[Any], request: Message) -> None:
        reply = self.tell(method, request)
        if isinstance(request, service.CloseSessionRequest):
            self._connection.open_sessions.discard(request.session)
        elif isinstance(reply, service.FinishUploadResponse):  # Abandoned, but all of it arrived.
            self._connection.drop(reply.object)
