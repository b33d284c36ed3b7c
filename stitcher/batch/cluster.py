"""Runs a batch's jobs on a Dask cluster."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import cv2

from stitcher.batch.runners import Job, R, Runner, attempt
from stitcher.runtime import lazy
from stitcher.runtime.errors import StitchError
from stitcher.runtime.process import Setting
from stitcher.runtime.workers import Workers, usable_cores

distributed = lazy.module("distributed")

_CONNECT_SECONDS = 10  # ample for a scheduler that runs, and short enough to wait out a mistyped address
_RESTART_SECONDS = 30  # for a worker to return, once all are gone; Dask restarts one in a few
_POLL_SECONDS = 1
_OPENCV_THREADS = Setting(cv2.getNumThreads, cv2.setNumThreads)


@dataclass(frozen=True)
class Cluster:
    """Dask hands out the jobs, and hands a job out again if its worker dies."""

    client: Any
    threads: int | None

    def run(self, jobs: Sequence[Job[R]]) -> Iterator[tuple[int, R | StitchError]]:
        try:
            slots: Counter[str | None] = Counter()
            for address, count in self.client.nthreads().items():
                slots[urlsplit(address).hostname] += count
            parcels = (_Parcel(job, self.threads, slots) for job in jobs)
            pending = {self.client.submit(_on_worker, parcel, pure=False): k for k, parcel in enumerate(parcels)}
            while pending:
                with suppress(TimeoutError), self.client.as_current():
                    distributed.wait(list(pending), _POLL_SECONDS, "FIRST_COMPLETED")
                if not (done := [future for future in pending if future.done()]):
                    _await_worker(self.client, _RESTART_SECONDS)
                for future in done:
                    yield pending.pop(future), _outcome(future)
        except StitchError:
            raise
        except Exception as error:  # Dask has no one class for a scheduler that is gone
            raise _lost(error) from None


@contextmanager
def cluster_at(scheduler: str, threads: int | None) -> Iterator[Runner]:
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ImportError:
        raise StitchError("--scheduler needs Dask. To get it, run: pip install distributed") from None
    except (OSError, ValueError):
        raise StitchError(f"No Dask scheduler answers at {scheduler}. Check the address, and that it runs.") from None
    with client:
        _await_worker(client, _CONNECT_SECONDS)
        yield Cluster(client, threads)


def _await_worker(client: Any, seconds: float) -> None:
    try:
        client.wait_for_workers(1, timeout=seconds)
    except TimeoutError:
        raise StitchError(
            f"The scheduler at {client.scheduler.address} has had no workers for {seconds} s. "
            "Start one with `dask worker`, and run the batch again."
        ) from None


def _outcome(future: Any) -> Any:
    try:
        return future.result()
    except Exception as error:  # the job's own errors come back as values
        return _lost(error)
    finally:
        future.release()  # or Dask would run the job again if its worker died later


def _lost(error: Exception) -> StitchError:
    return StitchError(f"The cluster lost a job ({type(error).__name__}). Check its log, and run the batch again.")


@dataclass
class _Parcel:
    """Dask would take a callable argument apart."""

    job: Job[Any]
    threads: int | None
    slots: Mapping[str | None, int]  # by machine: the jobs that all its workers run at once


def _on_worker(parcel: _Parcel) -> Any:
    worker = distributed.get_worker()
    slots = max(parcel.slots.get(urlsplit(worker.address).hostname, 0), worker.state.nthreads)
    with _OPENCV_THREADS.held_at(1):  # its own pool would take every core
        return attempt(Workers(parcel.threads or max(1, usable_cores() // slots)), parcel.job)
