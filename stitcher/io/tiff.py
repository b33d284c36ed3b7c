"""Writes deflated TIFFs. libvips would compress on one thread; ISA-L takes under half its time, on every worker."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from isal import isal_zlib

from stitcher.io import vips
from stitcher.io.exif import MILLIMETRES_PER_INCH
from stitcher.io.signature import SOFTWARE
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.workers import Workers

CLASSIC_TIFF_BYTES = 4_000_000_000  # offsets end at 2³², and deflate can add a little to noise
TILE = 256  # pixels
_XMP_TAG = 700


def write_tiled(image: vips.Image, path: Path, workers: Workers) -> None:
    """With the image's profile, XMP and resolution."""
    xmp = vips.field(image, "xmp-data", b"")
    write_blocks(
        path,
        tiles_in(vips.bands_of_rows(image, TILE)),
        (image.height, image.width, image.bands),
        vips.DTYPES[image.format],
        workers,
        tile=(TILE, TILE),
        resolution=(image.xres * MILLIMETRES_PER_INCH,) * 2,
        iccprofile=vips.field(image, "icc-profile-data", None),
        extratags=[(_XMP_TAG, "B", len(xmp), xmp, False)] if xmp else [],
    )


def write_blocks(
    path: Path,
    blocks: Iterable[Pixels],
    shape: tuple[int, int, int],
    dtype: type[np.generic],
    workers: Workers,
    **options: Any,
) -> None:
    """`blocks` are the tiles or strips that tifffile's `options` state. Of 2 or 4 bands, the last is alpha."""
    height, width, bands = shape
    with closing(workers.stream(packed, blocks, ahead=width // TILE + 2 * workers.jobs)) as deflated:
        tifffile.imwrite(
            path,
            deflated,
            shape=shape if bands > 1 else shape[:2],
            dtype=dtype,
            bigtiff=math.prod((height + TILE, width + TILE, bands, np.dtype(dtype).itemsize)) > CLASSIC_TIFF_BYTES,
            photometric="minisblack" if bands < 3 else "rgb",
            planarconfig="contig" if bands > 1 else None,
            extrasamples=["unassalpha"] if bands in (2, 4) else None,
            compression="adobe_deflate",
            predictor=True,
            resolutionunit="inch",
            software=SOFTWARE,
            metadata=None,
            **options,
        )


def tiles_in(bands: Iterable[Pixels]) -> Iterator[Pixels]:
    for band in bands:
        for left in range(0, band.shape[1], TILE):
            tile = band[:, left : left + TILE]
            missing = [(0, TILE - tile.shape[0]), (0, TILE - tile.shape[1]), (0, 0)]
            yield tile if tile.shape[:2] == (TILE, TILE) else np.pad(tile, missing)


def packed(block: Pixels) -> bytes:
    differences = block.copy()  # TIFF's horizontal predictor
    differences[:, 1:] -= block[:, :-1]
    return isal_zlib.compress(differences.data)
