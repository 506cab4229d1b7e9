"""sparsectl on a connection that breaks, and against a server that refuses."""

import itertools
import subprocess

import numpy as np
import pytest
import scipy.sparse
from conftest import BIN, ENVIRONMENT, Server, sparsectl, wait_until
from unreliable import Proxy, Refuser

PATIENT = {"SPARSED_RETRY_SECONDS": "60"}


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """What a lost reply leaves behind here disturbs no other test."""
    with Server("--shared-socket", tmp_path_factory.mktemp("retries") / "regions") as server:
        yield server


@pytest.fixture
def proxy(own_server):
    """The server has @A = 2 I, and @counter = (1, 1)."""
    scipy.sparse.save_npz("A.npz", 2 * scipy.sparse.eye(2, format="csr"))
    np.save("counter.npy", np.ones(2))
    own_server.ctl("put", "A.npz")
    own_server.ctl("put", "counter.npy")
    with Proxy(own_server.address) as proxy:
        proxy.ctl = lambda *words, env=PATIENT, **options: sparsectl(
            "--server", proxy.address, *words, env=env, **options
        )
        yield proxy


def value_of(server, name):
    server.ctl("get", name, "-o", "got.npy")
    return np.load("got.npy")


@pytest.mark.parametrize("what", ["request", "reply"])
def test_a_batch_runs_once(own_server, proxy, what):
    for _ in range(2):
        proxy.drop(what, b"counter")
    proxy.ctl("spmv", "@A", "@counter", "-o", "@counter")
    assert proxy.drops == 2
    assert list(value_of(own_server, "counter")) == [2, 2]


def test_without_retry_time_a_lost_reply_is_an_error(proxy):
    proxy.drop("reply", b"counter")
    failed = proxy.ctl("--retry-seconds=0", "spmv", "@A", "@counter", "-o", "@counter", status=1)
    assert "may or may not have run" in failed.stderr


def test_reads_are_retried(proxy):
    proxy.drop("reply", b"counter")
    proxy.drop("reply", b"obj:")
    assert list(value_of(proxy, "counter")) == [1, 1]
    assert proxy.drops == 2


@pytest.mark.parametrize("words", [["rm", "counter"], ["set", "counter", "--name", "other"]])
def test_a_change_by_name_is_never_sent_twice(proxy, words):
    proxy.drop("reply", b"counter")
    assert "may or may not have taken effect" in proxy.ctl(*words, status=1).stderr


# The last goes through a region.
@pytest.mark.parametrize("length", [10, 1 << 20, 5 << 20])
def test_a_transfer_outlasts_lost_chunks(proxy, length):
    data = np.arange(float(length))
    np.save("bulk.npy", data)
    markers = [b"bulk"] + [b"upload:"] * (2 if length > 10 else 0)
    for marker in markers:
        proxy.drop("reply", marker)
    proxy.ctl("put", "bulk.npy")
    proxy.drop("reply", b"obj:")
    np.testing.assert_array_equal(value_of(proxy, "bulk"), data)
    assert proxy.drops == len(markers) + 1


@pytest.mark.parametrize("last", ["DEVICE_LOST", "INTERNAL"])
def test_only_a_refusal_for_now_is_retried(last):
    with Refuser(["QUEUE_FULL", "SHUTTING_DOWN", last, "QUEUE_FULL"]) as server:
        words = ["--server", server.address, "spmv", "@A", "@x", "-o", "@y"]
        assert last in sparsectl(*words, env=PATIENT, status=1).stderr
    assert len(server.batches) == 3
    (only,) = {batch.request_id for batch in server.batches}
    assert only


def test_retries_end():
    with Refuser(itertools.repeat("QUEUE_FULL")) as server:
        words = ["--server", server.address, "spmv", "@A", "@x", "-o", "@y"]
        assert "QUEUE_FULL" in sparsectl(*words, "--retry-seconds", 0.2, status=1).stderr
    assert 2 <= len(server.batches) <= 7


def test_awaits_a_server_if_asked_to(tmp_path):
    address = f"unix:{tmp_path}/late"
    words = [BIN / "sparsectl", "--server", address, "--retry-seconds=60", "ls"]
    with subprocess.Popen(words, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as patient:
        assert "cannot reach" in sparsectl("--server", address, "ls", status=1).stderr
        with Server(listen=address):
            wait_until(lambda: patient.poll() is not None)
    assert patient.returncode == 0
