"""One photometric fit over all overlaps: exposure and white balance for each photo, shading for each lens.

Stored values are close to a power of the light, so a factor on the light is a factor on them. In logarithms the fit
is linear: where two photos show one spot, log value + log gain is the same in both.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from stitcher.compose.warped_preview import Overlap, WarpedPreview, as_field, field_points
from stitcher.geometry.camera import Camera
from stitcher.geometry.least_squares import NormalEquations, simplest_enough
from stitcher.geometry.rotation import unit
from stitcher.image import grid
from stitcher.image.filters import grey_of
from stitcher.image.raster import Raster
from stitcher.model.plan import Exposure
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats, Mask, Pixels
from stitcher.runtime.workers import Workers

_FIELD_CELLS = 64  # along the diagonal
_SAMPLES = (60, 200)  # of each overlap: the fewest and the most
_ALL_SAMPLES = 1_000_000  # of all overlaps together, within those bounds
_FEWEST_CELLS, _ENOUGH_CELLS = 50, 800  # usable ones, for an overlap to count at all, and in full
_MOST_OVERLAPS = 8  # of each photo, the largest first
_BLUR = 5  # cells; averages noise and small misalignment away
_DARKEST, _BRIGHTEST = 8, 245  # beyond these a value may be clipped
_MODEL_ERROR = 0.01  # log units: stored values are only nearly a power of the light
_MISALIGNMENT = 0.05  # share of the contrast around a sample that ends up in its difference
_GAIN_SIGMA = 0.15  # standard deviations of the priors, in log units
_SHADING_SIGMA = (0.3, 0.2, 0.2, 0.3, 0.3, 0.05, 0.05)
_INDEPENDENT_SAMPLES = 10  # what an overlap counts for against the priors
_ORDER_MUST_GAIN = 0.97  # a richer shading is kept if it brings the held-out error below this share
_RADIAL_SHADINGS = ((), (0,), (0, 1), (0, 1, 2))  # which of `shading_terms`
# A microscope's lamp is rarely centred. The slopes look just like a ramp in exposure, so no held-out sample can ask
# for them; but across more than a few tiles, a steady ramp is less likely.
_TILE_SHADINGS = tuple((3, 4, *terms) for terms in ((), (0,), (0, 1), (0, 5, 6), (0, 1, 5, 6), (0, 1, 2, 5, 6)))
_FEWEST_TILES = 5
_TERMS = len(_SHADING_SIGMA)
_HIGHLIGHTS = 0.02  # share of a photo's values that may be rolled off
_BURNT = 248
# Limits for one photo, as log gains on its stored values; 0.3 is about a stop.
_MOST_GAIN = 0.2
_MOST_TINT = 0.03
_SLACK = 0.03  # up beyond its headroom, or down if it is burnt out
_LEEWAY = 0.05  # by which compression may make a photo stand out from the others
_REACH = 0.3  # of a photo's diagonal: the deviation of the kernel that smooths the field


def shading_terms(view: View, points: Floats) -> Floats:
    """r², r⁴, r⁶, x, y, xy and x² − y² at points (..., 2), with r = 1 in the corners; each about 0 on average."""
    x, y = np.moveaxis((points + 0.5 - (view.width / 2, view.height / 2)) / (view.diagonal / 2), -1, 0)
    r2 = np.minimum(x * x + y * y, 1.1)
    return np.stack([r2 - 1 / 3, r2 * r2 - 0.16, r2 * r2 * r2 - 0.09, x, y, x * y, x * x - y * y], -1)


@dataclass(frozen=True)
class _Samples:
    differences: Floats  # (k, channels): log a − log b
    terms: Floats  # (k, 2 · terms): the shading terms in a, and their negatives in b
    precision: Floats  # (k,): the inverse of each one's expected error, up to a common factor


def fit_exposures(
    warped: dict[int, WarpedPreview],
    overlaps: Sequence[Overlap],
    parts: Callable[[Overlap], Sequence[WarpedPreview]],
    is_flat: bool,
    workers: Workers,
) -> dict[int, Exposure]:
    """`parts` gives an overlap's two photos, in cells of the usual size however many photos there are."""
    index = {view: k for k, view in enumerate(warped)}
    lenses: dict[object, int] = {}
    lens_of = [lenses.setdefault(_lens_key(photo, is_flat), len(lenses)) for photo in warped.values()]
    channels = np.atleast_3d(next(iter(warped.values())).colour).shape[2]
    overlaps = _largest(overlaps)
    count = int(np.clip(_ALL_SAMPLES // max(1, len(overlaps)), *_SAMPLES))
    sampled = workers.map(lambda overlap: _sample(count, *parts(overlap)), overlaps)
    ends = np.array([(index[o.a], index[o.b]) for o, samples in zip(overlaps, sampled, strict=True) if samples])
    gains, shadings = np.zeros((len(warped), channels)), np.zeros((len(lenses), _TERMS))
    if len(ends):
        problem = _Problem([samples for samples in sampled if samples], ends, np.array(lens_of))
        gains, shadings = problem.best(_TILE_SHADINGS if is_flat and len(warped) >= _FEWEST_TILES else _RADIAL_SHADINGS)
    return {view: Exposure(np.exp(gains[k]), shadings[lens_of[k]]) for view, k in index.items()}


def _lens_key(photo: WarpedPreview, is_flat: bool) -> object:
    view = photo.view
    size = (view.width, view.height)
    return view.camera, photo.camera.lens.focal, size if is_flat else tuple(sorted(size))


def _largest(overlaps: Sequence[Overlap]) -> list[Overlap]:
    taken: Counter[int] = Counter()
    kept = []
    for overlap in sorted(overlaps, key=lambda overlap: -overlap.box.area):
        if min(taken[overlap.a], taken[overlap.b]) < _MOST_OVERLAPS:
            taken.update((overlap.a, overlap.b))
            kept.append(overlap)
    return kept


def _sample(count: int, a: WarpedPreview, b: WarpedPreview) -> _Samples | None:
    window = (_BLUR, _BLUR)
    usable = a.covered & b.covered
    for photo in (a, b):
        usable &= cv2.inRange(photo.colour, (0,) * 4, (_BRIGHTEST,) * 4) > 0
    cells = np.flatnonzero(grid.erode(usable, _BLUR // 2, edge=False))
    if len(cells) < _FEWEST_CELLS:
        return None
    # Steps of the golden ratio do not fall into line with the rows.
    at = np.unravel_index(cells[(np.sort(np.arange(count) * 0.618034 % 1) * len(cells)).astype(int)], usable.shape)
    in_a, in_b = (cv2.boxFilter(photo.colour, cv2.CV_32F, window)[at].reshape(count, -1) for photo in (a, b))
    if a.view.channels != b.view.channels:  # a grey photo says nothing about white balance
        in_a, in_b = (np.repeat(grey_of(values[None]).T, 3, axis=1) for values in (in_a, in_b))
    contrast = cv2.morphologyEx(grey_of(a.colour), cv2.MORPH_GRADIENT, np.ones(window, np.uint8))[at]
    level = np.minimum(in_a.mean(1), in_b.mean(1))
    error = _MODEL_ERROR + (1 + _MISALIGNMENT * contrast) / (level + 1)
    precision = (level > _DARKEST) * min(1, len(cells) / _ENOUGH_CELLS) / error
    terms = np.hstack([shading_terms(a.view, a.points[at]), -shading_terms(b.view, b.points[at])])
    return _Samples(np.log(np.maximum(in_a, 1) / np.maximum(in_b, 1)), terms.astype(np.float32), precision)


class _Problem:
    """The unknowns are a log gain for each photo, then the shading coefficients of each lens."""

    def __init__(self, samples: Sequence[_Samples], ends: Floats, lens_of: Floats) -> None:
        self.views, self.lenses = len(lens_of), lens_of.max() + 1
        self.differences = np.array([each.differences for each in samples])
        self.precision = np.array([each.precision for each in samples])
        terms = np.array([each.terms for each in samples])
        self.jacobian = np.concatenate([np.broadcast_to((1.0, -1.0), (*terms.shape[:2], 2)), terms], -1)
        of_lenses = self.views + lens_of[ends][..., None] * _TERMS + np.arange(_TERMS)
        self.columns = np.hstack([ends, of_lenses.reshape(len(ends), -1)])
        sigmas = np.concatenate([np.full(self.views, _GAIN_SIGMA), np.tile(_SHADING_SIGMA, self.lenses)])
        self.prior = terms.shape[1] / _INDEPENDENT_SAMPLES / sigmas**2, np.zeros(len(sigmas))

    def best(self, shadings: Sequence[tuple[int, ...]]) -> tuple[Floats, Floats]:
        """Log gains (photos, channels) and shadings (lenses, terms), with the shading that predicts best."""
        brightness = self.differences.mean(-1)
        residuals = brightness - np.median(brightness, axis=1, keepdims=True)
        for _ in range(3):  # reweighting, so that what moved drops out
            weights = self._weights(residuals)
            residuals = self._residuals(
                brightness, self._equations(brightness, weights).solve(self._free(shadings[-1]))
            )
        count = brightness.shape[1]
        fold_of = np.arange(count) * 6 // count % 3  # whole stripes of each overlap are held out
        folds = [self._equations(brightness, weights * (fold_of != fold)) for fold in range(3)]

        def held_out_error(shading: tuple[int, ...]) -> float:
            errors = [self._residuals(brightness, equations.solve(self._free(shading))) for equations in folds]
            return float(np.sqrt((weights * np.choose(fold_of, errors) ** 2).sum()))

        chosen = simplest_enough(shadings, held_out_error, _ORDER_MUST_GAIN)
        solution = self._equations(brightness, weights).solve(self._free(chosen))
        gains = np.empty((self.views, self.differences.shape[2]))
        for channel, differences in enumerate(np.moveaxis(self.differences, -1, 0)):
            tint = self._equations(differences - brightness, weights).solve(self._free(()))
            gains[:, channel] = (solution + tint)[: self.views]
        return gains, solution[self.views :].reshape(self.lenses, _TERMS)

    def _free(self, shading: tuple[int, ...]) -> Mask:
        return np.concatenate([np.ones(self.views, bool), np.tile(np.isin(range(_TERMS), shading), self.lenses)])

    def _equations(self, differences: Floats, weights: Floats) -> NormalEquations:
        return NormalEquations.of(self.columns, self.jacobian, differences, weights, self.prior)

    def _residuals(self, differences: Floats, solution: Floats) -> Floats:
        residuals: Floats = differences + (self.jacobian @ solution[self.columns][..., None])[..., 0]
        return residuals

    def _weights(self, residuals: Floats) -> Floats:
        """Cauchy's, at the scale of the errors seen."""
        errors = np.abs(residuals) * self.precision
        scale = 2 * np.median(errors) + 0.02
        weights: Floats = self.precision**2 / (scale**2 + errors**2)
        return weights


class Levels(NamedTuple):
    """Of a photo as it was shot, from 1 to 255."""

    mean: float
    highlights: float
    has_white: bool  # burnt out in all channels, over more than a few specks

    @classmethod
    def of(cls, pixels: Pixels) -> "Levels":
        counts = cv2.calcHist([pixels.reshape(len(pixels), -1)[::2]], [0], None, [256], [0, 256]).ravel()
        highlights = np.searchsorted(counts.cumsum(), (1 - _HIGHLIGHTS) * counts.sum())
        white = cv2.countNonZero(cv2.inRange(pixels, (_BURNT,) * 4, (255,) * 4)) / np.prod(pixels.shape[:2])
        return cls(
            max(1, float(counts @ np.arange(256) / counts.sum())),
            max(1, float(highlights)),
            bool(white > _HIGHLIGHTS / 2),
        )


class GainCompression:
    """Keeps a scene that spans sun and shade within the range of one picture.

    One exposure for all would burn out the sunny side and blacken the other. So gain that would clip or darken a photo
    too much is taken back, by a field that is smooth over the world. All photos share it, so it adds no step at a seam.
    """

    def __init__(
        self,
        cameras: Mapping[int, Camera],
        exposures: Mapping[int, Exposure],
        levels: Mapping[int, Levels],
        is_flat: bool,
    ) -> None:
        self._is_flat = is_flat
        self._centres = np.array([self._places(camera, np.array(camera.lens.centre)) for camera in cameras.values()])
        self._reach = _REACH * np.median([camera.lens.diagonal / camera.resolution for camera in cameras.values()])
        log_gains = np.log([exposures[view].gains for view in cameras])
        self._excess = _excess(log_gains, [levels[view] for view in cameras])

    def log_gains(self, camera: Camera, points: Floats) -> Floats | float:
        """At points (..., 2) of a photo: (..., channels)."""
        if not self._excess.any():
            return 0
        centre = self._places(camera, np.array(camera.lens.centre))
        near = np.linalg.norm(self._centres - centre, axis=1) < self._reach * (4 + 0.5 / _REACH)
        places, centres = self._places(camera, points) - centre, self._centres[near] - centre
        nearness = (places @ centres.T - (centres * centres).sum(1) / 2) / self._reach**2
        weights = np.exp(nearness - nearness.max(-1, keepdims=True))
        log_gains: Floats = -(weights @ self._excess[near]) / weights.sum(-1, keepdims=True)
        return log_gains

    def _places(self, camera: Camera, points: Floats) -> Floats:
        world = camera.world_from_photo(points)
        return world / np.maximum(world[..., 2:], 1e-3) if self._is_flat else unit(world)


def _excess(log_gains: Floats, levels: list[Levels]) -> Floats:
    """Of log gains (photos, channels). A photo that was simply exposed wrongly is corrected in full."""
    brightness, (means, highlights, _) = log_gains.mean(1), np.array(levels).T
    highest = np.minimum(_MOST_GAIN, np.log(255 / highlights) + _SLACK)
    lowest = np.where(highlights >= _BURNT, -_SLACK, -_MOST_GAIN)
    stands_out = brightness + np.log(means) - np.mean(brightness + np.log(means))
    excess = brightness - brightness.clip(lowest, highest)
    excess = excess.clip(np.minimum(stands_out, 0) - _LEEWAY, np.maximum(stands_out, 0) + _LEEWAY)
    tints = log_gains - brightness[:, None]
    return np.asarray(excess[:, None] + (tints - tints.clip(-_MOST_TINT, _MOST_TINT)))


def gain_field(photo: WarpedPreview, exposure: Exposure, compression: GainCompression) -> Raster:
    points = field_points(photo, _FIELD_CELLS)
    shading = (shading_terms(photo.view, points) @ exposure.shading)[..., None]
    return as_field(points, np.exp(shading + compression.log_gains(photo.camera, points)) * exposure.gains)
