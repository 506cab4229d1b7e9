"""solve's choice of a preconditioner, multigrid's operands, and what the result says of them."""

import asyncio

import numpy as np
import pytest
import scipy.sparse
from systems import grid, line, rigid_body_modes, truss

import sparsed
from sparsed import errors

from .conftest import start

A = grid(40)
B = np.random.default_rng(1).normal(size=1600)
TRUSS, NODES = truss(60, 8)
LOAD = B[: NODES.size]


def check(a, x, b):
    assert np.linalg.norm(b - a @ x) <= 1e-8 * np.linalg.norm(b)


def test_the_result_has_the_levels_and_the_times(gpu):
    result = gpu.solve(A, B, preconditioner="amg")
    check(A, result.x.numpy(), B)
    assert (result.preconditioner, result.fallback) == ("amg", "")
    assert result.levels[0] == (1600, A.nnz)
    assert result.levels[-1].rows < 400
    assert result.complexity == pytest.approx(sum(each.entries for each in result.levels) / A.nnz)
    assert min(result.setup_seconds, result.solve_seconds) > 0
    assert repr(result).endswith(
        f"amg with {len(result.levels)} levels of complexity {result.complexity:.2f}>"
    )


@pytest.mark.parametrize("name", ["jacobi", "block_jacobi", "none", None])
def test_other_preconditioners_have_no_levels(gpu, name):
    result = gpu.solve(A, B, preconditioner=name)
    assert (result.preconditioner, result.levels, result.complexity) == (name or "none", (), 0)
    assert repr(result).endswith(f"preconditioner {name or 'none'}>")


def test_cg_takes_jacobi_for_a_small_system_and_multigrid_if_that_is_slow(gpu):
    assert gpu.solve(A, B).preconditioner == "jacobi"
    result = gpu.solve(line(6000), np.arange(6000.0), method="cg")
    assert (result.converged, result.preconditioner) == (True, "amg")
    assert result.fallback == "cg with jacobi had not converged after 5000 iterations"


def test_the_default_takes_multigrid_for_a_system_that_is_not_on_chip():
    a = grid(240)
    with start(backend="cpu") as cpu:
        result = cpu.solve(a, np.ones(240**2))
        assert (result.preconditioner, result.fallback) == ("amg", "")
        check(a, result.x.numpy(), np.ones(240**2))


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("dtype", [int, np.float32])
@pytest.mark.parametrize("name", ["coordinates", "near_nullspace"])
def test_rigid_body_modes_save_iterations(gpu, name, dtype, remote):
    given = (NODES if name == "coordinates" else rigid_body_modes(NODES)).astype(dtype)
    options = {name: gpu.put(given) if remote else given}
    result = gpu.solve(TRUSS, LOAD, preconditioner="amg", **options)
    check(TRUSS, result.x.numpy(), LOAD)
    assert result.iterations < gpu.solve(TRUSS, LOAD, preconditioner="amg").iterations / 2


@pytest.mark.parametrize("options", [{"near_nullspace": np.ones(1600)}, {"reuse": A}])
def test_f64_operands_of_multigrid_leave_a_solve_in_f32(gpu, options):
    result = gpu.solve(A.astype("f4"), B.astype("f4"), preconditioner="amg", **options)
    assert (result.converged, result.x.numpy().dtype) == (True, np.float32)


@pytest.mark.parametrize("remote", [False, True])
def test_reuse_takes_the_aggregates_of_another_matrix(gpu, remote):
    def coarse_rows(a, **options):
        result = gpu.solve(a, B, preconditioner="amg", **options)
        check(a, result.x.numpy(), B)
        return result.levels[1].rows

    new = grid(40, across=0.1)
    assert coarse_rows(new, reuse=gpu.put(A) if remote else A) == coarse_rows(A) != coarse_rows(new)


def test_a_constant_null_space_is_projected_out(gpu):
    neumann = A - scipy.sparse.diags(A @ np.ones(1600))
    x = gpu.solve(neumann, B - B.mean(), preconditioner="amg").x.numpy()
    check(neumann, x, B - B.mean())
    assert abs(x.mean()) < 1e-12
    with pytest.warns(sparsed.NumericalWarning, match="its mean is"):
        assert not gpu.solve(neumann, B + 1, preconditioner="amg")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coordinates": np.ones((400, 4))}, "2 or 3 columns"),
        ({"coordinates": np.ones((1600, 2))}, "1600 nodes"),
        ({"coordinates": np.full((800, 2), np.nan)}, "NaN or infinity"),
        ({"near_nullspace": np.ones((1600, 13))}, "1 to 12 columns"),
        ({"near_nullspace": B, "coordinates": np.ones((800, 2))}, "not both"),
        ({"near_nullspace": B, "preconditioner": "jacobi"}, "auto or amg"),
        ({"reuse": line(1600)}, "must have the pattern"),
    ],
)
def test_wrong_operands_of_multigrid_are_refused(gpu, options, message):
    with pytest.raises(errors.SparsedError, match=message):
        gpu.solve(A, B, **options)


def test_multigrid_by_name_refuses_a_matrix_that_does_not_coarsen(gpu):
    with pytest.raises(errors.InvalidRequestError, match="does not coarsen"):
        gpu.solve(scipy.sparse.eye(1600), B, preconditioner="amg")


def test_asyncio_and_a_cluster_take_the_same_options(gpu, cluster):
    def solve(client, a):
        return client.solve(a, LOAD, preconditioner="amg", coordinates=NODES, reuse=a)

    async def awaited():
        async with sparsed.aio.connect(gpu.address) as client:
            return (await solve(client, await client.put(TRUSS))).levels

    expected = solve(gpu, gpu.put(TRUSS)).levels
    assert expected != gpu.solve(TRUSS, LOAD, preconditioner="amg").levels
    assert asyncio.run(awaited()) == expected
    cluster.put(TRUSS, name="K")
    assert cluster.run(lambda member, k: solve(member, k).levels, "K") == expected
