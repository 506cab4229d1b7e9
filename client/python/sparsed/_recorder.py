"""What every operation does: takes operands, and records a step that runs now or is deferred."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeAlias, TypeVar

import numpy as np

from sparsed import _binding, _dtypes, _host, errors
from sparsed._connection import Connection
from sparsed._dtypes import F32, F64, I32, I64, NAMES, DType
from sparsed._executor import Executor
from sparsed._graph import (
    Factor,
    Outcome,
    Scope,
    Slot,
    Step,
    open_scopes,
    slots_in,
    with_dependencies,
)
from sparsed._host import HostObject, Type
from sparsed._promotion import is_weak, promote, real_type, result_type
from sparsed._transfer import Transfers
from sparsed.array import Array
from sparsed.matrix import Matrix
from sparsed.v1 import operations_pb2
from sparsed.values import Value

Algorithm: TypeAlias = Literal["ours", "vendor"]

P = ParamSpec("P")
R = TypeVar("R")
C = TypeVar("C", bound="Recorder")


def one_request(method: Callable[Concatenate[C, P], R]) -> Callable[Concatenate[C, P], R]:
    """Runs a method's steps as a batch, so that only the values it returns become objects."""

    @functools.wraps(method)
    def batched(self: Any, /, *arguments: P.args, **options: P.kwargs) -> R:
        result: R = self._as_one_request(lambda: method(self, *arguments, **options))
        return result

    return batched


def choice(what: str, given: str, enum: Any, prefix: str) -> str:
    """The name of an enum's value from the user's word: "lower" gives "PART_LOWER"."""
    if (
        name := prefix + given.upper().replace("-", "_").removeprefix(prefix)
    ) in enum.DESCRIPTOR.values_by_name:
        return name
    words = [value.name.removeprefix(prefix).lower() for value in enum.DESCRIPTOR.values[1:]]
    raise ValueError(f"{what} is one of {', '.join(words)}; not {given!r}")


