"""SciPy's own solvers on real matrices that are on the server."""

import numpy as np
import scipy.sparse.linalg as linalg
from conftest import DATA, needs_data, read_matrix

pytestmark = needs_data


def real(name):
    return read_matrix(DATA / f"matrices/{name}.mtx.xz")


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_gmres(gpu):
    a = real("cryg2500")
    b = a @ np.ones(a.shape[0])
    options = {"M": linalg.LinearOperator(a.shape, linalg.spilu(a.tocsc()).solve), "atol": 0}
    (found, status), (expected, _) = (linalg.gmres(m, b, **options) for m in (gpu.put(a), a))
    assert status == 0
    assert distance(a @ found, b) <= 1e-5
    assert distance(found, expected) < 1e-5


def test_eigsh(gpu):
    a = real("bcsstk16")
    start = np.ones(a.shape[0])
    (found, vectors), (expected, _) = (linalg.eigsh(m, 4, v0=start) for m in (gpu.put(a), a))
    assert distance(found, expected) < 1e-12
    assert distance(a @ vectors, vectors * found) < 1e-10


def test_lsqr(gpu):
    a = real("Franz6_aug")
    b = np.random.default_rng(0).standard_normal(a.shape[0])
    found, expected = (linalg.lsqr(m, b, atol=1e-12, btol=1e-12) for m in (gpu.put(a), a))
    assert found[1] == expected[1]
    assert distance(found[0], expected[0]) < 1e-9


def test_operators_compose_and_leave_nothing_behind(gpu):
    a = real("1138_bus")
    remote, x = gpu.put(a), np.random.default_rng(0).standard_normal((a.shape[0], 3))
    composed = 2 * remote.operator().T @ linalg.aslinearoperator(remote)
    assert distance(composed @ x, 2 * a.T @ (a @ x)) < 1e-13
    assert len(gpu.objects()) == 1


def test_solve_agrees_with_a_direct_solver(gpu):
    a = real("bcsstk16")
    b = a @ np.ones(a.shape[0])
    result = gpu.solve(gpu.put(a), b, rtol=1e-12)
    assert distance(result.x.numpy(), linalg.spsolve(a, b)) < 1e-7
