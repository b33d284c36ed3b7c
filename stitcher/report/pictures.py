"""The report's pictures, as data URIs. They are encoded from bare pixels, so no metadata comes along."""

import base64
import math
from dataclasses import replace

import cv2
import numpy as np

from stitcher.api import planes
from stitcher.api.cache import ImageCache
from stitcher.api.panorama import Panorama
from stitcher.geometry.box import Box
from stitcher.geometry.canvas import Canvas
from stitcher.image.filters import fitted
from stitcher.io import colour, vips
from stitcher.io.header import open_photo
from stitcher.model.alignment import Preview
from stitcher.model.plan import Plan
from stitcher.render.tiles import as_array, render
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.errors import StitchError

_THUMBNAIL_PIXELS = 200_000  # of a panorama in an index, where it is some 400 to 700 px wide
_LONGEST_SIDE = 16_000  # pixels; browsers draw no larger picture reliably
_QUALITY = 80  # the pictures are most of a page's bytes


def reduction(canvas: Canvas, most_pixels: float) -> int:
    return math.ceil(max(math.sqrt(canvas.box.area / most_pixels), max(canvas.box) / _LONGEST_SIDE))


def is_composite(plan: Plan) -> bool:
    """Whether it holds an instrument's values, which would look black or flat as they are."""
    return all(view.is_measured and (view.stack or view.dtype != "uint8") for view in planes.views_of(plan))


def panorama_uri(panorama: Panorama, most_pixels: float, box: Box | None = None) -> str:
    """The panorama or a box of it, as a JPEG of it would look, and smaller by its `reduction`."""
    plan, cache, workers = panorama.plan, panorama.cache, panorama.workers
    full = plan.canvas.cropped(box or plan.canvas.box)
    factor = reduction(full, most_pixels)
    canvas = replace(full.reduced(factor), width=max(full.width // factor, 1), height=max(full.height // factor, 1))
    plan = replace(plan, canvas=canvas, scale=plan.scale / factor)
    if is_composite(plan):
        return _uri(as_array(planes.composite(plan, workers)), None)
    picture = render(plan, canvas.box, replace(cache.format, dropped_bits=0), cache.read, workers)
    return _uri(as_array(picture), cache.format.profile)


def thumbnail(panorama: Panorama) -> str:
    return panorama_uri(panorama, _THUMBNAIL_PIXELS)


def preview_uri(preview: Preview, profile: bytes | None, most_pixels: float) -> str:
    if preview.view.is_measured and preview.view.dtype != "uint8":  # the grey one spans the photo's own range
        return _uri(fitted(preview.grey, most_pixels).pixels, None)
    return _uri(fitted(preview.colour, most_pixels).pixels, profile)


def photo_uri(name: str, most_pixels: float) -> str | None:
    """None if the photo cannot be read."""
    try:
        cache = ImageCache([photo := open_photo(0, name)])
        return preview_uri(cache.preview(photo), cache.format.profile, most_pixels)
    except StitchError:
        return None


def _uri(pixels: Pixels, profile: bytes | None) -> str:
    if pixels.dtype == np.uint16:
        pixels = cv2.convertScaleAbs(pixels, alpha=1 / 257)
    if profile:
        pixels = vips.to_array(colour.to_srgb(vips.from_array(np.ascontiguousarray(pixels)), profile))
    _, data = cv2.imencode(
        ".jpg", pixels if pixels.ndim == 2 else pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _QUALITY]
    )
    return "data:image/jpeg;base64," + base64.b64encode(data.data).decode()
