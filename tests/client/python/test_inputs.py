"""What `put` takes, and how the bytes travel."""

import numpy as np
import pytest
import scipy.sparse

import sparsed
from sparsed import _rpc, _transfer, errors

from .conftest import same, start

DENSE = np.arange(48.0).reshape(6, 8) % 5


@pytest.mark.parametrize("flavour", ["matrix", "array"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8, np.bool_])
def test_takes_every_scipy_format(gpu, layout, flavour, dtype):
    matrix = getattr(scipy.sparse, f"{layout}_{flavour}")(DENSE.astype(dtype))
    remote = gpu.put(matrix)
    same(remote, matrix)
    assert remote.dtype == (np.float32 if dtype == np.float32 else np.float64)


def test_takes_wide_unsorted_indices_and_leaves_them_alone(gpu):
    matrix = scipy.sparse.csr_array(([1.0, 2, 3], [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    same(gpu.put(matrix, analyse=False), np.array([[2, 0, 4], [0, 0, 0]]))
    assert matrix.indices.tolist() == [2, 0, 2]


@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(DENSE),
        DENSE[::-2, 1::3],
        DENSE.astype(">f4"),
        np.broadcast_to(DENSE[0], (3, 8)),
        DENSE.reshape(2, 3, 8).transpose(2, 0, 1).astype(np.float16),
        DENSE.astype(np.uint64),
        DENSE > 2,
        np.array([2**40, -(2**60)]),
        np.float32(3),
        np.empty((0, 4)),
    ],
)
def test_takes_any_layout_of_a_dense_array(gpu, array):
    same(gpu.put(array), array)


@pytest.mark.parametrize(
    ("given", "options", "error", "words"),
    [
        (np.ones(2, complex), {}, TypeError, "complex"),
        (scipy.sparse.eye(2) * 1j, {}, TypeError, "complex"),
        ("matrix.mtx", {}, TypeError, "of numbers"),
        (np.ma.masked_equal([1, 2], 2), {}, TypeError, "mask"),
        (scipy.sparse.csr_array([[2**53 + 1]]), {}, ValueError, "would round"),
        ([2**63], {}, ValueError, "i64 cannot hold"),
        ([0.5], {"dtype": "i32"}, ValueError, "exactly"),
        ([1], {"dtype": np.int8}, TypeError, "not int8"),
        (np.ones((1,) * 9), {}, sparsed.errors.InvalidRequestError, "9"),
    ],
)
def test_refuses_what_it_would_change(gpu, given, options, error, words):
    with pytest.raises(error, match=words):
        gpu.put(given, **options)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("?", "?"),
        ("i1", "i4"),
        ("u2", "i4"),
        ("i4", "i4"),
        ("u4", "i8"),
        ("i8", "i8"),
        (">i8", "i8"),
    ],
)
def test_integers_and_booleans_keep_every_value(gpu, given, kept):
    ends = (0, 1) if given == "?" else (np.iinfo(given).min, np.iinfo(given).max)
    remote = gpu.put(np.array(ends, given))
    assert remote.dtype == remote.numpy().dtype == np.asarray(remote).dtype == kept
    assert remote.numpy().tolist() == list(ends)


def test_rounds_to_bf16_as_the_server_does(gpu):
    values = np.append(np.random.default_rng(1).standard_normal(500), [np.nan, np.inf, 1.00390625])
    values = values.astype(np.float32)
    same(gpu.put(values, dtype="bf16"), gpu.put(values).astype(sparsed.bfloat16).numpy())


@pytest.mark.parametrize("make", [np.asarray, scipy.sparse.csr_array, scipy.sparse.bsr_array])
def test_makes_blocks_from_anything(gpu, make):
    w = np.kron([[1, 0], [2, 3]], np.ones((8, 8)))
    given = make(w, blocksize=(8, 8)) if make is scipy.sparse.bsr_array else make(w)
    remote = gpu.put(given, "w", block_size=8, dtype="f16")
    assert "'w' f16 16x16, 3 blocks of 8" in repr(remote)
    assert gpu.get("w").blocksize == (8, 8)
    same(remote, w)


