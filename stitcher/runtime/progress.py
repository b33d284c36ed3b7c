"""Messages, progress bars, and the time that each stage took."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from stitcher.runtime import lazy

tqdm = lazy.module("tqdm")

T = TypeVar("T")
_BAR = "{l_bar}{bar}| {n_fmt}/{total_fmt} {remaining}"


def say(line: str) -> None:
    """A standard error that is closed or full is no reason for a job to fail."""
    with suppress(OSError, ValueError):
        if sys.stderr:
            print(line, file=sys.stderr, flush=True)


def shown(items: Iterable[T], label: str, total: int) -> Iterable[T]:
    """The same items, counted by a bar on standard error."""
    bar: Iterable[T] = tqdm.tqdm(items, desc=label, total=total, leave=False, bar_format=_BAR)
    return bar


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - start
