"""Compares two photos where they overlap: how far apart they are, what changed, and so what a seam would cost."""

from dataclasses import dataclass

import cv2
import numpy as np

from stitcher.compose.warped_preview import WarpedPreview
from stitcher.image import grid
from stitcher.image.filters import MIDDLE, even_contrast, grey_of
from stitcher.runtime.arrays import Floats, Mask, Pixels

# Optical flow is checked before it is trusted.
_LEAST_SIDE = 48  # cells; a thin overlap is padded, or DIS's pyramid would have too few levels
_PATCH_STRIDE, _DESCENT_STEPS = 5, 10  # of DIS; denser patches or more steps leave the same difference
_WINDOW = (7, 7)  # cells over which the two photos are compared
_FAINT_DETAIL = 12  # in levels of even contrast: a quarter of typical detail, and about what noise reaches
_CHANCE, _PROOF = 0.5, 0.8  # correlations that earn no trust, and full trust
_LONGEST = 26  # cells, about 7% of a photo's diagonal; more is a false match, or would bend too much
_FILL_WINDOWS = (61, 15, 3)  # cells over which trusted flow is spread, to stand in for the rest
# What one cell of seam costs, in grey levels of difference.
_LENGTH_COST = 1.0
_CHANGE_COST = 30
_FLOW_COST = 0.3  # for each cell that must be closed: displacement bends lines
_SHEAR_COST = 20  # for each cell by which the flow changes from cell to cell: a smooth field cannot follow it
_OFF_CENTRE_COST = 3  # at a photo's edge, where it is least sharp
_BORDER_COST = 30  # at a photo's very edge, where nothing can be measured or blended
_BORDER_CELLS = 5
_COST_BLUR = (5, 5)  # cells; keeps the whole width of a blend off what is costly
# Detail is the range of grey levels across three cells.
_LEAST_DETAIL = 7  # below this there is only grain
_CLEAR_DETAIL = 10  # from this on, a displacement would be seen
_SLOPE_ALLOWANCE = 0.05  # per level of detail: the share by which a difference may be larger, and still be no change
_BROAD_WINDOW = (41, 41)  # cells
_MOST_BROAD = 20  # grey levels; more is a thing that moved, and must not leak into its surroundings
_SAMPLES, _ROUNDS = 2000, 8  # of the mixture's fit
_LEAST_NOISE = 1.0  # grey levels
_LEAST_CONTRAST = 4  # between the two components' deviations, or EM would split plain noise in half


@dataclass(frozen=True)
class Flow:
    """Given at the point halfway: a at x − shift/2 shows what b shows at x + shift/2."""

    shifts: Floats  # (m, n, 2) in cells; smooth, and falling to 0, where nothing could be measured
    trust: Floats  # from 0 to 1

    def aligned(self, a: Pixels, b: Pixels) -> tuple[Pixels, Pixels]:
        here = _cells(a)
        return grid.sample(a, here - self.shifts / 2), grid.sample(b, here + self.shifts / 2)


def _flow_between(grey_a: Pixels, grey_b: Pixels, shared: Mask) -> Flow:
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


@dataclass(frozen=True)
class Comparison:
    cost: Floats  # of a seam through each cell
    changed: Floats  # the chance that a cell shows different things
    plain: Mask  # neither photo has detail in the cell
    flow: Flow | None


def compare(a: WarpedPreview, b: WarpedPreview, with_flow: bool) -> Comparison:
    shared = a.covered & b.covered
    if not shared.any():
        return Comparison(np.ones(shared.shape, np.float32), np.ones(shared.shape, np.float32), shared, None)
    flow = _flow_between(grey_of(a.colour), grey_of(b.colour), shared) if with_flow else None
    in_a, in_b = (a.colour, b.colour) if flow is None else flow.aligned(a.colour, b.colour)
    channels = np.atleast_3d(in_a).shape[2]
    squares = _squared_difference(in_a, in_b, shared)
    slope_a, slope_b = _range(grey_of(in_a)), _range(grey_of(in_b))
    slope = cv2.min(slope_a, slope_b)  # along an edge that both show, the least misalignment makes a large difference
    changed: Floats = np.zeros(shared.shape, np.float32)
    changed[shared] = chance_of_change((squares / (1 + slope * np.float32(_SLOPE_ALLOWANCE)) ** 2)[shared], channels)
    changed = cv2.blur(changed, (3, 3))
    cost: Floats = np.sqrt(squares / channels) + _CHANGE_COST * changed
    if flow is not None:
        texture = np.minimum(slope / np.float32(_CLEAR_DETAIL), 1)
        shear = _range(flow.shifts)
        cost += texture * (_FLOW_COST * length(flow.shifts) + _SHEAR_COST / 2 * length(shear))
    cv2.blur(cv2.dilate(cost * shared, np.ones((3, 3), np.uint8)), _COST_BLUR, dst=cost)
    cost += _LENGTH_COST + _OFF_CENTRE_COST * (1 - np.minimum(a.centrality(), b.centrality())) ** 2
    room: Floats = cv2.distanceTransform(shared.view(np.uint8), cv2.DIST_L2, 3)
    if flow is not None:
        room -= length(flow.shifts) / 2
    cost += _BORDER_COST * np.clip(1 - room / _BORDER_CELLS, 0, 1)
    return Comparison(cost, changed, cv2.max(slope_a, slope_b) < _LEAST_DETAIL, flow)


def _range(values: Floats) -> Floats:
    """The greatest less the least, around each cell."""
    return cv2.morphologyEx(values, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def _squared_difference(a: Pixels, b: Pixels, shared: Mask) -> Floats:
    """Summed over the channels, less the broad difference that the touch-up will close anyway."""
    difference = cv2.subtract(a, b, mask=shared.view(np.uint8), dst=np.zeros(a.shape, np.float32), dtype=cv2.CV_32F)
    broad = np.atleast_3d(cv2.blur(difference.clip(-_MOST_BROAD, _MOST_BROAD), _BROAD_WINDOW))
    local = np.atleast_3d(difference) - broad / (cv2.blur(shared.astype(np.float32), _BROAD_WINDOW)[..., None] + 1e-3)
    squares: Floats = (local * local) @ np.ones(local.shape[2], np.float32)
    return squares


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
