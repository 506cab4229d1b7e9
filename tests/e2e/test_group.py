"""A group looks like one server: its sharded matrices give SciPy's results."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from conftest import NEEDS_GPU, wait_until
from ranks import Group, band, relative_residual
from systems import cube, grid, line, mesh, rigid_body_modes, truss, windy
from wire import Wire, fails

from sparsed import errors

LIMIT = 64 << 20
HOPELESS_UPLOAD = """header { contents { sparse { rows: 1000000 columns: 1000000
  format: SPARSE_FORMAT_COO
  row_indices { dtype: D_TYPE_I32 length: 100000000 }
  column_indices { dtype: D_TYPE_I32 length: 100000000 }
  values { dtype: D_TYPE_F64 length: 100000000 } } } }"""


def random(*shape):
    return np.random.default_rng(1).standard_normal(shape)


def scattered(rows, columns, entries, seed=0):
    """COO in no order, with duplicates, and with small integers so that any sum is exact."""
    rng = np.random.default_rng(seed)
    places = rng.integers(rows, size=entries), rng.integers(columns, size=entries)
    return scipy.sparse.coo_matrix(
        (rng.integers(1, 9, entries).astype(float), places), (rows, columns)
    )


def assert_same(got, wanted):
    wanted = scipy.sparse.csr_matrix(wanted, copy=True)
    wanted.sum_duplicates()
    assert got.shape == wanted.shape
    for array in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(got, array), getattr(wanted, array))


@pytest.fixture(scope="module", params=[2, 4] if NEEDS_GPU else [4])
def shared_group(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("group")
    regions = {0: ["--shared-socket", folder / "regions"]}
    with Group(folder, request.param, f"--memory-limit={LIMIT}", of_rank=regions) as group:
        yield group


@pytest.fixture
def group(shared_group):
    """Every rank must have all its memory back once the test's objects are gone."""
    yield shared_group
    if handles := [item["handle"] for item in shared_group.json("ls")]:
        shared_group.ctl("rm", *handles)
    wait_until(lambda: not any(shared_group.memory_used()[1:]))
    assert shared_group.json("info")["memory_used"] == 0


@pytest.fixture
def gpu(group):
    with group.connect() as client:
        yield client


def unsorted_csr(a):
    order = np.argsort(a.row, kind="stable")
    offsets = np.searchsorted(a.row[order], np.arange(a.shape[0] + 1))
    return scipy.sparse.csr_matrix((a.data[order], a.col[order], offsets), a.shape)


def one_long_row(a):
    return scipy.sparse.vstack([np.ones((1, a.shape[1])), 0 * a.tocsr()[1:] != 0], "csr", float)


