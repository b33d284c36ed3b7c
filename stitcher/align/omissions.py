"""Says why photos could not be joined."""

from collections.abc import Container, Mapping, Sequence

import cv2

from stitcher.model.alignment import LeftOut, Pair, Preview, Rejection
from stitcher.model.graph import ViewGraph, neighbours
from stitcher.model.view import View
from stitcher.runtime.errors import StitchError

ALONE = "matches no other photo; if it belongs, add one that shares a third of its view, with detail in it"
_NEAR_MISSES = {
    Rejection.AMBIGUOUS: "fits {} in several places, since a pattern repeats; overlap them where something is unique",
    Rejection.DISAGREES: "looks like {}, but fits no one place among the others; keep the camera on one spot",
    Rejection.DIFFER: "shares a few details with {}, but the rest differs; keep the camera on one spot, and in focus",
}

_LEAST_DETAIL = 4  # grey levels between the darkest and the brightest of a photo, noise aside
_LEAST_SIDE = 30  # preview pixels: two patches
_LEAST_SHOWN = 0.1  # share of a photo
_MOST_NAMED = 3


def left_out(graph: ViewGraph, previews: Mapping[int, Preview], placed: Container[int]) -> list[LeftOut]:
    reasons, tried = {}, neighbours(graph.pairs.values())
    for group in graph.groups:
        for photo in (photo for photo in group if photo not in placed):
            another = f"belongs to another panorama, of {len(group)} photos; --batch stitches each"
            reasons[photo] = another if len(group) > 1 else why_alone(graph, previews[photo], tried[photo])
    return [LeftOut(each, reason) for photo, reason in sorted(reasons.items()) for each in previews[photo].view.inputs]


def why_alone(graph: ViewGraph, preview: Preview, tried: Mapping[int, Pair]) -> str:
    """The nearest miss among the pairs that were tried, and what to do about it."""
    for rejection, reason in _NEAR_MISSES.items():
        if others := [other for other, pair in tried.items() if pair.rejection == rejection]:
            return reason.format(graph.views[max(others, key=lambda other: tried[other].inliers.sum())].name)
    return flaw_of(preview) or ALONE


def no_panorama(graph: ViewGraph, previews: Mapping[int, Preview]) -> StitchError:
    """The error for photos of which no two could be joined."""
    views, tried = list(graph.views.values()), neighbours(graph.pairs.values())
    flawed = [(view.name, flaw) for view in views if (flaw := flaw_of(previews[view.id]))]
    if len(views) - len(flawed) < 2:
        return StitchError(
            f"{' '.join(flawed[0])}, so nothing in it can be matched. Give two or more photos that overlap."
        )
    for view in views:
        if any(pair.rejection in _NEAR_MISSES for pair in tried[view.id].values()):
            return StitchError(f"{view.name} {why_alone(graph, previews[view.id], tried[view.id])}.")
    return StitchError(
        f"No overlap was found between {_named(views)}. Neighbours should share about a third of their view."
    )


def no_motion(photos: Sequence[View], mode: str) -> StitchError:
    """The error for photos that overlap, but that no cameras explain."""
    if mode != "auto":
        return StitchError(f"{_named(photos)} do not fit --mode {mode}. Leave out --mode and --projection.")
    return StitchError(f"{_named(photos)} overlap, but the camera moved too far between them. Turn it on one spot.")


def flaw_of(preview: Preview) -> str:
    """What keeps a photo from being matched with any other; empty if nothing does."""
    grey = preview.grey
    if min(grey.pixels.shape) < _LEAST_SIDE:
        return f"is too small or too thin ({preview.view.width} × {preview.view.height} pixels)"
    if grey.opaque is not None and grey.opaque.mean() < _LEAST_SHOWN:
        return "is nearly all transparent or masked"
    darkest, brightest, _, _ = cv2.minMaxLoc(cv2.resize(grey.pixels, (64, 64), interpolation=cv2.INTER_AREA))
    return "is blank" if brightest - darkest < _LEAST_DETAIL else ""


def _named(photos: Sequence[View]) -> str:
    names = [photo.name for photo in sorted(photos, key=lambda photo: photo.index)]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} more photos"]
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
