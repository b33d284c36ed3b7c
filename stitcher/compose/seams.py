"""Gives each cell of the small canvas to one photo, and turns that into blending weights.

Each cell starts with the photo that shows it most centrally. Then the border between each two neighbours is drawn
anew, as the cheapest path through their overlap (Dijkstra). It may run in any direction, and its ends may slide
along the edge of the two photos' cells, so it is their minimum cut.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from stitcher.compose.comparison import compare
from stitcher.compose.seam_correction import SeamSide, seam_between, sides_of
from stitcher.compose.warped_preview import Overlap, WarpedPreview, WrappedGrid
from stitcher.geometry.box import Box
from stitcher.geometry.canvas import Canvas
from stitcher.image import grid
from stitcher.runtime.arrays import Floats, Integers, Mask, Pixels
from stitcher.runtime.workers import Workers

_DETOUR = 70  # cells, about a quarter of a photo's width: how far a seam may move
_CONTEXT = 10  # cells around what the two photos own, for the flow, and for what other seams may yet give them
_NOBODY = -1
_STRIDE = 2  # cells between the nodes of the search; costs are blurred, so this loses nothing
_SHORTEST_SEAM = 4  # nodes; a shorter one is left where it is
_WALL = 1e5  # the cost of a cell that must stay with its photo
_SLIVERS = 0.3  # share of what a photo must keep that may lie beyond the path, where two edges cross at a slant
_SLIDE_COST = 0.05  # of moving a seam's end along the picture's edge
_JUNCTION_COST = 0.5  # times the seam's own cost, of moving it along a third photo, which gets a new neighbour there
_STAND_IN = 16  # the weight of a photo where the owner may fall short: it shows only on the pixels where that happens
_WIDE_BLEND = (15, 15)  # cells, where there is no detail to be seen twice; it hides a change of grain in a clear sky


@dataclass(frozen=True)
class Seams:
    owners: WrappedGrid  # the photo of each cell
    plain: WrappedGrid  # the cells near seams in which there is no detail
    sides: Mapping[int, list[SeamSide]]  # each photo's sides of its seams

    @property
    def error(self) -> float:
        differences = [side.differences for sides in self.sides.values() for side in sides]
        return float(np.concatenate(differences).mean()) if differences else 0


def find_seams(
    warped: dict[int, WarpedPreview], overlaps: Sequence[Overlap], owners: WrappedGrid, workers: Workers
) -> Seams:
    """From the seams that `owners` holds, which it changes."""
    plain, parts = WrappedGrid(owners.canvas, False, bool), seam_regions(overlaps, owners)
    found = workers.map(lambda part: compare(*part.parts(warped)), parts.values(), "Finding seams")
    comparisons = dict(zip(parts.values(), found, strict=True))
    cut(owners, warped, {part: comparison.cost for part, comparison in comparisons.items()}, workers)

    def measured(overlap: Overlap) -> dict[int, SeamSide]:
        seam, part = _seam_box(overlap, owners), parts.get(overlap)
        if not seam.area:
            return {}
        if part and seam & part.box == seam:
            comparison = comparisons[part]
        else:
            part = _region(overlap, owners, seam.grown(2 * _CONTEXT))
            comparison = compare(*part.parts(warped))
        labels = owners.read(part.box)
        plain.write(part.box, True, comparison.plain & ((labels == part.a) | (labels == part.b)))
        return sides_of(*part.parts(warped), labels, comparison)

    sides = defaultdict(list)
    for both in workers.map(measured, _with_seams(overlaps, owners)):
        for view, side in both.items():
            sides[view].append(side)
    return Seams(owners, plain, sides)


def seam_regions(overlaps: Iterable[Overlap], owners: WrappedGrid) -> dict[Overlap, Overlap]:
    """For each overlap with a seam, the part of it in which that can lie: in a dense set, a small part."""
    seams = ((overlap, _seam_box(overlap, owners)) for overlap in _with_seams(overlaps, owners))
    return {overlap: _region(overlap, owners, seam.grown(_DETOUR)) for overlap, seam in seams if seam.area}


def _region(overlap: Overlap, owners: WrappedGrid, reach: Box) -> Overlap:
    labels = owners.read(overlap.box)
    theirs = grid.bounds((labels == overlap.a) | (labels == overlap.b)).moved(*overlap.box[:2])
    return replace(overlap, box=overlap.box & reach & theirs.grown(_CONTEXT))


def _seam_box(overlap: Overlap, owners: WrappedGrid) -> Box:
    return grid.bounds(seam_between(owners.read(overlap.box), overlap.a, overlap.b)).moved(*overlap.box[:2])


def most_central(warped: Iterable[WarpedPreview], canvas: Canvas, kept: WrappedGrid | None = None) -> WrappedGrid:
    """The owner of each cell. One that `kept` names stays, if it covers the cell."""
    owners, best = WrappedGrid(canvas, _NOBODY, np.int32), WrappedGrid(canvas, 0, np.float32)
    for photo in warped:
        centrality = photo.centrality()
        if kept:
            centrality += (kept.read(photo.box) == photo.id) & photo.covered
        wins = centrality > best.read(photo.box)
        owners.write(photo.box, photo.id, wins)
        best.write(photo.box, centrality, wins)
    return owners


def _with_seams(overlaps: Iterable[Overlap], owners: WrappedGrid) -> list[Overlap]:
    """The overlaps whose two photos own neighbouring cells."""
    cells = owners.read(owners.canvas.box.grown(1))
    touching = set()
    for first, second in ((cells[1:], cells[:-1]), (cells[:, 1:], cells[:, :-1])):
        differ = first != second
        touching |= set(zip(first[differ].tolist(), second[differ].tolist(), strict=True))
    return [overlap for overlap in overlaps if {(overlap.a, overlap.b), (overlap.b, overlap.a)} & touching]


def cut(
    owners: WrappedGrid, warped: dict[int, WarpedPreview], costs: Mapping[Overlap, Floats], workers: Workers
) -> None:
    """Draws the seam in each overlap anew."""

    def redraw(overlap: Overlap) -> None:
        labels = owners.read(overlap.box)
        redrawn, _ = cheapest_seam(*overlap.parts(warped), labels, costs[overlap])
        owners.write(overlap.box, redrawn, redrawn != labels)

    for batch in _independent(list(costs)):
        workers.map(redraw, batch)


def cheapest_seam(a: WarpedPreview, b: WarpedPreview, labels: Integers, cost: Floats) -> tuple[Integers, float]:
    """The labels with the border between two photos drawn anew, and its cost."""
    movable = a.covered & b.covered & ((labels == a.id) | (labels == b.id))
    movable[:_STRIDE] = movable[-_STRIDE:] = movable[:, :_STRIDE] = movable[:, -_STRIDE:] = False
    for_a, price = _redrawn(labels, a.id, b.id, movable, cost)
    return np.where(movable, np.where(for_a, np.int32(a.id), np.int32(b.id)), labels), price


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


def _redrawn(labels: Integers, a: int, b: int, movable: Mask, cost: Floats) -> tuple[Mask, float]:
    """Which cells should be a's rather than b's, and the cost of the path between them."""
    of_a: Mask = labels == a
    of_b: Mask = labels == b
    rim = ~(of_a | of_b) & grid.dilate(movable, _STRIDE)
    box = grid.bounds(movable | rim)
    if not box.area:
        return of_a, 0

    def nodes(cells: Floats) -> Floats:
        return cells[box.slices][::_STRIDE, ::_STRIDE]

    sliding = np.where(nodes(labels) != _NOBODY, _JUNCTION_COST * nodes(cost), _SLIDE_COST)
    cost = np.where(nodes(movable), nodes(cost), np.where(nodes(rim), sliding, _WALL)).astype(np.float32)
    seam = grid.dilate(seam_between(labels, a, b), _STRIDE)
    paths = [_cheapest_path(cost, *ends) for ends in _seam_ends(nodes(seam), nodes(rim))]
    price = sum(float((cost[y, x] % _WALL).sum()) for x, y in map(np.transpose, paths))
    lines = [(each * _STRIDE + box[:2]).astype(np.int32) for each in paths]
    path = cv2.polylines(np.zeros(labels.shape, np.uint8), lines, False, (1,)) > 0
    if not path.any():
        return of_a, 0
    count, pieces = cv2.connectedComponents(((of_a | of_b) & ~path).view(np.uint8), connectivity=4)

    def tally(cells: Mask) -> Integers:
        return np.bincount(pieces[cells], minlength=count)

    # A piece goes to the photo that must keep more of it, or else to the one that had most of it. If both must keep
    # much, the path did not part them, and the piece stays as it was.
    needs_a, needs_b = tally(of_a & ~movable), tally(of_b & ~movable)
    to_a = np.where(needs_a != needs_b, needs_a > needs_b, tally(of_a) > tally(of_b))
    unparted = np.minimum(needs_a, needs_b) > _SLIVERS * max(min(needs_a.sum(), needs_b.sum()), 1)
    for_a = np.where(unparted.take(np.asarray(pieces)), of_a, to_a.take(np.asarray(pieces))) & ~path
    return for_a | path & grid.dilate(for_a, 1), price


def _seam_ends(seam: Mask, rim: Mask) -> Iterator[tuple[Integers, Integers]]:
    """For each stretch of seam, the two cells (x, y) where it meets the rim. A closed loop has none."""
    count, stretches = cv2.connectedComponents(np.ascontiguousarray(seam).view(np.uint8))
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
    scissors.applyImageFeatures(None, None, cost)  # type: ignore[call-overload]
    scissors.buildMap(start.tolist())
    return scissors.getContour(end.tolist()).reshape(-1, 2)


class Coverage:
    """What the photos cover once they are displaced: for each, a mask on a box of cells."""

    def __init__(self, owners: WrappedGrid, plain: WrappedGrid, covered: Mapping[int, tuple[Box, Mask]]) -> None:
        self._owners, self._plain, self._covered = owners, plain, covered
        self.solid = WrappedGrid(owners.canvas, False, bool)  # some photo covers the whole cell
        self._safe = WrappedGrid(owners.canvas, False, bool)  # some photo that has weight there does
        for view, (box, mask) in covered.items():
            inner = grid.erode(mask, 1)
            self.solid.write(box, True, inner)
            self._safe.write(box, True, inner & grid.dilate(owners.read(box) == view, 1))

    def weights(self, view: int) -> tuple[Box, Pixels, Mask]:
        """A layer's `cells`, `weight` and `fringe`. The renderer blends by the weight's fourth power."""
        box, covered = self._covered[view]
        owned = (self._owners.read(box) == view).astype(np.float32)
        narrow = np.square(np.square(cv2.GaussianBlur(owned, (3, 3), 0)))
        wide = _blurred(owned) * np.clip(2 * _blurred(covered) - 1, 0.01, 1)  # fades out before the photo ends
        plain = cv2.blur(grid.erode(self._plain.read(box), 2).astype(np.float32), (5, 5))
        share = np.sqrt(np.sqrt(np.maximum(narrow + plain * (wide - narrow) - 1e-6, 0)))
        stand_in = ~grid.erode(self._safe.read(box), 1) * np.uint8(_STAND_IN)
        weight = np.maximum(cv2.convertScaleAbs(share, alpha=255), stand_in) * grid.dilate(covered, 1)
        fringe = ~grid.erode(covered, 1) & grid.dilate(weight > 0, 1)
        used = grid.bounds(weight > 0)
        cells = used.moved(box.left, box.top).grown(2 if used.area else 0) & box
        return cells, weight[cells.within(box)].copy(), fringe[cells.within(box)].copy()


def _blurred(cells: Floats) -> Floats:
    return cv2.blur(cells.astype(np.float32, copy=False), _WIDE_BLEND)
