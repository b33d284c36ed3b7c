"""Tells a damaged JPEG from a merely untidy one. libjpeg only warns of both, and paints over what it cannot decode."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stitcher.arrays import Pixels
from stitcher.files import vips

# Cameras write these. Stray bytes before a restart or end marker (0xd0 to 0xd9) are coded pixels that went undecoded.
HARMLESS = re.compile(
    r"extraneous bytes before marker 0x(?!d\d)|Invalid SOS parameters|unknown JFIF revision|Unknown Adobe color"
)


class _Turns:
    """libvips has one error log for all threads, so a message can be trusted only if its decoder ran alone."""

    def __init__(self) -> None:
        self._door = threading.Lock()
        self._change = threading.Condition()
        self._inside = 0

    @contextmanager
    def together(self) -> Iterator[None]:
        with self._door, self._change:
            self._inside += 1
        try:
            yield
        finally:
            with self._change:
                self._inside -= 1
                self._change.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._door, self._change:
            self._change.wait_for(lambda: not self._inside)
            yield


_turns = _Turns()


def decode_unless_damaged(decode: Callable[[str], Pixels]) -> Pixels:
    """`decode` takes libvips's `fail_on` level. Raises `vips.Error` for a damaged file."""
    with _turns.together():
        try:
            return decode("warning")
        except vips.Error:
            pass
    with _turns.alone():
        vips.clear_log()
        try:
            return decode("warning")
        except vips.Error as error:
            if not HARMLESS.search(error.detail):
                raise
    with _turns.together():
        return decode("error")
