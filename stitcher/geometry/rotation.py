"""Rotation matrices, many at once. OpenCV takes one at a time, and scipy is slow to import."""

import numpy as np

from stitcher.geometry.ransac import Consensus, ransac
from stitcher.runtime.arrays import Floats, Integers


def unit(vectors: Floats) -> Floats:
    normalised: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return normalised


def cross_matrix(vectors: Floats) -> Floats:
    """Matrices (..., 3, 3) such that `cross_matrix(v) @ w` is v × w."""
    matrices = np.zeros((*vectors.shape, 3))
    for axis, (row, column) in enumerate(((2, 1), (0, 2), (1, 0))):
        matrices[..., row, column], matrices[..., column, row] = vectors[..., axis], -vectors[..., axis]
    return matrices


def rotation_about(vectors: Floats) -> Floats:
    """Rotations (..., 3, 3) about vectors (..., 3), by their length in radians (Rodrigues)."""
    cross, turns = cross_matrix(vectors), np.linalg.norm(vectors, axis=-1)[..., None, None] / np.pi
    rotations: Floats = np.eye(3) + np.sinc(turns) * cross + np.sinc(turns / 2) ** 2 / 2 * cross @ cross
    return rotations


def best_rotation(rays_a: Floats, rays_b: Floats) -> Floats:
    """The rotations b_from_a (..., 3, 3) that best carry unit rays (..., n, 3) onto their partners (Kabsch)."""
    left, _, right = np.linalg.svd(rays_b.swapaxes(-1, -2) @ rays_a)
    left[..., 2] *= np.linalg.det(left @ right)[..., None]
    rotations: Floats = left @ right
    return rotations


def find_rotation(rays_a: Floats, rays_b: Floats, threshold: float, seed: int, max_rounds: int) -> Consensus | None:
    """The rotation b_from_a that brings the most rays (n, 3) within `threshold` radians of their partners."""
    if len(rays_a) < _Estimator.sample_size:
        return None
    estimator = _Estimator(unit(rays_a), unit(rays_b), threshold)
    return ransac(estimator, threshold=threshold, rng=np.random.default_rng(seed), max_rounds=max_rounds)


class _Estimator:
    sample_size = 2

    def __init__(self, rays_a: Floats, rays_b: Floats, threshold: float) -> None:
        self.count, self._a, self._b, self._threshold = len(rays_a), rays_a, rays_b, threshold

    def solve(self, samples: Integers) -> Floats:
        a, b = self._a[samples], self._b[samples]
        gap_a, gap_b = (np.linalg.norm(rays[:, 0] - rays[:, 1], axis=1) for rays in (a, b))
        sound = (gap_a > 2 * self._threshold) & (np.abs(gap_a - gap_b) < 2 * self._threshold)  # a turn keeps angles
        return best_rotation(a[sound], b[sound])

    def squared_errors(self, models: Floats) -> Floats:
        errors: Floats = ((self._a @ models.swapaxes(-1, -2) - self._b) ** 2).sum(-1)
        return errors

    def refit(self, model: Floats, weights: Floats) -> Floats:
        return best_rotation(self._a * weights[:, None], self._b)
