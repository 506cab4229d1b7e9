import json
import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from conftest import BIN, ENVIRONMENT, sparsectl, wait_until

A = np.array([[1.0, 0, 2], [0, 3, 0]])


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    scipy.sparse.save_npz("a.npz", scipy.sparse.csc_matrix(A))
    np.save("x.npy", [1.0, 2, 3])


def test_an_object_is_put_listed_described_fetched_and_removed(server):
    assert server.ctl("put", "a.npz").stdout == "@a: sparse f64 2x3, 3 entries\n"
    (listed,) = server.json("ls")
    assert (listed["name"], listed["kind"], listed["shape"]) == ("a", "sparse", [2, 3])
    assert listed["handle"] in server.ctl("ls").stdout
    for word in ("a", "@a", listed["handle"]):
        assert server.json("stat", word) == listed
    server.ctl("get", "@a", "-o", "back.npz")
    np.testing.assert_array_equal(scipy.sparse.load_npz("back.npz").toarray(), A)
    assert 'no object is named "b"' in server.ctl("rm", "@b", "@a", status=1).stderr
    assert server.json("ls") == []


def test_a_result_can_stay_on_the_server(server):
    server.ctl("spmv", "a.npz", "x.npy", "-o", "@y")
    Path("z.csv").write_text("10\n20\n30\n")
    flags = ["--transpose", "--alpha", "2", "--beta", "-1", "--y", "z.csv"]
    summary = server.json("spmv", "a.npz", "@y", *flags, "-o", "out.txt")
    np.testing.assert_array_equal(np.loadtxt("out.txt"), 2 * A.T @ A @ [1, 2, 3] - [10, 20, 30])
    assert summary["shape"] == [3]
    assert [item["name"] for item in server.json("ls")] == ["y"]


def test_files_alone_need_no_server_and_leave_nothing_behind(tmp_path_factory):
    temporary = tmp_path_factory.mktemp("t%41?#")
    np.save("dense.npy", A)
    np.save("columns.npy", np.asfortranarray(np.arange(6).reshape(3, 2)))
    words = ["spmv", "dense.npy", "columns.npy", "--dtype", "f32", "-o", "y.npy"]
    sparsectl(*words, env={"TMPDIR": str(temporary)})
    assert np.load("y.npy").dtype == np.float32
    np.testing.assert_array_equal(np.load("y.npy"), A @ np.load("columns.npy"))
    assert list(temporary.iterdir()) == []


def test_the_server_comes_from_the_flag_or_else_the_variable(server):
    absent = {"SPARSED_SERVER": "unix:absent.sock"}
    failed = sparsectl("spmv", "a.npz", "x.npy", "-o", "y.npy", env=absent, status=1)
    assert "cannot reach sparsed at unix:absent.sock" in failed.stderr
    info = sparsectl("info", "--json", "--server", server.address, env=absent).stdout
    assert json.loads(info)["limits"]["steps"] == 4096


@pytest.mark.parametrize("kind", ["poisson2d", "stencil27", "fem3"])
def test_generated_grids_are_positive_definite(kind):
    sparsectl("gen", kind, "--size", "4", "-o", "m.npz")
    matrix = scipy.sparse.load_npz("m.npz").toarray()
    assert len(matrix) == {"poisson2d": 16, "stencil27": 64, "fem3": 192}[kind]
    np.testing.assert_array_equal(matrix, matrix.T)
    assert np.linalg.eigvalsh(matrix).min() > 0


@pytest.mark.parametrize("kind", ["road", "circuit", "rmat", "uniform", "random"])
def test_random_kinds_depend_on_the_seed_alone(kind):
    for name, seed in (("first", 1), ("again", 1), ("other", 2)):
        sparsectl("gen", kind, "--size", "9", "--seed", seed, "-o", f"{name}.mtx")
    assert Path("first.mtx").read_text() == Path("again.mtx").read_text()
    assert Path("first.mtx").read_text() != Path("other.mtx").read_text()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("3 3 3\n1 1 1\n2 2", "line 4"),
        ("3 3 1\n1 4 1\n", "line 3"),
        ("3 3 1000000000000000000\n1 1 1\n", "1000000000000000000"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(server, text, cause):
    Path("bad.mtx").write_text("%%MatrixMarket matrix coordinate real general\n" + text)
    failed = server.ctl("put", "bad.mtx", status=1)
    assert "bad.mtx" in failed.stderr
    assert cause in failed.stderr
    assert failed.stdout == ""


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["@A", "x.npy", "--transpose"], 'x has 3 rows but the transpose of A "A" has 2 columns'),
        (["@A", "x.npy", "--dtype", "f32"], "--dtype asks for f32, but @A is f64"),
        (["obj:0123456789abcdef-1", "x.npy"], "not from this server"),
        (["@A", "missing.npy"], "missing.npy"),
    ],
)
def test_a_failed_product_leaves_the_server_and_the_output_as_they_were(server, words, cause):
    server.ctl("put", "a.npz", "--name", "A")
    Path("y.npy").write_text("earlier")
    before = server.state()
    assert cause in server.ctl("spmv", *words, "-o", "y.npy", status=1).stderr
    assert Path("y.npy").read_text() == "earlier"
    assert server.state() == before


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["multiply"],
        ["rm"],
        ["rm", "--all"],
        ["--server", "", "ls"],
        ["bench", "-d", "nan"],
        ["spmv", "a.npz", "x.npy", "-o", "y.npy", "--alpha", ""],
        ["spmv", "a.npz", "x.npy", "-o", "y.npy", "--y", ""],
        ["gen", "ones", "--seed", "-1", "-o", "m.mtx"],
        ["spmv", "a.npz", "x.npy"],
        ["spmv", "a.npz", "x.npy", "-o", "y.npy", "--persist"],
        ["gen", "cube", "-o", "m.mtx"],
        ["convert", "x.npy", "--dtype", "f128", "-o", "y.npy"],
        ["gen", "ones", "--size", "0", "-o", "m.mtx"],
    ],
)
def test_wrong_usage_exits_with_2(words):
    assert sparsectl(*words, status=2).stderr


