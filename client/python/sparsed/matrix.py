"""Sparse and block-sparse matrices that live on the server."""

from __future__ import annotations

import numbers
from typing import Any, Literal

from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator

from sparsed import _dtypes
from sparsed._graph import Slot, open_scopes
from sparsed._host import Type
from sparsed.values import Array, Operand, Value


class Matrix(Value):
    """A sparse or block-sparse matrix. SciPy's iterative solvers take it as a LinearOperator."""

    # Makes NumPy's arrays leave `x @ A` to us.
    __array_ufunc__ = None

    @property
    def nnz(self) -> int:
        """Stored entries, or the values of all blocks. In a batch it may be -1: not known yet."""
        return self._type.entries

    @property
    def block_size(self) -> int | None:
        return self._type.block_size or None

    @property
    def T(self) -> Matrix:
        """A view, which products read without a copy of their own."""
        return Transposed(self)

    def scipy(self) -> Any:
        """A copy as sorted CSR. Blocks come as BSR in float32, if they divide the shape."""
        return self._read().to_user()

    def values(self) -> Array:
        return self._client.values(self)

    def with_values(
        self, values: Operand, order: Literal["stored", "as_uploaded"] | None = None
    ) -> Matrix:
        """A matrix that shares this one's pattern and analysis. See `Client.with_values`."""
        return self._client.with_values(self, values, order)

    def diagonal(self, *, block_size: int = 0) -> Array:
        return self._client.diagonal(self, block_size)

    def matvec(self, x: Operand) -> NDArray[Any]:
        """self @ x as a NumPy array, in one call."""
        client = self._blocking("get")
        if open_scopes(client):
            raise RuntimeError("this needs its result at once, so it cannot be part of a batch")
        with client.batch():
            y: Array = self @ x
            y._slot.fetch, y._slot.keep = True, False
        return y.numpy()

    def rmatvec(self, x: Operand) -> NDArray[Any]:
        return self.T.matvec(x)

    matmat, rmatmat = matvec, rmatvec

    def operator(self) -> LinearOperator[Any]:
        """A true LinearOperator, for SciPy's sums and products of them."""
        shape: Any = self.shape
        return LinearOperator(
            shape,
            dtype=_dtypes.F32 if self.dtype == _dtypes.bfloat16 else self.dtype,
            matvec=self.matvec,
            rmatvec=self.rmatvec,
            matmat=self.matvec,
            rmatmat=self.rmatvec,
        )

    def __matmul__(self, other: Operand) -> Any:
        """An Array for a dense operand, and a Matrix for a sparse one."""
        right = self._operand(other)
        if isinstance(right, Matrix):
            return self._client.spgemm(self, right)
        if self._type.block_size:
            return self._client.bsmm(self, right)
        if type(self) is Matrix:
            product = self._client._multiply_at_once(self._slot, right._slot)
            if product is not None:
                return product
        return self._client.spmv(self, right)

    def __rmatmul__(self, other: Operand) -> Any:
        left: Any = self._operand(other)
        if isinstance(left, Matrix):
            return self._client.spgemm(left, self)
        if self.block_size:
            return self._client.bsmm(self.T, left, features="columns")
        return (self.T @ left.T).T

    def __add__(self, other: Operand) -> Matrix:
        return self._client.add(self, other)

    def __radd__(self, other: Operand) -> Matrix:
        return self._client.add(other, self)

    def __sub__(self, other: Operand) -> Matrix:
        return self._client.add(self, other, beta=-1)

    def __rsub__(self, other: Operand) -> Matrix:
        return self._client.add(other, self, beta=-1)

    def __mul__(self, factor: float | Array) -> Matrix:
        return self._scaled("multiply", factor)

    def __truediv__(self, divisor: float | Array) -> Matrix:
        return self._scaled("divide", divisor)

    def __neg__(self) -> Matrix:
        return self * -1

    __rmul__ = __mul__

    def _scaled(self, function: str, scalar: object) -> Matrix:
        if not isinstance(scalar, numbers.Real) and getattr(scalar, "shape", None) != ():
            raise TypeError("* and / scale a matrix by a number; @ multiplies matrices")
        return self.with_values(self._client.map(function, self.values(), scalar), "stored")


class Transposed(Matrix):
    """`A.T`. It becomes an object of its own only when something other than a product needs it."""

    def __init__(self, base: Matrix) -> None:
        self._client = base._client
        self._base = base
        self._copy: Matrix | None = None

    @property
    def T(self) -> Matrix:
        return self._base

    @property
    def _type(self) -> Type:
        return self._base._type._replace(shape=self._base.shape[::-1])

    @property
    def _slot(self) -> Slot:  # type: ignore[override]
        scope = None if self._copy is None else self._copy._slot.scope
        if self._copy is None or (scope is not None and not scope.open):
            self._copy = self._client.transpose(self._base)
        return self._copy._slot

    def _describe(self, contents: str) -> str:
        return f"Matrix {contents}, the transpose of {self._base!r}"
