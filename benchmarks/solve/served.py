"""Times solves as requests to a private server, with A and b resident."""

import socket
import time
import urllib.request
from collections.abc import Callable
from statistics import median
from typing import Any, Self

from systems import Reals, System, checked_residual, right_hand_side

import sparsed

Row = dict[str, Any]
RUNS = 5


class Server:
    """Its peak of memory cannot be reset, so each system gets a server of its own."""

    def __init__(self, program: str, **flags: Any) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._metrics = f"127.0.0.1:{free.getsockname()[1]}"
        self.gpu = sparsed.local(
            program, progress=False, timeout=60, metrics_listen=self._metrics, **flags
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.gpu.close()

    def peak_bytes(self) -> int:
        return int(self.metric("sparsed_memory_peak_bytes"))

    def metric(self, name: str) -> float:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self._metrics}/metrics", timeout=10) as page:
            lines = page.read().decode().splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))


class Series:
    """Runs of one request on the system a x = b. The first is only a warm-up."""

    def __init__(self, gpu: sparsed.Client, a: Any, b: Reals) -> None:
        self._gpu, self._a, self._b = gpu, a, b
        self._times: list[tuple[float, float, float]] = []

    def run(self, request: Callable[..., sparsed.SolveResult], *given: Any, **options: Any) -> None:
        self._gpu.info()  # Waits until earlier results are freed.
        start = time.perf_counter()
        result = request(*given, require_success=True, **options)
        seconds = time.perf_counter() - start
        self._times.append((seconds, result.setup_seconds, result.solve_seconds))
        self._last = result

    def row(self, suite: str, case: str) -> Row:
        """Checks the last solution. The threads of that would slow any run that followed it."""
        result = self._last
        medians = (round(1e6 * median(part), 1) for part in zip(*self._times[1:], strict=True))
        times = dict(zip(("ours_us", "setup_us", "solve_us"), medians, strict=True))
        about = {
            "gpu": self._gpu.info().device,
            "rows": self._a.shape[0],
            "entries": self._a.nnz,
            "method": result.method,
            "preconditioner": result.preconditioner,
            "fallback": result.fallback,
            "iterations": {"ours": result.iterations},
            "levels": len(result.levels),
            "complexity": round(result.complexity, 3),
            "residual": checked_residual(self._a, result.x.numpy(), self._b),
        }
        return {"suite": suite, "case": case, "dtype": "f64", "peers_us": {}} | times | about


def time_system(program: str, system: System, rows: list[Row]) -> None:
    """Adds to `rows` a first solve, one with another b, and one with new values."""
    a, scaled = system.matrix(), system.matrix(scaled=True)
    b, other_b = right_hand_side(a), right_hand_side(a, seed=2)
    with Server(program) as server:
        gpu = server.gpu
        points = system.coordinates()
        coordinates = None if points is None else gpu.put(points)
        resident_b, resident_a = gpu.put(b), gpu.put(a)

        first = Series(gpu, a, b)
        first.run(gpu.solve, resident_a, resident_b, coordinates=coordinates)
        memory = {"peak_bytes": server.peak_bytes(), "matrix_bytes": 12 * a.nnz + 4 * len(a.indptr)}
        for _ in range(RUNS):
            resident_a.delete()  # With its pattern, and all that was kept for either.
            resident_a = gpu.put(a)
            first.run(gpu.solve, resident_a, resident_b, coordinates=coordinates)

        again, resident_other_b = Series(gpu, a, other_b), gpu.put(other_b)
        for _ in range(1 + RUNS):
            again.run(gpu.solve, resident_a, resident_other_b, coordinates=coordinates)

        new_values, values = Series(gpu, scaled, b), gpu.put(scaled.data)

        def solve_with_values(**options: Any) -> sparsed.SolveResult:
            with gpu.batch():
                changed = resident_a.with_values(values, "stored")
                return gpu.solve(changed, resident_b, reuse=resident_a, **options)

        for _ in range(1 + RUNS):
            new_values.run(solve_with_values, coordinates=coordinates)
        rows.append(first.row("solve", system.name) | memory)
        rows.append(again.row("solve-again", system.name))
        rows.append(new_values.row("solve-new-values", system.name))


def time_scaling(gpu: sparsed.Client, system: System) -> Row:
    """For its iterations. The time is that of a single later solve."""
    a = system.matrix()
    b = right_hand_side(a)
    series, resident = Series(gpu, a, b), (gpu.put(a), gpu.put(b))
    for _ in range(2):
        series.run(gpu.solve, *resident, preconditioner="amg")
    return series.row("solve-scaling", f"{system.name}-{system.side}")


def time_against_jacobi(gpu: sparsed.Client, name: str, a: Any) -> list[Row]:
    """A first and a later solve by default, and with Jacobi named. The two take turns."""
    b = right_hand_side(a)
    resident_b = gpu.put(b)
    turns, kinds = ("first", "later"), ("auto", "jacobi")
    series = {(turn, kind): Series(gpu, a, b) for turn in turns for kind in kinds}
    for _ in range(1 + 3 * RUNS):  # These are short, and vary more.
        for kind in kinds:
            resident_a = gpu.put(a)
            for turn in turns:
                series[turn, kind].run(gpu.solve, resident_a, resident_b, preconditioner=kind)
            resident_a.delete()
    rows = []
    for turn in turns:
        ours, jacobi = (series[turn, kind].row("solve-shared", f"{name}-{turn}") for kind in kinds)
        ours["peers_us"]["jacobi"] = jacobi["ours_us"]
        ours["iterations"]["jacobi"] = jacobi["iterations"]["ours"]
        rows.append(ours)
    return rows
