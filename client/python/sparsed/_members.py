"""The servers of a cluster: who they are, which of them are up, and which gets a name."""

from __future__ import annotations

import contextlib
import hashlib
import re
import secrets
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias, TypeVar

from google.protobuf.message import Message

from sparsed import _rpc as rpc
from sparsed import errors
from sparsed._cancellation import thread_pool
from sparsed._credentials import Credentials
from sparsed._endpoint import Endpoint
from sparsed.client import Client
from sparsed.v1 import service_pb2 as service

# Between attempts to reach a server that is down, in seconds.
_FIRST_PAUSE = 0.1
_MAX_PAUSE = 2.0

T = TypeVar("T")
Failures: TypeAlias = dict["Link", errors.SparsedError]


class MembersDownError(errors.UnavailableError):
    """Other servers are down. The server that was running the work may still be up."""


class ApartWhileDownError(errors.OperandsApartError):
    """A server that is down may have all the operands."""


def endpoints_of(address: str, credentials: Credentials) -> list[Endpoint]:
    """One for each address of the host: its IPv4 addresses if it has any."""
    found = []
    if parts := re.fullmatch(r"(?!unix:)([^:]+):(\d+)", address, re.ASCII):
        # A name that does not resolve now is a server that is down.
        with contextlib.suppress(OSError, UnicodeError):
            found = socket.getaddrinfo(parts[1], None, type=socket.SOCK_STREAM)
    hosts = {str(place[0]) for family, *_, place in found if family == socket.AF_INET}
    hosts = hosts or {f"[{place[0]}]" for *_, place in found}
    if parts is None or len(hosts) < 2:
        return [Endpoint(address, credentials)]
    if credentials.asks_for_tls and not credentials.tls_server_name:
        credentials = replace(credentials, tls_server_name=parts[1])
    return [Endpoint(f"{host}:{parts[2]}", credentials) for host in sorted(hosts)]


def score(key: str, server_id: str) -> bytes:
    """A key goes to the servers with the highest scores, in every client."""
    return hashlib.sha256(f"{key}\0{server_id}".encode()).digest()


def listed(links: Iterable[Link]) -> str:
    return ", ".join(link.address for link in links)


def summary(what: str, failures: Failures) -> errors.SparsedError:
    """One error, of the class of the first, that names each server with its cause."""
    causes = "; ".join(f"{link.address} ({error})" for link, error in failures.items())
    first = next(iter(failures.values()))
    kind = MembersDownError if isinstance(first, errors.UnavailableError) else type(first)
    return kind(f"{what}: {causes}")


def ask(client: Client, method: rpc.Method[rpc.Response], request: Message) -> rpc.Response:
    """For a call that needs no work, so that a server which is silent counts as down."""
    try:
        return client._connection.call(method, request, rpc.LIVENESS_SECONDS)
    except errors.DeadlineExceededError:
        raise errors.UnavailableError(f"sparsed at {client.address} does not answer") from None


def describe(client: Client) -> service.GetServerInfoResponse:
    return ask(client, rpc.GET_SERVER_INFO, service.GetServerInfoRequest())


class Link:
    """The way to one server. While that is down, a thread of its own tries to reach it."""

    def __init__(self, endpoint: Endpoint, open: Callable[[Endpoint], Client]) -> None:
        self.address = endpoint.address
        # Empty until the server has answered.
        self.server_id = ""
        # None while it is down.
        self.client: Client | None = None
        self.closed = False
        # How many pieces of work are running on it.
        self.load = 0
        # Breaks ties in load. Random at first, so that new processes spread over the servers.
        self.last_used = -secrets.randbits(32)
        self._endpoint = endpoint
        self._open = open
        self._cause = ""
        self._watched = False
        self._lock = threading.Lock()
        # Values that a user holds keep an earlier client alive.
        self._opened: weakref.WeakSet[Client] = weakref.WeakSet()

    def connect(self) -> None:
        """Does nothing if it is up. New channels do not wait out gRPC's backoff."""
        if self.client is not None or self.closed:
            return
        try:
            client = self._open(self._endpoint)
        except (errors.UnavailableError, errors.DeadlineExceededError) as error:
            self.fail(None, error)
            return
        with self._lock:
            if self.client is None and not self.closed:
                self.client, self.server_id = client, client.server_id
                self._opened.add(client)
                return
        client.close()

    def call(self, function: Callable[[Client], T]) -> T:
        if (client := self.client) is None:
            raise errors.UnavailableError(self._cause)
        try:
            return function(client)
        except errors.UnavailableError as error:
            if not isinstance(error, MembersDownError):
                self.fail(client, error)
            raise

    def fail(self, client: Client | None, error: errors.SparsedError) -> None:
        """Counts the server as down, unless another client has reached it since."""
        with self._lock:
            if self.client is not client or self.closed:
                return
            self.client, self._cause = None, str(error)
            if not self._watched:
                self._watched = True
                watch = threading.Thread(target=self._watch, args=[weakref.ref(self)], daemon=True)
                watch.start()

    def close(self) -> None:
        with self._lock:
            self.closed, self.client = True, None
        for client in list(self._opened):
            client.close()

    @staticmethod
    def _watch(reference: weakref.ref[Link]) -> None:
        pause = _FIRST_PAUSE
        while True:
            time.sleep(pause)
            pause = min(2 * pause, _MAX_PAUSE)
            if (link := reference()) is None:
                return
            with contextlib.suppress(errors.SparsedError):
                link.connect()
            with link._lock:
                if link.client is not None or link.closed:
                    link._watched = False
                    return
            del link  # A cluster that nobody closes must still be collected.


