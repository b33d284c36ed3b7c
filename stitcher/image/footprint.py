"""Where a photo lies on a canvas, and which point of the photo each cell shows."""

from collections.abc import Iterable

import numpy as np

from stitcher.geometry.box import Box
from stitcher.geometry.camera import Camera
from stitcher.geometry.canvas import Canvas
from stitcher.geometry.projection import Projection
from stitcher.image import grid
from stitcher.image.filters import values_at
from stitcher.image.raster import Raster
from stitcher.runtime.arrays import Floats

MARGIN = 4  # cells around a photo's footprint: room for a blend, and for an edge that was displaced outwards
_COARSE = 4  # cells between the points at which a projection is evaluated; it errs by 0.03 px on a 12 MP photo
_BEHIND = 2.5  # radians from a fisheye's axis
_FLAT_REACH = 20  # photo diagonals from a camera; a tilted photo may see the horizon of its plane
_OUTLINE_POINTS = 32  # along each side of a photo


def footprint(camera: Camera, canvas: Canvas) -> Box:
    """The cells around a photo, with a margin. They may run past the canvas's edges."""
    return canvas.box_around(_extent(camera, canvas.projection)).grown(MARGIN)


def photo_map(camera: Camera, canvas: Canvas, cells: Box, displacement: Raster | None = None) -> Floats:
    """For each cell of a box, the point of the photo that it shows: float32 (m, n, 2)."""
    coarse = grid.cells_around(cells, _COARSE)
    exact = camera.photo_from_world(canvas.world_from_canvas(*grid.cell_centres(coarse, _COARSE)))
    if camera.lens.fisheye and np.linalg.norm(exact - camera.lens.centre, axis=-1).max() > _BEHIND * camera.lens.focal:
        # Straight behind the lens, neighbours lie on opposite sides of the photo, and their mean lies within it.
        points = camera.photo_from_world(canvas.world_from_canvas(*grid.cell_centres(cells, 1))).astype(np.float32)
    else:
        points = grid.enlarge(exact.astype(np.float32), coarse, _COARSE, cells)
    return points + values_at(displacement, points) if displacement else points


def extent_of(cameras: Iterable[Camera], projection: Projection) -> Floats:
    """The low and the high corner (2, 2) of what the photos cover of the projection's plane."""
    extents = np.array([_extent(camera, projection) for camera in cameras])
    return np.array([extents[:, 0].min(0), extents[:, 1].max(0)])


def _extent(camera: Camera, projection: Projection) -> Floats:
    """The low and the high corner (2, 2) of a photo in the projection's plane."""
    points = projection.plane_from_world(sample_rays(camera))
    middle, reach = points[0].copy(), np.array(projection.reach)
    if not np.isfinite(reach).all():
        farthest = _FLAT_REACH * camera.lens.diagonal / camera.resolution
        points = points.clip(middle - farthest, middle + farthest)
    elif projection.wraps:
        points[:, 0] = (points[:, 0] - middle[0] + np.pi) % (2 * np.pi) - np.pi + middle[0]
        for side in (-1, 1):
            if camera.sees(np.array([0.0, side, 0])):
                points = np.vstack([points.clip(-reach, reach), reach * (-1, side), reach * (1, side)])
        points[:, 1] = points[:, 1].clip(-reach[1], reach[1])
    else:
        points = points.clip(-reach, reach)
    return np.array([points.min(0), points.max(0)])


def sample_rays(camera: Camera) -> Floats:
    """World points (n, 3) all over a photo: its centre first, then its outline and smaller copies of that."""
    centre = np.array(camera.lens.centre)
    outline = camera.lens.outline(_OUTLINE_POINTS) - centre
    return camera.world_from_photo(np.vstack([(0, 0), outline, outline[::2] * 0.7, outline[::4] * 0.35]) + centre)
