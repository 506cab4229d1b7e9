"""Sparse products through sparsectl and the examples, held against SciPy."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from conftest import DATA, MATRICES, NEEDS_GPU, Server, needs_data, read_matrix, run, sparsectl


def ones_on(matrix):
    pattern = matrix.copy()
    pattern.data = np.ones(matrix.nnz)
    return pattern


def assert_same_pattern(ours, theirs):
    assert ours.shape == theirs.shape
    np.testing.assert_array_equal(ours.indptr, theirs.indptr)
    np.testing.assert_array_equal(ours.indices, theirs.indices)


def assert_is_product(c, a, b):
    """SciPy drops the entries that cancel, so the pattern comes from a product of ones."""
    terms = (ones_on(a) @ ones_on(b)).sorted_indices()
    assert_same_pattern(c, terms)
    kind = np.finfo(c.dtype)
    # A product that underflows is off by the least subnormal number, not by a share of itself.
    size = kind.eps * (abs(a) @ abs(b)) + float(kind.smallest_subnormal) * ones_on(terms)
    places = terms.nonzero()
    exact, bound = (
        np.asarray(matrix[places]).ravel() for matrix in (a @ b, terms.multiply(size).tocsr())
    )
    overflows = abs(exact) > kind.max
    assert np.all(np.isinf(c.data[overflows]))
    assert np.all(abs(c.data - exact)[~overflows] <= bound[~overflows])


@pytest.fixture(scope="module")
def cpu_server():
    with Server(backend="cpu") as server:
        yield server


@needs_data
@pytest.mark.parametrize("path", MATRICES, ids=lambda path: path.name)
def test_products_of_real_matrices_agree_with_scipy(server, path):
    a = read_matrix(path)
    server.ctl("put", path, "--name", "A")
    server.ctl("spgemm", "@A", "@A", "--transpose-b", "-o", "c.npz")
    assert_is_product(scipy.sparse.load_npz("c.npz"), a, a.T.tocsr())
    if a.shape[0] == a.shape[1]:
        server.ctl("spgemm", "@A", "@A", "-o", "c.npz")
        assert_is_product(scipy.sparse.load_npz("c.npz"), a, a)


@needs_data
@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("path", MATRICES, ids=lambda path: path.name)
def test_the_gpu_has_the_bits_of_the_cpu_and_the_pattern_of_cusparse(
    server, cpu_server, path, dtype
):
    if not NEEDS_GPU and server.json("info")["backend"] != "cuda":
        pytest.skip("there is no GPU")

    def product(on, *flags):
        on.ctl("spgemm", "@A", "@A", *flags, "-o", "c.npz")
        return scipy.sparse.load_npz("c.npz")

    for on in (server, cpu_server):
        on.ctl("put", path, "--name", "A", "--dtype", dtype)
    a = read_matrix(path).astype({"f32": np.float32, "f64": np.float64}[dtype]).astype(np.float64)
    square = [(a, [])] if a.shape[0] == a.shape[1] else []
    for b, flags in [(a.T.tocsr(), ["--transpose-b"]), *square]:
        ours, on_cpu = product(server, *flags), product(cpu_server, *flags)
        assert_same_pattern(ours, on_cpu)
        assert ours.data.tobytes() == on_cpu.data.tobytes()
        assert_is_product(ours, a, b)
        assert_is_product(product(server, *flags, "--algorithm=vendor"), a, b)


def test_spgemm_on_files_takes_transposes_a_mask_and_dense_data():
    random = np.random.default_rng(2)
    a, b, mask = (
        random.integers(-2, 3, shape) * (random.random(shape) < 0.4) * 1.0
        for shape in ((7, 5), (7, 6), (5, 6))
    )
    scipy.io.mmwrite("a.mtx", scipy.sparse.coo_matrix(a))
    np.save("b.npy", b)
    np.savetxt("mask.csv", mask, delimiter=",")
    sparsectl("spgemm", "a.mtx", "b.npy", "--transpose-a", "-o", "c.npy")
    np.testing.assert_array_equal(np.load("c.npy"), a.T @ b)
    sparsectl("spgemm", "a.mtx", "b.npy", "--transpose-a", "--mask", "mask.csv", "-o", "c.npz")
    masked = scipy.sparse.load_npz("c.npz")
    assert_same_pattern(masked, scipy.sparse.csr_matrix(mask))
    np.testing.assert_array_equal(masked.toarray(), (a.T @ b) * (mask != 0))
    failed = sparsectl("spgemm", "a.mtx", "b.npy", "-o", "c.npy", status=1)
    assert "A has 5 columns but B has 7 rows" in failed.stderr


def test_a_second_product_finds_its_pattern_known_and_counted_as_reclaimable(server):
    sparsectl("gen", "poisson2d", "--size", 20, "-o", "a.npz")
    server.ctl("put", "a.npz")
    for algorithm in ("adaptive", "known-pattern"):
        assert server.json("spgemm", "@a", "@a", "-o", "c.npz")["algorithm"] == algorithm
    c = scipy.sparse.load_npz("c.npz")
    assert server.json("info")["memory_reclaimable"] == 4 * (c.nnz + 401)


def test_a_result_that_cannot_fit_is_refused_with_its_size(server, tmp_path):
    np.save("column.npy", np.ones((200_000, 1)))
    words = ("spgemm", "column.npy", "column.npy", "--transpose-b", "-o", "c.npz")
    message = server.ctl(*words, status=1).stderr
    assert "at least 40000000000 entries: needs 447.0 GiB" in message
    assert not (tmp_path / "c.npz").exists()


@needs_data
def test_the_galerkin_example_matches_scipy(server):
    path = DATA / "matrices/ani4.mtx.xz"
    a = read_matrix(path)
    # Smoothed aggregation, with four neighbouring unknowns to an aggregate.
    rows = np.arange(a.shape[0])
    aggregates = scipy.sparse.csr_matrix((np.ones(len(rows)), (rows, rows // 4)))
    p = aggregates - scipy.sparse.diags(2 / 3 / a.diagonal()) @ a @ aggregates
    scipy.sparse.save_npz("p.npz", p)
    printed = run("galerkin", path, "p.npz", "coarse.npz", server.address).stdout
    coarse = scipy.sparse.load_npz("coarse.npz")
    assert printed == f"{p.shape[1]} rows, {coarse.nnz} entries\n"
    assert_same_pattern(coarse, (ones_on(p).T @ ones_on(a) @ ones_on(p)).tocsr().sorted_indices())
    assert abs(coarse - p.T @ a @ p).max() < 1e-13 * abs(coarse).max()


@needs_data
@pytest.mark.parametrize("name", ["p2p-Gnutella08", "ca-CondMat", "rajat01"])
def test_the_triangles_example_matches_the_trace_of_the_cube(server, name):
    path = DATA / f"matrices/{name}.mtx.xz"
    arcs = ones_on(read_matrix(path))
    above = ones_on(scipy.sparse.triu(arcs + arcs.T, k=1).tocsr())
    graph = above + above.T
    triangles = int((graph @ graph).multiply(graph).sum()) // 6
    assert run("triangles", path, server.address).stdout == f"{triangles} triangles\n"


def test_the_triangles_example_ignores_loops_repeats_directions_and_weights(tmp_path):
    # Every pair of 1 to 4 is joined, one by a weight of zero and one by weights that cancel.
    arcs = [
        "1 2 5",
        "2 1 -5",
        "3 1 0",
        "1 4 2",
        "1 4 2",
        "2 3 1",
        "4 2 1",
        "3 4 1",
        "3 3 9",
        "5 1 1",
    ]
    header = "%%MatrixMarket matrix coordinate real general\n5 5 10\n"
    (tmp_path / "graph.mtx").write_text(header + "\n".join(arcs) + "\n")
    assert run("triangles", "graph.mtx").stdout == "4 triangles\n"


def test_top_k_and_larger_than_keep_the_best_of_each_row(server):
    scipy.sparse.save_npz("a.npz", scipy.sparse.csr_matrix([[1.0, 2, 0], [0, 1, 3], [-4, 0, 0]]))
    gram = "spgemm", "a.npz", "a.npz", "--transpose-b", "-o", "c.npz"
    for flags, expected in (
        (["--top-k", 1], [[5, 0, 0], [0, 10, 0], [0, 0, 16]]),
        (["--larger-than", 3], [[5, 0, -4], [0, 10, 0], [-4, 0, 16]]),
    ):
        server.ctl(*gram, *flags)
        np.testing.assert_array_equal(scipy.sparse.load_npz("c.npz").toarray(), expected)
    assert "top_k is zero or more" in server.ctl(*gram, "--top-k=-1", status=1).stderr
