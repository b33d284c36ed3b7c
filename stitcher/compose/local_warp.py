"""Closes parallax at the seams. Each photo goes halfway to meet its neighbour."""

from collections.abc import Sequence

from stitcher.compose.seam_correction import SeamSide, spread
from stitcher.compose.warped_preview import WarpedPreview
from stitcher.image.raster import Raster


def displacement(photo: WarpedPreview, sides: Sequence[SeamSide]) -> Raster | None:
    if not any(side.shifts.any() for side in sides):
        return None
    return spread(photo, [(side.places, side.shifts, side.shift_trust) for side in sides])
