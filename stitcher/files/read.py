"""Reads the pixels of photos: upright, in one format, and only as many as are asked for."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from stitcher.arrays import Pixels
from stitcher.errors import StitchError
from stitcher.files import colour, decoders, vips
from stitcher.files.header import open_photo
from stitcher.files.jpeg_warnings import decode_unless_damaged
from stitcher.geometry.box import Box
from stitcher.records.photo import Photo, PixelFormat, Raster

__all__ = ["common_format", "open_photo", "read_raster"]

SENSOR_BITS = 12  # what scientific cameras most often put, unscaled, into 16-bit files

# By EXIF orientation: stored pixels are made upright by transposing them, then mirroring x, then mirroring y.
TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


def common_format(photos: Sequence[Photo]) -> PixelFormat:
    """The format that holds all the photos: colour if any is, 16 bits if any is, sRGB if their profiles differ."""
    channels = max(photo.channels for photo in photos)
    deep = [photo for photo in photos if photo.bits == 16]
    profiles = {photo.profile for photo in photos if photo.channels == channels}
    is_mixed = len(profiles) > 1 or any(photo.channels < channels for photo in photos)
    profile = (colour.srgb_profile() if channels == 3 and any(profiles) else None) if is_mixed else profiles.pop()
    spare_bits = 16 - SENSOR_BITS if deep and all(map(_holds_sensor_values, deep)) else 0
    return PixelFormat(channels, 16 if deep else 8, profile, spare_bits)


def _holds_sensor_values(photo: Photo) -> bool:
    """No header tells 12-bit data from 16, so the pixels must."""
    with decoders.reading(photo.name):
        kind = _kind_of(photo)
        if kind not in ("array", "png", "tiff"):  # the decoders of the others scale to the full range
            return False
        return bool(colour.split_alpha(_stored(photo, kind))[0].max() < 2**SENSOR_BITS)


def read_raster(photo: Photo, format: PixelFormat, shrink: int = 1, box: Box | None = None) -> Raster:
    """Covers at least the part of `box` that lies in the photo. Each pixel is the mean of `shrink` × `shrink`."""
    transposed, mirror_x, mirror_y = TURNS[photo.orientation]
    wanted = _mirrored(photo.box if box is None else box & photo.box, photo)
    cells = wanted.reduced(shrink)  # the grid of cells starts at the first stored pixel, as JPEG's blocks do
    stored_cells = Box(cells.top, cells.left, cells.bottom, cells.right) if transposed else cells

    def decode(fail_on: str) -> Pixels:
        return _decode(photo, kind, format, shrink, stored_cells, fail_on)

    with decoders.reading(photo.name):
        kind = _kind_of(photo)
        pixels = decode_unless_damaged(decode) if kind == "jpeg" else decode("error")
    pixels = _turned(pixels, transposed, mirror_x, mirror_y)
    covered = _mirrored(cells.enlarged(shrink), photo)
    centre = (shrink - 1) / 2
    raster = Raster(pixels, shrink, (covered.left + centre, covered.top + centre))
    if np.atleast_3d(pixels).shape[2] == format.channels:
        return raster
    opaque = pixels[..., -1] >= 255
    colours = np.ascontiguousarray(pixels[..., 0] if format.channels == 1 else pixels[..., :3])
    return replace(raster, pixels=colours, opaque=None if opaque.all() else opaque)


def _kind_of(photo: Photo) -> str:
    return decoders.kind_of(photo.source) if isinstance(photo.source, Path) else "array"


def _stored(photo: Photo, kind: str, shrink: int = 1, fail_on: str = "error") -> vips.Image:
    """Only a JPEG can be shrunk as it is decoded."""
    if not isinstance(photo.source, Path):
        return vips.from_array(photo.source)
    options = {"shrink": shrink} if shrink > 1 else {}
    image = decoders.decode(photo.source, kind, fail_on=fail_on, **options) if kind else None
    if image is None or sorted((image.width, image.height)) != sorted((photo.width // shrink, photo.height // shrink)):
        raise StitchError(f"{photo.name} no longer has the size that its header gave. Check the file, and run again.")
    return image


def _decode(photo: Photo, kind: str, format: PixelFormat, shrink: int, cells: Box, fail_on: str) -> Pixels:
    """The given cells of the stored photo. If it has alpha, a last channel is 255 where a whole cell is opaque."""
    can_scale = kind == "jpeg" and min(photo.width, photo.height) >= decoders.LARGEST_JPEG_SHRINK
    early = min(shrink, decoders.LARGEST_JPEG_SHRINK) if can_scale else 1
    late = shrink // early
    image = _stored(photo, kind, early, fail_on)
    area = cells.enlarged(late)
    if area.right > image.width or area.bottom > image.height:  # the last cells reach past the photo's edge
        image = image.embed(0, 0, max(area.right, image.width), max(area.bottom, image.height), extend="copy")
    if (area.width, area.height) != (image.width, image.height):
        image = image.crop(area.left, area.top, area.width, area.height)
    image, opaque = colour.split_alpha(image)
    if late > 1:
        image, opaque = image.shrink(late, late), None if opaque is None else opaque.shrink(late, late)
    image = colour.convert(image, photo, format)
    image = image if opaque is None else image.bandjoin(opaque)
    pixels = np.frombuffer(image.write_to_memory(), format.dtype).reshape(image.height, image.width, image.bands)
    return pixels[..., 0] if image.bands == 1 else pixels


def _mirrored(box: Box, photo: Photo) -> Box:
    """Applies, or undoes, the mirrorings of the photo's orientation."""
    _, mirror_x, mirror_y = TURNS[photo.orientation]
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
