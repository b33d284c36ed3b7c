"""A camera that turns: every photo is placed, where it truly was."""

import cv2
import numpy as np
import pytest

import stitcher
from stitcher.align.initialise import closing_lenses, trusted_tree
from stitcher.align.lenses import LensKit
from stitcher.api.cache import ImageCache
from stitcher.geometry.lens import Lens
from stitcher.geometry.rotation import unit
from stitcher.io.header import open_photo
from stitcher.match.features import detect
from stitcher.match.matcher import Matcher
from stitcher.model.options import Options
from stitcher.runtime.workers import Workers
from tests.scenes import photograph, rotation, sphere_world
from tests.truth import shape_px, stitched, tilt_degrees, true_from_found


def hand_held(world, poses, seed=0, wobble=0.8, **flaws):
    """Views at (yaw, pitch), a little off and in shuffled order."""
    rng = np.random.default_rng(seed)
    poses = rng.permutation([(yaw, pitch, 0) for yaw, pitch in poses]) + rng.normal(0, wobble, (len(poses), 3))
    return [photograph(world, *pose, noise=1, seed=k, **flaws) for k, pose in enumerate(poses)]


def assert_all_placed(panorama, views, within=0.25):
    assert panorama.left_out == []
    assert panorama.describe()["mode"] == "rotation"
    assert shape_px(panorama, views) < within


@pytest.mark.parametrize("detector", ["sift", "orb"])
def test_a_shuffled_row(detector):
    views = hand_held(sphere_world(), [(yaw, 3) for yaw in range(0, 160, 40)])
    panorama = stitched(views, detector=detector)
    assert_all_placed(panorama, views)
    assert panorama.describe()["projection"] == "cylindrical"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("yaws", [range(0, 360, 36), range(0, 200, 40), (0, 35)], ids=["ring", "row", "pair"])
def test_the_horizon_is_level(yaws, seed):
    views = hand_held(sphere_world(sky=True, buildings=True), [(yaw, -4) for yaw in yaws], seed)
    panorama = stitched(views)
    assert panorama.left_out == []
    assert tilt_degrees(panorama, views) < 0.3
    assert panorama.plan.canvas.is_closed == (len(yaws) == 10)


def test_lines_level_a_pair_that_leans_as_a_whole():
    views = [photograph(sphere_world(sky=True, buildings=True), yaw, 6, 4) for yaw in (0, 30)]
    assert tilt_degrees(stitched(views), views) < 0.5


def test_a_full_sphere_has_no_gap_even_at_its_poles():
    poses = [(0, 90), (0, -90), *((yaw + pitch, pitch) for pitch in (-30, 30) for yaw in range(0, 360, 60))]
    views = hand_held(sphere_world(), poses, fov=95, size=(400, 400))
    panorama = stitched(views)
    assert_all_placed(panorama, views)
    assert (panorama.describe()["projection"], panorama.width) == ("spherical", 2 * panorama.height)
    assert panorama.to_array(alpha=True)[..., 3].all()


def test_a_sweep_over_the_zenith_is_a_tall_strip():
    views = hand_held(sphere_world(), [(20, pitch) for pitch in range(0, 200, 30)])
    panorama = stitched(views, crop=False)
    assert_all_placed(panorama, views)
    assert panorama.describe()["projection"] == "transverse-mercator"
    assert panorama.width < 1.4 * 480 and panorama.height > 3 * panorama.width / 1.2


def test_strong_distortion_is_undone():
    views = hand_held(sphere_world(), [(yaw, 0) for yaw in (0, 45, 90)], fov=85, distortion=-0.08)
    assert_all_placed(stitched(views), views)


def test_a_perfect_lens_gets_no_distortion_terms():
    views = hand_held(sphere_world(), [(0, 0), (35, 0)])
    assert all(camera.lens.is_pinhole for camera in stitched(views).alignment.cameras.values())