class Recorder:
    # Whether a step outside any batch runs at once. Otherwise it waits to be awaited.
    _eager: bool

    def __init__(self, connection: Connection, transfers: Transfers) -> None:
        self._connection = connection
        self._transfers = transfers
        self._executor = Executor(connection, transfers)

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

    def _as_one_request(self, work: Callable[[], R]) -> R:
        """Runs the steps that `work` records as a batch, unless they are deferred anyway."""
        if not self._eager or open_scopes(self):
            return work()

        def attempt() -> R:
            scope = Scope(self)
            scope.immediate = True
            scope.enter()
            try:
                result = work()
            finally:
                steps, _held = scope.leave()
            if steps:
                self._executor.run(with_dependencies(steps))
            return result

        return _binding.as_one_operation(attempt)

    def _wrap(self, slot: Slot) -> Any:
        client: Any = self
        return Array(client, slot) if slot.type.kind == "dense" else Matrix(client, slot)

    def _input(self, given: Any) -> Any:
        """Wraps local data as a HostObject. A Value, a Python number and None pass through."""
        if isinstance(given, Value):
            self._check_here(given)
            return given
        return given if given is None or is_weak(given) else _host.view_of(given)

    def _promote(self, *operands: Any, dtype: DType | None = None) -> list[Any]:
        """Slots for the operands in `dtype`, or else in their common type. None stays None."""
        inputs = [self._input(given) for given in operands]
        if dtype is None and len(inputs) > 1:
            dtype = _dtypes.stored(result_type(*inputs))
        return [self._slot_of(given, dtype) for given in inputs]

    def _promote_to_real(self, *operands: Any, scalars: tuple[Any, ...] = ()) -> list[Any]:
        """Promotes to f32 or f64. `scalars` are a step's coefficients, which affect the type."""
        inputs = [self._input(given) for given in operands]
        return self._promote(*inputs, dtype=real_type(*inputs, *map(self._input, scalars)))

    def _promote_vectors(
        self, algorithm: str, a: Any, *vectors: Any, scalars: tuple[Any, ...] = ()
    ) -> list[Any]:
        """Slots for a sparse matrix and its vectors, in f32 or f64.

        An f32 matrix stays f32 beside f64 vectors, since our kernels widen it as they read it.
        """
        a, *rest = map(self._input, (a, *vectors, *scalars))
        dtype = real_type(a, *rest)
        narrow = result_type(a) == F32 and algorithm == "ours"
        matrix = self._slot_of(a, F32 if narrow else dtype)
        return [matrix, *self._promote(*rest[: len(vectors)], dtype=dtype)]

    def _slot_of(self, given: Any, dtype: DType | None = None) -> Any:
        """The slot of an `_input`, in `dtype` or else the type that `put` would give it."""
        if given is None:
            return None
        if isinstance(given, Value):
            return given._slot if dtype is None else self._converted(given._slot, dtype)
        if is_weak(given):
            number = _dtypes.scalar(given, result_type(given) if dtype is None else dtype)
            return Slot.holding(HostObject((), {"values": number}))
        dtype = given.natural_dtype if dtype is None else dtype
        casts = self._casts_on_server(given, dtype)
        host = given if casts else given.astype(dtype)
        # The user may change an array before a deferred step reads it.
        deferred = not self._eager or not all(scope.immediate for scope in open_scopes(self))
        slot = Slot.holding(self._transfers.snapshot(host) if deferred else host)
        return self._converted(slot, dtype) if casts else slot

    @staticmethod
    def _casts_on_server(given: HostObject, dtype: DType) -> bool:
        """Whether a step should convert it, since this process would do that on the host."""
        if not given.on_gpu or dtype == given.dtype or not given.shape or given.block_size:
            return False
        if given.format:
            return {given.dtype, dtype} == {F32, F64}
        return given.dtype in NAMES and (
            _dtypes.is_floating(dtype) or dtype == I64 and given.dtype == I32
        )

    def _converted(self, slot: Slot, dtype: DType) -> Slot:
        """Adds a Cast that runs with the step that needs it, and never becomes an object.

        It goes in the scope of its operand, so a loop casts an outer value only once.
        """
        if slot.type.dtype == dtype:
            return slot
        self._check_visible(slot, open_scopes(self))
        cast = Slot.of(slot.type._replace(dtype=dtype), slot.factor)
        cast.step = Step("cast", {"x": slot, "dtype": _dtypes.CODES[dtype]})
        cast.scope, cast.computed = slot.scope, not slot.has_upload_order
        if slot.scope is not None:
            slot.scope.steps.append(cast.step)
        return cast

    def _check_assignable(self, given: Any, variable: Slot, what: str, remedy: str) -> Any:
        """An `_input` for a variable, whose type is fixed. Refuses what that type would round."""
        given, dtype = self._input(given), variable.type.dtype
        if given is None:
            raise TypeError(f"{what} is None")
        factor = given._slot.factor if isinstance(given, Array) else None
        if factor and variable.read_as and factor != variable.read_as:
            raise ValueError(f"{what} is a {factor}, but is read as a {variable.read_as}")
        if variable.factor_implied and factor != variable.factor:
            raise ValueError(
                f"{what} may be a matrix or a Cholesky factor, and is not as the first one was: "
                "pass factored= to the operation that takes it"
            )
        if is_weak(given):
            fits = result_type(variable.type, given) == dtype
        else:
            fits = promote(dtype, given.dtype) == dtype
        if not fits and isinstance(given, HostObject) and given.dtype.kind in "iu":
            values = given.arrays["values"]
            fits = np.array_equal(_dtypes.widen(_dtypes.convert(values, dtype)), values)
        if not fits:
            own = result_type(given)
            raise TypeError(
                f"{what} is {NAMES.get(own, own)}, which {NAMES[dtype]} would round: "
                f"use astype, or {remedy} of that type"
            )
        return given

    def _check_here(self, value: Value) -> None:
        """Another client's value will do if that has the same server, by whatever address."""
        other = value._client
        if other._connection is self._connection:
            return
        if other.address == self.address or other.server_id == self.server_id:
            return
        if value._slot.info is None and value._slot.host is not None:  # It travels with the step.
            return
        what = f"the operand {value.name!r}" if value.name else "an operand"
        raise errors.OperandsApartError(
            f"{what} is on {other.address}, but the operation runs on {self.address}: take the "
            "operands from one call of the cluster's find or run, having put them with the same "
            "affinity= key or more replicas=; or pass a downloaded copy"
        )

    def _apply(
        self, operation: str, type: Type, factor: Factor | None = None, **fields: Any
    ) -> Any:
        """Records an operation, and returns its first output."""
        return self._record(Step(operation, fields), {"": type}, factor)[0]

    def _array(self, operation: str, type: Type, **fields: Any) -> Array:
        result: Array = self._apply(operation, type, **fields)
        return result

    def _matrix(self, operation: str, type: Type, **fields: Any) -> Matrix:
        result: Matrix = self._apply(operation, type, **fields)
        return result

    def _record(
        self, step: Step, outputs: dict[str, Type], factor: Factor | None = None
    ) -> list[Any]:
        """`factor` is the layout of the unnamed first output, if that is a Cholesky factor."""
        values = {
            name: self._wrap(Slot.of(type, None if name else factor))
            for name, type in outputs.items()
        }
        self._attach(step, values)
        return list(values.values())

    def _with_outcome(
        self,
        operation: str,
        fields: dict[str, Any],
        outputs: dict[str, Type],
        required: bool,
        factor: Factor | None = None,
    ) -> tuple[list[Array], Outcome]:
        step = Step(operation, fields)
        step.outcome, step.require_success = Outcome(), required
        return self._record(step, outputs, factor), step.outcome

    def _attach(self, step: Step, outputs: dict[str, Value], checked: bool = False) -> None:
        """Makes the values stand for the step's outputs, and runs it or defers it."""
        scopes = open_scopes(self)
        waits = checked or self._check_visible(step, scopes)
        for name, value in outputs.items():
            slot = value._slot
            slot.step, slot.output, slot.scope = step, name, scopes[0] if scopes else None
            step.outputs.append(weakref.ref(value))
        if scopes:
            scopes[0].steps.append(step)
        elif self._eager:
            self._executor.run(with_dependencies([step]) if waits else [step])

    @staticmethod
    def _check_visible(operands: object, scopes: list[Any]) -> bool:
        """Refuses an operand from a closed scope. Returns whether any has yet to be computed."""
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
    def _algorithm(given: str) -> int | None:
        if given not in ("ours", "vendor"):
            raise ValueError(f"algorithm is ours or vendor; not {given!r}")
        return operations_pb2.ALGORITHM_VENDOR if given == "vendor" else None

    @staticmethod
    def _code(dtype: object) -> tuple[DType, int]:
        parsed = _dtypes.parse(dtype)
        return parsed, _dtypes.CODES[parsed]
