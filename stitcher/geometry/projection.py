"""Map projections. Each is two small functions between world points and a plane with unit scale at its origin."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from stitcher.runtime.arrays import Floats

_Two = tuple[Floats, Floats]
_Three = tuple[Floats, Floats, Floats]
_TINY = 1e-9  # stands for zero where a projection runs to infinity


@dataclass(frozen=True)
class Projection:
    name: str
    _flatten: Callable[[Floats, Floats, Floats], _Two]
    _lift: Callable[[Floats, Floats], _Three]
    reach: tuple[float, float]  # how far from the origin, in x and y, the picture is still worth drawing
    wraps: bool = False  # x is the longitude, and repeats after 2π

    def plane_from_world(self, points: Floats) -> Floats:
        return np.stack(self._flatten(points[..., 0], points[..., 1], points[..., 2]), -1)

    def world_from_plane(self, u: Floats, v: Floats) -> Floats:
        """Points (..., 3) of any length; `u` and `v` broadcast."""
        return np.stack(np.broadcast_arrays(*self._lift(u, v)), -1)


def _flatten_planar(x: Floats, y: Floats, z: Floats) -> _Two:
    return x / np.maximum(z, _TINY), y / np.maximum(z, _TINY)


def _lift_planar(u: Floats, v: Floats) -> _Three:
    return u, v, np.ones_like(u)


def _flatten_cylindrical(x: Floats, y: Floats, z: Floats) -> _Two:
    return np.arctan2(x, z), y / np.maximum(np.hypot(x, z), _TINY)


def _lift_cylindrical(u: Floats, v: Floats) -> _Three:
    return np.sin(u), v, np.cos(u)


def _flatten_spherical(x: Floats, y: Floats, z: Floats) -> _Two:
    u, slope = _flatten_cylindrical(x, y, z)
    return u, np.arctan(slope)


def _lift_spherical(u: Floats, v: Floats) -> _Three:
    return np.sin(u) * np.cos(v), np.sin(v), np.cos(u) * np.cos(v)


def _flatten_mercator(x: Floats, y: Floats, z: Floats) -> _Two:
    u, slope = _flatten_cylindrical(x, y, z)
    return u, np.arcsinh(slope)


def _lift_mercator(u: Floats, v: Floats) -> _Three:
    return np.sin(u), np.sinh(v), np.cos(u)


def _flatten_panini(x: Floats, y: Floats, z: Floats) -> _Two:
    return _flatten_planar(2 * x, 2 * y, z + np.hypot(x, z))


def _lift_panini(u: Floats, v: Floats) -> _Three:
    return u, v, 1 - u * u / 4


def _flatten_stereographic(x: Floats, y: Floats, z: Floats) -> _Two:
    return _flatten_planar(2 * x, 2 * y, z + np.sqrt(x * x + y * y + z * z))


def _lift_stereographic(u: Floats, v: Floats) -> _Three:
    return u, v, 1 - (u * u + v * v) / 4


def _flatten_transverse(x: Floats, y: Floats, z: Floats) -> _Two:
    return _flatten_mercator(y, x, z)[::-1]


def _lift_transverse(u: Floats, v: Floats) -> _Three:
    return np.sinh(u), np.sin(v), np.cos(v)


def _flatten_planet(x: Floats, y: Floats, z: Floats) -> _Two:
    """Stereographic, looking straight down."""
    return _flatten_stereographic(x, -z, y)


def _lift_planet(u: Floats, v: Floats) -> _Three:
    return u, _lift_stereographic(u, v)[2], -v


def _tan_degrees(angle: float) -> float:
    return float(np.tan(np.radians(angle)))


_STEREOGRAPHIC_REACH = 2 * _tan_degrees(125 / 2)

PLANAR = Projection("planar", _flatten_planar, _lift_planar, (_tan_degrees(75),) * 2)
SUBJECT_PLANE = replace(PLANAR, reach=(np.inf, np.inf))  # a flat subject may have any size
CYLINDRICAL = Projection("cylindrical", _flatten_cylindrical, _lift_cylindrical, (np.pi, _tan_degrees(70)), wraps=True)
SPHERICAL = Projection("spherical", _flatten_spherical, _lift_spherical, (np.pi, np.pi / 2), wraps=True)
MERCATOR = Projection("mercator", _flatten_mercator, _lift_mercator, (np.pi, 2.4), wraps=True)
TRANSVERSE_MERCATOR = Projection("transverse-mercator", _flatten_transverse, _lift_transverse, (2.4, np.pi))
PANINI = Projection("panini", _flatten_panini, _lift_panini, (_STEREOGRAPHIC_REACH, _tan_degrees(70)))
STEREOGRAPHIC = Projection("stereographic", _flatten_stereographic, _lift_stereographic, (_STEREOGRAPHIC_REACH,) * 2)
LITTLE_PLANET = Projection("little-planet", _flatten_planet, _lift_planet, (_STEREOGRAPHIC_REACH,) * 2)

_ALL = PLANAR, CYLINDRICAL, SPHERICAL, MERCATOR, TRANSVERSE_MERCATOR, PANINI, STEREOGRAPHIC, LITTLE_PLANET
BY_NAME = {projection.name: projection for projection in _ALL}
