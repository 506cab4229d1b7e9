"""The asyncio client.

async with sparsed.aio.connect() as gpu:
    A = await gpu.put(scipy_matrix)
    y = await gpu.get(A @ (A @ x))
    result = await gpu.solve(A, b)
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Coroutine, Generator, Sequence
from typing import Any, ParamSpec, Self

from sparsed import _connection as rpc
from sparsed import _named, _retry, errors
from sparsed import client as blocking
from sparsed._cancellation import in_thread
from sparsed._graph import Step, with_dependencies
from sparsed._request import Request, execute_message
from sparsed.prepared import Prepared
from sparsed.v1 import data_pb2 as data
from sparsed.v1 import service_pb2 as service
from sparsed.values import Operand, Value

P = ParamSpec("P")


class AsyncClient(_named.Following):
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
        persist: bool | None = None,
        pin: bool = False,
    ) -> Any:
        value = await in_thread(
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
            return await in_thread(self._inner.get, target)
        if isinstance(target, _named.Named):
            return await in_thread(self._inner.get, target._through(self._inner))
        target._slot.fetch = True
        await target
        twin = self._inner._wrap(target._slot)
        if target._slot.host is not None:
            return self._inner.get(twin)
        return await in_thread(self._inner.get, twin)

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
        for attempt in itertools.count(1):
            request, trace = Request(self._connection, self._transfers), prepared._trace
            now = [_named.current(argument) for argument in arguments]
            await self._compute(*now)
            try:
                fields = trace.encode(now, request)
                return prepared._results(trace, await self._execute(request, fields, None))
            except (errors.NotFoundError, errors.NameReboundError) as error:
                if not await in_thread(prepared._renew, trace, now, error, attempt):
                    raise

    async def _execute(
        self, request: Request, fields: dict[str, Any], timeout: float | None
    ) -> service.ExecuteResponse:
        connection = self._connection
        if not request.is_complete:
            await in_thread(request.complete)
        while True:
            session = connection.current_session or await in_thread(connection.session)
            try:
                return await self._send(execute_message(fields, session), timeout, request.rule)
            except errors.NotFoundError as error:
                if not await in_thread(request.repair, error):
                    raise

    async def _send(
        self, message: service.ExecuteRequest, timeout: float | None, rule: _retry.Rule
    ) -> service.ExecuteResponse:
        connection = self._connection
        try:
            return await connection.call_async(rpc.EXECUTE, message, timeout, rule)
        except rpc.NO_ROOM:
            await in_thread(connection.settle)
            return await connection.call_async(rpc.EXECUTE, message, timeout, rule)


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
