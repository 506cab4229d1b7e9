"""Parts, reductions, assembly and top-k of the real matrices, against SciPy."""

import numpy as np
import pytest
import scipy.sparse
from conftest import MATRICES, needs_data, read_matrix

from .drawn import equal, identical, pruned


@needs_data
@pytest.mark.parametrize("path", MATRICES, ids=lambda path: path.name)
def test_each_operation_agrees_with_scipy(gpu, path):
    a, random = read_matrix(path).sorted_indices(), np.random.default_rng(0)
    remote, (m, n) = gpu.put(a), a.shape
    rows, columns = random.integers(0, m, m // 2), random.permutation(n)[: n // 2]
    identical(remote[rows][:, columns], a[rows][:, columns])
    identical(remote[::-3, (mask := random.random(n) < 0.5)], a[::-3][:, mask])

    for axis in 0, 1:
        equal(remote.max(axis), a.max(axis).toarray().ravel())
        equal(remote.min(axis), a.min(axis).toarray().ravel())
        bound = a.getnnz(axis) * np.finfo("f8").eps * abs(a).sum(axis).A1
        assert np.all(abs(remote.sum(axis).numpy() - a.sum(axis).A1) <= bound)

    scale = random.random((m, 1))
    identical(remote.multiply(scale), a.multiply(scale))
    identical(remote.multiply(remote[::-1]), a.multiply(a[::-1]))
    entries, order = a.tocoo(), random.permutation(a.nnz)
    identical(gpu.coo(entries.data[order], entries.row[order], entries.col[order], a.shape), a)
    equal(gpu.scatter(1, entries.col, n), np.bincount(entries.col, minlength=n))
    saddle = [[None, remote.T], [remote, gpu.eye(m)]]
    identical(gpu.bmat(saddle), scipy.sparse.bmat([[None, a.T], [a, scipy.sparse.eye(m)]]))
    u, v = (random.integers(-4, 5, (extent, 6)).astype("f4") for extent in a.shape)
    equal(gpu.sddmm(remote, u, v).values(), (u[entries.row] * v[entries.col]).sum(1))

    identical(gpu.select(remote, top_k=3), pruned(a, 3))
    some = remote[:3000]
    whole = (some @ remote.T).scipy()
    limit = float(np.median(abs(whole.data)))
    identical(gpu.spgemm(some, remote.T, top_k=10), pruned(whole, 10))
    identical(gpu.spgemm(some, remote.T, larger_than=limit), pruned(whole, None, limit))
