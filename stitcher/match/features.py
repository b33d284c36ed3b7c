"""Keypoints and their descriptors. They only have to find the overlap; accuracy comes from tracking."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from stitcher.image.filters import fitted
from stitcher.image.raster import Raster
from stitcher.runtime.arrays import Floats, Integers, Mask, Pixels


class Effort(NamedTuple):
    pixels: int  # the photo is reduced to this many
    features: int
    contrast: float  # SIFT's threshold
    blur: float  # SIFT's first. Less than Lowe's 1.6 finds more in few pixels, each a little less distinctive
    alike: float  # descriptors nearer than this share of the usual squared distance show a repeated thing
    equalise: bool = False  # lifts faint detail in shadows, snow and sky


QUICK = Effort(pixels=40_000, features=400, contrast=0.02, blur=1.35, alike=0.24)
THOROUGH = Effort(pixels=300_000, features=2000, contrast=0.01, blur=1.6, alike=0.18, equalise=True)

_SPARE_SHARE = 0.4  # of features that are found beyond the number wanted, so that there is a choice of places
_EQUALISING = (3.0, (4, 4))  # CLAHE's limit on the gain, and its tiles
_ORB = Effort(pixels=450_000, features=1400, contrast=10, blur=0, alike=0.35)  # less distinctive, and far cheaper
_CELLS = 6  # along each side of the grid that shares out the features
_APART = 0.03  # of the diagonal; nearer features may describe one thing
_SIFT_LENGTH = 512  # of a descriptor in bytes, as OpenCV scales its own


@dataclass(frozen=True)
class Features:
    points: Floats  # (n, 2), in the photo
    descriptors: Pixels  # (n, 128) for SIFT; (n, 32) packed bits for ORB
    alike: float = 0  # as in `Effort`

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def repeats(self) -> bool:
        """Whether the photo shows a pattern: a quarter of its features have a double."""
        return len(self) > 0 and bool(self.have_doubles(self.points[:: 1 + len(self) // 80]).mean() > 0.25)

    def have_doubles(self, points: Floats) -> Mask:
        """Which of these of its points (n, 2) look much like a feature elsewhere in the photo."""
        gaps, vectors = np.abs((points @ (1, 1j))[:, None] - self.points @ (1, 1j)), as_vectors(self.descriptors)
        rows, lengths = gaps.argmin(1), (vectors**2).sum(1)
        distances = lengths[rows, None] + lengths - 2 * vectors[rows] @ vectors.T
        return np.asarray(((distances < self.alike * distances.mean()) & (gaps > _APART * gaps.max())).any(1))


def detect(grey: Raster, detector: str = "sift", effort: Effort = QUICK) -> Features:
    finder: cv2.Feature2D
    if detector == "orb":
        effort = _ORB
        finder = cv2.ORB.create(effort.features, nlevels=4, edgeThreshold=16, fastThreshold=round(effort.contrast))
    else:
        count = round(effort.features * (1 + _SPARE_SHARE))
        finder = cv2.SIFT.create(
            count, contrastThreshold=effort.contrast, sigma=effort.blur, enable_precise_upscale=True
        )
    raster = fitted(grey, effort.pixels)
    pixels = cv2.createCLAHE(*_EQUALISING).apply(raster.pixels) if effort.equalise else raster.pixels
    keypoints, descriptors = finder.detectAndCompute(
        pixels, None if raster.opaque is None else raster.opaque.view(np.uint8)
    )
    if not keypoints:
        return Features(np.zeros((0, 2)), np.zeros((0, finder.descriptorSize()), np.uint8))
    points, strengths = np.asarray(cv2.KeyPoint.convert(keypoints)), [keypoint.response for keypoint in keypoints]
    kept = _shared_out(points / pixels.shape[::-1], np.array(strengths))[: effort.features]
    descriptors = descriptors[kept]
    if detector == "sift":  # RootSIFT (Arandjelović and Zisserman, 2012)
        roots = np.sqrt(descriptors / np.maximum(descriptors.sum(1, keepdims=True), 1))
        descriptors = cv2.convertScaleAbs(roots, alpha=_SIFT_LENGTH)
    return Features(raster.to_photo(points[kept]), descriptors, effort.alike)


def is_binary(descriptors: Pixels) -> bool:
    return bool(descriptors.shape[1] < 128)


def as_vectors(descriptors: Pixels) -> Floats:
    return (np.unpackbits(descriptors, axis=1) if is_binary(descriptors) else descriptors).astype(np.float32)


def _shared_out(places: Floats, strengths: Floats) -> Integers:
    """An order that takes the best of each cell in turn, so that one busy region cannot starve an overlap."""
    cells = (places * _CELLS).astype(int) @ (1, _CELLS)
    by_cell = np.lexsort((-strengths, cells))
    rank = np.arange(len(cells)) - np.searchsorted(cells[by_cell], cells[by_cell])
    return by_cell[np.lexsort((-strengths[by_cell], rank))]
