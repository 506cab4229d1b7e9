#!/usr/bin/env python3
"""Prints the rows of the cg-real suite, with SciPy's and CuPy's times and each one's iterations.

Every solve has Jacobi, b = A·1 and sparsed's default tolerance. An f32 system of 5,929 rows and
75,541 entries is added to the given matrices. Needs SciPy 1.12 or later, and CuPy.
"""

import argparse
import json
import lzma
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import cupy
import cupyx.scipy.sparse
import cupyx.scipy.sparse.linalg
import numpy as np
import scipy.io
import scipy.sparse
import scipy.sparse.linalg


def read(path: Path) -> Any:
    with lzma.open(path) as file:
        return scipy.sparse.csr_matrix(scipy.io.mmread(file), dtype=np.float64)


def stencil13(side: int) -> Any:
    """A Laplacian that couples each point of a grid to those within two steps."""
    shifts = [(i, j) for i in range(-2, 3) for j in range(-2, 3) if abs(i) + abs(j) <= 2]
    eye = scipy.sparse.eye
    parts: list[Any] = [scipy.sparse.kron(eye(side, k=i), eye(side, k=j), "csr") for i, j in shifts]
    near: Any = sum(parts)
    return scipy.sparse.csr_matrix(len(shifts) * eye(side * side) - near, dtype=np.float32)


def output_of(*words: object) -> str:
    return subprocess.check_output([*map(str, words)], text=True)


def measure(a: Any, solve: Callable[..., Any], b: Any, tolerance: float) -> tuple[float, int]:
    """The median time in µs, and the iterations."""
    steps: list[None] = []
    x = solve(callback=lambda _: steps.append(None))
    if not np.linalg.norm(b - a @ x) <= 2 * tolerance * np.linalg.norm(b):
        raise RuntimeError("a peer did not converge")
    return round(1e6 * median(timeit.repeat(solve, number=1, repeat=3)), 2), len(steps)


def peers(a: Any, b: Any) -> dict[str, tuple[float, int]]:
    tolerance = 1e-8 if a.dtype == np.float64 else 1e-5
    jacobi = scipy.sparse.diags(1 / a.diagonal(), format="csr")
    gpu_a, gpu_inverse = cupyx.scipy.sparse.csr_matrix(a), cupy.asarray(1 / a.diagonal())
    gpu_jacobi = cupyx.scipy.sparse.linalg.LinearOperator(
        a.shape, lambda r: gpu_inverse * r, dtype=a.dtype
    )

    def with_scipy(**options: Any) -> Any:
        return scipy.sparse.linalg.cg(a, b, rtol=tolerance, M=jacobi, **options)[0]

    def with_cupy(**options: Any) -> Any:
        cg = cupyx.scipy.sparse.linalg.cg
        return cg(gpu_a, cupy.asarray(b), rtol=tolerance, M=gpu_jacobi, **options)[0].get()

    solvers = {"scipy": with_scipy, "cupy": with_cupy}
    return {name: measure(a, solve, b, tolerance) for name, solve in solvers.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrix", type=Path, nargs="+", help="a positive definite .mtx.xz")
    parser.add_argument("--bin", type=Path, default=Path(__file__).parents[1] / "build/bin")
    given = parser.parse_args()
    matrices = {path.name.split(".")[0]: read(path) for path in given.matrix}
    matrices["stencil13"] = stencil13(77)
    with tempfile.TemporaryDirectory() as scratch:
        files = {name: Path(scratch, f"{name}.npz") for name in matrices}
        for name, file in files.items():
            scipy.sparse.save_npz(file, matrices[name])
        bench = [given.bin / "sparsed_bench", "cg-real", "--json", "--matrix", *files.values()]
        for line in output_of(*bench).splitlines():
            row = json.loads(line)
            a = matrices[row["case"]]
            b = a @ np.ones(a.shape[0], a.dtype)
            b_file, x_file = Path(scratch, "b.npy"), Path(scratch, "x.npy")
            np.save(b_file, b)
            solve = [
                "--json",
                "solve",
                files[row["case"]],
                b_file,
                "-o",
                x_file,
                "--precond=jacobi",
            ]
            summary = json.loads(output_of(given.bin / "sparsectl", *solve))
            row["iterations"] = {"ours": summary["iterations"]}
            for name, (time, iterations) in peers(a, b).items():
                row["peers_us"][name] = time
                row["iterations"][name] = iterations
            print(json.dumps(row, separators=(",", ":")), flush=True)


if __name__ == "__main__":
    main()
