"""Smooth fields over a photo. They live in the photo's own frame, where there is no wrap and no pole."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from stitcher.compose.warped_preview import WarpedPreview
from stitcher.geometry.box import Box
from stitcher.image import grid
from stitcher.image.raster import Raster
from stitcher.runtime.arrays import Floats

_BORDER = 1 / 16  # of the diagonal, beyond the photo's edge, since displacement may bring such points inside
_SIGMA = 1.5  # of the blur, in cells of each level of the pyramid


def field_points(photo: WarpedPreview, cells: int) -> Floats:
    """The points (m, n, 2) of a photo at which a field has its values, with so many cells along the diagonal.

    No field is finer than the small canvas, which bounds the memory of all fields together.
    """
    view = photo.view
    cells = min(cells, math.ceil(view.diagonal / photo.cell_width))
    step = math.ceil(view.diagonal / cells)
    return grid.cell_points(view.box.reduced(step).grown(round(cells * _BORDER)), step)


def as_field(points: Floats, values: Floats) -> Raster:
    """From values (m, n, channels) at `field_points`."""
    x, y = points[0, 0].tolist()
    pixels = np.ascontiguousarray(values[..., 0] if values.shape[2] == 1 else values, np.float32)
    return Raster(pixels, float(points[0, 1, 0] - x), (x, y))


def spread(points: Floats, places: Floats, values: Floats, weights: Floats, levels: Sequence[int]) -> Floats:
    """A field at `points` that takes the values (k, channels) at places (k, 2) along a line, and fades away from it.

    Each level, the widest first, adds a blur of what the wider ones left over. So the mean of a difference is spread
    far and its detail stays near, as in multi-band blending. Level L reaches about 3 · 2ᴸ cells. A weight is the
    length, in photo pixels, of the line that a place stands for; less if it is not fully trusted.
    """
    frame = as_field(points, points)
    places = frame.from_photo(places.astype(np.float32))
    whole = Box.of(points)
    field = np.zeros((whole.height, whole.width, values.shape[1]), np.float32)
    for level in levels:
        size, cells = 2**level, whole.reduced(2**level)
        x, y = ((places + 0.5) // size).astype(int).clip(0, (cells.width - 1, cells.height - 1)).T
        left_over = np.column_stack([values - grid.sample(field, places).reshape(values.shape), np.ones(len(values))])
        sums = [
            np.bincount(y * cells.width + x, column * weights / (size * frame.step), cells.area)
            for column in left_over.T
        ]
        binned: Floats = np.stack(sums, -1).reshape(cells.height, cells.width, -1).astype(np.float32)
        binned = cv2.GaussianBlur(binned, (0, 0), _SIGMA, borderType=cv2.BORDER_CONSTANT)
        # A trusted line leaves a density of 0.27 on itself: there the band takes 3/4 of what is left.
        band = binned[..., :-1] / (binned[..., -1:] + 0.09)
        band = cv2.resize(band, None, fx=size, fy=size, interpolation=cv2.INTER_CUBIC)
        field += band[whole.slices].reshape(field.shape)
    return field
