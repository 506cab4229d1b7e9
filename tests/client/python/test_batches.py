"""Batches, loops and prepared batches."""

import contextlib

import numpy as np
import pytest

import sparsed

from .conftest import laplacian, same

A = laplacian(20)
X = np.arange(20.0)


def test_a_result_that_is_an_operand_stays_on_the_server(gpu, calls):
    a = gpu.put(A)
    calls.clear()
    same(a @ (a @ X), A @ (A @ X))
    first, second, last = [call for call in calls if call[0] != "CreateRegion"]
    assert [method for method, _ in (first, second, last)] == ["Execute", "Execute", "ReadChunk"]
    assert second[1].steps[0].spmv.x.handle
    assert not second[1].steps[0].outputs[0].encoding


def test_a_batch_is_one_request_and_keeps_what_is_referred_to(gpu, calls):
    a = gpu.put(A)
    calls.clear()
    with gpu.batch(timings=True) as batch:
        y = a @ (a @ X) + 1
        (a.T @ a).rename("normal")
        length = y.norm()
        batch.fetch(y)
        assert repr(y) == "<sparsed.Array f64 20, not computed yet>"
    same(y, A @ (A @ X) + 1)
    assert float(length) == pytest.approx(np.linalg.norm(y))
    assert [method for method, _ in calls] == ["Execute"]
    assert [t.operation for t in batch.timings] == ["spmv", "spmv", "map", "spgemm", "norm"]
    assert batch.coalesced_with == 0
    assert {v.handle for v in gpu.objects()} == {v.handle for v in (a, y, length, gpu["normal"])}


def test_a_batch_reads_an_array_as_it_was(gpu):
    a, x, results = gpu.put(A), np.empty(20), []
    with gpu.batch():
        for value in range(3):
            x[:] = value
            results.append(x @ a if value == 1 else a @ x)
    for value, result in enumerate(results):
        same(result, A @ np.full(20, value))


def test_a_batch_makes_blocks_from_an_array_as_it_was(gpu):
    w = np.ones((8, 8), np.float32)
    with gpu.batch():
        blocks = gpu.put(w, block_size=8)
        w[:] = 7
    same(blocks, np.ones((8, 8)))


def test_a_failed_batch_leaves_nothing(gpu):
    a, made = gpu.put(A), []

    def run():
        with gpu.batch():
            made.append((a @ X).rename("y"))
            a @ X[1:]

    with pytest.raises(sparsed.errors.OperandMismatchError, match=r"step 1 \(spmv\): x has 19"):
        run()
    assert "y" not in gpu
    with pytest.raises(RuntimeError, match="not been computed"):
        made[0].numpy()
    with pytest.raises(RuntimeError, match="has not run"):
        a @ made[0]


def test_a_batch_with_a_request_id_runs_once(gpu):
    def run():
        with gpu.batch(request_id="once"), gpu.repeat(2) as loop:
            x = loop.carry(X)
            loop.next(x, x * 2 + 1)
        return x

    first, second = run(), run()
    assert first.handle == second.handle
    del first
    assert len(gpu.objects()) == 1
    same(second, 4 * X + 3)
    del second
    assert gpu.objects() == []


def test_a_batch_stops_at_its_timeout(gpu):
    def run():
        with gpu.batch(timeout=0.05), gpu.repeat(2**31 - 1) as loop:
            x = loop.carry(X)
            loop.next(x, -x)

    with pytest.raises(sparsed.errors.DeadlineExceededError):
        run()


def test_a_loop_runs_until_its_condition(gpu, calls):
    a = gpu.put(A)
    calls.clear()
    with gpu.repeat(1000) as loop:
        x = loop.carry(np.zeros(20))
        residual = X - a @ x
        loop.next(x, x + residual / 2.5)
        loop.until(residual.norm(), at_most=1e-10)
    assert len(calls) == 1
    assert loop
    assert (loop.reason, 50 < loop.turns < 1000) == ("condition_met", True)
    np.testing.assert_allclose(A @ x.numpy(), X, atol=1e-9)
    with pytest.raises(RuntimeError, match="only carried values"):
        residual + 1


def test_loops_nest_and_carry_matrices(gpu):
    a = gpu.put(A)
    with gpu.batch():
        with gpu.repeat(2) as outer:
            power, count = outer.carry(a), outer.carry(0.0)
            with gpu.repeat(3) as inner:
                more = inner.carry(count)
                inner.next(more, more + 1)
            outer.next(power, power.T @ a)
            outer.next(count, more)
        y = power @ X
    assert float(count) == 6
    assert power.nnz == (A @ A @ A).nnz
    same(y, A @ A @ A @ X)


@pytest.mark.parametrize("in_batch", [False, True])
def test_an_initial_value_may_be_computed_in_the_block(gpu, in_batch):
    a = gpu.put(A)
    with gpu.batch() if in_batch else contextlib.nullcontext(), gpu.repeat(2) as loop:
        start = a @ X
        x = loop.carry(start + 1)
        loop.next(x, x + start)
        with pytest.raises(RuntimeError, match="cannot depend on a carried"):
            loop.carry(x * 2)
    same(x, 3 * (A @ X) + 1)
    same(start, A @ X)


def test_a_loop_that_misses_its_condition_warns(gpu):
    def run():
        with gpu.repeat(3) as loop:
            x = loop.carry(1.0)
            loop.next(x, x * 2)
            loop.until(x, at_least=100)
        return loop

    with pytest.warns(sparsed.NumericalWarning):
        loop = run()
    assert (bool(loop), loop.reason) == (False, "turn_limit")


def test_a_prepared_batch_runs_on_new_arguments(gpu, calls):
    def twice(matrix, x):
        y = matrix @ (matrix @ x) + offset
        return y, y.sum()

    a, offset = gpu.put(A), gpu.put(X)
    prepared = gpu.prepare(twice, a, X)
    offset = None  # The prepared batch keeps what it needs.
    for scale in (1, 2, 3):
        y, total = prepared(a * scale, np.arange(20))
        same(y, scale**2 * (A @ (A @ X)) + X)
        assert float(total) == y.numpy().sum()
    assert sum(bool(r.prepared) for method, r in calls if method == "Execute") == 3


def test_a_prepared_batch_can_fetch_and_is_freed(gpu):
    a = gpu.put(A)
    before = gpu.info().memory_used
    prepared = gpu.prepare(lambda x: a @ (a @ x), X, fetch=True)
    for _ in range(3):
        assert np.array_equal(prepared(X), A @ (A @ X))
    assert prepared.ran_as_graph == (gpu.info().backend == 2)
    del prepared
    assert gpu.info().memory_used == before


def test_prepare_checks_at_once(gpu):
    a = gpu.put(A)
    with pytest.raises(sparsed.errors.OperandMismatchError):
        gpu.prepare(lambda x: a @ x, X[1:])
    with pytest.raises(TypeError, match="one of its arguments"):
        gpu.prepare(lambda x: x, X)
