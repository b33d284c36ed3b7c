"""The order in which a picture is decided on the small canvas."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from stitcher.arrays import Floats, Mask
from stitcher.compose import mending
from stitcher.compose.crop import crop_box
from stitcher.compose.exposure import fit_exposures, gain_field
from stitcher.compose.framing import aim, canvas_within, extent_of
from stitcher.compose.joins import join, parallax_test
from stitcher.compose.patches import Patch, covered_by, overlaps_of
from stitcher.compose.relief import Levels, Relief
from stitcher.compose.tone import expose
from stitcher.compose.weights import Coverage
from stitcher.geometry.box import Box
from stitcher.geometry.camera import Camera, Motion
from stitcher.geometry.canvas import Canvas
from stitcher.geometry.projection import Projection
from stitcher.options import Options
from stitcher.rasters import values_at
from stitcher.records.alignment import Alignment, Preview
from stitcher.records.composition import Composition, Layer
from stitcher.records.photo import Raster
from stitcher.workers import Workers

_CELL_AREA = 25  # photo pixels, within the bounds below
_CELLS_PER_PHOTO = (30_000, 100_000)
_MOST_CELLS = 12_000_000  # of all photos together, which bounds the memory of a large job


def compose(
    alignment: Alignment,
    previews: Mapping[int, Preview],
    options: Options,
    workers: Workers,
    view: Canvas | None = None,
) -> Composition:
    """With a `view`, the cameras stay as they are and the picture is exactly that canvas."""
    is_flat = alignment.motion is not Motion.ROTATION
    if view:
        projection, cameras = _reaching(view), alignment.cameras
    else:
        projection, cameras = aim(alignment.motion, alignment.cameras, options.projection)
    resolution = float(np.median([camera.resolution for camera in cameras.values()]))
    extent = extent_of(cameras.values(), projection)
    if view and projection.wraps and np.abs(extent[:, 0]).max() > np.pi:  # what leaves at one edge enters at the other
        extent[:, 0] = -np.pi, np.pi
    small = canvas_within(extent, projection, resolution / _cell_width(cameras.values()))

    drawn = workers.map(lambda photo: Patch.of(previews[photo], cameras[photo], small), sorted(cameras))
    patches, overlaps = {patch.id: patch for patch in drawn}, overlaps_of(drawn, small)
    exposures = fit_exposures(patches, overlaps, is_flat, workers)

    levels = {photo: Levels.of(previews[photo].colour.pixels) for photo in cameras}
    relief = Relief(cameras, exposures, levels, is_flat)

    def evened(patch: Patch) -> Raster:
        gain = gain_field(patch, exposures[patch.id], relief)
        expose(patch.colour, values_at(gain, patch.points), levels[patch.id].has_white)
        return gain

    gains = dict(zip(patches, workers.map(evened, drawn), strict=True))
    has_parallax = parallax_test(alignment, previews)
    joins = join(patches, overlaps, small, lambda overlap: options.local_warp and has_parallax(overlap), workers)

    def displaced(patch: Patch) -> tuple[Raster | None, tuple[Box, Mask]]:
        field = mending.displacement(patch.preview.photo, joins.edges[patch.id])
        covered = (
            covered_by(patch.preview, patch.camera, patch.points + values_at(field, patch.points))
            if field
            else patch.covered
        )
        return field, (patch.box, covered)

    moved = dict(zip(patches, workers.map(displaced, drawn), strict=True))
    coverage = Coverage(joins.owners, joins.plain, {photo: covered for photo, (_, covered) in moved.items()})

    def layer(id: int) -> Layer:
        photo = previews[id].photo
        touch_up = mending.touch_up(photo, joins.edges[id])
        return Layer(
            photo,
            cameras[id],
            *coverage.weights(id),
            exposures[id],
            gains[id],
            levels[id].has_white,
            touch_up,
            moved[id][0],
        )

    wanted = False if view or (is_flat and options.crop is None) else options.crop
    crop = crop_box(coverage.solid.values, small.is_closed, wanted)
    canvas = view or _sized(small.corners(crop) if crop else extent, projection, resolution, options.max_megapixels)
    return Composition(
        canvas,
        cameras,
        small,
        joins.owners.values,
        workers.map(layer, patches),
        has_gaps=not crop and not (small.is_closed and coverage.solid.values.all()),
        scale=canvas.scale / resolution,
        seam_error=joins.error,
    )


def _reaching(view: Canvas) -> Projection:
    """The view's projection, drawn as far as the view goes."""
    x, y = np.abs(view.corners(view.box)).max(0).tolist()
    return replace(view.projection, reach=(np.pi if view.projection.wraps else x, y))


def _cell_width(cameras: Iterable[Camera]) -> float:
    """In photo pixels."""
    areas = [camera.lens.width * camera.lens.height for camera in cameras]
    area = float(np.median(areas))
    cells = min(float(np.clip(area / _CELL_AREA, *_CELLS_PER_PHOTO)), _MOST_CELLS / len(areas))
    return max(1, math.sqrt(area / cells))


def _sized(corners: Floats, projection: Projection, resolution: float, max_megapixels: float | None) -> Canvas:
    width, height = corners[1] - corners[0]
    area = (min(width, 2 * np.pi) if projection.wraps else width) * height
    return canvas_within(corners, projection, min(resolution, math.sqrt((max_megapixels or math.inf) * 1e6 / area)))
