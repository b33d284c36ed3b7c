"""Regions as polygons (n, 2), and as pixels."""

from collections.abc import Iterable
from itertools import pairwise

import cv2
import numpy as np

from stitcher.runtime.arrays import Floats, Mask

_FRACTION_BITS = 8  # of the fixed-point coordinates that OpenCV draws with
_OVERHANG = 2  # pixels by which a region that meets the edge runs on past it


def filled(polygons: Iterable[Floats], width: int, height: int) -> Mask:
    """The pixels that lie in any of the polygons, or on its outline."""
    sheet = np.zeros((height, width), np.uint8)
    for polygon in polygons:
        corners = np.rint(polygon * 2**_FRACTION_BITS).clip(-(2**30), 2**30).astype(np.int32)
        cv2.fillPoly(sheet, [corners], (1,), cv2.LINE_4, _FRACTION_BITS)
    return sheet.view(bool)


def outlines(region: Mask) -> list[Floats]:
    """Polygons without holes that `filled` turns back into the region."""
    sheet = np.pad(region, _OVERHANG, "edge").view(np.uint8)
    borders, nesting = cv2.findContours(sheet, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    # A cut down the first column of a hole opens it to the outside.
    cuts = {int(border[..., 0].min()) + 1 for k, border in enumerate(borders) if nesting[0, k, 3] >= 0}
    return [
        border[:, 0] + np.array([left - _OVERHANG, -_OVERHANG], float)
        for left, right in pairwise(sorted({0, *cuts, sheet.shape[1] - 1}))
        for border in cv2.findContours(sheet[:, left : right + 1], cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    ]
