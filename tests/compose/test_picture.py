"""The picture against the true scene: tone, seams, things that move, parallax and coverage."""

import cv2
import numpy as np
import pytest

import stitcher
from stitcher.model.options import PROJECTIONS
from tests.scenes import World, flat_world, photograph, scan, sphere_world
from tests.truth import stitched, true_picture


def smooth(pixels, sigma=4):
    return cv2.GaussianBlur(pixels.astype(np.float32), (0, 0), sigma)


def tone_error(picture, truth):
    """RMS grey levels left after one gain for each channel."""
    seen, true = smooth(picture), smooth(truth)
    return np.sqrt(np.mean((seen * (true.mean((0, 1)) / seen.mean((0, 1))) - true) ** 2))


@pytest.fixture(scope="module")
def ring():
    world, rng = sphere_world(sky=True), np.random.default_rng(0)
    gains = 2 ** rng.uniform(-0.3, 0.3, (9, 1)) * rng.normal(1, 0.02, (9, 3))
    views = [photograph(world, 40 * k, -6, gain=tuple(gain), vignetting=0.3) for k, gain in enumerate(gains)]
    return stitched(views), views, world


def test_exposure_white_balance_and_vignetting_are_undone(ring):
    assert tone_error(ring[0].to_array(), true_picture(*ring)) < 0.8


def test_the_photos_brightness_is_kept(ring):
    panorama, views, _ = ring
    assert panorama.to_array().mean() == pytest.approx(np.mean([view.pixels for view in views]), rel=0.03)


def test_a_clear_sky_has_no_step_even_at_the_wrap(ring):
    sky = ring[0].to_array()[:20].mean(0)
    assert ring[0].plan.canvas.is_closed
    assert np.abs(sky - np.roll(sky, 6, axis=0)).max() < 1


def test_shading_that_tiles_share_is_undone():
    y, x = np.mgrid[-1:1:360j, -1:1:480j]
    lamp = (1 - 0.08 * (x - 0.4) ** 2 - 0.05 * (y + 0.3) ** 2)[..., None]
    centres = [(400 + 400 * column, 400 + 300 * row) for row in range(3) for column in range(3)]
    picture = stitcher.stitch([np.uint8(scan(flat_world(), centre).pixels * lamp + 0.5) for centre in centres])
    corner = picture.photo_from_panorama([0, 0], 0) + np.subtract(centres[0], (239.5, 179.5))
    truth = cv2.getRectSubPix(flat_world().pixels, (1271, 951), tuple(corner + np.array([635, 475])))
    assert tone_error(picture.to_array()[:951, :1271], truth) < 1


