"""Fits each explanation of the links, and keeps the likeliest: a rotation or a flat motion, and the lens's terms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from stitcher.align import evidence
from stitcher.align.bundle import FOCAL, SHIFT_X, SHIFT_Y, A, B, BundleState, C
from stitcher.align.fit import Fit
from stitcher.align.initialise import chained, closing_lenses, trusted_tree
from stitcher.align.lenses import LensKit, known_lenses, lenses_for_flat, lenses_for_rotation
from stitcher.geometry.camera import Motion
from stitcher.model.alignment import Pair, Preview
from stitcher.model.graph import Tree, ViewGraph, hops_from, neighbours

_MOST_JUDGED = 16  # photos; among many more, such a part of them tells a rotation from a flat subject
_LONG_FOCAL = 1.5  # diagonals; from here on, pincushion distortion passes for a shorter lens
_LENS_LADDER: tuple[tuple[int, ...], ...] = ((FOCAL,), (FOCAL, B), (FOCAL, B, A), (FOCAL, B, A, C))


def best_motion(graph: ViewGraph, previews: Mapping[int, Preview], mode: str) -> Fit:
    """For a connected graph."""
    motions = [each for each in Motion if ("rotation" if graph.lenses else mode) in ("auto", each.mode)]
    if len(graph.views) > 1.5 * _MOST_JUDGED and len(motions) > 1:
        part = best_motion(_core(graph), previews, mode)
        whole = _likeliest(graph, previews, [part.bundle.motion])
        if not part.bundle.motion.is_flat or whole.link_errors.max() < 4 * part.link_errors.max():
            return whole
        motions = [each for each in motions if each.is_flat]
    return _likeliest(graph, previews, motions)


def is_fisheye(graph: ViewGraph, previews: Mapping[int, Preview], mode: str) -> bool:
    """Whether the graph's fisheye lenses explain its links better than an ordinary lens does, in any motion."""
    core = _core(graph.among(graph.groups[0]))
    fits = [best_motion(each, previews, mode) for each in (replace(core, lenses={}), core)]
    return evidence.likeliest(fits, evidence.Clues.of(core, previews)) is fits[1]


def _core(graph: ViewGraph) -> ViewGraph:
    """Enough photos to judge by, around the one with the most links."""
    linked = neighbours(graph.links)
    return graph.among(list(hops_from(max(linked, key=lambda photo: len(linked[photo])), linked))[:_MOST_JUDGED])


def _likeliest(graph: ViewGraph, previews: Mapping[int, Preview], motions: Sequence[Motion]) -> Fit:
    clues, fits = evidence.Clues.of(graph, previews), list[Fit]()
    for motion in motions:
        fits += explanations(graph, motion)
        if motion is Motion.ROTATION and any(evidence.is_unbeatable(fit, clues) for fit in fits):
            break
    return fits[0] if len(fits) == 1 else evidence.likeliest(fits, clues)


def explanations(graph: ViewGraph, motion: Motion) -> Iterator[Fit]:
    views, links, tree = list(graph.views.values()), graph.links, trusted_tree(graph.links)
    if motion.is_flat:
        yield Fit.rough(motion, kit := lenses_for_flat(views), links, chained(motion, kit, tree))
    else:
        for kit in [known_lenses(views, graph.lenses)] if graph.lenses else lenses_for_rotation(views, tree):
            yield from _rotations(kit, links, tree)


def with_best_lens(fit: Fit) -> Fit:
    """A free lens would soak up parallax, and bend straight lines. Each trial is one step of the linearised problem."""
    bundle = fit.bundle.only(fit.within_reach)
    jacobian, residuals = bundle.jacobian(fit.state)
    equations = bundle.equations(fit.state, jacobian, residuals)
    to_ideal = np.zeros((len(bundle.photos) + len(fit.state.lenses), 6))
    to_ideal[len(bundle.photos) :, B] = [-lens.b for lens in fit.state.lenses]

    def trial(terms: tuple[int, ...]) -> tuple[float, tuple[int, ...], BundleState]:
        step = equations.solve(bundle.free(terms), forced=to_ideal.ravel() * (B not in terms))
        state = bundle.stepped(fit.state, step)
        cost = evidence.misfit(bundle, bundle.errors(state))
        return cost + evidence.price(bundle, state, jacobian, residuals, terms), terms, state

    best = min(map(trial, _LENS_LADDER), key=lambda each: each[0])
    _, terms, state = min(best, trial((*best[1], SHIFT_X, SHIFT_Y)), key=lambda each: each[0])
    return replace(fit, state=state, lens_terms=terms).settled(bundle.noise)


def _rotations(kit: LensKit, links: Sequence[Pair], tree: Tree) -> Iterator[Fit]:
    """From each focal length that may lead to a minimum of its own."""

    def fitted(kit: LensKit) -> Fit:
        return Fit.rough(Motion.ROTATION, kit, links, chained(Motion.ROTATION, kit, tree))

    yield (first := fitted(kit))
    # A link that the cameras do not come near is false, or else closes a ring.
    suspects = [link for link, is_near in zip(links, first.within_reach, strict=True) if not is_near]
    if suspects and (closing := closing_lenses(kit, tree, suspects)):
        yield fitted(closing)
    elif not kit.hinted[0] and _LONG_FOCAL < kit.lenses[0].focal / first.diagonal < 3 * _LONG_FOCAL:
        yield fitted(kit.zoomed(1))
