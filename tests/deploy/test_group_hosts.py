"""Four ranks, each on a host of its own, hold a matrix of three times one rank's memory."""

import contextlib
import os
import re

import numpy as np
import pytest
import scipy.sparse
from conftest import BIN, ROOT
from ranks import Group, band, relative_residual

from .programs import call, make_certificate
from .sandbox import Host

LIMIT = 16 << 20
PYTHON_JOB = """
import numpy as np, scipy.sparse, sparsed
with sparsed.connect("127.0.0.1:7770") as gpu:
    A, b = gpu.put(scipy.sparse.load_npz("a.npz")), np.load("b.npy")
    assert len(A.info().shards) == 4
    np.save("product.npy", (A @ b).numpy())
    np.save("x.npy", gpu.solve(A, b).x.numpy())
"""


@pytest.fixture
def hosts(tmp_path):
    """The networks' names. Host i has the address 192.0.2.(i + 1), on a bridge in the first."""
    with contextlib.ExitStack() as stack:
        names = [stack.enter_context(Host.create(tmp_path, i)).name for i in range(4)]

        def ip(host, command):
            call("ip", "-netns", names[host], *command.split())

        ip(0, "link add eth0 type bridge")
        for host in range(1, 4):
            ip(0, f"link add to{host} type veth peer name eth0 netns {names[host]}")
            ip(0, f"link set to{host} master eth0 up")
        for host in range(4):
            ip(host, f"address add 192.0.2.{host + 1}/24 dev eth0")
            ip(host, "link set eth0 up")
        yield names


@pytest.fixture
def go_example(tmp_path):
    (tmp_path / "go/src").mkdir(parents=True)
    protos = sorted((ROOT / "proto/sparsed/v1").glob("*.proto"))
    call("protoc", f"-I{ROOT}/proto", "--go_out=go/src", "--go-grpc_out=go/src", *protos)
    env = {"GOPATH": f"{tmp_path}/go:/usr/share/gocode", "GO111MODULE": "off"}
    env["GOCACHE"] = os.path.expanduser("~/.cache/go-build")
    call("go", "build", "-o", "solve", ROOT / "examples/go/solve.go", env=env)
    return tmp_path / "solve"


def test_every_client_works_unchanged(hosts, go_example, tmp_path):
    a = band(3 * LIMIT // 12 // 200, 100)
    assert a.data.nbytes + a.indices.nbytes > 3 * LIMIT
    b = np.random.default_rng(0).standard_normal(a.shape[0])
    scipy.sparse.save_npz("a.npz", a, compressed=False)
    np.save("b.npy", b)
    make_certificate(tmp_path, "ca")
    make_certificate(tmp_path, "first", "IP:192.0.2.1", issuer="ca")

    def on_first(*command, **options):
        return call("ip", "netns", "exec", hosts[0], *command, **options)

    def check_results():
        np.testing.assert_allclose(np.load("product.npy"), a @ b, atol=1e-12)
        assert relative_residual(a, np.load("x.npy"), b) <= 1e-8
        os.remove("product.npy")
        os.remove("x.npy")

    under = [("ip", "netns", "exec", host) for host in hosts]
    # The example speaks no TLS, so its group has none either.
    plain = {0: ["--listen=127.0.0.1:7770"]}
    flags = f"--memory-limit={LIMIT}", "--insecure"
    with Group(tmp_path, 4, *flags, of_rank=plain, under=under, address="192.0.2.1:7772"):
        on_first("/usr/bin/python3", "-c", PYTHON_JOB, env={"PYTHONPATH": f"{ROOT}/client/python"})
        check_results()
        on_first(BIN / "sparsectl", "convert", "a.npz", "-o", "a.mtx")
        printed = on_first(go_example, "a.mtx", "127.0.0.1:7770").stdout
        assert printed.startswith(f"{a.nnz} entries")
        assert float(re.search(r"largest error (\S+)", printed)[1]) < 1e-9

    secured = dict.fromkeys(range(1, 4), ["--group-ca=ca.crt"])
    secured[0] = ["--tls-cert=first.crt", "--tls-key=first.key", "--listen=unix:socket"]
    with Group(
        tmp_path, 4, flags[0], of_rank=secured, under=under, address="192.0.2.1:7772"
    ) as group:
        group.ctl("put", "a.npz")
        group.ctl("spmv", "@a", "b.npy", "-o", "product.npy")
        group.ctl("solve", "@a", "b.npy", "-o", "x.npy")
        check_results()
