"""Sets up a process that is ours alone. A program that imports the package keeps its own settings."""

import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from stitcher.runtime import lazy
from stitcher.runtime.progress import say

ctypes = lazy.module("ctypes")

# Settings of glibc's malloc, by their numbers in malloc.h. By default it gives each large array back to the system,
# and pays a page fault for every 4 kB of the next; and each thread hoards a heap of its own.
_MALLOC = {
    -1: 256_000_000,  # M_TRIM_THRESHOLD: free bytes that the heap may keep
    -3: 16_000_000,  # M_MMAP_THRESHOLD: bytes; whole photos do go back to the system
    -8: 1,  # M_ARENA_MAX
}
_ALLOCATIONS_PER_COLLECTION = 200_000  # importing numpy and OpenCV would set off many collections that find nothing


class Setting:
    """A library's setting for the whole process, which we change only while we work. The highest value asked wins."""

    def __init__(self, get: Callable[[], int], set: Callable[[int], object]) -> None:
        self._get, self._set, self._lock = get, set, threading.Lock()
        self._asked: list[int] = []
        self._original = 0

    @contextmanager
    def held_at(self, value: int) -> Iterator[None]:
        try:
            with self._lock:
                if not self._asked:
                    self._original = self._get()
                self._asked.append(value)
                self._apply()
            yield
        finally:
            with self._lock:
                self._asked.remove(value)
                self._apply()

    def _apply(self) -> None:
        if (value := max(self._asked, default=self._original)) != self._get():
            self._set(value)


def prepare_for_work() -> None:
    """To be called before numpy and OpenCV are imported."""
    # Our threads each have a photo or a tile; threads within the libraries would only compete with them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # quiet: a damaged video gets one sentence of ours
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):  # musl has none
        for setting in _MALLOC.items():
            mallopt(*setting)


def run_and_leave(main: Callable[[], object]) -> None:
    """Runs a command that ends in SystemExit."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinds, which removes partial files
    _fill_closed_streams()
    status: list[int] = []
    atexit.register(_leave, status)  # the first registered is the last to run
    try:
        main()
    except SystemExit as leaving:
        status.append(int(leaving.code or 0))
        raise
    except OSError as error:  # such as no room for --help; a job names its own files in its errors
        say(f"Error: {error}")
        status.append(1)


def _fill_closed_streams() -> None:
    """A picture would get a closed stream's number, and with it the libraries' warnings. Writing to these fails."""
    while (number := os.open(os.devnull, os.O_RDONLY)) <= 2:
        os.set_inheritable(number, True)
    os.close(number)
    sys.stdout = sys.stdout or os.fdopen(1, "w")
    sys.stderr = sys.stderr or os.fdopen(2, "w", errors="backslashreplace")


def _leave(status: list[int]) -> None:
    """Skips taking the interpreter apart, which is a tenth of a small job. All files are closed by now."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    if status:
        os._exit(status[0])
