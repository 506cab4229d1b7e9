"""sparsectl with several servers."""

import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from client_certificates import NAME, make_certificates
from conftest import BIN, ENVIRONMENT, Server, sparsectl
from several_servers import Cluster, name_on, ranking
from unreliable import Proxy, Refuser
from wire import Wire

from sparsed.v1 import service_pb2

A = scipy.sparse.diags([-1.0, 2.5, -1.0], [-1, 0, 1], shape=(32, 32)).tocsr()
X = np.arange(32.0)
JOB = """\
inputs: {A: "@A", x: "in/{case}.npy", y: x.npy}
steps:
  - {id: product, spmv: {a: {variable: A}, x: {variable: x}, y: {variable: y}, beta: 1}}
outputs: {"out/{case}.npy": {step: product}}
"""


@pytest.fixture
def empty(in_scratch_folder):
    scipy.sparse.save_npz("A.npz", A)
    np.save("x.npy", X)
    with contextlib.ExitStack() as stack:
        yield Cluster(stack)


@pytest.fixture
def cluster(empty):
    empty.start_three()
    return empty


@pytest.fixture
def proxies(empty):
    """Three servers on TCP, and a proxy for each."""
    empty.start_three(listen="127.0.0.1:0")
    return {name: empty.stack.enter_context(Proxy(empty[name].address)) for name in "abc"}


def through(proxies, *words, **options):
    addresses = ",".join(proxy.address for proxy in proxies.values())
    return json.loads(sparsectl("--server", addresses, "--json", *words, **options).stdout)


def doom_a(cluster, proxies, marker):
    """Kills a under its first request with the marker. The other proxies count their first."""

    def kill():
        cluster.kill("a")
        proxies["a"].__exit__()

    for name, proxy in proxies.items():
        proxy.drop(kill if name == "a" else "request", marker)


@pytest.fixture
def job(in_scratch_folder):
    """Writes the job's files, and gives the check of its results."""
    os.mkdir("in")
    for case in range(30):
        np.save(f"in/{case}.npy", case * X)
    Path("job.yaml").write_text(JOB)

    def check():
        for case in range(30):
            assert np.array_equal(np.load(f"out/{case}.npy"), case * (A @ X) + X)

    return check


def test_names_spread_evenly_by_their_hashes_however_the_servers_are_listed(cluster):
    names = [f"matrix-{i}" for i in range(29)] + ["Bücher"]
    for name in names:
        cluster.servers = dict(reversed(cluster.servers.items()))
        cluster.ctl("gen", "ones", "--size=2", "-o", f"@{name}")
    holders = cluster.holders()
    assert holders == {name: set(ranking(name)[:1]) for name in names}
    assert [sum(held == {i} for held in holders.values()) for i in "abc"] == [11, 10, 9]
    assert cluster.ctl("ls").stdout.splitlines()[0].split()[-1] == "SERVER"


def test_replicas_share_a_version_and_reads_fail_over(cluster):
    first, second, third = ranking("A")
    put = cluster.json("put", "A.npz", "--replicas=2")
    assert set(put["servers"]) == {cluster[first].address, cluster[second].address}
    assert [item["version"] for item in cluster.json("ls")] == [put["version"]] * 2
    assert len(put["version"]) == 32
    assert "4 replicas on 3" in cluster.ctl("put", "A.npz", "--replicas=4", status=1).stderr
    assert "no object is named" in cluster.ctl("stat", "B", status=1).stderr

    cluster.kill(first)
    assert cluster.json("stat", "A")["servers"] == [cluster[second].address]
    cluster.ctl("spmv", "@A", "x.npy", "-o", "y.npy")
    cluster.ctl("solve", "@A", "y.npy", "--tol=1e-12", "-o", "back.npy")
    np.testing.assert_allclose(np.load("back.npy"), X, atol=1e-8)
    cluster.ctl("spgemm", "@A", "A.npz", "-o", "AA.npz")
    assert (scipy.sparse.load_npz("AA.npz") != A @ A).nnz == 0
    assert cluster.json("spy", "A")["entries"] == A.nnz

    cluster.kill(second)
    error = cluster.ctl("get", "A", "-o", "B.npz", status=1).stderr
    assert [cluster[i].address in error for i in (first, second, third)] == [True, True, False]


def test_operands_that_live_apart_are_brought_together_as_the_error_says(cluster):
    x = name_on(ranking("A")[1])
    cluster.ctl("put", "A.npz")
    cluster.ctl("put", "x.npy", "--name", x)
    error = cluster.ctl("spmv", "@A", f"@{x}", "-o", "y.npy", status=1).stderr
    assert f'"{x}" is on {cluster[ranking(x)[0]].address}' in error
    assert "--affinity" in error
    handle = cluster.json("put", "x.npy", "--name", x, "--affinity=A")["handle"]
    for operand in (f"@{x}", handle):
        assert cluster.json("spmv", "@A", operand, "-o", "y.npy")["shape"] == [32]
    assert cluster.holders() == {name: {ranking("A")[0]} for name in ("A", x)}


