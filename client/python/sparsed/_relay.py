"""Channels whose calls another process makes: as much of grpc.Channel as a Connection uses."""

from __future__ import annotations

import contextlib
import itertools
import os
import queue
import subprocess
import sys
import threading
from concurrent.futures import Future, InvalidStateError
from multiprocessing import Pipe
from typing import Any

import grpc

from sparsed import _relay_process
from sparsed._relay_process import ChannelSettings, Reply

_ENDED: Reply = ("INTERNAL", "the relay process of this forked child has ended: connect again", [])


class _Failure(grpc.RpcError):
    def __init__(self, code: str, details: str, trailers: Any) -> None:
        self._code, self._details, self._trailers = grpc.StatusCode[code], details, trailers

    def code(self) -> grpc.StatusCode:
        return self._code

    def details(self) -> str:
        return self._details

    def trailing_metadata(self) -> Any:
        return self._trailers


class _Call(Future[Any]):
    """Keeps a failure as data: an exception would keep the values in its traceback alive."""

    def result(self, timeout: float | None = None) -> bytes:
        reply: Reply = super().result(timeout)
        if isinstance(reply, bytes):
            return reply
        raise _Failure(*reply)


class Relay:
    """A process that ends with this one. Thread-safe."""

    def __init__(self) -> None:
        self.ended = False
        self.numbers = itertools.count()
        self.outbox: queue.SimpleQueue[tuple[Any, ...] | None] = queue.SimpleQueue()
        self._calls: dict[int, _Call] = {}
        self._peer, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                # Without -P, the modules beside the program would hide others of their names.
                [sys.executable, "-P", _relay_process.__file__],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C at a prompt must not reach it.
            )
        sending = self.outbox, self._peer
        threading.Thread(target=_relay_process.send_all, args=sending, daemon=True).start()
        threading.Thread(target=self._receive_all, daemon=True).start()

    def call(self, *fields: Any) -> _Call:
        number = next(self.numbers)
        call = self._calls[number] = _Call()

        def pass_on_cancel(done: Future[Any]) -> None:
            if done.cancelled():
                self.outbox.put(("cancel", number))

        call.add_done_callback(pass_on_cancel)
        self.outbox.put(("call", number, *fields))
        if self.ended:
            self._finish(number, _ENDED)
        return call

    def disown(self) -> None:
        """In a forked child, whose copy of the socket would keep the process from ending."""
        self._peer.close()
        self._process.returncode = 0

    def _receive_all(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._finish(*self._peer.recv())
        self.ended = True
        self.outbox.put(None)
        for number in list(self._calls):
            self._finish(number, _ENDED)
        self._process.wait()

    def _finish(self, number: int, reply: Reply) -> None:
        if (call := self._calls.pop(number, None)) is not None:
            with contextlib.suppress(InvalidStateError):  # It was cancelled.
                call.set_result(reply)


class Channel:
    def __init__(self, relay: Relay, settings: ChannelSettings) -> None:
        self._relay = relay
        self._number = next(relay.numbers)
        relay.outbox.put(("open", self._number, settings))

    def unary_unary(self, path: str) -> _Stub:
        return _Stub(self._relay, self._number, path)

    def close(self) -> None:
        self._relay.outbox.put(("close", self._number))


class _Stub:
    def __init__(self, relay: Relay, channel: int, path: str) -> None:
        self._relay, self._channel, self._path = relay, channel, path

    def future(self, payload: bytes, **options: Any) -> _Call:
        return self._relay.call(self._channel, self._path, payload, options)

    def __call__(self, payload: bytes, **options: Any) -> bytes:
        call = self.future(payload, **options)
        try:
            return call.result()
        finally:
            call.cancel()
