"""Flat subjects are recognised, and get the simplest motion that fits."""

from pathlib import Path

import cv2
import numpy as np
import pytest

import stitcher
from tests.scenes import expose, flat_world, photograph, rotation, scan, sphere_world
from tests.truth import shape_px, stitched

GRID = [(x, y) for y in (400, 660) for x in (400, 750, 1100)]


@pytest.mark.parametrize(
    ("motion", "turn", "zoom"), [("translation", 0, 0), ("rigid", 1.5, 0), ("similarity", 1.5, 0.03)]
)
def test_the_simplest_motion_that_fits(motion, turn, zoom):
    rng = np.random.default_rng(1)
    views = [
        scan(flat_world(), rng.normal(centre, 5), rng.normal(0, turn), zoom=rng.normal(1, zoom), noise=1)
        for centre in GRID
    ]
    panorama = stitched(views)
    assert (panorama.describe()["motion"], panorama.left_out) == (motion, [])
    assert shape_px(panorama, views) < 0.25


def test_two_scans_are_flat_and_are_not_cropped():
    panorama = stitched([scan(flat_world(), centre) for centre in ((400, 400), (700, 460))])
    assert panorama.describe()["mode"] == "flat"
    assert (panorama.width, panorama.height) == pytest.approx((780, 420), abs=1)


def test_a_wall_shot_while_walking_comes_out_square():
    rng, views = np.random.default_rng(0), []
    for x in range(400, 1700, 250):
        place = np.array([[1, 0, -x], [0, 1, -rng.normal(700, 15)], [0, 0, rng.normal(500, 15)]])
        views.append(expose(flat_world(), rotation(*rng.normal(0, 4, 3)) @ place, 500, (480, 360), noise=1))
    panorama = stitched(views)
    assert (panorama.describe()["motion"], panorama.left_out) == ("perspective", [])
    assert shape_px(panorama, views) < 3


def test_a_long_strip_with_a_scale_bar_neither_drifts_nor_shrinks():
    world, rng = flat_world(size=(6000, 600)), np.random.default_rng(0)
    views = [scan(world, rng.normal((x, 300), 6), noise=2, vignetting=0.2) for x in range(260, 5700, 430)]
    for view in views:
        view.pixels[-24:] = 0
        cv2.putText(view.pixels, "|---| 50 um", (330, 354), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 2)
    panorama = stitched(views)
    assert (panorama.describe()["motion"], panorama.left_out) == ("translation", [])
    assert shape_px(panorama, views) < 0.3


def test_a_strip_flown_the_other_way():
    views = [scan(flat_world(), centre, 180 * (centre[1] > 500)) for centre in GRID]
    assert shape_px(stitched(views), views) < 0.25


@pytest.mark.parametrize("mode", ["rotation", "flat"])
def test_the_mode_can_be_forced(mode):
    turning = [photograph(sphere_world(), yaw).pixels for yaw in (0, 20)]
    sliding = [scan(flat_world(), centre).pixels for centre in GRID[:2]]
    assert stitcher.stitch(turning if mode == "flat" else sliding, mode=mode).describe()["mode"] == mode


def test_a_lone_folder_needs_no_list():
    assert len(stitcher.stitch(Path(__file__).parents[2] / "sample_images/scan").photos) == 4


def test_a_mosaic_lies_the_way_of_most_of_its_photos():
    panorama = stitched([scan(flat_world(), centre, 180 * (k == 0)) for k, centre in enumerate(GRID[:3])])
    left, right = panorama.panorama_from_photo([(0, 0), (400, 0)], 1)
    assert right - left == pytest.approx((400, 0), abs=0.3)


@pytest.mark.parametrize("seed", range(2))
def test_shuffled_tiles_with_thin_overlaps_are_all_placed(seed):
    rng, world = np.random.default_rng(seed), flat_world(seed, (3400, 2000))
    centres = rng.permutation([(420 + 755 * x, 330 + 560 * y) for x in range(4) for y in range(3)])
    views = [scan(world, rng.normal(centre, 2), size=(800, 600), noise=2, seed=k) for k, centre in enumerate(centres)]
    panorama = stitched(views)
    assert panorama.left_out == [] and shape_px(panorama, views) < 0.25
