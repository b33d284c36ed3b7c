"""Render the sample sets and their truth: `python -m sample_images.render FOLDER`, where FOLDER has the wallpapers."""

import json
import sys
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
import pyvips

from tests import scenes

HERE = Path(__file__).parent
CREDIT = "Aitzol Berasategi, 2018, CC BY 4.0"
SCENE_SCALE = 0.5  # of a true scene as saved, to keep the folder small
QUALITY = 85


def load(folder, title, width):
    """A wallpaper, reduced to about the scale of the photos to be taken of it, so that they do not alias."""
    return pyvips.Image.thumbnail(str(folder / f"{title}_by_Aitzol_Berasategi.jpg"), width).numpy()


def save(path, pixels, *, sideways=False):
    """Write a JPEG. A sideways one is stored turned, with the EXIF orientation that sets it upright."""
    image = pyvips.Image.new_from_array(np.rot90(pixels) if sideways else pixels).copy(interpretation="srgb")
    image.set_type(pyvips.GValue.gint_type, "orientation", 6 if sideways else 1)
    image.set_type(pyvips.GValue.gstr_type, "exif-ifd0-Copyright", CREDIT)
    path.parent.mkdir(exist_ok=True)
    image.jpegsave(str(path), Q=QUALITY, optimize_coding=True)


def write_set(name, world, views, *, sideways=None):
    """Write the photos, given by path, and the set's truth."""
    scene = cv2.resize(world.pixels, None, fx=SCENE_SCALE, fy=SCENE_SCALE, interpolation=cv2.INTER_AREA)
    save(HERE / "truth" / f"{name}.jpg", scene)
    photos = {}
    for path, view in views.items():
        save(HERE / path, view.pixels, sideways=path == sideways)
        outline = np.transpose(world.locate(view.to_world(view.corners)))
        if outline.min() < 0 or (outline >= world.pixels.shape[1::-1]).any():
            raise ValueError(f"{path} looks past the edge of the scene: {outline.round()}")
        scene_from_photo = cv2.findHomography(view.corners, (outline + 0.5) * SCENE_SCALE - 0.5)[0]
        photos[path] = {"size": view.size, "scene_from_photo": scene_from_photo.tolist()}
    pairs = [
        {"a": a, "b": b, "b_from_a": scenes.b_from_a(views[a], views[b]).tolist()} for a, b in combinations(views, 2)
    ]
    truth = {"scene": f"truth/{name}.jpg", "photos": photos, "pairs": pairs}
    (HERE / "truth" / f"{name}.json").write_text(json.dumps(truth, indent=1) + "\n")


def main(folder):
    world = scenes.picture_world(load(folder, "picosdeeuropa", 2200), focal=1700)
    camera = {"fov": 40, "size": (1152, 864), "noise": 1}
    views = {
        "img1.jpg": scenes.photograph(world, -12, 5.6, 0.5, seed=1, **camera),
        "img2.jpg": scenes.photograph(world, 12, 6, -0.7, seed=2, gain=0.85, **camera),
    }
    write_set("pair", world, views)

    world = scenes.picture_world(load(folder, "aitzgorri", 1700), focal=1300)
    camera = {"fov": 28, "size": (600, 800), "vignetting": 0.15, "noise": 1}
    views = {
        "row/left.jpg": scenes.photograph(world, -17.5, 0.5, -0.8, seed=3, gain=0.7, **camera),
        "row/middle.jpg": scenes.photograph(world, 0, 1.2, 0.4, seed=4, **camera),
        "row/right.jpg": scenes.photograph(world, 17.5, 0.2, 1, seed=5, gain=0.82, **camera),
    }
    write_set("row", world, views, sideways="row/middle.jpg")

    world = scenes.picture_world(load(folder, "life", 1200))
    camera = {"size": (640, 440), "noise": 1}
    views = {
        "scan/top-left.jpg": scenes.scan(world, (350, 240), 0, seed=6, **camera),
        "scan/top-right.jpg": scenes.scan(world, (842, 248), 1.5, seed=7, **camera),
        "scan/bottom-left.jpg": scenes.scan(world, (358, 553), -2, seed=8, **camera),
        "scan/bottom-right.jpg": scenes.scan(world, (851, 559), 0.8, seed=9, **camera),
    }
    write_set("scan", world, views)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
