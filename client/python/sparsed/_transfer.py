"""Moves objects in chunks, several at once, through shared memory if the server offers it."""

import collections
import contextlib
import functools
import math
import os
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm import tqdm

from sparsed import _cuda, _retry, errors
from sparsed import _rpc as rpc
from sparsed._chunks import Call, Chunk, in_parallel
from sparsed._connection import Connection
from sparsed._graph import Slot
from sparsed._host import HostObject, Type, arrays_of
from sparsed._pool import Block, Pool
from sparsed.v1 import data_pb2 as data
from sparsed.v1 import service_pb2 as service

_MESSAGE_CHUNK = 2 << 20
# A call from Python takes as long as copying a few megabytes, so these are larger.
_SHARED_CHUNK = 8 << 20
_GPU_CHUNK = 128 << 20
# A copy that nobody has read is given up once this many have come after it.
_MAX_PREFETCHED = 8
# After this long without a prefetch, all are. A region that has been idle this long is released.
_SECONDS_IDLE = 3.0
_SECONDS_BEFORE_BAR = 1.0
# The server may yet act on a call that was lost or late, so its block must never hold another
# chunk: such a call is not retried.
_THROUGH_BLOCK = _retry.ONCE_IF_SERVER_IS_UP
_LOST_OR_LATE = (
    errors.UnavailableError,
    errors.DeadlineExceededError,
    errors.RegionNotFoundError,
)


def _through(block: Block, call: Call, method: rpc.Method[Any], request: Any) -> bool:
    """Makes a call that reads or writes the block. False means the chunk has yet to go."""
    try:
        call(method, request, rule=_THROUGH_BLOCK)
        return True
    except BaseException as error:
        block.abandon()
        final = isinstance(error, errors.DeviceLostError | errors.DeadlineExceededError)
        if final or not isinstance(error, _LOST_OR_LATE):
            raise
        return False


@contextlib.contextmanager
def _advising(handle: str, name: str | None) -> Iterator[None]:
    try:
        yield
    except errors.ObjectNotFoundError as error:
        errors.advise_following(error, handle, name)
        raise


def _keep_buffers_in_heap() -> None:
    """Makes glibc keep the buffers that a chunk passes through, for the next chunk.

    It returns free memory to the system past twice the largest block that was ever freed, as
    mallopt(3) says. Faulting those pages in again would take three quarters of a transfer's time.
    """
    np.empty(8 * _MESSAGE_CHUNK, np.uint8)


def _place(field: str, offset: int = 0) -> dict[str, Any]:
    return {"array": f"ARRAY_FIELD_{field.upper()}", "offset": offset}


