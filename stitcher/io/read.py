"""Sources: the pixels of files and arrays, and only as many as are asked for."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from stitcher.geometry.box import Box
from stitcher.image.raster import Raster
from stitcher.io import colour, decoders, vips
from stitcher.runtime.arrays import Pixels

_SMALLEST_SHRUNK_SIDE = 32  # pixels; the rounded size of a smaller photo would not tell how far it was reduced


@dataclass(frozen=True, eq=False)
class ArraySource:
    pixels: Pixels = field(repr=False)  # C-contiguous
    channels: int  # one more band is alpha

    def read(self, box: Box | None = None, shrink: int = 1) -> Raster:
        whole = Box.of(self.pixels)
        cells = ((box or whole) & whole).reduced(shrink)
        return _raster(
            _cell_means(self.pixels, cells, shrink, self.channels), cells.enlarged(shrink), shrink, self.channels
        )


@dataclass(frozen=True)
class FileSource:
    name: str  # for messages
    path: Path
    kind: str
    box: Box
    channels: int

    def read(self, box: Box | None = None, shrink: int = 1) -> Raster:
        cells = ((box or self.box) & self.box).reduced(shrink)
        is_tiny = min(self.box.width, self.box.height) < _SMALLEST_SHRUNK_SIDE
        with decoders.reading(self.name):
            stored = decoders.decode(self.path, self.kind, 1 if is_tiny else shrink, whole=box is None)
            pixels = _cell_means(stored, cells, shrink // self._shrunk_by(stored, shrink), self.channels)
        return _raster(pixels, cells.enlarged(shrink), shrink, self.channels)

    def _shrunk_by(self, stored: vips.Image | Pixels, shrink: int) -> int:
        """How much of `shrink` the decoder has done."""
        image, full = vips.as_image(stored), sorted(self.box[2:])
        sides = np.sort([image.width, image.height])
        done: int = 2 ** round(math.log2(full[1] / sides[1]))
        if not 1 <= done <= shrink or any(abs(sides * done - full) >= done):
            raise ValueError("its pixels do not have the size that its header gave")
        return done


def _cell_means(stored: vips.Image | Pixels, cells: Box, size: int, channels: int) -> Pixels:
    """The means of cells of `size` × `size`. With alpha, a last channel is 127 where a whole cell is opaque."""
    image = whole = vips.as_image(stored)
    area = cells.enlarged(size)
    if area.right > image.width or area.bottom > image.height:  # the last cells reach past the photo's edge
        image = image.embed(0, 0, max(area.right, image.width), max(area.bottom, image.height), extend="copy")
    if (area.width, area.height) != (image.width, image.height):
        image = image.crop(area.left, area.top, area.width, area.height)
    if image.interpretation == "cmyk":
        image = colour.from_inks(image)
    if image.bands > channels:  # a file is read in one pass, so alpha must be joined again before any shrinking
        is_opaque = image[channels] > colour.white(vips.DTYPES[image.format]) / 2
        image = image[:channels].bandjoin((is_opaque >> 1).cast(image.format))
    if size > 1:
        image = image.shrink(size, size)
    if image is whole and isinstance(stored, np.ndarray):
        return stored.reshape(stored.shape[:2]) if image.bands == 1 else stored
    return vips.to_array(image)


def _raster(pixels: Pixels, covered: Box, shrink: int, channels: int) -> Raster:
    opaque, centre = None, (shrink - 1) / 2
    if np.atleast_3d(pixels).shape[2] > channels:
        opaque = pixels[..., -1] >= 127
        pixels = np.ascontiguousarray(pixels[..., 0] if channels == 1 else pixels[..., :-1])
    origin = covered.left + centre, covered.top + centre
    return Raster(pixels, shrink, origin, None if opaque is None or opaque.all() else opaque)
