"""sparsectl run."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from conftest import BIN, ENVIRONMENT, Server, sparsectl

A = scipy.sparse.diags([-1.0, 2.5, -1.0], [-1, 0, 1], shape=(30, 30)).tocsr()
X = np.arange(30.0)

PRODUCT = """\
inputs:
  A: A.npz
  x: in/{case}.npy
steps:
  - id: y
    spmv:
      a: {variable: A}
      x: {variable: x}
      alpha: 2
outputs:
  out/{case}.npy: {step: y}
"""


@pytest.fixture(autouse=True)
def inputs(in_scratch_folder):
    scipy.sparse.save_npz("A.npz", A)
    os.mkdir("in")
    for scale, case in enumerate("abc", 1):
        np.save(f"in/{case}.npy", scale * X)


@pytest.fixture
def job(server):
    """Runs the text as a job, and returns the report."""

    def run(text, *flags, status=0):
        Path("job.yaml").write_text(text)
        return server.json("run", "job.yaml", *flags, status=status)

    return run


def statuses(report):
    return {"/".join(run["match"].values()): run["status"] for run in report["runs"]}


def with_status(report, status):
    return "".join(case for case, found in statuses(report).items() if found == status)


def test_runs_for_each_file_on_a_private_server_from_any_folder():
    Path("job.yaml").write_text(PRODUCT)
    shutil.copytree(".", "../{odd} folder")
    done = sparsectl("run", "../{odd} folder/job.yaml")
    assert done.stdout.splitlines()[-1] == "3 done, 0 skipped, 0 failed numerically, 0 failed"
    for scale, case in enumerate("abc", 1):
        assert np.array_equal(np.load(f"../{{odd}} folder/out/{case}.npy"), 2 * scale * (A @ X))
    os.chdir("../{odd} folder")
    assert "3 skipped" in sparsectl("run", "job.yaml").stdout


def test_takes_the_json_mapping_loops_objects_and_input_options(job, server):
    np.savetxt("row.csv", [X], delimiter=",")
    server.ctl("put", "A.npz", "--dtype=f32")
    step = {"spmv": {"a": {"name": "A"}, "x": {"variable": "v"}, "alpha": "-1"}, "id": "next"}
    carried = {"name": "v", "initial": {"variable": "x"}, "next": {"step": "next"}}
    one = {"dense": {"values": {"dtype": 3, "data": "AACAPw=="}}}
    text = {
        "inputs": {"x": {"file": "row.csv", "dtype": "f32", "as": "vector"}},
        "steps": [
            {"id": "loop", "repeat": {"carried": [carried], "steps": [step], "maxTurns": "2"}},
            {"id": "z", "map": {"function": "FUNCTION_ADD", "operands": [{"step": "loop"}, one]}},
        ],
        "outputs": {
            "@z": {"step": "z"},
            "turns.txt": {"step": "loop", "output": "turns"},
            "v.npy": {"step": "loop"},
        },
    }
    report = job(json.dumps(text, indent="\t"))
    assert report["runs"][0]["steps"][0]["repeat"]["turns"] == "2"
    assert np.loadtxt("turns.txt") == 2
    server.ctl("get", "z", "-o", "z.npy")
    assert np.array_equal(np.load("z.npy"), np.load("v.npy") + 1)
    assert np.array_equal(np.load("v.npy"), A @ (A @ X))

    assert job(json.dumps(text))["skipped"] == 1
    server.ctl("put", "A.npz", "--dtype=f32")
    assert job(json.dumps(text))["done"] == 1
    server.ctl("rm", "z")
    assert job(json.dumps(text))["done"] == 1


def test_pairs_files_and_reports_those_without_a_partner(job):
    for name in ("m1", "m2", "lonely"):
        scipy.sparse.save_npz(f"{name}.k.npz", A * len(name))
    for name in ("m1-p", "m1-q", "m2-p", "orphan-p"):
        np.save(f"in/{name}.npy", X)
    text = PRODUCT.replace("A.npz", '"{mesh}.k.npz"').replace("{case}", "{mesh}-{case}")
    report = job(text, status=1)
    assert statuses(report) == {
        "lonely": "failed",
        "p/m1": "done",
        "q/m1": "done",
        "p/m2": "done",
        "p/orphan": "failed",
    }
    assert "line 2: no file pairs with lonely.k.npz" in report["runs"][0]["errors"][0]
    assert "line 2: orphan.k.npz: cannot open" in report["runs"][-1]["errors"][0]
    assert sorted(os.listdir("out")) == ["m1-p.npy", "m1-q.npy", "m2-p.npy"]


def test_names_of_files_stay_text(job):
    names = ["@at", "a b;$(c)", "{case}", "é\n"]
    for name in [*names, ".hidden"]:
        np.save(f"in/{name}.npy", X)
    assert job(PRODUCT.replace("out/{case}.npy", '"{case}.txt"'))["done"] == 7
    assert all(Path(f"{name}.txt").exists() for name in names)


def test_carries_on_and_ends_with_the_worst_status(job):
    text = PRODUCT.replace("spmv", "solve").replace("x: {v", "b: {v").replace("alpha: 2", "")
    np.save("in/b.npy", X * np.nan)
    report = job(text, status=3)
    assert statuses(report) == {"a": "done", "b": "numerical_failure", "c": "done"}
    assert report["runs"][1]["errors"][0].startswith("job.yaml: line 5: ")
    assert os.path.exists("out/b.npy")
    np.testing.assert_allclose(A @ np.load("out/a.npy"), X, atol=1e-5)

    Path("in/a.npy").write_text("damaged")
    np.save("in/d.npy", X[1:])
    report = job(text, status=1)
    assert list(statuses(report).values()) == ["failed", "numerical_failure", "skipped", "failed"]
    assert report["runs"][0]["errors"][0].startswith("job.yaml: line 3: in/a.npy: ")
    assert report["runs"][3]["errors"][0].startswith('job.yaml: line 5: step 0 (solve) "y": ')


def test_a_rerun_skips_only_what_is_unchanged(job):
    assert with_status(job(PRODUCT), "done") == "abc"
    os.utime("in/a.npy", (1, 1))
    assert with_status(job("# A comment.\n" + PRODUCT), "skipped") == "abc"

    before = os.stat("in/b.npy")
    np.save("in/b.npy", -X)
    os.utime("in/b.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert with_status(job(PRODUCT), "done") == "b"
    os.remove("out/a.npy")
    np.save("out/c.npy", X)
    assert with_status(job(PRODUCT), "done") == "ac"
    scipy.sparse.save_npz("A.npz", 3 * A)
    assert with_status(job(PRODUCT), "done") == "abc"
    assert with_status(job(PRODUCT, "--force"), "done") == "abc"
    changed = PRODUCT.replace("alpha: 2", "alpha: 1")
    assert with_status(job(changed), "done") == "abc"
    assert with_status(job(changed.replace("A.npz", "{file: A.npz, as: sparse}")), "done") == "abc"
    assert with_status(job(PRODUCT), "done") == "abc"
    assert np.array_equal(np.load("out/b.npy"), -6 * (A @ X))


def test_a_journal_that_cannot_be_written_costs_no_result(server):
    Path("job.yaml").write_text(PRODUCT)
    done = server.ctl("run", "job.yaml", "--journal", "absent/journal")
    assert done.stderr.count("a rerun will skip nothing") == 1
    assert "3 done" in done.stdout


def test_runs_that_do_not_fit_side_by_side_take_turns():
    scipy.sparse.save_npz("A.npz", scipy.sparse.csr_matrix((1, 1_000_000)))
    for case in "abcdef":
        np.save(f"in/{case}.npy", np.ones(1_000_000))
    Path("job.yaml").write_text(PRODUCT)
    with Server("--memory-limit=12MB") as small:
        assert small.json("run", "job.yaml", "--jobs=6")["done"] == 6


def test_a_dry_run_checks_and_writes_nothing(job):
    np.save("in/b.npy", X[1:])
    report = job(PRODUCT, "--dry-run", status=1)
    assert list(statuses(report).values()) == ["ready", "failed", "ready"]
    assert 'line 5: step 0 (spmv) "y": x has 29 rows' in report["runs"][1]["errors"][0]
    assert sorted(os.listdir()) == ["A.npz", "in", "job.yaml"]
    assert job(PRODUCT.replace("{case}.npy: ", "{case}.png: "), "--dry-run", status=1)["ready"] == 0


@pytest.mark.parametrize(
    "steps",
    [
        "{id: y, solve: {a: {variable: A}, b: {variable: x}}}",
        "{id: y, spmv: {a: {variable: A}, x: {variable: x}, transpose: true}}",
        "{id: y, matmul: {a: {variable: x}, b: {dense: WIDE}}}",
        "{id: y0, axpby: {x: {variable: x}, y: {number: 1}}}, "
        + "".join(
            f"{{id: y{i + 1}, axpby: {{x: {{step: y{i}}}, y: {{number: 1}}}}}}, " for i in range(9)
        )
        + "{id: y, sum: {x: {step: y9}}}",
        "{id: y, map: {function: FUNCTION_LESS, bool_result: true, operands: [{variable: x}, "
        "{dense: {shape: [16, 1, 1], values: {numbers: [" + "0, " * 16 + "]}}}]}}",
        "{id: m, cast: {x: {variable: x}, dtype: D_TYPE_BOOL}}, "
        "{id: y, gather: {x: {variable: x}, indices: {step: m}}}",
    ],
    ids=["solve", "transpose", "matmul", "chain", "comparison", "mask"],
)
def test_the_estimate_of_memory_is_within_a_factor_of_two(job, steps):
    scipy.sparse.save_npz("A.npz", scipy.sparse.block_diag([A] * 1000, "csr"), compressed=False)
    np.save("x.npy", np.ones((30_000, 8)))
    steps = steps.replace("WIDE", json.dumps({"shape": [8, 40], "values": {"numbers": [0] * 320}}))
    text = f"inputs: {{A: A.npz, x: x.npy}}\nsteps: [{steps}]\noutputs: {{y.npy: {{step: y}}}}"
    estimate = job(text, "--dry-run")["bytes"]
    with Server(f"--memory-limit={estimate // 2}", backend="cpu") as small:
        assert "may need" in small.ctl("run", "job.yaml", "--dry-run").stderr
        assert "memory" in small.ctl("run", "job.yaml", status=1).stderr
    with Server(f"--memory-limit={estimate * 2}", backend="cpu") as large:
        large.ctl("run", "job.yaml")


BOMB = "&a0 {fill: {}}" + "".join(
    f"\n  - &a{i + 1} {{repeat: {{steps: [{f'*a{i}, ' * 9}]}}}}" for i in range(12)
)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("inputs", "input", 'line 1: a job has inputs, steps and outputs, not "input"'),
        ("A.npz", "@A", "line 2: not YAML.*needs quotes"),
        ("A.npz", "{file: A.npz, dtype: f8}", "line 2: dtype is f16"),
        ("A.npz", "", 'line 2: "A" has no value'),
        ("A.npz", '"{m}.npz"', "line 11: an output needs {case} and {m}"),
        ("A.npz", "A*.npz", "line 2: .*write a {placeholder}"),
        (PRODUCT, "  steps: [{id: y, fill: {}}]\nz: 1", "line 2: .*lies outside"),
        ("in/", "out/", "line 3: no file matches out/{case}.npy"),
        ("in/{case}", "in/{case", "line 3: .* has a brace"),
        ("  - id", "    id", "line 5: steps must be a list"),
        ("spmv", "spvm", 'line 6: a step has no field "spvm"; it has .*spmv'),
        ("{variable: A}", "A", "line 7: a is an operand"),
        ("{variable: A}", "{variable: A, step: s}", "line 7: a has both variable and step"),
        ("{variable: A}", "{variable: B}", 'line 5: .*no input or carried value "B"'),
        ("      alpha", "\talpha", "line 9: not YAML.*tabs"),
        ("alpha: 2", "alpha: 2,5", 'line 9: alpha is a number, not "2,5"'),
        ("alpha: 2", "alpha: 1e999", "line 9: alpha is a number"),
        ("alpha: 2", "x: {step: s}", 'line 9: "x" comes twice'),
        ("alpha: 2", "algorithm: fastest", "line 9: algorithm is one of .*ALGORITHM_VENDOR"),
        ("outputs", "    outputs: [{keep: true}]\noutputs", "line 10: list what a job keeps"),
        ("outputs", "---\noutputs", "line 11: a job file holds one YAML document"),
        ("outputs", "  - &a {repeat: {steps: [*a]}}\noutputs", "line 10: .*nested too deeply"),
        ("outputs", f"  - {BOMB}\noutputs", "the steps take more than"),
        (
            "outputs",
            "  - id: 'a): b'\n    repeat:\n      max_turns: 2\n      steps:\n"
            "        - fill: {}\n        - norm: {x: {variable: A}}\noutputs",
            r"line 15: step 1 \(repeat\).*step 1 \(norm\)",
        ),
        ("{step: y}", "{step: z}", 'line 11: no step outside a repeat has the id "z"'),
        ("{step: y}", "{step: y, persist: true}", "line 11: persist is for a @name"),
        ("{step: y}", "{step: y, keep: true}", "line 11: an output has step, output and persist"),
        ("alpha: 2", "y: {variable: x}", "line 5: .*y is given but beta is zero or unset"),
        ("{step: y}", "y", "line 11: an output is `FILE: {step: ID}`"),
        ("out/{case}", "out/y", "line 11: an output needs {case}"),
        ("out/{case}", "out/../in/{case}", "line 11: .* would overwrite an input"),
        ("out/{case}", "in/{case}-y", 'line 11: .* would be read as the input "x"'),
        ("out/{case}", "~/{case}", "line 11: ~ is a shell's"),
        ("A.npz", "A" * 5000, "line 2: a name has at most"),
        ("inputs", "#" * 2**20 + "\ninputs", "at most 1.0 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_an_error_names_its_line(server, old, new, message):
    Path("job.yaml").write_text(PRODUCT.replace(old, new, 1))
    assert re.search(f"job.yaml: .*{message}", server.ctl("run", "job.yaml", status=1).stderr)
    assert not list(Path().glob("out/*"))


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_reads_other_line_ends_and_a_byte_order_mark(job, line_end):
    job(PRODUCT)
    assert job("\ufeff---" + line_end + PRODUCT.replace("\n", line_end))["skipped"] == 3


def test_an_output_cannot_replace_an_object_that_the_job_reads(server):
    server.ctl("put", "A.npz")
    one = PRODUCT.replace("in/{case}", "in/a").replace("out/{case}.npy", '"@A"')
    named = one.replace("{variable: A}", "{name: A}").replace("  A: A.npz\n", "")
    for text in (one.replace("A.npz", '"@A"'), named):
        Path("job.yaml").write_text(text)
        assert "would overwrite an input" in server.ctl("run", "job.yaml", status=1).stderr
    assert server.json("stat", "A")["kind"] == "sparse"


def test_links_do_not_hide_a_collision(server):
    os.symlink("in", "link")
    os.mkdir("out")
    os.symlink("a.npy", "out/b.npy")
    for output, cause in [("new/../link/{case}", "overwrite an input"), ("out/{case}", "twice")]:
        Path("job.yaml").write_text(PRODUCT.replace("out/{case}", output))
        assert cause in server.ctl("run", "job.yaml", status=1).stderr


@pytest.mark.parametrize("journal", ["in/a.npy", "job.yaml", "out/a.npy", "notes.txt"])
def test_the_journal_spoils_no_other_file(server, journal):
    Path("job.yaml").write_text(PRODUCT)
    Path("notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    server.ctl("run", "job.yaml", "--journal", journal, status=1)
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_a_reader_that_leaves_ends_no_run(server):
    Path("job.yaml").write_text(PRODUCT)
    reader, writer = os.pipe()
    os.close(reader)
    words = [BIN / "sparsectl", "--server", server.address, "run", "job.yaml"]
    assert subprocess.run(words, env=ENVIRONMENT, stdout=writer).returncode == 1
    os.close(writer)
    assert sorted(os.listdir("out")) == ["a.npy", "b.npy", "c.npy"]


def test_a_job_slices_fills_and_ranks_in_the_type_of_its_matrix(job):
    scipy.sparse.save_npz("A.npz", A.astype("f4"))
    job("""\
