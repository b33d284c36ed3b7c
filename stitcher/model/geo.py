"""Where photos and maps lie on the earth. A place is x + iy in metres, east and south, as on a map with north up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import utm

from stitcher.geometry.canvas import Canvas
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats
from stitcher.runtime.errors import StitchError

_LATITUDES = (-80, 84)  # where UTM is defined
_EPSG_NORTH, _EPSG_SOUTH = 32600, 32700  # WGS 84 / UTM; the zone's number is added


@dataclass(frozen=True)
class Georeference:
    """Of a flat subject whose x runs east, and whose y runs south."""

    epsg: int
    origin: complex  # the place of the plane's origin
    metres: float  # per unit of the plane
    residuals: Mapping[int, float]  # metres from each matched camera to its GPS position, if it has one

    @property
    def residual(self) -> float:
        return float(np.median(list(self.residuals.values())))

    def top_left(self, canvas: Canvas) -> tuple[float, float]:
        """The easting and northing of the outer corner of the first pixel."""
        place = self.origin + self.metres * complex(*canvas.corners(canvas.box)[0])
        return place.real, -place.imag

    def pixel_size(self, canvas: Canvas) -> float:
        return self.metres / canvas.scale


def utm_places(views: Sequence[View]) -> tuple[int, Floats]:
    """The EPSG code of the middle photo's zone, and all places (n,) in it; NaN where there is none.

    Raises unless they can give a map its scale and its north.
    """
    located = [view for view in views if view.place and abs(view.place[0]) <= 90 and abs(view.place[1]) <= 180]
    if len(located) < 2:
        lacking = [view.name for view in views if view not in located] or [views[0].name]
        more = f", nor have {len(lacking) - 1} more" if len(lacking) > 2 else ""
        raise StitchError(
            f"{lacking[0]} has no GPS position{more}. A map needs two or more overlapping photos that have one. "
            "Give the camera's own files, or leave out --geo."
        )
    stated = {view.id: view.place for view in located if view.place}
    if len(set(stated.values())) < 2:
        raise StitchError(
            f"{located[0].name} and the other photos have one GPS position, which gives a map no scale and no north. "
            "Leave out --geo."
        )
    latitude, longitude = sorted(stated.values())[len(stated) // 2]
    if not _LATITUDES[0] <= latitude <= _LATITUDES[1]:
        raise StitchError(f"{located[0].name} was taken too near a pole for UTM, which ends at 80° S and 84° N.")
    zone = utm.latlon_to_zone_number(latitude, longitude)

    def place(view: View) -> complex:
        if view.id not in stated or not _LATITUDES[0] <= stated[view.id][0] <= _LATITUDES[1]:
            return complex(np.nan, np.nan)
        east, north, *_ = utm.from_latlon(*stated[view.id], force_zone_number=zone, force_northern=latitude >= 0)
        return complex(east, -north)

    return (_EPSG_NORTH if latitude >= 0 else _EPSG_SOUTH) + zone, np.array([place(view) for view in views])
