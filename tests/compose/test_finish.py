"""Crop and fill, against the true scene."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

import stitcher
from stitcher.compose.crop import best_rectangle
from stitcher.compose.overview import Overview
from stitcher.compose.plan import compose
from stitcher.geometry.box import Box
from stitcher.geometry.canvas import Canvas
from stitcher.geometry.projection import BY_NAME, PLANAR
from stitcher.model.options import Options
from stitcher.render.tiles import as_array
from tests.scenes import SPHERE_WIDTH, World, flat_world, photograph, scan, sphere_world
from tests.truth import stitched, true_picture

DEGREE = SPHERE_WIDTH / 360
TOWER = 42  # degrees high


@cache
def town():
    """Low ground under a clear sky, and one tower."""
    world, middle, horizon = sphere_world(sky=True), SPHERE_WIDTH // 2, SPHERE_WIDTH // 4
    pixels, tower = world.pixels.copy(), np.s_[horizon - round(TOWER * DEGREE) : horizon, middle - 40 : middle + 40]
    pixels[tower] = sphere_world(1).pixels[tower] * (1, 0.7, 0.5)
    return World(pixels, world.locate)


@cache
def row_with_tower(noise=0):
    poses = [(-70, -3), (-35, -3), (0, -3), (35, -3), (70, -3), (0, 12), (0, 25)]
    return [photograph(town(), *pose, noise=noise, seed=k) for k, pose in enumerate(poses)]


@cache
def hemisphere():
    poses = [(45 * k, -12) for k in range(8)] + [(60 * k, -55) for k in range(6)] + [(0, -90)]
    return [photograph(sphere_world(sky=True), *pose, fov=80) for pose in poses]


@cache
def earth():
    return World(np.uint8(sphere_world().pixels * (1, 0.7, 0.1) + (30, 0, 0)), sphere_world().locate)


@cache
def around_a_pinhole():
    """Four photos that leave about 2° by 2° unseen in their middle, and are linked past it."""
    poses = [(-31, -12), (12, -24.4), (31, 12), (-12, 24.4)]
    return [photograph(earth(), *pose, fov=60) for pose in poses]


def staggered_tiles():
    return [scan(flat_world(), centre) for centre in ((500, 500), (800, 580), (1100, 500))]


def seen(panorama):
    canvas = panorama.plan.canvas
    rays = canvas.world_from_canvas(np.arange(canvas.width)[None], np.arange(canvas.height)[:, None])
    return np.any([layer.camera.sees(rays) for layer in panorama.plan.layers], axis=0)


@pytest.mark.parametrize("seed", range(10))
def test_the_crop_is_the_rectangle_of_most_worth_without_a_hole(seed):
    rng = np.random.default_rng(seed)
    solid, worth = rng.random((9, 11)) > 0.15, rng.random((9, 11), np.float32) ** 4
    boxes = [np.s_[t:b, left:r] for b in range(10) for t in range(b) for r in range(12) for left in range(r)]
    box = best_rectangle(solid, worth)
    assert solid[box.slices].all()
    assert worth[box.slices].sum() == pytest.approx(max(worth[each].sum() for each in boxes if solid[each].all()))


def test_a_tower_stays_whole_and_the_sky_beside_it_is_filled():
    views = row_with_tower()
    panorama = stitched(views)
    picture, made_up = panorama.to_array(alpha=True), ~seen(panorama)
    top = panorama.panorama_from_photo(views[-1].to_pixels([0, -np.tan(np.radians(TOWER)), 1]), len(views) - 1)
    assert picture[..., 3].all() and not panorama.plan.has_gaps
    assert top[1] > 3 and panorama.width > np.radians(185) * views[0].focal
    assert panorama.describe()["filled"] == pytest.approx(made_up.mean(), abs=0.01) and made_up.mean() > 0.1
    assert np.abs(np.float32(picture[..., :3]) - true_picture(panorama, views, town()))[made_up].mean() < 20
    assert (picture[made_up, 2] > picture[made_up, 0] + 30).all()  # nothing but sky
    rim = cv2.morphologyEx(np.uint8(made_up), cv2.MORPH_GRADIENT, np.ones((5, 5))) > 0
    assert cv2.morphologyEx(picture[..., 1], cv2.MORPH_GRADIENT, np.ones((3, 3)))[rim].max() <= 4


@pytest.mark.parametrize("slope", [2, 0], ids=["gable", "tower"])
def test_sky_is_put_over_a_tip_that_grazes_the_edge_but_not_over_what_the_edge_cuts(slope):
    y, x = np.mgrid[:120, :200]
    solid, building = y >= 20, np.abs(x - 100) < 10 + slope * (y - 20)
    colour = np.uint8(np.where(building[..., None], (120, 70, 50), (120, 160, 220)) * solid[..., None])
    overview = Overview(Canvas(PLANAR, 200, (100, 110), 200, 120), False, colour, solid, np.array([0, 1, 0]))
    assert overview.open_sky[15, 30] and overview.open_sky[15, 100] == bool(slope)


def test_made_up_sky_has_the_grain_of_the_real_one():
    panorama = stitched(row_with_tower(noise=3))
    picture, real = np.float32(panorama.to_array()[..., 1]), seen(panorama)
    grain, high = picture - cv2.blur(picture, (5, 5)), panorama.height // 2
    found, true = (np.median(np.abs(grain[:high][where[:high]])) for where in (~real, real))
    assert found == pytest.approx(true, rel=0.3)


@pytest.mark.parametrize("options", [{"fill": False}, {"crop": False}])
def test_nothing_is_made_up_against_the_options(options):
    panorama = stitched(row_with_tower(), **options)
    assert panorama.describe()["filled"] == 0
    assert np.mean((panorama.to_array(alpha=True)[..., 3] > 0) != seen(panorama)) < 0.001
    assert seen(panorama).all() == ("fill" in options)


def test_a_ragged_picture_without_sky_is_cropped_and_not_filled():
    panorama = stitched([photograph(earth(), 25 * k, 14 * k - 20) for k in range(4)])
    assert seen(panorama).all() and panorama.describe()["filled"] == 0


def test_a_hemisphere_becomes_a_whole_sphere():
    panorama = stitched(hemisphere())
    picture = np.int16(panorama.to_array(alpha=True))
    assert panorama.width == 2 * panorama.height and picture[..., 3].all()
    assert np.ptp(picture[0], axis=0).max() <= 3  # the zenith is one point
    assert np.abs(picture[:, 0] - picture[:, -1])[: panorama.height // 3].max() <= 3


def test_a_little_planet_is_not_cropped_to_one_side_of_its_unshot_nadir():
    panorama = stitched(hemisphere()[:8], projection="little-planet")
    picture, canvas = panorama.to_array(alpha=True), panorama.plan.canvas
    shown = picture[..., 3] > 0
    x, y = np.meshgrid(np.arange(canvas.width), np.arange(canvas.height))
    ground = canvas.world_from_canvas(x, y)[..., 1] > 0
    assert not shown[panorama.height // 2, panorama.width // 2] and np.mean((shown != seen(panorama))[ground]) < 0.02
    assert not ground[[0, -1]].any() and not ground[:, [0, -1]].any()
    assert shown[[0, -1]].all() and shown[:, [0, -1]].all()
    assert (
        stitched(hemisphere()[:8], projection="little-planet", crop=True, fill=True).to_array(alpha=True)[..., 3].all()
    )


@cache
def aligned(shape):
    ring = [(45 * k, 0) for k in range(8)]
    dome = [(45 * k, pitch) for pitch in (-40, 40) for k in range(8)] + [(0, -90), (0, 90)]
    poses = {"row": ring[:2], "ring": ring, "sphere": ring + dome}[shape]
    return stitched([photograph(earth(), *pose, fov=72) for pose in poses], max_megapixels=0.05, local_warp=False)


@pytest.mark.parametrize("projection", BY_NAME)
@pytest.mark.parametrize("shape", ["row", "ring", "sphere"])
def test_every_projection_keeps_the_horizon_and_has_no_gap_but_around_an_unshot_pole(shape, projection):
    first, options = aligned(shape), Options(projection=projection, max_megapixels=0.05, local_warp=False)
    if shape != "row" and projection in ("planar", "panini"):
        with pytest.raises(stitcher.StitchError, match="too wide"):
            compose(first.alignment, first.cache.previews, options, first.workers)
        return
    panorama = replace(first, plan=compose(first.alignment, first.cache.previews, options, first.workers))
    shown, canvas = panorama.to_array(alpha=True)[..., 3] > 0, panorama.plan.canvas
    has_open_pole = shape == "ring" and projection in ("little-planet", "transverse-mercator")
    assert shown.all() != has_open_pole and np.mean(shown != seen(panorama)) < 0.02
    turns = np.radians(np.arange(360) + 0.5)
    horizon = canvas.canvas_from_world(np.column_stack([np.sin(turns), 0 * turns, np.cos(turns)]))
    degrees = ((horizon > -1) & (horizon < (canvas.width, canvas.height))).all(1).sum()
    drawn = {"stereographic": 235, "transverse-mercator": 155}  # the latter has the back half on its edges
    assert degrees >= (80 if shape == "row" else drawn.get(projection, 350))
    if shape != "row" and projection == "little-planet":
        assert canvas.centre == pytest.approx((canvas.width / 2, canvas.width / 2), rel=0.03)
        assert canvas.height == pytest.approx(canvas.width, rel=0.03)
        assert canvas.width / canvas.scale > 4 * np.tan(np.radians(105 / 2))  # up to 15° above the horizon


def test_a_pinhole_is_filled_and_does_not_halve_the_picture():
    views = around_a_pinhole()
    panorama, unfilled = stitched(views), stitched(views, fill=False)
    picture, hole = panorama.to_array(alpha=True), ~seen(panorama)
    assert 0 < hole.mean() < 0.005 and panorama.describe()["filled"] == pytest.approx(hole.mean(), rel=0.5)
    assert picture[..., 3].all() and picture[hole, 0].min() > 20
    assert panorama.width * panorama.height > 1.5 * unfilled.width * unfilled.height and seen(unfilled).all()
    assert stitched(views, crop=False).describe()["filled"] == 0


def test_a_tilted_sphere_keeps_its_horizon_and_leaves_its_nadir_open():
    views = [photograph(sphere_world(), 45 * k, pitch, fov=80) for pitch in (-15, 25) for k in range(8)]
    views += [photograph(sphere_world(), 90 * k, 70, fov=90) for k in range(4)]
    panorama = stitched(views, pitch=40, max_megapixels=0.3)
    assert panorama.plan.canvas.is_closed and panorama.height > 0.45 * panorama.width and panorama.plan.has_gaps


def test_a_projects_nadir_is_not_filled_with_its_sky(tmp_path):
    views = hemisphere()[:8] + [photograph(sphere_world(sky=True), 60 * k, -48, fov=80) for k in range(6)]
    for k, view in enumerate(views):
        cv2.imwrite(str(tmp_path / f"{k}.png"), view.pixels[..., ::-1])
    stitcher.stitch(tmp_path, fill=True).save_project(tmp_path / "a.pto")
    again = stitcher.stitch(tmp_path / "a.pto")
    picture, gaps = again.to_array(alpha=True), ~seen(again)
    lower = np.s_[again.height // 2 :]
    assert gaps[lower].any() and np.mean(picture[lower][gaps[lower]].any(1)) < 0.01


def test_a_ring_is_not_given_a_zenith():
    panorama = stitched(hemisphere()[:8])
    assert panorama.plan.canvas.is_closed and panorama.describe()["filled"] < 0.005 and seen(panorama).mean() > 0.995


def test_a_saved_project_gives_the_filled_picture_again(tmp_path):
    names = [str(tmp_path / f"{k}.png") for k in range(len(row_with_tower()))]
    for name, view in zip(names, row_with_tower(), strict=True):
        cv2.imwrite(name, view.pixels[..., ::-1])
    first = stitcher.stitch(names, roll=4)
    first.save_project(tmp_path / "a.pto")
    again = stitcher.stitch(tmp_path / "a.pto")
    assert again.describe()["filled"] == pytest.approx(first.describe()["filled"], abs=0.01)
    assert np.abs(np.float32(again.to_array()) - first.to_array()).mean() < 1.5


def test_a_flat_subject_is_filled_only_if_asked_and_then_with_its_own_texture():
    plain, filled = (stitched(staggered_tiles(), fill=fill, exact=False) for fill in (None, True))
    before, after = plain.to_array(alpha=True), filled.to_array(alpha=True)
    gaps = before[..., 3] == 0
    assert plain.describe()["filled"] == 0 and filled.describe()["filled"] == pytest.approx(gaps.mean(), abs=0.01)
    assert after[..., 3].all() and after[..., :3].max(2).min() > 10
    assert np.array_equal(*(each[cv2.erode(np.uint8(~gaps), np.ones((15, 15))) > 0] for each in (before, after)))
    detail = np.abs(cv2.Laplacian(after[..., 1], cv2.CV_32F))
    assert detail[gaps].mean() == pytest.approx(detail[~gaps].mean(), rel=0.3)


@pytest.mark.parametrize("form", [lambda p: p, lambda p: p[..., 1].copy(), lambda p: p * np.uint16(257)])
def test_every_gap_is_filled_in_any_format_and_any_box(form):
    panorama = stitcher.stitch([form(view.pixels) for view in row_with_tower()], fill=True)
    picture, box = panorama.to_array(), Box(33, 21, 500, 333)
    assert np.atleast_3d(picture).max(2).min() > np.iinfo(picture.dtype).max // 50
    part = as_array(panorama._render(panorama.plan, box))
    assert np.abs(np.float32(part) - picture[box.slices]).max() <= np.iinfo(picture.dtype).max / 255
