"""Tiles cut from seeded slides, with known corners."""

import json

import cv2
import numpy as np
import tifffile
from click.testing import CliRunner

from stitcher.cli import main

WIDTH, HEIGHT = 240, 200
CORNERS = [(0, 2), (171, 0), (3, 141), (169, 144)]
SHAPE = (344, 411)  # of their mosaic


def slide(planes=1, shape=(400, 500), seed=0):
    """(planes, height, width), from 0 to 1. The planes share some of their detail."""
    noise = np.random.default_rng(seed).normal(size=(planes + 1, *shape)).astype(np.float32)
    common, *own = (cv2.GaussianBlur(each, (0, 0), 1.5) + 3 * cv2.GaussianBlur(each, (0, 0), 5) for each in noise)
    values = common + np.array(own) / 2
    return (values - values.min()) / np.ptp(values)


def cut(planes, corners=CORNERS):
    return [planes[..., y : y + HEIGHT, x : x + WIDTH].copy() for x, y in corners]


def expected(planes, corners=CORNERS):
    covered = np.zeros(planes.shape[-2:], bool)
    for x, y in corners:
        covered[y : y + HEIGHT, x : x + WIDTH] = True
    right, bottom = np.max(corners, axis=0)
    return np.where(covered, planes, 0)[..., : bottom + HEIGHT, : right + WIDTH]


def write(folder, tiles, names=None, **options):
    folder.mkdir(exist_ok=True)
    for k, tile in enumerate(tiles):
        tifffile.imwrite(folder / (names[k] if names else f"{k}.tif"), tile, **{"photometric": "minisblack"} | options)
    return folder


def run(*arguments, status=0):
    """The panorama's entry, and what was printed."""
    result = CliRunner().invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return next(iter(json.loads(result.stdout or "{}").get("panoramas", [])), None), result.stderr
