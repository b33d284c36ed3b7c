"""Arithmetic on maps of points, where numpy's broadcasting along an axis of two would take ten times as long."""

import numpy as np

from stitcher.arrays import Floats


def as_complex(points: Floats) -> Floats:
    """Points (..., 2) as x + iy (..., 1), without a copy where their rows are contiguous."""
    points = points if points.strides[-1] == points.itemsize else points.copy()
    return points.view(np.result_type(points, 1j))


def shifted(points: Floats, x: float, y: float) -> Floats:
    moved: Floats = np.add(as_complex(points), complex(x, y), order="C")
    return moved.view(points.dtype)