class Transfers:
    """Thread-safe."""

    def __init__(self, connection: Connection, shared: bool, progress: bool | None) -> None:
        self._connection = connection
        self._progress = progress
        # Leaves room in a message for the fields around the chunk.
        self._chunk = max(1, min(_MESSAGE_CHUNK, connection.server.limits.message_bytes // 2))
        # The server may be on another host.
        shared = shared and os.path.exists(connection.server.shared_socket)
        self.host_pool = Pool(connection, None) if shared else None
        self._prefetched: collections.deque[weakref.ref[Slot]] = collections.deque()
        self._last_prefetch = 0.0
        connection.housekeeper.sweep = self._sweep

    @functools.cached_property
    def gpu_pool(self) -> Pool | None:
        """None unless this process sees the server's card. Asking loads NVIDIA's driver."""
        uuid = self._connection.server.device_uuid
        card = _cuda.find_card(uuid) if self.host_pool and uuid else None
        return None if card is None else Pool(self._connection, card)

    def pool_for(self, host: HostObject) -> Pool | None:
        """The one on the server's card if the data lies there, or else the host's."""
        if (
            (arrays := host.on_gpu)
            and (pool := self.gpu_pool)
            and pool.card is arrays["values"].card
        ):
            return pool
        return self.host_pool

    def snapshot(self, host: HostObject) -> HostObject:
        """A copy that the user cannot change, on the server's card if it lies there now."""
        if (pool := self.pool_for(host)) is None or pool.card is None:
            return host.copy()
        copies = {}
        for field, array in host.on_gpu.items():
            if (block := pool.holding(array)) is None:
                return host.copy()
            copies[field] = block.read(array.dtype, array.shape)
        return replace(host, arrays=arrays_of(copies))

    def note_prefetched(self, slot: Slot) -> None:
        """Bounds the memory of the copies that are never read. The slot has an object too."""
        self._prefetched.append(weakref.ref(slot))
        self._last_prefetch = time.monotonic()
        self._forget_prefetched(_MAX_PREFETCHED)

    def release_regions(self) -> None:
        """Releases the regions that hold nothing which is still needed. Does not wait."""
        self._forget_prefetched(0)
        for pool in self._open_pools():
            pool.trim()

    def make_room(self) -> None:
        """After a refusal for lack of memory: frees all that this client holds needlessly."""
        self.release_regions()
        self._connection.flush_drops()

    def _open_pools(self) -> list[Pool]:
        return [pool for pool in (self.host_pool, vars(self).get("gpu_pool")) if pool is not None]

    def _sweep(self) -> None:
        idle_since = time.monotonic() - _SECONDS_IDLE
        if self._last_prefetch <= idle_since:
            self._forget_prefetched(0)
        for pool in self._open_pools():
            pool.sweep(idle_since)

    def _forget_prefetched(self, keep: int) -> None:
        with contextlib.suppress(IndexError):  # Another thread has taken the last.
            while len(self._prefetched) > keep:
                if (slot := self._prefetched.popleft()()) is not None:
                    slot.take_prefetched()

    def upload(
        self,
        host: HostObject,
        name: str = "",
        persist: bool | None = None,
        pin: bool = False,
        shard: bool = False,
        **options: bool,
    ) -> data.ObjectInfo:
        """`options` are fields of a Sparse."""
        contents = host.message(self._fits_header(host), **options)
        header = {"contents": contents, "name": name, "pin": pin, "order": self._connection.order}
        header |= {"persist": bool(persist), "transient": persist is not None and not persist}
        header |= {"shard": shard}
        try:
            return self._upload(host, header)
        except errors.UploadNotFoundError:
            if not self._connection.retry_seconds:
                raise
        # The server has restarted, or the reply to FinishUpload was lost. At worst, starting over
        # binds the same bytes to the same name again.
        return self._upload(host, header)

    def _fits_header(self, host: HostObject) -> bool:
        return host.nbytes <= self._chunk and self.pool_for(host) is self.host_pool

    def _upload(self, host: HostObject, header: dict[str, Any]) -> data.ObjectInfo:
        connection = self._connection
        begin = service.BeginUploadRequest(header=header | {"session": connection.session()})
        try:
            upload = connection.call(rpc.BEGIN_UPLOAD, begin).upload
        except rpc.RESOURCE_ERRORS:
            self.make_room()
            upload = connection.call(rpc.BEGIN_UPLOAD, begin).upload

        def write(chunk: Chunk, block: Block | None, call: Call) -> None:
            if block is not None:
                block.bytes(size := chunk.bytes.size)[:] = chunk.bytes
                request = service.WriteChunkRequest(
                    upload=upload, place=chunk.place, region=block.slice(size)
                )
                if _through(block, call, rpc.WRITE_CHUNK, request):
                    return
            for piece in chunk.pieces(self._chunk):
                request = service.WriteChunkRequest(upload=upload, place=piece.place)
                request.data = piece.bytes.tobytes()
                call(rpc.WRITE_CHUNK, request)

        finish = service.FinishUploadRequest(upload=upload)
        try:
            if not self._fits_header(host) and not self._write_from_gpu(host, upload):
                self._each_chunk(host, "uploading", write)
        except BaseException:
            connection.later(rpc.FINISH_UPLOAD, finish)  # Ends it, and frees its memory.
            raise
        return connection.call(rpc.FINISH_UPLOAD, finish).object

    def _write_from_gpu(self, host: HostObject, upload: str) -> bool:
        """False means that the arrays have yet to go, through the host."""
        if (pool := self.pool_for(host)) is None or pool.card is None:
            return False
        for field, array in host.on_gpu.items():
            for offset in range(0, array.nbytes, _GPU_CHUNK):
                if (block := pool.holding(piece := array.piece(offset, _GPU_CHUNK))) is None:
                    return False
                request = service.WriteChunkRequest(
                    upload=upload, place=_place(field, offset), region=block.slice(piece.nbytes)
                )
                if not _through(block, self._connection.call, rpc.WRITE_CHUNK, request):
                    return False
                del block  # The next chunk takes it again.
        return True

    def download(self, handle: str, type: Type, name: str | None = None) -> HostObject:
        """`name` is what the object was known by, for the error if it is gone."""
        with _advising(handle, name):
            return self._download(handle, type)

    def download_to_gpu(self, handle: str, type: Type, name: str | None = None) -> Block | None:
        """A block of `gpu_pool` with the elements of a dense object, if the server has room."""
        connection, size = self._connection, type.dense_bytes
        ref = data.ObjectRef(handle=handle)
        with _advising(handle, name):
            while self.gpu_pool and (block := self.gpu_pool.take(size)):
                request = service.ReadChunkRequest(
                    object=ref, length=size, region=block.slice(size)
                )
                if _through(block, connection.call, rpc.READ_CHUNK, request):
                    return block
                # Waits for the server, and learns whether it still has the other regions.
                connection.has_lost(block.region.session)
        return None

    def _download(self, handle: str, type: Type) -> HostObject:
        connection = self._connection
        ref = data.ObjectRef(handle=handle)
        if type.kind == "dense":
            host = HostObject(type.shape, {"values": np.empty(math.prod(type.shape), type.dtype)})
        else:
            found = connection.call(rpc.GET_OBJECT, service.GetObjectRequest(object=ref))
            host = HostObject.of(found.contents)

        def read(chunk: Chunk, block: Block | None, call: Call) -> None:
            if block is not None:
                size = chunk.bytes.size
                request = service.ReadChunkRequest(
                    object=ref, place=chunk.place, length=size, region=block.slice(size)
                )
                if _through(block, call, rpc.READ_CHUNK, request):
                    chunk.bytes[:] = block.bytes(size)
                    return
            for place, room in chunk.pieces(self._chunk):
                request = service.ReadChunkRequest(object=ref, place=place, length=room.size)
                reply = call(rpc.READ_CHUNK, request)
                room[:] = np.frombuffer(reply.data, np.uint8)

        self._each_chunk(host, "downloading", read)
        return host

    def _each_chunk(
        self, host: HostObject, verb: str, move: Callable[[Chunk, Block | None, Call], None]
    ) -> None:
        small = host.nbytes <= self._chunk
        pool = None if small else self.host_pool
        if pool is not None and pool.take(_SHARED_CHUNK) is None:
            pool = None
        if pool is None and not small:
            _keep_buffers_in_heap()
        step = self._chunk if pool is None else _SHARED_CHUNK
        array_chunks = [
            Chunk(_place(field), array.reshape(-1).view(np.uint8))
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
            in_parallel(
                self._connection,
                chunks,
                lambda chunk, call: move(chunk, pool.take(step) if pool else None, call),
                bar.update,
            )
