#!/usr/bin/env python3
"""Times the Python package against bare grpcio, on a private server. Prints a JSON object a case.

Usage: python_client.py [PATH_TO_SPARSED]
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

import grpc
import numpy as np
import scipy.sparse

import sparsed
from sparsed.v1 import service_pb2

SIDE = 80
CALLS = 300
ROUNDS = 9
UPLOAD_BYTES = 10**9


def microseconds(cases: dict[str, Callable[[], object]], gpu: sparsed.Client) -> dict[str, float]:
    """The mean time of a call, as the median of rounds in which the cases take turns."""
    means: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(1 + ROUNDS):
        for name, call in cases.items():
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            gpu.info()  # Waits until the dropped results are freed, so that this is counted too.
            means[name].append((time.perf_counter() - start) / CALLS * 1e6)
    return {name: round(statistics.median(times[1:]), 1) for name, times in means.items()}


def small_spmv(gpu: sparsed.Client) -> dict[str, float]:
    line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(SIDE, SIDE))
    matrix = scipy.sparse.kronsum(line, line)
    host = np.random.default_rng(0).standard_normal(SIDE**2)
    a, x = gpu.put(matrix), gpu.put(host)
    np.testing.assert_allclose((a @ x).numpy(), matrix @ host, atol=1e-12)

    # The peer sends a message that was built once, and keeps no result.
    step = {"spmv": {"a": {"handle": a.handle}, "x": {"handle": x.handle}}}
    request = service_pb2.ExecuteRequest(steps=[step])
    with grpc.insecure_channel(gpu.address, [("grpc.enable_http_proxy", 0)]) as channel:
        execute = channel.unary_unary(
            "/sparsed.v1.SparseService/Execute",
            service_pb2.ExecuteRequest.SerializeToString,
            service_pb2.ExecuteResponse.FromString,
        )
        cases: dict[str, Callable[[], object]] = {
            "bare_us": lambda: execute(request),
            "ours_us": lambda: a @ x,
            "spmv_method_us": lambda: gpu.spmv(a, x),
            "matvec_us": lambda: a.matvec(host),
        }
        return microseconds(cases, gpu)


def transfers(gpu: sparsed.Client, rounds: int) -> dict[str, float]:
    host = np.random.default_rng(0).random(UPLOAD_BYTES // 8)
    up, down = [], []
    for turn in range(rounds):
        start = time.perf_counter()
        remote = gpu.put(host)
        middle = time.perf_counter()
        back = remote.numpy()
        up.append(UPLOAD_BYTES / (middle - start) / 1e9)
        down.append(UPLOAD_BYTES / (time.perf_counter() - middle) / 1e9)
        if turn == 0 and not np.array_equal(back, host):
            sys.exit("the array came back changed")
        remote.delete()
        del back
    return {
        "first_upload_gb_s": round(up[0], 2),
        "upload_gb_s": round(statistics.median(up), 2),
        "download_gb_s": round(statistics.median(down), 2),
    }


def main(program: str = "sparsed") -> None:
    with sparsed.local(program, listen="127.0.0.1:0", progress=False) as gpu:
        about = {"suite": "python", "gpu": gpu.info().device}
        print(json.dumps(about | {"case": "spmv"} | small_spmv(gpu)), flush=True)
        print(json.dumps(about | {"case": "shared"} | transfers(gpu, 5)), flush=True)
        with sparsed.connect(gpu.address, shared_memory=False, progress=False) as remote:
            print(json.dumps(about | {"case": "grpc"} | transfers(remote, 3)))


if __name__ == "__main__":
    main(*sys.argv[1:])
