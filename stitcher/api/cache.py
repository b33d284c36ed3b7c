"""The views of one job, and the reduced pixels that alignment and composition work on."""

import math
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import IO, Any, cast

import cv2
import numpy as np

from stitcher.geometry.box import Box
from stitcher.image import grid
from stitcher.image.filters import grey_of, reduced
from stitcher.image.raster import Raster
from stitcher.io.colour import common_format, converted
from stitcher.io.stacks import channels_of, check_alike
from stitcher.model.alignment import Preview
from stitcher.model.view import PixelFormat, View
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.errors import StitchError
from stitcher.runtime.workers import Workers

# Pixels of a preview. Tracking is good to a few hundredths of one, which is a tenth of a pixel of a 12 MP photo.
_MOST_GREY_PIXELS = 900_000
_LONGEST_GREY_SIDE = 8192  # a longer strip, turned by a false match, would span gigapixels
_LEAST_HALVED = 120_000  # the colour preview has half the grey one's sides, unless that is smaller than this
# Bytes of decoded photos. A JPEG's preview costs two thirds of a decode, and any other format's a whole and slower one.
_MOST_KEPT_JPEG, _MOST_KEPT = 300_000_000, 600_000_000
_MOST_PREVIEW_BYTES = 250_000_000  # in memory; further previews go to a temporary file
_LARGEST_DECODED_WHOLE = 50_000_000  # pixels; hardly two larger photos could be kept
_CLIPPED_PERCENT = 0.1  # at each end of a stretched preview, so that dead and hot pixels do not set its range
_LEAST_NOISE = 0.001  # of a channel's range, so that one without noise does not drown the others
_SAMPLED, _BRIGHT_PERCENT, _BRIGHT_LEVEL = 16, 95, 100  # in so many tiles, this percentile is brought to this level
_MOST_NOISE = 3  # grey levels; a stretch stops where the noise has this standard deviation


