"""The local warp on a scene with true depth: a wall, the ground, and a bush and a post that hide parts of them."""

from functools import cache

import cv2
import numpy as np
import pytest

import stitcher
from stitcher.compose.mesh import MOST_STRAIN, Mesh, Pulls
from stitcher.geometry.camera import Motion
from stitcher.image.raster import Raster
from stitcher.image.segments import straight_edges
from tests.scenes import flat_world, rotation, scan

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


@pytest.mark.parametrize("seed", range(7))
def test_straight_edges_stay_straight_and_unbroken(seed):
    panorama = stitched_scene(seed)
    picture = panorama.to_array()
    assert {name: error for name in STRIPES if (error := crookedness(picture, name)) > 1} == {}
    for field in (layer.displacement for layer in panorama.plan.layers if layer.displacement):
        for axis in (0, 1):
            assert np.linalg.norm(np.diff(field.pixels, axis=axis), axis=-1).max() < MOST_STRAIN * field.step


def test_a_near_thing_that_the_seam_can_pass_moves_no_pixel():
    photos = [scan(flat_world(), (x, 500.5), noise=1).pixels for x in (500.5, 720.5)]
    thing = scan(flat_world(), (1000.5, 800.5)).pixels[:200, :90]
    photos[0][80:280, 300:390] = photos[1][80:280, 86:176] = thing  # 6 px of parallax, in the middle of the overlap
    panorama = stitcher.stitch(photos, mode="flat")
    points = np.mgrid[0:480:20, 0:360:20].reshape(2, -1).T
    for photo in (0, 1):
        assert np.ptp(panorama.panorama_from_photo(points, photo) - points, axis=0).max() < 0.5


@pytest.mark.parametrize("edges", [[], [[(420, 20), (400, 580)]]])
def test_no_pull_takes_a_mesh_past_its_bounds(edges):
    places = np.column_stack([np.full(60, 350), np.linspace(0, 599, 60)])
    goals = np.where(np.abs(places[:, 1:] - 300) < 100, (60.0, 0), (-60.0, 0))
    mesh = Mesh.at_rest((800, 600), np.reshape(edges, (-1, 2, 2)))
    for _ in range(3):
        mesh = mesh.pulled(Pulls(places, goals, np.tile(5 * np.eye(2), (60, 1, 1))))
    mesh = mesh.bounded()
    field = mesh.at(np.mgrid[:800:5, :600:5].reshape(2, -1).T).reshape(160, 120, 2)
    assert np.abs(field).max() > 2
    assert max(np.linalg.norm(np.diff(field, axis=axis), axis=-1).max() for axis in (0, 1)) <= 5.001 * MOST_STRAIN
    for start, end in edges:
        x, y = (np.linspace(start, end, 100) + mesh.at(np.linspace(start, end, 100))).T
        assert np.abs(x - np.polyval(np.polyfit(y, x, 1), y)).max() < 1.25 * 560 / 500  # it is held at points only


def test_an_edge_is_found_whole_behind_what_hides_its_middle():
    pixels = cv2.fillPoly(
        np.full((300, 400), 200, np.uint8), [np.array([(0, 100), (399, 180), (399, 299), (0, 299)])], 90
    )
    edges = straight_edges(Raster(cv2.circle(pixels, (200, 140), 50, 20, -1), step=2))
    longest = edges[np.ptp(edges[..., 0], axis=1).argmax()]
    assert np.ptp(longest[:, 0]) > 770 and longest[:, 1] == pytest.approx(199 + longest[:, 0] * 0.2, abs=3)


def test_tiles_from_a_stage_are_never_warped():
    tiles = [scan(flat_world(), (x, 500)).pixels.copy() for x in (500, 800)]
    wobble = np.float32(np.mgrid[: tiles[1].shape[0], : tiles[1].shape[1]])
    tiles[1] = cv2.remap(tiles[1], wobble[1] + 1.5 * np.sin(wobble[0] / 25), wobble[0], cv2.INTER_CUBIC)
    panorama = stitcher.stitch(tiles, mode="flat", exact=False)
    assert panorama.alignment.motion is Motion.TRANSLATION
    assert not any(layer.displacement for layer in panorama.plan.layers)
