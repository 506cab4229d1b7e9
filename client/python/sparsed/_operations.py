"""The products, in the class that gathers all operations. proto/sparsed/v1 defines each."""

from __future__ import annotations

from typing import Literal, TypeAlias

from sparsed._array_ops import broadcast, dense
from sparsed._building import BuildOps
from sparsed._cholesky import CholeskyOps
from sparsed._dtypes import BLOCK_TYPES, F32, is_floating
from sparsed._graph import Step
from sparsed._host import Type
from sparsed._promotion import real_type, result_type
from sparsed._protocols import Operand
from sparsed._recorder import Algorithm, choice, one_request
from sparsed._reductions import ReduceOps
from sparsed._solve import SolveOps
from sparsed._sparse import pruning
from sparsed.array import Array
from sparsed.batch import Batch, Loop
from sparsed.matrix import Matrix, Transposed
from sparsed.v1 import operations_pb2 as operations
from sparsed.values import Value

Features: TypeAlias = Literal["rows", "columns"]


def _stored(a: Operand, transpose: bool) -> tuple[Operand, bool]:
    """A product reads `A.T` from A itself."""
    return (a.T, not transpose) if isinstance(a, Transposed) else (a, transpose)


def _matrix_shape(type: Type, transpose: bool) -> tuple[int, ...]:
    return type.shape[:-3:-1] if transpose else type.shape[-2:]


