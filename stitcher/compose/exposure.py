"""The photometric fit: the camera's tone curve, each lens's shading, and each photo's exposure and white balance.

Where two photos show one spot, log light + log gain is the same in both. What varies within an overlap tells the curve
and the shading. Each overlap's mean difference then tells the gains. A correction is made only if it predicts samples
that it was not fitted to.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from stitcher.compose.warped_preview import Overlap, WarpedPreview
from stitcher.geometry.least_squares import NormalEquations, simplest_enough
from stitcher.image import grid
from stitcher.image.filters import grey_of
from stitcher.image.tone import BURNT, log_light
from stitcher.model.plan import Exposure
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats, Integers
from stitcher.runtime.workers import Workers

_MOST_SAMPLES, _FEWEST_SAMPLES = 900, 60  # of an overlap: if it is the only one, and among thousands
_FEWEST_CELLS, _ENOUGH_CELLS = 50, 800  # of an overlap, for it to count at all, and in full
_MOST_OVERLAPS = 8  # of each photo, the largest first
_OVERLAPS_A_LENS = 100  # are enough to tell the curve and the shading
_BLUR = 5  # cells; averages noise and small misalignment away
_DARKEST = 8  # levels; a value below this may be clipped
_MODEL_ERROR = 0.01  # share of a value: the curve is only near the camera's
_MISALIGNMENT = 0.05  # share of the contrast around a sample that ends up in its difference
_INDEPENDENT_SAMPLES = 10  # what an overlap counts for against the priors
_STRIPES, _FOLDS = 6, 3  # of an overlap's samples; of the search for the shading
_MUST_GAIN = 0.97  # a richer curve or shading is kept if it brings the error below this share
_SHOULDERS = (0, 0.7, 0.9)  # none, as in an instrument; a mild one; a phone's
_GAIN_SIGMA = 0.3  # standard deviations of the priors, in log units
_SHADING_SIGMA = np.array([0.3, 0.2, 0.2, 0.3, 0.3, 0.05, 0.05])
_TERMS = len(_SHADING_SIGMA)
_RADIAL_SHADINGS = ((), (0,), (0, 1), (0, 1, 2))  # which of `shading_terms`
_SLOPES = (3, 4)
_FLAT_SHADINGS = (*_RADIAL_SHADINGS[:3], (0, 5, 6), (0, 1, 5, 6), (0, 1, 2, 5, 6), (0, 3, 4), (0, 1, 3, 4, 5, 6))
# What `_lopsidedness` expects: how much exposures differ, from locked to automatic; how steep a lamp's slope is.
_GAIN_SPREADS, _SLOPE_SIGMA = np.array([0.003, 0.01, 0.03, 0.1, 0.3]), 0.1
_ODDS_OF_LOPSIDED = 0.2


def shading_terms(view: View, points: Floats) -> Floats:
    """r², r⁴, r⁶, x, y, xy and x² − y² at points (..., 2), with r = 1 in the corners; each about 0 on average."""
    x, y = np.moveaxis((points + 0.5 - (view.width / 2, view.height / 2)) / (view.diagonal / 2), -1, 0)
    r2 = np.minimum(x * x + y * y, 1.1)
    return np.stack([r2 - 1 / 3, r2 * r2 - 0.16, r2 * r2 * r2 - 0.09, x, y, x * y, x * x - y * y], -1)


class _Samples(NamedTuple):
    """Of one overlap; or of all, with one more axis in front."""

    values: Floats  # (2, channels, k): shares of white, in a and in b
    precision: Floats  # (channels, k): the inverse of the expected error of their difference; 0 if one may be clipped
    terms: Floats  # (k, 2 · terms): the shading terms in a, and their negatives in b


def fit_exposures(
    warped: dict[int, WarpedPreview],
    means: Mapping[int, float],
    overlaps: Sequence[Overlap],
    parts: Callable[[Overlap], Sequence[WarpedPreview]],
    is_flat: bool,
    workers: Workers,
) -> dict[int, Exposure]:
    """`parts` gives an overlap's two photos, in cells of the usual size however many photos there are."""
    index = {view: k for k, view in enumerate(warped)}
    lenses: dict[object, int] = {}
    lens_of = np.array([lenses.setdefault(_lens_key(photo, is_flat), len(lenses)) for photo in warped.values()])
    channels = np.atleast_3d(next(iter(warped.values())).colour).shape[2]
    overlaps = _largest(overlaps)
    count = int(max(_FEWEST_SAMPLES, _MOST_SAMPLES / np.cbrt(max(1, len(overlaps))))) // _STRIPES * _STRIPES
    sampled = workers.map(lambda overlap: _sample(count, *parts(overlap)), overlaps)
    ends = np.array([(index[o.a], index[o.b]) for o, samples in zip(overlaps, sampled, strict=True) if samples])
    shoulder, gains, shadings = 0.0, np.zeros((len(warped), channels)), np.zeros((len(lenses), _TERMS))
    if len(ends):
        samples = _Samples(*map(np.array, zip(*filter(None, sampled), strict=True)))
        columns = (lens_of[ends][..., None] * _TERMS + np.arange(_TERMS)).reshape(len(ends), -1)
        views = [photo.view for photo in warped.values()]
        clips = not any(each.dtype == "float32" or (each.is_measured and each.dtype != "uint8") for each in views)
        candidates = _SHOULDERS if clips else _SHOULDERS[:1], _FLAT_SHADINGS if is_flat else _RADIAL_SHADINGS
        shoulder, shadings = _curve_and_shading(samples, columns, len(lenses), *candidates)
        steps = _Steps.of(_Differences.of(samples, columns, shoulder).shaded(shadings), ends, len(warped))
        if is_flat and (slopes := _lopsidedness(steps)).any():
            shadings[:, _SLOPES] += slopes
            steps = replace(steps, means=steps.means + (steps.slopes @ slopes)[:, None, None])
        gains = steps.gains()
    return {view: Exposure(np.exp(gains[k]), shadings[lens_of[k]], shoulder, means[view]) for view, k in index.items()}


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
    """Each channel counts where it is not clipped, or a subject that fills one channel would show only its shadows."""
    window, burnt = np.ones((_BLUR, _BLUR), np.uint8), 255 * BURNT
    brightest = cv2.dilate(cv2.max(a.colour, b.colour), window)
    white = cv2.inRange(brightest, (burnt,) * 4, (255,) * 4) > 0
    cells = np.flatnonzero(grid.erode(a.covered & b.covered, _BLUR // 2, edge=False) & ~white)
    if len(cells) < _FEWEST_CELLS:
        return None
    # Steps of the golden ratio do not fall into line with the rows.
    at = np.unravel_index(cells[(np.sort(np.arange(count) * 0.618034 % 1) * len(cells)).astype(int)], white.shape)
    values = np.array([cv2.boxFilter(each.colour, cv2.CV_32F, window.shape)[at].reshape(count, -1) for each in (a, b)])
    if a.view.channels != b.view.channels:  # a grey photo says nothing about white balance
        values[:] = grey_of(values)[..., None]
    contrast = cv2.morphologyEx(a.colour, cv2.MORPH_GRADIENT, window)[at].reshape(count, -1)
    usable = (values.min(0) > _DARKEST) & (brightest[at].reshape(count, -1) < burnt)
    error = (1 + _MODEL_ERROR * values.mean(0) + _MISALIGNMENT * contrast) / 255
    precision = usable * min(1, len(cells) / _ENOUGH_CELLS) / error
    terms = np.hstack([shading_terms(a.view, a.points[at]), -shading_terms(b.view, b.points[at])])
    values = values.swapaxes(1, 2).clip(1) / 255
    return _Samples(values, precision.T.astype(np.float32), terms.astype(np.float32)) if usable.any() else None


def _mean(values: Floats, weights: Floats, axis: int = -1) -> Floats:
    return np.asarray((values * weights).sum(axis, keepdims=True) / (weights.sum(axis, keepdims=True) + 1e-9))


@dataclass(frozen=True)
class _Differences:
    """Of log light, a − b, at the samples (overlaps, channels, k)."""

    logs: Floats
    precision: Floats
    weights: Floats
    terms: Floats  # see `_Samples`
    columns: Integers  # (overlaps, 2 · terms): the places of their coefficients among those of all lenses

    @classmethod
    def of(cls, samples: _Samples, columns: Integers, shoulder: float) -> "_Differences":
        a, b = samples.values.swapaxes(0, 1)
        rise_a, rise_b = (v * (1 - shoulder * v) for v in (a, b))  # of a value, for a unit of log light
        precision = samples.precision * rise_a * rise_b / np.sqrt((rise_a**2 + rise_b**2) / 2)
        return cls(log_light(a, shoulder) - log_light(b, shoulder), precision, precision**2, samples.terms, columns)

    def errors(self) -> Floats:
        """What no gain can take away, in standard deviations."""
        return np.asarray(np.abs(self.logs - _mean(self.logs, self.weights)) * self.precision)

    def shaded(self, shadings: Floats) -> "_Differences":
        coefficients = shadings.astype(np.float32).ravel()[self.columns]
        return replace(self, logs=self.logs + (self.terms @ coefficients[..., None]).swapaxes(1, 2))

    def robust_weights(self) -> Floats:
        """Cauchy's, at the scale of the errors seen, so that what moved drops out."""
        weights = self.weights
        for _ in range(2):
            errors = replace(self, weights=weights).errors()
            scale = 2 * float(np.median(errors[self.precision > 0])) + 0.02
            weights = self.precision**2 / (scale**2 + errors**2)
        return weights

    def centred(self) -> tuple[Floats, Floats, Floats]:
        """Terms, differences in brightness and their weights, less the mean of each overlap."""
        weights = self.weights.sum(1)
        brightness = _mean(self.logs - _mean(self.logs, self.weights), self.weights, 1)[:, 0]
        return self.terms - _mean(self.terms, weights[..., None], 1), brightness, weights


def _curve_and_shading(
    samples: _Samples, columns: Integers, lenses: int, shoulders: Sequence[float], shadings: Sequence[tuple[int, ...]]
) -> tuple[float, Floats]:
    """The shoulder, and coefficients (lenses, terms)."""
    some = np.s_[:: max(1, len(columns) // (_OVERLAPS_A_LENS * lenses))]
    samples, columns = _Samples(*(each[some] for each in samples)), columns[some]
    count = samples.terms.shape[1]
    prior = np.tile(count / _INDEPENDENT_SAMPLES / _SHADING_SIGMA**2, lenses), np.zeros(lenses * _TERMS)

    def solved(equations: NormalEquations, shading: tuple[int, ...]) -> Floats:
        return equations.solve(np.tile(np.isin(range(_TERMS), shading), lenses))

    fits, misfits = {}, {}
    for shoulder in shoulders:
        shaded = fit = _Differences.of(samples, columns, shoulder)
        for _ in range(2):
            fit = replace(fit, weights=shaded.robust_weights())
            shaded = fit.shaded(solved(NormalEquations.of(columns, *fit.centred(), prior), shadings[-1]))
        fits[shoulder], misfits[shoulder] = fit, float(np.log1p(shaded.errors()).sum())
    shoulder = simplest_enough(shoulders, misfits.__getitem__, _MUST_GAIN)

    # Whole overlaps are held out, or stripes of each if there are too few.
    terms, brightness, weights = fits[shoulder].centred()
    is_few = len(columns) < _FOLDS * lenses
    fold_of = (np.arange(count) * _STRIPES // count if is_few else np.arange(len(columns))[:, None]) % _FOLDS
    folds = [NormalEquations.of(columns, terms, brightness, weights * (fold_of != k), prior) for k in range(_FOLDS)]

    def held_out_error(shading: tuple[int, ...]) -> float:
        errors = [brightness + (terms @ solved(fold, shading)[columns][..., None])[..., 0] for fold in folds]
        return float(np.sqrt((weights * np.choose(fold_of, errors) ** 2).sum()))

    chosen = simplest_enough(shadings, held_out_error, _MUST_GAIN)
    equations = NormalEquations.of(columns, terms, brightness, weights, prior)
    return shoulder, solved(equations, chosen).reshape(lenses, _TERMS)


@dataclass(frozen=True)
class _Steps:
    """The mean difference of log light (overlaps, channels, 2), in two interleaved halves of each overlap."""

    means: Floats
    weights: Floats
    slopes: Floats  # (overlaps, 2): what a unit slope of all shadings, in x and in y, would add
    ends: Integers  # (overlaps, 2)
    photos: int

    @classmethod
    def of(cls, differences: _Differences, ends: Integers, photos: int) -> "_Steps":
        weights = differences.robust_weights()
        *shape, count = weights.shape
        sums, totals = (
            each.reshape(*shape, _STRIPES // 2, 2, -1).sum((2, 4), float) * _INDEPENDENT_SAMPLES / count
            for each in (differences.logs * weights, weights)
        )
        terms = _mean(differences.terms, weights.mean(1)[..., None], 1).reshape(-1, 2, _TERMS).sum(1)
        return cls(sums / (totals + 1e-9), totals, terms[:, _SLOPES], ends, photos)

    def solved(self, steps: Floats, weights: Floats) -> Floats:
        """The log gains that close one step (overlaps,) of each overlap."""
        prior = np.full(self.photos, _GAIN_SIGMA**-2), np.zeros(self.photos)
        jacobian = np.broadcast_to((1.0, -1.0), (len(steps), 1, 2))
        equations = NormalEquations.of(self.ends, jacobian, steps[:, None], weights[:, None], prior)
        return equations.solve(np.ones(self.photos, bool))

    def left(self, steps: Floats, gains: Floats) -> Floats:
        return np.asarray(steps + gains[self.ends[:, 0]] - gains[self.ends[:, 1]])

    def brightness(self) -> tuple[Floats, Floats]:
        """Steps and weights (overlaps, 2)."""
        return _mean(self.means, self.weights, 1)[:, 0], self.weights.mean(1)

    def gains(self) -> Floats:
        """Logs (photos, channels). A channel that is clipped follows the others."""
        steps, weights = self.brightness()
        gains = self.solved(_mean(steps, weights)[:, 0], weights.sum(1))
        misses = self.left(_mean(steps, weights)[:, 0], gains) ** 2 * weights.sum(1)
        trust = 1 / (1 + misses / (4 * np.median(misses) + 4))[:, None]  # an overlap may be wrong as a whole, by flare
        exposures = self._if_it_helps(steps[:, None], (weights * trust)[:, None])
        return np.asarray(exposures + self._if_it_helps(self.means - steps[:, None], self.weights * trust[..., None]))

    def _if_it_helps(self, steps: Floats, weights: Floats) -> Floats:
        """The gains (photos, n) for steps (overlaps, n, 2), or none if those of one half do not help the other."""

        def solved(steps: Floats, weights: Floats) -> Floats:
            return np.column_stack([self.solved(*each) for each in zip(steps.T, weights.T, strict=True)])

        left = [self.left(steps[..., k], solved(steps[..., 1 - k], weights[..., 1 - k])) for k in (0, 1)]
        if (weights * np.stack(left, -1) ** 2).sum() >= (weights * steps**2).sum():
            return np.zeros((self.photos, steps.shape[1]))
        return solved(_mean(steps, weights)[..., 0], weights.sum(-1))


def _lopsidedness(steps: _Steps) -> Floats:
    """The slopes of the shading, in x and in y, that the overlaps cannot tell from a steady ramp in exposure.

    A lamp is rarely centred, but unrelated exposures show some ramp by chance. So the two are weighed by how likely
    each makes the gains, whatever their spread.
    """
    halves, weights = steps.brightness()
    gains, *ramps = (steps.solved(each, weights.sum(1)) for each in (_mean(halves, weights)[:, 0], *steps.slopes.T))
    directions, sizes, axes = np.linalg.svd(np.column_stack(ramps), full_matrices=False)
    trends, variances = gains @ directions, _GAIN_SPREADS[:, None] ** 2
    widened = variances + (_SLOPE_SIGMA * sizes) ** 2
    rest = -(len(gains) - 1) * np.log(_GAIN_SPREADS) - (gains @ gains - trends @ trends) / variances[:, 0] / 2
    by_chance = rest - (trends**2 / variances).sum(1) / 2
    by_lamp = rest - (trends**2 / widened + np.log(widened / variances)).sum(1) / 2
    if np.logaddexp.reduce(by_lamp) + np.log(_ODDS_OF_LOPSIDED) <= np.logaddexp.reduce(by_chance):
        return np.zeros(2)
    return np.asarray(-(trends * sizes * _SLOPE_SIGMA**2 / widened[by_lamp.argmax()]) @ axes)