def test_mixed_zooms_sizes_and_orientations():
    world = sphere_world()
    views = [
        photograph(world, 0),
        photograph(world, 30, fov=45),
        photograph(world, 55, fov=50, size=(360, 480)),
        photograph(world, 85, roll=90, size=(600, 400)),
        photograph(world, -35),
    ]
    assert_all_placed(stitched(views), views, within=0.4)


def test_a_wrong_field_of_view_is_overruled():
    views = hand_held(sphere_world(), [(yaw, 0) for yaw in (0, 35, 70)])
    assert_all_placed(stitched(views, fov=30), views)


def test_overlaps_of_a_tenth():
    views = [photograph(sphere_world(), yaw, noise=1, fov=40, size=(640, 480)) for yaw in range(0, 180, 36)]
    assert_all_placed(stitched(views), views, within=3)


def test_dark_frames():
    views = [photograph(sphere_world(), yaw, gain=gain, noise=1) for yaw, gain in ((0, 1), (35, 0.004), (70, 0.004))]
    assert_all_placed(stitched(views), views, within=1)  # their brightest pixel is 17


def test_near_duplicates():
    views = [photograph(sphere_world(), yaw, noise=2, seed=k) for k, yaw in enumerate((0, 0, 0.2, 35, 35))]
    assert_all_placed(stitched(views), views)


def test_a_false_link_between_repeated_facades_is_removed():
    world = sphere_world()
    pixels = world.pixels.copy()
    pixels[560:980, 2050:2400] = pixels[560:980, 1360:1710]
    views = hand_held(type(world)(pixels, world.locate), [(yaw, 0) for yaw in range(0, 360, 30)])
    panorama = stitched(views)
    assert_all_placed(panorama, views)
    assert any("disagrees" in pair.rejection for pair in panorama.alignment.pairs)


def test_strays_and_other_panoramas_are_named():
    views = [photograph(sphere_world(), yaw) for yaw in (0, 35, 70, 180, 215)] + [photograph(sphere_world(), 0, -80)]
    panorama = stitcher.stitch([view.pixels for view in views] + [np.full((360, 480, 3), 90, np.uint8)])
    reasons = {each.photo.id: each.reason for each in panorama.left_out}
    assert reasons.keys() == {3, 4, 5, 6}
    assert "--batch" in reasons[3] and reasons[5].startswith("matches no other photo") and reasons[6] == "is blank"


def stamped(pixels):
    return cv2.putText(pixels.copy(), "2026-12-24 18:05", (150, 340), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 160, 0), 2)


def test_a_date_stamp_joins_nothing_and_hinders_nothing():
    views = [photograph(sphere_world(), yaw, gain=0.3) for yaw in (0, 40, 180)]
    panorama = stitcher.stitch([stamped(view.pixels) for view in views])
    assert [each.photo.id for each in panorama.left_out] == [2]
    assert shape_px(panorama, views) < 0.3
    with pytest.raises(stitcher.StitchError):
        stitcher.stitch([stamped(np.full((360, 480, 3), level, np.uint8)) for level in (60, 61)])


@pytest.mark.parametrize(("size", "fov", "circle"), [((520, 520), 180, 255), ((600, 400), 140, np.inf)])
def test_a_ring_of_fisheye_views_closes(size, fov, circle):
    offsets = np.stack(np.meshgrid(*(np.arange(side) - (side - 1) / 2 for side in size)), -1)
    radius, focal = np.linalg.norm(offsets, axis=-1, keepdims=True), size[0] / np.radians(fov)
    rays = np.dstack([offsets / radius * np.sin(radius / focal), np.cos(radius / focal)])
    turns = [rotation(yaw, yaw % 7 - 3, yaw % 4 - 2) for yaw in range(0, 360, 72)]
    photos = [sphere_world().colours(rays @ turn) * (radius < circle) for turn in turns]
    panorama = stitcher.stitch(photos, lens="fisheye", fov=fov * 0.97, crop=False)
    cameras = {layer.view.index: layer.camera for layer in panorama.plan.layers}
    assert len(cameras) == 5 and panorama.plan.canvas.is_closed
    pixels = offsets[100:-100:40, 100:-100:40].reshape(-1, 2) + np.subtract(size, 1) / 2
    true = rays[100:-100:40, 100:-100:40].reshape(-1, 3)
    world_from_found = turns[0].T @ cameras[0].rotation
    for id, camera in cameras.items():
        errors = unit(camera.world_from_photo(pixels)) @ world_from_found.T - true @ turns[id]
        assert np.linalg.norm(errors, axis=1).max() * focal < 0.5
    picture = panorama.to_array(alpha=True)
    assert np.percentile(picture[picture[..., 3] > 0, :3].max(1), 0.05) > 15  # none of the black surround shows


