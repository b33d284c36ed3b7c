"""Puts the photos of one tile together. They are mixed only in the narrow band along a seam."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from stitcher.arrays import Floats, Mask, Pixels
from stitcher.compose.warp import Warp
from stitcher.geometry import grid
from stitcher.geometry.box import Box


@dataclass(frozen=True)
class _Share:
    """A photo's part in a tile."""

    warp: Warp
    turn: int  # by which the tile is shifted to meet the layer on a closed canvas
    box: Box  # the pixels of the tile in which it has weight
    has_fringe: bool


def blend(tile: Box, warps: Sequence[tuple[Warp, int]], out: Pixels) -> Mask | None:
    """Draws the tile into `out`, which is black. Gives the pixels that were covered; None if all were."""
    shares = [share for warp, turn in warps if (share := _share(tile, warp, turn))]
    if len(shares) == 1 and _fills(shares[0], tile):
        shares[0].warp.pixels(tile.moved(shares[0].turn, 0), out)
        return None
    total = np.zeros(out.shape[:2], np.float32)
    for share in sorted(shares, key=lambda share: -share.box.area):
        there, here = share.box.moved(share.turn, 0), share.box.within(tile)
        pixels, weight = share.warp.pixels(there), _weight(share, there)
        shown, earlier, drawn = weight > 0, total[here], out[here]
        band = grid.bounds(shown & (earlier > 0))
        if band.area:
            pixels[band.slices] = _mixed(
                drawn[band.slices], pixels[band.slices], earlier[band.slices], weight[band.slices]
            )
        cv2.copyTo(pixels, shown.view(np.uint8), drawn)
        earlier += weight
    return total > 0


def _share(tile: Box, warp: Warp, turn: int) -> _Share | None:
    layer = warp.layer
    cells = grid.cells_around(tile.moved(turn, 0), warp.step) & layer.cells
    if not cells.area or not (used := grid.bounds(layer.weight[cells.within(layer.cells)])).area:
        return None
    pixels = used.moved(cells.left, cells.top).enlarged(warp.step).grown(warp.step // 2) & layer.cells.enlarged(
        warp.step
    )
    box = pixels.moved(-turn, 0) & tile
    return _Share(warp, turn, box, bool(layer.fringe[cells.within(layer.cells)].any())) if box.area else None


def _fills(share: _Share, tile: Box) -> bool:
    layer = share.warp.layer
    cells = grid.cells_around(tile.moved(share.turn, 0), share.warp.step) & layer.cells
    return share.box == tile and not share.has_fringe and bool(layer.weight[cells.within(layer.cells)].all())


def _weight(share: _Share, box: Box) -> Floats:
    """The fourth power narrows the band to about a cell, so that what is still misaligned is not seen twice."""
    layer = share.warp.layer
    cells = grid.cells_around(box, share.warp.step) & layer.cells
    weight = grid.enlarge(layer.weight[cells.within(layer.cells)].astype(np.float32), cells, share.warp.step, box)
    weight = np.square(weight)
    weight *= weight
    if share.has_fringe:
        weight *= share.warp.covers(box)
    return weight


def _mixed(first: Pixels, second: Pixels, first_weight: Floats, second_weight: Floats) -> Pixels:
    if first.dtype == np.uint8:
        return cv2.blendLinear(first, second, first_weight, second_weight)
    return np.rint(cv2.blendLinear(first.astype(np.float32), second.astype(np.float32), first_weight, second_weight))
