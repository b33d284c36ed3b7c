"""Reads TIFFs with tifffile: only the strips or tiles that are needed, and a band of them at a time."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from stitcher.geometry.box import Box
from stitcher.io import colour, exif, instrument, vips
from stitcher.io.exif import Header, Plane, UnsupportedError
from stitcher.model.view import Acquisition
from stitcher.runtime.arrays import Pixels

_BAND_PIXELS = 2**25  # decoded at once
_COLOUR_SAMPLES = {"MINISWHITE": 1, "MINISBLACK": 1, "PALETTE": 1, "RGB": 3, "YCBCR": 3, "CIELAB": 3, "SEPARATED": 4}
_TEXT_TAGS = ("Make", "Model", "Software", "Artist", "Copyright")
_NOT_RATIONAL = ("ISOSpeedRatings", "SubjectArea", "SubjectLocation", "GPSVersionID")

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # or it prints its remarks on untidy tags


def header(path: Path) -> Header:
    with TiffFile(path) as file:
        page = _picture(file)
        _check_whole(file, page)
        acquisition, planes = _planes(file, page)
        is_grey = _COLOUR_SAMPLES[_model(page)] == 1 and (page.colormap is None or _palette(page).shape[1] == 1)
        dtype = _converted(np.zeros((1, 1, page.samplesperpixel), page.dtype), page, planes[0].band).dtype
        is_packed = dtype == page.dtype == np.uint16 or page.dtype == np.float64
        xmp, unit = page.tags.valueof("XMP", b""), int(page.tags.valueof("ResolutionUnit", 2))
        pixels, units = page.tags.valueof("XResolution", (0, 0))[:2] if unit in (2, 3) else (0, 0)
        resolution = pixels / units / exif.MILLIMETRES_PER_UNIT[unit] if units else None
        return Header(
            "tiff",
            page.imagewidth,
            page.imagelength,
            1 if is_grey or planes[0].band is not None else 3,
            dtype.name,
            bits=page.bitspersample if is_packed else 0,
            orientation=int(turn) if isinstance(turn := page.tags.valueof("Orientation"), int) else 1,
            profile=page.iccprofile,
            resolution=1000 / acquisition.pixel_size[0] if acquisition and acquisition.pixel_size else resolution,
            tags=_tags(page),
            xmp=xmp.encode() if isinstance(xmp, str) else bytes(xmp),
            acquisition=acquisition,
            planes=planes,
        )


def tags_of(path: Path) -> dict[str, str]:
    """The EXIF of a RAW file that is a TIFF inside."""
    with TiffFile(path) as file:
        return _tags(file.pages.first)


def bands(path: Path, plane: Plane, box: Box, rows: int, verbatim: bool = False) -> Iterator[Pixels]:
    """Grey or RGB, perhaps with alpha, from the top down. All but the last have a multiple of `rows` rows.

    Floats come as finite float32, unless `verbatim`.
    """
    with TiffFile(path) as file:
        page = next((page for page in [file.pages.first] if page.offset == plane.offset), None)
        if page is None:
            file.filehandle.seek(plane.offset)
            page = TiffPage(file, 0)
        if box & Box(0, 0, page.imagewidth, page.imagelength) != box:
            raise ValueError("its pixels do not have the size that its header gave")
        if _needs_libtiff(page):
            index = [other.offset for other in file.pages].index(plane.offset)
            yield np.ascontiguousarray(imagecodecs.tiff_decode(path.read_bytes(), index, asrgb=True)[box.slices])
            return
        least = 1 if page.is_final else 4 * (page.tilelength or page.rowsperstrip)  # few are then decoded twice
        height = math.ceil(max(least, _BAND_PIXELS / box.width) / rows) * rows
        for top in range(box.top, box.bottom, height):
            samples = _samples(page, box & Box(box.left, top, box.right, top + height), plane.skipped)
            yield _converted(samples, page, plane.band, verbatim)


def _picture(file: TiffFile) -> TiffPage:
    if not file.pages:
        raise ValueError("it has no page")
    return next((page for page in _pages(file) if not page.is_reduced), file.pages.first)


def _pages(file: TiffFile) -> Iterator[TiffPage]:
    return (page.aspage() for page in file.pages)


def _model(page: TiffPage) -> str:
    if "PhotometricInterpretation" not in page.tags:  # the tag is required, but not all writers know
        return "RGB" if page.samplesperpixel > 2 else "MINISWHITE" if page.bitspersample == 1 else "MINISBLACK"
    return str(getattr(page.photometric, "name", page.photometric))


def _check_whole(file: TiffFile, page: TiffPage) -> None:
    """Refuses a file of which only a part would be stitched."""
    if _model(page) not in _COLOUR_SAMPLES:
        raise UnsupportedError(f"has the colour model {_model(page)}. Convert it to grey or RGB.")
    if page.dtype is None or page.dtype.kind == "c" or (page.dtype.kind != "f" and page.dtype.itemsize > 4):
        raise UnsupportedError(f"has samples of type {page.dtype}. Convert it to 8 or 16 bits.")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise UnsupportedError(f"has the compression {name}, for which there is no decoder. Save it with LZW or ZIP.")
    if _needs_libtiff(page) and page.shaped[0] > 1 and page.subsampling != (1, 1):
        raise UnsupportedError(
            "has subsampled YCbCr in separate planes, for which there is no decoder. Save it as RGB."
        )
    if page.imagedepth > 1 or (_has_bands(page) and _model(page) not in ("MINISBLACK", "RGB")):
        raise UnsupportedError("has a volume or extra bands in a form that is not read. Save it as an OME-TIFF.")


def _has_bands(page: TiffPage) -> bool:
    """Other than colour and alpha."""
    extra = page.samplesperpixel - _COLOUR_SAMPLES[_model(page)]
    return extra > 1 or bool(extra and EXTRASAMPLE.UNSPECIFIED in page.extrasamples)


def _planes(file: TiffFile, page: TiffPage) -> tuple[Acquisition | None, tuple[Plane, ...]]:
    pages = [other for other in _pages(file) if other.offset == page.offset or not _is_derived(other, page)]
    places = [Plane(other.offset) for other in pages]
    stated = max((file.imagej_metadata or {}).get("images", 1), page.tags["UIC2tag"].count if page.is_stk else 1)
    if stated > len(pages):
        if not page.is_final or page.dataoffsets[0] + stated * page.nbytes > file.filehandle.size:
            raise ValueError("it ends before its last plane")
        places = [Plane(page.offset, skipped) for skipped in range(stated)]
    acquisition, order = instrument.described(file, page, len(places))
    if any((other.shaped, other.dtype) != (page.shaped, page.dtype) for other in pages):
        raise UnsupportedError("has pages of different sizes or types. Save those to stitch in a file of their own.")
    bands: Sequence[int | None] = range(page.samplesperpixel) if _has_bands(page) else [None]
    is_ramp = page.colormap is not None and (file.is_ome or (np.diff(_palette(page) * 1.0, axis=0) >= 0).all())
    is_inverted = _model(page) == "MINISWHITE" and page.bitspersample >= 8
    if acquisition and page.samplesperpixel == 1 and (is_ramp or is_inverted):
        bands = [0]  # an instrument's palette only says how to show the values
    return acquisition, tuple(places[k]._replace(band=band) for k in order for band in bands)


def _is_derived(other: TiffPage, page: TiffPage) -> bool:
    """A mask, a thumbnail or a pyramid's level. Many writers do not mark those, but they keep the picture's shape."""
    scale = other.imagewidth / page.imagewidth
    return other.is_reduced or other.is_mask or (scale < 0.75 and abs(page.imagelength * scale - other.imagelength) < 2)


def _needs_libtiff(page: TiffPage) -> bool:
    """tifffile makes RGB of YCbCr only within a modern, interleaved JPEG."""
    is_plain_jpeg = page.compression == COMPRESSION.JPEG and page.shaped[0] == 1
    return page.compression == COMPRESSION.OJPEG or (page.photometric == PHOTOMETRIC.YCBCR and not is_plain_jpeg)


def _samples(page: TiffPage, box: Box, skipped: int) -> Pixels:
    """(rows, columns, samples), as stored."""
    (planes, _, height, width, interleaved), file = page.shaped, page.parent.filehandle
    if page.is_final and planes == 1 and box.width == width:  # reading whole rows is quicker than mapping them
        dtype, row = np.dtype(page.dtype).newbyteorder(page.parent.byteorder), width * interleaved
        start = page.dataoffsets[0] + skipped * page.nbytes + box.top * row * dtype.itemsize
        if start + box.height * row * dtype.itemsize > file.size:
            raise ValueError("it ends before its last pixels")
        file.seek(start)
        return file.read_array(dtype, box.height * row).reshape(box.height, width, -1)
    samples = np.zeros((box.height, box.width, planes, interleaved), page.dtype)
    if page.is_final:  # uncompressed, perhaps in a single strip
        dtype = samples.dtype.newbyteorder(page.parent.byteorder)
        stored = file.memmap_array(
            dtype, (planes, height, width, interleaved), page.dataoffsets[0] + skipped * page.nbytes
        )
        samples[:] = np.moveaxis(stored, 0, 2)[box.slices]
        return samples.reshape(box.height, box.width, -1)
    rows, columns = page.tilelength or page.rowsperstrip, page.tilewidth or width
    numbers = np.arange(math.prod(page.chunked)).reshape(planes, -1, math.ceil(width / columns))
    wanted = numbers[:, box.top // rows : -(-box.bottom // rows), box.left // columns : -(-box.right // columns)]
    for number in wanted.ravel().tolist():
        file.seek(page.dataoffsets[number])
        if len(data := file.read(page.databytecounts[number])) < page.databytecounts[number]:
            raise ValueError("it ends before its last pixels")
        segment, (plane, _, top, left, _), _ = page.decode(
            data or None, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader
        )
        if segment is not None:  # a sparse file leaves out empty tiles
            area = Box.of(segment[0]).moved(left, top)
            samples[(*(area & box).within(box), plane)] = segment[0][(area & box).within(area)]
    return samples.reshape(box.height, box.width, -1)


def _converted(samples: Pixels, page: TiffPage, band: int | None, verbatim: bool = False) -> Pixels:
    model, count = _model(page), _COLOUR_SAMPLES[_model(page)]
    white = 1 if samples.dtype.kind == "f" else 2**page.bitspersample // (2 if samples.dtype.kind == "i" else 1) - 1
    if samples.dtype.kind == "f" and verbatim:
        samples = samples.astype(np.promote_types(samples.dtype, np.float32), copy=False)
    elif samples.dtype.kind == "f":
        samples = np.nan_to_num(samples.astype(np.float32, copy=False), copy=False, posinf=0, neginf=0)
    elif samples.dtype == bool:
        samples = samples.view(np.uint8)
    if band is not None:
        return np.ascontiguousarray(samples[..., band : band + 1])
    pixels, alpha = samples[..., :count], samples[..., count:]
    if EXTRASAMPLE.ASSOCALPHA in page.extrasamples and alpha.size and model != "PALETTE":
        np.copyto(pixels, np.minimum(pixels / np.where(alpha, alpha, 1) * white, white), "unsafe", alpha != white)
    if model == "MINISWHITE":
        pixels = white - pixels
    elif model == "PALETTE":
        pixels = _palette(page)[pixels[..., 0]]
    elif model == "CIELAB":
        pixels = colour.from_lab(pixels)
    elif model == "SEPARATED":
        pixels = vips.to_array(colour.from_inks(vips.from_array(np.ascontiguousarray(pixels)), page.iccprofile))
    elif page.bitspersample >= 8 and not alpha.size:
        return samples
    if page.bitspersample < 8 and model != "PALETTE":
        pixels = (pixels * (255 / white) + 0.5).astype(np.uint8)
    opaque = (alpha > white / 2) * pixels.dtype.type(colour.white(pixels.dtype))
    return np.concatenate([pixels, opaque], 2) if alpha.size else pixels


def _palette(page: TiffPage) -> Pixels:
    """(entries, 1 or 3), in 8 bits. Old writers put 8-bit values where TIFF asks for 16."""
    colours = np.asarray(page.colormap).T
    colours = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    return colours[:, :1] if (colours == colours[:, :1]).all() else colours


def _tags(page: TiffPage) -> dict[str, str]:
    """In the names and forms of `exif.tags_of`."""
    found: dict[str, Any] = {name: page.tags.valueof(name) for name in _TEXT_TAGS}
    for directory in map(page.tags.valueof, ("ExifTag", "GPSTag")):
        found |= directory if isinstance(directory, dict) else {}
    return {name.replace("Subsec", "SubSec"): text for name, value in found.items() if (text := _text(name, value))}


def _text(name: str, value: object) -> str:
    if isinstance(value, tuple) and name not in _NOT_RATIONAL:
        return " ".join(f"{above}/{below}" for above, below in zip(value[::2], value[1::2], strict=False))
    return str(value).strip() if isinstance(value, str | int) else ""
