"""Closes what is left at the seams. Each photo goes halfway to meet its neighbour, in place and in colour."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from stitcher.compose.comparison import Comparison
from stitcher.compose.fields import as_field, field_points, spread
from stitcher.compose.seams import seam_between
from stitcher.compose.warped_preview import WarpedPreview
from stitcher.image import grid
from stitcher.image.raster import Raster
from stitcher.image.tone import PEDESTAL
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats, Integers

_FIELD_CELLS = 128  # along the diagonal
_LEVELS = (3, 3, 2, 1, 0)  # see `fields.spread`
_COLOUR_WINDOW = (5, 5)  # cells
_LEAST_TRUST = 0.1  # in flow that was only filled in from around


@dataclass(frozen=True)
class Edge:
    """One photo's side of a seam, and what would close the seam there."""

    places: Floats  # (n, 2) in the photo
    log_gains: Floats  # (n, channels)
    colour_trust: Floats  # (n,), in photo pixels of seam
    shifts: Floats  # (n, 2) in photo pixels
    shift_trust: Floats
    differences: Floats  # (n,) grey levels of detail that no field will close


def edges_of(
    a: WarpedPreview, b: WarpedPreview, ground: Integers, comparison: Comparison, scale: float
) -> dict[int, Edge]:
    """Both sides of the seam between two photos; `scale` is the small canvas's."""
    shared, cell = a.covered & b.covered, a.camera.resolution / scale  # a cell's width in photo pixels
    at = np.nonzero(seam_between(ground, a.id, b.id) & shared)
    if not len(at[0]):
        return {}
    cells = np.column_stack(at[::-1]).astype(np.float32)
    flow, flow_trust = np.zeros_like(cells), np.ones(len(cells))
    if comparison.flow:
        flow, flow_trust = comparison.flow.shifts[at], comparison.flow.trust[at] + _LEAST_TRUST
    trust = (1 - comparison.changed[at]) * cell / 2  # a seam is two cells wide
    sides = ((a, cells - flow / 2), (b, cells + flow / 2))
    broad_a, broad_b = (
        grid.sample(cv2.boxFilter(patch.colour, cv2.CV_32F, _COLOUR_WINDOW), seen).reshape(len(cells), -1)
        for patch, seen in sides
    )
    fine_a, fine_b = (grid.sample(patch.colour, seen).reshape(len(cells), -1) for patch, seen in sides)
    differences = np.abs(fine_a - broad_a - (fine_b - broad_b)).mean(1)
    half_step = np.log((broad_b + 255 * PEDESTAL) / (broad_a + 255 * PEDESTAL)) / 2
    # A difference with no detail in it is a step in tone, however large: it cannot be a thing that moved.
    colour_trust = np.maximum(trust, cell / 2 / (1 + differences**2))
    return {
        patch.id: Edge(
            patch.points[at],
            half_step * sign,
            colour_trust,
            grid.sample(patch.points, seen) - patch.points[at],
            flow_trust * cell / 2,
            differences,
        )
        for (patch, seen), sign in zip(sides, (1, -1), strict=True)
    }


def touch_up(view: View, edges: Sequence[Edge]) -> Raster | None:
    if not edges:
        return None
    field = _spread(view, [(edge.places, edge.log_gains, edge.colour_trust) for edge in edges])
    return replace(field, pixels=np.exp(field.pixels))


def displacement(view: View, edges: Sequence[Edge]) -> Raster | None:
    if not any(edge.shifts.any() for edge in edges):
        return None
    return _spread(view, [(edge.places, edge.shifts, edge.shift_trust) for edge in edges])


def _spread(view: View, samples: Sequence[tuple[Floats, Floats, Floats]]) -> Raster:
    points = field_points(view, _FIELD_CELLS)
    places, values, trust = map(np.concatenate, zip(*samples, strict=True))
    return as_field(points, spread(points, places, values, trust, _LEVELS))
