"""Photos drawn on the small canvas, and where they overlap there."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stitcher.compose.framing import extent_of
from stitcher.compose.wrapped_grid import turns
from stitcher.geometry.box import Box
from stitcher.geometry.camera import Camera
from stitcher.geometry.canvas import Canvas
from stitcher.image import grid
from stitcher.image.filters import reduced, values_at
from stitcher.image.raster import Raster
from stitcher.model.alignment import Preview
from stitcher.runtime.arrays import Floats, Mask, Pixels

MARGIN = 4  # cells around a photo's footprint: room for a blend, and for an edge that was displaced outwards
_COARSE = 4  # cells between the points at which a projection is evaluated; it errs by 0.03 px on a 12 MP photo


def photo_map(camera: Camera, canvas: Canvas, cells: Box, displacement: Raster | None = None) -> Floats:
    """For each cell of a box, the point of the photo that it shows: float32 (m, n, 2)."""
    coarse = grid.cells_around(cells, _COARSE)
    exact = camera.photo_from_world(canvas.world_from_canvas(*grid.cell_centres(coarse, _COARSE)))
    points = grid.enlarge(exact.astype(np.float32), coarse, _COARSE, cells)
    return points + values_at(displacement, points) if displacement else points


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
        box = canvas.box_around(extent_of([camera], canvas.projection)).grown(MARGIN)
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

    def part(self, box: Box, turn: int = 0) -> "WarpedPreview":
        """What lies in `box` once the patch is shifted by a whole turn of a closed canvas."""
        cut = box.within(self.box.moved(turn, 0))
        return WarpedPreview(self.preview, self.camera, box, self.points[cut], self.covered[cut], self.colour[cut])


@dataclass(frozen=True)
class Overlap:
    a: int
    b: int
    turn: int  # by which b is shifted to meet a
    box: Box

    def parts(self, patches: dict[int, WarpedPreview]) -> tuple[WarpedPreview, WarpedPreview]:
        return patches[self.a].part(self.box), patches[self.b].part(self.box, self.turn)


def overlaps_of(patches: Sequence[WarpedPreview], canvas: Canvas) -> list[Overlap]:
    """Where the boxes of two patches meet, with a < b. Two photos may meet twice on a closed canvas."""
    boxes = np.array([patch.box for patch in patches])
    overlaps = []
    for turn in turns(canvas):
        moved = boxes + np.array([turn, 0, turn, 0])
        sizes = np.minimum(boxes[:, None, 2:], moved[:, 2:]) - np.maximum(boxes[:, None, :2], moved[:, :2])
        for first, second in np.argwhere(np.triu(sizes.min(-1) >= 2 * MARGIN, 1)):
            a, b = patches[first], patches[second]
            overlaps.append(Overlap(a.id, b.id, turn, a.box & b.box.moved(turn, 0)))
    return overlaps
