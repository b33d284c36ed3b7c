"""Writes a Cloud Optimized GeoTIFF: all directories first, then the tiles, from the smallest overview to full size.

Tiles are made in the opposite order, so each level waits, compressed, in a temporary file.
"""

import math
import shutil
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain, islice, repeat
from pathlib import Path

import cv2
import numpy as np
import tifffile
from isal import isal_zlib

from stitcher.io.signature import SOFTWARE
from stitcher.io.tiff import CLASSIC_TIFF_BYTES, TILE, packed, tiles_in
from stitcher.model.view import Picture
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.workers import Workers

_PIXEL_SCALE, _TIE_POINT, _GEO_KEYS = 33550, 33922, 34735  # tags
_MODEL_TYPE, _RASTER_TYPE, _PROJECTED_CRS = 1024, 1025, 3072  # keys
_PROJECTED = _PIXEL_IS_AREA = 1
_REDUCED, _MASK = 1, 4  # bits of a subfile's type


def write(
    path: Path, picture: Picture, epsg: int, top_left: tuple[float, float], pixel_size: float, workers: Workers
) -> None:
    """`top_left` is the easting and northing of the first pixel's outer corner, in metres as `pixel_size` is."""
    count = 1 + max(0, math.ceil(math.log2(max(picture.width, picture.height) / TILE)))
    predicts = np.dtype(picture.format.dtype).kind != "f"
    keys = [1, 1, 0, 3, _MODEL_TYPE, 0, 1, _PROJECTED, _RASTER_TYPE, 0, 1, _PIXEL_IS_AREA, _PROJECTED_CRS, 0, 1, epsg]
    tags = [
        (_PIXEL_SCALE, "d", 3, (pixel_size, pixel_size, 0), False),
        (_TIE_POINT, "d", 6, (0, 0, 0, *top_left, 0), False),
        (_GEO_KEYS, "H", len(keys), keys, False),
    ]

    def deflated(numbered: tuple[int, Pixels]) -> tuple[int, bytes, bytes]:
        level, tile = numbered
        colour = packed(tile[..., :-1]) if predicts else isal_zlib.compress(tile[..., :-1].tobytes())
        return level, colour, isal_zlib.compress(np.packbits(tile[..., -1] > 0).data)

    with ExitStack() as stack:
        spools = [stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for _ in range(count)]
        sizes: list[list[int]] = [[] for _ in spools]  # of each tile, then of its mask
        tiles = _pyramid(stack.enter_context(closing(_bands(picture))), count)
        with closing(workers.stream(deflated, tiles, picture.width // TILE + workers.jobs)) as blocks:
            for level, *both in blocks:
                sizes[level] += map(spools[level].write, both)
        _write_directories(path, picture, sizes, predicts, tags)
        starts = {}
        with path.open("ab") as file:
            for level in reversed(range(count)):
                starts[level] = file.tell()
                spools[level].seek(0)
                shutil.copyfileobj(spools[level], file)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for index, page in enumerate(list(tiff.pages)):
            level, is_mask = divmod(index, 2)
            offsets = np.cumsum([starts[level], *sizes[level][:-1]]).tolist()
            page.aspage().tags["TileOffsets"].overwrite(offsets[is_mask::2])
            page.aspage().tags["TileByteCounts"].overwrite(sizes[level][is_mask::2])


def _write_directories(
    path: Path,
    picture: Picture,
    sizes: Sequence[Sequence[int]],
    predicts: bool,
    tags: Sequence[tuple[int, str, int, object, bool]],
) -> None:
    """Of each level and of its mask, with empty tiles."""
    format, is_big = picture.format, sum(sum(each) + 8 * len(each) for each in sizes) > CLASSIC_TIFF_BYTES
    with tifffile.TiffWriter(path, bigtiff=is_big, ome=False) as file:
        for level, blocks in enumerate(sizes):
            shape = -(-picture.height // 2**level), -(-picture.width // 2**level)
            for is_mask in (False, True):
                is_first, is_rgb = not (level or is_mask), format.channels > 1 and not is_mask
                file.write(
                    repeat(b"", len(blocks) // 2),
                    shape=(*shape, format.channels) if is_rgb else shape,
                    dtype=bool if is_mask else format.dtype,
                    photometric="mask" if is_mask else "rgb" if is_rgb else "minisblack",
                    tile=(TILE, TILE),
                    compression="adobe_deflate",
                    predictor=predicts and not is_mask,
                    subfiletype=_REDUCED * bool(level) | _MASK * is_mask,
                    iccprofile=format.profile if is_first else None,
                    extratags=tags if is_first else None,
                    software=SOFTWARE,
                    metadata=None,
                )


def _bands(picture: Picture) -> Generator[Pixels, None, None]:
    """As high as a tile, with a last channel of alpha."""
    with closing(picture.strips(True)) as strips:
        rows = chain.from_iterable(strips)
        while some := list(islice(rows, TILE)):
            yield picture.format.at_own_scale(np.array(some))


def _pyramid(bands: Iterable[Pixels], levels: int) -> Iterator[tuple[int, Pixels]]:
    """Each tile with its level. Those of one level come in order."""
    waiting: list[list[Pixels]] = [[] for _ in range(levels)]
    for band in chain(bands, [None]):
        waiting[0] += [] if band is None else [band]
        for level, parts in enumerate(waiting):
            if parts and (band is None or sum(map(len, parts)) == TILE):
                whole = np.concatenate(parts)
                parts.clear()
                yield from zip(repeat(level), tiles_in([whole]))
                if level + 1 < levels:
                    waiting[level + 1].append(_halved(whole))


def _halved(band: Pixels) -> Pixels:
    """The mean of the pixels that show, so that gaps leave no dark rim."""
    if len(band) % 2 or band.shape[1] % 2:
        band = np.pad(band, [(0, len(band) % 2), (0, band.shape[1] % 2), (0, 0)], "edge")
    work = band.astype(np.result_type(band, np.float32))
    work[..., -1] = 1
    work[band[..., -1] == 0] = 0
    half = cv2.resize(work, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    half = half / np.maximum(half[..., -1:], 0.25)
    return np.asarray(half if band.dtype.kind == "f" else np.rint(half), band.dtype)
