import struct
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from PIL.TiffImagePlugin import IFDRational

from stitcher.api.cache import read_raster
from stitcher.geometry.box import Box
from stitcher.io.colour import common_format
from stitcher.io.header import open_photo
from stitcher.model.view import PixelFormat
from stitcher.runtime.errors import StitchError
from tests.io.photo_kinds import (
    KINDS,
    STORED,
    deep,
    difference,
    dng,
    heic,
    image,
    jpeg,
    opened,
    pillow,
    scene,
    turned,
    with_alpha,
)

NOISE = np.random.default_rng(0).integers(0, 256, (160, 240, 3), np.uint8)


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_file_gives_the_scene(tmp_path, name):
    photo = opened(tmp_path / name, KINDS[name](scene()))
    format = replace(common_format([photo]), bits=8)
    tolerance = 4 if name.startswith(("cmyk", "palette")) else 3  # levels; those cannot hold every colour
    assert difference(read_raster(photo, format).pixels, scene()) < tolerance
    part = read_raster(photo, format, box=Box(50, 30, 200, 90))
    assert difference(part.pixels, scene()[30:90, 50:200]) < tolerance
    preview = read_raster(photo, format, shrink=4)
    assert difference(preview.pixels, scene().reshape(40, 4, 60, 4, 3).mean((1, 3))) < tolerance
    assert preview.pixels.dtype == np.uint8 and preview.opaque is None


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_rasters_lie_where_they_say(tmp_path, orientation, suffix):
    """The phase of a wave along each axis tells where the pixels really come from."""
    rng = np.random.default_rng(orientation)
    width, height = map(int, rng.integers(500, 600, 2))
    waves = 128 + 60 * np.sin(np.indices((height, width)) / 12).sum(0)
    photo = opened(tmp_path / f"a{suffix}", turned(waves.round().astype(np.uint8), orientation, suffix))
    assert (photo.width, photo.height) == (width, height)
    for shrink in (1, 2, 4, 8, 16):
        left, top = map(int, rng.integers(-10, 50, 2))
        for box in (None, Box(left, top, left + 700, top + 400)):
            raster = read_raster(photo, common_format([photo]), shrink, box)
            assert raster.pixels.flags.c_contiguous and raster.step == shrink
            centres = raster.to_photo(np.indices(raster.pixels.shape)[::-1].transpose(1, 2, 0))
            inner = (slice(1, -1, max(8 // shrink - 1, 1)),) * 2
            angles = centres[inner].reshape(-1, 2) / 12
            terms = np.c_[np.sin(angles), np.cos(angles), np.ones(len(angles))]
            fit = np.linalg.lstsq(terms, raster.pixels[inner].ravel())[0]
            assert np.abs(12 * np.arctan2(fit[2:4], fit[:2]) / shrink).max() < 0.01  # pixels of the raster
            wanted = photo.box & (box or photo.box)
            slack = np.r_[wanted[:2] - centres[0, 0], centres[-1, -1] + 1 - wanted[2:]] + (shrink - 1) / 2
            assert (slack >= 0).all() and (slack < shrink).all()


@pytest.mark.parametrize("size", [(1, 1), (3, 40), (33, 35), (40_000, 32)])
def test_extreme_sizes(tmp_path, size):
    photo = opened(tmp_path / "a.jpg", turned(np.full((*size[::-1], 3), 99, np.uint8), 6))
    for shrink in (1, 4, 64):
        pixels = read_raster(photo, PixelFormat(), shrink).pixels
        assert pixels.shape[1::-1] == tuple(-(-side // shrink) for side in size)
        assert (pixels == 99).all()


def test_a_mix_is_read_into_one_format():
    grey = scene()[..., 0]
    photos = [open_photo(id, pixels) for id, pixels in enumerate([grey, scene(), deep(scene())])]
    assert photos[1].name == "array 1"
    assert common_format(photos[:1]) == PixelFormat(1, 8)
    assert np.array_equal(read_raster(photos[0], PixelFormat(1, 8)).pixels, grey)
    assert (format := common_format(photos)) == PixelFormat(3, 16)
    for photo, truth in zip(photos, [np.dstack([grey] * 3), scene(), scene()], strict=True):
        assert np.array_equal(read_raster(photo, format).pixels, deep(truth))


def test_12_bit_data_is_scaled_alike_in_all_photos():
    bright, dark = deep(scene()) >> 4, deep(scene()) >> 6
    photos = [open_photo(0, dark), open_photo(1, with_alpha(bright))]
    format = replace(common_format(photos), bits=8)
    assert difference(read_raster(photos[0], format).pixels, scene() / 4) < 0.5
    assert difference(read_raster(photos[1], format).pixels, scene()) < 0.5
    bright[-1, -1] = 5000
    assert common_format([photos[0], open_photo(1, bright)]).spare_bits == 0


@pytest.mark.parametrize("pixels", [scene(), deep(scene()), scene()[..., 0]], ids=["rgb", "deep", "grey"])
def test_transparent_pixels_are_marked(tmp_path, pixels):
    holed = with_alpha(pixels)
    holed[10:21, 30:41, -1] = 0
    photo = opened(tmp_path / "a.png", turned(holed, 8, ".png"))
    raster = read_raster(photo, common_format([photo]))
    assert np.array_equal(raster.pixels, pixels) and raster.pixels.flags.c_contiguous
    assert np.array_equal(raster.opaque, holed[..., -1] > 0)
    preview = read_raster(photo, replace(common_format([photo]), bits=8), 4)
    assert np.array_equal(preview.opaque, raster.opaque.reshape(40, 4, 60, 4).all((1, 3)))


def test_one_profile_is_kept_and_several_are_converted(tmp_path):
    wide = image(scene()).icc_transform("p3", input_profile="srgb")
    photo = opened(tmp_path / "p3.png", wide.pngsave_buffer())
    alone = common_format([photo, photo])
    assert alone.profile == wide.get("icc-profile-data")
    assert np.array_equal(read_raster(photo, alone).pixels, wide.numpy())
    mixed = common_format([photo, open_photo(1, scene())])
    assert difference(read_raster(photo, mixed).pixels, scene()) < 0.6 < difference(wide.numpy(), scene()) / 4


@pytest.mark.parametrize("suffix", ["jpg", "tif", "heic", "webp"])
def test_exif_gives_the_camera_moment_and_place(tmp_path, suffix):
    exif = Image.Exif()
    exif.update({0x010F: "Maker", 0x0110: "Model (II)"})
    exif[0x8769] = {0x9003: "1970:01:02 00:00:01", 0x9291: "25", 0xA405: 36}
    exif[0x8825] = {1: "S", 2: (33.0, 30.0, 0.0), 3: "E", 4: (151.0, 0.0, 36.0), 5: b"\1", 6: 12.5}
    format = {"jpg": "JPEG", "tif": "TIFF", "webp": "WEBP"}.get(suffix)
    content = (
        pillow(Image.fromarray(scene()), format, exif=exif.tobytes()) if format else heic(scene(), exif=exif.tobytes())
    )
    photo = opened(tmp_path / f"a.{suffix}", content)
    assert photo.camera.startswith("Maker, Model (II)")
    assert photo.focal_hint == pytest.approx(240)
    assert photo.taken == 86401.25
    assert photo.place == pytest.approx((-33.5, 151.01)) and photo.altitude == -12.5


@pytest.mark.parametrize(
    ("tags", "focal"),
    [
        ({0x920A: 18.0, 0xA20E: 254.0, 0xA210: 2}, 180),
        ({0x920A: 18.0, 0xA20E: 1000.0, 0xA210: 3, 0xA002: 2400, 0xA003: 1600}, 180),  # since downsized tenfold
        ({0xA405: 27, 0xA404: 2.0}, 360),  # digital zoom, which this equivalent leaves out
        ({0xA405: 54, 0xA404: 2.0}, 360),
        ({0x920A: 18.0, 0xA405: 0, 0x9003: "0000:00:00 00:00:00"}, None),
    ],
)
def test_focal_length_from_the_sensor(tmp_path, tags, focal):
    exif = Image.Exif()
    exif[0x8769] = {tag: IFDRational(value) if isinstance(value, float) else value for tag, value in tags.items()}
    photo = opened(tmp_path / "a.jpg", pillow(Image.fromarray(scene()), "JPEG", exif=exif))
    assert photo.focal_hint == pytest.approx(focal) and photo.taken is None


def test_a_drone_gives_its_gimbal_and_no_fix_is_no_place(tmp_path):
    exif = Image.Exif()
    exif[0x8825] = {1: "N", 2: (0.0, 0.0, 0.0), 3: "E", 4: (0.0, 0.0, 0.0)}
    xmp = b'<a drone-dji:GimbalRollDegree="+0.50" drone-dji:GimbalYawDegree="-42.80"><drone-dji:GimbalPitchDegree>-90<'
    photo = opened(tmp_path / "a.jpg", pillow(Image.fromarray(scene()), "JPEG", exif=exif, xmp=xmp))
    assert photo.gimbal == (-42.8, -90, 0.5) and photo.place is None


def read_all(path, content):
    photo = opened(path, content)
    return read_raster(photo, common_format([photo]), shrink=4).pixels


@pytest.mark.parametrize("name", KINDS)
def test_a_truncated_photo_is_an_error_that_names_it(tmp_path, name):
    content = KINDS[name](NOISE)
    for length in (0, 20, len(content) // 4):
        with pytest.raises(StitchError) as error:
            read_all(tmp_path / name, content[:length])
        assert name in str(error.value) and "\n" not in str(error.value)


@pytest.mark.parametrize("name", ["motion.jpg", "progressive.jpg", "alpha.png"])
@pytest.mark.parametrize("filler", [bytes(2048), b"\xff\xd9" * 8, NOISE.tobytes()[:2048]], ids=["zeros", "end", "junk"])
def test_a_bad_sector_is_an_error(tmp_path, name, filler):
    content = bytearray(KINDS[name](NOISE))
    content[20_000 : 20_000 + len(filler)] = filler
    with pytest.raises(StitchError, match=name):
        read_all(tmp_path / name, content)


@pytest.mark.parametrize(
    "untidy",
    [
        lambda data: data.replace(b"\xff\xdb", b"stray" * 20 + b"\xff\xdb", 1),
        lambda data: data[:-2] + bytes(500) + data[-2:],
        lambda data: data[:-2] + b"sixteen of these" + data[-2:],
        lambda data: data.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00", 1),  # scan parameters left blank
    ],
)
def test_an_untidy_jpeg_is_read(tmp_path, untidy):
    content = jpeg(NOISE)
    assert untidy(content) != content
    assert np.array_equal(read_all(tmp_path / "a.jpg", untidy(content)), read_all(tmp_path / "b.jpg", content))


def test_what_is_no_photo_is_refused(tmp_path):
    (tmp_path / "drawing.jpg").write_text('<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>')
    image(scene().astype(np.complex64)).tiffsave(str(tmp_path / "wave.tif"))
    for name, cause in [("absent.jpg", "does not exist"), ("drawing.jpg", "is not a JPEG"), ("wave.tif", "complex")]:
        with pytest.raises(StitchError, match=f"{name}.*{cause}"):
            open_photo(0, str(tmp_path / name))
    for pixels in (np.zeros((9, 9, 3)), np.zeros((3, 9, 9), np.uint8), np.zeros((0, 9), np.uint8)):
        with pytest.raises(StitchError, match="array 3"):
            open_photo(3, pixels)


def test_a_header_that_claims_billions_of_pixels_is_refused(tmp_path):
    content = jpeg(scene(), interlace=True).replace(struct.pack(">HH", 160, 240), struct.pack(">HH", 65000, 65000), 1)
    with pytest.raises(StitchError, match=r"65,000 × 65,000.*limit"):
        opened(tmp_path / "a.jpg", content)


def test_a_photo_that_changes_under_us_is_an_error(tmp_path):
    photo = opened(tmp_path / "a.jpg", jpeg(scene()))
    photo.path.write_bytes(jpeg(scene(200)))
    with pytest.raises(StitchError, match=r"a\.jpg"):
        read_raster(photo, PixelFormat())


def test_raw_without_rawpy_gives_a_hint(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    with pytest.raises(StitchError, match="pip install rawpy"):
        opened(tmp_path / "a.dng", dng(scene()))


def test_reading_a_jpeg_loads_no_large_library(tmp_path):
    (tmp_path / "a.jpg").write_bytes(jpeg(scene()))
    script = """
import sys
from stitcher.io import header
from stitcher.io import inputs
photo = header.open_photo(0, *inputs.list_inputs(["."]))
photo.source.read(shrink=4)
print({"cv2", "PIL", "pillow_heif", "rawpy", "tifffile", "imagecodecs"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"
