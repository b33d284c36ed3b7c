"""Picks the frames of a video that make its panorama: sharp ones, each of which shows something new."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from stitcher.image.filters import fitted, reduced
from stitcher.image.raster import Raster
from stitcher.runtime.arrays import Floats, Pixels

# Distances are shares of the frame's sides.
_NEAREST, _FARTHEST = 0.18, 0.3  # from the other keyframes; the sharpest frame between these is taken
_SAME_PLACE = 0.04  # the end of a sweep is kept if it lies farther out than this
_STEP, _LONGEST_STRIDE = 0.025, 4  # frames are skipped so as to move about this far, but at most this many
_TRACKED_PIXELS, _JUDGED_PIXELS = 140_000, 600_000
_CORNERS, _FEWEST_CORNERS, _LEAST_FOUND = 80, 6, 0.25
_WINDOW, _LEVELS = (15, 15), 4
_MOST_MISMATCH = 0.7  # of a patch's own contrast
_FIXED = 0.1  # tracked pixels by which a screen's toolbar seems to move


@dataclass(eq=False)
class Frame:
    seconds: float
    pixels: Pixels
    place: complex = 0  # how far the picture has moved, since tracking last began

    @cached_property
    def grey(self) -> Pixels:
        raster = Raster(cv2.extractChannel(self.pixels, 1))
        while raster.pixels.size > _JUDGED_PIXELS:
            raster = reduced(raster, 2)
        return raster.pixels

    @cached_property
    def small(self) -> Pixels:
        return fitted(Raster(self.grey), _TRACKED_PIXELS).pixels

    @cached_property
    def sharpness(self) -> float:
        return cv2.norm(cv2.Laplacian(self.grey, cv2.CV_16S))


def keyframes(times: Iterable[float], read: Callable[[], Pixels]) -> Iterator[Frame]:
    """`read` gives the frame that `times` has come to. Only a few frames are in memory at once."""
    sweep, last, wait, stride = None, None, 0, 1
    for seconds in times:
        if (wait := wait - 1) > 0:
            continue
        frame = Frame(seconds, read())
        if last and (shift := _shift(last.small, frame.small)) is not None:
            sweep = sweep or _Sweep(last)
            frame.place = last.place + shift
            yield from sweep.add(frame)
            stride = int(np.clip(stride * _STEP / (abs(shift) + 1e-9), 1, _LONGEST_STRIDE))
        elif sweep:  # a cut, a blank wall or a jerk: the matcher may yet join the two sides
            yield from sweep.end()
            sweep, stride = None, 1
        last, wait = frame, stride
    yield from sweep.end() if sweep else ()


class _Sweep:
    """Frames that could be tracked from one to the next. What is passed a second time adds none."""

    def __init__(self, first: Frame) -> None:
        self._start, self._places = first.place, list[complex]()
        self._sharpest: Frame | None = first
        self._farthest: Frame | None = None

    def add(self, frame: Frame) -> Iterator[Frame]:
        if not self._places and abs(frame.place - self._start) < _SAME_PLACE / 2:
            self._consider(frame)
            return
        if not self._places or self._distance(frame) > _FARTHEST:
            yield from self._take(self._sharpest or self._farthest)
        if self._farthest and self._distance(frame) < self._distance(self._farthest) - 2 * _SAME_PLACE:
            yield from self._take(self._farthest)  # the camera has turned back
        if self._distance(frame) > _NEAREST:
            self._consider(frame)
        if self._distance(frame) > (self._distance(self._farthest) if self._farthest else _SAME_PLACE):
            self._farthest = frame

    def end(self) -> Iterator[Frame]:
        yield from self._take(self._farthest if self._places else self._sharpest)

    def _consider(self, frame: Frame) -> None:
        if not self._sharpest or frame.sharpness > self._sharpest.sharpness:
            self._sharpest = frame

    def _distance(self, frame: Frame) -> float:
        return float(np.abs(np.subtract(self._places, frame.place)).min())

    def _take(self, frame: Frame | None) -> Iterator[Frame]:
        self._sharpest = self._farthest = None
        if frame:
            nearest = min(self._places, key=lambda place: abs(place - frame.place), default=frame.place)
            self._places += np.linspace(nearest, frame.place, 8)[1:].tolist()  # all between the two is shown
            yield frame


def _shift(a: Pixels, b: Pixels) -> complex | None:
    """How far most of the picture moved; None if it is not found again."""
    if a.shape != b.shape or min(a.shape) < 2 * _WINDOW[0]:
        return None
    half = cv2.pyrDown(a)
    corners = cv2.goodFeaturesToTrack(half, _CORNERS, 0.01, np.sqrt(half.size / _CORNERS) / 2)
    if corners is None or len(corners) < _FEWEST_CORNERS:
        return None
    starts = corners.reshape(-1, 2) * 2
    ends, converged, _ = cv2.calcOpticalFlowPyrLK(a, b, starts, starts.copy(), winSize=_WINDOW, maxLevel=_LEVELS)
    found = (converged.ravel() > 0) & _look_alike(_patches(a, starts), _patches(b, ends))
    if found.sum() < max(_FEWEST_CORNERS, _LEAST_FOUND * len(starts)):
        return None
    moves = (ends - starts)[found]
    is_moving = np.abs(moves).max(1) > _FIXED
    # On a screen, a page scrolls as one between toolbars that stand still, and may have fewer corners than they.
    if is_moving.sum() >= _FEWEST_CORNERS and np.median(np.abs(moves[is_moving]), 0).min() < _FIXED:
        moves = moves[is_moving]
    return complex(*np.median(moves, 0) / a.shape[::-1])


def _patches(image: Pixels, points: Floats) -> Floats:
    offsets = np.mgrid[-6:7:2, -6:7:2].reshape(2, -1).T
    places = np.nan_to_num(points[:, None] + offsets).astype(np.float32)
    values = cv2.remap(image, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(values - values.mean(1, keepdims=True))


def _look_alike(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.linalg.norm(a - b, axis=1) < _MOST_MISMATCH * np.linalg.norm(a, axis=1))
