"""Sources: the pixels of files and arrays, and only as many as are asked for."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stitcher.geometry.box import Box
from stitcher.image.raster import Raster
from stitcher.io import colour, decoders, vips
from stitcher.io.exif import Header
from stitcher.runtime import lazy
from stitcher.runtime.arrays import Pixels

if TYPE_CHECKING:
    from stitcher.io import tiff_decoder
else:
    tiff_decoder = lazy.module("stitcher.io.tiff_decoder")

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


@dataclass(frozen=True, eq=False)
class FileSource:
    name: str  # for messages
    path: Path
    header: Header
    plane: int = 0
    verbatim: bool = False  # floats keep their width, and those that are not finite stay so

    def read(self, box: Box | None = None, shrink: int = 1) -> Raster:
        whole, channels = Box(0, 0, self.header.width, self.header.height), self.header.channels
        cells = ((box or whole) & whole).reduced(shrink)
        with decoders.reading(self.name):
            if self.header.kind == "tiff":
                plane, area = self.header.planes[self.plane], cells.enlarged(shrink) & whole
                bands = tiff_decoder.bands(self.path, plane, area, shrink, self.verbatim)
                parts = [_cell_means(band, Box.of(band).reduced(shrink), shrink, channels) for band in bands]
                pixels = parts[0] if len(parts) == 1 else np.concatenate(parts)
            else:
                is_tiny = min(whole.width, whole.height) < _SMALLEST_SHRUNK_SIDE
                stored = decoders.decode(self.path, self.header, 1 if is_tiny else shrink, whole=box is None)
                pixels = _cell_means(stored, cells, shrink // self._shrunk_by(stored, shrink), channels)
            is_as_stated = pixels.dtype == self.header.dtype or (self.verbatim and pixels.dtype == np.float64)
            if not is_as_stated or np.atleast_3d(pixels).shape[2] - channels not in (0, 1):
                raise ValueError("its pixels are not of the kind that its header gave")
        return _raster(pixels, cells.enlarged(shrink), shrink, channels)

    def _shrunk_by(self, stored: vips.Image | Pixels, shrink: int) -> int:
        """How much of `shrink` the decoder has done."""
        image, full = vips.as_image(stored), np.array([self.header.width, self.header.height])
        sides = np.array([image.width, image.height])
        done: int = 2 ** round(math.log2(full.max() / sides.max()))
        if not 1 <= done <= shrink or any(abs(sides * done - full) >= done):
            raise ValueError("its pixels do not have the size that its header gave")
        return done


def _cell_means(stored: vips.Image | Pixels, cells: Box, size: int, channels: int) -> Pixels:
    """The means of cells of `size` × `size`. With alpha, a last channel is 127 where a whole cell is opaque."""
    if (
        isinstance(stored, np.ndarray)
        and size == 1
        and cells == Box.of(stored)
        and stored.size == cells.area * channels
    ):
        return stored.reshape(stored.shape[:2]) if channels == 1 else stored
    image = vips.as_image(stored)
    across, down = min(size, image.width), min(size, image.height)  # a thin photo is not padded to whole cells
    area = Box(cells.left * across, cells.top * down, cells.right * across, cells.bottom * down)
    if area.right > image.width or area.bottom > image.height:  # the last cells reach past the photo's edge
        image = image.embed(0, 0, max(area.right, image.width), max(area.bottom, image.height), extend="copy")
    if (area.width, area.height) != (image.width, image.height):
        image = image.crop(area.left, area.top, area.width, area.height)
    if image.interpretation == "cmyk" and not isinstance(stored, np.ndarray):
        image = colour.from_inks(image, vips.field(image, "icc-profile-data", None))
    if image.bands > channels:  # a file is read in one pass, so alpha must be joined again before any shrinking
        is_opaque = image[channels] > colour.white(vips.DTYPES[image.format]) / 2
        image = image[:channels].bandjoin((is_opaque >> 1).cast(image.format))
    if size > 1:
        image = image.shrink(across, down)
    return vips.to_array(image)


def _raster(pixels: Pixels, covered: Box, shrink: int, channels: int) -> Raster:
    opaque, centre = None, (shrink - 1) / 2
    if np.atleast_3d(pixels).shape[2] > channels:
        opaque = pixels[..., -1] >= 127
        pixels = np.ascontiguousarray(pixels[..., 0] if channels == 1 else pixels[..., :-1])
    origin = covered.left + centre, covered.top + centre
    return Raster(pixels, shrink, origin, None if opaque is None or opaque.all() else opaque)
