"""The results of operations that have several outputs and a numerical outcome."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, Self

from sparsed._graph import Outcome
from sparsed.v1 import solve_pb2
from sparsed.values import Array


@dataclass(frozen=True, eq=False, repr=False)
class SolveResult:
    """True if it converged. Inside a batch only the arrays can be used, until it has run."""

    x: Array
    # These have an element for each column of b, or are scalars if it is a vector. A status is a
    # number of sparsed.v1.SolveStatus.
    column_status: Array
    column_iterations: Array
    column_residual: Array
    # The residual's norm before the first iteration and after each, if it was asked for.
    history: Array | None
    _outcome: Outcome

    @property
    def converged(self) -> bool:
        """Whether the true residual of every right-hand side met the tolerance."""
        return self.status == "converged"

    @property
    def status(self) -> str:
        """converged, iteration_limit, stagnated, not_positive_definite or not_finite."""
        number = self._outcome.read().solve.status
        name: str = solve_pb2.DESCRIPTOR.enum_types_by_name["SolveStatus"].values[number].name
        return name.removeprefix("SOLVE_STATUS_").lower()

    @property
    def iterations(self) -> int:
        """The most that any right-hand side took."""
        return self._outcome.read().solve.iterations

    @property
    def residual(self) -> float:
        """The largest ||b - A x||, recomputed from x."""
        return self._outcome.read().solve.residual

    @property
    def relative_residual(self) -> float:
        return self._outcome.read().solve.relative_residual

    def __bool__(self) -> bool:
        return self.converged

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self.x.__await__()
        return self

    def __repr__(self) -> str:
        if self._outcome.result is None:
            return "<sparsed.SolveResult, not run yet>"
        return (
            f"<sparsed.SolveResult {self.status} after {self.iterations} iterations, "
            f"relative residual {self.relative_residual:.2g}>"
        )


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