@pytest.mark.parametrize("shared", [True, False])
def test_large_objects_travel_in_chunks(gpu, calls, shared):
    count = 2_500_001
    a = scipy.sparse.diags(np.arange(1.0, count + 1)).tocsr()
    with sparsed.connect(gpu.address, shared_memory=shared) as client:
        remote = client.put(a)
        assert (remote.scipy() != a).nnz == 0
        assert np.array_equal(remote.matvec(np.ones(count)), a.data)
    chunks = [request for method, request in calls if method.endswith("Chunk")]
    assert len(chunks) > 10
    assert {chunk.HasField("region") for chunk in chunks} == {shared}
    assert [method for method, _ in calls].count("CreateRegion") <= shared * (_rpc.CHANNELS + 2)


def test_works_within_small_limits():
    with start(max_message_bytes=4096, max_region_bytes=1) as gpu:
        parts = np.random.default_rng(0).integers(0, 9, (8, 200)).astype(float)
        with gpu.batch() as batch:
            sums = [gpu.put(parts)[i] + parts[i] for i in range(8)]
            batch.fetch(*sums)
        assert np.array_equal([part.numpy() for part in sums], 2 * parts)


@pytest.mark.parametrize("progress", [True, None])
def test_shows_a_bar_if_asked_or_on_a_terminal(gpu, monkeypatch, capsys, progress):
    monkeypatch.setattr(_transfer, "_SECONDS_BEFORE_BAR", 0)
    with sparsed.connect(gpu.address, progress=progress) as client:
        client.put(np.zeros(1 << 20))
    assert ("uploading" in capsys.readouterr().err) == bool(progress)


def test_an_interrupted_upload_leaves_nothing(gpu, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(_transfer, "_through", interrupt)
    with pytest.raises(KeyboardInterrupt):
        gpu.put(np.zeros(1 << 20), "half")
    assert gpu.info().memory_used == 0
    assert "half" not in gpu


@pytest.mark.parametrize("block", [(1, 1), (1, 3), (2, 1), (3, 3), (4, 6)])
def test_bsr_travels_as_its_blocks_and_keeps_the_order_of_its_values(gpu, calls, block):
    random = np.random.default_rng(0)
    columns, offsets = [3, 0, 3, 1, 2, 2], [0, 3, 3, 4, 6, 6]  # Unsorted, repeated and empty.
    shape = 5 * block[0], 4 * block[1]

    def matrix(order):
        data = random.integers(-3, 4, (6, *block)).astype(float)
        return scipy.sparse.bsr_array((np.array(data, order=order), columns, offsets), shape=shape)

    first, second = matrix("F"), matrix("C")
    remote = gpu.put(first, keep_mapping=True)
    assert calls[0][1].header.contents.sparse.column_indices.length == 6
    same(remote, first.toarray())
    assert remote.nnz == 4 * block[0] * block[1]
    same(remote.with_values(second.data.ravel(), "as_uploaded"), second.toarray())
    same(remote.with_values(second), second.toarray())
    second.sum_duplicates()
    same(gpu.put(second), second.toarray())
    same(gpu.put(scipy.sparse.bsr_array(shape, blocksize=block)), np.zeros(shape))
    second.indices[1] = 4
    with pytest.raises(errors.InvalidRequestError, match=r"column_indices\[1\] is 4"):
        gpu.put(second)


def test_a_mask_is_never_taken_for_row_numbers(gpu):
    host = np.array([5, -6, 7])
    y = gpu.put(host)
    for mask in (y > 0, gpu.put(host > 0), (y > 0) & (y < 9), ~(y < 0)[:], [True, False, True]):
        assert y[mask].numpy().tolist() == gpu.gather(y, mask).numpy().tolist() == [5, 7]
        assert host[mask].tolist() == [5, 7]
        same(y[np.nonzero(mask)], host[host > 0])
    with pytest.raises(ValueError, match="mask of the shape"):
        y[[True, False]]
    same(y[(y > 0) * 2], host[(host > 0) * 2])


def test_a_repeated_true_is_one(gpu):
    values, columns = [False, True, True, True], [1, 1, 1, 0]
    for matrix in (
        scipy.sparse.coo_array((values, ([0, 0, 0, 1], columns))),
        scipy.sparse.csr_array((values, columns, [0, 3, 4])),
    ):
        same(gpu.put(matrix), matrix.toarray())
