"""Chooses the rectangle without gaps that loses the least."""

import cv2
import numpy as np

from stitcher.compose.overview import SKY_WORTH, Overview
from stitcher.geometry.box import Box
from stitcher.runtime.arrays import Floats, Integers, Mask

_FILL_PRICE = 0.3  # of a cell of made-up sky, in the unit of `Overview.worth`
_SKY_GAIN = 0.01  # of a cell of real sky that it lets in: more sky is no reason to make some up
_LEAST_GAIN = 1.03  # times as much of the subject, for any sky to be made up
_CIRCLE_WORTH = 2  # a full circle is opened only for a crop that is worth this many times as much
_PLANET_RIM = np.radians(15)  # beyond the horizon: what stands there gives a little planet its outline


def crop_box(overview: Overview, fills: bool, keeps_zenith: bool = False, keeps_holes: bool = False) -> Box:
    """The cells to keep. With `fills` they may hold pinholes, and gaps in the sky that let in more of the subject."""
    allowed = overview.solid | overview.pinholes if fills else overview.solid
    if keeps_holes or overview.is_tilted_sphere or overview.pole is not None:
        allowed = allowed | overview.holes
    if overview.pole is not None:
        return _around_pole(overview, overview.pole, allowed, fills)
    plain = _best_box(overview, allowed)
    if not (fills and overview.open_sky.any()):
        return plain
    box = _best_box(overview, allowed | overview.open_sky)
    is_circle = overview.is_closed and box.width == overview.canvas.width
    if keeps_zenith and is_circle and box.top == 0:
        return box
    subject = np.where(overview.worth == SKY_WORTH, _SKY_GAIN, overview.worth)
    net = subject - np.float32(_FILL_PRICE) * overview.open_sky
    top, bottom = _best_run(net[box.slices].sum(1))
    box = box._replace(top=box.top + top, bottom=box.top + bottom)
    if not is_circle:
        left, right = _best_run(net[box.slices].sum(0))
        box = box._replace(left=box.left + left, right=box.left + right)
    opens_circle = is_circle and plain.width < box.width
    return box if opens_circle or subject[box.slices].sum() > _LEAST_GAIN * subject[plain.slices].sum() else plain


def _around_pole(overview: Overview, pole: Floats, allowed: Mask, fills: bool) -> Box:
    """The largest square with the pole in its middle; or all, if that square would cut into the planet."""
    planet = overview.solid & (overview.sines(pole) > -np.sin(_PLANET_RIM))
    x, y = np.rint(overview.canvas.canvas_from_world(pole)).astype(int).tolist()
    with_sky = allowed | overview.open_sky if fills else allowed
    for usable, needed in ((allowed, overview.solid & ~overview.sky), (with_sky, planet)):
        rows, columns = np.nonzero(~usable)
        reach = int(np.maximum(np.abs(columns - x), np.abs(rows - y)).min(initial=max(usable.shape)))
        box = Box.from_rect(x, y, 1, 1).grown(reach - 1) & overview.canvas.box
        if np.count_nonzero(needed[box.slices]) == np.count_nonzero(needed):
            return box
    return overview.canvas.box


def _best_box(overview: Overview, allowed: Mask) -> Box:
    worth = overview.worth
    box = best_rectangle(allowed, worth)
    if overview.is_closed and (rows := np.asarray(allowed.all(1, keepdims=True))).any():
        circle = best_rectangle(rows, worth.sum(1, keepdims=True))._replace(right=overview.canvas.width)
        return circle if _CIRCLE_WORTH * worth[circle.slices].sum() >= worth[box.slices].sum() else box
    return box


def _best_run(values: Floats) -> tuple[int, int]:
    """The start and the end of the stretch with the greatest sum."""
    sums = np.concatenate([[0], values.cumsum(dtype=float)])
    end = int((sums[1:] - np.minimum.accumulate(sums[:-1])).argmax()) + 1
    return int(sums[:end].argmin()), end


def best_rectangle(allowed: Mask, worth: Floats) -> Box:
    """Tries each column of allowed cells, from its top down to each cell, widened as far as it stays allowed."""
    height, width = allowed.shape
    top = np.maximum.accumulate(np.arange(1, height + 1, dtype=np.int32)[:, None] * ~allowed, axis=0)
    left, right = _leftmost(allowed, top), width - _leftmost(allowed[:, ::-1], top[:, ::-1])[:, ::-1]
    can_grow = np.zeros_like(allowed)
    can_grow[:-1] = allowed[1:] & (left[1:] == left[:-1]) & (right[1:] == right[:-1])
    y, x = np.nonzero(allowed & ~can_grow)
    if not len(y):
        return Box(0, 0, 0, 0)
    left, top, right, bottom, sums = left[y, x], top[y, x], right[y, x], y + 1, cv2.integral(worth, sdepth=cv2.CV_64F)
    best = (sums[bottom, right] - sums[bottom, left] - sums[top, right] + sums[top, left]).argmax()
    return Box(*(int(side[best]) for side in (left, top, right, bottom)))


def _leftmost(allowed: Mask, top: Integers) -> Integers:
    """How far left each cell's column, from `top` down to it, can widen."""
    after_gap = np.arange(1, allowed.shape[1] + 1, dtype=np.int32)
    in_row = np.maximum.accumulate(after_gap * ~allowed, axis=1) * allowed
    lift = top * np.int32(allowed.shape[1] + 1)  # raises each run of a column above those before it
    leftmost: Integers = np.maximum.accumulate(in_row + lift, axis=0) - lift
    return leftmost
