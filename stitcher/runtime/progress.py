"""Progress bars, and the time that each stage took."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


def shown(items: Iterable[T], label: str, total: int) -> Iterable[T]:
    """The same items, counted by a bar on standard error."""
    from tqdm import tqdm

    return tqdm(items, desc=label, total=total, leave=False, bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} {remaining}")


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
