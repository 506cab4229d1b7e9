#!/usr/bin/env python3
"""Times top-k, slicing, reductions and assembly beside CuPy and PyTorch, on the card.

It prints a JSON object for each case of the suites operations and operations-all-pairs.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import cupy
import cupyx.scipy.sparse
import numpy as np
import scipy.sparse
import torch

import sparsed

ROWS, COLUMNS, TERMS = 500_000, 100_000, 40
QUERIES, FEATURES, RUNS = 256, 64, 9
# What the best 10 of every row of C @ C.T may take beyond C itself.
ALL_PAIRS_BYTES = 2 * 10**9


class Case(NamedTuple):
    """Each function gives the same result, to rounding."""

    name: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    # Applied to our result before it is compared.
    comparable: Callable[[Any], Any] = lambda result: result


def corpus(random: np.random.Generator) -> Any:
    """Each row has the first TERMS distinct columns of a series drawn as u**3."""
    drawn = (random.random((ROWS, 2 * TERMS)) ** 3 * COLUMNS).astype(np.int32)
    order = np.argsort(drawn, axis=1, kind="stable")
    new = np.diff(np.take_along_axis(drawn, order, 1), axis=1, prepend=-1) != 0
    np.put_along_axis(new, order, new.copy(), 1)
    columns = np.sort(drawn[new & (new.cumsum(1) <= TERMS)].reshape(ROWS, TERMS), axis=1)
    values = random.random(columns.size, np.float32)
    offsets = np.arange(0, columns.size + 1, TERMS, dtype=np.int32)
    return scipy.sparse.csr_matrix((values, columns.ravel(), offsets), (ROWS, COLUMNS))


def tensor(array: Any) -> Any:
    return torch.as_tensor(array, device="cuda")


def csr_tensor(a: Any) -> Any:
    return torch.sparse_csr_tensor(*map(tensor, (a.indptr, a.indices, a.data)), a.shape)


def product_cases(gpu: sparsed.Client, host: Any, c: sparsed.Matrix) -> Iterator[Case]:
    """The peers get their transposes and dense copies for nothing, as we do our transpose."""
    peer, peer_t = (cupyx.scipy.sparse.csr_matrix(a) for a in (host, host.T.tocsr()))
    queries, peer_queries, torch_c = c[:QUERIES], peer[:QUERIES], csr_tensor(host)
    by_column = cupy.asfortranarray(peer_queries.toarray().T)
    by_row = tensor(by_column).contiguous()

    def best(k: int) -> Case:
        def top(scores: Any) -> Any:
            return torch.topk(tensor(scores).contiguous(), k).values

        peers = {
            "cupy_sparse": lambda: top((peer_queries @ peer_t).toarray(order="C")),
            "cupy_dense": lambda: top((peer @ by_column).T),
            "torch_dense": lambda: top((torch_c @ by_row).T),
        }
        return Case(
            "top_k_product" if k == 10 else f"top_{k}_product",
            lambda: gpu.spgemm(queries, c.T, top_k=k),
            peers,
            lambda result: gpu.top_k(result, k).values,
        )

    yield from map(best, (10, 100))


def dense_cases(gpu: sparsed.Client, random: np.random.Generator) -> Iterator[Case]:
    host = random.standard_normal((QUERIES, ROWS), np.float32)
    x, peer = gpu.put(host), tensor(host)

    def best(name: str, k: int, length: int) -> Case:
        ours, theirs = x.reshape(-1, length), peer.reshape(-1, length)
        peers = {"torch": lambda: torch.topk(theirs, k).values}
        return Case(name, lambda: gpu.top_k(ours, k), peers, lambda result: result.values)

    yield best("top_k_dense", 10, ROWS)
    yield best("top_100_dense", 100, ROWS)
    yield best("top_1000_dense", 1000, ROWS)
    yield best("top_k_one_row", 10, host.size)
    yield best("top_k_short_rows", 10, 1000)


def sparse_cases(
    gpu: sparsed.Client, host: Any, c: sparsed.Matrix, random: np.random.Generator
) -> Iterator[Case]:
    peer = cupyx.scipy.sparse.csr_matrix(host)
    halves = [random.permutation(n)[: n // 2].astype(np.int32) for n in host.shape]
    (i, j), (peer_i, peer_j) = map(gpu.put, halves), map(cupy.asarray, halves)
    yield Case("rows", lambda: c[i], {"cupy": lambda: peer[peer_i]})
    yield Case("submatrix", lambda: c[i][:, j], {"cupy": lambda: peer[peer_i][:, peer_j]})
    yield Case("row_sums", lambda: c.sum(axis=1), {"cupy": lambda: peer.sum(axis=1).ravel()})

    # As many entries, with half of them in the first row.
    offsets = np.append(0, np.linspace(host.nnz // 2, host.nnz, ROWS, dtype=np.int32))
    columns = np.arange(host.nnz) - np.repeat(offsets[:-1], np.diff(offsets))
    skewed = scipy.sparse.csr_matrix((host.data, columns, offsets), (ROWS, host.nnz // 2))
    hub, peer_hub = gpu.put(skewed), cupyx.scipy.sparse.csr_matrix(skewed)
    peers = {"cupy": lambda: peer_hub.sum(axis=1).ravel()}
    yield Case("row_sums_hub", lambda: hub.sum(axis=1), peers)

    factors = [random.random((n, FEATURES), np.float32) for n in host.shape]
    (u, v), (peer_u, peer_v) = map(gpu.put, factors), map(tensor, factors)
    pattern = csr_tensor(host)
    yield Case(
        "sddmm_csr",
        lambda: gpu.sddmm(c, u, v),
        {"torch": lambda: torch.sparse.sampled_addmm(pattern, peer_u, peer_v.T, beta=0).values()},
        lambda result: result.values(),
    )

    entries, order = host.tocoo(), random.permutation(host.nnz)
    triplets = [array[order] for array in (entries.data, entries.row, entries.col)]
    values, rows, columns = map(gpu.put, triplets)
    data, *places = map(cupy.asarray, triplets)
    peers = {"cupy": lambda: cupyx.scipy.sparse.coo_matrix((data, places), host.shape).tocsr()}
    known = gpu.coo(values, rows, columns, host.shape)
    yield Case("coo", lambda: gpu.coo(values, rows, columns, host.shape), peers)
    yield Case("coo_new_values", lambda: known.with_values(values, "as_uploaded"), peers)


def check(ours: Any, theirs: Any) -> None:
    if isinstance(ours, sparsed.Matrix):
        ours, theirs = ours.scipy(), theirs.get().sorted_indices()
        for part in "indptr", "indices", "data":
            np.testing.assert_array_equal(getattr(ours, part), getattr(theirs, part))
    else:
        np.testing.assert_allclose(ours.numpy(), tensor(theirs).cpu().numpy(), rtol=1e-3)


def time_ours(gpu: sparsed.Client, work: Callable[[], Any]) -> float:
    with gpu.batch(timings=True) as batch:
        _kept = work()
    return sum(timing.gpu_us for timing in batch.timings)


def time_peer(work: Callable[[], Any]) -> float:
    """CuPy and PyTorch both use the default stream."""
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(1e3 * cupy.cuda.get_elapsed_time(start, end))


def measure(gpu: sparsed.Client, case: Case) -> dict[str, Any]:
    """The check is also the warm-up."""
    result, peers_us = case.comparable(case.ours()), {}
    for name, peer in case.peers.items():
        check(result, peer())
        peers_us[name] = round(median(time_peer(peer) for _ in range(RUNS)), 1)
    ours_us = round(median(time_ours(gpu, case.ours) for _ in range(RUNS)), 1)
    return {"suite": "operations", "case": case.name, "ours_us": ours_us, "peers_us": peers_us}


def all_pairs(program: str, host: Any) -> Iterator[dict[str, Any]]:
    """First requests, on the wall clock, to a server that has no more memory than they may take."""
    limit = 8 * host.nnz + host.indptr.nbytes + ALL_PAIRS_BYTES
    sample = np.arange(0, ROWS, ROWS // 16)
    scores = (host[sample] @ host.T).toarray()
    with sparsed.local(program, progress=False, memory_limit=limit) as gpu:
        cases: dict[str, dict[str, Any]] = {"top_10": {"top_k": 10}, "above_3": {"larger_than": 3}}
        for name, options in cases.items():
            c = gpu.put(host)
            start = time.perf_counter()
            result = gpu.spgemm(c, c.T, **options)
            seconds = time.perf_counter() - start
            lowest = np.sort(scores)[:, -11:-10] if "top_k" in options else options["larger_than"]
            np.testing.assert_allclose(result[sample].toarray().numpy(), scores * (scores > lowest))
            about = {"scratch_bytes": ALL_PAIRS_BYTES, "result_bytes": result.info().bytes}
            row = {"suite": "operations-all-pairs", "case": name, "ours_us": round(1e6 * seconds)}
            yield row | about | {"peers_us": {}}
            c.delete()
            result.delete()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", nargs="?", default="sparsed", help="the path of sparsed")
    parser.add_argument("--commit", help="for the rows; by default git's HEAD")
    given = parser.parse_args()
    commit = given.commit or subprocess.check_output(
        ["git", "rev-parse", "--short", "HEAD"], cwd=Path(__file__).parent, text=True
    )
    random = np.random.default_rng(0)
    host = corpus(random)
    with sparsed.local(given.server, progress=False, memory_limit="16GiB") as gpu:
        about = {"dtype": "f32", "gpu": gpu.info().device, "commit": commit.strip()}
        c = gpu.put(host)
        for cases in (
            product_cases(gpu, host, c),
            dense_cases(gpu, random),
            sparse_cases(gpu, host, c, random),
        ):
            for case in cases:
                print(json.dumps(measure(gpu, case) | about, separators=(",", ":")), flush=True)
    for row in all_pairs(given.server, host):
        print(json.dumps(row | about, separators=(",", ":")), flush=True)


if __name__ == "__main__":
    main()
