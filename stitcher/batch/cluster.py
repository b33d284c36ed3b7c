"""Runs a batch's jobs on a Dask cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from stitcher.batch.runners import Job, R, Runner, attempt
from stitcher.runtime.errors import StitchError
from stitcher.runtime.workers import Workers, usable_cores

_CONNECT_SECONDS = 10  # ample for a scheduler that runs, and short enough to wait out a mistyped address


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

    return attempt(Workers(threads or max(1, usable_cores() // get_worker().state.nthreads)), parcel.job)
