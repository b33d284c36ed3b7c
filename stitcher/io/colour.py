"""Brings pixels of any depth, colour space and profile into the one format of a job."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from stitcher.geometry.box import Box
from stitcher.image.raster import Raster
from stitcher.io import vips
from stitcher.model.view import PixelFormat, View

INTERPRETATIONS = {(1, 8): "b-w", (1, 16): "grey16", (3, 8): "srgb", (3, 16): "rgb16"}  # by channels and bits
_SENSOR_BITS = 12  # what scientific cameras most often put, unscaled, into 16-bit files
_FIRST_ROWS = 16  # enough to show that nearly any true 16-bit photo is one


def srgb_profile() -> bytes:
    return bytes(vips.Image.profile_load("srgb"))


def white(dtype: DTypeLike) -> int:
    return 1 if np.dtype(dtype).kind == "f" else int(np.iinfo(np.dtype(dtype).name).max)


def common_format(views: Sequence[View]) -> PixelFormat:
    """The format that holds all the views: colour if any is, 16 bits if any is, sRGB if their profiles differ."""
    channels = max(view.channels for view in views)
    deep = [view for view in views if view.bits > 8]
    profiles = {view.profile for view in views if view.channels == channels}
    is_mixed = len(profiles) > 1 or any(view.channels < channels for view in views)
    profile = (srgb_profile() if channels == 3 and any(profiles) else None) if is_mixed else profiles.pop()
    spare_bits = 16 - _SENSOR_BITS if deep and all(map(_holds_sensor_values, deep)) else 0
    return PixelFormat(channels, 16 if deep else 8, profile, spare_bits, spare_bits * (len(deep) == len(views)))


def _holds_sensor_values(view: View) -> bool:
    """No header tells 12-bit data from 16, so the pixels must."""
    if view.kind in ("avif", "heic", "raw"):
        return False  # their decoders scale to the full range
    boxes = Box(0, 0, max(view.box), _FIRST_ROWS), None
    return all(view.source.read(box).pixels.max() < 2**_SENSOR_BITS for box in boxes)


def converted(raster: Raster, view: View, format: PixelFormat) -> Raster:
    """A raster that the view's source gave, in the format."""
    image = stored = vips.from_array(raster.pixels)
    if view.bits > 8 and format.spare_bits:
        image = image << format.spare_bits
    if view.profile and view.profile != format.profile:
        image = to_srgb(image, view.profile)
    if image.format == "ushort" and format.bits == 8:
        image = to_8_bits(image)
    elif image.format == "uchar" and format.bits == 16:
        image = (image.cast("ushort") << 8) | image
    if image.bands < format.channels:
        image = image.bandjoin([image, image])
    return raster if image is stored else replace(raster, pixels=vips.to_array(image))


def from_inks(image: vips.Image) -> vips.Image:
    """From CMYK to sRGB. Alpha is kept."""
    if image.get_typeof("icc-profile-data"):
        return image.icc_transform("srgb", embedded=True, depth=8 if image.format == "uchar" else 16)
    # With no press named, the inks are the plain complements of red, green and blue, as browsers take them.
    paper = image.invert()
    rgb = (paper[:3] * paper[3] / white(vips.DTYPES[image.format]) + 0.5).cast(image.format)
    return rgb.bandjoin(image[4:]) if image.bands > 4 else rgb


def to_srgb(image: vips.Image, profile: bytes) -> vips.Image:
    """From grey or RGB in the given profile. Grey stays grey, and alpha is kept."""
    channels, bits = 1 if image.bands < 3 else 3, 8 if image.format == "uchar" else 16
    tagged = image[:channels].copy(interpretation=INTERPRETATIONS[channels, bits])
    tagged.set_type(vips.BLOB, "icc-profile-data", profile)
    srgb = tagged.icc_transform("srgb", embedded=True, depth=bits)
    srgb = srgb[1] if channels == 1 else srgb
    return srgb.bandjoin(image[channels:]) if image.bands > channels else srgb


def to_8_bits(image: vips.Image) -> vips.Image:
    return image.cast("uchar", shift=True)  # the high byte: within a level of dividing by 257, and ten times as fast
