"""Matches tiles whose rough positions are known: only neighbours, and only the strips that should overlap.

The positions may be in any unit and along any axes. A few whole tiles are correlated to find what one step of the
stage is in pixels. Steps and shifts are complex numbers, x + iy, from the corner of tile a to that of tile b.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import NamedTuple

import cv2
import numpy as np

from stitcher.geometry.box import Box
from stitcher.image.raster import Raster
from stitcher.match.correlation import likely_shifts, shift_near
from stitcher.match.pairs import pair_from_guess
from stitcher.match.tracking import homography_guess, track
from stitcher.model.alignment import Key, Matches, Pair, Preview
from stitcher.model.graph import ViewGraph, components
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats
from stitcher.runtime.workers import Workers

_REACH = 0.04  # of the diagonal: how far a tile is looked for from where it is expected
_SAME_STEP = 0.25  # share by which the stage's steps along one axis may differ
_SAMPLES = (6, 30)  # pairs that are asked for a step: at first, and if those leave it open
_RIVALS = 3  # steps that are tried on the strips
_SURE, _LIKELY = 25, 6  # evidence, in log odds, that a shift needs anywhere within reach, and where it is expected
_SPREADS = 4  # median errors of the stage, within which a shift is where it is expected
_MOST_MISSED = 0.1  # overlaps with detail that do not match, for each that does, where a stage is only presumed
_STEPS = 3  # of the polish
_DETAIL = 6  # grey levels of a blurred preview, which its noise does not reach
_LEAST_BENT = 0.5  # preview pixels by which patches must differ in their shifts, for a pair to be more than a shift


class _Found(NamedTuple):
    shift: complex
    evidence: float


def match_on_stage(
    views: Mapping[int, View], previews: Mapping[int, Preview], seed: int, workers: Workers
) -> ViewGraph | None:
    """None if the tiles do not bear their positions out."""
    stages = {id: view.stage for id, view in views.items() if view.stage}
    if len(stages) < max(2, len(views)):
        return None
    first, tiles = next(iter(stages.values())), _Tiles(views, previews, seed, workers, {})
    layouts = [{id: complex(*stage.places[k]) for id, stage in stages.items()} for k in range(len(first.places))]
    layouts = tiles.possible(layouts) if first.is_guess else layouts
    as_stated = tiles.matched(layouts[0]) if first.is_in_pixels else None
    if as_stated and as_stated.links:
        return as_stated
    found = [each for layout in layouts if (each := tiles.in_pixels(layout, is_alone=len(layouts) == 1))]
    is_doubtful = first.is_guess or not (first.option or all(view.is_measured for view in views.values()))
    return tiles.matched(max(found, key=lambda each: each[0])[1], is_doubtful) if found else as_stated


@dataclass(frozen=True)
class _Tiles:
    views: Mapping[int, View]
    previews: Mapping[int, Preview]
    seed: int
    workers: Workers
    peaks: dict[Key, list[tuple[float, complex]]]  # of the whole tiles that were correlated

    def possible(self, layouts: Sequence[dict[int, complex]]) -> list[dict[int, complex]]:
        """Of grids with ever longer lines, the first in which the tiles that follow each other alike take one step."""
        keys = list(pairwise(sorted(self.views, key=lambda id: (layouts[0][id].imag, layouts[0][id].real))))
        if not (found := self._usual_shift(self._some(keys, _SAMPLES[-1]))):
            return []
        usual = _median([each.shift for each in found])
        near = self._each(lambda key: self._near(key, usual), keys)
        is_alike = np.array([key in near and near[key].evidence > _SURE for key in keys])

        def fits(layout: Mapping[int, complex]) -> bool:
            """A few dots may match by chance at the end of a line."""
            steps = np.array([layout[b] - layout[a] for a, b in keys])
            is_usual = steps == Counter(steps[is_alike].tolist()).most_common(1)[0][0]
            return bool(3 * is_alike[~is_usual].mean() < is_alike[is_usual].mean())

        return list(islice(filter(fits, layouts), _RIVALS)) if is_alike.any() else []

    def in_pixels(self, layout: Mapping[int, complex], is_alone: bool) -> tuple[float, dict[int, complex]] | None:
        """How well the tiles bear a layout out, and the corners that it implies."""
        steps, shifts, support = [], [], 0.0
        for step, keys in _steps(layout):
            for count in _SAMPLES if is_alone else _SAMPLES[-1:]:
                some = self._some(keys, count)
                if len(found := self._usual_shift(some)) > len(some) / 2:
                    break
            if not found:
                return None
            steps.append(step)
            shifts.append(_median([each.shift for each in found]))
            support += sum(np.log(each.evidence) for each in found) / len(some)
        if not steps:
            return None
        pixels_from_stage = np.linalg.lstsq(_xy(steps), np.array(shifts))[0]
        return support, dict(zip(layout, (_xy(list(layout.values())) @ pixels_from_stage).tolist(), strict=True))

    def matched(self, corners: Mapping[int, complex], is_doubtful: bool = False) -> ViewGraph | None:
        """From where the tiles are expected, in pixels."""
        keys = self._neighbours(corners)
        steps = np.array([corners[b] - corners[a] for a, b in keys])
        expected = dict(zip(keys, steps.tolist(), strict=True))
        found = self._each(lambda key: self._near(key, expected[key]), keys, "Matching")
        sure = {key: each for key, each in found.items() if each.evidence > _SURE}
        if sure:  # the links tell the stage's scale and skew better than the first few did
            corners, spread = _refitted(corners, sure)
            expected = {(a, b): corners[b] - corners[a] for a, b in keys}
            reach = _SPREADS * spread + 2 * self.previews[keys[0][0]].grey.step
            faint = self._each(lambda key: self._near(key, expected[key], reach), sorted(set(keys) - sure.keys()))
            sure |= {key: each for key, each in faint.items() if each.evidence > _LIKELY}
        missed = [key for key in keys if key not in sure and self._has_detail(key, expected[key])]
        if not keys or len(missed) > len(sure) * (_MOST_MISSED if is_doubtful else 1):
            return None
        sure |= self._each(self._anywhere, missed)  # the stage may have slipped
        pairs = self.workers.map(lambda key: self._pair(key, sure[key].shift), sorted(sure))
        mosaic = components(self.views, [Pair(*key) for key in keys])[0]
        return ViewGraph(
            self.views,
            {pair.key: pair for pair in pairs},
            corners={id: corners[id] for id in mosaic},
            is_free_of_strays=True,
        )

    def _some(self, keys: Sequence[Key], count: int) -> list[Key]:
        """At random, since every so-manyth pair of a grid may be of one kind."""
        return [keys[k] for k in sorted(np.random.default_rng(self.seed).permutation(len(keys))[:count])]

    def _each(self, find: Callable[[Key], _Found | None], keys: Sequence[Key], label: str = "") -> dict[Key, _Found]:
        return {key: each for key, each in zip(keys, self.workers.map(find, keys, label), strict=True) if each}

    def _usual_shift(self, keys: Sequence[Key]) -> list[_Found]:
        """What those of the pairs found that agree on the best-supported shift."""
        fresh = [key for key in keys if key not in self.peaks]
        self.peaks.update(zip(fresh, self.workers.map(self._likely, fresh), strict=True))
        votes = [(np.log1p(score), shift) for key in keys for score, shift in self.peaks[key]]
        reach = _REACH * self.views[keys[0][0]].diagonal
        best: list[_Found] = []
        for _ in range(_RIVALS):
            if not votes or len(best) > len(keys) / 2:
                break
            usual = max(votes, key=lambda vote: sum(w for w, other in votes if abs(other - vote[1]) < reach))[1]
            votes = [vote for vote in votes if abs(vote[1] - usual) >= reach]
            found = self._each(lambda key, usual=usual: self._near(key, usual), keys).values()  # type: ignore[misc]
            sure = [each for each in found if each.evidence > _SURE]
            best = max(best, sure, key=lambda some: sum(np.log(each.evidence) for each in some))
        return best

    def _likely(self, key: Key) -> list[tuple[float, complex]]:
        return likely_shifts(self.previews[key[0]], self.previews[key[1]])

    def _anywhere(self, key: Key) -> _Found | None:
        peaks = self._likely(key)
        is_clear = len(peaks) > 1 and peaks[0][0] > max(_SURE, 3 * peaks[1][0])
        found = self._near(key, peaks[0][1]) if is_clear else None
        return found if found and found.evidence > _SURE else None

    def _near(self, key: Key, expected: complex, reach: float = np.inf) -> _Found | None:
        a, b = (self.previews[id].grey for id in key)
        reach = min(reach, _REACH * self.views[key[0]].diagonal)
        strips = _strips(a, b, expected, reach)
        if not strips or not (found := shift_near(strips[0], strips[1], expected, reach)):
            return None
        return _Found(_polished(a, b, found[0]), found[1])

    def _has_detail(self, key: Key, expected: complex) -> bool:
        strips = _strips(self.previews[key[0]].grey, self.previews[key[1]].grey, expected, 0)
        return bool(strips) and all(np.abs(_band(strip.pixels, 1.5)).max() > _DETAIL for strip in strips)

    def _neighbours(self, corners: Mapping[int, complex]) -> list[Key]:
        """The tiles that should overlap along a side, or nearly so."""
        ids, keys = np.array(sorted(corners)), []
        starts = _xy([corners[id] for id in ids])
        ends = starts + [self.views[id].box[2:] for id in ids]
        for k, a in enumerate(ids.tolist()):
            shared = np.minimum(ends[k], ends[k + 1 :]) - np.maximum(starts[k], starts[k + 1 :])
            shares = shared / (ends[k] - starts[k])
            keys += [(a, b) for b in ids[k + 1 :][(shares.min(1) > -_REACH) & (shares.max(1) > 1 / 3)].tolist()]
        return keys

    def _pair(self, key: Key, shift: complex) -> Pair:
        """With tracked points if the tiles differ by more than the shift, and else with points that it implies."""
        a, b = (self.previews[id] for id in key)
        b_from_a = np.array([[1, 0, -shift.real], [0, 1, -shift.imag], [0, 0, 1]])
        guess = homography_guess(b_from_a)
        patches = track(a.grey, b.grey, guess).found
        is_bent = len(patches) and np.percentile(abs((patches.in_a - patches.in_b) @ (1, 1j) - shift), 75) > (
            _LEAST_BENT * a.grey.step
        )
        if is_bent and (pair := pair_from_guess(a, b, guess, "correlation", self.seed)):
            return pair
        left, top, right, bottom = a.view.box & b.view.box.moved(round(shift.real), round(shift.imag))
        in_a = np.mgrid[left : right - 1 : 4j, top : bottom - 1 : 4j].reshape(2, -1).T
        points = Matches(in_a, guess(in_a))
        inliers = np.ones(len(points), bool)
        return Pair(
            *key, found_by="correlation", matches=points, inliers=inliers, points=points, b_from_a=b_from_a, agreement=1
        )


def _steps(layout: Mapping[int, complex]) -> Iterator[tuple[complex, list[Key]]]:
    """The usual step along each of the stage's axes, with the pairs that lie that step apart, a before b."""
    ids, places = list(layout), np.array(list(layout.values()))
    some, first = places[:: 1 + len(places) // 200], None
    for _ in range(2):
        gaps = places - some[:, None]
        is_across = np.abs((gaps * np.conj(first)).imag) > np.abs(gaps * first) / 2 if first else gaps != 0
        nearest = gaps[np.arange(len(some)), np.where(is_across, np.abs(gaps), np.inf).argmin(1)][is_across.any(1)]
        if not len(nearest):
            return
        alike = np.abs(nearest - nearest[:, None]) < _SAME_STEP * np.abs(nearest)
        first, keys = nearest[alike.sum(0).argmax()], []
        for a, place in zip(ids, places, strict=True):
            misses = np.abs(places - place - first)
            keys += [(a, ids[misses.argmin()])] * bool(misses.min() < _SAME_STEP * abs(first))
        yield _median([layout[b] - layout[a] for a, b in keys]), keys


def _refitted(corners: Mapping[int, complex], found: Mapping[Key, _Found]) -> tuple[dict[int, complex], float]:
    """The corners under the linear map that fits the shifts best, and the median error that is left."""
    steps = np.array([corners[b] - corners[a] for a, b in found])
    misses, weights = np.array([each.shift for each in found.values()]) - steps, np.ones(len(steps))
    for _ in range(4):
        change = np.linalg.lstsq(_xy(steps) * weights[:, None], misses * weights, rcond=0.1)[0]
        errors = np.abs(misses - _xy(steps) @ change)
        weights = 1 / np.hypot(1, errors / (2 * np.median(errors) + 0.5))
    moved = {id: corner + complex(_xy([corner])[0] @ change) for id, corner in corners.items()}
    return moved, float(np.median(errors)) if len(errors) > 4 else np.inf


def _strips(a: Raster, b: Raster, shift: complex, reach: float) -> list[Raster]:
    """The parts of both that may overlap; none if either is too thin, or if their scales differ."""
    offset, strips = (shift + complex(*b.origin) - complex(*a.origin)) / a.step, []
    for own, other, by in ((a, b, offset), (b, a, -offset)):
        box: Box = own.box & other.box.moved(round(by.real), round(by.imag)).grown(round(reach / a.step))
        if min(box.width, box.height) < 5 or a.step != b.step:
            return []
        x, y = own.to_photo(np.array(box[:2])).tolist()
        opaque = None if own.opaque is None else own.opaque[box.slices]
        strips.append(replace(own, pixels=own.pixels[box.slices], origin=(x, y), opaque=opaque))
    return strips


def _polished(a: Raster, b: Raster, shift: complex) -> complex:
    """To a small fraction of a pixel, by Lucas and Kanade's steps over the whole overlap. Each strip moves half way."""
    if not (strips := _strips(a, b, shift, 0)):
        return shift
    whole = complex(*strips[0].origin) - complex(*strips[1].origin)
    weights, rest = np.zeros(strips[0].pixels.shape, np.float32), (shift - whole) / a.step
    weights[2:-2, 2:-2] = 1
    for strip in (strip for strip in strips if strip.opaque is not None):
        weights *= cv2.erode(np.float32(strip.opaque), np.ones((7, 7)))  # type: ignore[call-overload]
    for _ in range(_STEPS):
        fixed, moving = (_band(strip.pixels, 1, by) for strip, by in zip(strips, (rest / 2, -rest / 2), strict=True))
        fixed, moving = (each / np.float32(np.linalg.norm(weights * each) + 1e-9) for each in (fixed, moving))
        of_a, of_b = (np.reshape(np.gradient(each)[::-1] * weights, (2, -1)) for each in (fixed, moving))
        curvature = of_a @ of_b.T  # each strip's slopes times the other's, so that noise adds none
        step = np.linalg.lstsq(curvature + curvature.T, (of_a + of_b) @ (moving - fixed).ravel(), rcond=0.01)[0]
        rest += complex(*step)
        if abs(rest * a.step + whole - shift) > 1.5 * a.step:
            return shift
    return whole + rest * a.step


def _band(pixels: Floats, blur: float, offset: complex = 0) -> Floats:
    """The detail, sampled at an offset. A Gaussian that is off centre shifts with none of interpolation's bias."""
    taps = np.arange(-6, 7)
    across, down = (np.exp(-(((taps - by) / blur) ** 2) / 2) for by in (offset.real, offset.imag))
    fine = cv2.sepFilter2D(pixels, cv2.CV_32F, across / across.sum(), down / down.sum())
    band: Floats = fine - cv2.GaussianBlur(fine, (0, 0), 3 * blur)
    return band


def _xy(points: Sequence[complex] | Floats) -> Floats:
    return np.column_stack([np.real(points), np.imag(points)])


def _median(points: Sequence[complex]) -> complex:
    return complex(*np.median(_xy(points), axis=0))
