"""First poses for the bundle adjustment, chained along the most trusted links."""

from collections.abc import Sequence

import numpy as np

from stitcher.align.bundle import Rig
from stitcher.align.graph import Tree, neighbours, spanning_tree
from stitcher.align.lenses import LensKit
from stitcher.arrays import Floats
from stitcher.geometry.camera import Motion
from stitcher.geometry.homography import transform
from stitcher.geometry.rotation import best_rotation, rotation_about, unit
from stitcher.records.alignment import Pair

_LOOP_SLACK = 0.04  # of a photo's diagonal: how far a point may end from its start after a triangle of true links


def trusted_tree(links: Sequence[Pair], diagonal: float) -> Tree:
    """A link between repeated facades can have many points, but it closes no triangle with other links."""
    linked = neighbours(links)
    carry = {link.key: link.b_from_a for link in links}
    carry |= {(link.b, link.a): np.linalg.inv(link.b_from_a) for link in links}
    trust = {}
    for link in links:
        thirds = linked[link.a].keys() & linked[link.b].keys()
        start = link.points.in_a.mean(0)
        ends = [transform(carry[link.b, link.a] @ carry[c, link.b] @ carry[link.a, c], start) for c in thirds]
        closed = sum(np.hypot(*(end - start)) < _LOOP_SLACK * diagonal for end in ends)
        trust[link.key] = (len(link.points) + link.inliers.sum()) * (1 + 2 * closed) / (1 + len(thirds)) ** 0.5
    return spanning_tree(links, trust)


def chained(motion: Motion, kit: LensKit, tree: Tree) -> Rig:
    lenses = kit.by_photo()
    fit = _best_turn if motion is Motion.ROTATION else best_similarity
    camera_from_world = {tree[0][0]: np.eye(3)}
    for parent, photo, link in tree:
        rays = {link.a: lenses[link.a].unproject(link.points.in_a), link.b: lenses[link.b].unproject(link.points.in_b)}
        camera_from_world[photo] = fit(rays[parent], rays[photo]) @ camera_from_world[parent]
    matrices = np.array([camera_from_world[photo.id] for photo in kit.photos])
    if motion is Motion.ROTATION:
        return Rig(matrices, np.zeros((len(matrices), 3)), tuple(kit.lenses))
    twist = matrices[:, 0, 0] + 1j * matrices[:, 1, 0]
    positions = np.linalg.inv(matrices)[:, :, 2] - (0, 0, 1) / np.abs(twist)[:, None]
    return Rig(rotation_about(np.outer(np.angle(twist), (0, 0, 1))), positions, tuple(kit.lenses))


def _best_turn(rays_a: Floats, rays_b: Floats) -> Floats:
    return best_rotation(unit(rays_a), unit(rays_b))


def best_similarity(points_a: Floats, points_b: Floats) -> Floats:
    """The least-squares b_from_a among turns, zooms and shifts, of points (n, 2) or rays at depth 1."""
    a, b = points_a[:, :2] @ (1, 1j), points_b[:, :2] @ (1, 1j)
    twist = np.vdot(a - a.mean(), b - b.mean()) / np.vdot(a - a.mean(), a - a.mean())
    shift = b.mean() - twist * a.mean()
    return np.array([[twist.real, -twist.imag, shift.real], [twist.imag, twist.real, shift.imag], [0, 0, 1]])
