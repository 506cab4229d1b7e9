"""Frees small results in bulk.

A call to free each one would double the calls of a loop such as `x = A @ x`. So a client that makes
many puts them in arenas: short-lived sessions, each closed once all its results have been dropped.
"""

import collections
import threading
import weakref

from sparsed import _rpc as rpc
from sparsed import errors
from sparsed._housekeeping import Housekeeper
from sparsed._transport import Transport
from sparsed.v1 import data_pb2, service_pb2

# A client that makes fewer results between two sweeps uses no arena.
_MIN_RESULTS_PER_SWEEP = 64
_MAX_RESULTS = 256
# These two bound the memory that dropped results can hold until a sweep.
_MAX_BYTES = 16 << 20
_MAX_ARENAS = 8
_MAX_RESULT_BYTES = _MAX_BYTES // 16


class Arena:
    """A session that is closed when no result, and no request under way, refers to this object."""

    def __init__(self, transport: Transport, housekeeper: Housekeeper) -> None:
        self.session = transport.open_session()
        self.results = self.bytes = 0
        self.outlived_a_sweep = False
        self.dropped: collections.deque[data_pb2.ObjectInfo] = collections.deque()
        closing = service_pb2.CloseSessionRequest(session=self.session)
        weakref.finalize(self, housekeeper.later, rpc.CLOSE_SESSION, closing)

    def drop(self, info: data_pb2.ObjectInfo) -> None:
        self.dropped.append(info)


class ArenaPool:
    """Thread-safe."""

    def __init__(self, transport: Transport, housekeeper: Housekeeper) -> None:
        self._transport = transport
        self._housekeeper = housekeeper
        # Reentrant, since a call that fails under the lock may sweep.
        self._lock = threading.RLock()
        self._open: weakref.WeakSet[Arena] = weakref.WeakSet()
        self._current: Arena | None = None
        self._since_sweep = 0
        self._was_busy = False

    def allocate(self, size: int) -> Arena | None:
        """The arena for a request's results of that many bytes. None means the client's session."""
        if not 0 < size <= _MAX_RESULT_BYTES:
            return None
        with self._lock:
            self._since_sweep += 1
            if self._current is None:
                if len(self._open) >= _MAX_ARENAS:
                    return None
                if not self._was_busy and self._since_sweep < _MIN_RESULTS_PER_SWEEP:
                    return None
                try:
                    self._current = Arena(self._transport, self._housekeeper)
                except errors.LimitReachedError:
                    self._was_busy, self._since_sweep = False, 0
                    return None
                self._open.add(self._current)
            arena = self._current
            arena.results += 1
            arena.bytes += size
            if arena.results >= _MAX_RESULTS or arena.bytes >= _MAX_BYTES:
                self._current = None
            return arena

    def sweep(self, everything: bool = False) -> None:
        """Frees the dropped results of arenas that a long-lived result keeps open."""
        with self._lock:
            self._current = None
            if not everything:
                self._was_busy = self._since_sweep >= _MIN_RESULTS_PER_SWEEP
                self._since_sweep = 0
            for arena in list(self._open):
                while arena.dropped and (arena.outlived_a_sweep or everything):
                    self._housekeeper.drop(arena.dropped.popleft())
                arena.outlived_a_sweep |= not everything
