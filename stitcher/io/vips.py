"""libvips, set up for this program. Other modules import it from here."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyvips
from pyvips import Error, Image, SourceCustom

from stitcher.runtime.arrays import Pixels
from stitcher.runtime.errors import StitchError
from stitcher.runtime.process import Setting

__all__ = ["Error", "Image", "SourceCustom"]

BLOB, TEXT = pyvips.GValue.blob_type, pyvips.GValue.refstr_type
DTYPES: dict[str, type[np.generic]] = {
    **{"uchar": np.uint8, "ushort": np.uint16, "uint": np.uint32, "float": np.float32},
    **{"char": np.int8, "short": np.int16, "int": np.int32, "double": np.float64},
}
ROWS_PER_READ = 16  # libvips's own unit for sequential images, which it then reads with no buffer between

_THREADS = Setting(pyvips.concurrency_get, pyvips.concurrency_set)
_CACHE = Setting(pyvips.cache_get_max, pyvips.cache_set_max)
_first_user: dict[str, int] = {}


@contextmanager
def working(threads: int = 1) -> Iterator[None]:
    """Surrounds all that libvips reads, computes or writes. One thread is enough: ours take a photo each."""
    if _first_user.setdefault("process", os.getpid()) != os.getpid():  # it would wait for its parent's threads
        raise StitchError(
            "This process was forked from one that had used stitcher, which libvips does not survive. "
            'Start it with multiprocessing.get_context("spawn").'
        )
    with _THREADS.held_at(threads), _CACHE.held_at(0):  # a cached load holds memory, and outlives a change to its file
        yield


def source_of(path: Path) -> pyvips.Source:
    """Unlike a file name, a source has no syntax: libvips would take `a[1].jpg` to hold options."""
    return pyvips.Source.new_from_file(os.fsencode(path))


def target_of(path: Path) -> pyvips.Target:
    return pyvips.Target.new_to_file(os.fsencode(path))


def field(image: Image, name: str, default: Any) -> Any:
    return image.get(name) if image.get_typeof(name) else default


def from_array(pixels: Pixels) -> Image:
    """Wraps a C-contiguous array without copying it."""
    return Image.new_from_array(pixels, interpretation="auto")


def as_image(pixels: Image | Pixels) -> Image:
    return from_array(pixels) if isinstance(pixels, np.ndarray) else pixels


def to_array(image: Image) -> Pixels:
    """Computes the pixels straight into numpy's memory, whose huge pages take a fifth off the time of a decode."""
    pixels = np.empty((image.height, image.width, image.bands), DTYPES[image.format])
    with working():
        image.write(Image.new_from_memory(pixels.data, image.width, image.height, image.bands, image.format))
    return pixels[..., 0] if image.bands == 1 else pixels


def bands_of_rows(image: Image, rows: int) -> Iterator[Pixels]:
    """The image from the top down, as arrays (rows, width, bands). The last may have fewer rows."""
    region = pyvips.Region.new(image)
    for top in range(0, image.height, rows):
        band = np.empty((min(rows, image.height - top), image.width, image.bands), DTYPES[image.format])
        for first in range(0, len(band), ROWS_PER_READ):  # libvips would keep many buffers of the size asked for
            part = band[first : first + ROWS_PER_READ]
            data = region.fetch(0, top + first, image.width, len(part))
            part[:] = np.frombuffer(data, band.dtype).reshape(part.shape)
        yield band


def cause_of(error: Exception) -> str:
    """A library's complaint, as a few words to quote in a message."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    text = (error.detail or error.message) if isinstance(error, Error) else str(error)
    if error.args and isinstance(error.args[0], bytes):  # LibRaw's
        text = error.args[0].decode(errors="replace")
    lines = text.strip().splitlines() or ["no cause given"]
    # Where the system refused, libvips gives its own step first and the reason on a later line.
    line = next((line for line in lines if line.startswith(("system error", "unix error"))), lines[0])
    return line.rpartition(": ")[2].rstrip(". ")
