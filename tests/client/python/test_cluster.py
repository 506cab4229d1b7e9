"""Several servers: where names go, and what a lost or added server changes."""

import collections
import itertools

import numpy as np
import pytest
from conftest import sparsectl, wait_until

import sparsed
from sparsed import _connection, _names, errors

from .conftest import laplacian, same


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


def test_a_read_does_not_wait_for_a_dead_server_and_uses_one_that_is_back(fleet, monkeypatch):
    real = _connection.Connection._connect

    def connect(connection, channel, **options):
        assert not options.get("wait_for_ready"), "it waited"
        real(connection, channel, **options)

    monkeypatch.setattr(_connection.Connection, "_connect", connect)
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
    assert last in fleet.holders("x")
    assert [list(cluster.get("x")) for _ in range(3)] == [[2]] * 3
    cluster.update("x", name="y")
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


def test_an_update_to_the_same_name_drops_no_copy_where_it_fails(fleet, cluster):
    cluster.put([1.0], "x", replicas=3)
    disk = fleet.data_dir("b")
    disk.rename(disk.with_name("away"))
    with pytest.raises(errors.SparsedError, match="did not take it"):
        cluster.update("x", name="x", persist=True)
    disk.with_name("away").rename(disk)
    assert fleet.holders("x") == set(fleet.addresses)


def test_a_name_that_moves_between_two_answers_is_found(fleet, cluster, monkeypatch):
    cluster.put([1.0], "x")
    missed, look_up = set(), _names.look_up

    def too_early_or_late(client, word):
        return look_up(client, word) if client.address in missed else missed.add(client.address)

    monkeypatch.setattr(_names, "look_up", too_early_or_late)
    assert list(cluster.get("x")) == [1]
