"""The order of shooting. Photos that follow each other mostly overlap, if the order is known."""

from collections.abc import Container, Iterable, Sequence
from itertools import pairwise

from stitcher.model.alignment import Key
from stitcher.model.view import View

_ORDERLY = 0.4  # share of the photos that are linked to the next; a shuffled row of ten reaches 0.2


def consecutive(photos: Iterable[View]) -> list[Key]:
    """The pairs that were shot one after the other: by the clock, or else as they were given."""
    order = sorted(photos, key=lambda photo: (photo.taken or 0, photo.id))
    return [(min(a.id, b.id), max(a.id, b.id)) for a, b in pairwise(order)]


def is_orderly(steps: Sequence[Key], linked: Container[Key]) -> bool:
    """Whether the links bear that order out."""
    return sum(key in linked for key in steps) >= _ORDERLY * len(steps)
