"""Compares neighbouring photos, moves the borders between them to where they show least, and measures what is left."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stitcher.compose import seams
from stitcher.compose.comparison import Comparison, compare
from stitcher.compose.seam_correction import Edge, edges_of
from stitcher.compose.warped_preview import Overlap, WarpedPreview
from stitcher.compose.wrapped_grid import WrappedGrid
from stitcher.geometry.box import Box
from stitcher.geometry.canvas import Canvas
from stitcher.image import grid
from stitcher.model.alignment import Alignment, Preview
from stitcher.runtime.workers import Workers

_VISIBLE_ERROR = 0.4  # preview pixels; a pair that fits better than this has no parallax to close
_DETOUR = 70  # cells, about a quarter of a photo's width: how far a seam may move
_CONTEXT = 10  # cells around the two photos' ground, for the flow, and for what other seams may yet give them


@dataclass(frozen=True)
class Joins:
    owners: WrappedGrid  # the photo of each cell
    plain: WrappedGrid  # the cells near seams in which there is no detail
    edges: Mapping[int, list[Edge]]  # each photo's sides of its seams

    @property
    def error(self) -> float:
        differences = [edge.differences for edges in self.edges.values() for edge in edges]
        return float(np.concatenate(differences).mean()) if differences else 0


def parallax_test(alignment: Alignment, previews: Mapping[int, Preview]) -> Callable[[Overlap], bool]:
    """Where the cameras fit to a fraction of a pixel, optical flow would add only its own noise."""
    misfits = {
        link.key: float(np.percentile(alignment.errors(link), 95)) / previews[link.b].grey.step
        for link in alignment.links
    }
    usual = float(np.median(list(misfits.values()))) if misfits else 0
    return lambda overlap: max(usual, misfits.get((overlap.a, overlap.b), 0)) > _VISIBLE_ERROR


def join(
    patches: dict[int, WarpedPreview],
    overlaps: Sequence[Overlap],
    small: Canvas,
    wants_flow: Callable[[Overlap], bool],
    workers: Workers,
) -> Joins:
    owners, plain = seams.most_central(patches.values(), small), WrappedGrid(small, False, bool)

    def compared(overlap: Overlap, detour: int = _DETOUR) -> tuple[Overlap, Comparison] | None:
        """On the part of the overlap in which their seam can lie: in a dense set, that is a small part."""
        if not (seam := _seam_box(overlap, owners)).area:
            return None
        ground = owners.read(overlap.box)
        theirs = grid.bounds((ground == overlap.a) | (ground == overlap.b)).moved(*overlap.box[:2])
        part = replace(overlap, box=overlap.box & seam.grown(detour) & theirs.grown(_CONTEXT))
        return part, compare(*part.parts(patches), wants_flow(overlap))

    def sides(overlap: Overlap) -> dict[int, Edge]:
        seam, found = _seam_box(overlap, owners), first.get(overlap)
        if not (found and seam & found[0].box == seam) and not (found := compared(overlap, 2 * _CONTEXT)):
            return {}
        part, comparison = found
        ground = owners.read(part.box)
        plain.write(part.box, True, comparison.plain & ((ground == part.a) | (ground == part.b)))
        return edges_of(*part.parts(patches), ground, comparison, small.scale)

    neighbours = seams.with_seams(overlaps, owners)
    first = dict(zip(neighbours, workers.map(compared, neighbours, "Finding seams"), strict=True))
    seams.cut(owners, patches, dict(filter(None, first.values())), workers)
    edges = defaultdict(list)
    for both in workers.map(sides, seams.with_seams(overlaps, owners)):
        for view, edge in both.items():
            edges[view].append(edge)
    return Joins(owners, plain, edges)


def _seam_box(overlap: Overlap, owners: WrappedGrid) -> Box:
    return grid.bounds(seams.seam_between(owners.read(overlap.box), overlap.a, overlap.b)).moved(*overlap.box[:2])
