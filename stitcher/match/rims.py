"""Matches two fisheyes that stand back to back, and share only a thin ring.

Unrolled about their axes, the two rims differ by a shift: across them it gives the lenses' angle, and along them the
roll. Each sector of the ring votes for a shift, and then gives a point near the winner.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from stitcher.geometry.lens import Lens
from stitcher.geometry.rotation import rotation_about
from stitcher.image import grid
from stitcher.image.circle import Circle
from stitcher.match.fisheye import fisheye_lens
from stitcher.model.alignment import Matches, Pair, Preview
from stitcher.runtime.arrays import Floats

# A strip's cells are about a third of a degree each way. Its rows run inwards from the edge of the picture.
_COLUMNS, _ROWS, _ROW_STEP = 1080, 100, 1 / 290  # the step is a share of the circle's radius
_EDGE = 0.985  # of the radius
_THINNEST, _USUAL = 9, 36  # rows that both lenses show: lenses of 186° and 195°
_SECTOR = 24  # columns
_SLACK, _REACH = 3, 7  # cells by which a sector may differ from the rest: to vote with them, and to give a point
_MOST_ROLL = 15  # columns from a quarter turn: sensors are mounted square to the body
_FAINT = 0.02  # of log brightness: detail below this is noise
_LEAST_PEAK = 5  # standard deviations of the votes for other rolls
_LEAST_CORRELATION, _FEWEST_POINTS = 0.5, 6


@dataclass(frozen=True)
class Rig:
    """First values for two lenses that stand back to back."""

    lenses: tuple[Lens, Lens]
    b_from_a: Floats  # a rotation
    pair: Pair | None  # None if the rims do not match; the rest is then what is usual


def back_to_back(a: Preview, b: Preview, circles: tuple[Circle, Circle]) -> Rig:
    front = _strip(a, circles[0], np.arange(_COLUMNS))
    back = _strip(b, circles[1], _COLUMNS // 2 - np.arange(_COLUMNS))[::-1]
    rows, roll, is_clear = _voted_shift(front, back)
    found = _points(front, back, rows, roll) if is_clear else np.zeros((0, 4))
    pair = None
    if len(found) < _FEWEST_POINTS:
        rows, roll = _USUAL, 0
    else:
        points = Matches(
            _in_photo(circles[0], found[:, 0], found[:, 1]),
            _in_photo(circles[1], _COLUMNS / 2 - found[:, 2], _ROWS - 1 - found[:, 3]),
        )
        inliers, share = np.ones(len(points), bool), len(points) * _SECTOR / 2 / _COLUMNS
        pair = Pair(
            a.view.id,
            b.view.id,
            found_by="correlation",
            matches=points,
            inliers=inliers,
            points=points,
            agreement=share,
        )
    focal = (_EDGE - (rows - 1) / 2 * _ROW_STEP) / (np.pi / 2)  # in radii: the middle of the ring lies at 90°
    of_a, of_b = (fisheye_lens(each.view, focal * c.radius, c) for each, c in zip((a, b), circles, strict=True))
    rolled = rotation_about(np.array([0, 0, 2 * np.pi * roll / _COLUMNS]))
    return Rig((of_a, of_b), np.diag([-1.0, 1, -1]) @ rolled, pair)


def _in_photo(circle: Circle, columns: Floats, rows: Floats) -> Floats:
    offsets = circle.radius * (_EDGE - rows * _ROW_STEP) * np.exp(2j * np.pi * columns / _COLUMNS)
    return np.stack([circle.x + offsets.real, circle.y + offsets.imag], -1)


def _strip(preview: Preview, circle: Circle, columns: Floats) -> Floats:
    """Detail of even contrast. Its mean is taken along the rim only, across which the light falls steeply."""
    grey = preview.grey
    points = grey.from_photo(_in_photo(circle, np.tile(columns, 3), np.arange(_ROWS)[:, None])).astype(np.float32)
    shown = grid.within(points, grey.box)
    if grey.opaque is not None:
        shown &= grid.sample(grey.opaque.view(np.uint8), points) > 0
    levels = cv2.GaussianBlur(np.log(grid.sample(grey.pixels.astype(np.float32), points) + 16), (0, 0), 0.8)
    detail = (levels - cv2.blur(levels, (_SECTOR + 1, 1))) * shown
    contrast = np.sqrt(cv2.blur(detail**2, (_SECTOR + 1, _THINNEST)) + _FAINT**2)
    return np.ascontiguousarray((detail / contrast)[:, _COLUMNS:-_COLUMNS], np.float32)


def _voted_shift(front: Floats, back: Floats) -> tuple[int, int, bool]:
    """How many rows the strips share; by how many columns `back` is ahead; and whether that stands out."""
    shared = np.arange(_ROWS, _THINNEST - 1, -1)
    padded = np.pad(np.hstack([back, back[:, : _SECTOR - 1]]), ((0, len(shared) - 1), (0, 0)))
    votes: Floats = np.zeros((len(shared), _COLUMNS))
    for start in range(0, _COLUMNS, _SECTOR):
        sums = cv2.matchTemplate(padded, front[:, start : start + _SECTOR], cv2.TM_CCORR)
        scores = np.roll(sums / np.sqrt(shared)[:, None], _COLUMNS // 8 - start, axis=1)  # no likely roll is at an end
        votes += cv2.dilate(scores, np.ones((2 * _SLACK + 1,) * 2, np.uint8))
    votes = cv2.GaussianBlur(votes - np.median(votes, axis=1, keepdims=True), (0, 0), _SLACK / 2)
    rolls = np.arange(_COLUMNS) - _COLUMNS // 8
    is_square = (rolls + _MOST_ROLL) % (_COLUMNS // 4) <= 2 * _MOST_ROLL
    row, column = np.unravel_index((votes * is_square).argmax(), votes.shape)
    return int(shared[row]), int(rolls[column]), bool(votes[row, column] > _LEAST_PEAK * votes[row, ~is_square].std())


def _points(front: Floats, back: Floats, rows: int, roll: int) -> Floats:
    """(n, 4): the column and row of each sector's middle in `front`, and in `back`."""
    margin = min(rows // 4, _REACH)
    top, height = _ROWS - rows + margin - _REACH, rows - 2 * margin
    padded, found = np.pad(back, ((_REACH, _REACH), (0, 0))), []
    for start in range(0, _COLUMNS, _SECTOR // 2):
        patch = front[margin : margin + height].take(range(start, start + _SECTOR), 1, mode="wrap")
        left = start + roll - _REACH
        around = padded[top + _REACH : top + height + 3 * _REACH].take(
            range(left, left + _SECTOR + 2 * _REACH), 1, mode="wrap"
        )
        scores = cv2.matchTemplate(around, patch, cv2.TM_CCOEFF_NORMED)
        _, best, _, (x, y) = cv2.minMaxLoc(scores)
        if best > _LEAST_CORRELATION and min(x, y) > 0 and max(x, y) < 2 * _REACH:
            x_peak, y_peak = x + _vertex(scores[y, x - 1 : x + 2]), y + _vertex(scores[y - 1 : y + 2, x])
            found.append([start, margin, left + x_peak, top + y_peak])
    return np.asarray(np.reshape(found, (-1, 4)) + [(_SECTOR - 1) / 2, (height - 1) / 2] * 2)


def _vertex(scores: Floats) -> float:
    """Of the parabola through three, from the middle one."""
    return float((scores[2] - scores[0]) / (2 * (2 * scores[1] - scores[0] - scores[2]) + 1e-9))
