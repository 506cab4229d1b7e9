"""What arrays and matrices on the server share."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, Self, cast

import numpy as np

from sparsed import _dtypes, errors
from sparsed._graph import Slot
from sparsed._host import UNKNOWN, HostObject, Type
from sparsed._protocols import BlockingClient, ValueClient
from sparsed.v1 import data_pb2


class Value:
    """An object never changes. One without a name is freed when the last reference to it goes."""

    # Makes SciPy's matrices leave mixed operations to us.
    __array_priority__ = 100.0

    def __init__(self, client: ValueClient[Any, Any], slot: Slot) -> None:
        self._client = client
        self._slot = slot

    @property
    def _type(self) -> Type:
        return self._slot.type

    @property
    def shape(self) -> tuple[int, ...]:
        """In a batch, an extent that depends on data is -1."""
        return self._type.shape

    @property
    def ndim(self) -> int:
        return len(self._type.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._type.dtype

    @property
    def handle(self) -> str:
        return self._info().handle

    @property
    def name(self) -> str | None:
        """As this client last knew it."""
        info = self._slot.info
        return (self._slot.name if info is None else info.name) or None

    @property
    def version(self) -> str | None:
        """What the copies of one put through a cluster share, as this client last knew it."""
        info = self._slot.info
        return None if info is None else info.version or None

    def info(self) -> data_pb2.ObjectInfo:
        """Asks the server for its memory, layout, bytes_per_entry and so on."""
        found: Value = self._blocking("find").find(self.handle)
        return found._info()

    def rename(self, name: str | None, *, persist: bool | None = None) -> Self:
        """Binds a name, and deletes any object that had it. A named object outlives this client.

        It is persistent if the name was, unless `persist` says otherwise. Inside a batch, the
        names of its results appear together when it has run.
        """
        slot = self._slot
        if slot.step is not None and slot.scope is not None and slot.scope.open:
            slot.name, slot.persist = name or "", persist
            slot.scope.held.append(self)
        elif persist is None:
            self._blocking("rename").rename(self, name)
        else:
            self.update(name=name or "", persist=persist)
        return self

    def update(
        self, *, name: str | None = None, persist: bool | None = None, pin: bool | None = None
    ) -> Self:
        """Names it, makes it persistent or pins it. See `Client.update`."""
        self._blocking("update").update(self, name=name, persist=persist, pin=pin)
        return self

    def delete(self) -> None:
        self._blocking("delete").delete(self)

    def astype(self, dtype: object) -> Self:
        result: Self = self._client.cast(self, dtype)
        return result

    def __await__(self) -> Generator[Any, None, Self]:
        """With the asyncio client, computes it."""
        if self._client._eager:
            raise TypeError("only the values of a client from sparsed.aio are awaited")
        yield from self._client._executor.compute([self._slot]).__await__()
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __copy__(self) -> Self:
        return self

    def __repr__(self) -> str:
        type = self._type
        extents = "x".join("?" if n == UNKNOWN else str(n) for n in type.shape) or "scalar"
        parts = [f"{_dtypes.NAMES[type.dtype]} {extents}"]
        if type.block_size:
            count = "" if type.entries == UNKNOWN else f"{type.entries // type.block_size**2:,} "
            parts.append(f"{count}blocks of {type.block_size}")
        elif type.kind == "sparse" and type.entries != UNKNOWN:
            parts.append(f"{type.entries:,} entries")
        return f"<sparsed.{self._describe(', '.join(parts))}>"

    def _describe(self, contents: str) -> str:
        slot = self._slot
        title = type(self).__name__ + (f" {self.name!r}" if self.name else "")
        if slot.info is None:
            state = "not computed yet" if slot.host is None else "in this process"
            return f"{title} {contents}, {state}"
        if slot.host is not None and not self.shape:
            contents += f" {slot.host.to_user()}"
        layout = f", {slot.info.layout}" if slot.info.layout else ""
        where = self._client._connection.address
        return f"{title} {contents}{layout}, {slot.info.bytes:,} bytes at {where}"

    def _info(self) -> data_pb2.ObjectInfo:
        if self._slot.info is None and self._slot.host and self._client._connection.read_only:
            raise errors.PermissionDeniedError(
                "this value is not on the server: a token of the role read cannot keep results"
            )
        if self._slot.info is None and self._slot.host:
            raise RuntimeError("this value is in this process, and on no server: put it first")
        if self._slot.info is None:
            raise RuntimeError(
                "this value has not been computed: its batch is still open or has failed, it is "
                "local to a loop, or it has not been awaited"
            )
        return self._slot.info

    def _blocking(self, method: str) -> BlockingClient:
        if not self._client._eager:
            raise TypeError(f"this would block the event loop: use `await gpu.{method}(...)`")
        return cast(BlockingClient, self._client)

    def _read(self) -> HostObject:
        """A copy that nothing else shares."""
        if self._slot.host is not None:
            return self._slot.host.copy()
        return self._read_prefetched() or self._download()

    def _read_prefetched(self) -> HostObject | None:
        # In a forked child, the copy lies in a region that the parent may have reused.
        self._client._connection.check_open()
        read = self._slot.take_prefetched()
        return None if read is None else read()

    def _download(self) -> HostObject:
        self._blocking("get")
        return self._client._transfers.download(self.handle, self._type, self.name)


def object_ref(target: Value | str) -> data_pb2.ObjectRef:
    """A string is a name, unless it has a handle's prefix."""
    word = target if isinstance(target, str) else target.handle
    if word.startswith("obj:"):
        return data_pb2.ObjectRef(handle=word)
    return data_pb2.ObjectRef(name=word)
