"""Fields and masks on a grid of cells, and polygons (n, 2) as masks. The pixel-centre arithmetic lives here."""

from collections.abc import Iterable
from itertools import pairwise

import cv2
import numpy as np

from stitcher.geometry.box import Box
from stitcher.runtime.arrays import Floats, Integers, Mask

_FRACTION_BITS = 8  # of the fixed-point coordinates that OpenCV draws with
_OVERHANG = 2  # pixels by which a region that meets the edge runs on past it


def cell_centres(cells: Box, size: int = 1) -> tuple[Floats, Floats]:
    """x (1, n) and y (m, 1), in pixels, of the centres of cells that are `size` pixels wide."""
    x = (np.arange(cells.left, cells.right) + 0.5) * size - 0.5
    y = (np.arange(cells.top, cells.bottom) + 0.5) * size - 0.5
    return x[None], y[:, None]


def cell_points(cells: Box, size: int = 1) -> Floats:
    """The same centres as one array (m, n, 2)."""
    return np.stack(np.broadcast_arrays(*cell_centres(cells, size)), -1)


def cells_around(box: Box, size: int) -> Box:
    """The cells whose values `enlarge` needs for the pixels of a box."""
    return box.reduced(size).grown(1)


def enlarge(field: Floats, cells: Box, size: int, box: Box) -> Floats:
    """A field given on `cells`, interpolated at the pixels of `box`."""
    needed = cells_around(box, size) & cells
    pixels = needed.enlarged(size)
    return cv2.resize(field[needed.within(cells)], (pixels.width, pixels.height))[box.within(pixels)]


def sample(field: Floats, points: Floats) -> Floats:
    """A field interpolated at points (n, 2) or (m, n, 2)."""
    grid = np.asarray(points if points.ndim == 3 else points[None], np.float32)
    values: Floats = cv2.remap(field, grid, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return values if points.ndim == 3 else values[0]


def within(points: Floats, box: Box) -> Mask:
    """Which points of a grid (m, n, 2) fall on the pixels of a box."""
    return cv2.inRange(points, (box.left - 0.5, box.top - 0.5), (box.right - 0.5, box.bottom - 0.5)) > 0


def bounds(mask: Mask) -> Box:
    """The least box around what is set; empty if nothing is."""
    return Box.from_rect(*cv2.boundingRect(mask.view(np.uint8)))


def erode(mask: Mask, by: int, *, edge: bool = True) -> Mask:
    """A mask eroded by a square; `edge` is what lies beyond the array."""
    kernel = np.ones((2 * by + 1, 2 * by + 1), np.uint8)
    return cv2.erode(mask.view(np.uint8), kernel, borderType=cv2.BORDER_CONSTANT, borderValue=(int(edge),)).view(bool)


def dilate(mask: Mask, by: int) -> Mask:
    """A mask dilated by a square."""
    return ~erode(~mask, by)


def nearest(mask: Mask) -> tuple[Floats, Integers]:
    """For each cell, the distance to the nearest set one, and that one's index in `values[mask]`."""
    outside = (~mask).view(np.uint8)
    distances, labels = cv2.distanceTransformWithLabels(outside, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    return distances, labels - 1


def filled(polygons: Iterable[Floats], width: int, height: int) -> Mask:
    """The pixels that lie in any of the polygons, or on its outline."""
    mask = np.zeros((height, width), np.uint8)
    for polygon in polygons:
        corners = np.rint(polygon * 2**_FRACTION_BITS).clip(-(2**30), 2**30).astype(np.int32)
        cv2.fillPoly(mask, [corners], (1,), cv2.LINE_4, _FRACTION_BITS)
    return mask.view(bool)


def outlines(region: Mask) -> list[Floats]:
    """Polygons without holes that `filled` turns back into the region."""
    mask = np.pad(region, _OVERHANG, "edge").view(np.uint8)
    borders, nesting = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    # A cut down the first column of a hole opens it to the outside.
    cuts = {int(border[..., 0].min()) + 1 for k, border in enumerate(borders) if nesting[0, k, 3] >= 0}
    return [
        border[:, 0] + np.array([left - _OVERHANG, -_OVERHANG], float)
        for left, right in pairwise(sorted({0, *cuts, mask.shape[1] - 1}))
        for border in cv2.findContours(mask[:, left : right + 1], cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    ]
