"""The JSON result. Paths are as the user gave them; pixels are full-resolution and upright."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from stitcher.model.alignment import Alignment, Pair
from stitcher.model.view import View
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


def describe_alignment(alignment: Alignment, photos: Mapping[int, View]) -> Entry:
    errors = {link.key: alignment.errors(link) for link in alignment.links}
    of_photo: dict[int, list[Floats]] = {photo: [] for photo in alignment.cameras}
    for key, found in errors.items():
        for photo in key:
            of_photo[photo].append(found)
    return {
        "mode": alignment.motion.mode,
        "motion": alignment.motion.name.lower(),
        "photos": [photos[photo].name for photo in alignment.cameras],
        "error_px": _error_px(errors.values()),
        "cameras": [
            {
                "photo": photos[photo].name,
                "error_px": _error_px(of_photo[photo]),
                "focal_px": round(camera.lens.focal, 2),
                "distortion": [round(term, 6) for term in (camera.lens.a, camera.lens.b, camera.lens.c)],
            }
            for photo, camera in alignment.cameras.items()
        ],
        "pairs": [
            _describe_pair(link, photos) | {"error_px": _error_px([errors[link.key]])} for link in alignment.links
        ],
    }


def _describe_pair(pair: Pair, photos: Mapping[int, View]) -> Entry:
    return {
        "a": photos[pair.a].name,
        "b": photos[pair.b].name,
        "found_by": pair.found_by,
        "matches": len(pair.matches),
        "inliers": int(pair.inliers.sum()),
        "b_from_a": pair.b_from_a.tolist(),
        "cross_check_px": None if pair.cross_check_px is None else round(pair.cross_check_px, 3),
        "dispute": pair.dispute or None,
    }


def _error_px(errors: Iterable[Floats]) -> float | None:
    """The mean distance between where the cameras put a tracked point and where it was seen."""
    errors = list(errors)
    return round(float(np.concatenate(errors).mean()), 3) if errors else None
