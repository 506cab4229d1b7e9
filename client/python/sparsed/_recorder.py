"""What every operation does: takes operands, and makes a step that runs now or is put off."""

from __future__ import annotations

import weakref
from typing import Any, Self

import numpy as np

from sparsed import _connection as rpc
from sparsed import _dtypes, _host, errors
from sparsed._dtypes import F64, I32, DType
from sparsed._graph import Slot, Step, open_scopes, slots_in, with_dependencies
from sparsed._host import Type
from sparsed._transfer import Transfers
from sparsed.matrix import Matrix
from sparsed.values import Array, Value


def choice(what: str, given: str, enum: Any, prefix: str) -> str:
    """The name of an enum's value from the user's word: "lower" gives "PART_LOWER"."""
    if (name := prefix + given.upper()) in enum.DESCRIPTOR.values_by_name:
        return name
    words = [value.name.removeprefix(prefix).lower() for value in enum.DESCRIPTOR.values[1:]]
    raise ValueError(f"{what} is one of {', '.join(words)}; not {given!r}")


class Recorder:
    # Whether a step outside any batch runs at once. Otherwise it waits to be awaited.
    _eager: bool

    def __init__(self, connection: rpc.Connection, transfers: Transfers) -> None:
        self._connection = connection
        self._transfers = transfers

    @property
    def address(self) -> str:
        return self._connection.address

    @property
    def server_id(self) -> str:
        """The server's --server-id when this client connected."""
        return self._connection.server.server_id

    def __repr__(self) -> str:
        connection = self._connection
        state = "closed" if connection.closed else connection.server.device
        return f"<sparsed.{type(self).__name__} {connection.address}: {state}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _multiply_at_once(self, a: Slot, x: Slot) -> Array | None:
        """None leaves the product to `spmv`."""
        return None

    def _wrap(self, slot: Slot) -> Any:
        client: Any = self
        return Array(client, slot) if slot.type.kind == "dense" else Matrix(client, slot)

    def _alike(self, *operands: Any, dtype: DType | None = None) -> list[Any]:
        """A slot for each operand, and None for None.

        Data from this process takes `dtype`, or else the type of the first remote operand, or else
        the widest of their own. Nothing on the server is converted.
        """
        slots: list[Slot | None] = []
        views = {}
        for given in operands:
            if isinstance(given, Value):
                self._check_here(given)
                slots.append(slot := given._slot)
                dtype = slot.type.dtype if dtype is None else dtype
                continue
            if given is not None:
                views[len(slots)] = _host.view_of(given)
            slots.append(None)
        if views and dtype is None:
            dtypes = {view.natural_dtype for view in views.values()}
            real = dtypes - {I32}
            dtype = F64 if len(real) > 1 else next(iter(real), I32)
        # The user may change an array before a step that is put off reads it.
        snapshot = bool(views) and (not self._eager or bool(open_scopes(self)))
        for index, view in views.items():
            # Fractions are not cut to fit integers: the server names the mismatch.
            exact = dtype == I32 and view.natural_dtype != I32
            host = view.astype(None if exact else dtype)
            slots[index] = slot = Slot.holding(host.copy() if snapshot else host)
            slot.boolean = view.arrays["values"].dtype == bool
        return slots

    def _check_here(self, value: Value) -> None:
        """Another client's value will do if that has the same server, by whatever address."""
        other = value._client
        if other is self or other.address == self.address or other.server_id == self.server_id:
            return
        if value._slot.info is None and value._slot.host is not None:  # It travels with the step.
            return
        what = f"the operand {value.name!r}" if value.name else "an operand"
        raise errors.OperandsApartError(
            f"{what} is on {other.address}, but the operation runs on {self.address}: take the "
            "operands from one call of the cluster's find or run, having put them with the same "
            "affinity= key or more replicas=; or pass a downloaded copy"
        )

    def _alike_or_numbers(self, *operands: Any) -> list[Any]:
        """For Map and Axpby, which take plain numbers too."""
        plain = [isinstance(given, int | float | np.integer | np.floating) for given in operands]
        slots = self._alike(*(None if p else x for p, x in zip(plain, operands, strict=True)))
        return [
            {"number": float(given)} if is_plain else slot
            for is_plain, given, slot in zip(plain, operands, slots, strict=True)
        ]

    def _apply(self, operation: str, type: Type, **fields: Any) -> Any:
        """Records an operation, and returns its first output."""
        return self._record(Step(operation, fields), {"": type})[0]

    def _record(self, step: Step, outputs: dict[str, Type]) -> list[Any]:
        values = [self._wrap(Slot(type)) for type in outputs.values()]
        self._attach(step, dict(zip(outputs, values, strict=True)))
        return values

    def _attach(self, step: Step, outputs: dict[str, Value], checked: bool = False) -> None:
        """Makes the values stand for the step's outputs, and runs it or puts it off."""
        scopes = open_scopes(self)
        waits = checked or self._check_visible(step, scopes)
        for name, value in outputs.items():
            slot = value._slot
            slot.step, slot.output, slot.scope = step, name, scopes[0] if scopes else None
            step.outputs.append(weakref.ref(value))
        if scopes:
            scopes[0].steps.append(step)
        elif self._eager:
            client: Any = self
            client._run_now(with_dependencies([step]) if waits else [step])

    @staticmethod
    def _check_visible(operands: object, scopes: list[Any]) -> bool:
        """Returns whether any operand is still to come."""
        waits = False
        for slot in slots_in(operands):
            waits |= slot.step is not None
            if slot.scope is not None and slot.scope not in scopes:
                raise RuntimeError(
                    "an operand comes from inside a loop, from a prepared function, or from a "
                    "batch that has not run; only carried values leave a loop"
                )
        return waits

    @staticmethod
    def _code(dtype: object) -> tuple[DType, int]:
        parsed = _dtypes.parse(dtype)
        return parsed, _dtypes.CODES[parsed]
