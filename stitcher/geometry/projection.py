"""Map projections. Each is two formulas, between world points and a plane with unit scale at its origin."""

from dataclasses import dataclass, replace

import numpy as np

from stitcher.runtime.arrays import Floats

_TINY = 1e-9  # stands for zero where a projection runs to infinity


@dataclass(frozen=True)
class Projection:
    name: str
    reach: tuple[float, float]  # how far from the origin, in x and y, the picture is still worth drawing
    wraps: bool = False  # x is the longitude, and repeats after 2π

    def plane_from_world(self, points: Floats) -> Floats:
        return np.stack(_flattened(self.name, points[..., 0], points[..., 1], points[..., 2]), -1)

    def world_from_plane(self, u: Floats, v: Floats) -> Floats:
        """Points (..., 3) of any length; `u` and `v` broadcast."""
        return np.stack(np.broadcast_arrays(*_lifted(self.name, u, v)), -1)


def _flattened(name: str, x: Floats, y: Floats, z: Floats) -> tuple[Floats, Floats]:
    match name:
        case "planar":
            return x / np.maximum(z, _TINY), y / np.maximum(z, _TINY)
        case "cylindrical" | "spherical" | "mercator":
            slope = y / np.maximum(np.hypot(x, z), _TINY)
            return np.arctan2(x, z), {"spherical": np.arctan, "mercator": np.arcsinh}.get(name, np.positive)(slope)
        case "transverse-mercator":
            return _flattened("mercator", y, x, z)[::-1]
        case "panini":
            return _flattened("planar", 2 * x, 2 * y, z + np.hypot(x, z))
        case "stereographic":
            return _flattened("planar", 2 * x, 2 * y, z + np.sqrt(x * x + y * y + z * z))
        case "little-planet":  # looks straight down
            return _flattened("stereographic", x, -z, y)
    raise ValueError(name)


def _lifted(name: str, u: Floats, v: Floats) -> tuple[Floats, Floats, Floats]:
    match name:
        case "planar":
            return u, v, np.ones_like(u)
        case "cylindrical":
            return np.sin(u), v, np.cos(u)
        case "spherical":
            return np.sin(u) * np.cos(v), np.sin(v), np.cos(u) * np.cos(v)
        case "mercator":
            return np.sin(u), np.sinh(v), np.cos(u)
        case "transverse-mercator":
            return np.sinh(u), np.sin(v), np.cos(v)
        case "panini":
            return u, v, 1 - u * u / 4
        case "stereographic":
            return u, v, 1 - (u * u + v * v) / 4
        case "little-planet":
            return u, 1 - (u * u + v * v) / 4, -v
    raise ValueError(name)


def _tan_degrees(angle: float) -> float:
    return float(np.tan(np.radians(angle)))


_STEREOGRAPHIC_REACH = 2 * _tan_degrees(125 / 2)

PLANAR = Projection("planar", (_tan_degrees(75),) * 2)
SUBJECT_PLANE = replace(PLANAR, reach=(np.inf, np.inf))  # a flat subject may have any size
CYLINDRICAL = Projection("cylindrical", (np.pi, _tan_degrees(70)), wraps=True)
SPHERICAL = Projection("spherical", (np.pi, np.pi / 2), wraps=True)
MERCATOR = Projection("mercator", (np.pi, 2.4), wraps=True)
TRANSVERSE_MERCATOR = Projection("transverse-mercator", (2.4, np.pi))
PANINI = Projection("panini", (_STEREOGRAPHIC_REACH, _tan_degrees(70)))
STEREOGRAPHIC = Projection("stereographic", (_STEREOGRAPHIC_REACH,) * 2)
LITTLE_PLANET = Projection("little-planet", (_STEREOGRAPHIC_REACH,) * 2)

_ALL = PLANAR, CYLINDRICAL, SPHERICAL, MERCATOR, TRANSVERSE_MERCATOR, PANINI, STEREOGRAPHIC, LITTLE_PLANET
BY_NAME = {projection.name: projection for projection in _ALL}
