"""Pieces of an array, and the threads that move several at once."""

import queue
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sparsed import _cancellation, errors
from sparsed import _rpc as rpc
from sparsed._connection import Connection

# Connection.call, on the channel that a chunk is to take.
Call: TypeAlias = Callable[..., Any]


class Chunk(NamedTuple):
    place: dict[str, Any]
    bytes: NDArray[np.uint8]

    def pieces(self, size: int) -> list["Chunk"]:
        return [
            Chunk(self.place | {"offset": self.place["offset"] + at}, self.bytes[at : at + size])
            for at in range(0, self.bytes.size, size)
        ]


def in_parallel(
    connection: Connection,
    chunks: list[Chunk],
    move: Callable[[Chunk, Call], None],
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
            return connection.call(method, request, channel=channel, **options)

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
            report(_next_size(outcomes, connection.timeout))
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
