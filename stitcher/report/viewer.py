"""The picture on a page, with what the viewer draws over it, and crops of its worst seams."""

from collections.abc import Iterable

import numpy as np

from stitcher.api import planes
from stitcher.api.panorama import Panorama
from stitcher.api.results import Entry
from stitcher.geometry.box import Box
from stitcher.report import drawings, pictures, seams
from stitcher.runtime.arrays import Floats

_VIEW_PIXELS = 12_000_000  # of the panorama on its page: enough to look at a seam, in 2 or 3 MB
_MOST_CROPS = 6
_CROP = np.array([150, 100])  # preview pixels: a fault, and enough around it to tell what it is
_CROP_PIXELS = 600_000
_FAINT, _STRONG = 6, 12  # grey levels of difference from which a seam may show, and from which it is likely to


def describe_view(panorama: Panorama) -> Entry:
    plan, canvas = panorama.plan, panorama.plan.canvas
    factor, borders = pictures.reduction(canvas, _VIEW_PIXELS), seams.borders_of(plan)
    spots = seams.worst_spots(plan, borders, panorama.cache.previews)

    def crop(spot: seams.Spot) -> Entry:
        size = np.minimum(np.ceil(_CROP * spot.step), canvas.box[2:]).astype(int)
        corner = np.rint(spot.centre - size / 2).clip(0, canvas.box[2:] - size).astype(int)
        box = Box.from_rect(*corner.tolist(), *size.tolist())
        return {
            "key": spot.key,
            "box": [box.left, box.top, box.width, box.height],
            "grade": (spot.difference >= _FAINT) + (spot.difference >= _STRONG),
            "uri": pictures.panorama_uri(panorama, _CROP_PIXELS, box),
        }

    return {
        "uri": pictures.panorama_uri(panorama, _VIEW_PIXELS),
        "factor": factor,
        "composite": planes.composite_note(plan, "This page") if pictures.is_composite(plan) else None,
        "crops": [crop(spot) for spot in spots[:_MOST_CROPS]],
        "seams": len(spots),
        "strong_seams": sum(spot.difference >= _STRONG for spot in spots),
        "faint_seams": sum(_FAINT <= spot.difference < _STRONG for spot in spots),
        "scene": {  # for viewer.js, where a pixel's corner is at whole numbers
            "width": canvas.width,
            "height": canvas.height,
            "factor": factor,
            "cell": borders.cell,
            "isClosed": bool(canvas.is_closed),
            "projection": canvas.projection.name,
            "scale": float(canvas.scale),
            "horizon": float(canvas.centre[1]) + 0.5,
            "regions": {id: _flat(lines) for id, lines in borders.regions.items() if id != seams.FILLED},
            "filled": _flat(borders.regions.get(seams.FILLED, ())),
            "seams": _flat(line for lines in borders.seams.values() for line in lines),
            "outlines": {layer.view.id: _flat(drawings.outline(layer, canvas)) for layer in plan.layers},
        },
    }


def _flat(lines: Iterable[Floats]) -> list[list[int]]:
    """Each line as x, y, x, y, …"""
    return [np.rint(line + 0.5).astype(int).ravel().tolist() for line in lines]
