"""Times a batch on a shuffled heap of generated photos: python -m benchmarks.heap PHOTOS [clock]"""

import json
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

from tests.cards import groups_of, row, save
from tests.scenes import flat_world

PER_PANORAMA = 4


def heap(folder, count, has_clock):
    names, scenes = iter(np.random.default_rng(0).permutation(count)), []
    for scene in range(count // PER_PANORAMA):
        shots = enumerate(row(scene, PER_PANORAMA), start=600 * scene)
        scenes.append(
            sorted(save(f"{folder}/{next(names)}.jpg", pixels, at if has_clock else None) for at, pixels in shots)
        )
        flat_world.cache_clear()
    return scenes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        scenes = heap(f"{folder}/card", int(sys.argv[1]), "clock" in sys.argv)
        start = time.perf_counter()
        command = [sys.executable, "-m", "stitcher", "--batch", f"{folder}/card", "-o", f"{folder}/out", "--json", "-q"]
        found = groups_of(json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout))
        seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{sum(scene in found for scene in scenes)} of {len(scenes)} panoramas in {seconds:.1f} s, "
        f"{(usage.ru_utime + usage.ru_stime) / seconds:.1f} cores busy, {usage.ru_maxrss // 1024} MB"
    )
