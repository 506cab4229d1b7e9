"""The element-wise operations, reductions and rearrangements."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

from sparsed import _dtypes, errors
from sparsed._dtypes import BOOL, F64, I32, I64, DType, is_floating
from sparsed._graph import Factor, Slot
from sparsed._host import UNKNOWN, HostObject, Type
from sparsed._promotion import COMPARISONS, NotOnServerError, is_weak, map_type, result_type
from sparsed._protocols import Axes, Operand
from sparsed._recorder import Recorder, choice, one_request
from sparsed.array import Array
from sparsed.v1 import operations_pb2 as operations
from sparsed.values import Value

V = TypeVar("V", bound=Value)


def dense(like: Slot, shape: tuple[int, ...]) -> Type:
    return Type("dense", like.type.dtype, shape)


def broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The result's shape if these fit together, which the server checks."""
    axes = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(reversed([max(set(extents) - {1}, default=1) for extents in axes]))


def _elementwise(dtype: DType, operands: list[Any]) -> Type:
    shapes = (operand.type.shape for operand in operands if isinstance(operand, Slot))
    return Type("dense", dtype, broadcast(*shapes))


def axes_of(axis: Axes, rank: int) -> list[int]:
    """Counted from 0, the last first."""
    if axis is None:
        return list(reversed(range(rank)))
    asked = _extents(axis)
    if any(not -rank <= i < rank for i in asked) or len({i % rank for i in asked}) < len(asked):
        raise errors.OperandMismatchError(f"an array of {rank} dimensions has no axis {axis}")
    return sorted((i % rank for i in asked), reverse=True)


def factor_if_whole(x: Slot, shape: tuple[int, ...]) -> Factor | None:
    """A rearranged batch of factors is still one if each matrix has stayed in one piece."""
    if (factor := x.factor) is None:
        return None
    rank = 1 if factor.packed else 2
    return factor if shape[-rank:] == x.type.shape[-rank:] else None


def _is_local_scalar(given: object) -> bool:
    return is_weak(given) or (isinstance(given, HostObject) and not given.shape)


def _extents(shape: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))


def _rounded(value: float, dtype: DType) -> float:
    return float(_dtypes.widen(_dtypes.scalar(value, dtype))) if is_floating(dtype) else value


