"""Keeps a scene that spans sun and shade within the range of one picture.

One exposure for the whole panorama would burn out the sunny side and blacken the other. So gain that would clip
or darken a photo too much is taken back by a field that is smooth over the world. All photos share that field, so it
adds no step at any seam.
"""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from stitcher.geometry.camera import Camera
from stitcher.geometry.rotation import unit
from stitcher.model.plan import Exposure
from stitcher.runtime.arrays import Floats, Pixels

_HIGHLIGHTS = 0.02  # share of a photo's values that may be rolled off
_BURNT = 248
# Limits for one photo, as log gains on its stored values; 0.3 is about a stop.
_MOST_GAIN = 0.2
_MOST_TINT = 0.03
_SLACK = 0.03  # up beyond its headroom, or down if it is burnt out
_LEEWAY = 0.05  # by which compression may make a photo stand out from the others
_REACH = 0.3  # of a photo's diagonal: the deviation of the kernel that smooths the field


class Levels(NamedTuple):
    """Of a photo as it was shot, from 1 to 255."""

    mean: float
    highlights: float
    has_white: bool  # burnt out in all channels, over more than a few specks

    @classmethod
    def of(cls, pixels: Pixels) -> "Levels":
        counts = cv2.calcHist([pixels.reshape(len(pixels), -1)[::2]], [0], None, [256], [0, 256]).ravel()
        highlights = np.searchsorted(counts.cumsum(), (1 - _HIGHLIGHTS) * counts.sum())
        white = cv2.countNonZero(cv2.inRange(pixels, (_BURNT,) * 4, (255,) * 4)) / np.prod(pixels.shape[:2])
        return cls(
            max(1, float(counts @ np.arange(256) / counts.sum())),
            max(1, float(highlights)),
            bool(white > _HIGHLIGHTS / 2),
        )


class GainCompression:
    def __init__(
        self,
        cameras: Mapping[int, Camera],
        exposures: Mapping[int, Exposure],
        levels: Mapping[int, Levels],
        is_flat: bool,
    ) -> None:
        self._is_flat = is_flat
        self._centres = np.array([self._places(camera, np.array(camera.lens.centre)) for camera in cameras.values()])
        self._reach = _REACH * np.median([camera.lens.diagonal / camera.resolution for camera in cameras.values()])
        log_gains = np.log([exposures[view].gains for view in cameras])
        self._excess = _excess(log_gains, [levels[view] for view in cameras])

    def log_gains(self, camera: Camera, points: Floats) -> Floats | float:
        """At points (..., 2) of a photo: (..., channels)."""
        if not self._excess.any():
            return 0
        centre = self._places(camera, np.array(camera.lens.centre))
        near = np.linalg.norm(self._centres - centre, axis=1) < self._reach * (4 + 0.5 / _REACH)
        places, centres = self._places(camera, points) - centre, self._centres[near] - centre
        nearness = (places @ centres.T - (centres * centres).sum(1) / 2) / self._reach**2
        weights = np.exp(nearness - nearness.max(-1, keepdims=True))
        log_gains: Floats = -(weights @ self._excess[near]) / weights.sum(-1, keepdims=True)
        return log_gains

    def _places(self, camera: Camera, points: Floats) -> Floats:
        world = camera.world_from_photo(points)
        return world / np.maximum(world[..., 2:], 1e-3) if self._is_flat else unit(world)


def _excess(log_gains: Floats, levels: list[Levels]) -> Floats:
    """Of log gains (photos, channels). A photo that was simply exposed wrongly is corrected in full."""
    brightness, (means, highlights, _) = log_gains.mean(1), np.array(levels).T
    highest = np.minimum(_MOST_GAIN, np.log(255 / highlights) + _SLACK)
    lowest = np.where(highlights >= _BURNT, -_SLACK, -_MOST_GAIN)
    stands_out = brightness + np.log(means) - np.mean(brightness + np.log(means))
    excess = brightness - brightness.clip(lowest, highest)
    excess = excess.clip(np.minimum(stands_out, 0) - _LEEWAY, np.maximum(stands_out, 0) + _LEEWAY)
    tints = log_gains - brightness[:, None]
    return np.asarray(excess[:, None] + (tints - tints.clip(-_MOST_TINT, _MOST_TINT)))
