"""Brings pixels of any depth, colour space and profile into the one format of a job."""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from stitcher.geometry.box import Box
from stitcher.image.raster import Raster
from stitcher.io import vips
from stitcher.model.view import PixelFormat, View
from stitcher.runtime import lazy
from stitcher.runtime.arrays import Floats, Pixels

imagecodecs = lazy.module("imagecodecs")

INTERPRETATIONS = {(1, 8): "b-w", (1, 16): "grey16", (3, 8): "srgb", (3, 16): "rgb16"}  # by channels and bits
_SENSOR_BITS = 12  # what scientific cameras most often put, unscaled, into 16-bit files
_FIRST_ROWS = 16  # enough to show that nearly any true 16-bit photo is one
_PAPER_WHITE = 203  # nits: where HDR puts the white of an ordinary picture (ITU-R BT.2408)


def _nits_from_pq(value: Floats) -> Floats:
    power = value ** (1 / 78.84375)
    return np.asarray(10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610))


def _nits_from_hlg(value: Floats) -> Floats:
    scene = np.where(value <= 0.5, value**2 / 3, (np.exp((value - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return 1000 * scene**1.2


def _tone_mapped(nits: Floats) -> Floats:
    """Linear up to half of paper white. Highlights then approach white, and never clip."""
    light = nits / _PAPER_WHITE
    return np.where(light < 0.5, light, 1 - 0.25 / np.maximum(light, 0.5))


# By their codes in ITU-T H.273, the transfer curves that viewers do not take for sRGB's.
TO_LINEAR: dict[int | None, Callable[[Floats], Floats]] = {
    5: lambda value: value**2.8,
    8: lambda value: value,
    16: lambda value: _tone_mapped(_nits_from_pq(value)),
    17: lambda value: value**2.6,
    18: lambda value: _tone_mapped(_nits_from_hlg(value)),
}


def with_srgb_curve(image: vips.Image, transfer: int | None, is_limited: bool) -> vips.Image:
    """From another curve, in 16 bits; and from video's limited range to the full one."""
    if transfer not in TO_LINEAR and not is_limited:
        return image
    dtype = vips.DTYPES[image.format]
    values = np.arange(white(dtype) + 1) / white(dtype)
    if is_limited:
        values = np.clip((values * white(dtype) * 256 / len(values) - 16) / 219, 0, 1)
    if transfer in TO_LINEAR:
        light, dtype = TO_LINEAR[transfer](values), np.uint16
        values = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return image.maplut(vips.from_array((values[None] * white(dtype) + 0.5).astype(dtype)))


def srgb_profile() -> bytes:
    return bytes(vips.Image.profile_load("srgb"))


def adobe_rgb_profile() -> bytes:
    return _profile("adobergb")


def nclx_profile(nclx: Mapping[str, Any]) -> bytes | None:
    """For the primaries that a HEIC or AVIF states, with sRGB's curve. None if they are sRGB's, or unknown."""
    if nclx.get("color_primaries", 1) in (1, 2) or not nclx["color_primary_white_y"]:
        return None
    *primaries, white_x, white_y = (
        nclx[f"color_primary_{name}_{axis}"] for name in ("red", "green", "blue", "white") for axis in "xy"
    )
    values = np.linspace(0, 1, 1024)
    curve = np.where(values < 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    return _profile(
        "rgb",
        whitepoint=(white_x, white_y),
        primaries=primaries,
        transferfunction=(curve * 65535).round().astype(np.uint16),
    )


def _profile(name: str, **options: Any) -> bytes:
    """With a fixed date, so that equal colour spaces give equal bytes."""
    profile: bytes = imagecodecs.cms_profile(name, **options)
    return profile[:24] + struct.pack(">6H", 2000, 1, 1, 0, 0, 0) + profile[36:]


def white(dtype: DTypeLike) -> int:
    return 1 if np.dtype(dtype).kind == "f" else int(np.iinfo(np.dtype(dtype).name).max)


def common_format(views: Sequence[View]) -> PixelFormat:
    """The format that holds all the views: colour if any is, 16 bits if any is, sRGB if their profiles differ."""
    channels = max(view.channels for view in views)
    deep = [view for view in views if view.dtype != "uint8"]
    profiles = {view.profile for view in views if view.channels == channels}
    is_mixed = len(profiles) > 1 or any(view.channels < channels for view in views)
    profile = (srgb_profile() if channels == 3 and any(profiles) else None) if is_mixed else profiles.pop()
    plain = [view for view in deep if view.dtype == "uint16" and view.bits == 16]
    spare_bits = 16 - _SENSOR_BITS if plain and all(map(_holds_sensor_values, plain)) else 0
    format = PixelFormat(channels, 16 if deep else 8, profile, spare_bits, window=_window(deep))
    least_gain = min(_gain(view, format) if view.dtype not in ("uint8", "float32") else 1 for view in views)
    return replace(format, dropped_bits=max(0, round(math.log2(least_gain))))


def _window(views: Sequence[View]) -> tuple[float, float]:
    """One offset and gain that bring all signed, 32-bit and float samples into 16 bits; integers by a power of two."""
    odd = [view for view in views if view.dtype != "uint16"]
    low, high = 0.0, 1.0
    for view in odd:
        pixels = view.source.read().pixels
        low, high = min(low, float(pixels.min())), max(high, float(pixels.max()))
    if any(view.dtype == "float32" for view in odd):
        return low, 65535 / (high - low)
    return low, 2 ** (16 - max(8, int(high - low).bit_length())) if odd else 1


def _gain(view: View, format: PixelFormat) -> float:
    """By which the view's samples come to fill their type, or 16 bits if that is not 8 or 16 bits unsigned."""
    if view.dtype == "uint8":
        return 255 / ((1 << view.bits) - 1)
    return 1 << (16 - view.bits or format.spare_bits) if view.dtype == "uint16" else format.window[1]


def _holds_sensor_values(view: View) -> bool:
    """No header tells 12-bit data from 16, so the pixels must."""
    if view.kind in ("avif", "heic", "raw"):
        return False  # their decoders scale to the full range
    boxes = Box(0, 0, max(view.box), _FIRST_ROWS), None
    return all(view.source.read(box).pixels.max() < 2**_SENSOR_BITS for box in boxes)


def converted(raster: Raster, view: View, format: PixelFormat) -> Raster:
    """A raster that the view's source gave, in the format."""
    image = stored = vips.from_array(raster.pixels)
    gain = _gain(view, format)
    if view.dtype not in ("uint8", "uint16"):
        image = ((image - format.window[0]) * gain + 0.5).cast("ushort")
    elif gain != 1:
        image = (image * gain + 0.5).cast("uchar") if view.dtype == "uint8" else image << round(math.log2(gain))
    if view.profile and view.profile != format.profile:
        image = to_srgb(image, view.profile)
    if image.format == "ushort" and format.bits == 8:
        image = to_8_bits(image)
    elif image.format == "uchar" and format.bits == 16:
        image = (image.cast("ushort") << 8) | image
    if image.bands < format.channels:
        image = image.bandjoin([image, image])
    return raster if image is stored else replace(raster, pixels=vips.to_array(image))


def from_lab(samples: Pixels) -> Pixels:
    """From TIFF's CIELAB, whose a and b are signed, to 16-bit sRGB."""
    lab = samples.view(f"i{samples.itemsize}") * np.float32(256 / 256**samples.itemsize)
    lab[..., 0] = samples[..., 0].view(f"u{samples.itemsize}") * (100 / (256**samples.itemsize - 1))
    return vips.to_array(vips.from_array(lab).copy(interpretation="lab").colourspace("rgb16"))


def from_inks(image: vips.Image, profile: bytes | None) -> vips.Image:
    """From CMYK to sRGB."""
    if profile:
        image = image.copy(interpretation="cmyk")
        image.set_type(vips.BLOB, "icc-profile-data", profile)
        return image.icc_transform("srgb", embedded=True, depth=8 if image.format == "uchar" else 16)
    # With no press named, the inks are the plain complements of red, green and blue, as browsers take them.
    paper = image.invert()
    return (paper[:3] * paper[3] / white(vips.DTYPES[image.format]) + 0.5).cast(image.format)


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
