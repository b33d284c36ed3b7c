"""A pool of processes that ends with its parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import TypeVar

from stitcher.runtime.errors import StitchError
from stitcher.runtime.process import prepare_for_work

T = TypeVar("T")
R = TypeVar("R")


def in_processes(work: Callable[[T], R], items: Sequence[T], count: int) -> Generator[R | StitchError, None, None]:
    """The results in the order of the items."""
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _follow_parent)  # libvips cannot be forked
    try:
        for future in [pool.submit(work, item) for item in items]:
            try:
                yield future.result()
            except BrokenExecutor:
                yield StitchError("A worker process was killed, perhaps for its memory. Run again with fewer --jobs.")
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leaves Ctrl-C to the parent, and does not outlive one that is killed."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    prepare_for_work()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
