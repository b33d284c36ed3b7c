"""Draws what was made up for the gaps."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from stitcher.geometry.box import Box
from stitcher.geometry.canvas import Canvas
from stitcher.image import grid
from stitcher.image.filters import reduced
from stitcher.image.raster import Raster
from stitcher.image.tone import DEPTHS, white_of
from stitcher.model.plan import Fill, Grain
from stitcher.render.blend import mixed
from stitcher.render.warp import Reader
from stitcher.runtime.arrays import Floats, Mask, Pixels

_GRAIN_SIGMA = 1.5  # pixels; what is coarser is the sky's own shape
_STRONGEST = 4  # levels, the median size of a photo's noise at worst; in a reduced picture, what is stronger is cloud
_OUTLIER = 4  # times the grain's median size; what is stronger is a bird or a wire
_GRAIN_SIDE, _GRAIN_BLOCK = 256, 16  # pixels along the square of grain that is repeated, and along its shuffled parts


@dataclass(frozen=True)
class Filler:
    fill: Fill
    canvas: Canvas
    grain: Floats | None  # (side, side, channels), in levels of 255

    @classmethod
    def of(cls, fill: Fill, canvas: Canvas, read: Reader) -> "Filler":
        return cls(fill, canvas, _grain(fill.grain, canvas, read) if fill.grain else None)

    def draw(
        self, tile: Box, pixels: Pixels, covered: Mask, group: int | slice, patches: Callable[[Pixels], Mask]
    ) -> None:
        """Over the photos' pixels of one group of channels. `patches` draws those of the tile into a black array."""
        fill, inside = self.fill, tile & self.canvas.box
        if not inside.area:
            return
        cells = fill.canvas.box_around(self.canvas.corners(inside)).grown(1) & fill.canvas.box
        gaps = ~covered[inside.within(tile)]
        feathered = grid.bounds(fill.feather[cells.slices] > 0)
        feathered = self.canvas.box_around(fill.canvas.corners(feathered.moved(*cells[:2]).grown(feathered.area > 0)))
        if not (box := grid.bounds(gaps).moved(*inside[:2]) | feathered & inside).area:
            return
        unit, part = white_of(pixels.dtype) / 255, box.within(tile)
        made = self._enlarged(_channels(fill.colour, group), box)
        if self.grain is not None:
            rows, columns = np.arange(box.top, box.bottom), np.arange(box.left, box.right)
            made += _channels(self.grain, group).take(rows, 0, mode="wrap").take(columns, 1, mode="wrap")
        made = cv2.addWeighted(made, unit, made, 0, 0, dtype=DEPTHS[pixels.dtype.char])
        if fill.texture is not None:
            quilt = np.zeros_like(pixels)
            share = patches(quilt)[part] * self._enlarged(fill.texture, box)
            made = mixed(made, quilt[part], 1 - share, share)
        wanted = ~covered[part]
        if fill.left_open is not None:
            wanted &= self._enlarged(fill.left_open, box) == 0
        if not wanted.all():
            share = np.maximum(self._enlarged(fill.feather, box), wanted)
            made = mixed(pixels[part], made, 1 - share, share)
        pixels[part] = made
        covered[part] |= wanted

    def _enlarged(self, field: Floats, box: Box) -> Floats:
        """By a map of its own, not a matrix for the box, so that tiles cannot differ in rounding."""
        (scale, _, left), (_, _, top), _ = self.fill.canvas.matrix @ np.linalg.inv(self.canvas.matrix)
        x, y = grid.cell_centres(box)
        x, y = (
            np.broadcast_to(each.astype(np.float32), (box.height, box.width))
            for each in (x * scale + left, y * scale + top)
        )
        return cv2.remap(field, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _channels(field: Floats, group: int | slice) -> Floats:
    return field[..., group if isinstance(group, slice) else min(group, field.shape[2] - 1)]


def _grain(grain: Grain, canvas: Canvas, read: Reader) -> Floats | None:
    """The fine detail of a piece of real sky at the picture's scale, shuffled so that no pattern shows."""
    minified = grain.resolution / canvas.scale
    photo = read(grain.view, 1 << max(0, math.floor(math.log2(minified))), grain.box)
    corners = np.rint(photo.from_photo(np.reshape(grain.box, (2, 2)).astype(float))).astype(int)
    piece = Raster(photo.pixels[(Box(*corners.ravel().tolist()) & photo.box).slices], photo.step)
    pixels = reduced(piece, minified / photo.step).pixels * np.float32(255 / white_of(photo.pixels.dtype))
    if not (block := min(_GRAIN_BLOCK, min(pixels.shape[:2]) // 2)):
        return None
    detail = np.atleast_3d(pixels - cv2.GaussianBlur(pixels, (0, 0), _GRAIN_SIGMA))
    size, most = float(np.median(np.abs(detail))), _STRONGEST / max(1, minified)
    detail, limit = detail * (most / max(size, most)), _OUTLIER * min(size, most)
    pieces = np.lib.stride_tricks.sliding_window_view(detail.clip(-limit, limit), (block, block), (0, 1))
    count, rng = _GRAIN_SIDE // block, np.random.default_rng(0)
    chosen = pieces[tuple(rng.integers(length, size=(count, count)) for length in pieces.shape[:2])]
    return np.asarray(chosen.transpose(0, 3, 1, 4, 2).reshape(count * block, count * block, -1), np.float32)
