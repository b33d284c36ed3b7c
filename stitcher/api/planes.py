"""The pictures of tiles that hold measurements: each plane with its own values, or one composite to look at."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from stitcher.api.cache import masked_raster
from stitcher.compose.exact import linear
from stitcher.geometry.box import Box
from stitcher.image.raster import Raster
from stitcher.io.read import FileSource
from stitcher.io.stacks import channels_of
from stitcher.model.plan import Plan
from stitcher.model.view import Acquisition, Picture, PixelFormat, View
from stitcher.render.tiles import render
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.workers import Workers

_SAMPLED = 16  # tiles, for the range of a channel
_CLIPPED_PERCENT = 0.05  # at each end of that range, so that hot pixels do not set it
_COLOURS = {
    "red": (0,),
    "green": (1,),
    "blue": (2,),
    "cyan": (1, 2),
    "magenta": (0, 2),
    "yellow": (0, 1),
    "white": (0, 1, 2),
}


def views_of(plan: Plan) -> list[View]:
    return [layer.view for layer in plan.layers]


def acquisition_of(plan: Plan) -> Acquisition:
    """Of the picture."""
    first = plan.layers[0].view
    stated = first.acquisition or Acquisition()
    size = stated.pixel_size or first.printed_pixel_size
    return replace(stated, stage=None, pixel_size=size and (size[0] / plan.scale, size[1] / plan.scale))


def plane_pictures(plan: Plan, workers: Workers) -> list[Picture]:
    """By time, then z, then channel; in the samples' own type."""
    views = views_of(plan)
    dtype = np.result_type(*{view.stored_dtype for view in views})
    format = PixelFormat(max(view.channels for view in views), 8 * dtype.itemsize, views[0].profile, sample=dtype.name)

    def read(plane: int, view: View, shrink: int, box: Box) -> Raster:
        source = view.planes[plane]
        if plan.is_exact and isinstance(source, FileSource):
            source = replace(source, verbatim=True)
        return _read(replace(view, source=source), shrink, box, format)

    plan = linear(plan)
    return [render(plan, plan.canvas.box, format, partial(read, k), workers) for k in range(len(views[0].planes))]


def composite(plan: Plan, workers: Workers) -> Picture:
    """8 bits, with each channel stretched over its range, and in a colour of its own if there are several."""
    views, plan = views_of(plan), linear(plan)
    samples, colours = max(view.channels for view in views), _colours(views[0])
    dtypes = {view.dtype for view in views}
    format = PixelFormat(samples, sample=dtypes.pop() if len(dtypes) == 1 else "float32")

    def read(channel: int, view: View, shrink: int, box: Box) -> Raster:
        return _read(channels_of(view)[channel], shrink, box, format)

    def extremes(channel: int) -> list[float]:
        rasters = (read(channel, view, 1, view.box) for view in views[:: -(-len(views) // _SAMPLED)])
        values = [each.pixels[::3, ::3][() if each.opaque is None else each.opaque[::3, ::3]] for each in rasters]
        found = np.concatenate([each.ravel() for each in values])
        return list(np.percentile(found if found.size else 0, (_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT)).tolist())

    pictures = [render(plan, plan.canvas.box, format, partial(read, k), workers) for k in range(len(colours))]

    def strips(alpha: bool) -> Generator[Pixels, None, None]:
        ranges = workers.map(extremes, range(len(colours)))
        with ExitStack() as stack:
            streams = [stack.enter_context(closing(each.strips(alpha))) for each in pictures]
            for parts in zip(*streams, strict=True):
                levels = [_stretched(part[..., :samples], *span) for part, span in zip(parts, ranges, strict=True)]
                shown = levels[0] if len(levels) == 1 else _mixed(levels, colours)
                yield np.dstack([shown, (parts[0][..., -1] > 0) * np.uint8(255)]) if alpha else shown

    return replace(pictures[0], format=PixelFormat(3 if len(colours) > 1 else samples), strips=strips)


def composite_note(plan: Plan, name: str) -> str:
    view = plan.layers[0].view
    stated, colours = view.acquisition or Acquisition(), _colours(view)
    held, shown = (
        f"{len(view.stack)} planes" if view.stack else f"{view.stored_dtype} values",
        "them stretched to 8 bits",
    )
    if len(colours) > 1 and view.channels == 1:
        shown = f"a stretched composite of the channels in {', '.join(dict.fromkeys(colours))}"
    if stated.depths * stated.times > 1:
        shown += ", each at its brightest over z and time"
    return f"{name} cannot hold {held}, so it shows {shown}. Write an .ome.tif to keep the values."


def _colours(view: View) -> list[str]:
    count = len(channels_of(view))
    names = ["green", "magenta"] if count == 2 else list(_COLOURS)
    return [names[k % len(names)] for k in range(count)]


def _read(view: View, shrink: int, box: Box, format: PixelFormat) -> Raster:
    raster = masked_raster(view.read(box, shrink), view)
    pixels = raster.pixels.astype(format.dtype, copy=False)
    return replace(raster, pixels=np.dstack([pixels] * 3) if view.channels < format.channels else pixels)


def _stretched(values: Pixels, low: float, high: float) -> Pixels:
    values = values if values.dtype.name in ("uint8", "uint16", "int16") else values.astype(np.float32)
    gain = 255 / ((high - low) or 1)
    return np.atleast_3d(cv2.addWeighted(values, gain, values, 0, -gain * low, dtype=cv2.CV_8U))


def _mixed(levels: Sequence[Pixels], colours: Sequence[str]) -> Pixels:
    if levels[0].shape[2] == 3:
        return np.asarray(np.max(levels, axis=0))
    bands = np.zeros((3, *levels[0].shape), np.uint8)
    for level, colour in zip(levels, colours, strict=True):
        for band in _COLOURS[colour]:
            np.maximum(bands[band], level, out=bands[band])
    return np.asarray(cv2.merge(list(bands)))
