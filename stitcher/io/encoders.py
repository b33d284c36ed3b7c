"""The formats that a panorama can be written in: what each can hold, and how it is encoded."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from stitcher.io import vips
from stitcher.io.signature import DZI_SIGNATURE
from stitcher.model.options import MAX_CANVAS_SIDE
from stitcher.runtime import lazy
from stitcher.runtime.errors import StitchError
from stitcher.runtime.workers import Workers

if TYPE_CHECKING:
    from stitcher.io import tiff
else:
    tiff = lazy.module("stitcher.io.tiff")

_FULL_CHROMA_QUALITY = 95  # from here up, colour is stored at full resolution, at half as much time and size again
_PNG_LEVEL = 1  # of deflate; the next makes a photo a quarter smaller, in a third more time
_WEBP_EFFORT = 2  # the least at which a photo is about as small as at the default, 4
_AVIF_EFFORT = 0  # 1 takes twice as long, for the same size and error
_AVIF_THREADS = 8  # whatever `jobs` is, since the file's bytes depend on their number
_JPEG_END = b"\xff\xd9"
_UNSTOPPABLE = 0.2  # seconds to wait for an encoder that takes the whole picture in one call


class Encoder(NamedTuple):
    name: str
    save: (
        Callable[[vips.Image, Path, int, Workers], None] | None
    )  # the number is the quality; None if libvips has no part
    max_side: int = MAX_CANVAS_SIDE
    has_alpha: bool = True
    has_16_bits: bool = False
    has_exif: bool = True  # that libvips can write
    patience: float | None = None  # seconds to wait for it after Ctrl-C; None for as long as it takes


def _subsampling(quality: int) -> str:
    return "on" if quality < _FULL_CHROMA_QUALITY else "off"


def _save_jpeg(image: vips.Image, path: Path, quality: int, workers: Workers) -> None:
    image.jpegsave_target(vips.target_of(path), Q=quality, subsample_mode=_subsampling(quality))


def _save_png(image: vips.Image, path: Path, quality: int, workers: Workers) -> None:
    image.pngsave_target(vips.target_of(path), compression=_PNG_LEVEL, filter="up")


def _save_tiff(image: vips.Image, path: Path, quality: int, workers: Workers) -> None:
    tiff.write_tiled(image, path, workers)


def _save_webp(image: vips.Image, path: Path, quality: int, workers: Workers) -> None:
    image.webpsave_target(vips.target_of(path), Q=quality, effort=_WEBP_EFFORT)


def _save_avif(image: vips.Image, path: Path, quality: int, workers: Workers) -> None:
    with vips.working(_AVIF_THREADS):
        image.heifsave_target(
            vips.target_of(path),
            Q=quality,
            compression="av1",
            effort=_AVIF_EFFORT,
            subsample_mode=_subsampling(quality),
        )


def _save_deep_zoom(image: vips.Image, path: Path, quality: int, workers: Workers) -> None:
    # libvips would read options and a suffix into the user's name.
    plain = path.with_name("pyramid.dzi")
    image.dzsave(os.fsencode(plain.with_suffix("")), Q=quality, keep="icc")
    (tiles_of(plain) / "vips-properties.xml").unlink(missing_ok=True)  # holds the time of writing
    for tile in tiles_of(plain).glob("*/*"):  # libvips does not notice if the last block of a tile finds no room
        with tile.open("rb") as written:
            written.seek(max(tile.stat().st_size - len(_JPEG_END), 0))
            if written.read() != _JPEG_END:
                raise OSError("a tile was cut short")
    tiles_of(plain).rename(tiles_of(path))
    plain.rename(path)
    with path.open("ab") as file:
        file.write(DZI_SIGNATURE.encode())


def tiles_of(path: Path) -> Path:
    """The folder in which viewers look for the tiles of a Deep Zoom file."""
    return path.with_name(f"{path.stem}_files")


JPEG = Encoder("JPEG", _save_jpeg, max_side=65_500, has_alpha=False)
TIFF = Encoder("TIFF", _save_tiff, has_16_bits=True, has_exif=False)
EXR = Encoder("OpenEXR", None)
DEEP_ZOOM = Encoder("Deep Zoom", _save_deep_zoom, has_alpha=False)
_BY_SUFFIX = {
    ".jpg": JPEG,
    ".jpeg": JPEG,
    ".png": Encoder("PNG", _save_png, max_side=1_000_000, has_16_bits=True),  # libpng reads no larger one
    ".tif": TIFF,
    ".tiff": TIFF,
    ".webp": Encoder("WebP", _save_webp, max_side=16_383, patience=_UNSTOPPABLE),
    ".avif": Encoder("AVIF", _save_avif, max_side=16_384, patience=_UNSTOPPABLE),
    ".exr": EXR,
    ".dzi": DEEP_ZOOM,
}


def encoder_for(path: Path) -> Encoder:
    if encoder := _BY_SUFFIX.get(path.suffix.lower()):
        return encoder
    raise StitchError(f"{path} names no format that can be written. End it in one of {', '.join(_BY_SUFFIX)}.")