def test_blocks_are_cut_on_each_replica(cluster):
    cluster.ctl("put", "A.npz", "--block=8", "--dtype=f32", "--replicas=2")
    assert cluster.holders() == {"A": set(ranking("A")[:2])}
    cluster.kill(ranking("A")[0])
    np.save("columns.npy", np.eye(32, dtype=np.float32))
    cluster.ctl("bsmm", "@A", "columns.npy", "-o", "y.npy")
    assert np.array_equal(np.load("y.npy"), A.toarray())


def test_a_named_result_and_a_rename_leave_no_old_copy(cluster):
    cluster.ctl("put", "A.npz")
    for name in ("y", "z"):
        cluster.put(name, 1, "--replicas=3")
    cluster.ctl("spmv", "@A", "x.npy", "-o", "@y")
    assert cluster.json("stat", "y")["version"]
    cluster.ctl("set", "y", "--name=z")
    assert cluster.holders() == {name: {ranking("A")[0]} for name in "Az"}
    assert cluster.value("z") == (A @ X)[0]

    cluster.put("w", 1, "--replicas=2")
    cluster.ctl("set", "w", "--persist", "--name=w")
    assert [item["persistent"] for item in cluster.json("ls") if item["name"] == "w"] == [True] * 2


def test_a_run_that_fails_after_binding_a_name_leaves_no_old_copy(cluster):
    cluster.put("y", 1, "--replicas=3")
    Path("job.yaml").write_text(
        "inputs: {A: A.npz, x: x.npy}\n"
        "steps:\n"
        "  - {id: y, spmv: {a: {variable: A}, x: {variable: x}}}\n"
        "  - {id: cube, fill: {shape: [2, 2, 2], dtype: D_TYPE_F64}}\n"
        'outputs: {"@y": {step: y}, cube.mtx: {step: cube}}\n'
    )
    assert "cube.mtx" in cluster.ctl("run", "job.yaml", status=1).stderr
    assert cluster.value("y") == (A @ X)[0]


@pytest.mark.parametrize(
    "command",
    [
        "run job.yaml",
        "solve A.npz x.npy -o @m --history out.npy",
        "cholinv one.npy -o @m --info out.npy",
    ],
)
def test_a_command_that_is_killed_over_its_files_leaves_no_old_copy(empty, proxies, command):
    empty.put("m", 7, "--replicas=3")
    np.save("one.npy", np.eye(2))
    Path("job.yaml").write_text(
        'steps: [{id: x, fill: {shape: [2]}}]\noutputs: {"@m": {step: x}, out.npy: {step: x}}\n'
    )
    for proxy in proxies.values():
        proxy.drop(lambda: client.kill(), b"ReadChunk")
    words = ["--server", ",".join(proxy.address for proxy in proxies.values()), *command.split()]
    client = subprocess.Popen([BIN / "sparsectl", *words], env=ENVIRONMENT)
    client.wait(60)
    assert sum(proxy.drops for proxy in proxies.values()) == 1
    copy = empty.json("stat", "m")
    assert (len(copy["servers"]), copy["shape"] == [1]) == (1, False)


def test_no_old_matrix_comes_back_after_a_server_is_added(cluster):
    rebound = name_on("d", "abcd")
    for name in (rebound, "deleted"):
        cluster.put(name, 1, "--persist", "--affinity", rebound)
    cluster.start("d")
    assert cluster.value(rebound) == 1
    cluster.put(rebound, 2)
    cluster.ctl("rm", "deleted")
    assert cluster.holders() == {rebound: {"d"}}
    assert "no object is named" in cluster.ctl("rm", "deleted", status=1).stderr
    cluster.kill("d")
    assert "down" in cluster.ctl("stat", rebound, status=1).stderr


def test_no_old_matrix_comes_back_with_a_replica_that_was_down(cluster):
    down = ranking("m")[0]
    cluster.put("m", 1, "--persist", "--replicas=2")
    cluster.kill(down)
    for words in (
        ["put", "x.npy", "--name=m"],
        ["rm", "m"],
        ["set", "m", "--name=n"],
        ["spmv", "A.npz", "x.npy", "-o", "@m"],
    ):
        error = cluster.ctl(*words, status=1).stderr
        assert "nothing was changed" in error
        assert cluster[down].address in error
    cluster.start(down)
    assert cluster.value("m") == 1
    assert cluster.holders() == {"m": set(ranking("m")[:2])}

    cluster.put("m", 2, "--persist", "--affinity", name_on(ranking("m")[2]))
    cluster.kill(down)
    cluster.start(down)
    assert cluster.value("m") == 2
    cluster.ctl("rm", "m")
    assert cluster.holders() == {}


