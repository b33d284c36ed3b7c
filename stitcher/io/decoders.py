"""Picks the library that reads a file. Headers are libvips images, whichever it is; pixels are as stored."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

import numpy as np

from stitcher.io import jpeg, vips
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.errors import StitchError

RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".kdc", ".mef", ".mos", ".mrw", ".nef"}
    | {".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw"}
)
_EXIF_DIRECTORIES = (0x8769, 0x8825)  # Exif and GPS
_TIFF_TEXT_TAGS = (0x010F, 0x0110, 0x0131, 0x013B, 0x8298)  # Make, Model, Software, Artist, Copyright
_MAKER_NOTE = 0x927C
_SRGB_CURVE = (2.4, 12.92)  # power, and slope near black
_ORIENTATION_FROM_RAW_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)


class _NoRawpyError(Exception):
    pass


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns whatever a decoder raises into an error that names the photo."""
    try:
        with vips.working():
            yield
    except (StitchError, MemoryError):
        raise
    except _NoRawpyError:
        raise StitchError(f"{name} is a camera RAW file. To read those, run: pip install rawpy") from None
    except Exception as error:  # each library has classes of its own, and some are imported late
        raise StitchError(
            f"{name} cannot be read ({vips.cause_of(error)}). Use an intact copy of it, or leave it out."
        ) from error


def kind_of(path: Path) -> str:
    """One of jpeg, png, tiff, webp, avif, heic and raw, by the file's content; empty for anything else."""
    loader = vips.loader_for(path)
    if loader in ("tiff", "") and path.suffix.lower() in RAW_SUFFIXES:  # most RAW files pass for TIFFs
        return "raw"
    if loader == "heif":
        import pillow_heif

        return "avif" if pillow_heif.get_file_mimetype(path) == "image/avif" else "heic"
    if loader == "uhdr":  # a JPEG with a gain map attached
        return "jpeg"
    return loader if loader in ("jpeg", "png", "tiff", "webp") else ""


def header(path: Path, kind: str) -> vips.Image:
    """Has the size, bands and metadata of the photo. Nothing is decoded, and its pixels mean nothing."""
    if kind == "heic":
        return _heic_header(path)
    image = _raw_header(path) if kind == "raw" else _opened(path, kind)
    return _with_tiff_exif(image, path) if kind in ("tiff", "raw") and vips.loader_for(path) == "tiff" else image


def decode(path: Path, kind: str, shrink: int = 1, whole: bool = False) -> vips.Image | Pixels:
    """The photo's pixels, as an array or to be pulled once from the top down. `whole` promises that all will be.

    A decoder that can save work by it reduces them by `shrink`, a power of two, or by a smaller one.
    """
    if kind == "heic":
        return _heic_pixels(path)
    if kind == "raw":
        return _raw_pixels(path, halve=shrink > 1)
    if kind == "jpeg":
        shrink = min(shrink, jpeg.LARGEST_SHRINK)
        if whole and (pixels := jpeg.decode_checked(path, shrink)) is not None:
            return pixels
    return _opened(path, kind, shrink)


def _opened(path: Path, kind: str, shrink: int = 1) -> vips.Image:
    options: dict[str, object] = {"access": "sequential", "fail_on": "error"}
    if kind == "jpeg":
        options["shrink"] = shrink
    if kind in ("tiff", "avif"):  # libvips's limits refuse sound files, such as a TIFF in one long strip
        options["unlimited"] = True
    image = getattr(vips.Image, f"{'heif' if kind == 'avif' else kind}load_source")(vips.source_of(path), **options)
    return image.colourspace("rgb16") if image.interpretation in ("lab", "labq", "labs") else image


def _blank(width: int, height: int, channels: int, bits: int) -> vips.Image:
    pixel = vips.from_array(np.zeros((1, 1, channels), f"uint{bits}"))
    return pixel.embed(0, 0, width, height).copy()


def _with_tiff_exif(image: vips.Image, path: Path) -> vips.Image:
    """libvips does not read a TIFF's EXIF, but takes it from Pillow."""
    from PIL.Image import Exif

    found, kept = Exif(), Exif()
    with suppress(Exception), path.open("rb") as file:  # tags that Pillow cannot parse are no reason to refuse a photo
        found.load_from_fp(file)
        kept.update({tag: found[tag] for tag in _TIFF_TEXT_TAGS if tag in found})
        for directory in _EXIF_DIRECTORIES:
            kept[directory] = {tag: value for tag, value in found.get_ifd(directory).items() if tag != _MAKER_NOTE}
        return _with_exif(image, kept.tobytes())
    return image


def _with_exif(image: vips.Image, exif: bytes) -> vips.Image:
    """The image keeps its orientation and resolution, which libvips would otherwise reset from the new tags."""
    parsed = vips.Image.black(1, 1).copy()
    parsed.set_type(vips.BLOB, "exif-data", exif)
    image = image.copy()
    for field in parsed.get_fields():
        if field.startswith("exif-ifd"):
            image.set_type(vips.TEXT, field, parsed.get(field))
    return image


def _heic_header(path: Path) -> vips.Image:
    import pillow_heif

    heic = pillow_heif.open_heif(path, convert_hdr_to_8bit=False)
    channels = 1 if heic.mode.startswith(("L", "I")) else 3
    width, height = heic.size
    image = _blank(width, height, channels, 16 if heic.info["bit_depth"] > 8 else 8)
    if profile := heic.info.get("icc_profile"):
        image.set_type(vips.BLOB, "icc-profile-data", profile)
    return _with_exif(image, heic.info["exif"]) if heic.info.get("exif") else image  # libheif turns it upright


def _heic_pixels(path: Path) -> Pixels:
    import pillow_heif

    return np.ascontiguousarray(pillow_heif.open_heif(path, convert_hdr_to_8bit=False))


def _rawpy() -> ModuleType:
    try:
        import rawpy
    except ImportError:
        raise _NoRawpyError from None
    return rawpy  # type: ignore[no-any-return]


def _raw_header(path: Path) -> vips.Image:
    with _rawpy().RawPy() as raw:
        raw.open_file(str(path))
        image = _blank(raw.sizes.width, raw.sizes.height, 1 if raw.num_colors == 1 else 3, 16)
        image.set_type(vips.INTEGER, "orientation", _ORIENTATION_FROM_RAW_FLIP[raw.sizes.flip])
    return image


def _raw_pixels(path: Path, halve: bool) -> Pixels:
    with _rawpy().imread(str(path)) as raw:
        pixels: Pixels = raw.postprocess(
            half_size=halve,
            use_camera_wb=True,
            no_auto_bright=True,  # which would differ from one photo to the next
            gamma=_SRGB_CURVE,
            output_bps=16,
            user_flip=0,
        )
    return pixels
