"""Plans for tiles whose values are measurements: an exact mosaic, or any picture with its gains taken out."""

import math
from collections.abc import Mapping
from dataclasses import replace

import cv2
import numpy as np

from stitcher.compose.crop import best_rectangle
from stitcher.compose.exposure import shading_terms
from stitcher.geometry.box import Box
from stitcher.geometry.canvas import Canvas
from stitcher.geometry.projection import SUBJECT_PLANE
from stitcher.image import grid
from stitcher.image.raster import Raster
from stitcher.image.tone import Tone
from stitcher.model.alignment import Alignment, Preview
from stitcher.model.options import Options
from stitcher.model.plan import Exposure, Layer, Plan
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats, Mask

_CELLS = 64  # along a tile's diagonal; they serve only for reduced pictures


def exact_plan(alignment: Alignment, previews: Mapping[int, Preview], options: Options) -> Plan:
    """For cameras that differ by a shift alone. Each is moved to the nearest whole pixel."""
    ids, cameras = sorted(alignment.cameras), alignment.cameras
    views, scale = {id: previews[id].view for id in ids}, cameras[ids[0]].resolution
    places = np.array([alignment.corner(id) for id in ids])
    # Rounding about the usual fraction keeps tiles together that lie whole pixels apart.
    places -= np.angle(np.exp(2j * np.pi * places).sum(0)) / (2 * np.pi)
    corners = np.rint(places).astype(int)
    origin = corners.min(0)
    boxes = {id: views[id].box.moved(*corner) for id, corner in zip(ids, (corners - origin).tolist(), strict=True)}
    whole = Box(0, 0, *np.max([box[2:] for box in boxes.values()], axis=0).tolist())
    shown, has_gaps = _framed(boxes, whole, crop=bool(options.crop))
    full = Canvas(SUBJECT_PLANE, scale, tuple((-origin - 0.5).tolist()), whole.width, whole.height)
    cell = max(1, round(min(view.diagonal for view in views.values()) / _CELLS))
    small = full.reduced(cell)
    owners, nearest = np.full((small.height, small.width), -1), np.full((small.height, small.width), np.inf)
    for id, box in boxes.items():
        cells = box.reduced(cell)
        distances = np.linalg.norm(grid.cell_points(cells, cell) - np.add(box[:2], box[2:]) / 2, axis=-1)
        owners[cells.slices][distances < nearest[cells.slices]] = id
        np.minimum(nearest[cells.slices], distances, out=nearest[cells.slices])

    def layer(id: int) -> Layer:
        box, cells = boxes[id], boxes[id].reduced(cell)
        middle = (np.add(box[:2], box[2:]) / 2 - 0.5 - full.centre) / scale
        weight = np.where(owners[cells.slices] == id, 255, 16).astype(np.uint8)  # a little where an owner falls short
        weight = np.pad(cv2.copyMakeBorder(weight, 1, 1, 1, 1, cv2.BORDER_REPLICATE), 1)
        exposure, gain = _no_gain(views[id], np.atleast_3d(previews[ids[0]].colour.pixels).shape[2])
        return Layer(
            view=views[id],
            camera=replace(cameras[id], position=np.array([*middle, 0])),
            cells=cells.grown(2),
            weight=weight,
            fringe=weight > 0,
            exposure=exposure,
            gain=gain,
            tone=Tone(),
            touch_up=None,
            displacement=None,
        )

    canvas = full.cropped(shown)
    if (factor := math.sqrt((options.max_megapixels or math.inf) * 1e6 / shown.area)) < 1:
        x, y = ((each + 0.5) * factor - 0.5 for each in canvas.centre)
        canvas = Canvas(SUBJECT_PLANE, scale * factor, (x, y), *(max(1, int(s * factor)) for s in canvas.box[2:]))
    return Plan(
        canvas=canvas,
        small=small,
        owners=owners,
        layers=tuple(map(layer, ids)),
        has_gaps=has_gaps or any(previews[id].colour.opaque is not None for id in ids),
        scale=canvas.scale / scale,
        seam_error=_seam_error(boxes, alignment, previews),
        tiles={id: box.moved(*origin.tolist()) for id, box in boxes.items()},
        roundings=dict(zip(ids, places - corners, strict=True)),
    )


def linear(plan: Plan) -> Plan:
    """Gains act on the samples as they are. Curves and touch-ups were fitted to previews, which have another scale."""
    return replace(plan, layers=tuple(replace(layer, tone=Tone(), touch_up=None) for layer in plan.layers))


def without_gains(plan: Plan) -> Plan:
    def plain(layer: Layer) -> Layer:
        exposure, gain = _no_gain(layer.view, len(layer.exposure.gains))
        return replace(layer, exposure=exposure, gain=gain, tone=Tone(), touch_up=None)

    return replace(plan, layers=tuple(map(plain, plan.layers)))


def _no_gain(view: View, channels: int) -> tuple[Exposure, Raster]:
    exposure = Exposure(np.ones(channels), np.zeros_like(shading_terms(view, np.zeros(2))), 0, 0.5)
    return exposure, Raster(np.ones((2, 2, channels), np.float32).squeeze(), max(view.box))


def _framed(boxes: Mapping[int, Box], whole: Box, crop: bool) -> tuple[Box, bool]:
    """The picture's box, and whether it has gaps. The tiles' edges cut it into rectangles that are covered or not."""
    sides = np.array(list(boxes.values()))
    xs, ys = np.unique(sides[:, ::2]), np.unique(sides[:, 1::2])
    covered: Mask = np.zeros((len(ys) - 1, len(xs) - 1), bool)
    for (left, right), (top, bottom) in zip(
        xs.searchsorted(sides[:, ::2]), ys.searchsorted(sides[:, 1::2]), strict=True
    ):
        covered[top:bottom, left:right] = True
    if not crop:
        return whole, not covered.all()
    best = best_rectangle(covered, np.outer(np.diff(ys), np.diff(xs)).astype(float))
    return Box(int(xs[best.left]), int(ys[best.top]), int(xs[best.right]), int(ys[best.bottom])), False


def _seam_error(boxes: Mapping[int, Box], alignment: Alignment, previews: Mapping[int, Preview]) -> float:
    """The mean difference at the matched points, in grey levels."""

    def levels(id: int, points: Floats) -> Floats:
        colour = previews[id].colour
        return grid.sample(colour.pixels, colour.from_photo(points).astype(np.float32)).astype(float)

    steps = [
        np.abs(levels(a, link.points.in_a) - levels(b, link.points.in_a + boxes[a][:2] - boxes[b][:2])).mean()
        for link in alignment.links
        for a, b in [link.key]
    ]
    return float(np.mean(steps)) if steps else 0