def test_a_put_names_the_server_that_did_not_take_it(cluster):
    cluster.put("m", 1, "--replicas=3")
    with Server("--server-id=d") as cluster.servers["d"]:
        cluster["d"].ctl("put", "x.npy", "--name=m")
        error = cluster.put("m", 2, "--replicas=4", "--persist", status=1).stderr
        assert f"not taken by {cluster['d'].address} (" in error
        assert cluster.holders() == {"m": set("abc")}
        assert cluster.value("m") == 2


def test_copies_that_disagree_are_an_error_until_the_next_put(cluster):
    cluster.put("m", 1)
    cluster[ranking("m")[2]].ctl("put", "x.npy", "--name=m")
    error = cluster.ctl("get", "m", "-o", "got.npy", status=1).stderr
    assert "put or delete" in error
    assert [cluster[i].address in error for i in ranking("m")] == [True, False, True]
    cluster.put("m", 2)
    assert cluster.value("m") == 2


def test_an_older_copy_that_a_write_has_left_is_never_read(cluster):
    cluster.put("m", 1)
    cluster.put("m", 2)
    # A restart forgets that the second write has passed here.
    cluster.kill(ranking("m")[2])
    cluster.start(ranking("m")[2])
    old = Wire(cluster[ranking("m")[2]].address)
    old(
        "UpdateObject",
        object={"handle": old.put("", [1.0]).handle},
        name="m",
        sequence=1,
        version="v",
    )
    assert len(cluster.holders()["m"]) == 2
    assert [cluster.value("m") for _ in range(4)] == [2] * 4
    cluster.ctl("set", "m", "--name=n")
    assert cluster.holders() == {"n": {ranking("m")[0]}}


def test_a_job_spreads_and_loses_no_result_with_a_server(empty, proxies, job):
    empty.ctl("put", "A.npz", "--replicas=3")
    assert empty.json("run", "job.yaml", "--dry-run")["ready"] == 30
    doom_a(empty, proxies, b"product")
    assert through(proxies, "run", "job.yaml")["done"] == 30
    assert [proxy.drops for proxy in proxies.values()] == [1, 1, 1]
    job()
    # The journal knows the matrix by its version, whichever copy answers.
    empty.kill("b")
    assert empty.json("run", "job.yaml")["skipped"] == 30


def test_a_job_uploads_a_shared_file_again_after_a_restart(empty, proxies, job):
    def restart():
        empty.kill(holder)
        empty.start(holder, listen=empty[holder].address)

    holder = ranking("A")[0]
    empty.ctl("put", "A.npz", "--persist")
    proxies[holder].drop(restart, b"product")
    assert through(proxies, "run", "job.yaml", "--jobs=1", "--retry-seconds=60")["done"] == 30
    assert proxies[holder].drops == 1
    job()


def test_a_read_passes_over_damaged_copies(cluster):
    cluster.put("m", 7, "--replicas=3", "--persist")
    for name in "ab":
        cluster.kill(name)
        (file,) = Path(f"data-{name}/objects").iterdir()
        file.write_bytes(file.read_bytes()[:-1] + b"\xff")
        cluster.start(name)
    assert [cluster.value("m") for _ in range(5)] == [7] * 5


def test_a_write_awaits_a_server_if_a_retry_time_is_set(cluster):
    cluster.kill("a")
    os.remove("a.sock")
    words = ["--server", cluster.addresses(), "--retry-seconds=60", "put", "A.npz", "--replicas=3"]
    with socket.create_server("a.sock", family=socket.AF_UNIX) as stand_in:
        stand_in.settimeout(60)
        client = subprocess.Popen([BIN / "sparsectl", *words], env=ENVIRONMENT)
        stand_in.accept()[0].close()
    cluster.start("a")
    assert client.wait(60) == 0
    assert cluster.holders() == {"A": set("abc")}


def test_a_cholesky_batch_spreads_and_outlives_a_server(empty, proxies):
    scales = np.arange(1.0, 30001)[:, None, None]
    batch = scales * np.eye(4)
    batch[29000] *= -1
    np.save("batch.npy", batch)
    doom_a(empty, proxies, b"inverse")
    report = through(proxies, "cholinv", "batch.npy", "-o", "out.npy", status=3)
    assert (report["failures"], report["first_failure"]) == (1, 29000)
    assert [proxy.drops for proxy in proxies.values()] == [1, 1, 1]
    expected = np.eye(4) / scales
    expected[29000] = np.nan
    np.testing.assert_allclose(np.load("out.npy"), expected, rtol=1e-14)


