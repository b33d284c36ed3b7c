"""The photos of one job, and the reduced pixels that alignment and composition work on."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stitcher.files.read import common_format, read_raster
from stitcher.geometry.box import Box
from stitcher.rasters import grey_of, reduced
from stitcher.records.alignment import Preview
from stitcher.records.photo import Photo, Raster

# Pixels of a preview. Tracking is good to a few hundredths of one, which is a tenth of a pixel of a 12 MP photo.
_MOST_GREY_PIXELS = 900_000
_MOST_COLOUR_PIXELS = 225_000
# Bytes of decoded photos. A JPEG's preview costs half a decode, and any other format's a whole and slower one.
_MOST_KEPT_JPEG = 80_000_000
_MOST_KEPT = 600_000_000


class Album:
    def __init__(self, photos: Sequence[Photo], will_render: bool = False) -> None:
        """If the photos will be rendered at full size and are small enough in all, each is decoded only once."""
        self.photos = {photo.id: photo for photo in photos}
        self.format = common_format(photos)
        size = sum(photo.box.area for photo in photos) * self.format.channels * self.format.bits // 8
        all_jpeg = all(photo.name.lower().endswith((".jpg", ".jpeg")) for photo in photos)
        self._keeps = will_render and size <= (_MOST_KEPT_JPEG if all_jpeg else _MOST_KEPT)
        self._kept: dict[int, Raster] = {}

    def preview(self, photo: Photo) -> Preview:
        shrink = 1 << max(0, math.ceil(math.log(photo.box.area / _MOST_GREY_PIXELS, 4)))
        if self._keeps:
            self._kept[photo.id] = read_raster(photo, self.format)
            raster = reduced(self._kept[photo.id], shrink)
            if self.format.bits == 16:
                raster = replace(raster, pixels=(raster.pixels >> 8).astype(np.uint8))
        else:
            raster = read_raster(photo, replace(self.format, bits=8), shrink)
        grey = replace(raster, pixels=grey_of(raster.pixels))
        return Preview(photo, grey, reduced(raster, 2) if grey.pixels.size > _MOST_COLOUR_PIXELS else raster)

    def read(self, photo: Photo, shrink: int, box: Box) -> Raster:
        kept = self._kept.get(photo.id)
        return reduced(kept, shrink) if kept else read_raster(photo, self.format, shrink, box)
