"""Turns the world so that the horizon is level and up is up."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np

from stitcher.arrays import Floats
from stitcher.geometry.camera import Camera, Motion
from stitcher.geometry.rotation import rotation_about, unit
from stitcher.rasters import grey_of
from stitcher.records.alignment import Pair, Preview
from stitcher.records.photo import Raster
from stitcher.workers import Workers

# Each clue is a vector that should be square to the vertical, to within so many radians.
_ROLL_DOUBT = np.radians(1.5)  # people hold a camera level
_ROW_DOUBT = np.radians(3)  # and keep their pitch from one photo of a row to the next
_PITCH_DOUBT = np.radians(12)  # and, when nothing else tells, look towards the horizon
_LINE_DOUBT = np.radians(0.8)  # an upright edge lies in a plane with the vertical

_MOST_PHOTOS = 12  # searched for lines
_SHORTEST_LINE = 0.06  # of the diagonal
_MOST_LEAN = np.radians(12)  # of a line from the cameras' vertical, for it to be a candidate
_FEWEST_LINES = 6
_LEAST_AGREEMENT = 0.4  # share of the candidates that must point at one vertical; branches and rocks reach about 0.2


def levelled(
    motion: Motion, cameras: dict[int, Camera], links: Sequence[Pair], previews: Mapping[int, Preview], workers: Workers
) -> dict[int, Camera]:
    if motion is not Motion.ROTATION:
        return _squared(cameras)
    clues = _camera_clues(cameras, links)
    down = _vertical(clues, unit(sum(camera.rotation[1] for camera in cameras.values()) + np.array([0, 1e-6, 0])), 30)
    chosen = list(cameras)[:: -(-len(cameras) // _MOST_PHOTOS)]
    planes = workers.map(lambda photo: _line_planes(previews[photo].colour, cameras[photo], down), chosen)
    down = _with_lines(down, clues, np.concatenate(planes))
    right = unit(np.cross(down, np.eye(3)[np.abs(down).argmin()]))
    return {id: camera.in_world(np.array([right, down, np.cross(right, down)])) for id, camera in cameras.items()}


def _camera_clues(cameras: dict[int, Camera], links: Sequence[Pair]) -> Floats:
    """Vectors (n, 3), each divided by its doubt."""
    rotations = np.array([camera.rotation for camera in cameras.values()])
    rows = []
    for link in links:
        a, b = cameras[link.a].rotation, cameras[link.b].rotation
        step = b[2] - a[2]
        if abs(step @ (a[1] + b[1])) < 0.3 * abs(step @ (a[0] + b[0])):  # a step sideways
            rows.append(step / _ROW_DOUBT)
    return np.array([*rotations[:, 0] / _ROLL_DOUBT, *rows, rotations[:, 2].mean(0) / _PITCH_DOUBT])


def _vertical(clues: Floats, down: Floats, slack: float) -> Floats:
    """The direction most nearly square to the clues, under a Cauchy loss that narrows from `slack` doubts to 2."""
    for scale in np.geomspace(slack, 2, 8):
        weights = 1 / (1 + (clues @ down / scale) ** 2)
        # The faint pull towards the last estimate decides where the clues do not.
        best = np.linalg.eigh((clues.T * weights) @ clues - np.outer(down, down))[1][:, 0]
        down = best * np.copysign(1, best @ down)
    return down


def _line_planes(image: Raster, camera: Camera, down: Floats) -> Floats:
    """Normals (n, 3) of the planes through the camera and each straight edge that is about upright."""
    grey = grey_of(image.pixels)
    across, along = cv2.spatialGradient(cv2.GaussianBlur(grey, (3, 3), 0))
    edges = cv2.Canny(across, along, 30, 80)
    edges[np.abs(across) < 2 * np.abs(along)] = 0
    shortest = round(_SHORTEST_LINE * np.hypot(*grey.shape))
    # Specks of foliage would line up by chance, and take most of the time.
    _, pieces, sizes, _ = cv2.connectedComponentsWithStats(edges)
    edges[(sizes[:, cv2.CC_STAT_HEIGHT] < shortest).take(np.asarray(pieces))] = 0
    lines = cv2.HoughLinesP(edges, 1, np.radians(0.5), shortest * 2 // 3, minLineLength=shortest, maxLineGap=2)
    if lines is None:
        return np.zeros((0, 3))
    ends = camera.world_from_photo(image.to_photo(_on_edge(lines.reshape(-1, 2, 2), np.abs(across))))
    planes = unit(np.cross(ends[:, 0], ends[:, 1]))
    return planes.compress(np.abs(planes @ down) < _MOST_LEAN, axis=0)


def _on_edge(lines: Floats, strength: Floats) -> Floats:
    """Upright lines (n, 2, 2) with their ends moved to sub-pixel places; Hough's whole pixels lean by a degree."""
    share = np.linspace(0, 1, 24)
    x, y = np.rint(lines[:, 0] + share[:, None, None] * (lines[:, 1] - lines[:, 0])).astype(int).T
    beside = x[..., None] + np.arange(-2, 3)
    weights = strength[y[..., None], beside.clip(0, strength.shape[1] - 1)].astype(float) ** 2 + 1e-6
    ridge = (beside * weights).sum(-1) / weights.sum(-1)
    middle, rise = y.mean(1, keepdims=True), y - y.mean(1, keepdims=True)
    lean = (ridge * rise).sum(1, keepdims=True) / np.maximum((rise * rise).sum(1, keepdims=True), 1)
    return np.stack([ridge.mean(1, keepdims=True) + lean * (lines[..., 1] - middle), lines[..., 1]], -1)


def _with_lines(down: Floats, clues: Floats, planes: Floats) -> Floats:
    """The vertical that the lines and the cameras agree on; the cameras' own if the lines do not agree."""
    if len(planes) < _FEWEST_LINES:
        return down
    lines = planes / _LINE_DOUBT
    first, second = np.random.default_rng(0).integers(len(planes), size=(2, 300))
    candidates = np.cross(planes[first], planes[second])[first != second]
    candidates = np.vstack([down, unit(candidates + 1e-9 * down)])
    support = np.exp(-((candidates @ lines.T) ** 2) / 2).sum(1)
    best = candidates[(support - np.log1p((candidates @ clues.T / 2) ** 2).sum(1)).argmax()]
    agreeing = np.abs(lines @ best) < 1.5
    if agreeing.sum() < max(_FEWEST_LINES, _LEAST_AGREEMENT * len(lines)):
        return down
    return _vertical(np.vstack([clues, lines[agreeing]]), best * np.copysign(1, best @ down), 2)


def _squared(cameras: dict[int, Camera]) -> dict[int, Camera]:
    """A flat subject lies the way of its first photo, square to most photos, with its middle at the origin."""
    turns = np.array([camera.rotation[0, 0] + 1j * camera.rotation[1, 0] for camera in cameras.values()])
    angle = np.angle(turns[0]) + np.median(np.angle((turns / turns[0]) ** 4)) / 4
    middle = np.mean([camera.position for camera in cameras.values()], axis=0) * (1, 1, 0)
    turn = rotation_about(np.array([0, 0, angle]))
    return {id: replace(camera, position=camera.position - middle).in_world(turn) for id, camera in cameras.items()}
