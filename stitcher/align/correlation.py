"""Direct correlation, for overlaps too thin or too faint for features."""

import cv2
import numpy as np

from stitcher.align.pairs import homography_guess, pair_from_guess
from stitcher.arrays import Floats, Mask, Pixels
from stitcher.contrast import MIDDLE, even_contrast
from stitcher.geometry import grid
from stitcher.geometry.box import Box
from stitcher.rasters import fitted, values_at
from stitcher.records.alignment import Pair, Preview
from stitcher.records.photo import Raster

_PIXELS = 50_000  # each photo is reduced to this many
_SURROUND = 0.2  # of a's longer side: how much of b beyond a's frame takes part
_PEAKS = 2
_LEAST_PEAK = 1.15  # times the peak that follows the best few, which shows what chance can do


def pair_from_correlation(a: Preview, b: Preview, rough: Floats, seed: int) -> Pair | None:
    """The pair, if some shift of the rough b_from_a makes the photos agree."""
    small_a, small_b = fitted(a.grey, _PIXELS), fitted(b.grey, _PIXELS)
    frame = Box(0, 0, *small_a.pixels.shape[::-1])
    around = frame.grown(round(_SURROUND * max(frame.width, frame.height)))
    in_b = homography_guess(rough)(small_a.to_photo(grid.cell_points(around))).astype(np.float32)
    seen = grid.within(in_b, b.photo.width, b.photo.height)
    if not (used := grid.bounds(seen)).area:
        return None
    marks = _burnt_in(small_a, small_b)
    detail_a, detail_b = _detail(small_a, marks), _detail(small_b, marks)
    warped = values_at(Raster(detail_b, small_b.step, small_b.origin), in_b[used.slices]) * seen[used.slices]
    for offset in _peaks(detail_a, warped):
        x, y = (offset + used[:2] + around[:2]) * small_a.step
        guess = homography_guess(rough @ np.array([[1, 0, x], [0, 1, y], [0, 0, 1]]))
        if pair := pair_from_guess(a, b, guess, "correlation", seed):
            return pair
    return None


def _burnt_in(a: Raster, b: Raster) -> Mask | None:
    """Where both frames have the very same pixels, as under a scale bar or a date stamp."""
    if a.pixels.shape != b.pixels.shape:
        return None
    alike = np.abs(_centred(a.pixels) - _centred(b.pixels)) < 8
    return grid.spread_out(grid.shrunk(alike, 1), 1)


def _centred(grey: Pixels) -> Floats:
    return even_contrast(grey).astype(np.float32) - MIDDLE


def _detail(image: Raster, marks: Mask | None) -> Floats:
    detail = _centred(image.pixels)
    if marks is not None:
        detail[marks] = 0
    return detail if image.opaque is None else detail * image.opaque


def _peaks(fixed: Floats, moving: Floats) -> list[Floats]:
    """The offsets (x, y) at which `moving[p + offset]` is most surely `fixed[p]`.

    Each sum of products is divided by its own standard deviation under chance, so overlaps of any size compare.
    """
    shape = [cv2.getOptimalDFTSize(one + other) for one, other in zip(fixed.shape, moving.shape, strict=True)]

    def correlated(first: Floats, second: Floats) -> Floats:
        spectra = [
            cv2.dft(np.pad(part, [(0, n - m) for n, m in zip(shape, part.shape, strict=True)]))
            for part in (second, first)
        ]
        return cv2.idft(
            cv2.mulSpectrums(spectra[0], spectra[1], 0, conjB=True), flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE
        )

    variance = correlated(fixed * fixed, moving * moving)
    score = correlated(fixed, moving) / np.sqrt(np.maximum(variance, 1e-3 * variance.max()) + 1)
    score = np.roll(score, fixed.shape, (0, 1))
    peaks = []
    for _ in range(_PEAKS + 1):
        _, height, _, place = cv2.minMaxLoc(score)
        peaks.append((height, np.subtract(place, fixed.shape[::-1])))
        cv2.circle(score, place, 6, 0.0, cv2.FILLED)
    return [offset for height, offset in peaks[:-1] if height > _LEAST_PEAK * peaks[-1][0]]
