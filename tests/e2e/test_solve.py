"""solve and the heat example, held against SciPy."""

import json
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from conftest import BIN, DATA, ENVIRONMENT, needs_data, read_matrix, run, sparsectl, wait_until
from systems import RTOL, grid, line, rigid_body_modes, truss, windy

POSITIVE_DEFINITE = ["1138_bus", "ani4", "bar", "bcsstk13", "bcsstk16"]


def relative_residual(a, x, b):
    return np.linalg.norm(b - a @ x, axis=0) / np.linalg.norm(b, axis=0)


def save_system(a):
    """Returns the words that solve it."""
    scipy.sparse.save_npz("a.npz", a.tocsr(), compressed=False)
    np.save("b.npy", np.random.default_rng(1).normal(size=a.shape[0]))
    return ["solve", "a.npz", "b.npy", "-o", "x.npy"]


def inverse_blocks(a, size):
    starts = range(0, a.shape[0], size)
    blocks = [np.linalg.inv(a[i : i + size, i : i + size].toarray()) for i in starts]
    return scipy.sparse.block_diag(blocks, format="csr")


def scipy_iterations(a, b, m):
    """How many SciPy takes to pass both our tests of convergence, and whether it ever does."""
    weights = np.stack([np.ones_like(b), 1 / a.diagonal()])
    targets = 1e-8 * np.linalg.norm(weights * b, axis=1)
    steps = 0

    def check(x):
        nonlocal steps
        steps += 1
        if all(np.linalg.norm(weights * (b - a @ x), axis=1) <= targets):
            raise StopIteration

    try:
        scipy.sparse.linalg.cg(a, b, M=m, atol=0, callback=check, **{RTOL: 1e-30})
    except StopIteration:
        return steps, True
    return steps, False


@needs_data
@pytest.mark.parametrize("preconditioner", ["none", "jacobi", "block-jacobi"])
@pytest.mark.parametrize("name", POSITIVE_DEFINITE)
def test_real_matrices_take_at_most_a_tenth_more_iterations_than_in_scipy(
    server, name, preconditioner
):
    path = DATA / f"matrices/{name}.mtx.xz"
    a = read_matrix(path)
    b = a @ np.ones(a.shape[0])
    np.save("b.npy", b)
    m = {
        "none": None,
        "jacobi": scipy.sparse.diags(1 / a.diagonal()),
        "block-jacobi": inverse_blocks(a, 8),
    }[preconditioner]
    steps, solved = scipy_iterations(a, b, m)
    words = ["solve", path, "b.npy", "--precond", preconditioner, "-o", "x.npy"]
    summary = server.json(*words, status=0 if solved else 3)
    print(f"{name} {preconditioner}: {summary['iterations']} iterations, SciPy {steps}")
    reached = relative_residual(a, np.load("x.npy"), b)
    assert summary["relative_residual"] == pytest.approx(reached, rel=1e-3)
    assert summary["status"] == ("converged" if solved else "iteration limit")
    assert not solved or reached <= 1e-8
    assert summary["iterations"] <= 1.1 * steps


@needs_data
def test_cg_refuses_an_unsymmetric_matrix_by_name_with_a_pair_that_shows_it(server):
    path = DATA / "matrices/cryg2500.mtx.xz"
    a = read_matrix(path)
    server.ctl("put", path)
    np.save("b.npy", np.ones(a.shape[0]))
    words = ["solve", "@cryg2500", "b.npy", "--method", "cg", "-o", "x.npy"]
    error = server.ctl(*words, status=1).stderr
    assert 'A "cryg2500" is not symmetric' in error
    assert f"entry (0, 1) is {a[0, 1]} but entry (1, 0) is {a[1, 0]}" in error
    assert not os.path.exists("x.npy")


