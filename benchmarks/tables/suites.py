"""The tables and charts of the suites of kernels and of the service."""

import json
from collections.abc import Callable

from tables.markdown import chart, figure, spread, table
from tables.rows import BLOCK_SUITES, Row, main_cases, pick

BLOCK_SIZES = (8, 16, 32, 64, 128)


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


def layers(rows: list[Row]) -> str:
    blocks = {"b32-d10": "blocks of 32, 10%", "b32-d25": "32, 25%", "b64-d25": "64, 25%"}
    parts = []
    for suite, product in (("layers", "X·Wᵀ"), ("layers-gradient", "dYᵀ·X")):
        cases = {row.case: row for row in pick(rows, suite)}
        lines = []
        for shape in dict.fromkeys(case.split("-b")[0] for case in cases):
            weight, samples = shape.split("-n")
            line = [cases[f"{shape}-{name}"] for name in blocks]
            lines.append(
                [weight.replace("x", "×"), f"{int(samples):,}"]
                + [f"{figure(row.ours_us)} ({row.speedup():.2f}×)" for row in line]
            )
        parts.append(table([f"{product}, µs", "samples", *blocks.values()], lines))
        parts.append(spread(list(cases.values()), "", "dense cuBLAS"))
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


def many_objects(rows: list[Row]) -> str:
    times: dict[str, dict[int, float]] = {}
    for row in rows:
        case, count = row.case.split("-")
        times.setdefault(case, {})[int(count)] = row.ours_us / 1e3
    counts = sorted(next(iter(times.values())))
    lines = [
        [case, *(figure(ms[count]) for count in counts), f"{ms[counts[-1]] / ms[counts[0]]:.1f}×"]
        for case, ms in times.items()
    ]
    return table(["ms", *(f"{count:,} objects" for count in counts), "growth"], lines)


def operations(rows: list[Row]) -> str:
    lines = []
    for row in pick(rows, "operations"):
        peer = min(row.peers_us, key=row.peers_us.__getitem__)
        lines.append(
            [row.case, peer, figure(row.ours_us), figure(row.best()), f"**{row.speedup():.1f}×**"]
        )
    return table(["case", "best peer", "ours, µs", "peer, µs", "speed-up"], lines, text_columns=2)


def all_pairs(rows: list[Row]) -> str:
    lines = [[row.case, figure(row.ours_us / 1e6), figure(row.result_bytes / 1e6)] for row in rows]
    return table(["case", "seconds", "result, MB"], lines)
