"""Homography fitting and RANSAC, against planted truth."""

import cv2
import numpy as np
import pytest

from stitcher.geometry.homography import find_homography, fit_homography, transfer_errors, transform
from stitcher.geometry.ransac import FIRST_BATCH, ransac
from tests import scenes

SIZE = np.array([1000, 750])
CORNERS = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]]) * SIZE


def planted(seed, count=200, *, outliers=0.0, noise=0.0):
    """Points of a, points of b, the true b_from_a, and the mask of true matches."""
    rng = np.random.default_rng(seed)
    moved = CORNERS + rng.uniform(-0.15, 0.15, (4, 2)) * SIZE
    truth = cv2.getPerspectiveTransform(np.float32(CORNERS), np.float32(moved))
    a = rng.random((count, 2)) * SIZE
    b = cv2.perspectiveTransform(a[None], truth)[0] + rng.normal(0, noise, a.shape)
    true = rng.permutation(count) >= outliers * count
    return a, np.where(true[:, None], b, rng.random(a.shape) * SIZE), truth, true


def corner_error(matrix, truth):
    return transfer_errors(matrix, CORNERS, transform(truth, CORNERS)).mean()


def test_transform_takes_any_leading_shape():
    a, b, truth, _ = planted(0, 12)
    assert transform(truth, a.reshape(3, 4, 2)) == pytest.approx(b.reshape(3, 4, 2))
    assert transform(truth, a[0]) == pytest.approx(b[0])
    assert transfer_errors(truth, a, np.add(b, (3, 4))) == pytest.approx(5)


@pytest.mark.parametrize("count", [4, 5, 9, 20_000])
def test_exact_matches_give_the_exact_matrix(count):
    for seed in range(5):
        a, b, truth, _ = planted(seed, count)
        fit = find_homography(a, b, seed=seed)
        assert fit.inliers.all()
        assert fit.matrix[2, 2] == 1
        assert corner_error(fit.matrix, truth) < 1e-4
        assert corner_error(fit_homography(a, b), truth) < 1e-4


def test_a_weight_counts_as_that_many_copies_of_a_match():
    a, b, _, true = planted(0, 40, outliers=0.2, noise=1)
    weights = true * np.random.default_rng(0).integers(1, 9, 40)
    copied = fit_homography(a.repeat(weights, axis=0), b.repeat(weights, axis=0))
    assert corner_error(fit_homography(a, b, weights), copied) < 0.01
    assert corner_error(fit_homography(a[true], b[true]), copied) > 0.1


@pytest.mark.parametrize(("scale", "shift"), [(1e-3, 0), (1e3, 0), (1, 1e6)])
def test_units_and_origin_do_not_matter(scale, shift):
    a, b, _, _ = planted(1, outliers=0.4, noise=0.5)
    plain, moved = find_homography(a, b), find_homography(a * scale + shift, b * scale + shift, 3 * scale)
    assert np.array_equal(plain.inliers, moved.inliers)
    corners = (transform(moved.matrix, CORNERS * scale + shift) - shift) / scale
    assert transfer_errors(plain.matrix, CORNERS, corners).max() < 0.01


@pytest.mark.parametrize("outliers", [0, 0.3, 0.6, 0.8])
def test_as_accurate_as_opencv_among_outliers(outliers):
    errors = []
    for seed in range(20):
        a, b, truth, true = planted(seed, outliers=outliers, noise=0.7)
        fit = find_homography(a, b)
        assert np.count_nonzero(fit.inliers != true) <= 1
        assert np.array_equal(fit.inliers, transfer_errors(fit.matrix, a, b) < 3)
        rivals = [cv2.findHomography(a, b, method, 3.0)[0] for method in (cv2.RANSAC, cv2.USAC_MAGSAC)]
        errors.append([corner_error(matrix, truth) for matrix in (fit.matrix, *rivals)])
    ours, *theirs = np.mean(errors, axis=0)
    assert ours < 1.05 * min(theirs)


def test_near_misses_do_not_pull_a_precise_fit():
    a, b, truth, _ = planted(0, noise=0.1)
    b[:50] += (5, 0)
    fit = find_homography(a, b)
    assert corner_error(fit.matrix, truth) < 0.1
    assert np.array_equal(fit.inliers, np.arange(200) >= 50)


@pytest.mark.parametrize("yaw", [-70, -45, 45, 70])
def test_wide_photos_whose_corner_is_behind_the_other_camera(yaw):
    rng = np.random.default_rng(0)
    world = scenes.flat_world(size=(64, 64))
    left, right = (scenes.photograph(world, turn, fov=100) for turn in (0, yaw))
    a = rng.random((300, 2)) * left.size
    b = right.to_pixels(left.to_world(a))
    seen = ((b >= 0) & (b < right.size)).all(axis=1)
    fit = find_homography(a, np.where(seen[:, None], rng.normal(b, 0.3), rng.random(a.shape) * right.size))
    assert np.array_equal(fit.inliers, seen)
    assert transfer_errors(fit.matrix, a[seen], b[seen]).mean() < 0.2


