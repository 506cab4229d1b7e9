"""Runs the commands and snippets of the README and of docs/, a page at a time.

Each page gets a scratch folder that looks like the checkout, a server of its own in place of the
default address, and the files of before/PAGE.sh.
"""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from conftest import BIN, DATA, ENVIRONMENT, MATRICES, ROOT, needs_data

from .snippets import script_of, snippets_of, write

# Some pages compile programs or make a package.
pytestmark = [needs_data, pytest.mark.timeout(900)]

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MAY_INSTALL = "SPARSED_TEST_INSTALL" in os.environ

# Blocks that are not run here, by how they begin.
NOT_COMMANDS = ("sparsectl [--server", "INVALID_ARGUMENT ", "1.5 -2 ")
RUN_BY_CI = ("scripts/quickstart", "scripts/build-wheel")
# test_pip.py runs these.
BY_PIP = ("pip install dist/*.whl", 'pip install "git+file://$PWD"')
NEED_A_GPU = ("build/bin/sparsed_bench", "python benchmarks/python_client.py")
# tests/deploy tries these as far as it can without a container engine, a kubelet or systemd.
DEPLOYING = ("docker ", "helm ", "kubectl ", "sudo systemd-", "nsys ")
# test_the_slurm_script_solves runs it.
UNDER_SLURM = ("#!/bin/bash\n#SBATCH",)
REBUILDS = ("cmake --preset cpu",)
# An excerpt's first line is a comment with the path of its file.
EXCERPTS = ("// client/", "// kernels/", "// proto/", "// server/", "# client/", "# tests/")

# What must hold after a block, by how it begins.
IN_FRESH_ENVIRONMENT = """
cp readme.py "$VIRTUAL_ENV"
(cd "$VIRTUAL_ENV" && python readme.py)
python -c 'import sparsed, sys; assert sparsed.__file__.startswith(sys.prefix)'
deactivate
"""
AFTER = {
    "python3 -m venv from-": IN_FRESH_ENVIRONMENT,
    "cpack": "[[ $(type -P sparsectl) == /usr/bin/sparsectl ]]\ntest -s x.npy\n",
}
# From here on, only what the package installed can do the work.
BEFORE = {"cpack": "PATH=${PATH#*:*:}; unset SPARSED_SERVER\n"}

PRELUDE = """
set -euxo pipefail
sudo() { if ((EUID == 0)); then "$@"; else command sudo "$@"; fi; }
await_server() { timeout 60 sh -c 'until sparsectl info >/dev/null 2>&1; do sleep 0.05; done'; }
"""


def around(commands):
    def listed(table):
        return "".join(more for start, more in table.items() if commands.startswith(start))

    # Someone who types the commands takes longer than the server does to start. Those who name an
    # address wait by themselves.
    patient = re.sub(r"(?m)^sparsed\b(?! --listen unix).*&$", r"\g<0>\nawait_server", commands)
    return listed(BEFORE) + patient + listed(AFTER)


@pytest.fixture
def checkout(tmp_path):
    for name in (".git", "benchmarks", "examples", "proto", "scripts"):
        (tmp_path / name).symlink_to(ROOT / name)
    shutil.copytree(ROOT / "client/python", tmp_path / "client/python")
    (tmp_path / "build").symlink_to(BIN.parent)
    for matrix in MATRICES:
        (tmp_path / matrix.name).symlink_to(matrix)
    # Outside a virtual environment, `python` is this one with the package in reach.
    python = tmp_path / "tools/python"
    python.parent.mkdir()
    path = f"{ROOT}/client/python:{ROOT}/.tools/safetensors"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{path}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    return tmp_path


