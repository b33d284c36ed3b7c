"""Finds a pure rotation among matched rays. Two matches fix one, so it needs far less evidence than a homography."""

import numpy as np

from stitcher.arrays import Floats, Integers
from stitcher.geometry.ransac import Consensus, ransac
from stitcher.geometry.rotation import best_rotation, unit


def find_turn(rays_a: Floats, rays_b: Floats, threshold: float, seed: int, max_rounds: int) -> Consensus | None:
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
