"""Finds out whether the camera turned or the subject is flat, and the simplest motion that fits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from stitcher.align.bundle import BundleState
from stitcher.align.fit import Fit, typical
from stitcher.align.initialise import best_similarity, chained, trusted_tree
from stitcher.align.lenses import LensKit, known_lenses, lenses_for_flat, lenses_for_rotation
from stitcher.align.ring import closing_lenses
from stitcher.geometry.camera import Motion
from stitcher.geometry.homography import transfer_errors
from stitcher.geometry.lens import Lens
from stitcher.match.order import consecutive
from stitcher.model.alignment import Pair
from stitcher.model.graph import Tree
from stitcher.model.view import View

# A hand-held turn fits only to some thousandths of the diagonal, and a flat motion then often does nearly as well.
# So a turn stands unless a flat motion beats it clearly, or it only imitates a slide through an endless focal length.
_SLIDE_MUST_GAIN = 0.8  # share of the turn's error
_TILT_MUST_GAIN = 0.45  # the same for tilting cameras
_LONG_FOCAL = 2  # diagonals
_CURVATURE_MUST_GAIN = 0.85  # share of the slide's error that a turn must reach, if only the fit calls the lens long
_GOOD_TURN = 0.001  # of the diagonal: an error that gives no cause to doubt the turn
_GOOD_SINGLE_TURN = 0.008  # the same for tilting cameras, with only two photos
_TRULY_FLAT = 0.002  # of the diagonal: the most that they may then leave
_MOST_TILT = np.radians(25)  # typical angle between the cameras, if they face one flat subject
_FREEDOM_MUST_GAIN = 0.8  # share of the error that a richer flat motion must reach
_RING_MAY_COST = 2  # times the error; a link that needs more to close a ring is false
_UNSEEN_ERROR = 0.2  # pixels; a gain of less is no gain


def best_motion(photos: Sequence[View], links: Sequence[Pair], mode: str, fisheyes: Mapping[int, Lens]) -> Fit:
    tree = trusted_tree(links, consecutive(photos))
    if fisheyes:
        return _best_turn(known_lenses(photos, fisheyes), links, tree)
    if mode == "flat":
        return _simplest(_best_flat(photos, links, tree))
    kit = lenses_for_rotation(photos, tree)
    return _best_turn(kit, links, tree) if mode == "rotation" else _turn_or_flat(kit, links, tree)


def _turn_or_flat(kit: LensKit, links: Sequence[Pair], tree: Tree) -> Fit:
    """All pairs together cannot fit better than each does alone, which settles most jobs with one fit."""
    sliding_error, tilting_error = _errors_alone([link for _, _, link in tree])
    flat = None
    if _is_long(kit.lenses[0], kit) and sliding_error * _CURVATURE_MUST_GAIN < tilting_error:
        flat = _best_flat(kit.photos, links, tree)
        if flat.error * _CURVATURE_MUST_GAIN < tilting_error + _UNSEEN_ERROR:
            return _simplest(flat)
    turning = _best_turn(kit, links, tree)
    most_sliding, most_tilting = _errors_to_beat(turning)
    if sliding_error >= most_sliding and tilting_error >= most_tilting:
        return turning
    flat = flat or _best_flat(kit.photos, links, tree)
    if flat.bundle.motion is not Motion.PERSPECTIVE:
        return _simplest(flat) if flat.error < most_sliding else turning
    faces_one_way = np.linalg.norm(flat.state.rotations[:, 2].mean(0)) > np.cos(_MOST_TILT / 2)
    return flat if faces_one_way and flat.error < most_tilting else turning


def _errors_to_beat(turning: Fit) -> tuple[float, float]:
    """What sliding cameras must stay under to win against the turn, and what tilting ones must."""
    error, share = turning.error, turning.error / turning.diagonal
    if _is_long(turning.state.lenses[0], turning.kit):
        return error / _CURVATURE_MUST_GAIN + _UNSEEN_ERROR, error / _CURVATURE_MUST_GAIN
    sliding, tilting = error * _SLIDE_MUST_GAIN, error * _TILT_MUST_GAIN
    if len(turning.kit.photos) > 2:
        return sliding, tilting if share > _GOOD_TURN else 0
    # Two photos say little. A slide fits any one thin overlap, and tilting cameras fit the ground of any scene.
    is_settled = turning.kit.hinted[0] and share <= _GOOD_TURN
    tilting = min(tilting, _TRULY_FLAT * turning.diagonal)
    return 0 if is_settled else sliding, tilting if share > _GOOD_SINGLE_TURN else 0


def _is_long(lens: Lens, kit: LensKit) -> bool:
    """Whether the lens is a long one by the photos' word alone."""
    return lens.focal > _LONG_FOCAL * lens.diagonal and not kit.hinted[0]


def _fitted(motion: Motion, kit: LensKit, links: Sequence[Pair], tree: Tree) -> Fit:
    return Fit.rough(motion, kit, links, chained(motion, kit, tree))


def _best_turn(kit: LensKit, links: Sequence[Pair], tree: Tree) -> Fit:
    fit = _fitted(Motion.ROTATION, kit, links, tree)
    suspects = [link for link, is_near in zip(links, fit.within_reach, strict=True) if not is_near]
    if suspects and (closing := closing_lenses(kit, tree, suspects)):
        ring = _fitted(Motion.ROTATION, closing, links, tree)
        if ring.within_reach.sum() > fit.within_reach.sum() and ring.error < _RING_MAY_COST * fit.error + _UNSEEN_ERROR:
            return ring
    return fit


def _errors_alone(links: Sequence[Pair]) -> tuple[float, float]:
    """The typical errors when each pair has a similarity of its own, and a homography of its own."""
    sliding, tilting = [], []
    for link in links:
        points = link.points.in_a, link.points.in_b
        sliding.append(transfer_errors(best_similarity(*points), *points))
        tilting.append(transfer_errors(link.b_from_a, *points))
    return typical(np.concatenate(sliding)), typical(np.concatenate(tilting))


def _best_flat(photos: Sequence[View], links: Sequence[Pair], tree: Tree) -> Fit:
    similar = _fitted(Motion.SIMILARITY, lenses_for_flat(photos), links, tree)
    if similar.error > 2 * _UNSEEN_ERROR and _is_clearly_better(tilting := _as(similar, Motion.PERSPECTIVE), similar):
        return tilting
    return similar


def _simplest(flat: Fit) -> Fit:
    """Each freedom that a mosaic does not need is one more way for it to drift."""
    best = flat
    for motion in (Motion.RIGID, Motion.TRANSLATION) if flat.bundle.motion is Motion.SIMILARITY else ():
        simpler = _as(best, motion)
        if _is_clearly_better(flat, simpler):
            break
        best = simpler
    return best


def _is_clearly_better(fit: Fit, other: Fit) -> bool:
    if fit.within_reach.sum() > other.within_reach.sum():
        return True
    return fit.error < min(_FREEDOM_MUST_GAIN * other.error, other.error - _UNSEEN_ERROR)


def _as(fit: Fit, motion: Motion) -> Fit:
    """The fit of another flat motion, started from this one."""
    rotations = fit.state.rotations if motion.can_roll else np.broadcast_to(np.eye(3), fit.state.rotations.shape)
    state = BundleState(rotations, fit.state.positions * (1, 1, motion.can_near), fit.state.lenses)
    return replace(fit, bundle=replace(fit.bundle, motion=motion), state=state).settled()
