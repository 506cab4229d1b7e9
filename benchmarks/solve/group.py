#!/usr/bin/env python3
"""Counts what an iteration on a group sends, and times a group of one against a plain server.

All ranks share the first card, so the time of a larger group would say nothing. Prints a row of
JSON for each case.
"""

import argparse
import json
import subprocess
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from served import RUNS, Row, Series, Server
from systems import SYSTEMS, checked_residual, right_hand_side

import sparsed

SIDES = {"poisson3d": 96, "mesh": 48}
PRECONDITIONERS: tuple[Any, ...] = ("jacobi", "amg")
COUNTERS = ("sparsed_group_collectives_total", "sparsed_group_sent_bytes_total")
# Two solves that stop after so many iterations differ by those alone.
FEWER, MORE = 2, 6


def count_traffic(server: Server, case: str, a: Any, ranks: int) -> Iterator[Row]:
    gpu = server.gpu
    b = right_hand_side(a)
    matrix, vector = gpu.put(a, shard=True), gpu.put(b)

    def totals_of(preconditioner: Any, iterations: int) -> list[float]:
        before = [server.metric(name) for name in COUNTERS]
        with warnings.catch_warnings(action="ignore", category=sparsed.NumericalWarning):
            gpu.solve(matrix, vector, preconditioner=preconditioner, maxiter=iterations)
        return [server.metric(name) - old for name, old in zip(COUNTERS, before, strict=True)]

    for preconditioner in PRECONDITIONERS:
        result = gpu.solve(matrix, vector, preconditioner=preconditioner, require_success=True)
        checked_residual(a, result.x.numpy(), b)
        pairs = zip(totals_of(preconditioner, MORE), totals_of(preconditioner, FEWER), strict=True)
        collectives, sent = ((more - fewer) / (MORE - FEWER) for more, fewer in pairs)
        shards = matrix.info().shards
        yield {
            "suite": "group-traffic",
            "case": case,
            "dtype": "f64",
            "ours_us": round(1e6 * result.solve_seconds),
            "peers_us": {},
            "gpu": gpu.info().device,
            "rows": a.shape[0],
            "ranks": ranks,
            "preconditioner": preconditioner,
            "iterations": {"ours": result.iterations},
            "levels": len(result.levels),
            "halo": shards[0].halo if shards else 0,
            "collectives": collectives,
            "sent_bytes": round(sent),
        }


def time_group_of_one(program: str, case: str, a: Any) -> Row:
    b = right_hand_side(a)
    with Server(program) as plain, Server(program, devices="0") as group:
        runs = [
            (Series(gpu, a, b), gpu, gpu.put(a, shard=True), gpu.put(b))
            for gpu in (plain.gpu, group.gpu)
        ]
        for _ in range(10 * RUNS):
            for series, gpu, matrix, vector in runs:
                series.run(gpu.solve, matrix, vector)
        peer, row = (series.row("group-of-one", case) for series, *_ in runs)
    return row | {"peers_us": {"plain": peer["ours_us"]}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", nargs="?", default="sparsed", help="the path of sparsed")
    parser.add_argument("--commit", help="for the rows; by default git's HEAD")
    parser.add_argument(
        "--suite", choices=["group-of-one", "group-traffic"], help="by default both"
    )
    given = parser.parse_args()
    commit = given.commit or subprocess.check_output(
        ["git", "rev-parse", "--short", "HEAD"], cwd=Path(__file__).parent, text=True
    )

    def report(row: Row) -> None:
        print(json.dumps(row | {"commit": commit.strip()}, separators=(",", ":")), flush=True)

    systems = {name: SYSTEMS[name][0](side) for name, side in SIDES.items()}
    if given.suite != "group-traffic":
        for name, a in systems.items():
            report(time_group_of_one(given.server, name, a))
    if given.suite == "group-of-one":
        return
    for ranks in (1, 2, 4):
        devices = ",".join("0" * ranks)
        with Server(given.server, devices=devices, memory_limit="4GiB") as server:
            for name, a in systems.items():
                for row in count_traffic(server, name, a, ranks):
                    report(row)


if __name__ == "__main__":
    main()
