#!/usr/bin/env python3
"""Fills the tables and charts of README.md and docs/performance.md from benchmarks/results/.

Each lies between the lines `<!-- NAME -->` and `<!-- end -->`. With --check, nothing is written,
and the exit status says whether the pages are up to date.
"""

import argparse
import re
import sys
from collections.abc import Callable
from pathlib import Path

from tables import group, overview, python, solve, suites
from tables.markdown import source
from tables.rows import BLOCK_SUITES, Row, of_suites, read_rows

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs/performance.md")


def measured(names: str, render: Callable[[list[Row]], str]) -> Callable[[list[Row]], str]:
    """A block that sees only these suites, and ends in the card and commit of their run."""

    def block(rows: list[Row]) -> str:
        own = of_suites(rows, names)
        return f"{render(own)}\n\n{source(own)}"

    return block


BLOCKS: dict[str, Callable[[list[Row]], str]] = {
    "headline": overview.headline,
    "summary": overview.summary,
    "solve": measured(" ".join(solve.BESIDE_HYPRE), solve.against_hypre),
    "solve-hierarchies": measured("solve solve-new-values", solve.hierarchies),
    "solve-scaling": measured("solve-scaling", solve.scaling),
    "solve-shared": measured("solve-shared", solve.against_jacobi),
    "solve-iteration": measured("solve-iteration", solve.iterations),
    "solve-hard": measured("solve-hard", solve.against_spsolve),
    "group-traffic": measured("group-traffic", group.traffic),
    "group-of-one": measured("group-of-one", group.of_one),
    "group-model": group.model,
    "spmv": measured("spmv", lambda rows: suites.spmv(rows, "spmv")),
    "spmv-meshes": measured("spmv-meshes", lambda rows: suites.spmv(rows, "spmv-meshes")),
    "spmv-real": measured("spmv-real", lambda rows: suites.spmv(rows, "spmv-real")),
    "spmv-small": measured("spmv-small", lambda rows: suites.spmv(rows, "spmv-small")),
    "spmm": measured("spmm", suites.spmm),
    "spmv-remote": measured("spmv-remote", suites.remote),
    "cg": measured("cg", suites.cg),
    "cg-real": measured("cg-real", suites.cg_real),
    "cg-service": measured("cg-service", suites.cg_service),
    "spgemm": measured("spgemm spgemm-reuse", lambda rows: suites.spgemm(rows, "spgemm")),
    "spgemm-real": measured("spgemm-real", lambda rows: suites.spgemm(rows, "spgemm-real")),
    "spgemm-shapes": measured("spgemm-shapes", lambda rows: suites.spgemm(rows, "spgemm-shapes")),
    "blocksparse": measured(" ".join(BLOCK_SUITES), suites.blocksparse),
    "blocksparse-variants": measured(" ".join(BLOCK_SUITES), suites.blocksparse_variants),
    "layers": measured("layers layers-gradient", suites.layers),
    "cholesky": measured("cholesky", lambda rows: suites.batched(rows, "cholesky")),
    "cholesky-orders": measured("cholesky-orders", suites.orders),
    "matmul": measured("matmul", lambda rows: suites.batched(rows, "matmul")),
    "operations": measured("operations", suites.operations),
    "all-pairs": measured("operations-all-pairs", suites.all_pairs),
    "python": measured("python", python.jobs),
    "python-transfers": measured("python-transfers", python.transfers),
    "service": measured("service", suites.service),
    "many-objects": measured("many-objects", suites.many_objects),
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
