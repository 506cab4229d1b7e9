"""Assembly, joining, work entry by entry and batches of several extents, against SciPy."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from sparsed import errors

from .conftest import same
from .drawn import FINITE, arrays, equal, extents, identical, matrices, shapes, skewed

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")

REAL = ("f4", "f8")
sizes = st.integers(1, 6)


@given(m=sizes, n=sizes, shape=shapes(1, 3), data=st.data())
def test_triplets_on_the_device_are_summed_and_take_new_values(gpu, m, n, shape, data):
    rows, columns = (
        data.draw(hnp.arrays(dtype, shape, elements=st.integers(0, extent - 1)))
        for dtype, extent in (("i4", m), ("i8", n))
    )
    first, second = data.draw(arrays(shape, REAL)), data.draw(arrays(shape, ["f8"]))

    def assembled(values):
        return scipy.sparse.csr_matrix((values.ravel(), (rows.ravel(), columns.ravel())), (m, n))

    a = gpu.coo(*map(gpu.put, (first, rows, columns)), (m, n))
    identical(a, assembled(first))
    identical(a.with_values(second.ravel(), "as_uploaded"), assembled(second))
    with gpu.batch():
        counts = gpu.coo(1, rows, columns, (m, n))
        again = counts.with_values(second.ravel(), "as_uploaded")
    identical(counts, assembled(np.ones(shape)))
    identical(again, assembled(second))


@given(m=sizes, n=sizes, data=st.data())
def test_diags_and_eye_are_scipy_s(gpu, m, n, data):
    offsets = data.draw(st.lists(st.integers(1 - m, n - 1), min_size=1, max_size=3, unique=True))
    lengths = [data.draw(st.sampled_from([min(m + k, n - k, m, n), 1, 9])) for k in offsets]
    diagonals = [data.draw(arrays((length,), ["f4"])) for length in lengths]
    found = gpu.diags([gpu.put(diagonals[0]), *diagonals[1:]], offsets, (m, n))
    equal(found.toarray(), scipy.sparse.diags(diagonals, offsets, (m, n)).toarray())
    same(gpu.diags(diagonals[0], offsets[0]), np.diag(diagonals[0], offsets[0]))
    same(gpu.eye(m, n, offsets[0] * 2), np.eye(m, n, offsets[0] * 2))
    identical(gpu.eye(m, dtype="f32"), scipy.sparse.eye(m, dtype="f4"))


@given(batch=shapes(1, 3, shortest=1), m=extents, n=extents, data=st.data())
def test_block_diag_of_a_batch_stores_every_element(gpu, batch, m, n, data):
    blocks = data.draw(arrays((*batch, m, n), REAL))
    found = gpu.block_diag(gpu.put(blocks))
    assert found.nnz == blocks.size
    listed = blocks.reshape(int(np.prod(batch)), m, n)
    same(found, scipy.sparse.block_diag([scipy.sparse.coo_matrix(b) for b in listed]))


@given(blocks=st.lists(matrices(), min_size=1, max_size=4))
def test_block_diag_of_a_list_takes_any_shapes(gpu, blocks):
    identical(gpu.block_diag(blocks), scipy.sparse.block_diag(blocks))


@given(heights=st.lists(extents, min_size=1, max_size=3), data=st.data())
def test_bmat_is_scipy_s(gpu, heights, data):
    widths = data.draw(st.lists(extents, min_size=1, max_size=3))
    grid = [[data.draw(st.none() | matrices((m, n))) for n in widths] for m in heights]
    grid[0][0] = data.draw(matrices((heights[0], widths[0])))
    identical(gpu.bmat(grid), scipy.sparse.bmat(grid))


@given(shape=shapes(1), lengths=st.lists(extents, min_size=1, max_size=4), data=st.data())
def test_np_concatenate_runs_on_the_server(gpu, shape, lengths, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    parts = [data.draw(arrays((*shape[:axis], n, *shape[axis + 1 :]))) for n in lengths]
    remote = [gpu.put(parts[0]), *parts[1:]]
    with gpu.batch():
        joined, flat = np.concatenate(remote, axis - len(shape)), np.concatenate(remote, axis=None)
    equal(joined, np.concatenate(parts, axis).astype(joined.dtype))
    equal(flat, np.concatenate(parts, None).astype(joined.dtype))


def test_more_parts_than_one_step_takes_are_joined_in_rounds(gpu):
    parts = [np.arange(i % 3) + i for i in range(130)]
    equal(gpu.concatenate(parts), np.concatenate(parts))
    blocks = [np.full((1 + i % 2, 2), i + 1.0) for i in range(70)]
    identical(gpu.block_diag(blocks), scipy.sparse.block_diag(blocks))


@settings(max_examples=60)
@given(m=st.integers(2, 6), n=st.integers(2, 6), data=st.data())
def test_multiply_is_scipy_s(gpu, m, n, data):
    a, b = (data.draw(matrices((m, n))) for _ in range(2))
    remote = gpu.put(a)
    identical(remote.multiply(b), a.multiply(b))
    shape = data.draw(st.sampled_from([(m, n), (m, 1), (1, n), (n,)]))
    factors = data.draw(arrays(shape, REAL))
    identical(remote.multiply(factors), a.multiply(factors))
    identical(remote.multiply(3), a * 3)
    finite = data.draw(matrices((m, n), FINITE))
    line = data.draw(matrices(data.draw(st.sampled_from([(m, 1), (1, n)])), FINITE))
    same(gpu.multiply(finite, line), finite.multiply(line))
    same(gpu.multiply(line, finite), finite.multiply(line))


@given(a=matrices())
def test_abs_power_and_toarray_are_scipy_s(gpu, a):
    remote = gpu.put(a)
    identical(abs(remote), abs(a))
    identical(remote.power(2), a.power(2))
    equal(remote.toarray(), a.toarray())


@settings(max_examples=60)
@given(a=matrices(), width=st.sampled_from([0, 1, 3, 4, 31, 32, 64, 70]), data=st.data())
def test_sddmm_samples_a_product_at_the_entries(gpu, a, width, data):
    u, v = (data.draw(arrays((n, width), REAL, FINITE)) for n in a.shape)
    entries = a.tocoo()
    expected = scipy.sparse.csr_matrix(
        ((u @ v.T)[entries.row, entries.col], a.indices, a.indptr), a.shape
    )
    identical(gpu.sddmm(a, u, v), expected)
    identical(gpu.sddmm(a, u.T, v.T, features="columns"), expected)


def test_work_on_entries_shares_out_a_huge_row(gpu):
    a, b = (skewed([3, 0, 0, 9000, 1, 0, 700], 10_000, seed=seed) for seed in (1, 2))
    u, v = (np.random.default_rng(0).integers(-3, 4, (n, 12)).astype("f8") for n in a.shape)
    remote = gpu.put(a)
    identical(remote.multiply(b), a.multiply(b))
    identical(remote.multiply(u[:, :1]), a.multiply(u[:, :1]))
    identical(gpu.bmat([[a, b], [None, a]]), scipy.sparse.bmat([[a, b], [None, a]]))
    entries = a.tocoo()
    equal(gpu.sddmm(remote, u, v).values(), (u @ v.T)[entries.row, entries.col])


@given(
    batches=hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0), data=st.data()
)
def test_batches_of_several_extents_broadcast(gpu, batches, data):
    left, right = batches.input_shapes
    a, b = (data.draw(arrays(shape, REAL, FINITE)) for shape in ((*left, 2, 3), (*right, 3, 3)))
    equal(gpu.put(a) @ b, a @ b)
    equal(gpu.put(a)[..., None] * gpu.put(b)[..., None, :, :], a[..., None] * b[..., None, :, :])
    equal(gpu.put(a).mT, a.swapaxes(-1, -2))


def test_cholesky_takes_frames_of_points(gpu):
    roots = np.random.default_rng(0).normal(size=(4, 5, 3, 3))
    a, b = roots @ roots.swapaxes(-1, -2) + np.eye(3), roots[..., 0]
    inverse = gpu.cholesky_inverse(a, log_determinant=True)
    np.testing.assert_allclose(inverse.value.numpy(), np.linalg.inv(a))
    np.testing.assert_allclose(inverse.log_determinant.numpy(), np.linalg.slogdet(a)[1])
    assert inverse.info.shape == (4, 5)
    solved = gpu.cholesky_solve(gpu.cholesky(a).value[:, 1:], b[:, 1:]).value
    np.testing.assert_allclose(solved.numpy(), np.linalg.solve(a, b[..., None])[:, 1:, :, 0])


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda gpu: gpu.coo([1, 2], [0, 2], [0, 0], (2, 2)), r"row_indices\[1\] is 2, out of"),
        (lambda gpu: gpu.coo([1, 2], [0, 1], [0, -1], (2, 2)), r"column_indices\[1\] is -1"),
        (lambda gpu: gpu.coo([1, 2], [0], [0, 1], (2, 2)), "row_indices has the shape 1"),
        (lambda gpu: gpu.coo([1], [0], [0], (2**31, 1)), "from 0 to 2147483647 rows"),
        (lambda gpu: gpu.concatenate([np.eye(2), np.eye(3)]), r"operands\[1\] is dense f64 3x3"),
        (lambda gpu: gpu.concatenate([np.eye(2), [1.0]]), "does not fit"),
        (lambda gpu: gpu.bmat([[gpu.eye(2), gpu.eye(3)]]), "does not fit"),
        (lambda gpu: gpu.bmat([[gpu.eye(1, 2**30), gpu.eye(1, 2**30)]]), "at most 2147483647"),
        (lambda gpu: gpu.eye(3).multiply(np.ones(2)), "does not broadcast"),
        (lambda gpu: gpu.eye(1, 3).multiply(np.ones((2, 3))), "does not broadcast"),
        (lambda gpu: gpu.sddmm(gpu.eye(3), np.ones((3, 2)), np.ones((2, 2))), "X has 2 rows"),
        (
            lambda gpu: gpu.matmul(np.ones((2, 3, 1, 1)), np.ones((2, 1, 1))),
            "but the batch has 2x3",
        ),
        (lambda gpu: gpu.fill((1,) * 9, 0), "at most 8 dimensions"),
    ],
)
def test_parts_that_do_not_fit_are_refused(gpu, work, message):
    with pytest.raises(errors.InvalidRequestError, match=message):
        work(gpu)
