"""Batches that the server checks and plans once."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from sparsed import _connection as rpc
from sparsed import _retry
from sparsed._graph import Factor, Scope, Slot, open_scopes, with_dependencies
from sparsed._host import HostObject, Type
from sparsed._request import Request, warn_of_failures
from sparsed.v1 import batch_pb2, operations_pb2, service_pb2
from sparsed.values import Operand, Value

if TYPE_CHECKING:
    from sparsed._operations import Operations


class Prepared:
    """Call it with new arguments to run the function that was given to `prepare`.

    On a GPU, a batch of small steps is replayed as a CUDA graph. With the asyncio client, await the
    call.
    """

    def __init__(
        self,
        client: Operations,
        function: Callable[..., Value | Sequence[Value]],
        examples: Sequence[Operand],
        fetch: bool,
    ) -> None:
        self._client: Any = client
        self._fetch = fetch
        # Whether the last call was replayed as a CUDA graph.
        self.ran_as_graph = False
        self._check_unscoped()
        connection = client._connection
        self._keeps = not fetch and not connection.read_only
        given = [client._alike(example)[0] for example in examples]

        scope = Scope(client)
        inputs = [Slot.bound_in(scope, slot) for slot in given]
        for slot, example in zip(inputs, examples, strict=True):
            slot.local = not isinstance(example, Value)
        scope.enter()
        try:
            returned = function(*map(client._wrap, inputs))
            self._single = not isinstance(returned, Sequence)
            values = list(returned) if isinstance(returned, Sequence) else [returned]
            if not all(isinstance(v, Value) and v._slot.scope is scope for v in values):
                raise TypeError("a prepared function returns the arrays or matrices that it makes")
            outputs = [value._slot for value in values]
        finally:
            steps, held = scope.leave()
        if held:
            raise RuntimeError("a prepared function cannot name a value: rename what it returns")

        request = Request(connection, client._transfers)
        steps = with_dependencies(steps)
        messages = [request.encode(step) for step in steps]
        self._places: list[tuple[int, int]] = []
        for slot in outputs:
            if slot.step is None:
                raise TypeError("a prepared function cannot return one of its arguments")
            listed = messages[index := steps.index(slot.step)].setdefault("outputs", [])
            self._places.append((index, len(listed)))
            delivery = {"keep": True} if self._keeps else {"encoding": batch_pb2.ENCODING_BYTES}
            listed.append({"output": slot.output} | delivery)
        request.upload()
        self._constants = request.operands, request.regions
        self._inputs = {slot.variable: slot for slot in inputs}
        self._factors = [slot.factor for slot in outputs]

        message = service_pb2.PrepareRequest(steps=messages, session=connection.session())
        for variable, slot in zip(self._inputs, given, strict=True):
            outline = slot.host.message(False) if slot.host else {"handle": _handle(slot)}
            message.inputs[variable].CopyFrom(operations_pb2.Operand(**outline))
        self._id = connection.call(rpc.PREPARE, message).prepared
        release = service_pb2.ReleasePreparedRequest(prepared=self._id)
        weakref.finalize(self, connection.later, rpc.RELEASE_PREPARED, release)

    def __call__(self, *arguments: Operand) -> Any:
        """Returns what the function did: remote values, or with `fetch` NumPy's and SciPy's."""
        self._check_unscoped()
        if len(arguments) != len(self._inputs):
            raise TypeError(f"expected {len(self._inputs)} arguments, not {len(arguments)}")
        pairs = zip(arguments, self._inputs.values(), strict=True)
        fitted = [self._fitted(index, *pair) for index, pair in enumerate(pairs)]
        return self._client._call_prepared(self, fitted)

    def __repr__(self) -> str:
        return f"<sparsed.Prepared of {len(self._inputs)} arguments, {len(self._places)} results>"

    def _check_unscoped(self) -> None:
        if open_scopes(self._client):
            raise RuntimeError("a prepared batch is a request of its own, not part of another")

    def _fitted(self, index: int, argument: Operand, variable: Slot) -> Any:
        """The argument as a value of its example's type."""
        client, dtype = self._client, variable.type.dtype
        given = client._fitted(argument, variable, f"argument {index}", "prepare with an example")
        if isinstance(given, Value):
            return given if given.dtype == dtype else client.cast(given, dtype)
        return client._wrap(client._slot_of(given, dtype))

    def _encode(self, arguments: Sequence[Value], request: Request) -> dict[str, Any]:
        inputs = {}
        for variable, given in zip(self._inputs, arguments, strict=True):
            slot = given._slot
            self._client._check_visible(slot, [])
            inputs[variable] = request.operand(slot)
        if self._keeps:
            request.rule = _retry.UNDER_ID
        return {"prepared": self._id, "inputs": inputs}

    def _results(self, response: service_pb2.ExecuteResponse) -> Any:
        self.ran_as_graph = response.ran_as_graph
        steps = {result.index: result for result in response.steps}
        outputs = [steps[step].outputs[index] for step, index in self._places]
        results = list(map(self._result, outputs, self._factors))
        warn_of_failures(response)
        return results[0] if self._single else tuple(results)

    def _result(self, output: batch_pb2.OutputResult, factor: Factor | None) -> Any:
        if self._keeps:
            slot = Slot.of(Type.of(output.object), factor)
            slot.info, slot.owner = output.object, self._client._connection
            return self._client._wrap(slot)
        host = HostObject.of(output.contents)
        if self._fetch:
            return host.copy().to_user()
        slot = Slot.of(host.type, factor)
        slot.host = host
        return self._client._wrap(slot)


def _handle(slot: Slot) -> str:
    if slot.info is None:
        raise RuntimeError("an example has not been computed")
    return slot.info.handle
