"""Photos drawn on the small canvas, and where they overlap there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stitcher.geometry.box import Box
from stitcher.geometry.camera import Camera
from stitcher.geometry.canvas import Canvas
from stitcher.image import grid
from stitcher.image.filters import reduced, values_at
from stitcher.image.footprint import MARGIN, footprint, photo_map
from stitcher.model.alignment import Preview
from stitcher.runtime.arrays import Floats, Mask, Pixels


def covered_by(preview: Preview, camera: Camera, points: Floats) -> Mask:
    """Which points of a map fall on opaque pixels of the photo."""
    covered, grey = camera.lens.shows(points), preview.grey
    if grey.opaque is not None:
        covered &= grid.sample(grey.opaque * np.uint8(255), grey.from_photo(points)) == 255
    return covered


@dataclass(frozen=True)
class WarpedPreview:
    preview: Preview
    camera: Camera
    box: Box
    points: Floats  # see `photo_map`
    covered: Mask
    colour: Pixels

    @classmethod
    def of(cls, preview: Preview, camera: Camera, canvas: Canvas) -> "WarpedPreview":
        box = footprint(camera, canvas)
        if not canvas.is_closed:
            box &= canvas.box.grown(MARGIN)
        points = photo_map(camera, canvas, box)
        source = reduced(preview.colour, camera.resolution / canvas.scale / preview.colour.step)
        return cls(preview, camera, box, points, covered_by(preview, camera, points), values_at(source, points))

    @property
    def id(self) -> int:
        return self.preview.view.id

    def centrality(self) -> Floats:
        """1 at the photo's centre, and 0 at its edge and beyond."""
        x, y = ((self.points[..., axis] + 0.5) / self.camera.lens.size[axis] for axis in (0, 1))
        centrality: Floats = (16 * x * (1 - x) * y * (1 - y) + 1e-6) * self.covered
        return centrality

    def part(self, box: Box, wrap_offset: int = 0) -> "WarpedPreview":
        """What lies in `box` once the photo is shifted by `wrap_offset`."""
        cut = box.within(self.box.moved(wrap_offset, 0))
        return WarpedPreview(self.preview, self.camera, box, self.points[cut], self.covered[cut], self.colour[cut])


@dataclass(frozen=True)
class Overlap:
    a: int
    b: int
    wrap_offset: int  # by which b is shifted to meet a
    box: Box

    def parts(self, warped: dict[int, WarpedPreview]) -> tuple[WarpedPreview, WarpedPreview]:
        return warped[self.a].part(self.box), warped[self.b].part(self.box, self.wrap_offset)


def overlaps_of(warped: Sequence[WarpedPreview], canvas: Canvas) -> list[Overlap]:
    """Where the boxes of two warped meet, with a < b. Two photos may meet twice on a closed canvas."""
    boxes = np.array([photo.box for photo in warped])
    overlaps = []
    for wrap_offset in canvas.wrap_offsets:
        moved = boxes + np.array([wrap_offset, 0, wrap_offset, 0])
        sizes = np.minimum(boxes[:, None, 2:], moved[:, 2:]) - np.maximum(boxes[:, None, :2], moved[:, :2])
        for first, second in np.argwhere(np.triu(sizes.min(-1) >= 2 * MARGIN, 1)):
            a, b = warped[first], warped[second]
            overlaps.append(Overlap(a.id, b.id, wrap_offset, a.box & b.box.moved(wrap_offset, 0)))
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
