#!/usr/bin/env python3
"""Writes the matrices of the suite `spmv-meshes` as NAME.npz: all of them, or those named.

`mesh` and `elasticity` are the systems of the solve suites. `gmsh` takes some minutes, and needs
the package of that name.

Usage: meshes.py FOLDER [NAME...]
"""

import sys
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from systems import SYSTEMS


def gmsh_plate(cell_size: float) -> Any:
    """Linear tetrahedra in a plate with three holes. The nodes keep the order that Gmsh gives."""
    import gmsh

    gmsh.initialize()
    gmsh.option.setNumber("General.Terminal", 0)
    gmsh.option.setNumber("Mesh.MeshSizeMax", cell_size)
    shapes = gmsh.model.occ
    plate = shapes.addBox(0, 0, 0, 3, 1, 0.5)
    holes = [shapes.addCylinder(x, 0.5, 0, 0, 0, 0.5, 0.2) for x in (0.5, 1.5, 2.5)]
    shapes.cut([(3, plate)], [(3, hole) for hole in holes])
    shapes.synchronize()
    gmsh.model.mesh.generate(3)
    _, tags = gmsh.model.mesh.getElementsByType(gmsh.model.mesh.getElementType("Tetrahedron", 1))
    gmsh.finalize()

    corners = tags.reshape(-1, 4).T.astype(np.int32) - 1
    ones, shape = np.ones(corners.shape[1]), (corners.max() + 1,) * 2
    pairs = product(corners, repeat=2)
    return sum(scipy.sparse.csr_matrix((ones, pair), shape) for pair in pairs)


BUILDERS: dict[str, tuple[Callable[[Any], Any], float]] = {
    "mesh": SYSTEMS["mesh"],
    "elasticity": SYSTEMS["elasticity"],
    "gmsh": (gmsh_plate, 0.0108),
}


def main(folder: str, *names: str) -> None:
    for name in names or BUILDERS:
        build, size = BUILDERS[name]
        scipy.sparse.save_npz(Path(folder, f"{name}.npz"), build(size), compressed=False)


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(BUILDERS):
        sys.exit(__doc__)
    main(*sys.argv[1:])
