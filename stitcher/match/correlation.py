"""Direct correlation: finds overlaps too thin, sparse or faint for features, and weighs the rivals on a pattern.

What repeats, and what runs straight across a photo, stands out in its spectrum and is damped there. What is left
is unique to a place, so it agrees at the true shift and contradicts the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from stitcher.geometry.homography import transform
from stitcher.image import grid
from stitcher.image.filters import reduced
from stitcher.image.raster import Raster
from stitcher.match.pairs import pair_from_guess, pair_from_position
from stitcher.match.tracking import guessed_map, homography_guess
from stitcher.model.alignment import Pair, Preview, Rejection
from stitcher.runtime.arrays import Floats

_COARSE, _FINE = 70_000, 500_000  # pixels of a photo when all shifts are searched, and when a few are weighed
_BAND = (0.8, 3)  # blurs in pixels, between which lies the detail that is compared
_NOTCH = 3  # times the usual power at its wavelength, above which a wave is damped
_SAMPLE = 20  # pixels of detail that make one independent sample
_PEAKS, _PEAK_RADIUS = 4, 8  # pixels
_CHANCE = 25  # the evidence, in log odds, that the best of all shifts reaches between unrelated photos
_FEWEST_SPOTS, _LEAST_CORRELATION = 4, 0.2  # of fine detail, for a shift that no patches bear out
# Ratios of evidence between the best shift and its rival.
_FAINT = 1.2  # it is worth tracking
_CLEAR = 1.4  # it wins, if its patches are found
_SURE = 3  # it needs no second look, or no patches


def pair_from_correlation(a: Preview, b: Preview, expected: Sequence[Floats], seed: int) -> Pair | None:
    """The pair, if some shift makes the photos agree: of b as it is, or of b after an `expected` b_from_a."""
    return _Comparison(a, b, seed).best(expected)


def against_rivals(a: Preview, b: Preview, link: Pair, seed: int) -> Pair:
    """The link or a better one; rejected if no one position stands out."""
    return _Comparison(a, b, seed).best([], link) or link


class _Rival(NamedTuple):
    b_from_a: Floats
    pair: Pair | None  # if its patches were found
    evidence: float  # of fine detail
    correlation: float
    spots: int  # apart from each other, at which it agrees

    def is_as_good_as(self, best: "_Rival") -> bool:
        """Whether it is smaller at most: nothing in a fair overlap contradicts it."""
        is_whole = self.pair is not None and self.pair.agreement > 0.95
        return is_whole and self.correlation > 0.9 * best.correlation and self.evidence * _SURE > best.evidence


def likely_shifts(a: Preview, b: Preview) -> list[tuple[float, complex]]:
    """The best few places of b's corner in a, as x + iy, each after its score."""
    return [(score, -complex(*b_from_a[:2, 2])) for score, _, b_from_a in _Comparison(a, b, 0)._peaks([])]


def shift_near(a: Raster, b: Raster, expected: complex, reach: float) -> tuple[complex, float] | None:
    """The place of b's corner in a, to a pixel, and its evidence; None unless one stands out within reach."""
    evidence, scores = _evidence(*_sums(_detail(a).pixels, _detail(b).pixels))
    x, y = (
        a.origin[axis] - b.origin[axis] - (np.arange(scores.shape[1 - axis]) - a.pixels.shape[1 - axis]) * a.step
        for axis in (0, 1)
    )
    columns, rows = (np.flatnonzero(abs(each - at) <= reach) for each, at in ((x, expected.real), (y, expected.imag)))
    if not (len(rows) and len(columns)):
        return None
    near, is_peak = np.ix_(rows, columns), scores == cv2.dilate(scores, np.ones((5, 5)))
    peaks = (scores * is_peak)[near].ravel()
    row, column = np.unravel_index(best := peaks.argmax(), (len(rows), len(columns)))
    if not peaks[best] > _CLEAR * np.delete(peaks, best).max(initial=0):
        return None
    return complex(x[columns[column]], y[rows[row]]), float(evidence[near][row, column])


