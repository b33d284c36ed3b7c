"""Masks, layers and point mapping. Needs no Hugin."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

import stitcher
from stitcher import StitchError
from stitcher.api.cache import ImageCache
from stitcher.geometry.box import Box
from stitcher.image.grid import filled, outlines
from stitcher.image.raster import Raster
from stitcher.io.layers import write_layers
from stitcher.runtime.workers import Workers
from tests import scenes
from tests.hugin import pto_tools as tools
from tests.io.photo_kinds import picture_of

STAMP = np.s_[250:340, 20:200]


def magenta(picture):
    red, green, blue = np.moveaxis(picture[..., :3].astype(int), -1, 0)
    return np.count_nonzero(np.minimum(red, blue) - green > 140)  # the world itself reaches 130


@pytest.fixture
def stamped(tmp_path):
    """Photos that all bear one busy mark in one place, stored in different orientations."""
    mark = np.random.default_rng(0).integers(0, 2, (15, 30, 1)).repeat(6, 0).repeat(6, 1) * (255, 0, 255)
    for k, (yaw, orientation) in enumerate(zip(tools.YAWS, (1, 6, 3), strict=True)):
        pixels = scenes.photograph(scenes.sphere_world(), yaw).pixels
        pixels[STAMP] = mark
        tools.store(tmp_path / f"{k}.png", pixels, orientation)
    return tmp_path


@pytest.mark.parametrize("form", ["grey", "alpha", "half size"])
def test_a_mask_keeps_its_region_out_of_matching_and_of_the_picture(stamped, form):
    keep = np.full((360, 480), 255, np.uint8)
    keep[STAMP] = 0
    forms = {"grey": keep, "alpha": np.dstack([keep * 0] * 3 + [keep]), "half size": keep[::2, ::2]}
    Image.fromarray(forms[form]).save(mask := stamped / "mask.png")
    panorama = stitcher.stitch([stamped], mask=mask, crop=False)
    assert (len(panorama.photos), panorama.left_out) == (3, [])
    assert magenta(panorama.to_array()) == 0
    for link in panorama.alignment.links:
        x, y = np.vstack([link.matches.in_a, link.matches.in_b, link.points.in_a, link.points.in_b]).astype(int).T
        assert keep[y, x].all()
    x, y = panorama.panorama_from_photo([(110, 295)], 1)[0].astype(int)
    assert panorama.to_array(alpha=True)[y, x, 3] == 255  # the neighbour fills in
    with pytest.raises(StitchError, match="never overwritten"):
        panorama.save(mask, force=True)
    panorama.save_project(project := stamped / "ours.pto")
    assert magenta(stitcher.stitch([project]).to_array()) == 0
    assert magenta(stitcher.stitch([project], max_megapixels=0.02).to_array()) == 0


def test_a_mask_applies_with_a_template(stamped):
    rig = tools.project(stamped, ["y-30", "y0 w360 h480 r90", "y30 r180"])
    assert magenta(stitcher.stitch([stamped], template=rig).to_array()) > 1000
    keep = np.full((360, 480), 255, np.uint8)
    keep[STAMP] = 0
    Image.fromarray(keep).save(mask := stamped / "mask.png")
    assert magenta(stitcher.stitch([stamped], template=rig, mask=mask).to_array()) == 0


@pytest.mark.parametrize(("size", "level", "cause"), [((480, 360), 0, "hides everything"), ((360, 480), 255, "shape")])
def test_a_useless_mask_is_refused(stamped, size, level, cause):
    Image.new("L", size, level).save(mask := stamped / "mask.png")
    with pytest.raises(StitchError, match=f"mask.png .*{cause}"):
        stitcher.stitch([stamped], mask=mask)


def test_a_photo_is_not_taken_for_the_mask(stamped):
    with pytest.raises(StitchError, match=r"0\.png is one of the photos"):
        stitcher.stitch([stamped], mask=stamped / "0.png")


def test_a_soft_jpeg_among_the_photos_is_taken_for_the_mask(stamped):
    keep = np.full((360, 480), 255, np.uint8)
    keep[STAMP] = 0
    Image.fromarray(cv2.GaussianBlur(keep, None, 8)).save(mask := stamped / "mask.jpg")
    assert len(stitcher.stitch([stamped], mask=mask).photos) == 3


def test_any_region_survives_as_polygons():
    rng = np.random.default_rng(0)
    for _ in range(30):
        region = cv2.GaussianBlur(rng.normal(size=(60, 80)), None, rng.uniform(2, 6)) > rng.uniform(-0.05, 0.05)
        back = filled(outlines(region), 80, 60)
        assert (back >= region).all()
        assert (back <= cv2.dilate(region.view(np.uint8), np.ones((3, 3), np.uint8))).all()


def test_layers_hold_whole_photos_in_their_places(tmp_path):
    panorama = stitcher.stitch([tools.row(tmp_path)])
    picture, paths = panorama.to_array(alpha=True), panorama.save_layers(tmp_path / "layers")
    layers = [tools.placed(path, 800, 280) for path in paths]
    assert [np.count_nonzero(layer[140, :, 3]) for layer in layers] == [400, 428, 400]  # 56°, 60° and 56°
    assert max(tools.difference(layer, picture) for layer in layers) < 1
    assert max(Image.open(path).width for path in paths) < 440


def test_layers_take_strips_of_any_height(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (300, 40, 3), np.uint8)
    box = Box(0, 0, 40, 300)
    [path] = write_layers(tmp_path, [(0, box, picture_of(pixels, rows=50))], box, Workers())
    assert np.array_equal(tifffile.imread(path)[..., :3], pixels)


def test_layers_keep_16_bits_of_grey(tmp_path):
    photos = [np.full((360, 480), 40_001, np.uint16) for _ in range(2)]
    panorama = stitcher.stitch(photos, template=tools.project(tmp_path, ["y0", "y30"]))
    assert tifffile.imread(panorama.save_layers(tmp_path / "layers")[0])[140, 200].tolist() == [40_001, 65_535]


def test_layers_replace_only_earlier_layers(tmp_path):
    folder = tmp_path / "layers"
    stitcher.stitch([tools.row(tmp_path)]).save_layers(folder)
    (folder / "notes.txt").write_text("mine")
    two = stitcher.stitch([tools.project(tmp_path, ["y-30", "y0"])])
    two.save_layers(folder)
    assert sorted(path.name for path in folder.iterdir()) == ["layer0000.tif", "layer0001.tif", "notes.txt"]
    Image.new("L", (1, 1)).save(folder / "layer0001.tif")
    with pytest.raises(StitchError, match=r"layer0001.tif exists, and stitch did not write it"):
        two.save_layers(folder)
    unread = replace(two, cache=ImageCache(two.photos))
    (tmp_path / "1.jpg").write_bytes(b"damaged")
    with pytest.raises(StitchError, match=r"1.jpg cannot be read"):
        unread.save_layers(tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_points_map_as_the_truth_has_it(tmp_path):
    panorama, view = stitcher.stitch([tools.row(tmp_path)]), scenes.photograph(scenes.sphere_world(), 30)
    points = np.random.default_rng(0).uniform(0, 360, (5, 4, 2))
    x, y, z = np.moveaxis(view.to_world(points), -1, 0)
    true = np.degrees(np.stack([np.arctan2(x, z), np.arcsin(y)], -1)) * 800 / 112 + (399.5, 139.5)
    assert np.allclose(panorama.panorama_from_photo(points, tmp_path / "2.jpg"), true, atol=1e-6)
    assert np.allclose(panorama.photo_from_panorama(true, 2), points, atol=1e-6)
    assert np.isnan(panorama.photo_from_panorama((-500, 140), 2)).all()  # behind the camera
    with pytest.raises(StitchError, match="not in the panorama"):
        panorama.panorama_from_photo(points, 3)


def test_points_follow_the_local_warp(tmp_path):
    spot = np.full((360, 480), 50, np.uint8)
    spot[198:203, 298:303] = 200
    plain = stitcher.stitch([spot], template=tools.project(tmp_path, ["y0"]))
    field = np.float32(np.indices((10, 13))[::-1].transpose(1, 2, 0) * (0.8, -0.6)).copy()
    layer = replace(plain.plan.layers[0], displacement=Raster(field, 40))
    warped = replace(plain, plan=replace(plain.plan, layers=[layer]))
    seen = np.argwhere(warped.to_array() > 125).mean(0)[::-1]
    assert np.abs(warped.panorama_from_photo((300, 200), 0) - seen).max() < 0.5
    assert np.abs(plain.panorama_from_photo((300, 200), 0) - seen).max() > 3
    many = np.random.default_rng(0).uniform(0, 360, (40_000, 2))
    assert np.abs(warped.photo_from_panorama(warped.panorama_from_photo(many, 0), 0) - many).max() < 0.001
