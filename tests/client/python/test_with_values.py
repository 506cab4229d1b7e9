"""New values land on the entries that they were meant for, or are refused."""

import numpy as np
import pytest
import scipy.sparse

import sparsed

from .conftest import same

A = scipy.sparse.csr_array([[4.0, 1, 0], [2, 5, 3], [0, 7, 6]])


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_takes_a_matrix_and_checks_its_pattern(gpu, layout):
    remote, new = gpu.put(A).T, (2 * A.T).asformat(layout)
    for given in new, gpu.put(new), gpu.put(2 * A).T:
        same(remote.with_values(given), new)
    with pytest.raises(sparsed.errors.OperandMismatchError, match="another pattern"):
        remote.with_values(new[:, ::-1] if layout != "coo" else scipy.sparse.eye(3))


def test_blocks_take_a_matrix_in_any_format(gpu):
    w = scipy.sparse.csr_array(np.kron([[1, 0], [2, 3]], np.ones((8, 8))))
    remote = gpu.put(w, block_size=8, dtype="f16")
    for given in 2 * w, (2 * w).tobsr((8, 8)), remote * 2:
        same(changed := remote.with_values(given), 2 * w)
        assert changed.dtype == "f2"


@pytest.mark.parametrize("derive", [lambda a: a.T, lambda a: a @ a, lambda a: 2 * (a + a.T)])
def test_local_values_of_a_computed_matrix_need_their_order(gpu, derive):
    remote, expected = gpu.put(A), scipy.sparse.csr_array(derive(A).toarray())
    for made in derive(remote), gpu.find(derive(remote).rename("made").name):
        with pytest.raises(ValueError, match="no upload gave"):
            made.with_values(expected.data)
        same(made.with_values(-expected.data, "stored"), -expected)
        same(made.with_values(-made.values()), -expected)
    with pytest.raises(ValueError, match="no upload gave"), gpu.batch():
        derive(remote).with_values(expected.data)
    with pytest.raises(ValueError, match="no upload gave"):
        gpu.prepare(made.with_values, expected.data)
    with pytest.raises(ValueError, match="no upload gave"):
        made.with_values(expected.data, "as_uploaded")


def test_the_uploads_order_outlives_scaling_casts_and_a_transposed_view(gpu):
    remote = gpu.put(A)
    with gpu.batch():
        changed = (2 * remote).astype("f32").with_values(A.data / 3)
    same(changed, scipy.sparse.csr_array(A.toarray() / 3))
    same(remote.T.with_values(A.T.data, "as_uploaded"), A.T)
