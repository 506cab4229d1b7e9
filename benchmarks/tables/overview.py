"""The two tables that sum up many suites: in docs/performance.md and in README.md."""

from tables import python
from tables.markdown import cards, figure, table
from tables.rows import Row, geomean, main_cases, of_suites, pick

# The suites of the summary: what each times, and against what.
COMPARISONS = {
    "solve": ("[A large solve](#time-to-solution), set-up included", "hypre's BoomerAMG"),
    "solve-again": ("The same matrix, another b", "the same"),
    "solve-new-values": ("The same pattern, new values", "the same"),
    "spmv": ("[SpMV](#spmv), generated matrices", "cuSPARSE's best format"),
    "spmv-meshes": ("[SpMV, meshes](#meshes) in their own order", "the same"),
    "spmv-real": ("[SpMV, real matrices](#real-matrices), repeated", "the same"),
    "spmv-small": ("[SpMV, real matrices](#small-matrices) as they are", "the same"),
    "spmm": ("[SpMV with 8 or 32 columns](#several-columns)", "cuSPARSE's best algorithm"),
    "spgemm": ("[SpGEMM](#spgemm), generated matrices", "the same"),
    "spgemm-real": ("SpGEMM, real matrices, repeated", "the same"),
    "spgemm-shapes": ("SpGEMM, other shapes", "the same"),
    "operations": (
        "[Top-k, slicing and reductions](#top-k-slicing-and-reductions)",
        "CuPy or PyTorch",
    ),
    "cg": ("[An iteration of CG](#conjugate-gradient)", "cuSPARSE and cuBLAS in a graph"),
    "cg-real": ("[A small solve](#small-systems), as a request", "one core, SciPy or CuPy"),
    "bsmm": ("[Block-sparse](#block-sparse-gemm) W·X", "cuSPARSE or dense cuBLAS"),
    "bsmm-transposed": ("Block-sparse Wᵀ·X", "the same"),
    "sddmm": ("Block-sparse dY·Xᵀ", "the same"),
    "layers": ("[Block-sparse layers of real models](#layers-of-real-models)", "dense cuBLAS"),
    "layers-gradient": ("Their weights' gradients", "the same"),
    "cholesky": ("[Batched inverse](#batched-cholesky-inverse)", "cuBLAS or cuSOLVER"),
    "matmul": ("[Batched matmul](#batched-matmul)", "cuBLAS"),
}


def summary(rows: list[Row]) -> str:
    lines = []
    for suite, (job, peer) in COMPARISONS.items():
        cases = main_cases(rows, suite)
        worst = min(cases, key=Row.speedup)
        lines.append(
            [job, peer, f"**{geomean(cases):.2f}×**", f"{worst.speedup():.2f}× `{worst.case}`"]
            + [cards(cases)]
        )
    return table(["job", "against", "geomean", "worst", "card"], lines, text_columns=2)


def headline(rows: list[Row]) -> str:
    def times(suite: str) -> str:
        return f"{geomean(main_cases(rows, suite)):.1f}×"

    def one(suite: str, case: str) -> Row:
        return next(row for row in pick(rows, suite, "f64") if row.case == case)

    small, medium, large = (f"{row.speedup():.1f}×" for row in pick(rows, "cg"))
    inverse = one("cholesky", "n5")
    resident, trip, step = (one("service", case) for case in ("resident", "round_trip", "step"))
    lines = [
        (
            "solve solve-again solve-new-values",
            "Solving seven systems of 1.3 to 16.8 million rows, with default options",
            f"{times('solve')} hypre's tuned BoomerAMG, set-up included; {times('solve-again')} "
            f"for another right-hand side, and {times('solve-new-values')} for new values",
        ),
        (
            "spmv spmv-real spmm",
            "SpMV, 37 to 109 million entries",
            f"{times('spmv')} cuSPARSE's best format on generated matrices, and "
            f"{times('spmv-real')} on real ones; {times('spmm')} with 8 or 32 columns",
        ),
        (
            "spgemm spgemm-real",
            "SpGEMM, 67 million to 2.9 billion products",
            f"{times('spgemm')} cuSPARSE's best algorithm on generated matrices, and "
            f"{times('spgemm-real')} on real ones",
        ),
        (
            "cg",
            "Conjugate gradient on 6,400, 262,144 and 16.8 million rows",
            f"{small}, {medium} and {large} a cuSPARSE and cuBLAS loop replayed as a CUDA graph",
        ),
        (
            "bsmm sddmm",
            "Block-sparse layer, 8192×8192 in f16",
            f"{times('bsmm')} the better of cuSPARSE and dense cuBLAS, and {times('sddmm')} for "
            "the weight's gradient",
        ),
        (
            "cholesky",
            "Inverting 2 million 5×5 matrices in f64",
            f"{inverse.ours_us / 1e3:.2f} ms: {inverse.speedup():.0f}× the best vendor route",
        ),
        *python.headlines(rows),
        (
            "service",
            "100 SpMVs on a resident matrix, x and y crossing shared memory",
            f"{resident.ours_us / 1e6:.2f} s, against {(resident.best() or 0) / 1e6:.2f} s when "
            "the matrix is uploaded for each",
        ),
        (
            "service",
            "One small SpMV over gRPC",
            f"{figure(trip.ours_us)} µs, where an empty kernel over bare gRPC takes "
            f"{figure(trip.best())}; {figure(step.ours_us)} µs for each further prepared step",
        ),
    ]
    cells = ([job, result, cards(of_suites(rows, suites))] for suites, job, result in lines)
    return table(["job", "result", "card"], cells, text_columns=3)
