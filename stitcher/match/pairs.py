"""Decides whether two photos really overlap, and measures how.

Matches, cameras or a correlation make a guess. The test is whether patches of one photo are found where the guess
puts them in the other. Where parallax or blur has changed the patches, enough consistent matches outweigh them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from stitcher.geometry.homography import find_homography, fit_homography, is_plausible, transfer_errors, transform
from stitcher.geometry.lens import Lens
from stitcher.geometry.rotation import find_rotation
from stitcher.match.tracking import homography_guess, shared_points, track
from stitcher.model.alignment import Guess, Matches, Pair, Preview, Rejection
from stitcher.runtime.arrays import Floats

FEWEST_POINTS = 6  # four fit any homography
_ROUNDS = 1000  # of RANSAC; enough for a homography down to 28% inliers
# Distances, as shares of the diagonal.
_THRESHOLD = 0.006  # for an inlier: room for the features' coarseness and some lens distortion
_PARALLAX = 0.02  # how far a point may lie from the plane that most share; a stated fisheye lens errs by as much
_FOUND_SHARE = 0.15  # of the patches tried, beyond `FEWEST_POINTS`. Between unrelated photos, 1 in 100 is found
_LARGEST_STAMP = 0.15  # of each side of the frame: the spread of the matches on a date stamp or a scale bar
# Evidence, in log odds, that matches must bring: at least, and for each patch that was not found.
_LEAST_EVIDENCE, _LOST_PATCH = 11, 0.2
_SKEW_BIAS = 12  # preview pixels; times a patch's skew, this is the error below which the skew biases a fit


@dataclass(frozen=True)
class Measurement:
    tried: Floats  # (n, 2): the patches, in photo a
    points: Matches | None = None  # None if too few were found
    b_from_a: Floats | None = None

    def applied(self, pair: Pair) -> Pair | None:
        if self.points is None or self.b_from_a is None:
            return None
        return self.with_points(replace(pair, b_from_a=self.b_from_a), self.points)

    def with_points(self, pair: Pair, points: Matches) -> Pair:
        agreement = 0 if self.points is None else len(points) / len(self.tried)
        coverage = min(1, _area(points.in_a) / _area(self.tried))
        return replace(pair, points=points, agreement=agreement, coverage=coverage, rejection="")


def measure(a: Preview, b: Preview, guess: Guess, seed: int, repeats: int = 2) -> Measurement:
    """A rough guess skews each patch. If that may hide patches or bias the fit, they are tracked again."""
    tracks = track(a.grey, b.grey, guess)
    failure, found = Measurement(tracks.tried), tracks.found
    guessed, fewest = guess(found.in_a), FEWEST_POINTS + _FOUND_SHARE * len(tracks.tried)
    if len(found) < max(FEWEST_POINTS, fewest / 3 if repeats else fewest):
        return failure
    fit = find_homography(guessed, found.in_b, _THRESHOLD * b.view.diagonal, seed, max_rounds=_ROUNDS)
    if fit is None or fit.inliers.sum() < max(FEWEST_POINTS, fewest / 3):
        return failure
    errors, is_enough = transfer_errors(fit.matrix, guessed, found.in_b), fit.inliers.sum() >= fewest
    usual = np.median(errors[fit.inliers]) + 1e-6
    if repeats and (not is_enough or _skew(fit.matrix, guessed[fit.inliers]) * _SKEW_BIAS * b.grey.step > usual):
        better = homography_guess(fit.matrix)
        again = measure(a, b, lambda points: better(guess(points)), seed, 0 if is_enough else repeats - 1)
        if again.points is not None:
            return again
    if not is_enough:
        return failure
    b_from_a = fit_homography(found.in_a, found.in_b, fit.inliers / (1 + (errors / (3 * usual)) ** 2))
    return Measurement(tracks.tried, found[errors < _PARALLAX * b.view.diagonal], b_from_a)


def pair_from_matches(a: Preview, b: Preview, matches: Matches, seed: int) -> Pair:
    """If most of the matches and most of the patches speak against the best homography, the second gets a hearing."""
    first = _by_homography(a, b, _unproven(a, b, matches), seed)
    if not first.inliers.any() or max(first.agreement, first.inliers.mean()) > 0.5:
        return first
    second = _by_homography(a, b, _unproven(a, b, first.matches[~first.inliers]), seed)
    if (
        not first.rejection
        and np.median(np.linalg.norm(first.points.in_b - first.points.in_a, axis=1)) < 2 * _PARALLAX * b.view.diagonal
    ):
        first = replace(first, rejection=Rejection.DIFFER)  # one view would agree all over
    return max(first, second, key=lambda pair: (not pair.rejection, pair.agreement))


def _by_homography(a: Preview, b: Preview, pair: Pair, seed: int) -> Pair:
    matches, threshold = pair.matches, _THRESHOLD * b.view.diagonal
    fit = find_homography(matches.in_a, matches.in_b, threshold, seed, max_rounds=_ROUNDS)
    if fit is None or _distinct(matches[fit.inliers], threshold) < FEWEST_POINTS:
        return pair
    if not is_plausible(fit.matrix, matches.in_a[fit.inliers]):
        return replace(pair, inliers=fit.inliers, rejection=Rejection.DISTORTED)
    pair = _cross_checked(replace(pair, b_from_a=fit.matrix, inliers=fit.inliers), threshold)
    return _weighed(b, pair, measure(a, b, homography_guess(pair.b_from_a), seed), threshold, sample_size=4)


def pair_from_rotation(
    a: Preview, b: Preview, matches: Matches, lenses: Sequence[tuple[Lens, Lens]], seed: int
) -> Pair:
    """With the best of some lenses: for fisheyes, which no homography fits, and for a mere handful of matches."""
    pair = _unproven(a, b, matches)
    matches, threshold = pair.matches, (_PARALLAX if lenses[0][1].fisheye else _THRESHOLD) * b.view.diagonal
    fits = [
        (fit, of_a, of_b)
        for of_a, of_b in lenses
        if (
            fit := find_rotation(
                of_a.unproject(matches.in_a), of_b.unproject(matches.in_b), threshold / of_b.focal, seed, _ROUNDS
            )
        )
    ]
    if not fits:
        return pair
    fit, lens_a, lens_b = max(fits, key=lambda each: each[0].inliers.sum())
    if _distinct(matches[fit.inliers], threshold) <= 2:
        return pair
    b_from_a = lens_b.matrix @ fit.matrix @ np.linalg.inv(lens_a.matrix)
    pair = replace(pair, inliers=fit.inliers, b_from_a=b_from_a / b_from_a[2, 2])
    measurement = measure(a, b, lambda points: lens_b.project(lens_a.unproject(points) @ fit.matrix.T), seed)
    return _weighed(b, pair, measurement, threshold, sample_size=2)


def pair_from_guess(a: Preview, b: Preview, guess: Guess, found_by: str, seed: int) -> Pair | None:
    """The pair, if the photos agree near where `guess` takes a's points in b."""
    pair = measure(a, b, guess, seed).applied(Pair(a.view.id, b.view.id, found_by=found_by))
    return pair and _with_points_as_matches(pair, b)


