"""The asyncio client.

async with sparsed.aio.connect() as gpu:
    A = await gpu.put(scipy_matrix)
    y = await gpu.get(A @ (A @ x))
    result = await gpu.solve(A, b)
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator, Sequence
from typing import Any, ParamSpec, Self, TypeVar

from sparsed import _host, _named
from sparsed import client as blocking
from sparsed._cancellation import in_thread
from sparsed._protocols import Operand
from sparsed.prepared import Prepared
from sparsed.v1 import data_pb2 as data
from sparsed.v1 import service_pb2 as service
from sparsed.values import Value

P = ParamSpec("P")
R = TypeVar("R")


class AsyncClient(_named.NamedOps):
    """Has the methods of Client, but an operation waits until its result is awaited.

    It then runs in one request with all that it depends on. Cancelling the task cancels the work.
    """

    _eager = False

    def __init__(self, inner: blocking.Client) -> None:
        super().__init__(inner._connection, inner._transfers)
        self._inner = inner

    async def close(self) -> None:
        await in_thread(self._inner.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def put(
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
        value = await in_thread(
            self._inner.put,
            _host.bound_to_stream(given, block_size),
            name,
            dtype=dtype,
            block_size=block_size,
            keep_mapping=keep_mapping,
            analyse=analyse,
            shard=shard,
            persist=persist,
            pin=pin,
        )
        return self._wrap(value._slot)

    async def get(self, target: Value | str) -> Any:
        """Computes a value if need be, and returns it as NumPy's array or SciPy's matrix."""
        if isinstance(target, str):
            return await in_thread(self._inner.get, target)
        if isinstance(target, _named.Named):
            return await in_thread(self._inner.get, target._through(self._inner))
        target._slot.fetch = True
        await target
        twin = self._inner._wrap(target._slot)
        if target._slot.host is not None:
            return self._inner.get(twin)
        return await in_thread(self._inner.get, twin)

    async def export(self, target: Value, convert: Callable[[Any], R]) -> R:
        """Computes an array if need be, and converts it, as `cupy.from_dlpack` does."""
        if isinstance(target, _named.Named):
            return await in_thread(convert, target._through(self._inner))
        await target
        return await in_thread(convert, self._inner._wrap(target._slot))

    async def release_regions(self) -> None:
        await in_thread(self._inner.release_regions)

    async def find(self, name: str) -> Any:
        return self._wrap((await in_thread(self._inner.find, name))._slot)

    async def objects(self) -> list[Value]:
        return [self._wrap(value._slot) for value in await in_thread(self._inner.objects)]

    async def rename(self, target: Value | str, name: str | None) -> None:
        await self._compute(target := _named.fixed(target))
        await in_thread(self._inner.rename, target, name)

    async def update(
        self,
        target: Value | str,
        *,
        name: str | None = None,
        persist: bool | None = None,
        pin: bool | None = None,
    ) -> data.ObjectInfo:
        await self._compute(target := _named.fixed(target))
        return await in_thread(self._inner.update, target, name=name, persist=persist, pin=pin)

    async def delete(self, target: Value | str) -> None:
        await in_thread(self._inner.delete, target)

    async def info(self) -> service.GetServerInfoResponse:
        return await in_thread(self._inner.info)

    async def progress(self, request_id: str) -> service.GetProgressResponse:
        return await in_thread(self._inner.progress, request_id)

    async def prepare(
        self,
        function: Callable[..., Value | Sequence[Value]],
        *examples: Operand,
        fetch: bool = False,
    ) -> Prepared:
        examples = tuple(map(_named.current, examples))
        await self._compute(*examples)
        return await in_thread(Prepared, self, function, examples, fetch)

    async def _compute(self, *operands: Operand) -> None:
        await self._executor.compute([x._slot for x in operands if isinstance(x, Value)])


class Connecting:
    """Await it for the client, or use it in `async with`."""

    def __init__(self, opening: Coroutine[Any, Any, blocking.Client]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, AsyncClient]:
        return AsyncClient((yield from self._opening.__await__()))

    async def __aenter__(self) -> AsyncClient:
        self._client = await self
        return self._client

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()


def _connecting(open: Callable[P, blocking.Client]) -> Callable[P, Connecting]:
    def start(*arguments: P.args, **options: P.kwargs) -> Connecting:
        return Connecting(in_thread(open, *arguments, **options))

    start.__doc__ = open.__doc__
    return start


connect = _connecting(blocking.connect)
local = _connecting(blocking.local)
