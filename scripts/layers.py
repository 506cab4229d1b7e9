#!/usr/bin/env python3
"""Checks that includes point one way between folders, and that the tests mirror the layout.

Usage: layers.py [ROOT]
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each folder, and the folders that it builds on. It may include those, and whatever they may.
# A file belongs to the longest of these paths that it lies under.
BUILDS_ON = {
    "kernels/core": [],
    "kernels/runtime": ["kernels/core"],
    "kernels/primitives": ["kernels/runtime"],
    "kernels/sparse": ["kernels/primitives"],
    "kernels/dense": ["kernels/sparse"],
    "kernels/batched": ["kernels/dense"],
    "kernels/blocksparse": ["kernels/dense"],
    "kernels/spgemm": ["kernels/dense"],
    "kernels/spmv": ["kernels/dense"],
    "kernels/topk": ["kernels/spgemm"],
    "kernels/ops": ["kernels/batched", "kernels/blocksparse", "kernels/spmv", "kernels/topk"],
    "kernels/sharded": ["kernels/ops"],
    "kernels/solvers": ["kernels/sharded"],
    "proto": ["kernels/core"],
    "server/observe": ["proto"],
    "server/group": ["server/observe", "kernels/solvers"],
    "server/values": ["server/group"],
    "server/persist": ["server/values"],
    "server/memory": ["server/persist"],
    "server/objects": ["server/memory"],
    "server/plan": ["server/objects"],
    "server/run": ["server/plan"],
    "server/ops": ["server/run"],
    "server/rpc": ["server/run"],
    "server": ["server/rpc"],
    "client/formats": ["kernels/core"],
    "client/generate": ["kernels/core"],
    "client/cpp": ["proto"],
    "client/cli": ["client/cpp", "client/formats", "client/generate"],
    "examples": ["client/cpp", "client/formats", "kernels/solvers"],
    "benchmarks": ["client/cpp", "client/formats", "client/generate", "kernels/solvers"],
}

# The same within one folder of kernels/, for its backends. Its other files may include any.
BACKEND_BUILDS_ON = {"cpu": [], "portable": [], "cuda": [], "vendor": ["cuda"]}
MAY_INCLUDE_BACKENDS = ("kernels/", "benchmarks/")

# The folders of tests/ that mirror no source folder.
ACROSS_FOLDERS = ("e2e", "fuzz", "guides", "support")

CODE = (".h", ".cc", ".cu", ".cuh", ".inc")
TOP_FOLDERS = sorted({folder.split("/")[0] for folder in BUILDS_ON})
INCLUDE = re.compile(r'\s*#\s*include\s*["<](.+?)[">]')


def layer_of(path: str) -> str | None:
    return max((f for f in BUILDS_ON if path.startswith(f"{f}/")), key=len, default=None)


def backend_of(path: str) -> str | None:
    return next((part for part in path.split("/") if part in BACKEND_BUILDS_ON), None)


def reachable(layer: str) -> set[str]:
    return {layer}.union(*map(reachable, BUILDS_ON[layer]))


def objection(path: str, header: str) -> str | None:
    """Why the file at `path` may not include `header`."""
    if header.startswith("."):
        return "name a header by its path from the root"
    if header.split("/")[0] not in (*TOP_FOLDERS, "tests"):
        return None
    ours, theirs = layer_of(path), layer_of(header)
    if ours is None or theirs not in reachable(ours):
        return f"{ours} does not build on {theirs or Path(header).parent}"
    our_backend, their_backend = backend_of(path), backend_of(header)
    if their_backend and not path.startswith(MAY_INCLUDE_BACKENDS):
        return "a backend's headers are private to kernels/"
    allowed = (None, our_backend, *BACKEND_BUILDS_ON.get(our_backend or "", BACKEND_BUILDS_ON))
    if ours == theirs and their_backend not in allowed:
        return f"{our_backend} code does not build on {their_backend} code"
    return None


def check_includes(root: Path) -> Iterator[str]:
    for file in sorted(f for top in TOP_FOLDERS for f in (root / top).rglob("*")):
        if file.suffix not in CODE:
            continue
        path = file.relative_to(root).as_posix()
        if layer_of(path) is None:
            yield f"{path}: its folder is missing from the table in scripts/layers.py"
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if (include := INCLUDE.match(line)) and (reason := objection(path, include[1])):
                yield f"{path}:{number}: includes {include[1]}, but {reason}"


def check_tests(root: Path) -> Iterator[str]:
    tests = [*(root / "tests").rglob("*_test.cc"), *(root / "tests").rglob("test_*.py")]
    for folder in sorted({test.parent.relative_to(root / "tests") for test in tests}):
        if not (root / folder).is_dir() and folder.parts[0] not in ACROSS_FOLDERS:
            yield f"tests/{folder}: there is no source folder {folder} for it to mirror"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]
    faults = [*check_includes(root), *check_tests(root)]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
