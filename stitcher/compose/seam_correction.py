"""Closes the step in colour that is left at the seams. Each photo goes halfway to meet its neighbour."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from stitcher.compose.comparison import Comparison
from stitcher.compose.warped_preview import WarpedPreview, as_field, field_points
from stitcher.geometry.box import Box
from stitcher.image import grid
from stitcher.image.filters import grey_of
from stitcher.image.tone import BURNT, PEDESTAL
from stitcher.model.plan import TouchUp
from stitcher.runtime.arrays import Floats, Integers, Mask, Pixels

_FIELD_CELLS = 128  # along the diagonal
_BANDS = ((8, 2), (4, 1.5), (2, 1.5), (1, 1.5), (1, 0.7))  # field cells along a cell, and the blur in such cells
_LEAST_VARIANCE = 0.02  # of what a lift is worth; below it, the values are too alike to tell a lift from a gain
_COLOUR_WINDOW = (5, 5)  # cells
_NEARLY_BURNT = 0.08  # share of white, below what is burnt out, in which a value can hardly be lowered
_PLAIN_WEIGHT = 4  # that a plain stretch of seam has on top of its own
_GRAIN = 2  # grey levels by which two photos of one plain thing differ in detail
_LEAST_SLOPE = 0.3  # of the tone curve; where it is flatter, a small step would ask for a large gain
_MOST_LIFT = 0.04  # share of white, in each band; more would stain what lies beside a highlight
_MOST_CHANGE = 0.5  # by which a gain may fall below 1; it may rise by twice that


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


def touch_up(photo: WarpedPreview, sides: Sequence[SeamSide], shoulder: float) -> TouchUp | None:
    """Fields that close the steps along the photo's seams, and fade away from them.

    Each band, the widest first, adds a blur of what the wider ones left over. So the mean of a step is spread far and
    its detail stays near, as in multi-band blending. A band fits a line to the step against the value, since flare or
    a phone's local contrast moves a sky and its skyline in opposite ways.
    """
    if not sides:
        return None
    samples = [(side.places, side.colours, side.colour_trust * _visibility(side.differences)) for side in sides]
    places, colours, weights = map(np.concatenate, zip(*samples, strict=True))
    steps, by_lift = _closing(colours / 255, shoulder)
    points = field_points(photo, _FIELD_CELLS)
    frame, whole = as_field(points, points), Box.of(points)
    places = frame.from_photo(places.astype(np.float32))
    gain, lift = (np.zeros((whole.height, whole.width, k), np.float32) for k in (steps.shape[1], 1))
    for size, sigma in _BANDS:
        moments = np.hstack([np.ones_like(by_lift), by_lift, by_lift**2, steps.mean(1, keepdims=True) * by_lift, steps])
        sums = _local_sums(moments * (weights / (size * frame.step))[:, None], places, whole, size, sigma)
        mean, square, product, *step = sums[1:] / (sums[0] + 1e-6)
        # A trusted line leaves a density of 0.27 on itself: there a band takes 3/4 of what is left.
        taken = (sums[0] + 1e-6) / (sums[0] + 0.09)
        slope = (product - mean * np.mean(step, 0)) / (square - mean**2 + _LEAST_VARIANCE / taken)
        slope = slope.clip(-_MOST_LIFT, _MOST_LIFT)
        steps -= by_lift * _add(lift, taken * slope[None], size, places)
        steps -= _add(gain, taken * (step - slope * mean), size, places)
    gain = gain.clip(-_MOST_CHANGE, 2 * _MOST_CHANGE)
    return TouchUp(as_field(points, 1 + gain), as_field(points, lift))


def _visibility(differences: Floats) -> Floats:
    """A step shows most where the photos agree in detail, as in a sky."""
    return 1 + _PLAIN_WEIGHT / (1 + (differences / _GRAIN) ** 4)


def _closing(colours: Floats, shoulder: float) -> tuple[Floats, Floats]:
    """The changes of gain (n, channels) that one side needs, and the change (n, 1) that a unit of lift is worth there.

    What is burnt out stays as it is, so the other side goes all the way.
    """
    own, other = colours[:, 0], colours[:, 1]
    middle = (own + other) / 2
    grey = grey_of(colours) if colours.shape[2] == 3 else colours.mean(2)
    freedom = ((BURNT - grey) / _NEARLY_BURNT).clip(1e-3, 1)
    share = freedom[:, :1] / freedom.sum(1, keepdims=True)
    slope = np.maximum(1 - shoulder * middle, _LEAST_SLOPE)
    return share * (other - own) / (middle + PEDESTAL) / slope, 1 / (middle.mean(1, keepdims=True) + PEDESTAL)


def _local_sums(values: Floats, places: Floats, whole: Box, size: int, sigma: float) -> Floats:
    """Planes (k, rows, columns) of values (n, k), on a grid that is `size` times coarser than `whole`."""
    cells = whole.reduced(size)
    x, y = ((places + 0.5) // size).astype(int).clip(0, (cells.width - 1, cells.height - 1)).T
    planes = np.zeros((values.shape[1], cells.height, cells.width), np.float32)
    at = np.arange(len(planes))[:, None] * cells.area + y * cells.width + x
    np.add.at(planes.reshape(-1), at.ravel(), values.T.astype(np.float32).ravel())
    for plane in planes:
        cv2.GaussianBlur(plane, (0, 0), sigma, plane, borderType=cv2.BORDER_CONSTANT)
    return planes


def _add(field: Floats, planes: Floats, size: int, places: Floats) -> Floats:
    """Enlarges a band and adds it to a field. Gives what that added at the places."""
    band = cv2.resize(cv2.merge(list(planes)), None, fx=size, fy=size, interpolation=cv2.INTER_CUBIC)
    band = band[Box.of(field).slices]
    field += band.reshape(field.shape)
    return grid.sample(band, places).reshape(len(places), -1)
