"""The report's pictures, as data URIs. They are encoded from bare pixels, so no metadata comes along."""

import base64
import colorsys
import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from stitcher.api.cache import ImageCache
from stitcher.api.panorama import Panorama
from stitcher.geometry.box import Box
from stitcher.image.filters import fitted
from stitcher.io import colour, vips
from stitcher.io.header import open_photo
from stitcher.model.alignment import Preview
from stitcher.runtime.arrays import Floats, Pixels
from stitcher.runtime.errors import StitchError
from stitcher.runtime.progress import Stopwatch

_THUMBNAIL_PIXELS = 200_000  # of a panorama in an index, where it is some 400 to 700 px wide
_LONGEST_SIDE = 16_000  # pixels; browsers draw no larger picture reliably
_QUALITY = 80  # the pictures are most of a page's bytes
_SPARSE = 4  # pixels between those from which a window is found
_CLIPPED_PERCENT = 0.1  # at each end of a window, so that hot pixels do not set it
_LEAST_SPAN = 0.25  # of the 16-bit range; a picture that spans more is shown as it is


def reduced_panorama(panorama: Panorama, most_pixels: float) -> Panorama:
    """The same panorama on a canvas that is smaller by a whole factor."""
    plan, width, height = panorama.plan, panorama.width, panorama.height
    factor = math.ceil(max(math.sqrt(width * height / most_pixels), max(width, height) / _LONGEST_SIDE))
    canvas = plan.canvas.reduced(factor)
    canvas = replace(canvas, width=max(width // factor, 1), height=max(height // factor, 1))  # only whole pixels
    smaller = replace(plan, canvas=canvas, scale=plan.scale / factor)
    return replace(panorama, plan=smaller, stopwatch=Stopwatch())


def cropped_panorama(panorama: Panorama, box: Box) -> Panorama:
    plan = replace(panorama.plan, canvas=panorama.plan.canvas.cropped(box))
    return replace(panorama, plan=plan, stopwatch=Stopwatch())


@dataclass(frozen=True)
class Display:
    """Turns a panorama's values into what a screen shows."""

    profile: bytes | None
    window: tuple[Floats, Floats] | None = None  # each channel's black and white, if its type's range will not do

    @classmethod
    def of(cls, pixels: Pixels, profile: bytes | None) -> "Display":
        """Instruments use a small part of their range, and would look black or flat."""
        values = np.atleast_3d(pixels)[::_SPARSE, ::_SPARSE]
        channels = values.shape[2]
        if channels in (1, 3) and pixels.dtype == np.uint8:
            return cls(profile)
        covered = values[values.any(2)] if values.any() else values[0]  # gaps are 0
        low, high = np.nanpercentile(covered, (_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT), axis=0)
        if channels in (1, 3):  # one window for all, so that colours stay
            low, high = low.min(keepdims=True), high.max(keepdims=True)
            if pixels.dtype == np.uint16 and high - low > _LEAST_SPAN * 65535:
                return cls(profile)
        return cls(None, (low, np.where(high > low, high, low + 1)))

    def uri(self, pixels: Pixels) -> str:
        if self.window:
            pixels = _composite(np.atleast_3d(pixels), *self.window)
        elif pixels.dtype == np.uint16:
            pixels = cv2.convertScaleAbs(pixels, alpha=1 / 257)
        if self.profile:
            pixels = vips.to_array(colour.to_srgb(vips.from_array(np.ascontiguousarray(pixels)), self.profile))
        _, data = cv2.imencode(
            ".jpg", pixels if pixels.ndim == 2 else pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _QUALITY]
        )
        return "data:image/jpeg;base64," + base64.b64encode(data.data).decode()


def _composite(pixels: Pixels, low: Floats, high: Floats) -> Pixels:
    """Channels that are not grey or RGB get a hue each, evenly around the wheel from green, and are added."""
    count = pixels.shape[2]
    hues = [colorsys.hsv_to_rgb((1 / 3 + k / count) % 1, 1, 1) for k in range(count)]
    tints = (np.eye(count) if count in (1, 3) else np.array(hues)).astype(np.float32)
    shown = np.empty((*pixels.shape[:2], tints.shape[1]), np.uint8)
    for row, values in zip(shown, pixels, strict=True):  # by rows, since floats of the whole would be large
        row[:] = (np.nan_to_num((values - low) / (high - low)).clip(0, 1) @ tints * 255 + 0.5).clip(0, 255)
    return shown


def thumbnail(panorama: Panorama) -> str:
    pixels = reduced_panorama(panorama, _THUMBNAIL_PIXELS).to_array()
    return Display.of(pixels, panorama.cache.format.profile).uri(pixels)


def preview_uri(preview: Preview, profile: bytes | None, most_pixels: float) -> str:
    view = preview.view
    if view.channels == 3 or (view.channels == 1 and view.dtype == "uint8"):
        return Display(profile).uri(fitted(preview.colour, most_pixels).pixels)
    return Display(None).uri(fitted(preview.grey, most_pixels).pixels)  # which spans the photo's own range


def photo_uri(name: str, most_pixels: float) -> str | None:
    """None if the photo cannot be read."""
    try:
        cache = ImageCache([photo := open_photo(0, name)])
        return preview_uri(cache.preview(photo), cache.format.profile, most_pixels)
    except StitchError:
        return None
