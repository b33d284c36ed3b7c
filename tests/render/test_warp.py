"""Resampling, against a smooth image whose value is known at every point."""

import cv2
import numpy as np
import pytest

from stitcher.geometry.box import Box
from stitcher.geometry.homography import transform
from stitcher.image.grid import cell_points
from stitcher.io.header import open_photo
from stitcher.render.warp import REACH, cut_out, resample


def waves(points):
    """Fine detail in the brightness, and broad detail in the colour, as in a JPEG."""
    x, y = points[..., :1], points[..., 1:]
    return 128 + 50 * np.sin(1.3 * x + 0.6 * y) + 40 * np.sin(0.2 * x - 0.15 * y + np.array([0, 2, 4]))


@pytest.mark.parametrize("as_map", [False, True])
@pytest.mark.parametrize("has_coarse_colour", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_detail_survives_as_no_linear_kernel_would_keep_it(seed, has_coarse_colour, as_map):
    source, out = np.uint8(waves(cell_points(Box(0, 0, 120, 120))).round()), np.empty((60, 60, 3), np.uint8)
    nudge = np.random.default_rng(seed).uniform(-1, 1, (3, 3)) * [[0.1, 0.1, 5], [0.1, 0.1, 5], [1e-4, 1e-4, 0]]
    matrix = np.array([[1, 0, 25], [0, 1, 25], [0, 0, 1]]) + nudge
    points = np.float32(transform(matrix, cell_points(Box.of(out))))
    resample(source, points if as_map else matrix, out, has_coarse_colour)
    linear = cv2.remap(source, points, None, cv2.INTER_LINEAR)
    assert np.std(out - waves(points)) < 2 and np.std(linear - waves(points)) > 5


@pytest.mark.parametrize("has_coarse_colour", [False, True])
def test_the_edge_of_a_photo_does_not_darken(has_coarse_colour):
    source, out = np.full((10, 10, 3), 200, np.uint8), np.empty((11, 11, 3), np.uint8)
    points = np.float32(cell_points(Box.of(out)) - 0.5 + REACH)
    resample(cut_out(source, Box.of(source).grown(REACH)), points, out, has_coarse_colour)
    assert (out == 200).all()


@pytest.mark.parametrize(("sampling", "is_coarse"), [("420", True), ("422", True), ("444", False)])
def test_only_subsampled_colour_counts_as_coarse(tmp_path, sampling, is_coarse):
    pixels, factor = np.zeros((16, 16, 3), np.uint8), getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")
    cv2.imwrite(tmp_path / "a.jpg", pixels, [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor])
    assert open_photo(0, str(tmp_path / "a.jpg")).has_coarse_colour == is_coarse
    assert not open_photo(0, pixels).has_coarse_colour
