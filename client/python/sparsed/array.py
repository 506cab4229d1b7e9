"""Dense arrays that live on the server."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from scipy.sparse.linalg import LinearOperator

from sparsed import _numpy
from sparsed._export import Exportable
from sparsed._host import UNKNOWN
from sparsed._numpy import binary, in_place
from sparsed._protocols import Axes, Operand, ValueClient
from sparsed._reducible import Reducible
from sparsed.values import Value


class Array(Exportable, Reducible["Array"]):
    """A dense scalar, vector, matrix or batch of matrices. Its operators mean what NumPy 2's do."""

    _client: ValueClient[Array, Any]

    @property
    def size(self) -> int:
        return UNKNOWN if UNKNOWN in self.shape else math.prod(self.shape)

    @property
    def T(self) -> Array:
        if self.ndim > 2:
            raise ValueError("use .mT to transpose each matrix of a batch")
        return self if self.ndim < 2 else self.mT

    @property
    def mT(self) -> Array:
        result: Array = self._client.transpose(self)
        return result

    def item(self) -> Any:
        return self.numpy().item()

    def reshape(self, shape: int | Sequence[int], *more: int) -> Array:
        extents: Any = (shape, *more) if more else shape
        return self._client.reshape(self, extents)

    def ravel(self) -> Array:
        return self.reshape(-1)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Array:
        return self._client._any_or_all(self, False, axis, keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Array:
        return self._client._any_or_all(self, True, axis, keepdims)

    def norm(self, kind: Literal["l1", "l2", "max"] = "l2") -> Array:
        return self._client.norm(self, kind)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """np.sqrt(x) and the like run on the server. Any other works on a copy from it."""
        if method == "__call__" and not options:
            return _numpy.call_ufunc(self, ufunc, operands)
        if method == "at" and isinstance(operands[0], Value):
            raise TypeError("a remote array never changes: use a copy from numpy()")
        return _numpy.on_copies(getattr(ufunc, method), operands, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        """np.concatenate and the reductions run on the server. Any other works on a copy."""
        if any(issubclass(type, LinearOperator) for type in types):
            return NotImplemented
        return _numpy.call_function(function, arguments, options)

    def __float__(self) -> float:
        return float(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __int__(self) -> int:
        return int(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __index__(self) -> int:
        if self.shape or self.dtype.kind != "i":
            raise TypeError("only an integer scalar is an index")
        return operator.index(self.item())

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        if self.shape[0] == UNKNOWN:
            raise RuntimeError("its length depends on data, and it has not been computed")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.numpy())

    def __contains__(self, element: object) -> bool:
        return element in self.numpy()

    def __getitem__(self, index: Operand) -> Array:
        """As in NumPy, with one array of indices or two that are neighbours."""
        return self._client._index_array(self, index)

    def __neg__(self) -> Array:
        return self._client.map("negate", self)

    def __pos__(self) -> Array:
        return self

    def __abs__(self) -> Array:
        return self._client.map("abs", self)

    def __invert__(self) -> Array:
        return self._client.map("not", self)

    __matmul__, __rmatmul__ = binary(np.matmul), binary(np.matmul, True)
    __add__, __radd__ = binary(np.add), binary(np.add, True)
    __sub__, __rsub__ = binary(np.subtract), binary(np.subtract, True)
    __mul__, __rmul__ = binary(np.multiply), binary(np.multiply, True)
    __truediv__, __rtruediv__ = binary(np.divide), binary(np.divide, True)
    __floordiv__, __rfloordiv__ = binary(np.floor_divide), binary(np.floor_divide, True)
    __mod__, __rmod__ = binary(np.remainder), binary(np.remainder, True)
    __divmod__, __rdivmod__ = binary(np.divmod), binary(np.divmod, True)
    __pow__, __rpow__ = binary(np.power), binary(np.power, True)
    __and__, __rand__ = binary(np.bitwise_and), binary(np.bitwise_and, True)
    __or__, __ror__ = binary(np.bitwise_or), binary(np.bitwise_or, True)
    __xor__, __rxor__ = binary(np.bitwise_xor), binary(np.bitwise_xor, True)
    __lshift__, __rlshift__ = binary(np.left_shift), binary(np.left_shift, True)
    __rshift__, __rrshift__ = binary(np.right_shift), binary(np.right_shift, True)
    __lt__, __le__ = binary(np.less), binary(np.less_equal)
    __gt__, __ge__ = binary(np.greater), binary(np.greater_equal)
    __eq__, __ne__ = binary(np.equal), binary(np.not_equal)  # type: ignore[assignment]
    __iadd__, __isub__ = in_place(np.add), in_place(np.subtract)
    __imul__, __itruediv__ = in_place(np.multiply), in_place(np.divide)
    __ifloordiv__, __imod__ = in_place(np.floor_divide), in_place(np.remainder)
    __ilshift__, __irshift__ = in_place(np.left_shift), in_place(np.right_shift)
    __imatmul__ = in_place(np.matmul)
    __ipow__, __iand__ = in_place(np.power), in_place(np.bitwise_and)
    __ior__, __ixor__ = in_place(np.bitwise_or), in_place(np.bitwise_xor)
