"""Applies gains to pixels without clipping clouds or turning a burnt-out sky grey."""

import cv2
import numpy as np

from stitcher.runtime.arrays import Floats, Pixels

# A touch-up multiplies a value's distance from this far below black, as a share of white. Measured in a highlight and
# applied to a shadow beside it, a plain difference would be haze; the other way round, a plain ratio would be a stain.
PEDESTAL = 0.25
_DEPTHS = {"B": cv2.CV_8U, "H": cv2.CV_16U, "f": cv2.CV_32F}  # OpenCV's, by numpy's type code


def white_of(dtype: np.dtype[np.generic]) -> float:
    return 1.0 if dtype.kind == "f" else np.iinfo(dtype.name).max


def scale(pixels: Pixels, gain: Floats) -> None:
    """Multiplies in place, by a float32 gain of the same shape."""
    cv2.multiply(pixels, gain, dst=pixels, dtype=_DEPTHS[pixels.dtype.char])


def touch_up(pixels: Pixels, gain: Floats, lift: Floats) -> None:
    """Multiplies and adds in place, with one rounding."""
    cv2.add(cv2.multiply(pixels, gain, dtype=cv2.CV_32F), lift, dst=pixels, dtype=_DEPTHS[pixels.dtype.char])


def expose(pixels: Pixels, gain: Floats, keeps_white: bool) -> None:
    """Like `scale`, but a value's distance from white may at most halve, or with `keeps_white` at most double.

    So highlights keep their order, white stays white, and everything darker is left to the gain alone.
    """
    headroom = ~pixels
    darkest = cv2.subtract(pixels, headroom) if keeps_white else None
    headroom >>= 1
    brightest = np.invert(headroom, out=headroom)
    scale(pixels, gain)
    cv2.min(pixels if darkest is None else cv2.max(pixels, darkest, dst=darkest), brightest, dst=pixels)


def rolls_off(pixels: Pixels, gain: Floats, keeps_white: bool) -> bool:
    """Whether `expose` could differ from `scale`, by the brightest pixel and the extremes of the gain."""
    if pixels.dtype == np.float32:  # floats do not clip
        return False
    peak = int(pixels.max()) / np.iinfo(pixels.dtype).max
    least, most = 1 - peak * float(gain.max()), 1 - peak * float(gain.min())
    return bool(least < (1 - peak) / 2 or (keeps_white and most > (1 - peak) * 2))
