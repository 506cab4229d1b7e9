"""The rows of benchmarks/results/, and ways to select and compare them."""

import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean

RESULTS = Path(__file__).parents[1] / "results"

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
    rows: int = 0
    method: str = ""
    preconditioner: str = ""
    levels: int = 0
    complexity: float = 0
    setup_us: float = 0
    solve_us: float = 0
    peak_bytes: int | None = None
    matrix_bytes: int = 0
    download_us: float = 0
    ranks: int = 1
    halo: int = 0
    collectives: float = 0
    sent_bytes: int = 0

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
    patterns = dict.fromkeys(BLOCK_SUITES, r"b\d+-d\d+") | {
        "spmm": r".*-k(8|32)",
        "cholesky": r"n\d+",
    }
    pattern = patterns.get(suite, ".*")
    return [row for row in pick(rows, suite) if re.fullmatch(pattern, row.case)]


def geomean(rows: list[Row], prefix: str = "") -> float:
    return geometric_mean(row.speedup(prefix) for row in rows)
