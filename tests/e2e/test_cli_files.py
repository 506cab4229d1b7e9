"""Lists of entries, MATLAB files and members, through sparsectl's commands and job files."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

A = np.array([[4.0, 1, 0], [1, 3, 0], [0, 0, 2]])
TRIPLETS = "1 1 4\n1 2 1\n2 1 1\n2 2 3\n3 3 2\n"
X = np.array([[1.0, 2], [3, 4], [5, 6]])


def test_the_format_is_that_of_the_matrix_and_not_of_the_vectors(server):
    Path("a.txt").write_text(TRIPLETS)
    np.savetxt("x.txt", X, fmt="%d")
    np.savetxt("b.txt", A @ X, fmt="%d")
    server.ctl("spmv", "a.txt", "x.txt", "--format=triplets", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), A @ X)
    server.ctl("solve", "a.txt", "b.txt", "--format=Edges", "--base=1", "-o", "x.npy")
    np.testing.assert_allclose(np.load("x.npy"), X, rtol=1e-7)
    server.ctl("spgemm", "a.txt", "a.txt", "--format=triplets", "-o", "c.npy")
    np.testing.assert_array_equal(np.load("c.npy"), A @ A)


@pytest.mark.parametrize(
    "words",
    [
        ["put", "a.txt", "--sparse"],
        ["put", "a.txt", "--block=8", "--dtype=f32"],
        ["spy", "a.txt"],
        ["spgemm", "a.txt", "a.txt", "-o", "c.npz"],
    ],
)
def test_a_bare_list_needs_its_format_where_a_sparse_matrix_is_needed(server, words):
    Path("a.txt").write_text(TRIPLETS)
    assert "--format" in server.ctl(*words, status=1).stderr
    server.ctl(*words, "--format=triplets")


def test_a_job_gives_each_input_its_format_and_runs_again_when_that_changes(server):
    Path("a.txt").write_text("1 1 5\n")

    def run(status=0, **options):
        a = {"variable": "a"}
        job = {
            "inputs": {"a": {"file": "a.txt"} | options},
            "steps": [{"id": "c", "spgemm": {"a": a, "b": a}}],
            "outputs": {"c.npy": {"step": "c"}},
        }
        Path("job.yaml").write_text(json.dumps(job))
        return server.ctl("run", "job.yaml", status=status).stderr

    assert "`format: triplets`" in run(1)
    run(format="triplets")
    assert np.load("c.npy").tolist() == [[25]]
    run(format="triplets", base=0)
    assert np.load("c.npy").tolist() == [[0, 0], [0, 25]]
    assert "edges, triplets or table" in run(1, format="coo")
    assert "base is 0 or 1" in run(1, format="edges", base=2)


@pytest.mark.parametrize(
    "options", [{}, {"do_compression": True}, {"format": "4"}, {"oned_as": "column"}]
)
def test_a_system_that_scipy_saved_for_matlab_is_solved(server, options):
    b = A @ X[:, 0]
    arrays = {"A": scipy.sparse.csc_matrix(A), "b": b}
    scipy.io.savemat("system.mat", arrays, **options)
    server.ctl("solve", "system.mat:A", "system.mat:b", "-o", "x.npy")
    np.testing.assert_allclose(np.load("x.npy"), X[:, 0], rtol=1e-7)


def test_a_row_from_matlab_stays_one_beside_a_matrix_of_one_column(server):
    scipy.io.savemat("a.mat", {"A": scipy.sparse.csc_matrix(A[:, :1]), "x": X[0]})
    server.ctl("put", "a.mat:A")
    server.ctl("spmv", "@A", "a.mat:x", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), A[:, :1] @ X[:1])


def test_a_dense_operand_that_needs_its_own_format_is_converted_first(server):
    Path("a.txt").write_text(TRIPLETS)
    np.savetxt("x.csv", X, fmt="%d", delimiter=",", header="I,J", comments="")
    flags = ["--format=triplets", "-o", "y.npy"]
    assert "sparsectl convert" in server.ctl("spmv", "a.txt", "x.csv", *flags, status=1).stderr
    server.ctl("convert", "x.csv", "--format=table", "-o", "x.npy")
    server.ctl("spmv", "a.txt", "x.npy", *flags)
    np.testing.assert_array_equal(np.load("y.npy"), A @ X)


def test_a_member_of_an_npz_is_an_operand_and_names_its_object(server):
    np.savez_compressed("both.npz", weights=A, x=X)
    server.ctl("put", "both.npz:weights", "--sparse")
    server.ctl("spmv", "@weights", "both.npz:x", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), A @ X)
