"""Makes up what no photo shows: sky by a smooth continuation, and the rest by patches of the photos nearby."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import cv2
import numpy as np

from stitcher.compose.overview import Overview
from stitcher.compose.warped_preview import WarpedPreview, WrappedGrid
from stitcher.geometry.box import Box
from stitcher.geometry.canvas import Canvas
from stitcher.geometry.projection import SPHERICAL
from stitcher.image import grid
from stitcher.model.plan import Fill, Grain, Layer, Patch
from stitcher.runtime.arrays import Floats, Mask, Pixels

_MOST_CAP = 0.15  # of the solid angle that was shot; a ring that lacks more around a pole is no sphere
_GRAIN_CELLS = 9  # along the piece of sky whose grain is copied
_PATCHES_ALONG = 12  # a photo's shorter side
_MOST_PATCHES = 600  # beyond it they grow, up to a quarter of a photo, since each is read by itself
_RISE_PRICE = 5  # times that of a step sideways: a scene is layered, from the ground to the sky
_DISTANCE_PRICE = 15  # grey levels of mismatch that weigh as much as fetching a patch from a photo's width away


def with_poles(extent: Floats, small: Canvas, nadir_too: bool) -> Floats:
    """The extent of a picture that is nearly a whole sphere, taken to the zenith. Any other stays as it is."""
    if not (small.is_closed and small.projection.name == SPHERICAL.name):
        return extent
    top, bottom = np.sin(extent[:, 1])
    reaches = [
        1 - abs(near) < _MOST_CAP * (bottom - top) or abs(far) == 1 for near, far in ((top, bottom), (bottom, top))
    ]
    rows = np.where([reaches[0], reaches[1] and nadir_too], (-np.pi / 2, np.pi / 2), extent[:, 1])
    return np.column_stack([extent[:, 0], rows])


def sky_fill(overview: Overview, gaps: Mask, photos: Mapping[int, WarpedPreview], owners: WrappedGrid) -> Fill:
    """For some gaps of the overview."""
    colour = _continued(overview, grid.erode(overview.sky | ~overview.solid, 1) & overview.sky)
    feather = cv2.blur(grid.dilate(gaps, 1).astype(np.float32), (3, 3)) * grid.erode(overview.sky | ~overview.solid, 3)
    return Fill(overview.canvas, colour, feather, _grain(overview, gaps, photos, owners))


def whole_fill(
    overview: Overview,
    gaps: Mask,
    photos: Mapping[int, WarpedPreview],
    layers: Mapping[int, Layer],
    mosaic: Pixels,
    owners: WrappedGrid,
    sky_gaps: Mask | None = None,
) -> Fill:
    """For gaps of any kind. Those in `sky_gaps` get nothing but sky."""
    small = owners.canvas
    skyness = np.clip(4 * overview.skyness - 2.5, 0, 1)
    if sky_gaps is not None:
        skyness[grid.dilate(sky_gaps, 3)] = 1
    colour = _continued(overview, overview.solid)
    if sky := sky_fill(overview, gaps, photos, owners) if overview.sky.any() else None:
        colour += skyness[..., None] * (sky.colour - colour)
    texture = (1 - skyness) * _inside(overview.canvas, small)
    wanted = (_resampled(texture * grid.dilate(gaps, 1), overview.canvas, small) > 0) & grid.dilate(
        owners.values < 0, 2
    )
    patches = tuple(_patches(wanted, photos, layers, mosaic, owners))
    feather = sky.feather * skyness if sky else np.zeros_like(texture)
    return Fill(overview.canvas, colour, feather, sky.grain if sky else None, texture, patches)


def _continued(overview: Overview, known: Mask) -> Floats:
    """The known colours spread over the gaps. Those that meet at a pole become one there."""
    colour, canvas = overview.spread(overview.colour, known if known.any() else overview.solid), overview.canvas
    if overview.is_closed and canvas.projection.name == SPHERICAL.name:
        latitudes = (np.arange(canvas.height) - canvas.centre[1]) / canvas.scale
        for side in (-1, 1):
            from_pole = np.maximum(np.pi / 2 - side * latitudes - 0.5 / canvas.scale, 0)
            cap = from_pole < from_pole[overview.solid.any(1)].min()
            if cap.any():
                mean = colour[cap].mean(1, keepdims=True)
                share = (from_pole[cap] / from_pole[~cap].min()).astype(np.float32)[:, None, None]
                colour[cap] = mean + share * (colour[cap] - mean)
    return colour


def _grain(overview: Overview, gaps: Mask, photos: Mapping[int, WarpedPreview], owners: WrappedGrid) -> Grain | None:
    """The plainest piece of the sky that is neither burnt out, if the rest is not, nor far from the gaps."""
    inner = grid.erode(overview.sky, _GRAIN_CELLS // 2, edge=False)
    near = inner & grid.dilate(gaps, 2 * _GRAIN_CELLS)
    if not (cells := np.argwhere(near if near.any() else inner)).size:
        return None
    levels = np.ascontiguousarray(overview.colour[..., 0])
    ranges = cv2.morphologyEx(levels, cv2.MORPH_GRADIENT, np.ones((_GRAIN_CELLS,) * 2, np.uint8))[*cells.T]
    seen = levels[*cells.T]
    y, x = cells[(ranges + np.abs(seen - np.median(seen)) / 4).argmin()]
    small = owners.canvas
    x, y, _ = np.rint(small.matrix @ np.linalg.solve(overview.canvas.matrix, (x, y, 1))).astype(int).tolist()
    if (photo := photos.get(int(owners.read(Box.from_rect(x, y, 1, 1))[0, 0]))) is None:
        return None
    point = photo.camera.photo_from_world(small.world_from_canvas(np.array(float(x)), np.array(float(y))))
    reach = math.ceil(_GRAIN_CELLS / 2 * photo.camera.resolution / overview.canvas.scale)
    x, y = np.rint(point).astype(int).tolist()
    box = Box(x, y, x, y).grown(reach) & photo.view.box
    return Grain(photo.view, box, photo.camera.resolution) if box.area else None


def _resampled(field: Floats, source: Canvas, target: Canvas) -> Floats:
    matrix = (target.matrix @ np.linalg.inv(source.matrix))[:2]
    return cv2.warpAffine(field, matrix, (target.width, target.height), borderMode=cv2.BORDER_REPLICATE)


def _inside(canvas: Canvas, small: Canvas) -> Floats:
    """1 on the small canvas, where patches can lie. It fades towards those edges that `canvas` runs past."""
    inside = np.zeros((canvas.height, canvas.width), np.float32)
    inside[(canvas.box_around(small.corners(small.box)) & canvas.box).slices] = 1
    return np.clip(2 * cv2.blur(inside, (9, 9)) - 1, 0, 1)


def _patches(
    wanted: Mask, photos: Mapping[int, WarpedPreview], layers: Mapping[int, Layer], mosaic: Pixels, owners: WrappedGrid
) -> Iterator[Patch]:
    """Image quilting (Efros and Freeman, 2001), from the rim of each gap inwards.

    Each block takes the piece of the nearest photo that agrees best with what is already around it.
    """
    small, side = owners.canvas, float(np.median([np.count_nonzero(each.covered) for each in photos.values()])) ** 0.5
    size = max(4, round(min(max(side / _PATCHES_ALONG, math.sqrt(wanted.sum() / _MOST_PATCHES)), side / 4)))
    overlap, gaps = max(2, size // 3), owners.values < 0
    distances, nearest = grid.nearest(~gaps)
    nearest_owner = owners.values[~gaps][nearest]
    known, channels = WrappedGrid(small, False, bool), []
    known.values[:] = ~gaps
    for values in np.moveaxis(np.atleast_3d(mosaic), 2, 0):
        channels.append(WrappedGrid(small, 0, np.uint8))
        channels[-1].values[:] = values
    starts = ((x, y) for y in range(0, small.height, size) for x in range(0, small.width, size))
    blocks = [box for x, y in starts if wanted[(box := Box.from_rect(x, y, size, size)).slices].any()]
    ramp = np.minimum(np.arange(size + 2 * overlap), np.arange(size + 2 * overlap)[::-1]) / (2 * overlap)
    weight = np.rint(255 * np.sqrt(np.outer(ramp.clip(0, 1), ramp.clip(0, 1)))).astype(np.uint8)
    room = {view: _room(photo.covered, len(weight)) for view, photo in photos.items()}
    for block in sorted(blocks, key=lambda block: distances[block.slices].mean()):
        box, view = block.grown(overlap), int(np.bincount(nearest_owner[block.slices].ravel()).argmax())
        if not room[view].any() and not room[view := max(room, key=lambda view: room[view].sum())].any():
            return
        photo, seen = photos[view], known.read(box)
        template = np.dstack([channel.read(box) for channel in channels])
        errors = cv2.matchTemplate(photo.colour, template, cv2.TM_SQDIFF, mask=seen.view(np.uint8))
        x, y = grid.cell_centres(Box.of(errors).moved(photo.box.left - box.left, photo.box.top - box.top))
        across = (x + small.width / 2) % small.width - small.width / 2 if small.is_closed else x
        costs = (
            np.sqrt(errors.clip(0) / max(1, seen.sum() * len(channels)))
            + _DISTANCE_PRICE * np.hypot(across, _RISE_PRICE * y) / side
        )
        row, column = np.unravel_index(np.where(room[view], costs, np.inf).argmin(), costs.shape)
        piece = np.atleast_3d(photo.colour)[row : row + box.height, column : column + box.width]
        for channel, values in zip(channels, np.moveaxis(piece, 2, 0), strict=True):
            channel.write(box, values, ~seen)
        known.write(box, True, ~seen)
        shift = (float(x[0, column]) / small.scale, float(y[row, 0]) / small.scale)
        yield Patch(replace(layers[view], cells=box, weight=weight, fringe=np.zeros_like(seen)), shift)


def _room(covered: Mask, size: int) -> Mask:
    """The top left corners of the squares that lie well within the photo."""
    sums = cv2.integral(grid.erode(covered, 2).view(np.uint8))
    return np.asarray(sums[size:, size:] - sums[size:, :-size] - sums[:-size, size:] + sums[:-size, :-size] == size**2)
