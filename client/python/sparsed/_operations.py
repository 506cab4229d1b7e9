"""The products and solvers. proto/sparsed/v1 says exactly what each computes."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from sparsed._dtypes import F32, F64, I32
from sparsed._glue import Glue, dense
from sparsed._graph import Outcome, Step
from sparsed._host import UNKNOWN, Type
from sparsed._recorder import choice
from sparsed.batch import Batch, Loop
from sparsed.matrix import Matrix, Transposed
from sparsed.results import CholeskyResult, SolveResult
from sparsed.v1 import operations_pb2 as operations
from sparsed.v1 import solve_pb2
from sparsed.values import Array, Operand

Algorithm: TypeAlias = Literal["ours", "vendor"]
Features: TypeAlias = Literal["rows", "columns"]
Triangle: TypeAlias = Literal["lower", "upper"]


def _algorithm(given: str) -> int | None:
    if given not in ("ours", "vendor"):
        raise ValueError(f"algorithm is ours or vendor; not {given!r}")
    return operations.ALGORITHM_VENDOR if given == "vendor" else None


def _stored(a: Operand, transpose: bool) -> tuple[Operand, bool]:
    """A product reads `A.T` from A itself."""
    return (a.T, not transpose) if isinstance(a, Transposed) else (a, transpose)


def _matrix_shape(type: Type, transpose: bool) -> tuple[int, ...]:
    return type.shape[:-3:-1] if transpose else type.shape[-2:]


class Operations(Glue):
    """What the blocking and the asyncio client share.

    An operand is an Array or a Matrix, or anything that `put` takes. Data from this process is
    converted to the type of the remote operands.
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
        a, x, y = self._alike(a, x, y)
        return self._array(
            "spmv",
            dense(a, _matrix_shape(a.type, transpose)[:1] + x.type.shape[1:]),
            a=a,
            x=x,
            y=y,
            alpha=alpha,
            beta=1 if beta is None and y is not None else beta,
            transpose=transpose,
            algorithm=_algorithm(algorithm),
        )

    def spgemm(
        self,
        a: Operand,
        b: Operand,
        *,
        mask: Operand | None = None,
        algorithm: Algorithm = "ours",
    ) -> Matrix:
        """a @ b for sparse matrices; with a mask, on exactly the mask's pattern."""
        (a, transpose_a), (b, transpose_b) = _stored(a, False), _stored(b, False)
        a, b, mask = self._alike(a, b, mask)
        shape = _matrix_shape(a.type, transpose_a)[:1] + _matrix_shape(b.type, transpose_b)[1:]
        return self._matrix(
            "spgemm",
            Type("sparse", a.type.dtype, shape),
            a=a,
            b=b,
            transpose_a=transpose_a,
            transpose_b=transpose_b,
            mask=mask,
            algorithm=_algorithm(algorithm),
        )

    def to_blocks(self, a: Operand, block_size: int, dtype: object = None) -> Matrix:
        """A block-sparse matrix of the blocks of `a` that are not empty, in f16, bf16 or f32."""
        (a,) = self._alike(a)
        parsed, code = self._code(a.type.dtype if dtype is None else dtype)
        type = Type("block-sparse", parsed, a.type.shape, block_size=block_size)
        return self._matrix("to_blocks", type, a=a, block_size=block_size, dtype=code)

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

        With features="columns" it is x @ w.T + bias, as in torch.nn.Linear.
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
        """dy @ x.T on the blocks of `w`: the gradient of `bsmm` with respect to its weight."""
        dy, x, w = self._alike(dy, x, w)
        return self._matrix(
            "sddmm",
            w.type._replace(dtype=F32 if f32_result else x.type.dtype),
            w=w,
            dy=dy,
            x=x,
            features=choice("features", features, operations.FeatureAxis, "FEATURE_AXIS_"),
            f32_result=f32_result,
            allow_tf32=allow_tf32,
            algorithm=_algorithm(algorithm),
        )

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
        a, b, c = self._reals(a, b, c)
        count = max((slot.type.shape[:-2] for slot in (a, b, c) if slot is not None), key=len)
        shape = _matrix_shape(a.type, transpose_a)[:1] + _matrix_shape(b.type, transpose_b)[1:]
        return self._array(
            "matmul",
            dense(a, count + shape),
            a=a,
            b=b,
            c=c,
            alpha=alpha,
            beta=1 if beta is None and c is not None else beta,
            transpose_a=transpose_a,
            transpose_b=transpose_b,
            algorithm=_algorithm(algorithm),
        )

    def solve(
        self,
        a: Operand,
        b: Operand,
        x0: Operand | None = None,
        *,
        rtol: float | None = None,
        atol: float = 0,
        maxiter: int | None = None,
        preconditioner: Literal["jacobi", "block_jacobi", "none"] | None = "jacobi",
        block_size: int = 0,
        history: bool = False,
        require_success: bool = False,
        algorithm: Algorithm = "ours",
    ) -> SolveResult:
        """Solves a @ x = b by conjugate gradient, for a symmetric positive definite `a`.

        It converges when ||b - a x|| <= max(rtol * ||b||, atol); rtol defaults to 1e-8 in f64 and
        1e-5 in f32. If it does not, it warns, or with `require_success` raises.
        """
        if maxiter is not None and maxiter < 1:
            raise ValueError(f"maxiter is at least 1, not {maxiter}")
        a, b, x0 = self._alike(a, b, x0)
        kind = preconditioner or "none"
        fields = {
            "a": a,
            "b": b,
            "initial_guess": x0,
            "relative_tolerance": rtol,
            "absolute_tolerance": atol,
            "max_iterations": maxiter,
            "preconditioner": choice(
                "preconditioner", kind, solve_pb2.Preconditioner, "PRECONDITIONER_"
            ),
            "block_size": block_size,
            "algorithm": _algorithm(algorithm),
        }
        columns = b.type.shape[1:]
        outputs = {
            "x": b.type,
            "status": Type("dense", I32, columns),
            "iterations": Type("dense", I32, columns),
            "residual": Type("dense", F64, columns),
        }
        if history:
            outputs["history"] = Type("dense", F64, (UNKNOWN, *columns))
        arrays, outcome = self._with_outcome("solve", fields, outputs, require_success)
        x, status, iterations, residual = arrays[:4]
        return SolveResult(x, status, iterations, residual, arrays[4] if history else None, outcome)

    def cholesky(
        self,
        a: Operand,
        *,
        triangle: Triangle = "lower",
        packed: bool = False,
        log_determinant: bool = False,
        require_success: bool = False,
        algorithm: Algorithm = "ours",
    ) -> CholeskyResult:
        """Factors each symmetric positive definite matrix of a batch, from one of its triangles.

        With `packed`, each matrix in and out is that triangle alone, row after row. A matrix that
        fails gives NaN and a warning, or with `require_success` an exception.
        """
        options = triangle, packed, log_determinant, require_success, algorithm
        return self._cholesky("cholesky", a, None, *options)

    def cholesky_inverse(
        self,
        a: Operand,
        *,
        triangle: Triangle = "lower",
        packed: bool = False,
        log_determinant: bool = False,
        require_success: bool = False,
        algorithm: Algorithm = "ours",
    ) -> CholeskyResult:
        """Inverts each matrix. The rest is as in `cholesky`."""
        options = triangle, packed, log_determinant, require_success, algorithm
        return self._cholesky("cholesky_inverse", a, None, *options)

    def cholesky_solve(
        self,
        a: Operand,
        b: Operand,
        *,
        triangle: Triangle = "lower",
        packed: bool = False,
        log_determinant: bool = False,
        require_success: bool = False,
        algorithm: Algorithm = "ours",
    ) -> CholeskyResult:
        """Solves a @ x = b for each matrix, not its factor. The rest is as in `cholesky`."""
        options = triangle, packed, log_determinant, require_success, algorithm
        return self._cholesky("cholesky_solve", a, b, *options)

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
        w, x, bias = self._alike(w, x, bias)
        fields = {
            "w": w,
            "x": x,
            "bias": bias,
            "transpose": transpose,
            "features": choice("features", features, operations.FeatureAxis, "FEATURE_AXIS_"),
            "activation": activation
            and choice("activation", activation, operations.Activation, "ACTIVATION_"),
            "allow_tf32": allow_tf32,
            "algorithm": _algorithm(algorithm),
        }
        rows, samples = _matrix_shape(w.type, transpose)[:1], x.type.shape
        by_rows = fields["features"] == "FEATURE_AXIS_ROWS"
        shape = rows + samples[1:] if by_rows else samples[:-1] + rows
        return self._record(Step("bsmm", fields), dict.fromkeys(outputs, dense(w, shape)))

    def _cholesky(
        self,
        operation: str,
        a: Operand,
        b: Operand | None,
        triangle: str,
        packed: bool,
        log_determinant: bool,
        require_success: bool,
        algorithm: str,
    ) -> CholeskyResult:
        a, b = self._reals(a, b)
        fields = {
            "a": a,
            "b": b,
            "triangle": choice("triangle", triangle, operations.Triangle, "TRIANGLE_"),
            "packed": packed,
            "algorithm": _algorithm(algorithm),
        }
        count = a.type.shape[: -1 if packed else -2]
        outputs = {"": (a if b is None else b).type, "info": Type("dense", I32, count)}
        if log_determinant:
            outputs["log_determinant"] = dense(a, count)
        arrays, outcome = self._with_outcome(operation, fields, outputs, require_success)
        return CholeskyResult(arrays[0], arrays[1], arrays[2] if log_determinant else None, outcome)

    def _with_outcome(
        self, operation: str, fields: dict[str, Any], outputs: dict[str, Type], required: bool
    ) -> tuple[list[Array], Outcome]:
        step = Step(operation, fields)
        step.outcome, step.require_success = Outcome(), required
        return self._record(step, outputs), step.outcome
