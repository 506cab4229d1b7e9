"""Decides whether a failed call is sent again, and when."""

import math
import os
import random
import re
import time
from typing import NamedTuple

from sparsed import errors

DEFAULT_SECONDS = 3.0
_MAX_SECONDS = 86_400
_FIRST_BACKOFF = 0.02
_LONGEST_BACKOFF = 1.0
# Not the module's own generator, which a user may have seeded.
_jitter = random.SystemRandom()


class Rule(NamedTuple):
    """What is safe for one kind of call. Any call that the server refused for now is sent again."""

    # Whether it may be sent again although it may have arrived.
    repeatable: bool = True
    # Whether it waits for a server that cannot be reached or is stopping.
    awaits_server: bool = True
    # Whether it is a batch whose second run would matter, which a request id prevents.
    needs_id: bool = False


REPEAT = Rule()
ONCE = Rule(repeatable=False)
UNDER_ID = Rule(needs_id=True)
IF_SERVER_IS_UP = Rule(awaits_server=False)
ONCE_IF_SERVER_IS_UP = Rule(repeatable=False, awaits_server=False)


def seconds_from(given: float | None) -> float | None:
    """The retry time that the user asked for, by an argument or the variable."""
    source = "retry_seconds" if given is not None else "SPARSED_RETRY_SECONDS"
    text = given if given is not None else os.environ.get(source) or None
    if text is None:
        return None
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= _MAX_SECONDS:
        raise ValueError(f"{source} is a number from 0 to {_MAX_SECONDS}, not {text!r}")
    return seconds


def never_left(failure: errors.SparsedError) -> bool:
    """Whether the call failed for want of a connection.

    gRPC says so in words alone. Should they change, a call counts as lost, which is the safe side.
    """
    words = "failed to connect to all addresses|DNS resolution failed|errors resolving"
    return type(failure) is errors.UnavailableError and bool(re.search(words, str(failure)))


def was_lost(failure: errors.SparsedError) -> bool:
    """Whether the connection broke under the call, which may or may not have taken effect."""
    return type(failure) is errors.UnavailableError and not never_left(failure)


class Retries:
    """The deadline and the retry time that the attempts at one call share."""

    # Whether any attempt so far was lost.
    any_lost = False
    _backoff = _FIRST_BACKOFF
    _end: float | None = None

    def __init__(self, rule: Rule, patience: float, timeout: float | None) -> None:
        """`patience` counts from the first failure."""
        self.rule = rule
        self._patience = patience
        self._deadline = None if timeout is None else time.monotonic() + timeout

    def time_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def pause_after(self, failure: errors.SparsedError) -> float | None:
        """How long to wait before the next attempt. None if there is to be none."""
        lost = was_lost(failure)
        away = never_left(failure) or isinstance(failure, errors.ShuttingDownError)
        self.any_lost |= lost
        busy = isinstance(failure, errors.QueueFullError)
        if not (busy or (lost and self.rule.repeatable) or (away and self.rule.awaits_server)):
            return None
        now = time.monotonic()
        if self._end is None:
            self._end = now + self._patience
        # Clients that failed together must not come back together.
        pause = min(self._backoff * _jitter.uniform(0.5, 1), self._end - now)
        self._backoff = min(2 * self._backoff, _LONGEST_BACKOFF)
        if pause <= 0 or (self._deadline is not None and now + pause >= self._deadline):
            return None
        return pause