FORMS = {
    "csr": lambda a: a.tocsr(),
    "unsorted csr": unsorted_csr,
    "csc": lambda a: a.tocsc(),
    "coo": lambda a: a,
    "bsr": lambda a: a.tobsr((3, 2)),
    "f32": lambda a: a.tocsr().astype(np.float32),
    "wide": lambda a: a.tocsr()[:30],
    "two columns": lambda a: a.tocsr()[:, :2],
    "one long row": one_long_row,
    "no entries": lambda a: scipy.sparse.csr_matrix(a.shape),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_matrix_of_any_form_comes_back_and_multiplies(gpu, group, form):
    a = FORMS[form](scattered(600, 600, 9000))
    A = gpu.put(a, shard=True)
    shards = A.info().shards
    assert len(shards) == len(group.processes)
    assert sum(shard.rows for shard in shards) == a.shape[0]
    assert sum(shard.entries for shard in shards) == A.info().entries
    assert_same(gpu.get(A), a)
    for columns in [(), (3,), (40,)]:
        x, y = (np.round(random(extent, *columns)).astype(a.dtype) for extent in a.shape[::-1])
        np.testing.assert_array_equal((A @ x).numpy(), a @ x)
        np.testing.assert_array_equal((A.T @ y).numpy(), a.T @ y)
        scaled = gpu.spmv(A, x, alpha=2, beta=-3, y=y)
        np.testing.assert_array_equal(scaled.numpy(), 2 * (a @ x) - 3 * y)


def test_shards_have_equal_entries_and_know_their_halos(gpu):
    a = scipy.sparse.block_diag([band(30_000, 12), line(90_000)], format="csr")
    shards = gpu.put(a, shard=True).info().shards
    entries = [shard.entries for shard in shards]
    assert max(entries) < 1.02 * min(entries)
    for shard in shards:
        end = shard.first_row + shard.rows
        columns = np.unique(a[shard.first_row : end].indices)
        assert shard.halo == ((columns < shard.first_row) | (columns >= end)).sum()


def test_a_matrix_that_no_rank_could_hold_is_sharded_unasked(gpu, group):
    size = len(group.processes)
    a = band(int(0.75 * size * LIMIT / 12 / 201), 100)
    A = gpu.put(a)
    assert A.info().sharded
    assert A.info().bytes > 0.74 * size * LIMIT
    b = random(a.shape[0])
    np.testing.assert_allclose((A @ b).numpy(), a @ b, atol=1e-12)
    solved = gpu.solve(A, b)
    assert relative_residual(a, solved.x, b) <= 1e-8
    assert_same(gpu.get(A), a)


@pytest.mark.parametrize("share", [0.24, 0.26])
def test_every_form_of_a_matrix_is_sharded_from_the_same_size(gpu, share):
    a = band(int(share * LIMIT / 12 / 201), 100)
    A = gpu.put(a)
    assert A.info().sharded == (share > 0.25)
    assert_same(gpu.get(A.with_values(2 * a.tocsc())), 2 * a)


def test_the_transposes_of_shards_give_way_to_an_upload_but_not_to_a_hopeless_one(gpu, group):
    a = band(int(0.15 * len(group.processes) * LIMIT / 12 / 201), 100)
    A = gpu.put(a)
    B = A.with_values(A)
    bare = group.memory_used()
    np.testing.assert_allclose((B.T @ np.ones(a.shape[0])).numpy(), a.sum(axis=0).A1, atol=1e-12)
    with fails("OUT_OF_MEMORY"):
        Wire(group.address)("BeginUpload", HOPELESS_UPLOAD)
    assert group.memory_used()[1] > 1.9 * bare[1]
    filling = gpu.put(np.ones((LIMIT - bare[0] - (1 << 20)) // 8))
    assert group.memory_used()[1:] == bare[1:]
    assert filling.info().location == A.info().location


def test_a_dry_run_knows_that_a_large_input_will_be_sharded(group):
    scipy.sparse.save_npz("a.npz", band(int(0.6 * LIMIT / 12 / 201), 100), compressed=False)
    job = "inputs: {A: a.npz}\nsteps: [{id: y, %s}]\noutputs: {y.npz: {step: y}}\n"
    Path("job.yaml").write_text(job % "spgemm: {a: {variable: A}, b: {variable: A}}")
    refused = group.json("run", "job.yaml", "--dry-run", status=1)
    assert "is sharded" in refused["runs"][0]["errors"][0]


def test_small_matrices_stay_whole(gpu):
    assert not gpu.put(grid(30)).info().sharded
    assert not gpu.put(line(5), shard=True).info().sharded


def test_new_values_in_every_way(gpu):
    a = scattered(500, 500, 8000)
    A = gpu.put(a, shard=True, keep_mapping=True)
    assert A.info().reordered
    listed = scipy.sparse.coo_matrix((a.data[::-1], (a.row, a.col)), a.shape)
    new = listed.tocsr()
    for B in (
        A.with_values(listed.data, "as_uploaded"),
        A.with_values(new.data, "stored"),
        A.with_values(new),
        A.with_values(gpu.put(new, shard=True)),
        A.with_values(gpu.put(new.data.astype(np.float32)), "stored"),
    ):
        assert B.info().sharded
        assert_same(gpu.get(B), new)
        np.testing.assert_array_equal((B @ np.arange(500.0)).numpy(), new @ np.arange(500.0))
    assert_same(gpu.get(A), a)
    for other in (new.T.tocsr(), gpu.put(new.T.tocsr(), shard=True), new + line(500)):
        with pytest.raises(errors.OperandMismatchError, match="another pattern"):
            A.with_values(other)


def with_identity_rows(a):
    fixed = np.arange(a.shape[0]) % 37 == 0
    return (scipy.sparse.diags(1.0 * ~fixed) @ a + scipy.sparse.diags(1.0 * fixed)).tocsr()


def saddle_point(a):
    ties = scipy.sparse.eye(a.shape[0], format="csr")[::9]
    return scipy.sparse.bmat([[a, ties.T], [ties, None]], format="csr")


SOLVES = {
    "auto": (grid(24), {}),
    "cg": (grid(24), {"method": "cg", "preconditioner": "none"}),
    "block jacobi": (grid(24), {"method": "cg", "preconditioner": "block_jacobi", "block_size": 6}),
    "minres": (grid(12) - 0.3 * scipy.sparse.eye(144), {"method": "minres"}),
    "gmres": (windy(16, 2), {"method": "gmres"}),
    "bicgstab": (windy(24, 2), {"method": "bicgstab"}),
    "unsymmetric multigrid": (windy(150, 2), {"preconditioner": "amg"}),
    "one-way ties": (scipy.sparse.tril(windy(40, 2), format="csr"), {"preconditioner": "amg"}),
    "negative definite": (-grid(40), {"preconditioner": "amg"}),
    "identity rows": (with_identity_rows(grid(40)), {"preconditioner": "amg"}),
    "saddle point": (saddle_point(grid(12)), {}),
    "a rank with nothing to coarsen": (
        scipy.sparse.block_diag([grid(200), scipy.sparse.eye(200_000)], format="csr"),
        {"preconditioner": "amg"},
    ),
}


@pytest.mark.parametrize("case", SOLVES)
def test_every_iterative_method_solves_and_the_bits_repeat(gpu, case):
    a, options = SOLVES[case]
    b = random(a.shape[0])
    A = gpu.put(a, shard=True)
    first = gpu.solve(A, b, **options)
    assert relative_residual(a, first.x, b) <= 1e-8
    if first.method == (whole := gpu.solve(gpu.put(a), b, **options)).method:
        assert first.iterations <= 1.5 * whole.iterations + 2
    # Another upload, in another form, has nothing cached.
    again = gpu.solve(gpu.put(a.tocoo(), shard=True), b, **options)
    np.testing.assert_array_equal(again.x.numpy(), first.x.numpy())


def test_many_columns_a_guess_a_history_and_f32(gpu):
    a = grid(16)
    A = gpu.put(a.astype(np.float32), shard=True)
    b = random(256, 11)
    solved = gpu.solve(A, b, history=True)
    assert relative_residual(a, solved.x, b) <= 2e-8
    np.testing.assert_allclose(solved.history.numpy()[0], np.linalg.norm(b, axis=0))
    assert gpu.solve(A, b, x0=solved.x).iterations == 0
    narrow = gpu.solve(A, b[:, 0].astype(np.float32))
    assert narrow.x.dtype == np.float32
    assert relative_residual(a, narrow.x, b[:, 0]) <= 2e-5


def test_a_constant_null_space_is_seen_across_shards(gpu):
    a = grid(30)
    a = (a - scipy.sparse.diags(a @ np.ones(900))).tocsr()
    b = random(900)
    b -= b.mean()
    solved = gpu.solve(gpu.put(a, shard=True), b)
    assert relative_residual(a, solved.x, b) <= 1e-8
    assert abs(solved.x.numpy().mean()) < 1e-10


@pytest.mark.parametrize("make", [lambda: cube(40), lambda: mesh(32)], ids=["poisson3d", "mesh"])
def test_multigrid_takes_as_many_iterations_as_on_one_rank(gpu, make):
    a = make()
    b = random(a.shape[0])
    whole = gpu.solve(gpu.put(a), b, preconditioner="amg")
    solved = gpu.solve(gpu.put(a, shard=True), b, preconditioner="amg")
    assert relative_residual(a, solved.x, b) <= 1e-8
    assert solved.iterations <= whole.iterations + 2
    assert solved.levels[0] == whole.levels[0]
    assert solved.levels[1].rows == pytest.approx(whole.levels[1].rows, rel=0.02)


def test_multigrid_takes_rigid_body_modes_and_reuses_a_hierarchy(gpu):
    a, nodes = truss(60, 20)
    b = random(a.shape[0])
    A = gpu.put(a, shard=True)
    whole = gpu.solve(gpu.put(a), b, preconditioner="amg", coordinates=1.0 * nodes)
    doubled = A.with_values(2 * a)
    for matrix, scale, options in (
        (A, 1, {"coordinates": 1.0 * nodes}),
        (A, 1, {"near_nullspace": rigid_body_modes(nodes)}),
        (doubled, 2, {"coordinates": 1.0 * nodes, "reuse": A}),
    ):
        solved = gpu.solve(matrix, b, preconditioner="amg", **options)
        assert relative_residual(scale * a, solved.x, b) <= 1e-8
        assert solved.iterations <= whole.iterations + 3


def test_an_asymmetry_between_two_shards_is_found_and_named(gpu):
    a = grid(20).tolil()
    a[3, 390] = 0.5
    with pytest.raises(
        errors.NotSymmetricError, match=r"\(3, 390\) is 0.5 but entry \(390, 3\) is 0"
    ):
        gpu.solve(gpu.put(a.tocsr(), shard=True), random(400), method="cg")


def test_what_cannot_take_a_sharded_matrix_says_so_by_name(gpu):
    A = gpu.put(grid(20), "A", shard=True)
    for name, attempt in {
        "spgemm": lambda: A @ A,
        "diagonal": A.diagonal,
        "to_dense": A.toarray,
        "direct": lambda: gpu.solve(A, random(400), method="direct"),
        "approximate_inverse": lambda: gpu.solve(A, random(400), preconditioner=grid(20)),
    }.items():
        with pytest.raises(errors.OperandMismatchError, match="sharded") as raised:
            attempt()
        assert name in str(raised.value)
    with pytest.raises(errors.InvalidRequestError, match="only a sparse matrix"):
        gpu.put(np.ones(100), shard=True)


def test_a_bad_index_is_named_by_its_place_in_the_upload(group):
    a = grid(20)
    a.indices[-7] = 400
    with fails("INVALID_REQUEST", f"column_indices[{a.nnz - 7}] is 400"):
        Wire(group.address).put("", a, shard=True)


def test_sparsectl_shows_each_shard(group):
    group.ctl("gen", "poisson2d", "--size=40", "-o", "a.mtx")
    group.ctl("put", "a.mtx", "--shard")
    assert len(group.json("stat", "@a")["shards"]) == len(group.processes)
    assert "rank 1" in group.ctl("stat", "@a").stdout
    assert "a halo of " in group.ctl("stat", "@a").stdout
    assert "sharded" in group.ctl("ls").stdout
