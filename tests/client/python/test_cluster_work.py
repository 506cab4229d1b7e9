"""Several servers: where work goes, when it starts over, and what it leaves."""

import contextlib
import threading

import numpy as np
import pytest
from conftest import wait_until

import sparsed
from sparsed import errors

from .conftest import laplacian, same


def test_a_write_that_cannot_be_published_is_no_success(fleet, cluster):
    def work(gpu):
        gpu.put([2.0], "x")
        fleet.kill(fleet.id_at(gpu.address))
        with pytest.raises(errors.UnavailableError):
            cluster.delete("other")

    cluster.put([1.0], "x", replicas=3)
    with pytest.raises(errors.UnavailableError, match="old copies were left alone"):
        cluster.run(work, writes="x")


def test_failed_work_on_a_restarted_server_costs_no_replica(fleet, cluster):
    def work(gpu):
        fleet.kill(fleet.id_at(gpu.address))
        fleet.start(fleet.id_at(gpu.address))
        with contextlib.suppress(errors.UnavailableError):
            gpu.info()
        raise KeyError

    cluster.put([1.0], "x", replicas=3, persist=True)
    with pytest.raises(KeyError):
        cluster.run(work, writes="x")
    assert len(fleet.holders("x")) == 3


def test_killing_a_server_during_a_job_costs_no_result(fleet, cluster):
    cluster.put(laplacian(50), "A", replicas=3)
    doomed = threading.Lock()
    begun = []

    def work(gpu, k, a):
        begun.append((gpu.server_id, k))
        y = a @ gpu.fill(50, float(k))
        if gpu.server_id == "b" and k >= 10 and doomed.acquire(blocking=False):
            fleet.kill("b")
        return y.numpy()

    results = cluster.map(work, range(60), "A")
    np.testing.assert_array_equal(results, [laplacian(50) @ np.full(50, k) for k in range(60)])
    assert len(begun) > 60
    assert {id for id, _ in begun} == set("abc")
    assert [member.up for member in cluster.members] == [True, False, True]


@pytest.mark.parametrize("fails", [False, True])
def test_what_work_writes_replaces_every_old_copy(fleet, cluster, fails):
    cluster.put([1.0], "x")
    for name in ("y", "untouched"):
        cluster.put([9.0], name, replicas=3)

    def work(gpu, x):
        with gpu.batch():
            (x + 1).rename("y")
        return 1 / (not fails)

    if fails:
        with pytest.raises(ZeroDivisionError):
            cluster.run(work, "x", writes=["y", "untouched"])
    else:
        assert cluster.run(work, "x", writes=["y", "untouched"]) == 1
    assert fleet.holders("y") == fleet.holders("x")
    assert (list(cluster.get("y")), len(cluster["y"].version)) == ([2], 32)
    assert fleet.holders("untouched") == set(fleet.addresses)


def test_work_starts_over_only_if_its_own_operand_went(cluster):
    cluster.put([1.0], "x", replicas=2)
    runs = []

    def overtaken(gpu, x):
        runs.append(x.version)
        if len(runs) == 1:
            cluster.put([2.0], "x")
        return float(x)

    assert cluster.run(overtaken, "x") == 2
    with pytest.raises(errors.ObjectNotFoundError, match="absent"):
        cluster.run(lambda gpu, x: runs.append(None) or gpu["absent"], "x")
    assert len(runs) == 3


def test_work_waits_for_the_one_server_that_has_all_its_operands(fleet, cluster):
    for name, without in (("x", "a"), ("y", "c")):
        cluster.put([1.0], name, replicas=3, persist=True)
        with sparsed.connect(fleet.address(without)) as gpu:
            gpu[name].delete()
    with sparsed.cluster(fleet.addresses, retry_seconds=60) as patient:
        fleet.kill("b")
        restart = threading.Timer(0.2, fleet.start, "b")
        restart.start()
        assert patient.run(lambda gpu, x, y: float(x + y), "x", "y") == 2
        restart.join()


def batch_of(count, order=8):
    roots = np.random.default_rng(0).standard_normal((count, order, order))
    return roots @ roots.transpose(0, 2, 1) + np.eye(order)


