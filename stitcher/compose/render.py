"""Renders a composition in tiles, on threads, a strip at a time. A photo is in memory only while strips need it."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing
from functools import partial

import numpy as np

from stitcher.arrays import Pixels
from stitcher.compose.blend import blend
from stitcher.compose.sheet import turns
from stitcher.compose.warp import Reader, Warp
from stitcher.geometry.box import Box
from stitcher.records.composition import Composition, Layer
from stitcher.records.photo import PixelFormat
from stitcher.workers import Workers

TILE = (1024, 256)  # width and height: large enough to hide Python's overhead, small enough for the cache

_Task = Callable[[], Pixels | None]  # gives a strip if it is that strip's last


def render(
    composition: Composition, format: PixelFormat, read: Reader, workers: Workers, alpha: bool
) -> Generator[Pixels, None, None]:
    """Strips (rows, width, channels) from the top down."""
    crop = composition.crop
    ahead = max(-(-crop.width // TILE[0]) * 3 // 2, 3 * workers.jobs)
    tasks = _tasks(composition, format, read, alpha)
    with closing(workers.stream(lambda task: task(), tasks, ahead)) as results:
        strips = (strip for strip in results if strip is not None)
        yield from workers.counted(strips, "Rendering", -(-crop.height // TILE[1]))


def _tasks(composition: Composition, format: PixelFormat, read: Reader, alpha: bool) -> Iterator[_Task]:
    """Tasks start in this order, so a tile waits only for photos that are being read already."""
    crop = composition.crop
    reaches = [(layer, turn, box) for layer in composition.layers for turn, box in _reaches(layer, composition)]
    warps: dict[int, Future[Warp]] = {}
    for top in range(crop.top, crop.bottom, TILE[1]):
        row = Box(crop.left, top, crop.right, top + TILE[1]) & crop
        in_row = [(layer, turn, box) for layer, turn, box in reaches if (box & row).area]
        needed_later = {layer.photo.id for layer, _, box in reaches if box.bottom > top}
        warps = {photo: warp for photo, warp in warps.items() if photo in needed_later}
        for layer, _, _ in in_row:
            if layer.photo.id not in warps:
                warps[layer.photo.id] = Future()
                yield partial(_load, warps[layer.photo.id], layer, composition, read)
        strip = np.zeros((row.height, row.width, format.channels + alpha), format.dtype)
        for left in range(row.left, row.right, TILE[0]):
            tile = Box(left, row.top, left + TILE[0], row.bottom) & row
            sources = [(warps[layer.photo.id], turn) for layer, turn, box in in_row if (box & tile).area]
            yield partial(_draw, tile, sources, strip[tile.within(row)], alpha)
        yield partial(np.asarray, strip)


def _reaches(layer: Layer, composition: Composition) -> Iterator[tuple[int, Box]]:
    """The boxes of the canvas in which a layer may show, each with the shift that takes it back to the layer."""
    canvas, pixels = composition.canvas, layer.cells.enlarged(composition.step)
    all_around = pixels.left < 0 and pixels.right > canvas.width
    for turn in (0,) if all_around else turns(canvas):
        if (box := pixels.moved(-turn, 0) & composition.crop).area:
            yield turn, box


def _load(warp: Future[Warp], layer: Layer, composition: Composition, read: Reader) -> None:
    try:
        warp.set_result(Warp.of(layer, composition, read))
    except Exception as error:
        warp.set_exception(error)


def _draw(tile: Box, sources: list[tuple[Future[Warp], int]], out: Pixels, alpha: bool) -> None:
    colour = np.zeros_like(out[..., :-1]) if alpha else out
    warps = [(warp.result(), turn) for warp, turn in sources]
    covered = blend(tile, warps, colour[..., 0] if colour.shape[2] == 1 else colour)
    if alpha:
        out[..., :-1] = colour
        out[..., -1] = np.iinfo(out.dtype).max * (1 if covered is None else covered)
