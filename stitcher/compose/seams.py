"""Gives each cell of the small canvas to one photo.

Each cell starts with the photo that shows it most centrally. Then the border between each two neighbours is drawn
anew, as the cheapest path through their overlap (Dijkstra). It may run in any direction, and its ends may slide
along the edge of the two photos' ground, so it is their minimum cut.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import cv2
import numpy as np

from stitcher.arrays import Floats, Integers, Mask
from stitcher.compose.comparison import Comparison
from stitcher.compose.patches import Overlap, Patch
from stitcher.compose.sheet import Sheet
from stitcher.geometry import grid
from stitcher.geometry.canvas import Canvas
from stitcher.workers import Workers

NOBODY = -1
_SHORTEST_SEAM = 6  # cells; a shorter one is left where it is
_WALL = 1e5  # the cost of a cell that only one of the two photos covers
_SLIDE_COST = 0.05  # of moving a seam's end along the picture's edge
_JUNCTION_COST = 0.5  # times the seam's own cost, of moving it along a third photo, which gets a new neighbour there


def most_central(patches: Iterable[Patch], canvas: Canvas) -> Sheet:
    owners, best = Sheet(canvas, NOBODY, np.int16), Sheet(canvas, 0, np.float32)
    for patch in patches:
        centrality = patch.centrality()
        wins = centrality > best.read(patch.box)
        owners.write(patch.box, patch.id, wins)
        best.write(patch.box, centrality, wins)
    return owners


def with_seams(overlaps: Iterable[Overlap], owners: Sheet) -> list[Overlap]:
    """The overlaps whose two photos own neighbouring cells."""
    cells = owners.read(owners.canvas.box.grown(1))
    touching = set()
    for first, second in ((cells[1:], cells[:-1]), (cells[:, 1:], cells[:, :-1])):
        differ = first != second
        touching |= set(zip(first[differ].tolist(), second[differ].tolist(), strict=True))
    return [overlap for overlap in overlaps if {(overlap.a, overlap.b), (overlap.b, overlap.a)} & touching]


def seam_between(ground: Integers, a: int, b: int) -> Mask:
    """The cells on both sides of the border between two photos' ground."""
    of_a, of_b = ground == a, ground == b
    seam: Mask = of_a & grid.spread_out(of_b, 1) | of_b & grid.spread_out(of_a, 1)
    return seam


def cut(owners: Sheet, patches: dict[int, Patch], comparisons: Mapping[Overlap, Comparison], workers: Workers) -> None:
    def redraw(overlap: Overlap) -> None:
        a, b = overlap.parts(patches)
        ground = owners.read(overlap.box)
        for_a = _redrawn(ground, a, b, comparisons[overlap].cost)
        movable = a.covered & b.covered & ((ground == a.id) | (ground == b.id))
        owners.write(overlap.box, np.where(for_a, a.id, b.id), movable)

    for batch in _independent(list(comparisons)):
        workers.map(redraw, batch)


def _independent(overlaps: Sequence[Overlap]) -> Iterator[list[Overlap]]:
    """Batches in which no photo comes twice, so that their cuts cannot touch each other's cells."""
    waiting = sorted(overlaps, key=lambda overlap: -overlap.box.area)
    while waiting:
        batch, later = [], []
        busy: set[int] = set()
        for overlap in waiting:
            if busy & {overlap.a, overlap.b}:
                later.append(overlap)
            else:
                batch.append(overlap)
                busy |= {overlap.a, overlap.b}
        yield batch
        waiting = later


def _redrawn(ground: Integers, a: Patch, b: Patch, cost: Floats) -> Mask:
    """Which cells should be a's rather than b's."""
    theirs = np.pad((ground == a.id) | (ground == b.id), 1)
    movable = theirs & np.pad(a.covered & b.covered, 1)
    rim = ~theirs & grid.spread_out(movable, 1)
    cost = np.pad(cost, 1, "edge")
    sliding = np.where(np.pad(ground != NOBODY, 1), _JUNCTION_COST * cost, _SLIDE_COST)
    cost = np.where(movable, cost, np.where(rim, sliding, _WALL)).astype(np.float32)
    box = grid.bounds(movable | rim)
    path = np.zeros(theirs.shape, bool)
    for start, end in _seam_ends(np.pad(seam_between(ground, a.id, b.id), 1), rim):
        x, y = (_cheapest_path(cost[box.slices], start - box[:2], end - box[:2]) + box[:2]).T
        path[y, x] = True
    of_a, path = ground == a.id, path[1:-1, 1:-1]
    if not path.any():
        return of_a  # type: ignore[no-any-return]
    count, pieces = cv2.connectedComponents((theirs[1:-1, 1:-1] & ~path).view(np.uint8), connectivity=4)

    def tally(cells: Mask) -> Integers:
        return np.bincount(pieces[cells], minlength=count)

    # A piece goes to the photo that alone covers some of it, or else to the one that had most of it.
    of_b = ground == b.id
    needs_a, needs_b = tally(of_a & ~b.covered) > 0, tally(of_b & ~a.covered) > 0
    to_a = np.where(needs_a | needs_b, needs_a, tally(of_a) > tally(of_b))
    for_a = np.where((needs_a & needs_b)[pieces], of_a, to_a[pieces]) & ~path
    return for_a | path & grid.spread_out(for_a, 1)  # type: ignore[no-any-return]


def _seam_ends(seam: Mask, rim: Mask) -> Iterator[tuple[Integers, Integers]]:
    """For each stretch of seam, the two cells (x, y) where it meets the rim. A closed loop has none."""
    count, stretches = cv2.connectedComponents(grid.spread_out(seam, 1).view(np.uint8))
    for stretch in range(1, count):
        ends = np.argwhere(rim & (stretches == stretch))[:, ::-1]
        if len(ends):
            start = ends[np.abs(ends - ends[0]).sum(1).argmax()]
            lengths = np.abs(ends - start).sum(1)
            if lengths.max() >= _SHORTEST_SEAM:
                yield start, ends[lengths.argmax()]


def _cheapest_path(cost: Floats, start: Integers, end: Integers) -> Integers:
    """Cells (n, 2). OpenCV's intelligent scissors are Dijkstra's search, and take any cost as "gradient magnitude"."""
    scissors = cv2.segmentation.IntelligentScissorsMB()
    scissors.setWeights(0, 0, 1)
    scissors.applyImageFeatures(None, None, np.ascontiguousarray(cost))  # type: ignore[call-overload]
    scissors.buildMap(start.tolist())
    return scissors.getContour(end.tolist()).reshape(-1, 2)
