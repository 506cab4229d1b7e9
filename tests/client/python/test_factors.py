"""A Cholesky factor is never taken for its matrix."""

import numpy as np
import pytest

ROOTS = np.random.default_rng(0).standard_normal((3, 4, 4))
A = ROOTS @ ROOTS.transpose(0, 2, 1) + np.eye(4)
B = np.arange(24.0).reshape(3, 4, 2)
X = np.linalg.solve(A, B)


def close(result, expected, tolerance=1e-11):
    assert result
    np.testing.assert_allclose(result.value.numpy(), expected, tolerance, tolerance)


@pytest.mark.parametrize("triangle", ["lower", "upper"])
@pytest.mark.parametrize("packed", [False, True])
def test_our_own_factor_implies_its_layout(gpu, triangle, packed):
    indices = (np.tril_indices if triangle == "lower" else np.triu_indices)(4)
    part = (slice(None), *indices) if packed else ...
    factor = gpu.cholesky(A[part], triangle=triangle, packed=packed).value
    close(gpu.cholesky_solve(factor, B), X)
    close(gpu.cholesky_solve(factor[1], B[1]), X[1])
    inverse = gpu.cholesky_inverse(factor, log_determinant=True)
    close(inverse, np.linalg.inv(A)[part])
    np.testing.assert_allclose(inverse.log_determinant, np.linalg.slogdet(A)[1])
    close(gpu.cholesky_solve(factor.numpy(), B, factored=True, triangle=triangle, packed=packed), X)
    with pytest.raises(ValueError, match="was made with"):
        gpu.cholesky_solve(factor, B, packed=not packed)


def test_a_factor_stays_one_when_it_is_rearranged_or_found_again(gpu):
    with gpu.batch():
        factor = gpu.cholesky(A).value
        transposed = gpu.cholesky_solve(factor.mT, B)
        gpu.cholesky(A).value.rename("in-batch")
    gpu.cholesky(A).value.rename("later")
    close(transposed, X)
    close(gpu.cholesky_solve(factor.astype("f32"), B), X, 1e-4)
    close(gpu.cholesky_solve(factor[[2]].reshape(4, 4), B[2]), X[2])
    for name in "in-batch", "later":
        close(gpu.cholesky_solve(gpu[name], B), X)
    gpu.put(A, "later")
    close(gpu.cholesky_solve(gpu["later"], B), X)


def test_what_is_computed_from_a_factor_is_a_matrix(gpu):
    factor = gpu.cholesky(A).value
    close(gpu.cholesky_solve(factor @ factor.mT, B), X)
    close(gpu.cholesky_solve(gpu.cholesky_inverse(factor).value, X), A @ X)
    root = gpu.cholesky([[4.0]]).value
    close(gpu.cholesky_solve(root, [1.0], factored=False), [0.5])


def test_prepared_functions_and_loops_know_their_factors(gpu):
    factor = gpu.prepare(lambda a: gpu.cholesky(a).value, A)(A)
    for first, other in (factor, A), (A, factor):
        solve = gpu.prepare(lambda a: gpu.cholesky_solve(a, B).value, first)
        np.testing.assert_allclose(solve(first), X)
        with pytest.raises(ValueError, match="pass factored="):
            solve(other)
    solve = gpu.prepare(lambda a: gpu.cholesky_solve(a, B, factored=True).value, factor)
    np.testing.assert_allclose(solve(factor.numpy()), X)
    with pytest.raises(ValueError, match="is read as"):
        solve(factor.mT)
    with gpu.repeat(1) as loop:
        carried, x = loop.carry(factor), loop.carry(B)
        loop.next(x, gpu.cholesky_solve(carried, x).value)
    np.testing.assert_allclose(x, X)
    close(gpu.cholesky_solve(carried, B), X)


def test_a_factor_stays_one_in_a_whole_slice_with_new_axes_and_in_a_join(gpu):
    matrix, b = np.array([[4.0, 1], [1, 3]]), np.ones(2)
    one = gpu.cholesky(matrix).value
    batch = one[None]
    for factors in one[:], one[...], batch, batch[..., :2, :2], np.concatenate([batch, batch]):
        sides = np.broadcast_to(b, factors.shape[:-1])
        found = gpu.cholesky_solve(factors, sides).value.numpy()
        np.testing.assert_allclose(found, np.broadcast_to(np.linalg.solve(matrix, b), sides.shape))
    assert one[::-1]._slot.factor is np.concatenate([one, one])._slot.factor is None
