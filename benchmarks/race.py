"""Races `stitch` against cv2.Stitcher, OpenStitching and Hugin, each from JPEG photos to a JPEG with its defaults.

A set whose name holds "flat" is a flat subject. The peers are told so, and `stitch` is not.
"""

import argparse
import shutil
import sys
from pathlib import Path

from benchmarks.photo_sets import grid, photo_set, ring, row
from benchmarks.timing import CACHE, HERE, STITCH, consecutive, print_head, print_row, size_of
from stitcher.io.inputs import photos_in

PEERS = CACHE / "peers" / "bin"  # the Makefile builds this environment
SCENES = {"pair": (row, 4000, 2), "row": (row, 4000, 8), "ring": (ring, 2000, 12), "flat": (grid, 2000, 3, 3)}


def commands(photos, is_flat, with_hugin):
    mode, affine = ("SCANS", ["--affine"]) if is_flat else ("PANORAMA", [])
    return {
        "stitch": [STITCH, *photos, "-o", "out.jpg"],
        "cv2.Stitcher": [PEERS / "python", HERE / "entrants/opencv.py", mode, "out.jpg", *photos],
        "OpenStitching": [PEERS / "stitch", *photos, *affine, "--output", "out.jpg"],
    } | ({"Hugin": [HERE / "entrants/hugin.sh", *photos]} if with_hugin and not is_flat else {})


def race(name, photos, runs, with_hugin):
    timings = consecutive(commands(photos, "flat" in name, with_hugin), runs)
    best = min((each.seconds for program, each in timings.items() if each and program != "stitch"), default=None)
    megapixels = sum(width * height for width, height in map(size_of, photos)) / 1e6
    title = f"{name}: {len(photos)} photos, {megapixels:.0f} MP"
    for program, timing in timings.items():
        if timing and timing.size:
            speed = f"{best / timing.seconds:.2f}×" if best else ""
            cells = f"{timing.seconds:.2f}", speed, f"{timing.megabytes:.0f}", "{} × {}".format(*timing.size)
        else:
            cells = "failed", "", "", ""
        print_row(title, program, *cells)
        title = ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=Path, help="a folder with one sub-folder a set; by default, generated scenes")
    parser.add_argument("--only", nargs="+", metavar="SET", help="the names of the sets to run")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--hugin", action="store_true", help="also race Hugin, which takes minutes")
    given = parser.parse_args()
    if given.sets and not given.sets.is_dir():
        parser.error(f"{given.sets} is not a folder")
    with_hugin = given.hugin and all(map(shutil.which, ("cpfind", "enblend")))
    if given.hugin and not with_hugin:
        print("Hugin is skipped: its tools and enblend are not on the PATH.", file=sys.stderr)
    names = sorted(each.name for each in given.sets.iterdir() if each.is_dir()) if given.sets else SCENES
    folders = {
        name: given.sets.resolve() / name if given.sets else photo_set(*SCENES[name])
        for name in names
        if not given.only or name in given.only
    }
    print_head(given.runs, "Set", "Program", "Seconds", "Speed ÷ fastest peer's", "Peak MB", "Output")
    for name, folder in folders.items():
        if photos := photos_in(str(folder)):
            race(name, photos, given.runs, with_hugin)


if __name__ == "__main__":
    main()
