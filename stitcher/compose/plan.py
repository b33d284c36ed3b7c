"""The order in which a picture is decided on the small canvas."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from stitcher.compose import seam_correction
from stitcher.compose.exposure import fit_exposures
from stitcher.compose.finish import Draft, finished
from stitcher.compose.framing import aim, canvas_of_at_most, canvas_within
from stitcher.compose.gain_compression import GainCompression, Levels, gain_field, tones_of
from stitcher.compose.local_warp import close_parallax, parallax_test
from stitcher.compose.seams import Coverage, find_seams, most_central
from stitcher.compose.warped_preview import Overlap, WarpedPreview, overlaps_of
from stitcher.geometry.camera import Camera
from stitcher.geometry.canvas import Canvas
from stitcher.image.filters import values_at
from stitcher.image.footprint import MARGIN
from stitcher.image.raster import Raster
from stitcher.model.alignment import Alignment, Preview
from stitcher.model.options import Options
from stitcher.model.plan import Layer, Plan
from stitcher.runtime.workers import Workers

_CELL_AREA = 40  # photo pixels, within the bounds below
_CELLS_PER_PHOTO = (30_000, 64_000)
_MOST_CELLS = 12_000_000  # of all photos together, which bounds the memory of a large job


def compose(
    alignment: Alignment,
    previews: Mapping[int, Preview],
    options: Options,
    workers: Workers,
    frame: Canvas | None = None,
) -> Plan:
    """With a `frame` and no turn asked for, the cameras stay as they are and the picture is exactly that canvas."""
    is_flat = alignment.motion.is_flat
    aimed = aim(alignment, previews, options, frame)
    projection, cameras, extent = aimed.projection, aimed.cameras, aimed.extent.copy()
    if options.turns and frame and not (frame.is_closed and not options.pitch and not options.roll):
        frame = None  # the picture has moved out of it
    resolution = float(np.median([camera.resolution for camera in cameras.values()]))
    if frame and projection.wraps and np.abs(extent[:, 0]).max() > np.pi:  # what leaves at one edge enters at the other
        extent[:, 0] = -np.pi, np.pi
    usual_width, cell_width = _cell_widths(cameras.values())
    small = canvas_within(extent, projection, resolution / cell_width)

    def study(view: int) -> tuple[WarpedPreview, Levels, float]:
        preview = previews[view]  # may come from disk, and is not kept
        return WarpedPreview.of(preview, cameras[view], small), Levels.of(preview.colour.pixels), preview.grey.step

    ids = sorted(cameras)
    warped, levels, steps = (dict(zip(ids, each, strict=True)) for each in zip(*workers.map(study, ids), strict=True))
    drawn = list(warped.values())
    overlaps = overlaps_of(drawn, small)

    def in_usual_cells(overlap: Overlap) -> Sequence[WarpedPreview]:
        """A coarse canvas leaves too few cells in a thin overlap, so that is drawn again from the previews."""
        if (finer := round(cell_width / usual_width)) == 1:
            return overlap.parts(warped)
        canvas, box = small.enlarged(finer), overlap.box.grown(1 - MARGIN).enlarged(finer)
        return [warped[view].redrawn(previews[view].colour, canvas, box) for view in (overlap.a, overlap.b)]

    means = {view: level.mean for view, level in levels.items()}
    exposures = fit_exposures(warped, means, overlaps, in_usual_cells, is_flat, workers)
    compression, tones = GainCompression(cameras, exposures, levels, is_flat), tones_of(exposures, levels)

    def evened(photo: WarpedPreview) -> Raster:
        gain = gain_field(photo, exposures[photo.id], compression)
        tones[photo.id].expose(photo.colour, values_at(gain, photo.points))
        return gain

    gains = dict(zip(warped, workers.map(evened, drawn), strict=True))

    def displaced(photo: WarpedPreview, field: Raster) -> WarpedPreview:
        photo = photo.displaced(previews[photo.id], field)
        tones[photo.id].expose(photo.colour, values_at(gains[photo.id], photo.points))
        return photo

    owners, fields = most_central(drawn, small), dict[int, Raster]()
    if options.local_warp:
        has_parallax = parallax_test(alignment, steps)
        fields, warped = close_parallax(warped, overlaps, owners, previews, has_parallax, displaced, workers)
    seams = find_seams(warped, overlaps, most_central(warped.values(), small, owners) if fields else owners, workers)
    coverage = Coverage(seams.owners, seams.plain, {view: (each.box, each.covered) for view, each in warped.items()})

    def layer(id: int) -> Layer:
        cells, weight, fringe = coverage.weights(id)
        return Layer(
            view=warped[id].view,
            camera=cameras[id],
            cells=cells,
            weight=weight,
            fringe=fringe,
            exposure=exposures[id],
            gain=gains[id],
            tone=tones[id],
            touch_up=seam_correction.touch_up(warped[id], seams.sides[id], exposures[id].shoulder),
            displacement=fields.get(id),
        )

    layers = dict(zip(warped, workers.map(layer, warped), strict=True))
    finish = finished(Draft(warped, layers, seams.owners, coverage.solid.values, extent, aimed.down), options, frame)
    canvas = frame or canvas_of_at_most(options.max_megapixels, finish.corners, projection, resolution)
    return Plan(
        canvas=canvas,
        small=small,
        owners=seams.owners.values,
        layers=tuple(layers.values()),
        fill=finish.fill,
        filled=finish.filled,
        has_gaps=finish.has_gaps,
        scale=canvas.scale / resolution,
        seam_error=seams.error,
    )


def _cell_widths(cameras: Iterable[Camera]) -> tuple[float, float]:
    """In photo pixels: the usual one for photos of this size, and the one that their number allows."""
    areas = [camera.lens.width * camera.lens.height for camera in cameras]
    area = float(np.median(areas))
    usual = max(1, math.sqrt(area / np.clip(area / _CELL_AREA, *_CELLS_PER_PHOTO)))
    return usual, max(usual, math.sqrt(area * len(areas) / _MOST_CELLS))
