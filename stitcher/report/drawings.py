"""The report's line drawings, as SVG path data."""

from collections.abc import Iterable

import cv2
import numpy as np

from stitcher.geometry.canvas import Canvas
from stitcher.image import grid
from stitcher.model.alignment import Matches
from stitcher.model.plan import Layer, Plan
from stitcher.runtime.arrays import Floats

_OUTLINE_POINTS = 32  # on each side of a photo
_MOST_MATCHES = 60  # drawn of each kind; more would hide the photos
_SEAM_TOLERANCE = 0.7  # cells by which a drawn seam may stray; straightens the steps of a diagonal


def outline(layer: Layer, canvas: Canvas) -> str:
    """A photo's edge on the canvas, broken where it wraps or leaves the projection."""
    edge = layer.camera.lens.outline(_OUTLINE_POINTS)
    with np.errstate(all="ignore"):
        points = canvas.canvas_from_world(layer.camera.world_from_photo(np.vstack([edge, edge[:1]])))
        steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    return _path(np.split(points, 1 + np.flatnonzero(~(steps < max(canvas.width, canvas.height) / 2))))


def seams(plan: Plan) -> str:
    """Where one photo hands over to another, on the canvas."""
    owners, lines = plan.owners, []
    canvas_from_small = plan.canvas.matrix @ np.linalg.inv(plan.small.matrix)
    for layer in plan.layers:
        if not (box := layer.cells.grown(1) & plan.small.box).area:
            continue
        if plan.small.is_closed:  # its cells may continue at the other edge
            box = box._replace(left=0, right=plan.small.width)
        near = owners[box.slices]
        later = grid.dilate(near > layer.view.id, 1)  # so that each seam is drawn once
        borders, _ = cv2.findContours((near == layer.view.id).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        for border in (each.reshape(-1, 2) for each in borders):
            for run in np.split(border, np.flatnonzero(~later[border[:, 1], border[:, 0]])):
                if len(run) > 2:
                    corners = cv2.approxPolyDP(run[1:], _SEAM_TOLERANCE, closed=False).reshape(-1, 2) + box[:2]
                    lines.append(corners * canvas_from_small[0, 0] + canvas_from_small[:2, 2])
    return _path(lines)


def match_lines(matches: Matches, scale_a: float, scale_b: float, left_of_b: float) -> str:
    """From each point in photo a to its match in photo b, which is drawn beside it."""
    some = matches.spread(min(len(matches), _MOST_MATCHES))
    return _path(np.stack([some.in_a * scale_a, some.in_b * scale_b + (left_of_b, 0)], axis=1))


def _path(lines: Iterable[Floats]) -> str:
    return "".join("M" + " ".join(f"{x:.0f},{y:.0f}" for x, y in line) for line in lines if len(line) > 1)