@pytest.mark.parametrize("address", ["localhost", "localhost:70000", "unix:", "unix:a,b"])
def test_an_address_that_grpc_would_misread_is_refused(address):
    message = sparsectl("--server", address, "ls", status=1).stderr
    assert "neither host:port" in message or "comma" in message


def test_numbers_are_decimal_and_a_summary_tells_what_the_file_holds():
    assert (
        sparsectl("gen", "ones", "--size", "010", "-o", "v.npy").stdout == "v.npy: dense f64 10\n"
    )
    assert sparsectl("convert", "a.npz", "-o", "a.npy").stdout == "a.npy: dense f64 2x3\n"


def test_a_huge_empty_matrix_converts_without_memory_for_its_rows():
    text = "%%MatrixMarket matrix coordinate real general\n2000000000 2000000000 1\n7 8 9\n"
    Path("huge.mtx").write_text(text)
    sparsectl("convert", "huge.mtx", "-o", "same.mtx")
    assert Path("same.mtx").read_text().endswith("2000000000 2000000000 1\n7 8 9\n")
    assert "huge.npy" in sparsectl("convert", "huge.mtx", "-o", "huge.npy", status=1).stderr


def test_rm_takes_brackets_as_part_of_a_name(server):
    for name in ("a", "b", "[a,b]"):
        server.ctl("put", "x.npy", "--name", name)
    server.ctl("rm", "[a,b]")
    assert [item["name"] for item in server.json("ls")] == ["a", "b"]


def test_a_full_disk_is_a_failure_and_no_crash():
    with open("/dev/full", "w") as full:
        words = [BIN / "sparsectl", "convert", "x.npy", "-o", "x.txt"]
        assert subprocess.run(words, stdout=full, stderr=full).returncode == 1


def test_an_interrupted_command_frees_its_uploads_at_once(server):
    os.mkfifo("slow.txt")
    words = [
        BIN / "sparsectl",
        "--server",
        server.address,
        "spmv",
        "a.npz",
        "slow.txt",
        "-o",
        "y.npy",
    ]
    process = subprocess.Popen(words, env=ENVIRONMENT)
    wait_until(lambda: server.json("ls"))
    process.terminate()
    process.wait()
    assert server.json("ls") == []


def test_a_name_stays_text(server):
    name = "é\n\x1b[2J ../x"
    server.ctl("put", "x.npy", "--name", name)
    assert server.json("stat", name)["name"] == name
    assert "é\\n\\x1b[2J ../x" in server.ctl("ls").stdout
    assert "UTF-8" in server.ctl("put", "x.npy", "--name", os.fsdecode(b"\xff"), status=1).stderr


def test_progress_shows_on_a_terminal_only():
    sparsectl("gen", "random", "--size", "1000000", "-o", "long.mtx.gz")
    words = [BIN / "sparsectl", "convert", "long.mtx.gz", "-o", "long.npy"]
    assert sparsectl(*words[1:]).stderr == ""
    screen, terminal = pty.openpty()
    process = subprocess.Popen(words, env=ENVIRONMENT, stderr=terminal, stdout=terminal)
    os.close(terminal)
    # The bar appears once reading has taken a while, so the reader is held up again and again.
    while process.poll() is None:
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.1)
        process.send_signal(signal.SIGCONT)
        time.sleep(0.02)
    assert b"reading long.mtx.gz [#" in os.read(screen, 1 << 16)


def size_of(path):
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def test_an_interrupted_write_leaves_no_file():
    words = [BIN / "sparsectl", "gen", "random", "--size", "5000000", "-o", "large.mtx.gz"]
    process = subprocess.Popen(words, env=ENVIRONMENT)
    wait_until(lambda: any(size_of(path) for path in Path().glob(".sparsed-*")))
    process.terminate()
    assert process.wait() == -signal.SIGTERM
    assert sorted(os.listdir()) == ["a.npz", "x.npy"]


@pytest.mark.parametrize("flags", [[], ["--prepared", "--stream", "--transfer", "--steps", "3"]])
def test_bench_reports_throughput_and_percentiles(server, flags):
    result = server.json("bench", "--concurrency", "3", "--duration", "0.1", *flags)
    latencies = list(result["latency_us"].values())
    assert result["requests"] >= 3
    assert result["requests_per_second"] == pytest.approx(result["requests"] / result["seconds"])
    assert latencies[0] > 0
    assert latencies == sorted(latencies)
