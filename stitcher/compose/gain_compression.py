"""Holds the picture to the photos' own levels, and lays each photo's gains out as a field."""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from stitcher.compose.exposure import shading_terms
from stitcher.compose.warped_preview import WarpedPreview, as_field, field_points
from stitcher.geometry.camera import Camera
from stitcher.geometry.rotation import unit
from stitcher.image.filters import grey_of
from stitcher.image.raster import Raster
from stitcher.image.tone import BURNT, Tone, log_light
from stitcher.model.plan import Exposure
from stitcher.runtime.arrays import Floats, Pixels

_FIELD_CELLS = 64  # along the diagonal
_HIGHLIGHTS = 0.02  # share of a photo's values that may be rolled off
_LOW_CLIP_LEVELS = range(230, 248)
_OTHER_EXPOSURE = 0.1  # log gain
# Limits for one photo, as log gains on its stored values; 0.3 is about a stop.
_MOST_GAIN = 0.2
_MOST_TINT = 0.03
_SLACK = 0.03  # up beyond its headroom, or down if it is burnt out
_LEEWAY = 0.05  # by which compression may make a photo stand out from the others
_REACH = 0.3  # of a photo's diagonal: the deviation of the kernel that smooths the field


class Levels(NamedTuple):
    """Of a photo as it was shot, in shares of white."""

    mean: float
    highlights: float
    at_least: Floats  # (256,): the share of its pixels whose grey is at a level or above

    @classmethod
    def of(cls, pixels: Pixels) -> "Levels":
        values, greys = (
            cv2.calcHist([each[::2]], [0], None, [256], [0, 256]).ravel() / each[::2].size
            for each in (pixels.reshape(len(pixels), -1), grey_of(pixels))
        )
        mean, highlights = values @ np.arange(256), np.searchsorted(values.cumsum(), 1 - _HIGHLIGHTS)
        return cls(max(1, float(mean)) / 255, max(1, float(highlights)) / 255, greys[::-1].cumsum()[::-1])


def tones_of(exposures: Mapping[int, Exposure], levels: Mapping[int, Levels]) -> dict[int, Tone]:
    at_least = np.array([levels[view].at_least for view in exposures])
    clip = _clip_level(at_least, np.log([exposure.gains.mean() for exposure in exposures.values()]))
    return {
        view: Tone(exposure.shoulder, clip / 255, bool(shares[round(BURNT * clip)] > _HIGHLIGHTS / 2))
        for (view, exposure), shares in zip(exposures.items(), at_least, strict=True)
    }


def _clip_level(at_least: Floats, log_gains: Floats) -> int:
    """Video and some cameras burn out short of 255: pixels pile up at one top level, whatever the exposure."""
    for level in _LOW_CLIP_LEVELS:
        near, pile = at_least[:, level - 8], at_least[:, level - 1] - at_least[:, level + 2]
        piled = log_gains[(pile > near / 2) & (pile > _HIGHLIGHTS / 10)]
        if len(piled) and np.ptp(piled) > _OTHER_EXPOSURE and at_least[:, level + 3].max() < _HIGHLIGHTS / 4:
            return level
    return 255


class GainCompression:
    """Keeps a scene that spans sun and shade within the range of one picture.

    One exposure for all would burn out the sunny side and blacken the other. So gain that would clip or darken a photo
    too much is taken back, by a field that is smooth over the world. All photos share it, so it adds no step at a seam.
    """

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
        self._excess = _excess(log_gains, [levels[view] for view in cameras], exposures[min(cameras)].shoulder)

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


def _excess(log_gains: Floats, levels: list[Levels], shoulder: float) -> Floats:
    """Of log gains (photos, channels). A photo that was simply exposed wrongly is corrected in full."""
    brightness, (means, highlights) = log_gains.mean(1), np.array([(each.mean, each.highlights) for each in levels]).T
    stored = 1 / (1 - shoulder * means)  # the log gain that changes a photo's mean value by one log unit
    headroom = log_light(np.ones(1), shoulder) - log_light(highlights, shoulder)
    highest = np.minimum(_MOST_GAIN * stored, headroom + _SLACK)
    lowest = -np.where(highlights >= BURNT, _SLACK, _MOST_GAIN) * stored
    evened = brightness + log_light(means, shoulder)
    stands_out, leeway = evened - evened.mean(), _LEEWAY * stored
    excess = brightness - brightness.clip(lowest, highest)
    excess = excess.clip(np.minimum(stands_out, 0) - leeway, np.maximum(stands_out, 0) + leeway)
    tints, most_tint = log_gains - brightness[:, None], _MOST_TINT * stored[:, None]
    return np.asarray(excess[:, None] + (tints - tints.clip(-most_tint, most_tint)))


def gain_field(photo: WarpedPreview, exposure: Exposure, compression: GainCompression) -> Raster:
    points = field_points(photo, _FIELD_CELLS)
    shading = (shading_terms(photo.view, points) @ exposure.shading)[..., None]
    return as_field(points, np.exp(shading + compression.log_gains(photo.camera, points)) * exposure.gains)
