"""The client of several servers."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self, TypeVar

from sparsed import _connection as rpc
from sparsed import _retry, _split, errors
from sparsed._credentials import Credentials, File
from sparsed._endpoint import Endpoint
from sparsed._members import Link, Members, MembersDownError, endpoints_of, summary
from sparsed._names import MemberClient, Names, check_name, look_up, new_version
from sparsed._operations import Algorithm, Triangle
from sparsed.client import Client
from sparsed.results import CholeskyResult
from sparsed.v1 import data_pb2 as data
from sparsed.values import Operand, Value

# One item travels while the other is computed.
_ITEMS_PER_SERVER = 2
_RETRIES_PER_SERVER = 2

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
            connection = rpc.Connection(endpoint, lease, timeout, retry_seconds, alone=False)
            client = MemberClient(connection, shared_memory, progress)
            client.names = self._names
            return client

        self._only: Client | None = None
        if len(endpoints) == 1:
            connection = rpc.Connection(endpoints[0], lease, timeout, retry_seconds)
            self._only = Client(connection, shared_memory, progress)
        patience = _retry.DEFAULT_SECONDS if retry_seconds is None else retry_seconds
        links = [Link(endpoint, open) for endpoint in endpoints]
        self._members = members = Members(links, min(patience, timeout or patience))
        self._names = Names(members)
        try:
            members.connect()
            # A wrong address is likelier than a server that is about to start.
            up = members.up() if retry_seconds is None else members.patiently(members.up)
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
        persist: bool = False,
        pin: bool = False,
        **options: Any,
    ) -> Any:
        """Uploads to `replicas` servers, drops the name from the others, and returns one copy.

        Names with the same `affinity` go to the same servers. The rest is as in `Client.put`.
        """
        members = self._members
        members.check_replicas(replicas)
        if not name:
            raise ValueError("a put to a cluster needs a name; in `run`, a client's needs none")
        if self._only is not None:
            return self._only.put(given, name, persist=persist, pin=pin, **options)
        check_name(name)
        members.require_all()
        chosen = members.ranked(affinity or name)[:replicas]
        copies, refused = members.each(chosen, lambda _, client: client.put(given, **options))
        changes = {"persist": persist or None, "pin": pin or None}
        try:
            if refused:
                raise summary(f"nothing was changed, since these did not take {name!r}", refused)
            self._names.bind(copies, name=name, version=new_version(), **changes)
        finally:
            # A traceback would keep those that got no name.
            for copy in copies.values():
                copy._client._connection.drop(copy._info())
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
        self._members.patiently(self._members.up)
        answers, down = self._members.survey(Client.objects)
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
        which the other servers drop when it ends. Such work needs every server, and is never
        called again.
        """
        if self._only is not None:
            return work(self._only, *map(self._only.find, names))
        if writes:
            return self._write(work, names, [writes] if isinstance(writes, str) else writes)
        failed: list[Link] = []
        while True:
            candidates = self._names.together(names)
            with self._members.least_busy(candidates.keys() - failed or candidates) as link:
                try:
                    return link.call(functools.partial(_apply, work, candidates[link]))
                except (errors.OutOfMemoryError, errors.QuotaExceededError) as error:
                    if not candidates.keys() - {link, *failed}:
                        error.args = (f"{link.address}: {error}",)
                        raise
                except errors.SparsedError as error:
                    spent = failed.count(link) >= _RETRIES_PER_SERVER
                    if spent or not _another_may_do(error, link, candidates[link]):
                        raise
            failed.append(link)

    def map(self, work: Callable[..., T], items: Iterable[Any], *names: str) -> list[T]:
        """`work(client, item, *values)` for each item, as in `run`, on all servers at once.

        The results are in the order of the items. An exception stops those that have not begun.
        """

        def run_one(item: Any) -> T:
            return self.run(lambda client, *values: work(client, item, *values), *names)

        threads = _ITEMS_PER_SERVER * len(self._members.links)
        with ThreadPoolExecutor(threads, "sparsed-map") as pool:
            return list(pool.map(run_one, items))

    def cholesky_inverse(
        self,
        a: Operand,
        *,
        triangle: Triangle = "lower",
        packed: bool = False,
        log_determinant: bool = False,
        require_success: bool = False,
        algorithm: Algorithm = "ours",
    ) -> CholeskyResult:
        """`Client.cholesky_inverse`, with a large batch from this process split over all servers.

        Its results are then in this process too. A value or a name is inverted where it is.
        """
        options: dict[str, Any] = {"triangle": triangle, "packed": packed, "algorithm": algorithm}
        options["log_determinant"] = log_determinant
        whole: dict[str, Any] = options | {"require_success": require_success}
        if isinstance(a, str):
            return self.run(functools.partial(Client.cholesky_inverse, **whole), a)
        if isinstance(a, Value):
            return a._client.cholesky_inverse(a, **whole)
        if self._only is not None:
            return self._only.cholesky_inverse(a, **whole)
        pieces = _split.pieces_of(a, packed, len(self._members.links))
        inverted = self.map(functools.partial(_split.invert, **options), pieces)
        return _split.join(inverted, require_success)

    def _write(self, work: Callable[..., T], names: Sequence[str], writes: Sequence[str]) -> T:
        for name in writes:
            check_name(name)
        self._members.require_all()
        candidates = self._names.together(names)
        with self._members.least_busy(candidates) as link:
            before = link.call(functools.partial(_present, writes))
            try:
                result = link.call(functools.partial(_apply, work, candidates[link]))
            except BaseException:
                # Work that raises may have bound some of its names too.
                if link.client is not None:
                    self._publish(link, writes, before, succeeded=False)
                raise
            self._publish(link, writes, before, succeeded=True)
            return result

    def _publish(
        self, link: Link, names: Sequence[str], before: dict[str, Value], succeeded: bool
    ) -> None:
        link.connect()
        try:
            after = link.call(functools.partial(_present, names))
        except errors.UnavailableError as error:
            raise errors.UnavailableError(
                f"what the work wrote may have been lost with {link.address}, and the old copies "
                f"were left alone: {error}"
            ) from None
        failures = []
        for name, now in after.items():
            if name in before and _is_unchanged(before[name]._info(), now._info(), succeeded):
                continue
            try:
                self._names.bind({link: now.handle}, name=name, version=new_version())
            except errors.SparsedError as error:
                failures.append(error)
        if failures:
            raise type(failures[0])("; ".join(map(str, failures)))


def _apply(work: Callable[..., T], values: list[Value], client: Client) -> T:
    return work(client, *values)


def _present(names: Sequence[str], client: Client) -> dict[str, Value]:
    """Of those that the server has."""
    return {name: found for name in names if (found := look_up(client, name)) is not None}


def _is_unchanged(before: data.ObjectInfo, now: data.ObjectInfo, succeeded: bool) -> bool:
    """A restart gives a persistent object a new handle, and leaves it its version.

    Without one, only the work's success shows that the object is new; but then it has no other
    copies to lose.
    """
    restarted = before.persistent and now.persistent and before.version == now.version
    return before.handle == now.handle or (restarted and not (succeeded and not now.version))


def _another_may_do(error: errors.SparsedError, link: Link, operands: list[Value]) -> bool:
    if isinstance(error, errors.ObjectNotFoundError | errors.ObjectDamagedError):
        handles = list({operand.handle for operand in operands})
        with contextlib.suppress(errors.UnavailableError):
            return len(link.call(functools.partial(_present, handles))) < len(handles)
        return True
    # A request that broke one GPU may break them all.
    final = isinstance(error, errors.DeviceLostError | MembersDownError)
    return isinstance(error, errors.UnavailableError) and not final
