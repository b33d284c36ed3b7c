"""Homographies: apply one, fit one by least squares, find one among outliers.

The fit is the normalised direct linear transform (Hartley and Zisserman, Multiple View Geometry, algorithm 4.2).
On easy data numpy's overhead per call is most of the time, so both photos' points travel in one array.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from stitcher.geometry.ransac import MAX_ROUNDS, Consensus, ransac
from stitcher.runtime.arrays import Floats, Integers

_LEAST_AREA = 1e-6  # normalised units²; a thinner triangle is a line, to the precision of float32 points
_LEAST_DEPTH = 1e-12  # stands for the depth of a point behind the camera, and so makes its error huge
_MOST_COORDINATE = 1e12  # pixels; anything larger marks a missing point, as NaN does

# Four corners times this give two sides of each of four triangles; triangle i is the one without corner i.
_SIDES = (np.eye(4)[:, [2, 2, 1, 1, 3, 3, 3, 2]] - np.eye(4)[:, [1, 0, 0, 0] * 2]).astype(complex)


def transform(matrix: Floats, points: Floats) -> Floats:
    """Map (..., 2) points through a 3×3 homography. A point on its horizon comes out non-finite."""
    mapped = points @ matrix[:, :2].T + matrix[:, 2]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(mapped[..., :2] / mapped[..., 2:])


def transfer_errors(matrix: Floats, points_a: Floats, points_b: Floats) -> Floats:
    """How far, in b's pixels, the b_from_a `matrix` puts each of `points_a` from its match."""
    offsets = transform(matrix, points_a) - points_b
    return np.asarray(np.hypot(offsets[..., 0], offsets[..., 1]))


def fit_homography(points_a: Floats, points_b: Floats, weights: Floats | None = None) -> Floats:
    """The least-squares b_from_a of four or more (n, 2) matches. `weights` multiply the squared residuals."""
    points = np.array((points_a, points_b), dtype=float)
    if weights is None:
        weights = np.ones(len(points_a))
    used = weights > 0
    estimator = _Estimator(points[:, used])
    return estimator.in_pixels(estimator.fit(weights[used]))


def find_homography(
    points_a: ArrayLike, points_b: ArrayLike, threshold: float = 3.0, seed: int = 0, *, max_rounds: int = MAX_ROUNDS
) -> Consensus | None:
    """Find b_from_a from (n, 2) matched points, of which many may be wrong.

    An inlier lands within `threshold` pixels of its match in b; a non-finite point is never one. The matrix has
    [2, 2] = 1. Gives None if nothing fits: under four points, points on a line, or a mirror image.
    """
    a, b = np.asarray(points_a, dtype=float), np.asarray(points_b, dtype=float)
    if a.shape != b.shape or (a.shape[1:] != (2,) and a.shape != (0,)):
        raise ValueError(f"The points must be two arrays of one shape (n, 2), not {a.shape} and {b.shape}.")
    if not 0 < threshold < math.inf:
        raise ValueError(f"The threshold must be a positive number of pixels, not {threshold}.")
    if len(a) < _Estimator.sample_size:
        return None
    points = np.array((a, b))
    if not np.abs(points).max() < _MOST_COORDINATE:
        usable = (np.abs(points) < _MOST_COORDINATE).all(axis=(0, 2))
        found = find_homography(a[usable], b[usable], threshold, seed, max_rounds=max_rounds)
        if found is None:
            return None
        usable[usable] = found.inliers
        return Consensus(found.matrix, usable)
    estimator = _Estimator(points)
    rng = np.random.default_rng(seed)
    found = ransac(estimator, threshold=threshold / estimator.spread_b, rng=rng, max_rounds=max_rounds)
    return found and Consensus(estimator.in_pixels(found.matrix), found.inliers)


