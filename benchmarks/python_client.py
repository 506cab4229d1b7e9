#!/usr/bin/env python3
"""Times whole jobs from Python, on a private server. Prints a JSON object a row.

The suite `python` has the jobs, of which those with CuPy or PyTorch need a GPU. `python-transfers`
has uploads and downloads.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import scipy.sparse

import sparsed
from sparsed.v1 import batch_pb2, data_pb2, service_pb2

Row = dict[str, Any]
Job = Callable[[], object]
ROUNDS = 7
SECONDS_A_ROUND = 0.15
RANDOM = np.random.default_rng(0)


def compare(gpu: sparsed.Client, ours: Job, peers: dict[str, Job], wait: Job = lambda: None) -> Row:
    """The mean time of a call, as the median of rounds in which the jobs take turns.

    `wait` follows each call. Ours also pays for freeing its results.
    """
    jobs = {"ours": ours} | peers
    means: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + ROUNDS):
        for name, job in jobs.items():
            start, calls = time.perf_counter(), 0
            while calls < 3 or time.perf_counter() - start < SECONDS_A_ROUND:
                job()
                wait()
                calls += 1
            if job is ours:
                gpu.info()
            means[name].append((time.perf_counter() - start) / calls * 1e6)
    medians = {name: round(statistics.median(times[1:]), 1) for name, times in means.items()}
    return {"ours_us": medians.pop("ours"), "peers_us": medians}


def poisson2d(side: int) -> Any:
    line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(side, side))
    return scipy.sparse.csr_matrix(scipy.sparse.kronsum(line, line))


@contextlib.contextmanager
def bare_execute(gpu: sparsed.Client) -> Iterator[Callable[[Any], service_pb2.ExecuteResponse]]:
    with grpc.insecure_channel(gpu.address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel.unary_unary(
            "/sparsed.v1.SparseService/Execute",
            service_pb2.ExecuteRequest.SerializeToString,
            service_pb2.ExecuteResponse.FromString,
        )


def resident_1m(gpu: sparsed.Client) -> Row:
    """The peer sends a message that was built once and keeps no result, and adds our kernel."""
    matrix = poisson2d(1000)
    host = RANDOM.standard_normal(matrix.shape[0])
    a, x = gpu.put(matrix), gpu.put(host)
    np.testing.assert_allclose((a @ x).numpy(), matrix @ host, atol=1e-12)
    kernels = []
    for _ in range(21):
        with gpu.batch(timings=True) as batch:
            a @ x
        kernels.append(batch.timings[0].gpu_us)
    tiny, ones = gpu.put(poisson2d(4)), gpu.put(np.ones(16))
    bare, large = (
        service_pb2.ExecuteRequest(
            steps=[{"spmv": {"a": {"handle": m.handle}, "x": {"handle": v.handle}}}]
        )
        for m, v in ((tiny, ones), (a, x))
    )
    with bare_execute(gpu) as execute:
        peers: dict[str, Job] = {"bare": lambda: execute(bare), "large": lambda: execute(large)}
        row = compare(gpu, lambda: a @ x, peers)
    kernel, times = round(statistics.median(kernels), 1), row["peers_us"]
    return row | {
        "peers_us": {"bare grpcio, plus the kernel": round(times["bare"] + kernel, 1)},
        "kernel_us": kernel,
        "bare_us": times["bare"],
        "bare_with_this_kernel_us": times["large"],
    }


def numpy_small(gpu: sparsed.Client) -> Row:
    matrix = poisson2d(80)
    x, a = RANDOM.standard_normal(matrix.shape[0]), gpu.put(matrix)
    values = {"dtype": data_pb2.D_TYPE_F64, "data": x.tobytes()}
    spmv = {"a": {"handle": a.handle}, "x": {"dense": {"shape": x.shape, "values": values}}}
    step = {"spmv": spmv, "outputs": [{"encoding": batch_pb2.ENCODING_BYTES}]}
    request = service_pb2.ExecuteRequest(steps=[step])
    with bare_execute(gpu) as execute:
        theirs = execute(request).steps[0].outputs[0].contents.dense.values.data
        assert theirs == (a @ x).numpy().tobytes()
        return compare(gpu, lambda: (a @ x).numpy(), {"bare grpcio": lambda: execute(request)})


def numpy_1m(gpu: sparsed.Client) -> Row:
    import cupy
    import cupyx.scipy.sparse

    matrix = poisson2d(1000)
    x, a = RANDOM.standard_normal(matrix.shape[0]), gpu.put(matrix)
    local = cupyx.scipy.sparse.csr_matrix(matrix)

    def theirs() -> Any:
        return (local @ cupy.asarray(x)).get()

    np.testing.assert_allclose((a @ x).numpy(), theirs(), atol=1e-12)
    return compare(gpu, lambda: (a @ x).numpy(), {"cupy": theirs})


def cupy_inverse(gpu: sparsed.Client) -> Row:
    import cupy

    roots = cupy.random.default_rng(0).standard_normal((2_000_000, 5, 5))
    batch = roots @ roots.transpose(0, 2, 1) + 5 * cupy.eye(5)

    def ours() -> Any:
        return gpu.cholesky_inverse(batch).value.cupy()

    assert cupy.allclose(ours(), cupy.linalg.inv(batch), rtol=0, atol=1e-13)
    peers: dict[str, Job] = {"cupy": lambda: cupy.linalg.inv(batch)}
    return compare(gpu, ours, peers, cupy.cuda.Device().synchronize)


def layer(gpu: sparsed.Client, samples: int) -> Row:
    """Forward and backward. The weight changes before each call, as it does in training."""
    import torch

    from sparsed.torch import BlockSparseLinear

    torch.manual_seed(0)
    where = {"device": "cuda", "dtype": torch.float16}
    dense = torch.nn.Linear(8192, 8192, **where)
    sparse = BlockSparseLinear.from_linear(gpu, dense, 64, 0.1)
    with torch.no_grad():
        dense.weight.copy_(sparse.to_dense())
    x = torch.randn(samples, 8192, requires_grad=True, **where)
    dy = torch.randn(samples, 8192, **where)

    def step(module: Any) -> Any:
        y = module(x)
        return y, *torch.autograd.grad(y, [x, module.weight, module.bias], dy)

    def after_a_change(module: Any) -> Any:
        module.weight.detach().view(-1)[0].neg_()
        return step(module)

    y, dx, dw, db = step(sparse)
    kept = sparse.to_dense(torch.ones_like(dw))
    for ours, theirs, mask in zip(
        (y, dx, sparse.to_dense(dw), db), step(dense), (1, 1, kept, 1), strict=True
    ):
        assert (ours - theirs * mask).abs().max() <= 4e-3 * theirs.abs().max()
    peers: dict[str, Job] = {"dense torch": lambda: after_a_change(dense)}
    return compare(gpu, lambda: after_a_change(sparse), peers, torch.cuda.synchronize) | {
        "dtype": "f16"
    }


JOBS: dict[str, Callable[[sparsed.Client], Row]] = {
    "resident_1m": resident_1m,
    "numpy_small": numpy_small,
    "numpy_1m": numpy_1m,
    "cupy_inverse": cupy_inverse,
    "layer_4k": lambda gpu: layer(gpu, 4096),
    "layer_16k": lambda gpu: layer(gpu, 16384),
}


def round_trips(gpu: sparsed.Client, given: Any, size: int, rounds: int) -> Row:
    """`ours_us` is the upload, of `size` bytes as a dense array or CSR."""
    up, down = [], []
    for turn in range(1 + rounds):
        start = time.perf_counter()
        remote = gpu.put(given)
        middle = time.perf_counter()
        back = gpu.get(remote)
        up.append(middle - start)
        down.append(time.perf_counter() - middle)
        assert turn > 0 or (back != given).sum() == 0
        remote.delete()
        del back
    upload, download = (round(statistics.median(times[1:]) * 1e6) for times in (up, down))
    return {"ours_us": upload, "peers_us": {}, "download_us": download, "matrix_bytes": size}


def transfers(shared: sparsed.Client) -> Iterator[Row]:
    numbers = RANDOM.random(10**9 // 8)
    blocks = scipy.sparse.kron(poisson2d(800), RANDOM.random((3, 3)), format="bsr")
    rows = blocks.tocsr()
    size = rows.data.nbytes + rows.indices.nbytes + rows.indptr.nbytes
    yield {"case": "shared-1GB"} | round_trips(shared, numbers, numbers.nbytes, 3)
    yield {"case": "shared-csr"} | round_trips(shared, rows, size, 3)
    yield {"case": "shared-bsr"} | round_trips(shared, blocks, size, 3)
    with sparsed.connect(shared.address, shared_memory=False, progress=False) as remote:
        for case, part in {"grpc-64MB": numbers[:8_000_000], "grpc-1GB": numbers}.items():
            yield {"case": case} | round_trips(remote, part, part.nbytes, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", nargs="?", default="sparsed")
    parser.add_argument(
        "--cases", nargs="+", choices=[*JOBS, "transfers"], default=[*JOBS, "transfers"]
    )
    parser.add_argument("--tcp", action="store_true", help="in place of a Unix socket")
    parser.add_argument("--commit", help="by default that of this checkout")
    given = parser.parse_args()
    commit = given.commit or subprocess.check_output(
        ["git", "rev-parse", "--short", "HEAD"], cwd=Path(__file__).parent, text=True
    )
    flags = {"listen": "127.0.0.1:0"} if given.tcp else {}
    with sparsed.local(given.program, timeout=None, progress=False, **flags) as gpu:
        about = {"dtype": "f64", "gpu": gpu.info().device, "commit": commit.strip()}
        for case in given.cases:
            if case in JOBS:
                print(
                    json.dumps({"suite": "python", "case": case} | about | JOBS[case](gpu)),
                    flush=True,
                )
            else:
                for row in transfers(gpu):
                    print(json.dumps({"suite": "python-transfers"} | about | row), flush=True)


if __name__ == "__main__":
    main()
