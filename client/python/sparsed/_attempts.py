"""One call across its attempts: what each of them sends, and what follows a failure."""

import itertools
import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

from sparsed import _retry, errors
from sparsed._endpoint import Endpoint, Metadata
from sparsed.v1 import service_pb2 as service

# The server may lose the new session too, as when it restarts twice.
_MAX_NEW_SESSIONS = 2
_ID_DIGITS = 32
# What precedes the digits in a message that has only an id.
_ID_HEAD = service.ExecuteRequest(request_id="0" * _ID_DIGITS).SerializeToString()[:-_ID_DIGITS]


def request_ids() -> Iterator[int]:
    """Counts on from a random start, which spares each call a system call. Thread-safe."""
    return itertools.count(secrets.randbits(4 * _ID_DIGITS - 1))


def session_holder(request: Any) -> Any:
    """The message whose field `session`, if it has one, owns what the request makes."""
    return getattr(request, "header", request)


class Next(NamedTuple):
    """What comes before the next attempt."""

    pause: float = 0
    # Whether the pause may end as soon as there is a connection.
    reconnect: bool = False
    new_session: bool = False


class Attempts(_retry.Retries):
    """Does no waiting of its own, so that blocking and asyncio calls can share it."""

    _new_sessions = 0
    _token_replaced = False

    def __init__(
        self,
        endpoint: Endpoint,
        request: Any,
        rule: _retry.Rule,
        retry_seconds: float,
        timeout: float | None,
        ids: Iterator[int],
    ) -> None:
        super().__init__(rule, retry_seconds, timeout)
        self._endpoint = endpoint
        self._request = request
        self._ids = ids
        # An id costs the server a hash of the request and a copy of the reply.
        self._own_id = rule.needs_id and retry_seconds > 0 and not request.request_id
        self._authorization = endpoint.authorization
        self._encode()

    @property
    def metadata(self) -> Metadata:
        return self._authorization + self._endpoint.trace

    def plan(self, failure: errors.SparsedError, sent: bool) -> Next:
        """Gets ready for the next attempt, or raises the failure if there is to be none.

        `sent` is false if the attempt failed while connecting, before the request left.
        """
        if self._may_change_session(failure):
            return Next(new_session=True)
        refused = isinstance(failure, errors.UnauthenticatedError | errors.PermissionDeniedError)
        if (
            refused
            and not self._token_replaced
            and self._endpoint.replace_token(self._authorization)
        ):
            self._token_replaced, self._authorization = True, self._endpoint.authorization
            return Next()
        stopped = isinstance(failure, errors.CancelledError) and failure.from_server
        if stopped and self._own_id and self.any_lost:
            # The server cancelled the batch when the connection broke, and published nothing. It
            # would replay that failure under the old id, so take a new one.
            self._encode()
            return Next()
        if (pause := self.pause_after(failure, sent)) is not None:
            return Next(pause, reconnect=not sent)
        if self.any_lost and isinstance(failure, errors.UnavailableError):
            if self.rule.needs_id:
                failure.args = (f"the batch may or may not have run: {failure}",)
            elif not self.rule.repeatable:
                failure.args = (f"the call may or may not have taken effect: {failure}",)
        try:
            raise failure from None
        finally:
            del failure  # A cycle through the traceback would keep the callers' values alive.

    def change_session(self, session: str) -> None:
        """Changes the request in place, so that the caller sees which session it ran in."""
        self._new_sessions += 1
        session_holder(self._request).session = session
        self._encode()

    def _may_change_session(self, failure: errors.SparsedError) -> bool:
        """Sending the call again in a new session cannot make it take effect twice.

        Either it has published nothing, or a restart has undone all that it did.
        """
        about_session = service.KeepAliveRequest, service.CloseSessionRequest
        return (
            isinstance(failure, errors.SessionNotFoundError)
            and not isinstance(self._request, about_session)
            and self._new_sessions < _MAX_NEW_SESSIONS
        )

    def _encode(self) -> None:
        self.payload: bytes = self._request.SerializeToString()
        if self._own_id:  # Protobuf parses concatenated messages as one.
            self.payload += b"%b%0*x" % (_ID_HEAD, _ID_DIGITS, next(self._ids))
