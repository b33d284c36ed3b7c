"""What a batch's jobs are, and how they run on this machine."""

import math
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from stitcher.model.view import View
from stitcher.runtime.errors import StitchError
from stitcher.runtime.process import prepare_for_work
from stitcher.runtime.workers import Workers, starting_threads

R = TypeVar("R", covariant=True)

_PIXELS_PER_THREAD = 40_000_000  # of the photos of jobs that run side by side; bounds their memory
_WORTH_PROCESSES = 24  # jobs; small ones wait much for the interpreter's lock, but a process takes 0.3 s to start


class Job(Protocol[R]):
    @property
    def photos(self) -> Sequence[View]: ...

    def __call__(self, workers: Workers) -> R: ...


class Runner(Protocol):
    def run(self, jobs: Sequence[Job[R]]) -> Iterator[tuple[int, R | StitchError]]:
        """Each job's index, with its result or with what went wrong, in any order."""


@dataclass(frozen=True)
class Local:
    """Small jobs run side by side on a thread each. A large one gets several threads, or all."""

    workers: Workers
    may_spawn: bool

    def run(self, jobs: Sequence[Job[R]]) -> Iterator[tuple[int, R | StitchError]]:
        cores, sizes = self.workers.jobs, [sum(photo.box.area for photo in job.photos) for job in jobs]
        per_thread = min(_PIXELS_PER_THREAD, sum(sizes) / cores)
        shares = [share for share in range(1, cores + 1) if cores % share == 0]
        classes: dict[int, list[int]] = {}
        for index in sorted(range(len(jobs)), key=lambda index: -sizes[index]):
            needed = min(math.ceil(sizes[index] / per_thread), cores)
            classes.setdefault(next(share for share in shares if share >= needed), []).append(index)
        for share, indices in classes.items():
            at_once = min(cores // share, len(indices))
            if at_once == 1:  # on this thread, where Ctrl-C stops it at once
                yield from ((index, attempt(self.workers, jobs[index])) for index in indices)
                continue
            work, some = partial(attempt, Workers(math.ceil(cores / at_once))), [jobs[index] for index in indices]
            if self.may_spawn and len(some) >= _WORTH_PROCESSES:
                results = _in_processes(work, some, at_once)
            else:
                results = Workers(at_once).stream(work, some, len(some))
            with closing(results):
                yield from zip(indices, results, strict=True)


def attempt(workers: Workers, job: Job[R]) -> R | StitchError:
    try:
        return job(workers)
    except StitchError as error:
        return StitchError(str(error))  # without the traceback, which holds the job's pixels
    except Exception as error:  # whatever one panorama does, the others are to be stitched
        return StitchError(f"The job of {job.photos[0].name} broke off ({error!r}). Try its photos without --batch.")


def _in_processes(
    work: Callable[[Job[R]], R | StitchError], jobs: Sequence[Job[R]], count: int
) -> Generator[R | StitchError, None, None]:
    """The results in the order of the jobs."""
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _follow_parent)  # libvips cannot be forked
    try:
        with starting_threads():
            futures = [pool.submit(work, job) for job in jobs]
        for future in futures:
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
