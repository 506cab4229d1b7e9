"""Connections that break, servers that refuse, and servers that restart."""

import asyncio
import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from conftest import Server, wait_until
from unreliable import Proxy, Refuser

import sparsed
from sparsed import errors

from .conftest import laplacian, same, start


@pytest.fixture(scope="module")
def direct():
    """What a lost reply leaves behind here disturbs no other test."""
    with start(listen="127.0.0.1:0") as owner:
        yield owner


@pytest.fixture
def proxy(direct):
    with Proxy(direct.address) as proxy:
        yield proxy


@pytest.fixture
def client(proxy):
    with sparsed.connect(proxy.address, retry_seconds=60) as client:
        yield client


@pytest.mark.parametrize("what", ["request", "reply"])
@pytest.mark.parametrize("way", ["operator", "method", "prepared", "asyncio"])
def test_a_batch_runs_once(client, proxy, way, what):
    a, x = client.put(2 * scipy.sparse.eye(3)), client.put(np.ones(3))
    prepared = client.prepare(lambda v: a @ v, x)
    before = len(client.objects())
    for _ in range(2):
        proxy.drop(what, x.handle.encode())

    async def later():
        return await sparsed.aio.AsyncClient(client).spmv(a, x)

    y = {
        "operator": lambda: a @ x,
        "method": lambda: client.spmv(a, x),
        "prepared": lambda: prepared(x),
        "asyncio": lambda: asyncio.run(later()),
    }[way]()
    assert (proxy.drops, len(client.objects())) == (2, before + 1)
    assert list(client.get(y.handle)) == [2, 2, 2]


def test_a_batch_that_the_break_has_stopped_runs_anew(direct, client, proxy):
    """Only a batch that the server had stopped, and then started again, can pass the deadline."""

    def until_it_runs():
        wait_until(lambda: direct.info().queued_requests == 1)

    def until_it_has_stopped():
        proxy.cut()
        wait_until(lambda: direct.info().queued_requests == 0)

    x = client.put([0.0])
    proxy.drop(lambda: (until_it_runs(), until_it_has_stopped()), x.handle.encode())

    def endless():
        with client.batch(timeout=1.5), client.repeat(2**31 - 1) as loop:
            v = loop.carry(x)
            loop.next(v, v + 1)
        return v

    with pytest.raises(errors.DeadlineExceededError):
        endless()


@pytest.mark.parametrize("shared_memory", [True, False])
def test_a_transfer_outlasts_lost_chunks(proxy, shared_memory):
    data = np.arange(3e6)
    with sparsed.connect(proxy.address, retry_seconds=60, shared_memory=shared_memory) as client:
        proxy.drop("reply", b"upload:")
        proxy.drop("request", b"upload:")
        x = client.put(data)
        proxy.drop("reply", x.handle.encode())
        same(x, data)
    assert proxy.drops == 3


def test_an_upload_whose_last_reply_is_lost_starts_over(client, proxy):
    proxy.drop("reply", b"upload:")
    same(client.put([1.0], "small"), np.ones(1))
    assert proxy.drops == 1


def test_a_change_by_name_is_never_sent_twice(client, proxy):
    x = client.put([1.0], "first")
    proxy.drop("reply", b"second")
    assert x.rename("second").name == "second"  # That goes by its handle.
    proxy.cut()
    client.rename("second", "third")
    proxy.drop("reply", b"third")
    with pytest.raises(errors.UnavailableError, match="may or may not have taken effect"):
        client.delete("third")


def test_only_a_refusal_for_now_is_retried_and_only_what_keeps_has_an_id():
    reasons = ["QUEUE_FULL", "SHUTTING_DOWN", "DEVICE_LOST", "QUEUE_FULL", "INTERNAL"]
    with Refuser(reasons) as server, sparsed.connect(server.address, retry_seconds=60) as gpu:
        with pytest.raises(errors.DeviceLostError):
            gpu.fill(3, 0)
        with pytest.raises(errors.InternalError):
            gpu._wrap(gpu._promote(laplacian(2))[0]).matvec(np.ones(2))
    ids = [batch.request_id for batch in server.batches]
    assert ids == [ids[0]] * 3 + [""] * 2
    assert ids[0]


@pytest.mark.parametrize(
    "bound", [{"retry_seconds": 0.2}, {"retry_seconds": 3600, "timeout": 0.5}], ids=str
)
def test_retries_end(bound):
    with (
        Refuser(itertools.repeat("QUEUE_FULL")) as server,
        sparsed.connect(server.address, **bound) as gpu,
        pytest.raises((errors.QueueFullError, errors.DeadlineExceededError)),
    ):
        gpu.fill(3, 0)
    assert 1 <= len(server.batches) <= 7


@contextlib.contextmanager
def doomed(*flags):
    """The address of a server that is killed when the block ends."""
    server = Server(*flags)
    try:
        yield server.address
    finally:
        server.process.kill()
        server.process.communicate()


@pytest.mark.parametrize("first", ["product", "download", "upload", "delete", "asyncio"])
def test_a_client_outlives_its_server(first, tmp_path):
    flags = ["--data-dir", tmp_path / "data", "--shared-socket", tmp_path / "regions"]
    data = np.arange(1e6)
    with doomed(*flags) as address:
        gpu = sparsed.connect(address, retry_seconds=60)
        gpu.put(data, "bulk", persist=True)
        gpu.put(laplacian(3), "A", persist=True)
        old = gpu.fill(3, 1)
    with Server(*flags, listen=address), gpu:
        if first == "product":
            same(gpu["A"] @ np.ones(3), laplacian(3) @ np.ones(3))
        elif first == "download":
            same(gpu["bulk"], data)
        elif first == "upload":
            same(gpu.put(-data), -data)
        elif first == "delete":
            gpu.delete("bulk")
        else:
            twin = sparsed.aio.AsyncClient(gpu)
            assert list(asyncio.run(twin.get(twin.fill(2, 7)))) == [7, 7]
        with pytest.raises(errors.ObjectNotFoundError):
            old.numpy()
        same(gpu["A"], laplacian(3))


def test_a_call_awaits_a_server_that_is_away():
    with doomed() as address:
        gpu = sparsed.connect(address, retry_seconds=60)

    async def across_the_gap():
        twin = sparsed.aio.AsyncClient(gpu)
        calls = asyncio.gather(twin.get(twin.fill(1, 7)), twin.objects())
        await asyncio.sleep(0.2)
        with Server(listen=address), gpu:
            return await calls

    assert list(asyncio.run(across_the_gap())[0]) == [7]


def test_a_batch_that_found_no_connection_is_known_not_to_have_run():
    with doomed() as address:
        gpu = sparsed.connect(address, retry_seconds=0)
    with gpu:
        with pytest.raises(errors.UnavailableError):
            gpu.find("x")  # Only a call shows that the connection has broken.
        with pytest.raises(errors.UnavailableError, match="^cannot reach"):
            gpu.fill(1, 0)


def test_a_server_that_stops_is_never_taken_for_a_cancel():
    def call_until_it_fails(client):
        with client, pytest.raises(errors.UnavailableError):  # noqa: PT012
            while True:
                client.info()

    for _ in range(3):
        with ThreadPoolExecutor() as pool, Server() as server:
            clients = [sparsed.connect(server.address, retry_seconds=0) for _ in range(4)]
            calls = [pool.submit(call_until_it_fails, client) for client in clients]
        for call in calls:
            call.result()
