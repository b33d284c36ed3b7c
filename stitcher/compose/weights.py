"""Turns the cells that each photo owns into blending weights that leave no covered pixel out."""

from collections.abc import Mapping

import cv2
import numpy as np

from stitcher.arrays import Mask, Pixels
from stitcher.compose.sheet import Sheet
from stitcher.geometry import grid
from stitcher.geometry.box import Box

_STAND_IN = 16  # the weight of a photo where the owner may fall short: it shows only on the pixels where that happens


class Coverage:
    """What the photos cover once they are displaced: for each, a mask on a box of cells."""

    def __init__(self, owners: Sheet, covered: Mapping[int, tuple[Box, Mask]]) -> None:
        self._owners, self._covered = owners, covered
        self.solid = Sheet(owners.canvas, False, bool)  # some photo covers the whole cell
        self._safe = Sheet(owners.canvas, False, bool)  # some photo that has weight there does
        for photo, (box, mask) in covered.items():
            inner = grid.shrunk(mask, 1)
            self.solid.write(box, True, inner)
            self._safe.write(box, True, inner & grid.spread_out(owners.read(box) == photo, 1))

    def weights(self, photo: int) -> tuple[Box, Pixels, Mask]:
        """A layer's `cells`, `weight` and `fringe`."""
        box, covered = self._covered[photo]
        owned = cv2.GaussianBlur((self._owners.read(box) == photo) * np.uint8(255), (3, 3), 0)
        stand_in = ~grid.shrunk(self._safe.read(box), 1) * np.uint8(_STAND_IN)
        weight = np.maximum(owned, stand_in) * grid.spread_out(covered, 1)
        fringe = ~grid.shrunk(covered, 1) & grid.spread_out(weight > 0, 1)
        used = grid.bounds(weight > 0)
        cells = used.moved(box.left, box.top).grown(2 if used.area else 0) & box
        return cells, weight[cells.within(box)].copy(), fringe[cells.within(box)].copy()
