"""Maps from generated surveys, whose every pixel has a known easting and northing."""

import json
import subprocess
from fractions import Fraction

import cv2
import numpy as np
import pytest
import tifffile
import utm
from PIL import Image

import stitcher
from stitcher.io import geotiff
from stitcher.model.view import Picture, PixelFormat
from stitcher.runtime.workers import Workers
from tests.cards import command, row, save_all
from tests.scenes import expose, flat_world, photograph, rotation, scan, sphere_world

GROUND = 0.1  # metres in a pixel of the world, which has north up
DULUTH = (576_600, 5_188_200, 15, True)  # of the world's first pixel: easting, northing, zone, and whether northern
HEIGHT, SIZE = 400, (400, 300)  # pixels
PLACES = [(400 + 190 * x + 60 * y, 400 + 70 * x + 190 * y) for y in range(2) for x in range(4)]


def save(path, pixels, point, site=DULUTH):
    exif = Image.Exif()
    if point is not None:
        east, north = site[0] + GROUND * point[0], site[1] - GROUND * point[1]
        angles = utm.to_latlon(east, north, site[2], northern=site[3], strict=False)
        for tag, angle, sides in zip((1, 3), angles, ("NS", "EW"), strict=True):
            minutes, seconds = divmod(round(abs(angle) * 3600e5), 60 * 10**5)
            value = (*divmod(minutes, 60), Fraction(seconds, 10**5))
            exif.get_ifd(0x8825).update({tag: sides[int(angle < 0)], tag + 1: value})
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path, quality=95, exif=exif)


def fly(folder, stated=PLACES, site=DULUTH):
    """Two strips, flown to and fro on a slant, by a camera that tilts and bobs."""
    rng, shots = np.random.default_rng(0), []
    for k, (x, y) in enumerate(PLACES):
        pose = rotation(*rng.normal(0, 2, 2), 20 + 180 * (k > 3) + rng.normal(0, 3))
        from_ground = pose @ [[1, 0, -x], [0, 1, -y], [0, 0, HEIGHT + rng.normal(0, 8)]]
        shots.append(expose(flat_world(), from_ground, HEIGHT, SIZE, noise=1, seed=k))
        save(folder / f"{k}.jpg", shots[-1].pixels, stated[k], site)
    return shots


def ground_errors(panorama, shots, site=DULUTH):
    """In pixels of the world, at the corners of each photo."""
    geo, errors = panorama.describe()["geo"], []
    for k, shot in enumerate(shots):
        found = geo["top_left_m"] + (panorama.panorama_from_photo(shot.corners, k) + 0.5) * geo["pixel_m"] * (1, -1)
        truth = shot.to_world(shot.corners)
        errors.append(np.linalg.norm((found - site[:2]) / (GROUND, -GROUND) - truth[:, :2] / truth[:, 2:], axis=1))
    return np.array(errors)


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    fly(folder := tmp_path_factory.mktemp("maps") / "survey")
    return folder


@pytest.fixture(scope="module")
def written(survey):
    status, result, messages = command(survey, "--geo", "-o", path := survey.parent / "map.tif")
    assert status == 0
    return path, result["panoramas"][0], messages


@pytest.mark.parametrize(
    ("site", "epsg"),
    [
        (DULUTH, 32615),
        ((334_000, 6_252_000, 56, False), 32756),
        ((500_000, 70, 31, True), 32631),  # across the equator
        ((819_370, 8_118_000, 60, False), 32760),  # across the date line, and so into another zone
    ],
)
def test_exact_gps_gives_a_map_within_one_ground_pixel(tmp_path, site, epsg):
    shots = fly(tmp_path, site=site)
    panorama = stitcher.stitch(tmp_path, geo=True)
    entry = panorama.describe()
    assert entry["geo"]["epsg"] == epsg and not entry["doubts"]
    assert ground_errors(panorama, shots, site).max() < 1 and entry["geo"]["residual_m"] < GROUND


def test_a_wild_fix_and_a_missing_one_do_no_harm(tmp_path):
    shots = fly(tmp_path, [(90_000, -40_000), None, *PLACES[2:]])
    panorama = stitcher.stitch(tmp_path, geo=True)
    wild, missing, *_ = (camera["gps_residual_m"] for camera in panorama.describe()["cameras"])
    assert ground_errors(panorama, shots).max() < 1 and wild > 9000 and missing is None


