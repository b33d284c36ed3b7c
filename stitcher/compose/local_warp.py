"""Closes parallax where that does no harm.

Optical flow proposes a seam for each two neighbours, and ties them together along it. Each photo is an elastic sheet
(`mesh`) that gives way to its ties as far as its bounds allow; a tie that stays open is let go. Then each seam meets
its rival, the best way between the two photos as they were. If that is as good, they are tied as they were, along it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from stitcher.compose import seams
from stitcher.compose.comparison import difference_cost, local_range, placing_cost
from stitcher.compose.flow import Flow, flow_between, length
from stitcher.compose.mesh import Mesh, Pulls
from stitcher.compose.seam_correction import seam_between
from stitcher.compose.warped_preview import Overlap, WarpedPreview, WrappedGrid
from stitcher.geometry.camera import Motion
from stitcher.image import grid
from stitcher.image.filters import grey_of
from stitcher.image.raster import Raster
from stitcher.image.segments import straight_edges
from stitcher.model.alignment import Alignment, Preview
from stitcher.runtime.arrays import Floats, Integers, Mask
from stitcher.runtime.workers import Workers

_VISIBLE_ERROR = 0.4  # preview pixels; a pair that fits better than this has no parallax to close
# What one cell of a proposed seam costs, in grey levels of difference.
_FLOW_COST = 0.3  # for each cell that must be closed
_SHEAR_COST = 20  # for each cell by which the flow changes from cell to cell: a sheet cannot follow that
_CLEAR_DETAIL = 10  # grey levels across three cells; from this on, a misalignment would be seen
_TOLL = 0.3  # for each cell by which a photo was moved: what a warp must gain over its rival
# Ties.
_STEP = 4  # cells between them
_BAND = 4  # cells; the deviation of their weight around the seam, so that lines meet in direction too
_LEAST_WEIGHT = 0.1
_LONG_EDGE = 0.15  # of the diagonal; such an edge is tied all through the overlap, or it could kink at the seam
_ALONG_EDGE = 7  # one in so many of its cells is a tie
_EDGE_WEIGHT = 0.5
_FAINT_SLOPE = 1.5  # grey levels per cell, at which a tie has half its weight
_SLACK = 0.05  # share of its weight that a tie has along an edge, where a shift does not show
_TOLERANCES = (5, 1.5, 0.7, 0.5)  # cells, round by round: a tie that is open by so much has half its weight
_UNSEEN = 0.3  # cells; a seam that is open by less, over nearly all its length, is left so
_HARMLESS = 1.5  # cells; one that is closed by less needs no rival
_LEAST_AREA = 0.02  # of a usual cell; smaller ones lie on a pole, where a shift on the canvas means nothing


@dataclass(frozen=True)
class _Ties:
    """Points near a seam. The first axis of length 2 is for the two photos."""

    places: Floats  # (2, n, 2) in the photos
    halfway: Floats  # (2, n, 2): the displacements that would close each tie in its middle
    photo_from_cells: Floats  # (2, n, 2, 2): the maps' derivatives
    cells_from_photo: Floats  # their inverses
    weights: Floats  # (n, 2, 2) on the canvas

    def gaps(self, displacements: Floats | float = 0) -> Floats:
        """By how many cells each tie is open, as far as that shows."""
        ends = self.cells_from_photo @ (displacements - self.halfway)[..., None]
        gap = ends[0] - ends[1]
        gaps: Floats = np.sqrt((gap.mT @ self.weights @ gap)[:, 0, 0] / np.trace(self.weights, axis1=1, axis2=2))
        return gaps

    def pulls(self, displacements: Floats, tolerance: float, shares: Floats) -> list[Pulls]:
        """On each photo, to the point where they meet if they go `shares` (2,) of the way. The loss is Cauchy's."""
        ends = self.cells_from_photo @ (displacements - self.halfway)[..., None]
        meeting = shares[1] * ends[0] + shares[0] * ends[1]
        goals = self.halfway + (self.photo_from_cells @ meeting)[..., 0]
        weights = self.weights / (1 + (self.gaps(displacements) / tolerance) ** 2)[:, None, None]
        weights = self.cells_from_photo.mT @ weights @ self.cells_from_photo
        return [Pulls(*side) for side in zip(self.places, goals, weights, strict=True)]


