"""Bounds on what refusing a request may cost a server."""

import contextlib
import resource
from pathlib import Path

import numpy as np
from conftest import Server

# What one request may add to the server's memory.
MAX_GROWTH = 32 << 20


def capped_server(*flags):
    """On the CPU, where all its memory shows, and with too little to hold a runaway request."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30,) * 2)

    return Server(*flags, backend="cpu", preexec_fn=cap)


@contextlib.contextmanager
def capped(server, seconds=5):
    """Fails if the block adds MAX_GROWTH to the server's memory, or takes that much CPU time."""
    folder = Path(f"/proc/{server.process.pid}")

    def used():
        peak = int((folder / "status").read_text().split("VmHWM:")[1].split()[0]) << 10
        return np.array([peak, server.cpu_seconds()])

    (folder / "clear_refs").write_text("5")  # Sets the peak back to what is in use.
    before = used()
    yield
    memory, time = used() - before
    assert memory < MAX_GROWTH
    assert time < seconds