def test_a_burnt_out_sky_stays_white_and_clouds_keep_their_detail():
    pixels = sphere_world().pixels.copy()
    pixels[:690] = 255
    pixels[690:730] = 215 + 25 * (np.arange(pixels.shape[1]) // 12 % 2)[:, None]
    world = World(pixels, sphere_world().locate)
    views = [photograph(world, 0, gain=2.0), photograph(world, 35), photograph(world, 70, gain=0.7)]
    for view in views:
        view.pixels[:70] = 255
    panorama = stitched(views)
    picture, truth = panorama.to_array(), true_picture(panorama, views, world)
    assert picture[:30].min() >= 250
    right = np.s_[:, -150:]
    bright, dim = (picture[right][(truth[right] == level).all(-1)].mean() for level in (240, 215))
    assert bright - dim > 10


@pytest.mark.parametrize("seed", range(4))
def test_things_that_moved_are_whole_or_absent(seed):
    rng, views = np.random.default_rng(seed), [scan(flat_world(), (x, 500), noise=1.5) for x in (500, 740)]
    places = [(rng.integers(345, 375), y) for y in (50, 135, 220, 305)]  # across the middle of the overlap
    for k, (x, y) in enumerate(places):
        cv2.ellipse(views[k % 2].pixels, (x - 240 * (k % 2), y), (22, 30), 0, 0, 360, (230, 20, 230), -1)
    picture = stitched(views).to_array().astype(int)
    magenta = (picture[..., 0] > 200) & (picture[..., 1] < 50) & (picture[..., 2] > 200)
    for x, y in places:
        share = magenta[y - 35 : y + 35, x - 30 : x + 30].sum() / (np.pi * 22 * 30)
        assert share < 0.01 or share > 0.95


def with_parallax():
    """Two views of ground that lies lower in one than in the other, by up to 7 px, with red rails across it."""
    pixels = flat_world().pixels.copy()
    for y in range(350, 680, 45):
        pixels[y : y + 3] = (255, 0, 0)
    left, right = (scan(World(pixels, flat_world().locate), (x, 500.5)).pixels for x in (500.5, 760.5))
    y, x = np.mgrid[:360, :480].astype(np.float32)
    return left, cv2.remap(right, x, y + 7 * np.sin(y * np.pi / 360) ** 2, cv2.INTER_CUBIC)


def worst_break(picture):
    """The largest jump of any rail, in pixels over 6 columns."""
    redness = np.clip(picture[..., 0].astype(float) - picture[..., 1:].max(-1) - 90, 0, None)[:, 30:-30]
    jumps = []
    for row in np.flatnonzero(np.diff((redness[:, 0] > 50).astype(int)) == 1)[1:-1]:
        band = redness[row - 15 : row + 15] + 1e-9
        centre = np.arange(30) @ band / band.sum(0)
        jumps.append(np.abs(centre[6:] - centre[:-6]).max())
    return max(jumps)


def test_the_local_warp_closes_parallax():
    closed, left = (
        worst_break(stitcher.stitch(with_parallax(), mode="flat", local_warp=warp).to_array()) for warp in (True, False)
    )
    assert closed < 0.6 and left > 2 * closed


@pytest.mark.parametrize("seed", range(4))
def test_every_pixel_that_a_photo_covers_is_drawn_and_no_other(seed):
    rng, world = np.random.default_rng(seed), sphere_world()
    views = [photograph(world, *rng.normal((yaw, pitch, 0), 3)) for yaw in (0, 42) for pitch in (0, 28)]
    panorama = stitched(views, crop=False, projection=PROJECTIONS[1 + seed])
    canvas, picture = panorama.plan.canvas, panorama.to_array(alpha=True)
    rays = canvas.world_from_canvas(np.arange(canvas.width)[None], np.arange(canvas.height)[:, None])
    seen = np.any([layer.camera.sees(rays) for layer in panorama.plan.layers], axis=0)
    wrong = np.uint8(seen != (picture[..., 3] > 0))
    assert wrong.sum() < 60 and not cv2.erode(wrong, np.ones((2, 2), np.uint8)).any()  # rounding, on the very edge
    rim = seen & ~cv2.erode(np.uint8(seen), np.ones((3, 3), np.uint8)).view(bool) & (wrong == 0)
    assert picture[rim, :3].mean() == pytest.approx(true_picture(panorama, views, world)[rim].mean(), abs=1.5)


@pytest.mark.parametrize("projection", PROJECTIONS[1:])
def test_each_projection_shows_the_scene(projection):
    world = sphere_world()
    views = [photograph(world, yaw, -20) for yaw in (0, 30)]
    panorama = stitched(views, projection=projection, crop=True)
    picture = panorama.to_array(alpha=True)
    assert panorama.describe()["projection"] == projection and picture[..., 3].all()
    assert np.abs(smooth(picture[..., :3], 1) - smooth(true_picture(panorama, views, world), 1)).mean() < 1


def test_true_black_is_not_cropped_away():
    views = [photograph(sphere_world(), yaw) for yaw in (0, 30)]
    whole = stitched(views)
    for view in views:
        view.pixels[:90] = 0
    assert stitched(views).height == pytest.approx(whole.height, abs=3)


def test_a_size_limit_is_met_closely_and_without_aliasing(ring):
    _, views, _ = ring
    panorama = stitched(views, max_megapixels=0.1)
    picture = panorama.to_array()
    assert 0.095e6 < panorama.width * panorama.height <= 0.1e6 and panorama.plan.canvas.is_closed
    shrunk = cv2.resize(ring[0].to_array(), (panorama.width, panorama.height), interpolation=cv2.INTER_AREA)
    assert np.abs(picture.astype(int) - shrunk).mean() < 2.5


def test_a_grey_photo_does_not_tint_its_neighbour():
    grey, colour = (scan(flat_world(), (x, 500), gain=(1.4, 1, 0.6)).pixels for x in (500, 800))
    picture = stitcher.stitch([cv2.cvtColor(grey, cv2.COLOR_RGB2GRAY), colour]).to_array()
    assert picture[:, -100:].mean((0, 1)) == pytest.approx(colour[:, -100:].mean((0, 1)), abs=1.5)
