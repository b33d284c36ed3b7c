"""Joins screenshots of a page that scrolls up or down between bars that stand still.

A screen repeats its pixels exactly. So a piece of a row that occurs once in each of two shots gives their shift, even
if they share only one line of text; and whatever differs in their overlap, unless it stands still, refutes it.
"""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain, combinations, pairwise
from typing import NamedTuple

import cv2
import numpy as np

from stitcher.image import grid
from stitcher.image.filters import grey_of
from stitcher.model.alignment import Matches, Pair
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats, Integers, Pixels

_PIECES = 16  # of a row
_SCROLL_BAR = 0.03  # of the width, on either side
_FEWEST_VOTES = 8  # pieces; one short word has more
_MOST_CHANGED = 0.01  # of the edges in an overlap: a caret or a pointer
_EDGE, _DITHER = 40, 2  # grey levels
_CLOCK = 0.04  # of a row's pixels, which may change in a bar
_CHANGE_WEIGHT = 3  # against an edge that stands still, as the rules of a list may by chance
_SAME_SHOT = 0.9  # of the pieces; the rest may be a clock
_MOST_SHUFFLED = 40  # shots; more are tried only in their order


class Overlap(NamedTuple):
    """Of a shot with one from farther down the page."""

    rows: range  # of the lower shot: the longest run that shows the page alone, in both
    agrees: bool


def links(views: Sequence[View]) -> Iterator[Pair]:
    """Those that join shots of one size into pages, without loops. `views` are in the order of their ids."""
    grey, page_of = lru_cache(4)(grey_pixels), {view.id: view.id for view in views}
    pieces = cache(lambda view: _unique_pieces(grey(view)))
    for a, b in chain(pairwise(views), combinations(views, 2) if len(views) <= _MOST_SHUFFLED else ()):
        if a.box != b.box or page_of[a.id] == page_of[b.id]:
            continue
        (keys_a, cells_a), (keys_b, cells_b) = pieces(a), pieces(b)
        _, in_a, in_b = np.intersect1d(keys_a, keys_b, assume_unique=True, return_indices=True)
        shifts = cells_a[in_a, 0] - cells_b[in_b, 0]
        values, votes = np.unique(shifts[shifts != 0], return_counts=True)
        if votes.max(initial=0) < _FEWEST_VOTES:
            continue
        shift = int(values[votes.argmax()])
        upper, lower = (a, b) if shift > 0 else (b, a)
        if overlap(grey(upper), grey(lower), abs(shift)).agrees:
            page_of = {id: page_of[a.id] if page == page_of[b.id] else page for id, page in page_of.items()}
            yield _pair(a, b, cells_a[in_a][shifts == shift], shift)


def share_only_bars(a: View, b: View) -> bool:
    """Whether some detail is the very same in both, while the rest is not."""
    (keys_a, _), (keys_b, _) = (_unique_pieces(grey_pixels(view)) for view in (a, b))
    shared = len(np.intersect1d(keys_a, keys_b, assume_unique=True))
    return a.box == b.box and _FEWEST_VOTES <= shared < _SAME_SHOT * max(len(keys_a), len(keys_b))


def grey_pixels(view: View) -> Pixels:
    """Without the margins in which a scroll bar moves."""
    margin = int(_SCROLL_BAR * view.width)
    return grey_of(view.read().pixels)[:, margin : view.width - margin]


def overlap(upper: Pixels, lower: Pixels, shift: int) -> Overlap:
    still, edges = upper == lower, np.diff(lower, axis=0, prepend=lower[:1]) != 0
    moved = (~still).sum(1)
    fixed = (still & edges & (np.diff(upper, axis=0, prepend=upper[:1]) != 0)).sum(1)
    gains = fixed - _CHANGE_WEIGHT * np.maximum(moved - _CLOCK * lower.shape[1], 0)
    top, bottom = _bar(gains, moved), len(lower) - _bar(gains[::-1], moved[::-1])
    ink = lower != np.bincount(lower[::4].ravel()).argmax()
    # A list that moved by whole items looks like a bar, but for the rows that are seen to move.
    is_new = (ink[:-shift] & ~still[:-shift] & ~still[shift:]).any(1)
    if len(seen := np.flatnonzero(is_new & (upper[shift:] == lower[:-shift]).all(1))):
        top, bottom = min(top, int(seen[0])), max(bottom, int(seen[-1]) + shift + 1)
    if bottom - shift <= top:
        return Overlap(range(0), False)
    here, there = slice(top, bottom - shift), slice(top + shift, bottom)
    floats = still & ink  # a button or a side bar
    shown = ~grid.dilate(floats[here] | floats[there], 1)[:, 1:]
    # A bar's shadow and dithering change the values, but neither add an edge nor remove one.
    steps = [cv2.absdiff(part[:, 1:], part[:, :-1]) for part in (upper[there], lower[here])]
    is_edge, is_lost = np.maximum(*steps) > _EDGE, np.minimum(*steps) < _EDGE // 4
    counts = (cv2.absdiff(upper[there], lower[here]) > _DITHER).sum(1)
    ends = np.flatnonzero(np.diff(counts == counts.min(), prepend=False, append=False)).reshape(-1, 2) + top
    rows = range(*ends[np.diff(ends).argmax()].tolist())
    return Overlap(rows, bool((is_edge & is_lost & shown).sum() < _MOST_CHANGED * (is_edge & ~is_lost).sum()))


def _bar(gains: Floats, moved: Integers) -> int:
    """The rows before the page begins, from how much each looks like a bar's, and its count of changed pixels."""
    last = int(np.cumsum(np.append(0, gains[: len(gains) // 2])).argmax())
    return last + int((moved[last:] > 0).argmax())


def _unique_pieces(grey: Pixels) -> tuple[Integers, Integers]:
    """The hashes of the pieces of rows that occur once; and the row and the column (n, 2) of each piece."""
    weights = np.random.default_rng(0).integers(1, 2**40, grey.shape[1])
    parts = zip(np.array_split(grey, _PIECES, axis=1), np.array_split(weights, _PIECES), strict=True)
    hashes = np.column_stack([(part.astype(np.int64) + 1) @ some for part, some in parts])
    hashes[1:] += hashes[:-1] << 1  # with the row above, since one row of small letters is often like another
    keys, places, counts = np.unique(hashes, return_index=True, return_counts=True)
    return keys[counts == 1], np.column_stack(np.divmod(places[counts == 1], _PIECES))


def _pair(a: View, b: View, cells: Integers, shift: int) -> Pair:
    in_a = np.column_stack([(cells[:, 1] + 0.5) * a.width / _PIECES, cells[:, 0]])
    matches = Matches(in_a, in_a - (0, shift))
    return Pair(
        a.id,
        b.id,
        found_by="correlation",
        matches=matches,
        inliers=np.ones(len(matches), bool),
        points=matches.spread(min(len(matches), 200)),
        agreement=1,
        b_from_a=np.array([[1.0, 0, 0], [0, 1, -shift], [0, 0, 1]]),
    )