class Operations(BuildOps, ReduceOps, CholeskyOps, SolveOps):
    """What the blocking and the asyncio client share.

    An operand is an Array or a Matrix, or anything that `put` takes. Mixed types promote as in
    NumPy 2. Linear algebra takes integers and booleans in f64, unless f32 holds them exactly.
    """

    def batch(
        self, *, timings: bool = False, timeout: float | None = None, request_id: str = ""
    ) -> Batch:
        """A context in which operations are collected, to run as one request when it ends."""
        return Batch(self, timeout, {"timings": timings, "request_id": request_id})

    def repeat(self, max_turns: int, *, require_success: bool = False) -> Loop:
        """A context whose operations the server runs over and over."""
        return Loop(self, max_turns, require_success)

    def spmv(
        self,
        a: Operand,
        x: Operand,
        y: Operand | None = None,
        *,
        alpha: float = 1,
        beta: float | None = None,
        transpose: bool = False,
        algorithm: Algorithm = "ours",
    ) -> Array:
        """alpha * op(a) @ x + beta * y, for a vector or columns. With `y`, beta defaults to 1."""
        a, transpose = _stored(a, transpose)
        beta = 1 if beta is None and y is not None else beta
        a, x, y = self._promote_vectors(algorithm, a, x, y, scalars=(alpha, beta))
        return self._array(
            "spmv",
            dense(x, _matrix_shape(a.type, transpose)[:1] + x.type.shape[1:]),
            a=a,
            x=x,
            y=y if beta else None,
            alpha=alpha,
            beta=beta,
            transpose=transpose,
            algorithm=self._algorithm(algorithm),
        )

    def spgemm(
        self,
        a: Operand,
        b: Operand,
        *,
        mask: Operand | None = None,
        top_k: int | None = None,
        larger_than: float | None = None,
        algorithm: Algorithm = "ours",
    ) -> Matrix:
        """a @ b for sparse matrices; with a mask, on exactly the mask's pattern.

        `top_k` and `larger_than` give what `select` would keep of it, but the whole product is
        never stored.
        """
        (a, transpose_a), (b, transpose_b) = _stored(a, False), _stored(b, False)
        (a, b), (mask,) = self._promote_to_real(a, b), self._promote(mask)
        shape = _matrix_shape(a.type, transpose_a)[:1] + _matrix_shape(b.type, transpose_b)[1:]
        return self._matrix(
            "spgemm",
            Type("sparse", a.type.dtype, shape),
            a=a,
            b=b,
            transpose_a=transpose_a,
            transpose_b=transpose_b,
            mask=mask,
            algorithm=self._algorithm(algorithm),
            **pruning(a, larger_than, top_k),
        )

    def bsmm(
        self,
        w: Operand,
        x: Operand,
        bias: Operand | None = None,
        *,
        activation: Literal["relu", "gelu"] | None = None,
        features: Features = "rows",
        allow_tf32: bool = False,
        algorithm: Algorithm = "ours",
    ) -> Array:
        """activation(w @ x + bias) for a block-sparse `w`, or `w.T`.

        With features="columns" it is x @ w.T + bias, as in torch.nn.Linear. `x` and `bias` take
        the type of `w`.
        """
        return self._bsmm(w, x, bias, activation, features, allow_tf32, algorithm, ["y"])[0]

    def bsmm_with_pre_activation(
        self,
        w: Operand,
        x: Operand,
        bias: Operand | None = None,
        *,
        activation: Literal["relu", "gelu"] | None = None,
        features: Features = "rows",
        allow_tf32: bool = False,
        algorithm: Algorithm = "ours",
    ) -> tuple[Array, Array]:
        """The result of `bsmm` after and before its activation, from one pass."""
        outputs = ["y", "pre_activation"]
        y, before = self._bsmm(w, x, bias, activation, features, allow_tf32, algorithm, outputs)
        return y, before

    def sddmm(
        self,
        w: Operand,
        dy: Operand,
        x: Operand,
        *,
        features: Features = "rows",
        f32_result: bool = False,
        allow_tf32: bool = False,
        algorithm: Algorithm = "ours",
    ) -> Matrix:
        """dy @ x.T at the entries of a sparse `w`, or on the blocks of a block-sparse one.

        The latter is the gradient of `bsmm` with respect to its weight.
        """
        (w,), dtype = self._promote(w), result_type(*(v for v in (dy, x) if isinstance(v, Value)))
        if w.type.kind == "sparse":
            dy, x = self._promote_to_real(dy, x)
        else:
            dy, x = self._promote(dy, x, dtype=dtype if dtype in BLOCK_TYPES else w.type.dtype)
        return self._matrix(
            "sddmm",
            w.type._replace(dtype=F32 if f32_result else x.type.dtype),
            w=w,
            dy=dy,
            x=x,
            features=choice("features", features, operations.FeatureAxis, "FEATURE_AXIS_"),
            f32_result=f32_result,
            allow_tf32=allow_tf32,
            algorithm=self._algorithm(algorithm),
        )

    @one_request
    def matmul(
        self,
        a: Operand,
        b: Operand,
        c: Operand | None = None,
        *,
        alpha: float = 1,
        beta: float | None = None,
        transpose_a: bool = False,
        transpose_b: bool = False,
        algorithm: Algorithm = "ours",
    ) -> Array:
        """alpha * op(a) @ op(b) + beta * c on dense batches. With `c`, beta defaults to 1."""
        beta = 1 if beta is None and c is not None else beta
        inputs = [self._input(given) for given in (a, b, c, alpha, beta)]
        dtype = result_type(*inputs)
        a, b, c = self._promote(*inputs[:3], dtype=real_type(*inputs))
        c = c if beta else None
        count = broadcast(*(slot.type.shape[:-2] for slot in (a, b, c) if slot is not None))
        shape = _matrix_shape(a.type, transpose_a)[:1] + _matrix_shape(b.type, transpose_b)[1:]
        product = self._array(
            "matmul",
            dense(a, count + shape),
            a=a,
            b=b,
            c=c,
            alpha=alpha,
            beta=beta,
            transpose_a=transpose_a,
            transpose_b=transpose_b,
            algorithm=self._algorithm(algorithm),
        )
        return self.cast(product, dtype) if is_floating(dtype) and dtype.itemsize == 2 else product

    @one_request
    def _dense_product(self, a: Operand, b: Operand) -> Array:
        """a @ b in floating point. A vector is a row on the left, and a column on the right."""
        left, right = map(self._wrap, self._promote(a, b))
        if left.ndim == 1:
            product = self.matmul(self.reshape(left, (1, *left.shape)), right)
            return product.reshape(product.shape[:-2] + product.shape[-1:])
        if right.ndim == 1:
            product = self.matmul(left, self.reshape(right, (*right.shape, 1)))
            return product.reshape(product.shape[:-1])
        return self.matmul(left, right)

    @one_request
    def _dense_times_sparse(self, x: Operand, a: Matrix) -> Array:
        rows: Array = self._wrap(self._slot_of(x, real_type(x, a)))
        return self.spmv(a.T, rows.T).T

    def _bsmm(
        self,
        w: Operand,
        x: Operand,
        bias: Operand | None,
        activation: str | None,
        features: str,
        allow_tf32: bool,
        algorithm: str,
        outputs: list[str],
    ) -> list[Array]:
        w, transpose = _stored(w, False)
        (w,) = self._promote(w)
        x, bias = self._promote(x, bias, dtype=w.type.dtype)
        fields = {
            "w": w,
            "x": x,
            "bias": bias,
            "transpose": transpose,
            "features": choice("features", features, operations.FeatureAxis, "FEATURE_AXIS_"),
            "activation": activation
            and choice("activation", activation, operations.Activation, "ACTIVATION_"),
            "allow_tf32": allow_tf32,
            "algorithm": self._algorithm(algorithm),
        }
        rows, samples = _matrix_shape(w.type, transpose)[:1], x.type.shape
        by_rows = fields["features"] == "FEATURE_AXIS_ROWS"
        shape = rows + samples[1:] if by_rows else samples[:-1] + rows
        return self._record(Step("bsmm", fields), dict.fromkeys(outputs, dense(w, shape)))
