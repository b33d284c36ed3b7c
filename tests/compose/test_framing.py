"""Where the picture looks: the cut of a circle, the user's turn, and a flat subject's level."""

from functools import cache

import cv2
import numpy as np
import pytest

import stitcher
from tests.compose.test_finish import staggered_tiles, town
from tests.scenes import expose, photograph, picture_world, rotation, sphere_world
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
    pixels[:, ::150] = pixels[:, 1::150] = pixels[:, 2::150] = 30  # the rules of a table
    return picture_world(cv2.GaussianBlur(pixels, None, 0.8))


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


def test_a_row_that_looks_down_is_faced_since_its_crop_then_loses_less():
    level = rotation(pitch=-35)
    views = [expose(sphere_world(), rotation(yaw) @ level, 415, (480, 360)) for yaw in (-35, 0, 35)]
    views += [photograph(sphere_world(), 0, -35)]
    chosen, cylindrical = stitched(views), stitched(views, projection="cylindrical")
    assert chosen.width * chosen.height >= cylindrical.width * cylindrical.height


@pytest.mark.parametrize("angles", [(0, 0, 7), (0, 15, -5), (12, -10, 10)])
def test_a_page_is_level_and_faces_the_viewer(angles):
    yaw, pitch, roll = angles
    views = [shot(700, 700, *angles), shot(760, 760, yaw + 8, pitch + 2, roll + 2)]
    panorama = stitched(views, mode="flat")
    square = views[0].to_world([320, 240])
    square = square[:2] / square[2] + [(0, 0), (200, 0), (200, 200), (0, 200)]
    corners = panorama.panorama_from_photo(views[0].to_pixels(square), 0) @ (1, 1j)
    sides = (np.roll(corners, -1) - corners) / 1j ** np.arange(4)
    assert np.abs(np.degrees(np.angle(sides))).max() < 0.6
    assert np.ptp(np.abs(sides)) < 0.04 * np.abs(sides).mean()


def test_tiles_keep_their_pixel_axes_unless_rolled():
    views = [shot(x, 700, 0, 0, 7) for x in (600, 900)]
    for roll in (0, 90):
        ends = stitched(views, roll=roll, mode="flat").panorama_from_photo([(0, 0), (400, 0)], 0) @ (1, 1j)
        assert np.degrees(np.angle(ends[1] - ends[0])) == pytest.approx(-roll, abs=0.05)


def test_a_flat_subject_takes_only_a_roll():
    with pytest.raises(stitcher.StitchError, match="only --roll"):
        stitched(staggered_tiles(), yaw=5)
    for options in ({"mode": "flat", "pitch": 5}, {"roll": float("nan")}):
        with pytest.raises(ValueError, match="roll"):
            stitched([], **options)
