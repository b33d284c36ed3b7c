"""Keeps a scene that spans sun and shade within the range of one picture.

One exposure for the whole panorama would burn out the sunny side and blacken the other. So the part of each photo's
gain that it cannot bear is taken back, by a field that is smooth over the world. All photos share that field, so it
adds no step at any seam.
"""

from collections.abc import Mapping

import cv2
import numpy as np

from stitcher.arrays import Floats
from stitcher.compose.patches import Patch
from stitcher.geometry.camera import Camera
from stitcher.geometry.rotation import unit
from stitcher.records.composition import Exposure

_HIGHLIGHTS = 0.02  # share of a photo's values that may be rolled off
_BURNT = 248
# What a photo bears, as log gains on its stored values; 0.3 is about a stop.
_MOST_GAIN = 0.2
_MOST_TINT = 0.03
_SLACK = 0.03  # up beyond its headroom, or down if it is burnt out
_REACH = 0.3  # of a photo's diagonal: the deviation of the kernel that smooths the field


def highlight_level(patch: Patch) -> float:
    """The value that only the photo's highlights exceed."""
    values = patch.preview.colour.pixels
    counts = cv2.calcHist([values.reshape(len(values), -1)[::2]], [0], None, [256], [0, 256]).ravel()
    return float(max(1, np.searchsorted(counts.cumsum(), (1 - _HIGHLIGHTS) * counts.sum())))


def is_burnt(highlight_level: float) -> bool:
    return highlight_level >= _BURNT


class Relief:
    def __init__(
        self,
        cameras: Mapping[int, Camera],
        exposures: Mapping[int, Exposure],
        levels: Mapping[int, float],
        is_flat: bool,
    ) -> None:
        self._is_flat = is_flat
        self._centres = np.array([self._places(camera, np.array(camera.lens.centre)) for camera in cameras.values()])
        self._reach = _REACH * np.median([camera.lens.diagonal / camera.resolution for camera in cameras.values()])
        self._excess = np.array([_excess(np.log(exposures[photo].gains), levels[photo]) for photo in cameras])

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


def _excess(log_gains: Floats, highlight_level: float) -> Floats:
    brightness = log_gains.mean()
    highest = min(_MOST_GAIN, np.log(255 / highlight_level) + _SLACK)
    lowest = -_SLACK if is_burnt(highlight_level) else -_MOST_GAIN
    borne = np.clip(brightness, lowest, highest) + np.clip(log_gains - brightness, -_MOST_TINT, _MOST_TINT)
    excess: Floats = (log_gains - borne).round(9)
    return excess
