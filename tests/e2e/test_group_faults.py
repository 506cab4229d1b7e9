"""A group starts, fails and stops as a whole, and keeps what it has acknowledged."""

import itertools
import random
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest
import scipy.sparse
from conftest import BIN, NEEDS_GPU, Server, run, wait_until
from ranks import (
    BACKEND,
    Group,
    band,
    ending_of,
    free_address,
    relative_residual,
    start_rank,
    write_secret,
)
from systems import grid, line
from wire import Wire, fails, reason_of

from sparsed import errors

SMALL = "--memory-limit=32MiB"
# On line(100_000) it needs 50,000 iterations, so no test sees a turn end and keep its analyses.
ENDLESS_SOLVE = """
steps { id: "b" fill { shape: 100000 value: 1 } }
steps { repeat { max_turns: 2147483647 steps { solve {
  a { name: "L" } b { step: "b" } method: SOLVE_METHOD_CG max_iterations: 100000
  preconditioner: PRECONDITIONER_NONE } } } }
"""


@pytest.fixture
def flags(tmp_path):
    return [SMALL, f"--group-address={free_address()}", "--group-secret", write_secret(tmp_path)]


def place(rank, size):
    return f"--group-rank={rank}", f"--group-size={size}"


def assert_all_fail(processes, cause):
    for status, log in map(ending_of, processes):
        assert status == 1, log
        assert cause in log


def test_ranks_of_different_sizes_end_the_start(flags):
    ranks = start_rank(*flags, *place(0, 2)), start_rank(*flags, *place(1, 3))
    assert_all_fail(ranks, "rank 1 on 127.0.0.1 has the group size 3, but rank 0 has 2")


def test_ranks_of_different_builds_end_the_start(flags, tmp_path):
    other = shutil.copy(BIN / "sparsed", tmp_path)
    with open(other, "ab") as program:
        program.write(b"another build")
    ranks = start_rank(*flags, *place(0, 2)), start_rank(*flags, *place(1, 2), program=other)
    assert_all_fail(ranks, "rank 1 on 127.0.0.1 is another build than rank 0")


def test_a_rank_that_is_taken_twice_ends_the_start(flags):
    assert_all_fail([start_rank(*flags, *place(r, 3)) for r in (0, 1, 1)], "rank 1 is taken twice")


def test_ranks_that_never_come_are_named(flags):
    patience = f"--group-timeout-seconds={15 if NEEDS_GPU else 3}"
    ranks = [start_rank(*flags, *place(rank, 4), patience) for rank in (0, 2)]
    assert_all_fail(ranks, "ranks 1, 3 of 4 did not join")
    alone = start_rank(*flags, *place(1, 2), "--group-timeout-seconds=1")
    assert_all_fail([alone], "rank 0 did not answer")


def test_neither_a_stranger_nor_a_latecomer_harms_a_group(flags, tmp_path):
    first = start_rank(*flags, *place(0, 2))
    stranger = start_rank(*flags[:2], "--group-secret", write_secret(tmp_path), *place(1, 2))
    assert_all_fail([stranger], "its --group-secret is not that of rank 0")
    second = start_rank(*flags, *place(1, 2))
    assert any("listening on" in line for line in first.stderr)
    assert_all_fail([start_rank(*flags, *place(1, 2))], "rank 1 is taken twice")
    second.terminate()  # Any rank's signal stops them all in good order.
    assert [ending_of(rank)[0] for rank in (first, second)] == [0, 0]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--group-size=2 --group-rank=0", "needs --group-address"),
        ("--group-address=127.0.0.1:1", "needs --group-size and --group-rank"),
        ("--group-size=2 --group-rank=2 --group-address=127.0.0.1:1", "no rank 2 in a group of 2"),
        ("--group-size=2 --group-rank=0 --group-address=127.0.0.1:0", "needs --group-secret"),
        ("--group-size=2 --group-rank=0 --group-address=first.invalid:1", "in the clear"),
        ("--group-size=2 --group-rank=1 --group-address=first.invalid:1", "--group-ca"),
        ("--devices=0,x", "a list such as"),
        ("--devices=all --device=0", "give it no --device"),
    ],
)
def test_wrong_flags_stop_the_start(words, cause):
    assert cause in run("sparsed", "--backend=cpu", *words.split(), status=1).stderr


