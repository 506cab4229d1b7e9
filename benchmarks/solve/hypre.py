"""Times hypre's BoomerAMG under conjugate gradient, or else BiCGStab and GMRES. Needs CuPy.

The library is a shared one, built with CUDA and 32-bit indices, and without MPI.
"""

import ctypes
import itertools
import sys
import time
from statistics import median
from typing import Any

import cupy
import numpy as np
from systems import System, checked_residual, right_hand_side

RUNS = 3
# PMIS coarsening, damped Jacobi, and one V-cycle for each iteration.
BASE: dict[str, float] = {
    "CoarsenType": 8,
    "PMaxElmts": 4,
    "KeepTranspose": 1,
    "RAP2": 0,
    "ModuleRAP2": 1,
    "RelaxOrder": 0,
    "MaxRowSum": 1.0,
    "MaxIter": 1,
    "Tol": 0.0,
    "RelaxType": 7,
    "RelaxWt": 0.85,
}
# Of five that hypre's own GPU benchmarks use, one of these is the fastest on each system.
CONFIGURATIONS: dict[str, dict[str, float]] = {
    "extended": {"InterpType": 18},
    "aggressive": {"InterpType": 6, "AggNumLevels": 1, "AggInterpType": 7, "AggP12MaxElmts": 4},
}
TUNING: dict[str, dict[str, float]] = {
    "elasticity": {"NumFunctions": 3, "StrongThreshold": 0.5, "RelaxWt": 0.5}
}
_COMMUNICATOR = 0
_ON_DEVICE = 1
_PARCSR = 5555
_ERROR_CONVERGENCE = 256  # The check of the residual reports this one.


def synchronize() -> None:
    cupy.cuda.runtime.deviceSynchronize()


class Library:
    """Calls functions by their names without `HYPRE_`. A float goes as a double."""

    def __init__(self, path: str) -> None:
        self._library = ctypes.CDLL(path)
        self.call("Initialize")
        self.call("DeviceInitialize")
        self.call("SetMemoryLocation", _ON_DEVICE)
        self.call("SetExecutionPolicy", _ON_DEVICE)
        self.call("SetSpGemmUseVendor", 0)
        self.call("SetUseGpuRand", 1)

    def function(self, name: str) -> Any:
        return getattr(self._library, f"HYPRE_{name}")

    def call(self, name: str, *arguments: Any) -> None:
        def to_c(argument: Any) -> Any:
            if isinstance(argument, cupy.ndarray):
                return ctypes.c_void_p(argument.data.ptr)
            return ctypes.c_double(argument) if isinstance(argument, float) else argument

        if (error := self.function(name)(*map(to_c, arguments))) & ~_ERROR_CONVERGENCE:
            raise RuntimeError(f"HYPRE_{name} failed with error {error}")

    def handle(self, name: str, *arguments: Any) -> ctypes.c_void_p:
        result = ctypes.c_void_p()
        self.call(name, *arguments, ctypes.byref(result))
        return result

    def microseconds(self, name: str, *arguments: Any) -> float:
        synchronize()
        start = time.perf_counter()
        self.call(name, *arguments)
        synchronize()
        return 1e6 * (time.perf_counter() - start)


class Problem:
    """A, b and x in hypre's own types. They last as long as the process."""

    def __init__(self, hypre: Library, a: Any, b: Any) -> None:
        self._hypre = hypre
        n = self._size = int(a.shape[0])
        rows = self._rows = cupy.asarray(np.arange(n, dtype=np.int32))
        self._solution = cupy.asarray(np.zeros(n))
        lengths = cupy.asarray(np.diff(a.indptr).astype(np.int32))
        columns = cupy.asarray(a.indices.astype(np.int32, copy=False))
        self._sources = lengths, rows, columns, cupy.asarray(a.data)
        _, self._a = self._assemble("IJMatrix", (0, n - 1) * 2, *self._sources)
        _, self._b = self._assemble("IJVector", (0, n - 1), rows, cupy.asarray(b))
        self._ij_x, self._x = self._assemble("IJVector", (0, n - 1), rows, self._solution)

    def _assemble(self, kind: str, bounds: tuple[int, ...], *arrays: Any) -> tuple[Any, Any]:
        synchronize()
        ij = self._hypre.handle(f"{kind}Create", _COMMUNICATOR, *bounds)
        self._hypre.call(f"{kind}SetObjectType", ij, _PARCSR)
        self._hypre.call(f"{kind}Initialize", ij)
        self._hypre.call(f"{kind}SetValues", ij, self._size, *arrays)
        self._hypre.call(f"{kind}Assemble", ij)
        return ij, self._hypre.handle(f"{kind}GetObject", ij)

    def solve(self, method: str, options: dict[str, float]) -> dict[str, float]:
        hypre = self._hypre
        hypre.call("ParVectorSetConstantValues", self._x, 0.0)
        krylov = hypre.handle(f"ParCSR{method}Create", _COMMUNICATOR)
        amg = hypre.handle("BoomerAMGCreate")
        hypre.call(f"{method}SetTol", krylov, 1e-8)
        hypre.call(f"{method}SetMaxIter", krylov, 1000)
        if method == "PCG":
            hypre.call("PCGSetTwoNorm", krylov, 1)
        if method == "GMRES":
            hypre.call("GMRESSetKDim", krylov, 30)
        for option, value in options.items():
            hypre.call(f"BoomerAMGSet{option}", amg, value)
        cycle, build = hypre.function("BoomerAMGSolve"), hypre.function("BoomerAMGSetup")
        hypre.call(f"{method}SetPrecond", krylov, cycle, build, amg)
        setup = hypre.microseconds(f"ParCSR{method}Setup", krylov, self._a, self._b, self._x)
        solve = hypre.microseconds(f"ParCSR{method}Solve", krylov, self._a, self._b, self._x)
        iterations = ctypes.c_int()
        hypre.call(f"{method}GetNumIterations", krylov, ctypes.byref(iterations))
        hypre.call(f"ParCSR{method}Destroy", krylov)
        hypre.call("BoomerAMGDestroy", amg)
        return {"setup_us": setup, "solve_us": solve, "iterations": iterations.value}

    def solution(self) -> Any:
        self._hypre.call("IJVectorGetValues", self._ij_x, self._size, self._rows, self._solution)
        synchronize()
        return self._solution.get()


def measure(library: str, system: System) -> dict[str, dict[str, float]]:
    """The median times and the iterations of each configuration that converges."""
    a = system.matrix()
    b = right_hand_side(a)
    problem = Problem(Library(library), a, b)
    results = {}
    methods = ["PCG"] if system.symmetric else ["BiCGSTAB", "GMRES"]
    for method, (name, options) in itertools.product(methods, CONFIGURATIONS.items()):
        name += "" if system.symmetric else f"_{method.lower()}"
        tuned = BASE | options | TUNING.get(system.name, {})
        runs = [problem.solve(method, tuned) for _ in range(1 + RUNS)][1:]
        try:
            checked_residual(a, problem.solution(), b)
        except ArithmeticError as error:
            print(f"hypre, {name}, on {system.name}: {error}", file=sys.stderr)
        else:
            results[f"hypre_{name}"] = {key: median(run[key] for run in runs) for key in runs[0]}
    if not results:
        raise ArithmeticError("hypre did not converge")
    return results
