"""Renders an exact mosaic: each pixel is copied from the tile whose centre is nearest."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from stitcher.geometry.box import Box
from stitcher.image.tone import white_of
from stitcher.model.plan import Plan
from stitcher.model.view import PixelFormat
from stitcher.render.warp import Reader
from stitcher.runtime.arrays import Mask, Pixels
from stitcher.runtime.workers import Workers

_ROWS = 128  # of a strip


class _Piece(NamedTuple):
    box: Box
    pixels: Pixels
    opaque: Mask | None
    owned: Mask  # no nearer tile reaches the pixel


def copied_strips(
    plan: Plan, whole: Box, format: PixelFormat, read: Reader, workers: Workers, alpha: bool
) -> Generator[Pixels, None, None]:
    """As `Picture.strips`."""
    views, origin = {layer.view.id: layer.view for layer in plan.layers}, [round(x + 0.5) for x in plan.canvas.centre]
    boxes = {id: box.moved(*origin) for id, box in plan.tiles.items()}
    due = sorted((id for id in views if (boxes[id] & whole).area), key=lambda id: (boxes[id].top, id))
    sides = np.array([boxes[id] for id in due])

    def piece(k: int) -> _Piece:
        box = boxes[due[k]]
        near = np.flatnonzero(((sides[:, :2] < box[2:]) & (sides[:, 2:] > box[:2])).all(1)).tolist()
        raster, owned = read(views[due[k]], 1, views[due[k]].box), np.ones((box.height, box.width), bool)
        for other in (other for other in near if other != k):
            shared = box & (rival := boxes[due[other]])
            owned[shared.within(box)] &= _is_nearer(shared, box, rival, wins_ties=k < other)
        return _Piece(box, np.atleast_3d(raster.pixels), raster.opaque, owned)

    in_use: list[_Piece] = []
    taken, tops = 0, range(whole.top, whole.bottom, _ROWS)
    with closing(workers.stream(piece, range(len(due)), ahead=workers.jobs)) as pieces:
        for top in workers.counted(tops, "Rendering", len(tops)):
            row = whole & whole._replace(top=top, bottom=top + _ROWS)
            in_use = [each for each in in_use if each.box.bottom > top]
            while taken < len(due) and boxes[due[taken]].top < row.bottom:
                in_use.append(next(pieces))
                taken += 1
            yield _strip(row, in_use, format, alpha)


def _is_nearer(shared: Box, box: Box, rival: Box, wins_ties: bool) -> Mask:
    """In half pixels, so that both tiles come to the same answer."""

    def lead(axis: int) -> Pixels:
        places = 2 * np.arange(shared[axis], shared[axis + 2]) + 1
        return (places - rival[axis] - rival[axis + 2]) ** 2 - (places - box[axis] - box[axis + 2]) ** 2

    return lead(0) + wins_ties > -lead(1)[:, None]


def _strip(row: Box, pieces: Sequence[_Piece], format: PixelFormat, alpha: bool) -> Pixels:
    """Where a pixel's owner is transparent, another tile shows."""
    strip = np.zeros((row.height, row.width, format.channels + alpha), format.dtype)
    for is_last in (False, True) if any(each.opaque is not None for each in pieces) else (True,):
        for box, pixels, opaque, owned in (each for each in pieces if (each.box & row).area):
            cut, out = (box & row).within(box), strip[(box & row).within(row)]
            shown = owned[cut] if is_last else np.ones_like(owned[cut])
            shown = shown if opaque is None else shown & opaque[cut]
            np.copyto(out[..., : format.channels], pixels[cut], where=shown[..., None])
            if alpha:
                np.copyto(out[..., -1], white_of(strip.dtype), where=shown)
    return strip
