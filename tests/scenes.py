"""Seeded worlds, and photos of them with known truth. Uses no code of the product.

    left, right = (photograph(sphere_world(), yaw=yaw) for yaw in (-15, 15))
    left.pixels, left.camera_from_world, left.focal, b_from_a(left, right)
    tile = scan(flat_world(), centre=(600, 400), turn=2, gain=0.9)

Axes run x right, y down, z forward. Pixel centres are at integers, angles in degrees, and pixels RGB uint8.
A world point is a 3-vector: a ray for a camera that turns, and (x, y, 1) on a flat world.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np

SIZE = (480, 360)  # of a photo: width, height
SPHERE_WIDTH = 3072  # pixels; a little finer than a default photo
GAMMA = 2.2  # exposure and vignetting scale light, which is a pixel's value to this power


@dataclass(frozen=True, eq=False)
class World:
    """A picture, and the function that takes (..., 3) world points to their x and their y in it."""

    pixels: np.ndarray
    locate: Callable

    def colours(self, points):
        """The true picture at a (height, width, 3) grid of world points."""
        x, y = self.locate(np.asarray(points, np.float32))
        return cv2.remap(self.pixels, np.float32(x), np.float32(y), cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)


@dataclass(frozen=True, eq=False)
class View:
    """A photo and its truth. The lens moves a point from radius r to r·(1 + distortion·r²), in half diagonals."""

    pixels: np.ndarray
    camera_from_world: np.ndarray
    focal: float  # pixels; 1 for a scan
    distortion: float

    @property
    def size(self):
        return self.pixels.shape[1::-1]

    @property
    def corners(self):
        return np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]]) * np.subtract(self.size, 1)

    @property
    def pixel_from_world(self):
        """The 3×3 matrix of the camera, without its distortion."""
        return _intrinsics(self.focal, self.size) @ self.camera_from_world

    def to_pixels(self, points):
        """Where (..., 3) world points appear; NaN behind the camera. (..., 2) points lie on a flat world."""
        points = np.asarray(points, float)
        if points.shape[-1] == 2:
            points = np.insert(points, 2, 1, axis=-1)
        x, y, z = np.moveaxis(points @ self.camera_from_world.T, -1, 0)
        ideal = self.focal * np.stack([x, y], axis=-1) / np.where(z > 0, z, np.nan)[..., None]
        stretch = 1 + self._bend(ideal[..., :1], ideal[..., 1:])
        return ideal * stretch + np.subtract(self.size, 1) / 2

    def to_world(self, pixels):
        """The (..., 3) world points that (..., 2) pixels see: unit rays, or (x, y, 1) for a scan."""
        points = self._unproject(*np.moveaxis(np.asarray(pixels, float), -1, 0))
        return points / (points[..., 2:] if self.focal == 1 else np.linalg.norm(points, axis=-1, keepdims=True))

    def _bend(self, x, y):
        width, height = self.size
        return (x * x + y * y) * (4 * self.distortion / (width**2 + height**2))

    def _unproject(self, x, y):
        width, height = self.size
        x, y = x - (width - 1) / 2, y - (height - 1) / 2
        if self.distortion:
            bend, shrink = self._bend(x, y), 1
            for _ in range(5):  # Newton's method
                shrink -= (shrink + bend * shrink * shrink * shrink - 1) / (1 + 3 * bend * shrink * shrink)
            x, y = x * shrink, y * shrink
        rows = np.linalg.inv(self.camera_from_world).tolist()
        return np.moveaxis(np.array([a * x + (b * y + c * self.focal) for a, b, c in rows]), 0, -1)


def rotation(yaw=0.0, pitch=0.0, roll=0.0):
    """The camera_from_world of a camera turned right by `yaw`, then up by `pitch`, then clockwise by `roll`."""
    about_y, about_x, about_z = (cv2.Rodrigues(axis)[0] for axis in np.radians(np.diag([pitch, yaw, roll]))[[1, 0, 2]])
    return (about_y @ about_x @ about_z).T


def photograph(world, yaw=0.0, pitch=0.0, roll=0.0, *, fov=60.0, size=SIZE, **flaws):
    """A photo from a camera that turns. `fov` spans the width; `flaws` are those of `expose`."""
    focal = float(size[0] / 2 / np.tan(np.radians(fov) / 2))
    return expose(world, rotation(yaw, pitch, roll), focal, size, **flaws)


def scan(world, centre, turn=0.0, *, zoom=1.0, tilt=(0.0, 0.0), size=SIZE, **flaws):
    """A photo of a flat world, around its pixel `centre`. `tilt` is the change of depth per pixel, in x and in y."""
    shift = np.array([[1, 0, -centre[0]], [0, 1, -centre[1]], [0, 0, 1]])
    perspective = np.array([[zoom, 0, 0], [0, zoom, 0], [*tilt, 1]])
    return expose(world, perspective @ rotation(roll=turn) @ shift, 1, size, **flaws)


def expose(world, camera_from_world, focal, size, *, distortion=0.0, vignetting=0.0, gain=1.0, noise=0.0, seed=0):
    """A photo from any camera. Negative `distortion` is barrel, `vignetting` is the share of light lost in the
    corners, `gain` multiplies the light (one number, or one a channel), and `noise` is a deviation in grey levels.
    """
    width, height = size
    view = View(np.empty((height, width, 3), np.uint8), camera_from_world, focal, distortion)
    x, y = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32), sparse=True)
    pixels = world.colours(view._unproject(x, y))
    if vignetting or noise or gain != 1:
        radius2 = ((2 * x + 1 - width) ** 2 + (2 * y + 1 - height) ** 2) / (width**2 + height**2)
        levels = pixels * ((1 - vignetting * radius2) ** (1 / GAMMA))[..., None] * np.float32(gain) ** (1 / GAMMA)
        if noise:
            levels += noise * np.random.default_rng(seed).standard_normal(levels.shape, np.float32)
        pixels = levels.round().clip(0, 255).astype(np.uint8)
    return replace(view, pixels=pixels)


def b_from_a(a, b):
    """The true homography between two views without distortion. With it, use `b.to_pixels(a.to_world(points))`."""
    matrix = b.pixel_from_world @ np.linalg.inv(a.pixel_from_world)
    return matrix / matrix[2, 2]


def picture_world(pixels, focal=None):
    """A picture as a flat world; or, given a focal length in its pixels, as what a camera sees straight ahead."""
    matrix = np.eye(3) if focal is None else _intrinsics(focal, pixels.shape[1::-1])
    (scale, _, left), (_, _, top), _ = matrix.tolist()
    return World(pixels, lambda p: (scale * p[..., 0] / p[..., 2] + left, scale * p[..., 1] / p[..., 2] + top))


@cache
def flat_world(seed=0, size=(2000, 1500)):
    """A textured plane. Past its edges it repeats."""
    return picture_world(cv2.GaussianBlur(_texture(np.random.default_rng(seed), *size), None, 0.7))


@cache
def sphere_world(seed=0, *, sky=False, buildings=False):
    """A textured sphere, as an equirectangular picture. `sky` is a plain gradient above the true horizon;
    `buildings` stand on the horizon, and their sides and windows' sides are true verticals.
    """
    rng = np.random.default_rng(seed)
    width, height, fade = SPHERE_WIDTH, SPHERE_WIDTH // 2, 32
    wide = _texture(rng, width + fade, height)
    pixels = wide[:, :width].copy()
    share = np.linspace(0, 1, fade)[:, None]
    pixels[:, :fade] = share * wide[:, :fade] + (1 - share) * wide[:, width:]  # so that nothing marks the wrap
    # The projection would pinch the texture at the poles, so each wears a flat cap.
    cap = height // 5
    radius, angle = np.float32(np.arange(cap)[:, None] + 0.5), np.float32(np.arange(width) * 2 * np.pi / width)
    around = cap + radius * np.cos(angle), cap + radius * np.sin(angle)
    for rows in (pixels[:cap], pixels[::-1][:cap]):
        rows[:] = cv2.remap(_texture(rng, 2 * cap + 1, 2 * cap + 1), *around, cv2.INTER_LINEAR)
    if sky:
        pixels[: height // 2] = np.linspace((70, 115, 195), (190, 205, 220), height // 2)[:, None]
    if buildings:
        _build(pixels, rng)
    return World(cv2.GaussianBlur(pixels, None, 0.7), _locate_on_sphere)


def _locate_on_sphere(rays):
    x, y, z = np.moveaxis(rays, -1, 0)
    scale = SPHERE_WIDTH / (2 * np.pi)
    row = np.arctan2(y, np.sqrt(x * x + z * z)) * scale + (SPHERE_WIDTH / 4 - 0.5)
    # Rows are kept off the border, where interpolation would wrap one pole onto the other.
    return np.arctan2(x, z) * scale + (SPHERE_WIDTH / 2 - 0.5), row.clip(1, SPHERE_WIDTH / 2 - 2)


def _intrinsics(focal, size):
    return np.array([[focal, 0, (size[0] - 1) / 2], [0, focal, (size[1] - 1) / 2], [0, 0, 1]])


def _texture(rng, width, height):
    """Mottled triangles of every size and direction, in tones that leave room for a gain."""
    pixels = _clouds(rng, width, height, 150, 40, 170)
    count = width * height // 500
    radii = np.sort(7 / np.sqrt(rng.uniform(0.01, 1, count)))[::-1, None, None]
    triangles = rng.random((count, 1, 2)) * (width, height) + radii * rng.uniform(-1.3, 1.3, (count, 3, 2))
    colours = rng.uniform(15, 125, (count, 1)) + rng.uniform(0, 55, (count, 3))
    for triangle, colour in zip(triangles.astype(np.int32), colours.tolist(), strict=True):
        cv2.fillConvexPoly(pixels, triangle, colour, cv2.LINE_AA)
    return cv2.add(pixels, _clouds(rng, width, height, 5, 0, 35))


def _clouds(rng, width, height, grain, low, high):
    coarse = rng.integers(low, high, (height // grain + 2, width // grain + 2, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def _build(pixels, rng):
    """Stand buildings along the horizon. A column of an equirectangular picture is a true vertical."""
    ground, left = len(pixels) // 2, 10
    while (right := left + rng.integers(50, 130)) < pixels.shape[1]:
        top = ground - rng.integers(90, 300)
        pixels[top:ground, left:right] = rng.integers(50, 150, 3)
        for y in range(top + 8, ground - 30, 30):
            for x in range(left + 6, right - 20, 20):
                if rng.random() < 0.6:
                    pixels[y : y + rng.integers(10, 26), x : x + rng.integers(6, 16)] = rng.integers(15, 215, 3)
        left = right + rng.integers(15, 80)
