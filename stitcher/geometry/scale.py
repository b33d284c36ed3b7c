"""How a homography changes sizes."""

import numpy as np

from stitcher.arrays import Floats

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
