"""64 clients that mix valid, invalid and cancelled requests. SPARSED_SOAK_SECONDS says how long."""

import collections
import concurrent.futures
import multiprocessing
import os
import random
import re
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
import scipy.sparse
from conftest import Server, wait_until
from wire import ENDLESS, Wire, contents_of, fails, values_in

SECONDS = float(os.environ.get("SPARSED_SOAK_SECONDS", "4"))
CLIENTS = 64
SPACES = 4
PROCESSES = min(os.cpu_count(), 8)
ROWS = 8000
RETURN = {"outputs": [{"encoding": "ENCODING_BYTES"}]}


def token_of(client):
    return f"soak-token-{client % SPACES:08}"


class Client:
    """Its numbers are small integers, so that every result is exact."""

    def __init__(self, address, number):
        self.wire = Wire(address, token_of(number))
        self.choices = random.Random(number)
        self.numbers = np.random.default_rng(number)
        # Each namespace has the same names.
        self.name = f"A{number // SPACES}"
        self.a = {"name": self.name}
        self.replace()

    def vector(self):
        return self.numbers.integers(-3, 4, ROWS).astype(float)

    def execute(self, *steps, **fields):
        return values_in(self.wire("Execute", steps=steps, **fields))

    def replace(self):
        """A symmetric matrix with a heavy diagonal, of some 700 KB."""
        places = self.numbers.integers(0, ROWS, (2, 3 * ROWS))
        half = scipy.sparse.coo_matrix((np.ones(3 * ROWS), places), (ROWS, ROWS))
        self.matrix = (half + half.T + 50 * scipy.sparse.identity(ROWS)).tocsr()
        self.wire.put(self.name, self.matrix, persist=self.choices.random() < 0.3)

    def multiply(self):
        x = self.vector()
        product = {"a": self.a, "x": contents_of(x), "transpose": self.choices.random() < 0.3}
        request_id = str(self.choices.random()) if self.choices.random() < 0.3 else ""
        y = self.execute({"spmv": product} | RETURN, request_id=request_id)
        assert np.array_equal(y, self.matrix @ x)

    def solve(self):
        x = self.vector()
        got = self.execute({"solve": {"a": self.a, "b": contents_of(self.matrix @ x)}} | RETURN)
        assert np.allclose(got, x, atol=1e-5)

    def square(self):
        x = self.vector()
        y = self.execute(
            {"id": "B", "spgemm": {"a": self.a, "b": self.a}},
            {"spmv": {"a": {"step": "B"}, "x": contents_of(x)}} | RETURN,
        )
        assert np.array_equal(y, self.matrix @ (self.matrix @ x))

    def download(self):
        assert np.array_equal(self.wire.get(self.name), self.matrix.sorted_indices().data)

    def use_a_session_and_perhaps_forget_it(self):
        # Nothing renews the lease, so only a session that is to expire gets a short one.
        forgets = SECONDS >= 60 and self.choices.random() < 0.1
        session = self.wire("OpenSession", lease_seconds=20 if forgets else 600).session
        x = self.vector()
        handle = self.wire.put("", x, session=session).handle
        steps = [{"spmv": {"a": self.a, "x": {"handle": handle}}} | RETURN]
        prepared = self.wire("Prepare", steps=steps, session=session).prepared
        for _ in range(3):
            assert np.array_equal(self.execute(prepared=prepared), self.matrix @ x)
        self.wire(
            "BeginUpload", header={"contents": {"dense": {"shape": [99]}}, "session": session}
        )
        if not forgets:
            self.wire("CloseSession", session=session)

    def send_nonsense(self):
        with fails("OPERAND_MISMATCH"):
            self.execute({"spmv": {"a": self.a, "x": contents_of([1.0])}})
        for reason, size in (("OUT_OF_MEMORY", 1 << 23), ("QUOTA_EXCEEDED", 1 << 40)):
            with fails(reason):
                self.wire(
                    "Execute", steps=[{"fill": {"shape": [size]}, "outputs": [{"name": "z"}]}]
                )
        broken = self.matrix.copy()
        broken.indices[self.choices.randrange(broken.nnz)] = self.choices.choice([-1, ROWS])
        with fails("INVALID_REQUEST"):
            self.wire.put(self.name, broken)

    def give_up(self):
        clobber = f'steps {{ fill {{}} outputs {{ name: "{self.name}" }} }}'
        running = self.wire.start(clobber + ENDLESS)
        try:
            with fails("DEADLINE_EXCEEDED"):
                self.wire("Execute", clobber + ENDLESS, timeout=self.choices.uniform(0, 0.01))
        finally:
            running.cancel()

    def work(self):
        deeds = [self.multiply] * 6 + [self.replace, self.solve, self.square, self.download]
        deeds += [self.use_a_session_and_perhaps_forget_it, self.send_nonsense, self.give_up]
        counts = collections.Counter()
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            deed = self.choices.choice(deeds)
            try:
                deed()
            except grpc.RpcError as error:  # It cannot be pickled for the parent process.
                raise AssertionError(f"{deed.__name__}: {error}") from None
            counts[deed.__name__] += 1
        self.wire("DeleteObject", object=self.a)
        return counts


def run_clients(address, numbers):
    clients = [Client(address, number) for number in numbers]
    with concurrent.futures.ThreadPoolExecutor(len(clients)) as pool:
        return sum(pool.map(Client.work, clients), collections.Counter())


def resident_mib(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) >> 10


@pytest.mark.timeout(300 + SECONDS)
def test_no_result_is_wrong_and_memory_ends_where_it_began():
    Path("tokens").write_text("".join(f"{token_of(n)} team{n} admin 4GiB\n" for n in range(SPACES)))
    # The matrices alone take more than the limit.
    flags = ["--memory-limit=40MiB", "--host-memory-limit=128MiB", "--max-replay-bytes=8MiB"]
    with Server(*flags, "--tokens=tokens", "--data-dir=data", "--log-level=warn") as server:
        wire = Wire(server.address, token_of(0))
        before = wire.info()
        spilled, resident = 0, [resident_mib(server)]
        spawn = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(PROCESSES, spawn) as pool:
            shares = [range(first, CLIENTS, PROCESSES) for first in range(PROCESSES)]
            running = [pool.submit(run_clients, server.address, share) for share in shares]
            while concurrent.futures.wait(running, SECONDS / 10).not_done:
                spilled = max(spilled, wire.info().host_memory_used)
                resident.append(resident_mib(server))
        counts = sum((share.result() for share in running), collections.Counter())
        wait_until(lambda: wire.info() == before)
        print(dict(counts), "resident MiB:", resident, resident_mib(server))
        assert spilled > 0
        assert os.listdir("data/objects") == []
    assert "error" not in server.log
