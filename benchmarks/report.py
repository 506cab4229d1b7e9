#!/usr/bin/env python3
"""Fills the tables and charts of README.md and docs/performance.md from benchmarks/results/.

Each lies between the lines `<!-- NAME -->` and `<!-- end -->`. With --check, nothing is written,
and the exit status says whether the pages are up to date.
"""

import argparse
import json
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks/results"
PAGES = (ROOT / "README.md", ROOT / "docs/performance.md")

BLOCK_SIZES = (8, 16, 32, 64, 128)
BLOCK_SUITES = {"bsmm": "W·X", "bsmm-transposed": "Wᵀ·X", "sddmm": "dY·Xᵀ"}


@dataclass(frozen=True)
class Row:
    suite: str
    case: str
    dtype: str
    ours_us: float
    peers_us: dict[str, float]
    gpu: str
    commit: str
    floor_us: float = 0
    analysis_us: float = 0
    scratch_bytes: int = 0
    result_bytes: int = 0
    layout: str = ""
    iterations: dict[str, int] = field(default_factory=dict)

    def best(self, prefix: str = "") -> float | None:
        times = [time for name, time in self.peers_us.items() if name.startswith(prefix)]
        return min(times, default=None)

    def speedup(self, prefix: str = "") -> float:
        return (self.best(prefix) or 0) / self.ours_us


def read_rows() -> list[Row]:
    rows = []
    file_of: dict[str, Path] = {}
    for path in sorted(RESULTS.glob("*.jsonl")):
        for line in map(json.loads, path.read_text().splitlines()):
            row = Row(**{key: line[key] for key in Row.__annotations__ if key in line})
            if (first := file_of.setdefault(row.suite, path)) != path:
                sys.exit(f"the suite {row.suite} is in {first} and in {path}: keep one run of it")
            rows.append(row)
    return rows


def pick(rows: list[Row], suite: str, dtype: str = "") -> list[Row]:
    return [row for row in rows if row.suite == suite and dtype in ("", row.dtype)]


def of_suites(rows: list[Row], suites: str) -> list[Row]:
    return [row for row in rows if row.suite in suites.split()]


def main_cases(rows: list[Row], suite: str) -> list[Row]:
    """Those that its geomean counts: a suite's variants would weigh one matrix several times."""
    pattern = r"b\d+-d\d+" if suite in BLOCK_SUITES else r".*-k(8|32)" if suite == "spmm" else ".*"
    return [row for row in pick(rows, suite) if re.fullmatch(pattern, row.case)]


