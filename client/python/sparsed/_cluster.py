"""The client of several servers."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeVar, cast

from sparsed import _host, _retry, _split, errors
from sparsed import _rpc as rpc
from sparsed._cancellation import thread_pool
from sparsed._cholesky import CholeskyResult, Triangle
from sparsed._connection import Connection
from sparsed._credentials import Credentials, File
from sparsed._endpoint import Endpoint
from sparsed._members import Link, Members, MembersDownError, describe, endpoints_of, summary
from sparsed._names import MemberClient, Names, Write, look_up
from sparsed._protocols import Operand
from sparsed._recorder import Algorithm
from sparsed.client import Client
from sparsed.v1 import data_pb2 as data
from sparsed.values import Value

# One item travels while the other is computed.
_ITEMS_PER_SERVER = 2
_ATTEMPTS_PER_SERVER = 3

T = TypeVar("T")


def cluster(
    servers: str | Iterable[str] | None = None,
    *,
    timeout: float | None = None,
    lease: int = 30,
    shared_memory: bool = True,
    progress: bool | None = None,
    retry_seconds: float | None = None,
    token: str | None = None,
    token_file: File | None = None,
    tls: bool | None = None,
    ca_cert: File | None = None,
    client_cert: File | None = None,
    client_key: File | None = None,
    tls_server_name: str | None = None,
    insecure: bool | None = None,
) -> Cluster:
    """Connects to several servers, of which one must be up; by default to SPARSED_SERVER.

    `servers` is a list of addresses, or one string with commas between them. A host name stands
    for all the addresses that it has now. The options are those of `connect`, but a call waits for
    a server only if no other can do the work.
    """
    if servers is None:
        servers = os.environ.get("SPARSED_SERVER") or rpc.DEFAULT_ADDRESS
    addresses = servers.split(",") if isinstance(servers, str) else list(servers)
    if not addresses:
        raise ValueError("a cluster needs at least one server")
    credentials = Credentials(
        token, token_file, tls, ca_cert, client_cert, client_key, tls_server_name, insecure
    ).with_environment()
    endpoints = [one for address in addresses for one in endpoints_of(address.strip(), credentials)]
    retry = _retry.seconds_from(retry_seconds)
    return Cluster(endpoints, timeout, lease, shared_memory, progress, retry)


class Member(NamedTuple):
    address: str
    # Empty until the server has answered.
    server_id: str
    # As the last call to it found.
    up: bool


class Cluster:
    """Places names on servers, and takes work to where its operands are. Thread-safe.

    A read needs one server that has the name, and a write needs all the servers. With one server,
    each call is that of a Client.
    """

    def __init__(
        self,
        endpoints: list[Endpoint],
        timeout: float | None,
        lease: int,
        shared_memory: bool,
        progress: bool | None,
        retry_seconds: float | None,
    ) -> None:
        def open(endpoint: Endpoint) -> Client:
            if self._only is not None:
                return self._only
            connection = Connection(endpoint, lease, timeout, retry_seconds, awaits_server=False)
            return MemberClient(connection, shared_memory, progress, self._names)

        self._only: Client | None = None
        if len(endpoints) == 1:
            connection = Connection(endpoints[0], lease, timeout, retry_seconds)
            self._only = Client(connection, shared_memory, progress)
        seconds = _retry.DEFAULT_SECONDS if retry_seconds is None else retry_seconds
        links = [Link(endpoint, open) for endpoint in endpoints]
        self._members = members = Members(links, min(seconds, timeout or seconds))
        self._names = Names(members)
        try:
            members.connect()
            # A wrong address is likelier than a server that is about to start.
            up = members.up() if retry_seconds is None else members.with_retries(members.up)
            members.check_distinct(up)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Frees every object of this client that has no name."""
        for link in self._members.links:
            link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        members = (member.address + ("" if member.up else " (down)") for member in self.members)
        return f"<sparsed.Cluster {', '.join(members)}>"

    @property
    def members(self) -> list[Member]:
        links = self._members.links
        return [Member(link.address, link.server_id, link.client is not None) for link in links]

    def placement(self, key: str, replicas: int = 1) -> list[str]:
        """The addresses to which `put` takes a name or an affinity key, the best first."""
        members = self._members
        members.check_replicas(replicas)
        if not all(link.server_id for link in members.links):
            members.require_all("the placement is unknown")
        return [link.address for link in members.ranked(key)[:replicas]]

    def put(
        self,
        given: object,
        name: str,
        *,
        replicas: int = 1,
        affinity: str | None = None,
        persist: bool | None = None,
        pin: bool = False,
        **options: Any,
    ) -> Any:
        """Uploads to `replicas` servers, drops the name from the others, and returns one copy.

        Names with the same `affinity` go to the same servers. Of writes of one name at the same
        time, all succeed and one is left. The rest is as in `Client.put`.
        """
        members = self._members
        members.check_replicas(replicas)
        if not name:
            raise ValueError("a put to a cluster needs a name; in `run`, a client's needs none")
        if self._only is not None:
            return self._only.put(given, name, persist=persist, pin=pin, **options)
        write = self._names.begin_write([name])
        chosen = members.ranked(affinity or name)[:replicas]
        given = _host.bound_to_stream(given, options.get("block_size"))
        copies, refused = members.each(chosen, lambda _, client: client.put(given, **options))
        try:
            if refused:
                raise summary(f"nothing was changed, since these did not take {name!r}", refused)
            self._names.bind(copies, pin=pin or None, **write.binding(name, persist))
        except BaseException:
            # Free the copies that got no name now: the traceback would keep them alive.
            for copy in copies.values():
                copy._client._connection.drop(copy._info())
            raise
        return copies[chosen[0]]

    def find(self, name: str, *more: str) -> Any:
        """The Array or Matrix of a name, or a tuple for several, on one server that has them all.

        The values stay with that server, so only work in `run` or `map` survives its loss.
        """
        values = self.run(lambda _, *values: values, name, *more)
        return values if more else values[0]

    __getitem__ = find
    __iter__ = None

    def __contains__(self, name: str) -> bool:
        with contextlib.suppress(errors.ObjectNotFoundError):
            return self.find(name) is not None
        return False

    def get(self, target: Value | str) -> Any:
        """Downloads a value, or any copy of a name, as NumPy's array or SciPy's matrix."""
        if isinstance(target, Value):
            return target._read().to_user()
        return self.run(Client.get, target)

    def objects(self) -> dict[str, list[Value]]:
        """All that each server holds, by its address. One that is down is left out."""
        if self._only is not None:
            return {self._only.address: self._only.objects()}
        self._members.with_retries(self._members.up)
        answers, down = self._members.ask_all(Client.objects)
        if not answers:
            raise summary("every server is down", down)
        return {link.address: objects for link, objects in answers.items()}

    def update(
        self,
        target: Value | str,
        *,
        name: str | None = None,
        persist: bool | None = None,
        pin: bool | None = None,
    ) -> data.ObjectInfo:
        """`Client.update` for every copy. A renamed object stays where it is."""
        if self._only is not None:
            return self._only.update(target, name=name, persist=persist, pin=pin)
        return self._names.update(target, name, persist, pin)

    def delete(self, target: Value | str) -> None:
        """Deletes every copy."""
        (self._names if self._only is None else self._only).delete(target)

    def run(self, work: Callable[..., T], *names: str, writes: str | Sequence[str] = ()) -> T:
        """Calls `work(client, *values)` for the least busy server that has all the names.

        If that server is lost or lacks the memory, or a name is bound anew meanwhile, `work` is
        called again, so it should download what it returns. `writes` are the names that it binds,
        whose older copies the other servers drop when it ends. Such work needs every server, and
        is not called again once it may have bound one.
        """
        if self._only is not None:
            return work(self._only, *map(self._only.find, names))
        writes = [writes] if isinstance(writes, str) else writes
        tried: list[Link] = []
        while True:
            write = self._names.begin_write(writes) if writes else None
            candidates = self._names.together(names)
            with self._members.least_busy(candidates.keys() - tried or candidates) as link:
                tried.append(link)
                try:
                    result = link.call(functools.partial(_apply, work, candidates[link], write))
                except BaseException as error:
                    if _is_interrupt(error):  # Publishing would wait for the servers again.
                        raise
                    if write and self._may_have_bound(error, link, writes, write):
                        raise
                    untried = bool(candidates.keys() - tried)
                    spent = tried.count(link) == _ATTEMPTS_PER_SERVER
                    if not _may_start_over(error, link, candidates[link], untried) or spent:
                        raise
                    continue
                if write:
                    self._names.publish(link, writes, write, succeeded=True)
                return result

    def map(self, work: Callable[..., T], items: Iterable[Any], *names: str) -> list[T]:
        """`work(client, item, *values)` for each item, as in `run`, on all servers at once.

        The results are in the order of the items. An exception stops those that have not begun.
        """

        def run_one(item: Any) -> T:
            return self.run(lambda client, *values: work(client, item, *values), *names)

        threads = _ITEMS_PER_SERVER * len(self._members.links)
        with thread_pool(threads, "sparsed-map") as pool:
            return list(pool.map(run_one, items))

    def cholesky_inverse(
        self,
        a: Operand,
        *,
        triangle: Triangle | None = None,
        packed: bool | None = None,
        factored: bool | None = None,
        log_determinant: bool = False,
        require_success: bool = False,
        algorithm: Algorithm = "ours",
    ) -> CholeskyResult:
        """`Client.cholesky_inverse`, with a large batch from this process split over all servers.

        Its results are then in this process too. A value or a name is inverted where it is.
        """
        options: dict[str, Any] = {"triangle": triangle, "packed": packed, "algorithm": algorithm}
        options |= {"factored": factored, "log_determinant": log_determinant}
        whole: dict[str, Any] = options | {"require_success": require_success}
        if isinstance(a, str):
            return self.run(functools.partial(Client.cholesky_inverse, **whole), a)
        if isinstance(a, Value):
            return cast(Client, a._client).cholesky_inverse(a, **whole)
        if self._only is not None:
            return self._only.cholesky_inverse(a, **whole)
        pieces = _split.pieces_of(a, bool(packed), len(self._members.links))
        inverted = self.map(functools.partial(_split.invert, **options), pieces)
        return _split.join(inverted, require_success)

    def _may_have_bound(
        self, error: BaseException, link: Link, names: Sequence[str], write: Write
    ) -> bool:
        """Publishes what failed work has bound. A batch whose connection broke may bind more."""
        if link.client is None or self._names.publish(link, names, write, succeeded=False):
            return True
        return isinstance(error, errors.UnavailableError)


