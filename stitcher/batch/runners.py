"""Runs a batch's jobs: on this machine, or on a Dask cluster."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

from stitcher.batch.processes import in_processes
from stitcher.errors import StitchError
from stitcher.records.photo import Photo
from stitcher.workers import Workers, usable_cores

R = TypeVar("R", covariant=True)

_PIXELS_PER_THREAD = 40_000_000  # of the photos of jobs that run side by side; bounds their memory
_WORTH_PROCESSES = 24  # jobs; small ones wait much for the interpreter's lock, but a process takes 0.3 s to start
_CONNECT_SECONDS = 10


class Job(Protocol[R]):
    @property
    def photos(self) -> Sequence[Photo]: ...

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
                yield from ((index, _attempt(self.workers, jobs[index])) for index in indices)
                continue
            work, some = partial(_attempt, Workers(math.ceil(cores / at_once))), [jobs[index] for index in indices]
            if self.may_spawn and len(some) >= _WORTH_PROCESSES:
                results = in_processes(work, some, at_once)
            else:
                results = Workers(at_once).stream(work, some, len(some))
            with closing(results):
                yield from zip(indices, results, strict=True)


@dataclass(frozen=True)
class Cluster:
    """Dask hands out the jobs, and hands a job out again if its worker dies."""

    client: Any
    threads: int | None

    def run(self, jobs: Sequence[Job[R]]) -> Iterator[tuple[int, R | StitchError]]:
        from distributed import as_completed

        try:
            futures = [self.client.submit(_on_worker, _Parcel(job), self.threads, pure=False) for job in jobs]
        except Exception as error:  # Dask has no one class for a scheduler that is gone
            raise _lost(error) from None
        index_of = {future.key: index for index, future in enumerate(futures)}
        for future in as_completed(futures, loop=self.client.loop):
            try:
                outcome = future.result()
            except Exception as error:  # the job's own errors come back as values
                outcome = _lost(error)
            future.release()  # or Dask would run the job again if its worker died later
            yield index_of[future.key], outcome


def _lost(error: Exception) -> StitchError:
    return StitchError(f"The cluster lost a job ({type(error).__name__}). Check its log, and run the batch again.")


@dataclass
class _Parcel:
    """Dask would take a callable argument apart."""

    job: Job[Any]


@contextmanager
def cluster_at(scheduler: str, threads: int | None) -> Iterator[Runner]:
    try:
        from distributed import Client
    except ImportError:
        raise StitchError("--scheduler needs Dask. Install stitch with its extra `cluster`.") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise StitchError(f"No Dask scheduler answers at {scheduler}. Check the address, and that it runs.") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError:
            raise StitchError(f"The scheduler at {scheduler} has no workers. Start one with `dask worker`.") from None
        yield Cluster(client, threads)


def _on_worker(parcel: _Parcel, threads: int | None) -> Any:
    from distributed import get_worker

    return _attempt(Workers(threads or max(1, usable_cores() // get_worker().state.nthreads)), parcel.job)


def _attempt(workers: Workers, job: Job[R]) -> R | StitchError:
    try:
        return job(workers)
    except StitchError as error:
        return StitchError(str(error))  # without the traceback, which holds the job's pixels
    except Exception as error:  # whatever one panorama does, the others are to be stitched
        return StitchError(f"The job of {job.photos[0].name} broke off ({error!r}). Try its photos without --batch.")