class _Estimator:
    """Homographies between normalised points. A model is the matrix's nine entries, row by row, with the sign that
    gives a positive depth to the points in front of camera b.
    """

    sample_size = 4

    def __init__(self, points: Floats) -> None:
        """`points` is (2, n, 2): those of a, then those of b."""
        self.count = count = points.shape[1]
        plane = np.ascontiguousarray(points).view(complex)[..., 0]
        self._centres = plane.sum(axis=1, keepdims=True) / count
        plane = plane - self._centres
        spreads = np.abs(plane).sum(axis=1) / (math.sqrt(2) * count)
        spreads[spreads == 0] = 1
        self.spread_a, self.spread_b = spreads.tolist()
        plane *= 1 / spreads[:, None]
        self._plane = plane  # (2, n), as x + iy
        self._rays = rays = np.ones((2, 3, count))
        rays[:, 0], rays[:, 1] = plane.real, plane.imag
        # A model times this gives three numbers for each match: depth × error in x, the same in y, and depth.
        design = np.zeros((3, 3, 3, count))
        design[0, :, 0] = design[1, :, 1] = design[2, :, 2] = rays[0]
        design[2, :, :2] = rays[0, :, None] * -rays[1, :2]
        self._design = design.reshape(9, 3, count)

    def solve(self, samples: Integers) -> Floats:
        sides = self._plane.take(samples, axis=1) @ _SIDES
        areas = (sides[..., :4].conj() * sides[..., 4:]).imag
        # Each triangle must have an area, and turn the same way in both photos.
        sound = (areas * np.sign(areas[0])).min(axis=(0, 2)) > _LEAST_AREA
        areas = areas.compress(sound, axis=1)
        a, b = self._rays.take(samples[sound, :3], axis=2).transpose(0, 2, 3, 1)
        # Three corners fix the matrix but for their depths; these depths bring the fourth corner home.
        depths = areas[1, :, :3, None] / areas[0, :, :3, None]
        return np.linalg.solve(a, b * depths).mT.reshape(-1, 9)

    def squared_errors(self, models: Floats) -> Floats:
        x, y, depth = models @ self._design.swapaxes(0, 1)
        return np.asarray((x * x + y * y) / np.maximum(depth, _LEAST_DEPTH) ** 2)

    def refit(self, model: Floats, weights: Floats) -> Floats:
        # Dividing by depth turns the algebraic residual into the error in the photo.
        refitted = self.fit(weights / np.maximum(model @ self._design[:, 2], _LEAST_DEPTH) ** 2)
        return refitted if refitted @ model > 0 else -refitted

    def fit(self, weights: Floats) -> Floats:
        """The unit model with the least weighted algebraic residual, by SVD of the 9×9 normal matrix."""
        rows = (self._design[:, :2] * np.sqrt(weights)).reshape(9, -1)
        return np.asarray(np.linalg.svd(rows @ rows.T)[2][-1])

    def in_pixels(self, model: Floats) -> Floats:
        (a,), (b,) = self._centres.tolist()
        normal_from_a = np.array([[1, 0, -a.real], [0, 1, -a.imag], [0, 0, self.spread_a]])
        b_from_normal = np.array([[self.spread_b, 0, b.real], [0, self.spread_b, b.imag], [0, 0, 1]])
        matrix = b_from_normal @ model.reshape(3, 3) @ normal_from_a
        matrix[2, 2] = matrix[2, 2] or math.ulp(np.abs(matrix).max())  # a's origin may lie right on b's horizon
        return np.asarray(matrix / matrix[2, 2])


_MOST_ZOOM = 6  # between two photos, anywhere in their overlap


def area_change(b_from_a: Floats, points: Floats) -> Floats:
    """The determinant of the homography's Jacobian at points (..., 2): negative where one is behind camera b."""
    with np.errstate(divide="ignore"):
        change: Floats = np.linalg.det(b_from_a) / (points @ b_from_a[2, :2] + b_from_a[2, 2]) ** 3
    return change


def is_plausible(b_from_a: Floats, points: Floats) -> bool:
    """Whether two photos could differ so at these points of a."""
    change = area_change(b_from_a, points)
    return bool(((change > _MOST_ZOOM**-2) & (change < _MOST_ZOOM**2)).all())
