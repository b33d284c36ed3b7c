"""Reads a video once, in sequence. Seeking is frames off at a variable frame rate."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2

from stitcher.io.header import check_readable
from stitcher.model.options import MAX_VIDEO_FRAMES
from stitcher.runtime.arrays import Pixels
from stitcher.runtime.errors import StitchError

# MP4 and QuickTime, Matroska and WebM, AVI. FFmpeg would also follow a playlist to other files.
_SIGNATURE = re.compile(rb"....(?:ftyp|moov|mdat|wide|free|skip)|\x1a\x45\xdf\xa3|RIFF....AVI ", re.DOTALL)
# A clip is damaged if it ends this share and these seconds early. Its stated length may be that of its sound.
_MISSING_SHARE, _MISSING_SECONDS = 0.1, 0.5


class Video:
    def __init__(self, name: str, capture: cv2.VideoCapture) -> None:
        self.name, self._capture = name, capture
        self.frames = max(0, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))  # as its header states; 0 if it does not
        self._check_length(self.frames)

    def times(self) -> Iterator[float]:
        """Steps through the frames, and gives the second at which each is shown."""
        count, seconds = 0, 0.0
        while self._capture.grab():
            self._check_length(count := count + 1)
            yield (seconds := max(seconds, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000))
        if not count:
            raise _unreadable(self.name)
        length = self.frames / (self._capture.get(cv2.CAP_PROP_FPS) or float("inf"))
        if count < self.frames and length - seconds > max(_MISSING_SHARE * length, _MISSING_SECONDS):
            raise StitchError(
                f"{self.name} is damaged: it ends after {seconds:.1f} s of {length:.1f}. Use an intact copy of it."
            )

    def frame(self) -> Pixels:
        """The current one: upright, in BGR order. Only this converts its colours."""
        is_read, pixels = self._capture.retrieve()
        if not is_read:
            raise _unreadable(self.name)
        return pixels

    def as_photo(self, frame: Pixels) -> Pixels:
        """In RGB order, and with square pixels."""
        wide, high = map(self._capture.get, (cv2.CAP_PROP_SAR_NUM, cv2.CAP_PROP_SAR_DEN))
        if wide != high and 0 < wide < 3 * high:
            x, y = (1, wide / high) if self._capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180 else (wide / high, 1)
            frame = cv2.resize(frame, None, fx=x, fy=y, interpolation=cv2.INTER_CUBIC)
        return cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)

    def _check_length(self, frames: int) -> None:
        if frames > MAX_VIDEO_FRAMES:
            raise StitchError(f"{self.name} is over the limit of {MAX_VIDEO_FRAMES:,} frames. Trim it to the pan.")


@contextmanager
def opened(name: str, threads: int) -> Iterator[Video]:
    check_readable(name, path := Path(name))
    with path.open("rb") as file:  # FFmpeg would take some names for addresses or patterns
        if not _SIGNATURE.match(file.read(16)):
            raise StitchError(f"{name} is not an MP4, QuickTime, Matroska, WebM or AVI video. Convert it.")
        file.seek(0)
        capture = cv2.VideoCapture(file, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, threads])  # type: ignore[call-overload]
        try:
            if not capture.isOpened():
                raise _unreadable(name)
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
            yield Video(name, capture)
        finally:
            capture.release()


def _unreadable(name: str) -> StitchError:
    return StitchError(f"{name} is damaged, or has no video that can be decoded. Use an intact copy, as H.264 or HEVC.")
