"""The blocking client."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self, overload

import numpy as np
import scipy.sparse

from sparsed import _dtypes, _host, _named, _retry, errors
from sparsed import _rpc as rpc
from sparsed._binding import MAX_ATTEMPTS
from sparsed._connection import Connection
from sparsed._credentials import Credentials, File
from sparsed._endpoint import Endpoint
from sparsed._graph import Slot, open_scopes
from sparsed._private_server import PrivateServer
from sparsed._protocols import Operand
from sparsed._transfer import Transfers
from sparsed.array import Array
from sparsed.matrix import Matrix
from sparsed.prepared import Prepared
from sparsed.v1 import data_pb2 as data
from sparsed.v1 import service_pb2 as service
from sparsed.values import Value, object_ref


def connect(
    address: str | None = None,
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
) -> Client:
    """Connects to host:port or unix:PATH; by default to SPARSED_SERVER, or else 127.0.0.1:7770.

    `timeout` bounds each call, in seconds. The server keeps unnamed objects for `lease` seconds
    after this process's last sign of life. `progress` shows a bar for a transfer that lasts over a
    second; by default only if stderr is a terminal.

    The rest default to variables: SPARSED_RETRY_SECONDS, SPARSED_TOKEN and so on, and for
    `insecure` SPARSED_CLIENT_INSECURE. What is safe to retry is retried for `retry_seconds`; by
    default for 3, except while connecting. `token_file` is read again whenever the server refuses
    its token. A certificate or a server name implies `tls`, and `tls=False` keeps their variables
    from being read. `insecure` lets a token travel beyond loopback without TLS.
    """
    if address is None:
        address = os.environ.get("SPARSED_SERVER") or rpc.DEFAULT_ADDRESS
    if isinstance(address, list | tuple) or "," in address:
        raise ValueError(f"connect takes one server, not the list {address!r}: use sparsed.cluster")
    credentials = Credentials(
        token, token_file, tls, ca_cert, client_cert, client_key, tls_server_name, insecure
    )
    endpoint = Endpoint(address, credentials.with_environment())
    connection = Connection(endpoint, lease, timeout, _retry.seconds_from(retry_seconds))
    return Client(connection, shared_memory, progress)


def local(
    program: str | os.PathLike[str] = "sparsed",
    *,
    timeout: float | None = None,
    progress: bool | None = None,
    **flags: object,
) -> Client:
    """Starts a private server, which stops when the client is closed or this process ends.

    `flags` are the server's, as in `local(backend="cpu", memory_limit="4GiB")`. Neither it nor
    its client takes a data directory, tokens or TLS from the environment.
    """
    server = PrivateServer(program, flags)
    try:
        endpoint = Endpoint(server.address, Credentials())
        connection = Connection(endpoint, 3600, timeout, _retry.seconds_from(None))
        return Client(connection, True, progress, server)
    except BaseException:
        server.stop()
        raise


def _shut(connection: Connection, transfers: Transfers, server: PrivateServer | None) -> None:
    if not connection.closed:  # In a forked child it is, and the pools' locks may be taken.
        connection.close()
        transfers.release_regions()
    if server is not None:
        server.stop()


class Client(_named.NamedOps):
    """Each operation runs at once, and leaves its result on the server. Thread-safe."""

    _eager = True

    def __init__(
        self,
        connection: Connection,
        shared_memory: bool,
        progress: bool | None,
        server: PrivateServer | None = None,
    ) -> None:
        super().__init__(connection, Transfers(connection, shared_memory, progress))
        self._close = weakref.finalize(self, _shut, connection, self._transfers, server)

    def close(self) -> None:
        """Frees every object of this client that has no name."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @overload
    def put(
        self,
        given: np.ndarray[Any, Any] | Sequence[Any] | float,
        name: str | None = None,
        *,
        dtype: object = None,
        persist: bool | None = None,
        pin: bool = False,
    ) -> Array: ...
    @overload
    def put(
        self,
        given: scipy.sparse.sparray | scipy.sparse.spmatrix,
        name: str | None = None,
        *,
        dtype: object = None,
        block_size: int | None = None,
        keep_mapping: bool = False,
        analyse: bool = True,
        shard: bool = False,
        persist: bool | None = None,
        pin: bool = False,
    ) -> Matrix: ...
    @overload
    def put(
        self,
        given: object,
        name: str | None = None,
        *,
        dtype: object = None,
        block_size: int | None = None,
        keep_mapping: bool = False,
        analyse: bool = True,
        shard: bool = False,
        persist: bool | None = None,
        pin: bool = False,
    ) -> Any: ...
    def put(
        self,
        given: object,
        name: str | None = None,
        *,
        dtype: object = None,
        block_size: int | None = None,
        keep_mapping: bool = False,
        analyse: bool = True,
        shard: bool = False,
        persist: bool | None = None,
        pin: bool = False,
    ) -> Any:
        """Uploads an array or sparse matrix of NumPy, SciPy, torch or CuPy, or any by DLPack.

        `block_size` makes it block-sparse. `keep_mapping` lets `with_values` take values in the
        order of `given`. Without `analyse` a matrix takes less time and memory, and multiplies
        more slowly. `shard` splits a matrix over the server's group, even if it fits on one rank.
        `persist` and `pin` are as in `update`; by default a persistent name stays so.
        """
        if isinstance(given, Value):
            if given._slot.info is not None or given._slot.host is None:
                raise TypeError("it is on the server already: use rename, astype or to_blocks")
            given = given._slot.host
        wanted = None if dtype is None else _dtypes.parse(dtype)
        view = _host.view_of(given, block_size)
        if shard and block_size:
            raise ValueError("a block-sparse matrix cannot be sharded")
        if (
            wanted
            and not block_size
            and not shard
            and self._casts_on_server(view, wanted)
            and not open_scopes(self)
        ):
            cast = self.cast(self.put(view, keep_mapping=keep_mapping, analyse=analyse), wanted)
            changes = name or persist or pin
            return cast.update(name=name, persist=persist, pin=pin or None) if changes else cast
        if block_size is None or view.block_size:
            options = {"keep_mapping": keep_mapping, "skip_analysis": not analyse}
            info = self._transfers.upload(
                view.astype(wanted), name or "", persist, pin, shard, **options
            )
            if name in self._connection.followed:
                self._connection.followed[info.name] = info
            return self._wrap(Slot.resident(info, self._connection))
        if keep_mapping:
            raise ValueError("keep_mapping with block_size needs BSR of that block size")
        if pin and open_scopes(self):
            raise RuntimeError("these blocks are made when the batch ends: update them after it")
        # No sparse matrix holds f16, so the server casts on the way into blocks.
        host = view.astype(None)
        if open_scopes(self):  # The user may change the array before that batch runs.
            host = self._transfers.snapshot(host)
        with self.batch():
            blocks = self.to_blocks(self._wrap(Slot.holding(host)), block_size, wanted)
            if not pin and (name or not persist):
                return blocks.rename(name, persist=persist) if name else blocks
        return blocks.update(name=name, persist=persist, pin=pin or None)

    def get(self, target: Value | str) -> Any:
        """Downloads a value, or the object of that name, as NumPy's array or SciPy's matrix."""
        if not isinstance(target, str):
            return target._read().to_user()
        for _ in range(MAX_ATTEMPTS - 1):
            found = self.find(target)
            with contextlib.suppress(errors.ObjectNotFoundError):  # It was bound anew meanwhile.
                return self.get(found)
        return self.get(self.find(target))

    def find(self, name: str) -> Any:
        """The Array or Matrix that has this name, or handle, now."""
        found = self._connection.call(
            rpc.GET_OBJECT, service.GetObjectRequest(object=object_ref(name))
        )
        return self._wrap(Slot.resident(found.object, None))

    __getitem__ = find
    __iter__ = None

    def __contains__(self, name: str) -> bool:
        with contextlib.suppress(errors.ObjectNotFoundError):
            return self.find(name) is not None
        return False

    def objects(self) -> list[Value]:
        """All that the server holds, for any client, oldest first."""
        self._connection.flush_drops()
        request = service.ListObjectsRequest()
        found: list[Value] = []
        while True:
            page = self._connection.call(rpc.LIST_OBJECTS, request)
            found += [self._wrap(Slot.resident(info, None)) for info in page.objects]
            if not page.next_page_token:
                return found
            request.page_token = page.next_page_token

    def rename(self, target: Value | str, name: str | None) -> None:
        """With None, takes the name away and leaves the object to this client."""
        self.update(target, name=name or "")

    def update(
        self,
        target: Value | str,
        *,
        name: str | None = None,
        persist: bool | None = None,
        pin: bool | None = None,
    ) -> data.ObjectInfo:
        """Makes all the changes, or none. None changes nothing, and an empty name takes it away.

        With `persist` a named object is on the server's disk, and comes back after a restart. With
        `pin` it never spills from the device, which needs the role admin.
        """
        return self._update(target, name=name, persist=persist, pin=pin)

    def _update(self, target: Value | str, **changes: Any) -> data.ObjectInfo:
        connection, target = self._connection, _named.fixed(target)
        request = service.UpdateObjectRequest(
            object=object_ref(target), session=connection.session(), **changes
        )
        # If it arrived a second time, the name might belong to another object by then.
        call = connection.call_once if request.object.name else connection.call
        info = call(rpc.UPDATE_OBJECT, request).object
        if isinstance(target, Value):
            # One that had no name stays in the session that it was in.
            if target.name and request.HasField("name"):
                target._slot.owner = connection
            target._slot.info = info
            target._slot.take_prefetched()  # With a name, another client may delete it.
        return info

    def delete(self, target: Value | str) -> None:
        request = service.DeleteObjectRequest(object=object_ref(target))
        self._connection.call_once(rpc.DELETE_OBJECT, request)
        if isinstance(target, Value) and not isinstance(target, _named.Named):
            target._slot.take_prefetched()

    def release_regions(self) -> None:
        """Gives the server back the shared memory that this client keeps for its next transfers."""
        self._transfers.make_room()

    def info(self) -> service.GetServerInfoResponse:
        """The server's id, version, backend, memory and limits."""
        self._connection.flush_drops()
        return self._connection.call(rpc.GET_SERVER_INFO, service.GetServerInfoRequest())

    def progress(self, request_id: str) -> service.GetProgressResponse:
        """How far the batch with that `request_id` has come. Call it from another thread."""
        request = service.GetProgressRequest(request_id=request_id)
        return self._connection.call(rpc.GET_PROGRESS, request)

    def prepare(
        self,
        function: Callable[..., Value | Sequence[Value]],
        *examples: Operand,
        fetch: bool = False,
    ) -> Prepared:
        """Records the operations of one call of `function`, on arguments like the examples.

        With `fetch`, the results come back with each reply in place of staying on the server.
        """
        return Prepared(self, function, examples, fetch)
