"""Says why photos could not be joined."""

from collections.abc import Sequence

import cv2

from stitcher.align.linking import Linker
from stitcher.errors import StitchError
from stitcher.records.alignment import LeftOut, Preview
from stitcher.records.photo import Photo

DISAGREES = "it disagrees with the other pairs"

_LEAST_DETAIL = 4  # grey levels between the darkest and the brightest of a photo, noise aside
_MOST_NAMED = 3


def left_out(linker: Linker, placed: Sequence[int]) -> list[LeftOut]:
    disputed = {photo for pair in linker.pairs.values() if pair.rejection == DISAGREES for photo in pair.key}
    omitted = []
    for group in linker.groups:
        for photo in set(group).difference(placed):
            if len(group) > 1:
                reason = f"belongs to another panorama, of {len(group)} photos; --batch stitches each"
            elif is_blank(linker.previews[photo]):
                reason = "is blank"
            elif photo in disputed:
                reason = "looks like other photos, but fits no one place among them"
            else:
                reason = "overlaps no other photo"
            omitted.append(LeftOut(linker.previews[photo].photo, reason))
    return sorted(omitted, key=lambda each: each.photo.id)


def no_panorama(previews: Sequence[Preview]) -> StitchError:
    """The error for photos of which no two could be joined."""
    blank = [preview.photo for preview in previews if is_blank(preview)]
    if len(previews) - len(blank) < 2:
        verb = "is" if len(blank) == 1 else "are"
        return StitchError(
            f"{_named(blank)} {verb} blank, with no detail to match. Give two or more photos that overlap."
        )
    photos = _named([preview.photo for preview in previews])
    return StitchError(f"No overlap was found between {photos}. Neighbours should share about a third of their view.")


def no_motion(photos: Sequence[Photo], mode: str) -> StitchError:
    """The error for photos that overlap, but that no cameras explain."""
    if mode != "auto":
        return StitchError(f"{_named(photos)} do not fit --mode {mode}. Leave the mode out.")
    return StitchError(f"{_named(photos)} overlap, but the camera moved too far between them. Turn it on one spot.")


def is_blank(preview: Preview) -> bool:
    darkest, brightest, _, _ = cv2.minMaxLoc(cv2.resize(preview.grey.pixels, (64, 64), interpolation=cv2.INTER_AREA))
    return brightest - darkest < _LEAST_DETAIL


def _named(photos: Sequence[Photo]) -> str:
    names = [photo.name for photo in photos]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} more photos"]
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
