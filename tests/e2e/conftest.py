"""Runs the built programs. SPARSED_BIN names their folder, and SPARSED_TEST_DATA the real data."""

import json
import lzma
import os
import subprocess
import time
from pathlib import Path

import pytest
import scipy.io
import scipy.sparse

ROOT = Path(__file__).parents[2]
BIN = Path(os.environ.get("SPARSED_BIN", ROOT / "build/bin")).resolve()
DATA = Path(os.environ.get("SPARSED_TEST_DATA", ROOT / "no-data")).resolve()
NEEDS_GPU = "SPARSED_TEST_NEEDS_GPU" in os.environ

MATRICES = sorted(DATA.glob("matrices/*.mtx.xz"))

# The fork handlers of grpcio 1.51 can deadlock when `subprocess` forks, as it does for `user` and
# `preexec_fn`. This process forks only to start programs, so it needs none.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

# Neither that nor a developer's own settings may reach the programs.
ENVIRONMENT = {
    key: value
    for key, value in os.environ.items()
    if not key.startswith(("SPARSED_", "GRPC_ENABLE_FORK_SUPPORT"))
}

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="SPARSED_TEST_DATA is not set")


def read_matrix(path):
    with lzma.open(path) as file:
        return scipy.sparse.csr_matrix(scipy.io.mmread(file)).astype(float)


def run(program, *words, status=0, env=None):
    done = subprocess.run(
        [BIN / program, *map(str, words)],
        env=ENVIRONMENT | (env or {}),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == status, done.stderr
    return done


def sparsectl(*words, **options):
    return run("sparsectl", *words, **options)


def wait_until(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.02)


class Server:
    def __init__(
        self,
        *flags,
        listen="127.0.0.1:0",
        env=None,
        backend="cuda" if NEEDS_GPU else None,
        program="sparsed",
        under=(),
        preexec_fn=None,
    ):
        reader, writer = os.pipe()
        words = [*under, BIN / program, f"--ready-fd={writer}", *map(str, flags)]
        words += ["--listen", listen] if listen else []
        words += [f"--backend={backend}"] if backend else []
        self.process = subprocess.Popen(
            words,
            env=ENVIRONMENT | (env or {}),
            pass_fds=[writer],
            preexec_fn=preexec_fn,
            stderr=subprocess.PIPE,
            text=True,
        )
        os.close(writer)
        with os.fdopen(reader) as lines:
            self.addresses = lines.read().split()
        assert self.addresses, self.process.communicate()[1]
        self.address = self.addresses[0]

    def ctl(self, *words, **options):
        return sparsectl("--server", self.address, *words, **options)

    def json(self, *words, **options):
        return json.loads(self.ctl("--json", *words, **options).stdout)

    def state(self):
        info = self.json("info")
        return [info[key] for key in ("memory_used", "sessions", "queued_requests")], self.json(
            "ls"
        )

    def cpu_seconds(self):
        ticks = Path(f"/proc/{self.process.pid}/stat").read_text().split()[13:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def __enter__(self):
        return self

    def wait(self):
        """Returns the exit status of a server that is meant to end. Its log is then in `log`."""
        self.log = self.process.communicate(timeout=60)[1]
        return self.process.returncode

    def __exit__(self, *_):
        if not hasattr(self, "log"):
            self.process.terminate()
            assert self.wait() == 0, self.log


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    socket = tmp_path_factory.mktemp("server") / "regions"
    with Server("--memory-limit=1GiB", "--shared-socket", socket) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """An empty server, which must have all its memory back once its objects are deleted."""
    yield shared_server
    if handles := [item["handle"] for item in shared_server.json("ls")]:
        shared_server.ctl("rm", *handles)
    assert shared_server.state() == ([0, 0, 0], [])


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