@pytest.mark.parametrize("projection", ["planar", "panini"])
def test_a_ring_is_not_forced_onto_a_plane(projection):
    with pytest.raises(stitcher.StitchError, match="too wide"):
        stitched([photograph(sphere_world(), yaw, fov=80) for yaw in range(0, 360, 45)], projection=projection)


@pytest.mark.parametrize("wrong_by", [0.75, 1.3])
def test_a_ring_gives_the_focal_length_that_closes_it(wrong_by):
    views = hand_held(sphere_world(), [(yaw, 0) for yaw in range(0, 360, 36)])
    panorama = stitched(views)
    tree = trusted_tree(links := panorama.alignment.links)
    kit = LensKit(list(panorama.cache.photos.values()), [0] * 10, [Lens(480, 360, views[0].focal * wrong_by)], [True])
    suspects = [link for link in links if link.key not in {each.key for _, _, each in tree}]
    assert closing_lenses(kit, tree, suspects).lenses[0].focal == pytest.approx(views[0].focal, rel=0.015)


def test_a_sea_horizon_levels_a_pair_that_leans():
    views = [photograph(sphere_world(sky=True), yaw, -8, 2) for yaw in (0, 30)]
    ends = np.array([rotation(yaw)[2] for yaw in (-15, 45)]) @ true_from_found(stitched(views), views)
    assert np.degrees(abs(ends[0, 1] - ends[1, 1])) < 0.3  # the two are a unit apart


@pytest.mark.parametrize("roll", [90, 180, 270])
@pytest.mark.parametrize("odd_one", [0, 2])
def test_one_photo_that_is_not_upright_does_not_turn_the_picture(odd_one, roll):
    views = [photograph(sphere_world(), 18 * k, 0, roll * (k == odd_one), fov=40, size=(400, 400)) for k in range(3)]
    assert tilt_degrees(stitched(views), views) < 1


@pytest.mark.parametrize("pitch", [-65, 65])
def test_a_view_around_a_pole_is_not_smeared_into_a_strip(pitch):
    views = [photograph(sphere_world(), yaw, pitch, fov=80) for yaw in range(0, 360, 60)]
    panorama = stitched(views, crop=False)
    assert panorama.describe()["projection"] == "stereographic"
    assert panorama.width == pytest.approx(panorama.height, rel=0.2)


@pytest.mark.parametrize(("shape", "cause"), [((8, 8, 3), "too small"), ((360, 480, 4), "transparent")])
def test_a_photo_that_nothing_could_match_is_named_with_the_cause(shape, cause):
    useless = np.random.default_rng(0).integers(0, 100, shape, np.uint8)
    with pytest.raises(stitcher.StitchError, match=f"array 1 is .*{cause}"):
        stitcher.stitch([photograph(sphere_world()).pixels, useless])


def test_a_stated_field_of_view_is_known_before_photos_are_linked():
    view = photograph(sphere_world(), fov=75)
    photo = open_photo(0, view.pixels)
    preview = ImageCache([photo]).preview(photo)
    graph = Matcher({0: preview}, {0: detect(preview.grey)}, Options(fov=75), Workers()).match([0])
    assert graph.views[0].focal_hint == pytest.approx(view.focal)
