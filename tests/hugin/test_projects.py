"""Projects and templates, against known truth. Needs no Hugin."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image

import stitcher
from stitcher import StitchError
from stitcher.hugin import conventions
from tests import scenes
from tests.hugin import pto_tools as tools

RING = "f2 w1200 h400 v360"
THREE = ["y-30", "y0", "y30"]


def truth(panorama, seed=0):
    x, y = np.meshgrid(np.arange(panorama.width), np.arange(panorama.height))
    colours = scenes.sphere_world(seed).colours(panorama.plan.canvas.world_from_canvas(x, y))
    return np.dstack([colours, np.full(x.shape, 255, np.uint8)])


def photos_in(folder):
    return sorted(folder.glob("*.jpg"))


def test_a_project_renders_the_true_picture(tmp_path):
    panorama = stitcher.stitch([tools.row(tmp_path)])
    picture = panorama.to_array(alpha=True)
    assert picture.shape == (280, 800, 4)
    assert picture[..., 3].all()
    assert tools.difference(picture, truth(panorama)) < 2
    assert panorama.notes == []


def test_the_result_of_a_project_has_its_true_homographies(tmp_path):
    tools.row(tmp_path)
    path = tools.project(tmp_path, THREE, more="c n1 N0 x100 y180 X330 Y180 t0")
    [pair] = stitcher.stitch([path]).describe()["pairs"]
    views = [scenes.photograph(scenes.sphere_world(), yaw) for yaw in tools.YAWS[:2]]
    assert np.allclose(pair["b_from_a"], scenes.b_from_a(*views))


def test_a_saved_project_gives_the_same_picture_wherever_its_folder_is_moved(tmp_path, monkeypatch):
    (folder := tmp_path / "old").mkdir()
    tools.row(folder)
    monkeypatch.chdir(folder)
    first = stitcher.stitch(["0.jpg", "1.jpg", "2.jpg"])
    monkeypatch.chdir(tmp_path)
    first.save_project("old/ours.pto")
    picture = first.to_array(alpha=True)
    folder.rename("new")
    second = stitcher.stitch(["new/ours.pto"])
    assert tools.difference(second.to_array(alpha=True), picture) < 0.3
    for link in second.alignment.links:  # the control points reach all over each overlap
        assert len(link.points) == 25
        assert np.ptp(link.points.in_a, axis=0) @ (1, 1) > 400


@pytest.mark.parametrize("kind", ["f3", "f2 S10,470,10,470"])
def test_fisheye_photos_close_a_ring(tmp_path, kind):
    x, y = np.meshgrid(*[(np.arange(480) - 239.5) * np.radians(170) / 480] * 2)
    angle = np.hypot(x, y)
    rays = np.dstack([x * np.sinc(angle / np.pi), y * np.sinc(angle / np.pi), np.cos(angle)])
    for k in range(4):
        pixels = scenes.sphere_world().colours(rays @ scenes.rotation(90 * k))
        tools.store(tmp_path / f"{k}.jpg", pixels * (kind == "f3" or angle[..., None] < np.radians(170) * 230 / 480))
    panorama = stitcher.stitch([tools.project(tmp_path, [f"{kind} h480 v170 y{90 * k}" for k in range(4)], RING)])
    picture = panorama.to_array(alpha=True)
    assert picture[..., 3].all()
    assert tools.difference(picture, truth(panorama)) < 4


@pytest.mark.parametrize("yaw", [130, 160, 180, -150])
def test_photos_may_cross_the_edge_of_a_full_circle(tmp_path, yaw):
    for k in range(2):
        tools.store(tmp_path / f"{k}.jpg", scenes.photograph(scenes.sphere_world(), yaw + 30 * k).pixels)
    panorama = stitcher.stitch([tools.project(tmp_path, [f"y{yaw}", f"y{yaw + 30}"], RING)])
    layers = [tools.placed(layer, 1200, 400) for layer in panorama.save_layers(tmp_path / "layers")]
    assert [np.count_nonzero(each[200, :, 3]) for each in (*layers, panorama.to_array(alpha=True))] == [200, 200, 300]


def test_one_file_serves_both_lenses_of_a_dual_fisheye(tmp_path):
    x, y = np.meshgrid(*[(np.arange(400) - 199.5) * np.radians(200) / 400] * 2)
    angle = np.hypot(x, y)
    rays = np.dstack([x * np.sinc(angle / np.pi), y * np.sinc(angle / np.pi), np.cos(angle)])
    for seed in (0, 1):
        halves = [scenes.sphere_world(seed).colours(rays @ scenes.rotation(yaw)) for yaw in (0, 180)]
        tools.store(tmp_path / f"{seed}.jpg", np.hstack(halves))
    lenses = [f"f2 w800 h400 v400 y{180 * k} d{400 * k - 200} S{400 * k},{400 * k + 400},0,400" for k in (0, 1)]
    path = tools.project(tmp_path, lenses, "f2 w720 h360 v360")
    path.write_text(path.read_text().replace("1.jpg", "0.jpg"))
    for seed, panorama in enumerate([stitcher.stitch([path]), stitcher.stitch([tmp_path / "1.jpg"], template=path)]):
        picture = panorama.to_array(alpha=True)
        assert picture[..., 3].all() and tools.difference(picture, truth(panorama, seed)) < 6
        front = tools.placed(panorama.save_layers(tmp_path / "layers")[0], 720, 360)
        assert not front[120:240, :100, 3].any() and not front[120:240, -100:, 3].any()  # what is behind it
        panorama.save_project(again := tmp_path / "again.pto")
        assert tools.difference(stitcher.stitch([again]).to_array(alpha=True), picture) < 1


@pytest.mark.parametrize(
    ("written", "stored"),
    [(r"C:\Users\me\{}.jpg", "{}.jpg"), ("D:/a/{}.jpg", "{}.jpg"), (r"\\nas\share\{}\a.jpg", "{}/a.jpg")],
)
def test_windows_paths_lead_to_the_photos_beside_the_project(tmp_path, written, stored):
    path = tools.row(tmp_path)
    for k in range(3):
        (tmp_path / str(k)).mkdir()
        (tmp_path / f"{k}.jpg").rename(tmp_path / stored.format(k))
        path.write_text(path.read_text().replace(f"{k}.jpg", written.format(k)))
    panorama = stitcher.stitch([path])
    assert tools.difference(panorama.to_array(alpha=True), truth(panorama)) < 2


def test_a_project_and_its_layers_keep_the_order_as_given(tmp_path):
    tools.row(tmp_path)
    photos = [tmp_path / f"{k}.jpg" for k in (2, 0, 1)]
    first = stitcher.stitch(photos)
    first.save_project(rig := tmp_path / "rig.pto")
    assert re.findall(r'n"(\d)', rig.read_text()) == ["2", "0", "1"]
    for panorama in (first, stitcher.stitch([rig]), stitcher.stitch(photos, template=rig)):
        lefts = [Image.open(layer).tag_v2[286] for layer in panorama.save_layers(tmp_path / "layers")]
        assert lefts[1] < lefts[2] < lefts[0]
        assert tools.difference(panorama.to_array(alpha=True), first.to_array(alpha=True)) < 1


def test_a_canvas_that_shows_no_photo_is_refused(tmp_path):
    tools.row(tmp_path)
    with pytest.raises(StitchError, match=r"No photo of .*given\.pto lies within"):
        stitcher.stitch([tools.project(tmp_path, ["y120", "y150"])])


def test_options_reframe_a_project(tmp_path):
    tools.row(tmp_path)
    path = tools.project(tmp_path, THREE, "f2 w800 h280 v112 S100,700,40,240")
    whole, cropped = (stitcher.stitch([path], crop=crop).to_array() for crop in (False, None))
    assert np.abs(whole[40:240, 100:700].astype(int) - cropped).mean() < 0.5
    assert stitcher.stitch([path], max_megapixels=0.03).to_array().shape == (100, 300, 3)
    assert "mode, fov" in stitcher.stitch([path], mode="flat", fov=50).notes[0]


def test_a_template_keeps_its_canvas_for_new_and_for_blank_photos(tmp_path):
    tools.row(tmp_path)
    solved = stitcher.stitch(photos_in(tmp_path))
    solved.save_project(rig := tmp_path / "rig.pto")
    for photo in photos_in(tmp_path):
        photo.unlink()
    new = [scenes.photograph(scenes.sphere_world(1), yaw).pixels for yaw in tools.YAWS]
    blank = [np.full((360, 480, 3), level, np.uint8) for level in (0, 128, 255)]
    for photos in (new, blank):
        panorama = stitcher.stitch(photos, template=rig)
        assert panorama.to_array().shape == (solved.height, solved.width, 3)
        for k in range(3):
            assert np.allclose(
                panorama.panorama_from_photo((9, 9), k), solved.panorama_from_photo((9, 9), k), atol=1e-6
            )


def test_a_template_takes_the_photos_in_order(tmp_path):
    new = [scenes.photograph(scenes.sphere_world(1), yaw).pixels for yaw in tools.YAWS[::-1]]
    panorama = stitcher.stitch(new, template=tools.project(tmp_path, THREE[::-1]))
    assert tools.difference(panorama.to_array(alpha=True), truth(panorama, 1)) < 2


def test_a_template_refuses_the_wrong_photos(tmp_path):
    rig, photos = tools.row(tmp_path), photos_in(tmp_path)
    with pytest.raises(StitchError, match=r"given.pto is for 3 photos, not 2"):
        stitcher.stitch(photos[:2], template=rig)
    with pytest.raises(StitchError, match=r"line 4: .* 480 × 360 pixels, but array 2 stores 360 × 480"):
        stitcher.stitch([*photos[:2], np.zeros((480, 360), np.uint8)], template=rig)
    with pytest.raises(StitchError, match="names its own photos"):
        stitcher.stitch([rig, *photos])


def test_a_project_replaces_only_an_unedited_project_of_ours(tmp_path):
    given = tools.row(tmp_path)
    panorama, path = stitcher.stitch([given]), tmp_path / "ours.pto"
    panorama.save_project(path)
    panorama.save_project(path)
    path.write_text(edited := path.read_text().replace("y30", "y31"))
    with pytest.raises(StitchError, match="did not write it"):
        panorama.save_project(path)
    with pytest.raises(StitchError, match="never overwritten"):
        panorama.save_project(given, force=True)
    with pytest.raises(StitchError, match=r"End it in \.pto"):
        panorama.save_project(tmp_path / "0.jpg", force=True)
    assert path.read_text() == edited
    panorama.save_project(path, force=True)
    assert path.read_text() != edited


def test_a_photo_is_not_overwritten_after_a_change_of_directory(tmp_path, monkeypatch):
    tools.row(tmp_path)
    monkeypatch.chdir(tmp_path)
    panorama = stitcher.stitch(["given.pto"])
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(StitchError, match="never overwritten"):
        panorama.save(tmp_path / "0.jpg", force=True)


def test_what_a_project_cannot_hold_is_refused(tmp_path):
    rig, photos = tools.row(tmp_path), photos_in(tmp_path)
    exif = Image.Exif()
    exif[0x0112] = 2
    Image.open(photos[0]).save(mirrored := tmp_path / "mirrored.jpg", exif=exif)
    odd = [shutil.copy(photos[0], tmp_path / name) for name in ('a" y9 n"b.jpg', "a\ni w1.jpg")]
    for photo, cause in ((np.zeros((360, 480), np.uint8), "no file"), (odd[0], "quotation"), (odd[1], "line break")):
        with pytest.raises(StitchError, match=cause):
            stitcher.stitch([photo, *photos[1:]], template=rig).save_project(tmp_path / "ours.pto")
    assert not (tmp_path / "ours.pto").exists()
    panorama = stitcher.stitch([mirrored, *photos[1:]], template=rig)
    assert "mirroring" in panorama.notes[0]
    assert tools.difference(panorama.to_array(alpha=True), truth(panorama)) < 3


def test_angles_survive_the_round_trip_even_at_the_poles():
    rng = np.random.default_rng(0)
    for pitch in (90, -90, *rng.uniform(-90, 90, 50)):
        rotation = scenes.rotation(rng.uniform(-180, 180), pitch, rng.uniform(-180, 180))
        assert np.allclose(conventions.rotation_of(*conventions.angles_of(rotation)), rotation, atol=1e-12)
