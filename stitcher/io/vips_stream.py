"""Streams rendered strips into a libvips encoder.

libvips pulls pixels only from files, so the strips pose as an uncompressed BigTIFF: a header, then bare rows, which
cost one copy to read. The encoder runs in a thread of its own, since Python hears no signal inside a library call.
"""

import os
import queue
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice

import numpy as np

from stitcher.io import vips
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.workers import starting_threads

_POLL = 0.05  # seconds between looks at an encoder that may have failed
_THREADS = 4  # ours, and libvips's worker and two writers


def encode(
    strips: Iterator[Pixels],
    shape: tuple[int, int, int],
    bits: int,
    save: Callable[[vips.Image], None],
    patience: float | None,
) -> None:
    """Calls `save` with the image of `shape` (height, width, bands) that the strips make up.

    If the work is cut short, the encoder is given `patience` seconds to stop, and is then left behind.
    """
    stream = _Stream(shape, bits)
    failures: list[Exception] = []
    done = threading.Event()

    def run() -> None:
        try:
            with vips.working():
                source = vips.SourceCustom()
                source.on_read(stream.read)
                source.on_seek(stream.seek)
                save(vips.Image.tiffload_source(source, access="sequential", fail_on="error", unlimited=True))
        except Exception as error:
            failures.append(error)
        finally:
            done.set()

    def offer(strip: memoryview | None) -> None:
        while not done.is_set():
            with suppress(queue.Full):
                return stream.strips.put(strip, timeout=_POLL)

    strips = chain(list(islice(strips, 1)), strips)  # so that the renderer has its threads first
    with starting_threads():
        _try_threads(_THREADS)
        threading.Thread(target=run, name="encoder", daemon=True).start()
    try:
        for strip in strips:
            offer(strip.data.cast("B"))
            if done.is_set():
                break
        offer(None)
        while not done.wait(_POLL):
            pass
    finally:
        stream.stop()
        done.wait(patience)
    if failures:
        raise failures[0]


def _try_threads(count: int) -> None:
    """libvips crashes if the system refuses it a writer thread, so we ask first."""
    all_started = threading.Event()
    with ThreadPoolExecutor(count) as pool:
        try:
            for _ in range(count):
                pool.submit(all_started.wait)
        finally:
            all_started.set()


class _Stream:
    """The bytes of the TIFF. The header can be read at any time, the rows once and in order."""

    def __init__(self, shape: tuple[int, int, int], bits: int) -> None:
        self.strips: queue.Queue[memoryview | None] = queue.Queue(maxsize=1)  # None ends it
        self._header = _tiff_header(*shape, bits)
        self._size = len(self._header) + shape[0] * shape[1] * shape[2] * bits // 8
        self._position = 0
        self._unread = memoryview(b"")
        self._stopped = False

    def read(self, size: int) -> bytes | memoryview | None:
        chunk: bytes | memoryview = self._header[self._position : self._position + size]
        if not chunk:
            if not self._unread and not self._stopped and (strip := self.strips.get()) is not None:
                self._unread = strip
            self._stopped |= not self._unread
            chunk, self._unread = self._unread[:size], self._unread[size:]
        self._position += len(chunk)
        return None if self._stopped else chunk

    def seek(self, offset: int, whence: int) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def stop(self) -> None:
        """Cuts the file short, which makes the encoder fail."""
        self._stopped = True
        with suppress(queue.Full):
            self.strips.put_nowait(None)


def _tiff_header(height: int, width: int, bands: int, bits: int) -> bytes:
    """In this machine's byte order: the file header, the tables of strip offsets and sizes, and the directory."""
    tops = np.arange(0, height, vips.ROWS_PER_READ, dtype=np.uint64)
    row_bytes = width * bands * bits // 8
    sizes = np.minimum(vips.ROWS_PER_READ, height - tops) * row_bytes
    tags = {256: width, 257: height, 258: bits, 259: 1, 262: 1 if bands < 3 else 2, 273: 0, 277: bands}
    tags |= {278: vips.ROWS_PER_READ, 279: 0} | ({338: 2} if bands in (2, 4) else {})  # 338: alpha, not premultiplied
    directory = 16 + 2 * tops.nbytes
    offsets = directory + 16 + 20 * len(tags) + tops * row_bytes
    # A table of one entry is held in the directory itself.
    tags |= {273: 16, 279: 16 + tops.nbytes} if len(tops) > 1 else {273: int(offsets[0]), 279: int(sizes[0])}
    entries = [
        struct.pack("=HHQQ", tag, 16, len(tops) if tag in (273, 279) else 1, value) for tag, value in tags.items()
    ]
    start = struct.pack("=2sHHHQ", b"II" if sys.byteorder == "little" else b"MM", 43, 8, 0, directory)
    return b"".join([start, offsets.tobytes(), sizes.tobytes(), struct.pack("=Q", len(tags)), *entries, bytes(8)])
