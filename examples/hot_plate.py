"""Finds the temperature of a heated plate with copper discs in it, and plots it.

scikit-fem assembles the problem on an unstructured mesh, and Matplotlib draws the result.

Usage: hot_plate.py PLOT.png [ADDRESS]
Without ADDRESS, a private server does the work.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import scipy.spatial
import skfem
from skfem.models.poisson import unit_load

import sparsed

SIDE = 200  # Nodes along an edge of the unit square.
DISCS = np.array([[0.2, 0.25], [0.35, 0.7], [0.6, 0.35], [0.8, 0.75]])
RADIUS = 0.13
CONTRAST = 2000  # The conductivity of copper over that of plastic.


def main(plot: str, address: str | None = None) -> None:
    points = np.indices((SIDE, SIDE)).reshape(2, -1).T / (SIDE - 1)
    inside = (points > 0) & (points < 1)
    points += inside * np.random.default_rng(0).uniform(-0.3, 0.3, points.shape) / SIDE
    triangles = scipy.spatial.Delaunay(points).simplices
    basis = skfem.Basis(skfem.MeshTri(points.T.copy(), triangles.T.copy()), skfem.ElementTriP1())

    distances = scipy.spatial.distance.cdist(points[triangles].mean(axis=1), DISCS)
    conductivity = np.where(distances.min(axis=1, keepdims=True) < RADIUS, CONTRAST, 1)
    conduction = skfem.BilinearForm(lambda u, v, _: conductivity * (u.grad * v.grad).sum(axis=0))
    a, b = conduction.assemble(basis), unit_load.assemble(basis)

    # The left edge is held at zero, and the others are insulated.
    free = points[:, 0] > 0
    temperature = np.zeros(len(points))
    with sparsed.connect(address) if address else sparsed.local() as gpu:
        result = gpu.solve(a[free][:, free], b[free], history=True, require_success=True)
        temperature[free] = result.x.numpy()
        assert result.history is not None
        residuals = result.history.numpy()

    print(f"{result.iterations} iterations with {result.preconditioner}")
    print("rows by level:", *(level.rows for level in result.levels))
    print(f"heat made {b.sum():.6f}, heat lost {(b - a @ temperature)[~free].sum():.6f}")

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    figure.colorbar(left.tricontourf(*points.T, triangles, temperature, 30, cmap="inferno"))
    left.set(title="temperature", aspect="equal")
    right.semilogy(residuals / residuals[0], marker="o")
    right.set(title="relative residual", xlabel="iteration")
    figure.savefig(plot)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        print("usage: hot_plate.py PLOT.png [ADDRESS]", file=sys.stderr)
        sys.exit(2)
    main(*sys.argv[1:])
