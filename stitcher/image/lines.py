"""Straight edges, by a Hough transform."""

from typing import NamedTuple

import cv2
import numpy as np

from stitcher.image.filters import reduced
from stitcher.image.raster import Raster
from stitcher.runtime.arrays import Floats, Integers, Pixels

_MOST_PIXELS = 225_000  # a larger image is halved first
_CANNY = (30, 80)  # thresholds on Sobel's gradient, which is some three times the step in grey levels
_LARGEST_SPECK = 15  # pixels
_SHORTEST_UPRIGHT, _SHORTEST_LYING = 0.06, 0.2  # of the diagonal; only a long edge can be a horizon
_HOUGH_STEP = np.radians(1)


class Lines(NamedTuple):
    """The ends (n, 2, 2), in the photo, of the straight edges within 27° of its columns, and of its rows."""

    upright: Floats
    lying: Floats


def straight_lines(image: Raster) -> Lines:
    image = reduced(image, 2) if image.box.area > _MOST_PIXELS else image
    gradient = cv2.spatialGradient(cv2.GaussianBlur(image.pixels, (3, 3), 0))
    edges, diagonal = cv2.Canny(*gradient, *_CANNY), np.hypot(*image.pixels.shape)
    across, down = np.abs(gradient)
    upright = _upright(edges * (across >= 2 * down), across, round(_SHORTEST_UPRIGHT * diagonal))
    lying = _upright(cv2.transpose(edges * (down >= 2 * across)), down.T, round(_SHORTEST_LYING * diagonal))
    return Lines(image.to_photo(upright), image.to_photo(lying[..., ::-1]))


def _upright(edges: Pixels, strength: Floats, shortest: int) -> Floats:
    """The ends (n, 2, 2) of the straight ones among upright edges, if they span so many rows."""
    # Specks of foliage would line up by chance, and take most of the time.
    cells, long = np.flatnonzero(edges > 0), np.zeros_like(edges)
    pieces: Integers = cv2.connectedComponents(edges)[1].take(cells)
    long.flat[cells] = np.bincount(pieces)[pieces] > _LARGEST_SPECK
    lines = cv2.HoughLinesP(long, 1, _HOUGH_STEP, shortest * 2 // 3, minLineLength=shortest, maxLineGap=shortest // 8)
    ends = np.zeros((0, 2, 2)) if lines is None else lines.reshape(-1, 2, 2)
    return _on_edge(ends[np.ptp(ends[..., 1], axis=1) >= shortest], strength)  # a fence's posts line up sideways


def _on_edge(lines: Floats, strength: Floats) -> Floats:
    """Upright lines (n, 2, 2) with their ends moved to sub-pixel places; Hough's whole pixels lean by a degree."""
    share = np.linspace(0, 1, 24)
    x, y = np.rint(lines[:, 0] + share[:, None, None] * (lines[:, 1] - lines[:, 0])).astype(int).T
    beside = x[..., None] + np.arange(-2, 3)
    weights = strength[y[..., None], beside.clip(0, strength.shape[1] - 1)].astype(float) ** 2 + 1e-6
    ridge = (beside * weights).sum(-1) / weights.sum(-1)
    middle, rise = y.mean(1, keepdims=True), y - y.mean(1, keepdims=True)
    lean = (ridge * rise).sum(1, keepdims=True) / np.maximum((rise * rise).sum(1, keepdims=True), 1)
    return np.stack([ridge.mean(1, keepdims=True) + lean * (lines[..., 1] - middle), lines[..., 1]], -1)
