"""Puts the photos of one tile together. They are mixed only in the narrow band along a seam."""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations

import cv2
import numpy as np

from stitcher.geometry.box import NOWHERE, Box
from stitcher.image import grid
from stitcher.render.warp import Warp
from stitcher.runtime.arrays import Floats, Mask, Pixels


def blend(tile: Box, warps: Sequence[Warp], out: Pixels) -> Mask:
    """Draws the tile into `out`, which is black. Gives the pixels that were covered."""
    shares = [(warp, box) for warp in warps if (box := _pixels_of(warp.near(warp.weight, tile) > 0, warp, tile)).area]
    shared = _mixed_box(shares)
    covered, total = np.zeros(out.shape[:2], bool), np.zeros((shared.height, shared.width), np.float32)
    for warp, box in shares:
        covered[box.within(tile)] = True
        if not (part := box & shared).area:
            warp.draw(box, out[box.within(tile)])
            continue
        weight, earlier, drawn = _weight(warp, part), total[part.within(shared)], out[part.within(tile)]
        band = grid.bounds(earlier > 0).slices
        beneath = drawn[band].copy()
        warp.draw(box, out[box.within(tile)])
        if beneath.size:
            drawn[band] = mixed(beneath, drawn[band], earlier[band], weight[band])
        earlier += weight
    if shared.area:
        covered[shared.within(tile)] = shown = total > 0
        if (bare := grid.bounds(~shown)).area:
            keep = shown[bare.slices].astype(out.dtype)
            out[shared.within(tile)][bare.slices] *= keep if out.ndim == 2 else cv2.cvtColor(keep, cv2.COLOR_GRAY2RGB)
    return covered


def _pixels_of(cells: Mask, warp: Warp, box: Box) -> Box:
    """The pixels of a box on which some of the cells near it bear."""
    if not (used := grid.bounds(cells)).area:
        return NOWHERE
    return used.moved(*warp.cells_near(box)[:2]).enlarged(warp.step).grown(warp.step // 2) & warp.box & box


def _mixed_box(shares: Sequence[tuple[Warp, Box]]) -> Box:
    """A box around the pixels that are not simply one photo's. Only there are weights worked out."""
    edges = [
        _pixels_of((warp.near(warp.weight, box) == 0) | (warp.near(warp.fringe, box) > 0), warp, box)
        for warp, box in shares
    ]
    meetings = [first & second for (_, first), (_, second) in combinations(shares, 2)]
    return reduce(Box.__or__, [part for part in edges + meetings if part.area], NOWHERE)


def _weight(warp: Warp, box: Box) -> Floats:
    """The fourth power narrows the band to about a cell, so that what is still misaligned is not seen twice."""
    weight: Floats = np.square(warp.enlarged(warp.weight, box))
    weight *= weight
    if (fringe := _pixels_of(warp.near(warp.fringe, box) > 0, warp, box)).area:
        weight[fringe.within(box)] *= warp.covers(fringe)
    return weight


def mixed(first: Pixels, second: Pixels, first_weight: Floats, second_weight: Floats) -> Pixels:
    if first.dtype == np.uint8:
        return cv2.blendLinear(first, second, first_weight, second_weight)
    both = cv2.blendLinear(first.astype(np.float32), second.astype(np.float32), first_weight, second_weight)
    return both if first.dtype == np.float32 else np.rint(both)
