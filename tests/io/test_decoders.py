"""What particular formats store: depths, bands, pages and colour spaces."""

import io
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import stitcher
from stitcher.api.cache import ImageCache, read_raster
from stitcher.geometry.box import Box
from stitcher.io import colour, tiff_decoder
from stitcher.io.colour import common_format
from stitcher.model.view import PixelFormat
from stitcher.runtime.errors import StitchError
from tests.io.photo_kinds import (
    XYZ_TO_SRGB,
    deep,
    difference,
    dng,
    heic,
    image,
    opened,
    pillow,
    scene,
    tiff,
    with_alpha,
)
from tests.test_docs import ROOT

GREY = scene()[..., 0]
VIVID = np.clip(2 * scene().astype(int) - 128, 0, 255).astype(np.uint8)
XYZ_TO_ADOBE = (2.0416, -0.5650, -0.3447, -0.9692, 1.8760, 0.0416, 0.0134, -0.1184, 1.0152)
XYZ_TO_BT2020 = (1.7167, -0.3557, -0.2534, -0.6667, 1.6165, 0.0158, 0.0176, -0.0428, 0.9421)


def light_of(srgb, from_xyz=XYZ_TO_SRGB):
    linear = np.where(srgb < 11, srgb / 255 / 12.92, ((srgb / 255 + 0.055) / 1.055) ** 2.4)
    return np.clip(linear @ (np.reshape(from_xyz, (3, 3)) @ np.linalg.inv(np.reshape(XYZ_TO_SRGB, (3, 3)))).T, 0, 1)


def as_srgb(view):
    return read_raster(view, PixelFormat(profile=colour.srgb_profile())).pixels


def pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(nits):
    light = (nits / 1000) ** (1 / 1.2)
    return np.where(
        light <= 1 / 12, np.sqrt(3 * light), 0.178833 * np.log(np.maximum(12 * light - 0.284669, 1e-9)) + 0.559911
    )


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("shrink", [4, 16])
def test_a_tall_photo_with_alpha_is_read_at_any_shrink(tmp_path, suffix, shrink):
    pixels = with_alpha(np.tile(scene(64), (12, 1, 1)))
    pixels[:160, :32, 3] = 0
    raster = opened(tmp_path / f"a{suffix}", image(pixels).write_to_buffer(suffix)).read(shrink=shrink)
    means = pixels.reshape(-1, shrink, 64 // shrink, shrink, 4).mean((1, 3))
    assert difference(raster.pixels, means[..., :3]) < 0.6 and np.array_equal(raster.opaque, means[..., 3] == 255)


@pytest.mark.parametrize("options", [{}, {"rowsperstrip": 3, "compression": "zlib"}, {"tile": (16, 32)}])
def test_a_tiff_is_the_same_in_bands(tmp_path, monkeypatch, options):
    view = opened(tmp_path / "a.tif", tiff(scene(237, 157), **options))
    whole = view.read(shrink=4).pixels
    monkeypatch.setattr(tiff_decoder, "_BAND_PIXELS", 1000)
    assert np.array_equal(view.read(shrink=4).pixels, whole)
    assert np.array_equal(view.read(box := Box(33, 17, 201, 150)).pixels, scene(237, 157)[box.slices])


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_packed_samples_keep_their_values_and_fill_8_bits(tmp_path, bits):
    values = deep(GREY) >> 16 - bits
    rows = b"".join(np.packbits(row[:, None] >> np.arange(bits)[::-1] & 1).tobytes() for row in values)
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, iter([rows.ljust(values.nbytes)]), shape=values.shape, dtype="u2", rowsperstrip=len(values))
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["BitsPerSample"].overwrite(bits)
        file.pages[0].tags["StripByteCounts"].overwrite(len(rows))
    format = common_format([view := opened(path, path.read_bytes())])
    assert np.array_equal(read_raster(view, format).pixels >> format.dropped_bits, values)
    assert np.array_equal(read_raster(view, replace(format, bits=8)).pixels, GREY)


def test_signed_samples_share_one_offset(tmp_path):
    values = [GREY.astype(np.int16) * 9 - 1000, GREY.astype(np.int16)]
    views = [opened(tmp_path / f"{k}.tif", tiff(each, photometric="minisblack")) for k, each in enumerate(values)]
    format = common_format(views)
    for view, truth in zip(views, values, strict=True):
        assert np.array_equal(view.read().pixels, truth)
        assert np.array_equal(read_raster(view, format).pixels >> format.dropped_bits, truth - values[0].min())


