"""Maps points (..., 2) between a photo and the panorama, just as its pixels were moved. NaN where there is no image."""

import numpy as np

from stitcher.geometry.canvas import Canvas
from stitcher.geometry.rotation import unit
from stitcher.model.plan import Layer
from stitcher.runtime.arrays import Floats

_UNDOING_STEPS = 20  # each cuts the error by the displacement's slope, which is well under 1
_SAME_RAY = 1e-3  # radians


def photo_from_canvas(points: Floats, layer: Layer, canvas: Canvas) -> Floats:
    world = canvas.world_from_canvas(points[..., 0], points[..., 1])
    seen = layer.camera.photo_from_world(world)
    return _if_same(seen + _displacement(seen, layer), world, layer.camera.world_from_photo(seen))


def canvas_from_photo(points: Floats, layer: Layer, canvas: Canvas) -> Floats:
    seen = points
    for _ in range(_UNDOING_STEPS if layer.displacement else 0):
        seen = points - _displacement(seen, layer)
    world = layer.camera.world_from_photo(seen)
    placed = canvas.canvas_from_world(world)
    if canvas.projection.wraps:  # of the copies 360° apart, the one nearest the picture's middle
        period = 2 * np.pi * canvas.scale
        placed[..., 0] -= period * np.round((placed[..., 0] - (canvas.width - 1) / 2) / period)
    return _if_same(placed, world, canvas.world_from_canvas(placed[..., 0], placed[..., 1]))


def _displacement(points: Floats, layer: Layer) -> Floats:
    if not (field := layer.displacement):
        return np.zeros_like(points)
    # Bilinear by hand: cv2.remap rounds to 1/32 of a cell, and scipy takes longer to import than a small job runs.
    last = np.subtract(field.pixels.shape[1::-1], 1)
    at = field.from_photo(np.nan_to_num(points)).clip(0, last)
    cells = np.minimum(at.astype(int), last - 1)
    x, y, across, down = cells[..., 0], cells[..., 1], *np.split(at - cells, 2, axis=-1)
    above, below = (field.pixels[row, x] * (1 - across) + field.pixels[row, x + 1] * across for row in (y, y + 1))
    return np.asarray(above * (1 - down) + below * down)


def _if_same(points: Floats, rays: Floats, rays_back: Floats) -> Floats:
    """A point behind a camera or a planar canvas lands somewhere too, but does not map back to where it came from."""
    return np.where(np.linalg.norm(unit(rays) - unit(rays_back), axis=-1, keepdims=True) < _SAME_RAY, points, np.nan)
