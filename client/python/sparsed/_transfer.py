"""Moves objects in chunks, several at once, through shared memory if the server offers it."""

import contextlib
import math
import mmap
import os
import queue
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from sparsed import _connection as rpc
from sparsed import errors
from sparsed._host import HostObject, Type
from sparsed.v1 import data_pb2 as data
from sparsed.v1 import service_pb2 as service

_MESSAGE_CHUNK = 2 << 20
# A call from Python takes as long as copying a few megabytes, so these are larger.
_SHARED_CHUNK = 8 << 20
_SECONDS_BEFORE_BAR = 1.0

# Once its event is set, the transfers of this context stop after their current chunks.
abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


class _Chunk(NamedTuple):
    place: dict[str, Any]
    bytes: NDArray[np.uint8]


class _Staging:
    """A host region, cut into slots that each hold one chunk."""

    def __init__(self, connection: rpc.Connection, session: str) -> None:
        size = rpc.CHANNELS * _SHARED_CHUNK
        request = service.CreateRegionRequest(session=session, bytes=size)
        made = connection.call(rpc.CREATE_REGION, request)
        self._region = made.region
        try:
            self._memory = np.frombuffer(self._collect(made, size), np.uint8)
        except OSError:
            connection.later(rpc.RELEASE_REGION, service.ReleaseRegionRequest(region=made.region))
            raise
        self._free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for offset in range(0, size, _SHARED_CHUNK):
            self._free.put(offset)

    @staticmethod
    def _collect(made: service.CreateRegionResponse, size: int) -> mmap.mmap:
        with socket.socket(socket.AF_UNIX) as desk:
            desk.settimeout(5)
            desk.connect(made.socket_path)
            desk.sendall(made.ticket.encode())
            descriptors = socket.recv_fds(desk, 1, 1)[1]
        if not descriptors:
            raise PermissionError(f"{made.socket_path} refused the ticket")
        with os.fdopen(descriptors[0], "r+b") as file:
            return mmap.mmap(file.fileno(), size)

    @contextlib.contextmanager
    def slot(self, length: int) -> Iterator[tuple[NDArray[np.uint8], dict[str, Any]]]:
        """The slot's memory, and the fields of its RegionSlice."""
        offset = self._free.get()
        try:
            place = {"region": self._region, "offset": offset, "length": length}
            yield self._memory[offset : offset + length], place
        finally:
            self._free.put(offset)


class Transfers:
    """Thread-safe."""

    def __init__(self, connection: rpc.Connection, shared: bool, progress: bool | None) -> None:
        self._connection = connection
        self._progress = progress
        # Leaves room in a message for the fields around the chunk.
        self._chunk = max(1, min(_MESSAGE_CHUNK, connection.server.limits.message_bytes // 2))
        self._shared = shared and bool(connection.server.shared_socket)
        self._lock = threading.Lock()
        self._staging: _Staging | None = None
        self._staging_session = ""

    def upload(self, host: HostObject, name: str = "", **options: bool) -> data.ObjectInfo:
        connection = self._connection
        small = host.nbytes <= self._chunk
        contents = host.message(small, **options)
        header = {"contents": contents, "name": name, "session": connection.session()}
        begin = service.BeginUploadRequest(header=header)
        try:
            upload = connection.call(rpc.BEGIN_UPLOAD, begin).upload
        except errors.OutOfMemoryError:
            connection.settle()
            upload = connection.call(rpc.BEGIN_UPLOAD, begin).upload

        def write(chunk: _Chunk, staging: _Staging | None, channel: int) -> None:
            request = service.WriteChunkRequest(upload=upload, place=chunk.place)
            with contextlib.ExitStack() as stack:
                if staging is None:
                    request.data = chunk.bytes.tobytes()
                else:
                    memory, place = stack.enter_context(staging.slot(chunk.bytes.size))
                    memory[:] = chunk.bytes
                    request.region.CopyFrom(data.RegionSlice(**place))
                connection.call(rpc.WRITE_CHUNK, request, channel=channel)

        finish = service.FinishUploadRequest(upload=upload)
        try:
            if not small:
                self._each_chunk(host, "uploading", write)
        except BaseException:
            connection.later(rpc.FINISH_UPLOAD, finish)  # Ends it, and frees its memory.
            raise
        return connection.call(rpc.FINISH_UPLOAD, finish).object

    def download(self, handle: str, type: Type) -> HostObject:
        connection = self._connection
        ref = data.ObjectRef(handle=handle)
        if type.kind == "dense":
            host = HostObject(type.shape, {"values": np.empty(math.prod(type.shape), type.dtype)})
        else:
            found = connection.call(rpc.GET_OBJECT, service.GetObjectRequest(object=ref))
            host = HostObject.of(found.contents)

        def read(chunk: _Chunk, staging: _Staging | None, channel: int) -> None:
            length = chunk.bytes.size
            request = service.ReadChunkRequest(object=ref, place=chunk.place, length=length)
            if staging is None:
                reply = connection.call(rpc.READ_CHUNK, request, channel=channel)
                chunk.bytes[:] = np.frombuffer(reply.data, np.uint8)
                return
            with staging.slot(length) as (memory, place):
                request.region.CopyFrom(data.RegionSlice(**place))
                try:
                    connection.call(rpc.READ_CHUNK, request, channel=channel)
                except errors.DeadlineExceededError:
                    self._shared = False  # The server may yet write into this slot.
                    raise
                chunk.bytes[:] = memory

        self._each_chunk(host, "downloading", read)
        return host

    def _staging_if_offered(self) -> _Staging | None:
        if not self._shared:
            return None
        session = self._connection.session()
        with self._lock:
            if self._staging_session != session:
                self._staging, self._staging_session = None, session
                # The server may be on another host, or out of room for regions.
                with contextlib.suppress(OSError, errors.SparsedError):
                    if Path(self._connection.server.shared_socket).is_socket():
                        self._staging = _Staging(self._connection, session)
            return self._staging

    def _each_chunk(
        self, host: HostObject, verb: str, move: Callable[[_Chunk, _Staging | None, int], None]
    ) -> None:
        small = host.nbytes <= self._chunk
        staging = None if small else self._staging_if_offered()
        step = self._chunk if staging is None else _SHARED_CHUNK
        chunks = [
            _Chunk({"array": f"ARRAY_FIELD_{field.upper()}", "offset": at}, raw[at : at + step])
            for field, array in host.arrays.items()
            for raw in [array.reshape(-1).view(np.uint8)]
            for at in range(0, raw.size, step)
        ]
        if small:
            for chunk in chunks:
                move(chunk, None, 0)
            return

        given_up = abandoned.get()

        def work(index: int) -> int:
            if given_up is not None and given_up.is_set():
                raise errors.CancelledError("the transfer was cancelled")
            move(chunks[index], staging, index % rpc.CHANNELS)
            return chunks[index].bytes.size

        bar = tqdm(
            desc=verb,
            total=host.nbytes,
            unit="B",
            unit_scale=True,
            leave=False,
            delay=_SECONDS_BEFORE_BAR,
            disable=None if self._progress is None else not self._progress,
        )
        pool = ThreadPoolExecutor(rpc.CHANNELS, "sparsed-transfer")
        try:
            for moved in pool.map(work, range(len(chunks))):
                bar.update(moved)
        finally:
            pool.shutdown(cancel_futures=True)
            bar.close()
