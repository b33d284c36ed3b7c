"""Closes the step in colour that is left at the seams. Each photo goes halfway to meet its neighbour."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from stitcher.compose.comparison import Comparison
from stitcher.compose.warped_preview import WarpedPreview, as_field, field_points
from stitcher.geometry.box import Box
from stitcher.image import grid
from stitcher.image.filters import grey_of
from stitcher.image.raster import Raster
from stitcher.image.tone import BURNT, PEDESTAL
from stitcher.runtime.arrays import Floats, Integers, Mask, Pixels

_FIELD_CELLS = 128  # along the diagonal
_LEVELS = (3, 3, 2, 1, 0)  # see `spread`
_COLOUR_WINDOW = (5, 5)  # cells
_NEARLY_BURNT = 0.08  # share of white, below what is burnt out, in which a value can hardly be lowered
_SIGMA = 1.5  # of the blur, in cells of each level of the pyramid


@dataclass(frozen=True)
class SeamSide:
    """One photo's side of a seam, and what would close the seam there."""

    places: Floats  # (n, 2) in the photo
    colours: Floats  # (n, 2, channels): the local mean in this photo, and in the other
    colour_trust: Floats  # (n,), in photo pixels of seam
    differences: Floats  # (n,) grey levels of detail that no field will close


def seam_between(labels: Integers, a: int, b: int) -> Mask:
    """The cells on both sides of the border between two photos' cells."""
    of_a, of_b = labels == a, labels == b
    seam: Mask = of_a & grid.dilate(of_b, 1) | of_b & grid.dilate(of_a, 1)
    return seam


def sides_of(a: WarpedPreview, b: WarpedPreview, labels: Integers, comparison: Comparison) -> dict[int, SeamSide]:
    """Both sides of the seam between two photos."""
    shared, cell = a.covered & b.covered, a.cell_width
    at = np.nonzero(seam_between(labels, a.id, b.id) & shared)
    if not len(at[0]):
        return {}
    cells = np.column_stack(at[::-1]).astype(np.float32)
    trust = (1 - comparison.changed[at]) * cell / 2  # a seam is two cells wide
    broad_a, broad_b = (_local_mean(photo.colour, shared, cells) for photo in (a, b))
    fine_a, fine_b = (photo.colour[at].reshape(len(cells), -1) for photo in (a, b))
    differences = np.abs(fine_a - broad_a - (fine_b - broad_b)).mean(1)
    colours = np.stack([broad_a, broad_b], 1)
    # A difference with no detail in it is a step in tone, however large: it cannot be a thing that moved.
    colour_trust = np.maximum(trust, cell / 2 / (1 + differences**2))
    return {
        photo.id: SeamSide(
            photo.points[at],
            colours[:, ::sign],
            colour_trust,
            differences,
        )
        for photo, sign in ((a, 1), (b, -1))
    }


def _local_mean(colour: Pixels, shared: Mask, cells: Floats) -> Floats:
    """(n, channels) around cells (n, 2). Only shared cells count, since an overlap may be thinner than the window."""
    inside = shared.view(np.uint8)
    sums, counts = (
        grid.sample(cv2.boxFilter(values, cv2.CV_32F, _COLOUR_WINDOW), cells).reshape(len(cells), -1)
        for values in (cv2.copyTo(colour, inside), inside)
    )
    return np.asarray(sums / counts)


def touch_up(photo: WarpedPreview, sides: Sequence[SeamSide], shoulder: float) -> Raster | None:
    if not sides:
        return None
    field = spread(photo, [(side.places, _closing(side.colours / 255, shoulder), side.colour_trust) for side in sides])
    return replace(field, pixels=np.exp(field.pixels))


def _closing(colours: Floats, shoulder: float) -> Floats:
    """Log touch-ups (n, channels) for one side. What is burnt out stays, so the other side goes all the way."""
    own, other = colours[:, 0], colours[:, 1]
    middle = (own + other) / 2
    step = (other - own) / (middle * (1 - shoulder * middle) + PEDESTAL)
    grey = grey_of(colours) if colours.shape[2] == 3 else colours.mean(2)
    freedom = ((BURNT - grey) / _NEARLY_BURNT).clip(1e-3, 1)
    return np.asarray(step * freedom[:, :1] / freedom.sum(1, keepdims=True))


def spread(photo: WarpedPreview, samples: Sequence[tuple[Floats, Floats, Floats]]) -> Raster:
    """A field that takes values (k, channels) at places (k, 2) along a line, with weights (k,), and fades away from it.

    Each level, the widest first, adds a blur of what the wider ones left over. So the mean of a difference is spread
    far and its detail stays near, as in multi-band blending. Level L reaches about 3 · 2ᴸ cells. A weight is the
    length, in photo pixels, of the line that a place stands for; less if it is not fully trusted.
    """
    places, values, weights = map(np.concatenate, zip(*samples, strict=True))
    points = field_points(photo, _FIELD_CELLS)
    frame = as_field(points, points)
    places = frame.from_photo(places.astype(np.float32))
    whole = Box.of(points)
    field = np.zeros((whole.height, whole.width, values.shape[1]), np.float32)
    for level in _LEVELS:
        size, cells = 2**level, whole.reduced(2**level)
        x, y = ((places + 0.5) // size).astype(int).clip(0, (cells.width - 1, cells.height - 1)).T
        left_over = np.column_stack([values - grid.sample(field, places).reshape(values.shape), np.ones(len(values))])
        sums = [
            np.bincount(y * cells.width + x, column * weights / (size * frame.step), cells.area)
            for column in left_over.T
        ]
        binned: Floats = np.stack(sums, -1).reshape(cells.height, cells.width, -1).astype(np.float32)
        binned = cv2.GaussianBlur(binned, (0, 0), _SIGMA, borderType=cv2.BORDER_CONSTANT)
        # A trusted line leaves a density of 0.27 on itself: there the band takes 3/4 of what is left.
        band = binned[..., :-1] / (binned[..., -1:] + 0.09)
        band = cv2.resize(band, None, fx=size, fy=size, interpolation=cv2.INTER_CUBIC)
        field += band[whole.slices].reshape(field.shape)
    return as_field(points, field)
