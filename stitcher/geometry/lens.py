"""How a ray in a camera's frame lands on a pixel: Hugin's lens model, so that projects are exact both ways."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stitcher.runtime.arrays import Floats, Mask

# In half-diagonals. Beyond this the polynomial is frozen, or it would fold distant rays back into the photo.
_POLYNOMIAL_REACH = 1.3
_NEAREST_DEPTH = 1e-4  # rays that point sideways or backwards land far outside the photo
_NEWTON_STEPS = 4


class Lens(NamedTuple):
    """A point at radius r, in units of half the shorter side, moves to r·(a·r³ + b·r² + c·r + 1 − a − b − c).

    The fields may be arrays that broadcast against the points: see `stack`.
    """

    width: float
    height: float
    focal: float  # pixels
    a: float = 0
    b: float = 0
    c: float = 0
    shift_x: float = 0  # of the optical axis from the photo's centre, in pixels
    shift_y: float = 0
    fisheye: bool = False  # equidistant: the radius is focal × angle, not focal × tan angle
    circle: float = 0  # radius in pixels of the image about the optical axis, if it does not fill the frame

    @staticmethod
    def stack(lenses: Sequence["Lens"] | Floats) -> "Lens":
        """One lens for each row of an array of points (n, k, …). All must be of one kind."""
        fields = np.array(lenses, float).T[..., None]
        return Lens(*fields)._replace(fisheye=bool(fields[-2].any()))

    @property
    def size(self) -> tuple[float, float]:
        return self.width, self.height

    @property
    def terms(self) -> tuple[float, ...]:
        """What can be fitted, in the order of `derivatives`."""
        return self.focal, self.a, self.b, self.c, self.shift_x, self.shift_y

    @property
    def diagonal(self) -> float:
        return (self.width**2 + self.height**2) ** 0.5  # type: ignore[no-any-return]

    @property
    def centre(self) -> tuple[float, float]:
        return (self.width - 1) / 2 + self.shift_x, (self.height - 1) / 2 + self.shift_y

    @property
    def is_pinhole(self) -> bool:
        return not (self.fisheye or self._distorts)

    @property
    def matrix(self) -> Floats:
        """Pixels from rays, distortion aside."""
        return np.array([[self.focal, 0, self.centre[0]], [0, self.focal, self.centre[1]], [0, 0, 1]])

    def project(self, rays: Floats) -> Floats:
        """Pixels (..., 2) of rays (..., 3)."""
        x, y = self._ideal(rays)
        if self._distorts:
            stretch, _ = self._stretch(self._radius(x, y))
            x, y = x * stretch, y * stretch
        return np.stack([x + self.centre[0], y + self.centre[1]], -1)

    def unproject(self, pixels: Floats) -> Floats:
        """Rays (..., 3) of pixels (..., 2): at depth 1, or for a fisheye of length 1."""
        x, y = pixels[..., 0] - self.centre[0], pixels[..., 1] - self.centre[1]
        scale: Floats | float = self.focal
        if self._distorts:
            seen = radius = self._radius(x, y)
            for _ in range(_NEWTON_STEPS):
                stretch, slope = self._stretch(radius)
                radius = radius - (radius * stretch - seen) / np.maximum(stretch + radius * slope, 0.2)
            scale = scale * self._stretch(radius)[0]
        x, y = x / scale, y / scale
        if not self.fisheye:
            return np.stack([x, y, np.ones_like(x)], -1)
        angle = np.hypot(x, y)
        return np.stack([x * np.sinc(angle / np.pi), y * np.sinc(angle / np.pi), np.cos(angle)], -1)

    def shows(self, pixels: Floats) -> Mask:
        """Which points (..., 2) lie in the frame, and in the image circle."""
        x, y = pixels[..., 0], pixels[..., 1]
        inside: Mask = (x >= -0.5) & (x <= self.width - 0.5) & (y >= -0.5) & (y <= self.height - 0.5)
        if self.circle:
            inside &= (x - self.centre[0]) ** 2 + (y - self.centre[1]) ** 2 <= self.circle**2
        return inside

    def derivatives(self, rays: Floats) -> tuple[Floats, Floats]:
        """Of `project`: by the ray (..., 2, 3), and by log focal, a, b, c, shift_x and shift_y (..., 2, 6)."""
        x, y = self._ideal(rays)
        radius = np.maximum(self._radius(x, y), 1e-9)
        stretch, slope = self._stretch(radius)
        growth, bend = stretch + radius * slope, slope / (radius * self._unit**2)
        scale, scale_by_side, scale_by_depth = self._scale_derivatives(rays)
        by_ray, by_lens = np.empty((*x.shape, 2, 3)), np.zeros((*x.shape, 2, 6))
        bend = bend * scale + growth * scale_by_side / scale**2
        for axis, ideal in enumerate((x, y)):
            by_ray[..., axis, axis] = stretch * scale + bend * ideal * ideal
            by_ray[..., axis, 1 - axis] = bend * x * y
            by_ray[..., axis, 2] = growth * ideal * scale_by_depth / scale
            by_lens[..., axis, 0] = growth * ideal
            by_lens[..., axis, 1] = (radius * radius * radius - 1) * ideal
            by_lens[..., axis, 2] = (radius * radius - 1) * ideal
            by_lens[..., axis, 3] = (radius - 1) * ideal
            by_lens[..., axis, 4 + axis] = 1
        return by_ray, by_lens

    def stepped(self, step: Floats) -> "Lens":
        """The lens after a change to the six parameters of `derivatives`."""
        a, b, c, shift_x, shift_y = (step[1:] + self.terms[1:]).tolist()
        return self._replace(focal=float(self.focal * np.exp(step[0])), a=a, b=b, c=c, shift_x=shift_x, shift_y=shift_y)

    def outline(self, per_side: int) -> Floats:
        """Points (4 · per_side, 2) along the edge of the image, clockwise from its top left corner."""
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * [self.width, self.height] - 0.5
        share = np.linspace(0, 1, per_side, endpoint=False)[:, None]
        points = np.concatenate([corners[k] + share * (corners[(k + 1) % 4] - corners[k]) for k in range(4)])
        outward = points - self.centre
        inward = np.maximum(0, 1 - (self.circle or np.inf) / np.linalg.norm(outward, axis=1, keepdims=True))
        return np.asarray(points - outward * inward)

    @property
    def _distorts(self) -> bool:
        return bool(np.count_nonzero((self.a, self.b, self.c)))

    @property
    def _unit(self) -> float:
        return (self.width + self.height - abs(self.width - self.height)) / 4

    def _ideal(self, rays: Floats) -> tuple[Floats, Floats]:
        """Offsets from the optical axis before distortion: a ray's x and y times a scale."""
        x, y, depth = rays[..., 0], rays[..., 1], rays[..., 2]
        scale = self._scale(rays)
        # Rays from behind are pushed aside, or the one straight back would land on the centre.
        aside = np.maximum(np.abs(x), _NEAREST_DEPTH if self.fisheye else 1)
        x = np.where(depth > _NEAREST_DEPTH, x, np.copysign(aside, x))
        return x * scale, y * scale

    def _scale(self, rays: Floats) -> Floats:
        if not self.fisheye:
            return np.asarray(self.focal / np.maximum(rays[..., 2], _NEAREST_DEPTH))
        side = np.maximum(np.hypot(rays[..., 0], rays[..., 1]), _NEAREST_DEPTH)
        return np.asarray(self.focal * np.arctan2(side, rays[..., 2]) / side)

    def _scale_derivatives(self, rays: Floats) -> tuple[Floats, Floats | float, Floats]:
        """The scale; its slope by the ray's distance from the axis, over that distance; and its slope by depth."""
        scale = self._scale(rays)
        if not self.fisheye:
            return scale, 0, -scale * scale / self.focal
        side2 = np.maximum(rays[..., 0] ** 2 + rays[..., 1] ** 2, _NEAREST_DEPTH**2)
        by_depth = -self.focal / (side2 + rays[..., 2] ** 2)
        return scale, (-by_depth * rays[..., 2] - scale) / side2, by_depth

    def _radius(self, x: Floats, y: Floats) -> Floats:
        radius: Floats = np.minimum(np.sqrt(x * x + y * y), _POLYNOMIAL_REACH * self.diagonal / 2) / self._unit
        return radius

    def _stretch(self, radius: Floats) -> tuple[Floats, Floats]:
        """The polynomial, and its slope."""
        a, b, c = self.a, self.b, self.c
        return ((a * radius + b) * radius + c) * radius + (1 - a - b - c), (3 * a * radius + 2 * b) * radius + c
