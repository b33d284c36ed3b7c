import json
import os
import re
import resource
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import pyvips
from PIL import Image

from stitcher.io import encoders, tiff
from stitcher.io.atomic import replacing
from stitcher.io.header import open_photo
from stitcher.io.signature import is_ours
from stitcher.io.write import check_output, check_size, write_picture
from stitcher.model.view import Sphere
from stitcher.runtime.errors import StitchError
from stitcher.runtime.workers import Workers
from tests.io.photo_kinds import (
    contents,
    deep,
    difference,
    exiftool,
    image,
    jpeg,
    opened,
    picture_of,
    pixels_of,
    scene,
    turned,
)

SINGLE_FILES = ["jpg", "png", "tif", "webp", "avif"]
FORMATS = [*SINGLE_FILES, "dzi"]
P3 = bytes(pyvips.Image.profile_load("p3"))


def write(path, picture, photos=(), strip_metadata=False):
    write_picture(path, picture, photos, quality=92, strip_metadata=strip_metadata)
    return path


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_lossless_formats_keep_every_bit(tmp_path, suffix):
    rng = np.random.default_rng(0)
    for height, width in [(1, 1), (16, 7), (17, 300), (301, 33), (3, 70_000)]:
        for channels, dtype in [(1, np.uint8), (3, np.uint8), (1, np.uint16), (3, np.uint16)]:
            pixels = rng.integers(0, np.iinfo(dtype).max, (height, width, channels), dtype, endpoint=True)
            path = write(tmp_path / f"a.{suffix}", picture_of(pixels, rows=int(rng.integers(1, 99))))
            assert np.array_equal(pyvips.Image.new_from_file(path).numpy().reshape(pixels.shape), pixels)


@pytest.mark.parametrize("suffix", SINGLE_FILES)
@pytest.mark.parametrize("pixels", [deep(scene()), scene()[..., 0]], ids=["deep", "grey"])
def test_depth_grey_and_gaps(tmp_path, suffix, pixels):
    saved = pyvips.Image.new_from_file(write(tmp_path / f"a.{suffix}", picture_of(pixels, has_gaps=True))).numpy()
    saved, pixels = (np.atleast_3d(each) * (255 / np.iinfo(each.dtype).max) for each in (saved, pixels))
    if suffix != "jpg":
        assert saved[:, :8, -1].max() < 5 and saved[:, 12:, -1].min() > 250
        saved = saved[..., :-1]
    assert suffix in ("webp", "avif") or saved.shape == pixels.shape
    assert np.abs(saved - pixels)[:, 12:].mean() < 1.5


def test_12_bit_data_keeps_its_values_in_16_bits_and_its_look_in_8(tmp_path):
    values = deep(scene()) >> 4
    picture, photos = picture_of(values << 4, spare_bits=4, has_gaps=True), [open_photo(0, values)]
    saved = pyvips.Image.new_from_file(write(tmp_path / "a.tif", picture, photos)).numpy()
    assert np.array_equal(saved[..., :3], values) and saved[0, -1, 3] == 65535
    assert difference(pixels_of(write(tmp_path / "a.jpg", picture, photos)), scene()) < 1.5


def test_tiff_is_tiled_and_big_when_it_must_be(tmp_path, monkeypatch):
    assert Image.open(write(tmp_path / "a.tif", picture_of(scene()))).tag_v2[322] == 256
    assert (tmp_path / "a.tif").read_bytes()[2] == 42
    monkeypatch.setattr(tiff, "CLASSIC_TIFF_BYTES", 1000)
    assert write(tmp_path / "a.tif", picture_of(scene())).read_bytes()[2] == 43
    assert is_ours(tmp_path / "a.tif")


def test_a_tiff_is_the_same_for_any_number_of_workers(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 65536, (600, 700, 3), np.uint16)
    picture, shared = picture_of(pixels, has_gaps=True), tmp_path / "shared.tif"
    write_picture(shared, picture, [], quality=92, strip_metadata=False, workers=Workers(5))
    assert shared.read_bytes() == write(tmp_path / "alone.tif", picture).read_bytes()
    assert np.array_equal(pyvips.Image.new_from_file(shared).numpy()[..., :3], pixels)


def test_deep_zoom_replaces_its_whole_pyramid(tmp_path):
    path = tmp_path / "my.view [1].dzi"
    write(path, picture_of(scene(1200, 300)))
    write(path, picture_of(scene(), profile=P3))
    assert {each.name for each in tmp_path.iterdir()} == {path.name, "my.view [1]_files"}
    assert 'Width="240"' in path.read_text()
    assert {level.name for level in (tmp_path / "my.view [1]_files").iterdir()} == set(map(str, range(9)))
    tile = Image.open(tmp_path / "my.view [1]_files/8/0_0.jpeg")
    assert difference(np.array(tile), scene()) < 1.5 and tile.info["icc_profile"] == P3


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    path = tmp_path_factory.mktemp("tagged") / "a.jpg"
    path.write_bytes(turned(scene(), 6))
    path.with_name("thumbnail.jpg").write_bytes(jpeg(scene(16, 16)))
    tags = CARRIED | {"GPSLatitude": 33.5, "GPSLatitudeRef": "S", "GPSLongitudeRef": "E"}
    tags |= {"SerialNumber": "SECRET", "LensSerialNumber": "SECRET", "UserComment": "SECRET"}
    thumbnail = f"-ThumbnailImage<={path.with_name('thumbnail.jpg')}"
    exiftool("-n", *(f"-EXIF:{name}={value}" for name, value in tags.items()), thumbnail, path)
    return open_photo(0, str(path))


