"""Applies gains to pixels without clipping clouds or turning a burnt-out sky grey."""

import cv2
import numpy as np

from stitcher.arrays import Floats, Pixels

# A pixel's distance from white may grow or shrink by at most this factor, whatever the gain. So white stays white,
# highlights keep their order, and everything darker is left to the gain alone.
_HEADROOM_CHANGE = 2.5


def expose(pixels: Pixels, gain: Floats) -> None:
    """Like `scale`, but highlights roll off."""
    white = int(np.iinfo(pixels.dtype).max)
    darkest, brightest = (
        cv2.addWeighted(pixels, slope, pixels, 0, white * (1 - slope))
        for slope in (_HEADROOM_CHANGE, 1 / _HEADROOM_CHANGE)
    )
    scale(pixels, gain)
    cv2.min(cv2.max(pixels, darkest, dst=darkest), brightest, dst=pixels)


def scale(pixels: Pixels, gain: Floats) -> None:
    """Multiplies in place, by a float32 gain of the same shape."""
    cv2.multiply(pixels, gain, dst=pixels, dtype=cv2.CV_8U if pixels.dtype == np.uint8 else cv2.CV_16U)


def rolls_off(pixels: Pixels, gain: Floats) -> bool:
    """Whether `expose` could differ from `scale`, by the brightest pixel and the extremes of the gain."""
    peak = int(pixels.max()) / np.iinfo(pixels.dtype).max
    least, most = 1 - peak * float(gain.max()), 1 - peak * float(gain.min())
    return bool(least < (1 - peak) / _HEADROOM_CHANGE or most > (1 - peak) * _HEADROOM_CHANGE)