@dataclass(frozen=True)
class _Comparison:
    a: Preview
    b: Preview
    seed: int

    @cached_property
    def _coarse(self) -> tuple[Raster, Raster]:
        return _details(self.a.grey, self.b.grey, _COARSE)

    @cached_property
    def _fine(self) -> tuple[Raster, Raster]:
        return _details(self.a.grey, self.b.grey, _FINE)

    def best(self, usual: Sequence[Floats], incumbent: Pair | None = None) -> Pair | None:
        peaks = self._peaks([incumbent.b_from_a] if incumbent else usual)
        if len(peaks) < 2:
            return None
        (highest, evidence, first), lowest = peaks[0], peaks[-1][0]
        if incumbent and self._are_near(first, incumbent.b_from_a) and highest > _CLEAR * peaks[1][0]:
            return None
        chance = _CHANCE / _SURE if self._is_among(first, usual) else _CHANCE
        if not incumbent and (evidence < chance or highest > _SURE * peaks[1][0]):  # no pattern: patches decide
            guesses = [guess for height, _, guess in peaks[:2] if height > max(_FAINT * lowest, highest / _SURE)]
            found = next(filter(None, map(self._tracked, guesses)), None)
            if found or evidence < chance:
                return found
        if evidence < chance:
            return None
        guesses = [guess for *_, guess in peaks if not (incumbent and self._are_near(guess, incumbent.b_from_a))]
        rivals = [self._weighed(guess, self._tracked(guess)) for guess in guesses]
        return self._winner(rivals + ([self._weighed(incumbent.b_from_a, incumbent)] if incumbent else []), usual)

    def _winner(self, rivals: Sequence[_Rival], usual: Sequence[Floats]) -> Pair | None:
        def score(rival: _Rival) -> float:
            """Patches show that an overlap is large enough. What counts then is how little contradicts it."""
            unexplained = 1 - rival.correlation**2 if rival.pair else 1
            return rival.evidence * rival.correlation / unexplained * _CLEAR ** self._is_among(rival.b_from_a, usual)

        best, *others = sorted(rivals, key=score, reverse=True)
        others = [other for other in others if not self._are_near(best.b_from_a, other.b_from_a)]
        tracked = [other for other in others if other.pair]
        if best.pair:
            is_tie = any(score(best) < _CLEAR * score(other) or other.is_as_good_as(best) for other in tracked)
            return replace(best.pair, rejection=Rejection.AMBIGUOUS) if is_tie else best.pair
        # A few dots may fall on others by chance, but hardly at the usual step.
        is_real = (
            best.spots + 2 * self._is_among(best.b_from_a, usual) >= _FEWEST_SPOTS
            and best.correlation > _LEAST_CORRELATION
        )
        if is_real and best.evidence > _CHANCE and all(score(best) > _SURE * score(other) for other in others):
            return pair_from_position(self.a, self.b, homography_guess(best.b_from_a), "correlation", fewest=0)
        return replace(pair, rejection=Rejection.AMBIGUOUS) if len(tracked) > 1 and (pair := tracked[0].pair) else None

    def _peaks(self, expected: Sequence[Floats]) -> list[tuple[float, float, Floats]]:
        """The best few b_from_a, each after its score and its evidence."""
        a, b = self._coarse
        warps = [each for each in expected if not self._is_shift(each)]
        peaks: list[tuple[float, float, Floats]] = []
        for rough in (*warps, np.eye(3)):
            box, in_b = guessed_map(a, b, homography_guess(rough), a.box.grown(max(a.pixels.shape)))
            if not box.area:
                continue
            evidence, scores = _evidence(*_sums(a.pixels, grid.sample(b.pixels, in_b) * grid.within(in_b, b.box)))
            for _ in range(_PEAKS + 1):
                _, height, _, place = cv2.minMaxLoc(scores)
                cv2.circle(scores, place, _PEAK_RADIUS, 0.0, cv2.FILLED)
                peaks.append(
                    (
                        height,
                        float(evidence[place[::-1]]),
                        rough @ _shift((np.add(place, box[:2]) - a.pixels.shape[::-1]) * a.step),
                    )
                )
        distinct: list[tuple[float, float, Floats]] = []
        for peak in sorted(peaks, key=lambda peak: -peak[0]):
            # Dust, shading and scale bars agree where nothing has moved.
            if not self._is_among(peak[2], [np.eye(3), *(each[2] for each in distinct)]):
                distinct.append(peak)
        return distinct[:_PEAKS]

    def _weighed(self, guess: Floats, pair: Pair | None) -> _Rival:
        """By fine detail, which also moves the position by a fraction of a pixel."""
        (a, b), b_from_a = self._fine, pair.b_from_a if pair else guess
        box, in_b = guessed_map(a, b, homography_guess(b_from_a), a.box)
        if not box.area:
            return _Rival(b_from_a, pair, 0, 0, 0)
        reach, shared = 1 + round(self._coarse[0].step / a.step), grid.within(in_b, b.box)
        moving, fixed = grid.sample(b.pixels, in_b) * shared, a.pixels[box.slices] * shared
        products = cv2.matchTemplate(np.pad(moving, reach + 1), fixed, cv2.TM_CCORR)
        _, product, _, (x, y) = cv2.minMaxLoc(products[1:-1, 1:-1])
        offset = np.add((x, y), [_summit(products[y + 1, x : x + 3]), _summit(products[y : y + 3, x + 1])]) - reach
        evidence, score = _evidence(np.array(product), np.array(np.vdot(fixed, fixed) + np.vdot(moving, moving)))
        agreement = cv2.blur(fixed * moving, (7, 7))
        spots = cv2.connectedComponents((agreement > 0.1 * agreement.max()).view(np.uint8))[0] - 1
        return _Rival(
            b_from_a @ _shift(offset * a.step), pair, float(evidence), float(score / (evidence + 1e-9)), spots
        )

    def _tracked(self, guess: Floats) -> Pair | None:
        return pair_from_guess(self.a, self.b, homography_guess(guess), "correlation", self.seed)

    def _is_among(self, b_from_a: Floats, others: Sequence[Floats]) -> bool:
        return any(self._are_near(b_from_a, other) for other in others)

    def _are_near(self, one: Floats, other: Floats) -> bool:
        points = self._probes(one)
        return bool(
            np.abs(transform(one, points) - transform(other, points)).max() < _PEAK_RADIUS * self._coarse[1].step
        )

    def _is_shift(self, b_from_a: Floats) -> bool:
        points = self._probes(b_from_a)
        return bool(np.ptp(transform(b_from_a, points) - points, axis=0).max() < self._coarse[1].step / 2)

    def _probes(self, b_from_a: Floats) -> Floats:
        """Three points of a, about the middle of the overlap."""
        size_a, size_b = (np.array([each.view.width, each.view.height]) for each in (self.a, self.b))
        middle = (size_a / 2 + np.nan_to_num(transform(np.linalg.inv(b_from_a), size_b / 2))) / 2
        return np.asarray(middle.clip(0, size_a) + size_a * [(-0.04, -0.04), (0.04, -0.04), (0, 0.04)])


