"""The operations on the values and the pattern of a sparse matrix."""

from __future__ import annotations

import operator
from typing import Any, Literal

from sparsed import _dtypes, _host
from sparsed._array_ops import ArrayOps, dense
from sparsed._dtypes import BLOCK_TYPES, F32, F64, DType
from sparsed._graph import Slot
from sparsed._host import UNKNOWN, Type
from sparsed._promotion import is_weak, real_type
from sparsed._protocols import Operand
from sparsed._recorder import choice, one_request
from sparsed.array import Array
from sparsed.matrix import Matrix, Transposed
from sparsed.v1 import operations_pb2 as operations
from sparsed.values import Value


def pruning(a: Slot, larger_than: float | None, top_k: int | None) -> dict[str, Any]:
    """Those fields of Select or Spgemm. A Python number is compared in the matrix's type."""
    if larger_than is not None and is_weak(larger_than) and a.type.dtype == F32:
        larger_than = float(_dtypes.scalar(larger_than, F32))
    return {"larger_than": larger_than, "top_k": None if top_k is None else operator.index(top_k)}


def _is_stretched(a: Slot, to: Slot) -> bool:
    """Whether broadcasting would repeat a row or a column of `a`."""
    return any(m == 1 != n for m, n in zip(a.type.shape, to.type.shape, strict=False))


class SparseOps(ArrayOps):
    def values(self, a: Operand) -> Array:
        """The values of a sparse or block-sparse matrix as a vector, in stored order."""
        (a,) = self._promote(a)
        return self._array("values", dense(a, (a.type.entries,)), a=a)

    @one_request
    def with_values(
        self, a: Operand, values: Operand, order: Literal["stored", "as_uploaded"] | None = None
    ) -> Matrix:
        """A matrix that shares the pattern and analysis of `a`.

        `values` is a matrix with exactly that pattern, or a vector. A vector needs its `order` if
        the upload moved any entry, and "as_uploaded" then needs `keep_mapping`. One from this
        process also needs it if the server made the pattern. "stored" is by row, then by column.
        """
        name = order and choice("order", order, operations.ValueOrder, "VALUE_ORDER_")
        as_uploaded = name == "VALUE_ORDER_AS_UPLOADED"
        if isinstance(a, Transposed) and as_uploaded and len(self._input(values).shape) == 1:
            return self.transpose(self.with_values(a.T, values, order))
        (a,) = self._promote(a)
        size = a.type.block_size
        local = not isinstance(values, Value)
        values = _host.view_of(values, size or None) if local else self._input(values)
        kind = (values.type if local else values._type).kind
        ambiguous = as_uploaded or (name is None and (local or values._slot.local))
        if kind == "dense" and ambiguous and not a.has_upload_order:
            raise ValueError(
                "the server made this matrix, so no upload gave its entries an order: pass a SciPy "
                'matrix of the same pattern, or order="stored" for values by row, then by column'
            )
        if not local and values.dtype in (BLOCK_TYPES if size else (F32, F64)):
            dtype = values.dtype
        else:
            dtype = a.type.dtype if size else real_type(a.type, values)
        if size and kind == "sparse":
            values = self.to_blocks(values, size, dtype)
        given = self._slot_of(values, dtype)
        result = self._matrix(
            "with_values", a.type._replace(dtype=dtype), a=a, values=given, order=name
        )
        result._slot.computed = not a.has_upload_order
        return result

    def to_blocks(self, a: Operand, block_size: int, dtype: object = None) -> Matrix:
        """A block-sparse matrix of the blocks of `a` that are not empty, in f16, bf16 or f32."""
        (a,) = self._promote(a)
        parsed, code = self._code(a.type.dtype if dtype is None else dtype)
        type = Type("block-sparse", parsed, a.type.shape, block_size=block_size)
        return self._matrix("to_blocks", type, a=a, block_size=block_size, dtype=code)

    def add(self, a: Operand, b: Operand, *, alpha: float = 1, beta: float = 1) -> Matrix:
        """alpha * a + beta * b for sparse matrices."""
        a, b = self._promote_to_real(a, b, scalars=(alpha, beta))
        type = a.type._replace(entries=UNKNOWN)
        return self._matrix("add", type, a=a, b=b, alpha=alpha, beta=beta)

    def diagonal(self, a: Operand, block_size: int = 0) -> Array:
        """A sparse matrix's diagonal, or the batch of square blocks along it."""
        (a,) = self._promote(a)
        length = min(a.type.shape, default=0)
        count = UNKNOWN if length == UNKNOWN else -(-length // (block_size or 1))
        shape = (count, block_size, block_size) if block_size else (count,)
        return self._array("diagonal", dense(a, shape), a=a, block_size=block_size)

    def select(
        self,
        a: Operand,
        part: Literal["lower", "upper", "strictly_lower", "strictly_upper", "off_diagonal"]
        | None = None,
        *,
        larger_than: float | None = None,
        top_k: int | None = None,
    ) -> Matrix:
        """Keeps a part of a sparse matrix, of that the entries of larger magnitude, and of those
        the `top_k` of each row with the largest values."""
        (a,) = self._promote(a)
        name = part and choice("part", part, operations.Part, "PART_")
        type = a.type._replace(entries=UNKNOWN)
        return self._matrix("select", type, a=a, part=name, **pruning(a, larger_than, top_k))

    @one_request
    def multiply(self, a: Operand, b: Operand) -> Matrix:
        """A sparse matrix times a number, a sparse matrix or a dense array, entry by entry.

        `b` may broadcast, so a column scales the rows and a vector the columns.
        """
        a, b = self._promote_to_real(a, b)
        if b.type.kind == "sparse" and a.type.shape != b.type.shape:
            if _is_stretched(a, b):
                a, b = b, a
            if _is_stretched(b, a):
                b = self.to_dense(self._wrap(b))._slot
        if b.type.kind != "dense":
            return self._matrix("multiply", a.type._replace(entries=UNKNOWN), a=a, b=b)
        result = self._matrix("multiply", a.type, a=a, b=b)
        result._slot.computed = not a.has_upload_order
        return result

    def to_dense(self, a: Operand) -> Array:
        """A sparse or block-sparse matrix as an array, which stays on the server."""
        (a,) = self._promote(a)
        return self._array("to_dense", dense(a, a.type.shape), a=a)

    def count_entries(self, a: Operand, rows: int, columns: int) -> Array:
        """Counts a sparse matrix's entries in each cell of a grid: a picture of its pattern."""
        (a,) = self._promote(a)
        type = Type("dense", F64, (rows, columns))
        return self._array("count_entries", type, a=a, rows=rows, columns=columns)

    @one_request
    def _map_values(
        self, a: Matrix, function: str, dtype: DType | None, *scalars: Operand
    ) -> Matrix:
        """Applies a function to the stored values, and gives `dtype` or else the promoted type."""
        values = self.map(function, self.values(a), *scalars)
        if dtype is not None:
            values = self._as_type(values, dtype)
        return self.with_values(a, values, "stored")
