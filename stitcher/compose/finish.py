"""Leaves a picture without gaps, as far as the options allow: what is cropped off, and what is filled."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from stitcher.compose.crop import crop_box
from stitcher.compose.fill import sky_fill, whole_fill, with_poles
from stitcher.compose.overview import Overview, mosaic, pieces_of
from stitcher.compose.warped_preview import WarpedPreview, WrappedGrid
from stitcher.geometry.box import Box
from stitcher.geometry.canvas import Canvas
from stitcher.image import grid
from stitcher.model.options import Options
from stitcher.model.plan import Fill, Layer
from stitcher.runtime.arrays import Floats, Mask

_MOSTLY_SKY = 0.8  # share of a gap, and of all a frame's gaps; a saved crop may end a cell or so past the sky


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
    """A `frame` is not cropped. Its sky is filled only if that is about all it lacks, as in a project that we saved."""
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
        keeps_zenith = fills_sky and corners[0, 1] <= -np.pi / 2
        if not (box := crop_box(overview, fills_sky, keeps_zenith, keeps_holes=bool(options.fill))).area:
            return as_it_is
        corners = overview.canvas.corners(box).clip(corners[0], corners[1])
    gaps = np.zeros_like(overview.solid)
    gaps[box.slices] = ~overview.solid[box.slices]
    if not gaps.any():
        return Finish(corners, has_gaps=False)
    if options.fill:
        made_up, fill = gaps, whole_fill(overview, gaps, draft.photos, draft.layers, colour, draft.owners)
    else:
        pinholes = gaps & overview.pinholes
        made_up = _sky_gaps(overview, gaps) | pinholes
        if not (fills_sky and made_up.any()) or (frame and made_up.sum() < _MOSTLY_SKY * gaps.sum()):
            return Finish(corners, has_gaps=True)
        if pinholes.any():
            fill = whole_fill(overview, made_up, draft.photos, draft.layers, colour, draft.owners, made_up & ~pinholes)
        else:
            fill = sky_fill(overview, made_up, draft.photos, draft.owners)
        if (left_open := gaps & ~made_up).any():
            fill = replace(fill, left_open=grid.dilate(left_open, 1).astype(np.float32))
    cells = _cells(small, corners)
    shown = sum(np.count_nonzero(draft.owners.values[part.slices] >= 0) for part in [cells & small.box] if part.area)
    filled = (1 - shown / max(cells.area, 1)) * float(made_up.sum() / gaps.sum())
    return Finish(corners, fill.left_open is not None, fill, filled)


def _sky_gaps(overview: Overview, gaps: Mask) -> Mask:
    """Whole gaps. The corners around a little planet count as one, since a single filled one would look broken."""
    labels, areas, skies = pieces_of(gaps, overview.open_sky)
    sky: Mask = (skies > _MOSTLY_SKY * areas).take(labels)
    if overview.pole is not None and (around := gaps & ~overview.holes).any():
        sky[around] = overview.open_sky[around].mean() > _MOSTLY_SKY
    return sky


def _cells(canvas: Canvas, corners: Floats) -> Box:
    """Those whose centres lie in a rectangle of the plane."""
    return canvas.box_around(corners + np.array([[0.5], [-0.5]]) / canvas.scale)
