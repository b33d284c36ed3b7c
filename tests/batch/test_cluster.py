"""A batch on a real Dask cluster on loopback."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import pytest

from stitcher import stitch_batch
from stitcher.batch import cluster as clusters
from stitcher.runtime.errors import StitchError
from tests.cards import groups_of, row, save_all

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


def test_a_cluster_that_loses_a_worker_gives_the_same_bytes(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        monkeypatch.chdir(tmp_path)  # the workers stay where they were
        scenes = [save_all("card", row(seed), f"{seed}-") for seed in range(4)]
        processes = client.run(os.getpid)
        batch = pool.submit(stitch_batch, "card", "far", scheduler=cluster.scheduler_address, report="far/index.html")
        while not list(Path("far/.stitch").glob("*/preview*")) and not batch.done():
            time.sleep(0.002)
        [busy] = [worker for worker, tasks in client.processing().items() if tasks]
        os.kill(processes[busy], signal.SIGKILL)
        result = batch.result(60)
        assert busy not in client.nthreads()
    assert groups_of(result) == scenes and not result["failed"]
    for far, near in zip(result["panoramas"], stitch_batch("card", "near")["panoramas"], strict=True):
        assert far["output"].startswith("far/") and Path(far["report"]).exists()
        assert Path(far["output"]).read_bytes() == Path(near["output"]).read_bytes()


@pytest.fixture
def local():
    """Two workers within this process, with three slots each."""
    distributed = pytest.importorskip("distributed")
    options = {"protocol": "tcp://", "processes": False, **LOOPBACK}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=3, **options) as cluster:
        yield cluster


def test_workers_on_one_machine_share_its_cores(local, monkeypatch):
    monkeypatch.setattr(clusters, "usable_cores", lambda: 24)
    before = cv2.getNumThreads()
    with clusters.cluster_at(local.scheduler_address, None) as runner:
        assert list(runner.run([lambda workers: (workers.jobs, cv2.getNumThreads())])) == [(0, (4, 1))]
    assert cv2.getNumThreads() == before


def test_jobs_end_when_all_workers_are_gone(local, monkeypatch):
    monkeypatch.setattr(clusters, "_RESTART_SECONDS", 0.1)
    with clusters.cluster_at(local.scheduler_address, None) as runner:
        local.scale(0)
        while local.workers:
            time.sleep(0.01)
        with pytest.raises(StitchError, match="has had no workers"):
            list(runner.run([lambda workers: 1]))


def test_without_dask_the_error_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    save_all(tmp_path, row(0, 2))
    [failure] = stitch_batch(tmp_path, tmp_path / "out", scheduler="unused")["failed"]
    assert "pip install distributed" in failure["reason"]