CARRIED = {
    "Make": "Maker",
    "Model": "Model (II)",
    "Artist": "Zoë <b> & 写真",
    "Copyright": "Copyright (c) 2020 (some) rights",
    "DateTimeOriginal": "2020:05:06 07:08:09",
    "FNumber": 2.8,
    "ISO": 200,
    "GPSLatitude": -33.5,
    "GPSLongitude": 151.25,
}


@pytest.mark.parametrize("suffix", SINGLE_FILES)
def test_metadata_is_carried_over_or_stripped(tmp_path, tagged, suffix):
    wide = image(scene()).icc_transform("p3", input_profile="srgb").numpy()
    picture = picture_of(wide, profile=P3, sphere=Sphere(1000, 500, 380, 170))
    kept = write(tmp_path / f"kept.{suffix}", picture, [tagged])
    stripped = write(tmp_path / f"stripped.{suffix}", picture, [tagged], strip_metadata=True)
    tags, bare = json.loads(exiftool("-j", "-n", kept, stripped))
    names = {"Artist": "Creator"} | ({"Copyright": "Rights"} if suffix == "tif" else {})  # XMP's
    assert {name: tags.get(names.get(name, name)) for name in CARRIED} == CARRIED
    assert tags.get("Orientation", 1) == 1 and tags.get("ExifImageWidth", 240) == 240
    assert "ThumbnailImage" not in tags and b"SECRET" not in kept.read_bytes()
    assert tags.get("Warning", "[minor]").startswith("[minor]")  # libvips starts a WebP's EXIF as it does a JPEG's
    assert open_photo(0, str(kept)).profile == P3
    assert not {*CARRIED, *names.values(), "ProfileDescription"} & set(bare)
    assert difference(pixels_of(stripped), scene()) < 1.6
    for found in (tags, bare):
        assert (found["ProjectionType"], found["UsePanoramaViewer"]) == ("equirectangular", True)
        sizes = [f"FullPano{side}" for side in ("Width", "Height")]
        sizes += [f"CroppedArea{part}" for part in ("Left", "Top", "ImageWidth", "ImageHeight")]
        assert [found[f"{name}Pixels"] for name in sizes] == [1000, 500, 380, 170, 240, 160]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_scan_keeps_its_size_on_paper(tmp_path, suffix):
    scan = opened(tmp_path / "scan.tif", image(scene()).tiffsave_buffer(xres=600 / 25.4, yres=600 / 25.4))
    path = write(tmp_path / f"a.{suffix}", picture_of(scene(), scale=0.5), [scan])
    assert Image.open(path).info["dpi"] == pytest.approx((300, 300), abs=0.1)