@pytest.mark.parametrize(
    "variables",
    [
        ("SLURM_PROCID", "SLURM_NTASKS"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("RANK", "WORLD_SIZE"),
    ],
)
def test_a_launcher_gives_the_ranks_only_to_a_group(flags, variables):
    def launched(rank):
        return dict(zip(variables, (str(rank), "2"), strict=True))

    second = start_rank(*flags, env=launched(1))
    with Server(*flags, env=launched(0)) as server:
        assert len(server.json("info")["ranks"]) == 2
    assert ending_of(second)[0] == 0
    with Server(env=launched(1)) as server:
        assert "ranks" not in server.json("info")


def test_devices_starts_the_other_ranks_and_ends_them():
    with Server("--devices=0,0,0", SMALL, backend=BACKEND) as server:
        others = psutil.Process(server.process.pid).children()
        assert len(others) == 2
        assert len(Wire(server.address).put("A", grid(10), shard=True).shards) == 3
    assert not any(process.is_running() for process in others)


def test_a_group_of_one_is_a_plain_server():
    with Server("--devices=all" if not NEEDS_GPU else "--devices=0") as server:
        assert not Wire(server.address).put("A", grid(10), shard=True).sharded


def test_a_shard_that_does_not_fit_fails_everywhere_and_leaves_nothing(tmp_path):
    limits = {rank: ["--memory-limit=2560KiB" if rank == 2 else SMALL] for rank in range(3)}
    with Group(tmp_path, 3, of_rank=limits) as group, group.connect() as gpu:
        # The second passes the first estimate, but nearly all its rows fall to the last rank.
        empty_rows = scipy.sparse.csr_matrix((700_000, 3000))
        for a in (band(10_000, 100), scipy.sparse.vstack([band(3000, 20), empty_rows], "csr")):
            with pytest.raises(errors.OutOfMemoryError, match="rank 2"):
                gpu.put(a, "A", shard=True)
            wait_until(lambda: group.memory_used() == [0, 0, 0])
            assert not gpu.objects()

        # One rank has no room for multigrid, so all do without. Then there is room for no basis.
        a = scipy.sparse.kronsum(band(150, 3) - 0.02 * scipy.sparse.eye(150), grid(12), "csr")
        A, b = gpu.put(a, shard=True), np.ones(a.shape[0])
        with pytest.raises(errors.OutOfMemoryError, match="rank 2"):
            gpu.solve(A, b, preconditioner="amg")
        with pytest.raises(errors.OutOfMemoryError, match="rank 2"):
            gpu.solve(A, b, method="gmres", restart=200, preconditioner="jacobi")
        solved = gpu.solve(A, b)
        assert solved.preconditioner == "jacobi"
        assert relative_residual(a, solved.x, b) <= 1e-8


def test_a_quota_counts_the_whole_matrix(tmp_path):
    (tokens := tmp_path / "tokens").write_text(f"{'t' * 32} lab write 1MiB\n")
    with Group(tmp_path, 2, SMALL, of_rank={0: ["--tokens", tokens]}) as group:
        wire = Wire(group.address, token="t" * 32)
        wire.put("A", grid(100), shard=True)
        with fails("QUOTA_EXCEEDED"):
            wire.put("B", grid(100), shard=True)


def test_a_cancel_or_a_deadline_stops_every_rank_and_others_go_on_meanwhile(tmp_path):
    with Group(tmp_path, 3, SMALL) as group, group.connect() as gpu:
        wire = Wire(group.address)
        a = grid(100)
        A = gpu.put(a, "A", shard=True)
        wire.put("L", line(100_000), shard=True)
        idle = group.memory_used()
        running = wire.start(ENDLESS_SOLVE, request_id="endless")
        wait_until(lambda: gpu.progress("endless").solve.iterations > 0)
        np.testing.assert_array_equal((A @ np.ones(10000)).numpy(), a @ np.ones(10000))
        running.cancel()
        with fails("DEADLINE_EXCEEDED"):
            wire("Execute", ENDLESS_SOLVE, timeout=0.5)
        wait_until(lambda: group.memory_used()[1:] == idle[1:])
        assert gpu.solve(A, np.ones(10000), maxiter=400)


@pytest.mark.parametrize(
    ("rank", "blow", "cause"),
    [
        (2, signal.SIGKILL, "rank 2 on 127.0.0.1 is gone"),
        (1, signal.SIGSTOP, "rank 1 on 127.0.0.1 has been silent"),
    ],
    ids=["dies", "hangs"],
)
def test_a_lost_rank_fails_the_calls_the_health_and_the_group(tmp_path, rank, blow, cause):
    with Group(tmp_path, 3, SMALL) as group:
        wire = Wire(group.address)
        wire.put("L", line(100_000), shard=True)
        running = wire.start(ENDLESS_SOLVE, request_id="endless")
        wait_until(lambda: wire("GetProgress", request_id="endless").solve.iterations > 0)
        group.processes[rank].send_signal(blow)
        with fails("DEVICE_LOST", cause):
            running.result(timeout=10)
        wait_until(lambda: not wire.healthy())
        assert group.wait() == 1
        assert group.processes[3 - rank].wait(10) == 1
        group.processes[rank].kill()


def test_a_stored_matrix_opens_whole_in_a_group_of_any_size(tmp_path):
    a = band(4000, 100).tocoo()
    a = scipy.sparse.coo_matrix((a.data[::-1], (a.row[::-1], a.col[::-1])), a.shape)
    data = ["--data-dir", tmp_path / "data"]
    x = np.random.default_rng(0).standard_normal(4000)
    with Group(tmp_path, 3, SMALL, *data) as group, group.connect() as gpu:
        product = (gpu.put(a, "A0", shard=True, keep_mapping=True, persist=True) @ x).numpy()

    # Each start renames it, which writes the file anew from the shards.
    for number, size in enumerate([3, 2, 1, 4]):
        # In the last, it is not marked as sharded, and is too large for rank 0.
        limit = "--memory-limit=16MiB" if size == 4 else "--memory-limit=64MiB"
        with Group(tmp_path, size, limit, *data) as group, group.connect() as gpu:
            A = gpu[f"A{number}"]
            assert A.info().sharded == (size > 1)
            assert (gpu.get(A) != a.tocsr()).nnz == 0
            if size == 3:
                np.testing.assert_array_equal((A @ x).numpy(), product)
            if size < 4:
                doubled = A.with_values(2 * a.data, "as_uploaded")
                np.testing.assert_allclose((doubled @ x).numpy(), 2 * product, atol=1e-12)
            A.rename(f"A{number + 1}")


def test_a_damaged_file_is_set_aside_and_the_group_goes_on(tmp_path):
    data = ["--data-dir", tmp_path / "data"]
    with Group(tmp_path, 2, SMALL, *data) as group:
        Wire(group.address).put("A", grid(50), shard=True, persist=True)
    (file,) = (tmp_path / "data/objects").iterdir()
    file.write_bytes(file.read_bytes()[:-1] + b"\xff")
    with Group(tmp_path, 2, SMALL, *data) as group:
        with fails("OBJECT_DAMAGED"):
            Wire(group.address).get("A")
        wait_until(lambda: group.memory_used() == [0, 0])


def survive_kills(folder, kills, seed):
    """Returns how many calls a kill has interrupted."""
    rng = random.Random(seed)
    folder.mkdir()
    a = grid(60)
    solve = """steps { id: "b" fill { shape: 3600 value: 1 } }
               steps { solve { a { name: "%s" } b { step: "b" } } require_success: true }"""
    acknowledged, versions, interrupted = {}, itertools.count(1), 0

    def work(wire, name, outcomes):
        try:
            while True:
                version = next(versions)
                wire.put(name, version * a, shard=True, persist=True)
                acknowledged[name] = version
                wire("Execute", solve % name)
        except grpc.RpcError as error:
            outcomes.append((time.monotonic(), reason_of(error)))

    for round_number in range(kills + 1):
        with Group(folder, 4, SMALL, "--data-dir", folder / "data") as group:
            wire = Wire(group.address)
            for name, version in acknowledged.items():
                values = wire.get(name)
                assert values[0] / a.data[0] >= version  # A later write may have got through.
                np.testing.assert_array_equal(values, values[0] / a.data[0] * a.data)
            if round_number == kills:
                break
            outcomes = []
            names = f"kept {round_number}", "rewritten"
            workers = [threading.Thread(target=work, args=(wire, n, outcomes)) for n in names]
            for worker in workers:
                worker.start()
            if round_number % 2 == 0:  # Otherwise the kill may meet the very first uploads.
                wait_until(lambda name=names[0]: name in acknowledged)
            time.sleep(rng.uniform(0, 0.3))
            rng.choice(group.processes).kill()
            killed = time.monotonic()
            for worker in workers:
                worker.join(10)
            assert len(outcomes) == len(workers), "a call hangs"
            for ended, reason in outcomes:
                assert killed < ended + 0.1
                assert reason in ("DEVICE_LOST", "UNAVAILABLE")
            interrupted += len(outcomes)
            assert all(process.wait(10) != 0 for process in group.processes)
            group.wait()
    assert acknowledged
    return interrupted


def test_50_kills_hang_no_call_and_lose_nothing_that_was_acknowledged(tmp_path):
    # Most of a round is the wait for the exit, so several groups go through theirs at once. A card
    # takes too long to start on, and has room for too few processes.
    groups, kills = (1, 3) if NEEDS_GPU else (5, 10)
    with ThreadPoolExecutor(groups) as pool:
        counts = pool.map(lambda n: survive_kills(tmp_path / str(n), kills, n), range(groups))
        assert sum(counts) == 2 * groups * kills
