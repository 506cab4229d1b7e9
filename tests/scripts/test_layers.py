"""scripts/layers.py, on made-up trees."""

import subprocess
import sys

import pytest
from conftest import ROOT


def check(root, path, text=""):
    (root / path).parent.mkdir(parents=True)
    (root / path).write_text(text)
    words = [sys.executable, ROOT / "scripts/layers.py", root]
    done = subprocess.run(words, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("server/rpc/a.cc", "kernels/core/b.h"),
        ("kernels/spmv/vendor/a.cc", "kernels/spmv/cuda/b.h"),
        ("kernels/spmv/cuda/a.cc", "kernels/runtime/vendor/b.h"),
        ("kernels/solvers/cg/a.cc", "kernels/solvers/cg/cuda/b.h"),
        ("kernels/core/a.h", "absl/status/status.h"),
    ],
)
def test_an_include_may_point_down(tmp_path, path, header):
    assert check(tmp_path, path, f'#include "{header}"\n') == (0, "")


@pytest.mark.parametrize(
    ("path", "header", "reason"),
    [
        ("kernels/core/a.h", "kernels/runtime/b.h", "kernels/core does not build on kernels/runt"),
        ("kernels/spmv/a.h", "kernels/spgemm/b.h", "kernels/spmv does not build on kernels/spgemm"),
        ("client/cli/a.cc", "kernels/ops/b.h", "client/cli does not build on kernels/ops"),
        ("client/formats/a.cc", "client/cpp/b.h", "client/formats does not build on client/cpp"),
        ("server/plan/a.h", "server/run/b.h", "server/plan does not build on server/run"),
        ("server/plan/a.h", "server/new/b.h", "server/plan does not build on server"),
        ("server/plan/a.h", "tests/support/b.h", "server/plan does not build on tests/support"),
        ("server/plan/a.h", "../run/b.h", "name a header by its path from the root"),
        ("server/ops/a.cc", "kernels/spmv/cuda/b.h", "a backend's headers are private"),
        ("kernels/spmv/cuda/a.cu", "kernels/spmv/vendor/b.h", "cuda code does not build on vendor"),
    ],
)
def test_an_include_that_points_elsewhere_is_named(tmp_path, path, header, reason):
    status, output = check(tmp_path, path, f'// A comment.\n#include "{header}"\n')
    assert status == 1
    assert output.startswith(f"{path}:2: includes {header}, but {reason}")


@pytest.mark.parametrize(
    ("path", "fault"),
    [
        ("kernels/new/a.cc", "kernels/new/a.cc: its folder is missing from the table"),
        ("tests/server/gone/a_test.cc", "tests/server/gone: there is no source folder"),
    ],
)
def test_a_folder_outside_the_layout_is_named(tmp_path, path, fault):
    status, output = check(tmp_path, path)
    assert status == 1
    assert output.startswith(fault)
