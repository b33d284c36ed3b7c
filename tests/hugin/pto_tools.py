"""Hugin's programs, and small projects to give them."""

import shutil
import subprocess

import cv2
import numpy as np
import pytest
from PIL import Image

from tests import scenes

needs_hugin = pytest.mark.skipif(
    not all(map(shutil.which, ("checkpto", "pano_trafo", "nona", "enblend"))), reason="Hugin is not installed"
)

STORING = {1: 0, 3: 2, 6: 1, 8: 3}  # by EXIF orientation: quarter turns anticlockwise from upright to stored
YAWS = (-30, 0, 30)


def run(*command, given=None):
    return subprocess.run(list(map(str, command)), input=given, capture_output=True, text=True, check=True).stdout


def store(path, pixels, orientation=1):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(pixels, STORING[orientation])).save(path, exif=exif, quality=97, subsampling=0)
    return path


def stored_points(points, size, orientation):
    """From the points of an upright photo of this size."""
    (x, y), (width, height) = np.transpose(points), size
    for _ in range(STORING[orientation]):
        x, y, width, height = y, width - 1 - x, height, width
    return np.column_stack([x, y])


def row(folder, seed=0):
    """Three photos, and their true project."""
    for k, yaw in enumerate(YAWS):
        store(folder / f"{k}.jpg", scenes.photograph(scenes.sphere_world(seed), yaw).pixels)
    return project(folder, [f"y{yaw}" for yaw in YAWS])


def project(folder, images, panorama="f2 w800 h280 v112", more=""):
    """Later words on a line take the place of earlier ones."""

    def line(kind, *texts):
        words = {word.rstrip("0123456789.,-=e") or word[0]: word for text in texts for word in text.split()}
        return " ".join([kind, *words.values()])

    lines = [line("i", f'w480 h360 f0 v60 y0 p0 r0 n"{k}.jpg"', words) for k, words in enumerate(images)]
    path = folder / "given.pto"
    path.write_text("\n".join([f'p {panorama} n"TIFF_m r:CROP"', *lines, more, ""]))
    return path


def pano_trafo(path, image, points, *flags):
    """Points of a stored photo, in the cropped picture."""
    found = run("pano_trafo", *flags, path, image, given="".join(f"{x} {y}\n" for x, y in points))
    return np.array(found.split(), float).reshape(-1, 2) - crop_of(path)[::2]


def crop_of(path):
    line = next(line for line in path.read_text().splitlines() if line.startswith("p "))
    words = {word[0]: word[1:] for word in line.split()}
    return np.array(words.get("S", f"0,{words['w']},0,{words['h']}").split(","), int)


def nona(path):
    run("nona", "-o", path.with_name("nona"), path)
    return sorted(path.parent.glob("nona*.tif"))


def enblend(layers, width, height, left=0, top=0):
    out = layers[0].with_name("blended.tif")
    run("enblend", f"-f{width}x{height}+{left}+{top}", "-o", out, *layers)
    return np.array(Image.open(out))


def placed(layer, width, height, left=0, top=0):
    """A positioned TIFF on its canvas."""
    with Image.open(layer) as image:
        x, y = (round(float(image.tag_v2.get(286 + axis, 0)) * float(image.tag_v2[282 + axis])) for axis in (0, 1))
        canvas = Image.new(image.mode, (width, height))
        canvas.paste(image, (x - left, y - top))
    return np.array(canvas)


def difference(ours, theirs):
    """The mean, in grey levels, where two pictures with alpha both show something."""
    both = cv2.erode(np.minimum(ours[..., -1], theirs[..., -1]), np.ones((5, 5), np.uint8)) > 0
    return np.abs(ours[both, :-1].astype(float) - theirs[both, :-1]).mean()


def overhang(first, second):
    """How far, in pixels, what the first picture covers reaches beyond what the second does."""
    return cv2.distanceTransform(np.uint8(second[..., -1] == 0), cv2.DIST_C, 3)[first[..., -1] > 0].max()
