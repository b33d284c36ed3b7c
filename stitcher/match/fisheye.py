"""The lens of fisheye photos, from their field of view and their image circle."""

from collections.abc import Mapping
from dataclasses import replace

import cv2
import numpy as np

from stitcher.geometry.box import Box
from stitcher.geometry.lens import Lens
from stitcher.image import grid
from stitcher.model.alignment import Preview

_DARK = 20  # grey levels; outside the image circle no photo is brighter
_RIM = 0.98  # share of the circle's radius that is kept: its very edge is dim and fringed
_LEAST_DARK_SHARE = 0.03  # of the frame; less is a dark corner of the scene


def fisheye_lenses(previews: Mapping[int, Preview], fov: float) -> dict[int, Lens]:
    by_size: dict[Box, list[Preview]] = {}
    for preview in previews.values():
        by_size.setdefault(preview.view.box, []).append(preview)
    lenses = {box: _lens(alike, fov) for box, alike in by_size.items()}
    return {id: lenses[preview.view.box] for id, preview in previews.items()}


def within_circle(preview: Preview, lens: Lens) -> Preview:
    """The preview with what lies outside the image circle made transparent."""
    grey = preview.grey
    shown = lens.shows(grey.to_photo(grid.cell_points(grey.box)))
    return replace(preview, grey=replace(grey, opaque=shown if grey.opaque is None else shown & grey.opaque))


def _lens(previews: list[Preview], fov: float) -> Lens:
    photo, grey = previews[0].view, previews[0].grey
    lens = Lens(photo.width, photo.height, photo.width / np.radians(fov), fisheye=True)
    lit = cv2.medianBlur(np.maximum.reduce([preview.grey.pixels for preview in previews]), 5) > _DARK
    if not lit.any():
        return lens
    (x, y), radius = cv2.minEnclosingCircle(cv2.findNonZero(lit.view(np.uint8)))
    shift_x, shift_y = (grey.to_photo(np.array([x, y])) - lens.centre).tolist()
    circular = lens._replace(shift_x=shift_x, shift_y=shift_y, circle=radius * grey.step * _RIM)
    unlit = 1 - np.mean(within_circle(previews[0], circular._replace(circle=radius * grey.step)).grey.opaque)  # type: ignore[arg-type]
    return circular if unlit > _LEAST_DARK_SHARE else lens
