"""The right explanation wins on scenes with depth, and neither a copy, the detector nor the seed changes it."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.scenes import flat_world, photograph, scan, sphere_world
from tests.truth import stitched, tilt_degrees
from tests.unkind import hand_held, shoot

BUSHES = [(17, 2.5, 0.45, -0.3), (52, 3, 0.5, -0.1), (200, 2, 0.4, 0.1)]


def step_errors(panorama, views):
    """Degrees by which the rotation from each photo to the next is off."""
    found = {layer.view.index: layer.camera.rotation for layer in panorama.plan.layers}
    true = [view.camera_from_world for view in views]
    gaps = [(found[k + 1] @ found[k].T).T @ true[k + 1] @ true[k].T for k in range(len(views) - 1)]
    return np.degrees([np.linalg.norm(cv2.Rodrigues(gap)[0]) for gap in gaps])


@pytest.mark.parametrize("form", ["as it is", "twin", "orb", "two"])
@pytest.mark.parametrize("seed", range(2))
def test_a_row_shot_at_arm_s_length_is_a_rotation(seed, form):
    views = hand_held(range(0, 120, 30), seed, boards=BUSHES)
    views = {"twin": [*views, views[1]], "two": views[:2]}.get(form, views)
    panorama = stitched(views, detector="orb" if form == "orb" else "sift")
    assert (panorama.describe()["mode"], panorama.left_out, panorama.describe()["doubts"]) == ("rotation", [], [])
    assert tilt_degrees(panorama, views) < 2


def test_near_bushes_do_not_keep_a_ring_from_closing_level():
    views = hand_held(range(0, 360, 33), boards=BUSHES)
    panorama = stitched(views)
    assert panorama.plan.canvas.is_closed and tilt_degrees(panorama, views) < 0.7


@pytest.mark.parametrize("count", [2, 5])
def test_a_wall_shot_while_walking_is_flat(count):
    rng, wall = np.random.default_rng(count), [(0, 4, 20, -2.2)]
    views = [shoot(*rng.normal(0, 3, 3), at=rng.normal((1.7 * k, 0, 0), 0.15), boards=wall) for k in range(count)]
    entry = stitched(views).describe()
    assert (entry["motion"], len(entry["photos"])) == ("perspective", count) and entry["error_px"] < 1


def test_a_soft_photo_with_near_things_is_joined():
    views = [shoot(yaw, -8, boards=BUSHES, blur=blur) for yaw, blur in ((0, 0), (34, 2.5), (68, 0))]
    panorama = stitched(views)
    assert panorama.left_out == [] and panorama.describe()["mode"] == "rotation"


def test_drifting_clouds_do_not_move_the_cameras():
    ground, rng = sphere_world(), np.random.default_rng(0)
    cloud = cv2.resize(rng.random((60, 220), np.float32), (3072, 840), interpolation=cv2.INTER_CUBIC).clip(0, 1)
    sky = (cloud[..., None] * (170, 120, 45) + (70, 120, 200)).astype(np.uint8)
    views = []
    for k, yaw in enumerate((0, 33, 70)):
        pixels = ground.pixels.copy()
        pixels[:800] = np.roll(sky, (3 * k, 8 * k), (0, 1))[:800]
        views.append(photograph(replace(ground, pixels=pixels), yaw, 4, noise=1, seed=k))
    assert step_errors(stitched(views), views).max() < 0.2  # the clouds move by 1°


@pytest.mark.parametrize("seed", range(3))
def test_carelessly_rolled_photos_do_not_tip_the_picture(seed):
    poses = np.random.default_rng(seed).uniform((-40, -12, -25), (40, 12, 25), (10, 3))
    views = [photograph(sphere_world(), *pose, noise=1) for pose in poses]
    assert tilt_degrees(stitched(views), views) < 15


def test_the_level_does_not_depend_on_the_seed():
    views = hand_held((0, 30, 60), boards=BUSHES)
    downs = [stitched(views, seed=seed).plan.layers[0].camera.rotation[:, 1] for seed in range(3)]
    assert np.degrees(np.ptp(downs, axis=0).max()) < 0.3


def test_many_small_steps_do_not_outvote_a_rotation():
    """All their links see the same wall, and a plane explains its parallax in each."""
    wall = [(10, 9, 30, -3)]
    views = [shoot(yaw, 2, boards=wall, seed=k) for k, yaw in enumerate((0, 5, 12, 19, 24, 31))]
    assert stitched(views).describe()["mode"] == "rotation"


def test_two_photos_from_opposite_strips_are_flat():
    views = [
        scan(flat_world(), centre, turn, noise=1, distortion=0.01)
        for centre, turn in (((500, 500), 0), ((800, 530), 178))
    ]
    assert stitched(views).describe()["mode"] == "flat"
