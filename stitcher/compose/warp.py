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
from stitcher.rasters import reduced, values_at
from stitcher.records.composition import Composition, Layer
from stitcher.records.photo import Photo, Raster

Reader = Callable[[Photo, int, Box], Raster]  # a box of a photo, reduced by a power of two

_CUBIC_REACH = 3  # source pixels
_LONGEST_SOURCE = 32_766  # OpenCV's limit on a side
_MOST_MINIFIED = 1.3  # photo pixels per canvas pixel; beyond it, interpolation alone would alias


@dataclass(frozen=True)
class Warp:
    """A layer with its pixels read, and its fields laid out on the cells of the small canvas."""

    layer: Layer
    step: int
    source: Raster
    points: Floats  # in `source`
    gain: Floats
    touch_up: Floats
    source_from_canvas: Floats | None  # if the map is a homography

    @classmethod
    def of(cls, layer: Layer, composition: Composition, read: Reader) -> "Warp":
        canvas, camera = composition.canvas, layer.camera
        points = photo_map(camera, canvas.reduced(composition.step), layer.cells, layer.displacement)
        minified = camera.resolution / canvas.scale
        shrink = 1 << max(0, math.floor(math.log2(minified)))
        used = _span(points[grid.spread_out(layer.weight > 0, 1)]).grown(math.ceil(_CUBIC_REACH * max(1, minified)))
        source = read(layer.photo, shrink, used & layer.photo.box)
        if minified / source.step > _MOST_MINIFIED:
            source = reduced(source, minified / source.step)
        gain = values_at(layer.gain, points)
        touch_up = values_at(layer.touch_up, points) if layer.touch_up else np.ones_like(gain)
        homography = None
        if canvas.projection.name == "planar" and camera.lens.is_ideal and not layer.displacement:
            (x, y), step = source.origin, source.step
            photo_from_canvas = camera.lens.matrix @ camera.camera_from_world @ np.linalg.inv(canvas.matrix)
            homography = np.array([[1, 0, -x], [0, 1, -y], [0, 0, step]]) @ photo_from_canvas
        return cls(layer, composition.step, source, source.from_photo(points), gain, touch_up, homography)

    def pixels(self, box: Box, out: Pixels | None = None) -> Pixels:
        source, corner = self._source_near(box)
        if self.source_from_canvas is None:
            points = self.enlarged(self.points, box)
            points = points - np.float32(corner) if any(corner) else points
            pixels = cv2.remap(source, points, None, cv2.INTER_CUBIC, out, cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
        else:
            matrix = _shift(-corner[0], -corner[1]) @ self.source_from_canvas @ _shift(box.left, box.top)
            flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
            pixels = cv2.warpPerspective(source, matrix, (box.width, box.height), out, flags, cv2.BORDER_REPLICATE)
        cells = grid.cells_around(box, self.step) & self.layer.cells
        gain, touch_up = (field[cells.within(self.layer.cells)] for field in (self.gain, self.touch_up))
        if tone.rolls_off(pixels, gain):
            tone.expose(pixels, grid.enlarge(gain, cells, self.step, box))
        else:
            touch_up = touch_up * gain
        tone.scale(pixels, grid.enlarge(touch_up, cells, self.step, box))
        return pixels  # type: ignore[no-any-return]

    def covers(self, box: Box) -> Mask:
        """Which pixels of the box fall on the photo."""
        points, photo = self.enlarged(self.points, box), self.layer.photo
        low, high = self.source.from_photo(np.array([(0, 0), (photo.width, photo.height)]) - 0.5).tolist()
        covered: Mask = cv2.inRange(points, tuple(low), tuple(high)) > 0
        if self.source.opaque is not None:
            covered &= grid.sample(self._opaque, points) == 255
        return covered

    def enlarged(self, field: Floats, box: Box) -> Floats:
        return grid.enlarge(field, self.layer.cells, self.step, box)

    @cached_property
    def _opaque(self) -> Pixels:
        """255 where a cubic kernel meets opaque pixels alone."""
        return grid.shrunk(self.source.opaque, 1) * np.uint8(255)  # type: ignore[arg-type]

    def _source_near(self, box: Box) -> tuple[Pixels, tuple[int, int]]:
        """A part of the source that OpenCV can take and that holds what the box shows, and that part's corner."""
        height, width = self.source.pixels.shape[:2]
        if max(height, width) <= _LONGEST_SOURCE:
            return self.source.pixels, (0, 0)
        cells = (grid.cells_around(box, self.step) & self.layer.cells).within(self.layer.cells)
        seen = self.points[cells].reshape(-1, 2).clip(0, (width - 1, height - 1))
        part = _span(seen).grown(_CUBIC_REACH) & Box(0, 0, width, height)
        return self.source.pixels[part.slices], (part.left, part.top)


def _span(points: Floats) -> Box:
    """The pixels around points (n, 2)."""
    return Box.from_rect(*cv2.boundingRect(points.clip(-1e6, 1e6).astype(np.float32))).grown(1)


def _shift(x: float, y: float) -> Floats:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])
