"""One step of bundle adjustment by the Schur complement, in one request that downloads two numbers.

Cameras see points. The normal equations have a 6x6 block for each camera, a 3x3 block for each
point, and a coupling between them:

    | U   W | |cameras|   |g|
    | W^T V | |points | = |h|

V is block diagonal, so the points are eliminated by a batch of small inverses, and only the
cameras need a solve. The first camera is held fixed.

Usage: schur.py [POINTS [ADDRESS]]
Without ADDRESS, a private server does the work.
"""

import sys

import numpy as np

import sparsed
from sparsed import Array, Matrix

CAMERAS, SIGHTINGS_PER_POINT, DAMPING = 50, 4, 1e-2


def jacobian(gpu: sparsed.Client, blocks: Array, owners: Array, count: int) -> Matrix:
    """Sighting i has two rows, with blocks[i] in the columns of owners[i]."""
    sightings, _, width = blocks.shape
    columns = width * owners[:, None, None] + np.broadcast_to(np.arange(width), (2, width))
    rows = 0 * columns + np.arange(2 * sightings).reshape(-1, 2, 1)
    return gpu.coo(blocks, rows, columns, (2 * sightings, width * count), keep_mapping=False)


def schur_step(gpu: sparsed.Client, cameras: Matrix, points: Matrix, residual: Array) -> Array:
    """The damped step of the cameras, followed by that of the points."""
    u = cameras.T @ cameras + DAMPING * gpu.eye(cameras.shape[1])
    w = cameras.T @ points
    v = (points.T @ points).diagonal(block_size=3) + DAMPING * np.eye(3)
    g, h = cameras.T @ residual, points.T @ residual

    v_inverse = gpu.block_diag(gpu.cholesky_inverse(v, require_success=True).value)
    eliminated = w @ v_inverse
    schur = u - eliminated @ w.T
    moved = gpu.solve(schur, g - eliminated @ h, rtol=1e-12, require_success=True).x
    step: Array = gpu.concatenate([moved, v_inverse @ (h - w.T @ moved)])
    return step


def main(count: str = "5000", address: str | None = None) -> None:
    random, point_count = np.random.default_rng(0), int(count)
    sightings = SIGHTINGS_PER_POINT * point_count
    with sparsed.connect(address) if address else sparsed.local() as gpu:
        # In a real problem these come from the last estimate, and are on the server already.
        camera_of = gpu.put(random.integers(0, CAMERAS, sightings))
        point_of = gpu.put(np.arange(sightings) // SIGHTINGS_PER_POINT)
        by_camera, by_point = (gpu.put(random.normal(size=(sightings, 2, n))) for n in (6, 3))
        residual = gpu.put(random.normal(size=2 * sightings))

        with gpu.batch():
            cameras = jacobian(gpu, by_camera, camera_of, CAMERAS)[:, 6:]
            points = jacobian(gpu, by_point, point_of, point_count)
            step = schur_step(gpu, cameras, points, residual)

            whole = gpu.bmat([[cameras, points]])
            left = residual - whole @ step
            error = (whole.T @ left - DAMPING * step).norm() / (whole.T @ residual).norm()
            gain = left.norm() / residual.norm()
        print(f"{len(step)} unknowns: the residual falls to {gain:.3f} of what it was")
        print(f"the whole normal equations hold to {error:.1e}")


if __name__ == "__main__":
    if len(sys.argv) > 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