def run_page(page, snippets, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    script = script_of(page, snippets, around).replace("127.0.0.1:7770", address)
    if "await_server" not in script:
        script = "sparsed &\nawait_server\n" + script
    readme = [snippet.text for snippet in snippets_of(PAGES[0]) if snippet.language == "python"]
    (folder / "page.sh").write_text(PRELUDE + write("readme.py", "".join(readme)) + script)
    environment = ENVIRONMENT | {
        "PATH": f"{folder}/tools:{BIN}:{os.environ['PATH']}",
        "SPARSED_LISTEN": address,
        "SPARSED_SERVER": address,
        "SPARSED_TEST_DATA": str(DATA),
        "PIP_COMPILE": "0",
        "PIP_REQUIRE_VIRTUALENV": "1",
    }
    with (folder / "page.log").open("w") as log:
        shell = subprocess.Popen(
            ["bash", "page.sh"],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        try:
            shell.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)
    # Opened anew, since a server that is stopping still moves the offset of `log`.
    output = (folder / "page.log").read_text()
    assert shell.returncode == 0, output[-6000:]
    return output


def runnable(page):
    excused = NOT_COMMANDS + RUN_BY_CI + BY_PIP + NEED_A_GPU + DEPLOYING + REBUILDS + EXCERPTS
    excused += UNDER_SLURM
    code = [snippet for snippet in snippets_of(page) if snippet.language not in ("text", "mermaid")]
    return [snippet for snippet in code if not snippet.text.startswith(excused)]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if runnable(page) and page.stem not in ("examples", "install")],
    ids=lambda page: page.name,
)
def test_page(page, checkout):
    run_page(page, runnable(page), checkout)


def test_the_slurm_script_solves(checkout):
    page = ROOT / "docs/groups.md"
    (script,) = [s for s in snippets_of(page) if s.text.startswith(UNDER_SLURM)]
    stand_ins = {
        "scontrol": "echo localhost",
        "srun": """trap 'kill $(jobs -p); wait' TERM
            for n in 0 1; do SLURM_PROCID=$n SLURM_NTASKS=2 "$@" --backend=cpu & done; wait""",
    }
    for name, text in stand_ins.items():
        (checkout / "tools" / name).write_text(f"#!/bin/bash\n{text}\n")
        (checkout / "tools" / name).chmod(0o755)
    before = """sparsectl gen poisson2d --size 20 -o A.npz; sparsectl gen ones --size 400 -o b.npy
        SLURM_JOB_ID=1 SLURM_JOB_NODELIST=localhost bash -e job.sh"""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        (checkout / "job.sh").write_text(script.text.replace("7772", str(probe.getsockname()[1])))
    assert "as rank 0 of 2" in run_page(page, [script._replace(text=before)], checkout)
    assert (checkout / "x.npy").exists()


def test_the_examples_agree_in_four_languages(checkout):
    page = ROOT / "docs/examples.md"
    output = run_page(page, runnable(page), checkout)
    results = re.findall(r"(?m)^(\d+) entries, (\d+) iterations, largest error (\S+)$", output)
    assert len(results) == 4
    assert len(set(results)) == 1
    entries, _, error = results[0]
    assert entries == "290378"
    assert float(error) < 1e-6


@pytest.mark.skipif(not MAY_INSTALL, reason="SPARSED_TEST_INSTALL is not set")
def test_the_packages_install_and_work(checkout):
    page = ROOT / "docs/install.md"
    snippets = [s._replace(text=s.text.replace("$HOME", "$PWD")) for s in runnable(page)]
    try:
        output = run_page(page, snippets, checkout)
    finally:
        subprocess.run(["bash", "-c", PRELUDE + "sudo dpkg --remove sparsed"], check=True)
    assert "both libraries give the same 4884 sums" in output


def test_ci_runs_the_commands_that_are_left_to_it():
    left = [s.text for page in PAGES for s in snippets_of(page) if s.text.startswith(RUN_BY_CI)]
    commands = {line.split("#")[0].strip() for line in "".join(left).splitlines()}
    assert commands
    assert commands <= {*(ROOT / ".ci/run").read_text().splitlines(), *BY_PIP}


def test_each_excerpt_is_in_its_file():
    excerpts = [s.text for page in PAGES for s in snippets_of(page) if s.text.startswith(EXCERPTS)]
    assert excerpts
    for excerpt in excerpts:
        comment, code = excerpt.split("\n", 1)
        assert code in (ROOT / comment.split()[1]).read_text()


def test_a_broken_snippet_fails(checkout):
    page = checkout / "broken.md"
    page.write_text("Text.\n\n    sparsectl ls\n    sparsectl ls --no-such-flag\n    true\n")
    with pytest.raises(AssertionError, match="no-such-flag"):
        run_page(page, runnable(page), checkout)


def test_the_output_is_whole_while_a_background_job_still_writes(checkout):
    page = checkout / "busy.md"
    page.write_text("Text.\n\n    trap '' TERM\n    yes | head -c 20M &\n    sleep 0.001\n")
    assert run_page(page, runnable(page), checkout).startswith("+ printf")