def pair_from_position(a: Preview, b: Preview, guess: Guess, found_by: str, fewest: int) -> Pair | None:
    """For a guess that is known to be close, over an overlap too sparse for a fit of its own, as a few dots are.

    The `fewest` patches must agree on a shift, and most of all that are tried. The points are those that it implies.
    """
    tracks = track(a.grey, b.grey, guess)
    offsets = tracks.found.in_b - guess(tracks.found.in_a)
    shift = np.median(offsets, axis=0) if len(offsets) else np.zeros(2)
    agreeing = (np.linalg.norm(offsets - shift, axis=1) < b.grey.step).sum()
    is_borne_out = 2 * agreeing > len(tracks.tried) and np.linalg.norm(shift) < _THRESHOLD * b.view.diagonal
    if fewest and not (is_borne_out and agreeing >= fewest):
        return None
    in_a = shared_points(a.grey, b.grey, guess)
    points = Matches(in_a, guess(in_a) + shift * is_borne_out)
    b_from_a = fit_homography(points.in_a, points.in_b)
    return _with_points_as_matches(Pair(a.view.id, b.view.id, found_by=found_by, points=points, b_from_a=b_from_a), b)


def _with_points_as_matches(pair: Pair, b: Preview) -> Pair | None:
    pair, threshold = replace(pair, matches=pair.points), _THRESHOLD * b.view.diagonal
    inliers = transfer_errors(pair.b_from_a, pair.points.in_a, pair.points.in_b) < threshold
    return _cross_checked(replace(pair, inliers=inliers), threshold) if inliers.sum() >= 4 else None


