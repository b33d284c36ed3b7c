"""Measures a pair from a guess, by tracking patches and fitting a homography to those that are found."""

from dataclasses import dataclass, replace

import numpy as np

from stitcher.geometry.homography import find_homography, fit_homography, transfer_errors, transform
from stitcher.match.tracking import Guess, track
from stitcher.model.alignment import Matches, Pair, Preview
from stitcher.runtime.arrays import Floats

ROUNDS = 1000  # of RANSAC; enough for a homography down to 28% inliers
# Distances, as shares of the diagonal.
THRESHOLD = 0.006  # for an inlier: room for the features' coarseness and some lens distortion
_PARALLAX = 0.02  # how far a tracked point may lie from the plane that most of them share
# Patches that must be found: so many, and this share of those tried. Between unrelated photos, 1 in 100 is.
_FEWEST_TRACKS, _FOUND_SHARE = 6, 0.15
_LEVER = 3  # preview pixels between a patch's centre and that of its detail, over which a skew moves it
_TOLERABLE_BIAS = 0.25  # of a point's error; unlike noise, a bias does not average out over the points
_CAUCHY_SCALE = 3  # median errors


@dataclass(frozen=True)
class Measurement:
    tried: int  # patches
    points: Matches | None = None  # None if too few were found
    b_from_a: Floats | None = None

    @property
    def is_untestable(self) -> bool:
        """Whether the overlap is too thin or too plain for a failure to mean anything."""
        return self.tried < 2 * _FEWEST_TRACKS

    def applied(self, pair: Pair) -> Pair | None:
        if self.points is None or self.b_from_a is None:
            return None
        return replace(pair, points=self.points, agreement=len(self.points) / self.tried, b_from_a=self.b_from_a)


def measure(a: Preview, b: Preview, guess: Guess, seed: int, may_repeat: bool = True) -> Measurement:
    """A rough guess skews each patch. If that may bias the fit, they are tracked again from a better one."""
    tracks = track(a.grey, b.grey, guess)
    fewest, found = _FEWEST_TRACKS + _FOUND_SHARE * tracks.tried, tracks.found
    if len(found) < fewest:
        return Measurement(tracks.tried)
    guessed = guess(found.in_a)
    fit = find_homography(guessed, found.in_b, THRESHOLD * b.view.diagonal, seed, max_rounds=ROUNDS)
    if fit is None or fit.inliers.sum() < fewest:
        return Measurement(tracks.tried)
    errors = transfer_errors(fit.matrix, guessed, found.in_b)
    usual = np.median(errors[fit.inliers]) + 1e-6
    if may_repeat and _skew(fit.matrix, guessed[fit.inliers]) * _LEVER * b.grey.step > _TOLERABLE_BIAS * usual:
        again = measure(a, b, lambda points: transform(fit.matrix, guess(points)), seed, may_repeat=False)
        if again.points is not None:
            return again
    weights = fit.inliers / (1 + (errors / (_CAUCHY_SCALE * usual)) ** 2)
    points = found[errors < _PARALLAX * b.view.diagonal]
    return Measurement(tracks.tried, points, fit_homography(found.in_a, found.in_b, weights))


def _skew(matrix: Floats, points: Floats) -> float:
    """By what share a homography typically stretches, shears or turns the surroundings of points (n, 2)."""
    here, *beside = transform(matrix, points + np.array([(0, 0), (1, 0), (0, 1)])[:, None])
    return float(np.median(np.linalg.norm(beside - here - np.eye(2)[:, None], axis=(0, 2))))
