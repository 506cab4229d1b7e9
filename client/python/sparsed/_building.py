"""Matrices and arrays that are built from parts on the server."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsed import _dtypes
from sparsed._array_ops import factor_if_whole
from sparsed._dtypes import I32, DType
from sparsed._graph import Slot
from sparsed._host import UNKNOWN, HostObject, Type
from sparsed._indexing import IndexOps
from sparsed._promotion import real_type, result_type
from sparsed._protocols import Operand
from sparsed._recorder import one_request
from sparsed._sparse import SparseOps
from sparsed.matrix import Matrix
from sparsed.values import Value

# The most operands of one Concatenate.
_MAX_PARTS = 64


def _total(extents: Sequence[int]) -> int:
    return UNKNOWN if UNKNOWN in extents else sum(extents)


def _product(extents: Sequence[int]) -> int:
    return UNKNOWN if UNKNOWN in extents else math.prod(extents)


def _kind(given: Any) -> str:
    """Of an `_input`."""
    if isinstance(given, Value):
        return given._type.kind
    return given.type.kind if isinstance(given, HostObject) else "dense"


def _no_entries(rows: int, columns: int, dtype: DType) -> Slot:
    nowhere = np.empty(0, I32)
    arrays = {"values": np.empty(0, dtype), "row_indices": nowhere, "column_indices": nowhere}
    return Slot.holding(HostObject((rows, columns), arrays, "COO"))


def _extent_of(line: Sequence[Slot | None], axis: int) -> int:
    """Of a row or a column of blocks. As in SciPy, one without any is empty."""
    extent = max((block.type.shape[axis] for block in line if block is not None), default=0)
    if extent == UNKNOWN and None in line:
        raise ValueError("None needs a block of known size beside it: end the batch before bmat")
    return extent


class BuildOps(SparseOps, IndexOps):
    @one_request
    def coo(
        self,
        values: Operand,
        rows: Operand,
        columns: Operand,
        shape: Sequence[int],
        *,
        keep_mapping: bool = True,
    ) -> Matrix:
        """A sparse matrix from triplets in any order, whose repeats are summed.

        A number stands for each value. For new values on the same triplets, the result's
        `with_values(new, "as_uploaded")` takes one pass; `keep_mapping=False` gives that up, and
        saves 4 to 8 bytes a triplet.
        """
        height, width = map(operator.index, shape)
        rows, columns = self._indices(rows), self._indices(columns)
        (values,) = self._promote_to_real(values)
        if rows.type.shape and not values.type.shape:
            values = self._repeated(self._wrap(values), self._wrap(rows))._slot
        result = self._matrix(
            "coo",
            Type("sparse", values.type.dtype, (height, width)),
            values=values,
            row_indices=rows,
            column_indices=columns,
            rows=height,
            columns=width,
            keep_mapping=keep_mapping,
        )
        result._slot.computed = False
        return result

    def eye(self, m: int, n: int | None = None, k: int = 0, dtype: object = "f64") -> Matrix:
        """As scipy.sparse.eye: ones on the diagonal that lies `k` above the main one."""
        return self.diags(1.0, k, (m, m if n is None else n), dtype)

    @one_request
    def diags(
        self,
        diagonals: Operand,
        offsets: int | Sequence[int] = 0,
        shape: Sequence[int] | None = None,
        dtype: object = None,
    ) -> Matrix:
        """As scipy.sparse.diags: a vector or a number for each offset."""
        if np.ndim(offsets) == 0:
            wrapped = isinstance(diagonals, list | tuple) and list(map(np.ndim, diagonals)) == [1]
            diagonals = diagonals if wrapped else [diagonals]
        elif isinstance(diagonals, Value):
            diagonals = [self.gather(diagonals, i) for i in range(diagonals.shape[0])]
        places = [operator.index(offset) for offset in np.atleast_1d(offsets)]
        if not places or len(diagonals) != len(places) or len(set(places)) < len(places):
            raise ValueError("each diagonal needs an offset of its own")
        inputs = [self._input(diagonal) for diagonal in diagonals]
        parsed = real_type(*inputs) if dtype is None else _dtypes.parse(dtype)
        vectors = self._promote(*inputs, dtype=parsed)
        if any(len(vector.type.shape) > 1 for vector in vectors):
            raise ValueError("a diagonal is a vector or a number")
        if shape is None and places == [0]:
            return self._along_diagonal(vectors[0])
        if shape is None:
            if (length := _product(vectors[0].type.shape)) == UNKNOWN:
                raise ValueError("the first diagonal's length depends on data: pass a shape")
            shape = (length + abs(places[0]),) * 2
        height, width = map(operator.index, shape)
        parts = [
            self._diagonal_at(*pair, height, width) for pair in zip(vectors, places, strict=True)
        ]
        return functools.reduce(self.add, parts)

    @one_request
    def block_diag(self, blocks: Operand) -> Matrix:
        """A sparse matrix with the matrices of a dense batch, or of a list, along its diagonal."""
        if not isinstance(blocks, list | tuple):
            (batch,) = self._promote_to_real(blocks)
            if len(batch.type.shape) < 3:
                raise ValueError("block_diag takes a batch or a list of matrices; see also diags")
            return self._along_diagonal(batch)
        inputs = [self._input(block) for block in blocks]
        if not inputs:
            raise ValueError("there are no blocks")
        if all(isinstance(x, HostObject) and not x.format for x in inputs):
            arrays = [np.atleast_2d(x.to_user()) for x in inputs]
            if len({array.shape for array in arrays}) == 1 and arrays[0].ndim == 2:
                return self.block_diag(np.stack(arrays))
        result: Matrix = self._join(self._as_sparse(inputs), None)
        return result

    @one_request
    def bmat(self, blocks: Sequence[Sequence[Operand | None]]) -> Matrix:
        """As scipy.sparse.bmat: a sparse matrix from a grid of matrices, with None for zeros."""
        given = [[self._input(block) for block in row] for row in blocks]
        present = [block for row in given for block in row if block is not None]
        if not present or len({len(row) for row in given}) > 1:
            raise ValueError("blocks is a list of rows of one length, with at least one matrix")
        slots = iter(converted := self._as_sparse(present))
        grid = [[None if block is None else next(slots) for block in row] for row in given]
        widths = [_extent_of(column, 1) for column in zip(*grid, strict=True)]
        dtype, rows = converted[0].type.dtype, []
        for row in grid:
            height = _extent_of(row, 0)
            filled = [
                _no_entries(height, width, dtype) if block is None else block
                for block, width in zip(row, widths, strict=True)
            ]
            if any(
                UNKNOWN != block.type.shape[1] != n for block, n in zip(filled, widths, strict=True)
            ):
                raise ValueError("the blocks of a column differ in their numbers of columns")
            rows.append(filled[0] if len(filled) == 1 else self._join(filled, 1)._slot)
        result: Matrix = self._join(rows, 0)
        return result

    @one_request
    def concatenate(self, parts: Sequence[Operand], axis: int | None = 0) -> Any:
        """As np.concatenate. If any part is sparse, it is SciPy's vstack or hstack."""
        inputs = [self._input(part) for part in parts]
        if not inputs:
            raise ValueError("there is nothing to concatenate")
        if axis is None:
            inputs, axis = [self.reshape(part, -1) for part in inputs], 0
        if any(_kind(part) != "dense" for part in inputs):
            return self._join(self._as_sparse(inputs), axis)
        return self._join(self._promote(*inputs, dtype=_dtypes.stored(result_type(*inputs))), axis)

    def _along_diagonal(self, blocks: Slot) -> Matrix:
        batch = blocks.type.shape if len(blocks.type.shape) > 1 else (*blocks.type.shape, 1, 1)
        shape = tuple(_product((*batch[:-2], extent)) for extent in batch[-2:])
        type = Type("sparse", blocks.type.dtype, shape, _product(batch))
        return self._matrix("block_diag", type, blocks=blocks)

    def _diagonal_at(self, vector: Slot, offset: int, rows: int, columns: int) -> Matrix:
        """One diagonal, between the empty matrices that put it in its place."""
        top, left = min(max(-offset, 0), rows), min(max(offset, 0), columns)
        length = min(rows - top, columns - left)
        given, values = _product(vector.type.shape), self._wrap(vector)
        if given == 1:
            values = self._repeated(values, self.fill(length, 0, "bool"))
        elif given > length:
            values = self.gather(values, slice(length))
        elif given == UNKNOWN:
            values = self.reshape(values, length)
        elif given < length:
            raise ValueError(f"the diagonal at {offset} needs {length} elements, but has {given}")
        diagonal = self._along_diagonal(values._slot)
        if rows == columns == length:
            return diagonal
        before = _no_entries(top, left, diagonal.dtype)
        after = _no_entries(rows - top - length, columns - left - length, diagonal.dtype)
        result: Matrix = self._join([before, diagonal._slot, after], None)
        return result

    def _as_sparse(self, inputs: list[Any]) -> list[Slot]:
        """In their common type. A dense matrix keeps its elements that are not zero."""
        slots = self._promote_to_real(*inputs)
        for at, slot in enumerate(slots):
            if slot.type.kind != "dense":
                continue
            if len(shape := slot.type.shape) > 2:
                raise ValueError(f"a block is a matrix, not an array of the shape {shape}")
            if len(shape) < 2:
                slot = self.reshape(self._wrap(slot), (1, _product(shape)))._slot
            slots[at] = self.select(self._along_diagonal(slot), larger_than=0)._slot
        return slots

    def _join(self, parts: list[Slot], axis: int | None) -> Any:
        """Without an axis, along the diagonal."""
        while len(parts) > _MAX_PARTS:
            starts = range(0, len(parts), _MAX_PARTS)
            parts = [self._join(parts[at : at + _MAX_PARTS], axis)._slot for at in starts]
        first = parts[0].type
        joined = (0, 1) if axis is None else (axis, axis + len(first.shape))
        extents = zip(*(part.type.shape for part in parts), strict=False)
        shape = tuple(_total(all) if i in joined else max(all) for i, all in enumerate(extents))
        type = Type(first.kind, first.dtype, shape)
        factor = parts[0].factor
        if any(part.factor != factor or not factor_if_whole(part, shape) for part in parts):
            factor = None
        return self._apply(
            "concatenate", type, factor, operands=parts, axis=axis, diagonal=axis is None
        )
