"""Sub-pixel points, spread evenly over an overlap: warp one photo onto the other, and track patches."""

from dataclasses import dataclass

import cv2
import numpy as np

from stitcher.geometry.box import NOWHERE, Box
from stitcher.geometry.homography import area_change, transform
from stitcher.image import grid
from stitcher.image.filters import MIDDLE, even_contrast, reduced
from stitcher.image.raster import Raster, as_complex
from stitcher.model.alignment import Guess, Matches
from stitcher.runtime.arrays import Floats, Mask, Pixels

# Lengths are in preview pixels.
_CELL = 16  # between the points at which the guess is evaluated
_WINDOW = 15  # side of a patch
_MARGIN = 3  # around a patch that is polished: as far as it may still move
_LEVELS = 3  # of the pyramid above the preview; together they reach some 40 pixels
_WIDE_SIDE, _WIDE_AREA = 12 * _WINDOW, 150_000  # from here on, the patches are a small part of an overlap
_PATCHES = 200
_LEAST_TEXTURE = 0.05  # of the best patch's
_SPACING = 0.6  # of the distance between patches that would fill the overlap evenly
_MOST_MISMATCH = 0.6  # of a patch's own contrast. Patches that correlate by r differ by √(2 − 2r): r = 0.82
_CLEAR_SHARE = 0.4  # of the patches; where fewer are found, noise, blur or parallax may hide the rest
_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.01)


@dataclass(frozen=True)
class Tracks:
    found: Matches
    tried: Floats  # (n, 2), in photo a: the patches with enough texture

    @property
    def share(self) -> float:
        return len(self.found) / max(len(self.tried), 1)


_NONE = Tracks(Matches(), np.zeros((0, 2)))


def track(a: Raster, b: Raster, guess: Guess) -> Tracks:
    """At the finest scale at which the photos agree.

    A wide overlap is searched at half size, and only the patches themselves are compared at full size.
    """
    box = _coarse_map(a, b, guess, a.box)[0]
    first = int(min(box.width, box.height) >= _WIDE_SIDE and box.area >= _WIDE_AREA)
    best, best_level = _NONE, 0
    for level in range(first, _LEVELS):
        tracks = _searched(reduced(a, 1 << level), reduced(b, 1 << level), guess, _LEVELS - level)
        # Chance finds more in a coarser picture, so that must be clearly better.
        if level == first or (tracks.share > 2 * best.share and len(tracks.found) > len(best.found)):
            best, best_level = tracks, level
        if best.share > _CLEAR_SHARE:
            break
    if best_level == first == 1 and len(best.found):
        polished = _polished(a, b, guess, best)
        return polished if polished.share > _CLEAR_SHARE * best.share else best
    return best


def homography_guess(b_from_a: Floats) -> Guess:
    def guess(points: Floats) -> Floats:
        return np.where(area_change(b_from_a, points)[..., None] > 0, transform(b_from_a, points), -1e6)

    return guess


def guessed_map(a: Raster, b: Raster, guess: Guess, region: Box) -> tuple[Box, Floats]:
    """The part of a region of a's pixels that falls on b, and where in b's pixels each of them falls."""
    box, cells, coarse = _coarse_map(a, b, guess, region)
    return box, grid.enlarge(coarse, cells, _CELL, box) if box.area else np.zeros((0, 0, 2), np.float32)


def shared_points(a: Raster, b: Raster, guess: Guess) -> Floats:
    """Some points (16, 2) of photo a, spread over the box around what b shows too."""
    box, in_b = guessed_map(a, b, guess, a.box)
    seen = grid.bounds(grid.within(in_b, b.box)).moved(box.left, box.top) if box.area else box
    return a.to_photo(np.mgrid[seen.left : seen.right - 1 : 4j, seen.top : seen.bottom - 1 : 4j].reshape(2, -1).T)


def _coarse_map(a: Raster, b: Raster, guess: Guess, region: Box) -> tuple[Box, Box, Floats]:
    cells = grid.cells_around(region, _CELL)
    coarse = b.from_photo(guess(a.to_photo(grid.cell_points(cells, _CELL)))).astype(np.float32)
    seen = grid.bounds(grid.within(coarse, b.box))
    box = seen.moved(cells.left, cells.top).grown(1).enlarged(_CELL) & region
    return box if seen.area and box.area else NOWHERE, cells, coarse


