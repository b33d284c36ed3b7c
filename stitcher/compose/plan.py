"""The order in which a picture is decided on the small canvas."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import cv2
import numpy as np

from stitcher.arrays import Mask
from stitcher.compose import mending, seams
from stitcher.compose.comparison import Comparison, compare
from stitcher.compose.crop import largest_rectangle
from stitcher.compose.exposure import fit_exposures, gain_field
from stitcher.compose.framing import aim, canvas_around
from stitcher.compose.patches import Overlap, Patch, covered_by, overlaps_of
from stitcher.compose.sheet import Sheet
from stitcher.compose.tone import expose
from stitcher.geometry import grid
from stitcher.geometry.box import Box
from stitcher.geometry.camera import Motion
from stitcher.geometry.canvas import Canvas
from stitcher.options import Options
from stitcher.rasters import values_at
from stitcher.records.alignment import Alignment, Preview
from stitcher.records.composition import Composition, Layer
from stitcher.tuning import T
from stitcher.workers import Workers

_CELLS_PER_PHOTO = T("CELLS", 100_000)
_MOST_CELLS = 12_000_000  # of all photos together, which bounds the memory of a large job
_LEAST_KEPT = 0.6  # share of the picture that a crop must keep, to be made unasked
_VISIBLE_ERROR = 0.4  # preview pixels; a pair that fits better than this has no parallax to close
_STAND_IN_WEIGHT = 16  # of a photo in cells whose owner may fall short; it shows only where the owner does


def compose(alignment: Alignment, previews: Mapping[int, Preview], options: Options, workers: Workers) -> Composition:
    projection, cameras = aim(alignment.motion, alignment.cameras, options.projection)
    resolution = float(np.median([camera.resolution for camera in cameras.values()]))
    canvas, step = _sized(projection, cameras, resolution, options)
    small = canvas.reduced(step)
    is_flat = alignment.motion is not Motion.ROTATION

    drawn = workers.map(lambda photo: Patch.of(previews[photo], cameras[photo], small), cameras)
    patches = {patch.id: patch for patch in drawn}
    overlaps = overlaps_of(drawn, small)
    exposures = fit_exposures(patches, overlaps, is_flat, workers)
    gains = {}

    def even_out(patch: Patch) -> None:
        gains[patch.id] = gain_field(patch.preview.photo, exposures[patch.id])
        expose(patch.colour, values_at(gains[patch.id], patch.points))

    workers.map(even_out, drawn)

    owners = seams.most_central(drawn, small)
    misfits = {
        link.key: np.percentile(alignment.errors(link), 95) / previews[link.b].grey.step for link in alignment.links
    }
    usual_misfit = np.median(list(misfits.values())) if misfits else 0
    comparisons: dict[Overlap, Comparison] = {}

    def compared(overlap: Overlap) -> Comparison:
        has_parallax = max(usual_misfit, misfits.get((overlap.a, overlap.b), 0)) > _VISIBLE_ERROR
        return comparisons.get(overlap) or compare(*overlap.parts(patches), options.local_warp and bool(has_parallax))

    neighbours = seams.with_seams(overlaps, owners)
    comparisons.update(zip(neighbours, workers.map(compared, neighbours, "Finding seams"), strict=True))
    seams.cut(owners, patches, comparisons, workers)

    edges = defaultdict(list)
    for sides in workers.map(
        lambda o: mending.edges_of(*o.parts(patches), owners.read(o.box), compared(o), resolution / small.scale),
        seams.with_seams(overlaps, owners),
    ):
        for photo, edge in sides.items():
            edges[photo].append(edge)

    solid, safe = Sheet(small, False, bool), Sheet(small, False, bool)

    def mend(patch: Patch) -> tuple[Layer, Mask]:
        photo = patch.preview.photo
        displacement = mending.displacement(photo, edges[patch.id])
        covered = patch.covered
        if displacement:
            covered = covered_by(patch.preview, patch.points + values_at(displacement, patch.points))
        inner = grid.shrunk(covered, 1)
        weight = cv2.GaussianBlur((owners.read(patch.box) == patch.id) * np.uint8(255), (3, 3), 0)
        solid.write(patch.box, True, inner)
        safe.write(patch.box, True, inner & (weight > 0))
        touch_up = mending.touch_up(photo, edges[patch.id])
        layer = Layer(
            photo, patch.camera, patch.box, weight, ~inner, exposures[patch.id], gains[patch.id], touch_up, displacement
        )
        return layer, covered

    def finish(mended: tuple[Layer, Mask]) -> Layer | None:
        layer, covered = mended
        near = grid.spread_out(covered, 1)
        weight = np.maximum(layer.weight, ~grid.shrunk(safe.read(layer.cells), 1) * np.uint8(_STAND_IN_WEIGHT)) * near
        return _trimmed(replace(layer, weight=weight, fringe=layer.fringe & (weight > 0)))

    layers = [layer for layer in workers.map(finish, workers.map(mend, list(patches.values()))) if layer]
    crop = _crop(solid.values, small, options.crop if options.crop is not None or not is_flat else False)
    differences = [edge.differences for sides in edges.values() for edge in sides]
    return Composition(
        canvas,
        crop.enlarged(step) & canvas.box,
        cameras,
        step,
        owners.values,
        layers,
        has_gaps=not solid.values[crop.slices].all(),
        scale=canvas.scale / resolution,
        seam_error=float(np.concatenate(differences).mean()) if differences else 0,
    )


def _sized(projection, cameras, resolution, options):
    areas = [camera.lens.width * camera.lens.height for camera in cameras.values()]
    cell = math.sqrt(np.median(areas) / min(_CELLS_PER_PHOTO, _MOST_CELLS / len(areas)))
    scale = resolution
    canvas = canvas_around(cameras.values(), projection, scale, 1)
    if options.max_megapixels:
        scale *= min(1, math.sqrt(options.max_megapixels * 1e6 / canvas.box.area))
    step = max(1, round(cell * scale / resolution))
    return canvas_around(cameras.values(), projection, scale, step), step


def _trimmed(layer: Layer) -> Layer | None:
    used = grid.bounds(layer.weight > 0)
    if not used.area:
        return None
    whole = Box(0, 0, layer.cells.width, layer.cells.height)
    used = used.grown(2) & whole
    cells = used.moved(layer.cells.left, layer.cells.top)
    return replace(layer, cells=cells, weight=layer.weight[used.slices].copy(), fringe=layer.fringe[used.slices].copy())


def _crop(solid: Mask, small: Canvas, wanted: bool | None) -> Box:
    if wanted is False or not solid.any():
        return small.box
    box = largest_rectangle(solid, full_width=small.is_closed and bool(solid.all(1).any()))
    return box if wanted or box.area >= _LEAST_KEPT * np.count_nonzero(solid) else small.box
