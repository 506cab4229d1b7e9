"""Uploads a symmetric positive definite matrix and solves A x = A 1, whose solution is all ones.

Usage: solve.py MATRIX.mtx [ADDRESS]
Without ADDRESS, a private server does the work.
"""

import sys

import numpy as np
import scipy.io

import sparsed


def main(file: str, address: str | None = None) -> None:
    with sparsed.connect(address) if address else sparsed.local() as gpu:
        # The client cuts a matrix of over 2 MiB into chunks, and sends several at once.
        a = gpu.put(scipy.io.mmread(file))
        result = gpu.solve(a, a @ np.ones(a.shape[1]), rtol=1e-12, require_success=True)
        error = np.abs(result.x.numpy() - 1).max()
        print(f"{a.nnz} entries, {result.iterations} iterations, largest error {error:.1e}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        print("usage: solve.py MATRIX.mtx [ADDRESS]", file=sys.stderr)
        sys.exit(2)
    main(*sys.argv[1:])
