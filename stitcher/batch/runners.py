"""What a batch's jobs are, and how they run on this machine."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from stitcher.batch.processes import in_processes
from stitcher.model.view import View
from stitcher.runtime.errors import StitchError
from stitcher.runtime.workers import Workers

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
                results = in_processes(work, some, at_once)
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
