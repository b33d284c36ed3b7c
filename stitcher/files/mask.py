"""Reads a mask: a picture that marks what is to be ignored in every photo."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from stitcher.arrays import Floats, Mask
from stitcher.errors import StitchError
from stitcher.files.header import open_photo
from stitcher.files.inputs import identity
from stitcher.files.read import read_raster
from stitcher.geometry import grid
from stitcher.geometry.polygons import outlines
from stitcher.rasters import grey_of
from stitcher.records.photo import Photo, PixelFormat

MID_GREY = 128
SHAPE_TOLERANCE = 0.01  # share by which the aspect ratios may differ; a scaled mask's sides were rounded


def masked(photos: Sequence[Photo], name: str | None) -> list[Photo]:
    """The photos with the mask's region hidden, and without the mask itself if it lay among them."""
    if name is None:
        return list(photos)
    region = _region(name)
    photos = [each for each in photos if not isinstance(each.source, Path) or identity(each.source) != identity(name)]
    one_of_each_size = {photo.box: photo for photo in reversed(photos)}
    hidden = {box: _fitted(region, photo, name) for box, photo in one_of_each_size.items()}
    return [replace(photo, hidden=(*photo.hidden, *hidden[photo.box])) for photo in photos]


def _region(name: str) -> Mask:
    """What is transparent; or, if nothing is, what is dark."""
    mask = open_photo(0, os.fspath(name))
    raster = read_raster(mask, PixelFormat(mask.channels, profile=mask.profile))
    region = grey_of(raster.pixels) < MID_GREY if raster.opaque is None else ~raster.opaque
    if region.all():
        raise StitchError(
            f"The mask {name} hides everything. Make it white and opaque where the photos are to be used."
        )
    return region


def _fitted(region: Mask, photo: Photo, name: str) -> list[Floats]:
    height, width = region.shape
    if abs(width * photo.height / (height * photo.width) - 1) > SHAPE_TOLERANCE:
        raise StitchError(
            f"The mask {name} has {width} × {height} pixels, and {photo.name} has {photo.width} × {photo.height}. "
            "Give a mask of the same shape as the upright photos."
        )
    scaled = cv2.resize(region * np.uint8(255), (photo.width, photo.height), interpolation=cv2.INTER_AREA)
    return outlines(grid.spread_out(scaled > 0, 1))  # Hugin leaves the pixels on an outline in
