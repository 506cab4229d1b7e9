"""Batches and loops: many operations in one request."""

from __future__ import annotations

from typing import Any, NamedTuple, Self, TypeVar, overload

from sparsed._graph import (
    Holder,
    Outcome,
    Scope,
    Slot,
    Step,
    open_scopes,
    slots_in,
    with_dependencies,
)
from sparsed._protocols import Operand
from sparsed._recorder import Recorder
from sparsed.array import Array
from sparsed.v1 import batch_pb2, service_pb2
from sparsed.values import Value

V = TypeVar("V", bound=Value)


class Timing(NamedTuple):
    operation: str
    algorithm: str
    gpu_us: float


class Batch:
    """Collects the operations of a `with` block, and runs them as one request at its end.

    The results that the program still refers to by then stay on the server, and the others are
    temporaries. If the block raises or the request fails, there are no results. A batch inside
    another batch or a loop is part of that. With the asyncio client, write `async with`.
    """

    def __init__(self, client: Recorder, timeout: float | None, options: dict[str, Any]) -> None:
        self._client = client
        self._timeout = timeout
        self._options = options
        self._scope = Scope(client)
        self._operations: list[str] = []
        self._response: service_pb2.ExecuteResponse | None = None

    def fetch(self, *values: Value) -> None:
        """Has small dense results come with the reply, so that reading them needs no call."""
        for value in values:
            value._slot.fetch = True

    @property
    def timings(self) -> list[Timing]:
        """One for each step, if the batch asked for them."""
        return [
            Timing(self._operations[step.index], step.timing.algorithm, step.timing.gpu_us)
            for step in self._reply().steps
            if step.HasField("timing")
        ]

    @property
    def coalesced_with(self) -> int:
        """How many other requests shared a pass over the matrix with this one."""
        return self._reply().coalesced_with

    def __enter__(self) -> Self:
        if not self._client._eager:
            raise TypeError("with the asyncio client, write `async with gpu.batch()`")
        return self._enter()

    def __exit__(self, error: object, *_: object) -> None:
        steps, _held = self._leave()
        if steps and error is None:
            self._response = self._client._executor.run(steps, self._timeout, **self._options)

    async def __aenter__(self) -> Self:
        if self._client._eager:
            raise TypeError("`async with` needs a client from sparsed.aio")
        return self._enter()

    async def __aexit__(self, error: object, *_: object) -> None:
        steps, _held = self._leave()
        if steps and error is None:
            executor = self._client._executor
            self._response = await executor.run_async(steps, self._timeout, **self._options)

    def _enter(self) -> Self:
        if not open_scopes(self._client):
            self._scope = Scope(self._client)
            self._scope.enter()
        elif self._timeout is not None or any(self._options.values()):
            raise ValueError("only the outermost batch takes options")
        return self

    def _leave(self) -> tuple[list[Step], list[Holder]]:
        if not self._scope.open:
            return [], []
        steps, held = self._scope.leave()
        steps = with_dependencies(steps)
        self._operations = [step.operation for step in steps]
        self._response = None if steps else service_pb2.ExecuteResponse()
        return steps, held

    def _reply(self) -> service_pb2.ExecuteResponse:
        if self._response is None:
            raise RuntimeError("the batch has not run")
        return self._response


