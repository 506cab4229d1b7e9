#!/usr/bin/env python3
"""Solves finite element problems on the CPU backend and with PyAMG. Prints a JSON object a case.

scikit-fem assembles them on unstructured meshes. We solve with default options, and PyAMG by
smoothed aggregation and conjugate gradient, to the same tolerance. Times include set-up, and ours
also the upload and the download. Each is the best of a few first solves.

Usage: finite_elements.py [PATH_TO_SPARSED]
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import psutil
import pyamg
import scipy.sparse
import scipy.spatial
import skfem
from numpy.typing import NDArray
from skfem.models import elasticity, poisson

import sparsed

TOLERANCE = 1e-8  # Our default.
ROUNDS = 3

Floats = NDArray[np.float64]


class Problem(NamedTuple):
    name: str
    a: scipy.sparse.csr_matrix
    b: Floats
    coordinates: Floats | None = None


def unstructured_mesh(side: int, dimensions: int) -> Any:
    """Delaunay's mesh of a lattice whose points have moved at random, within the unit cube."""
    points = np.indices((side,) * dimensions).reshape(dimensions, -1).T.astype(float)
    inside = (points > 0) & (points < side - 1)
    points += inside * np.random.default_rng(0).uniform(-0.3, 0.3, points.shape)
    cells = scipy.spatial.Delaunay(points).simplices
    volumes = np.abs(np.linalg.det(points[cells[:, 1:]] - points[cells[:, :1]]))
    kind = skfem.MeshTri if dimensions == 2 else skfem.MeshTet
    return kind(points.T.copy() / (side - 1), cells[volumes > 1e-9].T.copy())


def jumps(side: int, dimensions: int) -> Problem:
    """Diffusion through a checkerboard of 1 and 10,000, held at zero on one face."""
    mesh = unstructured_mesh(side, dimensions)
    basis = skfem.Basis(mesh, mesh.elem(), intorder=1)
    squares = np.floor(5 * mesh.p[:, mesh.t].mean(axis=1)).sum(axis=0)
    conductivity = np.where(squares % 2, 1e4, 1)[:, None]
    form = skfem.BilinearForm(lambda u, v, _: conductivity * (u.grad * v.grad).sum(axis=0))
    free = mesh.p[0] > 0
    a, b = form.assemble(basis), poisson.unit_load.assemble(basis)
    return Problem(f"jumps_{dimensions}d", a[free][:, free], b[free])


def cantilever(side: int, dimensions: int) -> Problem:
    """Steel under its own weight, clamped on one face."""
    mesh = unstructured_mesh(side, dimensions)
    basis = skfem.Basis(mesh, skfem.ElementVector(mesh.elem()), intorder=1)
    a = elasticity.linear_elasticity(*elasticity.lame_parameters(2e11, 0.3)).assemble(basis)
    b = skfem.LinearForm(lambda v, _: -7.7e4 * v[-1]).assemble(basis)
    nodes = mesh.p[0] > 0
    free = np.repeat(nodes, dimensions)
    return Problem(f"elasticity_{dimensions}d", a[free][:, free], b[free], mesh.p.T[nodes])


def neumann(side: int, dimensions: int) -> Problem:
    """Diffusion with an insulated boundary, and sources that add up to zero."""
    mesh = unstructured_mesh(side, dimensions)
    basis = skfem.Basis(mesh, mesh.elem(), intorder=1)
    b = skfem.LinearForm(lambda v, w: np.exp(w.x[0] * w.x[1]) * v).assemble(basis)
    return Problem(f"neumann_{dimensions}d", poisson.laplace.assemble(basis), b - b.mean())


def problems() -> Iterator[Problem]:
    yield from (jumps(220, 2), jumps(34, 3))
    yield from (cantilever(160, 2), cantilever(23, 3))
    yield from (neumann(220, 2), neumann(34, 3))


def rigid_body_modes(points: Floats) -> Floats:
    nodes, dimensions = points.shape
    modes = [np.tile(axis, nodes) for axis in np.eye(dimensions)]
    for i, j in combinations(range(dimensions), 2):
        rotation = np.zeros_like(points)
        rotation[:, i], rotation[:, j] = -points[:, j], points[:, i]
        modes.append(rotation.ravel())
    return np.column_stack(modes)


def solve_with_pyamg(problem: Problem) -> tuple[Floats, int]:
    a: Any = problem.a
    modes = None
    if problem.coordinates is not None:
        a = a.tobsr((problem.coordinates.shape[1],) * 2)
        modes = rigid_body_modes(problem.coordinates)
    residuals: list[float] = []
    # By default it inverts the rounding error of a singular coarsest level, and breaks down.
    solver = pyamg.smoothed_aggregation_solver(a, modes, coarse_solver=("pinv", {"atol": 1e-10}))
    x = solver.solve(problem.b, tol=TOLERANCE, maxiter=500, accel="cg", residuals=residuals)
    return x, len(residuals) - 1


def cpu_seconds() -> float:
    """Of this process and its server."""
    servers = (child.cpu_times() for child in psutil.Process().children(recursive=True))
    return time.process_time() + float(sum(times.user + times.system for times in servers))


def measure(problem: Problem, solve: Callable[[Problem], tuple[Floats, int]]) -> dict[str, float]:
    wall, cpu = [], []
    for _ in range(ROUNDS):
        cpu_start, start = cpu_seconds(), time.perf_counter()
        x, iterations = solve(problem)
        wall.append(time.perf_counter() - start)
        cpu.append(cpu_seconds() - cpu_start)
    residual = np.linalg.norm(problem.b - problem.a @ x) / np.linalg.norm(problem.b)
    return {
        "iterations": iterations,
        "seconds": round(min(wall), 3),
        "cpu_seconds": round(min(cpu), 2),
        "residual": float(f"{residual:.1e}"),
    }


def main(program: str = "sparsed") -> None:
    with sparsed.local(program, backend="cpu", progress=False) as server:

        def solve(problem: Problem) -> tuple[Floats, int]:
            result = server.solve(
                problem.a, problem.b, coordinates=problem.coordinates, require_success=True
            )
            return result.x.numpy(), result.iterations

        for problem in problems():
            ours, theirs = measure(problem, solve), measure(problem, solve_with_pyamg)
            case = {"name": problem.name, "rows": len(problem.b), "ours": ours, "pyamg": theirs}
            print(json.dumps(case), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
