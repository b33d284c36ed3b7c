"""Whole jobs, through the Python API and the command."""

import json
import resource
import shutil
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import pyvips

import stitcher
from tests.io.photo_kinds import (
    KINDS,
    contents,
    deep,
    difference,
    exiftool,
    image,
    jpeg,
    pixels_of,
    scene,
    with_alpha,
)

SAMPLES = Path(__file__).parents[2] / "sample_images"
PAIR = ["img1.jpg", "img2.jpg"]
COMMAND = [sys.executable, "-c", "from stitcher.cli import run; run()"]


@pytest.fixture(scope="module")
def pair():
    return [image(pixels_of(SAMPLES / name)).shrink(2, 2).numpy() for name in PAIR]


@pytest.fixture(scope="module")
def clean(pair):
    return stitcher.stitch(pair).to_array()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in PAIR:
        shutil.copy(SAMPLES / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, **options)


def assert_refused(result, *words):
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert all(word in result.stderr for word in words)


def mismatch(panorama, clean):
    """The mean difference in levels, where the middle of the clean panorama fits best."""
    assert panorama.shape == pytest.approx(clean.shape, rel=0.03)
    if panorama.dtype == np.uint16:
        panorama = (panorama / 257).round().astype(np.uint8)
    panorama, middle = (cv2.GaussianBlur(each, None, 1.5) for each in (panorama, clean[20:-20, 20:-20]))
    x, y = cv2.minMaxLoc(cv2.matchTemplate(panorama, middle, cv2.TM_SQDIFF))[2]
    return difference(panorama[y : y + middle.shape[0], x : x + middle.shape[1]], middle)


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_file_gives_the_clean_panorama(tmp_path, pair, clean, name):
    """The other photo stays as it was, so each job is a mix too."""
    (tmp_path / name).write_bytes(KINDS[name](pair[1]))
    tolerance = 6 if name == "cmyk.jpg" else 3  # levels; ink has a smaller gamut
    assert mismatch(stitcher.stitch([pair[0], tmp_path / name]).to_array(), clean) < tolerance


def test_grey_stays_grey(tmp_path, pair):
    """With no fill, since sky is found by its colour."""
    stitcher.stitch([cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in pair], fill=False).save(tmp_path / "a.jpg")
    in_colour = stitcher.stitch(pair, fill=False).to_array()
    assert mismatch(pixels_of(tmp_path / "a.jpg"), cv2.cvtColor(in_colour, cv2.COLOR_RGB2GRAY)) < 3


@pytest.mark.parametrize("spare_bits", [0, 4])
def test_deep_photos_give_a_deep_panorama(tmp_path, pair, clean, spare_bits):
    panorama = stitcher.stitch([deep(each) >> spare_bits for each in pair])
    for name in ("a.tif", "a.jpg"):
        panorama.save(tmp_path / name)
    saved = pyvips.Image.new_from_file(tmp_path / "a.tif").numpy()
    assert saved.dtype == np.uint16 and len(np.unique(saved)) > 2000
    assert mismatch(saved << spare_bits, clean) < 3
    assert np.array_equal(panorama.to_array(), saved)
    layer = pyvips.Image.new_from_file(panorama.save_layers(tmp_path / "layers")[0]).numpy()
    assert layer[..., :3].max() == pytest.approx(saved.max(), rel=0.1) and layer[..., 3].max() == 65_535
    assert mismatch(pixels_of(tmp_path / "a.jpg"), clean) < 3


def test_transparent_pixels_are_not_stitched(pair):
    holed = with_alpha(pair[1])
    holed[100:160, 20:-20] = (255, 0, 255, 0)
    panorama = stitcher.stitch([pair[0], holed], crop=False).to_array().astype(int)
    assert (np.minimum(panorama[..., 0], panorama[..., 2]) - panorama[..., 1]).max() < 60


def test_a_photo_given_twice_counts_once(pair, clean):
    assert np.array_equal(stitcher.stitch([*pair, pair[0]]).to_array(), clean)


def test_a_copy_of_a_photo_is_placed_on_it(pair, clean):
    panorama = stitcher.stitch([*pair, pair[0].copy()])
    assert not panorama.left_out
    assert panorama.to_array().shape == pytest.approx(clean.shape, rel=0.03)


@pytest.mark.parametrize("options", [[], ["--max-megapixels", "0.2"]])
def test_a_spherical_panorama_says_where_it_lies(folder, options):
    assert run(*PAIR, "--projection", "spherical", *options).returncode == 0
    (tags,) = json.loads(exiftool("-j", "-n", "panorama.jpg"))
    assert tags["FullPanoWidthPixels"] == pytest.approx(2 * tags["FullPanoHeightPixels"], abs=1)
    for side, start in (("Width", "Left"), ("Height", "Top")):
        assert tags[f"CroppedAreaImage{side}Pixels"] == tags[f"Image{side}"]
        assert 0 <= tags[f"CroppedArea{start}Pixels"] <= tags[f"FullPano{side}Pixels"] - tags[f"Image{side}"]


def test_a_glob_can_be_run_twice(folder):
    assert run(*PAIR, "-o", "pano.jpg").returncode == 0
    first = contents(folder)
    assert run(*PAIR, "pano.jpg", "-o", "pano.jpg").returncode == 0
    assert contents(folder) == first


def test_only_force_overwrites_and_never_an_input(folder):
    Path("img0.jpg").write_bytes(jpeg(scene()))
    before = contents(folder)
    assert_refused(run("-o", "img0.jpg", *PAIR), "img0.jpg", "--force")
    assert_refused(run("-o", "img1.jpg", *PAIR, "--force"), "img1.jpg")
    assert contents(folder) == before
    assert run("-o", "img0.jpg", *PAIR, "--force").returncode == 0
    assert pixels_of("img0.jpg").shape != scene().shape


def test_a_truncated_photo_fails_the_job(folder):
    Path("img2.jpg").write_bytes(Path("img2.jpg").read_bytes()[:-5000])
    before = contents(folder)
    assert_refused(run(*PAIR), "img2.jpg")
    assert contents(folder) == before


def test_a_full_disk_leaves_the_old_file(folder):
    Path("pano.jpg").write_text("old")
    before = contents(folder)
    result = run(
        *PAIR, "-o", "pano.jpg", "--force", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
    )
    assert_refused(result, "pano.jpg")
    assert contents(folder) == before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_a_huge_header_is_refused_under_a_memory_cap(folder):
    size, claimed = struct.pack(">HH", 160, 240), struct.pack(">HH", 65000, 65000)
    Path("huge.jpg").write_bytes(jpeg(scene(), interlace=True).replace(size, claimed, 1))
    result = run("img1.jpg", "huge.jpg", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)))
    assert_refused(result, "huge.jpg", "limit")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_old_file(folder, number):
    Path("pano.avif").write_text("old")
    before = contents(folder)
    command = [*COMMAND, *PAIR, "-o", "pano.avif", "--force"]  # the slowest encoder gives the signal time to land
    # A suite that runs in the background would hand down an ignored SIGINT.
    heed = lambda: signal.signal(number, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        while process.poll() is None and not any(folder.glob(".stitch-*")):
            time.sleep(0.002)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode in (1, -number, 128 + number)
    assert contents(folder) == before