def test_noisy_gps_moves_the_map_but_does_not_tear_it(tmp_path):
    ways = 2.4 * np.arange(8)
    shots = fly(tmp_path, PLACES + np.column_stack([np.cos(ways), np.sin(ways)]) / GROUND)  # each is a metre off
    panorama = stitcher.stitch(tmp_path, geo=True)
    entry = panorama.describe()
    assert entry["error_px"] < 0.2 and 0.5 < entry["geo"]["residual_m"] < 2
    assert np.median(ground_errors(panorama, shots)) < 1 / GROUND


def test_gps_keeps_a_long_strip_from_drifting(tmp_path):
    """Each photo is warped a little in a way that no camera explains, so the matches alone bend the strip."""
    world, places = flat_world(3, (5200, 400)), np.array([(250 + 150 * k, 200) for k in range(32)], float)
    y, x = np.indices((240, 320), np.float32)
    warp = 1j * ((x - 159.5 + 1j * (y - 119.5)) / 160) ** 2
    for k, place in enumerate(places):
        pixels = scan(world, place, size=(320, 240)).pixels
        bent = cv2.remap(pixels, x + warp.real, y + warp.imag, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)
        save(tmp_path / f"{k}.jpg", bent, place)

    def drift(**options):
        entry = stitcher.stitch(tmp_path, mode="flat", **options).describe()
        terms = np.array([(complex(*camera["centre_px"]), 1) for camera in entry["cameras"]])
        return np.abs(terms @ np.linalg.lstsq(terms, places @ (1, 1j))[0] - places @ (1, 1j)).max()

    assert drift() > 100 and drift(geo=True) < 5  # the matches are wrong, and still have a say at the ends


def test_the_file_shows_the_ground_where_it_says(written):
    path, entry, messages = written
    with tifffile.TiffFile(path) as file:
        pixels, mask, tags = file.pages[0].asarray(), file.pages[1].asarray(), file.geotiff_metadata
    (size, _, _), (east, north) = tags["ModelPixelScale"], tags["ModelTiepoint"][3:5]
    y, x = (np.indices(mask.shape) + 0.5) * size
    truth = flat_world().colours(np.dstack([east + x - DULUTH[0], DULUTH[1] - north + y, 0 * x + GROUND]))
    assert np.abs(pixels.astype(int) - truth)[mask].mean() < 3  # a shift of one pixel gives over 4
    assert 0.4 < mask.mean() < 0.9 and not pixels[~mask].any()
    assert tags["ProjectedCSTypeGeoKey"] == 32615 and [east, north] == entry["geo"]["top_left_m"]
    assert "m from their GPS" in messages and "no terrain model" in messages


