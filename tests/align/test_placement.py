"""Photos with nothing to match are placed by a gimbal, GPS or the pattern of the shots; strangers are not."""

from dataclasses import replace

import numpy as np
import pytest

import stitcher
from stitcher.api import pipeline
from stitcher.io.header import open_photo
from stitcher.model.options import Options
from stitcher.runtime.workers import Workers
from stitcher.summary import Summary
from tests.cards import groups_of, save_all
from tests.scenes import flat_world, photograph, picture_world, scan, sphere_world
from tests.truth import shape_px


def stitched(shots, stated=None):
    """With what their headers would state."""
    views = [replace(open_photo(k, shot.pixels), **(stated[k] if stated else {})) for k, shot in enumerate(shots)]
    survey = pipeline.survey(views, Options(), Workers())
    return pipeline.assemble(survey, Options(), Workers(), lambda _: None)


def by_position(panorama):
    return [k for k, camera in enumerate(panorama.describe()["cameras"]) if camera["placed_by"] == "position"]


def lake(left, top, right, bottom):
    pixels = flat_world().pixels.copy()
    pixels[top:bottom, left:right] = (60, 90, 120)
    return picture_world(pixels)


def test_a_gimbal_places_the_sky():
    rng = np.random.default_rng(0)
    poses = np.array([(0, -8), (33, -5), (72, -9), (15, 28), (58, 31), (30, 60)])
    shots = [photograph(sphere_world(sky=True), *pose, noise=1, seed=k) for k, pose in enumerate(poses)]
    angles = poses + rng.normal((117, 0), 0.2, poses.shape)  # north is anywhere
    panorama = stitched(shots, [{"gimbal": (*each, 0)} for each in angles])
    assert by_position(panorama) == [3, 4, 5] and shape_px(panorama, shots) < 4  # half a degree


def test_gps_places_the_water():
    rng, world = np.random.default_rng(0), lake(1180, 560, 2000, 1500)
    centres = np.array([(400, 400), (680, 420), (990, 390), (1270, 400), (1500, 800), (1150, 700), (820, 660)])
    turns = [0, 2, -1, 1, 178, 181, 179]
    shots = [scan(world, *pose, noise=1, seed=k) for k, pose in enumerate(zip(centres, turns, strict=True))]
    east, south = (centres * 0.1 + rng.normal(0, 0.1, centres.shape)).T / 111_195  # degrees, at 10 cm a pixel
    stated = [
        {"place": (60 - y, 10 + 2 * x), "gimbal": (turn, -90, 0)} for x, y, turn in zip(east, south, turns, strict=True)
    ]
    panorama = stitched(shots, stated)
    assert by_position(panorama) == [4] and shape_px(panorama, shots) < 4


@pytest.mark.parametrize("snake", [False, True])
def test_a_stage_places_a_blank_tile_alone_and_in_a_batch(tmp_path, snake):
    centres = [(300 + 350 * (3 - x if snake and y % 2 else x), 300 + 260 * y) for y in range(3) for x in range(4)]
    shots = [scan(lake(1100, 630, 2000, 1500), centre, noise=1, seed=k) for k, centre in enumerate(centres)]
    names = save_all(tmp_path / "tiles", [shot.pixels for shot in shots])
    panorama = stitcher.stitch(names)
    assert by_position(panorama) == [11] and shape_px(panorama, shots) < 0.5
    result = stitcher.stitch_batch(tmp_path / "tiles", tmp_path / "out")
    assert groups_of(result) == [sorted(names)] and not result["left_out"]


def test_a_motorised_head_places_the_sky(tmp_path):
    poses = [(yaw, pitch) for pitch in (-32, -2, 28) for yaw in (0, 35, 70, 105)]
    shots = [photograph(sphere_world(sky=True), *pose, noise=1, seed=k) for k, pose in enumerate(poses)]
    panorama = stitcher.stitch(save_all(tmp_path, [shot.pixels for shot in shots]))
    assert by_position(panorama) == [8, 9, 10, 11] and shape_px(panorama, shots) < 3


@pytest.mark.parametrize("stranger", ["black", "grey", "elsewhere"])
def test_a_stranger_at_the_end_of_a_regular_row_is_not_placed(tmp_path, stranger):
    shots = [scan(flat_world(2 * (x > 1800)), (x, 400), noise=1) for x in range(300, 2000, 280)]
    if stranger != "elsewhere":
        shots[-1].pixels[:] = 0 if stranger == "black" else 110
    panorama = stitcher.stitch(save_all(tmp_path, [shot.pixels for shot in shots]))
    assert [each.photo.id for each in panorama.left_out] == [6]


def test_a_row_that_runs_into_other_photos_is_doubted():
    """The world changed while the camera went round, so the last photos lie on the first and do not match them."""
    first, second = sphere_world(), sphere_world(1)
    pixels = first.pixels.copy()
    pixels[:, 1270:1830] = second.pixels[:, 1270:1830]
    changed = replace(first, pixels=pixels)
    shots = [photograph(first if yaw < 180 else changed, yaw + yaw % 7, noise=1) for yaw in range(0, 361, 36)]
    entry = stitched(shots).describe() | {"state": "written", "output": "pano.jpg"}
    summary = Summary({"panoramas": [entry], "left_out": [], "failed": []}, is_batch=False, max_error=None)
    assert summary.status == 3 and "placed on top of each other" in summary.problems()[0]
