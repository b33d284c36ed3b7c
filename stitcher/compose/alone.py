"""Composes each photo by itself, whole, for a blender or an editor to put together."""

from dataclasses import replace

import numpy as np

from stitcher.compose.framing import extent_of
from stitcher.compose.patches import MARGIN, photo_map
from stitcher.compose.sheet import turns
from stitcher.geometry import grid
from stitcher.geometry.box import Box
from stitcher.records.composition import Composition, Layer


def alone(layer: Layer, composition: Composition) -> tuple[Box, Composition] | None:
    """The pixels of the picture that a photo may cover, and its composition on those; None if there are none."""
    canvas, small = composition.canvas, composition.small
    cells = small.box_around(extent_of([layer.camera], small.projection)).grown(MARGIN)
    covered = layer.camera.lens.shows(photo_map(layer.camera, small, cells, layer.displacement))
    reached = grid.spread_out(covered, 1)
    bounds = grid.bounds(reached).moved(cells.left, cells.top)
    parts = [canvas.box_around(small.corners(bounds.moved(turn, 0))) & canvas.box for turn in turns(small)]
    if not (parts := [part for part in parts if part.area and bounds.area]):
        return None
    place = parts[0]._replace(left=min(part.left for part in parts), right=max(part.right for part in parts))
    whole = replace(layer, cells=cells, weight=reached * np.uint8(255), fringe=reached)
    return place, replace(composition, canvas=canvas.cropped(place), layers=[whole], has_gaps=True)
