"""The tables of benchmarks/solve/group.py, and a model of larger groups."""

from math import ceil, log

from tables.markdown import table
from tables.rows import Row, pick
from tables.solve import milliseconds

# Assumed for so many GPUs: the µs that a collective takes, and the GB/s that a GPU sends.
NETWORKS = {8: (20, 200), 64: (40, 40)}
# A further level of multigrid adds so many collectives, and has room for so many times the rows.
COLLECTIVES_PER_LEVEL, COARSENING = 10, 8


def traffic(rows: list[Row]) -> str:
    runs = {(row.case, row.preconditioner, row.ranks): row for row in rows}
    lines = [
        [row.case, row.preconditioner, f"{row.rows:,}"]
        + [" / ".join(str(runs[case, kind, n].iterations["ours"]) for n in (1, 2, 4))]
        + [f"{row.halo:,}", f"{row.collectives:g}", f"{row.sent_bytes:,}"]
        for (case, kind, ranks), row in runs.items()
        if ranks == 4
    ]
    header = ["system", "preconditioner", "rows", "iterations on 1 / 2 / 4 ranks"]
    return table([*header, "halo", "collectives", "bytes sent"], lines, text_columns=2)


def of_one(rows: list[Row]) -> str:
    lines = [
        [row.case, milliseconds(row.ours_us, 2), milliseconds(row.best(), 2)]
        + [f"{1 / row.speedup() - 1:+.1%}"]
        for row in rows
    ]
    return table(["ms a solve", "a group of one", "a plain server", "difference"], lines)


def model(rows: list[Row]) -> str:
    (alone,) = (row for row in pick(rows, "solve") if row.case == "poisson3d")
    (counted,) = (
        row
        for row in pick(rows, "group-traffic")
        if (row.case, row.preconditioner, row.ranks) == ("poisson3d", "amg", 4)
    )
    local = alone.solve_us / alone.iterations["ours"]
    lines = []
    for gpus, (latency, bandwidth) in NETWORKS.items():
        size = gpus * alone.rows
        levels = alone.levels + ceil(log(gpus, COARSENING))
        collectives = counted.collectives + COLLECTIVES_PER_LEVEL * (levels - counted.levels)
        # Rank 0 has one neighbour, and an inner rank two.
        sent = 2 * counted.sent_bytes * (size / counted.rows) ** (2 / 3)
        iteration = local + collectives * latency + sent / (1e3 * bandwidth)
        vectors = 2 * 8 * (size - alone.rows) / (1e3 * bandwidth)
        lines.append(
            [str(gpus), f"{latency} µs, {bandwidth} GB/s", f"{size / 1e6:,.0f}M"]
            + [f"{collectives:g}", f"{sent / 1e6:.0f}", milliseconds(iteration)]
            + [f"{local / iteration:.0%}", milliseconds(vectors, 0)]
        )
    header = ["GPUs", "assumed", "rows", "collectives", "MB sent", "ms an iteration"]
    return table([*header, "efficiency", "ms for b and x"], lines, text_columns=2)
