"""Indexing of arrays and matrices, and its reverse."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from sparsed import _dtypes, _host
from sparsed._array_ops import ArrayOps, broadcast, dense, factor_if_whole
from sparsed._dtypes import BOOL, I64, is_floating
from sparsed._graph import Slot
from sparsed._host import UNKNOWN, HostObject, Kind, Type
from sparsed._protocols import Operand
from sparsed._recorder import one_request
from sparsed.array import Array
from sparsed.matrix import Matrix
from sparsed.values import Value

_ALL = slice(None)


def _range(given: slice) -> dict[str, int]:
    """The fields of a Range. A bound past 64 bits is as far past the end as any."""
    bounds = {"start": given.start, "stop": given.stop, "step": given.step}
    fields = {
        name: max(-(2**62), min(operator.index(bound), 2**62))
        for name, bound in bounds.items()
        if bound is not None
    }
    if fields.get("step") == 0:
        raise ValueError("slice step cannot be zero")
    return fields


def _is_array(item: object) -> bool:
    """Of a parsed index: whether it is integers, one integer, or a mask."""
    return isinstance(item, Value | HostObject)


def _axes_taken(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return len(item.shape) if _is_array(item) and item.dtype == BOOL else 1


def _spell_out(items: list[Any], rank: int) -> list[Any]:
    """Replaces the ellipsis, or else adds one, so that the items take all axes."""
    spare = rank - sum(map(_axes_taken, items))
    dots = [at for at, item in enumerate(items) if item is Ellipsis]
    if len(dots) > 1:
        raise IndexError("an index can have only one ellipsis")
    if spare < 0:
        raise IndexError(f"{rank - spare} indices are too many for {rank} dimensions")
    at = dots[0] if dots else len(items)
    return items[:at] + [_ALL] * spare + items[at + 1 :]


def _is_outer(rows: Any, columns: Any) -> bool:
    """Whether two arrays of integers pair each with each, as those of np.ix_ do."""
    return rows.shape[1:] == (1,) and columns.shape[:-1] in ((), (1,))


class IndexOps(ArrayOps):
    def gather(
        self,
        x: Operand,
        indices: Operand,
        axis: int = 0,
        *,
        column_indices: Operand | None = None,
        wrap_negative: bool = False,
    ) -> Any:
        """x[indices] along an axis, for integers, a slice, or a mask of that axis and later ones.

        A sparse `x` gives a sparse matrix. With `column_indices` for the next axis, the result has
        an element for each pair, and is dense. A negative index needs `wrap_negative`.
        """
        (x,) = self._promote(x)
        shape = x.type.shape
        first = axis + len(shape) if axis < 0 else axis
        fields: dict[str, Any] = {"axis": axis}
        taken: tuple[int, ...]
        is_whole = False
        if isinstance(indices, slice):
            fields["range"] = _range(indices)
            extent = shape[first] if 0 <= first < len(shape) else UNKNOWN
            cut = slice(*map(fields["range"].get, ("start", "stop", "step")))
            taken, used = (UNKNOWN if extent == UNKNOWN else len(range(extent)[cut]),), 1
            is_whole = not fields["range"] or extent >= 0 and range(extent)[cut] == range(extent)
        else:
            slot = fields["indices"] = self._indices(indices)
            taken, used = slot.type.shape, 1 if column_indices is None else 2
            if slot.type.dtype == BOOL:
                count = UNKNOWN if slot.host is None else np.count_nonzero(slot.host.to_user())
                taken, used = (int(count),), len(slot.type.shape)
        if column_indices is not None:
            fields["column_indices"] = self._indices(column_indices)
        rest = shape[first + used :]
        kind: Kind = x.type.kind if column_indices is None else "dense"
        type = Type(kind, x.type.dtype, shape[:first] + taken + rest)
        factor = x.factor if is_whole else factor_if_whole(x, rest)
        return self._apply("gather", type, factor, x=x, wrap_negative=wrap_negative, **fields)

    @one_request
    def scatter(self, values: Operand, indices: Operand, size: int) -> Array:
        """Zeros of length `size`, to which values[i] is added at indices[i], as by np.add.at.

        `indices` may be a mask of that length. Further axes of `values` stay, and a number stands
        for each value.
        """
        places = self._indices(indices)
        (values,) = self._promote(values)
        is_mask = places.type.dtype == BOOL
        if places.type.shape and not values.type.shape:
            each = self._repeated(self._wrap(values), self._wrap(places))
            values = (self.gather(each, self._wrap(places)) if is_mask else each)._slot
        size = operator.index(size)
        type = dense(values, (size, *values.type.shape[len(places.type.shape) :]))
        return self._array(
            "scatter", type, values=values, indices=places, size=size, wrap_negative=True
        )

    def _indices(self, given: Operand) -> Slot:
        indices = self._input(given)
        if isinstance(indices, HostObject) and is_floating(indices.dtype):
            indices = indices.astype(I64)
        slot: Slot = self._slot_of(indices)
        return slot

    def _repeated(self, x: Operand, like: Operand) -> Array:
        """`x`, broadcast with the shape of `like`."""
        return self.map("where", self.fill_like(like, True, BOOL), x, x)

    def _parse(self, item: Any) -> Any:
        """One item of an index: None, an ellipsis, a slice, or an array of integers or booleans."""
        if item is None or item is Ellipsis or isinstance(item, slice):
            return item
        array = self._input(item if isinstance(item, Value) else _as_host(item))
        is_dense = isinstance(array, Array) or (isinstance(array, HostObject) and not array.format)
        if is_dense and (array.dtype.kind in "iu" or (array.dtype == BOOL and array.shape)):
            return array
        if is_dense and isinstance(array, HostObject) and 0 in array.shape:
            return array.astype(I64)
        raise TypeError("an index is an integer, a slice or integers, or else a mask")

    @one_request
    def _index_array(self, x: Array, key: object) -> Array:
        """x[key] as in NumPy, for one array of indices or two that are neighbours."""
        given = [self._parse(item) for item in (key if isinstance(key, tuple) else (key,))]
        items = _spell_out(given, x.ndim)
        picks = [at for at, item in enumerate(given) if _is_array(item)]
        arrays = [at for at, item in enumerate(items) if _is_array(item) and item.shape]
        apart = bool(picks) and picks[-1] - picks[0] >= len(picks)
        # NumPy puts the axes of indices that are apart first, which would need a transposition.
        moves = apart and bool(arrays) and not all(map(_is_array, items[: arrays[0]]))
        if moves or (len(arrays) > 1 and arrays != [arrays[0], arrays[0] + 1]):
            raise TypeError("these indices are too far apart, or too many: index in several steps")

        result, axis = x, 0
        new_axes: list[int] = []
        for at, item in enumerate(items):
            if item is None:
                new_axes.append(axis + len(new_axes))
            elif isinstance(item, slice):
                result = result if _range(item) == {} else self.gather(result, item, axis)
                axis += 1
            elif len(arrays) < 2 or at not in arrays:
                result = self.gather(result, item, axis, wrap_negative=True)
                axis += 1 if item.dtype == BOOL else len(item.shape)
            elif at == arrays[0]:
                later_axes = result.ndim - axis - 2
                result = self._take_pairs(result, *self._as_pair(result, axis, item, items[at + 1]))
                axis = result.ndim - later_axes
        if result is x and x.ndim:  # The result is an object of its own.
            result = self.gather(x, _ALL)
        if not new_axes and result is not x:
            return result
        shape = list(result.shape)
        if UNKNOWN in shape and 0 in shape:
            raise TypeError(
                "an empty result of a remote mask takes no new axis: index in two steps"
            )
        for at in new_axes:
            shape.insert(at, 1)
        return self.reshape(result, shape)

    @one_request
    def _index_matrix(self, a: Matrix, key: object) -> Any:
        """a[key] as for SciPy's csr_matrix, but single elements come as an Array."""
        given = [self._parse(item) for item in (key if isinstance(key, tuple) else (key,))]
        items = _spell_out(given, 2)
        if any(item is None for item in items) or len(items) != 2:
            raise TypeError("a sparse matrix takes an integer, a slice or a vector for each axis")
        rows, columns = items
        if _is_array(rows) and _is_array(columns) and bool(rows.shape) == bool(columns.shape):
            _, rows, columns = self._as_pair(a, 0, rows, columns)
            if max(len(rows.shape), len(columns.shape)) > 1 and not _is_outer(rows, columns):
                raise TypeError("indices of a sparse matrix are vectors, or come from np.ix_")
            return self._take_pairs(a, 0, rows, columns)
        result = a
        for axis, item in enumerate(items):
            if _is_array(item):
                vector = item if item.shape else self._flat(item)
                result = self.gather(result, vector, axis, wrap_negative=True)
            elif _range(item) or (axis == 1 and result is a):
                result = self.gather(result, item, axis)
        return result

    def _as_pair(self, x: Value, axis: int, *pair: Any) -> tuple[int, Any, Any]:
        """The arguments of `_take_pairs`. A mask gives way to its true places."""
        places = []
        for item, extent in zip(pair, x.shape[axis:], strict=False):
            if item.dtype != BOOL:
                places.append(item)
            elif isinstance(item, Value) or len(item.shape) != 1:
                raise TypeError("this mask cannot pair with other indices: index in several steps")
            elif extent not in (item.shape[0], UNKNOWN):
                raise IndexError(f"a mask of {item.shape[0]} elements does not fit {extent}")
            else:
                places.append(_as_host(np.flatnonzero(item.to_user())))
        return axis, places[0], places[1]

    def _take_pairs(self, x: Value, axis: int, rows: Any, columns: Any) -> Any:
        if _is_outer(rows, columns):
            part = self.gather(x, self._flat(rows), axis, wrap_negative=True)
            return self.gather(part, self._flat(columns), axis + 1, wrap_negative=True)
        if rows.shape != columns.shape or UNKNOWN in broadcast(rows.shape, columns.shape):
            rows, columns = self._repeated(rows, columns), self._repeated(columns, rows)
        return self.gather(x, rows, axis, column_indices=columns, wrap_negative=True)

    def _flat(self, indices: Any) -> Any:
        if isinstance(indices, HostObject):
            return _as_host(indices.to_user().reshape(-1))
        return self.reshape(indices, -1)


def _as_host(given: object) -> HostObject:
    host = _host.view_of(given)
    return host.astype(_dtypes.stored(host.dtype)) if host.dtype.kind in "iu" else host
