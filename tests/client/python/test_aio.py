import asyncio

import numpy as np
import pytest
from conftest import BIN

import sparsed

from .conftest import laplacian

A = laplacian(20)
X = np.arange(20.0)


@pytest.fixture
def run(gpu):
    async def connected(test):
        async with sparsed.aio.connect(gpu.address) as client:
            await test(client, await client.put(A))

    return lambda test: asyncio.run(connected(test))


async def expect_objects(gpu, count):
    """A thread of the pool lets go of a temporary only after it has handed over its result."""
    async with asyncio.timeout(30):
        while (found := len(await gpu.objects())) > count:
            await asyncio.sleep(0.01)
    assert found == count


def test_an_expression_is_one_request(run, calls):
    @run
    async def _(gpu, a):
        calls.clear()
        assert np.array_equal(await gpu.get(a @ (a @ X) + 1), A @ (A @ X) + 1)
        assert [method for method, _ in calls] == ["Execute"]
        assert (await gpu.get(a.T @ a) != A @ A).nnz == 0
        await expect_objects(gpu, 1)


def test_tasks_share_a_result_that_is_still_to_come(run):
    @run
    async def _(gpu, a):
        y = a @ X
        results = await asyncio.gather(*(gpu.get(y * k) for k in range(100)))
        assert np.array_equal(results, np.outer(range(100), A @ X))
        await expect_objects(gpu, 2)


def test_has_solves_batches_loops_and_prepared_batches(run):
    @run
    async def _(gpu, a):
        result = await gpu.solve(a, X, rtol=1e-12)
        assert result.converged
        earlier = a @ result.x
        async with gpu.batch():
            (earlier - X).rename("residual")
        assert abs(await gpu.get("residual")).max() < 1e-9
        with gpu.repeat(3) as loop:
            x = loop.carry(a @ X)
            loop.next(x, a @ x)
        prepared = await gpu.prepare(lambda v: v + 1, x, fetch=True)
        assert np.array_equal(await prepared(x * 2), 2 * (A @ A @ A @ A @ X) + 1)


def test_large_operands_and_results_travel_in_chunks(run):
    @run
    async def _(gpu, a):
        x = np.arange(1_000_000.0)
        assert np.array_equal(await gpu.get(gpu.map("add", x, 1)), x + 1)


def test_cancelling_a_task_stops_the_server(run):
    @run
    async def _(gpu, a):
        async def until(queued):
            while (await gpu.info()).queued_requests != queued:
                await asyncio.sleep(0.01)

        with gpu.repeat(2**31 - 1) as loop:
            x = loop.carry(X)
            loop.next(x, -x)
        task = asyncio.create_task(gpu.get(x))
        await asyncio.wait_for(until(1), 60)
        task.cancel()
        await asyncio.wait_for(until(0), 60)
        assert task.cancelled()


def test_refuses_to_block_and_raises_the_same_errors(run):
    @run
    async def _(gpu, a):
        with pytest.raises(TypeError, match="await gpu.get"):
            (await (a @ X)).numpy()
        with pytest.raises(sparsed.errors.OperandMismatchError):
            await (a @ X[1:])


def test_starts_a_private_server():
    async def main():
        gpu = await sparsed.aio.local(BIN / "sparsed", backend="cpu")
        async with gpu:
            return await gpu.get(gpu.sum([1.0, 2.0]))

    assert asyncio.run(main()) == 3
