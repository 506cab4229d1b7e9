"""A similarity service over a resident corpus that is refreshed while it serves.

Searchers send a few queries at a time, and get back only the best matches of each. Meanwhile new
documents are appended on the server, and the name "corpus" is bound to the result. A search sees
the old corpus or the new one, never a mixture, and none waits for a refresh.

Usage: similarity.py [DOCUMENTS [ADDRESS]]
Without ADDRESS, a private server does the work.
"""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy.sparse

import sparsed

WORDS, WORDS_PER_DOCUMENT = 20_000, 40
MATCHES, QUERIES, REFRESHES, SEARCHERS = 5, 8, 4, 3


def documents(count: int, seed: int) -> Any:
    """Counts of words, of which a few are in most documents."""
    words = (np.random.default_rng(seed).random(count * WORDS_PER_DOCUMENT) ** 3 * WORDS) // 1
    places = np.repeat(np.arange(count), WORDS_PER_DOCUMENT), words.astype(np.int32)
    return scipy.sparse.csr_matrix((np.ones(words.size, np.float32), places), (count, WORDS))


def unit_rows(counts: sparsed.Matrix) -> sparsed.Matrix:
    """The product of two such rows is the cosine between them."""
    return counts.multiply(counts.power(2).sum(axis=1, keepdims=True) ** -0.5)


def append(gpu: sparsed.Client, counts: Any) -> None:
    """Only the new documents are uploaded. The corpus has a column for each document."""
    new = gpu.put(counts)
    with gpu.batch():
        old = [gpu["corpus"]] if "corpus" in gpu else []
        gpu.concatenate([*old, unit_rows(new).T], axis=1).rename("corpus")


def search(gpu: sparsed.Client, queries: Any) -> tuple[Any, Any]:
    """The cosines and the numbers of each query's best matches. The scores are never stored."""
    remote = gpu.put(queries)
    while True:
        try:
            with gpu.batch() as batch:
                scores = gpu.spgemm(unit_rows(remote), gpu.named("corpus"), top_k=MATCHES)
                best = gpu.top_k(scores, MATCHES)
                batch.fetch(*best)
        except sparsed.errors.NameReboundError:  # It grew just before the batch was sent.
            continue
        return best.values.numpy(), best.indices.numpy()


def keep_searching(gpu: sparsed.Client, first: Any, done: threading.Event) -> int:
    """Each query is a document of the corpus, so it must find itself. Returns their number."""
    random, count = np.random.default_rng(), 0
    while not (count and done.is_set()):
        asked = random.integers(0, first.shape[0], QUERIES)
        if not np.array_equal(search(gpu, first[asked])[1][:, 0], asked):
            raise SystemExit("a document did not find itself")
        count += QUERIES
    return count


def main(count: str = "20000", address: str | None = None) -> None:
    first, done = documents(int(count), seed=0), threading.Event()
    with (
        sparsed.connect(address) if address else sparsed.local() as gpu,
        ThreadPoolExecutor(SEARCHERS) as pool,
    ):
        append(gpu, first)
        searchers = [pool.submit(keep_searching, gpu, first, done) for _ in range(SEARCHERS)]
        try:
            for seed in range(1, 1 + REFRESHES):
                append(gpu, new := documents(int(count) // 10 + 1, seed))
                cosines, found = (part[0] for part in search(gpu, new[-1]))
                total = gpu["corpus"].shape[1]
                print(f"the newest of {total} documents is like {found}: {cosines.round(2)}")
        finally:
            done.set()
        print(f"{sum(searcher.result() for searcher in searchers)} queries answered meanwhile")
        gpu.delete("corpus")


if __name__ == "__main__":
    if len(sys.argv) > 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
