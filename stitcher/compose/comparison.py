"""Compares two photos where they overlap: what differs, what changed, and so what a seam would cost."""

from dataclasses import dataclass

import cv2
import numpy as np

from stitcher.compose.warped_preview import WarpedPreview
from stitcher.image.filters import grey_of
from stitcher.runtime.arrays import Floats, Mask, Pixels

# What one cell of seam costs, in grey levels of difference.
_LENGTH_COST = 1.0
_CHANGE_COST = 30
_OFF_CENTRE_COST = 3  # at a photo's edge, where it is least sharp
_BORDER_COST = 30  # at a photo's very edge, where nothing can be measured or blended
_BORDER_CELLS = 5
_COST_BLUR = (5, 5)  # cells; keeps the whole width of a blend off what is costly
# Detail is the range of grey levels across three cells.
_LEAST_DETAIL = 7  # below this there is only grain
_SLOPE_ALLOWANCE = 0.05  # per level of detail: the share by which a difference may be larger, and still be no change
_BROAD_WINDOW = (41, 41)  # cells
_MOST_BROAD = 20  # grey levels; more is a thing that moved, and must not leak into its surroundings
_SAMPLES, _ROUNDS = 2000, 8  # of the mixture's fit
_LEAST_NOISE = 1.0  # grey levels
_LEAST_CONTRAST = 4  # between the two components' deviations, or EM would split plain noise in half


@dataclass(frozen=True)
class Comparison:
    cost: Floats  # of a seam through each cell
    changed: Floats  # the chance that a cell shows different things
    plain: Mask  # neither photo has detail in the cell


def compare(a: WarpedPreview, b: WarpedPreview) -> Comparison:
    shared = a.covered & b.covered
    if not shared.any():
        return Comparison(np.ones(shared.shape, np.float32), np.ones(shared.shape, np.float32), shared)
    channels = np.atleast_3d(a.colour).shape[2]
    squares = _squared_difference(a.colour, b.colour, shared)
    slope_a, slope_b = local_range(grey_of(a.colour)), local_range(grey_of(b.colour))
    slope = cv2.min(slope_a, slope_b)  # along an edge that both show, the least misalignment makes a large difference
    changed: Floats = np.zeros(shared.shape, np.float32)
    changed[shared] = chance_of_change((squares / (1 + slope * np.float32(_SLOPE_ALLOWANCE)) ** 2)[shared], channels)
    changed = cv2.blur(changed, (3, 3))
    cost = _widened(np.sqrt(squares / channels) + _CHANGE_COST * changed, shared) + placing_cost(a, b)
    return Comparison(cost, changed, cv2.max(slope_a, slope_b) < _LEAST_DETAIL)


def difference_cost(grey_a: Pixels, grey_b: Pixels, shared: Mask, surcharge: Floats | float) -> Floats:
    """A quicker cost of what differs. With no mixture fitted to the pair, those of two pairs can be compared."""
    return _widened(np.sqrt(_squared_difference(grey_a, grey_b, shared)) + surcharge, shared)


def placing_cost(a: WarpedPreview, b: WarpedPreview, margin: Floats | float = 0) -> Floats:
    """What a seam costs whatever the photos show. `margin` is the cells that it needs to either side."""
    room = cv2.distanceTransform((a.covered & b.covered).view(np.uint8), cv2.DIST_L2, 3) - margin
    cost: Floats = _LENGTH_COST + _OFF_CENTRE_COST * (1 - np.minimum(a.centrality(), b.centrality())) ** 2
    cost += _BORDER_COST * np.clip(1 - room / _BORDER_CELLS, 0, 1)
    return cost


def _widened(cost: Floats, shared: Mask) -> Floats:
    return cv2.blur(cv2.dilate(cost * shared, np.ones((3, 3), np.uint8)), _COST_BLUR)


def local_range(values: Floats) -> Floats:
    """The greatest less the least, around each cell."""
    return cv2.morphologyEx(values, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def _squared_difference(a: Pixels, b: Pixels, shared: Mask) -> Floats:
    """Summed over the channels, less the broad difference that the touch-up will close anyway."""
    difference = cv2.subtract(a, b, mask=shared.view(np.uint8), dst=np.zeros(a.shape, np.float32), dtype=cv2.CV_32F)
    broad = np.atleast_3d(cv2.blur(difference.clip(-_MOST_BROAD, _MOST_BROAD), _BROAD_WINDOW))
    local = np.atleast_3d(difference) - broad / (cv2.blur(shared.astype(np.float32), _BROAD_WINDOW)[..., None] + 1e-3)
    return cv2.transform(local * local, np.ones((1, local.shape[2]), np.float32))


def chance_of_change(squares: Floats, channels: int) -> Floats:
    """The posterior of the wider of two zero-mean Gaussians, fitted by EM to squared colour differences (n,)."""
    seen = squares[:: max(1, len(squares) // _SAMPLES)]
    quiet = max(float(np.median(seen)) / channels, _LEAST_NOISE**2)
    loud, share = quiet * _LEAST_CONTRAST**2, 0.1

    def posterior(values: Floats) -> Floats:
        odds = float(np.log(share / (1 - share)) + channels / 2 * np.log(quiet / loud))
        chance: Floats = 0.5 + 0.5 * np.tanh((values * ((1 / quiet - 1 / loud) / 2) + odds) / 2)
        return chance

    for _ in range(_ROUNDS):
        changed = posterior(seen)
        count, total = float(changed.sum()), float(changed @ seen)
        share = min(max(count / len(seen), 1e-3), 0.9)
        quiet = max((float(seen.sum()) - total) / (channels * (len(seen) - count) + 1e-6), _LEAST_NOISE**2)
        loud = max(total / (channels * count + 1e-6), quiet * _LEAST_CONTRAST**2)
    return posterior(squares)
