"""What the server does with the descriptors and the cores that it is given."""

import contextlib
import os
import resource
import socket
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from conftest import Server, wait_until
from wire import Wire, fails

FILES = resource.RLIMIT_NOFILE


def with_files(soft, hard, *flags, **options):
    return Server(*flags, preexec_fn=lambda: resource.setrlimit(FILES, (soft, hard)), **options)


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=60)


def is_greeted(connection):
    """gRPC sends its settings first."""
    return connection.recv(1) != b""


def test_the_soft_limit_on_descriptors_is_raised():
    with with_files(100, 1000) as server:
        assert resource.prlimit(server.process.pid, FILES) == (1000, 1000)


def test_too_many_connections_leave_room_for_files_and_probes():
    with with_files(256, 256, "--data-dir=data", "--listen=unix:socket") as server:
        local, tcp = server.addresses
        wire = Wire(tcp)
        wire.info()
        with contextlib.ExitStack() as stack:
            greeted = [is_greeted(stack.enter_context(connect(tcp))) for _ in range(300)]
            assert greeted == [True] * 191 + [False] * 109
            assert wire.put("x", [1.0], persist=True).persistent
            assert Wire(local).healthy()
        server.address = tcp
        assert [item["name"] for item in server.json("ls")] == ["x"]
    assert server.log.count("closing new connections") >= 1


def test_every_socket_accepts_again_after_something_else_took_the_descriptors():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        metrics = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = ["--shared-socket=regions", f"--metrics-listen={metrics}"]
    with Server(*flags) as server, socket.socket(socket.AF_UNIX) as redeemer:
        pid = server.process.pid
        limits = resource.prlimit(pid, FILES)
        resource.prlimit(pid, FILES, (8, limits[1]))
        try:
            redeemer.connect("regions")
            scraper, waiting = connect(metrics), connect(server.address)
            while "cannot accept connections for now" not in (
                line := server.process.stderr.readline()
            ):
                assert line
        finally:
            resource.prlimit(pid, FILES, limits)
        with scraper, waiting:
            assert is_greeted(waiting)
        redeemer.sendall(b"x" * 32)
        assert redeemer.recv(1) == b""
        assert Wire(server.address).names() == []
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert b"sparsed_serving 1" in opener.open(f"http://{metrics}/metrics", timeout=60).read()


def threads_of(*flags, **options):
    with Server(*flags, backend="cpu", **options) as server:
        return int(Wire(server.address).info().device.split()[1])


def test_threads_follow_the_flag_and_the_affinity():
    cores = os.sched_getaffinity(0)
    assert threads_of("--threads=1") == 1
    assert threads_of("--threads=100000") == len(cores)
    assert threads_of(preexec_fn=lambda: os.sched_setaffinity(0, [min(cores)])) == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount")
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_threads_follow_the_cpu_quota_unless_the_flag_is_given():
    Path("groups").mkdir()
    Path("groups/cpu.max").write_text("50000 100000\n")
    Path("cgroup").write_text("0::/\n")
    Path("mountinfo").write_text(f"1 0 0:1 / {Path.cwd()}/groups rw - cgroup2 none rw\n")
    script = 'for f in cgroup mountinfo; do mount --bind $f /proc/$$/$f; done; exec "$@"'
    under = ["unshare", "--mount", "sh", "-ec", script, "sh"]
    assert threads_of(under=under) == 1
    assert threads_of("--threads=2", under=under) == 2


@pytest.mark.parametrize("ending", ["deadline", "cancel"])
def test_a_long_product_on_the_cpu_ends_with_its_call_and_leaves_nothing(ending):
    # 2^34 products, each of which is looked up three times.
    product = 'steps { spgemm { a { name: "A" } b { name: "B" } } outputs { keep: true } }'
    with Server("--threads=1", "--memory-limit=2GiB", backend="cpu") as server:
        wire = Wire(server.address)
        wire.put("A", scipy.sparse.csr_matrix(np.ones((8192, 256))))
        wire.put("B", scipy.sparse.csr_matrix(np.ones((256, 8192))))
        before, seconds = wire.info().memory_used, server.cpu_seconds()
        if ending == "deadline":
            with fails("DEADLINE_EXCEEDED"):
                wire("Execute", product, timeout=0.5)
        else:
            running = wire.start(product)
            wait_until(lambda: wire.info().memory_used > before)
            running.cancel()
        wait_until(lambda: wire.info().queued_requests == 0)
        assert wire.info().memory_used == before
        assert server.cpu_seconds() - seconds < 10
        assert wire.names() == ["A", "B"]