def figure(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def table(header: list[str], lines: Iterable[list[str]], text_columns: int = 1) -> str:
    cells = [header, ["---"] * text_columns + ["--:"] * (len(header) - text_columns), *lines]
    return "\n".join("| " + " | ".join(line) + " |" for line in cells)


def chart(title: str, x_axis: str, y_axis: str, series: dict[str, list[float]]) -> str:
    """`series` maps "bar" or "line" to its values."""
    top = max(max(values) for values in series.values())
    lines = ["```mermaid", "xychart-beta", f'  title "{title}"', f"  x-axis {x_axis}"]
    lines.append(f'  y-axis "{y_axis}" 0 --> {1.1 * top:.2f}')
    lines += [f"  {kind} {[round(v, 2) for v in values]}" for kind, values in series.items()]
    return "\n".join([*lines, "```"])


def geomean(rows: list[Row], prefix: str = "") -> float:
    return geometric_mean(row.speedup(prefix) for row in rows)


def spread(rows: list[Row], prefix: str, peer: str) -> str:
    worst = min(row.speedup(prefix) for row in rows)
    return f"Against {peer}: geomean **{geomean(rows, prefix):.2f}×**, worst {worst:.2f}×."


def cards(rows: list[Row]) -> str:
    """The models alone: "H100" for "NVIDIA H100 80GB HBM3"."""
    return ", ".join(sorted({row.gpu.removeprefix("NVIDIA ").split()[0] for row in rows}))


def source(rows: list[Row]) -> str:
    runs = sorted({f"{row.gpu}, commit `{row.commit}`" for row in rows})
    return f"<sub>{'; '.join(runs)}</sub>"


def by_type(
    rows: list[Row], suite: str, columns: dict[str, Callable[[Row], str]], layouts: bool = False
) -> str:
    pairs = zip(pick(rows, suite, "f64"), pick(rows, suite, "f32"), strict=True)
    lines = [
        [a.case, *(f"{cell(a)} / {cell(b)}" for cell in columns.values())] + [a.layout] * layouts
        for a, b in pairs
    ]
    return table(["µs, f64 / f32", *columns] + ["layout"] * layouts, lines)


def against_floor(title: str, cases: list[Row], floor: bool = True) -> str:
    series = {"bar": [row.speedup() for row in cases]}
    if floor:
        series["line"] = [(row.best() or 0) / row.floor_us for row in cases]
    return chart(title, json.dumps([row.case[:13] for row in cases]), "speed-up", series)


def spmv(rows: list[Row], suite: str) -> str:
    small = suite == "spmv-small"
    columns: dict[str, Callable[[Row], str]] = {
        "ours": lambda row: figure(row.ours_us),
        "best CSR": lambda row: figure(row.best("csr")),
        "sliced ELL": lambda row: figure(row.best("sell")),
        "speed-up": lambda row: f"{row.speedup():.2f}×",
        "floor": lambda row: figure(row.floor_us),
        "analysis": lambda row: figure(row.analysis_us),
        "in products": lambda row: f"{row.analysis_us / row.ours_us:.0f}",
    }
    csr_alone = spread(pick(rows, suite), "csr", "the best CSR algorithm alone")
    # A small matrix lies in L2, and its floor far above the chart.
    charts = [
        against_floor(f"Against cuSPARSE, {dtype}", pick(rows, suite, dtype), floor=not small)
        for dtype in ("f64", "f32")
    ]
    return "\n\n".join([by_type(rows, suite, columns, not small), csr_alone, *charts])


def spmm(rows: list[Row]) -> str:
    cases = pick(rows, "spmm")
    lines = [
        [row.case, figure(row.ours_us), figure(row.best()), f"{row.speedup():.2f}×"]
        + [figure(row.floor_us)]
        for row in cases
    ]
    times = table(["µs", "ours", "cuSPARSE", "speed-up", "floor"], lines)
    return times + "\n\n" + against_floor("Against cuSPARSE", main_cases(rows, "spmm"))


def remote(rows: list[Row]) -> str:
    ways = ("resident", "shared", "inline")
    cases = {row.case: row for row in pick(rows, "spmv-remote")}
    sizes = sorted({int(case.split("-")[1]) for case in cases})
    lines = [
        [f"{size:,} rows", figure(cases[f"resident-{size}"].best())]
        + [figure(cases[f"{way}-{size}"].ours_us) for way in ways]
        for size in sizes
    ]

    def wins_from(way: str) -> str:
        losses = [size for size in sizes if cases[f"{way}-{size}"].speedup() <= 1]
        wins = [size for size in sizes if size > max(losses, default=0)]
        return f"{wins[0]:,} rows" if wins else "never"

    lines.append(["**the GPU wins from**", "", *(f"**{wins_from(way)}**" for way in ways)])
    return table(["µs", "one core", *ways], lines)


def cg(rows: list[Row]) -> str:
    lines = [
        [row.case, figure(row.ours_us), figure(row.best()), f"{row.speedup():.2f}×"]
        + [figure(row.analysis_us)]
        for row in pick(rows, "cg")
    ]
    return table(["µs", "our iteration", "the peer's", "speed-up", "analysis"], lines)


def cg_real(rows: list[Row]) -> str:
    peers = {"one_core": "one core", "scipy": "SciPy", "cupy": "CuPy"}
    lines = [
        [row.case, "{ours:,} / {scipy:,}".format(**row.iterations)]
        + [f"{time / 1e3:.2f}" for time in (row.ours_us, row.ours_us + row.analysis_us)]
        + [f"{row.peers_us[name] / 1e3:.2f} ({row.speedup(name):.1f}×)" for name in peers]
        for row in pick(rows, "cg-real")
    ]
    header = ["ms", "iterations, ours / SciPy's", "ours", "our first solve", *peers.values()]
    return table(header, lines)


def cg_service(rows: list[Row]) -> str:
    times = {row.case: figure(row.ours_us) for row in pick(rows, "cg-service")}
    sizes = ("small", "medium", "large")
    lines = [[case, *(times[f"{case}-{s}"] for s in sizes)] for case in ("under_load", "cancel")]
    return table(["µs", *sizes], lines)


def spgemm(rows: list[Row], suite: str) -> str:
    known = {row.case: row for row in pick(rows, "spgemm-reuse")} if suite == "spgemm" else {}
    header = ["µs", "ours", "cuSPARSE", "speed-up", "floor", "C, MB", "scratch, MB"]
    lines = [
        [row.case, figure(row.ours_us), figure(row.best()), f"{row.speedup():.2f}×"]
        + [figure(row.floor_us), figure(row.result_bytes / 1e6), figure(row.scratch_bytes / 1e6)]
        + ([figure(known[row.case].ours_us)] if known else [])
        for row in pick(rows, suite)
    ]
    if not known:
        return table(header, lines)
    reuse = spread([*known.values()], "", "our first product, a known pattern")
    return table([*header, "known pattern"], lines) + "\n\n" + reuse


def blocksparse(rows: list[Row]) -> str:
    parts = []
    for suite, product in BLOCK_SUITES.items():
        cases = {row.case: row for row in pick(rows, suite)}
        grid = {
            size: [cases[f"b{size}-d{percent}"] for percent in (5, 10, 25, 50)]
            for size in BLOCK_SIZES
        }
        lines = [
            [
                f"blocks of {size}",
                *(f"{figure(row.ours_us)} ({row.speedup():.2f}×)" for row in line),
            ]
            for size, line in grid.items()
        ]
        lines.append(["floor", *(figure(row.floor_us) for row in grid[128])])
        parts.append(table([f"{product}, µs", "5%", "10%", "25%", "50%"], lines))
    least, most = (
        max(row.analysis_us for row in main_cases(rows, "bsmm") if row.case.startswith(size)) / 1e3
        for size in ("b128-", "b8-")
    )
    analysis = f"up to {least:.0f} ms for blocks of 128, and {most:.0f} ms for blocks of 8"
    return "\n\n".join([*parts, f"The analysis takes {analysis}."])


def blocksparse_variants(rows: list[Row]) -> str:
    cases = {(row.suite, row.case): row for row in rows}

    def times(case: str) -> str:
        return " / ".join(figure(cases[suite, case].ours_us) for suite in BLOCK_SUITES)

    def shares(case: str) -> str:
        pair = [cases[suite, case] for suite in ("bsmm", "bsmm-transposed")]
        return " / ".join(f"{row.floor_us / row.ours_us:.0%}" for row in pair)

    lines = [
        [f"blocks of {size}"]
        + [times(f"b{size}-d10{suffix}") for suffix in ("-portable", "-skewed", "-linear")]
        + [shares(f"b{size}-d25-n16")]
        for size in BLOCK_SIZES
    ]
    first = "µs, " + " / ".join(BLOCK_SUITES.values())
    return table([first, "portable", "skewed", "linear", "16 columns"], lines)


def batched(rows: list[Row], suite: str) -> str:
    columns: dict[str, Callable[[Row], str]] = {
        "ours": lambda row: figure(row.ours_us),
        "peer": lambda row: figure(row.best()),
        "speed-up": lambda row: f"{row.speedup():.1f}×",
        "floor": lambda row: figure(row.floor_us),
    }
    return by_type(rows, suite, columns)


def orders(rows: list[Row]) -> str:
    parts = []
    for dtype in ("f64", "f32"):
        line = [row.ours_us / row.floor_us for row in pick(rows, "cholesky-orders", dtype)]
        axis = f'"order" 1 --> {len(line)}'
        parts.append(chart(f"Inverse in {dtype}", axis, "time over the floor", {"line": line}))
    return "\n\n".join([*parts, spread(pick(rows, "cholesky-orders"), "", "the peer")])


def service(rows: list[Row]) -> str:
    lines = [
        [row.case, figure(row.ours_us), figure(row.best())]
        + [f"{row.speedup():.2f}×" if row.peers_us else "–"]
        for row in pick(rows, "service")
    ]
    return table(["µs", "ours", "peer", "speed-up"], lines)


# The suites of the summary: what each times, and against what.
COMPARISONS = {
    "spmv": ("[SpMV](#spmv), generated matrices", "cuSPARSE's best format"),
    "spmv-real": ("[SpMV, real matrices](#real-matrices), repeated", "the same"),
    "spmv-small": ("[SpMV, real matrices](#small-matrices) as they are", "the same"),
    "spmm": ("[SpMV with 8 or 32 columns](#several-columns)", "cuSPARSE's best algorithm"),
    "spgemm": ("[SpGEMM](#spgemm), generated matrices", "the same"),
    "spgemm-real": ("SpGEMM, real matrices, repeated", "the same"),
    "spgemm-shapes": ("SpGEMM, other shapes", "the same"),
    "cg": ("[An iteration of CG](#conjugate-gradient)", "cuSPARSE and cuBLAS in a graph"),
    "cg-real": ("[A small solve](#time-to-solution), as a request", "one core, SciPy or CuPy"),
    "bsmm": ("[Block-sparse](#block-sparse-gemm) W·X", "cuSPARSE or dense cuBLAS"),
    "bsmm-transposed": ("Block-sparse Wᵀ·X", "the same"),
    "sddmm": ("Block-sparse dY·Xᵀ", "the same"),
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


def measured(suites: str, render: Callable[[list[Row]], str]) -> Callable[[list[Row]], str]:
    """A block that sees only these suites, and ends in the card and commit of their run."""

    def block(rows: list[Row]) -> str:
        own = of_suites(rows, suites)
        return f"{render(own)}\n\n{source(own)}"

    return block


BLOCKS: dict[str, Callable[[list[Row]], str]] = {
    "headline": headline,
    "summary": summary,
    "spmv": measured("spmv", lambda rows: spmv(rows, "spmv")),
    "spmv-real": measured("spmv-real", lambda rows: spmv(rows, "spmv-real")),
    "spmv-small": measured("spmv-small", lambda rows: spmv(rows, "spmv-small")),
    "spmm": measured("spmm", spmm),
    "spmv-remote": measured("spmv-remote", remote),
    "cg": measured("cg", cg),
    "cg-real": measured("cg-real", cg_real),
    "cg-service": measured("cg-service", cg_service),
    "spgemm": measured("spgemm spgemm-reuse", lambda rows: spgemm(rows, "spgemm")),
    "spgemm-real": measured("spgemm-real", lambda rows: spgemm(rows, "spgemm-real")),
    "spgemm-shapes": measured("spgemm-shapes", lambda rows: spgemm(rows, "spgemm-shapes")),
    "blocksparse": measured(" ".join(BLOCK_SUITES), blocksparse),
    "blocksparse-variants": measured(" ".join(BLOCK_SUITES), blocksparse_variants),
    "cholesky": measured("cholesky", lambda rows: batched(rows, "cholesky")),
    "cholesky-orders": measured("cholesky-orders", orders),
    "matmul": measured("matmul", lambda rows: batched(rows, "matmul")),
    "service": measured("service", service),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    rows = read_rows()
    status = 0
    for page in PAGES:
        old = page.read_text()
        new = re.sub(
            r"<!-- ([a-z-]+) -->\n.*?<!-- end -->",
            lambda match: f"<!-- {match[1]} -->\n{BLOCKS[match[1]](rows)}\n<!-- end -->",
            old,
            flags=re.DOTALL,
        )
        if not check:
            page.write_text(new)
        elif new != old:
            print(f"{page} is out of date: run {__file__}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
