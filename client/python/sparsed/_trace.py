"""The steps that one call of a prepared function recorded, and their plan on the server."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

from sparsed import _binding, _retry, errors
from sparsed import _rpc as rpc
from sparsed._graph import Scope, Slot, with_dependencies
from sparsed._recorder import Recorder
from sparsed._request import Request
from sparsed.v1 import batch_pb2, operations_pb2, service_pb2
from sparsed.values import Value

Function: TypeAlias = Callable[..., Value | Sequence[Value]]


class Trace:
    """Keeps the function's local constants, so that it can be installed again."""

    _id = ""

    def __init__(
        self,
        client: Recorder,
        function: Function,
        examples: list[Slot],
        local: list[bool],
        keeps: bool,
    ) -> None:
        """`local` says which arguments stand for data of this process."""
        self._client = client
        self._keeps = keeps
        scope = Scope(client)
        self.inputs = [Slot.bound_in(scope, slot) for slot in examples]
        for slot, is_local in zip(self.inputs, local, strict=True):
            slot.local = is_local
        scope.enter()
        try:
            returned = function(*map(client._wrap, self.inputs))
            self.single = not isinstance(returned, Sequence)
            values = list(returned) if isinstance(returned, Sequence) else [returned]
            if not all(isinstance(v, Value) and v._slot.scope is scope for v in values):
                raise TypeError("a prepared function returns the arrays or matrices that it makes")
            outputs = [value._slot for value in values]
        finally:
            steps, held = scope.leave()
            # The trace is valid only while these names keep their types, even if the function
            # did no more than read a shape.
            self.bindings = list(_binding.made_in(scope))
        if held:
            raise RuntimeError("a prepared function cannot name a value: rename what it returns")

        self.constants = client._executor.new_request(lasting=True)
        steps = with_dependencies(steps)
        self._steps = [self.constants.encode(step) for step in steps]
        self.factors = [slot.factor for slot in outputs]
        # For each result: the index of its step, and its index among that step's outputs.
        self.places: list[tuple[int, int]] = []
        for slot in outputs:
            if slot.step is None:
                raise TypeError("a prepared function cannot return one of its arguments")
            listed = self._steps[index := steps.index(slot.step)].setdefault("outputs", [])
            self.places.append((index, len(listed)))
            delivery = {"keep": True} if keeps else {"encoding": batch_pb2.ENCODING_BYTES}
            listed.append({"output": slot.output} | delivery)
        self._followed = self.constants.bindings_as_variables()

    def installed(self, examples: Sequence[Slot]) -> Self:
        """A copy that the server has planned, and releases once the copy is dropped."""
        connection = self._client._connection
        request = self._client._executor.new_request()
        inputs = self._followed_inputs(request)
        for variable, slot in zip(self.inputs, examples, strict=True):
            if slot.host is None and slot.info is None:
                raise RuntimeError("an example has not been computed")
            outline = slot.host.message(False) if slot.host else request.operand(slot)
            inputs[variable.variable] = outline
        self.constants.complete()
        request.complete()
        plan = copy.copy(self)
        while True:
            message = service_pb2.PrepareRequest(steps=self._steps, session=connection.session())
            for name, operand in inputs.items():
                message.inputs[name].CopyFrom(operations_pb2.Operand(**operand))
            try:
                plan._id = connection.call(rpc.PREPARE, message).prepared
                break
            except errors.NotFoundError as error:
                if not self.constants.repair(error) and not request.repair(error):
                    raise
        release = service_pb2.ReleasePreparedRequest(prepared=plan._id)
        weakref.finalize(plan, connection.later, rpc.RELEASE_PREPARED, release)
        return plan

    def encode(self, arguments: Sequence[Value], request: Request) -> dict[str, Any]:
        """The fields of the ExecuteRequest for one call."""
        inputs = self._followed_inputs(request)
        for variable, given in zip(self.inputs, arguments, strict=True):
            self._client._check_visible(slot := given._slot, [])
            inputs[variable.variable] = request.operand(slot)
        if self._keeps:
            request.routes.rule = _retry.UNDER_ID
        return {"prepared": self._id, "inputs": inputs}

    def _followed_inputs(self, request: Request) -> dict[str, Any]:
        for binding in self.bindings:
            request.operand(binding)
        return {name: request.operand(binding) for name, binding in self._followed.items()}
