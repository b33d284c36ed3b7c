"""The renderer: any box, any tiling, any samples, and in any process."""

import pickle
from dataclasses import FrozenInstanceError, dataclass, replace

import numpy as np
import pytest

import stitcher
from stitcher.geometry.box import Box
from stitcher.geometry.projection import BY_NAME
from stitcher.image.raster import Raster
from stitcher.image.tone import Tone
from stitcher.model.view import PixelFormat
from stitcher.render import tiles
from stitcher.render.tiles import as_array, render
from stitcher.runtime.workers import Workers
from tests.scenes import flat_world, photograph, scan, sphere_world
from tests.truth import stitched


@pytest.fixture(scope="module")
def ring():
    return stitched([photograph(sphere_world(), 40 * k, -6, gain=1 + k % 2 / 5) for k in range(9)], crop=False)


def drawn(panorama, box, plan=None):
    picture = render(plan or panorama.plan, box, panorama.cache.format, panorama.cache.read, Workers(2))
    return as_array(picture, alpha=True).astype(int)


def test_tiles_leave_no_trace(ring, monkeypatch):
    tiled = ring.to_array().astype(int)
    monkeypatch.setattr(tiles, "TILE", (10_000, 10_000))
    assert np.abs(ring.to_array() - tiled).max() <= 1


def test_reading_photos_in_bands_changes_nothing(ring, monkeypatch):
    whole = ring.to_array().astype(int)
    monkeypatch.setattr(tiles, "TILE", (1024, 64))
    monkeypatch.setattr(tiles, "_MOST_BYTES", 1_000_000)
    assert np.abs(ring.to_array() - whole).max() <= 1


@pytest.mark.parametrize("box", [(0, 0, 1, 1), (333, 77, 1500, 290), (900, 200, 901, 330), (-20, -30, 200, 900)])
def test_a_box_is_that_part_of_the_whole_and_empty_beyond_it(ring, box):
    whole = np.pad(ring.to_array(alpha=True), [(1000, 1000), (1000, 1000), (0, 0)])
    assert np.abs(drawn(ring, Box(*box)) - whole[Box(*box).moved(1000, 1000).slices]).max() <= 1


def test_a_plan_is_frozen_and_draws_the_same_after_pickling(ring):
    plan = pickle.loads(pickle.dumps(ring.plan))
    assert plan.canvas == ring.plan.canvas
    assert np.array_equal(drawn(ring, plan.canvas.box, plan), ring.to_array(alpha=True))
    assert pickle.loads(pickle.dumps(BY_NAME)) == BY_NAME
    with pytest.raises(FrozenInstanceError):
        plan.scale = 2


@dataclass(frozen=True)
class AnyFormat(PixelFormat):
    dtype: type = np.uint8


@pytest.fixture(scope="module")
def pair():
    views = [scan(flat_world(), centre, turn) for centre, turn in (((500, 500), 0), ((800, 520), 3))]
    return stitcher.stitch([view.pixels[..., 1].copy() for view in views])


@pytest.mark.parametrize("shrink", [1, 3])
@pytest.mark.parametrize("channels", [1, 2, 3, 7])
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("u1", 10, 240),
        ("u2", 900, 60_000),
        ("i2", -30_000, 30_000),
        ("i4", -1e9, 1e9),
        ("f4", -2, 5e4),
        ("f8", 0, 1e-3),
    ],
)
def test_any_channels_of_any_type_keep_their_values(pair, dtype, low, high, channels, shrink):
    """Each channel is a ramp across the picture, which resampling and blending must give back."""
    dtype, canvas = np.dtype(dtype), pair.plan.canvas.reduced(shrink)
    gains = np.linspace(1, 1.05, channels)

    def ramps(world):
        x, y = np.moveaxis(canvas.canvas_from_world(world) / (canvas.width, canvas.height), -1, 0)[..., None]
        mix = np.linspace(0, 1, channels)
        return low + (high - low) * (0.1 + 0.7 * (x * mix + y * (1 - mix)))

    def read(view, shrink, box):
        points = np.moveaxis(np.mgrid[: view.height, : view.width][::-1], 0, -1)
        values = ramps(cameras[view.id].world_from_photo(points)) / gains
        return Raster((values if dtype.kind == "f" else values.round()).astype(dtype).squeeze())

    cameras = {layer.view.id: layer.camera for layer in pair.plan.layers}
    gain = Raster(np.tile(np.float32(gains), (2, 2, 1)).squeeze())
    layers = tuple(replace(layer, gain=gain, touch_up=None, tone=Tone()) for layer in pair.plan.layers)
    plan = replace(pair.plan, canvas=canvas, layers=layers)
    pixels = as_array(render(plan, canvas.box, AnyFormat(channels, dtype=dtype.type), read, Workers()), alpha=True)

    truth = ramps(canvas.world_from_canvas(np.arange(canvas.width)[None], np.arange(canvas.height)[:, None]))
    shown = pixels[..., -1] == (1 if dtype.kind == "f" else np.iinfo(dtype).max)
    assert pixels.dtype == dtype and 0.85 < shown.mean() < 1 and not pixels[~shown].any()
    assert np.abs(pixels[shown, :-1] - truth[shown]).max() < 0.005 * (high - low) + (dtype.kind != "f")
