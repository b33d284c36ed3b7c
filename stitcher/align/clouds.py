"""Keeps drifting clouds out of the fit. They move as one, so they pass for the scene, and often outnumber it."""

from dataclasses import replace

import cv2
import numpy as np

from stitcher.geometry.homography import fit_homography, transfer_errors
from stitcher.image.filters import values_at
from stitcher.model.alignment import Matches, Pair, Preview

_FEWEST = 12  # points of the sky, and of the ground
_DARKEST_SKY = 90  # grey levels
_SOFT = 6  # grey levels of the Laplacian; a white building has more


def without_clouds(link: Pair, a: Preview) -> Pair:
    """The link with only its points on the ground, if those that look like sky move another way."""
    points, colour = link.points, a.colour
    together = np.sort(transfer_errors(link.b_from_a, points.in_a, points.in_b))[len(points) * 4 // 5]
    if together < a.grey.step or colour.pixels.shape[2:] != (3,):
        return link
    red, _, blue = values_at(colour, points.in_a).astype(int).T
    is_sky = (blue >= red) & (blue > _DARKEST_SKY)
    if is_sky.all() or not is_sky.any():
        return link
    is_sky &= points.in_a[:, 1] < np.percentile(points.in_a[~is_sky, 1], 15)
    sky, ground = points[is_sky], points[~is_sky]
    if min(len(sky), len(ground)) < _FEWEST:
        return link
    if together < 2 * max(_own_error(sky), _own_error(ground)):
        return link
    sharpness = cv2.blur(cv2.convertScaleAbs(cv2.Laplacian(a.grey.pixels, cv2.CV_16S)), (15, 15))
    if np.median(values_at(replace(a.grey, pixels=sharpness), sky.in_a)) > _SOFT:
        return link
    return replace(link, points=ground, b_from_a=fit_homography(ground.in_a, ground.in_b))


def _own_error(points: Matches) -> float:
    weights = np.ones(len(points))
    for _ in range(2):
        errors = transfer_errors(fit_homography(points.in_a, points.in_b, weights), points.in_a, points.in_b)
        weights = 1 / (errors**2 + np.median(errors) ** 2 + 1e-9)
    return float(np.percentile(errors, 70))
