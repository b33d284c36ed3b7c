"""Where the picture looks: the cut of a circle, the user's turn, and a flat subject's level."""

from functools import cache

import cv2
import numpy as np
import pytest

import stitcher
from stitcher.api.mapping import canvas_from_photo
from stitcher.compose.plan import compose
from stitcher.compose.rectify import rectified
from stitcher.geometry.camera import Camera, Motion
from stitcher.geometry.lens import Lens
from stitcher.image.raster import Raster
from stitcher.io.header import open_photo
from stitcher.model.alignment import Alignment, Preview
from stitcher.model.options import Options
from stitcher.runtime.workers import Workers
from tests.compose.test_finish import staggered_tiles, town
from tests.scenes import expose, flat_world, photograph, picture_world, rotation, scan, sphere_world
from tests.truth import stitched, true_from_found


@cache
def ring():
    return [photograph(town(), 180 + 40 * k, -5, fov=70) for k in range(9)]


@cache
def page():
    rng, pixels = np.random.default_rng(0), np.full((1500, 1500, 3), 235, np.uint8)
    for y in range(30, 1500, 26):
        words = " ".join("".join(rng.choice(list("abcdeghknoprstuy"), rng.integers(2, 9))) for _ in range(30))
        cv2.putText(pixels, words, (0, y), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (30, 30, 30), 1, cv2.LINE_AA)
    sheet = np.full_like(pixels, 70)  # a table
    sheet[450:950, 500:900] = 235
    sheet[480:920, 530:870] = pixels[480:920, 530:870]
    return picture_world(cv2.GaussianBlur(sheet, None, 0.8))


def shot(x, y, *angles):
    """From 700 pixels above a point of the page."""
    return expose(page(), rotation(*angles) @ [[1, 0, -x], [0, 1, -y], [0, 0, 700]], 700, (640, 480))


def test_a_full_circle_is_spherical_and_is_not_cut_through_the_tower(tmp_path):
    panorama = stitched(ring())  # opposite the first photo, where the cut would fall by itself, stands the tower
    x, _ = panorama.panorama_from_photo(ring()[4].to_pixels([0, -0.1, 1]), 4)
    assert 0.05 < x / panorama.width < 0.95
    panorama.save(tmp_path / "ring.jpg")
    assert f"<GPano:FullPanoWidthPixels>{panorama.width}<".encode() in (tmp_path / "ring.jpg").read_bytes()


@pytest.mark.parametrize("angles", [(90, 0, 0), (0, 10, 0), (0, 0, -8), (-130, 12, 5)])
def test_the_view_turns_as_a_camera_would(angles):
    turned = stitched(ring(), **dict(zip(("yaw", "pitch", "roll"), angles, strict=True)))
    turned_from_plain = true_from_found(turned, ring()).T @ true_from_found(stitched(ring()), ring())
    assert np.allclose(turned_from_plain, rotation(*angles), atol=1e-3)
    assert turned.to_array(alpha=True)[..., 3].all()


@pytest.mark.parametrize("options", [{"yaw": 180}, {"yaw": 70}, {"pitch": 90}, {"roll": 90}])
def test_an_open_picture_stays_in_one_piece_however_it_is_turned(options):
    views = [photograph(sphere_world(), yaw) for yaw in (-15, 15)]
    plain, turned = (stitched(views, crop=False, **each).to_array(alpha=True)[..., 3] > 0 for each in ({}, options))
    assert turned.sum() > 0.6 * plain.sum() and turned.mean() > 0.6


def saved(views, folder):
    folder.mkdir()
    for k, view in enumerate(views):
        cv2.imwrite(str(folder / f"{k}.png"), view.pixels[..., ::-1])
    return folder


