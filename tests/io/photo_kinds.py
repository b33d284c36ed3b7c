"""Writes an RGB array as each kind of file that people bring."""

import io
import shutil
import subprocess
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import pyvips
import tifffile
from PIL import Image

from stitcher.api.cache import read_raster
from stitcher.io.colour import common_format
from stitcher.io.header import open_photo
from stitcher.model.view import Picture, PixelFormat

# By EXIF orientation: the stored pixels of an upright picture.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}
XYZ_TO_SRGB = (3.2406, -1.5372, -0.4986, -0.9689, 1.8758, 0.0415, 0.0557, -0.2040, 1.0570)


def scene(width=240, height=160):
    """Smooth, muted colours, unlike themselves under any turn or mirroring."""
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(x / 23 + y / 61), np.cos(y / 17 + 1), np.sin((x - y) / 31)]
    return (128 + 45 * np.stack(waves, -1)).astype(np.uint8)


def image(pixels):
    return pyvips.Image.new_from_array(np.ascontiguousarray(pixels), interpretation="auto")


def turned(pixels, orientation, suffix=".jpg"):
    stored = image(STORED[orientation](pixels)).copy()
    stored.set_type(pyvips.GValue.gint_type, "orientation", orientation)
    return stored.write_to_buffer(suffix, **({"Q": 98} if suffix == ".jpg" else {}))


def jpeg(pixels, **options):
    return image(pixels).jpegsave_buffer(Q=95, **options)


def pillow(picture, format, **options):
    buffer = io.BytesIO()
    picture.save(buffer, format, **options)
    return buffer.getvalue()


def heic(pixels, **options):
    buffer = io.BytesIO()
    mode = "RGB" if pixels.dtype == np.uint8 else "RGB;16"
    heif = pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes())
    heif.save(buffer, quality=80, enc_params={"preset": "ultrafast"}, **options)
    return buffer.getvalue()