def parallax_test(alignment: Alignment, preview_steps: Mapping[int, float]) -> Callable[[Overlap], bool]:
    """Where the cameras fit to a fraction of a pixel, optical flow would add only its own noise.

    A subject that only slid past a lens, as on a stage, has no parallax: flow would follow dust and printed scale bars.
    """
    if alignment.motion is Motion.TRANSLATION:
        return lambda _: False
    misfits = {
        link.key: float(np.percentile(alignment.errors(link), 95)) / preview_steps[link.b] for link in alignment.links
    }
    usual = float(np.median(list(misfits.values()))) if misfits else 0
    return lambda overlap: max(usual, misfits.get((overlap.a, overlap.b), 0)) > _VISIBLE_ERROR


def close_parallax(
    warped: dict[int, WarpedPreview],
    overlaps: Sequence[Overlap],
    owners: WrappedGrid,
    previews: Mapping[int, Preview],
    has_parallax: Callable[[Overlap], bool],
    displaced: Callable[[WarpedPreview, Raster], WarpedPreview],
    workers: Workers,
) -> tuple[dict[int, Raster], dict[int, WarpedPreview]]:
    """The displacements of the photos that need one, and all photos as they then lie. `owners` gets the new seams."""
    if not any(map(has_parallax, overlaps)):
        return {}, warped
    parts = seams.seam_regions(overlaps, owners)
    wanted = [part for whole, part in parts.items() if has_parallax(whole)]
    proposals = workers.map(lambda part: _proposal(*part.parts(warped)), wanted, "Measuring parallax")
    seams.cut(owners, warped, {part: cost for part, (_, cost) in zip(wanted, proposals, strict=True)}, workers)
    flows = {part: flow for part, (flow, _) in zip(wanted, proposals, strict=True) if _is_open(part, flow, owners)}

    def edges_of(view: int) -> Floats:
        colour = previews[view].colour
        return straight_edges(replace(colour, pixels=grey_of(colour.pixels)))

    def tied(some: Collection[Overlap]) -> dict[Overlap, _Ties]:
        def tie(part: Overlap) -> _Ties | None:
            return _ties(*part.parts(warped), owners.read(part.box), flows.get(part), edges.get(part.a))

        return {part: each for part, each in zip(some, workers.map(tie, some), strict=True) if each}

    free = sorted(_photos_of(flows))
    edges = dict(zip(free, workers.map(edges_of, free), strict=True))
    ties = tied([part for part in parts.values() if part.a in edges or part.b in edges])
    free = sorted(_photos_of(ties.keys() & flows.keys()))
    resting = {view: Mesh.at_rest(warped[view].camera.lens.size, edges[view]) for view in free}
    meshes = _balanced(resting, {}, ties, warped, workers)

    def drawn(view: int) -> WarpedPreview:
        return displaced(warped[view], meshes[view].field(warped[view]))

    moved = warped | dict(zip(free, workers.map(drawn, free), strict=True))

    def rival(part: Overlap) -> Integers | None:
        return _better_unwarped(part.parts(warped), part.parts(moved), owners.read(part.box))

    doubtful = [part for part, each in ties.items() if each.gaps().max() > _HARMLESS]
    rivals = zip(doubtful, workers.map(rival, doubtful), strict=True)
    if lost := {part: labels for part, labels in rivals if labels is not None}:
        for part, labels in lost.items():
            theirs = np.isin(labels, (part.a, part.b)) & np.isin(owners.read(part.box), (part.a, part.b))
            owners.write(part.box, labels, theirs)
            del flows[part], ties[part]
        ties |= tied(lost)
        still_free, changed = _photos_of(ties.keys() & flows.keys()), _photos_of(lost)
        again = {view: resting[view] for view in sorted(changed & still_free)}
        meshes = _balanced(again, {view: meshes[view] for view in still_free - changed}, ties, warped, workers)
        moved |= {view: warped[view] for view in changed} | dict(zip(again, workers.map(drawn, again), strict=True))
    return {view: mesh.field(warped[view]) for view, mesh in meshes.items()}, moved


