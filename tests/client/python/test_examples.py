"""What the Python examples compute. tests/guides runs them as the docs do."""

import os
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from conftest import ENVIRONMENT, ROOT


def test_the_hot_plate_takes_multigrid_and_loses_the_heat_that_it_makes(gpu, tmp_path):
    pytest.importorskip("skfem")
    image = pytest.importorskip("matplotlib.image")
    plot = tmp_path / "plate.png"
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/hot_plate.py", plot, gpu.address],
        env=ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path), "MPLBACKEND": "agg"},
        text=True,
    )
    assert int(re.search(r"(\d+) iterations with amg", output)[1]) <= 25
    assert "rows by level: 39800 " in output
    assert "heat made 1.000000, heat lost 1.000000" in output
    assert image.imread(plot)[..., :3].std() > 0.1


def example(name):
    return runpy.run_path(str(ROOT / f"examples/{name}.py"))


def test_personalised_pagerank_takes_one_request_and_returns_only_the_best(gpu, calls):
    links = scipy.sparse.random(500, 500, 0.006, "csr", random_state=0)
    seeds = np.arange(64) * 7
    remote, best_nodes = gpu.put(links), example("personalised_pagerank")["best_nodes"]
    calls.clear()
    best = best_nodes(gpu, remote, seeds)
    ranks, nodes = (part.numpy() for part in best)
    ((method, request),) = [call for call in calls if call[0] != "CreateRegion"]
    assert (method, sum(len(step.outputs) for step in request.steps)) == ("Execute", 2)
    assert nodes.shape == (64, 20)

    walk = links.toarray() / np.maximum(links.sum(axis=1).A, 1e-300)
    exact = np.linalg.solve(np.eye(500) - 0.85 * walk.T, np.eye(500)[:, seeds]).T
    exact /= exact.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(ranks, -np.sort(-exact)[:, :20], atol=1e-9)
    np.testing.assert_allclose(ranks, np.take_along_axis(exact, nodes, 1), atol=1e-9)


def test_the_schur_step_solves_the_whole_system_without_a_download(gpu, calls, capsys):
    example("schur")["main"]("400", gpu.address)
    assert float(capsys.readouterr().out.split()[-1]) < 1e-10
    methods = [method for method, _ in calls]
    assert methods.count("Execute") == 1
    assert methods[-1] in ("Execute", "CloseSession")


def test_the_similarity_service_finds_new_documents_while_it_serves(gpu, capsys):
    example("similarity")["main"]("1000", gpu.address)
    assert re.search(
        r"the newest of 1404 documents is like \[1403 .*: \[1\. ", capsys.readouterr().out
    )
