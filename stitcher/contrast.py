"""Evens out contrast, so that photos can be compared whatever their exposure."""

import cv2
import numpy as np

from stitcher.arrays import Floats, Pixels

MIDDLE = 128  # the level that stands for no detail
_WINDOW = (15, 15)  # pixels
_NOISE = 1.5  # grey levels; fainter detail is not amplified to full contrast
_STRENGTH = 36  # grey levels of typical detail afterwards: as much as leaves few pixels clipped


def even_contrast(grey: Pixels) -> Pixels:
    """The image's detail, at one strength everywhere."""
    detail: Floats = cv2.subtract(grey, cv2.boxFilter(grey, cv2.CV_32F, _WINDOW), dtype=cv2.CV_32F)
    strength: Floats = cv2.blur(np.abs(detail), _WINDOW)
    strength += _NOISE
    detail /= strength
    return cv2.addWeighted(detail, _STRENGTH, detail, 0, MIDDLE, dtype=cv2.CV_8U)
