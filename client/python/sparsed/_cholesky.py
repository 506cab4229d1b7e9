"""Cholesky factors of dense batches, and what is computed from them."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

from sparsed._array_ops import dense
from sparsed._dtypes import I32
from sparsed._graph import Factor, Outcome
from sparsed._host import Type
from sparsed._protocols import Operand
from sparsed._recorder import Algorithm, Recorder, choice
from sparsed.array import Array
from sparsed.v1 import operations_pb2 as operations

Triangle: TypeAlias = Literal["lower", "upper"]


@dataclass(frozen=True, eq=False)
class CholeskyResult:
    """True if no matrix failed."""

    # The factors, the inverses or the solutions. Those of a matrix that failed are NaN.
    value: Array
    # For each matrix: 0, or the order of its first leading minor that is not positive definite.
    info: Array
    # If it was asked for.
    log_determinant: Array | None
    _outcome: Outcome = field(repr=False)

    @property
    def failures(self) -> int:
        """How many matrices were not positive definite, or not finite."""
        return self._outcome.read().cholesky.failures

    def __bool__(self) -> bool:
        return not self.failures

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self.value.__await__()
        return self


def _layout(
    a: Operand, triangle: str | None, packed: bool | None, factored: bool | None
) -> tuple[Factor, bool]:
    """The layout of `a`, and whether it is a factor. A known factor supplies the defaults."""
    own = None
    if isinstance(a, Array) and factored is not False:
        own = a._slot.factor
        a._slot.factor_implied |= factored is None
    default = own or Factor("lower", False)
    layout = Factor(
        (triangle or default.triangle).lower(), default.packed if packed is None else bool(packed)
    )
    if own is not None and layout != own:
        raise ValueError(
            f"this factor was made with triangle={own.triangle!r} and packed={own.packed}: "
            "leave those out, or pass factored=False to take it as a matrix"
        )
    factored = bool(factored) or own is not None
    if factored and isinstance(a, Array):
        a._slot.read_as = layout
    return layout, factored


class CholeskyOps(Recorder):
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
        layout = Factor(triangle.lower(), bool(packed))
        options = log_determinant, require_success, algorithm
        return self._cholesky("cholesky", a, None, layout, None, *options)

    def cholesky_inverse(
        self,
        a: Operand,
        *,
        triangle: Triangle | None = None,
        packed: bool | None = None,
        factored: bool | None = None,
        log_determinant: bool = False,
        require_success: bool = False,
        algorithm: Algorithm = "ours",
    ) -> CholeskyResult:
        """Inverts each matrix. The rest is as in `cholesky_solve`."""
        layout, factored = _layout(a, triangle, packed, factored)
        options = log_determinant, require_success, algorithm
        return self._cholesky("cholesky_inverse", a, None, layout, factored, *options)

    def cholesky_solve(
        self,
        a: Operand,
        b: Operand,
        *,
        triangle: Triangle | None = None,
        packed: bool | None = None,
        factored: bool | None = None,
        log_determinant: bool = False,
        require_success: bool = False,
        algorithm: Algorithm = "ours",
    ) -> CholeskyResult:
        """Solves a @ x = b for each matrix. With `factored`, `a` holds the matrices' factors.

        That is implied, with `triangle` and `packed`, for a result of `cholesky` in this process,
        and its casts, transposes and parts of its batch. The rest is as in `cholesky`.
        """
        layout, factored = _layout(a, triangle, packed, factored)
        options = log_determinant, require_success, algorithm
        return self._cholesky("cholesky_solve", a, b, layout, factored, *options)

    def _cholesky(
        self,
        operation: str,
        a: Operand,
        b: Operand | None,
        layout: Factor,
        factored: bool | None,
        log_determinant: bool,
        require_success: bool,
        algorithm: str,
    ) -> CholeskyResult:
        a, b = self._promote_to_real(a, b)
        fields = {
            "a": a,
            "b": b,
            "triangle": choice("triangle", layout.triangle, operations.Triangle, "TRIANGLE_"),
            "packed": layout.packed,
            "factored": factored,
            "algorithm": self._algorithm(algorithm),
        }
        count = a.type.shape[: -1 if layout.packed else -2]
        outputs = {"": (a if b is None else b).type, "info": Type("dense", I32, count)}
        if log_determinant:
            outputs["log_determinant"] = dense(a, count)
        factor = layout if operation == "cholesky" else None
        arrays, outcome = self._with_outcome(operation, fields, outputs, require_success, factor)
        return CholeskyResult(arrays[0], arrays[1], arrays[2] if log_determinant else None, outcome)
