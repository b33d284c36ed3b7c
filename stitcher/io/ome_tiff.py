"""Writes planes of any type of sample as an OME-TIFF, one after the other as they are rendered."""

import math
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path
from typing import IO
from xml.etree.ElementTree import Element, SubElement, tostring

import cv2
import numpy as np
import tifffile
from isal import isal_zlib

from stitcher.io.signature import SOFTWARE
from stitcher.io.tiff import CLASSIC_TIFF_BYTES, TILE, packed, tiles_in
from stitcher.model.view import Acquisition, Picture
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.workers import Workers

_SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_SMALLEST_LEVEL = 512  # pixels along the longer side
_MICROMETRES_PER_CENTIMETRE = 10_000


def write_planes(path: Path, planes: Sequence[Picture], stated: Acquisition, pyramid: bool, workers: Workers) -> None:
    """`planes` come by time, then z, then channel. A level waits in a temporary file until the one above is written."""
    first, format = planes[0], planes[0].format
    levels = max(0, math.ceil(math.log2(max(first.width, first.height) / _SMALLEST_LEVEL))) if pyramid else 0
    dtype = np.dtype(format.dtype)
    size = len(planes) * (first.height + TILE) * (first.width + TILE) * format.channels * dtype.itemsize
    shape = first.height, first.width, format.channels
    predicts = dtype.itemsize == 1 or (format.channels > 1 and dtype.kind != "f")  # differences of noise pack worse
    with ExitStack() as stack:
        file = stack.enter_context(tifffile.TiffWriter(path, bigtiff=1.4 * size > CLASSIC_TIFF_BYTES, ome=False))
        bands = stack.enter_context(closing(band for plane in planes for band in _rendered(plane)))
        for level in range(levels + 1):
            spool = stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) if level < levels else None
            tiles = tiles_in(_spooled(bands, spool))
            blocks = workers.stream(packed if predicts else _deflated, tiles, shape[1] // TILE + workers.jobs)
            step = stated.pixel_size and [each * 2**level for each in stated.pixel_size]
            file.write(
                stack.enter_context(closing(blocks)),
                shape=(len(planes), *shape) if format.channels > 1 else (len(planes), *shape[:2]),
                dtype=dtype,
                photometric="rgb" if format.channels > 1 else "minisblack",
                tile=(TILE, TILE),
                compression="adobe_deflate",
                predictor=predicts,
                subifds=None if level else levels or None,
                subfiletype=int(level > 0),
                description=None if level else _xml(first, len(planes), stated),
                resolution=(_MICROMETRES_PER_CENTIMETRE / step[0], _MICROMETRES_PER_CENTIMETRE / step[1])
                if step
                else None,
                resolutionunit="centimeter" if step else None,
                iccprofile=None if level else format.profile,
                software=SOFTWARE,
                metadata=None,
            )
            if spool:
                shape = -(-shape[0] // 2), -(-shape[1] // 2), shape[2]
                bands = stack.enter_context(closing(_read_back(spool, len(planes), shape, dtype)))


def _deflated(block: Pixels) -> bytes:
    return isal_zlib.compress(np.ascontiguousarray(block).data)


def _rendered(plane: Picture) -> Iterator[Pixels]:
    """In bands as high as a tile."""
    with closing(plane.strips(False)) as strips:
        rows = chain.from_iterable(strips)
        while some := list(islice(rows, TILE)):
            yield plane.format.at_own_scale(np.array(some))


def _spooled(bands: Iterable[Pixels], spool: IO[bytes] | None) -> Iterator[Pixels]:
    for band in bands:
        if spool:
            spool.write(_halved(band).data)
        yield band


def _halved(band: Pixels) -> Pixels:
    if len(band) % 2 or band.shape[1] % 2:
        band = np.pad(band, [(0, len(band) % 2), (0, band.shape[1] % 2), (0, 0)], "edge")
    work = band if band.dtype.name in ("uint8", "uint16", "int16", "float32") else band.astype(float)
    return cv2.resize(work, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA).astype(band.dtype, copy=False)


def _read_back(
    spool: IO[bytes], planes: int, shape: tuple[int, int, int], dtype: np.dtype
) -> Generator[Pixels, None, None]:
    spool.seek(0)
    for top in chain.from_iterable([range(0, shape[0], TILE)] * planes):
        size = min(TILE, shape[0] - top), *shape[1:]
        yield np.frombuffer(spool.read(math.prod(size) * dtype.itemsize), dtype).reshape(size)


def _xml(plane: Picture, count: int, stated: Acquisition) -> bytes:
    """tifffile's own would hold a random UUID, and would take a channel's name that looks escaped for markup."""
    samples, channels = plane.format.channels, count // (stated.depths * stated.times)
    kind = np.dtype(plane.format.dtype).name
    sizes = zip("XYCZT", (plane.width, plane.height, channels * samples, stated.depths, stated.times), strict=True)
    steps = zip("XYZ", (*(stated.pixel_size or (None, None)), stated.z_step), strict=True)
    root = Element("OME", xmlns=_SCHEMA, Creator=SOFTWARE)
    pixels = SubElement(
        SubElement(root, "Image", ID="Image:0"),
        "Pixels",
        {f"Size{axis}": str(size) for axis, size in sizes} | {f"PhysicalSize{a}": f"{b:.12g}" for a, b in steps if b},
        ID="Pixels:0",
        DimensionOrder="XYCZT",
        Type={"float32": "float", "float64": "double"}.get(kind, kind),
        Interleaved=str(samples > 1).lower(),
    )
    for k, name in enumerate(stated.names if len(stated.names) == channels else [""] * channels):
        SubElement(pixels, "Channel", {"Name": name} if name else {}, ID=f"Channel:0:{k}", SamplesPerPixel=str(samples))
    SubElement(pixels, "TiffData", IFD="0", PlaneCount=str(count))
    text: bytes = tostring(root, "us-ascii")
    return b'<?xml version="1.0" encoding="UTF-8"?>' + text
