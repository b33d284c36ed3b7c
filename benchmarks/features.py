"""Times each feature through the command, the batch and the Python API, as a ratio to the command's plain JPEG job.

Every input of one size has the same number of pixels, but for the stray photo.
"""

import argparse
import json
import subprocess
import sys

import cv2
import numpy as np

from benchmarks.photo_sets import grid, photo_set, row, sphere, stray
from benchmarks.timing import CACHE, HERE, STITCH, consecutive, print_head, print_row

WIDTHS = {"small": 1000, "large": 4000}  # of each of three photos: 0.75 and 12 MP
FORMS_IN = ("turned.jpg", "png", "tif", "webp", "avif", "heic", "16.png", "16.tif")
FORMS_OUT = ("png", "tif", "webp", "avif", "dzi")


def features(width):
    """Each feature's name, and a function that prepares its input and gives its commands."""
    plain = photo_set(row, width, 3)
    return {
        "plain": lambda: commands([plain]),
        **{f"{form} in": lambda form=form: commands([photo_set(row, width, 3, form=form)]) for form in FORMS_IN},
        **{f"{form} out": lambda form=form: commands([plain], form) for form in FORMS_OUT},
        "16.png in and out": lambda: commands([photo_set(row, width, 3, form="16.png")], "png"),
        "16.tif in and out": lambda: commands([photo_set(row, width, 3, form="16.tif")], "tif"),
        "orb": lambda: commands([plain], detector="orb"),
        "flat": lambda: commands([photo_set(grid, width, 3, 1)]),
        "sphere": lambda: commands([photo_set(sphere, round(width * (3 / 16) ** 0.5))]),
        "stray photo": lambda: commands([plain, photo_set(stray, width)]),
        "max-megapixels 1": lambda: commands([plain], max_megapixels=1),
        "report": lambda: commands([plain], report="out.html", without=["API"]),
        "project": lambda: commands([plain], project="out.pto", without=["Batch"]),
        "pto render": lambda: commands([project_of(plain)], without=["Batch"]),
        "template": lambda: commands([plain], template=project_of(plain)),
        "mask": lambda: commands([plain], mask=mask_of(width)),
        "layers": lambda: commands([plain], layers="layers", without=["Batch"]),
    }


def commands(inputs, suffix="jpg", without=(), **options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    job = json.dumps([inputs, f"out.{suffix}", options], default=str)
    every = {
        "Command": [STITCH, *inputs, "-o", f"out.{suffix}", *flags],
        "Batch": [STITCH, "--batch", *inputs, "--format", suffix, *flags],
        "API": [sys.executable, HERE / "entrants/api.py", job],
    }
    return {way: command for way, command in every.items() if way not in without}


def project_of(folder):
    project = CACHE / f"{folder.name}.pto"
    subprocess.run([STITCH, folder, "-q", "-o", CACHE / "project.jpg", "--project", project], check=True)
    return project


def mask_of(width):
    """Hides a spot near the bottom, as one would a tripod."""
    path, height = CACHE / f"mask-{width}.png", width * 3 // 4
    cv2.imwrite(path, cv2.circle(np.full((height, width), 255, np.uint8), (width // 2, height), width // 10, 0, -1))
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="run the features whose names hold one of these")
    parser.add_argument("--sizes", nargs="+", choices=WIDTHS, default=list(WIDTHS))
    parser.add_argument("--ways", nargs="+", choices=commands([]), default=list(commands([])))
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    print_head(given.runs, "Input", "Feature", *given.ways, "Peak MB")
    for size in given.sizes:
        table = features(WIDTHS[size])
        for name, prepare in table.items():
            if given.only and not any(text in name for text in given.only):
                continue
            # The plain job runs again beside each feature, since a machine's speed drifts.
            ways = {way: each for way, each in prepare().items() if way in given.ways}
            timings = consecutive({"plain": table["plain"]()["Command"], **ways}, given.runs)
            plain = timings.pop("plain")
            cells = {
                way: f"{each.seconds:.2f} s, {each.seconds / plain.seconds:.1f}×" if each else "failed"
                for way, each in timings.items()
            }
            peak = max((each.megabytes for each in timings.values() if each), default=0)
            print_row(size, name, *(cells.get(way, "–") for way in given.ways), f"{peak:.0f}")


if __name__ == "__main__":
    main()
