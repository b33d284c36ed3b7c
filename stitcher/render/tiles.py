"""Renders a plan in tiles, on threads, a strip at a time. A photo is in memory only while strips need it."""

import math
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from stitcher.geometry.box import Box
from stitcher.geometry.canvas import Canvas
from stitcher.geometry.projection import SPHERICAL
from stitcher.image import grid
from stitcher.image.footprint import footprint, photo_map
from stitcher.image.tone import white_of
from stitcher.model.plan import Layer, Plan
from stitcher.model.view import Picture, PixelFormat, Sphere
from stitcher.render.blend import blend
from stitcher.render.fill import Filler
from stitcher.render.warp import Placement, Reader, Warp, channel_groups, working_type
from stitcher.runtime import lazy
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.workers import Workers, streamed

if TYPE_CHECKING:
    from stitcher.render import exact
else:
    exact = lazy.module("stitcher.render.exact")

TILE = (1024, 128)  # width and height: large enough to hide Python's overhead, small enough for the cache

_STRIPS_AHEAD = 4  # of the encoder, so that the workers do not wait when it falls behind for a moment
_DRAWN_PER_READ = 0.4  # pixels drawn in the time that one is decoded
_MOST_BYTES = 600_000_000  # of photos in memory at once

T = TypeVar("T")
Sink = Callable[[Picture], T]  # pulls a picture's strips: into an encoder, or into an array
_Task = Callable[[], Pixels | None]  # gives a strip if it is that strip's last
_Loader = Callable[[Placement], Future[list[Warp]]]


