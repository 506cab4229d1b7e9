"""Arrays of CuPy, PyTorch and JAX go in and out without leaving the GPU."""

import asyncio
import ctypes
import gc
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from conftest import ENVIRONMENT, NEEDS_GPU, ROOT, Server, wait_until
from numpy.testing import assert_array_equal

import sparsed
from sparsed import _connection, _dlpack, _rpc, _transfer, errors

from .conftest import laplacian, same, start
from .gpu_libraries import HostArray, open_library

N = 5000
A, X = laplacian(N), np.arange(N) % 7.0
needs_gpu = pytest.mark.skipif(not NEEDS_GPU, reason="needs a GPU")


def only(*names):
    return pytest.mark.parametrize("library", names, indirect=True)


writable = only("stand-in", "cupy", "torch")


@pytest.fixture(params=["stand-in", "cupy", "torch", "jax"])
def library(request, monkeypatch):
    return open_library(request.param, monkeypatch)


@pytest.fixture
def stays_on_gpu(monkeypatch, calls):
    """Fails the test if an array is read on the host, or travels in a message."""
    monkeypatch.setattr(_dlpack.GpuArray, "__array__", lambda *_, **__: pytest.fail("downloaded"))
    yield
    assert max(request.ByteSize() for _, request in calls) < 2000


def test_a_product_goes_there_and_back_in_one_request(gpu, library, calls, request):
    a = gpu.put(A)
    calls.clear()
    request.getfixturevalue("stays_on_gpu")
    y = library.from_dlpack(a @ library.put(X))
    assert [name for name, _ in calls if name != "CreateRegion"] == ["Execute"]
    assert_array_equal(library.get(y), A @ X)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4", "i8", "?"])
@pytest.mark.parametrize("shape", [(), (1,), (3, 700), (2, 3, 5)])
def test_every_type_goes_up_and_comes_back(gpu, library, stays_on_gpu, dtype, shape):
    values = np.asarray(np.random.default_rng(0).integers(0, 3, shape), dtype)
    back = library.get(library.from_dlpack(gpu.put(library.put(values))))
    assert (back.dtype, back.shape) == (values.dtype, shape)
    assert_array_equal(back, values)


def test_an_empty_array_and_a_type_that_the_server_lacks_give_the_usual_result(gpu, library):
    empty = gpu.put(library.put(np.zeros((0, 3))))
    assert library.get(library.from_dlpack(empty)).shape == (0, 3)
    small = np.arange(200, dtype=np.uint8)
    same(gpu.put(library.put(small)), small.astype("i4"))
    with pytest.raises(TypeError, match="complex"):
        gpu.put(library.put(np.ones(3, "c8")))


def test_the_server_converts_types(gpu, library, stays_on_gpu):
    a = gpu.put(laplacian(9))
    x = library.put(X[:9].astype("f4"))
    prepared = gpu.prepare(lambda v: a @ v, gpu.fill(9, 0))
    for y in a @ x, a @ library.put(X[:9].astype("i4")), prepared(x), a @ gpu.put(x, dtype="f64"):
        found = library.get(library.from_dlpack(y))
        assert found.dtype == "f8"
        assert_array_equal(found, laplacian(9) @ X[:9])
    assert gpu.put(x, "named", dtype="f16").name == "named"
    assert gpu["named"].dtype == "f2"


def test_a_large_array_goes_in_pieces(gpu, library, stays_on_gpu, monkeypatch):
    monkeypatch.setattr(_transfer, "_GPU_CHUNK", 7001)
    gpu._connection.server.memory_limit = 100_000  # Too little to lend a region for all of it.
    y = gpu.map("add", library.put(X), 1)
    assert_array_equal(library.get(library.from_dlpack(y)), X + 1)


@writable
def test_writing_to_an_export_changes_neither_the_object_nor_another_export(gpu, library):
    y = gpu.put(A) @ library.put(X)
    first, second = library.from_dlpack(y), library.from_dlpack(y)
    first[:] = -1
    assert_array_equal(library.get(second), A @ X)
    second[:] = -2
    same(y, A @ X)
    assert_array_equal(library.get(first), np.full(N, -1))


def test_an_export_outlives_later_results_its_value_its_client_and_its_server(library):
    with start() as gpu:
        exports = [library.from_dlpack(gpu.map("add", library.put(X), k)) for k in range(5)]
        for k in range(100):
            library.from_dlpack(gpu.map("add", library.put(X), -k))
        gpu.release_regions()
    del gpu
    gc.collect()
    assert_array_equal([library.get(export) for export in exports], X + np.c_[0:5])


