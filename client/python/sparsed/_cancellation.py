"""Ends the calls of worker threads, which neither Ctrl-C nor a task's cancellation reaches."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from sparsed import errors

P = ParamSpec("P")
R = TypeVar("R")

# How often a thread that waits for anything but a call looks for its cancellation.
POLL_SECONDS = 0.1


class Cancellation:
    """Thread-safe."""

    def __init__(self) -> None:
        self._cancelled = False
        self._calls: set[Any] = set()
        self._lock = threading.Lock()

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            calls = list(self._calls)
        for call in calls:
            call.cancel()

    def check(self) -> None:
        if self._cancelled:
            raise errors.CancelledError("the call was cancelled") from None

    def result_of(self, call: Any) -> Any:
        """Waits for a future, which `cancel` cancels."""
        with self._lock:
            self._calls.add(call)
        try:
            self.check()
            return call.result()
        except Exception:
            self.check()
            raise
        finally:
            call.cancel()
            with self._lock:
                self._calls.remove(call)
            del call  # A failed call is its own exception, whose traceback leads here.


# What ends the calls of this thread or task. None where Ctrl-C does.
current: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def check() -> None:
    """Raises if the work of this thread has been cancelled."""
    if (cancellation := current.get()) is not None:
        cancellation.check()


async def in_thread(function: Callable[P, R], *arguments: P.args, **options: P.kwargs) -> R:
    """Runs blocking calls beside the event loop. Cancelling the task ends them."""
    cancellation = Cancellation()

    def run() -> R:
        current.set(cancellation)  # In a copy of the task's context.
        return function(*arguments, **options)

    try:
        return await asyncio.to_thread(run)
    except asyncio.CancelledError:
        cancellation.cancel()
        raise


@contextlib.contextmanager
def thread_pool(threads: int, name: str) -> Iterator[ThreadPoolExecutor]:
    """A pool whose calls end when Ctrl-C, or the cancellation of this thread, ends the block."""
    cancellation = current.get() or Cancellation()
    pool = ThreadPoolExecutor(threads, name, current.set, (cancellation,))
    try:
        try:
            yield pool
        except Exception:
            pool.shutdown(cancel_futures=True)
            raise
        pool.shutdown()
    except (KeyboardInterrupt, SystemExit):
        cancellation.cancel()
        pool.shutdown(wait=False, cancel_futures=True)
        raise
