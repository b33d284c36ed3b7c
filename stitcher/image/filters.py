"""Reduces and samples rasters, and evens out their contrast."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from stitcher.image import grid
from stitcher.image.raster import Raster
from stitcher.runtime.arrays import Floats, Pixels


def reduced(raster: Raster, factor: float) -> Raster:
    """The raster with pixels `factor` times as wide. The same raster if that is no reduction."""
    height, width = raster.pixels.shape[:2]
    factor = min(factor, height, width)
    if factor <= 1:
        return raster
    if factor > 2:  # halving is several times quicker than any other factor
        return reduced(reduced(raster, 2), factor / 2)
    pixels = cv2.resize(raster.pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    opaque = raster.opaque
    if opaque is not None:
        clear = np.multiply(~opaque, 255, dtype=np.uint8)
        opaque = cv2.resize(clear, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA) == 0
    x, y = (value + raster.step * (factor - 1) / 2 for value in raster.origin)
    return Raster(pixels, raster.step * factor, (x, y), opaque)


def fitted(raster: Raster, most_pixels: float) -> Raster:
    height, width = raster.pixels.shape[:2]
    return reduced(raster, math.sqrt(height * width / most_pixels))


def values_at(raster: Raster, points: Floats) -> Floats:
    """The raster interpolated at points of the photo, (n, 2) or (m, n, 2)."""
    return grid.sample(raster.pixels, raster.from_photo(points))


def grey_of(pixels: Pixels) -> Pixels:
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


MIDDLE = 128  # the level that stands for no detail
_WINDOW = (15, 15)  # pixels
_NOISE = 1.5  # grey levels; fainter detail is not amplified to full contrast
_STRENGTH = 36  # grey levels of typical detail afterwards: as much as leaves few pixels clipped


def even_contrast(grey: Pixels) -> Pixels:
    """The image's detail, at one strength everywhere."""
    detail: Floats = cv2.subtract(grey, cv2.boxFilter(grey, cv2.CV_32F, _WINDOW), dtype=cv2.CV_32F)
    strength: Floats = cv2.blur(np.abs(detail), _WINDOW)
    strength += _NOISE
    detail /= strength
    return cv2.addWeighted(detail, _STRENGTH, detail, 0, MIDDLE, dtype=cv2.CV_8U)


_COARSE_PIXELS = 4000  # so few that parallax and lens distortion stay within one
_COARSE_BLURS = (0.8, 3)  # of those pixels: between the two lies detail, since exposure and vignetting are broader


def coarse_overlap(a: Raster, b: Raster, b_from_a: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """The coarse detail (2, n) of two grey photos where they overlap, and their broad levels (2, n) there."""
    a, b = fitted(a, _COARSE_PIXELS), fitted(b, _COARSE_PIXELS)
    in_b = b_from_a(a.to_photo(grid.cell_points(a.box))).astype(np.float32)
    shared = grid.within(b.from_photo(in_b), b.box)
    both = np.dstack([a.pixels, values_at(b, in_b), np.ones_like(a.pixels)]) * shared[..., None].astype(np.float32)
    fine, broad = (cv2.GaussianBlur(both, (0, 0), blur)[shared].T for blur in _COARSE_BLURS)
    return fine[:2] / fine[2] - broad[:2] / broad[2], broad[:2] / broad[2]
