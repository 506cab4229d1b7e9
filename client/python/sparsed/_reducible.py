"""The reductions that arrays and sparse matrices both have."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from sparsed import _dtypes
from sparsed._protocols import Axes, ValueClient

# The class of dense results.
A = TypeVar("A")


def _refuse(out: None) -> None:
    if out is not None:
        raise TypeError("the result stays on the server, so it cannot go to `out`")


class Reducible(Generic[A]):
    """Each means what NumPy's does, and gives an Array. `out` is there for NumPy's order of
    arguments. The zeros that a sparse matrix does not store count too."""

    _client: ValueClient[A, Any]

    def sum(
        self, axis: Axes = None, dtype: object = None, out: None = None, keepdims: bool = False
    ) -> A:
        _refuse(out)
        return self._client.sum(self, axis, dtype, keepdims)

    def mean(
        self, axis: Axes = None, dtype: object = None, out: None = None, keepdims: bool = False
    ) -> A:
        _refuse(out)
        client = self._client
        if dtype is None:
            return client.reduce(self, "mean", axis, keepdims)
        if not _dtypes.is_floating(_dtypes.parse(dtype)):
            raise TypeError("a mean on the server has a floating-point type")
        return client._as_one_request(
            lambda: client.reduce(client.cast(self, dtype), "mean", axis, keepdims)
        )

    def max(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> A:
        _refuse(out)
        return self._client.reduce(self, "max", axis, keepdims)

    def min(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> A:
        _refuse(out)
        return self._client.reduce(self, "min", axis, keepdims)

    def argmax(self, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> A:
        _refuse(out)
        return self._client.reduce(self, "argmax", axis, keepdims)

    def argmin(self, axis: int | None = None, out: None = None, *, keepdims: bool = False) -> A:
        _refuse(out)
        return self._client.reduce(self, "argmin", axis, keepdims)
