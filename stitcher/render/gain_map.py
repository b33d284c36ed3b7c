"""Gives drawn pixels their photo's gain and touch-up."""

from dataclasses import dataclass

import numpy as np

from stitcher.compose.warped_preview import photo_map
from stitcher.geometry.box import Box
from stitcher.geometry.canvas import Canvas
from stitcher.image import grid, tone
from stitcher.image.filters import values_at
from stitcher.model.plan import Layer
from stitcher.runtime.arrays import Floats, Pixels

_UNSEEN_LIFT = 0.25  # levels; less is lost in the rounding


@dataclass(frozen=True)
class GainMap:
    """A layer's fields of colour, laid out on a coarse grid over the picture."""

    step: int  # pixels along a cell of the grid
    cells: Box
    gain: Floats
    touch_up: Floats
    keeps_white: bool

    @classmethod
    def of(cls, layer: Layer, canvas: Canvas, box: Box, step: int) -> "GainMap":
        cells = grid.cells_around(box, step)
        points = photo_map(layer.camera, canvas.reduced(step), cells, layer.displacement)
        gain = values_at(layer.gain, points)
        touch_up = values_at(layer.touch_up, points) if layer.touch_up else np.ones_like(gain)
        return cls(step, cells, gain, touch_up, layer.keeps_white)

    def apply(self, box: Box, pixels: Pixels) -> None:
        """In place, with one multiplication where that gives the same result."""
        near = grid.cells_around(box, self.step)

        def enlarged(field: Floats) -> Floats:
            return grid.enlarge(field, near, self.step, box)

        gain, touch_up = self.gain[near.within(self.cells)], self.touch_up[near.within(self.cells)]
        lift = (touch_up - 1) * np.float32(tone.PEDESTAL * np.iinfo(pixels.dtype).max)
        if tone.rolls_off(pixels, gain, self.keeps_white):
            tone.expose(pixels, enlarged(gain), self.keeps_white)
        else:
            touch_up = touch_up * gain
        if np.abs(lift).max() > _UNSEEN_LIFT:
            tone.touch_up(pixels, enlarged(touch_up), enlarged(lift))
        else:
            tone.scale(pixels, enlarged(touch_up))
