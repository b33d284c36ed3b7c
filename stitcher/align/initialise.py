"""First poses for the bundle adjustment, chained along the most trusted links."""

from collections.abc import Sequence

import numpy as np

from stitcher.align.bundle import BundleState
from stitcher.align.lenses import LensKit
from stitcher.geometry.camera import Motion
from stitcher.geometry.rotation import best_rotation, rotation_about, unit
from stitcher.match.order import is_orderly
from stitcher.model.alignment import Key, Pair
from stitcher.model.graph import Tree, spanning_tree
from stitcher.runtime.arrays import Floats

_IN_TURN_BONUS = 1.3
_LEAST_AGREEMENT = 0.1  # stands for that of a link which only matches vouch for
_POINTS_POWER = 0.25  # sixteen times the points earn only twice the trust


def trusted_tree(links: Sequence[Pair], steps: Sequence[Key]) -> Tree:
    """A link between repeated facades can have many points. But only part of its overlap tends to agree, and it is
    not among the `steps` from one shot to the next. Once it is out of the tree, the other links outvote it.
    """
    trust = {link.key: (link.agreement + _LEAST_AGREEMENT) * len(link.points) ** _POINTS_POWER for link in links}
    if is_orderly(steps, trust):
        trust |= {key: trust[key] * _IN_TURN_BONUS for key in steps if key in trust}
    return spanning_tree(links, trust)


def chained(motion: Motion, kit: LensKit, tree: Tree) -> BundleState:
    lenses = kit.by_photo()
    fit = best_turn if motion is Motion.ROTATION else best_similarity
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


def best_turn(rays_a: Floats, rays_b: Floats) -> Floats:
    return best_rotation(unit(rays_a), unit(rays_b))


def best_similarity(points_a: Floats, points_b: Floats) -> Floats:
    """The least-squares b_from_a among turns, zooms and shifts, of points (n, 2) or rays at depth 1."""
    a, b = points_a[:, :2] @ (1, 1j), points_b[:, :2] @ (1, 1j)
    twist = np.vdot(a - a.mean(), b - b.mean()) / np.vdot(a - a.mean(), a - a.mean())
    shift = b.mean() - twist * a.mean()
    return np.array([[twist.real, -twist.imag, shift.real], [twist.imag, twist.real, shift.imag], [0, 0, 1]])