def test_columns_guesses_and_histories_go_through_files_and_objects(server):
    a = line(40)
    b = np.random.default_rng(1).normal(size=(40, 3))
    scipy.sparse.save_npz("a.npz", a)
    np.savetxt("b.csv", b, delimiter=",")
    words = ["solve", "a.npz", "b.csv"]
    first = server.json(*words, "--history", "history.npy", "-o", "@x")
    history = np.load("history.npy")
    assert history.shape == (first["iterations"] + 1, 3)
    np.testing.assert_allclose(history[0], np.linalg.norm(b, axis=0))
    assert server.json(*words, "--guess", "@x", "-o", "x.npy")["iterations"] == 0
    assert relative_residual(a, np.load("x.npy"), b).max() <= 1e-8
    assert server.json(*words, "--tol", 0, "--atol", 100, "-o", "x.npy")["iterations"] == 0
    blocks = server.json(*words, "--precond", "block-jacobi", "--block", 20, "-o", "x.npy")
    assert blocks["iterations"] <= 3


def test_the_report_has_the_levels_and_the_times(server):
    a = grid(40)
    words = [*save_system(a), "--precond", "amg"]
    summary = server.json(*words)
    assert relative_residual(a, np.load("x.npy"), np.load("b.npy")) <= 1e-8
    assert (summary["preconditioner"], "fallback" in summary) == ("amg", False)
    levels = summary["levels"]
    assert levels[0] == {"rows": 1600, "entries": a.nnz}
    assert summary["complexity"] == pytest.approx(sum(each["entries"] for each in levels) / a.nnz)
    assert min(summary["setup_seconds"], summary["solve_seconds"]) > 0

    *_, preconditioner, times = server.ctl(*words).stdout.splitlines()
    rows = ", ".join(str(each["rows"]) for each in levels)
    assert preconditioner == (
        f"preconditioner: amg, {len(levels)} levels of {rows} rows, "
        f"complexity {summary['complexity']:.2f}"
    )
    assert re.fullmatch(r"time: [\d.]+ ms to set up, [\d.]+ ms to solve", times)


def test_a_small_system_takes_jacobi_and_then_multigrid_if_that_is_slow(server):
    words = save_system(grid(10))
    summary = server.json(*words)
    assert summary["preconditioner"] == "jacobi"
    assert not summary.keys() & {"fallback", "levels", "complexity"}
    assert "\npreconditioner: jacobi\ntime: " in server.ctl(*words, "--precond", "auto").stdout

    words = [*save_system(line(6000)), "--method", "cg"]
    why = "cg with jacobi had not converged after 5000 iterations"
    summary = server.json(*words)
    assert (summary["preconditioner"], summary["fallback"]) == ("amg", why)
    assert f"\nfallback: {why}\n" in server.ctl(*words).stdout


def test_rigid_body_modes_come_from_coordinates_or_columns_in_a_command_or_a_job(server):
    a, nodes = truss(60, 8)
    words = [*save_system(a), "--precond", "amg"]
    np.save("nodes.npy", nodes)  # Integers.
    np.savetxt("modes.csv", rigid_body_modes(nodes), delimiter=",")
    plain = server.json(*words)["iterations"]
    for flags in (["--near-nullspace", "modes.csv"], ["--coordinates", "nodes.npy"]):
        assert server.json(*words, *flags)["iterations"] < plain / 2
        assert relative_residual(a, np.load("x.npy"), np.load("b.npy")) <= 1e-8

    solve = {name: {"variable": name} for name in ("a", "b", "coordinates")}
    job = {
        "inputs": {"a": "a.npz", "b": "b.npy", "coordinates": "nodes.npy"},
        "steps": [{"id": "x", "solve": solve | {"preconditioner": "PRECONDITIONER_AMG"}}],
        "outputs": {"job.npy": {"step": "x"}},
    }
    Path("job.json").write_text(json.dumps(job))
    server.ctl("run", "job.json")
    np.testing.assert_array_equal(np.load("job.npy"), np.load("x.npy"))

    np.save("nodes.npy", nodes[1:])
    assert "479 nodes" in server.ctl(*words, "--coordinates", "nodes.npy", status=1).stderr


