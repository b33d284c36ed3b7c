"""Writes a picture as OpenEXR: half floats of linear light, with sRGB's primaries."""

import os
from contextlib import closing
from pathlib import Path

import Imath  # type: ignore[import-untyped]
import numpy as np
import OpenEXR  # type: ignore[import-untyped, import-not-found, unused-ignore]

from stitcher.image.response import light_from_srgb
from stitcher.io import colour, vips
from stitcher.model.view import Picture, PixelFormat
from stitcher.runtime.arrays import Floats, Pixels

_LARGEST_HALF = 65504
_PROBES = np.mgrid[0.45:0.6:3j, 0.45:0.6:3j, 0.45:0.6:3j].reshape(3, -1).T  # pale, so that sRGB holds them all


def write(path: Path, picture: Picture, software: str, light: Floats | None = None) -> None:
    """`light` is what each of the picture's values stands for, if not what its profile says."""
    format, alpha = picture.format, picture.has_gaps
    curve, srgb_from_own = _colour_space(format)
    table = (curve if light is None else light).astype(np.float32)
    names = ("RGB" if format.channels == 3 else "Y") + "A" * alpha
    header = OpenEXR.Header(picture.width, picture.height)
    header["channels"] = dict.fromkeys(names, Imath.Channel(Imath.PixelType(Imath.PixelType.HALF)))
    header["software"] = software.encode()
    # The library's newer interface takes only whole pictures.
    with closing(OpenEXR.OutputFile(os.fsencode(path), header)) as file, closing(picture.strips(alpha)) as strips:
        for strip in strips:
            values = table.take(strip[..., : format.channels])
            values = values if srgb_from_own is None else values @ srgb_from_own.T
            planes = [*np.moveaxis(np.minimum(values, _LARGEST_HALF), -1, 0), *[strip[..., -1] > 0] * alpha]
            halves = (plane.astype(np.float16).tobytes() for plane in planes)
            file.writePixels(dict(zip(names, halves, strict=True)), len(strip))
    with closing(OpenEXR.InputFile(os.fsencode(path))) as written:  # closing a file reports no error
        if not written.isComplete():
            raise OSError("it was cut short")


def software_of(path: Path) -> str:
    with closing(OpenEXR.InputFile(os.fsencode(path))) as file:
        return bytes(file.header().get("software") or b"").decode(errors="replace")


def _colour_space(format: PixelFormat) -> tuple[Floats, Floats | None]:
    """The light of each value, and the matrix to sRGB's primaries. Converting the pixels would clip vivid colours."""
    shares = np.linspace(0, 1, 2**format.bits)
    if (profile := format.profile) is None:
        return light_from_srgb(shares), None

    def measured(colours: Floats) -> Floats:
        pixels: Pixels = (colours[None] * 65535).round().astype(np.uint16)
        with vips.working():
            converted = vips.to_array(colour.to_srgb(vips.from_array(pixels), profile))
        return light_from_srgb(converted.reshape(colours.shape) / 65535)

    curve = measured(shares[:, None].repeat(format.channels, 1)).mean(1)
    if format.channels == 1:
        return curve, None
    return curve, np.linalg.lstsq(np.interp(_PROBES, shares, curve), measured(_PROBES))[0].T.astype(np.float32)