class Loop:
    """The operations of its `with` block are one turn, which the server repeats.

        with gpu.repeat(100) as loop:
            v = loop.carry(start)
            w = A @ v
            loop.next(v, w / w.norm())
        v.numpy()  # After the block, v is what the last turn left.

    Only carried values leave the loop. With the asyncio client, await one of them. A loop is false
    if it missed its condition, or a step in it failed.
    """

    def __init__(self, client: Recorder, max_turns: int, require_success: bool) -> None:
        self._client = client
        self._max_turns = max_turns
        self._require_success = require_success
        self._scope = Scope(client)
        self._carried: list[tuple[Value, dict[str, Any]]] = []
        self._until: dict[str, Any] | None = None
        self._outcome = Outcome()

    @overload
    def carry(self, initial: V) -> V: ...
    @overload
    def carry(self, initial: object) -> Any: ...
    def carry(self, initial: Operand) -> Any:
        """A value as it is at the start of each turn. It stays the same unless `next` is called."""
        self._check_open()
        (first,) = self._client._promote(initial)
        self._hoist(self._visible(first))
        slot = Slot.bound_in(self._scope, first)
        value = self._client._wrap(slot)
        self._carried.append((value, {"name": slot.variable, "initial": first, "next": slot}))
        return value

    def next(self, carried: Value, value: Operand) -> None:
        """Says what a carried value is in the next turn. It keeps its type and shape."""
        self._check_open()
        for known, fields in self._carried:
            if known is carried:
                slot, client = carried._slot, self._client
                value = client._check_assignable(
                    value, slot, "the next value", "carry an initial value"
                )
                fields["next"] = self._visible(client._slot_of(value, slot.type.dtype))
                return
        raise ValueError("`next` takes a value that this loop's `carry` returned")

    def until(
        self, value: Array, *, at_most: float | None = None, at_least: float | None = None
    ) -> None:
        """Stops after a turn that brings a scalar within the bound. Not getting there warns."""
        self._check_open()
        if (at_most is None) == (at_least is None):
            raise ValueError("`until` takes either at_most or at_least")
        slot = self._visible(self._client._promote(value)[0])
        self._until = {"value": slot, "at_most": at_most, "at_least": at_least}

    @property
    def turns(self) -> int:
        return self._outcome.read().repeat.turns

    @property
    def reason(self) -> str:
        """Why it stopped: condition_met, turn_limit or not_finite."""
        number = self._outcome.read().repeat.reason
        name: str = batch_pb2.DESCRIPTOR.enum_types_by_name["StopReason"].values[number].name
        return name.removeprefix("STOP_REASON_").lower()

    def __bool__(self) -> bool:
        return not self._outcome.read().failure

    def __enter__(self) -> Self:
        self._scope.enter()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        steps, held = self._scope.leave()
        carried, until = self._carried, self._until
        self._carried, self._until = [], None
        if error is not None:
            return
        if held:
            raise RuntimeError("a value inside a loop cannot be named: carry it out first")
        # The steps come first, since the rest refers to them.
        fields = {"steps": steps, "carried": [c for _, c in carried], "until": until}
        step = Step("repeat", fields | {"max_turns": self._max_turns})
        step.outcome, step.require_success = self._outcome, self._require_success
        for value, ends in carried:
            value._slot = Slot.of(value._slot.type, ends["next"].factor)
        self._client._attach(step, {c["name"]: value for value, c in carried}, checked=True)

    def _hoist(self, initial: Slot) -> None:
        """Moves the steps of `carry(A @ x)`, which were recorded inside the loop, before it."""
        waiting = [initial] if initial.scope is self._scope else []
        inside, steps = set(waiting), set()
        while waiting:
            if (step := waiting.pop().step) is None:
                raise RuntimeError("an initial value cannot depend on a carried one")
            steps.add(step)
            found = {slot for slot in slots_in(step) if slot.scope is self._scope} - inside
            inside |= found
            waiting += found
        moved = [step for step in self._scope.steps if step in steps]
        self._scope.steps = [step for step in self._scope.steps if step not in steps]
        inside |= {v._slot for step in moved for ref in step.outputs if (v := ref()) is not None}
        outer = next(iter(open_scopes(self._client)[1:]), None)
        for slot in inside:
            slot.scope = outer
        if outer is not None:
            outer.steps += moved

    def _visible(self, slot: Slot) -> Slot:
        self._client._check_visible(slot, open_scopes(self._client))
        return slot

    def _check_open(self) -> None:
        if open_scopes(self._client)[:1] != [self._scope]:
            raise RuntimeError("call this directly inside the loop's `with` block")
