"""A server that a team shares: persistence, pins and roles."""

import asyncio

import numpy as np
import pytest
from conftest import Server

import sparsed
from sparsed import errors

from .conftest import laplacian, same

TOKENS = {role: f"token-with-the-role-{role}" for role in ("read", "write", "admin")}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """A message holds 8,192 numbers."""
    folder = tmp_path_factory.mktemp("team")
    lines = [f"{token} team {role} 256MiB\n" for role, token in TOKENS.items()]
    (folder / "tokens").write_text("".join(lines))
    flags = ["--tokens", folder / "tokens", "--data-dir", folder / "data"]
    flags += ["--shared-socket", folder / "regions", "--max-message-bytes=64KiB"]
    with Server(*flags) as server:
        yield server.address


@pytest.fixture
def admin(address):
    with sparsed.connect(address, token=TOKENS["admin"]) as client:
        client.put(laplacian(20), "A")
        yield client


@pytest.fixture
def reader(address, admin):
    with sparsed.connect(address, token=TOKENS["read"]) as client:
        yield client


def state_of(info):
    return info.name, info.persistent, info.pinned


def test_put_and_update_persist_and_pin(admin):
    x = admin.put([1.0], "x", persist=True, pin=True)
    assert state_of(x.info()) == ("x", True, True)
    assert state_of(x.update(pin=False, name="y").info()) == ("y", True, False)
    assert state_of(admin.update("y", persist=False)) == ("y", False, False)
    blocks = admin.put(np.ones((8, 8), "f4"), "W", block_size=8, persist=True)
    assert state_of(blocks.info()) == ("W", True, False)
    with pytest.raises(errors.InvalidRequestError):
        admin.put([1.0], persist=True)
    with pytest.raises(errors.QuotaExceededError):
        admin.fill(40 << 20, 0)


@pytest.mark.parametrize("options", [{}, {"block_size": 8}], ids=str)
def test_a_name_stays_persistent_unless_a_put_says_otherwise(admin, options):
    data = np.ones((8, 8), "f4")
    asked = [True, None, False, None]
    found = [admin.put(data, "kept", persist=p, **options).info().persistent for p in asked]
    assert found == [True, True, False, False]


def test_asyncio_has_the_same(address):
    async def main():
        async with sparsed.aio.connect(address, token=TOKENS["write"]) as gpu:
            x = await gpu.put([1.0], "x", persist=True)
            assert state_of(await gpu.update(x + 1, name="z", persist=True)) == ("z", True, False)
            with pytest.raises(errors.PermissionDeniedError):
                await gpu.update(x, pin=True)
        async with sparsed.aio.connect(address, token=TOKENS["read"]) as gpu:
            assert list(await gpu.get(await gpu.find("z") * 2)) == [4]
            assert (await gpu.get(gpu.fill(10_000, 1))).sum() == 10_000

    asyncio.run(main())


def test_a_reader_computes_and_holds_its_results_itself(reader):
    matrix, x = laplacian(20), np.arange(20.0)
    a = reader["A"]
    y = a @ (a @ x)
    same(y, matrix @ (matrix @ x))
    assert "in this process" in repr(y)
    same(a @ a, matrix @ matrix)
    assert (a @ a).nnz == 94
    result = reader.solve(a, matrix @ x, history=True)
    np.testing.assert_allclose(result.x.numpy(), x, atol=1e-6)
    assert result.history.shape == (result.iterations + 1,)
    same(reader.prepare(lambda v: a @ v + y, x)(x), matrix @ x + y.numpy())
    for change in (lambda: reader.put(x), lambda: y.rename("y"), a.delete):
        with pytest.raises(errors.PermissionDeniedError):
            change()


def test_a_reader_passes_what_is_large_through_regions(address, reader):
    matrix, x = laplacian(10_001), np.arange(10_001.0)
    same(reader.spmv(matrix, x), matrix @ x)
    with (
        sparsed.connect(address, token=TOKENS["read"], shared_memory=False) as afar,
        pytest.raises(errors.PermissionDeniedError, match="fit neither"),
    ):
        afar.spmv(matrix, x)