def _details(a: Raster, b: Raster, pixels: int) -> tuple[Raster, Raster]:
    """Both at one scale."""
    step = np.sqrt(max(each.box.area * each.step**2 for each in (a, b)) / pixels)
    return _detail(reduced(a, step / a.step)), _detail(reduced(b, step / b.step))


def _detail(image: Raster) -> Raster:
    grey = image.pixels.astype(np.float32)
    detail: Floats = cv2.GaussianBlur(grey, None, _BAND[0]) - cv2.GaussianBlur(grey, None, _BAND[1])  # type: ignore[call-overload]
    shown = np.ones(grey.shape, bool) if image.opaque is None else image.opaque
    shown = grid.erode(shown, 2, edge=False)  # a frame's rim is often dark
    height, width = grey.shape
    padded = np.pad(detail * shown, [(0, cv2.getOptimalDFTSize(side) - side) for side in grey.shape])
    spectrum: Floats = cv2.dft(padded, flags=cv2.DFT_COMPLEX_OUTPUT)
    power = cv2.magnitude(spectrum[..., 0], spectrum[..., 1]) ** 2 + 1e-6
    down, across = (np.fft.fftfreq(side).astype(np.float32) * 100 for side in power.shape)
    rings = np.sqrt(down[:, None] ** 2 + across**2).astype(int)
    usual = np.exp(np.bincount(rings.ravel(), np.log(power).ravel()) / np.bincount(rings.ravel()).clip(1))
    spectrum /= np.sqrt(1 + cv2.GaussianBlur(power, (3, 3), 0) / (_NOTCH * usual.astype(np.float32))[rings])[..., None]
    detail = cv2.idft(spectrum, flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)[:height, :width] * shown
    # A glint or a lamp must not outweigh the rest. Strong detail ends up near 1.
    detail = detail / (cv2.blur(np.abs(detail), (15, 15)) + 2.5 * detail.std() + 0.1)
    return replace(image, pixels=detail * np.float32(2 / (np.percentile(np.abs(detail[::3, ::3]), 99) + 1e-3)))


def _sums(fixed: Floats, moving: Floats) -> tuple[Floats, Floats]:
    """For each offset, from minus the size of `fixed`: the sum of `fixed[p] · moving[p + offset]`, and that of both
    squares, over the overlap.
    """
    shape = np.add(fixed.shape, moving.shape)
    size = [cv2.getOptimalDFTSize(side) for side in shape.tolist()]
    spectra = (
        cv2.dft(np.pad(part, [(0, n - m) for n, m in zip(size, part.shape, strict=True)])) for part in (moving, fixed)
    )
    products = cv2.idft(cv2.mulSpectrums(*spectra, 0, conjB=True), flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)  # type: ignore[call-overload]

    def energy(part: Floats, other: Floats) -> Floats:
        """Of `part` under a window as large as `other`, whose last pixel lies one before each place."""
        padded = np.pad(part * part, [(1, side - 1) for side in other.shape])
        corner = (other.shape[1] - 1, other.shape[0] - 1)
        return cv2.boxFilter(padded, -1, other.shape[::-1], None, corner, False, cv2.BORDER_CONSTANT)

    energies = energy(moving, fixed) + np.roll(energy(fixed, moving)[::-1, ::-1], 1, (0, 1))
    return np.roll(products, fixed.shape, (0, 1))[: shape[0], : shape[1]], energies


def _evidence(products: Floats, energies: Floats) -> tuple[Floats, Floats]:
    """The log odds that two Gaussian signals are correlated as much as they seem; and a score for rivals.

    The score is the evidence times the correlation: a wide overlap with contradictions loses to a narrow one without.
    """
    correlations = np.clip(2 * products / (energies + 6), 0, 0.98)
    evidence = -energies / (2 * _SAMPLE) * np.log(1 - correlations * correlations)
    return evidence, evidence * correlations


def _summit(three: Floats) -> float:
    """Of the parabola through three values, from the middle one."""
    return float(np.clip((three[2] - three[0]) / (2 * (2 * three[1] - three[0] - three[2]) + 1e-9), -1, 1))


def _shift(offset: Floats) -> Floats:
    return np.array([[1, 0, offset[0]], [0, 1, offset[1]], [0, 0, 1]])