def test_a_choice_has_the_same_spellings_in_a_command_and_in_a_job(server):
    words = save_system(windy(12, 3))
    for method, preconditioner in (
        ("gmres", "block_jacobi"),
        ("GMRES", "block-jacobi"),
        ("SOLVE_METHOD_GMRES", "PRECONDITIONER_BLOCK_JACOBI"),
    ):
        summary = server.json(*words, "--method", method, "--precond", preconditioner)
        assert (summary["method"], summary["preconditioner"]) == ("gmres", "block_jacobi")
        solve = {name: {"variable": name} for name in "ab"}
        solve |= {"method": method, "preconditioner": preconditioner}
        job = {
            "inputs": {"a": "a.npz", "b": "b.npy"},
            "steps": [{"id": "x", "solve": solve}],
            "outputs": {f"{preconditioner}.npy": {"step": "x"}},
        }
        Path("job.json").write_text(json.dumps(job))
        server.ctl("run", "job.json")
        np.testing.assert_array_equal(np.load(f"{preconditioner}.npy"), np.load("x.npy"))


def test_the_report_names_the_method_and_a_matrix_can_be_the_preconditioner(server):
    a = windy(12, 3)
    words = save_system(a)
    assert re.search(
        r"\nmethod: direct\nfactor: [\d.]+ KiB on the host\n", server.ctl(*words).stdout
    )
    assert relative_residual(a, np.load("x.npy"), np.load("b.npy")) <= 1e-13
    scipy.sparse.save_npz("m.npz", scipy.sparse.csr_matrix(np.linalg.inv(a.toarray())))
    summary = server.json(
        *words, "--approximate-inverse", "m.npz", "--method", "gmres", "--restart", 2
    )
    assert (summary["preconditioner"], summary["iterations"]) == ("matrix", 1)


def test_reuse_takes_the_aggregates_of_an_object(server):
    words = [*save_system(grid(40)), "--precond", "amg"]
    server.ctl("put", "a.npz", "--name", "old")
    old = server.json(*words)["levels"]
    a = grid(40, across=0.1)
    save_system(a)
    assert server.json(*words)["levels"][1]["rows"] != old[1]["rows"]
    assert server.json(*words, "--reuse", "@old")["levels"][1]["rows"] == old[1]["rows"]
    assert relative_residual(a, np.load("x.npy"), np.load("b.npy")) <= 1e-8
    save_system(line(1600))
    assert "must have the pattern" in server.ctl(*words, "--reuse", "@old", status=1).stderr


def test_a_solve_that_does_not_converge_exits_with_3_and_still_writes_x():
    scipy.sparse.save_npz("a.npz", line(30))
    np.save("b.npy", np.random.default_rng(1).normal(size=30))
    words = ["solve", "a.npz", "b.npy", "-o", "x.npy"]
    done = sparsectl(*words, "--dtype", "f32", "--tol", 1e-12, status=3)
    assert "stagnated after" in done.stdout
    assert "precision of f32" in done.stderr
    assert relative_residual(line(30), np.load("x.npy"), np.load("b.npy")) < 1e-5
    summary = json.loads(sparsectl("--json", *words, "--max-iter", 4, status=3).stdout)
    assert (summary["status"], summary["iterations"]) == ("iteration limit", 4)


@pytest.mark.parametrize(
    "flags",
    [
        ["--tol=-1"],
        ["--atol", "nan"],
        ["--max-iter", 0],
        ["--precond", "ilu"],
        ["--method", "lu"],
        ["--restart", 5],
        ["--approximate-inverse", "m.npz", "--precond", "amg"],
        ["--block", 4],
        ["--coordinates", "c.npy", "--near-nullspace", "n.npy"],
        ["--coordinates", "c.npy", "--precond", "jacobi"],
        ["--near-nullspace", "n.npy", "--precond", "none"],
        ["--reuse", "@old", "--precond", "block-jacobi"],
    ],
)
def test_wrong_flags_are_wrong_usage(flags):
    done = sparsectl("solve", "a.npz", "b.npy", "-o", "x.npy", *flags, status=2)
    assert flags[0].split("=")[0] in done.stderr


