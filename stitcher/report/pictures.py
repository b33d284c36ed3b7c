"""The report's pictures, as data URIs. They are encoded from bare pixels, so no metadata comes along."""

import base64
import math
from dataclasses import replace

import cv2
import numpy as np

from stitcher.api.cache import ImageCache
from stitcher.api.panorama import Panorama
from stitcher.image.filters import fitted
from stitcher.image.raster import Raster
from stitcher.io import colour, vips
from stitcher.io.header import open_photo
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.errors import StitchError
from stitcher.runtime.progress import Stopwatch

_THUMBNAIL_PIXELS = 200_000  # of a panorama in an index, where it is some 400 to 700 px wide
_LONGEST_SIDE = 16_000  # pixels; browsers draw no larger picture reliably
_QUALITY = 80  # the pictures are most of a page's bytes


def reduced_panorama(panorama: Panorama, most_pixels: float) -> Panorama:
    """The same panorama on a canvas that is smaller by a whole factor."""
    plan, width, height = panorama.plan, panorama.width, panorama.height
    factor = math.ceil(max(math.sqrt(width * height / most_pixels), max(width, height) / _LONGEST_SIDE))
    canvas = plan.canvas.reduced(factor)
    canvas = replace(canvas, width=max(width // factor, 1), height=max(height // factor, 1))  # only whole pixels
    smaller = replace(plan, canvas=canvas, scale=plan.scale / factor)
    return replace(panorama, plan=smaller, stopwatch=Stopwatch())


def panorama_uri(panorama: Panorama) -> str:
    return _uri(panorama.to_array(), panorama.cache.format.profile)


def thumbnail(panorama: Panorama) -> str:
    return panorama_uri(reduced_panorama(panorama, _THUMBNAIL_PIXELS))


def raster_uri(raster: Raster, profile: bytes | None, most_pixels: float) -> str:
    return _uri(fitted(raster, most_pixels).pixels, profile)


def photo_uri(name: str, most_pixels: float) -> str | None:
    """None if the photo cannot be read."""
    try:
        cache = ImageCache([photo := open_photo(0, name)])
        return raster_uri(cache.preview(photo).colour, cache.format.profile, most_pixels)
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
