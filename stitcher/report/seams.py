"""Which photo shows where, and how well two photos agree along the seam between them. All in the picture's pixels."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from stitcher.api.mapping import photo_from_canvas
from stitcher.geometry.box import Box
from stitcher.image import grid
from stitcher.image.filters import values_at
from stitcher.model.alignment import Key, Preview
from stitcher.model.plan import Layer, Plan
from stitcher.report.drawings import simplified
from stitcher.runtime import lazy
from stitcher.runtime.arrays import Floats, Integers

ndimage = lazy.module("scipy.ndimage")

FILLED, _EMPTY = -1, -2  # in place of a photo's id
_MOST_SAMPLES = 30_000  # along one line, as `cv2.remap` allows
_NOISE_SIGMA = 1.5  # preview pixels; what is finer is noise, or differs by the resampling alone
_WINDOW = 25  # preview pixels of seam that are judged together
_BESIDE = 2 * np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])  # cells
_MOST_LOCAL_GAIN = 1.4  # by which the contrast of one edge may differ, as against a sky that one photo burns out
_MASKING = 12  # grey levels of detail all around, as in twigs or grass, that hide half of a difference


@dataclass(frozen=True)
class Borders:
    regions: dict[int, list[Floats]]  # polygons around what each photo shows, holes included; also for `FILLED`
    seams: dict[Key, list[Floats]]  # the lines along which two photos meet
    cell: int  # pixels; about how far a line may be off


@dataclass(frozen=True)
class Spot:
    """The place on a seam where its two photos differ most."""

    key: Key
    centre: Floats
    difference: float  # grey levels of detail that its surroundings do not hide
    step: float  # the picture's pixels along one pixel of the previews


def borders_of(plan: Plan) -> Borders:
    size = max(1, round(plan.canvas.scale / plan.small.scale))
    owners = np.pad(_owners(plan, size), 1, constant_values=_EMPTY)
    regions, seams = defaultdict(list), defaultdict(list)
    for owner, cells in enumerate(ndimage.find_objects(owners - _EMPTY), FILLED):
        if cells is None:
            continue
        box = Box(cells[1].start, cells[0].start, cells[1].stop, cells[0].stop).grown(1)
        near = owners[box.slices]
        # Lines run through the corners of the cells, so that the regions meet.
        around = np.stack([near[:-1, :-1], near[:-1, 1:], near[1:, :-1], near[1:, 1:]])
        contours, _ = cv2.findContours((around == owner).any(0).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        for contour in (each.reshape(-1, 2) for each in contours):
            regions[owner].append(_line(np.vstack([contour, contour[:1]]), box, size))
            others = around[:, contour[:, 1], contour[:, 0]].max(0)  # the later photo, so each seam comes once
            starts = 1 + np.flatnonzero(np.diff(others))
            for other, run in zip(others[[0, *starts]].tolist(), np.split(contour, starts), strict=True):
                if FILLED < owner < other and len(run) > 1:
                    seams[owner, other].append(_line(run, box, size))
    return Borders(dict(regions), dict(seams), size)


def _owners(plan: Plan, size: int) -> Integers:
    """On a grid over the picture, whose cells are `size` pixels wide."""
    canvas, small = plan.canvas.reduced(size), plan.small
    (scale, _, left), (_, _, top), _ = small.matrix @ np.linalg.inv(canvas.matrix)
    x = np.rint(np.arange(canvas.width) * scale + left).astype(int)
    y = np.rint(np.arange(canvas.height) * scale + top).astype(int)
    x = x % small.width if small.is_closed else x.clip(-1, small.width)
    owners: Integers = np.pad(plan.owners, 1, constant_values=FILLED)[np.ix_(y.clip(-1, small.height) + 1, x + 1)]
    gaps = owners == FILLED
    if not plan.fill:
        owners[gaps] = _EMPTY
    elif plan.fill.left_open is not None:
        fill_from_cells = (plan.fill.canvas.matrix @ np.linalg.inv(canvas.matrix))[:2]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        left_open = cv2.warpAffine(
            plan.fill.left_open, fill_from_cells, canvas.box[2:], None, flags, cv2.BORDER_REPLICATE
        )
        owners[gaps & (left_open > 0)] = _EMPTY
    return owners


def _line(corners: Integers, box: Box, size: int) -> Floats:
    return np.asarray((simplified(corners) + box[:2]) * size - 0.5)


def worst_spots(plan: Plan, borders: Borders, previews: Mapping[int, Preview]) -> list[Spot]:
    """One for each seam that has an overlap, the worst first.

    The photos' pixels are compared, after the local warp. Matched points would not do: there are none on what moved.
    """
    layers = {layer.view.id: layer for layer in plan.layers}

    def spots(key: Key) -> Iterator[Spot]:
        sides = [(layers[id], previews[id]) for id in key]
        step = max(preview.grey.step * plan.canvas.scale / layer.camera.resolution for layer, preview in sides)
        points = np.concatenate([_along(line, step) for line in borders.seams[key]])[:_MOST_SAMPLES]
        values = np.array([_grey_at(points, *side, plan) for side in sides])
        # A seam that finds no way round a difference runs along a photo's edge. There, look just beside it.
        if (outside := np.isnan(values).any(0)).any():
            beside = points[outside] + _BESIDE[:, None] * borders.cell
            found = np.array([_grey_at(beside, *side, plan) for side in sides])
            values[:, outside] = found[:, np.isfinite(found).all(0).argmax(0), np.arange(outside.sum())]
        shared = np.isfinite(values).all(0) & grid.within(points[None], plan.canvas.box)[0]
        if shared.sum() >= _WINDOW:
            differences = _differences(values[:, shared])
            yield Spot(key, points[shared][differences.argmax()], float(differences.max()), step)

    return sorted((spot for key in borders.seams for spot in spots(key)), key=lambda spot: -spot.difference)


def _along(line: Floats, step: float) -> Floats:
    lengths = np.concatenate([[0], np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum()])
    return np.column_stack([np.interp(np.arange(0, lengths[-1] + step / 2, step), lengths, each) for each in line.T])


def _grey_at(points: Floats, layer: Layer, preview: Preview, plan: Plan) -> Floats:
    """NaN where the photo shows nothing."""
    seen, grey = photo_from_canvas(points, layer, plan.canvas), preview.grey
    shown, seen = layer.camera.lens.shows(seen), np.nan_to_num(seen)
    if grey.opaque is not None:
        shown &= grid.sample(grey.opaque.view(np.uint8), grey.from_photo(seen)) > 0
    return np.where(shown, values_at(grey, seen), np.nan)


def _differences(values: Floats) -> Floats:
    """Between two rows of samples (2, n), around each place. Exposure and a shift of one sample do not count."""
    values = ndimage.gaussian_filter1d(values, _NOISE_SIGMA)
    detail = values - ndimage.uniform_filter1d(values, _WINDOW)
    contrast = np.subtract(*np.percentile(values, (75, 25), 1, keepdims=True)) + 1  # which a fault hardly changes
    a, b = detail = detail * (contrast.mean() / contrast)
    gain = np.sqrt(np.divide(*(_rms(detail) + 1)).clip(1 / _MOST_LOCAL_GAIN, _MOST_LOCAL_GAIN))
    differences = _rms(a / gain - np.array([np.roll(b, shift) for shift in (-1, 0, 1)]) * gain).min(0)
    clutter = np.minimum(*(ndimage.median_filter(np.abs(each), 3 * _WINDOW) for each in (a, b)))
    return np.asarray(differences / (1 + clutter / _MASKING))


def _rms(values: Floats) -> Floats:
    return np.asarray(np.sqrt(ndimage.uniform_filter1d(values**2, _WINDOW).clip(0)))
