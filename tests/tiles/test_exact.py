"""When a mosaic is exact, and what is done when it cannot be."""

import cv2
import numpy as np
import pytest

from stitcher import stitch
from tests.tiles.slides import CORNERS, HEIGHT, WIDTH, cut, expected, slide

DEEP = (slide()[0] * 40000).astype(np.uint16)
SCREEN = (np.moveaxis(slide(3), 0, 2) * 255).astype(np.uint8)


def screenshots():
    return [SCREEN[y : y + HEIGHT, x : x + WIDTH].copy() for x, y in CORNERS]


def test_each_pixel_comes_unchanged_from_the_nearest_tile():
    gains = [1, 0.8, 1.2, 0.9]
    tiles = [(tile * gain).astype(np.uint16) for tile, gain in zip(cut(DEEP), gains, strict=True)]
    panorama = stitch(tiles)
    found = panorama.to_array()
    for tile, (x, y), camera in zip(tiles, CORNERS, panorama.describe()["cameras"], strict=True):
        assert np.array_equal(found[y : y + HEIGHT, x : x + WIDTH][35:-35, 40:-40], tile[35:-35, 40:-40])
        assert camera["gain"] == [1] and camera["centre_px"] == [x + (WIDTH - 1) / 2, y + (HEIGHT - 1) / 2]
    evened = stitch(tiles, exact=False).describe()
    assert not evened["exact"]
    assert np.ptp([camera["gain"][0] * gain for camera, gain in zip(evened["cameras"], gains, strict=True)]) < 0.04


def test_screenshots_are_exact_only_if_their_overlaps_are_identical():
    shots = screenshots()
    assert np.array_equal(stitch(shots).to_array(), np.moveaxis(expected(np.moveaxis(SCREEN, 2, 0)), 0, 2))
    assert np.array_equal(stitch(shots, crop=True).to_array(), SCREEN[2:341, 3:409])
    shots[1] = (shots[1] * 0.9).astype(np.uint8)
    assert not stitch(shots).describe()["exact"] and stitch(shots, exact=True).describe()["exact"]


def test_a_transparent_pixel_shows_the_other_tile():
    shots = [np.dstack([shot, np.full((HEIGHT, WIDTH), 255, np.uint8)]) for shot in screenshots()]
    shots[0][20:50, 175:195] = 0
    assert np.array_equal(stitch(shots, exact=True).to_array()[2:300, 3:400], SCREEN[2:300, 3:400])


def test_turned_tiles_are_aligned_and_keep_their_level():
    turned = cv2.warpAffine(DEEP, cv2.getRotationMatrix2D((250, 120), 4, 1), (500, 400), flags=cv2.INTER_CUBIC)
    tiles = [DEEP[20:220, :240], (turned[20:220, 130:370] * 0.8).astype(np.uint16)]
    entry = stitch(tiles).describe()
    assert not entry["exact"] and entry["error_px"] < 0.2 and "resampled" in entry["notes"][0]
    assert [camera["gain"] for camera in entry["cameras"]] == [[1], [1]]
    forced = stitch(tiles, exact=True).describe()
    assert forced["exact"] and "Leave out --exact" in forced["notes"][0]


def test_a_reduced_mosaic_shows_the_same():
    panorama = stitch(cut(DEEP), max_megapixels=344 * 411 / 4e6)
    truth = cv2.resize(expected(DEEP), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    assert np.abs(panorama.to_array()[3:168, 3:200] - truth[3:168, 3:200].astype(int)).mean() < 300
    assert not panorama.describe()["exact"]
    with pytest.raises(ValueError, match="leave the max megapixels out"):
        stitch(cut(DEEP), exact=True, max_megapixels=1)


def test_dim_tiles_get_one_flat_field_in_every_channel():
    planes = 300 + 200 * slide(2)
    lamp = 1 - 0.6 * ((np.arange(WIDTH) / WIDTH - 0.5) ** 2 + (np.arange(HEIGHT)[:, None] / HEIGHT - 0.5) ** 2)
    tiles = [np.moveaxis(tile * lamp, 0, 2).astype(np.uint16) for tile in cut(planes)]
    evened, exact = (stitch(tiles, exact=exact).to_array() for exact in (False, True))
    left, before = ((each[9:330, 9:400] / np.moveaxis(planes, 0, 2)[9:330, 9:400]).std() for each in (evened, exact))
    assert evened.dtype == np.uint16 and left < before / 3
