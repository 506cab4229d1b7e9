"""Indexing and scatter, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from sparsed import errors

from .drawn import (
    FINITE,
    arrays,
    choices_for,
    equal,
    identical,
    integers_for,
    matrices,
    shapes,
    skewed,
)

X = np.arange(120.0).reshape(2, 3, 4, 5)
A = skewed([3, 0, 5, 1], 6)


def anywhere(gpu, data, index):
    """An array of indices may be local or resident."""
    resident = isinstance(index, np.ndarray) and data.draw(st.booleans())
    return gpu.put(index) if resident else index


@settings(max_examples=80)
@given(x=arrays(), data=st.data())
def test_basic_indices_mean_what_numpy_s_do(gpu, x, data):
    key = data.draw(hnp.basic_indices(x.shape, allow_newaxis=True, max_dims=7))
    equal(gpu.put(x)[key], x[key])


@settings(max_examples=60)
@given(shape=shapes(1), data=st.data())
def test_integers_or_a_mask_take_from_any_axis(gpu, shape, data):
    x, axis = data.draw(arrays(shape)), data.draw(st.integers(0, len(shape) - 1))
    index = data.draw(
        integers_for(shape[axis], shapes(1, 2)) | hnp.arrays(bool, shape[axis : axis + 2])
    )
    before = tuple(data.draw(st.slices(n)) for n in shape[:axis])
    equal(gpu.put(x)[*before, anywhere(gpu, data, index)], x[*before, index])


@pytest.mark.parametrize(
    "key",
    [
        np.s_[:, [2, 0], [1, -1]],
        np.s_[[1, 0, 1], [2]],
        np.s_[..., [[0], [3]], [4, 1, 1]],
        np.s_[[[0, 1], [1, 1]], [2, 0], None, 1:],
        np.s_[1, [True, False, True], [3, 0]],
        np.s_[[1, 1, 0], :, 2],
        np.s_[None, :, 0, [1, 2], ::-1],
        np.s_[:, []],
        np.s_[-(2**70) : 2**70 : 2**65],
        np.s_[np.uint8(1), range(2)],
    ],
    ids=str,
)
def test_several_indices_pair_up_as_in_numpy(gpu, key):
    equal(gpu.put(X)[key], X[key])


@pytest.mark.parametrize(
    "key", [np.s_[0, :, [1]], np.s_[[0], :, [1]], np.s_[[0], [1], [2]], np.s_[:, 0, ..., [1], :]]
)
def test_indices_that_numpy_would_rearrange_are_refused(gpu, key):
    with pytest.raises(TypeError, match="several steps"):
        gpu.put(X)[key]


@settings(max_examples=100)
@given(a=matrices(), data=st.data())
def test_rows_and_columns_of_a_matrix_are_scipy_s(gpu, a, data):
    rows, columns = (data.draw(choices_for(n)) for n in a.shape)
    places = [np.arange(n)[key] for n, key in zip(a.shape, (rows, columns), strict=True)]
    remote, (i, j) = gpu.put(a), (anywhere(gpu, data, key) for key in (rows, columns))
    identical(remote[i], a[places[0]])
    identical(remote[:, j], a[:, places[1]])
    identical(remote[np.ix_(*places)], a[places[0]][:, places[1]])
    identical(remote.T[j], a.T.tocsr()[places[1]])


@given(a=matrices((5, 6)), data=st.data())
def test_elements_of_a_matrix_come_as_an_array(gpu, a, data):
    count = data.draw(st.integers(0, 9))
    rows, columns = (data.draw(integers_for(n, count)) for n in a.shape)
    remote = gpu.put(a)
    equal(remote[anywhere(gpu, data, rows), columns], a.toarray()[rows, columns])
    equal(remote[3, -2], a[3, -2])
    identical(remote[-1], a[-1])
    identical(remote[rows, 2], a[rows][:, 2])


def test_long_rows_and_repeated_indices_come_out_sorted(gpu):
    a = skewed([0, 128, 129, 20_000, 1, 0, 3000, 64], 30_000)
    random, remote = np.random.default_rng(1), gpu.put(a)
    for columns in (
        random.permutation(30_000),
        random.integers(0, 30_000, 70_000),
        np.arange(0, 30_000, 3),
        np.full(5000, a.indices[0]),
        slice(None, None, -1),
        slice(29_000, 17, -7),
    ):
        identical(remote[:, columns], a[:, columns])
    identical(remote[[3, 0, 3, 6, 5, 3]], a[[3, 0, 3, 6, 5, 3]])


@pytest.mark.parametrize("count", [255, 256, 257, 262_143, 262_144, 600_000])
def test_many_rows_are_taken_across_long_runs_of_empty_ones(gpu, count):
    a, random = skewed([0, 1, 3, 700], 1000), np.random.default_rng(0)
    rows = random.choice(4, count, p=[0.4, 0.4, 0.199, 0.001])
    rows[count // 3 : count // 2] = rows[-40:] = 0
    remote = gpu.put(a)
    identical(remote[rows], a[rows])
    rows[count - 2] = 4
    with pytest.raises(errors.InvalidRequestError, match=rf"indices\[{count - 2}\] is 4"):
        remote[rows]


def test_a_matrix_of_very_many_columns_needs_no_table_of_them(gpu):
    last = 2**31 - 2
    a = gpu.put(scipy.sparse.coo_matrix(([1.0, 2, 3], ([0, 1, 1], [last, 5, last])), (2, last + 1)))
    equal(a[:, [last, 7, 5]].toarray(), [[1.0, 0, 0], [3, 0, 2]])
    assert list(a[:, ::-1].scipy().indices) == [0, 0, last - 5]


def test_sizes_that_depend_on_a_mask_pass_through_a_batch(gpu):
    k = scipy.sparse.diags([-1.0, 4, -1], [-1, 0, 1], (9, 9)).tocsr()
    kinds = np.array([0, 1, 1, 0, 1, 1, 1, 1, 0])
    remote, remote_kinds = gpu.put(k), gpu.put(kinds)
    with gpu.batch():
        free = remote_kinds > 0
        inner = remote[free][:, free]
        assert inner.shape == (-1, -1)
        load = gpu.fill_like(inner.diagonal()[::-1], 1)
        u = gpu.scatter(gpu.solve(inner, load, rtol=1e-13).x, free, 9)
        coupled = (remote[:, free] @ gpu.diags(load) @ inner).sum(axis=1)[:, None]
        blocks = inner.diagonal(block_size=2)[1:, 0]
    part = k[kinds > 0][:, kinds > 0].toarray()
    np.testing.assert_allclose(part @ u.numpy()[kinds > 0], 1)
    assert not u.numpy()[kinds == 0].any()
    equal(coupled, (k[:, kinds > 0] @ part).sum(axis=1, keepdims=True))
    equal(blocks, [[4.0, -1], [4, -1]])


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda gpu, a: a[[0, 3, 4, 9]], r"indices\[2\] is 4, out of range for 4 rows"),
        (lambda gpu, a: a[:, [0, -7]], r"indices\[1\] is -7, out of range for 6 columns"),
        (lambda gpu, a: a[[0, 1], [2**40, 0]], rf"column_indices\[0\] is {2**40}, out of range"),
        (lambda gpu, a: a.toarray()[:, [-(2**63)]], rf"indices\[0\] is {-(2**63)}, out"),
        (lambda gpu, a: gpu.gather(a, [-1]), r"indices\[0\] is -1, out of range"),
        (lambda gpu, a: a[:0][[0]], "is 0, out of range for 0 rows"),
        (lambda gpu, a: a[np.ones(5, bool)], "a mask of the shape 5, but x has the shape 4x6"),
        (lambda gpu, a: a[np.zeros((2, 2), int)], "indices must be a vector"),
        (lambda gpu, a: gpu.gather(a, [0], 2), "has no axis 2"),
        (lambda gpu, a: gpu.gather(a, [0], 1, column_indices=[0]), "has no axis 2"),
        (lambda gpu, a: gpu.gather(gpu.to_blocks(a, 8, "f32"), [0]), "must be dense or sparse"),
        (lambda gpu, a: gpu.scatter([1, 2], [0, 3], 3), r"indices\[1\] is 3, out of range"),
        (lambda gpu, a: gpu.scatter([1, 2], [True, False], 2), "2 rows but the mask has 1 true"),
        (lambda gpu, a: gpu.scatter([1, 2], [0], 3), "does not begin with"),
        (lambda gpu, a: gpu.scatter([1], [0], -3), "negative extent"),
    ],
)
def test_a_bad_index_fails_its_batch_and_says_where(gpu, work, message):
    a = gpu.put(A)
    before = gpu.info().memory_used
    with pytest.raises(errors.InvalidRequestError, match=message):
        work(gpu, a)
    assert gpu.info().memory_used == before


@settings(max_examples=60)
@given(size=st.integers(0, 6), rest=shapes(0, 2), data=st.data())
def test_scatter_adds_as_np_add_at_does(gpu, size, rest, data):
    indices = data.draw(integers_for(size, shapes(1, 2)) | hnp.arrays(bool, size))
    listed = (int(indices.sum()),) if indices.dtype == bool else indices.shape
    values = data.draw(arrays(listed + rest, values=FINITE))
    expected = np.zeros((size, *rest), values.dtype)
    np.add.at(expected, indices, values)
    equal(gpu.scatter(values, anywhere(gpu, data, indices), size), expected)


def test_scatter_shares_out_an_index_that_nearly_all_values_have(gpu):
    random = np.random.default_rng(0)
    indices = np.where(random.random(50_000) < 0.9, 2500, random.integers(0, 5000, 50_000))
    values = random.integers(-9, 9, (50_000, 3)).astype("f4")
    expected = np.zeros((5000, 3), "f4")
    np.add.at(expected, indices, values)
    equal(gpu.scatter(values, indices, 5000), expected)
    equal(gpu.scatter(1, indices, 5001), np.bincount(indices, minlength=5001))


def test_an_extent_is_never_guessed_from_no_elements(gpu):
    empty, mask = gpu.put(np.ones((3, 0))), gpu.put(np.ones(3, bool))
    with pytest.raises(TypeError, match="index in two steps"):
        empty[mask, None]
    assert empty[mask][:, None].shape == (3, 1, 0)
