"""The local warp on a scene with true depth: a wall, the ground, and a bush and a post that hide parts of them."""

from functools import cache

import cv2
import numpy as np
import pytest

import stitcher
from stitcher.compose.mesh import MOST_STRAIN
from tests.scenes import rotation

WIDTH, HEIGHT, FOCAL = 720, 540, 700
WALL, GROUND = 9.0, 1.5  # metres ahead, and below
# Each straight stripe has a colour of its own; all else is grey.
STRIPES = {"cornice": (1, 0, 0), "kerb": (0, 1, 0), "door": (0, 0, 1), "pipe": (1, 1, 0), "post": (0, 1, 1)}


@cache
def texture():
    rng = np.random.default_rng(0)
    octaves = [cv2.resize(rng.normal(size=(n, n)), (1024, 1024), interpolation=cv2.INTER_CUBIC) for n in (24, 70, 200)]
    return np.float32(170 + 16 * sum(octaves))


def surface(u, v, per_metre, **stripes):
    """Colours at (u, v), in metres. A stripe is given by each point's distance from it, in half widths."""
    grey = cv2.remap(texture(), *(np.float32([u, v]) * per_metre + 512) % 1023, cv2.INTER_LINEAR)
    colours = np.repeat(grey[..., None], 3, -1)
    for name, distance in stripes.items():
        share = np.clip(2 - np.abs(distance), 0, 1)[..., None]
        colours += share * (130 * np.float32(STRIPES[name]) - colours)
    return colours


def traced(yaw, centre, bush):
    """The photo from a camera at `centre`. The bush is a disc (x, y, z, radius) that faces the cameras."""
    x, y = np.meshgrid(np.arange(WIDTH) - (WIDTH - 1) / 2, np.arange(HEIGHT) - (HEIGHT - 1) / 2)
    rays = np.float32(np.dstack([x, y, np.full_like(x, FOCAL)]) @ rotation(yaw))

    def hit(axis, place):
        return np.moveaxis(centre + rays * ((place - centre[axis]) / rays[..., axis, None]), -1, 0)

    x, y, _ = hit(2, WALL)
    pixels = surface(x, y, 70, cornice=(y + 2) / 0.02, door=(x - 0.5) / 0.02, pipe=(x + 1.1) / 0.02)
    gx, _, gz = hit(1, GROUND)
    pixels[y > GROUND] = surface(gx, gz / 2, 110, kerb=(gz - 5.5 - 0.1 * gx) / 0.035)[y > GROUND]
    x, y, _ = hit(2, bush[2])
    leaves = np.hypot(x - bush[0], y - bush[1]) < bush[3]
    pixels[leaves] = 0.7 * surface(x, y, 260)[leaves]
    x, y, _ = hit(2, 4)
    post = (np.abs(x - 0.65) < 0.03) & (y < GROUND)
    pixels[post] = surface(x, y, 200, post=(x - 0.65) / 0.009)[post]
    return np.uint8(pixels.clip(0, 255))


def stitched_scene(seed, **options):
    rng = np.random.default_rng(seed)
    bush = (*rng.uniform((-0.4, 0, 2.5, 0.25), (0.1, 0.7, 3.5, 0.4)),)
    step = rng.uniform((0.03, -0.02, -0.02), (0.08, 0.02, 0.02))
    photos = [traced(13 * side, side * step, bush) for side in (-1, 1)]
    return stitcher.stitch(photos, mode="rotation", projection="planar", fov=54.43, crop=True, **options)


def crookedness(picture, name):
    """The furthest that a stripe strays from a straight line, in pixels for each 500 of its length."""
    on = np.array(STRIPES[name], bool)
    strength = np.clip(picture[..., on].min(-1).astype(float) - picture[..., ~on].max(-1) - 40, 0, None)
    strength = strength if name in ("cornice", "kerb") else strength.T
    total = strength.sum(0)
    whole = np.convolve(total > 0.5 * np.median(total[total > 0]), np.ones(7), "same") == 7
    along = np.flatnonzero(whole)
    assert len(along) > 100
    across = np.arange(len(strength)) @ strength[:, along] / total[along]
    strays = across - np.polyval(np.polyfit(along, across, 1), along)
    return np.abs(strays).max() * 500 / max(np.ptp(along), 500)


@pytest.mark.parametrize("seed", range(6))
def test_straight_edges_stay_straight_and_unbroken(seed):
    panorama = stitched_scene(seed)
    picture = panorama.to_array()
    assert {name: error for name in STRIPES if (error := crookedness(picture, name)) > 1} == {}
    for field in (layer.displacement for layer in panorama.plan.layers if layer.displacement):
        for axis in (0, 1):
            assert np.linalg.norm(np.diff(field.pixels, axis=axis), axis=-1).max() < MOST_STRAIN * field.step
