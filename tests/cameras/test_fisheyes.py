"""Fisheyes and 360° cameras, with no EXIF and no option. The lenses follow their true laws, not Hugin's polynomial."""

import numpy as np
import pytest
from PIL import Image

import stitcher
from stitcher.geometry.rotation import best_rotation, unit
from stitcher.image import grid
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


def shot(seed=0, fov=196, quarter_turns=0):
    """Front and back. The back lens is a little askew, off centre and darker."""
    lenses = [((0, 0), rotation(0), 1), ((2, -1), rotation(181, 0.6, -0.8), 0.8)]
    halves = []
    for (shift, turn, gain), sign in zip(lenses, (1, -1), strict=True):
        rays, radius = rays_of((640, 640), fov * 320 / 312, shift=shift)
        pixels = np.rint(sphere_world(seed).colours(rays @ turn) * gain).astype(np.uint8)
        halves.append(np.rot90(np.where(radius < 312, pixels, np.uint8(6)), sign * quarter_turns))
    return halves


def stored(path, pixels):
    Image.fromarray(np.ascontiguousarray(pixels)).save(path, quality=95)
    return str(path)


@pytest.mark.parametrize(("layout", "fov"), [("frame", 196), ("frame", 190), ("files", 205), ("sideways", 196)])
def test_a_360_camera_gives_a_level_sphere(layout, fov, tmp_path):
    halves = shot(fov=fov, quarter_turns=layout == "sideways")
    frame = np.pad(np.hstack(halves), ((0, 80 * (layout == "sideways")), (0, 0), (0, 0)))
    names = [stored(tmp_path / f"{k}.jpg", each) for k, each in enumerate(halves if layout == "files" else [frame])]
    panorama = stitcher.stitch(names)
    assert panorama.describe()["photos"] == names and not panorama.alignment.doubts
    assert np.median(panorama.alignment.errors(panorama.alignment.links[0])) < 0.5
    picture, canvas, front = panorama.to_array(alpha=True), panorama.plan.canvas, panorama.plan.layers[0].camera
    assert picture.shape[1] == 2 * picture.shape[0] and picture[..., 3].all()
    true_from_world = front.rotation
    if layout == "sideways":
        true_from_world = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]) @ true_from_world
    assert np.degrees(np.arccos(min(true_from_world[1, 1], 1))) < 1.5
    rays = unit(canvas.world_from_canvas(*grid.cell_centres(canvas.box))) @ true_from_world.T
    found, true = picture[..., :3].mean(-1), sphere_world().colours(rays).mean(-1)
    assert np.corrcoef(found.ravel(), true.ravel())[0, 1] > 0.93
    sides = [np.abs(rays[..., 2] - side) < 0.1 for side in (-0.2, 0.2)]
    before, after = (found[side].mean() / true[side].mean() for side in sides)
    assert before == pytest.approx(after, rel=0.03)
    panorama.save(tmp_path / "out.jpg")
    assert b"equirectangular" in (tmp_path / "out.jpg").read_bytes()


@pytest.mark.parametrize("is_frame", [True, False])
def test_a_folder_of_360_shots_is_a_batch_with_or_without_a_template(is_frame, tmp_path):
    (card := tmp_path / "card").mkdir()
    shots = [
        [
            stored(card / f"G{side}000{seed}.jpg", pixels)
            for side, pixels in zip("BF", [np.hstack(shot(seed))] if is_frame else shot(seed), strict=False)
        ]
        for seed in (0, 1)
    ]
    with pytest.raises(stitcher.StitchError, match="add --batch"):
        stitcher.stitch([card])
    stitcher.stitch(shots[0]).save_project(template := tmp_path / "rig.pto")
    for name, options in (("found", {}), ("followed", {"template": str(template)})):
        result = stitcher.stitch_batch([card], tmp_path / name, jobs=1, **options)
        assert [each["photos"] for each in result["panoramas"]] == shots and not result["left_out"]
    found, followed = (
        np.asarray(Image.open(min((tmp_path / name).glob("*.jpg"))), float) for name in ("found", "followed")
    )
    assert np.abs(found - followed).mean() < 3


def test_rims_without_common_detail_are_a_doubt():
    panorama = stitcher.stitch([np.hstack([shot(0)[0], shot(1)[1]])])
    assert "usual angles were assumed" in panorama.alignment.doubts[0]


def test_a_stereo_frame_and_a_wide_photo_are_no_spheres():
    for frame in (np.hstack([shot()[0]] * 2), ring((720, 405), 118, "equidistant", np.inf, [0])[0][0]):
        with pytest.raises(stitcher.StitchError, match="is the only photo"):
            stitcher.stitch([frame])


def test_two_round_photos_at_a_right_angle_are_no_rig():
    first, second = stitcher.stitch(ring((520, 520), 195, "equidistant", 255, (0, 90))[0]).alignment.cameras.values()
    assert abs(first.rotation[2] @ second.rotation[2]) < 0.02
