"""The examples that need more than NumPy and SciPy. tests/guides runs the others."""

import os
import re
import subprocess
import sys

import pytest
from conftest import ENVIRONMENT, ROOT


def test_the_hot_plate_takes_multigrid_and_loses_the_heat_that_it_makes(gpu, tmp_path):
    pytest.importorskip("skfem")
    image = pytest.importorskip("matplotlib.image")
    plot = tmp_path / "plate.png"
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/hot_plate.py", plot, gpu.address],
        env=ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path), "MPLBACKEND": "agg"},
        text=True,
    )
    assert int(re.search(r"(\d+) iterations with amg", output)[1]) <= 25
    assert "rows by level: 39800 " in output
    assert "heat made 1.000000, heat lost 1.000000" in output
    assert image.imread(plot)[..., :3].std() > 0.1
