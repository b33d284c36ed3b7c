"""The whole job on the sample sets, against their truth; and proof that these checks notice a broken stitcher."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

import stitcher
from stitcher.compose import plan
from stitcher.geometry.homography import _Estimator
from stitcher.render import blend

SAMPLES = Path(__file__).parents[1] / "sample_images"
SETS = ["pair", "row", "scan"]
WINDOW = (15, 15)  # scene pixels; small enough that a fault along one seam is not averaged away

# The most that each measure may be. A pixel of a true scene is about two of a photo.
TOLERANCES = {
    "corner_px": 0.3,  # between a pair's homography and the true one, at the corners of the overlap
    "cross_check_px": 0.4,  # between our RANSAC's fit and cv2.findHomography's
    "missing_share": 0.01,  # of what the photos show
    "shape_px": 0.35,  # scene pixels by which a part of the panorama is out of place
    "tone_percent": 5,  # by which a part is lighter or darker than the rest
    "detail_levels": 4,  # RMS grey levels of fine detail that differ: ghosts, blur, lines along seams
}
COARSER = {"sift": {}, "orb": {"cross_check_px": 1.2}}  # ORB places its features on whole pixels of a small copy


def mapped(matrix, points):
    return cv2.perspectiveTransform(np.reshape(points, (1, -1, 2)).astype(float), np.array(matrix))[0]


def footprint(photo):
    """A photo's corners in the true scene."""
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * np.subtract(photo["size"], 1)
    return np.float32(mapped(photo["scene_from_photo"], corners))


def corner_error(pair, truth):
    names = [Path(pair[end]).relative_to(SAMPLES).as_posix() for end in "ab"]
    a, b = (truth["photos"][name] for name in names)
    _, overlap = cv2.intersectConvexConvex(footprint(a), footprint(b))
    in_a, in_b = (mapped(np.linalg.inv(photo["scene_from_photo"]), overlap) for photo in (a, b))
    return np.linalg.norm(mapped(pair["b_from_a"], in_a) - in_b, axis=1).mean()


def laid_over(panorama, scene):
    """A planar RGBA panorama in the scene's frame, by one homography that OpenCV alone finds."""
    half = cv2.resize(panorama, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    sift = cv2.SIFT_create(1000, enable_precise_upscale=True)
    (ours, our_looks), (true, true_looks) = (sift.detectAndCompute(picture, None) for picture in (half, scene))
    matches = cv2.BFMatcher(crossCheck=True).match(our_looks, true_looks)
    points = np.array([(ours[match.queryIdx].pt, true[match.trainIdx].pt) for match in matches])
    scene_from_half, _ = cv2.findHomography(points[:, 0], points[:, 1], cv2.USAC_MAGSAC, 1.0)
    return cv2.warpPerspective(half, scene_from_half, scene.shape[1::-1], flags=cv2.INTER_CUBIC)


def picture_errors(panorama, truth):
    scene = cv2.imread(SAMPLES / truth["scene"], cv2.IMREAD_COLOR_RGB)
    laid = laid_over(panorama, scene)
    photographed = np.zeros(scene.shape[:2], np.uint8)
    for photo in truth["photos"].values():
        cv2.fillConvexPoly(photographed, np.int32(footprint(photo).round()), 1)
    shown = laid[..., 3] > 250
    inner = cv2.erode(np.uint8(shown), np.ones(WINDOW), iterations=2, borderValue=0)
    ours, true = (cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in (laid, scene))

    # No photo's exposure is the right one, so only differences from the overall gain count.
    gains = (cv2.blur(np.float32(laid[..., :3]), WINDOW) + 1) / (cv2.blur(np.float32(scene), WINDOW) + 1)
    gain = np.median(gains[inner > 0], axis=0)
    ours = cv2.convertScaleAbs(ours, alpha=1 / gain.mean())
    difference = cv2.GaussianBlur(np.float32(ours) - true, None, 1)
    detail = np.sqrt(cv2.blur((difference - cv2.blur(difference, WINDOW)) ** 2, WINDOW).clip(0))
    spots = cv2.goodFeaturesToTrack(true, 300, 0.01, WINDOW[0], mask=inner)
    found, _, _ = cv2.calcOpticalFlowPyrLK(true, ours, spots, None, maxLevel=0)
    return {
        "missing_share": 1 - shown[cv2.erode(photographed, np.ones((5, 5))) > 0].mean(),
        "shape_px": np.percentile(np.linalg.norm(found - spots, axis=-1), 95),
        "tone_percent": 100 * np.percentile(abs(gains[inner > 0] / gain - 1), 99),
        "detail_levels": np.percentile(detail[inner > 0], 99.9),
    }


def truth_of(name):
    return json.loads((SAMPLES / "truth" / f"{name}.json").read_text())


def failures(name, detector="sift"):
    """Stitches a set, and gives the measures that are out of tolerance."""
    truth = truth_of(name)
    paths = [SAMPLES / path for path in truth["photos"]]
    panorama = stitcher.stitch(paths, projection="planar", crop=False, detector=detector)
    result = panorama.describe()
    assert len(result["photos"]) == len(paths)
    measures = {
        "corner_px": max(corner_error(pair, truth) for pair in result["pairs"]),
        "cross_check_px": max(pair["cross_check_px"] for pair in result["pairs"]),
        **picture_errors(panorama.to_array(alpha=True), truth),
    }
    tolerances = TOLERANCES | COARSER[detector]
    return {measure: value for measure, value in measures.items() if not value <= tolerances[measure]}


@pytest.mark.parametrize("name", SETS)
def test_the_true_pairs_agree_with_the_true_scene(name):
    truth = truth_of(name)
    for pair in truth["pairs"]:
        a, b = (truth["photos"][pair[end]] for end in "ab")
        scene_from_a = np.array(b["scene_from_photo"]) @ pair["b_from_a"]
        assert footprint(a | {"scene_from_photo": scene_from_a}) == pytest.approx(footprint(a), abs=0.01)


@pytest.mark.parametrize("detector", COARSER)
@pytest.mark.parametrize("name", SETS)
def test_the_panorama_matches_the_truth(name, detector):
    assert failures(name, detector) == {}


def test_a_skipped_refit_is_noticed(monkeypatch):
    monkeypatch.setattr(_Estimator, "refit", lambda self, model, weights: model)
    assert "cross_check_px" in failures("row")


def test_a_refit_on_too_few_inliers_is_noticed(monkeypatch):
    fit = _Estimator.fit
    monkeypatch.setattr(_Estimator, "fit", lambda self, weights: fit(self, weights * (np.cumsum(weights > 0) <= 6)))
    assert "corner_px" in failures("row")


def test_a_blend_that_ignores_its_weights_is_noticed(monkeypatch):
    monkeypatch.setattr(blend, "mixed", lambda first, second, *weights: cv2.add(first, second))
    assert "detail_levels" in failures("pair")


def test_a_blend_of_unmatched_exposures_is_noticed(monkeypatch):
    gain_field = plan.gain_field
    monkeypatch.setattr(plan, "gain_field", lambda p, fit, r: gain_field(p, replace(fit, gains=fit.gains**0), r))
    assert "tone_percent" in failures("row")
