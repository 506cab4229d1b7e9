"""Values that follow a name."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

import sparsed
from sparsed import _connection, _named, _rpc, errors

from .conftest import same

# f32 would round it.
Q = np.array([1, 2, 3]) + 2.0**-40


def corpus(rows, dtype="f8", factor=1):
    return scipy.sparse.csr_array(factor * np.arange(rows * 3).reshape(rows, 3).astype(dtype))


# Other values, other entries, another shape, another type, another kind, and back.
VERSIONS = [
    corpus(2, "f4"),
    corpus(2, "f4", factor=2),
    scipy.sparse.csr_array(np.eye(2, 3, dtype="f4")),
    corpus(5, "f4"),
    corpus(5),
    corpus(4).toarray(),
    corpus(2, "f4"),
]


def dense(matrix):
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def in_batch(gpu, c):
    with gpu.batch():
        return (c @ Q)[1:] + 1


def in_loop(gpu, c):
    with gpu.repeat(2) as loop:
        total = loop.carry(c @ Q)
        loop.next(total, total + c @ Q)
    return total


USES = {
    "operator": (lambda gpu, c: c @ Q, lambda m: m @ Q),
    "reflected": (lambda gpu, c: Q @ c.T, lambda m: Q @ m.T),
    "remote operand": (lambda gpu, c: gpu.put(Q) @ c.T, lambda m: Q @ m.T),
    "own type": (lambda gpu, c: c @ np.ones(3, "f4"), lambda m: m @ np.ones(3, "f4")),
    "right of a matrix": (lambda gpu, c: gpu.put(corpus(2)) @ c.T, lambda m: corpus(2) @ m.T),
    "twice": (lambda gpu, c: c.T @ c, lambda m: m.T @ m),
    "method of the client": (lambda gpu, c: gpu.transpose(c), lambda m: m.T),
    "batch": (in_batch, lambda m: (m @ Q)[1:] + 1),
    "loop": (in_loop, lambda m: 3 * (m @ Q)),
}


@pytest.mark.parametrize("use", USES)
def test_each_request_takes_the_object_that_has_the_name(gpu, use):
    ours, numpys = USES[use]
    gpu.put(VERSIONS[0], "corpus")
    c = gpu.named("corpus")
    for version in VERSIONS:
        gpu.put(version, "corpus")
        found, expected = ours(gpu, c), numpys(dense(version))
        same(found, expected)
        assert found.dtype == expected.dtype


def test_describes_and_downloads_the_object_that_has_the_name(gpu):
    gpu.put(VERSIONS[0], "corpus")
    c = gpu.named("corpus")
    t = c.T
    for version in VERSIONS:
        put = gpu.put(version, "corpus")
        assert (c.shape, t.shape, c.dtype) == (version.shape, version.T.shape, version.dtype)
        assert (c.handle, isinstance(c, sparsed.Matrix)) == (
            put.handle,
            scipy.sparse.issparse(version),
        )
        np.testing.assert_array_equal(dense(gpu.get(t)), dense(version).T)
        same(t @ np.ones(version.shape[0]), dense(version).sum(axis=0))
    assert c.nnz == t.nnz == 5
    assert "follows 'corpus'" in repr(c)


def test_has_the_methods_of_the_kind_that_has_the_name(gpu):
    gpu.put(corpus(2), "corpus")
    c = gpu.named("corpus")
    gpu.put([1.0], "corpus")
    assert list(c.numpy()) == [1]
    gpu.put(corpus(2), "corpus")
    assert c.scipy().nnz == 5
    assert not hasattr(c, "numpy")


def test_a_prepared_function_is_traced_again_only_for_another_type(gpu):
    traces = []

    def query(q):
        c = gpu.named("corpus")
        traces.append(c.shape)
        return (c @ q)[1:] * c.shape[0]

    gpu.put(VERSIONS[0], "corpus")
    prepared = gpu.prepare(query, Q)
    for version in VERSIONS:
        gpu.put(version, "corpus")
        same(prepared(Q), (dense(version) @ Q)[1:] * version.shape[0])
    assert traces == [(2, 3), (5, 3), (5, 3), (4, 3), (2, 3)]


def test_a_prepared_function_takes_a_name_as_an_argument_or_for_its_shape(gpu):
    gpu.put([1.0], "x")
    x = gpu.named("x")
    double = gpu.prepare(lambda v: 2 * v, x, fetch=True)
    scale = gpu.prepare(lambda v: v * len(x), np.ones(1), fetch=True)
    gpu.put([3.0, 4.0], "x")
    assert (list(double(x)), list(scale([1.0]))) == ([6, 8], [2])


def test_follows_the_name_and_not_an_object_that_was_renamed(gpu):
    old = gpu.put([1.0], "x")
    x = gpu.named("x")
    prepared = gpu.prepare(lambda v: v + x, np.zeros(1), fetch=True)
    with gpu.batch():
        y = x + 0
        old.rename("before")
        gpu.put([2.0], "x")
    assert (y.item(), prepared([0.0]).item(), np.sqrt(x * 8).item()) == (2, 2, 4)
    assert x.rename("after").name == "after"
    with pytest.raises(errors.ObjectNotFoundError, match="named"):
        x + 1


def test_a_batch_whose_name_changes_type_while_it_is_open_does_not_run(gpu):
    gpu.put(np.ones(2), "x")
    with pytest.raises(errors.NameReboundError, match=r"\(2,\).*now.*\(3,\)"), gpu.batch():  # noqa: PT012
        gpu.named("x")[:-1].rename("y")
        gpu.put(np.ones(3), "x")
    assert "y" not in gpu


def test_an_open_batch_reads_a_name_that_was_bound_anew(gpu):
    gpu.put([1.0], "x")
    x = gpu.named("x")
    with gpu.batch():
        y = x + 1
        gpu.put([2.0], "x")
        assert x.item() == 2
    assert y.item() == 3
    with pytest.raises(errors.NameReboundError), gpu.batch():  # noqa: PT012
        y = x + 1
        gpu.put([3.0, 4.0], "x")
        x.numpy()


@pytest.mark.parametrize("way", ["in place", "dense product", "matvec"])
def test_an_operator_of_several_steps_survives_a_change_of_type(gpu, monkeypatch, way):
    gpu.put(np.ones(3, "f4"), "x")
    x, a, y = gpu.named("x"), gpu.put(corpus(2)), gpu.put(np.zeros(3))
    real, pending = _connection.Connection.call, [Q]

    def call(self, method, *more, **options):
        if method is _rpc.EXECUTE and pending:
            gpu.put(pending.pop(), "x")
        return real(self, method, *more, **options)

    monkeypatch.setattr(_connection.Connection, "call", call)
    if way == "in place":
        y += x
        same(y, Q)
    elif way == "dense product":
        same(gpu.put(np.eye(3)) @ x, Q)
    else:
        assert list(a.matvec(x)) == list(corpus(2) @ Q)


@pytest.mark.parametrize("version", [corpus(2, factor=2), corpus(4, "f4")], ids=["values", "type"])
@pytest.mark.parametrize("way", ["operator", "method", "prepared", "get"])
def test_survives_a_rebinding_between_the_look_up_and_the_request(gpu, monkeypatch, way, version):
    gpu.put(corpus(2), "corpus")
    c = gpu.named("corpus")
    prepared = gpu.prepare(lambda q: c @ q, Q, fetch=True)
    real, pending = _connection.Connection.call, [version]

    def call(self, method, *more, **options):
        if method in (_rpc.EXECUTE, _rpc.READ_CHUNK) and pending:
            gpu.put(pending.pop(), "corpus")
        return real(self, method, *more, **options)

    monkeypatch.setattr(_connection.Connection, "call", call)
    found = {
        "operator": lambda: (c @ Q).numpy(),
        "method": lambda: gpu.spmv(c, Q).numpy(),
        "prepared": lambda: prepared(Q),
        "get": lambda: gpu.get("corpus") @ Q,
    }[way]()
    assert (list(found), pending) == (list(version @ Q), [])


def test_threads_query_while_another_rebinds(gpu):
    versions = [corpus(2), corpus(2, factor=2), corpus(4)]
    gpu.put(versions[0], "corpus")
    prepared = gpu.prepare(lambda q: gpu.named("corpus") @ q, Q, fetch=True)
    turns = threading.Semaphore(0)

    def rebind():
        for version in itertools.islice(itertools.cycle(versions), 30):
            turns.acquire(timeout=60)
            gpu.put(version, "corpus")

    def query(_):
        turns.release()
        return tuple(prepared(Q))

    with ThreadPoolExecutor(4) as pool:
        writer = pool.submit(rebind)
        assert set(pool.map(query, range(30))) <= {tuple(version @ Q) for version in versions}
        writer.result()


def test_asyncio_follows_a_name(gpu):
    async def main():
        async with sparsed.aio.connect(gpu.address) as client:
            await client.put(VERSIONS[0], "corpus")
            c = await client.named("corpus")
            t = c.T
            prepared = await client.prepare(lambda q: client.named("corpus") @ q, Q, fetch=True)
            for version in VERSIONS:
                await client.put(version, "corpus")
                async with client.batch():
                    y = c @ Q
                results = await client.get(Q @ t), await client.get(y), await prepared(Q)
                np.testing.assert_array_equal(results, [dense(version) @ Q] * 3)
                np.testing.assert_array_equal(dense(await client.get(t)), dense(version).T)
            late = c @ Q
            await client.put(VERSIONS[1], "corpus")
            np.testing.assert_array_equal(await client.get(late), VERSIONS[1] @ Q)

    asyncio.run(main())


def test_asyncio_stops_looking_up_on_the_loop_while_the_server_is_slow(gpu, monkeypatch):
    real, on_the_loop = _connection.Connection.call, []

    def call(self, method, request, timeout=None, **options):
        if threading.current_thread() is threading.main_thread():
            on_the_loop.append(timeout)
            raise errors.DeadlineExceededError("too slow")
        return real(self, method, request, timeout, **options)

    async def main():
        client = sparsed.aio.AsyncClient(gpu)
        c = await client.named("corpus")
        same_type = await client.get(c @ Q)
        await asyncio.to_thread(other.put, corpus(4), "corpus")
        with pytest.raises(errors.NameReboundError):
            await (c @ Q)
        return same_type, await client.get(c @ Q)

    gpu.put(corpus(2), "corpus")
    with sparsed.connect(gpu.address) as other, monkeypatch.context() as patch:
        patch.setattr(_connection.Connection, "call", call)
        patch.setattr(_named, "_SECONDS_WITHOUT_LOOK_UPS", 3600)
        before, after = asyncio.run(main())
    assert (list(before), list(after)) == (list(corpus(2) @ Q), list(corpus(4) @ Q))
    assert on_the_loop == [_named._SECONDS_ON_EVENT_LOOP]


def test_one_object_stays_one_object_and_its_error_gives_the_remedy(gpu):
    gpu.put(corpus(3), "corpus")
    a, q = gpu["corpus"], gpu.put(Q)
    prepared = gpu.prepare(lambda v: a @ v, q)
    gpu.put(corpus(3), "corpus")
    for use in (lambda: a @ q, lambda: a @ Q, lambda: prepared(q), a.scipy):
        with pytest.raises(errors.ObjectNotFoundError, match=r"use gpu\.named\('corpus'\)"):
            use()
    q.delete()
    with pytest.raises(errors.ObjectNotFoundError) as raised:
        gpu["corpus"] @ q
    assert "gpu.named" not in str(raised.value)
