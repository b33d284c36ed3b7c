"""Splits the match graph where only a false link holds it together.

A poster or a logo that is seen in two scenes matches perfectly, but the rest of the overlap that it implies does not.
So a link weighs as much as its photos agree over their whole overlap.
"""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from stitcher.align.linking import Key
from stitcher.align.pairs import homography_guess
from stitcher.arrays import Floats
from stitcher.geometry import grid
from stitcher.geometry.box import Box
from stitcher.rasters import fitted, values_at
from stitcher.records.alignment import Pair, Preview

_PIXELS = 4000  # of the photos when they are compared: so few that parallax and lens distortion stay within one
_BLURS = (0.8, 3)  # of those pixels: detail between the two is compared, since exposure and vignetting are broader
_LEAST_WEIGHT = 1e-3  # keeps the graph connected
_WEAK_CUT = 0.25  # of the weight of a usual link on either side


def agreement(a: Preview, b: Preview, link: Pair) -> float:
    """From 0 to 1: how far the photos agree over all that the link says both show.

    Either of two signs will do: coarse detail correlates, as even in a sky; or tracked points span the overlap, as
    even under parallax.
    """
    small_a, small_b = fitted(a.grey, _PIXELS), fitted(b.grey, _PIXELS)
    points = small_a.to_photo(grid.cell_points(Box(0, 0, *small_a.pixels.shape[::-1])))
    in_b = homography_guess(link.b_from_a)(points).astype(np.float32)
    shared = grid.within(in_b, b.photo.width, b.photo.height).astype(np.float32)

    def detail(pixels: Floats) -> Floats:
        fine, broad = (
            cv2.GaussianBlur(pixels * shared, None, blur) / (cv2.GaussianBlur(shared, None, blur) + 1e-9)  # type: ignore[call-overload]
            for blur in _BLURS
        )
        return np.asarray(fine - broad)[shared > 0]

    in_one, in_other = detail(small_a.pixels), detail(values_at(small_b, in_b))
    correlation = in_one @ in_other / (np.linalg.norm(in_one) * np.linalg.norm(in_other) + 1e-9)
    spanned = cv2.contourArea(cv2.convexHull(small_a.from_photo(link.points.in_a).astype(np.float32)))
    return max(float(np.clip(max(correlation, spanned / (shared.sum() + 1)), 0, 1)) ** 2, _LEAST_WEIGHT)


def weak_cut(group: Sequence[int], weights: Mapping[Key, float]) -> list[Key]:
    """The links that tie two panoramas of a connected group together; none if it is one panorama.

    Sorted by the Laplacian's second eigenvector (Fiedler, 1973), photos that are well tied lie side by side. So the
    lightest cut is looked for between each two neighbours in that order.
    """
    strength = np.array(list(weights.values()))
    if len(group) < 4 or strength.min() > _WEAK_CUT * strength.max():
        return []
    ends = np.searchsorted(group, list(weights))
    rank = np.argsort(np.argsort(_fiedler_vector(len(group), ends, strength), kind="stable"))
    low, high = np.sort(rank[ends], axis=1).T
    across = np.cumsum(np.bincount(low, strength, len(group)) - np.bincount(high, strength, len(group)))
    last = 1 + across[1:-2].argmin()  # of the first side; each side keeps two photos
    sides = strength[high <= last], strength[low > last]
    if not all(len(side) and across[last] < _WEAK_CUT * np.median(side) for side in sides):
        return []
    return [key for key, crosses in zip(weights, (low <= last) & (high > last), strict=True) if crosses]


def _fiedler_vector(count: int, ends: Floats, weights: Floats) -> Floats:
    from scipy.sparse import coo_array, csgraph, linalg

    adjacency = coo_array((weights, ends.T), shape=(count, count))
    laplacian = csgraph.laplacian(adjacency + adjacency.T).tocsc()
    start = np.cos(np.arange(count))  # any fixed one, so that the result is the same each time
    values, vectors = linalg.eigsh(laplacian, k=2, sigma=-(_LEAST_WEIGHT**2), v0=start)
    return np.asarray(vectors[:, values.argmax()])
