"""solve and the heat and BiCGStab examples, held against SciPy."""

import inspect
import json
import os
import pty
import signal
import subprocess

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from conftest import BIN, DATA, ENVIRONMENT, needs_data, read_matrix, run, sparsectl, wait_until

POSITIVE_DEFINITE = ["1138_bus", "ani4", "bar", "bcsstk13", "bcsstk16"]
# SciPy 1.12 renamed it.
RTOL = "rtol" if "rtol" in inspect.signature(scipy.sparse.linalg.cg).parameters else "tol"


def relative_residual(a, x, b):
    return np.linalg.norm(b - a @ x, axis=0) / np.linalg.norm(b, axis=0)


def line(points):
    return scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(points, points), format="csr")


def inverse_blocks(a, size):
    starts = range(0, a.shape[0], size)
    blocks = [np.linalg.inv(a[i : i + size, i : i + size].toarray()) for i in starts]
    return scipy.sparse.block_diag(blocks, format="csr")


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
    steps = []
    _, unsolved = scipy.sparse.linalg.cg(
        a, b, M=m, atol=0, callback=lambda _: steps.append(1), **{RTOL: 1e-8}
    )
    words = ["solve", path, "b.npy", "--precond", preconditioner, "-o", "x.npy"]
    summary = server.json(*words, status=3 if unsolved else 0)
    print(f"{name} {preconditioner}: {summary['iterations']} iterations, SciPy {len(steps)}")
    reached = relative_residual(a, np.load("x.npy"), b)
    assert summary["relative_residual"] == pytest.approx(reached, rel=1e-3)
    assert summary["status"] == ("iteration limit" if unsolved else "converged")
    assert unsolved or reached <= 1e-8
    assert summary["iterations"] <= 1.1 * len(steps)


@needs_data
def test_an_unsymmetric_matrix_is_refused_by_name_with_a_pair_that_shows_it(server):
    path = DATA / "matrices/cryg2500.mtx.xz"
    a = read_matrix(path)
    server.ctl("put", path)
    np.save("b.npy", np.ones(a.shape[0]))
    error = server.ctl("solve", "@cryg2500", "b.npy", "-o", "x.npy", status=1).stderr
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
    [["--tol=-1"], ["--atol", "nan"], ["--max-iter", 0], ["--precond", "ilu"], ["--block", 4]],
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
    with subprocess.Popen([BIN / "sparsectl", *words], env=ENVIRONMENT, stderr=other_end) as client:
        os.close(other_end)
        shown = b""
        while shown.count(b"residual") < 2:
            shown += os.read(terminal, 1024)
        client.send_signal(signal.SIGINT)
    os.close(terminal)
    counts = [int(part.split(b",")[0]) for part in shown.split(b"iteration ")[1:3]]
    assert b"solving [" in shown
    assert 0 < counts[0] <= counts[1]
    wait_until(lambda: server.state() == ([0, 0, 0], []))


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


@needs_data
def test_the_bicgstab_example_solves_unsymmetric_real_systems(server):
    power = read_matrix(DATA / "matrices/bips98_606.mtx.xz")
    # Leontief's model: the output with which an economy meets a demand.
    economy = scipy.sparse.eye(496) - read_matrix(DATA / "matrices/mbeacxc.mtx.xz")
    words = ["a.npz", "b.npy", "x.npy", server.address]
    for a, b in ((power, power @ np.ones(power.shape[0])), (economy, np.ones(496))):
        scipy.sparse.save_npz("a.npz", a)
        np.save("b.npy", b)
        assert "converged" in run("bicgstab", *words).stdout
        assert relative_residual(a, np.load("x.npy"), b) <= 1e-8
    np.testing.assert_allclose(np.load("x.npy"), np.linalg.solve(economy.toarray(), b), rtol=1e-6)

    scipy.sparse.save_npz("a.npz", economy * np.nan)
    assert "not finite" in run("bicgstab", *words, status=1).stderr