def test_work_passes_over_a_server_that_is_full(empty, job):
    empty.start("a")
    empty.start("b", memory="16KiB")
    empty.ctl("put", "A.npz", "--replicas=2")
    room = 16384 - empty["b"].json("info")["memory_used"]
    empty["b"].ctl("gen", "ones", f"--size={room // 8 - 64}", "-o", "@ballast")
    assert empty.json("run", "job.yaml")["done"] == 30
    job()
    np.save("batch.npy", np.tile(4 * np.eye(8), (50_000, 1, 1)))
    empty.ctl("cholinv", "batch.npy", "-o", "out.npy")
    assert np.array_equal(np.load("out.npy"), np.load("batch.npy") / 16)
    error = empty.ctl("spmv", "A.npz", "@ballast", "-o", "y.npy", status=1).stderr
    assert error.startswith(f"sparsectl: {empty['b'].address}: A.npz: ")


def test_work_that_may_have_bound_a_name_is_not_repeated(empty, proxies):
    empty.ctl("put", "A.npz", "--replicas=3")
    empty.ctl("put", "x.npy", "--name=counter", "--replicas=3")
    Path("job.yaml").write_text(
        "steps: [{id: product, spmv: {a: {name: A}, x: {name: counter}}}]\n"
        'outputs: {"@y": {step: product}}\n'
    )
    for proxy in proxies.values():
        proxy.drop("reply", b"product")
    assert through(proxies, "run", "job.yaml", "--retry-seconds=0", status=1)["failed"] == 1
    assert sum(proxy.drops for proxy in proxies.values()) == 1


@pytest.mark.parametrize(("reason", "asked"), [("SHUTTING_DOWN", 2), ("DEVICE_LOST", 1)])
def test_work_goes_on_elsewhere_unless_it_may_have_killed_a_gpu(reason, asked):
    Path("job.yaml").write_text(
        "steps: [{id: x, fill: {shape: [2], dtype: D_TYPE_F64}}]\noutputs: {x.npy: {step: x}}\n"
    )
    with Refuser([reason] * 9) as first, Refuser([reason] * 9) as second:
        info = service_pb2.GetServerInfoResponse(server_id="second").SerializeToString()
        second.REPLIES = Refuser.REPLIES | {"GetServerInfo": info}
        sparsectl("--server", f"{first.address},{second.address}", "run", "job.yaml", status=1)
    assert bool(first.batches) + bool(second.batches) == asked


def test_info_health_and_ls_tell_of_each_server(cluster):
    assert [each["id"] for each in cluster.json("info")] == list("abc")
    assert cluster.ctl("health").stdout.count("SERVING") == 3
    assert "one server" in cluster.ctl("bench", status=1).stderr
    cluster.put("m", 1, "--replicas=3")
    cluster.kill("b")
    assert ["error" in each for each in cluster.json("info", status=1)] == [False, True, False]
    statuses = [each["status"] for each in cluster.json("health", status=1)]
    assert statuses == ["SERVING", "UNREACHABLE", "SERVING"]
    assert len(cluster.json("ls", status=1)) == 2
    # One server alone is as ever.
    assert "server" not in cluster["a"].json("ls")[0]
    assert "servers" not in cluster["a"].json("put", "x.npy")


def test_a_list_that_makes_no_sense_is_refused(cluster):
    with Server("--server-id=a") as twin:
        error = sparsectl("--server", f"{cluster.addresses()}, {twin.address}", "ls", status=1)
    assert all(word in error.stderr for word in (cluster["a"].address, twin.address, "--server-id"))
    for addresses in (cluster.addresses(), cluster["a"].address):
        assert "neither host:port" in sparsectl("--server", f"{addresses},", "ls", status=1).stderr


def test_a_name_with_many_addresses_stands_for_them_all_also_under_tls(empty, tmp_path):
    wrapper = next(Path("/usr/lib").glob("*/libnss_wrapper.so"), None)
    if wrapper is None:
        pytest.skip("libnss-wrapper is not installed")
    make_certificates(tmp_path)
    port = "0"
    for number, name in enumerate("abc", 2):
        listen = f"127.0.0.{number}:{port}"
        empty.start(name, "--tls-cert=server.pem", "--tls-key=server.key", listen=listen)
        port = empty[name].address.rpartition(":")[2]
    hosts = ["::1", "127.0.0.2", "127.0.0.3", "127.0.0.4"]
    Path("hosts").write_text("".join(f"{host} {NAME}\n" for host in hosts))
    env = {
        "LD_PRELOAD": str(wrapper),
        "NSS_WRAPPER_HOSTS": "hosts",
        "NSS_WRAPPER_DISABLE_DEEPBIND": "1",
        "ASAN_OPTIONS": "verify_asan_link_order=0",
        "SPARSED_SERVER": f"{NAME}:{port}",
    }
    done = sparsectl("--ca-cert=ca.pem", "--json", "info", env=env)
    found = {each["id"]: each["server"] for each in json.loads(done.stdout)}
    assert found == {name: empty[name].address for name in "abc"}
