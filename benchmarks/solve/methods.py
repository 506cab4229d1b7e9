#!/usr/bin/env python3
"""Measures the methods other than conjugate gradient, and prints a JSON object a row. Needs CuPy.

solve-iteration has the time of an iteration beside CuPy's, and solve-hard that of a whole solve
beside SciPy's spsolve.
"""

import argparse
import json
import lzma
import runpy
import subprocess
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import cupy
import cupyx.scipy.sparse.linalg
import numpy as np
import scipy.io
import scipy.sparse.linalg
from served import Row
from systems import Reals, checked_residual, convection, poisson3d, right_hand_side

import sparsed

ROOT = Path(__file__).parents[2]
ITERATIONS = 60
RESTART = 30
# The products of an iteration, and the vectors that it reads or writes beside them.
TRAFFIC = {"bicgstab": (2, 21), "gmres": (1, RESTART + 6), "minres": (1, 14)}


def microseconds(work: Callable[[], object], runs: int = 5) -> float:
    times = []
    for _ in range(1 + runs):
        start = time.perf_counter()
        work()
        cupy.cuda.runtime.deviceSynchronize()
        times.append(1e6 * (time.perf_counter() - start))
    return median(times[1:])


def copy_bytes_a_microsecond() -> float:
    source, target = cupy.zeros(1 << 28), cupy.zeros(1 << 28)
    return float(2 * source.nbytes / microseconds(lambda: cupy.copyto(target, source)))


def time_cupy(method: str, a: Any, b: Reals, ours: float) -> dict[str, float]:
    """`ours` is the residual that it should reach too."""
    solve = getattr(cupyx.scipy.sparse.linalg, method)
    resident = cupyx.scipy.sparse.csr_matrix(a), cupy.asarray(b)
    options = {"tol" if method == "minres" else "rtol": 1e-30, "maxiter": ITERATIONS}
    if method == "gmres":
        options["restart"] = RESTART
    residual = np.linalg.norm(b - a @ solve(*resident, **options)[0].get())
    # Rounding soon sends two runs of BiCGStab different ways.
    if method != "bicgstab" and not np.isclose(residual, ours, rtol=0.01):
        raise ArithmeticError(f"CuPy's {method} reached {residual:.3g}, and ours {ours:.3g}")
    return {"cupy": round(microseconds(lambda: solve(*resident, **options), 3) / ITERATIONS, 1)}


def iteration_rows(gpu: sparsed.Client) -> Iterator[Row]:
    bandwidth = copy_bytes_a_microsecond()
    for side in (40, 160):
        unsymmetric = convection(side)
        for method, (products, vectors) in TRAFFIC.items():
            a = poisson3d(side) if method == "minres" else unsymmetric
            b = right_hand_side(a)
            resident = gpu.put(a), gpu.put(b)
            options: dict[str, Any] = {"method": method, "preconditioner": None, "rtol": 0}
            with warnings.catch_warnings(action="ignore", category=sparsed.NumericalWarning):
                results = [gpu.solve(*resident, maxiter=ITERATIONS, **options) for _ in range(6)]
            each = median(result.solve_seconds / result.iterations for result in results[1:])
            yield {
                "suite": "solve-iteration",
                "case": f"{method}-{side}",
                "ours_us": round(1e6 * each, 1),
                "peers_us": time_cupy(method, a, b, results[0].residual),
                "floor_us": round(
                    (products * (12 * a.nnz + 20 * len(b)) + vectors * b.nbytes) / bandwidth, 1
                ),
                "rows": len(b),
                "method": method,
            }


def pose_graph() -> tuple[Any, Reals]:
    example = runpy.run_path(str(ROOT / "examples/pose_graph.py"))
    truth, graph = example["drive"](5000)
    poses = example["integrate"](graph.measured[: len(truth) - 1])
    jacobian = example["jacobian"](poses, graph)
    return (jacobian.T @ jacobian).tocsr(), -jacobian.T @ example["errors"](poses, graph)


def hard_row(gpu: sparsed.Client, name: str, a: Any, b: Reals) -> Row:
    result, by_columns = gpu.solve(a, b, require_success=True), a.tocsc()
    checked_residual(a, result.x.numpy(), b)
    theirs = microseconds(lambda: scipy.sparse.linalg.spsolve(by_columns, b))
    return {
        "suite": "solve-hard",
        "case": name,
        "ours_us": round(microseconds(lambda: gpu.solve(a, b).x.numpy()), 1),
        "peers_us": {"spsolve": round(theirs, 1)},
        "rows": len(b),
        "method": result.method,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", nargs="?", default="sparsed", help="the path of sparsed")
    parser.add_argument("--matrix", type=Path, nargs="+", default=[], help=".mtx.xz files")
    parser.add_argument("--commit", help="for the rows; by default git's HEAD")
    given = parser.parse_args()
    commit = given.commit or subprocess.check_output(
        ["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, text=True
    )
    systems = {"pose_graph": pose_graph()}
    for path in given.matrix:
        with lzma.open(path) as file:
            a: Any = scipy.sparse.csr_matrix(scipy.io.mmread(file), dtype=np.float64)
        systems[path.name.split(".")[0]] = a, a @ np.ones(a.shape[0])
    with sparsed.local(given.server, progress=False, timeout=60) as gpu:
        about = {"dtype": "f64", "gpu": gpu.info().device, "commit": commit.strip()}
        hard = (hard_row(gpu, name, *system) for name, system in systems.items())
        for rows in (hard, iteration_rows(gpu)):
            for row in rows:
                print(json.dumps(row | about, separators=(",", ":")), flush=True)


if __name__ == "__main__":
    main()
