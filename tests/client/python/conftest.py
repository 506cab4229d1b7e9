import gc

import numpy as np
import pytest
import scipy.sparse
from conftest import BIN, NEEDS_GPU, wait_until
from hypothesis import HealthCheck, settings

import sparsed
from sparsed import _connection, _transfer

from .fleet import Fleet

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

BACKEND = "cuda" if NEEDS_GPU else "auto"


def start(**flags):
    flags = {"backend": BACKEND, "memory_limit": "1GiB", "log_level": "error"} | flags
    return sparsed.local(BIN / "sparsed", **flags)


def laplacian(n):
    return scipy.sparse.csr_array(scipy.sparse.diags([-1.0, 2.5, -1.0], [-1, 0, 1], shape=(n, n)))


def same(remote, expected):
    """Exactly equal, with the shape that the client foresaw."""
    assert remote.shape == expected.shape
    found = remote.numpy() if isinstance(remote, sparsed.Array) else remote.scipy().toarray()
    expected = expected.toarray() if scipy.sparse.issparse(expected) else expected
    assert found.shape == expected.shape
    np.testing.assert_array_equal(found, expected)


@pytest.fixture(scope="session")
def private_server():
    with start() as owner:
        yield owner


@pytest.fixture
def gpu(private_server):
    """A client of an empty server, which must have all its memory back afterwards."""
    with sparsed.connect(private_server.address) as client:
        yield client
    for left in private_server.objects():
        assert left.name, "an unnamed object outlived its client"
        left.delete()
    # A request that timed out or was cancelled may still be ending.
    wait_until(lambda: private_server.info().memory_used == 0)


@pytest.fixture
def calls(monkeypatch):
    """The calls that the client makes, apart from housekeeping, as (method, request)."""
    gc.collect()
    # However slow the machine is, no idle region or prefetched copy goes between two calls.
    monkeypatch.setattr(_transfer, "_SECONDS_IDLE", 3600)
    seen = []

    def watch(name):
        real = getattr(_connection.Connection, name)

        def call(self, method, request, *more, **options):
            if method.name not in ("DeleteObject", "DropObjects", "KeepAlive", "ReleaseRegion"):
                seen.append((method.name, request))
            return real(self, method, request, *more, **options)

        monkeypatch.setattr(_connection.Connection, name, call)

    watch("call")
    watch("call_async")
    return seen


@pytest.fixture(scope="module")
def shared_fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet


@pytest.fixture
def fleet(shared_fleet):
    shared_fleet.reset("abc")
    return shared_fleet


@pytest.fixture
def cluster(fleet):
    with sparsed.cluster(fleet.addresses, retry_seconds=0) as cluster:
        yield cluster
