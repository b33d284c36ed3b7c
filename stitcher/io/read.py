"""Reads the pixels of photos: upright, in one format, and only as many as are asked for."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from stitcher.geometry.box import Box
from stitcher.image.raster import Raster
from stitcher.io import colour, decoders, vips
from stitcher.model.view import PixelFormat, View
from stitcher.runtime.arrays import Mask, Pixels

_SENSOR_BITS = 12  # what scientific cameras most often put, unscaled, into 16-bit files
_FIRST_ROWS = 16  # enough to show that nearly any true 16-bit photo is one
_SMALLEST_SHRUNK_SIDE = 32  # pixels; the rounded size of a smaller photo would not tell how far it was reduced

# By EXIF orientation: stored pixels are made upright by transposing them, then mirroring x, then mirroring y.
ORIENTATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


def common_format(photos: Sequence[View]) -> PixelFormat:
    """The format that holds all the photos: colour if any is, 16 bits if any is, sRGB if their profiles differ."""
    channels = max(photo.channels for photo in photos)
    deep = [photo for photo in photos if photo.bits == 16]
    profiles = {photo.profile for photo in photos if photo.channels == channels}
    is_mixed = len(profiles) > 1 or any(photo.channels < channels for photo in photos)
    profile = (colour.srgb_profile() if channels == 3 and any(profiles) else None) if is_mixed else profiles.pop()
    spare_bits = 16 - _SENSOR_BITS if deep and all(map(_holds_sensor_values, deep)) else 0
    return PixelFormat(channels, 16 if deep else 8, profile, spare_bits, spare_bits * (len(deep) == len(photos)))


def _holds_sensor_values(photo: View) -> bool:
    """No header tells 12-bit data from 16, so the pixels must."""
    with decoders.reading(photo.name):
        if isinstance(photo.source, Path) and photo.kind not in ("png", "tiff"):
            return False  # the decoders of the others scale to the full range
        return all(_brightest(photo, rows) < 2**_SENSOR_BITS for rows in (_FIRST_ROWS, max(photo.width, photo.height)))


def _brightest(photo: View, rows: int) -> float:
    image, _ = colour.split_alpha(vips.as_image(_stored(photo)))
    return float(image.crop(0, 0, image.width, min(rows, image.height)).max())


def read_raster(photo: View, format: PixelFormat, shrink: int = 1, box: Box | None = None) -> Raster:
    """Covers at least the part of `box` that lies in the photo. Each pixel is the mean of `shrink` × `shrink`.

    Only a read without a box sees the whole file, and so all the damage that it may have.
    """
    transposed, mirror_x, mirror_y = ORIENTATIONS[photo.orientation]
    area = _mirrored(photo.box if box is None else box & photo.box, photo)
    cells = area.reduced(shrink)  # the grid of cells starts at the first stored pixel, as JPEG's blocks do
    stored_cells = Box(cells.top, cells.left, cells.bottom, cells.right) if transposed else cells
    with decoders.reading(photo.name):
        image = vips.as_image(stored := _stored(photo, shrink, whole=box is None))
        wanted = _cells(image, stored_cells, shrink // _shrunk_by(image, photo, shrink), photo, format)
        pixels = stored if wanted is image and isinstance(stored, np.ndarray) else vips.to_array(wanted)
    pixels = _turned(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels, transposed, mirror_x, mirror_y)
    covered = _mirrored(cells.enlarged(shrink), photo)
    centre = (shrink - 1) / 2
    raster = Raster(pixels, shrink, (covered.left + centre, covered.top + centre))
    opaque = _unhidden(photo, raster) if photo.hidden else None
    if np.atleast_3d(pixels).shape[2] > format.channels:
        opaque = (pixels[..., -1] >= 255) & (True if opaque is None else opaque)
        pixels = np.ascontiguousarray(pixels[..., 0] if format.channels == 1 else pixels[..., :3])
    return replace(raster, pixels=pixels, opaque=None if opaque is None or opaque.all() else opaque)


def _unhidden(photo: View, raster: Raster) -> Mask:
    from stitcher.image import grid, polygons

    hidden = polygons.filled(map(raster.from_photo, photo.hidden), *raster.pixels.shape[1::-1])
    return grid.erode(~hidden, 1) if raster.step > 1 else ~hidden  # a mean holds some of its neighbours' region


def _stored(photo: View, shrink: int = 1, whole: bool = True) -> vips.Image | Pixels:
    """The photo as stored. Its decoder may have reduced it by `shrink`, or by a part of that."""
    if not isinstance(photo.source, Path):
        return photo.source
    is_tiny = min(photo.width, photo.height) < _SMALLEST_SHRUNK_SIDE
    return decoders.decode(photo.source, photo.kind, 1 if is_tiny else shrink, whole)


def _shrunk_by(image: vips.Image, photo: View, shrink: int) -> int:
    shorter, longer = sorted((photo.width, photo.height))
    sides = np.sort([image.width, image.height])
    done: int = 2 ** round(math.log2(longer / sides[1]))
    if done > shrink or any(abs(sides * done - (shorter, longer)) >= done):
        raise ValueError("its pixels do not have the size that its header gave")
    return done


def _cells(image: vips.Image, cells: Box, size: int, photo: View, format: PixelFormat) -> vips.Image:
    """The means of cells of `size` × `size`. With alpha, a last channel is 255 where a whole cell is opaque."""
    area = cells.enlarged(size)
    if area.right > image.width or area.bottom > image.height:  # the last cells reach past the photo's edge
        image = image.embed(0, 0, max(area.right, image.width), max(area.bottom, image.height), extend="copy")
    if (area.width, area.height) != (image.width, image.height):
        image = image.crop(area.left, area.top, area.width, area.height)
    image, opaque = colour.split_alpha(image)
    if size > 1:
        image, opaque = image.shrink(size, size), None if opaque is None else opaque.shrink(size, size)
    image = colour.convert(image, photo, format)
    return image if opaque is None else image.bandjoin(opaque)


def _mirrored(box: Box, photo: View) -> Box:
    """Applies, or undoes, the mirrorings of the photo's orientation."""
    _, mirror_x, mirror_y = ORIENTATIONS[photo.orientation]
    left, right = (photo.width - box.right, photo.width - box.left) if mirror_x else (box.left, box.right)
    top, bottom = (photo.height - box.bottom, photo.height - box.top) if mirror_y else (box.top, box.bottom)
    return Box(left, top, right, bottom)


def _turned(pixels: Pixels, transposed: bool, mirror_x: bool, mirror_y: bool) -> Pixels:
    if not (transposed or mirror_x or mirror_y):
        return pixels
    import cv2

    if transposed:
        pixels = cv2.transpose(pixels)
    if mirror_x or mirror_y:
        cv2.flip(pixels, -1 if mirror_x and mirror_y else int(mirror_x), dst=pixels)
    return pixels
