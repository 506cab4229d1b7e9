"""Each method of the client promotes mixed operands, and rounds none."""

import asyncio
import itertools

import numpy as np
import pytest
import scipy.sparse

import sparsed

from .conftest import laplacian

A = laplacian(8)
A32 = A.astype("f4")
# f32 would round these.
X = 1 + np.arange(8) * 2.0**-40


def exactly(remote, expected):
    assert remote.dtype == expected.dtype
    if scipy.sparse.issparse(expected):
        remote, expected = remote.scipy().toarray(), expected.toarray()
    np.testing.assert_array_equal(np.asarray(remote), expected)


def operations_in(request):
    return [step.WhichOneof("operation") for step in request.steps]


@pytest.mark.parametrize("dtype", ["?", "i4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("a", [A, A32], ids=["f64", "f32"])
def test_a_sparse_product_has_the_promoted_type(gpu, a, dtype):
    x, dense = (X * np.arange(8)).astype(dtype), a.toarray()
    for left, right in (gpu.put(a), x), (gpu.put(a), gpu.put(x)), (a, gpu.put(x)):
        exactly(gpu.spmv(left, right), dense @ x)
        exactly(right @ left, x @ dense)
        exactly(gpu.spmv(left, right, X, beta=2), dense @ x + 2 * X)
    exactly(gpu.put(a) @ gpu.put(x), dense @ x)
    exactly(gpu.put(a).T @ x, dense.T @ x)


def test_an_f32_matrix_takes_f64_vectors_without_a_copy(gpu, calls):
    a, x = gpu.put(A32), gpu.put(X)
    calls.clear()
    product, result = a @ x, gpu.solve(a, x, rtol=1e-14)
    assert [operations_in(request) for _, request in calls] == [["spmv"], ["solve"]]
    exactly(product, A @ X)
    np.testing.assert_allclose(A @ result.x.numpy(), X, rtol=1e-13)


def test_a_narrow_right_hand_side_does_not_round_the_matrix(gpu):
    a = A + 1e-9 * scipy.sparse.eye(8)
    for b in np.ones(8, "f4"), np.ones(8, int):
        x = gpu.solve(a, gpu.put(b), rtol=1e-14).x.numpy()
        np.testing.assert_allclose(a @ x, 1, rtol=1e-13)
        x = gpu.cholesky_solve(a.toarray(), gpu.put(b)).value.numpy()
        np.testing.assert_allclose(a @ x, 1, rtol=1e-13)


def test_matrices_promote_with_each_other_and_with_strong_scalars(gpu):
    b = scipy.sparse.csr_array(np.diag(X))
    for left, right in itertools.product([gpu.put(A32)], [b, gpu.put(b)]):
        exactly(left @ right, A @ b)
        exactly(right @ left.T, b @ A)
        exactly(left - right, A - b)
        exactly(gpu.spgemm(right, right, mask=left), scipy.sparse.csr_array(np.diag(X * X)))
    exactly(left + scipy.sparse.eye(8, dtype="i1"), A32 + scipy.sparse.eye(8, dtype="f4"))
    exactly(left * 2.0, A32 + A32)
    for factor in X[1], gpu.put(X[1]):
        exactly(left * factor, A * X[1])
    exactly(gpu.add(left, left, alpha=X[1], beta=0), A * X[1])
    left *= X[1]
    exactly(left, A32)


def test_dense_methods_promote(gpu):
    ones = gpu.put(np.ones(8, "f4"))
    exactly(gpu.dot(ones, X), X.sum())
    exactly(gpu.axpby(X[1], ones, 2, np.arange(8)), X[1] + 2 * np.arange(8))
    exactly(gpu.axpby(2, ones, 0.5, ones > 0), np.full(8, 2.5, "f4"))
    exactly(gpu.matmul(ones.reshape(8, 1), [[1]], X[:, None]), 1 + X[:, None])
    exactly(gpu.put([3, 4]).norm(), np.float64(5))


def test_block_sparse_layers_take_their_weights_type(gpu):
    w = gpu.put(np.eye(8), block_size=8, dtype="f16")
    for x in X, gpu.put(X), gpu.put([1] * 8):
        exactly(gpu.bsmm(w, x, x), np.full(8, 2, "f2"))
        assert gpu.sddmm(w, x, x).dtype == "f2"
    assert (w * X[1]).dtype == w.with_values(np.ones(64), "stored").dtype == "f2"


def test_an_addend_with_a_zero_beta_is_not_read(gpu):
    exactly(gpu.spmv(A, X, np.full(8, np.nan), beta=0), A @ X)
    exactly(gpu.matmul([[2.0]], [[3.0]], [[np.nan]], beta=0), np.array([[6.0]]))


def test_a_prepared_function_widens_its_arguments_and_rounds_none(gpu):
    a = gpu.put(A32)
    wide, narrow = (gpu.prepare(lambda x: a @ x + 1, X.astype(dtype)) for dtype in ("f8", "f4"))
    exactly(wide(X), A @ X + 1)
    for ones in np.ones(8, "f4"), gpu.put(np.ones(8, "f4")), gpu.put([1] * 8):
        exactly(wide(ones), A @ np.ones(8) + 1)
    exactly(narrow([1] * 8), A32 @ np.ones(8, "f4") + np.ones(8, "f4"))
    for argument in X, gpu.put(X), [2**24 + 1] * 8:
        with pytest.raises(TypeError, match="argument 0 is .64, which f32 would round"):
            narrow(argument)


def test_a_loop_widens_its_next_values_and_rounds_none(gpu, calls):
    counts = gpu.put(np.arange(8))
    calls.clear()
    with gpu.repeat(9) as loop:
        x, total, last = loop.carry(X), loop.carry(0), loop.carry(0.0)
        loop.next(x, x + counts)
        loop.next(total, total + (x > 0).sum())
        loop.next(last, total)
        loop.until(total >= 16, at_least=1)
        narrow = loop.carry(np.zeros(8, "f4"))
        with pytest.raises(TypeError, match="is f64, which f32 would round"):
            loop.next(narrow, narrow + X)
    assert operations_in(calls[0][1]) == ["cast", "repeat"]
    exactly(x, X + 3 * np.arange(8))
    exactly(total, np.int64(24))
    exactly(last, np.float64(16))


def test_the_asyncio_client_promotes_in_one_request(gpu, calls):
    async def main():
        async with sparsed.aio.connect(gpu.address) as client:
            a, counts = await client.put(A32), await client.put(np.arange(8))
            calls.clear()
            found = await client.get(((a * X[1]) @ counts**2)[counts > 2].sum(keepdims=True))
            assert [method for method, _ in calls].count("Execute") == 1
            double = await client.prepare(lambda x: 2 * x, X, fetch=True)
            return found, await double(counts)

    found, doubled = asyncio.run(main())
    exactly(found, (A * X[1] @ np.arange(8) ** 2)[3:].sum(keepdims=True))
    exactly(doubled, 2.0 * np.arange(8))
