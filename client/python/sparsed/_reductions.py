"""Extremes, means and the best k, of arrays and of sparse matrices."""

from __future__ import annotations

import operator
from collections.abc import Generator
from typing import Any, NamedTuple

from sparsed._array_ops import ArrayOps, axes_of, dense
from sparsed._dtypes import F64, I64, is_floating
from sparsed._graph import Step
from sparsed._host import Type
from sparsed._protocols import Axes, Operand, ReduceKind
from sparsed._recorder import choice, one_request
from sparsed.array import Array
from sparsed.v1 import operations_pb2 as operations


class TopK(NamedTuple):
    """For each row, its best elements in order, and where in the row they are."""

    values: Array
    indices: Array

    def __await__(self) -> Generator[Any, None, TopK]:
        yield from self.values.__await__()
        return self


class ReduceOps(ArrayOps):
    @one_request
    def reduce(
        self, x: Operand, kind: ReduceKind, axis: Axes = None, keepdims: bool = False
    ) -> Array:
        """As np.max, np.min, np.argmax, np.argmin or np.mean. A sparse matrix's zeros count."""
        name = choice("kind", kind, operations.ReduceKind, "REDUCE_KIND_")
        finds_place, is_mean = "ARG" in name, name.endswith("MEAN")
        if finds_place and axis is not None:
            axis = operator.index(axis)  # type: ignore[arg-type]
        result: Array = self._wrap(self._promote(x)[0])
        shape, axes = result.shape, axes_of(axis, result.ndim)
        steps: list[int | None] = [None] if len(axes) == len(shape) else [*axes]
        wanted = I64 if finds_place else result.dtype
        if is_mean and (len(steps) > 1 or not is_floating(wanted)):  # So that it is rounded once.
            result, wanted = self._as_type(result, F64), wanted if is_floating(wanted) else F64
        for gone in steps:
            kept = tuple(n for i, n in enumerate(result.shape) if gone not in (None, i))
            type = Type("dense", I64 if finds_place else result.dtype, kept)
            result = self._array("reduce", type, x=result._slot, kind=name, axis=gone)
        if keepdims and shape:
            result = self.reshape(result, [1 if i in axes else n for i, n in enumerate(shape)])
        return result if steps and result.dtype == wanted else self.cast(result, wanted)

    def top_k(self, x: Operand, k: int, *, smallest: bool = False) -> TopK:
        """The k largest elements along the last axis, the largest first, or all if they are fewer.

        NaN is larger than any number, and ties go to the lower index. Of a sparse matrix only the
        stored entries count: a row with too few ends in the index -1 and the value -inf, or +inf
        for `smallest`.
        """
        (x,), k = self._promote(x), operator.index(k)
        shape = x.type.shape[:-1] + tuple(min(k, n) for n in x.type.shape[-1:])
        step = Step("top_k", {"x": x, "k": k, "smallest": smallest})
        return TopK(
            *self._record(step, {"": dense(x, shape), "indices": Type("dense", I64, shape)})
        )
