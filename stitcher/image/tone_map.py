"""Brings a scene's whole range of light into that of one photo.

A curve on log brightness compresses the range, and the unnormalised bilateral filter (Aubry et al., 2014) gives back
the contrast of local detail. It ignores what is much brighter or darker than a pixel, so no halo rings a window. The
curve is one for the whole panorama and the filter is the same everywhere, so photos agree where they overlap.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from stitcher.image import grid
from stitcher.image.filters import fitted, grey_of, reduced
from stitcher.image.raster import Raster
from stitcher.image.response import Response, looked_up
from stitcher.runtime.arrays import Floats, Pixels

_SPACING = 0.25  # stops between the levels at which gains are tabulated
_ENDS = 5, 99  # percentiles: the darkest and the brightest that matter
_SHADOWS, _MID_GREY, _HIGHLIGHTS = 34, 122, 228  # levels: the limit for each of those, and the aim for the median
_ADAPTATION = 0.6  # how far the median moves from the middle exposure's to mid-grey; a night should stay a night
_FLATTEST = 0.15  # slope of the curve
_DETAIL = 1.3  # stops: the deviation of the filter's range kernel
_REACHES = 0.015, 0.06  # of the diagonal: the deviations of its two spatial kernels
_MOST_SAMPLES, _CELL = 60_000, 2  # of a photo; and of those along the side of a cell of its gains
_KNEE, _OVER_WHITE = 0.7, 2  # shares of white's light: where highlights start to roll off, and where they end
_FAINT_CHROMA = 8  # levels; the hue of a paler colour is mostly noise
_CODES = 65535


def brightness(light: Floats) -> Floats:
    """In stops. Halfway to the brightest channel, or a blue sky would be lifted until it clips."""
    if light.ndim == 3:
        light = cv2.addWeighted(grey_of(light), 0.5, brightest(light), 0.5, 0)
    return np.asarray(np.log2(light + np.float32(1e-7)))


def brightest(pixels: Pixels) -> Pixels:
    if pixels.ndim == 2:
        return pixels
    red, green, blue = cv2.split(pixels)
    return cv2.max(cv2.max(red, green), blue)


@dataclass(frozen=True)
class ToneCurve:
    response: Response  # the picture gets the camera's own toe and shoulder
    stops: Floats  # of the scene, evenly spaced
    shown: Floats  # the stops that they become

    @classmethod
    def of(cls, response: Response, samples: Floats) -> "ToneCurve":
        """From the `brightness` all over a panorama, at its middle exposure.

        Contrast goes first where few pixels are, by the cube root of their number (Mai and others, 2011).
        """
        samples = samples.clip(np.median(samples) - 8)
        low, median, high = np.percentile(samples, (_ENDS[0], 50, _ENDS[1]))
        stops = median + np.arange((low - median) // _SPACING - 12, (samples.max() - median) / _SPACING + 4) * _SPACING
        counts = np.histogram(samples, np.append(stops, np.inf) - _SPACING / 2)[0]
        density = np.cbrt(_smoothed(counts / counts.max(), 1 / _SPACING))
        key = median + _ADAPTATION * (response.stops[_MID_GREY] - median)
        key = max(key, response.stops[_MID_GREY] - 2)
        slopes = np.ones(len(stops))
        for side, end, room in (
            (stops <= median, low, key - response.stops[_SHADOWS]),
            (stops > median, high, response.stops[_HIGHLIGHTS] - key),
        ):
            trials = (np.geomspace(100, 0.1, 200)[:, None] * density[side]).clip(_FLATTEST, 1)
            spans = trials[:, np.abs(stops[side] - median) <= abs(end - median)].sum(1) * _SPACING
            slopes[side] = trials[min(int((spans > room).sum()), len(trials) - 1)]
        shown = np.cumsum(_smoothed(slopes, 0.5 / _SPACING)) * _SPACING
        return cls(response, stops, shown - np.interp(median, stops, shown) + key)

    def around(self, light: Raster) -> "ToneMap":
        """For one photo, from its light at any low resolution."""
        small = fitted(light, _MOST_SAMPLES)
        around, slopes = brightness(small.pixels), np.gradient(self.shown, _SPACING)
        shown = []
        for level, plain, slope in zip(self.stops.tolist(), self.shown.tolist(), slopes.tolist(), strict=True):
            differences = level - around
            cells = reduced(Raster(differences * np.exp(differences**2 / (-2 * _DETAIL**2))), _CELL)
            reaches = np.hypot(*cells.pixels.shape) * np.array(_REACHES)
            detail = np.mean([cv2.GaussianBlur(cells.pixels, (0, 0), reach) for reach in reaches], 0)
            shown.append(plain + (1 - slope) * detail)
        # Where the curve is very flat, the filter could reverse a gradient.
        rises = np.diff(shown, axis=0, prepend=shown[0][None] - _SPACING)
        rising = np.maximum(rises, _FLATTEST * _SPACING / 2).cumsum(0)
        rising += (np.array(shown) - rising).mean(0)
        gains = (rising - self.stops[:, None, None]).astype(np.float32)
        x, y = small.to_photo(np.array(cells.origin)).tolist()
        return ToneMap(self, Raster(gains, small.step * cells.step, (x, y)))

    def encoded(self, light: Floats, dtype: str) -> Pixels:
        """As the camera would have stored it, but for a softer white."""
        roots = cv2.sqrt(light)
        codes = cv2.addWeighted(
            roots, _CODES / np.sqrt(_OVER_WHITE * 2 ** self.response.stops[-1]), roots, 0, 0, dtype=cv2.CV_16U
        )
        return looked_up(self._values[dtype], codes)

    @cached_property
    def _values(self) -> dict[str, Pixels]:
        shares = np.linspace(0, 1, _CODES + 1) ** 2 * _OVER_WHITE
        over = np.maximum(shares - _KNEE, 0)
        levels = self.response.levels(
            (shares - over + (1 - _KNEE) * np.tanh(over / (1 - _KNEE))) * 2 ** self.response.stops[-1]
        )
        return {"uint8": levels.round().astype(np.uint8), "uint16": (levels * 257).round().astype(np.uint16)}


@dataclass(frozen=True)
class ToneMap:
    curve: ToneCurve
    gains: Raster  # its pixels are stops (levels, rows, columns), for each of the curve's `stops`

    def applied(self, light: Raster, stored: Pixels, dtype: str) -> Pixels:
        """`stored` is the 8-bit picture whose hues are kept."""
        levels, rows, columns = self.gains.pixels.shape
        x, y = (
            ((centres * light.step + own - origin) / self.gains.step).clip(0, count - 1).astype(np.float32)
            for centres, own, origin, count in zip(
                grid.cell_centres(light.box), light.origin, self.gains.origin, (columns, rows), strict=True
            )
        )
        level = ((brightness(light.pixels) - np.float32(self.curve.stops[0])) / _SPACING).clip(0, levels - 1.001)
        below = np.floor(level)
        level -= below
        # The tables lie one under the other, so that one bilinear look-up serves any level.
        table, across, down = self.gains.pixels.reshape(-1, columns), np.tile(x, (len(y), 1)), below * rows + y
        lower, upper = (
            cv2.remap(each, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for each in (table, table[rows:])
        )
        gain = np.exp2(lower + level * (upper - lower))
        gain = gain if light.pixels.ndim == 2 else cv2.cvtColor(gain, cv2.COLOR_GRAY2RGB)
        pixels = self.curve.encoded(cv2.multiply(light.pixels, gain), dtype)
        return pixels if pixels.ndim == 2 else _with_hues(pixels, stored)


def _with_hues(pixels: Pixels, stored: Pixels) -> Pixels:
    """Cameras do not curve each channel on its own, as the response does. That would turn a sunlit ochre wall pink."""

    def placed(image: Pixels) -> tuple[list[Pixels], Pixels, Floats]:
        red, green, blue = channels = list(cv2.split(image))
        low = cv2.min(cv2.min(red, green), blue)
        return channels, low, (cv2.max(cv2.max(red, green), blue) - low).astype(np.float32)

    (own, low, chroma), (wanted, wanted_low, wanted_chroma) = placed(pixels), placed(stored)
    share = wanted_chroma / (wanted_chroma * wanted_chroma + _FAINT_CHROMA**2)
    kept, scale = 1 - share * wanted_chroma, share * chroma
    parts = [(a - low) * kept + (b - wanted_low) * scale + np.float32(0.5) for a, b in zip(own, wanted, strict=True)]
    return np.asarray(cv2.merge([part.astype(pixels.dtype) + low for part in parts]))


def _smoothed(values: Floats, deviation: float) -> Floats:
    return cv2.GaussianBlur(values[None], (0, 0), deviation, borderType=cv2.BORDER_REPLICATE).ravel()
