"""Corrects a robot's path by Levenberg-Marquardt on its pose graph.

The robot drives a grid of streets. It measures each pose against the one before, and against an
earlier one when it passes a place again. The normal equations of such a chain are so ill
conditioned that `solve` turns to its direct method, whose ordering then serves every later step.

Usage: pose_graph.py [POSES [ADDRESS]]
Without ADDRESS, a private server does the work.
"""

import sys
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

import sparsed

Reals = NDArray[np.float64]
NOISE = np.array([0.02, 0.02, 0.002])  # Of x and y in metres, and of the heading in radians.


class Graph(NamedTuple):
    """Each measurement is pose `second` as seen from pose `first`."""

    first: NDArray[np.int64]
    second: NDArray[np.int64]
    measured: Reals


def relative(origin: Reals, pose: Reals) -> Reals:
    dx, dy, turn = (pose - origin).T
    cos, sin = np.cos(origin[:, 2]), np.sin(origin[:, 2])
    return np.column_stack([cos * dx + sin * dy, cos * dy - sin * dx, turn])


def integrate(moves: Reals) -> Reals:
    """The poses that the moves lead to, from the origin."""
    headings = np.append(0, np.cumsum(moves[:, 2]))
    steps = (moves[:, 0] + 1j * moves[:, 1]) * np.exp(1j * headings[:-1])
    places = np.append(0, np.cumsum(steps))
    return np.column_stack([places.real, places.imag, headings])


def drive(count: int) -> tuple[Reals, Graph]:
    """The true poses, and what was measured of them."""
    random = np.random.default_rng(0)
    turns = random.integers(-1, 2, count - 1) * (np.arange(count - 1) % 5 == 4) * np.pi / 2
    truth = integrate(np.column_stack([np.ones(count - 1), np.zeros(count - 1), turns]))
    pairs = [(i, i + 1) for i in range(count - 1)]
    last_visit: dict[tuple[int, int], int] = {}
    for i, (x, y) in enumerate(np.rint(truth[:, :2]).astype(int).tolist()):
        if (x, y) in last_visit:
            pairs.append((last_visit[x, y], i))
        last_visit[x, y] = i
    first, second = np.array(pairs).T
    measured = relative(truth[first], truth[second]) + NOISE * random.normal(size=(len(pairs), 3))
    return truth, Graph(first, second, measured)


def errors(poses: Reals, graph: Graph) -> Reals:
    """In standard deviations."""
    gaps: Reals = relative(poses[graph.first], poses[graph.second]) - graph.measured
    return np.ravel(gaps / NOISE)


def jacobian(poses: Reals, graph: Graph) -> Any:
    """Of the errors, by every pose but the first, which is fixed. Its pattern never changes."""
    along, across, _ = relative(poses[graph.first], poses[graph.second]).T
    cos, sin = np.cos(poses[graph.first, 2]), np.sin(poses[graph.first, 2])
    zero, one = np.zeros_like(cos), np.ones_like(cos)
    blocks = np.array(
        [
            [-cos, -sin, across, cos, sin, zero],
            [sin, -cos, -along, -sin, cos, zero],
            [zero, zero, -one, zero, zero, one],
        ]
    ).transpose(2, 0, 1)
    ends = 3 * np.column_stack([graph.first, graph.second])
    columns = np.broadcast_to((ends[:, :, None] + np.arange(3)).reshape(-1, 1, 6), blocks.shape)
    values = (blocks / NOISE[:, None]).ravel()
    offsets = np.arange(0, len(values) + 1, 6)
    return scipy.sparse.csr_matrix((values, columns.ravel(), offsets))[:, 3:]


def optimise(gpu: sparsed.Client, poses: Reals, graph: Graph) -> Reals:
    pattern = gpu.put(jacobian(poses, graph))
    identity = gpu.put(scipy.sparse.identity(poses.size - 3, format="csr"))
    damped_pattern = pattern.T @ pattern + identity
    damping, cost = 1e-3, float(np.sum(errors(poses, graph) ** 2))
    for step in range(1, 101):
        with gpu.batch():
            j = pattern.with_values(jacobian(poses, graph).data, "stored")
            values = (j.T @ j + damping * identity).values()
            normal = damped_pattern.with_values(values, "stored")
            result = gpu.solve(normal, j.T @ -errors(poses, graph), require_success=True)
        trial = poses + np.append(np.zeros(3), result.x.numpy()).reshape(-1, 3)
        new_cost = float(np.sum(errors(trial, graph) ** 2))
        print(f"step {step}: cost {new_cost:.6g}, damping {damping:.0e}, method {result.method}")
        if abs(cost - new_cost) <= 1e-7 * cost:
            return trial
        if new_cost < cost:
            poses, cost, damping = trial, new_cost, damping / 10
        else:
            damping *= 10
    raise SystemExit("it has not converged after 100 steps")


def main(count: str = "5000", address: str | None = None) -> None:
    truth, graph = drive(int(count))
    odometry = integrate(graph.measured[: len(truth) - 1])
    with sparsed.connect(address) if address else sparsed.local() as gpu:
        poses = optimise(gpu, odometry, graph)
    for name, path in (("odometry", odometry), ("optimised", poses)):
        misfit = np.sqrt(np.mean(errors(path, graph) ** 2))
        distance = np.linalg.norm((path - truth)[:, :2], axis=1).mean()
        print(f"{name}: errors of {misfit:.2f} deviations, and {distance:.2f} m from the true path")


if __name__ == "__main__":
    if len(sys.argv) > 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
