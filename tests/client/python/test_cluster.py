"""Several servers: where names go, and what a lost or added server changes."""

import collections
import contextlib
import itertools
import threading

import numpy as np
import pytest
from conftest import sparsectl, wait_until

import sparsed
from sparsed import _connection, errors

from .conftest import laplacian, same
from .fleet import Fleet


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


def key_on(cluster, address):
    keys = map("key{}".format, itertools.count())
    return next(key for key in keys if cluster.placement(key) == [address])


def places(cluster):
    found = collections.defaultdict(set)
    for address, values in cluster.objects().items():
        for value in values:
            found[value.name].add(address)
    return found


def test_names_spread_evenly_whatever_the_order_of_the_list(fleet, cluster):
    names = [f"m{i}" for i in range(3000)]
    homes = [cluster.placement(name)[0] for name in names]
    assert all(900 < homes.count(address) < 1100 for address in fleet.addresses)
    for name in names[:12]:
        cluster.put([1.0], name)
    assert places(cluster) == {name: {home} for name, home in zip(names[:12], homes, strict=False)}
    with sparsed.cluster(", ".join(reversed(fleet.addresses))) as other:
        assert [other.placement(name)[0] for name in names] == homes


def test_a_name_that_looks_like_a_handle_is_refused(cluster):
    cluster.put([1.0], "x")
    for write in (
        lambda: cluster.put([1.0], "obj:1"),
        lambda: cluster.update("x", name="obj:1"),
        lambda: cluster.run(print, writes="obj:1"),
    ):
        with pytest.raises(ValueError, match="taken for a handle"):
            write()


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


