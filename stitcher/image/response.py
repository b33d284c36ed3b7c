"""A camera's response: the light that each stored value stands for, fitted to photos of one view."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from stitcher.image.filters import values_at
from stitcher.image.raster import Raster
from stitcher.runtime.arrays import Floats, Pixels

_LEVELS = np.arange(256.0)
_KNOTS = np.linspace(0, 1, 20) ** 1.3 * 255  # closer in the shadows, where a camera's toe bends most
_DARKEST, _BRIGHTEST = 6, 245  # levels; a value beyond these may be clipped
_QUANTILES = 96
_MODEL_ERROR = 0.04  # stops: one curve does not quite serve all colours
_STIFFNESS = 3.0  # weight of the curve's bends against one pair's samples
_MID_TONES = 60, 180  # levels; the curve has sRGB's contrast between them
_ROUNDS = 6


def light_from_srgb(values: Floats) -> Floats:
    """Of shares of white."""
    return np.where(values < 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def paired_levels(a: Raster, b: Raster, in_a: Floats, in_b: Floats) -> Floats:
    """Levels (2, quantiles, channels) that stand for the same light in two 8-bit rasters, from points (n, 2) of both.

    Equal ranks are paired, not equal places, which misalignment and things that moved hardly disturb (Grossberg and
    Nayar, 2003).
    """
    samples = [values_at(*each).reshape(len(in_a), -1) for each in ((a, in_a), (b, in_b))]
    ranked = np.sort(np.array(samples, float), axis=1)
    return np.stack([part.mean(1) for part in np.array_split(ranked, min(_QUANTILES, len(in_a)), axis=1)], 1)


@dataclass(frozen=True)
class Response:
    stops: Floats  # (256,): log2 of the light at each level

    @classmethod
    def srgb(cls) -> "Response":
        return cls(np.log2(light_from_srgb(np.maximum(_LEVELS, 0.2) / 255)))

    @classmethod
    def fitted(cls, pairs: Sequence[Floats]) -> "Response":
        """From `paired_levels`. Photos alone give light only up to a power, which is set by the mid-tones."""
        start = response = cls.srgb()
        hats = _hats(_LEVELS)
        bends = np.diff(np.eye(len(_KNOTS)), 2, axis=0) * _STIFFNESS * np.sqrt(len(pairs))
        low, high = _MID_TONES
        held = np.vstack([bends, 1e3 * hats[[low, high]]])
        for _ in range(_ROUNDS):
            rows, wanted = [held], [np.zeros(len(held))]
            for levels in pairs:
                weights, (a, b) = response._weights(levels), _hats(levels)
                errors = response._differences(levels) - response.step(levels)
                weights = weights / (1 + errors**2 * weights / 4) / _QUANTILES
                # Each pair's own step is unknown, so only what varies within it counts.
                both = np.concatenate([b - a, start._differences(levels)[..., None]], -1)
                both -= (both * weights[..., None]).sum(0) / (weights.sum(0)[:, None] + 1e-9)
                both = (both * np.sqrt(weights)[..., None]).reshape(-1, len(_KNOTS) + 1)
                rows.append(both[:, :-1])
                wanted.append(-both[:, -1])
            stops = start.stops + hats @ np.linalg.lstsq(np.vstack(rows), np.concatenate(wanted))[0]
            rising = np.cumsum(np.maximum(np.diff(stops, prepend=stops[0]), np.gradient(start.stops) / 4))
            response = cls(rising - rising[high] + start.stops[high])
        return response

    def step(self, levels: Floats) -> Floats:
        """The stops (channels,) by which the second photo of `paired_levels` is the brighter."""
        differences, weights = self._differences(levels), self._weights(levels) + 1e-9
        order = np.argsort(differences, axis=None)
        running = weights.ravel()[order].cumsum()
        median = differences.ravel()[order[np.searchsorted(running, running[-1] / 2)]]
        weights /= 1 + (differences - median) ** 2 * weights / 16
        return np.asarray(median + ((differences - median) * weights).sum(0) / (weights.sum(0) + 1))

    def light(self, white: int = 255) -> Floats:
        """For each value from 0 to `white`."""
        return np.asarray(np.interp(np.linspace(0, 255, white + 1), _LEVELS, 2**self.stops * (_LEVELS > 0)), np.float32)

    def levels(self, light: Floats) -> Floats:
        return np.asarray(np.interp(light, self.light(), _LEVELS))

    def _differences(self, levels: Floats) -> Floats:
        a, b = np.interp(levels, _LEVELS, self.stops)
        return np.asarray(b - a)

    def _weights(self, levels: Floats) -> Floats:
        """The inverse variances of `_differences`, for values that err by a level."""
        variances = (np.interp(levels, _LEVELS, np.gradient(self.stops)) ** 2).sum(0) + _MODEL_ERROR**2
        return np.asarray(((levels > _DARKEST) & (levels < _BRIGHTEST)).all(0) / variances)


def _hats(levels: Floats) -> Floats:
    """Each knot's share (..., knots) in a curve that is straight between them."""
    return np.stack([np.interp(levels, _KNOTS, row) for row in np.eye(len(_KNOTS))], -1)


def looked_up(table: Floats, values: Pixels) -> Floats:
    return cv2.LUT(values, table) if values.dtype == np.uint8 else table.take(values)