class Members:
    """Thread-safe."""

    def __init__(self, links: list[Link], retry_seconds: float) -> None:
        self.links = links
        self._retry_seconds = retry_seconds
        self._lock = threading.Lock()
        self._uses = 0

    def connect(self) -> None:
        """Tries at once to reach those that are down."""
        if down := [link for link in self.links if link.client is None]:
            with thread_pool(len(down), "sparsed-member") as pool:
                list(pool.map(Link.connect, down))

    def each(
        self, links: Iterable[Link], function: Callable[[Link, Client], T]
    ) -> tuple[dict[Link, T], Failures]:
        """Calls the function for all at once. Both results are in the order of `links`."""

        def attempt(link: Link) -> T | errors.SparsedError:
            try:
                return link.call(lambda client: function(link, client))
            except errors.SparsedError as error:
                return error.with_traceback(None)

        links = list(links)
        with thread_pool(len(self.links), "sparsed-member") as pool:
            outcomes = dict(zip(links, pool.map(attempt, links), strict=True))
        return (
            {k: v for k, v in outcomes.items() if not isinstance(v, errors.SparsedError)},
            {k: v for k, v in outcomes.items() if isinstance(v, errors.SparsedError)},
        )

    def ask_all(self, function: Callable[[Client], T]) -> tuple[dict[Link, T], Failures]:
        """The answers of those that are up, and why the others are down. Raises other errors."""
        answers, failures = self.each(self.links, lambda _, client: function(client))
        for link, error in failures.items():
            if not isinstance(error, errors.UnavailableError):
                raise summary("a server refused", {link: error})
        return answers, failures

    def up(self) -> list[Link]:
        """The servers that are believed to be up. Raises if there is none."""
        if links := [link for link in self.links if link.client is not None]:
            return links
        answers, down = self.ask_all(lambda _: None)
        if not answers:
            raise summary("every server is down", down)
        return list(answers)

    def with_retries(self, attempt: Callable[[], T]) -> T:
        """Repeats, for the retry time, an attempt that fails for want of a server."""
        if self.links[0].closed:
            raise errors.UnavailableError("the cluster is closed")
        end = time.monotonic() + self._retry_seconds
        with contextlib.suppress(errors.UnavailableError, ApartWhileDownError):
            return attempt()
        while True:
            self.connect()
            try:
                return attempt()
            except (errors.UnavailableError, ApartWhileDownError):
                if time.monotonic() >= end:
                    raise
            time.sleep(_FIRST_PAUSE)

    def require_all(
        self, refusal: str = "nothing was changed"
    ) -> dict[Link, service.GetServerInfoResponse]:
        """A write needs every server: one that missed it would bring its old copy back."""

        def check() -> dict[Link, service.GetServerInfoResponse]:
            answers, down = self.ask_all(describe)
            if down:
                raise summary(f"{refusal}, since that needs every server and these are down", down)
            for link, info in answers.items():
                link.server_id = info.server_id
            return answers

        answers = self.with_retries(check)
        self.check_distinct(self.links)
        return answers

    @staticmethod
    def check_distinct(links: Iterable[Link]) -> None:
        seen: dict[str, Link] = {}
        for link in links:
            if (first := seen.setdefault(link.server_id, link)) is not link:
                raise ValueError(
                    f"{first.address} and {link.address} both have the id {link.server_id!r}: "
                    "list each server once, and give each its own --server-id"
                )

    def check_replicas(self, replicas: int) -> None:
        if not 1 <= replicas <= len(self.links):
            raise ValueError(
                f"replicas is from 1 to {len(self.links)}, the number of servers; not {replicas}"
            )

    def ranked(self, key: str) -> list[Link]:
        return sorted(self.links, key=lambda link: score(key, link.server_id), reverse=True)

    @contextlib.contextmanager
    def least_busy(self, candidates: Iterable[Link]) -> Iterator[Link]:
        """Of those that are equally busy, the least recently used."""
        with self._lock:
            link = min(candidates, key=lambda link: (link.load, link.last_used))
            self._uses += 1
            link.load, link.last_used = link.load + 1, self._uses
        try:
            yield link
        finally:
            with self._lock:
                link.load -= 1
