"""From a connected view graph to its cameras."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from stitcher.align.fit import Fit
from stitcher.align.level import levelled, squared
from stitcher.align.motion import best_motion, with_best_lens
from stitcher.align.omissions import no_motion
from stitcher.geometry.camera import Camera
from stitcher.geometry.rotation import unit
from stitcher.image.lines import Lines, straight_lines
from stitcher.model.alignment import Alignment, Guess, Key, Preview, Rejection
from stitcher.model.graph import ViewGraph, components, first_of_each, hops_from, neighbours
from stitcher.model.options import Options
from stitcher.runtime.arrays import Floats
from stitcher.runtime.workers import Workers

# A link is false if the cameras miss its points by this share of the diagonal, and this many times the usual error.
_FALSE_ERROR, _FALSE_FACTOR = 0.015, 6
_HOPELESS_ERROR = 0.03  # of the diagonal: ten times what a careless hand leaves
_LEAST_OVERLAP = 0.06  # share of a photo, for the cameras to propose a pair
_NEAR_HOPS = 2  # photos this few links apart are held together already; twice as many make a loop worth a harder look
_MOST_SEARCHED = 8  # photos, for lines


class PairFinder(Protocol):
    """Tries the pairs that cameras propose, and gives the graph with what it found."""

    def confirm(self, graph: ViewGraph, guesses: Mapping[Key, Guess]) -> ViewGraph: ...

    def look_harder(self, graph: ViewGraph, keys: Sequence[Key]) -> ViewGraph: ...


def align(
    graph: ViewGraph, previews: Mapping[int, Preview], finder: PairFinder, options: Options, workers: Workers
) -> tuple[Alignment, ViewGraph]:
    """Cameras for the photos, or for fewer if some hung on by false links; and the graph as the cameras judge it."""

    def lines_of(photo: int) -> Lines:
        return straight_lines(previews[photo].grey)

    mode = options.mode if options.projection in ("auto", "planar") else "rotation"
    # The fit keeps one core busy. The others look for lines meanwhile, in case the camera turned.
    searched = [] if mode == "flat" else _some(list(graph.views))
    with Workers(max(1, workers.jobs - 1)).started(lines_of, searched) as found:
        fit, graph = _fitted(graph, previews, finder, mode)
        motion, cameras = fit.bundle.motion, fit.bundle.cameras(fit.state)
        if motion.is_flat:
            cameras = squared(cameras)
        else:
            lines = dict(zip(searched, found(), strict=True))
            chosen = {photo: lines[photo] if photo in lines else lines_of(photo) for photo in _some(list(cameras))}
            cameras = levelled(cameras, fit.links, chosen)
    return Alignment(motion, cameras, [pair for _, pair in sorted(graph.among(cameras).pairs.items())]), graph


def _some(photos: Sequence[int]) -> Sequence[int]:
    return photos[:: math.ceil(len(photos) / _MOST_SEARCHED)]


def _fitted(
    graph: ViewGraph, previews: Mapping[int, Preview], finder: PairFinder, mode: str, close_loops: bool = True
) -> tuple[Fit, ViewGraph]:
    group = graph.groups[0]
    fit = best_motion(graph.among(group), previews, mode)
    graph = _without_false_links(graph, fit)
    if graph.groups[0] != group:
        return _fitted(graph, previews, finder, mode, close_loops)
    if close_loops:
        graph = _with_loops(graph, fit.bundle.cameras(fit.state), finder)
    links = graph.among(group).links
    if [link.key for link in links] != [link.key for link in fit.links]:
        fit = Fit.rough(fit.bundle.motion, fit.kit, links, fit.state)
        if len((checked := _without_false_links(graph, fit)).links) < len(graph.links):
            return _fitted(graph if close_loops else checked, previews, finder, mode, close_loops=False)
    fit = with_best_lens(fit.fine())
    if fit.error > _HOPELESS_ERROR * fit.diagonal:
        raise no_motion(fit.kit.photos, mode)
    return fit, graph


def _without_false_links(graph: ViewGraph, fit: Fit) -> ViewGraph:
    errors = fit.link_errors
    limit = max(_FALSE_ERROR * fit.diagonal, _FALSE_FACTOR * np.median(errors[fit.within_reach]))
    false = {link.key: error for link, error in zip(fit.links, errors, strict=True) if error > limit}
    group_of = first_of_each(components(fit.bundle.photos, (link for link in fit.links if link.key not in false)))
    for a, b in sorted(false, key=false.__getitem__):  # parallax is no cause to lose a photo
        if group_of[a] != group_of[b] and false[a, b] < 2 * _HOPELESS_ERROR * fit.diagonal:
            group_of = {photo: group_of[a] if first == group_of[b] else first for photo, first in group_of.items()}
            del false[a, b]
    return graph.with_pairs(replace(graph.pairs[key], rejection=Rejection.DISAGREES) for key in false)


def _with_loops(graph: ViewGraph, cameras: dict[int, Camera], finder: PairFinder) -> ViewGraph:
    """Links the photos that overlap by their cameras, but are far apart in the graph."""

    def carried(a: int, b: int, points: Floats) -> Floats:
        return cameras[b].photo_from_world(cameras[a].world_from_photo(points))

    def beyond(keys: Sequence[Key], hops: int) -> list[Key]:
        linked = neighbours(graph.links)
        near = {a: hops_from(a, linked, hops) for a in {a for a, _ in keys}}
        return [(a, b) for a, b in keys if b not in near[a]]

    keys = beyond(_overlapping(cameras), _NEAR_HOPS)
    graph = finder.confirm(graph, {key: partial(carried, *key) for key in keys})
    return finder.look_harder(graph, beyond(keys, 2 * _NEAR_HOPS))


def _overlapping(cameras: dict[int, Camera]) -> list[Key]:
    """The pairs in which b sees a fair share of a's photo."""
    photos = np.array(list(cameras))
    shares = np.mgrid[0.04:0.96:12j, 0.04:0.96:12j].reshape(2, -1).T
    probes = np.array([camera.world_from_photo(shares * camera.lens.size) for camera in cameras.values()])
    directions = unit(probes)
    centres = unit(directions.mean(1))
    radii = np.linalg.norm(directions - centres[:, None], axis=-1).max(1) * 1.1
    keys = []
    for k, (b, camera) in enumerate(cameras.items()):
        close = (photos < b) & (np.linalg.norm(centres - centres[k], axis=1) < radii + radii[k])
        keys += [(int(a), b) for a in photos[close][camera.sees(probes[close]).mean(1) > _LEAST_OVERLAP]]
    return keys
