"""Generated photo sets, with a camera's detail, noise and file sizes. Each is made once, and kept in `.cache`."""

import math
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
import pillow_heif
import tifffile
from PIL import ExifTags, Image

from benchmarks.timing import CACHE
from tests import scenes

DETAIL_SHARE = 0.4  # of the contrast; with NOISE and QUALITY, a 12 MP JPEG takes the 3 to 4 MB of a phone's
DETAIL_ROWS = 1500  # after which the detail repeats; it never does sideways, where it could be matched wrongly
NOISE = 5.0  # grey levels
QUALITY = 92
FULL_FRAME_DIAGONAL = math.hypot(36, 24)  # millimetres
GAINS = (1.0, 0.9, 1.1)  # automatic exposure, from one photo to the next
STEP = 0.65  # of a photo's side, from one to the next


@dataclass(frozen=True)
class Detailed:
    """A world of the tests, which is too soft for a large photo, under a texture that is `zoom` times as fine."""

    coarse: scenes.World
    zoom: int

    def colours(self, points):
        fine = scenes.flat_world(1, (self.coarse.pixels.shape[1] * self.zoom, DETAIL_ROWS)).pixels
        detail = scenes.World(fine, lambda points: [self.zoom * axis for axis in self.coarse.locate(points)])
        return cv2.addWeighted(self.coarse.colours(points), 1 - DETAIL_SHARE, detail.colours(points), DETAIL_SHARE, 0)


def turning(width, directions, fov=50, seed=0):
    """Views at each (yaw, pitch), in degrees."""
    focal = width / 2 / math.tan(math.radians(fov) / 2)
    world = Detailed(scenes.sphere_world(seed), math.ceil(2 * math.pi * focal / scenes.SPHERE_WIDTH))
    for index, (yaw, pitch) in enumerate(directions):
        yield scenes.photograph(world, yaw, pitch, roll=index % 3 - 1, fov=fov, **_camera(width, index))


def row(width, count):
    return turning(width, [(index * 50 * STEP, 0) for index in range(count)])


def ring(width, count):
    return turning(width, [(index * 360 / count, 0) for index in range(count)])


def sphere(width):
    """Sixteen wide views."""
    return turning(width, [*product(range(0, 360, 60), [0]), *product(range(0, 360, 72), [-55, 55])], fov=95)


def stray(width):
    """A view of another world."""
    return turning(width, [(0, 0)], seed=2)


def grid(width, columns, rows):
    span = 500  # pixels of the flat world across one scan
    world = Detailed(scenes.flat_world(), math.ceil(width / span))
    for index, (y, x) in enumerate(product(range(rows), range(columns))):
        centre = span * (0.6 + STEP * x), span * 0.75 * (0.6 + STEP * y)
        yield scenes.scan(world, centre, turn=index % 3 - 1, zoom=width / span, **_camera(width, index))


def _camera(width, index):
    flaws = {"distortion": -0.01, "vignetting": 0.2, "gain": GAINS[index % len(GAINS)], "noise": NOISE, "seed": index}
    return {"size": (width, width * 3 // 4), **flaws}


def photo_set(scene, *arguments, form="jpg"):
    """The folder of the scene's photos. `form` is a suffix, or one of 16.png, 16.tif and turned.jpg."""
    folder = CACHE / "-".join(map(str, [scene.__name__, *arguments, form]))
    if not folder.exists():
        print(f"Generating {folder.name}", file=sys.stderr)
        with ProcessPoolExecutor(1) as pool:  # the commands that we time would inherit this process's peak memory
            pool.submit(_generate, folder, scene, arguments, form).result()
    return folder


def _generate(folder, scene, arguments, form):
    pillow_heif.register_heif_opener()
    draft = CACHE / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    for index, view in enumerate(scene(*arguments)):
        _save(view, draft / f"{index:02}.{form}", form)
    draft.rename(folder)


def _save(view, path, form):
    if form.startswith("16."):  # the low bits are noise, as a sensor's are
        deep = view.pixels * np.uint16(256) + np.random.default_rng(0).integers(0, 256, view.pixels.shape, np.uint16)
        if form == "16.tif":
            tifffile.imwrite(path, deep)
        else:
            cv2.imwrite(path, deep[..., ::-1])
        return
    image, exif = Image.fromarray(view.pixels), Image.Exif()
    if view.focal > 1:
        equivalent = round(view.focal * FULL_FRAME_DIAGONAL / math.hypot(*view.size))
        tags = {ExifTags.Base.FocalLengthIn35mmFilm: equivalent, ExifTags.Base.FocalLength: float(equivalent)}
        exif[ExifTags.IFD.Exif] = tags
    if form == "turned.jpg":
        image, exif[ExifTags.Base.Orientation] = image.transpose(Image.Transpose.ROTATE_90), 6
    options = {
        "png": {"compress_level": 1},
        "tif": {},
        "avif": {"quality": 70, "speed": 10},
        "heic": {"quality": 50, "enc_params": {"preset": "ultrafast"}},
    }
    image.save(path, exif=exif.tobytes(), **options.get(form, {"quality": QUALITY}))
