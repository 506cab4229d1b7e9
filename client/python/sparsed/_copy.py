"""Copies a large array on several cores, since one reaches a fraction of the memory's rate.

A ThreadPoolExecutor would take a third as long to hand out the parts as they take to copy.
"""

import os
import queue
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
HELPERS = min(3, _CORES // 2 - 1)
# What the caller copies in the time that a helper takes to wake. No helper gets less.
_HEAD_START = 1 << 20

# Where to, from where, a lock to release afterwards, and what keeps both arrays valid.
_parts: queue.SimpleQueue[Any] = queue.SimpleQueue()
_helpers: list[threading.Thread] = []


def _help(parts: queue.SimpleQueue[Any]) -> None:
    while True:
        to, source, done, owner = parts.get()
        to[:] = source
        del to, source, owner
        done.release()


def copy(to: NDArray[Any], source: NDArray[Any], owner: object) -> None:
    """Between contiguous arrays of as many bytes. Holds `owner` to the end, despite Ctrl-C."""
    to, source = to.reshape(-1).view(np.uint8), source.reshape(-1).view(np.uint8)
    helpers = max(0, min(HELPERS, to.size // _HEAD_START - 2))
    while len(_helpers) < helpers:
        (thread := threading.Thread(None, _help, "sparsed-copy", [_parts], daemon=True)).start()
        _helpers.append(thread)
    share = (to.size - _HEAD_START) // (helpers + 1)
    locks = [threading.Lock() for _ in range(helpers)]
    for part, done in enumerate(locks):
        done.acquire()
        span = slice(part * share, (part + 1) * share)
        _parts.put((to[span], source[span], done, owner))
    to[helpers * share :] = source[helpers * share :]
    for done in locks:
        done.acquire()


def _in_child() -> None:
    global _parts
    _parts = queue.SimpleQueue()
    _helpers.clear()


os.register_at_fork(after_in_child=_in_child)
