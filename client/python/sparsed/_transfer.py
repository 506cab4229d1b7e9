"""Moves objects in chunks, several at once, through shared memory if the server offers it."""

import math
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from sparsed import _cancellation, _retry, errors
from sparsed import _rpc as rpc
from sparsed._connection import Connection
from sparsed._host import HostObject, Type
from sparsed._region import Region
from sparsed.v1 import data_pb2 as data
from sparsed.v1 import service_pb2 as service

_MESSAGE_CHUNK = 2 << 20
# A call from Python takes as long as copying a few megabytes, so these are larger.
_SHARED_CHUNK = 8 << 20
_SECONDS_BEFORE_BAR = 1.0
# The server may yet act on a call that was lost or late, so its slot must never hold another chunk:
# such a call is not retried, and the whole buffer is abandoned.
_THROUGH_SLOT = _retry.ONCE_IF_SERVER_IS_UP
_LOST_OR_LATE = (
    errors.UnavailableError,
    errors.DeadlineExceededError,
    errors.RegionNotFoundError,
)

# Connection.call, on the channel that a chunk is to take.
_Call: TypeAlias = Callable[..., Any]


class _Chunk(NamedTuple):
    place: dict[str, Any]
    bytes: NDArray[np.uint8]

    def pieces(self, size: int) -> list["_Chunk"]:
        return [
            _Chunk(self.place | {"offset": self.place["offset"] + at}, self.bytes[at : at + size])
            for at in range(0, self.bytes.size, size)
        ]


class _StagingBuffer:
    """A host region, cut into slots that each hold one chunk."""

    def __init__(self, region: Region) -> None:
        self._region = region
        self.abandoned = False
        self._free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for offset in range(0, region.memory.size, _SHARED_CHUNK):
            self._free.put(offset)

    def transfer(
        self, length: int, move: Callable[[NDArray[np.uint8], dict[str, Any]], None]
    ) -> bool:
        """Calls `move` with a slot and its RegionSlice. False means the chunk has yet to go."""
        offset = self._free.get()
        try:
            if self.abandoned:
                return False
            move(self._region.memory[offset : offset + length], self._region.slice(offset, length))
            return True
        except _LOST_OR_LATE as error:
            self.abandoned = True
            if isinstance(error, errors.DeviceLostError | errors.DeadlineExceededError):
                raise
            return False
        finally:
            self._free.put(offset)


