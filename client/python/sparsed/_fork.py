"""Keeps a forked child away from the state of gRPC that it shares with its parent.

A child inherits gRPC's epoll set and sockets, and grpcio replaces these only if no thread was in a
call at the fork. Otherwise a call of the child can abort it, or crash the parent. So the child's
calls go through a relay process. With older versions the child's timers also write to the parent's
sockets. Those are told to do nothing at a fork, which leaves gRPC without threads in the child.
"""

import ctypes
import os
import re
import threading
import weakref
from typing import Any, Protocol

import grpc

from sparsed import _relay
from sparsed._relay_process import ChannelSettings, direct_channel

# The oldest version whose fork handlers we have seen to leave the parent alone.
_FIRST_FORK_SAFE = (1, 86)
_FORK_SAFE = tuple(map(int, re.findall(r"\d+", grpc.__version__)[:2])) >= _FIRST_FORK_SAFE
_VARIABLE = "GRPC_ENABLE_FORK_SUPPORT"


class Inherited(Protocol):
    def disown(self) -> None:
        """Called in a forked child, which then has one thread. Must take no lock."""


_watched: weakref.WeakSet[Inherited] = weakref.WeakSet()
_lock = threading.Lock()
# Whether this process, or one that it was forked from, has opened a channel.
_started = False
_needs_relay = False
_own_relay: _relay.Relay | None = None


def watch(owner: Inherited) -> None:
    _watched.add(owner)


def leak(thing: object) -> None:
    """Keeps its destructor from ever running, even when the interpreter exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def open_channel(settings: ChannelSettings) -> Any:
    """A grpc.Channel, or what stands in for one in a forked child."""
    global _started, _own_relay
    with _lock:
        if _needs_relay:
            if _own_relay is None or _own_relay.ended:
                _own_relay = _relay.Relay()
            return _relay.Channel(_own_relay, settings)
        first, _started = not _started, True
        if not first or _VARIABLE in os.environ:
            return direct_channel(settings)
        # gRPC reads it once, for its first channel. The programs that we start must not see it.
        os.environ[_VARIABLE] = "1" if _FORK_SAFE else "0"
        try:
            return direct_channel(settings)
        finally:
            del os.environ[_VARIABLE]


def _in_child() -> None:
    global _lock, _needs_relay, _own_relay
    _lock = threading.Lock()
    _needs_relay = _started
    if _own_relay is not None:
        _own_relay.disown()
        _own_relay = None
    for owner in list(_watched):
        owner.disown()
    _watched.clear()


os.register_at_fork(after_in_child=_in_child)
