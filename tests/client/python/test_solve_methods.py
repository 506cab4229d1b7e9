"""solve on any square system, held against SciPy."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from conftest import DATA, ROOT, needs_data, read_matrix
from systems import RTOL, grid, line, windy

import sparsed

pytestmark = pytest.mark.filterwarnings("ignore::sparsed.NumericalWarning")
# spsolve solves these. copter2 takes a minute, and test_solve.py has the definite ones.
SOLVABLE = ["bayer10", "bips98_606", "cryg2500"]
SINGULAR = ["ca-CondMat", "mbeacxc", "p2p-Gnutella08", "rajat01", "zenios"]


def residual(a, x, b):
    """In extended precision, where rounding cannot flatter a huge x."""
    a, x, b = (each.astype(np.longdouble) for each in (a, x, b))
    return float(np.sqrt(((b - a @ x) ** 2).sum() / (b**2).sum()))


def solved(gpu, a, b, **options):
    result = gpu.solve(a, b, require_success=True, **options)
    assert residual(a, result.x.numpy(), b) <= 1e-8
    return result


def load(a):
    return np.random.default_rng(1).normal(size=a.shape[0])


@needs_data
@pytest.mark.parametrize("name", SOLVABLE)
def test_real_matrices_need_no_options(gpu, name):
    a = read_matrix(DATA / f"matrices/{name}.mtx.xz")
    result = solved(gpu, a, a @ np.ones(a.shape[0]))
    np.testing.assert_allclose(result.x.numpy(), 1, atol=1e-3)


@needs_data
@pytest.mark.parametrize("name", SINGULAR)
def test_real_matrices_that_are_singular_say_so(gpu, name):
    a = read_matrix(DATA / f"matrices/{name}.mtx.xz").astype(float)
    with pytest.warns(sparsed.NumericalWarning, match="is singular"):
        result = gpu.solve(a, load(a))
    assert result.status == "singular"
    assert residual(a, result.x.numpy(), load(a)) <= 1


def finite_elements(name, refinements):
    skfem = pytest.importorskip("skfem")
    from skfem.models.general import divergence
    from skfem.models.poisson import laplace, mass, unit_load, vector_laplace

    mesh = skfem.MeshTri().refined(refinements)
    basis = skfem.Basis(mesh, skfem.ElementTriP1())
    stiffness = laplace.assemble(basis)
    if name == "stokes":
        flow = basis.with_element(skfem.ElementVector(skfem.ElementTriP2()))
        b = divergence.assemble(flow, basis)
        a = scipy.sparse.bmat([[vector_laplace.assemble(flow), b.T], [b, None]], "csr")
        force = skfem.LinearForm(lambda v, w: w.x[0] * v[1]).assemble(flow)
        fixed = np.append(flow.get_dofs().all(), flow.N)
        return skfem.enforce(a, np.append(force, basis.zeros()), D=fixed)
    wind = skfem.BilinearForm(lambda u, v, w: v * (w.x[1] * u.grad[0] - w.x[0] * u.grad[1]))
    a = {
        "laplacian": stiffness,
        "negative": -stiffness,
        "advection": 0.01 * stiffness + wind.assemble(basis),
        "shifted": stiffness - 300 * mass.assemble(basis),
    }[name]
    return skfem.enforce(a, unit_load.assemble(basis), x=basis.doflocs[0], D=basis.get_dofs())


@pytest.mark.parametrize(
    ("name", "refinements", "method"),
    [
        ("laplacian", 5, "cg"),
        ("negative", 5, "cg"),
        ("advection", 4, "direct"),
        ("advection", 7, "bicgstab"),
        ("stokes", 4, "direct"),
        ("stokes", 6, "minres"),
        ("shifted", 6, "direct"),
    ],
)
def test_finite_elements_with_identity_rows_need_no_options(gpu, name, refinements, method):
    assert solved(gpu, *finite_elements(name, refinements)).method == method


def test_multigrid_keeps_stokes_from_taking_more_iterations_on_a_finer_mesh(gpu):
    coarse, fine = (solved(gpu, *finite_elements("stokes", k), method="minres") for k in (4, 6))
    assert fine.iterations < 1.6 * coarse.iterations


def test_a_schur_complement_that_is_symmetric_to_rounding_takes_cg(gpu):
    a = grid(30)
    a.data *= 1 + 1e-11 * np.random.default_rng(1).normal(size=a.nnz)
    assert solved(gpu, a, load(a)).method == "cg"


def scipy_iterations(method, a, b, m):
    """To the same true residual. GMRES has M on its right, as ours has."""
    steps = []
    options = {RTOL: 1e-8, "atol": 0, "callback": steps.append}
    if method == "gmres":
        scipy.sparse.linalg.gmres(a @ m, b, restart=30, callback_type="pr_norm", **options)
    elif method == "bicgstab":
        scipy.sparse.linalg.bicgstab(a, b, M=m, **options)
    else:
        note = lambda x: steps.append(residual(a, x, b))  # noqa: E731
        scipy.sparse.linalg.minres(a, b, M=m, callback=note, **{RTOL: 1e-14})
        return 1 + np.flatnonzero(np.array(steps) <= 1e-8)[0]
    return len(steps)


@pytest.mark.parametrize("preconditioner", ["none", "jacobi", "own"])
@pytest.mark.parametrize("method", ["bicgstab", "gmres", "minres"])
def test_each_method_takes_at_most_15_percent_more_iterations_than_scipy(
    gpu, method, preconditioner
):
    a = grid(40) - 0.05 * scipy.sparse.eye(1600) if method == "minres" else windy(40, 0.5)
    scales = scipy.sparse.diags(np.random.default_rng(2).uniform(1, 2, 1600))
    a = (scales @ a @ scales).tocsr()
    jacobi = scipy.sparse.diags(1 / a.diagonal(), format="csr")
    m = {
        "none": scipy.sparse.eye(1600, format="csr"),
        "jacobi": jacobi,
        "own": (2.2 * jacobi - jacobi @ a @ jacobi).tocsr(),
    }[preconditioner]
    given = m if preconditioner == "own" else preconditioner
    ours = solved(gpu, a, load(a), method=method, preconditioner=given).iterations
    theirs = scipy_iterations(method, a, load(a), m)
    print(f"{method}, {preconditioner}: {ours} iterations, SciPy {theirs}")
    assert ours <= 1.15 * theirs


def random_system(random):
    """A, b, and what is known of them."""
    n = int(random.choice([1, 2, 3, 7, 30, 90]))
    kind = random.choice(["well", "badly", "scaled", "singular", "not finite"])
    left, right = (np.linalg.qr(random.normal(size=(n, n)))[0] for _ in range(2))
    values = np.logspace(0, -random.uniform(6, 18) if kind == "badly" else -1, n)
    shape = random.choice(["definite", "indefinite", "unsymmetric"])
    if shape != "definite":
        values *= random.choice([-1, 1], n)
    a = left * values @ (right if shape == "unsymmetric" else left).T
    if kind == "scaled":
        rows, columns = 10 ** random.uniform(-6, 6, (2, n))
        a = rows[:, None] * a * (columns if shape == "unsymmetric" else rows)
    if kind == "singular":
        factor = random.integers(-3, 4, (n, n - 1))
        a = factor @ (random.integers(-3, 4, (n - 1, n)) if shape == "unsymmetric" else factor.T)
    b = a @ random.normal(size=n) if kind == "scaled" else random.normal(size=n)
    if kind == "not finite":
        (a[-1] if random.random() < 0.5 else b)[random.integers(n)] = random.choice(
            [np.nan, np.inf]
        )
    return scipy.sparse.csr_matrix(a.astype(float)), b, kind


@pytest.mark.parametrize("method", ["auto", "cg", "minres", "gmres", "bicgstab", "direct"])
def test_no_success_is_false_and_no_failure_is_worse_than_nothing(gpu, method):
    random = np.random.default_rng(5)
    for trial in range(int(os.environ.get("SPARSED_TEST_TRIALS", 150))):
        a, b, kind = random_system(random)
        preconditioner = random.choice(["auto", "auto", "none", "jacobi", "block_jacobi"])
        if method == "direct":
            preconditioner = "auto"
        rtol = random.choice([None, 1e-8])
        try:
            result = gpu.solve(a, b, method=method, preconditioner=preconditioner, rtol=rtol)
        except sparsed.errors.InvalidRequestError as refusal:
            assert method in ("cg", "minres"), trial
            assert "Use the method" in str(refusal)  # noqa: PT017
            continue
        about = trial, kind, preconditioner, result, result.fallback
        if kind == "not finite":
            assert result.status == "not_finite", about
            continue
        x = result.x.numpy()
        found = residual(a, x, b)
        rounding = 1e-15 * np.linalg.norm(abs(a) @ abs(x)) / np.linalg.norm(b)
        if result.converged:
            assert kind != "singular", about
            assert found <= 1e-8 + rounding, about
            assert found <= (1e-7 if rtol else 1e-4 if result.method == "cg" else 2e-6), about
        elif result.method != "cg":
            assert found <= 1 + 1e-9 or kind == "scaled", about
        if method in ("auto", "direct") and preconditioner == "auto":
            assert result.converged or kind in ("badly", "singular"), about
            assert result.status == "singular" or kind != "singular", about


@pytest.mark.parametrize("rows", [1500, 3000, 9000])
def test_a_long_rod_in_f32_settles_though_a_factor_is_tried(gpu, rows):
    b = np.random.default_rng(0).random(rows).astype("f4")
    result = gpu.solve(line(rows).astype("f4"), b)
    assert result.converged == gpu.solve(line(rows).astype("f4"), b, method="cg").converged
    exact = scipy.sparse.linalg.spsolve(line(rows).tocsc(), b.astype(float))
    assert not result or abs(result.x.numpy() - exact).max() < 1e-4 * exact.max()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("side", [20, 110])
def test_convection_without_an_outlet_is_singular_and_x_does_not_drift(gpu, side, dtype):
    a = windy(side, 2)
    a = (a - scipy.sparse.diags(a @ np.ones(side**2))).astype(dtype)
    b = (load(a) + 0.1).astype(dtype)
    result = gpu.solve(a, b)
    assert result.status == "singular"
    assert residual(a, result.x.numpy(), b) < 0.3
    assert abs(result.x.numpy()).max() < 1e5


def test_pagerank_is_easy_enough_for_jacobi_with_or_without_a_limit(gpu):
    random = np.random.default_rng(0)
    links = (random.zipf(1.5, 60_000) % 12_000, np.arange(60_000) // 5)
    walk = scipy.sparse.csr_matrix((np.full(60_000, 0.2), links), (12_000, 12_000))
    for limit in (None, 500):
        result = solved(gpu, scipy.sparse.eye(12_000) - 0.85 * walk, np.ones(12_000), maxiter=limit)
        assert (result.method, result.preconditioner, result.fallback) == ("bicgstab", "jacobi", "")


def test_every_spelling_of_a_choice_works(gpu):
    for method, name in (
        ("GMRES", "block-jacobi"),
        ("SOLVE_METHOD_GMRES", "PRECONDITIONER_BLOCK_JACOBI"),
    ):
        result = solved(gpu, line(9), np.ones(9), method=method, restart=9, preconditioner=name)
        assert (result.method, result.preconditioner) == ("gmres", "block_jacobi")
    with pytest.raises(ValueError, match="method is one of auto, cg, minres"):
        gpu.solve(line(9), np.ones(9), method="lu")


@pytest.mark.parametrize("method", ["gmres", "bicgstab", "direct"])
def test_f32_and_mixed_types_and_many_columns(gpu, method):
    a = windy(20, 2).astype("f4")
    b = np.random.default_rng(1).normal(size=(400, 11))
    for dtype, bound in ((np.float32, 1e-5), (np.float64, 1e-8)):
        x = gpu.solve(a, b.astype(dtype), method=method, require_success=True).x.numpy()
        assert x.dtype == dtype
        assert residual(a, x, b.astype(dtype)) <= bound


def test_the_pose_graph_example_converges_to_the_noise_of_its_measurements(gpu):
    words = [sys.executable, ROOT / "examples/pose_graph.py", "2000", gpu.address]
    path = os.pathsep.join([str(ROOT / "client/python"), os.environ.get("PYTHONPATH", "")])
    output = subprocess.check_output(words, text=True, env=os.environ | {"PYTHONPATH": path})
    before, after = (float(text.split()[3]) for text in output.splitlines()[-2:])
    assert after < 1 < before