def _weighed(b: Preview, pair: Pair, measurement: Measurement, threshold: float, sample_size: int) -> Pair:
    """The matches' evidence is the rarity of so many agreeing by chance (Moisan and Stival, 2004)."""
    if measured := measurement.applied(pair):
        return measured
    inliers, count = pair.matches[pair.inliers], len(pair.matches)
    support, chance = _distinct(inliers, threshold), math.pi * threshold**2 / b.view.box.area
    ways = math.log(math.comb(count, support) * math.comb(support, sample_size))
    has_moved = np.median(np.linalg.norm(inliers.in_b - inliers.in_a, axis=1)) > _PARALLAX * b.view.diagonal
    if has_moved and -(support - sample_size) * math.log(chance) - ways > _LEAST_EVIDENCE + _LOST_PATCH * len(
        measurement.tried
    ):
        return measurement.with_points(pair, inliers)
    return replace(pair, rejection=Rejection.DIFFER)


def _cross_checked(pair: Pair, threshold: float) -> Pair:
    """Against OpenCV's fit. If the two differ by more than an inlier may err, the better one stands."""
    in_a, in_b, ours = pair.matches.in_a, pair.matches.in_b, pair.b_from_a
    theirs, _ = cv2.findHomography(in_a, in_b, cv2.RANSAC, threshold)
    if theirs is None:
        return replace(pair, dispute="cv2.findHomography found no fit; kept ours")
    gaps = transfer_errors(theirs, in_a[pair.inliers], transform(ours, in_a[pair.inliers]))
    gap = float(np.sqrt(np.mean(np.fmin(gaps, 1e6) ** 2)))
    pair = replace(pair, cross_check_px=gap)
    if gap <= threshold:
        return pair
    our_errors, their_errors = (np.fmin(transfer_errors(fit, in_a, in_b), threshold) for fit in (ours, theirs))
    their_inliers = their_errors < threshold
    evidence = f"ours fits {pair.inliers.sum()} matches, cv2.findHomography's {their_inliers.sum()}"
    if their_errors @ their_errors < our_errors @ our_errors and is_plausible(theirs, in_a[their_inliers]):
        return replace(pair, b_from_a=theirs, inliers=their_inliers, dispute=f"{evidence}; took theirs")
    return replace(pair, dispute=f"{evidence}; kept ours")


def _unproven(a: Preview, b: Preview, matches: Matches) -> Pair:
    """Matches at one place in both frames are a date stamp or a scale bar, unless the whole view is the same."""
    still = np.linalg.norm(matches.in_a - matches.in_b, axis=1) < _THRESHOLD / 3 * b.view.diagonal
    same_view = still.sum() >= max(FEWEST_POINTS, len(matches) / 2) and _fills_frame(matches.in_a[still], a)
    matches = matches if same_view else matches[~still]
    inliers = np.zeros(len(matches), bool)
    return Pair(a.view.id, b.view.id, matches=matches, inliers=inliers, rejection=Rejection.FEW_AGREE)


def _fills_frame(points: Floats, preview: Preview) -> bool:
    low, high = np.percentile(points, [15, 85], axis=0)
    return bool(((high - low) > _LARGEST_STAMP * np.array([preview.view.width, preview.view.height])).all())


def _distinct(matches: Matches, threshold: float) -> int:
    """A detector may describe one spot several times."""
    return min(len(np.unique((points / threshold).round() @ (1, 1j))) for points in (matches.in_a, matches.in_b))


def _area(points: Floats) -> float:
    return 1 + (cv2.contourArea(cv2.convexHull(points.astype(np.float32))) if len(points) else 0)


def _skew(matrix: Floats, points: Floats) -> float:
    """By what share a homography typically stretches, shears or turns the surroundings of points (n, 2)."""
    here, *beside = transform(matrix, points + np.array([(0, 0), (1, 0), (0, 1)])[:, None])
    return float(np.median(np.linalg.norm(beside - here - np.eye(2)[:, None], axis=(0, 2))))
