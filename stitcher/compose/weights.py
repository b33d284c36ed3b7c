"""Turns the cells that each photo owns into blending weights that leave no covered pixel out."""

from collections.abc import Mapping

import cv2
import numpy as np

from stitcher.compose.warped_preview import WrappedGrid
from stitcher.geometry.box import Box
from stitcher.image import grid
from stitcher.runtime.arrays import Floats, Mask, Pixels

_STAND_IN = 16  # the weight of a photo where the owner may fall short: it shows only on the pixels where that happens
_WIDE_BLEND = (15, 15)  # cells, where there is no detail to be seen twice; it hides a change of grain in a clear sky


class Coverage:
    """What the photos cover once they are displaced: for each, a mask on a box of cells."""

    def __init__(self, owners: WrappedGrid, plain: WrappedGrid, covered: Mapping[int, tuple[Box, Mask]]) -> None:
        self._owners, self._plain, self._covered = owners, plain, covered
        self.solid = WrappedGrid(owners.canvas, False, bool)  # some photo covers the whole cell
        self._safe = WrappedGrid(owners.canvas, False, bool)  # some photo that has weight there does
        for view, (box, mask) in covered.items():
            inner = grid.erode(mask, 1)
            self.solid.write(box, True, inner)
            self._safe.write(box, True, inner & grid.dilate(owners.read(box) == view, 1))

    def weights(self, view: int) -> tuple[Box, Pixels, Mask]:
        """A layer's `cells`, `weight` and `fringe`. The renderer blends by the weight's fourth power."""
        box, covered = self._covered[view]
        owned = (self._owners.read(box) == view).astype(np.float32)
        narrow = np.square(np.square(cv2.GaussianBlur(owned, (3, 3), 0)))
        wide = _blurred(owned) * np.clip(2 * _blurred(covered) - 1, 0.01, 1)  # fades out before the photo ends
        plain = cv2.blur(grid.erode(self._plain.read(box), 2).astype(np.float32), (5, 5))
        share = np.sqrt(np.sqrt(np.maximum(narrow + plain * (wide - narrow) - 1e-6, 0)))
        stand_in = ~grid.erode(self._safe.read(box), 1) * np.uint8(_STAND_IN)
        weight = np.maximum(cv2.convertScaleAbs(share, alpha=255), stand_in) * grid.dilate(covered, 1)
        fringe = ~grid.erode(covered, 1) & grid.dilate(weight > 0, 1)
        used = grid.bounds(weight > 0)
        cells = used.moved(box.left, box.top).grown(2 if used.area else 0) & box
        return cells, weight[cells.within(box)].copy(), fringe[cells.within(box)].copy()


def _blurred(cells: Floats) -> Floats:
    return cv2.blur(cells.astype(np.float32, copy=False), _WIDE_BLEND)