def test_gdal_takes_it_for_a_cloud_optimized_geotiff(written):
    python = ["/usr/bin/env", "-i", "/usr/bin/python3"]  # the system's, which has the distribution's GDAL
    try:
        subprocess.run([*python, "-c", "import osgeo_utils"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("GDAL is not installed")
    path, entry, _ = written
    validator = "osgeo_utils.samples.validate_cloud_optimized_geotiff"
    said = subprocess.check_output([*python, "-m", validator, "--full-check=yes", path], text=True)
    assert "is a valid cloud optimized GeoTIFF" in said and "warning" not in said
    script = "import sys; from osgeo import gdal; print(gdal.Info(sys.argv[1], options='-json', deserialize=False))"
    info = json.loads(subprocess.check_output([*python, "-c", script, path]))
    (east, north), size = entry["geo"]["top_left_m"], entry["geo"]["pixel_m"]
    assert info["geoTransform"] == pytest.approx([east, size, 0, north, 0, -size], abs=1e-6)
    assert "UTM zone 15N" in info["coordinateSystem"]["wkt"]
    assert all(band["overviews"] and band["mask"]["flags"] == ["PER_DATASET"] for band in info["bands"])


@pytest.mark.parametrize(("channels", "sample"), [(3, "uint8"), (1, "uint16"), (1, "int16"), (1, "float32")])
@pytest.mark.parametrize("shape", [(1027, 519), (512, 1024), (40, 30)])
def test_every_level_keeps_the_values_and_has_no_dark_rim(tmp_path, channels, sample, shape):
    shown = np.add(*np.indices(shape)) > 20
    pixels = np.dstack([shown * 200] * channels + [shown]).astype(sample)
    format = PixelFormat(channels, sample=sample)
    picture = Picture(*shape[::-1], format, lambda _: (pixels[top : top + 100] for top in range(0, shape[0], 100)))
    geotiff.write(tmp_path / "map.tif", picture, 32615, (0, 0), 1, Workers())
    with tifffile.TiffFile(tmp_path / "map.tif") as file:
        pages = [page.asarray() for page in file.pages]
    assert np.array_equal(pages[1], shown) and max(pages[-1].shape) <= 256
    for colour, mask in zip(pages[::2], pages[1::2], strict=True):
        assert colour.dtype == sample and (colour[mask] == 200).all() and mask[-1].any() and not mask[0, 0]


def test_a_batch_writes_the_same_map(survey, written, tmp_path):
    status, result, _ = command("--batch", survey, "--geo", "-o", tmp_path)
    assert status == 0 and (tmp_path / "survey_0.tif").read_bytes() == written[0].read_bytes()
    assert result["panoramas"][0]["geo"] == written[1]["geo"]


def test_a_map_is_ours_to_replace_and_can_be_reduced(survey, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    full, small = (command(survey, "--geo", *more)[1]["panoramas"][0] for more in ([], ["--max-megapixels", 0.1]))
    assert small["output"] == "map.tif" and small["width"] < full["width"] / 2
    assert small["width"] * small["geo"]["pixel_m"] == pytest.approx(full["width"] * full["geo"]["pixel_m"], abs=1)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("-o map.jpg", 1, "map.jpg is not a GeoTIFF"),
        ("-o map.ome.tif", 1, "map.ome.tif is not a GeoTIFF"),
        ("--strip-metadata", 1, "states its location"),
        ("--batch --strip-metadata", 1, "states its location"),
        ("--batch --format png", 1, "--format png is not a GeoTIFF"),
        ("--roll 5", 2, "leave the roll out"),
        ("--exact", 2, "leave the geo out"),
        ("--mode rotation", 2, "leave the mode"),
    ],
)
def test_what_does_not_go_with_a_map_is_refused(survey, tmp_path, monkeypatch, arguments, status, words):
    monkeypatch.chdir(tmp_path)
    found, _, messages = command(survey, "--geo", *arguments.split())
    assert found == status and words in messages and not list(tmp_path.iterdir())


def test_python_refuses_to_strip_a_map(survey, tmp_path):
    with pytest.raises(stitcher.StitchError, match="states its location"):
        stitcher.stitch(survey, geo=True).save(tmp_path / "map.tif", strip_metadata=True)


@pytest.mark.parametrize(
    ("place", "words"), [(None, "0.jpg has no GPS position"), ((47, 8), "have one GPS position")], ids=["none", "one"]
)
def test_photos_without_useful_gps_are_refused(tmp_path, place, words):
    save_all(tmp_path / "in", row(1), place=place)
    for more in (["-o", tmp_path / "map.tif"], ["--batch", "-o", tmp_path / "out"]):
        status, _, messages = command(tmp_path / "in", "--geo", *more)
        assert status == 1 and words in messages


def test_a_turning_camera_is_refused(tmp_path):
    for k, yaw in enumerate((-35, 0, 35)):
        save(tmp_path / f"{k}.jpg", photograph(sphere_world(), yaw).pixels, (3 * k, k % 2))
    with pytest.raises(stitcher.StitchError, match="turns on one spot"):
        stitcher.stitch(tmp_path, geo=True)


def test_gps_that_does_not_follow_the_photos_is_refused_or_doubted(tmp_path):
    fly(tmp_path, np.random.default_rng(0).normal(0, 30, (8, 2)))
    with pytest.raises(stitcher.StitchError, match="do not follow"):
        stitcher.stitch(tmp_path, geo=True)
    for k, pixels in enumerate(row(1, 2)):
        save(tmp_path / "near" / f"{k}.jpg", pixels, (20 * k, 0))
    assert "north may be off" in stitcher.stitch(tmp_path / "near", geo=True, mode="flat").describe()["doubts"][0]
