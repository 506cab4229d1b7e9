"""The ways to install the server with pip, each into a fresh environment outside the checkout.

The wheels are those that scripts/build-wheel left in dist/. The git URL builds the last commit.
"""

import os
import re
import signal
import subprocess
import sys
import tomllib
import zipfile

import pytest
from conftest import ROOT

from .snippets import snippets_of
from .test_guides import BY_PIP, MAY_INSTALL, PAGES

pytestmark = pytest.mark.timeout(1500)  # Without ccache's help, the git URL compiles everything.
needs_wheels = pytest.mark.skipif(not MAY_INSTALL, reason="SPARSED_TEST_INSTALL is not set")

WHEELS, GIT_URL = BY_PIP
# The C and C++ runtimes, which a manylinux wheel takes from the system.
RUNTIMES = re.compile(r"(ld-linux.*|lib(c|m|z|dl|rt|pthread|resolv|gcc_s|stdc\+\+))\.so")


def run(*command, folder):
    """As a user whose PATH has neither the build nor the environment."""
    env = {"PATH": "/usr/bin:/bin", "HOME": folder}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(command, folder):
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    # pip clones into TMPDIR, where ccache can then reuse the objects of the checkout's build.
    env = os.environ | {"PIP_COMPILE": "0", "TMPDIR": folder, "CCACHE_BASEDIR": folder}
    script = f'. "$0/env/bin/activate" && cd "$1" && {command}'
    subprocess.run(["bash", "-c", script, folder, ROOT], env=env, check=True)


@pytest.fixture(scope="module")
def from_wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    install(WHEELS, folder)
    return folder


def check_the_readme(folder):
    programs = folder / "env/bin"
    example = "".join(s.text for s in snippets_of(PAGES[0]) if s.language == "python")
    assert "sparsed.local()" in example
    assert "converged" in run(programs / "python", "-c", example, folder=folder)

    assert run(programs / "sparsed", "--version", folder=folder)
    for words in (
        "gen poisson2d --size 2 -o a.mtx.xz",
        "gen ones --size 4 -o x.npy",
        "spmv a.mtx.xz x.npy -o y.txt",  # On a private server.
    ):
        run(programs / "sparsectl", *words.split(), folder=folder)
    assert [float(y) for y in (folder / "y.txt").read_text().split()] == [2, 2, 2, 2]


@needs_wheels
def test_the_wheels_run_the_readme(from_wheels):
    check_the_readme(from_wheels)


@needs_wheels
def test_a_git_url_runs_the_readme(tmp_path):
    install(GIT_URL, tmp_path)
    check_the_readme(tmp_path)


@needs_wheels
@pytest.mark.parametrize("name", ["sparsed", "sparsectl"])
def test_the_wheel_holds_every_library_that_a_program_links(from_wheels, name):
    (program,) = from_wheels.glob(f"env/lib/*/site-packages/sparsed_server/bin/{name}")
    links = re.findall(r"(\S+) => (\S+)", run("ldd", program, folder=from_wheels))
    outside = [library for library, path in links if not path.startswith(str(from_wheels))]
    assert len(outside) < len(links)
    assert [library for library in outside if not RUNTIMES.match(library)] == []


@needs_wheels
def test_a_command_inherits_no_ignored_signal_from_python(from_wheels):
    reader, writer = os.pipe()
    os.close(reader)
    command = [from_wheels / "env/bin/sparsed", "--help"]
    status = subprocess.run(command, stdout=writer).returncode
    os.close(writer)
    assert status == -signal.SIGPIPE


@needs_wheels
def test_the_wheel_has_the_notices_of_linked_and_of_included_code():
    (wheel,) = ROOT.glob("dist/sparsed_server-*-manylinux*.whl")
    with zipfile.ZipFile(wheel) as archive:
        notices = {name.partition(".dist-info/licenses/")[2] for name in archive.namelist()}
    assert {"LICENSE", "grpc/copyright", "cli11/copyright", "common-licenses/Apache-2.0"} <= notices


def test_the_whole_package_asks_for_what_its_parts_do():
    whole, client, server = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "client/python", "server/python")
    )
    extras = "optional-dependencies"
    assert whole[extras] == client[extras] | server[extras]
    assert whole["dependencies"] == client["dependencies"]
    assert whole["scripts"] == server["scripts"]
    assert whole["requires-python"] == client["requires-python"] == server["requires-python"]
