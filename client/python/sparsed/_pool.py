"""Keeps regions for reuse, since making one takes milliseconds, and lends them out in blocks.

Sizes are rounded up to classes, four to each doubling. A region holds blocks of one class: many
small ones, or one large one.
"""

from __future__ import annotations

import collections
import math
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsed import _copy, _cuda, errors
from sparsed import _rpc as rpc
from sparsed._connection import Connection
from sparsed._dlpack import GpuArray
from sparsed._dtypes import DType
from sparsed._host import Elements
from sparsed._region import Region

# The server counts a host region as at least the first, and a card maps multiples of the second.
_HOST_GRAIN, _GPU_GRAIN = 1 << 20, 2 << 20
# Also every block's alignment, which lets the server work in place.
_MIN_BLOCK = 4 << 10
_MAX_HOST_ARRAY = 64 << 20
# One array on the card takes at most one in this many bytes of the server's memory.
_GPU_SHARE = 8


def _size_class(size: int, grain: int) -> int:
    power = max(_MIN_BLOCK, 1 << (size - 1).bit_length())
    step = max(grain, power // 8)
    return power if power <= grain else -(-size // step) * step


class _Place(NamedTuple):
    region: Region
    offset: int
    freed_at: float


class _Shelf:
    """The blocks of one class that are not in use. A destructor may append to either list."""

    def __init__(self) -> None:
        self.free: collections.deque[_Place] = collections.deque()
        # Those on which this process may still have work queued: a copy, or a library's kernels.
        self.retired: collections.deque[_Place] = collections.deque()


class Block:
    """Part of a region. It goes back to its pool once it is dropped."""

    _may_be_busy = False

    def __init__(self, pool: Pool, shelf: _Shelf, place: _Place) -> None:
        self._pool = pool
        self._shelf: Callable[[], _Shelf | None] = weakref.ref(shelf)
        self.region, self._offset, _ = place

    def __del__(self, now: Callable[[], float] = time.monotonic) -> None:
        if (shelf := self._shelf()) is not None:
            place = _Place(self.region, self._offset, now())
            (shelf.retired if self._may_be_busy else shelf.free).append(place)

    def abandon(self) -> None:
        """After a call that was lost or late. The server may yet act on it, so it is not reused."""
        self._pool.forget(self.region)

    def slice(self, length: int) -> dict[str, Any]:
        """The fields of a RegionSlice."""
        return self.region.slice(self._offset, length)

    def bytes(self, length: int) -> NDArray[np.uint8]:
        """Of a block on the host. They are valid for as long as the block is held."""
        return self.region.memory[self._offset : self._offset + length]

    def start_write(self, values: Elements) -> None:
        """The values are contiguous. They must stay as they are until `Pool.wait` has returned."""
        if (card := self.region.card) is None:
            _copy.copy(self.bytes(values.nbytes), np.asarray(values), self)
            return
        source = values.address if isinstance(values, GpuArray) else values.ctypes.data
        self._may_be_busy = True
        card.start_copy(self.region.address + self._offset, source, values.nbytes)

    def read(self, dtype: DType, shape: tuple[int, ...]) -> Elements:
        """On the host, a copy. On a card, the block's own memory, which the result holds."""
        if (card := self.region.card) is not None:
            self._may_be_busy = True
            return GpuArray(card, self.region.address + self._offset, dtype, shape, self)
        values = np.empty(shape, dtype)
        _copy.copy(values, self.bytes(values.nbytes), self)
        return values


class Pool:
    """The regions of one client, on `card` or else on the host. Thread-safe."""

    def __init__(self, connection: Connection, card: _cuda.Card | None) -> None:
        self.card = card
        self._connection = connection
        self._grain = _HOST_GRAIN if card is None else _GPU_GRAIN
        self._lock = threading.Lock()
        self._session = ""
        self._shelves: dict[int, _Shelf] = collections.defaultdict(_Shelf)
        self._regions: weakref.WeakSet[Region] = weakref.WeakSet()
        # The addresses of those on a card, for a search without the lock.
        self._spans: list[tuple[int, int, weakref.ref[Region]]] = []
        # Those on a card that the server has released, and a caller's thread has yet to unmap. That
        # waits for the card, which on another thread could break the capture of a CUDA graph.
        self._released: list[Region] = []
        # A size that the server has refused since the last sweep.
        self._refused_size = math.inf

    def take(self, size: int) -> Block | None:
        """None if the server cannot give that much. The contents are left from earlier uses."""
        size = _size_class(size, self._grain)
        session = self._connection.session()
        self._released.clear()
        with self._lock:
            if session != self._session:  # The server has lost the regions of the last.
                self._session, self._refused_size = session, math.inf
                self._shelves.clear()
                self._regions.clear()
            shelf = self._shelves[size]
            while shelf.free or shelf.retired:
                if not shelf.free and self.card is not None:
                    counts = [(each, len(each.retired)) for each in self._shelves.values()]
                    self.card.synchronize()
                    for each, count in counts:
                        each.free.extend(each.retired.popleft() for _ in range(count))
                if (place := shelf.free.pop()).region in self._regions:
                    return Block(self, shelf, place)
        if size >= self._refused_size or (region := self._grow(size)) is None:
            return None
        if region.session != session:
            return self.take(size)
        with self._lock:
            self._regions.add(region)
            if self.card is not None:
                self._spans = [
                    (r.address, r.address + r.size, weakref.ref(r)) for r in self._regions
                ]
            shelf.free.extend(_Place(region, at, 0) for at in range(size, region.size, size))
        return Block(self, shelf, _Place(region, 0, 0))

    def start_copy_of(self, values: Elements) -> Block | None:
        """A block that holds a copy of the values once `wait` has returned."""
        if (block := self.take(values.nbytes)) is not None and values.size:
            block.start_write(values)
        return block

    def wait(self) -> None:
        """For the copies, and for the work that writes the arrays on the card which were given."""
        if self.card is not None:
            self.card.wait()

    def holding(self, values: Elements) -> Block | None:
        """A block with a copy of the values."""
        block = self.start_copy_of(values)
        self.wait()
        return block

    def slice_of(self, values: Elements) -> dict[str, Any] | None:
        """The fields of a RegionSlice, if the values lie in one of these regions already."""
        if self.card is None or not isinstance(values, GpuArray):
            return None
        for first, last, reference in self._spans:
            if first <= values.address <= last - values.nbytes:
                current = self._session == self._connection.current_session
                if current and (region := reference()) and region in self._regions:
                    return region.slice(values.address - first, values.nbytes)
        return None

    def suits(self, size: int) -> bool:
        """Whether an array of that size goes best through one block, and not in chunks."""
        if self.card is None:
            return 0 < size <= _MAX_HOST_ARRAY
        return 0 < size <= self._connection.server.memory_limit // _GPU_SHARE

    def forget(self, region: Region) -> None:
        with self._lock:
            self._regions.discard(region)

    def trim(self) -> None:
        """Frees the regions of which no block is in use."""
        with self._lock:
            self._release_idle(time.monotonic())
        self._released.clear()

    def sweep(self, idle_since: float) -> None:
        """From any thread, without waiting: gives the server back the regions idle since then."""
        if self._lock.acquire(blocking=False):
            try:
                self._release_idle(idle_since)
            finally:
                self._lock.release()

    def _release_idle(self, since: float) -> None:
        self._refused_size = math.inf
        for size, shelf in self._shelves.items():
            lists = [(q, [q.popleft() for _ in range(len(q))]) for q in (shelf.free, shelf.retired)]
            idle = collections.Counter(
                place.region for _, places in lists for place in places if place.freed_at <= since
            )
            for region in (r for r, blocks in idle.items() if blocks * size == r.size):
                self._regions.discard(region)
                region.release()
                if self.card is not None:
                    self._released.append(region)
            for queue, places in lists:
                queue.extendleft(p for p in reversed(places) if p.region.release.alive)

    def _grow(self, size: int) -> Region | None:
        connection = self._connection
        try:
            try:
                return Region(connection, max(size, self._grain), self.card)
            except rpc.RESOURCE_ERRORS:
                self.trim()
                connection.flush_drops()
                return Region(connection, max(size, self._grain), self.card)
        except (OSError, errors.SparsedError) as error:
            if isinstance(error, errors.SparsedError) and not error.from_server:
                raise
            self._refused_size = size
            return None
