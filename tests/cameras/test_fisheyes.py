"""Fisheyes and 360° cameras, with no EXIF and no option. The lenses follow their true laws, not Hugin's polynomial."""

import numpy as np
import pytest

import stitcher
from stitcher.geometry.rotation import best_rotation, unit
from tests.scenes import photograph, rotation, sphere_world

LAWS = {  # the angle from the axis, at a share of the half width, which itself lies at the angle `half`
    "equidistant": lambda share, half: share * half,
    "equisolid": lambda share, half: 2 * np.arcsin(np.minimum(share * np.sin(half / 2), 1)),
    "stereographic": lambda share, half: 2 * np.arctan(share * np.tan(half / 2)),
}


def rays_of(size, fov, law="equidistant", shift=(0, 0)):
    """Of each pixel; and its distance from the axis."""
    offsets = np.stack(np.meshgrid(*(np.arange(side) - (side - 1) / 2 for side in size)), -1) - shift
    radius = np.linalg.norm(offsets, axis=-1, keepdims=True) + 1e-9
    angle = LAWS[law](2 * radius / size[0], np.radians(fov) / 2)
    return np.dstack([offsets / radius * np.sin(angle), np.cos(angle)]), radius


def ring(size, fov, law, circle, yaws):
    rays, radius = rays_of(size, fov, law)
    turns = [rotation(yaw, yaw % 7 - 3, yaw % 4 - 2) for yaw in yaws]
    return [sphere_world().colours(rays @ turn) * (radius < circle) for turn in turns], turns, rays


@pytest.mark.parametrize(
    ("size", "fov", "law", "circle", "yaws", "options"),
    [
        ((720, 480), 150, "equisolid", np.inf, range(0, 360, 72), {}),
        ((520, 520), 185, "equisolid", 255, range(0, 360, 90), {}),
        ((720, 480), 140, "stereographic", np.inf, range(0, 360, 90), {"lens": "fisheye"}),
        ((720, 405), 118, "equidistant", np.inf, (0, 60, 120), {}),
        ((520, 520), 185, "equidistant", 255, range(0, 360, 90), {"fov": 230}),
    ],
)
def test_a_fisheye_is_found_with_its_angle(size, fov, law, circle, yaws, options):
    photos, turns, rays = ring(size, fov, law, circle, yaws)
    panorama = stitcher.stitch(photos, **options)
    cameras = {layer.view.index: layer.camera for layer in panorama.plan.layers}
    assert len(cameras) == len(yaws) and panorama.plan.canvas.is_closed == (len(yaws) > 3)
    assert all(panorama.alignment.errors(link).mean() < 0.5 for link in panorama.alignment.links)
    x, y = np.mgrid[90 : size[0] - 90 : 40, 90 : size[1] - 90 : 40].reshape(2, -1)
    found = np.vstack([unit(cameras[k].world_from_photo(np.column_stack([x, y]))) for k in range(len(turns))])
    true = np.vstack([rays[y, x] @ turn for turn in turns])
    assert np.linalg.norm(found @ best_rotation(found, true).T - true, axis=1).max() * cameras[0].resolution < 0.5


def test_a_stated_rectilinear_lens_is_believed():
    panorama = stitcher.stitch(ring((720, 405), 118, "equidistant", np.inf, (0, 40))[0], lens="rectilinear")
    assert not panorama.plan.layers[0].camera.lens.fisheye


def test_a_round_vignette_makes_no_fisheye():
    photos = [photograph(sphere_world(), yaw).pixels for yaw in (0, 15, 30)]
    radius = rays_of(photos[0].shape[1::-1], 90)[1]
    panorama = stitcher.stitch([photo * (radius < 0.45 * photo.shape[1]) for photo in photos])
    assert not panorama.plan.layers[0].camera.lens.fisheye
