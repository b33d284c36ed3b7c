"""Decides whether two photos really overlap, and measures how.

Matches, cameras or a correlation only make a guess. The test is whether patches of one photo are found where the
guess puts them in the other.
"""

import math
from dataclasses import replace

import numpy as np

from stitcher.geometry.homography import area_change, find_homography, is_plausible, transfer_errors, transform
from stitcher.geometry.lens import Lens
from stitcher.geometry.rotation import find_rotation
from stitcher.match.cross_check import cross_checked
from stitcher.match.measurement import ROUNDS, THRESHOLD, measure
from stitcher.match.tracking import Guess
from stitcher.model.alignment import Matches, Pair, Preview
from stitcher.runtime.arrays import Floats

FEWEST_MATCHES = 6  # four fit any homography
# Distances, as shares of the diagonal.
_FISHEYE_THRESHOLD = 0.015  # for an inlier; a stated field of view is rough
_STILL = 0.002  # a match that moved less sits at one place in both frames
# Brown and Lowe's test (2007), with a higher floor, vouches for a pair whose patches have all changed.
_SURE_MATCHES, _SURE_SHARE = 15, 0.3
_LARGEST_STAMP = 0.15  # of each side of the frame: the spread of the matches on a date stamp or a scale bar
_MOST_FALSE_ALARMS = 1e-4  # expected by chance, for matches alone to vouch for an overlap too thin to track

_FEW_AGREE, _DIFFER = "too few matches agree", "the photos differ where they should overlap"


def pair_from_matches(a: Preview, b: Preview, matches: Matches, seed: int) -> Pair:
    pair = _unproven(a, b, matches)
    matches, threshold = pair.matches, THRESHOLD * b.view.diagonal
    fit = find_homography(matches.in_a, matches.in_b, threshold, seed, max_rounds=ROUNDS)
    if fit is None or (support := _distinct(matches[fit.inliers])) < FEWEST_MATCHES:
        return pair
    if not is_plausible(fit.matrix, matches.in_a[fit.inliers]):
        return replace(pair, inliers=fit.inliers, rejection="the matches imply an impossible distortion")
    pair = cross_checked(replace(pair, b_from_a=fit.matrix, inliers=fit.inliers, rejection=""), threshold)
    if measured := measure(a, b, homography_guess(pair.b_from_a), seed).applied(pair):
        return measured
    is_sure = support > _SURE_MATCHES + _SURE_SHARE * len(matches)
    return replace(pair, points=matches[pair.inliers]) if is_sure else replace(pair, rejection=_DIFFER)


def pair_from_turn(a: Preview, b: Preview, matches: Matches, lenses: tuple[Lens, Lens], seed: int) -> Pair:
    """For known lenses: fisheyes, which no homography fits, and overlaps with only a handful of matches."""
    pair, (lens_a, lens_b) = _unproven(a, b, matches), lenses
    matches, threshold = pair.matches, (_FISHEYE_THRESHOLD if lens_b.fisheye else THRESHOLD) * b.view.diagonal
    rays = lens_a.unproject(matches.in_a), lens_b.unproject(matches.in_b)
    fit = find_rotation(*rays, threshold / lens_b.focal, seed, ROUNDS)
    if fit is None or (support := _distinct(matches[fit.inliers])) <= 2:
        return pair

    def guess(points: Floats) -> Floats:
        return lens_b.project(lens_a.unproject(points) @ fit.matrix.T)

    b_from_a = lens_b.matrix @ fit.matrix @ np.linalg.inv(lens_a.matrix)
    pair = replace(pair, inliers=fit.inliers, b_from_a=b_from_a / b_from_a[2, 2], rejection="")
    measurement = measure(a, b, guess, seed)
    if measured := measurement.applied(pair):
        return measured
    chance = math.pi * threshold**2 / b.view.box.area
    false_alarms = math.comb(len(matches), 2) * math.comb(len(matches) - 2, support - 2) * chance ** (support - 2)
    if measurement.is_untestable and false_alarms < _MOST_FALSE_ALARMS:
        return replace(pair, points=matches[fit.inliers])
    return replace(pair, rejection=_DIFFER)


def pair_from_guess(a: Preview, b: Preview, guess: Guess, found_by: str, seed: int) -> Pair | None:
    """The pair, if the photos agree near where `guess` takes a's points in b."""
    pair = measure(a, b, guess, seed).applied(Pair(a.view.id, b.view.id, found_by=found_by))
    if pair is None:
        return None
    pair, threshold = replace(pair, matches=pair.points), THRESHOLD * b.view.diagonal
    inliers = transfer_errors(pair.b_from_a, pair.points.in_a, pair.points.in_b) < threshold
    return cross_checked(replace(pair, inliers=inliers), threshold) if inliers.any() else None


def homography_guess(b_from_a: Floats) -> Guess:
    def guess(points: Floats) -> Floats:
        return np.where(area_change(b_from_a, points)[..., None] > 0, transform(b_from_a, points), -1e6)

    return guess


def _unproven(a: Preview, b: Preview, matches: Matches) -> Pair:
    """Matches at one place in both frames are a date stamp or a scale bar, unless the whole view is the same."""
    still = np.linalg.norm(matches.in_a - matches.in_b, axis=1) < _STILL * b.view.diagonal
    same_view = still.sum() >= max(FEWEST_MATCHES, len(matches) / 2) and _fills_frame(matches.in_a[still], a)
    matches = matches if same_view else matches[~still]
    return Pair(a.view.id, b.view.id, matches=matches, inliers=np.zeros(len(matches), bool), rejection=_FEW_AGREE)


def _distinct(matches: Matches) -> int:
    """SIFT may describe one spot several times."""
    return min(len(np.unique(points.round() @ (1, 1j))) for points in (matches.in_a, matches.in_b))


def _fills_frame(points: Floats, preview: Preview) -> bool:
    low, high = np.percentile(points, [15, 85], axis=0)
    return bool(((high - low) > _LARGEST_STAMP * np.array([preview.view.width, preview.view.height])).all())