def test_the_plot_falls_from_the_top_left_to_the_bottom_right(server):
    scipy.sparse.save_npz("a.npz", line(500) + scipy.sparse.eye(500))
    np.save("b.npy", np.random.default_rng(1).normal(size=500))
    words = ["solve", "a.npz", "b.npy", "--plot", "-o", "x.npy"]
    done = server.ctl("--json", *words)
    assert done.stderr.split()[-1] == str(json.loads(done.stdout)["iterations"])
    assert server.ctl(*words).stdout.startswith(done.stderr)
    lines = done.stderr.splitlines()[1:-2]
    assert lines[0].startswith(" 1e+02")
    starts = [len(text) - len(text[8:].lstrip()) for text in lines if text[8:]]
    assert starts == sorted(starts)
    assert (starts[0], max(map(len, lines))) == (8, 72)

    for b, status in ((0, 0), (np.nan, 3)):
        np.save("b.npy", np.full(500, b, dtype=float))
        assert "iteration" in server.ctl(*words, status=status).stdout


def test_a_terminal_shows_progress_and_an_interrupt_stops_the_solve(server):
    scipy.sparse.save_npz("a.npz", line(1_000_000), compressed=False)
    np.save("b.npy", np.ones(1_000_000))
    terminal, other_end = pty.openpty()
    words = ["--server", server.address, "solve", "a.npz", "b.npy", "-o", "x.npy"]
    words += ["--precond", "jacobi"]  # Multigrid would be done too soon.
    with subprocess.Popen([BIN / "sparsectl", *words], env=ENVIRONMENT, stderr=other_end) as client:
        os.close(other_end)
        shown = b""
        while len(set(re.findall(rb"iteration (\d+),", shown))) < 2:
            shown += os.read(terminal, 1024)
        client.send_signal(signal.SIGINT)
    os.close(terminal)
    counts = [int(count) for count in re.findall(rb"iteration (\d+),", shown)]
    assert b"solving [" in shown
    assert 0 < counts[0] < counts[-1]
    wait_until(lambda: server.state() == ([0, 0, 0], []))


def test_two_outputs_cannot_go_to_one_file_under_different_names(server):
    scipy.sparse.save_npz("a.npz", line(5))
    np.save("b.npy", np.ones(5))
    np.save("batch.npy", np.eye(2))
    for words in (["solve", "a.npz", "b.npy", "--history"], ["cholinv", "batch.npy", "--info"]):
        assert "two outputs" in server.ctl(*words, "./x.npy", "-o", "x.npy", status=1).stderr
    assert not os.path.exists("x.npy")


def test_the_heat_example_follows_scipy(server):
    side, dt = 200, 1e-4
    h = 1 / (side + 1)
    output = run("heat", "u.npy", server.address).stdout
    assert output.count("iterations") == 20
    gradient = scipy.sparse.diags([1, -1], [0, -1], shape=(side + 1, side)) / h
    u = np.ones(side * side)
    for step in range(1, 21):

        def conductivity(x, t=step * dt):
            return scipy.sparse.diags(1 + x * np.sin(40 * t) / 2)

        along = gradient.T @ conductivity(h * (np.arange(side + 1) + 0.5)) @ gradient
        k = scipy.sparse.kron(scipy.sparse.eye(side), along)
        k += scipy.sparse.kron(gradient.T @ gradient, conductivity(h * np.arange(1, side + 1)))
        a = (scipy.sparse.eye(side * side) + dt * k).tocsr()
        u, _ = scipy.sparse.linalg.cg(a, u, u, atol=0, **{RTOL: 1e-11})
    np.testing.assert_allclose(np.load("u.npy").ravel(), u, atol=1e-6)
