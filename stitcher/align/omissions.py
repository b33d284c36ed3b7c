"""Says why photos could not be joined."""

from collections.abc import Sequence

import cv2

from stitcher.match.matcher import Matcher
from stitcher.model.alignment import LeftOut, Preview
from stitcher.model.view import View
from stitcher.runtime.errors import StitchError

ALONE = "overlaps no other photo"
DISAGREES = "it disagrees with the other pairs"

_LEAST_DETAIL = 4  # grey levels between the darkest and the brightest of a photo, noise aside
_LEAST_SIDE = 30  # preview pixels: two patches
_LEAST_SHOWN = 0.1  # share of a photo
_MOST_NAMED = 3


def left_out(matcher: Matcher, placed: Sequence[int]) -> list[LeftOut]:
    disputed = {photo for pair in matcher.pairs.values() if pair.rejection == DISAGREES for photo in pair.key}
    omitted = []
    for group in matcher.groups:
        for photo in set(group).difference(placed):
            if len(group) > 1:
                reason = f"belongs to another panorama, of {len(group)} photos; --batch stitches each"
            elif flaw := flaw_of(matcher.previews[photo]):
                reason = flaw
            elif photo in disputed:
                reason = "looks like other photos, but fits no one place among them"
            else:
                reason = ALONE
            omitted.append(LeftOut(matcher.previews[photo].view, reason))
    return sorted(omitted, key=lambda each: each.photo.id)


def no_panorama(previews: Sequence[Preview]) -> StitchError:
    """The error for photos of which no two could be joined."""
    flawed = [(preview.view.name, flaw) for preview in previews if (flaw := flaw_of(preview))]
    if len(previews) - len(flawed) < 2:
        return StitchError(
            f"{' '.join(flawed[0])}, so nothing in it can be matched. Give two or more photos that overlap."
        )
    photos = _named([preview.view for preview in previews])
    return StitchError(f"No overlap was found between {photos}. Neighbours should share about a third of their view.")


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
    names = [photo.name for photo in photos]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} more photos"]
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
