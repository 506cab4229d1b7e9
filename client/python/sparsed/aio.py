"""The asyncio client.

async with sparsed.aio.connect() as gpu:
    A = await gpu.put(scipy_matrix)
    y = await gpu.get(A @ (A @ x))
    result = await gpu.solve(A, b)
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine, Generator, Sequence
from typing import Any, ParamSpec, Self, TypeVar

from sparsed import _connection as rpc
from sparsed import _transfer, errors
from sparsed import client as blocking
from sparsed._graph import Step, with_dependencies
from sparsed._operations import Operations
from sparsed._request import Request, execute_message
from sparsed.prepared import Prepared
from sparsed.v1 import data_pb2 as data
from sparsed.v1 import service_pb2 as service
from sparsed.values import Operand, Value

P = ParamSpec("P")
R = TypeVar("R")


async def _in_thread(function: Callable[P, R], *arguments: P.args, **options: P.kwargs) -> R:
    """For copying and small calls. Cancelling it stops any transfer under way."""
    abandoned = threading.Event()
    token = _transfer.abandoned.set(abandoned)
    try:
        return await asyncio.to_thread(function, *arguments, **options)
    finally:
        abandoned.set()
        _transfer.abandoned.reset(token)


class AsyncClient(Operations):
    """Has the methods of Client, but an operation waits until its result is awaited.

    It then runs in one request with all that it depends on. Cancelling the task cancels the work.
    """

    _eager = False

    def __init__(self, inner: blocking.Client) -> None:
        super().__init__(inner._connection, inner._transfers)
        self._inner = inner

    async def close(self) -> None:
        await _in_thread(self._inner.close)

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
        persist: bool = False,
        pin: bool = False,
    ) -> Any:
        value = await _in_thread(
            self._inner.put,
            given,
            name,
            dtype=dtype,
            block_size=block_size,
            keep_mapping=keep_mapping,
            analyse=analyse,
            persist=persist,
            pin=pin,
        )
        return self._wrap(value._slot)

    async def get(self, target: Value | str) -> Any:
        """Computes a value if need be, and returns it as NumPy's array or SciPy's matrix."""
        if isinstance(target, str):
            return await _in_thread(self._inner.get, target)
        target._slot.fetch = True
        await target
        twin = self._inner._wrap(target._slot)
        if target._slot.host is not None:
            return self._inner.get(twin)
        return await _in_thread(self._inner.get, twin)

    async def find(self, name: str) -> Any:
        return self._wrap((await _in_thread(self._inner.find, name))._slot)

    async def objects(self) -> list[Value]:
        return [self._wrap(value._slot) for value in await _in_thread(self._inner.objects)]

    async def rename(self, target: Value | str, name: str | None) -> None:
        await self._compute(target)
        await _in_thread(self._inner.rename, target, name)

    async def update(
        self,
        target: Value | str,
        *,
        name: str | None = None,
        persist: bool | None = None,
        pin: bool | None = None,
    ) -> data.ObjectInfo:
        await self._compute(target)
        return await _in_thread(self._inner.update, target, name=name, persist=persist, pin=pin)

    async def delete(self, target: Value | str) -> None:
        await _in_thread(self._inner.delete, target)

    async def info(self) -> service.GetServerInfoResponse:
        return await _in_thread(self._inner.info)

    async def prepare(
        self,
        function: Callable[..., Value | Sequence[Value]],
        *examples: Operand,
        fetch: bool = False,
    ) -> Prepared:
        await self._compute(*examples)
        return await _in_thread(Prepared, self, function, examples, fetch)

    async def _compute(self, *operands: Operand) -> None:
        slots = [operand._slot for operand in operands if isinstance(operand, Value)]
        if any(slot.scope is not None for slot in slots):
            raise RuntimeError("this value is local to a loop, or its batch has not run")
        if steps := [slot.step for slot in slots if slot.step is not None]:
            await self._run(with_dependencies(steps))

    async def _run(
        self, steps: list[Step], timeout: float | None = None, **options: Any
    ) -> service.ExecuteResponse:
        request = Request(self._connection, self._transfers)
        options["steps"] = request.deliver(steps)
        response = await self._execute(request, options, timeout)
        request.absorb(response)
        if options.get("request_id"):
            request.share_results()
        return response

    async def _call_prepared(self, prepared: Prepared, arguments: Sequence[Operand]) -> Any:
        await self._compute(*arguments)
        request = Request(self._connection, self._transfers)
        fields = prepared._encode(arguments, request)
        return prepared._results(await self._execute(request, fields, None))

    async def _execute(
        self, request: Request, fields: dict[str, Any], timeout: float | None
    ) -> service.ExecuteResponse:
        connection = self._connection
        if connection.behind:
            await _in_thread(connection.settle)
        if request.needs_upload:
            await _in_thread(request.upload)
        session = connection.current_session or await _in_thread(connection.session)
        message = execute_message(fields, session)
        try:
            return await connection.call_async(rpc.EXECUTE, message, timeout, request.rule)
        except (errors.OutOfMemoryError, errors.QuotaExceededError):
            await _in_thread(connection.settle)
            return await connection.call_async(rpc.EXECUTE, message, timeout, request.rule)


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
        return Connecting(_in_thread(open, *arguments, **options))

    start.__doc__ = open.__doc__
    return start


connect = _connecting(blocking.connect)
local = _connecting(blocking.local)
