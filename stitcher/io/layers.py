"""Writes warped photos as TIFFs that carry their place on the canvas, as enblend and image editors take them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np

from stitcher.geometry.box import Box
from stitcher.io.atomic import drafting, real
from stitcher.io.signature import is_ours
from stitcher.io.tiff import write_blocks
from stitcher.io.write import check_file, probing
from stitcher.model.view import Picture, PixelFormat
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.errors import StitchError
from stitcher.runtime.workers import Workers

_NAME, _ANY_NAME = "layer{:04}.tif", re.compile(r"layer\d{4,}\.tif")
_RESOLUTION = 150  # pixels per inch, as nona writes; a TIFF gives its position in inches
_X_POSITION, _Y_POSITION, _FULL_WIDTH, _FULL_HEIGHT = 286, 287, 33300, 33301  # TIFF tags
_STRIP_ROWS = 64  # of the TIFF: enough for deflate to work well, and few enough to share among the workers


def check_layers_output(folder: Path, inputs: Sequence[str | Pixels], force: bool) -> None:
    """Raises unless layers can be written to the folder without destroying an input or, unforced, another's file."""
    with probing(folder, "--layers"):
        if not folder.is_dir():
            if os.path.lexists(folder):
                raise StitchError(f"{folder} is not a folder. Choose another name with --layers.")
            check_file(folder, [], force, option="--layers")
        for path in _layers_in(folder):
            check_file(path, inputs, force, option="--layers")


def write_layers(folder: Path, layers: Iterable[tuple[int, Box, Picture]], canvas: Box, workers: Workers) -> list[Path]:
    """Each layer is a number, its place and its pixels. None replaces an earlier one until all are written."""
    paths, is_new = [], not folder.exists()
    earlier = _layers_in(folder)
    try:
        with drafting(folder, map(real, earlier)) as draft_of:
            with suppress(OSError):  # the first draft names the cause
                folder.mkdir()
            for number, place, picture in layers:
                paths.append(folder / _NAME.format(number))
                _write(draft_of(paths[-1]), place, picture, canvas, workers)
    finally:
        if is_new:
            with suppress(OSError):  # goes only if it is empty
                folder.rmdir()
    for stale in set(earlier) - set(paths):  # it would be blended in with these
        if is_ours(stale):
            stale.unlink()
    return paths


def is_layer(path: Path, folder: Path) -> bool:
    """Whether writing layers to the folder would replace or remove a file at `path`."""
    names = (path.absolute(), real(path))  # a link is written through
    return any(real(name.parent) == real(folder) and _ANY_NAME.fullmatch(name.name) for name in names)


def _layers_in(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("*.tif")) if _ANY_NAME.fullmatch(path.name)]


def _write(path: Path, place: Box, picture: Picture, canvas: Box, workers: Workers) -> None:
    format = picture.format
    shape = (picture.height, picture.width, format.channels + 1)
    with closing(picture.strips(True)) as strips:
        write_blocks(
            path,
            _cut(strips, format),
            shape,
            format.dtype,
            workers,
            rowsperstrip=_STRIP_ROWS,
            resolution=(_RESOLUTION, _RESOLUTION),
            iccprofile=format.profile,
            extratags=[
                (_X_POSITION, "2I", 1, (place.left, _RESOLUTION), False),
                (_Y_POSITION, "2I", 1, (place.top, _RESOLUTION), False),
                (_FULL_WIDTH, "I", 1, canvas.width, False),
                (_FULL_HEIGHT, "I", 1, canvas.height, False),
            ],
        )


def _cut(strips: Iterable[Pixels], format: PixelFormat) -> Iterator[Pixels]:
    """The same rows in the TIFF's strips, whatever the height of the renderer's."""
    rows = chain.from_iterable(strips)
    while some := list(islice(rows, _STRIP_ROWS)):
        yield format.at_own_scale(np.array(some))
