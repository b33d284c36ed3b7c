"""Stitches unevenly exposed tiles of 0.3 MP at 10% overlap: python -m benchmarks.tiles COUNT [COUNT ...]"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time

import cv2
import numpy as np
import pyvips

from benchmarks.timing import CACHE, RSS_UNIT, print_head, print_row

SIZE, STEP = np.array([640, 480]), np.array([576, 432])
JITTER = 4  # pixels by which the stage misses its grid
GAINS = (0.85, 1.15)
OCTAVES = ((4, 1, 0.25), (16, 3, 0.2), (64, 3, 0.15))  # of the subject: period in pixels, channels, strength
MIDDLE = np.s_[40:-40, 40:-40]  # of a tile, where its level is measured
SHRINK = 8  # of the picture, for measuring


def tiles(count):
    """For each tile: its file, its true `centre`, its `gain`, and the true `level` of its middle."""
    folder = CACHE / f"tiles-{count}"
    truth = folder.with_suffix(".json")
    if not truth.exists():
        folder.mkdir(parents=True, exist_ok=True)
        truth.write_text(json.dumps(list(_generate(folder, count))))
    return [tile | {"photo": str(folder / tile["photo"])} for tile in json.loads(truth.read_text())]


def _generate(folder, count):
    rng, columns = np.random.default_rng(0), math.ceil(math.sqrt(count))
    width, height = STEP * columns + SIZE
    lattices = [
        rng.integers(0, 256, (height // p + 2, width // p + 2, channels), np.uint8) for p, channels, _ in OCTAVES
    ]
    for k in range(count):
        corner = STEP * (k % columns, k // columns) + rng.integers(0, 2 * JITTER + 1, 2)
        pixels = np.full((*SIZE[::-1], 3), 40, np.float32)
        for (period, _, strength), lattice in zip(OCTAVES, lattices, strict=True):
            matrix = np.column_stack([np.eye(2), corner]) / period
            octave = cv2.warpAffine(lattice, matrix, SIZE.tolist(), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
            pixels += np.float32(strength) * np.atleast_3d(octave)
        gain, name, centre = rng.uniform(*GAINS), f"{k:05}.jpg", corner + (SIZE - 1) / 2
        cv2.imwrite(folder / name, cv2.convertScaleAbs(pixels, alpha=gain), [cv2.IMWRITE_JPEG_QUALITY, 92])
        yield {"photo": name, "centre": centre.tolist(), "gain": gain, "level": float(pixels[MIDDLE].mean())}


def judge(truth, entry, picture):
    """How many tiles were placed, the farthest one's error in pixels, and their levels against the true ones."""
    centres = {camera["photo"]: camera["centre_px"] for camera in entry["cameras"]}
    placed = [tile for tile in truth if tile["photo"] in centres]
    shifts = np.array([np.subtract(centres[tile["photo"]], tile["centre"]) for tile in placed])
    pixels = pyvips.Image.jpegload(picture, shrink=SHRINK, access="sequential").numpy()
    size = ((SIZE - 2 * MIDDLE[0].start) // SHRINK).tolist()
    seen = [cv2.getRectSubPix(pixels, size, np.divide(centres[tile["photo"]], SHRINK)).mean() for tile in placed]
    ratios = np.divide(seen, [tile["level"] for tile in placed])
    return len(placed), np.abs(shifts - np.median(shifts, axis=0)).max(), ratios / np.median(ratios) - 1


def measure(count):
    truth = tiles(count)
    with tempfile.TemporaryDirectory() as folder:
        picture, start = f"{folder}/out.jpg", time.perf_counter()
        command = [sys.executable, "-m", "stitcher", CACHE / f"tiles-{count}", "-o", picture, "--json", "-q"]
        process = subprocess.Popen(command, stdout=subprocess.PIPE)
        output, (_, _, usage) = process.stdout.read(), os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if not (entries := json.loads(output or "{}").get("panoramas")):
            sys.exit(f"{count} tiles gave no picture.")
        placed, error, levels = judge(truth, entries[0], picture)
    uneven = f"{levels.std():.2%}, {np.abs(levels).max():.2%}"
    cpu, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * RSS_UNIT / 1e6
    print_row(str(count), str(placed), f"{error:.2f}", uneven, f"{seconds:.1f}", f"{cpu:.1f}", f"{megabytes:.0f}")


if __name__ == "__main__":
    print_head(1, "Tiles", "Placed", "Worst place, px", "Unevenness: RMS, worst", "Seconds", "CPU seconds", "Peak MB")
    for count in sys.argv[1:]:
        measure(int(count))
