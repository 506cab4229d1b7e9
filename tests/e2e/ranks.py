"""Starts the ranks of a group, a process for each. On a GPU host they all share its first card."""

import secrets
import socket
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse
from conftest import BIN, ENVIRONMENT, NEEDS_GPU, Server

import sparsed

BACKEND = "cuda" if NEEDS_GPU else "cpu"


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def write_secret(folder):
    path = Path(tempfile.mkdtemp(dir=folder)) / "secret"
    path.write_text(secrets.token_hex() + "\n")
    return path


def start_rank(*flags, env=None, program=BIN / "sparsed", under=()):
    return subprocess.Popen(
        [*under, program, f"--backend={BACKEND}", "--listen=127.0.0.1:0", *map(str, flags)],
        # NCCL takes two ranks on one card only if they seem to be on different hosts.
        env=ENVIRONMENT | {"NCCL_HOSTID": secrets.token_hex()} | (env or {}),
        stderr=subprocess.PIPE,
        text=True,
    )


def ending_of(process):
    log = process.communicate(timeout=60)[1]
    return process.returncode, log


class Group(Server):
    """Rank 0. `processes` has those of all ranks."""

    def __init__(self, folder, size, *flags, of_rank=None, under=None, address=None):
        shared = [f"--group-size={size}", f"--group-address={address or free_address()}"]
        shared += ["--group-secret", write_secret(folder), *flags]

        def flags_of(rank):
            return [f"--group-rank={rank}", *shared, *(of_rank or {}).get(rank, [])]

        under = under or [()] * size
        others = [start_rank(*flags_of(rank), under=under[rank]) for rank in range(1, size)]
        listens = any(str(flag).startswith("--listen") for flag in flags_of(0))
        listen = None if listens else "127.0.0.1:0"
        super().__init__(*flags_of(0), listen=listen, backend=BACKEND, under=under[0])
        self.processes = [self.process, *others]

    def connect(self, **options):
        return sparsed.connect(self.address, **options)

    def memory_used(self):
        return [rank["memory_used"] for rank in self.json("info")["ranks"]]

    def __exit__(self, *_):
        was_ended = hasattr(self, "log")
        super().__exit__()
        for process in self.processes[1:]:
            status, log = ending_of(process)
            assert was_ended or status == 0, log


def band(rows, reach):
    """Positive definite, with many entries in a row, so that its vectors take little memory."""
    steps = np.arange(-reach, reach + 1)
    weights = -1 / (1 + abs(steps))
    weights[reach] = 1.01 * -(weights.sum() + 1)
    return scipy.sparse.diags(list(weights), steps, shape=(rows, rows), format="csr")


def relative_residual(a, x, b):
    return np.linalg.norm(b - a @ np.asarray(x), axis=0).max() / np.linalg.norm(b, axis=0).min()
