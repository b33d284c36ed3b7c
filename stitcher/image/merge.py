"""Merges the exposures of one view into its light. What moved between them is taken from one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from stitcher.geometry.box import Box
from stitcher.geometry.homography import transform
from stitcher.image import grid
from stitcher.image.raster import Raster
from stitcher.image.response import Response, looked_up
from stitcher.image.tone_map import brightest
from stitcher.runtime.arrays import Floats, Mask, Pixels

_FADE = 0.78, 0.97  # shares of white between which a value loses its weight, as it may be clipped
_NEARLY_WHITE = 0.9  # share of white from which a preview's pixel may be a mean with clipped ones
_LAST_RESORT = 1e-5  # weight of a value that has no other
_NOISE, _MODEL_ERROR = 5, 0.15  # levels, and share of a value, by which two exposures of a still scene may differ
_MARGIN = 3  # preview pixels around what moved
_BURNT_COST = 4  # of a burnt-out pixel, where a black one costs 1
_NOISY = 40  # level below which noise shows once the shadows are lifted
_LOYALTY = 0.05  # cost per pixel of leaving the reference, so that neighbouring things come from one moment


@dataclass(frozen=True)
class Exposure:
    from_reference: Floats  # the homography into this photo
    stops: Floats  # (channels,): how much brighter it is than the panorama's middle exposure
    trust: Raster | None = None  # 0 where it shows what moved; None if it is trusted everywhere

    def aligned(self, own: Raster, like: Raster, box: Box, interpolation: int = cv2.INTER_CUBIC) -> Pixels:
        """The photo's raster, on a box of the pixels of one of the reference."""
        matrix = np.linalg.inv(_matrix(own)) @ self.from_reference @ _matrix(like, box)
        shift = matrix[:2, 2].round().astype(int).tolist()
        corners = np.array([(0, 0), (box.width, 0), (0, box.height), (box.width, box.height)], float)
        part = Box.from_rect(shift[0], shift[1], box.width, box.height)
        if part & own.box == part and np.abs(transform(matrix, corners) - corners - shift).max() < 0.1:
            return own.pixels[part.slices]
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(own.pixels, matrix, (box.width, box.height), None, flags, cv2.BORDER_REPLICATE)


@dataclass(frozen=True)
class Merge:
    exposures: Sequence[Exposure]  # from dark to bright
    reference: int  # which of them gives the geometry
    response: Response
    white: float = 1  # share of the range at which the camera clips

    def light(self, photos: Sequence[Raster], like: Raster, box: Box) -> tuple[Raster, Pixels]:
        """On a box of `like`'s pixels; and the same mean of the stored values, in 8 bits.

        Each value counts by its precision, which is greatest just short of white.
        """
        light = stored = total = None
        for k, (exposure, photo) in enumerate(zip(self.exposures, photos, strict=True)):
            pixels = exposure.aligned(photo, like, box)
            lights, weights = self._tables[pixels.dtype.name]
            weight = looked_up(weights, brightest(pixels))
            if exposure.trust:
                weight *= Exposure(np.eye(3), exposure.stops).aligned(exposure.trust, like, box, cv2.INTER_LINEAR)
            if k == 0:
                weight += _LAST_RESORT
            weight *= 1e4  # OpenCV adds 1e-5 to the sum of the weights
            own = looked_up(lights, pixels)
            cv2.multiply(own, np.resize(2**-exposure.stops, 4), dst=own)
            pixels = pixels if pixels.dtype == np.uint8 else cv2.convertScaleAbs(pixels, alpha=1 / 257)
            if light is None or stored is None or total is None:
                light, stored, total = own, pixels, weight
            else:
                light, stored = (cv2.blendLinear(*both, total, weight) for both in ((light, own), (stored, pixels)))
                total += weight
        assert light is not None and stored is not None
        x, y = like.to_photo(np.array(box[:2])).tolist()
        return Raster(light, like.step, (x, y)), stored

    def without_ghosts(self, previews: Sequence[Raster]) -> "Merge":
        """Each region in which the exposures differ is left to the one that shows it best."""
        like = previews[self.reference]
        photos = [
            each.aligned(preview, like, like.box, cv2.INTER_LINEAR)
            for each, preview in zip(self.exposures, previews, strict=True)
        ]
        moved = np.zeros(like.pixels.shape[:2], bool)
        for k in range(1, len(photos)):
            step = self.exposures[k].stops - self.exposures[k - 1].stops
            moved |= self._differ(photos[k - 1], photos[k], step)
        moved = grid.dilate(grid.erode(grid.dilate(moved, _MARGIN), _MARGIN + 1), _MARGIN + 1)
        if not moved.any():
            return self
        _, regions = cv2.connectedComponents(moved.view(np.uint8))
        costs = []
        for k, photo in enumerate(photos):
            levels = brightest(photo)[moved]
            cost = _BURNT_COST * (levels > 255 * self.white * _FADE[1]) + np.maximum(1 - levels / _NOISY, 0)
            costs.append(np.bincount(regions[moved], cost + _LOYALTY * abs(k - self.reference)))
        owners = np.argmin(costs, 0)[regions]

        def trusted(k: int) -> Exposure:
            # Where even the owner is burnt out, the next darker one is the best that is left.
            rest = 10 * _LAST_RESORT * (k < owners) / (1 + np.abs(owners - k)) ** 2
            trust = cv2.blur((~moved | (owners == k)).astype(np.float32), (_MARGIN, _MARGIN)) ** 2 + rest
            return replace(self.exposures[k], trust=replace(like, pixels=trust.astype(np.float32), opaque=None))

        return replace(self, exposures=[trusted(k) for k in range(len(photos))])

    def _differ(self, dark: Pixels, bright: Pixels, step: Floats) -> Mask:
        """Where the darker photo is not what the brighter one predicts, there or a pixel away."""
        predicted = self.response.levels(self.response.light()[:, None] * 2**-step).astype(np.float32)
        expected = cv2.LUT(bright, predicted[:, None]) if len(step) > 1 else looked_up(predicted[:, 0], bright)
        slack, near = _NOISE + _MODEL_ERROR * brightest(expected), np.ones((3, 3), np.uint8)
        above = np.maximum(cv2.erode(dark, near) - expected, dark - cv2.dilate(expected, near))
        below = np.maximum(expected - cv2.dilate(dark, near), cv2.erode(expected, near) - dark)
        may_be_clipped = grid.dilate(brightest(bright) > 255 * self.white * _NEARLY_WHITE, 1)
        # Where one channel clips, a camera pales the others, so only the brightest is a bound.
        short = brightest(expected) - cv2.dilate(brightest(dark), near)
        return np.where(may_be_clipped, short, brightest(np.maximum(above, below))) > slack

    @cached_property
    def _tables(self) -> dict[str, tuple[Floats, Floats]]:
        """By type of sample: the light and the weight of each value."""

        def weights(white: int) -> Floats:
            shares = np.linspace(0, 1 / self.white, white + 1)
            fade = np.clip((_FADE[1] - shares) / (_FADE[1] - _FADE[0]), 0, 1)
            return np.asarray((shares + 0.02) ** 2 * fade**2 * (3 - 2 * fade), np.float32)

        return {
            name: (self.response.light(white), weights(white)) for name, white in (("uint8", 255), ("uint16", 65535))
        }


def _matrix(raster: Raster, box: Box | None = None) -> Floats:
    """Points of the photo from those of the raster, or of a box of it."""
    x, y = raster.to_photo(np.array(box[:2] if box else (0, 0)))
    return np.array([[raster.step, 0, x], [0, raster.step, y], [0, 0, 1]])
