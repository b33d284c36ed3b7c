"""Tiles that differ by a shift alone, as those of a stage or a screen do."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stitcher.align.bundle import Bundle, BundleState
from stitcher.align.fit import Fit
from stitcher.align.initialise import trusted_tree
from stitcher.align.lenses import lenses_for_flat
from stitcher.geometry.camera import Camera, Motion
from stitcher.geometry.lens import Lens
from stitcher.model.alignment import Alignment, Pair
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats

_POINTS_PER_LINK = 16
_TORN = 2.0  # pixels; a step that shows at a seam, where rounding alone may leave one
_WORST = 90  # percentile of the errors; the rest may be points on something that moved


def corners_from(views: Sequence[View], links: Sequence[Pair]) -> dict[int, Floats]:
    """Where the first pixel of each of some connected tiles lies, by the bundle adjustment with an ideal lens."""
    if not links:
        return {views[0].id: np.zeros(2)}
    kit, tree = lenses_for_flat(views), trusted_tree(links)
    corners = {tree[0][0]: np.zeros(2)}
    for parent, photo, link in tree:
        step = np.median(link.points.in_a - link.points.in_b, axis=0)
        corners[photo] = corners[parent] + (step if photo == link.b else -step)
    focal, middles = kit.lenses[0].focal, np.array([_middle(view) for view in kit.photos])
    positions = np.pad((np.array([corners[view.id] for view in kit.photos]) + middles) / focal, [(0, 0), (0, 1)])
    state = BundleState(np.broadcast_to(np.eye(3), (len(views), 3, 3)), positions, tuple(kit.lenses))
    bundle = Bundle.of(Motion.TRANSLATION, kit, links, _POINTS_PER_LINK * len(links))
    fit = Fit(kit, links, bundle, state, lens_terms=()).settled()
    return dict(zip(bundle.photos, fit.state.positions[:, :2] * focal - middles, strict=True))


def at_corners(views: Sequence[View], corners: dict[int, Floats]) -> dict[int, Camera]:
    focal, centre = lenses_for_flat(views).lenses[0].focal, np.mean([corners[v.id] + _middle(v) for v in views], axis=0)
    return {
        view.id: Camera(
            Lens(view.width, view.height, focal),
            position=np.array([*(corners[view.id] + _middle(view) - centre) / focal, 0]),
        )
        for view in views
    }


def as_shifts(alignment: Alignment, views: Sequence[View]) -> Alignment:
    """The same links, explained by shifts. A tile that has none stays as far from its nearest neighbour as it was."""
    lenses = [camera.lens for camera in alignment.cameras.values()]
    if alignment.motion is Motion.TRANSLATION and all(lens == Lens(*lens.size, lenses[0].focal) for lens in lenses):
        return alignment
    linked = {photo for link in alignment.links for photo in link.key} - alignment.by_position
    links = [link for link in alignment.links if linked.issuperset(link.key)]
    corners = corners_from([view for view in views if view.id in linked] or views, links)
    before = {view.id: alignment.corner(view.id) for view in views}
    for id in sorted(before.keys() - (fitted := set(corners))):
        nearest = min(fitted, key=lambda other: float(np.linalg.norm(before[other] - before[id])))
        corners[id] = corners[nearest] + before[id] - before[nearest]
    return replace(alignment, motion=Motion.TRANSLATION, cameras=at_corners(views, corners))


def misfit(alignment: Alignment) -> float:
    """In pixels."""
    errors = [alignment.errors(link) for link in alignment.links]
    return float(np.percentile(np.concatenate(errors), _WORST)) if errors else 0


def tears(shifts: Alignment, free: Alignment | None = None) -> bool:
    """Whether shifts leave steps at the seams, which freer cameras would close."""
    return misfit(shifts) > max(_TORN, 1.5 * misfit(free) if free else 0)


def _middle(view: View) -> Floats:
    return np.array([(view.width - 1) / 2, (view.height - 1) / 2])
