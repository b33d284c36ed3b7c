"""Opens a photo: learns what it is without decoding it."""

import stat
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stitcher.io import decoders, exif
from stitcher.io.inputs import natural_order
from stitcher.io.read import ArraySource, FileSource
from stitcher.io.stacks import with_planes
from stitcher.model.options import MAX_PHOTO_PIXELS
from stitcher.model.view import ORIENTATIONS, View
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.errors import StitchError

_ARRAY_TYPES = tuple(map(np.dtype, ("uint8", "uint16", "uint32", "int8", "int16", "int32", "float32")))
_PROFILE_SPACE = slice(16, 20)  # the bytes of an ICC profile that name the kind of pixel it is for


def ranked(views: Iterable[View]) -> list[View]:
    """The views in an order that does not depend on how they were given, each with its rank as its `id`."""
    return [replace(view, id=rank) for rank, view in enumerate(sorted(views, key=_rank))]


def _rank(view: View) -> tuple[Any, ...]:
    """Files by the time taken, their name and their path; then arrays, by their pixels."""
    if arrays := [plane.pixels for plane in view.planes if isinstance(plane, ArraySource)]:
        return 2, [zlib.crc32(pixels.data) for pixels in arrays], view.box
    path = view.path or Path()
    return view.taken is None, view.taken, natural_order(path.name), path.parent.resolve()


def open_photo(id: int, source: str | Pixels) -> View:
    """Takes a file's name, or an array: grey, RGB, RGBA, or with any other number of channels last."""
    photo = _open_file(id, source) if isinstance(source, str) else _open_array(id, source)
    if not photo.box.area:
        raise StitchError(f"{photo.name} has no pixels. Use an intact copy of it, or leave it out.")
    if photo.box.area > MAX_PHOTO_PIXELS:
        raise StitchError(
            f"{photo.name} has {photo.width:,} × {photo.height:,} pixels, over the limit of "
            f"{MAX_PHOTO_PIXELS // 10**6:,} megapixels for one photo. Scale it down, or cut it into parts."
        )
    return photo


def _open_array(id: int, pixels: Pixels) -> View:
    name = f"array {id}"
    is_picture = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= max(4, min(pixels.shape[:2])))
    if not is_picture or not pixels.size or pixels.dtype not in _ARRAY_TYPES:
        raise StitchError(
            f"{name} is {pixels.dtype} with shape {pixels.shape}. Give integers of up to 32 bits, or float32, with "
            "shape (height, width) or (height, width, channels)."
        )
    height, width, bands = np.atleast_3d(pixels).shape
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise StitchError(f"{name} has values that are not finite. Replace them, as numpy.nan_to_num does.")
    is_colour = bands == 3 or (bands == 4 and pixels.dtype.kind == "u")
    parts = [pixels] if is_colour or bands == 1 else np.moveaxis(pixels, 2, 0)
    planes = [ArraySource(np.ascontiguousarray(part), 3 if is_colour else 1) for part in parts]
    dtype, bits = pixels.dtype.name, 8 * pixels.itemsize
    view = View(id, name, planes[0], width, height, index=id, channels=planes[0].channels, dtype=dtype, bits=bits)
    return with_planes(view, planes, None)


def _open_file(id: int, name: str) -> View:
    path = Path(name).absolute()  # pixels are read later, perhaps from another working directory
    check_readable(name, path)
    with decoders.reading(name):
        header = decoders.header(path)
    orientation = header.orientation if header.orientation in ORIENTATIONS else 1
    width, height = (header.height, header.width) if orientation > 4 else (header.width, header.height)
    fits = (header.profile or b"")[_PROFILE_SPACE] == (b"GRAY" if header.channels == 1 else b"RGB ")
    view = View(
        id,
        name,
        FileSource(name, path, header),
        width,
        height,
        index=id,
        camera=exif.camera(header.tags),
        focal_hint=exif.focal_hint(header.tags, width, height),
        taken=exif.taken(header.tags),
        place=exif.place(header.tags),
        altitude=exif.altitude(header.tags),
        gimbal=exif.gimbal(header.xmp),
        channels=header.channels,
        dtype=header.dtype,
        bits=header.bits or 8 * np.dtype(header.dtype).itemsize,
        profile=header.profile if fits else None,
        has_coarse_colour=header.has_coarse_colour,
        path=path,
        kind=header.kind,
        orientation=orientation,
        resolution=header.resolution if (header.resolution or 0) > 1.001 else None,  # libvips writes 1 for unknown
        tags=header.tags,
    )
    planes = [FileSource(name, path, header, k) for k in range(len(header.planes) or 1)]
    return with_planes(view, planes, header.acquisition)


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
