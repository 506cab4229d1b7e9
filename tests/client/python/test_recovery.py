"""What a client can upload again after a restart or an expired lease, it does."""

import asyncio

import numpy as np
import pytest
from conftest import Server

import sparsed
from sparsed import _connection, _rpc, errors
from sparsed.v1 import service_pb2

from .conftest import laplacian, same

READER = "token-with-the-role-read"
WRITER = "token-with-the-role-write"
# Too large for a message.
LARGE = np.arange(20_000.0)


class Outages:
    """A server, and a way for it to lose all that its clients have left unnamed."""

    def __init__(self, folder, kind):
        (folder / "tokens").write_text(f"{READER} team read\n{WRITER} team write\n")
        self._flags = ["--tokens", folder / "tokens", "--data-dir", folder / "data"]
        self._flags += ["--shared-socket", folder / "regions", "--max-message-bytes=64KiB"]
        self._kind = kind
        self.server = Server(*self._flags)

    def connect(self, token=WRITER):
        return sparsed.connect(self.server.address, token=token, retry_seconds=60)

    def strike(self, client):
        if self._kind == "restart":
            self.server.process.kill()
            self.server.wait()
            self.server = Server(*self._flags, listen=self.server.address)
            return
        with self.connect() as other:  # As the end of a lease does, unknown to the client.
            if session := client._connection.current_session:
                closing = service_pb2.CloseSessionRequest(session=session)
                other._connection.call(_rpc.CLOSE_SESSION, closing)

    def strike_before(self, method, client, monkeypatch):
        """Returns a list that is empty once it has."""
        pending = [method]
        real = _connection.Connection._stub

        def stub(connection, called, channel):
            if called in pending:
                pending.clear()
                self.strike(client)
            return real(connection, called, channel)

        monkeypatch.setattr(_connection.Connection, "_stub", stub)
        return pending


@pytest.fixture(params=["restart", "lease"])
def outages(request, tmp_path):
    outages = Outages(tmp_path, request.param)
    yield outages
    outages.server.__exit__()


@pytest.mark.parametrize("token", [READER, WRITER])
@pytest.mark.parametrize("way", ["blocking", "asyncio"])
def test_operands_in_flight_are_uploaded_again(outages, monkeypatch, token, way):
    with outages.connect(token) as gpu:
        pending = outages.strike_before(_rpc.EXECUTE, gpu, monkeypatch)
        if way == "blocking":
            found = gpu.map("add", LARGE, 1).numpy()
        else:
            twin = sparsed.aio.AsyncClient(gpu)
            found = asyncio.run(twin.get(twin.map("add", LARGE, 1)))
        assert not pending
        np.testing.assert_array_equal(found, LARGE + 1)


@pytest.mark.parametrize("token", [READER, WRITER])
def test_a_prepared_function_comes_back_with_its_constants(outages, monkeypatch, token):
    with outages.connect() as writer:
        writer.put(np.array(2.0), "factor", persist=True)
    with outages.connect(token) as gpu:
        constant, traces = LARGE.copy(), []

        def function(v):
            traces.append(v.shape)
            return (v * gpu.named("factor") + constant).sum()

        pending = outages.strike_before(_rpc.PREPARE, gpu, monkeypatch)
        prepared = gpu.prepare(function, LARGE, fetch=True)
        constant[:] = 0
        for _ in range(2):
            outages.strike(gpu)
            assert prepared(LARGE) == 3 * LARGE.sum()
        assert (pending, len(traces)) == ([], 1)


def test_a_prepared_function_of_asyncio_comes_back(outages):
    async def main(gpu):
        prepared = await gpu.prepare(lambda v: v + LARGE, await gpu.put(LARGE))
        outages.strike(gpu)
        results = await asyncio.gather(*(prepared(k * LARGE) for k in range(3)))
        return [await gpu.get(result) for result in results]

    with outages.connect() as gpu:
        found = asyncio.run(main(sparsed.aio.AsyncClient(gpu)))
    np.testing.assert_array_equal(found, np.outer([1, 2, 3], LARGE))


def test_what_only_the_server_had_stays_lost(outages):
    with outages.connect() as gpu:
        a = gpu.put(laplacian(LARGE.size))
        prepared = gpu.prepare(lambda v: a @ v, LARGE)
        outages.strike(gpu)
        for use in (lambda: prepared(LARGE), lambda: a @ LARGE):
            with pytest.raises(errors.ObjectNotFoundError, match=a.handle):
                use()
        same(gpu.put(LARGE), LARGE)


@pytest.mark.parametrize("moment", ["before", "inside forward", "between", "inside backward"])
def test_a_layer_gives_the_same_gradients_across_an_outage(outages, monkeypatch, moment):
    torch = pytest.importorskip("torch")
    layers = pytest.importorskip("sparsed.torch")
    with outages.connect() as gpu:
        layer = layers.BlockSparseLinear(gpu, 16, 16, 8, [[1, 0], [1, 1]], activation="gelu")
        x = torch.randn(4, 16, requires_grad=True)
        y = layer(x)
        expected = y, *torch.autograd.grad(y.sum(), [x, *layer.parameters()])

        def reach(outside, inside):
            if moment == outside:
                outages.strike(gpu)
            elif moment == inside:
                outages.strike_before(_rpc.EXECUTE, gpu, monkeypatch)

        reach("before", "inside forward")
        y = layer(x)
        reach("between", "inside backward")
        found = y, *torch.autograd.grad(y.sum(), [x, *layer.parameters()])
        assert all(map(torch.equal, found, expected))


def test_a_layer_recovers_in_inference_mode(outages):
    torch = pytest.importorskip("torch")
    layers = pytest.importorskip("sparsed.torch")
    with outages.connect() as gpu:
        layer = layers.BlockSparseLinear(gpu, 8, 8, 8, [[1]])
        expected = layer(torch.ones(2, 8))
        outages.strike(gpu)
        with torch.inference_mode():
            assert torch.equal(layer(torch.ones(2, 8)), expected)
