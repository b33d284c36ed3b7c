"""Optical flow between two photos on the canvas."""

import cv2
import numpy as np

from stitcher.arrays import Floats, Mask, Pixels
from stitcher.geometry import grid
from stitcher.geometry.box import Box
from stitcher.tuning import T

_LEAST_SIDE = 48  # cells; a thin overlap is padded, or DIS's pyramid would have too few levels


def halfway_flow(a: Pixels, b: Pixels, shared: Mask) -> Floats:
    """The flow from grey a to grey b, told at the point halfway: a(x − flow/2) is b(x + flow/2)."""
    height, width = shared.shape
    pad = [(0, max(0, _LEAST_SIDE - side)) for side in shared.shape]
    finder = cv2.DISOpticalFlow.create(int(T("DIS", cv2.DISOPTICAL_FLOW_PRESET_FAST)))
    finder.setFinestScale(int(T("FINE", 0)))
    finder.setVariationalRefinementIterations(int(T("VAR", 5)))
    forward = finder.calc(np.pad(a, pad, "edge"), np.pad(b, pad, "edge"), None)[:height, :width]  # type: ignore[call-overload]
    here = _cells(shared)
    return grid.sample(forward, here - grid.sample(forward, here - forward / 2) / 2)


def met_halfway(a: Pixels, b: Pixels, flow: Floats) -> tuple[Pixels, Pixels]:
    here = _cells(flow)
    return grid.sample(a, here - flow / 2), grid.sample(b, here + flow / 2)


def _cells(like: Floats) -> Floats:
    return grid.cell_points(Box(0, 0, like.shape[1], like.shape[0])).astype(np.float32)
