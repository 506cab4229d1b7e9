"""Element types and ranks, through sparsectl's commands and job files, held against NumPy."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from conftest import sparsectl

A = np.array([[4.0, 1, 0], [1, 3, 0], [0, 0, 2]])
# f32 would round each of these.
X = np.array([1, 2, 3]) + 2.0**-30
LARGE = np.array([2**53 + 1, -(2**63), 2**63 - 1])


def save(**arrays):
    for name, array in arrays.items():
        np.save(name, array)


def save_matrix(name, dtype):
    scipy.sparse.save_npz(name, scipy.sparse.csr_matrix(A.astype(dtype)))


def assert_holds(file, expected):
    np.testing.assert_array_equal(np.load(file), expected, strict=True)


@pytest.fixture
def job(server):
    """Runs steps that are given by their ids, after a dry run. Each goes to the file ID.npy."""

    def run(inputs, status=0, **steps):
        text = {
            "inputs": inputs,
            "steps": [{"id": name} | step for name, step in steps.items()],
            "outputs": {f"{name}.npy": {"step": name} for name in steps},
        }
        Path("job.yaml").write_text(json.dumps(text))
        server.ctl("run", "job.yaml", "--dry-run", status=status)
        return server.ctl("run", "job.yaml", status=status).stderr

    return run


def read(name):
    return {"variable": name}


def function(name, *operands, **options):
    return {"map": {"function": f"FUNCTION_{name}", "operands": operands} | options}


@pytest.mark.parametrize("extension", ["npy", "npz", "safetensors", "mtx", "csv", "txt"])
def test_large_integers_and_masks_survive_every_format_and_the_server(server, extension):
    text = extension in ("mtx", "csv", "txt")
    for array, flags in ((LARGE, []), (LARGE > 0, ["--dtype=bool"] * text)):
        save(first=array)
        sparsectl("convert", "first.npy", "-o", f"v.{extension}")
        server.ctl("put", f"v.{extension}", *flags)
        server.ctl("get", "v", "-o", "last.npy")
        assert_holds("last.npy", array)


@pytest.mark.parametrize("resident", [[], ["a"], ["x"], ["a", "x"]], ids="-".join)
@pytest.mark.parametrize(
    ("of_a", "of_x"),
    [("f4", "f8"), ("f8", "f4"), ("f4", "f2"), ("f4", "i8"), ("f4", "i4"), ("f4", "?")],
)
def test_a_product_promotes_as_numpy_does(server, resident, of_a, of_x):
    save_matrix("a", of_a)
    save(x=X.astype(of_x))
    words = {"a": "a.npz", "x": "x.npy"}
    for name in resident:
        server.ctl("put", words[name])
        words[name] = f"@{name}"
    server.ctl("spmv", *words.values(), "-o", "y.npy")
    assert_holds("y.npy", A.astype(of_a) @ X.astype(of_x))


def test_an_addend_promotes_the_product_and_beta_zero_leaves_it_out(server):
    save_matrix("a", "f4")
    save(x=np.ones(3, "f4"), y=X, nans=np.full(3, np.nan))
    server.ctl("spmv", "a.npz", "x.npy", "--y", "y.npy", "-o", "out.npy")
    assert_holds("out.npy", A.sum(axis=1) + X)
    server.ctl("spmv", "a.npz", "x.npy", "--y", "nans.npy", "--beta=0", "-o", "out.npy")
    assert_holds("out.npy", A.sum(axis=1))


@pytest.mark.parametrize("b", [X, np.array([1, 2, 3])], ids=["f64", "i64"])
def test_an_f32_matrix_is_solved_in_the_promoted_type(server, b):
    save_matrix("a", "f4")
    save(b=b, guess=np.ones(3, "f4"))
    server.ctl("put", "a.npz")
    server.ctl("solve", "@a", "b.npy", "--guess", "guess.npy", "--tol=1e-14", "-o", "x.npy")
    np.testing.assert_allclose(np.load("x.npy"), np.linalg.solve(A, b), rtol=1e-12)


def test_the_other_commands_promote_too(server):
    save_matrix("a", "f4")
    save(b=np.diag(X), batch=np.array([[[4]], [[2]]]), w=np.eye(8, dtype="f4"), x=np.ones(8, "f2"))
    server.ctl("put", "a.npz")
    server.ctl("put", "batch.npy")
    server.ctl("spgemm", "@a", "b.npy", "-o", "c.npy")
    assert_holds("c.npy", A * X)
    for word in ("batch.npy", "@batch"):
        server.ctl("cholinv", word, "-o", "inverse.npy")
        np.testing.assert_allclose(np.load("inverse.npy").ravel(), [0.25, 0.5], rtol=1e-15)
    server.ctl("bsmm", "w.npy", "x.npy", "--block=8", "-o", "y.npy")
    assert_holds("y.npy", np.ones(8, "f4"))


def test_dtype_rounds_files_and_widens_objects(server):
    save_matrix("a", "f4")
    save(x=X)
    server.ctl("put", "a.npz")
    server.ctl("spmv", "@a", "x.npy", "--dtype=f32", "-o", "@y")
    server.ctl("spmv", "@a", "@y", "--dtype=f64", "-o", "z.npy")
    assert_holds("z.npy", A @ A @ [1, 2, 3])
    assert server.json("stat", "y")["dtype"] == "f32"


def test_a_column_of_text_fits_a_vector_or_a_column(server):
    save_matrix("a", "f8")
    save(vector=X, column=X[:, None])
    scipy.io.mmwrite("dense.mtx", np.ones((3, 1), int))
    scipy.io.mmwrite("sparse.mtx", scipy.sparse.coo_matrix(np.ones((3, 1))))
    for text in ("dense.mtx", "sparse.mtx"):
        for x in ("vector.npy", "column.npy"):
            server.ctl("spmv", "a.npz", x, "--y", text, "-o", "y.npy")
            assert_holds("y.npy", A @ np.load(x) + 1)
        server.ctl("spmv", "a.npz", text, "--y", "column.npy", "-o", "y.npy")
        assert_holds("y.npy", A.sum(axis=1) + X)
    scipy.io.mmwrite("one.mtx", np.array([[4.0]]))
    server.ctl("cholinv", "one.mtx", "-o", "inverse.npy")
    assert_holds("inverse.npy", np.array([[0.25]]))


@pytest.mark.parametrize("extension", ["mtx", "npz", "safetensors"])
def test_a_matrix_without_entries_converts_and_multiplies(server, extension):
    scipy.io.mmwrite("first.mtx", scipy.sparse.coo_matrix((2, 3)))
    save(x=X)
    sparsectl("convert", "first.mtx", "-o", f"a.{extension}")
    server.ctl("spmv", f"a.{extension}", "x.npy", "-o", "y.npy")
    assert_holds("y.npy", np.zeros(2))


def test_a_job_selects_by_masks_and_counts_in_i64(job):
    save(x=LARGE, mask=np.array([True, False, True]), rows=np.array([2, 0]))
    job(
        {"x": "x.npy", "mask": "mask.npy", "rows": "rows.npy"},
        masked={"gather": {"x": read("x"), "indices": read("mask")}},
        taken={"gather": {"x": read("x"), "indices": read("rows")}},
        negative=function("LESS", read("x"), {"number": 0}, bool_result=True),
        either=function("OR", {"step": "negative"}, read("mask")),
        count={"sum": {"x": {"step": "either"}}},
        narrow={"sum": {"x": read("mask"), "dtype": "D_TYPE_I32"}},
    )
    assert_holds("masked.npy", LARGE[[0, 2]])
    assert_holds("taken.npy", LARGE[[2, 0]])
    assert_holds("negative.npy", LARGE < 0)
    assert_holds("count.npy", np.int64(3))
    assert_holds("narrow.npy", np.int32(2))


def test_a_job_solves_with_a_factor(job):
    save(factor=np.diag([1.0, 2, 4]), b=X)
    solve = {"a": read("factor"), "b": read("b"), "factored": True}
    job({"factor": "factor.npy", "b": "b.npy"}, x={"cholesky_solve": solve})
    assert_holds("x.npy", X / [1, 4, 16])


def test_a_job_promotes_each_file_with_the_values_that_it_meets(job, server):
    counts = np.array([1, 2, 3])
    save_matrix("a", "f4")
    server.ctl("put", "a.npz")
    scipy.io.mmwrite("counts.mtx", counts[:, None])
    save(x=X, small=np.ones(3, "i4"), single=np.ones(3, "f4"), mask=counts > 1)
    loop = {
        "carried": [{"name": "v", "initial": read("start"), "next": {"step": "next"}}],
        "steps": [{"id": "next", "spmv": {"a": {"name": "a"}, "x": read("v")}}],
        "max_turns": 2,
    }
    job(
        dict.fromkeys(["start", "added", "halved", "whole", "measured"], "counts.mtx")
        | {name: f"{name}.npy" for name in ("x", "small", "single", "mask")},
        loop={"repeat": loop},
        real={"axpby": {"x": read("added"), "y": read("x")}},
        half=function("MULTIPLY", read("halved"), {"number": 0.5}),
        integer=function("ADD", read("whole"), read("small")),
        length={"norm": {"x": read("measured"), "kind": "NORM_KIND_L1"}},
        first=function("MULTIPLY", read("mask"), read("x")),
        second=function("MULTIPLY", read("mask"), read("single")),
    )
    assert_holds("loop.npy", A @ A @ counts)
    assert_holds("real.npy", counts + X)
    assert_holds("half.npy", counts / 2)
    assert_holds("integer.npy", counts + 1)
    assert_holds("length.npy", np.float64(6))
    assert_holds("first.npy", (counts > 1) * X)
    assert_holds("second.npy", (counts > 1).astype("f4"))


def test_a_job_rounds_integers_only_if_told_to(server):
    save(x=LARGE)
    text = (
        "inputs: {x: %s}\nsteps: [{id: n, norm: {x: {variable: x}}}]\noutputs: {n.npy: {step: n}}"
    )
    Path("job.yaml").write_text(text % "x.npy")
    assert "`dtype: f64`" in server.ctl("run", "job.yaml", status=1).stderr
    Path("job.yaml").write_text(text % "{file: x.npy, dtype: f64}")
    server.ctl("run", "job.yaml")
    assert np.load("n.npy") == pytest.approx(np.linalg.norm(LARGE.astype(float)))


@pytest.mark.parametrize("extension", ["mtx", "csv", "txt"])
def test_a_column_of_text_never_broadcasts_to_a_square_unasked(job, extension):
    save(vector=X, column=X[:, None])
    file = f"text.{extension}"
    sparsectl("convert", "column.npy", "-o", file)

    def add(x, y, **options):
        copy = {"axpby": {"x": read("y"), "y": {"number": 0}}}
        total = {"axpby": {"x": read("x"), "y": {"step": "copy"}}}
        return job({"x": x, "y": y}, **options, copy=copy, total=total)

    add("vector.npy", file)
    assert_holds("total.npy", 2 * X)
    assert "`as: matrix`" in add("column.npy", file, status=1)
    add("column.npy", {"file": file, "as": "matrix"})
    assert_holds("total.npy", 2 * X[:, None])
    add("column.npy", {"file": file, "as": "vector"})
    assert_holds("total.npy", X[:, None] + X)


def test_a_column_of_text_is_followed_through_loops_up_to_a_reshape(job):
    save(column=X[:, None])
    np.savetxt("text.txt", X)
    inputs = {"x": "column.npy", "y": "text.txt"}
    loop = {
        "carried": [{"name": "v", "initial": read("y"), "next": {"step": "next"}}],
        "steps": [{"id": "next"} | function("ABS", read("v"))],
        "max_turns": 2,
    }
    total = {"axpby": {"x": read("x"), "y": {"step": "first"}}}
    assert "`as: matrix`" in job(inputs, status=1, first={"repeat": loop}, total=total)
    job(inputs, first={"reshape": {"x": read("y"), "shape": [-1]}}, total=total)
    assert_holds("total.npy", X[:, None] + X)
