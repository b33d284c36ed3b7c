"""The product as a guest in a process: streams, threads, forks, quotas and the host's settings."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import pyvips

import stitcher
from stitcher.runtime.workers import usable_cores
from tests.cards import command, row, save_all

PAIR = ["0.jpg", "1.jpg"]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_all(".", row(0, 2))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("<&- >&- 2>&-", 0, ""),
        ("2>/dev/full", 0, ""),
        ("--json >/dev/full", 1, "Error: The JSON cannot be printed (No space"),
        ("--json >&-", 1, "Error: The JSON cannot be printed"),
        ("--help >/dev/full", 1, "No space"),
    ],
)
def test_closed_and_full_streams(arguments, status, words):
    script = f'"{sys.executable}" -m stitcher 0.jpg 1.jpg {arguments}'
    run = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
    assert run.returncode == status and words in run.stderr and "Traceback" not in run.stderr
    assert "Exception" not in run.stderr and Path("panorama.jpg").exists() == ("--help" not in arguments)


@pytest.mark.parametrize("refused", ["ThreadPoolExecutor", "encoder"])
@pytest.mark.parametrize("arguments", [PAIR, ["--batch", "."]])
def test_a_thread_that_cannot_start_is_an_error_with_a_remedy(monkeypatch, refused, arguments):
    def start(thread, start=threading.Thread.start):
        if thread.name.startswith(refused):
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start)
    status, result, messages = command(*arguments, "--jobs", 2)
    assert status == 1 and not result["panoramas"] and "fewer --jobs" in messages
    assert not list(Path().rglob(".stitch-*"))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_works_or_names_the_remedy():
    script = """if True:
        import multiprocessing, stitcher
        from stitcher import stitch

        def job():
            try:
                stitch(["0.jpg", "1.jpg"]).save("pano.jpg")
                return "saved"
            except stitcher.StitchError as error:
                return str(error)

        for _ in range(2):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                print(pool.apply_async(job).get(60))
            job()
    """
    fresh, used = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert fresh == "saved" and 'get_context("spawn")' in used


def test_the_host_keeps_its_libvips_settings():
    script = """if True:
        import pyvips
        pyvips.concurrency_set(3), pyvips.cache_set_max(77)
        import stitcher
        stitcher.stitch(["0.jpg", "1.jpg"]).save("pano.avif")
        print(pyvips.concurrency_get(), pyvips.cache_get_max(), pyvips.cache_get_size())
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["3", "77", "0"]


def test_the_bytes_do_not_depend_on_the_hosts_libvips_settings():
    panorama, threads = stitcher.stitch(PAIR), pyvips.concurrency_get()
    panorama.save("a.avif")
    pyvips.concurrency_set(13)
    try:
        panorama.save("b.avif")
    finally:
        pyvips.concurrency_set(threads)
    assert Path("a.avif").read_bytes() == Path("b.avif").read_bytes()


V1 = "cpu/{}cpu.cfs_quota_us", "cpu/{}cpu.cfs_period_us"


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ("5:cpuset:/x\n4:cpu,cpuacct:/docker/x", {V1[0].format(""): "400000", V1[1].format(""): "100000"}, 4),
        ("4:cpu,cpuacct:/job", {V1[0].format("job/"): "50000", V1[1].format("job/"): "100000"}, 1),
        ("4:cpu:/", {V1[0].format(""): "-1", V1[1].format(""): "100000"}, 64),
    ],
)
def test_cores_follow_the_quota(tmp_path, monkeypatch, groups, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores
