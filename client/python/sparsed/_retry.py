"""Decides whether a failed call is sent again, and when."""

import math
import os
import random
import time
from typing import NamedTuple

from sparsed import errors

DEFAULT_SECONDS = 3.0
_MAX_SECONDS = 86_400
_FIRST_BACKOFF = 0.02
_MAX_BACKOFF = 1.0
# Not the module's own generator, which a user may have seeded.
_jitter = random.SystemRandom()


class Rule(NamedTuple):
    """What is safe for one kind of call. Any call that met a full queue is sent again."""

    # Whether it may be sent again although it may have arrived.
    repeatable: bool = True
    # Whether it waits for a server that cannot be reached or is stopping.
    awaits_server: bool = True
    # Whether it is a batch that must not run twice, and so carries a request id.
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


def is_transport_failure(failure: errors.SparsedError) -> bool:
    """Whether the connection failed, as opposed to the server answering that it is unavailable."""
    return type(failure) is errors.UnavailableError


class Retries:
    """The deadline and the retry time that the attempts at one call share."""

    # Whether the connection broke under any attempt, which may or may not have taken effect.
    any_lost = False
    _backoff = _FIRST_BACKOFF
    _end: float | None = None

    def __init__(self, rule: Rule, retry_seconds: float, timeout: float | None) -> None:
        """`retry_seconds` counts from the first failure."""
        self.rule = rule
        self._retry_seconds = retry_seconds
        self._deadline = None if timeout is None else time.monotonic() + timeout

    def time_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def pause_after(self, failure: errors.SparsedError, sent: bool) -> float | None:
        """How long to wait before the next attempt. None if there is to be none."""
        broken = is_transport_failure(failure)
        lost = broken and sent
        away = (broken and not sent) or isinstance(failure, errors.ShuttingDownError)
        self.any_lost |= lost
        busy = isinstance(failure, errors.QueueFullError)
        if not (busy or (lost and self.rule.repeatable) or (away and self.rule.awaits_server)):
            return None
        now = time.monotonic()
        if self._end is None:
            self._end = now + self._retry_seconds
        # Clients that failed together must not come back together.
        pause = min(self._backoff * _jitter.uniform(0.5, 1), self._end - now)
        self._backoff = min(2 * self._backoff, _MAX_BACKOFF)
        if pause <= 0 or (self._deadline is not None and now + pause >= self._deadline):
            return None
        return pause
