#!/usr/bin/env python3
"""Measures the time to solution beside hypre's, and prints a JSON object a row.

The suites are solve, solve-again, solve-new-values, solve-scaling and, for the matrices that are
given, solve-shared. A case that fails is reported, the rest go on, and the exit status is 1.
"""

import argparse
import contextlib
import json
import lzma
import multiprocessing
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse
from served import Row, Server, time_against_jacobi, time_scaling, time_system
from systems import SYSTEMS, System

# The Poisson systems are also solved with 64 times fewer rows.
SMALLER_SIDES = {"poisson2d": 512, "poisson3d": 64}
SPAWN = multiprocessing.get_context("spawn")  # Neither gRPC nor CUDA survives a fork.

Timings = dict[str, dict[str, float]]


def time_hypre(library: str, system: System) -> Timings:
    import hypre  # Only the process that runs it loads CuPy.

    return hypre.measure(library, system)


def add_peer(row: Row, configurations: Timings) -> None:
    parts = ["solve_us"] if row["suite"] == "solve-again" else ["setup_us", "solve_us"]
    for name, timing in configurations.items():
        row["peers_us"][name] = round(sum(timing[part] for part in parts), 1)
    best = configurations[min(configurations, key=row["peers_us"].__getitem__)]
    row["iterations"]["hypre"] = int(best["iterations"])
    row |= {f"hypre_{part}": round(best[part], 1) for part in parts}


class Run:
    def __init__(self, given: argparse.Namespace, builders: ProcessPoolExecutor, folder: Path):
        self._given = given
        self._commit = given.commit or subprocess.check_output(
            ["git", "rev-parse", "--short", "HEAD"], cwd=Path(__file__).parent, text=True
        )
        self.failed = False

        def sized(name: str, side: int) -> System:
            return System(name, max(6, round(side * given.scale)), folder)

        names = [name for name in SYSTEMS if name in given.systems]
        self.systems = [sized(name, SYSTEMS[name][1]) for name in names]
        self._scaling = [
            sized(name, side)
            for name in SMALLER_SIDES
            if name in names
            for side in (SMALLER_SIDES[name], SYSTEMS[name][1])
        ]
        wanted = dict.fromkeys([*reversed(self.systems), *self._scaling])
        self._built = {system: builders.submit(system.build) for system in wanted}

    def small_suites(self) -> None:
        with self._attempt("the server"), Server(self._given.server) as server:
            for path in self._given.matrix:
                with self._attempt(path), lzma.open(path) as file:
                    a = scipy.sparse.csr_matrix(scipy.io.mmread(file), dtype=np.float64)
                    self._print(time_against_jacobi(server.gpu, path.name.split(".")[0], a))
            for system in self._scaling:
                with self._attempt(f"{system.name} of side {system.side}"):
                    self._built[system].result()
                    self._print([time_scaling(server.gpu, system)])

    def beside_hypre(self, system: System) -> None:
        rows: list[Row] = []
        with self._attempt(system.name):
            self._built[system].result()
            time_system(self._given.server, system, rows)
        if rows and self._given.hypre:
            # A process of its own takes hypre's memory, error flags and crashes away with it.
            with self._attempt(f"hypre on {system.name}"), ProcessPoolExecutor(1, SPAWN) as peer:
                configurations = peer.submit(time_hypre, self._given.hypre, system).result()
                for row in rows:
                    add_peer(row, configurations)
        self._print(rows)

    def _print(self, rows: list[Row]) -> None:
        for row in rows:
            row["commit"] = self._commit.strip()
            print(json.dumps(row, separators=(",", ":")), flush=True)

    @contextlib.contextmanager
    def _attempt(self, what: object) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.failed = True
            print(f"{what} failed:\n{traceback.format_exc()}", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", nargs="?", default="sparsed", help="the path of sparsed")
    parser.add_argument("--hypre", metavar="LIBRARY", help="the path of libHYPRE.so")
    parser.add_argument("--systems", nargs="*", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument(
        "--matrix", type=Path, nargs="+", default=[], help="positive definite .mtx.xz files"
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies each system's side")
    parser.add_argument("--commit", help="for the rows; by default git's HEAD")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the systems between runs")
    given = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(len(SYSTEMS), SPAWN) as builders,
    ):
        run = Run(given, builders, given.keep or Path(folder))
        run.small_suites()
        for system in run.systems:
            run.beside_hypre(system)
    return int(run.failed)


if __name__ == "__main__":
    sys.exit(main())