class ArrayOps(Recorder):
    def map(self, function: str, *operands: Operand) -> Array:
        """Applies "sqrt", "add", "where" or another sparsed.v1.Function, as NumPy would."""
        name = choice("function", function, operations.Function, "FUNCTION_")
        function = function.lower()
        inputs = [self._input(given) for given in operands]
        if function == "where" and len(inputs) == 3:
            dtype = map_type(function, *inputs[1:])
            if result_type(inputs[0]) != dtype or is_weak(inputs[0]):
                inputs[0] = self._truth(inputs[0])
        else:
            dtype = map_type(function, *inputs)
        if function == "power" and not is_floating(dtype) and len(inputs) == 2:
            return self._integer_power(inputs[0], inputs[1], dtype)
        slots = self._map_operands(inputs, dtype)
        is_test = function in COMPARISONS or function == "is_finite"
        type = _elementwise(BOOL if is_test else dtype, slots)
        return self._array("map", type, function=name, operands=slots, bool_result=is_test)

    def axpby(self, alpha: Operand, x: Operand, beta: Operand, y: Operand) -> Array:
        """alpha * x + beta * y in one pass. Where beta is zero, y is ignored."""
        inputs = [self._input(given) for given in (x, y, alpha, beta)]
        slots = self._map_operands(inputs, dtype := map_type("add", *inputs))
        fields = dict(zip(("x", "y", "alpha", "beta"), slots, strict=True))
        return self._array("axpby", _elementwise(dtype, slots), **fields)

    def fill(self, shape: int | Sequence[int], value: float, dtype: object = "f64") -> Array:
        parsed, code = self._code(dtype)
        type = Type("dense", parsed, _extents(shape))
        return self._array(
            "fill", type, shape=type.shape, dtype=code, value=_rounded(value, parsed)
        )

    def fill_like(self, like: Operand, value: float, dtype: object = None) -> Array:
        """With the shape of `like`, even if that depends on data, and by default its type."""
        (like,) = self._promote(like)
        parsed, code = self._code(like.type.dtype if dtype is None else dtype)
        type = Type("dense", parsed, like.type.shape)
        return self._array("fill", type, like=like, dtype=code, value=_rounded(value, parsed))

    def dot(self, x: Operand, y: Operand) -> Array:
        """The sum of the products of two arrays of one shape."""
        x, y = self._input(x), self._input(y)
        x, y = self._promote(x, y, dtype=map_type("multiply", x, y))
        if is_floating(x.type.dtype):
            return self._array("dot", dense(x, ()), x=x, y=y)
        return self._integer_dot(self._wrap(x), self._wrap(y))

    def norm(self, x: Operand, kind: Literal["l1", "l2", "max"] = "l2") -> Array:
        """A norm of all the elements."""
        x = self._input(x)
        x = self._slot_of(x, None if is_floating(result_type(x)) else F64)
        name = choice("kind", kind, operations.NormKind, "NORM_KIND_")
        return self._array("norm", dense(x, ()), x=x, kind=name)

    @one_request
    def sum(
        self, x: Operand, axis: Axes = None, dtype: object = None, keepdims: bool = False
    ) -> Array:
        """As np.sum, also of a sparse matrix. An integer sum that does not fit its type raises."""
        result: Array = self._wrap(self._promote(x)[0])
        shape, axes = result.shape, axes_of(axis, result.ndim)
        if dtype is None:
            wanted = result.dtype if is_floating(result.dtype) else I64
        else:
            wanted = _dtypes.parse(dtype)
            result = self._as_type(result, wanted)
        if len(axes) == len(shape):
            result = self._sum_along(result, None)
        else:
            if len(axes) > 1 and is_floating(wanted):  # So that it is rounded once.
                result = self._as_type(result, F64)
            for i in axes:
                result = self._sum_along(result, i)
        if wanted == I32 and axes:  # Unlike Cast, Sum refuses what does not fit.
            result = self._sum_along(self.reshape(result, (1, *result.shape)), 0, I32)
        if keepdims and shape:
            result = self.reshape(result, [1 if i in axes else n for i, n in enumerate(shape)])
        # With no axis to sum over, the cast still gives the result a step of its own.
        return result if axes and result.dtype == wanted else self.cast(result, wanted)

    def cast(self, x: V, dtype: object) -> V:
        (slot,) = self._promote(x)
        parsed, code = self._code(dtype)
        type = slot.type._replace(dtype=parsed)
        factor = slot.factor if is_floating(parsed) else None
        result: V = self._apply("cast", type, factor, x=slot, dtype=code)
        result._slot.computed = not slot.has_upload_order
        return result

    def reshape(self, x: Operand, shape: int | Sequence[int]) -> Array:
        """Makes no copy. One extent may be -1."""
        (x,) = self._promote(x)
        asked = known = _extents(shape)
        if UNKNOWN not in x.type.shape:
            rest = math.prod(x.type.shape) // max(1, abs(math.prod(asked)))
            known = tuple(rest if extent == -1 else extent for extent in asked)
        factor = factor_if_whole(x, known)
        return self._array("reshape", dense(x, known), factor=factor, x=x, shape=asked)

    def transpose(self, a: V) -> V:
        """A transposed copy of a matrix of any kind, or of each matrix of a batch."""
        (slot,) = self._promote(a)
        shape = slot.type.shape[:-2] + slot.type.shape[:-3:-1]
        factor = None
        if slot.factor is not None and not slot.factor.packed:
            factor = Factor("upper" if slot.factor.triangle == "lower" else "lower", False)
        result: V = self._apply("transpose", slot.type._replace(shape=shape), factor, a=slot)
        return result

    def _as_type(self, x: Array, dtype: DType) -> Array:
        """For use as an operand: the cast, if there is one, runs with the next step."""
        result: Array = self._wrap(self._converted(x._slot, dtype))
        return result

    def _truth(self, given: Any) -> Any:
        if isinstance(given, Array):
            return self._as_type(given, BOOL)
        return given.astype(BOOL) if isinstance(given, HostObject) else bool(given)

    def _map_operands(self, inputs: list[Any], dtype: DType) -> list[Any]:
        """Operands of Map or Axpby in `dtype`. Masks stay as they are, and scalars are numbers."""
        if any(given is None for given in inputs):
            raise TypeError("an operand is None")
        masks = [isinstance(x, Value | HostObject) and x.dtype == BOOL for x in inputs]
        scalars = [_is_local_scalar(x) for x in inputs]
        if inputs and all(mask or scalar for mask, scalar in zip(masks, scalars, strict=True)):
            # The server takes the result's type from an array operand, so send one as an array of
            # `dtype`: a scalar if there is one, since that is the cheapest.
            typed = scalars.index(True) if any(scalars) else 0
            masks[typed] = scalars[typed] = False
        slots = []
        for given, mask, scalar in zip(inputs, masks, scalars, strict=True):
            slot = self._slot_of(given, BOOL if mask else dtype)
            if scalar:
                number = slot.host.to_user().item()
                if isinstance(number, float) or abs(number) < 2**53:
                    slot = {"number": float(number)}
            slots.append(slot)
        return slots

    def _sum_along(self, x: Array, axis: int | None, dtype: DType = I64) -> Array:
        """`dtype` is that of a sum of integers or booleans."""
        kept = tuple(n for i, n in enumerate(x.shape) if axis is not None and i != axis)
        type = Type("dense", x.dtype if is_floating(x.dtype) else dtype, kept)
        return self._array("sum", type, x=x._slot, axis=axis, dtype=_dtypes.CODES[type.dtype])

    @one_request
    def _integer_dot(self, x: Array, y: Array) -> Array:
        pairs = zip(x.shape, y.shape, strict=False)
        if x.ndim != y.ndim or any(m != n and UNKNOWN not in (m, n) for m, n in pairs):
            raise errors.OperandMismatchError(f"x has the shape {x.shape} but y has {y.shape}")
        # Map would broadcast an unknown extent that turns out to be 1, and Reshape refuses it.
        if UNKNOWN in x.shape + y.shape:
            shape = tuple(map(max, x.shape, y.shape))
            x, y = self.reshape(x, shape), self.reshape(y, shape)
        total = self._sum_along(self.map("multiply", x, y), None)
        return total if x.dtype == I64 else self.cast(total, x.dtype)

    @one_request
    def _integer_power(self, base: Any, exponent: Any, dtype: DType) -> Array:
        """By squaring, since the server's power is for floating point."""
        if not _is_local_scalar(exponent) or dtype == BOOL:
            raise NotOnServerError("on the server, an integer's exponent is a number")
        count = int(self._slot_of(exponent, dtype).host.to_user())
        if count < 0:
            raise ValueError("an integer has no negative power: use a float exponent")
        result = base = self._wrap(self._slot_of(base, dtype))
        if count < 2:
            return self.axpby(count, base, 1 - count, 1)
        for bit in f"{count:b}"[1:]:
            result = self.map("multiply", result, result)
            if bit == "1":
                result = self.map("multiply", result, base)
        return result  # type: ignore[no-any-return]

    @one_request
    def _any_or_all(self, x: Array, every: bool, axis: Axes, keepdims: bool) -> Array:
        """np.all or np.any, by counting the elements that decide it."""
        deciding = self.map("equal", x, False) if every else self._as_type(x, BOOL)
        count = self.sum(deciding, axis, keepdims=keepdims)
        return self.map("equal" if every else "not_equal", count, 0)
