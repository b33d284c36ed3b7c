"""Folders of generated photos, as a memory card would hold them."""

import json
from datetime import datetime, timedelta
from pathlib import Path

from click.testing import CliRunner
from PIL import Image

from stitcher.cli import main
from stitcher.io.header import open_photo, ranked
from tests.scenes import flat_world, picture_world, scan

SIZE = (320, 240)
STEP = 190  # pixels between neighbours in a row


def row(seed, count=3, step=STEP, size=SIZE):
    """The pixels of a row of photos of a scene of its own."""
    world = flat_world(seed, (size[0] + 40 + int(step * count), size[1] + 40))
    return [scan(world, (size[0] / 2 + 20 + k * step, size[1] / 2 + 20), size=size).pixels for k in range(count)]


def rows_with_one_poster():
    """Two rows of three. The last photo of one and the first of the other show the same poster."""
    poster, rows = row(99, 1, size=(110, 110))[0], []
    for seed, left in ((31, 570), (32, 40)):
        pixels = flat_world(seed, (720, 260)).pixels.copy()
        pixels[70:180, left : left + 110] = poster
        rows.append([scan(picture_world(pixels), (170 + k * STEP, 130), size=SIZE).pixels for k in range(3)])
    return rows


def save(path, pixels, second=None, place=None, model=None):
    """`second` counts from some noon; `place` is whole degrees north and east."""
    exif = Image.Exif()
    if model:
        exif[0x0110] = model
    if second is not None:
        exif.get_ifd(0x8769)[0x9003] = f"{datetime(2020, 6, 1, 12) + timedelta(seconds=int(second)):%Y:%m:%d %H:%M:%S}"
    if place:
        exif.get_ifd(0x8825).update({1: "N", 2: (place[0], 0, 0), 3: "E", 4: (place[1], 0, 0)})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=92, exif=exif)
    return str(path)


def save_all(folder, photos, prefix="", **tags):
    return [save(Path(folder) / f"{prefix}{k}.jpg", pixels, **tags) for k, pixels in enumerate(photos)]


def open_views(inputs):
    return ranked(open_photo(*numbered) for numbered in enumerate(inputs))


def groups_of(result):
    return sorted(sorted(panorama["photos"]) for panorama in result["panoramas"])


def command(*arguments):
    """The exit status, the JSON result (None if none was printed) and the messages."""
    run = CliRunner().invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)
    return run.exit_code, json.loads(run.stdout) if run.stdout else None, run.stderr
