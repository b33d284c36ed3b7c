"""Composition of many tiles, which a low limit on the small canvas stands for."""

import weakref

import numpy as np
import pytest

from stitcher.compose import plan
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

WIDTH, HEIGHT = 320, 240
CORNERS = [(288 * column, 216 * row) for row in range(4) for column in range(4)]  # 10% overlap
SUBJECT = 30 + 0.6 * flat_world().pixels[: CORNERS[-1][1] + HEIGHT, : CORNERS[-1][0] + WIDTH]
# Symmetric, since no overlap can tell a ramp of gains across the tiles from a slope in their shading.
GAINS = np.pad(np.random.default_rng(0).uniform(0.85, 1.15, len(CORNERS) // 2), (0, len(CORNERS) // 2), "symmetric")
TILES = [np.uint8(SUBJECT[y : y + HEIGHT, x : x + WIDTH] * g + 0.5) for (x, y), g in zip(CORNERS, GAINS, strict=True)]


class Previews(dict):
    """Makes each preview anew, as a store on disk does, and counts those that are in memory."""

    def __init__(self):
        self.alive, self.most_alive = weakref.WeakValueDictionary(), 0

    def __missing__(self, k):
        colour = Raster(TILES[k].copy())
        self.alive[id(colour)] = colour.pixels
        self.most_alive = max(self.most_alive, len(self.alive))
        return Preview(open_photo(k, TILES[k]), Raster(grey_of(TILES[k])), colour)


def composed(previews):
    lens = Lens(WIDTH, HEIGHT, 400)
    cameras = {k: Camera(lens, position=np.array([x, y, 0]) / lens.focal) for k, (x, y) in enumerate(CORNERS)}
    return plan.compose(Alignment(Motion.TRANSLATION, cameras, []), previews, Options(), Workers())


@pytest.mark.parametrize("count", [16, 2000, 5000, 10_000])
def test_thin_overlaps_are_evened_on_the_canvas_of_any_number_of_tiles(count, monkeypatch):
    monkeypatch.setattr(plan, "_MOST_CELLS", plan._MOST_CELLS * len(TILES) / count)
    found = composed(Previews())
    assert np.std(np.log([layer.exposure.gains.mean() for layer in found.layers] * GAINS)) < 0.005
    picture = as_array(
        render(found, found.canvas.box, PixelFormat(), lambda view, *_: Raster(TILES[view.id]), Workers())
    )
    seen, true = (each.reshape(37, 24, 37, 32, 3).mean((1, 3, 4)) for each in (picture, SUBJECT))
    assert np.abs(seen / true / np.median(seen / true) - 1).max() < 0.02


def test_previews_are_not_kept():
    composed(previews := Previews())
    assert previews.most_alive <= 2
