"""Turns a flat subject so that it faces the viewer, with its text or edges level."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product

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
_TOLERANCES = np.radians(np.geomspace(4, 1.2, 12))  # within which an edge counts as level or upright, as the fit narrows
_LEAST_AGREEMENT = 0.2  # share of the edges that must end so; chance gives 0.03
_LEAST_GAIN = 1.08  # factor by which a turn, and then a tilt, must raise that share
_MOST_ROLL = np.radians(25)  # edges that slope more were meant to
_TILTS = np.radians([-24, -12, 0, 12, 24])  # from which the fit may start
_TILT_PRICE = 0.2  # share of a start's agreement, for each radian of tilt
_POSE_SIGMAS = np.array([0.35, 0.35, 1, 0.2, 0.2, 0.3])  # the last three make up for a wrong focal length
_FEW, _MANY = 250, 1500  # blocks, for choosing a start and for the fit
_INDEPENDENT = 100  # neighbouring blocks repeat each other, so all together count as this many
_MOST_DEPTH = 3  # times the nearest corner of the photos, for the farthest
_SAME_POSE = np.radians(0.1)  # photos that differ by less come from a stage or a screen


def rectified(motion: Motion, cameras: dict[int, Camera], previews: Mapping[int, Preview]) -> dict[int, Camera]:
    """The world's origin is a viewer in front of the subject. Moving and turning that viewer gives the homography,
    undoes the foreshortening with it, and leaves the cameras in a form that a project can hold.
    """
    rotations = np.array([camera.rotation for camera in cameras.values()])
    if not motion.can_roll or np.abs(rotations - np.median(rotations, axis=0)).max() < _SAME_POSE:
        return cameras
    ids = sorted(cameras)[:: -(-len(cameras) // _MOST_PHOTOS)]
    found = [_edges(previews[view].grey, cameras[view]) for view in ids]
    lines, weights = map(np.concatenate, zip(*found, strict=True))
    if len(lines) < _FEWEST_BLOCKS:
        return cameras
    corners = np.vstack([camera.world_from_photo(camera.lens.outline(1)) for camera in cameras.values()])
    best, rolls = np.zeros(6), np.linspace(-_MOST_ROLL, _MOST_ROLL, 11)
    for tilts, free in (([0], [2]), (_TILTS, list(range(6))))[: 1 + (motion is Motion.PERSPECTIVE)]:
        starts, some = np.array(list(product(tilts, tilts, rolls, [0], [0], [0]))), np.s_[:: len(lines) // _FEW + 1]
        scores = _agreement(starts, lines[some], weights[some], _TOLERANCES[0])
        start = starts[(scores * (1 - _TILT_PRICE * np.hypot(*starts.T[:2]))).argmax()]
        pose = _fitted(lines[:: len(lines) // _MANY + 1], weights[:: len(lines) // _MANY + 1], start, free)
        depths = corners / corners[:, 2:] @ _homography(pose)[2]
        before, after = _agreement(np.array([best, pose]), lines, weights, _TOLERANCES[-1])
        print("   DBG",len(lines),round(weights.sum()),before.round(3),after.round(3),np.degrees(start[:3]).round(),np.degrees(pose[:3]).round(1),pose[3:].round(2))
        is_mild = depths.max() < _MOST_DEPTH * depths.min() and abs(pose[2]) < _MOST_ROLL
        best = pose if is_mild and after > max(_LEAST_AGREEMENT, _LEAST_GAIN * before) else best
    return {view: _seen_from(camera, best) for view, camera in cameras.items()} if best.any() else cameras


def _homography(poses: Floats) -> Floats:
    """new_from_old (..., 3, 3) for poses (..., 6): a rotation vector, a shift in x and y, and the log of a zoom."""
    moved = np.zeros((*poses.shape[:-1], 3, 3))
    moved[..., 0, 0] = moved[..., 1, 1] = np.exp(poses[..., 5])
    moved[..., :2, 2], moved[..., 2, 2] = poses[..., 3:5], 1
    return np.asarray(rotation_about(poses[..., :3]) @ moved)


def _seen_from(camera: Camera, pose: Floats) -> Camera:
    """For a camera whose plane is z = 1."""
    position = (camera.position - camera.normal) * np.exp(pose[5]) + (*pose[3:5], 1)
    return replace(camera, position=position).in_world(rotation_about(pose[:3]))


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


def _slopes(poses: Floats, lines: Floats) -> Floats:
    """For each pose and line, the radians from the nearest of level and upright."""
    moved = (lines @ np.linalg.inv(_homography(poses))).astype(np.float32)
    quarters = np.arctan2(moved[..., 1], moved[..., 0]) * (2 / np.pi)
    return np.asarray((quarters - np.rint(quarters)) * (np.pi / 2))


def _agreement(poses: Floats, lines: Floats, weights: Floats, tolerance: float) -> Floats:
    """For each pose, the share of the lines that are level or upright."""
    return np.asarray(np.exp(-np.square(_slopes(poses, lines) / float(tolerance)) / 2) @ weights / weights.sum())


def _fitted(lines: Floats, weights: Floats, pose: Floats, free: list[int]) -> Floats:
    """Reweighted least squares on the slopes, under a tolerance that narrows."""
    nudge, axes, prior = 1e-3, np.eye(6)[free], _POSE_SIGMAS[free] ** -2
    for tolerance in _TOLERANCES:
        slopes = _slopes(pose + nudge * np.vstack([np.zeros(6), axes]), lines)
        jacobian, inliers = (slopes[1:] - slopes[0]) / nudge, np.exp(-((slopes[0] / tolerance) ** 2) / 2)
        weighted = jacobian * (weights * inliers * _INDEPENDENT / weights.sum() / tolerance**2)
        step = np.linalg.solve(weighted @ jacobian.T + np.diag(prior), weighted @ slopes[0] + prior * pose[free])
        pose = pose - step @ axes
    return pose