def render(plan: Plan, box: Box, format: PixelFormat, read: Reader, workers: Workers) -> Picture:
    """Any box of the plan's canvas. Nothing is read or drawn until a sink pulls the picture's strips."""

    def strips(alpha: bool) -> Generator[Pixels, None, None]:
        if plan.is_exact:
            yield from exact.copied_strips(plan, box, format, read, workers, alpha)
            return
        ahead = max(-(-box.width // TILE[0]) * _STRIPS_AHEAD, 3 * workers.jobs)
        with workers.pool() as pool:
            filler = pool.submit(Filler.of, plan.fill, plan.canvas, read) if plan.fill else None
            tasks = _tasks(plan, box, format, lambda each: pool.submit(Warp.of, each, plan, read), filler, alpha)
            drawn = (strip for strip in streamed(pool, lambda task: task(), tasks, ahead) if strip is not None)
            yield from workers.counted(drawn, "Rendering", -(-box.height // TILE[1]))

    has_gaps = plan.has_gaps or box & plan.canvas.box != box
    return Picture(box.width, box.height, format, strips, has_gaps, plan.scale, _sphere(plan.canvas.cropped(box)))


def as_array(picture: Picture, alpha: bool = False) -> Pixels:
    """The sink that keeps the pixels: (height, width, channels), or (height, width) for one channel."""
    format = picture.format
    pixels, top = np.empty((picture.height, picture.width, format.channels + alpha), format.dtype), 0
    for strip in picture.strips(alpha):
        pixels[top : top + len(strip)] = format.at_own_scale(strip)
        top += len(strip)
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


def _sphere(canvas: Canvas) -> Sphere | None:
    if canvas.projection.name != SPHERICAL.name:
        return None
    height, (x, y) = round(np.pi * canvas.scale), canvas.centre
    return Sphere(2 * height, height, round(height - 0.5 - x), round((height - 1) / 2 - y))


def _tasks(
    plan: Plan, whole: Box, format: PixelFormat, load: _Loader, filler: Future[Filler] | None, alpha: bool
) -> Iterator[_Task]:
    """Tasks start in this order, so a tile waits only for photos that are being read already."""
    waiting = _banded([each for layer in plan.layers for each in _placements(layer, plan, whole)], format)
    for patch in plan.fill.patches if plan.fill else ():
        waiting += [replace(each, shift=patch.shift) for each in _placements(patch.layer, plan, whole)]
    due = [(max(whole.top, _first_row(each, whole.width)), each) for each in waiting]
    in_use: list[tuple[Placement, Future[list[Warp]]]] = []
    for top in range(whole.top, whole.bottom, TILE[1]):
        row = whole & whole._replace(top=top, bottom=top + TILE[1])
        in_use = [(each, warp) for each, warp in in_use if each.box.bottom > top]
        in_use += [(each, load(each)) for start, each in due if top <= start < row.bottom]
        strip = np.empty((row.height, row.width, format.channels + alpha), format.dtype)
        for left in range(row.left, row.right, TILE[0]):
            tile = Box(left, row.top, left + TILE[0], row.bottom) & row
            warps = [(each, warp) for each, warp in in_use if (each.box & tile).area]
            yield partial(_draw, tile, warps, filler, strip[tile.within(row)], alpha)
        yield partial(np.asarray, strip)


def _first_row(placement: Placement, width: int) -> float:
    """Where reading must begin, for the other workers to have tiles to draw until it is done."""
    lead = _DRAWN_PER_READ * placement.layer.view.box.area / width
    return placement.box.top - min(lead, placement.box.height)


def _placements(layer: Layer, plan: Plan, whole: Box) -> Iterator[Placement]:
    canvas, small = plan.canvas, plan.small
    all_around = layer.cells.left < 0 and layer.cells.right > small.width
    for wrap_offset in (0,) if all_around else small.wrap_offsets:
        box = canvas.box_around(small.corners(layer.cells.moved(wrap_offset, 0))) & canvas.box & whole
        if layer.cells.area and box.area:
            yield Placement(layer, wrap_offset, box)


def _banded(placements: list[Placement], format: PixelFormat) -> list[Placement]:
    """Where the photos across one strip would fill the memory, each is read in bands, at the price of decoding more."""
    top, bottom, area = (
        np.array([(each.box.top, each.box.bottom, each.box.area) for each in placements]).reshape(-1, 3).T
    )
    changes = np.concatenate([area, -area])[np.argsort(np.concatenate([top, bottom + TILE[1]]))]
    bytes_per_pixel = format.channels * np.dtype(working_type(format.dtype)).itemsize
    bands = max(1, math.ceil(changes.cumsum().max(initial=0) * bytes_per_pixel / _MOST_BYTES))
    banded = []
    for each in placements:
        rows = max(TILE[1], math.ceil(each.box.height / bands))
        for first in range(each.box.top, each.box.bottom, rows):
            banded.append(replace(each, box=each.box & each.box._replace(top=first, bottom=first + rows)))
    return banded


def _draw(
    tile: Box,
    loading: list[tuple[Placement, Future[list[Warp]]]],
    filler: Future[Filler] | None,
    out: Pixels,
    alpha: bool,
) -> None:
    out[:] = 0  # here, so that it is in the cache for the drawing
    photos = [warps for each, future in loading if not each.shift and (warps := future.result())]
    patches = [warps for each, future in loading if each.shift and (warps := future.result())]
    work, groups = working_type(out.dtype), channel_groups(out.shape[2] - alpha)
    for k, group in enumerate(groups):
        in_place = len(groups) == 1 and not alpha and work == out.dtype
        pixels = out[..., group] if in_place else np.zeros(out[..., group].shape, work)
        covered = blend(tile, [warps[k] for warps in photos], pixels)
        if filler:
            filler.result().draw(tile, pixels, covered, group, partial(blend, tile, [warps[k] for warps in patches]))
        if work != out.dtype and out.dtype.kind != "f":
            pixels = np.rint(pixels, dtype=float).clip(np.iinfo(out.dtype).min, np.iinfo(out.dtype).max)
        if not in_place:
            out[..., group] = pixels
    if alpha:
        out[..., -1] = white_of(out.dtype) * covered


def single_layer(layer: Layer, plan: Plan) -> tuple[Box, Plan] | None:
    """The pixels of the picture that a photo may cover, and a plan that shows it alone; None if there are none."""
    canvas, small = plan.canvas, plan.small
    cells = footprint(layer.camera, small)
    covered = layer.camera.lens.shows(photo_map(layer.camera, small, cells, layer.displacement))
    reached = grid.dilate(covered, 1)
    bounds = grid.bounds(reached).moved(cells.left, cells.top)
    parts = [
        canvas.box_around(small.corners(bounds.moved(wrap_offset, 0))) & canvas.box
        for wrap_offset in small.wrap_offsets
    ]
    if not (parts := [part for part in parts if part.area and bounds.area]):
        return None
    place = parts[0]._replace(left=min(part.left for part in parts), right=max(part.right for part in parts))
    whole = replace(layer, cells=cells, weight=reached * np.uint8(255), fringe=reached)
    return place, replace(plan, layers=(whole,), fill=None, has_gaps=True)