def test_a_point_behind_the_camera_is_no_inlier():
    truth = np.array([[1, 0, 0], [0, 1, 0], [-1 / 800, 0, 1]])
    a = np.random.default_rng(0).random((100, 2)) * SIZE
    a = a[abs(a[:, 0] - 800) > 100]
    assert np.array_equal(find_homography(a, transform(truth, a)).inliers, a[:, 0] < 800)


def test_many_matches_to_one_point_do_not_win():
    a, b, truth, _ = planted(0, 100, noise=0.3)
    b[:60] = (400, 300)
    assert corner_error(find_homography(a, b).matrix, truth) < 1


def test_unrelated_points_find_little_support():
    for seed in range(60):
        a, b, _, _ = planted(seed, 4 + 3 * seed, outliers=1)
        fit = find_homography(a, b, max_rounds=1000)
        assert fit is None or (4 <= fit.inliers.sum() <= 7 and np.isfinite(fit.matrix).all())


def test_degenerate_data_gives_none():
    a, b, _, _ = planted(0, 30)
    line = np.float32(a[:, :1] * (1, 0.37) + 5)
    assert find_homography([], []) is None
    assert find_homography(a[:3], b[:3]) is None
    assert find_homography(line, line + 7) is None
    assert find_homography(a, line) is None
    assert find_homography(a, np.ones_like(a)) is None
    assert find_homography(a, a * (-1, 1)) is None
    assert find_homography(a, b * np.nan) is None


def test_missing_points_are_outliers():
    a, b, truth, _ = planted(0, 30)
    a[0, 0], b[1, 1], a[2], b[3] = np.nan, np.inf, -np.inf, 1e300
    fit = find_homography(a, b)
    assert np.array_equal(fit.inliers, np.arange(30) >= 4)
    assert corner_error(fit.matrix, truth) < 1e-6


def test_lists_of_integers_are_points():
    fit = find_homography([[0, 0], [1, 0], [1, 1], [0, 1]], [(5, 5), (7, 5), (7, 7), (5, 7)])
    assert fit.matrix == pytest.approx(np.array([[2, 0, 5], [0, 2, 5], [0, 0, 1]]))


def test_the_memory_layout_of_the_points_does_not_matter():
    a, b, _, _ = planted(0, noise=0.5)
    assert np.array_equal(find_homography(*map(np.asfortranarray, (a, b))).matrix, find_homography(a, b).matrix)


@pytest.mark.parametrize("shapes", [[(5, 2), (6, 2)], [(5, 3), (5, 3)], [(8,), (8,)], [(5, 1, 2), (5, 1, 2)], [(), ()]])
def test_wrong_shapes_are_refused(shapes):
    with pytest.raises(ValueError, match=r"\(n, 2\)"):
        find_homography(*map(np.zeros, shapes))


@pytest.mark.parametrize("threshold", [0, -1, np.nan, np.inf])
def test_a_wrong_threshold_is_refused(threshold):
    with pytest.raises(ValueError, match="threshold"):
        find_homography(CORNERS, CORNERS, threshold)


def test_the_seed_fixes_the_result():
    a, b, _, _ = planted(0, outliers=1)
    first, again, other = (find_homography(a, b, seed=seed, max_rounds=500).matrix for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


class Level:
    """The simplest model, one number, which also counts the samples drawn."""

    sample_size = 1

    def __init__(self, values):
        self.values, self.count, self.drawn = values, len(values), 0

    def solve(self, samples):
        self.drawn += len(samples)
        return self.values[samples]

    def squared_errors(self, models):
        return (models - self.values) ** 2

    def refit(self, model, weights):
        return np.average(self.values, weights=weights, keepdims=True)


@pytest.mark.parametrize(
    ("inliers", "max_rounds", "rounds"),
    [(1000, 5000, FIRST_BATCH), (500, 5000, FIRST_BATCH), (11, 5000, np.log(0.001) / np.log(0.99)), (1, 300, 300)],
)
def test_ransac_fits_any_model_in_as_many_rounds_as_the_inlier_share_needs(inliers, max_rounds, rounds):
    level = Level(np.r_[np.full(inliers, 7.0), 100 * np.arange(1, 1001 - inliers)])
    fit = ransac(level, threshold=1, rng=np.random.default_rng(0), max_rounds=max_rounds)
    assert fit.inliers.sum() == inliers
    assert rounds <= level.drawn <= min(rounds + FIRST_BATCH + 1, max_rounds)
