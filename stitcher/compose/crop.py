"""The largest rectangle that photos cover wholly. Coverage is known from geometry, so true black is no hole."""

import numpy as np

from stitcher.geometry.box import Box
from stitcher.runtime.arrays import Integers, Mask

_LEAST_KEPT = 0.7  # share of the picture that a crop must keep, to be made unasked


def crop_box(solid: Mask, is_closed: bool, wanted: bool | None) -> Box | None:
    """The cells to keep, or None for all. A ring stays closed, if it can."""
    if wanted is False or not solid.any():
        return None
    box = largest_rectangle(solid, full_width=is_closed and bool(solid.all(1).any()))
    return box if wanted or box.area >= _LEAST_KEPT * np.count_nonzero(solid) else None


def largest_rectangle(solid: Mask, full_width: bool = False) -> Box:
    """Each cell is the foot of a column that rises as far as it can, and then widens as far as it can."""
    if full_width:
        solid = np.broadcast_to(solid.all(1, keepdims=True), solid.shape)
    height, width = solid.shape
    rows = np.arange(height, dtype=np.int32)[:, None]
    top = np.maximum.accumulate(np.where(solid, np.int32(0), rows + 1), axis=0)
    left, right = _leftmost(solid, top), width - _leftmost(solid[:, ::-1], top[:, ::-1])[:, ::-1]
    y, x = np.unravel_index(((rows + 1 - top) * (right - left)).argmax(), solid.shape)
    return Box(int(left[y, x]), int(top[y, x]), int(right[y, x]), int(y) + 1)


def _leftmost(solid: Mask, top: Integers) -> Integers:
    """How far left each cell's column, from `top` down to it, can widen."""
    after_gap = np.arange(1, solid.shape[1] + 1, dtype=np.int32)
    in_row = np.maximum.accumulate(after_gap * ~solid, axis=1) * solid
    lift = top * np.int32(solid.shape[1] + 1)  # raises each run of a column above those before it
    leftmost: Integers = np.maximum.accumulate(in_row + lift, axis=0) - lift
    return leftmost
