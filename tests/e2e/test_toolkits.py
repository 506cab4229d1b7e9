"""Which CUDA toolkits the build takes, and a server on a card that it has no code for."""

import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import NEEDS_GPU, ROOT, Server, run

needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not installed")


def configure(version, *words):
    nvcc = Path("nvcc").resolve()
    nvcc.write_text(f"#!/bin/sh\necho Cuda compilation tools, release {version}, V{version}.1\n")
    nvcc.chmod(0o755)
    words = ["cmake", f"-DCMAKE_CUDA_COMPILER={nvcc}", *words]
    return subprocess.run(words, capture_output=True, text=True, timeout=120)


@needs_cmake
def test_an_old_toolkit_stops_the_configuration_with_the_remedy():
    done = configure("12.5", "-S", ROOT, "-B", "build")
    assert done.returncode == 1
    assert "needs CUDA 12.6 or later" in done.stderr
    assert "-DSPARSED_CUDA=OFF" in done.stderr


@needs_cmake
@pytest.mark.parametrize(
    ("version", "wanted", "chosen"),
    [
        ("12.6", "", "80;89-real;90a-real"),
        ("12.8", "", "80;89-real;90a-real;100-real;120-real"),
        ("13.0", "", "80;89-real;90a-real;100-real;120-real"),
        ("13.0", "86", "86"),
    ],
)
def test_the_build_is_for_every_card_that_the_toolkit_knows(version, wanted, chosen):
    script = ROOT / "cmake/CudaToolkit.cmake"
    done = configure(version, f"-DCMAKE_CUDA_ARCHITECTURES={wanted}", "-P", script)
    assert done.stdout.split()[-1] == chosen


@pytest.mark.skipif(not NEEDS_GPU, reason="needs a GPU")
def test_a_card_on_which_the_kernels_do_not_load_is_found_out_at_the_start():
    # The driver then ignores the machine code, and may not compile the PTX.
    no_code = {"CUDA_FORCE_PTX_JIT": "1", "CUDA_DISABLE_PTX_JIT": "1", "CUDA_CACHE_DISABLE": "1"}
    failed = run("sparsed", "--backend=cuda", "--listen=unix:s", env=no_code, status=1)
    assert "kernels do not load" in failed.stderr
    with Server(backend="auto", env=no_code) as server:
        assert server.json("info")["backend"] == "cpu"
    assert "kernels do not load" in server.log