@pytest.mark.parametrize("suffix", FORMATS)
def test_the_same_pixels_give_the_same_bytes_and_are_known_as_ours(tmp_path, suffix):
    path = write(tmp_path / f"a.{suffix}", picture_of(scene(), rows=7), strip_metadata=True)
    before = contents(tmp_path)
    check_output(path, [], force=False)
    write(path, picture_of(scene(), rows=256), strip_metadata=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("failure", [StitchError("a.jpg is damaged."), KeyboardInterrupt()], ids=["error", "ctrl-c"])
def test_a_failed_render_leaves_the_old_file(tmp_path, suffix, failure):
    def strips(alpha):
        yield from [scene()] * 3
        raise failure

    path = write(tmp_path / f"a.{suffix}", picture_of(scene()))
    before = contents(tmp_path)
    with pytest.raises(type(failure)) as caught:
        write(path, replace(picture_of(scene()), height=1600, strips=strips))
    assert caught.value is failure and contents(tmp_path) == before
    for thread in threading.enumerate():
        if thread.name == "encoder":
            thread.join(5)
            assert not thread.is_alive()


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_full_disk_leaves_the_old_file(tmp_path, suffix):
    picture = picture_of(np.random.default_rng(0).integers(0, 256, (300, 100, 3), np.uint8))
    path = write(tmp_path / f"a.{suffix}", picture)
    before = contents(tmp_path)
    largest = max(len(content or b"") for content in before.values())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (0, largest // 2, largest - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(StitchError, match=rf"a\.{suffix} could not be written"):
                write(path, picture)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert contents(tmp_path) == before


def test_the_longest_name_can_be_written(tmp_path):
    assert is_ours(write(tmp_path / f"{'a' * 251}.jpg", picture_of(scene())))


def test_replacing_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real.txt", tmp_path / "link.txt"
    real.touch(0o600)
    link.symlink_to(real)
    with replacing(link) as draft:
        draft.write_text("new")
    assert link.is_symlink() and real.read_text() == "new" and real.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("was_there", [False, True])
@pytest.mark.parametrize(("name", "theirs"), [("a.jpg", "a.jpg"), ("a.dzi", "a.dzi"), ("a.dzi", "a_files/x.txt")])
def test_a_file_that_arrives_during_the_render_is_kept(tmp_path, name, theirs, was_there):
    def strips(alpha):
        (tmp_path / theirs).parent.mkdir(exist_ok=True)
        (tmp_path / theirs).write_text("theirs")
        yield scene()

    if was_there:
        write(tmp_path / name, picture_of(scene()))
    with pytest.raises(StitchError, match=f"{name} was written by something else"):
        write(tmp_path / name, replace(picture_of(scene()), strips=strips))
    assert (tmp_path / theirs).read_text() == "theirs" and not list(tmp_path.glob(".*"))


def test_a_file_system_with_no_links_and_no_locks_takes_a_file(tmp_path, monkeypatch):
    def unsupported(*arguments, **keywords):
        raise OSError(95, "Operation not supported")

    monkeypatch.setattr(os, "link", unsupported)
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", unsupported)
    assert [write(tmp_path / "a.jpg", picture_of(scene()))] == list(tmp_path.iterdir())


def test_the_drafts_of_a_killed_run_are_removed_and_those_of_a_live_one_are_not(tmp_path):
    script = """if True:
        import pathlib, sys, stitcher.io.atomic
        with stitcher.io.atomic.replacing(pathlib.Path(sys.argv[1])) as draft:
            print(draft.write_text("half"), flush=True)
            input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "other.txt"], **pipes) as other:
        other.stdout.readline()
        path = write(tmp_path / "a.jpg", picture_of(scene()))
        assert len(list(tmp_path.rglob("other.txt"))) == 1
        other.kill()
    (tmp_path / ".stitch-0123456789ab").mkdir()  # killed before it took its lock
    assert [write(path, picture_of(scene()))] == list(tmp_path.iterdir())


def test_writers_in_one_folder_do_not_disturb_each_other(tmp_path):
    def put(number):
        with replacing(tmp_path / str(number)) as draft:
            draft.write_text(str(number))

    Workers(8).map(put, range(400))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {str(k): str(k) for k in range(400)}


def test_tiles_are_put_back_if_their_file_cannot_follow(tmp_path, monkeypatch):
    def interrupted(*paths):
        raise KeyboardInterrupt

    path = write(tmp_path / "a.dzi", picture_of(scene()))
    before = contents(tmp_path)
    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(path, picture_of(scene(99, 99)))
    assert contents(tmp_path) == before


def test_what_may_be_overwritten(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiles_files").mkdir()
    Path("folder.jpg").mkdir()
    Path("empty.jpg").touch()
    for name in ("photo.jpg", "theirs.jpg", "tiles_files/tile.jpg"):
        Path(name).write_bytes(jpeg(scene()))
    Path("link.jpg").symlink_to("photo.jpg")
    for name, force in [("new.JPG", False), ("empty.jpg", False), ("theirs.jpg", True), ("tiles.dzi", True)]:
        check_output(Path(name), ["photo.jpg", scene()], force)
    for name, force, cause in [
        ("theirs.jpg", False, "--force"),
        ("tiles.dzi", False, "--force"),
        ("photo.jpg", True, "never overwritten"),
        ("link.jpg", True, "never overwritten"),
        ("folder.jpg", True, "is a folder"),
        ("absent/a.jpg", True, "does not exist"),
        ("a.bmp", True, "no format"),
        ("a" * 300 + ".jpg", True, "too long"),
    ]:
        with pytest.raises(StitchError, match=cause):
            check_output(Path(name), ["photo.jpg"], force)
    with pytest.raises(StitchError, match="holds photos"):
        check_output(Path("tiles.dzi"), ["tiles_files/tile.jpg"], force=True)


@pytest.mark.parametrize(
    ("name", "width", "height"),
    [("a.jpg", 65_501, 9000), ("a.webp", 20_000, 90), ("a.avif", 900, 16_385), ("a.tif", 10**6, 120_000)],
)
def test_a_canvas_too_large_is_refused_with_a_remedy_that_works(name, width, height):
    with pytest.raises(StitchError, match=name) as error:
        check_size(Path(name), width, height)
    scale = (float(re.search(r"--max-megapixels ([\d.]*\d)", str(error.value))[1]) * 1e6 / (width * height)) ** 0.5
    assert scale > 0.75
    check_size(Path(name), round(width * scale), round(height * scale))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif"])
def test_the_widest_picture_of_a_format_reads_back(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    pixels = np.full((2, encoders.encoder_for(path).max_side, 3), 99, np.uint8)
    assert difference(pixels_of(write(path, picture_of(pixels))), pixels) < 1.5