@pytest.mark.parametrize("packed", [False, True])
def test_a_split_cholesky_batch_gives_what_one_server_does(fleet, cluster, calls, packed):
    batch = batch_of(4001)
    batch[[2000, 4000], 2, 2] = -1
    batch = batch[:, *np.tril_indices(8)] if packed else batch
    options = {"packed": packed, "log_determinant": True}
    with sparsed.connect(fleet.address("a")) as gpu:
        with pytest.warns(sparsed.NumericalWarning) as warned_by_one:
            one = gpu.cholesky_inverse(batch, **options)
        with pytest.raises(errors.NumericalFailureError) as raised_by_one:
            gpu.cholesky_inverse(batch, require_success=True, **options)
        calls.clear()
        with pytest.warns(sparsed.NumericalWarning) as warned:
            split = cluster.cholesky_inverse(batch, **options)
        assert len({request.session for method, request in calls if method == "Execute"}) == 3
        for output in ("value", "info", "log_determinant"):
            same(getattr(split, output), getattr(one, output).numpy())
    assert split.failures == one.failures == 2
    assert [(str(w.message), w.filename) for w in warned] == [
        (str(warned_by_one[0].message), __file__)
    ]
    with pytest.raises(errors.NumericalFailureError) as raised:
        cluster.cholesky_inverse(batch, require_success=True, **options)
    assert str(raised.value) == str(raised_by_one.value)


def test_inverts_any_batch_with_a_server_lost(fleet, cluster):
    batch = batch_of(3000)
    few = cluster.put(batch[:2], "few", replicas=3)
    np.testing.assert_allclose(cluster.cholesky_inverse(few).value, np.linalg.inv(batch[:2]))
    fleet.kill("c")
    for given, dense in ((batch, batch), (batch[0], batch[0]), ("few", batch[:2])):
        result = cluster.cholesky_inverse(given)
        assert (result.failures, result.info.shape) == (0, dense.shape[:-2])
        np.testing.assert_allclose(result.value, np.linalg.inv(dense), atol=1e-12)


def test_inverts_from_factors(cluster):
    batch = batch_of(3000)
    factors = np.linalg.cholesky(batch)
    cluster.put(factors, "put")

    def factor(gpu):
        with gpu.batch():
            return gpu.cholesky(batch, triangle="upper").value.rename("own")

    own = cluster.run(factor, writes="own")
    for given, factored in (factors, True), ("put", True), (own, None), ("own", None):
        result = cluster.cholesky_inverse(given, factored=factored)
        np.testing.assert_allclose(result.value, np.linalg.inv(batch), atol=1e-12)


def test_work_that_raises_after_a_persistent_put_leaves_no_old_copy(fleet, cluster):
    def work(gpu):
        gpu.put([2.0], "x", persist=True)
        raise KeyError

    cluster.put([1.0], "x", replicas=3, persist=True)
    with pytest.raises(KeyError):
        cluster.run(work, writes="x")
    assert (list(cluster.get("x")), len(fleet.holders("x"))) == ([2], 1)


def test_work_passes_over_servers_that_are_full(fleet, cluster):
    def fill(address):
        with sparsed.connect(address) as gpu:
            wait_until(lambda: gpu.info().memory_used == 0)
            gpu.put(np.zeros(255 << 17), name="ballast", pin=True)  # Or it would spill.

    def work(gpu, _):
        return gpu.put(np.zeros(1 << 20))._client.address

    for address in fleet.addresses[1:]:
        fill(address)
    assert cluster.map(work, range(6)) == fleet.addresses[:1] * 6
    fill(fleet.addresses[0])
    with pytest.raises(errors.OutOfMemoryError, match=r"^unix:.*needs 8\.0 MiB"):
        cluster.map(work, [0])


def test_the_result_of_a_split_batch_can_be_put(cluster):
    inverses = cluster.cholesky_inverse(np.tile(4 * np.eye(8), (3000, 1, 1))).value
    with pytest.raises(RuntimeError, match="put it first"):
        inverses.rename("inverses")
    cluster.put(inverses, "inverses", replicas=2)
    assert np.array_equal(cluster.get("inverses"), np.tile(np.eye(8) / 4, (3000, 1, 1)))
