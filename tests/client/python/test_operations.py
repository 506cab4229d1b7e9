"""Each operation against NumPy and SciPy. Small integers make sums exact, so most must be equal."""

import contextlib

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import sparsed
from sparsed.v1 import batch_pb2, operations_pb2

from .conftest import same

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)
sizes = st.integers(0, 40)
orders = st.integers(1, 12)
reals = st.sampled_from([np.float32, np.float64])
factors = st.sampled_from([0, 1, -2, 0.5])
shapes = st.lists(st.integers(0, 6), max_size=3).map(tuple)


def integers(random, shape, dtype=np.float64):
    return np.asarray(random.integers(-4, 5, shape), dtype)


def sparse(random, rows, columns, dtype=np.float64):
    """COO, unsorted, with duplicates and explicit zeros."""
    count = random.integers(0, rows * columns // 2 + 1)
    places = [random.integers(0, max(extent, 1), count) for extent in (rows, columns)]
    return scipy.sparse.coo_array((integers(random, count, dtype), places), shape=(rows, columns))


def definite(random, count, order, dtype=np.float64):
    root = random.standard_normal((count, order, order))
    return (root @ root.transpose(0, 2, 1) + order * np.eye(order)).astype(dtype)


def close(remote, expected, dtype=np.float64):
    assert remote.shape == expected.shape
    tolerance = 200 * np.finfo(dtype).eps
    np.testing.assert_allclose(remote.numpy(), expected, rtol=tolerance, atol=tolerance)


def test_has_a_method_for_every_operation():
    for field in batch_pb2.Step.DESCRIPTOR.oneofs_by_name["operation"].fields:
        assert callable(getattr(sparsed.Client, field.name))
        assert callable(getattr(sparsed.aio.AsyncClient, field.name))


@given(seeds, sizes, sizes, st.sampled_from([(), (1,), (5,)]), reals, factors, factors)
def test_spmv(gpu, random, m, n, columns, dtype, alpha, beta):
    a = sparse(random, m, n, dtype)
    x, y = integers(random, (n, *columns), dtype), integers(random, (m, *columns), dtype)
    remote, dense = gpu.put(a), a.toarray()
    same(remote @ x, dense @ x)
    same(remote @ gpu.put(x), dense @ x)
    same(remote.T @ gpu.put(y), dense.T @ y)
    same(y.T @ remote, y.T @ dense)
    same(gpu.spmv(remote, x, y, alpha=alpha, beta=beta), alpha * (dense @ x) + beta * y)
    same(gpu.spmv(a, y, x, transpose=True), dense.T @ y + x)


@given(seeds, sizes, sizes, sizes, reals)
def test_spgemm(gpu, random, m, k, n, dtype):
    a, b, mask = (sparse(random, *shape, dtype) for shape in [(m, k), (k, n), (m, n)])
    left, right, product = gpu.put(a), gpu.put(b), a.toarray() @ b.toarray()
    same(left @ right, product)
    same(right.T @ left.T, product.T)
    same(left @ b, product)
    same(a @ right, product)
    allowed = np.zeros((m, n))
    allowed[mask.row, mask.col] = 1
    masked = gpu.spgemm(left, right, mask=mask)
    same(masked, product * allowed)
    assert masked.nnz == allowed.sum()


@given(seeds, sizes, sizes, reals, factors, factors)
def test_add_scale_and_transpose(gpu, random, m, n, dtype, alpha, beta):
    a, b = sparse(random, m, n, dtype), sparse(random, m, n, dtype)
    left, right = gpu.put(a), gpu.put(b)
    a, b = a.toarray(), b.toarray()
    same(gpu.add(left, right, alpha=alpha, beta=beta), alpha * a + beta * b)
    same(left.T - right.T, (a - b).T)
    same(-left / 2 + 3 * right, -a / 2 + 3 * b)
    same(left.T, a.T)
    assert left.T.T is left


@given(seeds, sizes, sizes, reals)
def test_values_and_with_values(gpu, random, m, n, dtype):
    a = sparse(random, m, n, dtype)
    remote, new = gpu.put(a, keep_mapping=True), integers(random, a.nnz, dtype)
    expected = scipy.sparse.coo_array((new, (a.row, a.col)), shape=a.shape).tocsr()
    changed = remote.with_values(new, "as_uploaded")
    same(changed, expected)
    same(changed.values(), expected.data)
    same(remote.with_values(changed.values() * 2, "stored"), expected * 2)


@given(seeds, sizes, sizes, st.integers(1, 5))
def test_diagonal_and_select(gpu, random, m, n, size):
    a = sparse(random, m, n)
    remote, dense = gpu.put(a), a.toarray()
    same(remote.diagonal(), dense.diagonal())
    length, count = min(m, n), -(-min(m, n) // size)
    padded = np.eye(count * size)
    padded[:length, :length] = dense[:length, :length]
    blocks = padded.reshape(count, size, count, size)[range(count), :, range(count), :]
    same(remote.diagonal(block_size=size), blocks)
    same(gpu.select(remote, "lower"), np.tril(dense))
    same(gpu.select(remote, "strictly_upper"), np.triu(dense, 1))
    same(gpu.select(remote, larger_than=2), dense * (abs(dense) > 2))


@given(seeds, st.integers(1, 70), st.integers(1, 70), orders, st.sampled_from([8, 16, 32]))
def test_block_sparse_products(gpu, random, m, n, samples, size):
    kept = random.random((-(-m // size), -(-n // size))) < 0.6
    mask = np.kron(kept, np.ones((size, size)))[:m, :n]
    w = mask * random.integers(1, 4, (m, n))
    x, dy, bias = integers(random, (n, samples)), integers(random, (m, samples)), np.arange(m)
    remote = gpu.to_blocks(w, size, "f32")
    assert (remote.block_size, remote.nnz) == (size, kept.sum() * size**2)
    same(remote, w)
    same(remote @ x, w @ x)
    same(remote.T @ dy, w.T @ dy)
    same(dy.T @ remote, dy.T @ w)
    y, before = gpu.bsmm_with_pre_activation(
        remote, x.T, bias, activation="relu", features="columns"
    )
    same(before, x.T @ w.T + bias)
    same(y, np.maximum(x.T @ w.T + bias, 0))
    same(gpu.sddmm(remote, dy, x), mask * (dy @ x.T))


@given(seeds, orders, orders, orders, st.sampled_from([(), (3,)]), reals, factors)
def test_matmul(gpu, random, m, k, n, count, dtype, beta):
    a, b, c = (integers(random, s, dtype) for s in [(*count, m, k), (k, n), (*count, m, n)])
    same(gpu.put(a) @ b, a @ b)
    same(a @ gpu.put(b), a @ b)
    same(gpu.put(a) @ b[:, 0], a @ b[:, 0])
    same(gpu.put(np.ones(m, dtype)) @ a, np.ones(m) @ a)
    same(gpu.matmul(a, b.T, c, alpha=2, beta=beta, transpose_b=True), 2 * a @ b + beta * c)


@given(seeds, st.integers(1, 5), orders, reals)
def test_cholesky_operations(gpu, random, count, order, dtype):
    a, b = definite(random, count, order, dtype), integers(random, (count, order, 2), dtype)
    exact = a.astype(np.float64)
    factors = np.array([scipy.linalg.cholesky(matrix, lower=True) for matrix in exact])
    close(gpu.cholesky(a).value, factors, dtype)
    close(gpu.cholesky(np.triu(a), triangle="upper").value, factors.transpose(0, 2, 1), dtype)
    close(gpu.cholesky_solve(a, b).value, np.linalg.solve(exact, b), dtype)
    rows, columns = np.tril_indices(order)
    result = gpu.cholesky_inverse(a[:, rows, columns], packed=True, log_determinant=True)
    close(result.value, np.linalg.inv(exact)[:, rows, columns], dtype)
    close(result.log_determinant, np.linalg.slogdet(exact)[1], dtype)
    same(result.info, np.zeros(count))
    assert result.failures == 0


@given(
    seeds,
    st.integers(1, 40),
    st.sampled_from([(), (3,)]),
    st.sampled_from([None, "auto", "jacobi", "block_jacobi"]),
)
def test_solve(gpu, random, n, columns, preconditioner):
    a = sparse(random, n, n).toarray()
    a = a + a.T + np.diag(abs(a + a.T).sum(axis=1) + 1)
    b = random.standard_normal((n, *columns))
    remote = gpu.put(scipy.sparse.csr_array(a))
    result = gpu.solve(remote, b, rtol=1e-12, preconditioner=preconditioner, history=True)
    assert result
    assert result.converged
    assert result.relative_residual <= 1e-12
    np.testing.assert_allclose(result.x, scipy.linalg.solve(a, b), atol=1e-9)
    assert result.column_iterations.shape == columns
    assert result.column_iterations.numpy().max() == result.iterations
    assert result.history.shape == (result.iterations + 1, *columns)
    assert gpu.solve(remote, b, result.x, rtol=1e-10).iterations == 0


def gelu_derivative(x):
    return scipy.special.ndtr(x) + x * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


FUNCTIONS = {
    "negate": (1, np.negative),
    "round": (1, np.rint),
    "is_finite": (1, np.isfinite),
    "sigmoid": (1, scipy.special.expit),
    "atan2": (2, np.arctan2),
    "where": (3, np.where),
    "relu": (1, lambda x: np.maximum(x, 0)),
    "relu_derivative": (1, lambda x: x > 0),
    "gelu": (1, lambda x: x * scipy.special.ndtr(x)),
    "gelu_derivative": (1, gelu_derivative),
}
BITWISE = {
    "and": (2, np.bitwise_and),
    "or": (2, np.bitwise_or),
    "xor": (2, np.bitwise_xor),
    "not": (1, np.invert),
}


@pytest.mark.parametrize("number", operations_pb2.Function.values()[1:])
def test_map_and_numpys_functions(gpu, number):
    name = operations_pb2.Function.Name(number).removeprefix("FUNCTION_").lower()
    listed = (FUNCTIONS | BITWISE).get(name)
    count, function = listed or (getattr(np, name).nin, getattr(np, name))

    @given(seeds, shapes)
    def check(random, shape):
        operands = [integers(random, shape[i:]) / 2 for i in range(count)]
        if name in BITWISE:
            operands = [(2 * x).astype(int) for x in operands]
        with np.errstate(all="ignore"):
            expected = np.asarray(function(*operands), np.float64)
        close(gpu.map(name, *map(np.asarray, operands)), expected)
        if isinstance(function, np.ufunc) and name != "sigmoid":
            close(function(gpu.put(operands[0]), *operands[1:]), expected)

    check()


@given(seeds, shapes, reals, factors)
def test_operators_and_axpby(gpu, random, shape, dtype, alpha):
    x, y = integers(random, shape, dtype), integers(random, shape[1:], dtype)
    remote = gpu.put(x)
    same(1 - abs(-remote) * y / 2 + 3, 1 - abs(-x) * y / 2 + 3)
    same((y > remote) * 1 + (remote == 0), (y > x) * 1 + (x == 0))
    same(gpu.axpby(alpha, remote, gpu.put(dtype(3)), y), alpha * x + 3 * y)
    same(gpu.fill(shape, 7, dtype), np.full(shape, 7))


@given(seeds, shapes, reals, st.integers(0, 5))
def test_reductions(gpu, random, shape, dtype, pick):
    x, y = integers(random, shape, dtype), integers(random, shape, dtype)
    remote = gpu.put(x)
    assert float(gpu.dot(remote, y)) == (x * y).sum()
    assert remote.norm("l1").item() == abs(x).sum()
    assert remote.norm("max").item() == abs(x).max(initial=0)
    assert remote.norm().item() == pytest.approx(np.sqrt((x * x).sum()))
    axis = pick % (2 * x.ndim) - x.ndim if x.ndim else None
    same(np.sum(remote, axis), x.sum(axis))
    assert f"{remote.sum() + 0:.1f}" == f"{x.sum() + 0:.1f}"


@given(seeds, orders, orders, st.sampled_from(["f16", "bf16", "f32", "i32"]))
def test_rearrangements_and_cast(gpu, random, m, n, dtype):
    x, rows = integers(random, (m, 2, n)), random.integers(-m, m, 5)
    remote = gpu.put(x).astype(dtype)
    same(remote.reshape(np.int64(-1), n), x.reshape(-1, n))
    same(remote.mT, x.transpose(0, 2, 1))
    for index in (rows, -1, slice(None, None, -2), []):
        same(remote[index], x[index])
    same(remote[gpu.put(rows % m)], x[rows])


@pytest.mark.parametrize("required", [False, True])
def test_a_numerical_failure_is_never_silent(gpu, required):
    def told():
        if required:
            return pytest.raises(sparsed.errors.NumericalFailureError)
        return pytest.warns(sparsed.NumericalWarning)

    results = []
    with told():
        results.append(gpu.cholesky([[[1, 0], [0, 1]], [[1, 2], [2, 1]]], require_success=required))
    a = scipy.sparse.csr_array(definite(np.random.default_rng(0), 1, 12)[0])
    with told() as caught:
        results.append(gpu.solve(a, np.ones(12), maxiter=1, require_success=required))
    if required:
        assert gpu.objects() == []
        return
    assert caught[0].filename == __file__
    assert not any(results)
    assert (results[0].failures, results[0].info.numpy().tolist()) == (1, [0, 2])
    assert (results[1].converged, results[1].status) == (False, "iteration_limit")
    assert "iteration_limit after 1 iterations" in repr(results[1])


def test_the_vendors_algorithm_needs_a_gpu(gpu):
    on_cpu = gpu.info().backend == 1
    with pytest.raises(sparsed.errors.NotOfferedError) if on_cpu else contextlib.nullcontext():
        same(gpu.spmv(scipy.sparse.eye(3), np.ones(3), algorithm="vendor"), np.ones(3))
