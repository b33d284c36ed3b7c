"""Cubic resampling of the part of a photo that one tile shows."""

import cv2
import numpy as np

from stitcher.geometry.box import Box
from stitcher.runtime.arrays import Floats, Pixels

REACH = 3  # source pixels around a point that its value may depend on


def cut_out(pixels: Pixels, part: Box) -> Pixels:
    """Where the part reaches past the image, the image's edge is repeated."""
    inside = part & Box.of(pixels)
    if inside == part:
        return pixels[part.slices]
    margins = inside.top - part.top, part.bottom - inside.bottom, inside.left - part.left, part.right - inside.right
    return cv2.copyMakeBorder(pixels[inside.slices], *margins, cv2.BORDER_REPLICATE)


def resample(source: Pixels, source_from_out: Floats, out: Pixels, has_coarse_colour: bool) -> None:
    """Fills `out` through a homography (3, 3) or a map (rows, columns, 2). Points off the source cost next to nothing.

    Colour that was stored at half size, as in most JPEGs, has no detail that a linear kernel would lose. Then only the
    brightness takes the cubic one, which saves about a fifth of the time.
    """

    def warped(pixels: Pixels, kernel: int, into: Pixels | None = None) -> Pixels:
        if source_from_out.ndim == 2:
            return cv2.warpPerspective(pixels, source_from_out, out.shape[1::-1], into, kernel | cv2.WARP_INVERSE_MAP)
        return cv2.remap(pixels, source_from_out, None, kernel, into)

    if not (has_coarse_colour and source.ndim == 3 and source.dtype == np.uint8):
        warped(source, cv2.INTER_CUBIC, out)
        return
    colour = warped(cv2.cvtColor(source, cv2.COLOR_RGB2RGBA), cv2.INTER_LINEAR)  # four channels are quicker than three
    sharp = warped(cv2.cvtColor(source, cv2.COLOR_RGB2GRAY), cv2.INTER_CUBIC)
    soft = cv2.cvtColor(colour, cv2.COLOR_RGBA2GRAY)
    cv2.cvtColor(colour, cv2.COLOR_RGBA2RGB, out)
    cv2.add(out, cv2.cvtColor(cv2.subtract(sharp, soft), cv2.COLOR_GRAY2RGB), out)
    cv2.subtract(out, cv2.cvtColor(cv2.subtract(soft, sharp), cv2.COLOR_GRAY2RGB), out)
