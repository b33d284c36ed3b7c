"""Draws one photo on a box of the canvas at full size: one cubic resampling and one multiplication."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from stitcher.arrays import Floats, Mask, Pixels
from stitcher.compose import tone
from stitcher.compose.patches import photo_map
from stitcher.geometry import grid
from stitcher.geometry.box import Box
from stitcher.geometry.lens import Lens
from stitcher.rasters import reduced, values_at
from stitcher.records.composition import Composition, Layer
from stitcher.records.photo import Photo, Raster

Reader = Callable[[Photo, int, Box], Raster]  # a box of a photo, reduced by a power of two

_LINEAR_BACKWARD = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_LONGEST_STEP = 12  # pixels; a map that is interpolated over more would lose accuracy
_UNSEEN_LIFT = 0.25  # levels; less is lost in the rounding
_CUBIC_REACH = 3  # source pixels
_LONGEST_SOURCE = 32_766  # OpenCV's limit on a side
_MOST_MINIFIED = 1.3  # photo pixels per canvas pixel; beyond it, interpolation alone would alias


@dataclass(frozen=True)
class Placement:
    """Where a layer shows in the picture. A layer that crosses the wrap has two placements."""

    layer: Layer
    turn: int  # by which its cells are shifted on a closed canvas
    box: Box  # pixels of the picture


@dataclass(frozen=True)
class Warp:
    """A placement with its pixels read, and its fields laid out on a coarse grid over the picture."""

    lens: Lens
    source: Raster
    box: Box  # the pixels that it draws
    step: int  # pixels along a cell of the grid
    cells: Box
    points: Floats  # in `source`
    weight: Floats
    fringe: Floats  # above 0 where the photo has weight, but may not cover the pixel
    gain: Floats
    keeps_white: bool
    touch_up: Floats
    source_from_canvas: Floats | None  # if the map is a homography

    @classmethod
    def of(cls, placement: Placement, composition: Composition, read: Reader) -> "Warp | None":
        """None if nothing of the photo shows."""
        canvas, small, layer = composition.canvas, composition.small, placement.layer
        step = min(max(1, round(canvas.scale / small.scale)), _LONGEST_STEP)
        coarse, cells, camera = canvas.reduced(step), grid.cells_around(placement.box, step), layer.camera
        layer_from_coarse = small.matrix @ np.linalg.inv(coarse.matrix)
        matrix = _shift(-layer.cells.left - placement.turn, -layer.cells.top) @ layer_from_coarse @ _shift(*cells[:2])
        weight, fringe = (
            cv2.warpAffine(field.astype(np.float32), matrix[:2], (cells.width, cells.height), flags=_LINEAR_BACKWARD)
            for field in (layer.weight, layer.fringe)
        )
        points = photo_map(camera, coarse, cells, layer.displacement)
        minified = camera.resolution / canvas.scale
        used = _span(points[grid.spread_out(weight > 0, 1)]).grown(math.ceil(_CUBIC_REACH * max(1, minified)))
        if not weight.any() or not (used := used & layer.photo.box).area:
            return None
        source = read(layer.photo, 1 << max(0, math.floor(math.log2(minified))), used)
        if minified / source.step > _MOST_MINIFIED:
            source = reduced(source, minified / source.step)
        gain = values_at(layer.gain, points)
        touch_up = values_at(layer.touch_up, points) if layer.touch_up else np.ones_like(gain)
        homography = None
        if canvas.projection.name == "planar" and camera.lens.is_pinhole and not layer.displacement:
            photo_from_canvas = camera.lens.matrix @ camera.camera_from_world @ np.linalg.inv(canvas.matrix)
            homography = np.diag([1, 1, source.step]) @ _shift(*-np.array(source.origin)) @ photo_from_canvas
        points = source.from_photo(points)
        return cls(
            camera.lens,
            source,
            placement.box,
            step,
            cells,
            points,
            weight,
            fringe,
            gain,
            layer.keeps_white,
            touch_up,
            homography,
        )

    def draw(self, box: Box, pixels: Pixels) -> None:
        source, corner = self._source_near(box)
        if self.source_from_canvas is None:
            points = self.enlarged(self.points, box)
            points = points - np.array(corner, np.float32) if any(corner) else points
            cv2.remap(source, points, None, cv2.INTER_CUBIC, pixels, cv2.BORDER_REPLICATE)
        else:
            matrix = _shift(-corner[0], -corner[1]) @ self.source_from_canvas @ _shift(box.left, box.top)
            flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
            cv2.warpPerspective(source, matrix, (box.width, box.height), pixels, flags, cv2.BORDER_REPLICATE)
        cells, gain, touch_up = self.cells_near(box), self.near(self.gain, box), self.near(self.touch_up, box)
        lift = (touch_up - 1) * np.float32(tone.PEDESTAL * np.iinfo(pixels.dtype).max)
        if tone.rolls_off(pixels, gain, self.keeps_white):
            tone.expose(pixels, grid.enlarge(gain, cells, self.step, box), self.keeps_white)
        else:
            touch_up = touch_up * gain
        if np.abs(lift).max() > _UNSEEN_LIFT:
            tone.touch_up(pixels, *(grid.enlarge(field, cells, self.step, box) for field in (touch_up, lift)))
        else:
            tone.scale(pixels, grid.enlarge(touch_up, cells, self.step, box))

    def covers(self, box: Box) -> Mask:
        """Which pixels of the box fall on the photo."""
        points, lens = self.enlarged(self.points, box), self.lens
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
        return grid.shrunk(self.source.opaque, 1) * np.uint8(255)  # type: ignore[arg-type]

    def _source_near(self, box: Box) -> tuple[Pixels, tuple[int, int]]:
        """A part of the source that OpenCV can take and that holds what the box shows, and that part's corner."""
        height, width = self.source.pixels.shape[:2]
        if max(height, width) <= _LONGEST_SOURCE:
            return self.source.pixels, (0, 0)
        seen = self.near(self.points, box).reshape(-1, 2).clip(0, (width - 1, height - 1))
        part = _span(seen).grown(_CUBIC_REACH) & Box(0, 0, width, height)
        return self.source.pixels[part.slices], (part.left, part.top)


def _span(points: Floats) -> Box:
    """The pixels around points (n, 2)."""
    return Box.from_rect(*cv2.boundingRect(points.clip(-1e6, 1e6).astype(np.float32))).grown(1)


def _shift(x: float, y: float) -> Floats:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])
