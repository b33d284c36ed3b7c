"""The photos of one job, and the reduced pixels that alignment and composition work on."""

import math
from collections.abc import Sequence
from dataclasses import replace

from stitcher.files.read import common_format, read_raster
from stitcher.geometry.box import Box
from stitcher.rasters import grey_of, reduced
from stitcher.records.alignment import Preview
from stitcher.records.photo import Photo, Raster

# Pixels of a preview. Tracking is good to a few hundredths of one, which is a tenth of a pixel of a 12 MP photo.
_MOST_GREY_PIXELS = 900_000
_MOST_COLOUR_PIXELS = 225_000


class Album:
    def __init__(self, photos: Sequence[Photo]) -> None:
        self.photos = {photo.id: photo for photo in photos}
        self.format = common_format(photos)

    def preview(self, photo: Photo) -> Preview:
        shrink = 1 << max(0, math.ceil(math.log(photo.box.area / _MOST_GREY_PIXELS, 4)))
        raster = read_raster(photo, replace(self.format, bits=8), shrink)
        grey = replace(raster, pixels=grey_of(raster.pixels))
        return Preview(photo, grey, reduced(raster, 2) if grey.pixels.size > _MOST_COLOUR_PIXELS else raster)

    def read(self, photo: Photo, shrink: int, box: Box) -> Raster:
        return read_raster(photo, self.format, shrink, box)
