"""Sparse linear systems: the options of `solve`, and its result."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from sparsed._dtypes import F32, F64, I32
from sparsed._graph import Outcome
from sparsed._host import UNKNOWN, Type
from sparsed._protocols import Operand
from sparsed._recorder import Algorithm, Recorder, choice
from sparsed.array import Array
from sparsed.v1 import solve_pb2

Preconditioner = Literal["auto", "amg", "jacobi", "block_jacobi", "none"]


class Level(NamedTuple):
    """The size of the matrix on one level of multigrid."""

    rows: int
    entries: int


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
        """converged, iteration_limit, stagnated, singular, breakdown, not_positive_definite or
        not_finite."""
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

    @property
    def method(self) -> str:
        """The one that gave x: cg, minres, gmres, bicgstab or direct."""
        name: str = solve_pb2.SolveMethod.Name(self._outcome.read().solve.method)
        return name.removeprefix("SOLVE_METHOD_").lower()

    @property
    def preconditioner(self) -> str:
        """The one that gave x: amg, jacobi, block_jacobi, matrix or none."""
        name: str = solve_pb2.Preconditioner.Name(self._outcome.read().solve.preconditioner)
        return name.removeprefix("PRECONDITIONER_").lower()

    @property
    def fallback(self) -> str:
        """Why "auto" did not keep to its first choice. Empty if it did."""
        return self._outcome.read().solve.fallback

    @property
    def levels(self) -> tuple[Level, ...]:
        """Multigrid's levels, from A to the coarsest. Other preconditioners have none."""
        return tuple(Level(each.rows, each.entries) for each in self._outcome.read().solve.levels)

    @property
    def complexity(self) -> float:
        """The entries of all the levels over those of A, or 0 without multigrid."""
        return self._outcome.read().solve.operator_complexity

    @property
    def factor_bytes(self) -> int:
        """The memory of the direct method's factor on the server's host, or 0."""
        return self._outcome.read().solve.factor_bytes

    @property
    def setup_seconds(self) -> float:
        """The server's time on analyses, preconditioners and factors, which are then kept."""
        return self._outcome.read().solve.setup_seconds

    @property
    def solve_seconds(self) -> float:
        """The server's time on iterating."""
        return self._outcome.read().solve.solve_seconds

    def __bool__(self) -> bool:
        return self.converged

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self.x.__await__()
        return self

    def __repr__(self) -> str:
        if self._outcome.result is None:
            return "<sparsed.SolveResult, not run yet>"
        count = len(self.levels)
        levels = f" with {count} level{'s' * (count > 1)} of complexity {self.complexity:.2f}"
        return (
            f"<sparsed.SolveResult {self.status} after {self.iterations} iterations, "
            f"relative residual {self.relative_residual:.2g}, "
            f"method {self.method}, preconditioner {self.preconditioner}{levels if count else ''}>"
        )


class SolveOps(Recorder):
    def solve(
        self,
        a: Operand,
        b: Operand,
        x0: Operand | None = None,
        *,
        rtol: float | None = None,
        atol: float = 0,
        maxiter: int | None = None,
        method: Literal["auto", "cg", "minres", "gmres", "bicgstab", "direct"] = "auto",
        restart: int | None = None,
        preconditioner: Preconditioner | Operand | None = "auto",
        block_size: int = 0,
        coordinates: Operand | None = None,
        near_nullspace: Operand | None = None,
        reuse: Operand | None = None,
        history: bool = False,
        require_success: bool = False,
        algorithm: Algorithm = "ours",
    ) -> SolveResult:
        """Solves a @ x = b for any square sparse `a`.

        It converges when ||b - a x|| <= max(rtol * ||b||, atol); rtol defaults to 1e-8 in f64 and
        1e-5 in f32, or to what the type can reach. If it does not, it warns and the result is
        false, or with `require_success` it raises.

        The method "auto" chooses from the matrix, and goes on to another if one fails or is slow.
        "direct" factors on the server's host. `restart` is for "gmres".

        The preconditioner "auto" takes multigrid ("amg") where that pays, and otherwise Jacobi. It
        may also be a sparse matrix that approximates the inverse of `a`. Three operands help
        multigrid: in elasticity the nodes' `coordinates`, or else a `near_nullspace` of columns
        that `a` nearly annihilates; and a matrix to `reuse` the aggregates of, which has the
        pattern of `a` and similar values.
        """
        for name, count in (("maxiter", maxiter), ("restart", restart)):
            if count is not None and count < 1:
                raise ValueError(f"{name} is at least 1, not {count}")
        kind, inverse = "none", None
        if isinstance(preconditioner, str):
            kind = preconditioner
        elif preconditioner is not None:
            kind, inverse = "matrix", preconditioner
        a, b, x0 = self._promote_vectors(algorithm, a, b, x0)
        if inverse is not None:  # It has no say in the type of x, and is no more exact.
            wide = b.type.dtype == F64
            [inverse] = (
                self._promote_to_real(inverse) if wide else self._promote(inverse, dtype=F32)
            )
        fields = {
            "a": a,
            "b": b,
            "initial_guess": x0,
            "relative_tolerance": rtol,
            "absolute_tolerance": atol,
            "max_iterations": maxiter,
            "method": choice("method", method, solve_pb2.SolveMethod, "SOLVE_METHOD_"),
            "restart": restart,
            "preconditioner": choice(
                "preconditioner", kind, solve_pb2.Preconditioner, "PRECONDITIONER_"
            ),
            "approximate_inverse": inverse,
            "block_size": block_size,
            "algorithm": self._algorithm(algorithm),
        }
        hints = {"coordinates": coordinates, "near_nullspace": near_nullspace, "reuse": reuse}
        for name, given in hints.items():
            if given is not None:  # Each keeps its own type, and has no say in that of x.
                [fields[name]] = self._promote_to_real(given)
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
