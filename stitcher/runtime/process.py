"""Sets up a process that is ours alone. A program that imports the package keeps its own settings."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

# Settings of glibc's malloc, by their numbers in malloc.h. By default it gives each large array back to the system,
# and pays a page fault for every 4 kB of the next; and each thread hoards a heap of its own.
_MALLOC = {
    -1: 256_000_000,  # M_TRIM_THRESHOLD: free bytes that the heap may keep
    -3: 16_000_000,  # M_MMAP_THRESHOLD: bytes; whole photos do go back to the system
    -8: 1,  # M_ARENA_MAX
}
_ALLOCATIONS_PER_COLLECTION = 200_000  # importing numpy and OpenCV would set off many collections that find nothing


def prepare_for_work() -> None:
    """To be called before numpy and OpenCV are imported."""
    # Our threads each have a photo or a tile; threads within the libraries would only compete with them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    if sys.platform == "linux":
        import ctypes

        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has none
            for setting in _MALLOC.items():
                mallopt(*setting)


def run_and_leave(main: Callable[[], object]) -> None:
    """Runs a command that ends in SystemExit."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinds, which removes partial files
    status: list[int] = []
    atexit.register(_leave, status)  # the first registered is the last to run
    try:
        main()
    except SystemExit as leaving:
        status.append(int(leaving.code or 0))
        raise


def _leave(status: list[int]) -> None:
    """Skips taking the interpreter apart, which is a tenth of a small job. All files are closed by now."""
    with suppress(OSError):  # which the interpreter then reports in its own way
        sys.stdout.flush()
        sys.stderr.flush()
        if status:
            os._exit(status[0])
