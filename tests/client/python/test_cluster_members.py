"""Which servers a cluster has, and when it gives up on one."""

import contextlib
import gc
import socket
import weakref

import numpy as np
import pytest
from client_certificates import NAME, make_certificates
from conftest import Server, wait_until
from unreliable import Refuser

import sparsed
from sparsed import _members, errors

from .fleet import FLAGS


def test_the_score_is_sha256_of_the_key_a_zero_and_the_id():
    # printf 'stiffness\0gpu-0' | sha256sum
    assert _members.score("stiffness", "gpu-0").hex().startswith("a700a8f59f1b5e3f4d38d25a59d92b84")


def test_a_name_stands_for_its_addresses_and_stays_the_tls_name(monkeypatch, tmp_path):
    monkeypatch.chdir(make_certificates(tmp_path))
    flags = *FLAGS, "--tls-cert", "server.pem", "--tls-key", "server.key"
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(Server(*flags, listen="127.0.0.2:0"))
        port = first.address.rpartition(":")[2]
        second = stack.enter_context(Server(*flags, listen=f"127.0.0.3:{port}"))
        answers = [(socket.AF_INET, 0, 0, "", (f"127.0.0.{n}", 0)) for n in (3, 2, 3)]
        monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: {NAME: answers}[host])
        monkeypatch.setenv("SPARSED_SERVER", f"{NAME}:{port}")
        cluster = stack.enter_context(sparsed.cluster(ca_cert="ca.pem"))
        members = [(member.address, member.up) for member in cluster.members]
        assert members == [(first.address, True), (second.address, True)]
        cluster.put([1.0], "x", replicas=2)
        assert list(cluster.get("x")) == [1]


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        (["::1", "127.0.0.1"], [f"{NAME}:1"]),
        (["::1", "127.0.0.1", "127.0.0.2"], ["127.0.0.1:1", "127.0.0.2:1"]),
        (["::1", "::2"], ["[::1]:1", "[::2]:1"]),
    ],
)
def test_takes_one_family_of_addresses(monkeypatch, hosts, expected):
    answers = [(socket.AF_INET6 if ":" in h else socket.AF_INET, 0, 0, "", (h, 0)) for h in hosts]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: answers)
    endpoints = _members.endpoints_of(f"{NAME}:1", _members.Credentials())
    assert [endpoint.address for endpoint in endpoints] == expected


def test_refuses_two_servers_of_one_id(gpu):
    with Server(*FLAGS, "--server-id", gpu.server_id) as twin:
        both = f"{gpu.address} and {twin.address} both.*--server-id"
        with pytest.raises(ValueError, match=both):
            sparsed.cluster([gpu.address, twin.address])


def test_needs_a_server_that_is_up(tmp_path):
    with pytest.raises(errors.UnavailableError, match="every server is down: .*/a .*/b "):
        sparsed.cluster(f"unix:{tmp_path}/a,unix:{tmp_path}/b")
    with pytest.raises(ValueError, match="at least one"):
        sparsed.cluster([])
    with pytest.raises(ValueError, match="neither host:port nor unix:PATH"):
        sparsed.cluster(f"unix:{tmp_path}/a,")


def test_connect_leaves_a_list_to_cluster(tmp_path):
    addresses = [f"unix:{tmp_path}/a", f"unix:{tmp_path}/b"]
    for given in (addresses, ",".join(addresses)):
        with pytest.raises(ValueError, match="use sparsed.cluster"):
            sparsed.connect(given)


def test_one_server_gets_the_calls_of_a_plain_client(gpu, calls):
    def use(client):
        calls.clear()
        assert client.put(np.eye(2), "x").version is None
        client.update("x", name="y")
        assert client.cholesky_inverse(client.get("y")).failures == 0
        client.delete("y")
        return [method for method, _ in calls]

    with sparsed.cluster(gpu.address) as cluster:
        assert use(cluster) == use(gpu)
        assert cluster.members == [(gpu.address, gpu.info().server_id, True)]


def test_another_client_of_the_same_server_lends_its_values(tmp_path):
    with Server(*FLAGS, "--listen", f"unix:{tmp_path}/a") as server:
        one, other = map(sparsed.connect, server.addresses)
        with one, other:
            assert float(one.put(1.0) + other.put(2.0)) == 3


@pytest.mark.parametrize("reason", ["SHUTTING_DOWN", "DEVICE_LOST"])
def test_work_leaves_a_server_that_stops_but_not_one_that_it_may_have_broken(gpu, reason):
    with Refuser([reason] * 9) as bad, sparsed.cluster([bad.address, gpu.address]) as cluster:
        outcomes = []
        for _ in range(2):
            try:
                outcomes.append(cluster.run(lambda client: float(client.fill(1, 7))))
            except errors.DeviceLostError:
                outcomes.append(0)
        assert bad.batches
        assert sorted(outcomes) == [0 if reason == "DEVICE_LOST" else 7, 7]


def test_a_cluster_ends_when_it_is_closed_or_dropped(gpu, tmp_path):
    servers = [gpu.address, f"unix:{tmp_path}/down"]
    with sparsed.cluster(servers) as cluster:
        kept = cluster.run(lambda client: client.fill(1, 7))
    with pytest.raises(errors.UnavailableError, match="closed"):
        cluster.get(kept.handle)
    assert gpu.objects() == []
    client = sparsed.cluster(servers).run(weakref.ref)

    def collected():
        gc.collect()
        return client() is None

    wait_until(collected)