def test_a_project_of_a_circle_keeps_its_canvas_under_a_yaw(tmp_path):
    stitcher.stitch(saved(ring(), tmp_path / "ring")).save_project(tmp_path / "ring.pto")
    plain, turned = (stitcher.stitch(tmp_path / "ring.pto", yaw=yaw).to_array() for yaw in (0, 90))
    assert np.abs(np.float32(np.roll(plain, -plain.shape[1] // 4, axis=1)) - turned).mean() < 1
    assert stitcher.stitch(tmp_path / "ring.pto", pitch=10).to_array(alpha=True)[..., 3].all()


def test_a_template_in_another_projection_has_one_canvas_whatever_the_photos_show(tmp_path):
    stitcher.stitch(saved(ring(), tmp_path / "ring")).save_project(tmp_path / "ring.pto")
    others = [photograph(sphere_world(), 40 * k, -5, fov=70) for k in range(9)]
    one, two = (
        stitched(views, template=str(tmp_path / "ring.pto"), projection="mercator") for views in (ring(), others)
    )
    assert one.plan.canvas == two.plan.canvas
    assert np.allclose(one.panorama_from_photo((9, 9), 0), two.panorama_from_photo((9, 9), 0))


def test_a_batch_takes_the_options(tmp_path):
    folder = saved(staggered_tiles(), tmp_path / "tiles")
    (entry,) = stitcher.stitch_batch(folder, tmp_path / "out", fill=True, roll=90)["panoramas"]
    assert entry["filled"] > 0.05 and entry["height"] > entry["width"]


def test_a_row_that_looks_down_is_faced_since_its_crop_then_loses_less():
    poses = dict(enumerate(rotation(yaw) @ rotation(pitch=-35) for yaw in (-40, 0, 40)))
    photos = {k: expose(sphere_world(), pose, 415, (480, 360)).pixels for k, pose in poses.items()}
    previews = {
        k: Preview(open_photo(k, each), Raster(each[..., 1].copy()), Raster(each)) for k, each in photos.items()
    }
    cameras = {k: Camera(Lens(480, 360, 415), pose) for k, pose in poses.items()}
    points = np.mgrid[10:480:20, 10:360:20].reshape(2, -1).T

    def kept(projection):
        options = Options(projection=projection, fill=False)
        plan = compose(Alignment(Motion.ROTATION, cameras, []), previews, options, Workers())
        found = np.vstack([canvas_from_photo(points, layer, plan.canvas) for layer in plan.layers])
        return ((found >= 0) & (found < plan.canvas.box[2:])).all(1).mean()

    assert kept("auto") > 0.85 and kept("cylindrical") < 0.75


@pytest.mark.parametrize("focal", [700, 560])
@pytest.mark.parametrize("angles", [(0, 0, 7), (0, 15, -5), (12, -10, 10), (-20, 20, 3)])
def test_a_page_is_level_and_faces_the_viewer_even_with_a_wrong_focal_length(angles, focal):
    """From one place, so that the matches could not tell how the page lies."""
    x, y, z = rotation(*angles)[2]
    views = [shot(700 - 700 * x / z, 700 - 700 * y / z, *angles[:2], angles[2] + roll) for roll in (0, 20)]
    cameras = {k: Camera(Lens(640, 480, focal), rotation(roll=20 * k)) for k in (0, 1)}
    previews = {k: Preview(None, Raster(view.pixels[..., 1].copy()), None) for k, view in enumerate(views)}
    camera = rectified(Motion.PERSPECTIVE, cameras, previews)[0]
    points = camera.world_from_photo(views[0].to_pixels([(550, 550), (850, 550), (850, 850), (550, 850)]))
    corners = points[:, :2] / points[:, 2:] @ (1, 1j)
    sides = (np.roll(corners, -1) - corners) / 1j ** np.arange(4)
    assert np.abs(np.degrees(np.angle(sides))).max() < 0.6
    assert np.ptp(np.abs(sides)) < 0.04 * np.abs(sides).mean()


def test_a_levelled_page_is_saved_as_it_is_shown(tmp_path):
    views, names = [shot(640, 640, 0, 0, 8), shot(740, 740, 0, 0, 12)], [tmp_path / "a.png", tmp_path / "b.png"]
    for name, view in zip(names, views, strict=True):
        cv2.imwrite(str(name), view.pixels)
    first, line = stitcher.stitch(names, mode="flat"), views[0].to_pixels([(550, 700), (850, 700)])
    ends = first.panorama_from_photo(line, 0)
    assert abs(np.degrees(np.angle(np.diff(ends @ (1, 1j))[0]))) < 0.5
    first.save_project(tmp_path / "page.pto")
    assert np.allclose(stitcher.stitch(tmp_path / "page.pto").panorama_from_photo(line, 0), ends, atol=0.2)


def test_a_subject_without_straight_edges_stays_as_it_was_shot():
    views = [scan(flat_world(), (500 + 250 * k, 500), turn=4 * k) for k in range(3)]
    ends = stitched(views).panorama_from_photo([(0, 0), (400, 0)], 1) @ (1, 1j)
    assert np.degrees(np.angle(ends[1] - ends[0])) == pytest.approx(0, abs=0.1)


def test_tiles_keep_their_pixel_axes_unless_rolled():
    views = [shot(x, 700, 0, 0, 7) for x in (600, 800)]
    for roll in (0, 90):
        ends = stitched(views, roll=roll, mode="flat").panorama_from_photo([(0, 0), (400, 0)], 0) @ (1, 1j)
        assert np.degrees(np.angle(ends[1] - ends[0])) == pytest.approx(-roll, abs=0.05)


def test_a_flat_subject_takes_only_a_roll():
    with pytest.raises(stitcher.StitchError, match="only --roll"):
        stitched(staggered_tiles(), yaw=5)
    for options in ({"mode": "flat", "pitch": 5}, {"roll": float("nan")}):
        with pytest.raises(ValueError, match="roll"):
            stitched([], **options)