def test_agrees_with_sparsectl(fleet, cluster, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    servers = "--server", ",".join(fleet.addresses)
    np.save("x.npy", np.arange(3.0))
    expected = {}
    for name in ("stiffness", "mass", "größe", "m0"):
        sparsectl(*servers, "put", "x.npy", "--name", name)
        sparsectl(*servers, "put", "x.npy", "--name", f"{name}.2", "--replicas", 2)
        sparsectl(*servers, "put", "x.npy", "--name", f"{name}.near", "--affinity", name)
        expected[name] = expected[f"{name}.near"] = set(cluster.placement(name))
        expected[f"{name}.2"] = set(cluster.placement(f"{name}.2", 2))
    assert places(cluster) == expected
    assert list(cluster.get("mass.2")) == [0, 1, 2]
    cluster.put([4.0, 5.0], "mass.2", replicas=2, affinity="elsewhere")
    sparsectl(*servers, "get", "@mass.2", "-o", "y.npy")
    assert list(np.load("y.npy")) == [4, 5]


def test_replicas_share_a_version_and_the_reads(fleet, cluster):
    first = cluster.put(laplacian(4), "A", replicas=2)
    copies = cluster.map(lambda gpu, _, a: (gpu.address, a.version), range(4), "A")
    assert set(copies) == {(address, first.version) for address in cluster.placement("A", 2)}
    assert cluster.put(laplacian(4), "A").version not in (first.version, None)
    assert fleet.holders("A") == set(cluster.placement("A"))
    with pytest.raises(ValueError, match="from 1 to 3"):
        cluster.put(laplacian(4), "A", replicas=4)


def test_killing_a_server_during_a_job_costs_no_result(fleet, cluster):
    cluster.put(laplacian(50), "A", replicas=3)
    doomed = threading.Lock()
    begun = []

    def work(gpu, k, a):
        begun.append((gpu.server_id, k))
        y = a @ np.full(50, float(k))
        if gpu.server_id == "b" and k >= 10 and doomed.acquire(blocking=False):
            fleet.kill("b")
        return y.numpy()

    results = cluster.map(work, range(60), "A")
    np.testing.assert_array_equal(results, [laplacian(50) @ np.full(50, k) for k in range(60)])
    assert len(begun) > 60
    assert {id for id, _ in begun} == set("abc")
    assert [member.up for member in cluster.members] == [True, False, True]


def test_a_read_does_not_wait_for_a_dead_server_and_uses_one_that_is_back(fleet, monkeypatch):
    monkeypatch.setattr(_connection.Connection, "_prober", lambda *_: pytest.fail("it waited"))
    with sparsed.cluster(fleet.addresses, retry_seconds=60) as cluster:
        cluster.put([1.0], "x", replicas=3, persist=True)
        fleet.kill("a")
        assert cluster.map(lambda gpu, _, x: float(x), range(6), "x") == [1] * 6
        with sparsed.cluster(fleet.addresses) as late:
            assert list(late.get("x")) == [1]
            assert late.members[0] == (fleet.address("a"), "", False)
        fleet.start("a")
        wait_until(lambda: cluster.run(lambda gpu, x: (gpu.server_id, float(x)), "x") == ("a", 1))


def test_a_name_on_a_dead_server_is_not_called_missing(fleet, cluster):
    cluster.put([1.0], "x", affinity=key_on(cluster, fleet.address("c")))
    assert ("x" in cluster, "y" in cluster) == (True, False)
    fleet.kill("c")
    with pytest.raises(errors.UnavailableError, match=f"are down: {fleet.address('c')}"):
        cluster.get("x")
    assert list(cluster.objects()) == fleet.addresses[:2]


def test_no_old_matrix_comes_back_after_a_server_is_added(fleet, cluster):
    names = [f"matrix{i}" for i in range(16)]
    for name in names:
        cluster.put([1.0], name)
    fleet.start("d")
    with sparsed.cluster(fleet.addresses) as grown:
        moved = [name for name in names if grown.placement(name) != cluster.placement(name)]
        assert {grown.placement(name)[0] for name in moved} == {fleet.address("d")}
        assert [list(grown.get(name)) for name in names] == [[1]] * 16
        rebound, deleted = moved[:2]
        grown.put([2.0], rebound)
        assert fleet.holders(rebound) == {fleet.address("d")}
        assert list(grown.get(rebound)) == [2]
        for name in (rebound, deleted):
            grown.delete(name)
            assert not fleet.holders(name)
            with pytest.raises(errors.ObjectNotFoundError):
                grown.delete(name)


def test_no_old_matrix_comes_back_with_a_replica_that_was_down(fleet, cluster):
    held = cluster.put([1.0], "x", replicas=2, persist=True)
    down = cluster.placement("x", 2)[1]
    fleet.kill(fleet.id_at(down))
    for write in (
        lambda: cluster.put([2.0], "x", replicas=2),
        lambda: cluster.delete("x"),
        lambda: cluster.update("x", name="y"),
        lambda: cluster.run(lambda gpu: gpu.put([2.0], "x"), writes="x"),
        lambda: cluster.run(lambda gpu, x: x.delete(), "x"),
        held.delete,
    ):
        with pytest.raises(errors.UnavailableError, match=f"nothing was changed.*: {down}"):
            write()
        assert sum(member.up for member in cluster.members) == 2
        assert list(cluster.get("x")) == [1]
    fleet.start(fleet.id_at(down))
    cluster.put([2.0], "x", persist=True)
    assert fleet.holders("x") == set(cluster.placement("x"))
    cluster.delete("x")
    for id in "abc":
        fleet.kill(id)
        fleet.start(id)
    assert "x" not in cluster


def test_a_write_that_loses_a_server_names_it(fleet, cluster, monkeypatch):
    cluster.put([1.0], "x", replicas=3, persist=True)
    last = cluster.placement("x", 3)[2]
    upload = sparsed.Client.put

    def put(*arguments):
        fleet.kill(fleet.id_at(last))
        return upload(*arguments)

    monkeypatch.setattr(sparsed.Client, "put", put)
    with pytest.raises(errors.UnavailableError, match=f"did not drop their old copy: {last}"):
        cluster.put([2.0], "x")
    fleet.start(fleet.id_at(last))
    wait_until(lambda: all(member.up for member in cluster.members))
    with pytest.raises(errors.CopiesDisagreeError, match="put or delete that name again"):
        cluster.get("x")
    cluster.delete("x")
    assert not fleet.holders("x")


def test_a_put_that_no_server_takes_leaves_the_old_matrix(fleet, cluster):
    cluster.put([1.0], "x", replicas=3)
    with pytest.raises(errors.InvalidRequestError, match="no server took"):
        cluster.put([2.0], "x" * 300)
    with pytest.raises(errors.OutOfMemoryError, match="nothing was changed"):
        cluster.put(np.zeros(40 << 20), "x")
    assert places(cluster) == {"x": set(fleet.addresses)}


def test_copies_without_a_version_disagree(fleet, cluster):
    for count, address in enumerate(fleet.addresses[:2]):
        assert ("x" in cluster) == bool(count)
        with sparsed.connect(address) as gpu:
            gpu.put([1.0], "x")
    with pytest.raises(errors.CopiesDisagreeError, match=", ".join(fleet.addresses[:2])):
        cluster.find("x")


def test_operands_that_live_apart_say_how_to_meet(fleet, cluster):
    here, there = fleet.addresses[:2]
    a = cluster.put(laplacian(3), "A", affinity=key_on(cluster, here))
    x = cluster.put(np.ones(3), "x", affinity=key_on(cluster, there))
    with pytest.raises(errors.OperandsApartError, match=f"'A' is on {here}; 'x' is on {there}"):
        cluster.find("A", "x")
    for combine in (lambda: a @ x, lambda: x @ a, lambda: x + a.diagonal(), lambda: a.T @ x):
        with pytest.raises(errors.OperandsApartError, match="same affinity= key"):
            combine()
    for options in ({"affinity": key_on(cluster, here)}, {"replicas": 3}):
        cluster.put(np.ones(3), "x", **options)
        a, x = cluster.find("A", "x")
        same(a @ x, laplacian(3) @ np.ones(3))


def test_changes_reach_every_copy(fleet, cluster):
    cluster.put([9.0], "y", replicas=3)
    x = cluster.put([1.0], "x", replicas=2)
    homes = set(cluster.placement("x", 2))
    assert list(cluster.get(x.handle)) == [1]
    assert x.rename("y").name == "y"
    assert places(cluster) == {"y": homes}
    cluster.update("y", persist=True)
    assert [v.info().persistent for vs in cluster.objects().values() for v in vs] == [True] * 2
    x.rename(None)
    assert places(cluster) == {None: set(cluster.placement("x"))}
    cluster.put([9.0], "z", replicas=3)
    assert x.rename("z").version
    assert places(cluster) == {"z": set(cluster.placement("x"))}
    cluster.put([1.0], "z", replicas=3).delete()
    assert not places(cluster)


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


def test_an_update_to_the_same_name_drops_no_copy_where_it_fails(fleet, cluster):
    cluster.put([1.0], "x", replicas=3)
    disk = fleet.data_dir("b")
    disk.rename(disk.with_name("away"))
    with pytest.raises(errors.SparsedError, match="did not take it"):
        cluster.update("x", name="x", persist=True)
    disk.with_name("away").rename(disk)
    assert fleet.holders("x") == set(fleet.addresses)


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
