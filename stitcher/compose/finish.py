"""Leaves a picture without gaps, as far as the options allow: what is cropped off, and what is filled."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stitcher.compose.crop import crop_box
from stitcher.compose.fill import sky_fill, whole_fill, with_poles
from stitcher.compose.overview import Overview, mosaic
from stitcher.compose.warped_preview import WarpedPreview, WrappedGrid
from stitcher.geometry.box import Box
from stitcher.geometry.canvas import Canvas
from stitcher.model.options import Options
from stitcher.model.plan import Fill, Layer
from stitcher.runtime.arrays import Floats, Mask

_MOSTLY_SKY = 0.8  # share of a frame's gaps that must be sky; a saved crop ends where the sky does, within a cell or so


@dataclass(frozen=True)
class Draft:
    """The picture on the small canvas, with its exposure and seams decided."""

    photos: Mapping[int, WarpedPreview]
    layers: Mapping[int, Layer]
    owners: WrappedGrid
    solid: Mask  # from geometry, so true black is no gap
    extent: Floats
    down: Floats | None  # None for a flat subject


@dataclass(frozen=True)
class Finish:
    corners: Floats  # of the picture, in the projection's plane
    has_gaps: bool
    fill: Fill | None = None
    filled: float = 0


def finished(draft: Draft, options: Options, frame: Canvas | None) -> Finish:
    """A `frame` is not cropped. Its sky is filled only if that leaves no gap, as in a project that we saved."""
    small, is_flat = draft.owners.canvas, draft.down is None
    crops = not frame and (not (is_flat or options.fill) if options.crop is None else options.crop)
    fills_all = bool(options.fill) and not crops
    # Each run of a template must give the same picture of the same scene, so nothing may hang on what the photos show.
    is_blind = options.template is not None and not frame
    fills_sky = options.fill is not False and options.crop is not False and not is_flat and not is_blind
    corners = frame.corners(frame.box) if frame else draft.extent
    as_it_is = Finish(
        corners, has_gaps=not (small.is_closed and draft.solid.all() and _cells(small, corners) == small.box)
    )
    if not (crops or fills_all or (frame and fills_sky)) or not draft.solid.any():
        return as_it_is
    if not frame and (fills_all or fills_sky):
        corners = with_poles(corners, small, nadir_too=fills_all)
    if small.is_closed and not frame:
        corners = np.column_stack([(-np.pi, np.pi), corners[:, 1]])
    colour, _ = mosaic(draft.photos.values(), small, draft.owners)
    overview = Overview.of(
        small, np.zeros_like(colour) if is_blind and crops else colour, draft.solid, draft.down, corners
    )
    box = _cells(overview.canvas, corners) & overview.canvas.box
    if crops:
        if not (box := crop_box(overview, fills_sky, keeps_zenith=fills_sky and corners[0, 1] <= -np.pi / 2)).area:
            return as_it_is
        corners = overview.canvas.corners(box).clip(corners[0], corners[1])
    elif not fills_all and overview.open_sky[box.slices].sum() <= _MOSTLY_SKY * (~overview.solid[box.slices]).sum():
        return as_it_is
    if fills_all:
        fill = whole_fill(overview, draft.photos, draft.layers, colour, draft.owners)
    else:
        fill = sky_fill(overview, box, draft.photos, draft.owners)
    cells = _cells(small, corners)
    shown = sum(np.count_nonzero(draft.owners.values[part.slices] >= 0) for part in [cells & small.box] if part.area)
    return Finish(corners, False, fill, 1 - shown / max(cells.area, 1) if fill else 0)


def _cells(canvas: Canvas, corners: Floats) -> Box:
    """Those whose centres lie in a rectangle of the plane."""
    return canvas.box_around(corners + np.array([[0.5], [-0.5]]) / canvas.scale)
