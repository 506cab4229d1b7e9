"""Steps that have yet to run, and the values that connect them."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from sparsed._connection import Connection
from sparsed._host import UNKNOWN, HostObject, Type
from sparsed.v1 import batch_pb2, data_pb2

_serials = itertools.count()


class Factor(NamedTuple):
    """How `cholesky` laid out its result."""

    triangle: str
    packed: bool


# By handle, so that a named factor is still known when it is looked up.
_factors: dict[str, Factor] = {}


class Slot:
    """Where a value is: on the server, in this process, in a variable, or still to come of a step.

    Steps hold slots, and only users hold Values. So an output whose Value is gone by the time its
    step runs is a temporary, and never becomes an object.
    """

    info: data_pb2.ObjectInfo | None = None
    # Frees the object when the slot goes.
    owner: Connection | None = None
    # The slot that owns the object, if a repeated request id delivered it a second time.
    first: Slot | None = None
    host: HostObject | None = None
    # Gives a copy that came with the step's reply, to the first reader alone.
    prefetched: Callable[[], HostObject] | None = None
    # Whether a step gave this matrix its pattern, for as long as there is no `info` to say so.
    computed = False
    variable = ""
    # For a variable: whether it stands for data from this process.
    local = False
    # For a variable: whether a Cholesky step inferred `factored` from it.
    factor_implied = False
    # For a variable: the layout in which a Cholesky step reads it as a factor.
    read_as: Factor | None = None
    step: Step | None = None
    output = ""
    # Until its step has run, it can be used only inside this batch or loop.
    scope: Scope | None = None
    # What becomes of the output.
    name = ""
    persist: bool | None = None
    fetch = False
    # If not, a fetched output can be read only once.
    keep = True

    def __init__(self, type: Type) -> None:
        self.type = type

    @property
    def factor(self) -> Factor | None:
        return None if self.info is None else _factors.get(self.info.handle)

    @property
    def has_upload_order(self) -> bool:
        return not (self.computed if self.info is None else self.info.computed)

    @staticmethod
    def of(type: Type, factor: Factor | None = None) -> Slot:
        """One that a step, or a variable, will fill."""
        slot = Slot(type) if factor is None else _FactorSlot(type, factor)
        slot.computed = True
        return slot

    @staticmethod
    def holding(host: HostObject) -> Slot:
        slot = Slot(host.type)
        slot.host = host
        return slot

    @staticmethod
    def resident(info: data_pb2.ObjectInfo, owner: Connection | None) -> Slot:
        slot = Slot(Type.of(info))
        slot.info, slot.owner = info, owner
        return slot

    @staticmethod
    def bound_in(scope: Scope, like: Slot) -> Slot:
        slot = Slot.of(like.type._replace(entries=UNKNOWN), like.factor)
        depth = len(open_scopes(scope.client))
        slot.variable, slot.scope = f"v{depth}.{next(scope.variables)}", scope
        return slot

    def take_prefetched(self) -> Callable[[], HostObject] | None:
        read: Callable[[], HostObject] | None = vars(self).pop("prefetched", None)  # Atomic.
        return read

    def __del__(self) -> None:
        if self.owner is not None and self.info is not None:
            self.owner.drop(self.info)


class _FactorSlot(Slot):
    """Holds a Cholesky factor, and enters it in `_factors` once it has a name."""

    def __init__(self, type: Type, factor: Factor) -> None:
        super().__init__(type)
        self._factor = factor

    @property
    def factor(self) -> Factor:
        return self._factor

    def __setattr__(self, attribute: str, value: Any) -> None:
        super().__setattr__(attribute, value)
        if attribute == "info" and value is not None and value.name:
            _factors[value.handle] = self._factor


class Holder(Protocol):
    """A user's reference to a slot. Once it is collected, nobody can read that output."""

    @property
    def _slot(self) -> Slot: ...


class Outcome:
    """Gets a step's part of the reply. Unlike the step, it holds on to no operand."""

    result: batch_pb2.StepResult | None = None

    def read(self) -> batch_pb2.StepResult:
        if self.result is None:
            raise RuntimeError("it has no outcome: it has not run yet, or ran inside a loop")
        return self.result


class Step:
    """`fields` are those of the operation's message, with slots and steps in place of theirs."""

    outcome: Outcome | None = None
    require_success = False

    def __init__(self, operation: str, fields: dict[str, Any]) -> None:
        self.serial = next(_serials)
        self.operation = operation
        self.fields = fields
        self.outputs: list[weakref.ref[Holder]] = []


class Scope:
    """Collects the steps of a batch or a loop while it is open."""

    def __init__(self, client: object) -> None:
        self.client = client
        self.steps: list[Step] = []
        # Outputs that are wanted even if the user holds no reference.
        self.held: list[Holder] = []
        self.parent: Scope | None = None
        self.open = False
        # Whether it belongs to one method call, so that no user code runs while it is open.
        self.immediate = False
        self.variables = itertools.count()

    def enter(self) -> None:
        self.parent = _innermost.get()
        self._token = _innermost.set(self)
        self.open = True

    def leave(self) -> tuple[list[Step], list[Holder]]:
        _innermost.reset(self._token)
        self.open = False
        collected = self.steps, self.held
        self.steps, self.held = [], []
        return collected


_innermost: ContextVar[Scope | None] = ContextVar("scope", default=None)


def open_scopes(client: object) -> list[Scope]:
    """Of this thread or task, the innermost first."""
    scopes = []
    scope = _innermost.get()
    while scope is not None:
        if scope.open and scope.client is client:
            scopes.append(scope)
        scope = scope.parent
    return scopes


def slots_in(field: object) -> Iterator[Slot]:
    if isinstance(field, Slot):
        yield field
    elif isinstance(field, Step):
        yield from slots_in(field.fields)
    elif isinstance(field, dict | list):
        for part in field.values() if isinstance(field, dict) else field:
            yield from slots_in(part)


def with_dependencies(steps: Iterable[Step]) -> list[Step]:
    """Adds the steps outside any scope that these wait for, and puts all in order."""
    found = set(steps)
    waiting = list(found)
    while waiting:
        for slot in slots_in(waiting.pop()):
            if slot.step is not None and slot.scope is None and slot.step not in found:
                found.add(slot.step)
                waiting.append(slot.step)
    return sorted(found, key=lambda step: step.serial)