inputs:
  A: A.npz
steps:
  - {id: rows, gather: {x: {variable: A}, range: {start: -3}}}
  - id: part
    gather: {x: {step: rows}, axis: 1, indices: {dense: {shape: [2], values: {numbers: [29, 27]}}}}
  - id: y
    spmv: {a: {step: part}, x: {dense: {shape: [2], values: {numbers: [2, 1]}}}, algorithm: ours}
  - {id: ones, fill: {like: {step: y}, value: 1}}
  - {id: z, map: {function: add, operands: [{step: y}, {step: ones}]}}
  - {id: best, top_k: {x: {step: z}, k: 2}}
  - {id: lowest, reduce: {x: {step: part}, kind: argmin, axis: 0}}
outputs:
  best.npy: {step: best}
  places.npy: {step: best, output: indices}
  lowest.npy: {step: lowest}
""")
    assert (np.load("best.npy").tolist(), np.load("best.npy").dtype) == ([6, 3.5], "f4")
    assert np.load("places.npy").tolist() == [2, 0]
    assert np.load("lowest.npy").tolist() == [1, 1]


def test_text_gives_indices_and_a_fraction_widens_what_it_fills(job):
    np.save("x.npy", np.array([10, 20, 30], "i4"))
    text = """\
inputs: {x: x.npy, places: places.txt}
steps:
  - {id: part, gather: {x: {variable: x}, indices: {variable: places}}}
  - {id: halves, fill: {like: {step: part}, value: 0.5}}
outputs: {part.npy: {step: part}, halves.npy: {step: halves}}
"""
    Path("places.txt").write_text("2\n0\n")
    job(text)
    assert (np.load("part.npy").tolist(), np.load("halves.npy").tolist()) == ([30, 10], [0.5, 0.5])
    Path("places.txt").write_text("2\n0.5\n")
    assert "0.5" in json.dumps(job(text, "--force", status=1))


def test_a_batch_of_several_extents_is_read_in_either_order(job):
    frames = np.arange(720.0).reshape(2, 3, 4, 5, 6)
    np.save("frames.npy", np.asfortranarray(frames))
    job("""\
inputs: {x: frames.npy}
steps: [{id: t, transpose: {a: {variable: x}}}]
outputs: {t.npy: {step: t}}
""")
    np.testing.assert_array_equal(np.load("t.npy"), frames.swapaxes(-1, -2))
