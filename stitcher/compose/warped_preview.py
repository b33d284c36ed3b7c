"""Photos drawn on the small canvas, where they overlap there, and the grids that hold what is decided about them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stitcher.geometry.box import Box
from stitcher.geometry.camera import Camera
from stitcher.geometry.canvas import Canvas
from stitcher.image import grid
from stitcher.image.filters import reduced, values_at
from stitcher.image.footprint import MARGIN, footprint, photo_map
from stitcher.image.raster import Raster
from stitcher.model.alignment import Preview
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats, Mask, Pixels

_FIELD_BORDER = 1 / 16  # of the diagonal, past the photo's edge: displacement may bring such points inside


def covered_by(raster: Raster, camera: Camera, points: Floats) -> Mask:
    """Which points of a map fall on opaque pixels of the photo."""
    covered = camera.lens.shows(points)
    if raster.opaque is not None:
        covered &= grid.sample(raster.opaque * np.uint8(255), raster.from_photo(points)) == 255
    return covered


@dataclass(frozen=True)
class WarpedPreview:
    """Holds no preview, so its memory is bounded by the small canvas."""

    view: View
    camera: Camera
    scale: float  # of its canvas
    box: Box
    points: Floats  # see `photo_map`
    covered: Mask
    colour: Pixels

    @classmethod
    def of(cls, preview: Preview, camera: Camera, canvas: Canvas) -> "WarpedPreview":
        box = footprint(camera, canvas)
        box = box if canvas.is_closed else box & canvas.box.grown(MARGIN)
        points, colour = photo_map(camera, canvas, box), preview.colour
        pixels = values_at(reduced(colour, camera.resolution / canvas.scale / colour.step), points)
        return cls(preview.view, camera, canvas.scale, box, points, covered_by(preview.grey, camera, points), pixels)

    def displaced(self, preview: Preview, displacement: Raster) -> "WarpedPreview":
        """The photo drawn again with a local warp, in the preview's own colours."""
        points, colour = self.points + values_at(displacement, self.points), preview.colour
        pixels = values_at(reduced(colour, self.cell_width / colour.step), points)
        return replace(self, points=points, covered=covered_by(preview.grey, self.camera, points), colour=pixels)

    def redrawn(self, colour: Raster, canvas: Canvas, box: Box) -> "WarpedPreview":
        """The same photo on a box of a finer canvas, with no smoothing against aliasing."""
        points = photo_map(self.camera, canvas, box)
        covered = covered_by(colour, self.camera, points)
        return WarpedPreview(self.view, self.camera, canvas.scale, box, points, covered, values_at(colour, points))

    @property
    def id(self) -> int:
        return self.view.id

    @property
    def cell_width(self) -> float:
        """In photo pixels."""
        return self.camera.resolution / self.scale

    def centrality(self) -> Floats:
        """1 at the photo's centre, and 0 at its edge and beyond."""
        x, y = ((self.points[..., axis] + 0.5) / self.camera.lens.size[axis] for axis in (0, 1))
        centrality: Floats = (16 * x * (1 - x) * y * (1 - y) + 1e-6) * self.covered
        return centrality

    def part(self, box: Box, wrap_offset: int = 0) -> "WarpedPreview":
        """What lies in `box` once the photo is shifted by `wrap_offset`."""
        cut = box.within(self.box.moved(wrap_offset, 0))
        return replace(self, box=box, points=self.points[cut], covered=self.covered[cut], colour=self.colour[cut])


def field_points(photo: WarpedPreview, cells: int) -> Floats:
    """The points (m, n, 2) of a photo at which a field has its values, with so many cells along the diagonal.

    Fields live in the photo's own frame, where there is no wrap and no pole. None is finer than the small canvas, which
    bounds their memory.
    """
    view = photo.view
    cells = min(cells, math.ceil(view.diagonal / photo.cell_width))
    step = math.ceil(view.diagonal / cells)
    return grid.cell_points(view.box.reduced(step).grown(round(cells * _FIELD_BORDER)), step)


def as_field(points: Floats, values: Floats) -> Raster:
    """From values (m, n, channels) at `field_points`."""
    x, y = points[0, 0].tolist()
    pixels = np.ascontiguousarray(values[..., 0] if values.shape[2] == 1 else values, np.float32)
    return Raster(pixels, float(points[0, 1, 0] - x), (x, y))


@dataclass(frozen=True)
class Overlap:
    a: int
    b: int
    wrap_offset: int  # by which b is shifted to meet a
    box: Box

    def parts(self, warped: dict[int, WarpedPreview]) -> tuple[WarpedPreview, WarpedPreview]:
        return warped[self.a].part(self.box), warped[self.b].part(self.box, self.wrap_offset)


def overlaps_of(warped: Sequence[WarpedPreview], canvas: Canvas) -> list[Overlap]:
    """Where the boxes of two photos meet, with a < b. Two photos may meet twice on a closed canvas."""
    left, top, right, bottom = np.array([photo.box for photo in warped]).T.copy()
    overlaps = []
    for offset in canvas.wrap_offsets:
        for later, a in enumerate(warped, 1):
            widths = np.minimum(a.box.right, right[later:] + offset) - np.maximum(a.box.left, left[later:] + offset)
            heights = np.minimum(a.box.bottom, bottom[later:]) - np.maximum(a.box.top, top[later:])
            for k in (later + np.flatnonzero(np.minimum(widths, heights) >= 2 * MARGIN)).tolist():
                overlaps.append(Overlap(a.id, warped[k].id, offset, a.box & warped[k].box.moved(offset, 0)))
    return overlaps


class WrappedGrid:
    """An array over the small canvas that is read and written through boxes, which may run past its edges."""

    def __init__(self, canvas: Canvas, blank: float, dtype: type) -> None:
        self.canvas, self.blank = canvas, blank
        self.values: Floats = np.full((canvas.height, canvas.width), blank, dtype)

    def read(self, box: Box) -> Floats:
        """A copy; blank beyond the canvas."""
        values = np.full((box.height, box.width), self.blank, self.values.dtype)
        for here, there in self._pieces(box):
            values[there] = self.values[here]
        return values

    def write(self, box: Box, values: Floats | float, where: Mask) -> None:
        """Touches only the cells in `where`, so threads may write side by side."""
        spread = np.broadcast_to(np.asarray(values, self.values.dtype), where.shape)
        for here, there in self._pieces(box):
            np.copyto(self.values[here], spread[there], where=where[there])

    def _pieces(self, box: Box) -> Iterator[tuple[tuple[slice, slice], tuple[slice, slice]]]:
        for wrap_offset in self.canvas.wrap_offsets:
            moved = box.moved(wrap_offset, 0)
            if (shared := moved & self.canvas.box).area:
                yield shared.slices, shared.within(moved)