@writable
def test_an_export_survives_a_killed_server_and_goes_to_the_next(library, tmp_path):
    flags = "--shared-socket", tmp_path / "regions", "--memory-limit=256MiB"
    server = Server(*flags)
    with sparsed.connect(server.address, retry_seconds=60) as gpu:
        y = library.from_dlpack(gpu.map("add", library.put(X), 1))
        server.process.kill()
        server.wait()
        y[:3] = 0
        expected = np.r_[0, 0, 0, X[3:] + 1]
        assert_array_equal(library.get(y), expected)
        with Server(*flags, listen=server.address):
            assert_array_equal(library.get(library.from_dlpack(gpu.map("add", y, 1))), expected + 1)


def test_an_export_is_an_operand_where_it_lies(gpu, library, calls):
    a = gpu.put(A)
    y = library.from_dlpack(a @ library.put(X))
    written = calls[-1][1].steps[0].outputs[0].region
    same(a @ y, A @ (A @ X))
    assert calls[-1][1].steps[0].spmv.x.dense.values.region == written


def test_a_loop_reuses_its_regions_and_release_gives_them_back(gpu, library, calls):
    a, x = gpu.put(A), library.put(X)
    for _ in range(200):
        library.from_dlpack(a @ x)
    assert [name for name, _ in calls].count("CreateRegion") <= 2
    del a
    gc.collect()
    gpu.release_regions()
    assert gpu.info().usage.bytes == 0


@writable
def test_a_deferred_step_reads_the_array_as_it_was(gpu, library, stays_on_gpu):
    x = library.put(X)
    with gpu.batch() as batch:
        y = gpu.map("add", x, 1)
        x[:] = 0
        del x  # And it may be freed.
        batch.fetch(y)
    for _ in range(2):
        found = library.from_dlpack(y)
        assert_array_equal(library.get(found), X + 1)
        found[:] = 0


def test_asyncio_takes_and_gives_them(gpu, library, stays_on_gpu):
    async def main(twin):
        y = await twin.put(library.put(X)) + library.put(X)
        return await twin.export(y, library.from_dlpack)

    assert_array_equal(library.get(asyncio.run(main(sparsed.aio.AsyncClient(gpu)))), 2 * X)


def test_without_shared_memory_they_go_through_the_host(gpu, library):
    with sparsed.connect(gpu.address, shared_memory=False) as remote:
        y = remote.put(A) @ library.put(X)
        assert y.__dlpack_device__() == (_dlpack.CPU, 0)
        assert_array_equal(np.from_dlpack(y), A @ X)
        with pytest.raises(BufferError, match="to the CPU or to CUDA"):
            y.__dlpack__(dl_device=(10, 0))


def test_an_export_that_the_server_has_no_room_for_goes_through_the_host(library):
    values = np.arange(2.0**20) % 5
    with start(memory_limit="12MiB", max_region_bytes="2MiB") as gpu:
        assert_array_equal(library.get(library.from_dlpack(gpu.put(values))), values)


def test_an_idle_client_gives_the_server_its_memory_back(gpu, library, monkeypatch):
    held = library.from_dlpack(gpu.map("add", library.put(np.ones(1 << 20)), 1))
    monkeypatch.setattr(_transfer, "_SECONDS_IDLE", 0)
    wait_until(lambda: gpu.info().usage.bytes == 8 << 20)
    assert library.get(library.from_dlpack(gpu.map("add", held, 1))).min() == 3


@only("stand-in")
def test_an_array_on_another_card_goes_through_the_host(gpu, library):
    y = gpu.put(A) @ HostArray(X, ordinal=1)
    capsule = y.__dlpack__(dl_device=(_dlpack.CUDA, 1))
    tensor = _dlpack._tensor_in(capsule)
    assert (tensor.device_id, ctypes.string_at(tensor.data, 8 * N)) == (1, (A @ X).tobytes())


@only("stand-in")
def test_strides_of_an_unknown_library_are_refused(gpu, library):
    with pytest.raises(ValueError, match="pass a contiguous copy"):
        gpu.put(HostArray(X[::2]))


@only("stand-in")
def test_memory_that_was_exported_is_reused_only_after_the_card_is_idle(gpu, library, calls):
    y = gpu.put(np.ones(1 << 18))
    address = library.from_dlpack(y).values.ctypes.data
    assert library.card.waits == 0
    assert library.from_dlpack(y).values.ctypes.data == address
    assert library.card.waits == 1


@only("cupy", "torch")
def test_strided_and_misaligned_arrays(gpu, library):
    a, wide = gpu.put(A), np.arange(3.0 * N + 1) % 11
    on_gpu = library.put(wide)
    exported = library.from_dlpack(gpu.put(wide))
    for source in on_gpu, exported:
        same(a @ source[1::3], A @ wide[1::3])
        same(a @ source[1 : N + 1], A @ wide[1 : N + 1])
        same(a @ source[1:].reshape(3, N).T, A @ wide[1:].reshape(3, N).T)


