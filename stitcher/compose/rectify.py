"""Turns a flat subject so that it faces the viewer, with its text or edges level."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product

import cv2
import numpy as np

from stitcher.geometry.camera import Camera, Motion
from stitcher.geometry.rotation import rotation_about
from stitcher.image import grid
from stitcher.image.filters import reduced, values_at
from stitcher.image.lines import straight_lines
from stitcher.image.raster import Raster
from stitcher.model.alignment import Preview
from stitcher.runtime.arrays import Floats

_MOST_PHOTOS = 4  # spread over the set; more would not change the answer
_MOST_PIXELS = 250_000
_BLOCK = 16  # pixels along a square that gives one direction
_LEAST_COHERENCE = 0.5  # of its gradients: 0 if they point anywhere, 1 at a straight edge
_FAINT = 4  # grey levels a pixel; a weaker edge counts for less
_EDGE_WEIGHT = 150  # blocks, for a straight edge as long as the diagonal
_FEWEST_BLOCKS = 30
_TOLERANCES = np.radians(
    np.geomspace(6, 1.2, 14)
)  # within which an edge counts as level or upright, as the fit narrows
_LEAST_AGREEMENT = 0.25  # share of the edges that must end so; chance gives 0.03
_LEAST_GAIN = 1.02  # factor by which a turn, and then a tilt, must raise that share
_MOST_ROLL = np.radians(25)  # edges that slope more were meant to
_TILTS = np.radians([-24, -12, 0, 12, 24])  # from which the fit may start
_TILT_PRICE = 0.3  # of that share, for each radian of tilt: one road that narrows is no reason for much of it
_POSE_SIGMAS = np.array([0.35, 0.35, 1, 0.2, 0.2, 0.3])  # the last three make up for a wrong focal length
_POSE_LIMITS = np.array([0.8, 0.8, _MOST_ROLL, 0.6, 0.6, 0.6])
_FEW, _MANY = 250, 1500  # of the weightiest lines, for choosing a start and for the fit
_INDEPENDENT = 150  # neighbouring blocks repeat each other, so all together count as this many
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
    found = [find(previews[view].grey, cameras[view]) for view in ids for find in (_blocks, _long_edges)]
    lines, weights = map(np.concatenate, zip(*found, strict=True))
    if len(lines) < _FEWEST_BLOCKS:
        return cameras
    order = np.argsort(-weights, kind="stable")
    lines, weights = lines[order], weights[order]
    corners = np.vstack([camera.world_from_photo(camera.lens.outline(1)) for camera in cameras.values()])
    best, rolls = np.zeros(6), np.linspace(-_MOST_ROLL, _MOST_ROLL, 11)
    for tilts, free in (([0], [2]), (_TILTS, list(range(6))))[: 1 + (motion is Motion.PERSPECTIVE)]:
        starts = np.array(list(product(tilts, tilts, rolls, [0], [0], [0])))
        scores = _agreement(starts, lines[:_FEW], weights[:_FEW], _TOLERANCES[0])
        start = starts[(scores - _TILT_PRICE / 3 * np.hypot(*starts.T[:2])).argmax()]
        pose = _fitted(lines[:_MANY], weights[:_MANY], start, free)
        depths = corners / corners[:, 2:] @ _homography(pose)[2]
        before, after = _agreement(np.array([best, pose]), lines, weights, _TOLERANCES[-1])
        is_mild = depths.max() < _MOST_DEPTH * depths.min() and (np.abs(pose) < _POSE_LIMITS).all()
        least = _LEAST_AGREEMENT + _TILT_PRICE * np.hypot(*pose[:2])
        best = pose if is_mild and after > max(least, _LEAST_GAIN * before) else best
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


def _long_edges(grey: Raster, camera: Camera) -> tuple[Floats, Floats]:
    """`_lines` along straight edges, and their weights."""
    ends = np.concatenate(straight_lines(grey)).astype(float)
    if grey.opaque is not None and len(ends):
        ends = ends[values_at(replace(grey, pixels=grid.erode(grey.opaque, _BLOCK).view(np.uint8)), ends.mean(1)) > 0]
    lengths = np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1)
    return _lines(ends, camera), _EDGE_WEIGHT * lengths / camera.lens.diagonal


def _blocks(grey: Raster, camera: Camera) -> tuple[Floats, Floats]:
    """`_lines` along the blocks that have one direction, and their weights.

    The structure tensor finds a line of text, once its letters are blurred, as well as it finds an edge.
    """
    grey = reduced(grey, 2) if grey.box.area > _MOST_PIXELS else grey
    if min(grey.pixels.shape) < 2 * _BLOCK:
        return np.zeros((0, 2), np.complex64), np.zeros(0)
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
    return _lines(np.stack([centres[used] - along, centres[used] + along], 1), camera), coherence[used] ** 2


def _lines(ends: Floats, camera: Camera) -> Floats:
    """From ends (n, 2, 2) in a photo: a point and a direction (n, 2) on the subject's plane, as complex numbers."""
    points = camera.world_from_photo(ends)
    start, end = ((points[..., 0] + 1j * points[..., 1]) / points[..., 2]).T
    return np.column_stack([(start + end) / 2, end - start]).astype(np.complex64)


def _slopes(poses: Floats, lines: Floats) -> Floats:
    """For each pose and line, the radians by which it misses the nearer of the two vanishing points.

    They are measured before the homography, which could make any lines parallel by squashing them.
    """
    x, y, z = np.linalg.inv(_homography(poses))[..., :2].astype(np.float32).swapaxes(0, 1)[..., None]
    turns = (x + 1j * y - z * lines[:, 0]) * lines[:, 1].conj()
    first, second = np.arctan(turns.imag / (turns.real + 1e-20)).swapaxes(0, 1)
    return np.asarray(np.where(np.abs(first) < np.abs(second), first, second))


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
    return np.asarray(pose)