def _searched(a: Raster, b: Raster, guess: Guess, levels: int) -> Tracks:
    box, in_b = guessed_map(a, b, guess, a.box)
    if min(box.width, box.height) < 2 * _WINDOW:
        return _NONE
    shared = grid.within(in_b, b.box)
    if a.opaque is not None:
        shared &= a.opaque[box.slices]
    if b.opaque is not None:
        shared &= grid.sample(b.opaque.view(np.uint8), in_b) > 0
    inner = grid.erode(shared, _WINDOW // 2 + 2, edge=False)
    fixed, moving = even_contrast(a.pixels[box.slices]), even_contrast(_seen(b, in_b))
    starts = _corners(fixed, inner)
    if not len(starts):
        return _NONE
    ends, good = _follow(fixed, moving, starts, levels)
    good &= grid.sample(inner.view(np.uint8), ends) > 0
    in_a = a.to_photo(starts + box[:2])
    return Tracks(Matches(in_a, b.to_photo(_looked_up(in_b, ends)))[good], in_a)


def _polished(a: Raster, b: Raster, guess: Guess, rough: Tracks) -> Tracks:
    """Each patch is cut out with a margin, and all are tracked in one strip, side by side."""
    found = rough.found
    middle, count = _WINDOW // 2 + _MARGIN, len(found)
    offsets = np.arange(-middle, middle + 1, dtype=np.float32)

    def strip(places: Floats, rightwards: Floats, downwards: Floats) -> Floats:
        """The map (side, count · side, 2) of squares about places (count, 2), from a pixel's steps there."""
        here, right, down = (as_complex(each.astype(np.float32)) for each in (places, rightwards, downwards))
        squares: Floats = here + right * offsets + down * offsets[:, None, None]
        return squares.view(np.float32).reshape(len(offsets), -1, 2)

    def evened(pixels: Pixels) -> Pixels:
        """Without their means, or the steps from square to square would count as detail."""
        squares = pixels.reshape(len(offsets), count, -1).astype(np.float32)
        return even_contrast((squares - squares.mean(0).mean(1, keepdims=True)).reshape(pixels.shape))

    in_a = a.from_photo(found.in_a).round()  # on whole pixels, which need no interpolation
    guessed, *beside = (b.from_photo(guess(a.to_photo(in_a + step))) for step in ((0, 0), (1, 0), (0, 1)))
    in_b = strip(guessed + b.from_photo(found.in_b) - b.from_photo(guess(found.in_a)), *(beside - guessed))
    fixed = evened(grid.sample(a.pixels, strip(in_a, *np.eye(2)[:, None].repeat(count, 1))))
    starts = np.column_stack([np.arange(count) * len(offsets), np.zeros(count)]).astype(np.float32) + middle
    ends, good = _follow(fixed, evened(_seen(b, in_b)), starts, 0)
    good &= np.abs(ends - starts).max(1) < _MARGIN - 1
    return Tracks(Matches(a.to_photo(in_a), b.to_photo(_looked_up(in_b, ends)))[good], rough.tried)


def _seen(image: Raster, points: Floats) -> Pixels:
    return cv2.remap(image.pixels, points, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _looked_up(map: Floats, points: Floats) -> Floats:
    """One channel at a time: with two, OpenCV rounds the points to 1/32 px."""
    return np.column_stack([grid.sample(channel, points) for channel in cv2.split(map)])


def _follow(fixed: Pixels, moving: Pixels, starts: Floats, levels: int) -> tuple[Floats, Mask]:
    """Where Lucas–Kanade finds each patch again, and whether it looks the same there."""
    ends, converged, mismatch = cv2.calcOpticalFlowPyrLK(
        fixed, moving, starts, starts.copy(), winSize=(_WINDOW, _WINDOW), maxLevel=levels, criteria=_STOP
    )
    contrast = grid.sample(cv2.blur(cv2.absdiff(fixed, (MIDDLE,)), (_WINDOW, _WINDOW)), starts)  # type: ignore[call-overload]
    mismatch = np.where(converged, mismatch, np.inf)  # the others are left unset
    return ends, mismatch.ravel() < _MOST_MISMATCH * contrast


def _corners(image: Pixels, allowed: Mask) -> Floats:
    """About `_PATCHES` well-textured points (n, 2), evenly apart."""
    half = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    mask = cv2.resize(allowed.view(np.uint8), half.shape[::-1], interpolation=cv2.INTER_NEAREST)
    spacing = max(_WINDOW / 4, _SPACING * np.sqrt(np.count_nonzero(mask) / _PATCHES))
    corners = cv2.goodFeaturesToTrack(half, _PATCHES, _LEAST_TEXTURE, spacing, mask=mask, blockSize=_WINDOW // 2)
    return np.zeros((0, 2), np.float32) if corners is None else corners.reshape(-1, 2) * 2
