#!/usr/bin/env python3
"""Fills the tables and charts of docs/performance.md from benchmarks/results/h100.jsonl.

Each lies between the lines `<!-- NAME -->` and `<!-- end -->`. With --check, nothing is written,
and the exit status says whether the page is up to date.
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
RESULTS = ROOT / "benchmarks/results/h100.jsonl"
PAGE = ROOT / "docs/performance.md"


@dataclass(frozen=True)
class Row:
    suite: str
    case: str
    dtype: str
    ours_us: float
    peers_us: dict[str, float]
    floor_us: float
    analysis_us: float
    scratch_bytes: int
    result_bytes: int
    gpu: str
    commit: str
    layout: str = ""
    iterations: dict[str, int] = field(default_factory=dict)

    def best(self, prefix: str = "") -> float | None:
        times = [time for name, time in self.peers_us.items() if name.startswith(prefix)]
        return min(times, default=None)

    def speedup(self, prefix: str = "") -> float:
        return (self.best(prefix) or 0) / self.ours_us


def read_rows() -> list[Row]:
    lines = [json.loads(line) for line in RESULTS.read_text().splitlines()]
    return [Row(**{key: line[key] for key in Row.__annotations__ if key in line}) for line in lines]


def pick(rows: list[Row], suite: str, dtype: str = "") -> list[Row]:
    return [row for row in rows if row.suite == suite and dtype in ("", row.dtype)]


def figure(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def table(header: list[str], lines: Iterable[list[str]]) -> str:
    cells = [header, ["---"] + ["--:"] * (len(header) - 1), *lines]
    return "\n".join("| " + " | ".join(line) + " |" for line in cells)


def chart(title: str, x_axis: str, y_axis: str, series: dict[str, list[float]]) -> str:
    """`series` maps "bar" or "line" to its values."""
    top = max(max(values) for values in series.values())
    lines = ["```mermaid", "xychart-beta", f'  title "{title}"', f"  x-axis {x_axis}"]
    lines.append(f'  y-axis "{y_axis}" 0 --> {1.1 * top:.2f}')
    lines += [f"  {kind} {[round(v, 2) for v in values]}" for kind, values in series.items()]
    return "\n".join([*lines, "```"])


def spread(rows: list[Row], prefix: str, peer: str) -> str:
    ratios = [row.speedup(prefix) for row in rows]
    return f"Against {peer}: geomean **{geometric_mean(ratios):.2f}×**, worst {min(ratios):.2f}×."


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
    summary = [
        spread(pick(rows, suite), "", "the best of CSR and sliced ELL"),
        spread(pick(rows, suite), "csr", "the best CSR algorithm"),
    ]
    # A small matrix lies in L2, and its floor far above the chart.
    charts = [
        against_floor(f"Against cuSPARSE, {dtype}", pick(rows, suite, dtype), floor=not small)
        for dtype in ("f64", "f32")
    ]
    return "\n\n".join([by_type(rows, suite, columns, not small), "\n".join(summary), *charts])


def spmm(rows: list[Row]) -> str:
    cases = pick(rows, "spmm")
    scored = [row for row in cases if row.case.endswith(("-k8", "-k32"))]
    lines = [
        [row.case, figure(row.ours_us), figure(row.best()), f"{row.speedup():.2f}×"]
        + [figure(row.floor_us)]
        for row in cases
    ]
    parts = [table(["µs", "ours", "cuSPARSE", "speed-up", "floor"], lines)]
    parts.append(spread(scored, "", "cuSPARSE's best algorithm"))
    return "\n\n".join([*parts, against_floor("Against cuSPARSE", scored)])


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
    sizes = [row.case for row in pick(rows, "cg")]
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
    summary = [spread(pick(rows, suite), "", "cuSPARSE's best algorithm")]
    if known:
        header.append("known pattern")
        summary.append(spread([*known.values()], "", "our first product, a known pattern"))
    return table(header, lines) + "\n\n" + "\n".join(summary)


BLOCK_SIZES = (8, 16, 32, 64, 128)
BLOCK_SUITES = {"bsmm": "W·X", "bsmm-transposed": "Wᵀ·X", "sddmm": "dY·Xᵀ"}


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
        parts.append(spread([row for line in grid.values() for row in line], "", "the best peer"))
    return "\n\n".join(parts)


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
    return by_type(rows, suite, columns) + "\n\n" + spread(pick(rows, suite), "", "the peer")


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


def source(rows: list[Row]) -> str:
    cards = " and ".join(sorted({row.gpu for row in rows}))
    commits = ", ".join(sorted({f"`{row.commit}`" for row in rows}))
    return f"Measured on an {cards}.\nEach row of the results names its commit: {commits}."


BLOCKS: dict[str, Callable[[list[Row]], str]] = {
    "source": source,
    "spmv": lambda rows: spmv(rows, "spmv"),
    "spmv-real": lambda rows: spmv(rows, "spmv-real"),
    "spmv-small": lambda rows: spmv(rows, "spmv-small"),
    "spmm": spmm,
    "spmv-remote": remote,
    "cg": cg,
    "cg-real": cg_real,
    "cg-service": cg_service,
    "spgemm": lambda rows: spgemm(rows, "spgemm"),
    "spgemm-real": lambda rows: spgemm(rows, "spgemm-real"),
    "spgemm-shapes": lambda rows: spgemm(rows, "spgemm-shapes"),
    "blocksparse": blocksparse,
    "blocksparse-variants": blocksparse_variants,
    "cholesky": lambda rows: batched(rows, "cholesky"),
    "cholesky-orders": orders,
    "matmul": lambda rows: batched(rows, "matmul"),
    "service": service,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    rows = read_rows()
    old = PAGE.read_text()
    new = re.sub(
        r"<!-- ([a-z-]+) -->\n.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n{BLOCKS[match[1]](rows)}\n<!-- end -->",
        old,
        flags=re.DOTALL,
    )
    if not check:
        PAGE.write_text(new)
    elif new != old:
        print(f"{PAGE} is out of date: run {__file__}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
