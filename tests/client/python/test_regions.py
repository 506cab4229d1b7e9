"""NumPy's arrays cross a kept region, and the server works on them where they lie."""

import os
import threading

import numpy as np
import pytest
import scipy.sparse
from conftest import wait_until
from numpy.testing import assert_array_equal

import sparsed
from sparsed import _copy, _region, _rpc, _transfer, errors
from sparsed.v1 import service_pb2

from .conftest import laplacian, same, start


def methods(calls):
    return [name for name, _ in calls if name != "CreateRegion"]


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("rows", [10, 6400, 100_000])
def test_a_product_with_a_local_vector_is_one_request(gpu, calls, shared, rows):
    matrix, x = laplacian(rows), np.arange(rows) % 9.0
    with sparsed.connect(gpu.address, shared_memory=shared) as client:
        a = client.put(matrix)
        calls.clear()
        y = a @ x
        first = y.numpy()
        assert methods(calls) == ["Execute"]
        assert_array_equal(first, matrix @ x)
        first[:] = 0
        same(y, matrix @ x)
        same(client.find(y.handle), matrix @ x)


def test_large_vectors_reuse_one_pair_of_regions(gpu, calls, monkeypatch):
    monkeypatch.setattr(_copy, "HELPERS", 3)
    rows = 1_000_003
    a, results = gpu.put(scipy.sparse.identity(rows, format="csr")), []
    gpu.release_regions()
    calls.clear()
    for k in range(4):
        results.append((a @ (k + np.arange(rows, dtype=float))).numpy())
    assert [name for name, _ in calls] == ["CreateRegion"] * 2 + ["Execute"] * 4
    assert max(request.ByteSize() for _, request in calls) < 1000
    assert_array_equal(results, np.c_[0:4] + np.arange(rows))


def test_results_that_nobody_reads_hold_a_bounded_number_of_blocks(gpu, calls):
    x = np.ones(1 << 17)
    held = [gpu.map("add", x, k) for k in range(40)]
    assert [name for name, _ in calls].count("CreateRegion") <= _transfer._MAX_PREFETCHED + 2
    assert [y.numpy()[-1] for y in held] == list(range(1, 41))


def test_a_large_result_of_a_small_operand_is_not_fetched_unasked(gpu, calls):
    wide = gpu.fill((100_000, 3), 1)
    wide + np.ones(3)
    (output,) = calls[-1][1].steps[-1].outputs
    assert (output.HasField("region"), output.encoding) == (False, 0)


def test_a_deleted_result_is_gone(gpu):
    y = gpu.map("add", np.ones(5000), 1)
    y.delete()
    replaced = gpu.map("add", np.ones(5000), 1).rename("y")
    gpu.put([1.0], "y")
    for gone in y, replaced:
        with pytest.raises(errors.ObjectNotFoundError):
            gone.numpy()


def test_a_forked_child_never_reads_the_parents_region(gpu):
    y = gpu.map("add", np.ones(5000), 1)
    if (child := os.fork()) == 0:
        try:
            y.numpy()
        except errors.UnavailableError:
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_an_idle_client_gives_its_regions_back(gpu, monkeypatch):
    monkeypatch.setattr(_transfer, "_SECONDS_IDLE", 3600)
    unread = gpu.map("add", np.ones(1 << 20), 1)
    assert gpu.info().usage.bytes == 24 << 20
    monkeypatch.setattr(_transfer, "_SECONDS_IDLE", 0)
    wait_until(lambda: gpu.info().usage.bytes == 8 << 20)
    same(unread, np.full(1 << 20, 2))


def test_a_retry_under_the_users_own_request_id_is_the_same_request(gpu):
    x, handles = np.ones(50_000), []
    for _ in range(2):
        gpu.fill(3, 0)  # Leaves a handle to drop.
        gpu.map("add", x, 2)  # Moves the pool on.
        with gpu.batch(request_id="again"):
            handles.append(gpu.map("add", x, 1))
    assert handles[0].handle == handles[1].handle


def test_threads_share_the_pool(gpu):
    wrong = []

    def work(k):
        for size in [3000, 20_000, 200_000] * 8:
            x = np.full(size, float(k))
            wrong.append((gpu.map("add", x, x).numpy() != 2 * k).any())

    threads = [threading.Thread(target=work, args=[k]) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(wrong), any(wrong)) == (96, False)


def test_works_where_the_server_has_no_room_for_regions():
    with start(max_region_bytes=1) as gpu:
        for size in 5000, 1_000_000:
            same(gpu.map("add", np.ones(size), 1), np.full(size, 2))


def test_a_client_that_scribbles_on_its_region_harms_nobody(gpu):
    n = 256
    region = _region.Region(gpu._connection, 1 << 20, None)
    numbers = region.memory.view(float)
    a = gpu.put(laplacian(n))

    def dense(*shape):
        values = {"region": region.slice(0, 8 * int(np.prod(shape)))}
        return {"dense": {"shape": shape, "values": values}}

    to_region = [{"region": region.slice(1 << 19, 1 << 19)}]
    handle = {"handle": a.handle}
    batches = [
        [{"spmv": {"a": handle, "x": dense(n, 8)}, "outputs": to_region}],
        [{"cholesky_inverse": {"a": dense(64, 16, 16)}, "outputs": to_region}],
        [{"to_blocks": {"a": dense(n, n), "block_size": 8, "dtype": "D_TYPE_F32"}}],
        [{"solve": {"a": handle, "b": dense(n), "max_iterations": 20}}],
    ]
    done = threading.Event()

    def scribble():
        while not done.is_set():
            for value in 0, np.nan, 1, -np.inf:
                numbers[:] = value

    with sparsed.connect(gpu.address) as other:
        scribbler = threading.Thread(target=scribble)
        scribbler.start()
        try:
            for steps in batches * 10:
                gpu._connection.call(_rpc.EXECUTE, service_pb2.ExecuteRequest(steps=steps))
                same(other.find(a.handle) @ np.ones(n), laplacian(n) @ np.ones(n))
        finally:
            done.set()
            scribbler.join()


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("dtype", ["f16", "f64", "i64"])
def test_dlpack_gives_a_copy_on_the_host_without_a_shared_card(gpu, library, dtype):
    module = pytest.importorskip(library)
    with sparsed.connect(gpu.address, shared_memory=False) as remote:
        y = remote.put([[1, 2], [3, 4]], dtype=dtype)
        found = np.asarray(module.from_dlpack(y))
        assert (found.dtype, found.tolist()) == (y.dtype, [[1, 2], [3, 4]])
        with pytest.raises(BufferError, match="without a copy"):
            y.__dlpack__(copy=False)
