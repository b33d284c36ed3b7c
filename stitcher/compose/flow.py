"""Optical flow between two photos on the small canvas. It is checked before it is trusted."""

from dataclasses import dataclass

import cv2
import numpy as np

from stitcher.image import grid
from stitcher.image.filters import MIDDLE, even_contrast
from stitcher.runtime.arrays import Floats, Mask, Pixels

_LEAST_SIDE = 48  # cells; a thin overlap is padded, or DIS's pyramid would have too few levels
_PATCH_STRIDE, _DESCENT_STEPS = 5, 10  # of DIS; denser patches or more steps leave the same difference
_WINDOW = (7, 7)  # cells over which the two photos are compared
_FAINT_DETAIL = 12  # in levels of even contrast: a quarter of typical detail, and about what noise reaches
_CHANCE, _PROOF = 0.5, 0.8  # correlations that earn no trust, and full trust
_LONGEST = 26  # cells, about 7% of a photo's diagonal; more is a false match, or would bend too much
_FILL_WINDOWS = (61, 15, 3)  # cells over which trusted flow is spread, to stand in for the rest


@dataclass(frozen=True)
class Flow:
    """Given at the point halfway: a at x − shift/2 shows what b shows at x + shift/2."""

    shifts: Floats  # (m, n, 2) in cells; smooth, and falling to 0, where nothing could be measured
    trust: Floats  # from 0 to 1

    def aligned(self, a: Pixels, b: Pixels) -> tuple[Pixels, Pixels]:
        here = _cells(a)
        return grid.sample(a, here - self.shifts / 2), grid.sample(b, here + self.shifts / 2)


def flow_between(grey_a: Pixels, grey_b: Pixels, shared: Mask) -> Flow:
    height, width = shared.shape
    inner = grid.erode(shared, 1)
    a, b = (np.where(inner, even_contrast(grey), np.uint8(MIDDLE)) for grey in (grey_a, grey_b))
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    finder.setFinestScale(0)
    finder.setVariationalRefinementIterations(0)  # `_filled` smooths the flow anyway
    finder.setPatchStride(_PATCH_STRIDE)
    finder.setGradientDescentIterations(_DESCENT_STEPS)
    padded = [
        np.pad(image, [(0, max(0, _LEAST_SIDE - side)) for side in shared.shape], constant_values=MIDDLE)
        for image in (a, b)
    ]
    forward = finder.calc(padded[0], padded[1], None)[:height, :width]  # type: ignore[call-overload]
    here = _cells(shared)
    shifts = grid.sample(forward, here - grid.sample(forward, here - forward / 2) / 2)
    trust = _agreement(grid.sample(a, here - shifts / 2), grid.sample(b, here + shifts / 2))
    trust *= inner & (length(shifts) < _LONGEST)
    return Flow(_filled(shifts, trust), trust)


def length(vectors: Floats) -> Floats:
    return cv2.magnitude(vectors[..., 0], vectors[..., 1])


def _agreement(a: Pixels, b: Pixels) -> Floats:
    """From the local correlation, which is low both where the flow is wrong and where there is nothing to see."""
    first, second = a.astype(np.float32) - MIDDLE, b.astype(np.float32) - MIDDLE
    energy = cv2.blur(first * first + second * second, _WINDOW) / 2 + _FAINT_DETAIL**2
    correlation = cv2.blur(first * second, _WINDOW) / energy
    return np.clip((correlation - _CHANCE) / (_PROOF - _CHANCE), 0, 1)


def _filled(shifts: Floats, trust: Floats) -> Floats:
    weights = cv2.merge([trust, trust])
    weighted, filled = shifts * weights, np.zeros_like(shifts)
    for side in _FILL_WINDOWS:
        prior = 0.5 / side  # the wider estimate's weight, beside a window full of trusted flow
        filled = (cv2.blur(weighted, (side, side)) + prior * filled) / (cv2.blur(weights, (side, side)) + prior)
    return filled


def _cells(like: Floats) -> Floats:
    return cv2.merge(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in like.shape[1::-1])))
