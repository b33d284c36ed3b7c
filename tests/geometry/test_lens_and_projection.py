import numpy as np
import pytest

from stitcher.geometry.box import Box
from stitcher.geometry.canvas import Canvas
from stitcher.geometry.lens import Lens
from stitcher.geometry.projection import BY_NAME
from stitcher.geometry.rotation import best_rotation, find_rotation, rotation_about, unit
from stitcher.image.grid import cell_points, cells_around, enlarge
from stitcher.model.options import PROJECTIONS


def random_lens(rng, fisheye):
    return Lens(600, 400, rng.uniform(250, 900), *rng.normal(0, 0.006, 3), *rng.normal(0, 4, 2), fisheye=fisheye)


@pytest.mark.parametrize("fisheye", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_a_pixel_comes_back_from_its_ray(seed, fisheye):
    rng = np.random.default_rng(seed)
    lens, pixels = random_lens(rng, fisheye), rng.uniform(0, (600, 400), (200, 2))
    assert np.abs(lens.project(lens.unproject(pixels)) - pixels).max() < 1e-6


@pytest.mark.parametrize("fisheye", [False, True])
def test_no_ray_from_outside_folds_back_into_the_photo(fisheye):
    lens = Lens(600, 400, 500, b=-0.05, fisheye=fisheye)
    rays = np.vstack([unit(np.random.default_rng(0).normal(size=(20_000, 3))), (0, 0, -1)])
    seen = rays[lens.shows(lens.project(rays))]
    corner = unit(lens.unproject(np.array([-0.5, -0.5])))
    assert seen[:, 2].min() >= corner[2] > 0.6


def test_every_projection_can_be_chosen():
    assert set(PROJECTIONS) == {"auto", *BY_NAME}


@pytest.mark.parametrize("projection", BY_NAME.values(), ids=BY_NAME)
def test_a_projection_inverts_and_has_unit_scale_at_its_origin(projection):
    plane = np.random.default_rng(0).uniform(-1, 1, (500, 2)) * projection.reach * 0.99
    assert np.abs(projection.plane_from_world(3 * projection.world_from_plane(*plane.T)) - plane).max() < 1e-9
    origin, right, down = unit(projection.world_from_plane(np.array([0, 1e-4, 0]), np.array([0, 0, 1e-4])))
    assert np.cross(right - origin, down - origin) @ origin == pytest.approx(1e-8, rel=1e-3)  # and is no mirror


@pytest.mark.parametrize("size", [1, 2, 5, 8])
def test_an_enlarged_field_keeps_pixel_centres(size):
    box = Box(-7, 3, 40, 29)
    cells = cells_around(box, size)
    assert (
        np.abs(enlarge(cell_points(cells, size).astype(np.float32), cells, size, box) - cell_points(box)).max() < 1e-4
    )


def test_a_reduced_canvas_shows_the_same_world():
    canvas = Canvas(BY_NAME["cylindrical"], 300, (410.5, 99.5), 800, 200)
    ray = canvas.reduced(8).world_from_canvas(np.array(3.0), np.array(5.0))
    assert canvas.canvas_from_world(ray) == pytest.approx((27.5, 43.5))


@pytest.mark.parametrize("seed", range(5))
def test_a_turn_is_found_among_nine_times_as_many_outliers(seed):
    rng = np.random.default_rng(seed)
    turn, rays = rotation_about(rng.normal(size=3)), unit(rng.normal(size=(100, 3)))
    partners = np.vstack([rays[:10] @ turn.T + rng.normal(0, 1e-3, (10, 3)), rng.normal(size=(90, 3))])
    fit = find_rotation(rays, partners, 0.01, seed, 2000)
    assert np.flatnonzero(fit.inliers).tolist() == list(range(10))
    assert np.abs(fit.matrix - turn).max() < 2e-3
    assert np.abs(best_rotation(rays, rays @ turn.T) - turn).max() < 1e-12
