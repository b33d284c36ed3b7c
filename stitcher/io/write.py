"""Writes a panorama, and says beforehand whether that can be done without loss."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from stitcher.geometry.canvas import Canvas
from stitcher.io import colour, vips, vips_stream
from stitcher.io.atomic import real, replacing
from stitcher.io.encoders import DEEP_ZOOM, TIFF, encoder_for, tiles_of
from stitcher.io.inputs import identity
from stitcher.io.metadata import describe
from stitcher.io.signature import POSITIONS_SUFFIX, PROJECT_SUFFIX, REPORT_SUFFIXES, SOFTWARE, is_ours
from stitcher.model.options import MAX_CANVAS_PIXELS, MAX_CANVAS_SIDE
from stitcher.model.view import Acquisition, Picture, View
from stitcher.runtime import lazy
from stitcher.runtime.arrays import Floats, Pixels
from stitcher.runtime.errors import StitchError
from stitcher.runtime.workers import Workers

if TYPE_CHECKING:
    from stitcher.io import exr, geotiff, ome_tiff
    from stitcher.model.geo import Georeference
else:
    exr, ome_tiff = lazy.module("stitcher.io.exr"), lazy.module("stitcher.io.ome_tiff")
    geotiff = lazy.module("stitcher.io.geotiff")

_ONE_WORKER = Workers()


def check_output(path: Path, inputs: Sequence[str | Pixels], force: bool) -> None:
    """Raises unless a panorama can be written to `path` without destroying an input or, unforced, another's file."""
    encoder = encoder_for(path)
    check_file(path, inputs, force)
    if encoder is DEEP_ZOOM:
        names = [name for name in inputs if isinstance(name, str)]
        with probing(path, "-o"):
            _check_tiles(tiles_of(real(path)), names, may_replace=force or is_ours(path))


def check_map_output(path: Path, strip_metadata: bool, asked: str = "") -> None:
    """`asked` is what chose the format, if not the path."""
    if strip_metadata:
        raise StitchError("A map states its location, which --strip-metadata forbids. Leave out that or --geo.")
    if encoder_for(path) is not TIFF or is_ome(path):
        raise StitchError(f"{asked or path} is not a GeoTIFF. Write a plain .tif, or leave out --geo.")


def check_project_output(path: Path, inputs: Sequence[str | Pixels], force: bool) -> None:
    if path.suffix.lower() != PROJECT_SUFFIX:
        raise StitchError(f"{path} is not the name of a Hugin project. End it in {PROJECT_SUFFIX}.")
    check_file(path, inputs, force, option="--project")


def check_positions_output(path: Path, inputs: Sequence[str | Pixels], force: bool) -> None:
    if path.suffix.lower() != POSITIONS_SUFFIX:
        raise StitchError(f"{path} is not the name of a file of positions. End it in {POSITIONS_SUFFIX}.")
    check_file(path, inputs, force, option="--save-positions")


def check_report_output(path: Path, inputs: Sequence[str | Pixels], force: bool) -> None:
    if path.suffix.lower() not in REPORT_SUFFIXES:
        raise StitchError(f"{path} is not the name of a web page. Give --report a name that ends in .html.")
    check_file(path, inputs, force, option="--report")


def check_file(path: Path, inputs: Sequence[str | Pixels], force: bool, option: str = "-o") -> None:
    """The same for any file that we write. `option` is the one that names it."""
    another = f"Choose another name with {option}"
    with probing(path, option):
        folder = real(path).parent
        if not folder.is_dir():
            raise StitchError(f"The folder of {path} does not exist. Create it, or choose another.")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise StitchError(f"The folder of {path} is not writable. Choose another.")
        if not path.exists():
            return
        if not path.is_file():
            raise StitchError(f"{path} is a folder or a device. Give the name of a file with {option}.")
        if identity(path) in (identity(name) for name in inputs if isinstance(name, str)):
            raise StitchError(f"{path} is one of the photos or other inputs, and is never overwritten. {another}.")
        if not force and path.stat().st_size and not is_ours(path):
            raise StitchError(f"{path} exists, and stitch did not write it. {another}, or add --force.")
        if not force and not os.access(path, os.W_OK):
            raise StitchError(f"{path} is write-protected. {another}, or add --force.")


@contextmanager
def probing(path: Path, option: str) -> Iterator[None]:
    """Turns the system's refusal to look at a place for output into an error that names it."""
    try:
        yield
    except OSError as error:
        raise StitchError(f"{path} cannot be written ({error.strerror}). Choose another name with {option}.") from None


