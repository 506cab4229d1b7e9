"""Names, lifetimes, errors and private servers."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from conftest import BIN, ROOT, wait_until

import sparsed
from sparsed import _connection, _housekeeping, _rpc, errors
from sparsed.v1 import errors_pb2, service_pb2

from .conftest import laplacian, same, start


def test_has_the_version_of_the_server(gpu):
    assert gpu.info().version == sparsed.__version__


def test_has_a_class_for_each_reason():
    classes = [c for c in vars(errors).values() if isinstance(c, type) and "reason" in vars(c)]
    assert sorted(c.reason for c in classes) == sorted(errors_pb2.ErrorReason.keys())


def test_errors_name_their_cause(gpu):
    a = gpu.put(laplacian(4), "stiffness")
    with pytest.raises(errors.OperandMismatchError, match="x has 3 rows but A"):
        a @ np.ones(3)
    with pytest.raises(errors.ObjectNotFoundError, match="absent"):
        gpu["absent"]
    with pytest.raises(errors.OutOfMemoryError):
        gpu.fill(2**31, 0)
    with pytest.raises(errors.NotSymmetricError):
        gpu.solve(gpu.select(a, "lower"), np.ones(4), method="cg")
    with pytest.raises(ValueError, match="one of l1, l2, max"):
        gpu.norm([1.0], "frobenius")
    with pytest.raises(TypeError, match="@ multiplies"):
        a * np.ones(4)


@pytest.mark.parametrize("address", ["localhost", "localhost:70000", "unix:", ""])
def test_refuses_a_bad_address(address):
    with pytest.raises(ValueError, match="neither host:port nor unix:PATH"):
        sparsed.connect(address)


def test_names_the_server_that_is_not_there(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSED_SERVER", f"unix:{tmp_path}/none")
    with pytest.raises(errors.UnavailableError, match="cannot reach sparsed at unix:.*none"):
        sparsed.connect()


def test_a_named_object_outlives_its_client(gpu):
    with sparsed.connect(gpu.address) as other:
        other.put(laplacian(5), "A")
        unnamed = other.put([1.0])
    with pytest.raises(errors.UnavailableError, match="closed"):
        unnamed.numpy()
    assert [value.name for value in gpu.objects()] == ["A"]
    a = gpu["A"]
    assert repr(a).startswith("<sparsed.Matrix 'A' f64 5x5, 13 entries")
    assert a.info().bytes > 0
    same(a.rename("B"), laplacian(5))
    assert ("A" in gpu, "B" in gpu) == (False, True)
    a.rename(None)
    del a
    assert gpu.objects() == []


def test_dropped_results_make_room():
    with start(memory_limit="40MiB") as gpu:
        x = gpu.fill(2**21, 0)  # Only two of these fit.
        for _ in range(50):
            x = x + 1
        assert float(x.norm("max")) == 50


def test_frees_many_dropped_values_in_few_calls_and_keeps_no_caller_waiting(gpu, monkeypatch):
    with gpu.batch():
        values = [gpu.fill(1, k) for k in range(3000)]
    real, sizes, held_up = _connection.Connection.call, [], threading.Event()

    def call(self, method, request, *more, **options):
        if method is _rpc.DROP_OBJECTS:
            assert held_up.wait(60)
            sizes.append(len(request.handles))
        return real(self, method, request, *more, **options)

    monkeypatch.setattr(_connection.Connection, "call", call)
    del values[1:]
    kept = values[0] + 1
    assert not sizes
    held_up.set()
    assert {value.handle for value in gpu.objects()} == {values[0].handle, kept.handle}
    assert (sum(sizes) > 2800, len(sizes) <= 2) == (True, True)


def test_a_batch_takes_the_handles_of_dropped_results_along(gpu, monkeypatch):
    monkeypatch.setattr(_housekeeping, "_SECONDS_BEFORE_DROP", 3600)
    a, x = gpu.put(scipy.sparse.eye(3)), gpu.put(np.zeros(3))
    for _ in range(100):
        x = a @ x + 1
    with pytest.raises(errors.OperandMismatchError):
        a @ np.ones(2)
    with sparsed.connect(gpu.address) as other:
        assert {value.handle for value in other.objects()} == {a.handle, x.handle}
    same(x, np.full(3, 100))


def test_dropped_results_go_without_a_further_call_and_held_ones_stay(gpu):
    with sparsed.connect(gpu.address) as client:
        x, held = client.put([0.0]), []
        for turn in range(100):
            x = x + 1
            if turn % 9 == 0:
                held.append(x.rename(None) if turn % 2 else x)
        held.append((x + 1).rename("named").rename(None))
        client.fill(3, 0)
        wait_until(lambda: len(gpu.objects()) == len(held))
        assert [float(value.sum()) for value in held] == [*range(1, 101, 9), 101]
    assert (gpu.objects(), gpu.info().sessions) == ([], 2)


def test_renews_its_lease_and_recovers_from_losing_it(gpu):
    with sparsed.connect(gpu.address, lease=1) as client:
        x = client.put([1.0])
        time.sleep(1.6)
        same(x, np.ones(1))
        session = service_pb2.CloseSessionRequest(session=client._connection.session())
        gpu._connection.call(_rpc.CLOSE_SESSION, session)
        wait_until(lambda: not client._connection.current_session)
        same(client.put(np.ones(1 << 20)), np.ones(1 << 20))


def test_threads_have_batches_of_their_own(gpu):
    a = gpu.put(scipy.sparse.eye(400_000))

    def work(value):
        with gpu.batch():
            y = a @ np.full(400_000, value) + value
        return set(np.unique(y))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [{2 * value} for value in range(8)]


def test_local_says_what_went_wrong():
    with pytest.raises(FileNotFoundError, match="PATH"):
        sparsed.local("no-such-server")
    with pytest.raises(errors.UnavailableError, match="did not start"):
        start(memory_limit="much")


@pytest.mark.parametrize(("given", "taken"), [(None, "8"), ("2", "2")])
def test_a_private_server_takes_few_hardware_queues(given, taken, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CUDA_DEVICE_MAX_CONNECTIONS", raising=False)
    if given:
        monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", given)
    spy = Path("spy").resolve()
    spy.write_text(f'#!/bin/sh\necho $CUDA_DEVICE_MAX_CONNECTIONS >seen\nexec {BIN}/sparsed "$@"')
    spy.chmod(0o700)
    with sparsed.local(spy, backend="cpu"):
        assert Path("seen").read_text().strip() == taken


@pytest.mark.parametrize("ending", ["gpu.close()", "", "os.kill(os.getpid(), 9)"])
def test_a_private_server_goes_with_its_program(ending):
    program = f"""
import os, sparsed, concurrent.futures
with concurrent.futures.ThreadPoolExecutor() as pool:
    gpu = pool.submit(sparsed.local, {str(BIN / "sparsed")!r}, backend="cpu").result()
print(gpu.address, float(gpu.put([1.0, 2.0]).sum()), flush=True)
{ending}
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "client/python")}
    # This returns once the server, which shares stderr, has ended too.
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (-signal.SIGKILL if "kill" in ending else 0, "")
    address, total = done.stdout.split()
    assert total == "3.0"
    assert not Path(address.removeprefix("unix:")).parent.exists()
