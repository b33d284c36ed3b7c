"""Composes each photo by itself, whole, for a blender or an editor to put together."""

from dataclasses import replace

import numpy as np

from stitcher.compose.framing import extent_of
from stitcher.compose.warped_preview import MARGIN, photo_map
from stitcher.compose.wrapped_grid import turns
from stitcher.geometry.box import Box
from stitcher.image import grid
from stitcher.model.plan import Layer, Plan


def single_layer(layer: Layer, plan: Plan) -> tuple[Box, Plan] | None:
    """The pixels of the picture that a photo may cover, and its composition on those; None if there are none."""
    canvas, small = plan.canvas, plan.small
    cells = small.box_around(extent_of([layer.camera], small.projection)).grown(MARGIN)
    covered = layer.camera.lens.shows(photo_map(layer.camera, small, cells, layer.displacement))
    reached = grid.dilate(covered, 1)
    bounds = grid.bounds(reached).moved(cells.left, cells.top)
    parts = [canvas.box_around(small.corners(bounds.moved(turn, 0))) & canvas.box for turn in turns(small)]
    if not (parts := [part for part in parts if part.area and bounds.area]):
        return None
    place = parts[0]._replace(left=min(part.left for part in parts), right=max(part.right for part in parts))
    whole = replace(layer, cells=cells, weight=reached * np.uint8(255), fringe=reached)
    return place, replace(plan, canvas=canvas.cropped(place), layers=[whole], has_gaps=True)
