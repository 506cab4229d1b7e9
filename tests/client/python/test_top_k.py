"""top_k, and the products that keep only their best entries."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from conftest import wait_until
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsed
from sparsed import errors

from .conftest import start
from .drawn import arrays, equal, identical, matrices, pruned, ranked, shapes, skewed

ks = st.integers(0, 9)
limits = st.none() | st.sampled_from([0, 0.5, 2])


def check_dense(gpu, x, k, smallest=False, remote=None):
    rows = x.reshape(-1, x.shape[-1]) if x.size else []
    shape = (*x.shape[:-1], min(k, x.shape[-1]))
    places = np.array([ranked(row, smallest)[:k] for row in rows], "i8").reshape(shape)
    values, indices = gpu.top_k(x if remote is None else remote, k, smallest=smallest)
    equal(indices, places)
    assert values.numpy().tobytes() == np.take_along_axis(x, places, -1).tobytes()


def check_sparse(gpu, a, k, smallest=False):
    shape = a.shape[0], min(k, a.shape[1])
    values, indices = np.full(shape, np.inf if smallest else -np.inf, a.dtype), np.full(shape, -1)
    for i, row in enumerate(a):
        best = ranked(row.data, smallest)[:k]
        values[i, : best.size], indices[i, : best.size] = row.data[best], row.indices[best]
    found = gpu.top_k(a, k, smallest=smallest)
    equal(found.indices, indices)
    equal(found.values, values)


def corpus(rows, columns, terms, dtype="f4"):
    """Some terms are in most rows, so the rows of its Gram matrix are nearly full."""
    random = np.random.default_rng(0)
    places = np.repeat(np.arange(rows), terms), (random.random(rows * terms) ** 3 * columns) // 1
    values = random.normal(size=rows * terms).astype(dtype)
    return scipy.sparse.csr_matrix((values, (places[0], places[1].astype(int))), (rows, columns))


@settings(max_examples=80)
@given(shape=shapes(0, 3), length=st.integers(0, 80), k=ks, smallest=st.booleans(), data=st.data())
def test_top_k_is_a_stable_sort_cut_short(gpu, shape, length, k, smallest, data):
    check_dense(gpu, data.draw(arrays((*shape, length))), k, smallest)


@settings(max_examples=50)
@given(a=matrices(), k=ks, smallest=st.booleans())
def test_top_k_of_a_matrix_ranks_its_stored_entries(gpu, a, k, smallest):
    check_sparse(gpu, a, k, smallest)


@pytest.mark.parametrize("dtype", ["f4", "i8"])
@pytest.mark.parametrize("shape", [(3, 4095), (4, 8193), (3, 70_001), (3, 270_001), (700, 300)])
def test_long_rows_are_ranked_in_any_order(gpu, shape, dtype):
    x = np.random.default_rng(0).integers(-5000, 5000, shape).astype(dtype)
    x[1], x[2] = np.arange(shape[1]), 7
    remote = gpu.put(x)
    for k in 1, 10, 33, 1024, 1025:
        check_dense(gpu, x, k, smallest=k == 33, remote=remote)


@pytest.mark.parametrize("k", [1, 32, 200, 1024, 3000])
def test_one_huge_row_among_short_ones_is_ranked_whole(gpu, k):
    a = skewed([5, 0, 8192, 8193, 1, 400_000, 0, 40_000, 70, 16_385], 500_000, spread=9000)
    check_sparse(gpu, a, k)
    identical(gpu.select(a, top_k=k), pruned(a, k))


@settings(max_examples=50)
@given(a=matrices(), k=st.none() | ks, limit=limits)
def test_select_keeps_the_best_of_what_its_other_tests_leave(gpu, a, k, limit):
    identical(gpu.select(a, top_k=k, larger_than=limit), pruned(a, k, limit))
    upper = scipy.sparse.triu(a, format="csr")
    identical(gpu.select(a, "upper", top_k=k, larger_than=limit), pruned(upper, k, limit))


@settings(max_examples=50)
@given(a=matrices(), k=st.none() | ks, limit=limits, data=st.data())
def test_a_pruned_product_is_the_pruned_whole_product(gpu, a, k, limit, data):
    b = data.draw(matrices((a.shape[1], data.draw(st.integers(0, 7)))))
    mask = data.draw(st.none() | matrices((a.shape[0], b.shape[1])))
    whole = gpu.spgemm(a, b, mask=mask).scipy()
    if mask is None:
        np.testing.assert_array_equal(whole.toarray(), (a @ b).toarray())
    identical(gpu.spgemm(a, b, mask=mask, top_k=k, larger_than=limit), pruned(whole, k, limit))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("rounded", [False, True])
def test_nearly_full_rows_keep_the_bits_of_the_whole_product(gpu, dtype, rounded):
    c = corpus(9001, 600, 45, dtype)
    if rounded:  # Ties, and sums that cancel.
        c.data = np.rint(c.data)
        c.data[::5000] = np.nan
    queries = scipy.sparse.vstack([c[:20], 0 * c[:1], c[:0], c[20:21] * 0, -abs(c[30:33])], "csr")
    queries, c = gpu.put(queries), gpu.put(c)
    whole = (queries @ c.T).scipy()
    for k, limit in (1, None), (10, None), (10, 9), (256, 4), (257, None), (None, 3):
        with gpu.batch(timings=True) as batch:
            best = gpu.spgemm(queries, c.T, top_k=k, larger_than=limit)
        identical(best, pruned(whole, k, limit))
        on_chip = "CPU" not in gpu.info().device and k is not None and k <= 256
        assert batch.timings[0].algorithm == ("windows" if on_chip else "row-blocks")


def test_a_product_that_cannot_fit_is_pruned_in_what_memory_there_is():
    c = corpus(2500, 300, 6)
    whole = (c @ c.T).sorted_indices()
    with start(memory_limit="6MiB") as small:
        remote = small.put(c)
        with pytest.raises(errors.OutOfMemoryError):
            remote @ remote.T
        for options in {"top_k": 5}, {"larger_than": 5}:
            identical(small.spgemm(remote, remote.T, **options), pruned(whole, **options))


def test_a_long_product_shows_its_progress_and_can_be_cancelled(gpu):
    gpu.put(scipy.sparse.csr_matrix(np.ones((1_000_000, 2), "f4")), "tall")

    async def cancel_once_it_has_advanced():
        async with sparsed.aio.connect(gpu.address) as other:
            tall = await other.find("tall")

            async def all_pairs():
                async with other.batch(request_id="pairs"):
                    other.spgemm(tall, tall.T, top_k=1).rename("best")

            task, seen = asyncio.create_task(all_pairs()), set()
            while len(seen - {0}) < 2:
                assert not task.done()
                progress = (await other.progress("pairs")).spgemm
                seen.add(progress.finished_rows)
            assert (progress.rows, progress.entries) == (1_000_000, progress.finished_rows)
            task.cancel()

    asyncio.run(cancel_once_it_has_advanced())
    wait_until(lambda: not gpu.progress("pairs").running)
    assert "best" not in gpu


def test_the_same_bits_come_while_other_requests_run(gpu):
    c = gpu.put(corpus(1500, 200, 12))
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: gpu.spgemm(c, c.T, top_k=7), range(3))
    for other in others:
        identical(other, first.scipy())


def test_what_cannot_be_ranked_is_refused(gpu):
    a = skewed([1, 2], 2)
    for work, message in (
        (lambda: gpu.top_k([1.0], -1), "k is zero or more, not -1"),
        (lambda: gpu.top_k(1.0, 1), "has no axis"),
        (lambda: gpu.spgemm(a, a, top_k=-2), "top_k is zero or more"),
        (lambda: gpu.spgemm(a, a, top_k=1, algorithm="vendor"), "neither top_k"),
    ):
        with pytest.raises(errors.InvalidRequestError, match=message):
            work()
    identical(gpu.spgemm(a, a, top_k=2**63 - 1), gpu.spgemm(a, a).scipy())


def test_a_prepared_search_gives_the_same_on_every_run(gpu):
    """From its second run, a GPU replays it as a graph."""
    a = skewed([40] * 300 + [5000], 5000)
    remote = gpu.put(a)

    def search(query):
        scores = gpu.concatenate([remote @ query[::-1], remote.max(axis=0) * query.mean()])
        return gpu.top_k(scores, 3).indices

    prepared = gpu.prepare(search, np.zeros(5000), fetch=True)
    for seed in range(3):
        query = np.random.default_rng(seed).integers(-9, 9, 5000).astype("f8")
        scores = np.append(a @ query[::-1], a.toarray().max(axis=0) * query.mean())
        np.testing.assert_array_equal(prepared(query), ranked(scores)[:3])


def test_a_threshold_of_nan_is_refused(gpu):
    a = gpu.eye(3)
    with pytest.raises(ValueError, match="not NaN"):
        gpu.spgemm(a, a, larger_than=np.nan)
