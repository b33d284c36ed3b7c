"""The source that gives a stack of exposures as one photo."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import cv2
import numpy as np

from stitcher.geometry.box import Box
from stitcher.geometry.homography import transform
from stitcher.image.merge import Exposure, Merge
from stitcher.image.raster import Raster
from stitcher.io.colour import converted
from stitcher.model.view import PixelFormat, View
from stitcher.runtime.arrays import Pixels

_BAND_PIXELS = 120_000  # merged at once, so that the floats stay in the processor's cache
_REACH = 3  # pixels that interpolation needs around a point


class Encoding(Protocol):
    def applied(self, light: Raster, stored: Pixels, dtype: str) -> Pixels: ...


@dataclass(frozen=True, eq=False)
class BracketSource:
    photos: Sequence[View]  # as in `merge.exposures`
    format: PixelFormat  # in which they are read
    merge: Merge
    tone_map: Encoding
    dtype: str  # of what it gives
    power: float = 1  # to which the merged light must be raised, by EXIF's exposures, to be the true one

    def read(self, box: Box | None = None, shrink: int = 1) -> Raster:
        whole = self.photos[0].box
        cells = ((box or whole) & whole).reduced(shrink)
        covered, centre = cells.enlarged(shrink), (shrink - 1) / 2
        rasters = [
            converted(photo.read(box and _needed(covered, exposure, shrink) & whole, shrink), photo, self.format)
            for photo, exposure in zip(self.photos, self.merge.exposures, strict=True)
        ]
        pixels = np.empty((cells.height, cells.width, *rasters[0].pixels.shape[2:]), self.dtype)
        fused = Raster(pixels, shrink, (covered.left + centre, covered.top + centre))
        rows = max(1, _BAND_PIXELS // cells.width)
        for top in range(0, cells.height, rows):
            band = Box(0, top, cells.width, top + rows) & fused.box
            pixels[band.slices] = self.tone_map.applied(*self.merge.light(rasters, fused, band), self.dtype)
        masks = [
            exposure.aligned(replace(raster, pixels=raster.opaque.view(np.uint8)), fused, fused.box, cv2.INTER_NEAREST)
            for raster, exposure in zip(rasters, self.merge.exposures, strict=True)
            if raster.opaque is not None
        ]
        return replace(fused, opaque=np.all(masks, 0)) if masks else fused


def _needed(box: Box, exposure: Exposure, shrink: int) -> Box:
    corners = np.array([(x, y) for x in (box.left, box.right) for y in (box.top, box.bottom)], float)
    there = transform(exposure.from_reference, corners).astype(int)
    return Box(*there.min(0).tolist(), *there.max(0).tolist()).grown(_REACH * shrink) | box
