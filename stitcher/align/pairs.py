"""Decides whether two photos really overlap, and measures how."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from stitcher.align.tracking import Tracks, track
from stitcher.arrays import Floats
from stitcher.geometry.homography import find_homography, fit_homography, transfer_errors, transform
from stitcher.geometry.ransac import Consensus
from stitcher.geometry.scale import area_change
from stitcher.records.alignment import Matches, Pair, Preview

FEWEST_MATCHES = 6  # four fit any homography
_ROUNDS = 1000  # of RANSAC; enough down to 28% inliers
_THRESHOLD = 0.006  # of the diagonal: room for the features' coarseness and some lens distortion
_PARALLAX = 0.02  # of the diagonal: how far a tracked point may lie from the pair's homography
# Patches that must be found: so many, and this share of those tried. Between unrelated photos, 1 in 100 is.
_FEWEST_TRACKS, _FOUND_SHARE = 6, 0.15
_MOST_ZOOM = 6  # between two photos, anywhere in their overlap
_STILL = 0.002  # of the diagonal: a match that moved less sits at one place in both frames


def pair_from_features(a: Preview, b: Preview, matches: Matches, seed: int) -> Pair:
    """Matches at one place in both frames are a date stamp or a scale bar, unless the whole view is the same."""
    still = np.linalg.norm(matches.in_a - matches.in_b, axis=1) < _STILL * b.photo.diagonal
    same_view = still.sum() >= FEWEST_MATCHES and _fills_frame(matches.in_a[still], a) and still.mean() > 0.5
    matches = matches if same_view else matches[~still]
    pair = Pair(a.photo.id, b.photo.id, matches=matches, inliers=np.zeros(len(matches), bool))
    threshold = _THRESHOLD * b.photo.diagonal
    fit = find_homography(matches.in_a, matches.in_b, threshold, seed, max_rounds=_ROUNDS)
    support = 0 if fit is None else _distinct(matches[fit.inliers])
    if fit is None or support < FEWEST_MATCHES:
        return replace(pair, rejection="too few matches agree")
    if not _is_plausible(fit.matrix, matches.in_a[fit.inliers]):
        return replace(pair, inliers=fit.inliers, rejection="the matches imply an impossible distortion")
    pair = _cross_checked(pair, fit, threshold)
    tracks = track(a.grey, b.grey, homography_guess(pair.b_from_a))
    # Brown and Lowe's test (2007), with a higher floor. It vouches for a pair whose patches have all changed.
    if support > 15 + 0.3 * len(matches):
        return _measured(pair, tracks, b, seed) or replace(pair, points=matches[pair.inliers])
    return _measured(pair, tracks, b, seed) or replace(pair, rejection="the photos differ where they should overlap")


def pair_from_guess(a: Preview, b: Preview, guess: Callable[[Floats], Floats], found_by: str, seed: int) -> Pair | None:
    """The pair, if the photos agree near where `guess` takes a's points in b."""
    tracks = track(a.grey, b.grey, guess)
    pair = _measured(Pair(a.photo.id, b.photo.id, found_by, tracks.found), tracks, b, seed)
    if pair is None:
        return None
    threshold = _THRESHOLD * b.photo.diagonal
    inliers = transfer_errors(pair.b_from_a, tracks.found.in_a, tracks.found.in_b) < threshold
    return _cross_checked(pair, Consensus(pair.b_from_a, inliers), threshold) if inliers.any() else None


def homography_guess(b_from_a: Floats) -> Callable[[Floats], Floats]:
    def guess(points: Floats) -> Floats:
        return np.where(area_change(b_from_a, points)[..., None] > 0, transform(b_from_a, points), -1e6)

    return guess


def _measured(pair: Pair, tracks: Tracks, b: Preview, seed: int) -> Pair | None:
    """The pair with its tracked points, and its homography refitted to them; None if too few patches were found."""
    fewest, found = _FEWEST_TRACKS + _FOUND_SHARE * tracks.tried, tracks.found
    if len(found) < fewest:
        return None
    fit = find_homography(found.in_a, found.in_b, _THRESHOLD * b.photo.diagonal, seed, max_rounds=_ROUNDS)
    if fit is None or fit.inliers.sum() < fewest:
        return None
    errors = transfer_errors(fit.matrix, found.in_a, found.in_b)
    weights = fit.inliers / (1 + (errors / (3 * np.median(errors[fit.inliers]) + 1e-6)) ** 2)
    points = found[errors < _PARALLAX * b.photo.diagonal]
    return replace(pair, points=points, b_from_a=fit_homography(found.in_a, found.in_b, weights))


def _cross_checked(pair: Pair, ours: Consensus, threshold: float) -> Pair:
    """Compares our fit with OpenCV's. If they differ by more than an inlier may, the one that fits better stands."""
    in_a, in_b = pair.matches.in_a, pair.matches.in_b
    pair = replace(pair, b_from_a=ours.matrix, inliers=ours.inliers)
    theirs, _ = cv2.findHomography(in_a, in_b, cv2.RANSAC, threshold)
    if theirs is None:
        return replace(pair, dispute="cv2.findHomography found no fit; kept ours")
    gaps = transfer_errors(theirs, in_a[ours.inliers], transform(ours.matrix, in_a[ours.inliers]))
    gap = float(np.sqrt(np.mean(np.fmin(gaps, 1e6) ** 2)))
    if gap <= threshold:
        return replace(pair, cross_check_px=gap)
    our_errors, their_errors = (np.fmin(transfer_errors(fit, in_a, in_b), threshold) for fit in (ours.matrix, theirs))
    their_inliers = their_errors < threshold
    evidence = f"ours fits {ours.inliers.sum()} matches, cv2.findHomography's {their_inliers.sum()}"
    if their_errors @ their_errors < our_errors @ our_errors and _is_plausible(theirs, in_a[their_inliers]):
        return replace(
            pair, b_from_a=theirs, inliers=their_inliers, cross_check_px=gap, dispute=f"{evidence}; took theirs"
        )
    return replace(pair, cross_check_px=gap, dispute=f"{evidence}; kept ours")


def _distinct(matches: Matches) -> int:
    """SIFT describes one spot several times, and many features may match one."""
    return min(len(np.unique(points.round() @ (1, 1j))) for points in (matches.in_a, matches.in_b))


def _is_plausible(b_from_a: Floats, points: Floats) -> bool:
    change = area_change(b_from_a, points)
    return bool(((change > _MOST_ZOOM**-2) & (change < _MOST_ZOOM**2)).all())


def _fills_frame(points: Floats, preview: Preview) -> bool:
    low, high = np.percentile(points, [15, 85], axis=0)
    return bool(((high - low) > 0.15 * np.array([preview.photo.width, preview.photo.height])).all())
