"""sparsectl on a server that a team shares: persistence, pins and roles."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from conftest import Server, sparsectl

TOKENS = {role: f"token-with-the-role-{role}" for role in ("read", "write", "admin")}
JOB = """
inputs: {x: x.npy}
steps:
  - id: y
    spmv: {a: {name: A}, x: {variable: x}}
outputs: {out.npy: {step: y}}
"""


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """Runs a command in a role. A message holds 8,192 numbers, and a region four million."""
    folder = tmp_path_factory.mktemp("team")
    lines = [f"{token} team {role} 512MiB\n" for role, token in TOKENS.items()]
    (folder / "tokens").write_text("".join(lines))
    flags = ["--tokens", folder / "tokens", "--data-dir", folder / "data"]
    flags += ["--shared-socket", folder / "regions", "--max-message-bytes=64KiB"]
    with Server(*flags) as server:

        def ctl(role, *words, **options):
            return server.ctl(*words, env={"SPARSED_TOKEN": TOKENS[role]}, **options)

        yield ctl


def state_of(done):
    summary = json.loads(done.stdout)
    return summary["name"], summary["persistent"], summary["pinned"]


def test_put_and_set_change_what_ls_and_stat_show(team):
    np.save("w.npy", np.ones((8, 8), "f4"))
    assert team("write", "put", "w.npy", "--persist").stdout == "@w: dense f32 8x8, persistent\n"
    assert state_of(team("admin", "--json", "set", "@w", "--pin", "--name=@v")) == ("v", True, True)
    assert "device    persistent,pinned" in team("read", "ls").stdout
    assert state_of(team("admin", "--json", "set", "v", "--no-persist")) == ("v", False, True)
    rows = dict(line.split() for line in team("read", "stat", "v").stdout.splitlines()[-3:])
    assert rows == {"location": "device", "persistent": "no", "pinned": "yes"}

    blocks = ["--json", "put", "w.npy", "--name", "v", "--block", 8, "--persist", "--pin"]
    assert "may not pin" in team("write", *blocks, status=1).stderr
    assert json.loads(team("read", "--json", "stat", "v").stdout)["kind"] == "dense"
    assert state_of(team("admin", *blocks)) == ("v", True, True)
    assert state_of(team("admin", "--json", "set", "v", "--no-pin")) == ("v", True, False)


@pytest.mark.parametrize(
    "command",
    [
        "put w.npy --name p",
        "put w.npy --name p --block 8",
        "gen ones -o @p",
        "convert w.npy -o @p",
        "spmv w.npy w.npy -o @p",
        "solve w.npy w.npy -o @p",
        "cholinv w.npy -o @p",
    ],
)
def test_persistence_stays_with_a_name_unless_a_flag_says_otherwise(team, command):
    np.save("w.npy", np.eye(8, dtype="f4"))
    for flags, expected in (
        (["--persist"], True),
        ([], True),
        (["--no-persist"], False),
        ([], False),
    ):
        team("write", *command.split(), *flags)
        assert state_of(team("read", "--json", "stat", "p"))[1] == expected


def test_a_job_says_whether_an_output_persists(team):
    for option, expected in ("persist: true", True), ("", True), ("persist: false", False):
        Path("job.yaml").write_text(
            f'steps: [{{id: s, fill: {{}}}}]\noutputs: {{"@j": {{step: s, {option}}}}}'
        )
        assert "1 done" in team("write", "run", "job.yaml").stdout
        assert state_of(team("read", "--json", "stat", "j"))[1] == expected


@pytest.mark.parametrize("flags", [[], ["--pin", "--no-pin"], ["--persist", "--no-persist"]])
def test_set_needs_a_clear_wish(flags):
    sparsectl("--server", "unix:absent", "set", "A", *flags, status=2)


def test_info_tells_of_the_token_and_the_storage(team):
    info = json.loads(team("read", "--json", "info").stdout)
    assert (info["role"], info["quota"], info["usage"]["name"]) == ("read", 512 << 20, "team")
    assert (info["has_data_dir"], info["damaged_files"], info["namespaces"]) == (True, 0, [])
    everyone = json.loads(team("admin", "--json", "info").stdout)["namespaces"]
    assert "team" in [usage["name"] for usage in everyone]
    assert "of 512.0 MiB" in team("write", "info").stdout


@pytest.mark.parametrize(
    "command",
    [
        "spmv @A x.npy --y x.npy",
        "spmv @A wide.npy --transpose",
        "spmv big.npz long.npy",
        "spmv big.npz counts.npy",
        "solve @A x.npy --plot --history history.csv",
        "solve big.npz long.npy --tol 1e-2",
        "spgemm @A A.npz",
        "bsmm A.npz x.npy --block 8 --dtype f32",
        "cholinv batch.npy",
        "get @A",
    ],
)
def test_a_reader_gets_what_a_writer_gets(team, command):
    random = np.random.default_rng(1)
    for name, order in (("A", 16), ("big", 10_001)):
        matrix = scipy.sparse.diags([-1.0, 3.0, -1.0], [-1, 0, 1], shape=(order, order))
        scipy.sparse.save_npz(name, matrix.tocsr())
    for name, shape in (("x", (16, 1)), ("wide", (16, 1000)), ("long", 10_001)):
        np.save(name, random.random(shape))
    np.save("counts", np.arange(10_001, dtype="i4"))
    np.save("batch", np.eye(4) * random.uniform(1, 2, (1000, 1, 1)))
    team("write", "put", "A.npz")
    for role in ("read", "write"):
        team(role, *command.split(), "-o", f"{role}.npy")
    np.testing.assert_array_equal(np.load("read.npy"), np.load("write.npy"))


def test_a_reader_runs_jobs_and_draws_but_keeps_nothing(team):
    scipy.sparse.save_npz("A", 2 * scipy.sparse.eye(3, format="csr"))
    np.save("x", np.ones(3))
    Path("job.yaml").write_text(JOB)
    team("write", "put", "A.npz")
    team("read", "run", "job.yaml", "--dry-run")
    team("read", "run", "job.yaml")
    assert list(np.load("out.npy")) == [2, 2, 2]
    for matrix in ("@A", "A.npz"):
        assert sum(json.loads(team("read", "--json", "spy", matrix).stdout)["counts"]) == 3
    for words in (["put", "x.npy"], ["spmv", "@A", "x.npy", "-o", "@y"], ["rm", "A"]):
        assert "role" in team("read", *words, status=1).stderr


def test_a_reader_is_told_what_does_not_fit():
    Path("tokens").write_text(f"{TOKENS['read']} team read\n")
    np.save("x", np.ones((100, 100)))
    with Server("--tokens=tokens", "--max-message-bytes=64KiB") as server:
        env = {"SPARSED_TOKEN": TOKENS["read"]}
        failed = server.ctl("spmv", "@A", "x.npy", "-o", "y.npy", env=env, status=1)
    assert (
        "x.npy: a token of the role read cannot upload, and 78.1 KiB fit neither" in failed.stderr
    )