class Transfers:
    """Thread-safe."""

    def __init__(self, connection: Connection, shared: bool, progress: bool | None) -> None:
        self._connection = connection
        self._progress = progress
        # Leaves room in a message for the fields around the chunk.
        self._chunk = max(1, min(_MESSAGE_CHUNK, connection.server.limits.message_bytes // 2))
        self._shared = shared and bool(connection.server.shared_socket)
        self._lock = threading.Lock()
        self._staging: _StagingBuffer | None = None
        self._staging_session = ""

    def upload(
        self,
        host: HostObject,
        name: str = "",
        persist: bool | None = None,
        pin: bool = False,
        **options: bool,
    ) -> data.ObjectInfo:
        """`options` are fields of a Sparse."""
        contents = host.message(host.nbytes <= self._chunk, **options)
        header = {"contents": contents, "name": name, "pin": pin, "order": self._connection.order}
        header |= {"persist": bool(persist), "transient": persist is not None and not persist}
        try:
            return self._upload(host, header)
        except errors.UploadNotFoundError:
            if not self._connection.retry_seconds:
                raise
        # The server has restarted, or the reply to FinishUpload was lost. At worst, starting over
        # binds the same bytes to the same name again.
        return self._upload(host, header)

    def _upload(self, host: HostObject, header: dict[str, Any]) -> data.ObjectInfo:
        connection = self._connection
        begin = service.BeginUploadRequest(header=header | {"session": connection.session()})
        try:
            upload = connection.call(rpc.BEGIN_UPLOAD, begin).upload
        except rpc.RESOURCE_ERRORS:
            connection.flush_drops()
            upload = connection.call(rpc.BEGIN_UPLOAD, begin).upload

        def write(chunk: _Chunk, staging: _StagingBuffer | None, call: _Call) -> None:
            def through(memory: NDArray[np.uint8], region: dict[str, Any]) -> None:
                memory[:] = chunk.bytes
                request = service.WriteChunkRequest(upload=upload, place=chunk.place, region=region)
                call(rpc.WRITE_CHUNK, request, rule=_THROUGH_SLOT)

            if staging is not None and staging.transfer(chunk.bytes.size, through):
                return
            for piece in chunk.pieces(self._chunk):
                request = service.WriteChunkRequest(upload=upload, place=piece.place)
                request.data = piece.bytes.tobytes()
                call(rpc.WRITE_CHUNK, request)

        finish = service.FinishUploadRequest(upload=upload)
        try:
            if host.nbytes > self._chunk:
                self._each_chunk(host, "uploading", write)
        except BaseException:
            connection.later(rpc.FINISH_UPLOAD, finish)  # Ends it, and frees its memory.
            raise
        return connection.call(rpc.FINISH_UPLOAD, finish).object

    def download(self, handle: str, type: Type, name: str | None = None) -> HostObject:
        """`name` is what the object was known by, for the error if it is gone."""
        try:
            return self._download(handle, type)
        except errors.ObjectNotFoundError as error:
            errors.advise_following(error, handle, name)
            raise

    def _download(self, handle: str, type: Type) -> HostObject:
        connection = self._connection
        ref = data.ObjectRef(handle=handle)
        if type.kind == "dense":
            host = HostObject(type.shape, {"values": np.empty(math.prod(type.shape), type.dtype)})
        else:
            found = connection.call(rpc.GET_OBJECT, service.GetObjectRequest(object=ref))
            host = HostObject.of(found.contents)

        def read(chunk: _Chunk, staging: _StagingBuffer | None, call: _Call) -> None:
            def through(memory: NDArray[np.uint8], region: dict[str, Any]) -> None:
                request = service.ReadChunkRequest(
                    object=ref, place=chunk.place, length=memory.size, region=region
                )
                call(rpc.READ_CHUNK, request, rule=_THROUGH_SLOT)
                chunk.bytes[:] = memory

            if staging is not None and staging.transfer(chunk.bytes.size, through):
                return
            for place, room in chunk.pieces(self._chunk):
                request = service.ReadChunkRequest(object=ref, place=place, length=room.size)
                reply = call(rpc.READ_CHUNK, request)
                room[:] = np.frombuffer(reply.data, np.uint8)

        self._each_chunk(host, "downloading", read)
        return host

    def region(self, size: int) -> Region | None:
        """None unless the user allows shared memory, and the server can give that much."""
        return Region.if_offered(self._connection, size) if self._shared else None

    def _staging_if_offered(self) -> _StagingBuffer | None:
        if not self._shared:
            return None
        session = self._connection.session()
        with self._lock:
            if self._staging_session != session or (self._staging and self._staging.abandoned):
                region = self.region(rpc.CHANNELS * _SHARED_CHUNK)
                self._staging = None if region is None else _StagingBuffer(region)
                self._staging_session = session if region is None else region.session
            return self._staging

    def _each_chunk(
        self,
        host: HostObject,
        verb: str,
        move: Callable[[_Chunk, _StagingBuffer | None, _Call], None],
    ) -> None:
        small = host.nbytes <= self._chunk
        staging = None if small else self._staging_if_offered()
        step = self._chunk if staging is None else _SHARED_CHUNK
        array_chunks = [
            _Chunk(
                {"array": f"ARRAY_FIELD_{field.upper()}", "offset": 0},
                array.reshape(-1).view(np.uint8),
            )
            for field, array in host.arrays.items()
        ]
        chunks = [chunk for array_chunk in array_chunks for chunk in array_chunk.pieces(step)]
        if small:
            for chunk in chunks:
                move(chunk, None, self._connection.call)
            return

        bar = tqdm(
            desc=verb,
            total=host.nbytes,
            unit="B",
            unit_scale=True,
            leave=False,
            delay=_SECONDS_BEFORE_BAR,
            disable=None if self._progress is None else not self._progress,
        )
        with bar:
            self._in_parallel(chunks, lambda chunk, call: move(chunk, staging, call), bar.update)

    def _in_parallel(
        self,
        chunks: list[_Chunk],
        move: Callable[[_Chunk, _Call], None],
        report: Callable[[int], object],
    ) -> None:
        """Moves the chunks on a thread for each channel, and reports the size of each.

        The threads make blocking calls, which are faster than futures but cannot be cancelled. So
        after an error or Ctrl-C nothing waits for them: each ends when its current call does.
        """
        waiting = iter(chunks)
        outcomes: queue.SimpleQueue[int | BaseException] = queue.SimpleQueue()
        ended = _cancellation.Cancellation()

        def work(channel: int) -> None:
            def call(method: rpc.Method[Any], request: Any, **options: Any) -> Any:
                ended.check()
                return self._connection.call(method, request, channel=channel, **options)

            try:
                for chunk in waiting:
                    move(chunk, call)
                    outcomes.put(chunk.bytes.size)
            except BaseException as error:
                outcomes.put(error)

        try:
            for channel in range(min(rpc.CHANNELS, len(chunks))):
                threading.Thread(None, work, "sparsed-transfer", [channel], daemon=True).start()
            for _ in chunks:
                report(_next_size(outcomes, self._connection.timeout))
        finally:
            ended.cancel()


def _next_size(outcomes: queue.SimpleQueue[int | BaseException], timeout: float | None) -> int:
    """Has its own clock: no deadline ends a call whose bytes the server does not read."""
    start = time.monotonic()
    while True:
        _cancellation.check()
        try:
            outcome = outcomes.get(timeout=_cancellation.POLL_SECONDS)
        except queue.Empty:
            if timeout is not None and time.monotonic() - start > timeout:
                raise errors.DeadlineExceededError(f"no chunk moved in {timeout} s") from None
            continue
        if isinstance(outcome, int):
            return outcome
        try:
            raise outcome
        finally:
            del outcome  # A cycle through the traceback would keep the callers' values alive.
