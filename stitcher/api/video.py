"""Turns a video into views, and says what became of it."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from stitcher.api.cache import SpillFile
from stitcher.geometry.box import Box
from stitcher.image.raster import Raster
from stitcher.io.read import ArraySource
from stitcher.io.video import opened
from stitcher.match.keyframes import keyframes
from stitcher.model.options import MAX_PHOTOS
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats, Pixels
from stitcher.runtime.errors import StitchError
from stitcher.runtime.workers import Workers

_LEAST_SWEEP = 0.12  # share of the frame; a hand that holds still drifts by less
_NOISE, _BLACK = 12, 24  # levels
_CHANGING = 0.1  # share of a row that changes if it shows the scene; a toolbar's clock is less
_WIDEST_BAR = 0.36  # share of the side; an upright clip in a wide frame leaves a third on each side
_BAR_BLUR = 4  # pixels by which compression smears a bar's edge


@dataclass(frozen=True, eq=False)
class FrameSource:
    """A keyframe, which waits in a temporary file."""

    load: Callable[[], Raster]
    crop: Box

    def read(self, box: Box | None = None, shrink: int = 1) -> Raster:
        return ArraySource(self._pixels(), 3).read(box, shrink)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArraySource, (self._pixels(), 3)

    def _pixels(self) -> Pixels:
        return np.ascontiguousarray(self.load().pixels[self.crop.slices])


def views_of(name: str, workers: Workers) -> list[View]:
    """In the order of time, which is their `taken`."""
    file, kept, places = SpillFile(), list[tuple[float, Callable[[], Raster]]](), []
    with opened(name, workers.jobs) as video:
        for frame in keyframes(workers.counted(video.times(), "Reading", video.frames), video.frame):
            pixels = video.as_photo(frame.pixels)
            if not kept:
                darkest = brightest = pixels[..., 1]
            if pixels.shape[:2] != darkest.shape or len(kept) == MAX_PHOTOS:
                raise StitchError(f"{name} changes its size, or needs over {MAX_PHOTOS:,} frames. Trim it to one pan.")
            darkest, brightest = np.minimum(darkest, pixels[..., 1]), np.maximum(brightest, pixels[..., 1])
            kept.append((frame.seconds, file.put(Raster(pixels))))
            places.append((frame.place.real, frame.place.imag))
    if not kept:
        raise StitchError(
            f"{name} shows nothing that can be followed from frame to frame. Pan slowly, over some detail."
        )
    if (sweep := np.ptp(places, axis=0)).max() < _LEAST_SWEEP:
        raise StitchError(f"{name} does not move across its scene, so it makes no panorama. Pan, or walk sideways.")
    crop = _without_bars(darkest, brightest, sweep)
    sources = [(seconds, FrameSource(load, crop)) for seconds, load in kept]
    whole = View(0, name, sources[0][1], crop.width, crop.height, path=Path(name).absolute(), kind="video")
    return [
        View(
            k,
            f"{name} at {seconds:.2f} s",
            source,
            crop.width,
            crop.height,
            index=k,
            taken=seconds,
            parts=(whole,),
            kind="video",
            has_coarse_colour=True,
        )
        for k, (seconds, source) in enumerate(sources)
    ]


def doubts(views: Sequence[View], placed: Container[int]) -> list[str]:
    """A frame that was left out between two others is not missed."""
    shown = [view.taken or 0 for view in views if view.id in placed]
    if views[0].id in placed and views[-1].id in placed:
        return []
    return [
        f"{views[0].parts[0].name} has a cut, or a stretch that cannot be matched, so the picture shows only "
        f"{min(shown):.1f} s to {max(shown):.1f} s of it. Trim it to one pan, or pan more slowly."
    ]


def _without_bars(darkest: Pixels, brightest: Pixels, sweep: Floats) -> Box:
    """The frame less its black bars, and less the toolbars between which a page scrolls."""
    changes = cv2.subtract(brightest, darkest) > _NOISE
    ends = []
    for axis in (0, 1):
        shares = changes.mean(axis)
        is_bar = (brightest > _BLACK).mean(axis) < _CHANGING / 10
        if sweep[axis] == sweep.max():  # across the sweep, a plain sky or a page's margin stays the same too
            is_bar |= shares < _CHANGING * np.quantile(shares, 0.75)
        widths = (int(side.argmin()) for side in (is_bar, is_bar[::-1]))
        low, high = (width + _BAR_BLUR if 0 < width < _WIDEST_BAR * len(is_bar) else 0 for width in widths)
        ends.append((low, len(is_bar) - high))
    (left, right), (top, bottom) = ends
    return Box(left, top, right, bottom)
