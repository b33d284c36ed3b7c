"""Times commands as whole processes, and prints Markdown tables."""

import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from PIL import Image

from stitcher.runtime.workers import usable_cores

HERE = Path(__file__).resolve().parent
CACHE = HERE / ".cache"
STITCH = Path(sys.executable).with_name("stitch")
WRITTEN = (0, 3)  # exit statuses; stitch gives 3 when it left a photo out
RSS_UNIT = 1 if sys.platform == "darwin" else 1024  # bytes
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

Image.MAX_IMAGE_PIXELS = None  # only headers are read


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float  # the peak of the largest process
    size: tuple[int, int] | None  # of out.jpg, if that was written


def run(command):
    """Runs it in an empty folder. None if it fails."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if process.returncode not in WRITTEN:
            log.seek(0)
            print(f"{command[0]} gave status {process.returncode}:", *log.read().splitlines()[-1:], file=sys.stderr)
            return None
        output = Path(folder, "out.jpg")
        return Timing(seconds, usage.ru_maxrss * RSS_UNIT / 1e6, size_of(output) if output.exists() else None)


def consecutive(commands, runs):
    """The median timing of each named command, or None. They take turns, so that a slow spell falls on all alike."""
    timings = {name: [] for name in commands}
    for _ in range(runs):
        for name, command in commands.items():
            timings[name].append(run(command))
    return {name: _median([each for each in own if each]) for name, own in timings.items()}


def _median(timings):
    if not timings:
        return None
    return Timing(median(t.seconds for t in timings), median(t.megabytes for t in timings), timings[-1].size)


def size_of(path):
    with Image.open(path) as image:
        return image.size


def print_head(runs, *titles):
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    print(
        f"{model[1] if model else platform.machine()}, {usable_cores()} cores, {gigabytes:.0f} GB, "
        f"{platform.system()}, Python {platform.python_version()}. Whole processes, median of {runs}.\n"
    )
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)
