"""The element-wise operations, reductions and rearrangements."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

from sparsed._dtypes import F64, I32
from sparsed._graph import Slot
from sparsed._host import UNKNOWN, Type
from sparsed._recorder import Recorder, choice
from sparsed.matrix import Matrix
from sparsed.v1 import operations_pb2 as operations
from sparsed.values import Array, Operand, Value

V = TypeVar("V", bound=Value)

_TESTS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "is_finite"}
_AND_OR = {"multiply", "minimum", "maximum"}


def dense(like: Slot, shape: tuple[int, ...]) -> Type:
    return Type("dense", like.type.dtype, shape)


def _broadcast(operands: list[Any]) -> Type:
    """The result's type if the operands fit together, which the server checks."""
    types = [operand.type for operand in operands if isinstance(operand, Slot)]
    axes = itertools.zip_longest(*(reversed(type.shape) for type in types), fillvalue=1)
    shape = [max(set(extents) - {1}, default=1) for extents in axes]
    return Type("dense", types[0].dtype if types else F64, tuple(reversed(shape)))


def _extents(shape: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))


class Glue(Recorder):
    def map(self, function: str, *operands: Operand) -> Array:
        """Applies "sqrt", "add", "where" or another sparsed.v1.Function, with broadcasting."""
        name = choice("function", function, operations.Function, "FUNCTION_")
        slots = self._alike_or_numbers(*operands)
        result = self._array("map", _broadcast(slots), function=name, operands=slots)
        of_booleans = all(isinstance(slot, Slot) and slot.boolean for slot in slots)
        word = function.lower()
        result._slot.boolean = word in _TESTS or (word in _AND_OR and of_booleans)
        return result

    def axpby(self, alpha: Operand, x: Operand, beta: Operand, y: Operand) -> Array:
        """alpha * x + beta * y in one pass. Where beta is zero, y is ignored."""
        slots = self._alike_or_numbers(x, y, alpha, beta)
        fields = dict(zip(("x", "y", "alpha", "beta"), slots, strict=True))
        return self._array("axpby", _broadcast(slots), **fields)

    def fill(self, shape: int | Sequence[int], value: float, dtype: object = "f64") -> Array:
        parsed, code = self._code(dtype)
        type = Type("dense", parsed, _extents(shape))
        return self._array("fill", type, shape=type.shape, dtype=code, value=value)

    def dot(self, x: Operand, y: Operand) -> Array:
        """The sum of the products of two arrays of one shape."""
        x, y = self._reals(x, y)
        return self._array("dot", dense(x, ()), x=x, y=y)

    def norm(self, x: Operand, kind: Literal["l1", "l2", "max"] = "l2") -> Array:
        """A norm of all the elements."""
        (x,) = self._reals(x)
        name = choice("kind", kind, operations.NormKind, "NORM_KIND_")
        return self._array("norm", dense(x, ()), x=x, kind=name)

    def sum(self, x: Operand, axis: int | None = None) -> Array:
        (x,) = self._alike(x)
        rank = len(x.type.shape)
        kept = [n for i, n in enumerate(x.type.shape) if axis is not None and i != axis % rank]
        return self._array("sum", dense(x, tuple(kept)), x=x, axis=axis)

    def cast(self, x: V, dtype: object) -> V:
        (slot,) = self._alike(x)
        parsed, code = self._code(dtype)
        result: V = self._apply("cast", slot.type._replace(dtype=parsed), x=slot, dtype=code)
        return result

    def reshape(self, x: Operand, shape: int | Sequence[int]) -> Array:
        """Makes no copy. One extent may be -1."""
        (x,) = self._alike(x)
        asked = known = _extents(shape)
        if UNKNOWN not in x.type.shape:
            rest = math.prod(x.type.shape) // max(1, abs(math.prod(asked)))
            known = tuple(rest if extent == -1 else extent for extent in asked)
        result = self._array("reshape", dense(x, known), x=x, shape=asked)
        result._slot.boolean = x.boolean
        return result

    def gather(self, x: Operand, indices: Operand) -> Array:
        """x[indices] along the first axis. No index may be negative."""
        (x,), (indices,) = self._alike(x), self._alike(indices, dtype=I32)
        if indices.boolean:
            raise TypeError("an index is integers, not a mask: pass np.flatnonzero(mask)")
        shape = indices.type.shape + x.type.shape[1:]
        result = self._array("gather", dense(x, shape), x=x, indices=indices)
        result._slot.boolean = x.boolean
        return result

    def transpose(self, a: V) -> V:
        """A transposed copy of a matrix of any kind, or of each matrix of a batch."""
        (slot,) = self._alike(a)
        shape = slot.type.shape[:-2] + slot.type.shape[:-3:-1]
        result: V = self._apply("transpose", slot.type._replace(shape=shape), a=slot)
        return result

    def values(self, a: Operand) -> Array:
        """The values of a sparse or block-sparse matrix as a vector, in stored order."""
        (a,) = self._alike(a)
        return self._array("values", dense(a, (a.type.entries,)), a=a)

    def with_values(
        self, a: Operand, values: Operand, order: Literal["stored", "as_uploaded"] | None = None
    ) -> Matrix:
        """A matrix that shares the pattern and analysis of `a`.

        `order` is needed if the upload moved any entry, and "as_uploaded" then needs
        `keep_mapping`.
        """
        a, values = self._alike(a, values)
        name = order and choice("order", order, operations.ValueOrder, "VALUE_ORDER_")
        type = a.type._replace(dtype=values.type.dtype)
        return self._matrix("with_values", type, a=a, values=values, order=name)

    def add(self, a: Operand, b: Operand, *, alpha: float = 1, beta: float = 1) -> Matrix:
        """alpha * a + beta * b for sparse matrices."""
        a, b = self._alike(a, b)
        type = a.type._replace(entries=UNKNOWN)
        return self._matrix("add", type, a=a, b=b, alpha=alpha, beta=beta)

    def diagonal(self, a: Operand, block_size: int = 0) -> Array:
        """A sparse matrix's diagonal, or the batch of square blocks along it."""
        (a,) = self._alike(a)
        length = min(a.type.shape, default=0)
        shape = (-(-length // block_size), block_size, block_size) if block_size else (length,)
        return self._array("diagonal", dense(a, shape), a=a, block_size=block_size)

    def select(
        self,
        a: Operand,
        part: Literal["lower", "upper", "strictly_lower", "strictly_upper", "off_diagonal"]
        | None = None,
        *,
        larger_than: float | None = None,
    ) -> Matrix:
        """Keeps a part of a sparse matrix, and of that the entries of larger magnitude."""
        (a,) = self._alike(a)
        name = part and choice("part", part, operations.Part, "PART_")
        type = a.type._replace(entries=UNKNOWN)
        return self._matrix("select", type, a=a, part=name, larger_than=larger_than)

    def count_entries(self, a: Operand, rows: int, columns: int) -> Array:
        """Counts a sparse matrix's entries in each cell of a grid: a picture of its pattern."""
        (a,) = self._alike(a)
        type = Type("dense", F64, (rows, columns))
        return self._array("count_entries", type, a=a, rows=rows, columns=columns)

    def _reals(self, *operands: Operand) -> list[Any]:
        """For operations that take no integers, so that those from this process become f64."""
        slots = self._alike(*operands)
        if slots[0].type.dtype == I32 and slots[0].host is not None:
            return self._alike(*operands, dtype=F64)
        return slots

    def _array(self, operation: str, type: Type, **fields: Any) -> Array:
        result: Array = self._apply(operation, type, **fields)
        return result

    def _matrix(self, operation: str, type: Type, **fields: Any) -> Matrix:
        result: Matrix = self._apply(operation, type, **fields)
        return result
