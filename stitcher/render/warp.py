"""Draws one photo on a box of the canvas at full size: one cubic resampling and one multiplication."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import cv2
import numpy as np
from numpy.typing import DTypeLike

from stitcher.geometry.box import Box
from stitcher.geometry.canvas import Canvas
from stitcher.image import grid
from stitcher.image.filters import reduced, values_at
from stitcher.image.footprint import photo_map
from stitcher.image.raster import Raster, as_complex, shifted
from stitcher.image.tone import Tone
from stitcher.model.plan import Layer, Plan
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats, Mask, Pixels

Reader = Callable[[View, int, Box], Raster]  # a box of a photo, reduced by a power of two

_LINEAR_BACKWARD = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_LONGEST_STEP = 12  # pixels; a map that is interpolated over more would lose accuracy
_GAIN_CELLS = 2  # cells of the map of points along one cell of the gain map, which is smoother
_OFF_SOURCE = -1e6  # where a map points for the pixels that need not be drawn
_MOST_MINIFIED = 1.3  # photo pixels per canvas pixel; beyond it, interpolation alone would alias
REACH = 3  # source pixels around a point that its value may depend on


def channel_groups(channels: int) -> list[int | slice]:
    """The channels that are drawn together. OpenCV is quick with three, and limited with other counts but one."""
    return [slice(3)] if channels == 3 else list(range(channels))


def working_type(dtype: DTypeLike) -> DTypeLike:
    """The type in which samples are resampled and blended."""
    return dtype if dtype in (np.uint8, np.uint16) else np.float32


@dataclass(frozen=True)
class GainMap:
    """A layer's fields of colour, laid out on a coarse grid over the picture."""

    step: int  # pixels along a cell of the grid
    cells: Box
    gain: Floats
    touch_up: tuple[Floats, ...]  # a gain and a lift, or nothing
    tone: Tone

    @classmethod
    def of(cls, layer: Layer, canvas: Canvas, box: Box, step: int, group: int | slice) -> "GainMap":
        """For one group of channels. A field with one channel serves all."""
        cells = grid.cells_around(box, step)
        points = photo_map(layer.camera, canvas.reduced(step), cells, layer.displacement)

        def sampled(field: Raster) -> Floats:
            if field.pixels.ndim == 3:
                return values_at(replace(field, pixels=field.pixels[..., group]), points)
            return np.dstack([values_at(field, points)] * 3) if isinstance(group, slice) else values_at(field, points)

        gain = sampled(layer.gain)
        touch_up = (sampled(layer.touch_up.gain), sampled(layer.touch_up.lift)) if layer.touch_up else ()
        return cls(step, cells, gain, touch_up, layer.tone)

    def apply(self, box: Box, pixels: Pixels) -> None:
        """In place."""
        near = grid.cells_around(box, self.step)
        cut, enlarged = near.within(self.cells), partial(grid.enlarge, cells=near, size=self.step, box=box)
        self.tone.expose(pixels, self.gain[cut], [field[cut] for field in self.touch_up], enlarged)


@dataclass(frozen=True)
class Placement:
    """Where a layer shows in the picture. A layer that crosses the wrap has two placements."""

    layer: Layer
    wrap_offset: int  # by which its cells are shifted on a closed canvas
    box: Box  # pixels of the picture
    shift: tuple[float, float] | None = None  # of a `Patch`