def _photos_of(overlaps: Iterable[Overlap]) -> set[int]:
    return {view for overlap in overlaps for view in (overlap.a, overlap.b)}


def _proposal(a: WarpedPreview, b: WarpedPreview) -> tuple[Flow, Floats]:
    """The flow between two photos, and what a seam through each cell would cost if that were closed."""
    shared, greys = a.covered & b.covered, (grey_of(a.colour), grey_of(b.colour))
    flow = flow_between(*greys, shared)
    in_a, in_b = flow.aligned(*greys)
    detail = np.minimum(cv2.min(local_range(in_a), local_range(in_b)) / np.float32(_CLEAR_DETAIL), 1)
    shifts = length(flow.shifts)
    strain = detail * (_FLOW_COST * shifts + _SHEAR_COST / 2 * length(local_range(flow.shifts)))
    return flow, difference_cost(in_a, in_b, shared, strain) + placing_cost(a, b, shifts / 2)


def _is_open(overlap: Overlap, flow: Flow, owners: WrappedGrid) -> bool:
    seam = seam_between(owners.read(overlap.box), overlap.a, overlap.b)
    return bool(flow.trust[seam] @ (np.hypot(*flow.shifts[seam].T) > _UNSEEN) > 0.05 * flow.trust[seam].sum())


def _ties(
    a: WarpedPreview, b: WarpedPreview, labels: Integers, flow: Flow | None, edges: Floats | None
) -> _Ties | None:
    """Along the seam between two photos, wherever there is something to see. With no flow, they hold them in place."""
    seam = seam_between(labels, a.id, b.id)
    nodes, weights = np.s_[::_STEP, ::_STEP], np.zeros(seam.shape, np.float32)
    away = cv2.distanceTransform((~seam).view(np.uint8), cv2.DIST_L2, 3)[nodes]
    weights[nodes] = np.exp(-0.5 * np.minimum(away / _BAND, 5) ** 2)
    if edges is not None:
        weights.flat[np.flatnonzero(_crossing(edges, a, seam))[::_ALONG_EDGE]] += _EDGE_WEIGHT
    weights *= flow.trust if flow else grid.erode(a.covered & b.covered, 1)
    y, x = (index + 1 for index in np.nonzero(weights[1:-1, 1:-1] > _LEAST_WEIGHT))
    steps = np.array(
        [np.stack([p[y, x + 1] - p[y, x - 1], p[y + 1, x] - p[y - 1, x]], -1) / 2 for p in (a.points, b.points)]
    )
    usable = (np.abs(np.linalg.det(steps)) > _LEAST_AREA * a.cell_width * b.cell_width).all(0)
    if not usable.any():
        return None
    y, x, steps = y[usable], x[usable], steps[:, usable]
    cells = np.column_stack([x, y]).astype(np.float32)
    shifts = flow.shifts[y, x] if flow else np.zeros_like(cells)
    # The structure tensor tells in which direction a shift would show.
    across, down = (slope * np.float32(1 / 8) for slope in cv2.spatialGradient(grey_of(a.colour)))
    products = cv2.blur(cv2.merge([across * across, across * down, across * down, down * down]), (5, 5))
    tensors = grid.sample(products, cells - shifts / 2).reshape(-1, 2, 2)
    energy = np.trace(tensors, axis1=1, axis2=2)[:, None, None] + 1e-3
    per_cell_of_seam = weights[y, x, None, None] * (_STEP**2 / (np.sqrt(2 * np.pi) * _BAND))
    places = np.array([a.points[y, x], b.points[y, x]])
    halfway = np.array([grid.sample(a.points, cells - shifts / 2), grid.sample(b.points, cells + shifts / 2)]) - places
    weights = 2 * per_cell_of_seam * (tensors + _SLACK * energy * np.eye(2)) / (energy + _FAINT_SLOPE**2)
    return _Ties(places, halfway, steps, np.linalg.inv(steps), weights)


