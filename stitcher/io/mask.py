"""Reads a mask: a picture that marks what is to be ignored in every photo."""

import os
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from stitcher.image import grid
from stitcher.image.filters import grey_of
from stitcher.image.grid import outlines
from stitcher.image.raster import Raster
from stitcher.io.colour import common_format, converted
from stitcher.io.header import open_photo
from stitcher.io.inputs import identity
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats, Mask
from stitcher.runtime.errors import StitchError

_MID_GREY = 128
_SHAPE_TOLERANCE = 0.01  # share by which the aspect ratios may differ; a scaled mask's sides were rounded
_LEAST_PAINTED = 0.5  # share of a mask in its two commonest greys; the rest may be soft edges and JPEG's noise


def masked(photos: Sequence[View], name: str | None) -> list[View]:
    """The photos with the mask's region hidden, and without the mask itself if it lay among them."""
    if name is None:
        return list(photos)
    mask = open_photo(0, os.fspath(name))
    raster = converted(mask.read(), mask, replace(common_format([mask]), bits=8))
    others = without_mask(photos, name)
    if len(others) < len(photos) and not _is_painted(raster):
        raise StitchError(
            f"The mask {name} is one of the photos. "
            "Give a picture of its own, which is black where the photos are to be ignored and white elsewhere."
        )
    region = _region(raster, name)
    one_of_each_size = {photo.box: photo for photo in reversed(others)}
    hidden = {box: _fitted(region, photo, name) for box, photo in one_of_each_size.items()}
    return [replace(photo, hidden=(*photo.hidden, *hidden[photo.box])) for photo in others]


def without_mask(photos: Sequence[View], name: str | None) -> list[View]:
    """A folder or a glob may bring the mask along with the photos."""
    mask = None if name is None else identity(name)
    return [photo for photo in photos if photo.path is None or identity(photo.path) != mask]


def _is_painted(mask: Raster) -> bool:
    """Tells a mask from a photograph, which is opaque and has many greys."""
    counts = np.bincount(grey_of(mask.pixels).ravel())
    return mask.opaque is not None or bool(np.sort(counts)[-2:].sum() >= _LEAST_PAINTED * counts.sum())


def _region(mask: Raster, name: str) -> Mask:
    """What is transparent; or, if nothing is, what is dark."""
    region = grey_of(mask.pixels) < _MID_GREY if mask.opaque is None else ~mask.opaque
    if region.all():
        raise StitchError(
            f"The mask {name} hides everything. Make it white and opaque where the photos are to be used."
        )
    return region


def _fitted(region: Mask, photo: View, name: str) -> list[Floats]:
    height, width = region.shape
    if abs(width * photo.height / (height * photo.width) - 1) > _SHAPE_TOLERANCE:
        raise StitchError(
            f"The mask {name} has {width} × {height} pixels, and {photo.name} has {photo.width} × {photo.height}. "
            "Give a mask of the same shape as the upright photos."
        )
    scaled = cv2.resize(region * np.uint8(255), (photo.width, photo.height), interpolation=cv2.INTER_AREA)
    return outlines(grid.dilate(scaled > 0, 1))  # Hugin leaves the pixels on an outline in
