"""Puts the photos of one tile together. They are mixed only in the narrow band along a seam."""

from collections.abc import Sequence

import cv2
import numpy as np

from stitcher.arrays import Floats, Mask, Pixels
from stitcher.compose.warp import Warp
from stitcher.geometry import grid
from stitcher.geometry.box import Box


def blend(tile: Box, warps: Sequence[Warp], out: Pixels) -> Mask | None:
    """Draws the tile into `out`, which is black. Gives the pixels that were covered; None if all were."""
    shares = [(warp, box) for warp in warps if (box := _share(warp, tile)).area]
    if len(shares) == 1 and _fills(*shares[0], tile):
        shares[0][0].draw(tile, out)
        return None
    total = np.zeros(out.shape[:2], np.float32)
    for warp, box in shares:
        weight, earlier, drawn = _weight(warp, box), total[box.within(tile)], out[box.within(tile)]
        band = grid.bounds(earlier > 0).slices
        beneath = drawn[band].copy()
        warp.draw(box, drawn)
        if beneath.size:
            drawn[band] = _mixed(beneath, drawn[band], earlier[band], weight[band])
        earlier += weight
    covered = total > 0
    if (bare := grid.bounds(~covered)).area:
        keep = covered[bare.slices].astype(out.dtype)
        out[bare.slices] *= keep if out.ndim == 2 else cv2.cvtColor(keep, cv2.COLOR_GRAY2RGB)
    return covered


def _share(warp: Warp, tile: Box) -> Box:
    """The pixels of the tile in which a photo has weight."""
    used = grid.bounds(warp.near(warp.weight, tile) > 0)
    if not used.area:
        return used
    pixels = used.moved(*warp.cells_near(tile)[:2]).enlarged(warp.step).grown(warp.step // 2)
    return pixels & warp.box & tile


def _fills(warp: Warp, share: Box, tile: Box) -> bool:
    return share == tile and bool(warp.near(warp.weight, tile).all()) and not warp.near(warp.fringe, tile).any()


def _weight(warp: Warp, box: Box) -> Floats:
    """The fourth power narrows the band to about a cell, so that what is still misaligned is not seen twice."""
    weight: Floats = np.square(warp.enlarged(warp.weight, box))
    weight *= weight
    if warp.near(warp.fringe, box).any():
        weight *= warp.covers(box)
    return weight


def _mixed(first: Pixels, second: Pixels, first_weight: Floats, second_weight: Floats) -> Pixels:
    if first.dtype == np.uint8:
        return cv2.blendLinear(first, second, first_weight, second_weight)
    return np.rint(cv2.blendLinear(first.astype(np.float32), second.astype(np.float32), first_weight, second_weight))
