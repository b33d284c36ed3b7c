"""First poses for the bundle adjustment, chained along the most trusted links."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from stitcher.align.bundle import BundleState
from stitcher.align.lenses import LensKit
from stitcher.geometry.camera import Motion
from stitcher.geometry.rotation import best_rotation, rotation_about, unit
from stitcher.model.alignment import Pair
from stitcher.model.graph import Tree, consecutive, spanning_tree
from stitcher.runtime.arrays import Floats

_CONSECUTIVE_BONUS = 1.3
_LEAST_AGREEMENT = 0.1  # stands for that of a link which only matches vouch for
_MOST_CHANGE = 0.5  # of log focal length, to close a ring
_MOST_LEFT = np.radians(12)  # of a ring's gap, which no focal length closes: it lies across the ring


def trusted_tree(links: Sequence[Pair]) -> Tree:
    """A link between repeated facades can have many points. But only part of its overlap tends to agree, and its
    photos do not follow each other. Once it is out of the tree, the other links outvote it.
    """
    trust = {link.key: (link.agreement + _LEAST_AGREEMENT) * len(link.points) ** 0.25 for link in links}
    steps = consecutive({photo for key in trust for photo in key})
    bonus = _CONSECUTIVE_BONUS ** np.mean([key in trust for key in steps])  # as far as the links bear the order out
    return spanning_tree(links, trust | {key: trust[key] * bonus for key in steps if key in trust})


def chained(motion: Motion, kit: LensKit, tree: Tree) -> BundleState:
    lenses = kit.by_photo()
    fit = rotation_between if motion is Motion.ROTATION else partial(_slide_between, motion)
    camera_from_world = {tree[0][0]: np.eye(3)}
    for parent, photo, link in tree:
        rays = {link.a: lenses[link.a].unproject(link.points.in_a), link.b: lenses[link.b].unproject(link.points.in_b)}
        camera_from_world[photo] = fit(rays[parent], rays[photo]) @ camera_from_world[parent]
    matrices = np.array([camera_from_world[photo.id] for photo in kit.photos])
    if motion is Motion.ROTATION:
        return BundleState(matrices, np.zeros((len(matrices), 3)), tuple(kit.lenses))
    twist = matrices[:, 0, 0] + 1j * matrices[:, 1, 0]
    positions = np.linalg.inv(matrices)[:, :, 2] - (0, 0, 1) / np.abs(twist)[:, None]
    return BundleState(rotation_about(np.outer(np.angle(twist), (0, 0, 1))), positions, tuple(kit.lenses))


def rotation_between(rays_a: Floats, rays_b: Floats) -> Floats:
    return best_rotation(unit(rays_a), unit(rays_b))


def _slide_between(motion: Motion, rays_a: Floats, rays_b: Floats) -> Floats:
    """The least-squares b_from_a of rays at depth 1: a shift, with as much of a turn and a zoom as the motion has."""
    a, b = rays_a[:, :2] @ (1, 1j), rays_b[:, :2] @ (1, 1j)
    twist = np.vdot(a - a.mean(), b - b.mean()) / np.vdot(a - a.mean(), a - a.mean())
    twist = twist if motion.can_near else twist / abs(twist) if motion.can_roll else 1 + 0j
    shift = b.mean() - twist * a.mean()
    return np.array([[twist.real, -twist.imag, shift.real], [twist.imag, twist.real, shift.imag], [0, 0, 1]])


def closing_lenses(kit: LensKit, tree: Tree, suspects: Sequence[Pair]) -> LensKit | None:
    """The lenses with which one of these links closes a ring, if there are any.

    A focal length that is a tenth off leaves a ring open by 36°, too far for the adjustment to pull it shut.
    """
    gaps = _gaps(kit, tree, suspects)
    levers = (_gaps(kit.zoomed(0.05), tree, suspects) - gaps) / 0.05  # nearly 2π for a full ring
    strengths = np.linalg.norm(levers, axis=1) + 1e-9
    changes = -(gaps * levers).sum(1) / strengths**2
    left = np.linalg.norm(gaps + levers * changes[:, None], axis=1)
    closes = (strengths > np.pi) & (np.abs(changes) < _MOST_CHANGE) & (left < _MOST_LEFT)
    if not closes.any():
        return None
    best = max(np.flatnonzero(closes).tolist(), key=lambda k: suspects[k].agreement)
    # The gap is not quite linear in the change, so a second step follows.
    gap = _gaps(kit.zoomed(changes[best]), tree, [suspects[best]])[0]
    return kit.zoomed(changes[best] - gap @ levers[best] / strengths[best] ** 2)


def _gaps(kit: LensKit, tree: Tree, links: Sequence[Pair]) -> Floats:
    """For each link, the rotation vector between what it says and what the tree says."""
    lenses = kit.by_photo()
    rotations = dict(zip(lenses, chained(Motion.ROTATION, kit, tree).rotations, strict=True))
    gaps = []
    for link in links:
        b_from_a = rotation_between(
            lenses[link.a].unproject(link.points.in_a), lenses[link.b].unproject(link.points.in_b)
        )
        gaps.append(cv2.Rodrigues(rotations[link.b].T @ b_from_a @ rotations[link.a])[0].ravel())
    return np.array(gaps)
