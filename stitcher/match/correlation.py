"""Direct correlation, for overlaps too thin or too faint for features."""

import cv2
import numpy as np

from stitcher.image import grid
from stitcher.image.filters import MIDDLE, even_contrast, fitted
from stitcher.image.raster import Raster
from stitcher.match.pairs import homography_guess, pair_from_guess
from stitcher.match.tracking import guessed_map
from stitcher.model.alignment import Pair, Preview
from stitcher.runtime.arrays import Floats

_PIXELS = 50_000  # each photo is reduced to this many
_SURROUND = 0.2  # of a's longer side: how much of b beyond a's frame takes part
_SAME_DETAIL = 8  # levels of even contrast, which JPEG's noise stays under
_PEAKS = 2
_PEAK_RADIUS = 6  # pixels
_LEAST_PEAK = 1.15  # times the peak that follows the best few, which shows what chance can do


def pair_from_correlation(a: Preview, b: Preview, rough: Floats, seed: int) -> Pair | None:
    """The pair, if some shift of the rough b_from_a makes the photos agree."""
    small_a, small_b = fitted(a.grey, _PIXELS), fitted(b.grey, _PIXELS)
    frame = small_a.box
    around = frame.grown(round(_SURROUND * max(frame.width, frame.height)))
    box, in_b = guessed_map(small_a, small_b, homography_guess(rough), around)
    if not box.area:
        return None
    detail_a, detail_b = _detail(small_a), _detail(small_b)
    if detail_a.shape == detail_b.shape:  # what is the very same in both frames is a scale bar or a date stamp
        burnt_in = grid.dilate(grid.erode(np.abs(detail_a - detail_b) < _SAME_DETAIL, 1), 1)
        detail_a[burnt_in] = detail_b[burnt_in] = 0
    warped = grid.sample(detail_b, in_b) * grid.within(in_b, small_b.box)
    for offset in _peaks(detail_a, warped):
        x, y = (offset + box[:2]) * small_a.step
        if pair := pair_near(a, b, rough @ np.array([[1, 0, x], [0, 1, y], [0, 0, 1]]), seed):
            return pair
    return None


def pair_near(a: Preview, b: Preview, rough: Floats, seed: int) -> Pair | None:
    """The pair, if the rough b_from_a is within the reach of tracking."""
    return pair_from_guess(a, b, homography_guess(rough), "correlation", seed)


def _detail(image: Raster) -> Floats:
    detail: Floats = even_contrast(image.pixels).astype(np.float32) - MIDDLE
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
        cv2.circle(score, place, _PEAK_RADIUS, 0.0, cv2.FILLED)
    return [offset for height, offset in peaks[:-1] if height > _LEAST_PEAK * peaks[-1][0]]
