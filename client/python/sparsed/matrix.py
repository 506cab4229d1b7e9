"""Sparse and block-sparse matrices that live on the server."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from sparsed import _direct, _dtypes, _host, _numpy
from sparsed._graph import Slot, open_scopes
from sparsed._host import HostObject, Type
from sparsed._promotion import is_weak
from sparsed._protocols import Operand, ValueClient
from sparsed._reducible import Reducible
from sparsed.array import Array
from sparsed.values import Value

if TYPE_CHECKING:  # Its stubs promise NumPy's arrays, where these methods give remote ones.
    _Operator = object
else:
    _Operator = LinearOperator


def _is_sparse(operand: Value | HostObject) -> bool:
    return isinstance(operand, Matrix) or (isinstance(operand, HostObject) and bool(operand.format))


def _is_foreign_operator(operand: object) -> bool:
    return isinstance(operand, LinearOperator) and not isinstance(operand, Matrix)


class Matrix(Value, Reducible[Array], _Operator):
    """A sparse or block-sparse matrix, and to SciPy a LinearOperator."""

    _client: ValueClient[Array, Matrix]

    # Makes NumPy's arrays leave `x @ A` to us.
    __array_ufunc__ = None
    # LinearOperator.__init__ would assign `shape` and `dtype`, so it is never called. From SciPy
    # 1.18 on it also sets this, the array library.
    _xp = getattr(aslinearoperator(np.eye(1)), "_xp", None)

    def __new__(cls, *_: object) -> Self:
        return object.__new__(cls)  # LinearOperator's checks would slow every result.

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

    def transpose(self) -> Matrix:
        return self.T

    def adjoint(self) -> LinearOperator[Any]:
        """`A.H`. It is a plain operator, since SciPy composes adjoints with `*`."""
        return self.T.operator()

    _transpose, _adjoint = transpose, adjoint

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

    def toarray(self) -> Array:
        """A dense copy, which stays on the server."""
        return self._client.to_dense(self)

    def multiply(self, other: Operand) -> Matrix:
        """Entry by entry. See `Client.multiply`."""
        return self._client.multiply(self, other)

    def power(self, exponent: float | Array) -> Matrix:
        """Raises each stored entry to a power."""
        if np.ndim(exponent) != 0:
            raise TypeError("the exponent is a number")
        if not isinstance(exponent, Value) and exponent == 0:
            raise NotImplementedError("the power 0 would make the matrix dense")
        return self._scaled("power", exponent, False)

    def __getitem__(self, index: Operand) -> Any:
        """Rows and columns as a Matrix, also for an integer. Single elements come as an Array."""
        return self._client._index_matrix(self, index)

    # Or else Python would iterate by __getitem__, at a request for each row.
    __iter__ = None

    def __abs__(self) -> Matrix:
        return self._client._map_values(self, "abs", None)

    def matvec(self, x: Operand) -> NDArray[Any]:
        """self @ x as a NumPy array, in one call."""
        self._blocking("get")
        if open_scopes(self._client):
            raise RuntimeError("this needs its result at once, so it cannot be part of a batch")

        def fetched_product() -> Array:
            y: Array = self @ x
            y._slot.fetch, y._slot.keep = True, False
            return y

        return self._client._as_one_request(fetched_product).numpy()

    def rmatvec(self, x: Operand) -> NDArray[Any]:
        return self.T.matvec(x)

    matmat = _matvec = _matmat = __call__ = matvec
    rmatmat = _rmatvec = _rmatmat = rmatvec

    def dot(self, other: Operand) -> Any:
        return self._scaled("multiply", other, False) if np.isscalar(other) else self @ other

    def operator(self) -> LinearOperator[Any]:
        """A plain LinearOperator, whose sums and products are lazy, and give NumPy's arrays."""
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
        client, type = self._client, self._type
        if isinstance(other, Array) or other.__class__ is np.ndarray:
            if isinstance(other, Array):
                client._check_here(other)
            plain = self.__class__ is Matrix and not type.block_size and other.dtype == type.dtype
            if plain and client._eager and not open_scopes(client):
                x = other._slot if isinstance(other, Array) else other
                if (product := _direct.multiply(client._executor, self._slot, x)) is not None:
                    return Array(client, product)
        elif _is_foreign_operator(other):
            return self.operator() @ other
        elif _is_sparse(other := other if isinstance(other, Value) else _host.view_of(other)):
            return client.spgemm(self, other)
        return client.bsmm(self, other) if type.block_size else client.spmv(self, other)

    def __rmatmul__(self, other: Operand) -> Any:
        if _is_foreign_operator(other):
            return other @ self.operator()
        client = self._client
        left = client._input(other if isinstance(other, Value) else _host.view_of(other))
        if _is_sparse(left):
            return client.spgemm(left, self)
        if self.block_size:
            return client.bsmm(self.T, left, features="columns")
        return client._dense_times_sparse(left, self)

    def __add__(self, other: Operand) -> Matrix:
        return self._added(self, other, 1)

    def __radd__(self, other: Operand) -> Matrix:
        return self._added(other, self, 1)

    def __sub__(self, other: Operand) -> Matrix:
        return self._added(self, other, -1)

    def __rsub__(self, other: Operand) -> Matrix:
        return self._added(other, self, -1)

    def __mul__(self, factor: float | Array) -> Matrix:
        return self._scaled("multiply", factor, False)

    def __truediv__(self, divisor: float | Array) -> Matrix:
        return self._scaled("divide", divisor, False)

    def __imul__(self, factor: float | Array) -> Matrix:
        return self._scaled("multiply", factor, True)

    def __itruediv__(self, divisor: float | Array) -> Matrix:
        return self._scaled("divide", divisor, True)

    def __neg__(self) -> Matrix:
        return self * -1

    __rmul__ = __mul__

    def __pow__(self, exponent: object) -> NoReturn:
        raise TypeError("** is ambiguous on a matrix: write A @ A, or A.operator() ** p")

    def __eq__(self, other: object) -> bool:
        if other is None or isinstance(other, str):
            return NotImplemented
        raise TypeError("the server does not compare matrices: compare copies from scipy()")

    __hash__ = Value.__hash__

    def __bool__(self) -> bool:
        raise ValueError("the truth of a matrix is ambiguous: test `nnz`, or `is None`")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """Raises, where NumPy would make an array that holds this one object."""
        caller = sys._getframe(1)
        name, module = caller.f_code.co_name, caller.f_globals.get("__name__", "")
        if module.startswith("scipy.sparse.") and ("matmul" in name or name == "_mul_dispatch"):
            # SciPy leaves `sparse @ A` to us only if it gets just such an array.
            return np.empty((), object)
        raise TypeError("a sparse matrix is not an array: use A.toarray(), or A.scipy()")

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        """NumPy raises TypeError for a function that is not here."""
        if function is np.dot and len(arguments) == 2 and not options:
            a, b = arguments
            if 0 in (np.ndim(a), np.ndim(b)):
                return a * b
            return self @ b if a is self else self.__rmatmul__(a)
        if arguments and arguments[0] is self:
            reduced = _numpy.call_reduction(function, arguments, options)
            if reduced is not None:
                return reduced
        if function in (np.result_type, np.iscomplexobj, np.isrealobj):
            return function(*(np.empty(0, x.dtype) if x is self else x for x in arguments))
        attribute = {np.shape: "shape", np.ndim: "ndim", np.transpose: "T"}.get(function)
        if attribute is not None and len(arguments) == 1 and not options:
            return getattr(self, attribute)
        return NotImplemented

    def _added(self, a: Operand, b: Operand, sign: int) -> Matrix:
        if not _is_foreign_operator(a) and not _is_foreign_operator(b):
            return self._client.add(a, b, beta=sign)
        a, b = (self.operator() if x is self else x for x in (a, b))
        return a + b if sign > 0 else a - b  # type: ignore[no-any-return]

    def _scaled(self, function: str, scalar: object, in_place: bool) -> Matrix:
        if not is_weak(scalar) and getattr(scalar, "shape", None) != ():
            raise TypeError("* and / scale a matrix by a number; @ multiplies matrices")
        dtype = self.dtype if in_place or self.block_size else None
        return self._client._map_values(self, function, dtype, scalar)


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
