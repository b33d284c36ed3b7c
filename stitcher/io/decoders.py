"""Gives each format to the one library that reads it. Pixels are as stored: grey, RGB or CMYK, perhaps with alpha."""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import simplejpeg  # type: ignore[import-untyped, unused-ignore]

from stitcher.io import colour, exif, vips
from stitcher.io.exif import Header, UnsupportedError
from stitcher.model.options import MAX_PHOTOS
from stitcher.runtime import lazy
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.errors import StitchError

if TYPE_CHECKING:
    import cv2
    import imagecodecs
    from PIL import BmpImagePlugin

    from stitcher.io import tiff_decoder
else:
    cv2, imagecodecs, BmpImagePlugin = map(lazy.module, ("cv2", "imagecodecs", "PIL.BmpImagePlugin"))
    tiff_decoder = lazy.module("stitcher.io.tiff_decoder")
pillow_heif, rawpy = lazy.module("pillow_heif"), lazy.module("rawpy")

RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".kdc", ".mef", ".mos", ".mrw", ".nef"}
    | {".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw"}
)
DEVELOPED_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".avif", ".heic", ".heif", ".hif"}
    | {".bmp", ".gif", ".jp2", ".j2k", ".pbm", ".pgm", ".ppm", ".pnm"}
)
_SIGNATURE = re.compile(
    rb"(?P<jpeg>\xff\xd8)|(?P<png>\x89PNG)|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<webp>RIFF....WEBP)|(?P<gif>GIF8)|(?P<bmp>BM)"
    rb"|(?P<avif>....ftyp(?:....)*?avi[fs])|(?P<heic>....ftyp(?:he[iv].|m[is]f1))|(?P<pnm>P[1-6]\s)"
    rb"|(?P<jp2>....jP  |\xff\x4f\xff\x51)",
    re.DOTALL,
)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns whatever a decoder raises into an error that names the photo."""
    try:
        with vips.working():
            yield
    except (StitchError, MemoryError):
        raise
    except UnsupportedError as error:
        raise StitchError(f"{name} {error}") from None
    except Exception as error:  # each library has classes of its own, and some are imported late
        raise StitchError(
            f"{name} cannot be read ({vips.cause_of(error)}). Use an intact copy of it, or leave it out."
        ) from error


def header(path: Path) -> Header:
    """Nothing is decoded. Listing a folder and opening its photos share one reading of each header."""
    status = path.stat()
    return _header(path.absolute(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(MAX_PHOTOS)
def _header(path: Path, *_version: int) -> Header:
    match = _SIGNATURE.match(_start(path, 64))
    kind = match.lastgroup if match else None
    if kind in ("tiff", None) and path.suffix.lower() in RAW_SUFFIXES:  # most RAW files pass for TIFFs
        return _raw_header(path, is_tiff=bool(kind))
    if kind is None:
        raise UnsupportedError(
            "is not a JPEG, PNG, TIFF, WebP, AVIF, HEIC, BMP, GIF, JPEG 2000, PNM or camera RAW photo. "
            "Convert it, or leave it out."
        )
    return tiff_decoder.header(path) if kind == "tiff" else _FORMATS[kind][0](path, kind)


def decode(path: Path, header: Header, shrink: int, whole: bool) -> vips.Image | Pixels:
    """Any format but TIFF, as an array or to be pulled once from the top down. `whole` promises that all will be.

    A decoder that can save work by it reduces the pixels by `shrink`, a power of two, or by a smaller one.
    """
    if header.kind == "jpeg":
        return _jpeg_pixels(path, shrink, whole)
    return _raw_pixels(path, halve=shrink > 1) if header.kind == "raw" else _FORMATS[header.kind][1](path, header)


def _start(path: Path, length: int) -> bytes:
    with path.open("rb") as file:
        return file.read(length)


# JPEG, PNG, WebP and GIF: libvips


def _opened(path: Path, loader: str, **options: object) -> vips.Image:
    load = getattr(vips.Image, f"{loader}load_source")
    return load(vips.source_of(path), access="sequential", fail_on="error", **options)


def _vips_header(path: Path, kind: str) -> Header:
    image = _opened(path, kind)
    if vips.field(image, "n-pages", 1) > 1:
        raise UnsupportedError("is an animation. Save the frames to stitch in files of their own.")
    tags = exif.tags_of(image)
    is_adobe_rgb = tags.get("InteroperabilityIndex") == "R03" and tags.get("ColorSpace") != "1"  # 1 is sRGB
    return Header(
        kind,
        image.width,
        image.height,
        1 if image.bands < 3 else 3,
        vips.DTYPES[image.format].__name__,
        orientation=vips.field(image, "orientation", 1),
        profile=vips.field(image, "icc-profile-data", None) or (colour.adobe_rgb_profile() if is_adobe_rgb else None),
        has_coarse_colour=vips.field(image, "jpeg-chroma-subsample", "") == "4:2:0",  # libvips's word for any such
        resolution=image.xres,
        tags=tags,
        xmp=vips.field(image, "xmp-data", b""),
    )


def _vips_pixels(path: Path, header: Header) -> vips.Image:
    return _opened(path, header.kind)


_LARGEST_JPEG_SHRINK = 8
_STRAY_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_FEW_STRAY_BYTES = 32  # some cameras pad to a word or two; damage leaves far more, or too little to see
_HARMLESS = re.compile("Invalid SOS parameters|unknown JFIF revision|Unknown Adobe color|subsampling")


def _jpeg_pixels(path: Path, shrink: int, whole: bool) -> vips.Image | Pixels:
    shrink = min(shrink, _LARGEST_JPEG_SHRINK)
    if whole and (pixels := _checked_jpeg(path.read_bytes(), shrink)) is not None:
        return pixels
    return _opened(path, "jpeg", shrink=shrink)


def _checked_jpeg(data: bytes, shrink: int) -> Pixels | None:
    """Raises ValueError for a damaged file. None for CMYK, a rare sampling, or a file that draws a harmless warning.

    libjpeg only warns of damage, and paints over it. libvips stops at the last row, before the warning that coded
    bytes were left over, which is often the only sign of a bad sector. simplejpeg reads on to the end.
    """
    try:
        height, width, stored_as, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):  # nothing before the first scan is a pixel
        return None
    space = {"Gray": "GRAY", "CMYK": "CMYK", "YCCK": "CMYK"}.get(stored_as, "RGB")
    try:
        pixels = simplejpeg.decode_jpeg(data, space, min_height=-(-height // shrink), min_width=-(-width // shrink))
    except ValueError as error:
        if _is_damage(str(error), data):
            raise
        return None
    return None if space == "CMYK" else pixels


def _is_damage(warning: str, data: bytes) -> bool:
    if stray := _STRAY_BYTES.search(warning):
        count, marker = int(stray[1]), bytes.fromhex("ff" + stray[2])
        return count > _FEW_STRAY_BYTES and bytes(count) + marker not in data  # zeros are padding too
    return not _HARMLESS.search(warning)


# HEIC and AVIF: libheif, which turns them upright. pillow-heif's build has no AV1 decoder, and libvips's no HEVC.


def _heif_header(path: Path, kind: str) -> Header:
    heif = pillow_heif.open_heif(path, convert_hdr_to_8bit=False)
    nclx = _nclx(heif)
    is_deep = heif.info["bit_depth"] > 8 or nclx.get("transfer_characteristics") in colour.TO_LINEAR
    return Header(
        kind,
        heif.size[0],
        heif.size[1],
        1 if heif.mode.startswith(("L", "I")) else 3,
        "uint16" if is_deep else "uint8",
        profile=heif.info.get("icc_profile") or colour.nclx_profile(nclx),
        tags=exif.parsed(heif.info.get("exif")),
        xmp=heif.info.get("xmp") or b"",
    )


def _heif_pixels(path: Path, header: Header) -> vips.Image:
    heif = pillow_heif.open_heif(path, convert_hdr_to_8bit=False)
    nclx = _nclx(heif)
    if header.kind == "heic":
        image = vips.from_array(np.ascontiguousarray(heif))
    else:
        image = _opened(path, "heif", unlimited=True)  # libvips's limits refuse sound files
    colours, alpha = image[: header.channels], image[image.bands - 1] if image.bands in (2, 4) else None
    is_limited = header.channels == 1 and not nclx.get("full_range_flag", 1)  # libheif expands only colour
    if header.kind == "avif" and header.channels == 1 and not nclx:  # only the AV1 stream tells, and libavif reads that
        stored, true = vips.to_array(colours), np.atleast_3d(imagecodecs.avif_decode(path.read_bytes()))[..., 0]
        contrast = true.std() * 2 ** (8 * stored.itemsize - heif.info["bit_depth"])
        colours, is_limited = vips.from_array(stored), contrast > 1.08 * stored.std()  # it is 1 or 255 / 219 times that
    colours = colour.with_srgb_curve(colours, nclx.get("transfer_characteristics"), is_limited)
    return colours if alpha is None else colours.bandjoin(alpha.cast(colours.format, shift=True))


def _nclx(heif: Any) -> dict[str, Any]:
    """The colour space, where code points state it. An ICC profile overrules them."""
    return {} if heif.info.get("icc_profile") else dict(heif.info.get("nclx_profile") or {})


# BMP: Pillow. Its plugin is called directly, since `Image.open` has a lower limit on the size than ours.


def _bmp_header(path: Path, kind: str) -> Header:
    with BmpImagePlugin.BmpImageFile(path) as image:
        resolution = image.info.get("dpi", (0,))[0] / exif.MILLIMETRES_PER_INCH
        return Header(kind, *image.size, 1 if image.mode in ("1", "L") else 3, "uint8", resolution=resolution)


def _bmp_pixels(path: Path, header: Header) -> Pixels:
    with BmpImagePlugin.BmpImageFile(path) as image:
        return np.asarray(image.convert({"1": "L", "P": "RGB"}.get(image.mode, image.mode)))


# JPEG 2000: OpenJPEG. PNM: OpenCV. Neither gives a header without decoding, and Pillow cuts their colour to 8 bits.


def _jp2_header(path: Path, kind: str) -> Header:
    _, _, sizes = path.read_bytes().partition(b"\xff\x4f\xff\x51")  # the codestream's SIZ segment
    right, bottom, left, top, bands, depth = struct.unpack_from(">4x4I16xHB", sizes)
    if bands > 4 or depth > 15:  # the top bit means signed
        raise UnsupportedError("is not grey or RGB of up to 16 bits, unsigned. Convert it to TIFF.")
    dtype = "uint8" if depth < 8 else "uint16"
    return Header(kind, right - left, bottom - top, 1 if bands < 3 else 3, dtype, bits=depth + 1)


def _jp2_pixels(path: Path, header: Header) -> Pixels:
    return imagecodecs.jpeg2k_decode(path.read_bytes())


def _pnm_header(path: Path, kind: str) -> Header:
    magic, width, height, white, *_ = re.sub(rb"#[^\r\n]*", b" ", _start(path, 65536)).split()
    bits = 8 if magic in b"P1P4" else int(white).bit_length()
    if bits < 8 and magic in b"P2P3":  # OpenCV scales those
        bits = 8
    return Header(
        kind, int(width), int(height), 3 if magic in b"P3P6" else 1, "uint16" if bits > 8 else "uint8", bits=bits
    )


def _pnm_pixels(path: Path, header: Header) -> Pixels:
    flags = cv2.IMREAD_ANYDEPTH | (cv2.IMREAD_COLOR_RGB if header.channels == 3 else 0)
    if (pixels := cv2.imdecode(np.fromfile(path, np.uint8), flags)) is None:
        raise ValueError("it ends before its last pixels")
    return pixels


# Camera RAW: LibRaw

_SRGB_CURVE = (2.4, 12.92)  # power, and slope near black
_ORIENTATION_FROM_RAW_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)


def _raw_header(path: Path, is_tiff: bool) -> Header:
    if not find_spec("rawpy"):
        raise UnsupportedError("is a camera RAW file. To read those, run: pip install rawpy")
    with rawpy.RawPy() as raw:
        raw.open_file(str(path))
        sizes, channels = raw.sizes, 1 if raw.num_colors == 1 else 3
    orientation, tags = _ORIENTATION_FROM_RAW_FLIP[sizes.flip], tiff_decoder.tags_of(path) if is_tiff else {}
    return Header("raw", sizes.width, sizes.height, channels, "uint16", orientation=orientation, tags=tags)


def _raw_pixels(path: Path, halve: bool) -> Pixels:
    with rawpy.imread(str(path)) as raw:
        pixels: Pixels = raw.postprocess(
            half_size=halve,
            use_camera_wb=True,
            no_auto_bright=True,  # this, and LibRaw's adjusted maximum, would differ from one frame to the next
            adjust_maximum_thr=0,
            gamma=_SRGB_CURVE,
            output_bps=16,
            user_flip=0,
        )
    return pixels


_FORMATS: dict[str, tuple[Callable[[Path, str], Header], Callable[[Path, Header], vips.Image | Pixels]]] = {
    **dict.fromkeys(("jpeg", "png", "webp", "gif"), (_vips_header, _vips_pixels)),
    **dict.fromkeys(("heic", "avif"), (_heif_header, _heif_pixels)),
    "bmp": (_bmp_header, _bmp_pixels),
    "jp2": (_jp2_header, _jp2_pixels),
    "pnm": (_pnm_header, _pnm_pixels),
}
