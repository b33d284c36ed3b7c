"""Turns a flat subject so that it faces the viewer, with its text or edges level."""

from collections.abc import Mapping

import cv2
import numpy as np

from stitcher.geometry.camera import Camera, Motion
from stitcher.geometry.rotation import rotation_about, unit
from stitcher.image import grid
from stitcher.image.filters import reduced
from stitcher.image.raster import Raster
from stitcher.model.alignment import Preview
from stitcher.runtime.arrays import Floats

_MOST_PHOTOS = 6  # spread over the set; more would not change the answer
_MOST_PIXELS = 250_000
_BLOCK = 16  # pixels along a square that gives one direction
_LEAST_COHERENCE = 0.5  # of its gradients: 0 if they point anywhere, 1 at a straight edge
_FAINT = 4  # grey levels a pixel; a weaker edge counts for less
_FEWEST_BLOCKS = 30
_TOLERANCES = np.radians(np.geomspace(5, 1.2, 8))  # within which an edge counts as level or upright, as the fit narrows
_LEAST_AGREEMENT = 0.2  # share of the edges that must end so; chance gives 0.03
_LEAST_GAIN = 1.08  # factor by which a turn, and then a tilt, must raise that share
_MOST_ROLL = np.radians(25)  # edges that slope more were meant to
_TILT_SIGMA = np.radians(20)
_MOST_DEPTH = 3  # times the nearest corner of the photos, for the farthest
_SAME_POSE = np.radians(0.1)  # photos that differ by less come from a stage or a screen


def rectifying(motion: Motion, cameras: Mapping[int, Camera], previews: Mapping[int, Preview]) -> Floats:
    """The rotation new_from_old of the world. Its origin is as far from the subject as the cameras are, so turning it
    undoes the foreshortening too, and leaves the cameras in a form that a project can hold.
    """
    rotations = np.array([camera.rotation for camera in cameras.values()])
    if not motion.can_roll or np.abs(rotations - np.median(rotations, axis=0)).max() < _SAME_POSE:
        return np.eye(3)
    ids = sorted(cameras)[:: -(-len(cameras) // _MOST_PHOTOS)]
    found = [_edges(previews[view].grey, cameras[view]) for view in ids]
    lines, weights = map(np.concatenate, zip(*found, strict=True))
    if len(lines) < _FEWEST_BLOCKS:
        return np.eye(3)

    def agreement(rotation: Floats, tolerance: float = _TOLERANCES[-1]) -> float:
        return float(np.average(_inliers(_slopes(lines @ rotation.T), tolerance), weights=weights))

    rolls = rotation_about(np.outer(np.linspace(-_MOST_ROLL, _MOST_ROLL, 21), (0, 0, 1)))
    start = max(rolls, key=lambda roll: agreement(roll, _TOLERANCES[2]))
    best, corners = np.eye(3), np.vstack([each.world_from_photo(each.lens.outline(1)) for each in cameras.values()])
    for axes in ([2], [0, 1, 2]) if motion is Motion.PERSPECTIVE else ([2],):
        rotation = _fitted(lines, weights, start, axes)
        depths = corners / corners[:, 2:] @ rotation[2]
        is_mild = depths.max() < _MOST_DEPTH * depths.min() and abs(rotation[1, 0]) < np.sin(_MOST_ROLL)
        if is_mild and agreement(rotation) > max(_LEAST_AGREEMENT, _LEAST_GAIN * agreement(best)):
            best = rotation
    return best


def _edges(grey: Raster, camera: Camera) -> tuple[Floats, Floats]:
    """The world's lines (n, 3) along the blocks that have one direction, and their weights.

    The structure tensor finds a line of text, once its letters are blurred, as well as it finds an edge.
    """
    grey = reduced(grey, 2) if grey.box.area > _MOST_PIXELS else grey
    if min(grey.pixels.shape) < 2 * _BLOCK:
        return np.zeros((0, 3)), np.zeros(0)
    blocks = grey.box.reduced(_BLOCK)._replace(right=grey.box.width // _BLOCK, bottom=grey.box.height // _BLOCK)
    smooth = cv2.GaussianBlur(grey.pixels[blocks.enlarged(_BLOCK).slices].astype(np.float32), (7, 7), 1.3)
    x, y = (cv2.Scharr(smooth, -1, *order, scale=1 / 32) for order in ((1, 0), (0, 1)))
    xx, xy, yy = (cv2.resize(each, blocks[2:], interpolation=cv2.INTER_AREA) for each in (x * x, x * y, y * y))
    direction, energy = xx - yy + 2j * xy, xx + yy + _FAINT**2 / _BLOCK
    coherence, centres = np.abs(direction) / energy, grey.to_photo(grid.cell_points(blocks, _BLOCK))
    used = coherence > _LEAST_COHERENCE
    if grey.opaque is not None:  # the outline of a mask is no edge of the subject
        used &= grid.erode(grey.opaque, _BLOCK)[_BLOCK // 2 :: _BLOCK, _BLOCK // 2 :: _BLOCK][blocks.slices]
    across = np.angle(direction[used]) / 2
    along = np.column_stack([-np.sin(across), np.cos(across)])
    start, end = (camera.world_from_photo(centres[used] + side * along) for side in (-1, 1))
    return unit(np.cross(start, end)), coherence[used] ** 2


def _slopes(lines: Floats) -> Floats:
    """Radians from the nearest of level and upright."""
    return (np.arctan2(lines[:, 1], lines[:, 0]) + np.pi / 4) % (np.pi / 2) - np.pi / 4


def _inliers(slopes: Floats, tolerance: float) -> Floats:
    return np.exp(-((slopes / tolerance) ** 2) / 2)


def _fitted(lines: Floats, weights: Floats, rotation: Floats, axes: list[int]) -> Floats:
    """Reweighted least squares on the slopes, turning about some of the axes."""
    for tolerance in np.repeat(_TOLERANCES, 2):
        turned = lines @ rotation.T
        x, y, z = turned.T
        slopes, length2 = _slopes(turned), x * x + y * y
        jacobian = np.column_stack([-x * z / length2, -y * z / length2, np.ones_like(x)])[:, axes]
        # Neighbouring blocks repeat each other, so all together count as a few.
        weighted = jacobian.T * (weights * _inliers(slopes, tolerance) * _FEWEST_BLOCKS / weights.sum() / tolerance**2)
        prior, tilt = np.array([1, 1, 1e-3])[axes] / _TILT_SIGMA**2, np.array([rotation[2, 1], -rotation[2, 0], 0])
        step = np.zeros(3)
        step[axes] = -np.linalg.solve(weighted @ jacobian + np.diag(prior), weighted @ slopes + prior * tilt[axes])
        rotation = rotation_about(step) @ rotation
    return rotation
