"""The JSON result. Paths are as the user gave them; pixels are full-resolution and upright."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from stitcher.api.mapping import canvas_from_photo
from stitcher.image import grid
from stitcher.model.alignment import Alignment, Matches, Pair
from stitcher.model.plan import Layer, Plan
from stitcher.model.view import View, inputs_of
from stitcher.runtime.arrays import Floats
from stitcher.runtime.errors import StitchError

_VERSION = 1

Entry: TypeAlias = dict[str, Any]  # a JSON object


def empty_result() -> Entry:
    return {"version": _VERSION, "panoramas": [], "left_out": [], "failed": []}


def omission(photo: str, reason: str) -> Entry:
    return {"photo": photo, "reason": reason, "unreadable": False}


def unreadable(photo: str, error: StitchError) -> Entry:
    return omission(photo, str(error).removeprefix(f"{photo} ").rstrip(".")) | {"unreadable": True}


def failure(photos: Iterable[str], reason: object) -> Entry:
    return {"photos": list(photos), "reason": str(reason)}


def describe_geometry(alignment: Alignment, plan: Plan) -> Entry:
    """Photos and pairs come in the order in which the photos were given."""
    layers = layers_as_given(plan)
    photos = {layer.view.id: layer.view for layer in layers}
    errors = {link.key: alignment.errors(link) for link in alignment.links}
    of_photo: dict[int, list[Floats]] = {photo: [] for photo in alignment.cameras}
    for key, found in errors.items():
        for photo in key:
            of_photo[photo].append(found)
    return {
        "mode": alignment.motion.mode,
        "motion": alignment.motion.name.lower(),
        "photos": [photo.name for photo in inputs_of(photos.values())],
        "error_px": _error_px(errors.values()),
        "doubts": list(alignment.doubts),
        **_describe_map(alignment, plan),
        "cameras": [
            _describe_camera(layer, plan, of_photo[layer.view.id])
            | {"placed_by": "position" if layer.view.id in alignment.by_position else "matches"}
            | ({"gps_residual_m": _rounded(alignment.geo.residuals.get(layer.view.id))} if alignment.geo else {})
            for layer in layers
        ],
        "pairs": [_describe_pair(link, photos, alignment) for link in pairs_as_given(alignment.links, photos)],
    }


def layers_as_given(plan: Plan) -> list[Layer]:
    return sorted(plan.layers, key=lambda layer: layer.view.index)


def pairs_as_given(pairs: Iterable[Pair], photos: Mapping[int, View]) -> list[Pair]:
    """Sorted, and each with the photo that was given first as `a`. For showing only: `a < b` no longer holds."""

    def ordered(pair: Pair) -> Pair:
        if photos[pair.a].index <= photos[pair.b].index:
            return pair
        matches, points = (Matches(each.in_b, each.in_a) for each in (pair.matches, pair.points))
        inverse = np.linalg.pinv(pair.b_from_a)  # a rejected pair's may be singular
        return replace(
            pair, a=pair.b, b=pair.a, matches=matches, points=points, b_from_a=inverse / (inverse[2, 2] or 1)
        )

    return sorted(map(ordered, pairs), key=lambda pair: (photos[pair.a].index, photos[pair.b].index))


def _describe_map(alignment: Alignment, plan: Plan) -> Entry:
    if not (geo := alignment.geo):
        return {}
    where = {"epsg": geo.epsg, "top_left_m": list(geo.top_left(plan.canvas)), "pixel_m": geo.pixel_size(plan.canvas)}
    return {"geo": where | {"residual_m": _rounded(geo.residual)}}


def _rounded(metres: float | None) -> float | None:
    return None if metres is None else round(metres, 3)


def _describe_camera(layer: Layer, plan: Plan, errors: Iterable[Floats]) -> Entry:
    lens, gain = layer.camera.lens, layer.gain
    centre = canvas_from_photo((np.array([lens.size]) - 1) / 2, layer, plan.canvas)[0]
    gains = np.atleast_3d(gain.pixels)[lens.shows(gain.to_photo(grid.cell_points(gain.box)))]
    return {
        "photo": layer.view.name,
        "error_px": _error_px(errors),
        "focal_px": round(lens.focal, 2),
        "distortion": [round(term, 6) for term in (lens.a, lens.b, lens.c)],
        "centre_px": centre.round(3).tolist() if np.isfinite(centre).all() else None,
        "gain": layer.exposure.factors(gains.mean(0, float) if len(gains) else layer.exposure.gains).round(4).tolist(),
    }


def _describe_pair(pair: Pair, photos: Mapping[int, View], alignment: Alignment) -> Entry:
    return {
        "a": photos[pair.a].name,
        "b": photos[pair.b].name,
        "found_by": pair.found_by,
        "matches": len(pair.matches),
        "inliers": int(pair.inliers.sum()),
        "b_from_a": pair.b_from_a.tolist(),
        "cross_check_px": None if pair.cross_check_px is None else round(pair.cross_check_px, 3),
        "dispute": pair.dispute or None,
        "error_px": _error_px([alignment.errors(pair)]),
    }


def _error_px(errors: Iterable[Floats]) -> float | None:
    """The mean distance between where the cameras put a tracked point and where it was seen."""
    errors = list(errors)
    return round(float(np.concatenate(errors).mean()), 3) if errors else None
