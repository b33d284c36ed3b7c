"""An array over the small canvas that is read and written through boxes, which may run past its edges."""

from collections.abc import Iterator

import numpy as np

from stitcher.geometry.box import Box
from stitcher.geometry.canvas import Canvas
from stitcher.runtime.arrays import Floats, Mask


def turns(canvas: Canvas) -> tuple[int, ...]:
    """The shifts along x that leave a canvas as it is."""
    return (0, -canvas.width, canvas.width) if canvas.is_closed else (0,)


class WrappedGrid:
    def __init__(self, canvas: Canvas, blank: float, dtype: type) -> None:
        self.canvas, self.blank = canvas, blank
        self.values: Floats = np.full((canvas.height, canvas.width), blank, dtype)

    def read(self, box: Box) -> Floats:
        """A copy; blank beyond the canvas."""
        values = np.full((box.height, box.width), self.blank, self.values.dtype)
        for here, there in self._pieces(box):
            values[there] = self.values[here]
        return values

    def write(self, box: Box, values: Floats | float, where: Mask) -> None:
        """Touches only the cells in `where`, so threads may write side by side."""
        spread = np.broadcast_to(np.asarray(values, self.values.dtype), where.shape)
        for here, there in self._pieces(box):
            np.copyto(self.values[here], spread[there], where=where[there])

    def _pieces(self, box: Box) -> Iterator[tuple[tuple[slice, slice], tuple[slice, slice]]]:
        for turn in turns(self.canvas):
            moved = box.moved(turn, 0)
            if (shared := moved & self.canvas.box).area:
                yield shared.slices, shared.within(moved)
