"""scripts/test-gpu, with stand-ins for the card and for compute-sanitizer."""

import subprocess

import pytest
from conftest import BIN, ENVIRONMENT, ROOT

PROGRAMS = "kernels_test", "server_test", "client_test"
PASS = "echo '[  PASSED  ] 1 test.'"


@pytest.fixture
def run(tmp_path):
    def run(*parts, program, card="GPU 0: stand-in"):
        scripts = dict.fromkeys(PROGRAMS, program)
        scripts["nvidia-smi"] = f"echo '{card}'"
        scripts["compute-sanitizer"] = 'until [ -x "$1" ]; do shift; done; exec "$@"'
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        env = {"PATH": f"{tmp_path}:{ENVIRONMENT['PATH']}", "SPARSED_BIN": tmp_path}
        words = [ROOT / "scripts/test-gpu", *parts]
        return subprocess.run(words, env=env, capture_output=True, text=True)

    return run


def test_it_fails_without_a_card(run):
    done = run(program="true", card="No devices were found")
    assert (done.returncode, done.stderr) == (2, "scripts/test-gpu: nvidia-smi finds no GPU\n")


def test_a_failed_shard_fails_the_run_and_shows_its_output(run):
    program = f'[ "$GTEST_SHARD_INDEX" != 0 ] && {PASS} || {{ echo wrong; exit 1; }}'
    done = run("cpp", "huge", program=program)
    assert done.returncode == 1
    assert "server_test, shard 0 FAILED:\nwrong\n" in done.stdout
    assert done.stdout.endswith("cpp:client_test:0 huge:kernels_test:0\n")


def test_every_filter_names_tests_that_exist(run):
    listing = f'"{BIN}/${{0##*/}}" "$@" --gtest_list_tests && {PASS}'
    done = run("cpp", "huge", "memcheck", "racecheck", program=listing)
    assert done.returncode == 0, done.stdout
