"""Opens a photo: learns what it is without decoding it."""

import stat
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stitcher.geometry.box import Box
from stitcher.io import decoders, exif, vips
from stitcher.io.inputs import natural_order
from stitcher.io.read import ArraySource, FileSource
from stitcher.model.options import MAX_PHOTO_PIXELS
from stitcher.model.view import View
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.errors import StitchError

_PROFILE_SPACE = slice(16, 20)  # the bytes of an ICC profile that name the kind of pixel it is for


def open_views(inputs: Iterable[str | Pixels]) -> list[View]:
    """Views of files and arrays, as `ranked` gives them."""
    return ranked(open_photo(*numbered) for numbered in enumerate(inputs))


def ranked(views: Iterable[View]) -> list[View]:
    """The views in an order that does not depend on how they were given, each with its rank as its `id`."""
    return [replace(view, id=rank) for rank, view in enumerate(sorted(views, key=_rank))]


def _rank(view: View) -> tuple[Any, ...]:
    """Files by the time taken, their name and their path; then arrays, by their pixels."""
    if isinstance(view.source, ArraySource):
        return 2, zlib.crc32(view.source.pixels.data), view.box
    path = view.path or Path()
    return view.taken is None, view.taken, natural_order(path.name), path.parent.resolve()


def open_photo(id: int, source: str | Pixels) -> View:
    """Takes a file's name, or a grey, RGB or RGBA array of uint8 or uint16."""
    photo = _open_file(id, source) if isinstance(source, str) else _open_array(id, source)
    if photo.box.area > MAX_PHOTO_PIXELS:
        raise StitchError(
            f"{photo.name} has {photo.width:,} × {photo.height:,} pixels, over the limit of "
            f"{MAX_PHOTO_PIXELS // 10**6:,} megapixels for one photo. Scale it down, or cut it into parts."
        )
    return photo


def _open_array(id: int, pixels: Pixels) -> View:
    name = f"array {id}"
    is_picture = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4))
    if not is_picture or not pixels.size or pixels.dtype not in (np.uint8, np.uint16):
        raise StitchError(
            f"{name} is {pixels.dtype} with shape {pixels.shape}. Give uint8 or uint16 pixels with shape "
            "(height, width), (height, width, 3) or (height, width, 4)."
        )
    height, width, bands = np.atleast_3d(pixels).shape
    source, dtype, bits = (
        ArraySource(np.ascontiguousarray(pixels), min(bands, 3)),
        pixels.dtype.name,
        8 * pixels.itemsize,
    )
    return View(id, name, source, width, height, index=id, channels=source.channels, dtype=dtype, bits=bits)


def _open_file(id: int, name: str) -> View:
    path = Path(name).absolute()  # pixels are read later, perhaps from another working directory
    check_readable(name, path)
    with decoders.reading(name):
        if not (kind := decoders.kind_of(path)):
            raise StitchError(
                f"{name} is not a JPEG, PNG, TIFF, WebP, AVIF, HEIC or camera RAW photo. Convert it, or leave it out."
            )
        image = decoders.header(path, kind)
        tags = exif.tags_of(image)
    if image.format not in vips.DTYPES:
        raise StitchError(f"{name} has samples of type {image.format}. Convert it to 8 or 16 bits, unsigned.")
    orientation = vips.field(image, "orientation", 1)
    width, height = (image.height, image.width) if orientation > 4 else (image.width, image.height)
    channels = 1 if image.bands < 3 else 3
    return View(
        id,
        name,
        FileSource(name, path, kind, Box(0, 0, image.width, image.height), channels),
        width,
        height,
        index=id,
        path=path,
        kind=kind,
        orientation=orientation,
        camera=exif.camera(tags),
        focal_hint=exif.focal_hint(tags, width, height),
        taken=exif.taken(tags),
        place=exif.place(tags),
        altitude=exif.altitude(tags),
        gimbal=exif.gimbal(vips.field(image, "xmp-data", b"")),
        channels=channels,
        dtype=np.dtype(vips.DTYPES[image.format]).name,
        bits=8 if image.format == "uchar" else 16,
        has_coarse_colour=vips.field(image, "jpeg-chroma-subsample", "") == "4:2:0",  # libvips's word for any such
        profile=_profile(image, channels),
        resolution=image.xres if image.xres > 1 else None,  # 1 is libvips's word for unknown
        tags=tags,
    )


def check_readable(name: str, path: Path) -> None:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise StitchError(f"{name} is not a regular file. Save it to a file, and give that.")
        path.open("rb").close()
    except FileNotFoundError:
        raise StitchError(f"{name} does not exist. Check its name and folder.") from None
    except OSError as error:
        raise StitchError(f"{name} cannot be opened ({error.strerror}). Check its path and permissions.") from None
    if not status.st_size:
        raise StitchError(f"{name} is empty. Use an intact copy of it, or leave it out.")


def _profile(image: vips.Image, channels: int) -> bytes | None:
    profile: bytes = vips.field(image, "icc-profile-data", b"")
    return profile if profile[_PROFILE_SPACE] == (b"GRAY" if channels == 1 else b"RGB ") else None
