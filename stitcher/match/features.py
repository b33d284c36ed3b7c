"""Keypoints and their descriptors. They only have to find the overlap; accuracy comes from tracking."""

from dataclasses import dataclass

import cv2
import numpy as np

from stitcher.image.filters import fitted
from stitcher.image.raster import Raster
from stitcher.runtime.arrays import Floats


@dataclass(frozen=True)
class Effort:
    pixels: int  # the photo is reduced to this many
    features: int
    contrast: float  # SIFT's threshold
    blur: float  # SIFT's first. Less than Lowe's 1.6 finds more in few pixels, each a little less distinctive
    equalise: bool = False  # lifts faint detail in shadows, snow and sky


QUICK = Effort(pixels=32_000, features=350, contrast=0.02, blur=1.25)
CAREFUL = Effort(pixels=56_000, features=400, contrast=0.02, blur=1.6)
THOROUGH = Effort(pixels=300_000, features=2000, contrast=0.01, blur=1.6, equalise=True)

_MOST_QUICK = 24  # photos; among more, a match must stand out from more strangers, and a second look costs more
_SPARE_SHARE = 0.4  # of features that are found beyond the number wanted, so that there is a choice of places
_EQUALISING = (3.0, (4, 4))  # CLAHE's limit on the gain, and its tiles
_ORB_LEVELS_PER_CONTRAST = 500  # grey levels of ORB's threshold for one of SIFT's
_ORB_PIXELS = 14  # times as many: SIFT doubles each side itself, and ORB is cheap
_ORB_FEATURES = 4  # times as many: each is less distinctive
_CELLS = 6  # along each side of the grid that shares out the features


@dataclass(frozen=True)
class Features:
    points: Floats  # (n, 2), in the photo
    descriptors: Floats  # (n, d): float32 for SIFT, packed bits for ORB
    step: float  # photo pixels per pixel of the image that they were found in

    def __len__(self) -> int:
        return len(self.points)


def first_effort(photos: int) -> Effort:
    return QUICK if photos <= _MOST_QUICK else CAREFUL


def detect(grey: Raster, detector: str, effort: Effort) -> Features:
    finder: cv2.Feature2D
    if detector == "orb":
        raster, count = fitted(grey, effort.pixels * _ORB_PIXELS), effort.features * _ORB_FEATURES
        finder = cv2.ORB.create(
            count, nlevels=4, edgeThreshold=16, fastThreshold=round(effort.contrast * _ORB_LEVELS_PER_CONTRAST)
        )
    else:
        raster, count = fitted(grey, effort.pixels), effort.features
        finder = cv2.SIFT.create(
            round(count * (1 + _SPARE_SHARE)),
            contrastThreshold=effort.contrast,
            sigma=effort.blur,
            enable_precise_upscale=True,
        )
    pixels = cv2.createCLAHE(*_EQUALISING).apply(raster.pixels) if effort.equalise else raster.pixels
    keypoints, descriptors = finder.detectAndCompute(
        pixels, None if raster.opaque is None else raster.opaque.view(np.uint8)
    )
    if not keypoints:
        return Features(np.zeros((0, 2)), np.zeros((0, 0)), raster.step)
    points = np.asarray(cv2.KeyPoint.convert(keypoints))
    kept = _shared_out(points / pixels.shape[::-1], np.array([keypoint.response for keypoint in keypoints]))[:count]
    descriptors = descriptors[kept]
    if detector == "sift":  # RootSIFT (Arandjelović and Zisserman, 2012)
        descriptors = np.sqrt(descriptors / np.maximum(descriptors.sum(1, keepdims=True), 1))
    return Features(raster.to_photo(points[kept]), descriptors, raster.step)


def _shared_out(places: Floats, strengths: Floats) -> Floats:
    """An order that takes the best of each cell in turn, so that one busy region cannot starve an overlap."""
    cells = (places * _CELLS).astype(int) @ (1, _CELLS)
    by_cell = np.lexsort((-strengths, cells))
    rank = np.arange(len(cells)) - np.searchsorted(cells[by_cell], cells[by_cell])
    return by_cell[np.lexsort((-strengths[by_cell], rank))]