def exif_with(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def gain_mapped(pixels):
    hdr = image(pixels).colourspace("scrgb") * 2
    layered = pyvips.Image.uhdrload_buffer(hdr.copy(interpretation="scrgb").uhdrsave_buffer())
    base = image(pixels).copy()
    for field in layered.get_fields():
        if field.startswith("gainmap"):
            base.set_type(layered.get_typeof(field), field, layered.get(field))
    return base.uhdrsave_buffer(Q=95)


def dng(pixels, orientation=1):
    """A Bayer mosaic from a camera whose primaries are sRGB's."""
    srgb = STORED[orientation](pixels) / 255
    linear = np.where(srgb < 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    y, x = np.indices(linear.shape[:2])
    mosaic = (linear[y, x, y % 2 + x % 2] * 65535).astype(np.uint16)
    tags = {262: 32803, 271: "Maker", 272: "Model", 274: orientation, 277: 1, 33421: (2, 2), 33422: b"\0\1\1\2"}
    tags |= {50706: b"\1\4\0\0", 50717: 65535, 50721: XYZ_TO_SRGB, 50728: (1.0, 1.0, 1.0), 50778: 21}
    return pillow(Image.fromarray(mosaic), "TIFF", tiffinfo=tags)


def deep(pixels):
    return pixels.astype(np.uint16) * 257


def with_alpha(pixels):
    return np.dstack([pixels, np.full(pixels.shape[:2], np.iinfo(pixels.dtype).max, pixels.dtype)])


def tiff(pixels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, **{"photometric": "rgb", "metadata": None} | options)
    return buffer.getvalue()


def planar(pixels, **options):
    return tiff(np.moveaxis(pixels, 2, 0), planarconfig="separate", **options)


def premultiplied(pixels):
    return np.dstack([pixels * 0.8, np.full(pixels.shape[:2], 204)]).round().astype(np.uint8)


def ppm(pixels, white):
    header = b"P6\n# a comment\n%d %d\n%d\n" % (*pixels.shape[1::-1], white)
    return header + (pixels * (white / 255)).round().astype(">u2" if white > 255 else "u1").tobytes()


def ycbcr(pixels):
    return np.asarray(Image.fromarray(pixels).convert("YCbCr"))


KINDS = {
    "planar tiles.tif": lambda a: planar(a, tile=(48, 64), compression="lzw"),
    "planar big-endian.tif": lambda a: planar(deep(a), byteorder=">"),
    "zstd.tif": lambda a: tiff(a, compression="zstd", rowsperstrip=7, predictor=True),
    "jpeg.tif": lambda a: tiff(a, compression="jpeg", compressionargs={"level": 95}, tile=(64, 64)),
    "planar ycbcr.tif": lambda a: planar(ycbcr(a), photometric="ycbcr", subsampling=(1, 1), compression="lzw"),
    "palette.tif": lambda a: pillow(Image.fromarray(a).quantize(256, kmeans=1), "TIFF"),
    "cmyk.tif": lambda a: pillow(Image.fromarray(a).convert("CMYK"), "TIFF"),
    "8-bit lab.tif": lambda a: image(a).colourspace("labq").tiffsave_buffer(),
    "premultiplied.tif": lambda a: tiff(premultiplied(a), extrasamples=["assocalpha"]),
    "pyramid.tif": lambda a: image(a).tiffsave_buffer(tile=True, tile_width=64, tile_height=64, pyramid=True),
    "32 bits.tif": lambda a: tiff(a.astype(np.uint32) << 24),
    "signed.tif": lambda a: tiff(a.astype(np.int16) << 7),
    "float.tif": lambda a: tiff((a / 255).astype(np.float16)),
    "scanner.bmp": lambda a: pillow(Image.fromarray(a), "BMP"),
    "palette.gif": lambda a: pillow(Image.fromarray(a).quantize(256, kmeans=1), "GIF"),
    "12 bits.jp2": lambda a: imagecodecs.jpeg2k_encode(deep(a) >> 4, bitspersample=12, codecformat="jp2"),
    "10 bits.ppm": lambda a: ppm(a, 1023),
    "7 bits.ppm": lambda a: ppm(a, 127),
    "progressive.jpg": lambda a: jpeg(a, interlace=True),
    "cmyk.jpg": lambda a: image(a).icc_transform("cmyk", input_profile="srgb").jpegsave_buffer(Q=95),
    "untagged cmyk.jpg": lambda a: pillow(Image.fromarray(a).convert("CMYK"), "JPEG", quality=95),
    "gain map.jpg": gain_mapped,
    "motion.jpg": lambda a: jpeg(a) + b"\0\0\0\x18ftypmp42" + np.random.default_rng(0).bytes(50_000),
    "turned.jpg": lambda a: turned(a, 6),
    "palette.png": lambda a: pillow(Image.fromarray(a).quantize(256, kmeans=1), "PNG"),
    "interlaced.png": lambda a: image(a).pngsave_buffer(interlace=True, compression=1),
    "alpha.png": lambda a: image(with_alpha(a)).pngsave_buffer(compression=1),
    "deep.png": lambda a: image(deep(a)).pngsave_buffer(compression=1),
    "tiled.tif": lambda a: image(deep(a)).tiffsave_buffer(tile=True, bigtiff=True),
    "turned.tif": lambda a: turned(a, 7, ".tif"),
    "12 bits.tif": lambda a: image(deep(a) >> 4).tiffsave_buffer(),
    "lab.tif": lambda a: image(a).colourspace("labs").tiffsave_buffer(),
    "lossy.webp": lambda a: image(a).webpsave_buffer(Q=95, effort=0),
    "lossy.avif": lambda a: image(a).heifsave_buffer(Q=90, compression="av1", effort=0),
    "phone.heic": lambda a: heic(np.ascontiguousarray(STORED[6](a)), exif=exif_with(6)),
    "deep.heic": lambda a: heic(deep(a)),
    "camera.dng": lambda a: dng(a, 8),
    "really a png.JPG": lambda a: image(a).pngsave_buffer(compression=1),
    "really a jpeg.dng": jpeg,
    "写真 é (1) [shrink=2].jpg[0]": jpeg,
}


def opened(path, content):
    path.write_bytes(content)
    return open_photo(0, str(path))


def pixels_of(path):
    photo = open_photo(0, str(path))
    return read_raster(photo, common_format([photo])).pixels


def picture_of(pixels, rows=50, profile=None, spare_bits=0, **fields):
    """With `has_gaps`, the first ten columns are transparent."""
    pixels = np.atleast_3d(pixels)
    height, width, channels = pixels.shape

    def strips(alpha):
        whole = with_alpha(pixels) if alpha else pixels
        if alpha:
            whole[:, :10, -1] = 0
        yield from (np.ascontiguousarray(whole[top : top + rows]) for top in range(0, height, rows))

    return Picture(
        width, height, PixelFormat(channels, 8 * pixels.itemsize, profile, spare_bits, spare_bits), strips, **fields
    )


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(float) - b).mean()


def exiftool(*arguments):
    if not shutil.which("exiftool"):
        pytest.skip("exiftool is not installed")
    return subprocess.run(["exiftool", *map(str, arguments)], check=True, capture_output=True, text=True).stdout


def contents(folder: Path):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}
