"""A focal length that is a tenth off leaves a ring open by 36°, too far for the adjustment to pull it shut."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from stitcher.align.initialise import best_turn, chained
from stitcher.align.lenses import LensKit
from stitcher.geometry.camera import Motion
from stitcher.model.alignment import Pair
from stitcher.model.graph import Tree
from stitcher.runtime.arrays import Floats

_PROBE = 0.05  # a change of log focal length
_LEAST_LEVER = 4  # radians of gap per unit of log focal length; a full ring has nearly 2π
_MOST_CHANGE = 0.5  # of log focal length
_MOST_LEFT = np.radians(12)  # of the gap, which no focal length closes: it lies across the ring


def closing_lenses(kit: LensKit, tree: Tree, suspects: Sequence[Pair]) -> LensKit | None:
    """The lenses with which one of these links closes a ring, if there are any."""
    gaps = _gaps(kit, tree, suspects)
    levers = (_gaps(_zoomed(kit, _PROBE), tree, suspects) - gaps) / _PROBE
    strengths = np.linalg.norm(levers, axis=1) + 1e-9
    changes = -(gaps * levers).sum(1) / strengths**2
    left = np.linalg.norm(gaps + levers * changes[:, None], axis=1)
    closes = (strengths > _LEAST_LEVER) & (np.abs(changes) < _MOST_CHANGE) & (left < _MOST_LEFT)
    if not closes.any():
        return None
    best = max(np.flatnonzero(closes).tolist(), key=lambda k: suspects[k].agreement)
    # The gap is not quite linear in the change, so a second step follows.
    gap = _gaps(_zoomed(kit, changes[best]), tree, [suspects[best]])[0]
    return _zoomed(kit, changes[best] - gap @ levers[best] / strengths[best] ** 2)


def _zoomed(kit: LensKit, change: float) -> LensKit:
    lenses = [lens._replace(focal=float(lens.focal * np.exp(change))) for lens in kit.lenses]
    return replace(kit, lenses=lenses, hinted=[False] * len(lenses))


def _gaps(kit: LensKit, tree: Tree, links: Sequence[Pair]) -> Floats:
    """For each link, the rotation vector between what it says and what the tree says."""
    lenses = kit.by_photo()
    rotations = dict(zip(lenses, chained(Motion.ROTATION, kit, tree).rotations, strict=True))
    gaps = []
    for link in links:
        b_from_a = best_turn(lenses[link.a].unproject(link.points.in_a), lenses[link.b].unproject(link.points.in_b))
        gaps.append(cv2.Rodrigues(rotations[link.b].T @ b_from_a @ rotations[link.a])[0].ravel())
    return np.array(gaps)