def test_a_bilevel_scan_is_black_on_white(tmp_path):
    view = opened(tmp_path / "a.tif", tiff(GREY < 128, photometric="miniswhite"))
    assert np.array_equal(view.read().pixels, (GREY >= 128) * 255)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: tiff(GREY, photometric="cfa"), "CFA"),
        (
            lambda: pillow(Image.fromarray(GREY), "GIF", save_all=True, append_images=[Image.fromarray(~GREY)]),
            "animation",
        ),
    ],
)
def test_what_would_be_stitched_in_part_is_refused_by_name(tmp_path, content, cause):
    with pytest.raises(StitchError, match=rf"a\.tif .*{cause}") as error:
        opened(tmp_path / "a.tif", content())
    assert "intact" not in str(error.value)


def test_an_unmarked_thumbnail_is_no_page(tmp_path):
    with tifffile.TiffWriter(buffer := io.BytesIO()) as file:
        file.write(scene())
        file.write(scene()[::4, ::4])
    assert np.array_equal(opened(tmp_path / "a.tif", buffer.getvalue()).read().pixels, scene())


def test_a_cameras_adobe_rgb_is_a_profile(tmp_path):
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 65535, 0xA005: {1: "R03"}}
    stored = (255 * light_of(VIVID, XYZ_TO_ADOBE) ** (1 / 2.2)).round().astype(np.uint8)
    view = opened(tmp_path / "a.jpg", pillow(Image.fromarray(stored), "JPEG", exif=exif, quality=100, subsampling=0))
    assert difference(as_srgb(view), VIVID) < 1.5 < difference(stored, VIVID) / 4
    assert common_format([view]).profile == colour.adobe_rgb_profile()


@pytest.mark.parametrize("suffix", ["avif", "heic"])
@pytest.mark.parametrize(
    ("transfer", "curve"),
    [
        (13, lambda light: 1.055 * light ** (1 / 2.4) - 0.055),
        (8, lambda light: light),
        (16, lambda light: pq(203 * light)),
        (18, lambda light: hlg(203 * light)),
    ],
)
def test_code_points_state_the_colour_space(tmp_path, suffix, transfer, curve):
    stored = (65535 * curve(light_of(scene(), XYZ_TO_BT2020))).round().astype(np.uint16)
    if suffix == "avif":
        content = imagecodecs.avif_encode(
            stored >> 6, 90, speed=10, bitspersample=10, primaries=9, transfer=transfer, matrix=9
        )
    else:
        content = heic(
            stored, color_primaries=9, transfer_characteristics=transfer, matrix_coefficients=9, full_range_flag=0
        )
    assert difference(as_srgb(opened(tmp_path / f"a.{suffix}", content)), scene()) < 1.5


@pytest.mark.parametrize("range", ["limited", "full"])
@pytest.mark.parametrize("box", [b"colr", b"free"], ids=["stated", "in the stream only"])
def test_monochrome_avif_has_the_full_range(tmp_path, range, box):
    content = pillow(Image.fromarray(VIVID[..., 0]), "AVIF", quality=95, speed=10, subsampling="4:0:0", range=range)
    content = content.replace(b"colrnclx", box + b"nclx")
    assert difference(opened(tmp_path / "a.avif", content).read().pixels, VIVID[..., 0]) < 1


def test_bright_pixels_do_not_change_a_raw_frame(tmp_path):
    plain, glinting = scene(), scene()
    plain[:4, :4], glinting[:4, :4] = 230, 255
    a, b = (opened(tmp_path / f"{k}.dng", dng(each)).read().pixels[20:] for k, each in enumerate((plain, glinting)))
    assert np.array_equal(a, b)


@pytest.mark.parametrize("shape", [(1, 900_000), (900_000, 1)])
def test_a_very_thin_photo_is_left_out(tmp_path, shape):
    view = opened(
        tmp_path / "a.png", image(np.random.default_rng(0).integers(0, 256, shape, np.uint8)).pngsave_buffer()
    )
    assert max(ImageCache([view]).preview(view).grey.pixels.shape) <= 8192  # or what follows would take all memory
    panorama = stitcher.stitch([view.name, *sorted((ROOT / "sample_images").glob("img?.jpg"))])
    assert len(panorama.photos) == 2 and "too thin" in panorama.left_out[0].reason