@only("cupy", "torch")
def test_calls_are_ordered_with_slow_kernels_on_the_current_stream(gpu, library):
    a, totals = gpu.put(A), []
    with library.side_stream():
        x = library.put(0 * X)
        for turn in range(1, 6):
            library.delay()
            x += 1  # Still queued when the call begins.
            y = library.from_dlpack(a @ x)
            x *= 1.0
            library.delay()
            y *= 2  # Still queued when the next call reads y.
            z = library.from_dlpack(a @ y)
            library.delay()
            totals.append(y + z)  # Still queued when their memory is wanted again.
            del y, z
            resident = gpu.fill(N, -turn)
            for _ in range(2):
                library.from_dlpack(resident)
        found = [library.get(total) for total in totals]
    once = 2 * (A @ np.ones(N))
    assert_array_equal(found, np.outer(range(1, 6), once + A @ once))


@only("cupy", "torch")
def test_memory_of_a_large_export_waits_for_the_kernels_that_read_it(gpu, library):
    ones, twos = gpu.fill(1 << 20, 1), gpu.fill(1 << 20, 2)
    with library.side_stream():
        library.from_dlpack(ones) * 1.0  # Loads the kernel, which would wait for the card.
        export = library.from_dlpack(ones)
        library.delay()
        copy = export * 1.0
        del export
        library.from_dlpack(twos)
        assert library.get(copy).max() == 1


@only("cupy", "torch")
@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_matrices_upload_from_the_gpu(gpu, library, stays_on_gpu):
    small = laplacian(64)
    if hasattr(library, "cupy"):
        sparse = pytest.importorskip("cupyx.scipy.sparse")
        rows = sparse.csr_matrix(scipy.sparse.csr_matrix(small))
        forms = [rows, rows.tocsc(), rows.tocoo(), rows.astype("f4")]
    else:
        dense = library.put(small.toarray())
        forms = [dense.to_sparse_csr(), dense.to_sparse_csc(), dense.to_sparse()]
        forms += [dense.to_sparse_bsr((2, 4)), dense.float().to_sparse_csr()]
    x = library.put(X[:64])
    for form in forms:
        for y in gpu.put(form) @ x, gpu.spmv(form, x), gpu.put(form, dtype="f32") @ x:
            assert_array_equal(library.get(library.from_dlpack(y)), small @ X[:64])


@needs_gpu
def test_the_named_conversions_share_memory_too(gpu, stays_on_gpu):
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    x = torch.arange(100, device="cuda", dtype=torch.bfloat16)
    y = gpu.put(x)
    assert torch.equal(y.torch("cuda"), x)
    assert y.cupy().dtype == np.float32
    assert_array_equal(y.cupy().get(), np.arange(100))
    assert_array_equal(gpu.put(cupy.arange(4)[::-1]).cupy().get(), [3, 2, 1, 0])


def test_a_short_server_does_without_regions(library):
    values = np.arange(2.0**20) % 5
    with start(memory_limit="20MiB", max_region_bytes="2MiB") as gpu:
        gpu._connection.server.memory_limit = 1 << 40  # So that the client tries regions first.
        same(gpu.map("add", library.put(values), 1), values + 1)


@only("stand-in")
def test_the_blocks_of_a_call_that_may_still_run_are_never_reused(gpu, library, calls, monkeypatch):
    a, real, slices = gpu.put(A), _connection.Connection.call, []

    def call(self, method, request, *more, **options):
        if method is _rpc.EXECUTE:
            slices.append(request.steps[0].outputs[0].region.region)
            if len(slices) == 2:
                raise errors.DeadlineExceededError("late")
        return real(self, method, request, *more, **options)

    monkeypatch.setattr(_connection.Connection, "call", call)
    a @ library.put(X)
    with pytest.raises(errors.DeadlineExceededError):
        a @ library.put(X)
    same(a @ library.put(X), A @ X)
    assert slices[0] == slices[1] != slices[2]


@needs_gpu
def test_a_client_that_dies_in_mid_call_harms_nobody(private_server, gpu):
    program = f"""
import os, threading, cupy, sparsed
gpu = sparsed.connect({gpu.address!r}, lease=1)
x = gpu.put(cupy.ones((2000, 64, 64)) + 64 * cupy.eye(64)).cupy()
threading.Timer(0.3, os._exit, [9]).start()
while True:
    gpu.cholesky_inverse(x).value.cupy()
"""
    environment = ENVIRONMENT | {"PYTHONPATH": str(ROOT / "client/python")}
    assert subprocess.run([sys.executable, "-c", program], env=environment).returncode == 9
    wait_until(lambda: private_server.info().memory_used == 0)
    same(gpu.put(A) @ X, A @ X)
