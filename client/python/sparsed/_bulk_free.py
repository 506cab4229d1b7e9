"""Frees small results by the hundred.

A call to free each one would double the calls of a loop such as `x = A @ x`. So a client that makes
many puts them in short-lived sessions, and closes each once all its results have been dropped.
"""

from __future__ import annotations

import collections
import threading
import weakref
from typing import TYPE_CHECKING

from sparsed import errors
from sparsed.v1 import data_pb2

if TYPE_CHECKING:
    from sparsed._connection import Connection

# A client that makes fewer results between two sweeps frees them one by one.
_BUSY = 64
_MAX_RESULTS = 256
# These two bound the memory that dropped results can hold until a sweep.
_MAX_BYTES = 16 << 20
_MAX_GENERATIONS = 8
_LARGEST = _MAX_BYTES // 16


class Generation:
    """A session that ends when the last of its results, or of the requests for them, lets go."""

    def __init__(self, connection: Connection) -> None:
        self.session = connection.open_session()
        self.results = self.bytes = 0
        self.old = False
        self.dropped: collections.deque[data_pb2.ObjectInfo] = collections.deque()
        weakref.finalize(self, connection.close_session_later, self.session)

    def drop(self, info: data_pb2.ObjectInfo) -> None:
        self.dropped.append(info)


class Nursery:
    """Thread-safe."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # A call that fails while this thread holds the lock may sweep.
        self._lock = threading.RLock()
        self._living: weakref.WeakSet[Generation] = weakref.WeakSet()
        self._current: Generation | None = None
        self._since_sweep = 0
        self._was_busy = False

    def admit(self, size: int) -> Generation | None:
        """Who owns the results of a request, which take that many bytes. None means the client."""
        if not 0 < size <= _LARGEST:
            return None
        with self._lock:
            self._since_sweep += 1
            if self._current is None:
                if len(self._living) >= _MAX_GENERATIONS:
                    return None
                if not self._was_busy and self._since_sweep < _BUSY:
                    return None
                try:
                    self._current = Generation(self._connection)
                except errors.LimitReachedError:
                    self._was_busy, self._since_sweep = False, 0
                    return None
                self._living.add(self._current)
            generation = self._current
            generation.results += 1
            generation.bytes += size
            if generation.results >= _MAX_RESULTS or generation.bytes >= _MAX_BYTES:
                self._current = None
            return generation

    def sweep(self, everything: bool = False) -> None:
        """Frees, one by one, what was dropped from generations that outlived the last sweep."""
        with self._lock:
            self._current = None
            if not everything:
                self._was_busy, self._since_sweep = self._since_sweep >= _BUSY, 0
            for generation in list(self._living):
                while generation.dropped and (generation.old or everything):
                    self._connection.drop(generation.dropped.popleft())
                generation.old |= not everything
