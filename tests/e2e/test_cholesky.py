"""cholinv and the Kalman example, held against NumPy."""

import lzma

import numpy as np
import pytest
import scipy.io
from conftest import DATA, Server, needs_data, run


def positive_definite(count, order):
    roots = np.random.default_rng(order).normal(size=(count, order, order))
    return roots @ roots.transpose(0, 2, 1) + order * np.eye(order)


@needs_data
@pytest.mark.parametrize("order", [3, 6, 50, 128, 200])
@pytest.mark.parametrize("name", ["bcsstk13", "bcsstk16", "bar"])
def test_the_diagonal_blocks_of_stiffness_matrices_invert_as_in_numpy(server, name, order):
    with lzma.open(DATA / f"matrices/{name}.mtx.xz") as file:
        a = scipy.io.mmread(file).tocsr()
    starts = range(0, a.shape[0] - order + 1, order)
    blocks = np.array([a[i : i + order, i : i + order].toarray() for i in starts])
    np.save("blocks.npy", blocks)
    server.ctl("cholinv", "blocks.npy", "-o", "inverse.npy")
    expected = np.linalg.inv(blocks)
    # Cholesky's error goes by the condition of the matrix scaled to a unit diagonal.
    root = np.sqrt(np.einsum("bii->bi", blocks))
    scale = root[:, :, None] * root[:, None, :]
    bound = 8 * order * np.finfo(float).eps * np.linalg.cond(blocks / scale)
    error = abs((np.load("inverse.npy") - expected) * scale).max(axis=(1, 2))
    assert np.all(error <= bound * abs(expected * scale).max(axis=(1, 2)))


def test_a_batch_larger_than_the_budget_streams_through_and_reports_its_failures():
    batch = positive_definite(50_000, 5)
    bad = [31_234, 49_999]
    batch[bad, 2, 2] = -1
    np.save("batch.npy", batch)
    words = ["batch.npy", "-o", "out.npy", "--info", "info.npy", "--log-determinant", "det.txt"]
    with Server("--memory-limit=2MiB") as server:
        summary = server.json("cholinv", *words, status=3)
        assert server.state() == ([0, 0, 0], [])
    assert (summary["failures"], summary["first_failure"]) == (2, bad[0])
    good = np.load("info.npy") == 0
    assert list(np.flatnonzero(~good)) == bad
    assert np.isnan(np.load("out.npy")[bad]).all()
    np.testing.assert_allclose(np.load("out.npy")[good], np.linalg.inv(batch[good]), atol=1e-14)
    np.testing.assert_allclose(np.loadtxt("det.txt")[good], np.linalg.slogdet(batch[good])[1])


def test_packed_triangles_single_matrices_and_objects(server):
    batch = positive_definite(7, 4)
    upper = np.triu_indices(4)
    np.save("packed.npy", batch[:, upper[0], upper[1]])
    server.ctl("cholinv", "packed.npy", "--packed", "--upper", "-o", "@inverse")
    server.ctl("cholinv", "@inverse", "--packed", "--upper", "-o", "back.npy")
    np.testing.assert_allclose(np.load("back.npy"), np.load("packed.npy"), atol=1e-12)
    np.savetxt("one.csv", batch[0], delimiter=",")
    server.ctl("cholinv", "one.csv", "--dtype", "f32", "-o", "one.npy")
    np.testing.assert_allclose(np.load("one.npy"), np.linalg.inv(batch[0]), atol=1e-6)
    assert "square" in server.ctl("cholinv", "packed.npy", "-o", "no.npy", status=1).stderr


@pytest.mark.parametrize("upper", [False, True])
def test_factors_stand_for_their_matrices(server, upper):
    batch = positive_definite(7, 4)
    factors = np.linalg.cholesky(batch)
    np.save("factors.npy", factors.transpose(0, 2, 1) if upper else factors)
    server.ctl("put", "factors.npy")
    for word in ("factors.npy", "@factors"):
        server.ctl("cholinv", word, "--factored", *["--upper"] * upper, "-o", "inverse.npy")
        np.testing.assert_allclose(np.load("inverse.npy"), np.linalg.inv(batch), atol=1e-14)


def test_a_million_kalman_filters_update_together_or_not_at_all(server):
    random = np.random.default_rng(1)
    count = 1_000_000
    x, z = random.normal(size=(count, 4, 1)), random.normal(size=(count, 2, 1))
    p, h, r = positive_definite(count, 4), random.normal(size=(2, 4)), np.eye(2) / 10

    def put(**arrays):
        for name, array in arrays.items():
            np.save(f"{name}.npy", array)
            server.ctl("put", f"{name}.npy")

    put(x=x, z=z, P=p, H=h, R=r)
    run("kalman", server.address)
    gain = p @ h.T @ np.linalg.inv(h @ p @ h.T + r)
    for name, expected in (("x", x + gain @ (z - h @ x)), ("P", p - gain @ h @ p)):
        server.ctl("get", name, "-o", "new.npy")
        assert abs(np.load("new.npy") - expected).max() < 1e-10

    p[123_456] *= -1
    put(P=p)
    before = server.state()
    assert "the first is matrix 123456" in run("kalman", server.address, status=1).stderr
    assert server.state() == before