def _check_tiles(folder: Path, inputs: Sequence[str], may_replace: bool) -> None:
    if any(real(name).is_relative_to(folder) for name in inputs):
        raise StitchError(f"The tiles would replace {folder}, which holds photos. Choose another name with -o.")
    if not may_replace and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise StitchError(f"{folder} exists, and stitch did not write it. Choose another name with -o, or add --force.")


def check_size(path: Path, width: int, height: int) -> None:
    """Raises if a picture of this size is past the canvas limit, or too large for the format of `path`."""
    encoder = encoder_for(path)
    side, area = max(width, height), width * height
    fit = min((encoder.max_side / side) ** 2 * area, MAX_CANVAS_PIXELS)
    if fit >= area:
        return
    megapixels = 0.98 * fit / 1e6  # a little under, so that no rounding takes it back over
    remedy = f"--max-megapixels {int(megapixels) if megapixels >= 10 else float(f'{megapixels * 0.95:.2g}')}"
    size = f"{path} would be {width:,} × {height:,} pixels"
    if side > MAX_CANVAS_SIDE or area > MAX_CANVAS_PIXELS:
        limit = f"{MAX_CANVAS_PIXELS // 10**9} gigapixels or {MAX_CANVAS_SIDE:,} a side"
        raise StitchError(f"{size}, over the limit of {limit}. Add {remedy}, or choose another --projection.")
    raise StitchError(
        f"{size}, and {encoder.name} holds at most {encoder.max_side:,} a side. Write a .tif or .dzi, or add {remedy}."
    )


def write_picture(
    path: Path,
    picture: Picture,
    photos: Sequence[View],
    *,
    quality: int,
    strip_metadata: bool,
    workers: Workers = _ONE_WORKER,
) -> None:
    """Encodes the strips as they come. If anything fails, a file already at `path` stays as it was."""
    check_size(path, picture.width, picture.height)
    encoder, format = encoder_for(path), picture.format
    alpha = picture.has_gaps and encoder.has_alpha
    bits = format.bits if encoder.has_16_bits else 8

    def save(image: vips.Image) -> None:
        if strip_metadata and format.profile:  # without its profile, a picture is shown as sRGB
            image = colour.to_srgb(image, format.profile)
        if bits < format.bits:
            image = colour.to_8_bits(image)
        elif format.dropped_bits:
            image = image >> ([format.dropped_bits] * format.channels + [0] * alpha)
        image = image.copy(interpretation=colour.INTERPRETATIONS[format.channels, bits])
        image = describe(image, picture, [] if strip_metadata else photos, has_exif=encoder.has_exif)
        if strip_metadata:
            image.remove("icc-profile-data")
        elif format.profile:
            image.set_type(vips.BLOB, "icc-profile-data", format.profile)
        assert encoder.save
        encoder.save(image, draft, quality, workers)

    tiles = [tiles_of(real(path))] if encoder is DEEP_ZOOM else []
    with replacing(path, *tiles) as draft, closing(picture.strips(alpha)) as strips:
        vips_stream.encode(
            strips, (picture.height, picture.width, format.channels + alpha), format.bits, save, encoder.patience
        )


def write_light(path: Path, picture: Picture, light: Floats | None = None) -> None:
    """As `write_picture`, to OpenEXR."""
    with replacing(path) as draft:
        exr.write(draft, picture, SOFTWARE, light)


def is_ome(path: Path) -> bool:
    return path.name.lower().endswith((".ome.tif", ".ome.tiff"))


def write_planes(
    path: Path, planes: Sequence[Picture], stated: Acquisition, *, strip_metadata: bool, workers: Workers
) -> None:
    """As `write_picture`, to a TIFF that keeps each plane's values. An .ome.tif gets a pyramid too."""
    check_size(path, planes[0].width, planes[0].height)
    if strip_metadata:  # the values stay as they are
        planes = [replace(plane, format=replace(plane.format, profile=None)) for plane in planes]
    with replacing(path) as draft:
        ome_tiff.write_planes(draft, planes, stated, is_ome(path), workers)


def write_map(path: Path, picture: Picture, geo: "Georeference", canvas: Canvas, workers: Workers) -> None:
    """As `write_picture`, to a Cloud Optimized GeoTIFF."""
    check_size(path, picture.width, picture.height)
    with replacing(path) as draft:
        geotiff.write(draft, picture, geo.epsg, geo.top_left(canvas), geo.pixel_size(canvas), workers)


def path_from(folder: Path, path: Path) -> Path:
    """How a file in `folder` refers to `path`: relatively, unless that is on another Windows drive."""
    try:
        return Path(os.path.relpath(path, folder))
    except ValueError:
        return path.absolute()