class ImageCache:
    def __init__(self, photos: Sequence[View], max_megapixels: float | None = None, *, keep: bool = True) -> None:
        """With `keep`, what is decoded for previews is kept for rendering, if it fits. Previews are the same."""
        self.photos = {photo.id: photo for photo in photos}
        check_alike(photos)
        self.format = common_format(photos)
        self._most_rendered = (max_megapixels or math.inf) * 1e6
        most_bytes = _MOST_KEPT_JPEG if all(photo.kind == "jpeg" for photo in photos) else _MOST_KEPT
        pixels = sum(photo.box.area / self._first_shrink(photo) ** 2 for photo in photos)
        keep = keep and not all(photo.has_own_planes for photo in photos)
        self._keeps = keep and pixels * self.format.bytes_per_pixel <= most_bytes
        self._kept: dict[int, Raster] = {}
        self._previews: dict[int, Preview] = {}
        self._spill_file = SpillFile()

    def among(self, ids: Iterable[int]) -> "ImageCache":
        """This cache; or a new one if the other photos had a say in its format, or in what it keeps."""
        own = ImageCache([self.photos[id] for id in ids], self._most_rendered / 1e6)
        return self if (own.format, own._keeps) == (self.format, self._keeps) else own

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_previews", "_spill_file")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _previews={}, _spill_file=SpillFile())

    @property
    def previews(self) -> Mapping[int, Preview]:
        """By id. Each is made when it is first asked for; all of them together take bounded memory."""
        return _Previews(self)

    def preview(self, photo: View) -> Preview:
        """The grey raster depends only on the photo, and on whether `max_megapixels` was given."""
        if photo.id not in self._previews:
            self._previews[photo.id] = self._spill_file.held(self._make_preview(photo))
        return self._previews[photo.id]

    def adopt(self, preview: Preview) -> None:
        """Takes one that was made elsewhere, in this format."""
        self._previews[preview.view.id] = self._spill_file.held(preview)

    def brightened(self, views: Sequence[View], workers: Workers) -> dict[int, Preview]:
        """Previews of instrument data, whose background would otherwise be too dark in 8 bits to show its shading."""

        def small(view: View) -> Raster:
            return _reduced_floats(masked_raster(view.read(), view), self.preview(view).colour.step)

        some = workers.map(small, views[:: -(-len(views) // _SAMPLED)])
        usual = np.median([np.percentile(raster.pixels, _BRIGHT_PERCENT) for raster in some])
        gain = _BRIGHT_LEVEL / float(usual) if usual > 0 else 1

        def preview(view: View) -> Preview:
            raster = small(view)
            pixels = cv2.addWeighted(raster.pixels, gain, raster.pixels, 0, 0, dtype=cv2.CV_8U)
            pixels = np.dstack([pixels] * 3) if view.channels < self.format.channels else pixels
            return self._spill_file.held(Preview(view, self.preview(view).grey, replace(raster, pixels=pixels)))

        return {view.id: each for view, each in zip(views, workers.map(preview, views, "Reading"), strict=True)}

    def forget(self) -> None:
        """Frees the photos that were kept for rendering."""
        self._kept.clear()

    def read(self, photo: View, shrink: int, box: Box) -> Raster:
        """The same pixels, whether the photo's preview was made here or adopted."""
        first = self._first_shrink(photo)
        if not (self._keeps and first <= shrink and self._serves_rendering(first)):
            return read_raster(photo, self.format, shrink, box)
        if photo.id not in self._kept:
            self._kept[photo.id] = read_raster(photo, self.format, first)
        return reduced(self._kept[photo.id], shrink / first)

    def _serves_rendering(self, first_shrink: float) -> bool:
        return first_shrink == 1 or self._most_rendered < len(self.photos) * _MOST_GREY_PIXELS

    def _first_shrink(self, view: View) -> int:
        """A decoder reduces a little differently from `reduced`, so the other views must have no say in this."""
        is_whole = self._most_rendered == math.inf and view.box.area <= _LARGEST_DECODED_WHOLE and view.kind != "raw"
        shrink = _preview_shrink(view)
        return 1 if is_whole and shrink <= min(view.width, view.height) else shrink

    def _make_preview(self, view: View) -> Preview:
        if view.stack:
            return self._stack_preview(view)
        raster = masked_raster(view.read(shrink=self._first_shrink(view)), view)
        if self._keeps and self._serves_rendering(raster.step):
            self._kept[view.id] = converted(raster, view, self.format)
        if view.dtype not in ("uint8", "uint16"):  # OpenCV reduces few other types
            raster = replace(raster, pixels=raster.pixels.astype(np.float32))
        raster = reduced(raster, _preview_shrink(view) / raster.step)
        grey = replace(
            raster,
            pixels=grey_of(raster.pixels) if view.dtype == "uint8" and view.bits == 8 else _stretched(raster, view),
        )
        return self._with_colour(view, grey, raster)

    def _stack_preview(self, view: View) -> Preview:
        """For matching, each channel counts by how far its detail stands above its noise."""
        shrink, first = _preview_shrink(view), self._first_shrink(view)
        brightest: Pixels = np.array(-np.inf, np.float32)
        total: Pixels = np.array(0, np.float32)
        for channel in channels_of(view):
            raster = _reduced_floats(masked_raster(channel.read(shrink=first), view), shrink)
            grey = grey_of(raster.pixels)
            noise = max(_noise(grey, np.s_[::4, ::4]), float(np.ptp(grey)) * _LEAST_NOISE) or 1
            brightest, total = np.maximum(brightest, raster.pixels), total + grey * np.float32(1 / noise)
        grey = _stretched(replace(raster, pixels=total), replace(view, dtype="float32"))
        shown = np.asarray(brightest, view.dtype if view.dtype in ("uint8", "uint16") else np.float32)
        return self._with_colour(view, replace(raster, pixels=grey), replace(raster, pixels=shown))

    def _with_colour(self, view: View, grey: Raster, raster: Raster) -> Preview:
        colour = reduced(raster, 2) if grey.pixels.size > _LEAST_HALVED else raster
        return Preview(view, grey, converted(colour, view, replace(self.format, bits=8)))


def read_raster(view: View, format: PixelFormat, shrink: int = 1, box: Box | None = None) -> Raster:
    """As `View.read`, but in the job's format, and with the view's hidden regions transparent."""
    return converted(masked_raster(view.read(box, shrink), view), view, format)


def masked_raster(raster: Raster, view: View) -> Raster:
    if not view.hidden:
        return raster
    opaque = ~grid.filled(map(raster.from_photo, view.hidden), *raster.pixels.shape[1::-1])
    if raster.step > 1:
        opaque = grid.erode(opaque, 1)  # a mean holds some of its neighbours' region
    if raster.opaque is not None:
        opaque &= raster.opaque
    return replace(raster, opaque=None if opaque.all() else opaque)


def _reduced_floats(raster: Raster, step: float) -> Raster:
    if raster.pixels.dtype == np.uint16:  # quicker, and its rounding is lost in the noise
        raster = reduced(raster, step / raster.step)
    return reduced(replace(raster, pixels=raster.pixels.astype(np.float32, copy=False)), step / raster.step)


def _preview_shrink(view: View) -> int:
    least = max(1, math.sqrt(view.box.area / _MOST_GREY_PIXELS), max(view.box) / _LONGEST_GREY_SIDE)
    return 1 << math.ceil(math.log2(least))


def _stretched(raster: Raster, view: View) -> Pixels:
    """8-bit grey that spans the view's own range, as far as its noise allows."""
    grey = grey_of(raster.pixels.astype(np.float32))
    shown = np.s_[::2, ::2] if raster.opaque is None or not raster.opaque.any() else raster.opaque
    low, high = map(float, np.percentile(grey[shown], (_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT)))
    least = 255 * _noise(grey, shown) / _MOST_NOISE
    if np.dtype(view.dtype).kind != "f":
        least = min(max(least, 255), 2**view.bits - 1)  # rounding is noise too
    span = max(high - low, least) or 1
    low = max((low + high - span) / 2, min(low, 0))
    return cv2.addWeighted(grey, 255 / span, grey, 0, -255 * low / span, dtype=cv2.CV_8U)


def _noise(grey: Pixels, shown: Any) -> float:
    """Immerkær's filter leaves little of a scene, and noise whose median size is 4 standard deviations."""
    return float(np.median(np.abs(cv2.Sobel(grey, cv2.CV_32F, 2, 2)[shown]))) / 4


class _Previews(Mapping[int, Preview]):
    def __init__(self, cache: ImageCache) -> None:
        self._cache = cache

    def __getitem__(self, id: int) -> Preview:
        return self._cache.preview(self._cache.photos[id])

    def __contains__(self, id: object) -> bool:
        return id in self._cache.photos

    def __iter__(self) -> Iterator[int]:
        return iter(self._cache.photos)

    def __len__(self) -> int:
        return len(self._cache.photos)


class SpillFile:
    """Takes the previews for which memory has no room. The system removes it, however the program ends."""

    def __init__(self) -> None:
        self._room, self._lock = _MOST_PREVIEW_BYTES, threading.Lock()

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it is open for as long as a preview refers to it)
        weakref.finalize(self, file.close)
        return file

    def held(self, preview: Preview) -> Preview:
        """The preview itself, or one that stands for it."""
        with self._lock:
            self._room -= preview.grey.pixels.nbytes + preview.colour.pixels.nbytes
            if self._room >= 0:
                return preview
            spilled = object.__new__(_SpilledPreview)
            vars(spilled).update(view=preview.view, grey_at=self.put(preview.grey), colour_at=self.put(preview.colour))
            return spilled

    def put(self, raster: Raster) -> Callable[[], Raster]:
        """Gives what reads it back. For one thread at a time."""
        try:
            offset = self._file.seek(0, os.SEEK_END)
            pickle.dump(raster, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            raise StitchError(
                f"Pixels could not be written to the temporary folder ({error.strerror}). "
                "Free some space there, or name another folder in TMPDIR."
            ) from None
        return partial(self._get, offset)

    def _get(self, offset: int) -> Raster:
        with self._lock:
            self._file.seek(offset)
            return cast(Raster, pickle.load(self._file))


class _SpilledPreview(Preview):
    """Reads its rasters at each use, so that a stage may hold thousands. Mapped memory would stay resident."""

    def __getattr__(self, name: str) -> Any:
        if name not in ("grey", "colour"):
            raise AttributeError(name)
        return getattr(self, f"{name}_at")()

    def __reduce__(self) -> tuple[Any, ...]:
        return Preview, (self.view, self.grey, self.colour)
