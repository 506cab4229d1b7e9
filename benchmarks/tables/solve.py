"""The tables of the suites of benchmarks/solve/."""

from tables.markdown import figure, spread, table
from tables.rows import Row, pick

# The suites that run beside hypre, and what each times.
BESIDE_HYPRE = {
    "solve": "first solve",
    "solve-again": "another b",
    "solve-new-values": "new values",
}


def milliseconds(microseconds: float | None, digits: int = 1) -> str:
    return "–" if microseconds is None else f"{microseconds / 1e3:,.{digits}f}"


def against_hypre(rows: list[Row]) -> str:
    times = {
        (row.suite, row.case): (
            f"{milliseconds(row.ours_us)} / {milliseconds(row.best())} ({row.speedup():.2f}×)"
        )
        for row in rows
    }
    lines = [
        [row.case, f"{row.rows / 1e6:.1f}M", "{ours:,} / {hypre:,}".format(**row.iterations)]
        + [times[suite, row.case] for suite in BESIDE_HYPRE]
        for row in pick(rows, "solve")
    ]
    header = ["ms, ours / hypre's", "rows", "iterations", *BESIDE_HYPRE.values()]
    spreads = "\n".join(
        f"- {job.capitalize()}. {spread(pick(rows, suite), '', 'hypre')}"
        for suite, job in BESIDE_HYPRE.items()
    )
    return f"{table(header, lines)}\n\n{spreads}"


def hierarchies(rows: list[Row]) -> str:
    reused = {row.case: row for row in pick(rows, "solve-new-values")}
    lines = [
        [row.case, str(row.levels), f"{row.complexity:.2f}"]
        + [milliseconds(time) for time in (row.setup_us, reused[row.case].setup_us, row.solve_us)]
        + [f"{row.peak_bytes / row.matrix_bytes:.1f}×" if row.peak_bytes else "–"]
        for row in pick(rows, "solve")
    ]
    header = ["", "levels", "complexity", "set-up, ms", "with `reuse`", "iterating, ms"]
    return table([*header, "peak memory over A's"], lines)


def scaling(rows: list[Row]) -> str:
    lines = [
        [row.case, f"{row.rows:,}", str(row.levels), str(row.iterations["ours"])] for row in rows
    ]
    return table(["system and side", "rows", "levels", "iterations"], lines)


def against_jacobi(rows: list[Row]) -> str:
    def times(row: Row) -> str:
        return f"{milliseconds(row.ours_us, 2)} / {milliseconds(row.best(), 2)}"

    lines = [
        [first.case.removesuffix("-first"), first.preconditioner]
        + ["{ours:,} / {jacobi:,}".format(**first.iterations), times(first), times(later)]
        for first, later in zip(rows[::2], rows[1::2], strict=True)
    ]
    header = ["ms, `auto` / `jacobi`", "`auto` takes", "iterations", "first solve", "later solve"]
    return table(header, lines, text_columns=2)


def iterations(rows: list[Row]) -> str:
    lines = [
        [row.method, f"{row.rows:,}", figure(row.ours_us), figure(row.floor_us), figure(row.best())]
        + [f"{row.speedup():.1f}×"]
        for row in rows
    ]
    return table(["µs an iteration", "rows", "ours", "floor", "CuPy", "speed-up"], lines)


def against_spsolve(rows: list[Row]) -> str:
    lines = [
        [row.case, row.method, f"{row.rows:,}", milliseconds(row.ours_us), milliseconds(row.best())]
        for row in rows
    ]
    return table(["ms", "`auto` takes", "rows", "ours", "`spsolve`"], lines, text_columns=2)
