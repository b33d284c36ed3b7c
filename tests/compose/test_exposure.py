"""Tone against the true scene, through cameras and lamps that the product's models only approximate."""

import cv2
import numpy as np
import pytest

from stitcher.compose.plan import compose
from stitcher.geometry.camera import Camera, Motion
from stitcher.geometry.lens import Lens
from stitcher.image.filters import grey_of
from stitcher.image.raster import Raster
from stitcher.io.header import open_photo
from stitcher.model.alignment import Alignment, Preview
from stitcher.model.options import Options
from stitcher.model.view import PixelFormat
from stitcher.render.tiles import as_array, render
from stitcher.runtime.workers import Workers
from tests.scenes import flat_world

WIDTH, HEIGHT = 240, 180
Y, X = np.mgrid[-1 : 1 : HEIGHT * 1j, -1 : 1 : WIDTH * 1j][..., None]


def gamma(light):
    return 255 * light ** (1 / 2.2)


def film(light):
    """A toe, and a long shoulder."""
    return gamma((1 - np.exp(-1.6 * light)) ** 1.15)


class Mosaic:
    """Tiles of a scene in linear light, composed at their true places so that only tone is tested."""

    def __init__(self, columns, rows=1, overlap=0.25):
        self.corners = [
            (round(WIDTH * (1 - overlap)) * x, round(HEIGHT * (1 - overlap)) * y)
            for y in range(rows)
            for x in range(columns)
        ]
        right, bottom = np.add(self.corners[-1], (WIDTH, HEIGHT))
        self.light = (flat_world().pixels[:bottom, :right] / 255) ** 2.2

    def shoot(self, camera):
        """`camera` takes a tile's light and its number, and gives levels. Gives the picture."""
        rng, lens = np.random.default_rng(0), Lens(WIDTH, HEIGHT, 300)
        levels = [camera(self.light[y : y + HEIGHT, x : x + WIDTH], k) for k, (x, y) in enumerate(self.corners)]
        self.tiles = tiles = [np.uint8((each + rng.normal(0.5, 0.5, each.shape)).clip(0, 255)) for each in levels]
        previews = {k: Preview(open_photo(k, t), Raster(grey_of(t)), Raster(t.copy())) for k, t in enumerate(tiles)}
        cameras = {k: Camera(lens, position=np.array([*at, 0]) / lens.focal) for k, at in enumerate(self.corners)}
        self.plan = plan = compose(Alignment(Motion.TRANSLATION, cameras, []), previews, Options(), Workers())
        picture = render(plan, plan.canvas.box, PixelFormat(), lambda view, *_: Raster(tiles[view.id]), Workers())
        return as_array(picture).astype(float)


def blocks(pixels):
    return cv2.resize(pixels, (pixels.shape[1] // 30, pixels.shape[0] // 30), interpolation=cv2.INTER_AREA)


def unevenness(picture, truth):
    ratios = blocks(picture).mean(-1) / blocks(truth).mean(-1)
    return np.ptp(ratios) / ratios.mean()


@pytest.mark.parametrize("columns, rows", [(3, 1), (4, 1), (2, 2), (3, 3)])
def test_an_even_subject_stays_even_under_a_lopsided_lamp(columns, rows):
    mosaic = Mosaic(columns, rows)
    lamp = 1 / (1 + 0.2 * (X + 1.5) ** 2 + 0.1 * Y * (rows > 1))  # nothing tells a slope across a single row
    picture = mosaic.shoot(lambda light, k: gamma(light * lamp))
    assert unevenness(picture, gamma(mosaic.light)) < 0.03
    assert picture.mean() == pytest.approx(np.mean(mosaic.tiles), rel=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_a_chance_trend_in_the_exposures_is_not_taken_for_a_lamp(seed):
    mosaic, gains = Mosaic(5, 4, 0.15), np.random.default_rng(seed).uniform(0.7, 1.3, 20)
    assert unevenness(mosaic.shoot(lambda light, k: gamma(light * gains[k])), gamma(mosaic.light)) < 0.01


def test_exposures_are_matched_through_a_tone_curve_before_any_touch_up():
    mosaic = Mosaic(3)
    mosaic.light *= 2.5
    mosaic.shoot(lambda light, k: film(light * (0.7, 1.6, 0.7)[k]))
    for layer, tile in zip(mosaic.plan.layers, mosaic.tiles, strict=True):
        layer.tone.expose(tile, np.full(tile.shape, layer.exposure.gains, np.float32))
    dark, bright = mosaic.tiles[0][:, -WIDTH // 4 :].astype(float), mosaic.tiles[1][:, : WIDTH // 4]
    for low in range(80, 220, 35):
        assert abs((dark - bright)[(low <= dark) & (dark < low + 35)].mean()) < 4.5  # the best plain factor leaves 9.5


def test_paper_that_fills_one_channel_is_not_blotched():
    mosaic = Mosaic(4, 3, 0.4)
    ink = cv2.GaussianBlur(mosaic.light[..., 1], None, 3)[..., None] < 0.1
    mosaic.light = np.where(ink, (0.01, 0.1, 0.9), (0.3, 0.6, 1.5))
    picture = mosaic.shoot(lambda light, k: gamma(light * (1 - 0.15 * (X**2 + Y**2) * (light < 0.2))))
    paper = cv2.erode(np.uint8(~ink), np.ones((5, 5), np.uint8)) > 0
    assert picture[paper].mean(0) == pytest.approx((148, 202, 255), abs=3)
    assert picture[paper].std(0).max() < 2


@pytest.mark.parametrize("white", [255, 238])
def test_lamps_stay_white_under_mixed_light(white):
    mosaic, lamps = Mosaic(3), np.s_[40:60, 20:-20]
    mosaic.light *= np.linspace((1.3, 1, 0.6), (0.8, 1, 1.3), mosaic.light.shape[1])
    mosaic.light[lamps] = 30
    balances = np.array([(0.5, 0.6, 0.9), (1.7, 1.4, 1.2), (1.2, 0.9, 0.6)])
    picture = mosaic.shoot(lambda light, k: film(light * balances[k]) * white / 255)[lamps]
    assert picture.mean() > 252 and np.percentile(np.ptp(picture, axis=-1), 99) <= 3


def test_flare_leaves_no_step_above_a_skyline():
    mosaic = Mosaic(2)
    mosaic.light *= 0.4
    mosaic.light[:90] = 0.55
    sky = mosaic.shoot(lambda light, k: gamma(light * (1, 0.75)[k] + (0, 0.06)[k]))[83:89].mean((0, 2))
    assert np.abs(sky[4:] - sky[:-4]).max() < 1.5


def test_photos_that_agree_are_left_as_they_are():
    mosaic = Mosaic(3, 2)
    picture = mosaic.shoot(lambda light, k: film(light))
    assert not any(layer.exposure.shading.any() for layer in mosaic.plan.layers)
    assert np.abs(blocks(picture - film(mosaic.light))).max() < 0.3