def _is_interrupt(error: BaseException) -> bool:
    """Ctrl-C, or the end that it has put to a call of a worker thread."""
    cancelled = isinstance(error, errors.CancelledError) and not error.from_server
    return cancelled or isinstance(error, KeyboardInterrupt)


def _apply(work: Callable[..., T], values: list[Value], write: Write | None, client: Client) -> T:
    with cast(MemberClient, client).writing(write) if write else contextlib.nullcontext():
        return work(client, *values)


def _has_lost(operands: list[Value], client: Client) -> bool:
    """Whether an operand is gone. If none is, the missing object was the work's own mistake."""
    if describe(client).start_id != client._connection.server.start_id:
        raise errors.UnavailableError("it has restarted")
    return any(look_up(client, operand.handle) is None for operand in operands)


def _may_start_over(error: BaseException, link: Link, operands: list[Value], untried: bool) -> bool:
    if isinstance(error, errors.OutOfMemoryError | errors.QuotaExceededError):
        error.args = (f"{link.address}: {error}",)
        return untried
    if isinstance(error, errors.ObjectNotFoundError | errors.ObjectDamagedError):
        with contextlib.suppress(errors.UnavailableError):
            return link.call(functools.partial(_has_lost, operands))
        return True
    # A request that broke one GPU may break them all.
    final = isinstance(error, errors.DeviceLostError | MembersDownError)
    return isinstance(error, errors.UnavailableError) and not final
