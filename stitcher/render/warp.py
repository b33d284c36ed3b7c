"""Draws one photo on a box of the canvas at full size: one cubic resampling and one multiplication."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from stitcher.compose.warped_preview import photo_map
from stitcher.geometry.box import Box
from stitcher.image import grid
from stitcher.image.filters import reduced
from stitcher.image.raster import Raster, as_complex, shifted
from stitcher.model.plan import Layer, Plan
from stitcher.model.view import View
from stitcher.render.gain_map import GainMap
from stitcher.render.resample import REACH, cut_out, resample
from stitcher.runtime.arrays import Floats, Mask, Pixels

Reader = Callable[[View, int, Box], Raster]  # a box of a photo, reduced by a power of two

_LINEAR_BACKWARD = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_LONGEST_STEP = 12  # pixels; a map that is interpolated over more would lose accuracy
_GRADE_CELLS = 2  # of the map's, along one of the fields of colour, which are smoother
_OFF_SOURCE = -1e6  # where a map points for the pixels that need not be drawn
_MOST_MINIFIED = 1.3  # photo pixels per canvas pixel; beyond it, interpolation alone would alias


@dataclass(frozen=True)
class Placement:
    """Where a layer shows in the picture. A layer that crosses the wrap has two placements."""

    layer: Layer
    turn: int  # by which its cells are shifted on a closed canvas
    box: Box  # pixels of the picture


@dataclass(frozen=True, kw_only=True)
class Warp:
    """A placement with its pixels read, and its fields laid out on a coarse grid over the picture."""

    layer: Layer
    source: Raster
    box: Box  # the pixels that it draws
    step: int  # pixels along a cell of the grid
    cells: Box
    points: Floats  # in `source`
    needed: Mask  # the points between which some pixel has weight
    weight: Floats
    fringe: Floats  # above 0 where the photo has weight, but may not cover the pixel
    grade: GainMap
    source_from_canvas: Floats | None  # if the map is a homography

    @classmethod
    def of(cls, placement: Placement, plan: Plan, read: Reader) -> "Warp | None":
        """None if nothing of the photo shows."""
        canvas, small, layer = plan.canvas, plan.small, placement.layer
        step = min(max(1, round(canvas.scale / small.scale)), _LONGEST_STEP)
        coarse, cells, camera = canvas.reduced(step), grid.cells_around(placement.box, step), layer.camera
        layer_from_coarse = small.matrix @ np.linalg.inv(coarse.matrix)
        matrix = _shift(-layer.cells.left - placement.turn, -layer.cells.top) @ layer_from_coarse @ _shift(*cells[:2])
        weight, fringe = (
            cv2.warpAffine(field.astype(np.float32), matrix[:2], (cells.width, cells.height), flags=_LINEAR_BACKWARD)
            for field in (layer.weight, layer.fringe)
        )
        points = photo_map(camera, coarse, cells, layer.displacement)
        minified, needed = camera.resolution / canvas.scale, grid.dilate(weight > 0, 1)
        used = _span(points, needed).grown(math.ceil(REACH * max(1, minified)))
        if not needed.any() or not (used := used & layer.view.box).area:
            return None
        source = read(layer.view, 1 << max(0, math.floor(math.log2(minified))), used)
        if minified / source.step > _MOST_MINIFIED:
            source = reduced(source, minified / source.step)
        homography = None
        if canvas.projection.name == "planar" and camera.lens.is_pinhole and not layer.displacement:
            photo_from_canvas = camera.lens.matrix @ camera.camera_from_world @ np.linalg.inv(canvas.matrix)
            homography = np.diag([1, 1, source.step]) @ _shift(*-np.array(source.origin)) @ photo_from_canvas
        return cls(
            layer=layer,
            source=source,
            box=placement.box,
            step=step,
            cells=cells,
            points=source.from_photo(points),
            needed=needed,
            weight=weight,
            fringe=fringe,
            grade=GainMap.of(layer, canvas, placement.box, step * _GRADE_CELLS),
            source_from_canvas=homography,
        )

    def draw(self, box: Box, pixels: Pixels) -> None:
        """What it leaves in the pixels that have no weight, or lie off the photo, means nothing."""
        near = self.cells_near(box)
        cut = near.within(self.cells)
        points, needed = self.points[cut], self.needed[cut]
        part = _span(points, needed).grown(REACH) & self.source.box.grown(REACH)
        if not (part & self.source.box).area:
            return
        if self.source_from_canvas is None:
            masked = np.where(needed[..., None], as_complex(points), _OFF_SOURCE).view(np.float32)
            points = grid.enlarge(masked, near, self.step, box)
            part_from_box = shifted(points, -part.left, -part.top)  # exact, so that tiles cannot differ in rounding
        else:
            part_from_box = _shift(-part.left, -part.top) @ self.source_from_canvas @ _shift(box.left, box.top)
        has_coarse_colour = self.layer.view.has_coarse_colour and self.source.step == 1
        resample(cut_out(self.source.pixels, part), part_from_box, pixels, has_coarse_colour)
        self.grade.apply(box, pixels)

    def covers(self, box: Box) -> Mask:
        """Which pixels of the box fall on the photo."""
        points, lens = self.enlarged(self.points, box), self.layer.camera.lens
        low, high = self.source.from_photo(np.array([(0, 0), (lens.width, lens.height)]) - 0.5).tolist()
        covered: Mask = cv2.inRange(points, tuple(low), tuple(high)) > 0
        if lens.circle:
            covered &= lens.shows(self.source.to_photo(points))
        if self.source.opaque is not None:
            covered &= grid.sample(self._opaque, points) == 255
        return covered

    def enlarged(self, field: Floats, box: Box) -> Floats:
        return grid.enlarge(field, self.cells, self.step, box)

    def cells_near(self, box: Box) -> Box:
        return grid.cells_around(box, self.step) & self.cells

    def near(self, field: Floats, box: Box) -> Floats:
        """The values of a field that bear on a box of pixels."""
        return field[self.cells_near(box).within(self.cells)]

    @cached_property
    def _opaque(self) -> Pixels:
        """255 where a cubic kernel meets opaque pixels alone."""
        return grid.erode(self.source.opaque, 1) * np.uint8(255)  # type: ignore[arg-type]


def _span(points: Floats, which: Mask) -> Box:
    """The pixels around some of the points (m, n, 2) of a map."""
    chosen = as_complex(points)[which].view(np.float32)
    return Box.from_rect(*cv2.boundingRect(chosen.clip(_OFF_SOURCE, -_OFF_SOURCE))).grown(1)


def _shift(x: float, y: float) -> Floats:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])
