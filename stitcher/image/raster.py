"""Pixels that know where they lie in their photo, and quick arithmetic on maps of points."""

from dataclasses import dataclass

import numpy as np

from stitcher.geometry.box import Box
from stitcher.runtime.arrays import Floats, Mask, Pixels


@dataclass(frozen=True)
class Raster:
    """Upright pixels of a photo, or of a part of it, at some resolution."""

    pixels: Pixels
    step: float = 1  # photo pixels per pixel here
    origin: tuple[float, float] = (0, 0)  # where the centre of pixel (0, 0) lies in the photo
    opaque: Mask | None = None  # None if every pixel is

    @property
    def box(self) -> Box:
        return Box.of(self.pixels)

    def from_photo(self, points: Floats) -> Floats:
        """Photo coordinates (..., 2) as coordinates in `pixels`."""
        return shifted(points * (1 / self.step), -self.origin[0] / self.step, -self.origin[1] / self.step)

    def to_photo(self, points: Floats) -> Floats:
        return np.asarray(points.astype(float) * self.step + self.origin)


def as_complex(points: Floats) -> Floats:
    """Points (..., 2) as x + iy (..., 1), without a copy where their rows are contiguous."""
    points = points if points.strides[-1] == points.itemsize else points.copy()
    return points.view(np.result_type(points, 1j))


def shifted(points: Floats, x: float, y: float) -> Floats:
    moved: Floats = np.add(as_complex(points), complex(x, y), order="C")
    return moved.view(points.dtype)