@dataclass(frozen=True, kw_only=True)
class Warp:
    """A placement with one or three of its channels read, and its fields laid out on a coarse grid over the picture."""

    layer: Layer
    source: Raster
    box: Box  # the pixels that it draws
    step: int  # pixels along a cell of the grid
    cells: Box
    points: Floats  # in `source`
    needed: Mask  # the points between which some pixel has weight
    weight: Floats
    fringe: Floats  # above 0 where the photo has weight, but may not cover the pixel
    gain_map: GainMap
    source_from_canvas: Floats | None  # if the map is a homography

    @classmethod
    def of(cls, placement: Placement, plan: Plan, read: Reader) -> "list[Warp]":
        """One for each of `channel_groups`, or none if nothing of the photo shows."""
        canvas, small = (each.shifted(*placement.shift or (0, 0)) for each in (plan.canvas, plan.small))
        layer = placement.layer
        step = min(max(1, round(canvas.scale / small.scale)), _LONGEST_STEP)
        coarse, cells, camera = canvas.reduced(step), grid.cells_around(placement.box, step), layer.camera
        layer_from_coarse = small.matrix @ np.linalg.inv(coarse.matrix)
        own_cells = layer.cells.moved(placement.wrap_offset, 0)
        matrix = _shift(-own_cells.left, -own_cells.top) @ layer_from_coarse @ _shift(*cells[:2])
        weight, fringe = (
            cv2.warpAffine(field.astype(np.float32), matrix[:2], (cells.width, cells.height), flags=_LINEAR_BACKWARD)
            for field in (layer.weight, layer.fringe)
        )
        points = photo_map(camera, coarse, cells, layer.displacement)
        minified, needed = camera.resolution / canvas.scale, grid.dilate(weight > 0, 1)
        used = _span(points, needed).grown(math.ceil(REACH * max(1, minified)))
        if not needed.any() or not (used := used & layer.view.box).area:
            return []
        photo = read(layer.view, 1 << max(0, math.floor(math.log2(minified))), used)
        pixels = np.atleast_3d(photo.pixels)
        is_homography = canvas.projection.name == "planar" and camera.lens.is_pinhole and not layer.displacement

        def warp(group: int | slice) -> "Warp":
            source = replace(photo, pixels=np.ascontiguousarray(pixels[..., group], working_type(pixels.dtype)))
            if minified / source.step > _MOST_MINIFIED:
                source = reduced(source, minified / source.step)
            homography = None
            if is_homography:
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
                gain_map=GainMap.of(layer, canvas, placement.box, step * _GAIN_CELLS, group),
                source_from_canvas=homography,
            )

        return [warp(group) for group in channel_groups(pixels.shape[2])]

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
        self.gain_map.apply(box, pixels)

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


def cut_out(pixels: Pixels, part: Box) -> Pixels:
    """Where the part reaches past the image, the image's edge is repeated."""
    inside = part & Box.of(pixels)
    if inside == part:
        return pixels[part.slices]
    margins = inside.top - part.top, part.bottom - inside.bottom, inside.left - part.left, part.right - inside.right
    return cv2.copyMakeBorder(pixels[inside.slices], *margins, cv2.BORDER_REPLICATE)


def resample(source: Pixels, source_from_out: Floats, out: Pixels, has_coarse_colour: bool) -> None:
    """Fills `out` through a homography (3, 3) or a map (rows, columns, 2). Points off the source cost next to nothing.

    Colour that was stored at half size, as in most JPEGs, has no detail that a linear kernel would lose. Then only the
    brightness takes the cubic one, which saves about a fifth of the time.
    """

    def warped(pixels: Pixels, kernel: int, into: Pixels | None = None) -> Pixels:
        if source_from_out.ndim == 2:
            return cv2.warpPerspective(pixels, source_from_out, out.shape[1::-1], into, kernel | cv2.WARP_INVERSE_MAP)
        return cv2.remap(pixels, source_from_out, None, kernel, into)

    if not (has_coarse_colour and source.ndim == 3 and source.dtype == np.uint8):
        warped(source, cv2.INTER_CUBIC, out)
        return
    colour = warped(cv2.cvtColor(source, cv2.COLOR_RGB2RGBA), cv2.INTER_LINEAR)  # four channels are quicker than three
    sharp = warped(cv2.cvtColor(source, cv2.COLOR_RGB2GRAY), cv2.INTER_CUBIC)
    soft = cv2.cvtColor(colour, cv2.COLOR_RGBA2GRAY)
    cv2.cvtColor(colour, cv2.COLOR_RGBA2RGB, out)
    cv2.add(out, cv2.cvtColor(cv2.subtract(sharp, soft), cv2.COLOR_GRAY2RGB), out)
    cv2.subtract(out, cv2.cvtColor(cv2.subtract(soft, sharp), cv2.COLOR_GRAY2RGB), out)
