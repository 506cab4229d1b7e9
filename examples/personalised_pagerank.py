"""Personalised PageRank for 64 seeds at once. One request returns only each seed's best 20 nodes.

Usage: personalised_pagerank.py GRAPH.mtx [ADDRESS]
Entry (i, j) is a link from i to j. Without ADDRESS, a private server does the work.
"""

import sys

import numpy as np
import scipy.io
import scipy.sparse
from numpy.typing import NDArray

import sparsed

SEEDS, BEST, DAMPING = 64, 20, 0.85


def best_nodes(
    gpu: sparsed.Client, links: sparsed.Matrix, seeds: NDArray[np.int64]
) -> sparsed.TopK:
    """A walker goes back to its seed with the chance 1 - DAMPING, and from a node without links."""
    count = len(seeds)
    with gpu.batch() as batch:
        weights = abs(links)
        degrees = weights.sum(axis=1, keepdims=True)
        walk = weights.multiply(gpu.map("where", degrees > 0, DAMPING / degrees, 0))
        start = gpu.scatter(np.eye(count), seeds, links.shape[0])  # A column for each seed.
        with gpu.repeat(max_turns=1000, require_success=True) as loop:
            ranks = loop.carry(start)
            moved = walk.T @ ranks
            new = moved + start * (1 - moved.sum(axis=0))
            loop.next(ranks, new)
            loop.until(abs(new - ranks).sum(axis=0).max(), at_most=1e-10)
        best = gpu.top_k(ranks.T, BEST)
        batch.fetch(*best)
        del weights, degrees, walk, start, ranks  # So that they do not become objects.
    return best


def main(path: str, address: str | None = None) -> None:
    with sparsed.connect(address) if address else sparsed.local() as gpu:
        links = gpu.put(scipy.sparse.csr_array(scipy.io.mmread(path)), dtype="f64")
        seeds = np.linspace(0, links.shape[0] - 1, SEEDS, dtype=np.int64)
        ranks, nodes = (part.numpy() for part in best_nodes(gpu, links, seeds))
    for seed, row, weights in zip(seeds, nodes, ranks, strict=True):
        print(f"seed {seed}: {weights.sum():.0%} of the time at", *row)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
