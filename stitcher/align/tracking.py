"""Sub-pixel points, spread evenly over an overlap: warp one photo onto the other, and track patches."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from stitcher.arrays import Floats, Pixels
from stitcher.contrast import MIDDLE, even_contrast
from stitcher.geometry import grid
from stitcher.geometry.box import Box
from stitcher.records.alignment import Matches
from stitcher.records.photo import Raster

Guess = Callable[[Floats], Floats]  # takes points (..., 2) of photo a to about where they are in photo b

_CELL = 16  # preview pixels between the points at which the guess is evaluated
_WINDOW = 15  # side of a patch, in preview pixels
_LEVELS = 3  # of the pyramid above the preview; together they reach some 40 preview pixels
_PATCHES = 200
_MOST_MISMATCH = 0.6  # of a patch's own contrast. Patches that correlate by r differ by √(2 − 2r): r = 0.82
_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.01)


@dataclass(frozen=True)
class Tracks:
    found: Matches
    tried: int  # patches with enough texture


def track(a: Raster, b: Raster, guess: Guess) -> Tracks:
    box, in_b = guessed_map(a, b, guess, Box(0, 0, *a.pixels.shape[::-1]))
    if min(box.width, box.height) < 2 * _WINDOW:
        return Tracks(Matches(), 0)
    shared = grid.within(in_b, *b.pixels.shape[::-1])
    if a.opaque is not None:
        shared &= a.opaque[box.slices]
    if b.opaque is not None:
        shared &= grid.sample(b.opaque.view(np.uint8), in_b) > 0
    inner = grid.shrunk(shared, _WINDOW // 2 + 2, edge=False)
    fixed = even_contrast(a.pixels[box.slices])
    moving = even_contrast(cv2.remap(b.pixels, in_b, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE))
    starts = _corners(fixed, inner)
    if not len(starts):
        return Tracks(Matches(), 0)
    ends, good = _follow(fixed, moving, starts)
    good &= grid.sample(inner.view(np.uint8), ends) > 0
    # One channel at a time: with two, OpenCV rounds to 1/32 px.
    ends_in_b = np.column_stack([grid.sample(channel, ends) for channel in cv2.split(in_b)])
    found = Matches(a.to_photo(starts + box[:2]), b.to_photo(ends_in_b))
    return Tracks(found[good], len(starts))


def guessed_map(a: Raster, b: Raster, guess: Guess, region: Box) -> tuple[Box, Floats]:
    """The part of a region of a's pixels that falls on b, and where in b's pixels each of them falls."""
    cells = grid.cells_around(region, _CELL)
    coarse = b.from_photo(guess(a.to_photo(grid.cell_points(cells, _CELL)))).astype(np.float32)
    seen = grid.bounds(grid.within(coarse, *b.pixels.shape[::-1]))
    box = seen.moved(cells.left, cells.top).grown(1).enlarged(_CELL) & region
    if not (seen.area and box.area):
        return Box(0, 0, 0, 0), np.zeros((0, 0, 2), np.float32)
    return box, grid.enlarge(coarse, cells, _CELL, box)


def _follow(fixed: Pixels, moving: Pixels, starts: Floats) -> tuple[Floats, Floats]:
    """Where Lucas–Kanade finds each patch again, and whether it looks the same there."""
    ends, converged, mismatch = cv2.calcOpticalFlowPyrLK(
        fixed, moving, starts, starts.copy(), winSize=(_WINDOW, _WINDOW), maxLevel=_LEVELS, criteria=_STOP
    )
    contrast = grid.sample(cv2.blur(cv2.absdiff(fixed, (MIDDLE,)), (_WINDOW, _WINDOW)), starts)  # type: ignore[call-overload]
    return ends, (converged.ravel() > 0) & (mismatch.ravel() < _MOST_MISMATCH * contrast)


def _corners(image: Pixels, allowed: Floats) -> Floats:
    """About `_PATCHES` well-textured points (n, 2), evenly apart."""
    half = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    mask = cv2.resize(allowed.view(np.uint8), half.shape[::-1], interpolation=cv2.INTER_NEAREST)
    spacing = max(_WINDOW / 4, 0.7 * np.sqrt(np.count_nonzero(mask) / _PATCHES))
    corners = cv2.goodFeaturesToTrack(half, _PATCHES, 0.05, spacing, mask=mask, blockSize=_WINDOW // 2)
    return np.zeros((0, 2), np.float32) if corners is None else corners.reshape(-1, 2) * 2
