"""Weighs a link by how far its photos agree over their whole overlap.

A poster or a logo that is seen in two scenes matches perfectly, but the rest of the overlap that it implies does not.
"""

import cv2
import numpy as np

from stitcher.image import grid
from stitcher.image.filters import fitted, values_at
from stitcher.match.pairs import homography_guess
from stitcher.model.alignment import Pair, Preview
from stitcher.runtime.arrays import Floats

_PIXELS = 4000  # of the photos when they are compared: so few that parallax and lens distortion stay within one
_BLURS = (0.8, 3)  # of those pixels: detail between the two is compared, since exposure and vignetting are broader
LEAST_WEIGHT = 1e-3  # keeps the graph connected


def weight_of(a: Preview, b: Preview, link: Pair) -> float:
    """From 0 to 1: how far the photos agree over all that the link says both show.

    Either of two signs will do: coarse detail correlates, as even in a sky; or tracked points span the overlap, as
    even under parallax.
    """
    small_a, small_b = fitted(a.grey, _PIXELS), fitted(b.grey, _PIXELS)
    points = small_a.to_photo(grid.cell_points(small_a.box))
    in_b = homography_guess(link.b_from_a)(points).astype(np.float32)
    shared = grid.within(in_b, b.view.box).astype(np.float32)

    def detail(pixels: Floats) -> Floats:
        fine, broad = (
            cv2.GaussianBlur(pixels * shared, None, blur) / (cv2.GaussianBlur(shared, None, blur) + 1e-9)  # type: ignore[call-overload]
            for blur in _BLURS
        )
        return np.asarray(fine - broad)[shared > 0]

    in_one, in_other = detail(small_a.pixels), detail(values_at(small_b, in_b))
    correlation = in_one @ in_other / (np.linalg.norm(in_one) * np.linalg.norm(in_other) + 1e-9)
    spanned = cv2.contourArea(cv2.convexHull(small_a.from_photo(link.points.in_a).astype(np.float32)))
    return max(float(np.clip(max(correlation, spanned / (shared.sum() + 1)), 0, 1)) ** 2, LEAST_WEIGHT)
