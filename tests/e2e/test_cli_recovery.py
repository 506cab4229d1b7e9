"""sparsectl goes on after its server has lost what it had put there."""

import itertools
import json
import os
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from conftest import BIN, ENVIRONMENT, Server, sparsectl, wait_until
from unreliable import Proxy, Refuser

A = scipy.sparse.diags([-1.0, 3.0, -1.0], [-1, 0, 1], shape=(8, 8), dtype="f4").tocsr()
X = np.arange(8, dtype="f4")

JOB = """
inputs: {A: A.npz, x: "in/{case}.npy"}
steps: [{id: product, spmv: {a: {variable: A}, x: {variable: x}, y: {name: y}, beta: 1}}]
outputs: {"out/{case}.npy": {step: product}}
"""


class Site:
    """A server with the persistent vector @y, behind a proxy."""

    def __init__(self):
        self.server = Server("--data-dir=data")
        self.server.ctl("put", "x.npy", "--name=y", "--persist")
        self.proxy = Proxy(self.server.address)

    def kill(self):
        self.server.process.kill()
        self.server.wait()

    def start(self):
        self.server = Server("--data-dir=data", listen=self.server.address)

    def restart(self):
        self.kill()
        self.start()

    def expire(self):
        """Frees what the end of a lease would."""
        wait_until(lambda: not self.server.json("info")["queued_requests"])
        for item in self.server.json("ls"):
            if not item["name"]:
                self.server.ctl("rm", item["handle"])

    def ctl(self, *words, **options):
        return sparsectl("--server", self.proxy.address, "--retry-seconds=60", *words, **options)


@pytest.fixture
def site(in_scratch_folder):
    scipy.sparse.save_npz("A.npz", A)
    np.save("x.npy", X)
    np.save("batch.npy", [A.toarray()] * 3)
    os.mkdir("in")
    for case in range(9):
        np.save(f"in/{case}.npy", case * X)
    Path("job.yaml").write_text(JOB)
    site = Site()
    with site.proxy:
        yield site
    site.server.__exit__()


def assert_job_is_done():
    for case in range(9):
        np.testing.assert_array_equal(np.load(f"out/{case}.npy"), A @ (case * X) + X)


@pytest.mark.parametrize(("loss", "at_once"), [("restart", 1), ("restart", 3), ("expire", 1)])
def test_a_job_uploads_its_inputs_again(site, loss, at_once):
    for _ in range(2):
        site.proxy.drop(getattr(site, loss), b"product")
    done = site.ctl("run", "job.yaml", f"--jobs={at_once}")
    assert "starting over" in done.stderr
    assert site.proxy.drops == 2
    assert_job_is_done()
    assert [item["name"] for item in site.server.json("ls")] == ["y"]


def test_a_job_waits_longer_for_its_server_than_a_call_does(site):
    killed = threading.Event()
    site.proxy.drop(lambda: (site.kill(), killed.set()), b"product")

    words = [BIN / "sparsectl", "--server", site.proxy.address, "run", "job.yaml"]
    with subprocess.Popen(words, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as job:
        assert killed.wait(60)
        site.proxy.__exit__()
        assert "waiting up to 60 s for the server" in job.stderr.readline()
        # The new server takes the port that the job knows.
        site.server = Server("--data-dir=data", listen=site.proxy.address)
        job.communicate(timeout=120)
    assert job.returncode == 0
    assert_job_is_done()


def test_a_job_gives_up_on_a_server_that_stays_away(site):
    site.proxy.drop(site.proxy.__exit__, b"product")
    words = ["--server", site.proxy.address, "--retry-seconds=0.1", "--json", "run", "job.yaml"]
    failed = sparsectl(*words, status=1)
    assert json.loads(failed.stdout)["failed"] >= 6
    assert failed.stderr.count("waiting up to") == 1


@pytest.mark.parametrize(
    "command",
    [
        "spmv A.npz @y",
        "solve A.npz x.npy",
        "spgemm A.npz A.npz",
        "bsmm A.npz x.npy --block=8",
        "cholinv batch.npy",
        "cholinv A.npz",
    ],
)
def test_a_command_starts_over_after_a_restart(site, command):
    site.ctl(*command.split(), "-o", "expected.npy")
    site.proxy.drop(site.restart, b"obj:")
    assert "starting over" in site.ctl(*command.split(), "-o", "out.npy").stderr
    np.testing.assert_array_equal(np.load("out.npy"), np.load("expected.npy"))


@pytest.mark.parametrize(
    "command", ["put A.npz --block=8", "spy A.npz", "bench -d 0.01 --prepared --stream"]
)
def test_the_commands_without_an_output_file_start_over_too(site, command):
    site.proxy.drop(site.restart, b"obj:")
    assert "starting over" in site.ctl(*command.split()).stderr


def test_a_command_that_may_have_replaced_its_operand_is_not_repeated(site):
    site.proxy.drop(site.restart, b"obj:")
    assert "starting over" not in site.ctl("spmv", "A.npz", "@y", "-o", "@y", status=1).stderr
    site.server.ctl("get", "y", "-o", "y.npy")
    assert any(np.array_equal(np.load("y.npy"), either) for either in (X, A @ X))


def test_a_command_whose_operand_is_gone_fails_at_once(site):
    site.server.ctl("put", "x.npy")
    site.proxy.drop(site.restart, b"obj:")
    assert "starting over" not in site.ctl("spmv", "A.npz", "@x", "-o", "y.npy", status=1).stderr


def test_work_that_is_lost_every_time_ends():
    Path("job.yaml").write_text("steps: [{id: x, fill: {}}]\noutputs: {x.npy: {step: x}}")
    with Refuser(itertools.repeat("OBJECT_NOT_FOUND")) as server:
        sparsectl("--server", server.address, "run", "job.yaml", status=1)
    assert len(server.batches) == 4
