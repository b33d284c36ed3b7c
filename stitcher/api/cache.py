"""The photos of one job, and the reduced pixels that alignment and composition work on."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stitcher.geometry.box import Box
from stitcher.image.filters import grey_of, reduced
from stitcher.image.raster import Raster
from stitcher.io.read import common_format, read_raster
from stitcher.model.alignment import Preview
from stitcher.model.view import View

# Pixels of a preview. Tracking is good to a few hundredths of one, which is a tenth of a pixel of a 12 MP photo.
_MOST_GREY_PIXELS = 900_000
_LEAST_HALVED = 120_000  # the colour preview has half the grey one's sides, unless that is smaller than this
# Bytes of decoded photos. A JPEG's preview costs two thirds of a decode, and any other format's a whole and slower one.
_MOST_KEPT_JPEG, _MOST_KEPT = 300_000_000, 600_000_000


class ImageCache:
    def __init__(self, photos: Sequence[View], render_megapixels: float = 0) -> None:
        """Told the most that will be rendered, it keeps what it decodes for previews wherever that saves a decode."""
        self.photos = {photo.id: photo for photo in photos}
        self.format = common_format(photos)
        most_bytes = _MOST_KEPT_JPEG if all(photo.kind == "jpeg" for photo in photos) else _MOST_KEPT
        room = most_bytes / self.format.bytes_per_pixel if render_megapixels else 0
        self._keeps_previews = render_megapixels * 1e6 < len(photos) * _MOST_GREY_PIXELS < room
        self._keeps_photos = not self._keeps_previews and sum(photo.box.area for photo in photos) <= room
        self._kept: dict[int, Raster] = {}

    def preview(self, photo: View) -> Preview:
        shrink = 1 << max(0, math.ceil(math.log(photo.box.area / _MOST_GREY_PIXELS, 4)))
        raster = read_raster(photo, self.format, 1 if self._keeps_photos else shrink)
        if self._keeps_photos or self._keeps_previews:
            self._kept[photo.id] = raster
        raster = reduced(raster, shrink / raster.step)
        if self.format.bits == 16:
            raster = replace(raster, pixels=(raster.pixels >> 8).astype(np.uint8))
        grey = replace(raster, pixels=grey_of(raster.pixels))
        return Preview(photo, grey, reduced(raster, 2) if grey.pixels.size > _LEAST_HALVED else raster)

    def read(self, photo: View, shrink: int, box: Box) -> Raster:
        if (kept := self._kept.get(photo.id)) and kept.step <= shrink:
            return reduced(kept, shrink / kept.step)
        return read_raster(photo, self.format, shrink, box)
