"""Checks our homography against OpenCV's, on the same matches."""

from dataclasses import replace

import cv2
import numpy as np

from stitcher.geometry.homography import is_plausible, transfer_errors, transform
from stitcher.model.alignment import Pair


def cross_checked(pair: Pair, threshold: float) -> Pair:
    """If the two fits differ by more than an inlier may err, the one that explains the matches better stands."""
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
