"""Runs independent pieces of work on threads. OpenCV, libvips and numpy release the interpreter while they work."""

import math
import os
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from stitcher.runtime.errors import StitchError
from stitcher.runtime.progress import shown

T = TypeVar("T")
R = TypeVar("R")

_QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}  # by controller: cgroup v2, and v1


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that this process may use, by its affinity and the quotas of its control groups."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError):  # not Linux
        for line in (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines():
            _, controllers, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            for controller in _QUOTA_FILES.keys() & controllers.split(","):
                for folder in (root / "sys/fs/cgroup" / controller / each for each in (group, *group.parents)):
                    with suppress(OSError, ValueError):  # a container shows only its own group; no quota is "max" or -1
                        words = " ".join((folder / file).read_text() for file in _QUOTA_FILES[controller]).split()
                        quota, period = map(int, words)
                        cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


@contextmanager
def starting_threads() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError) as error:
        raise StitchError(
            f"The system refused a worker ({error}). Use fewer --jobs, or raise the limits on processes and memory."
        ) from None


class _Pool(ThreadPoolExecutor):
    def submit(self, work: Callable[..., R], /, *args: object, **keywords: object) -> Future[R]:
        with starting_threads():
            return super().submit(work, *args, **keywords)


@dataclass(frozen=True)
class Workers:
    """Results always come in the order of the items, so the number of threads cannot change an outcome."""

    jobs: int = 1
    progress: bool = False

    def map(self, work: Callable[[T], R], items: Collection[T], label: str = "") -> list[R]:
        with self.started(work, items, label) as results:
            return results()

    @contextmanager
    def started(self, work: Callable[[T], R], items: Collection[T], label: str = "") -> Iterator[Callable[[], list[R]]]:
        """Like `map`, but the caller goes on until it calls for the results. Work not begun by the end is dropped."""
        with self.pool() as pool:
            results = pool.map(work, items)
            yield lambda: list(self.counted(results, label, len(items)))

    def stream(self, work: Callable[[T], R], items: Iterable[T], ahead: int) -> Generator[R, None, None]:
        """Works at most `ahead` items in front of the consumer."""
        with self.pool() as pool:
            yield from streamed(pool, work, items, ahead)

    def counted(self, items: Iterable[T], label: str, total: int) -> Iterable[T]:
        return shown(items, label, total) if self.progress and label and total else items

    @contextmanager
    def pool(self) -> Iterator[Executor]:
        """Takes work first come, first served."""
        pool = _Pool(self.jobs)
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def streamed(pool: Executor, work: Callable[[T], R], items: Iterable[T], ahead: int) -> Iterator[R]:
    """`Workers.stream`, on a pool that has other work too."""
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(pool.submit(work, item))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
