"""Repeating patterns, sparse dots and strangers: the true shift is found, or none."""

import cv2
import numpy as np
import pytest

import stitcher
from tests.scenes import flat_world, photograph, picture_world, scan, sphere_world
from tests.truth import shape_px, stitched


def chips(seed, labelled=True):
    """Like boxes every 70 pixels, which only a small number tells apart."""
    rng, pixels = np.random.default_rng(seed), np.full((500, 1500, 3), 235, np.uint8)
    for x, y in np.mgrid[10:1500:70, 10:500:70].reshape(2, -1).T.tolist():
        cv2.rectangle(pixels, (x, y), (x + 48, y + 44), (30, 30, 30), 2)
        cv2.putText(pixels, "74LS", (x + 6, y + 17), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (30, 30, 30), 1, cv2.LINE_AA)
        label = str(rng.integers(10, 99)) if labelled else "00"
        cv2.putText(pixels, label, (x + 12, y + 37), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (30, 30, 30), 1, cv2.LINE_AA)
    return picture_world(cv2.GaussianBlur(pixels, None, 0.6))


@pytest.mark.parametrize(("seed", "detector"), [(0, "sift"), (1, "sift"), (2, "orb")])
def test_the_true_shift_beats_those_a_period_off(seed, detector):
    views = [scan(chips(seed), (x, 250), noise=1, seed=x) for x in (250, 583, 930)]
    panorama = stitched(views, detector=detector)
    assert panorama.left_out == [] and shape_px(panorama, views) < 0.3


def test_a_pattern_with_nothing_unique_gets_no_link_and_the_reason():
    with pytest.raises(stitcher.StitchError, match="in several places, since a pattern repeats"):
        stitched([scan(chips(0, labelled=False), (x, 250), noise=1, seed=x) for x in (250, 583)])


@pytest.mark.parametrize("seed", range(2))
def test_sparse_dots_at_a_thin_overlap(seed):
    rng, light = np.random.default_rng(seed), np.zeros((760, 1400), np.float32)
    light[tuple(rng.integers(light.shape, size=(260, 2)).T)] = rng.uniform(2000, 6000, 260)
    stars = picture_world(np.dstack([(cv2.GaussianBlur(light, None, 2.2) + 8).clip(0, 255).astype(np.uint8)] * 3))
    views = [scan(stars, rng.normal((x, y), 2), noise=1.5, seed=x + y) for y in (200, 510) for x in (260, 680, 1100)]
    panorama = stitched(views)
    assert panorama.left_out == [] and shape_px(panorama, views) < 0.5


@pytest.mark.parametrize("seed", range(4))
def test_strangers_of_one_kind_are_refused(seed):
    for one, other in (
        (photograph(sphere_world(sky=True, buildings=True), 90 * seed + yaw) for yaw in (0, 150)),
        (scan(flat_world(seed % 2), (400 + 900 * k, 300 + 200 * seed)) for k in (0, 1)),
    ):
        with pytest.raises(stitcher.StitchError):
            stitched([one, other])
