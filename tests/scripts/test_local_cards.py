"""scripts/local-cards, with stand-ins for nvidia-smi and nvcc."""

import subprocess

import pytest
from conftest import ROOT

NVCC = "printf 'sm_%s\\n' 75 80 86 89 90"
ABSENT = "exit 127"


@pytest.fixture
def run(tmp_path):
    def run(smi, nvcc=NVCC, **variables):
        for name, script in {"nvidia-smi": smi, "nvcc": nvcc}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        env = {"PATH": f"{tmp_path}:/usr/bin:/bin", **variables}
        script = ROOT / "scripts/local-cards"
        done = subprocess.run(script, env=env, capture_output=True, text=True, check=True)
        return done.stdout.strip(), done.stderr

    return run


@pytest.mark.parametrize(
    ("cards", "architectures"),
    [
        ("9.0", "90a-real"),
        ("8.9 8.9", "89-real"),
        ("9.0 7.5 8.6", "86-real;90a-real"),
        ("12.0", "80-virtual"),
    ],
)
def test_it_names_each_kind_of_card_once(run, cards, architectures):
    assert run(f"printf '%s\\n' {cards}") == (architectures, "")


@pytest.mark.parametrize(
    ("smi", "nvcc", "cause"),
    [
        (ABSENT, NVCC, "no card"),
        ("echo 'No devices were found'; exit 6", NVCC, "no card"),
        ("echo 7.5", NVCC, "no card of compute capability 8.0"),
        ("echo 9.0", ABSENT, "no nvcc"),
    ],
)
def test_it_says_why_it_names_none(run, smi, nvcc, cause):
    architectures, message = run(smi, nvcc)
    assert architectures == ""
    assert cause in message


def test_cudaarchs_needs_no_card(run):
    assert run(ABSENT, CUDAARCHS="80;90a-real") == ("80;90a-real", "")