def _crossing(edges: Floats, photo: WarpedPreview, seam: Mask) -> Mask:
    """The cells of those long edges (n, 2, 2) of a photo that cross a seam."""
    long = edges[np.hypot(*(edges[:, 1] - edges[:, 0]).T) > _LONG_EDGE * photo.view.diagonal] / photo.cell_width
    drawn = np.zeros(np.ceil(np.divide(photo.camera.lens.size[::-1], photo.cell_width)).astype(int), np.uint8)
    for number, (start, end) in enumerate(np.rint(long).astype(int).tolist(), 1):
        cv2.line(drawn, start, end, (number,))
    numbers: Integers = cv2.remap(drawn, photo.points * np.float32(1 / photo.cell_width), None, cv2.INTER_NEAREST)
    crosses = np.zeros(256, bool)
    crosses[numbers[seam]] = True
    crosses[0] = False
    return crosses.take(numbers)


def _balanced(
    free: dict[int, Mesh],
    held: dict[int, Mesh],
    ties: Mapping[Overlap, _Ties],
    warped: Mapping[int, WarpedPreview],
    workers: Workers,
) -> dict[int, Mesh]:
    """All the meshes, once the free ones have given way to their ties. Photos with no mesh stay where they are.

    In each round every photo is drawn to the middle of what is still open, so one that is stiff leaves more and more
    to its neighbour.
    """
    meshes = held | free
    ties = {part: each for part, each in ties.items() if free.keys() & {part.a, part.b}}

    stencils = {
        (part, view): meshes[view].stencil(places)
        for part, each in ties.items()
        for view, places in zip((part.a, part.b), each.places, strict=True)
        if view in meshes
    }

    def pulls_of(part: Overlap, tolerance: float) -> list[Pulls]:
        displacements = np.zeros(ties[part].places.shape)
        for side, view in enumerate((part.a, part.b)):
            if view in meshes:
                displacements[side] = meshes[view].under(stencils[part, view])
        moves = np.array([part.a in free, part.b in free])
        return ties[part].pulls(displacements, tolerance, moves / moves.sum())

    def pulled(view: int, pulls: Mapping[int, list[Pulls]]) -> Mesh:
        places, goals, weights = map(np.concatenate, zip(*(vars(each).values() for each in pulls[view]), strict=True))
        return meshes[view].pulled(Pulls(places, goals, weights * warped[view].cell_width ** 2))

    widest: dict[int, float] = defaultdict(float)  # a photo whose ties are all nearly closed skips the first rounds
    for part, each in ties.items():
        for view in (part.a, part.b):
            widest[view] = max(widest[view], each.gaps().max())
    for tolerance in _TOLERANCES:
        due = [view for view in free if widest[view] > tolerance / 2 or tolerance == _TOLERANCES[-1]]
        pulls = defaultdict(list)
        for part in (part for part in ties if part.a in due or part.b in due):
            for view, side in zip((part.a, part.b), pulls_of(part, tolerance), strict=True):
                pulls[view].append(side)
        meshes |= dict(zip(due, workers.map(partial(pulled, pulls=pulls), due), strict=True))
    return held | {view: meshes[view].bounded() for view in free}


def _better_unwarped(
    before: Sequence[WarpedPreview], after: Sequence[WarpedPreview], labels: Integers
) -> Integers | None:
    """The labels of the best seam between two photos as they were, unless the warp has made a better one possible."""

    def best(a: WarpedPreview, b: WarpedPreview, toll: Floats | float) -> tuple[Integers, float]:
        cost = difference_cost(grey_of(a.colour), grey_of(b.colour), a.covered & b.covered, toll) + placing_cost(a, b)
        return seams.cheapest_seam(a, b, labels, cost)

    moves = sum(length(new.points - old.points) / old.cell_width for old, new in zip(before, after, strict=True))
    unwarped, price = best(before[0], before[1], 0)
    return unwarped if price <= best(after[0], after[1], _TOLL * moves)[1] else None
