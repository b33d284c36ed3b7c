"""The panorama's pixel grid."""

from dataclasses import dataclass, replace

import numpy as np

from stitcher.geometry.box import Box
from stitcher.geometry.projection import Projection
from stitcher.runtime.arrays import Floats


@dataclass(frozen=True)
class Canvas:
    projection: Projection
    scale: float  # pixels per unit of the projection's plane
    centre: tuple[float, float]  # the pixel at the plane's origin
    width: int
    height: int

    @property
    def box(self) -> Box:
        return Box(0, 0, self.width, self.height)

    @property
    def is_closed(self) -> bool:
        """Whether the right edge continues at the left."""
        return self.projection.wraps and abs(self.width - 2 * np.pi * self.scale) < 1e-3

    @property
    def wrap_offsets(self) -> tuple[int, ...]:
        """The shifts along x that leave the canvas as it is."""
        return (0, -self.width, self.width) if self.is_closed else (0,)

    @property
    def matrix(self) -> Floats:
        """Pixels from points of the projection's plane."""
        return np.array([[self.scale, 0, self.centre[0]], [0, self.scale, self.centre[1]], [0, 0, 1]])

    def canvas_from_world(self, points: Floats) -> Floats:
        pixels: Floats = self.projection.plane_from_world(points) * self.scale + self.centre
        return pixels

    def world_from_canvas(self, x: Floats, y: Floats) -> Floats:
        return self.projection.world_from_plane((x - self.centre[0]) / self.scale, (y - self.centre[1]) / self.scale)

    def reduced(self, factor: int) -> "Canvas":
        """The canvas whose pixels are squares of `factor` × `factor` of these."""
        x, y = ((value + 0.5) / factor - 0.5 for value in self.centre)
        cells = self.box.reduced(factor)
        return Canvas(self.projection, self.scale / factor, (x, y), cells.width, cells.height)

    def enlarged(self, factor: int) -> "Canvas":
        x, y = ((value + 0.5) * factor - 0.5 for value in self.centre)
        return Canvas(self.projection, self.scale * factor, (x, y), self.width * factor, self.height * factor)

    def corners(self, box: Box) -> Floats:
        """The low and the high corner (2, 2) of a box of pixels, in the projection's plane."""
        corners: Floats = (np.reshape(box, (2, 2)) - 0.5 - self.centre) / self.scale
        return corners

    def box_around(self, corners: Floats) -> Box:
        """The pixels that a rectangle of the projection's plane touches."""
        low, high = corners * self.scale + self.centre + 0.5
        return Box(*np.floor(low).astype(int).tolist(), *np.ceil(high).astype(int).tolist())

    def shifted(self, x: float, y: float) -> "Canvas":
        """The canvas that shows what lies so much further along the projection's plane."""
        return replace(self, centre=(self.centre[0] - x * self.scale, self.centre[1] - y * self.scale))

    def cropped(self, box: Box) -> "Canvas":
        centre = self.centre[0] - box.left, self.centre[1] - box.top
        return replace(self, centre=centre, width=box.width, height=box.height)
