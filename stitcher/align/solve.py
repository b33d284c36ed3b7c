"""From a view graph to its cameras."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

import numpy as np

from stitcher.align.clouds import without_clouds
from stitcher.align.fit import REACH, Fit
from stitcher.align.level import levelled, squared
from stitcher.align.motion import best_motion, with_best_lens
from stitcher.align.omissions import no_motion
from stitcher.align.overlaps import beyond, contradicts, guess_of, overlapping
from stitcher.align.placement import by_position
from stitcher.geometry.camera import Camera
from stitcher.image.lines import Lines, straight_lines
from stitcher.model.alignment import Alignment, Guess, Key, Pair, Preview, Rejection
from stitcher.model.graph import ViewGraph, components, first_of_each
from stitcher.model.options import Options
from stitcher.runtime import lazy
from stitcher.runtime.workers import Workers

if TYPE_CHECKING:
    from stitcher.align import geo
else:
    geo = lazy.module("stitcher.align.geo")

# A link is false if the cameras miss its points by this share of the diagonal, and this many times the usual error.
_FALSE_ERROR, _FALSE_FACTOR = 0.015, 6
_HOPELESS_ERROR = 0.03  # of the diagonal: ten times what a careless hand leaves
_NEAR_HOPS = 2  # photos this few links apart are held together already; twice as many make a loop worth a harder look
_MOST_SEARCHED = 8  # photos, for lines


class PairFinder(Protocol):
    """Tries the pairs that cameras propose, and gives the graph with what it found."""

    def confirm(self, graph: ViewGraph, guesses: Mapping[Key, Guess]) -> ViewGraph: ...

    def look_harder(self, graph: ViewGraph, keys: Sequence[Key]) -> ViewGraph: ...


def align(
    graph: ViewGraph, previews: Mapping[int, Preview], finder: PairFinder, options: Options, workers: Workers
) -> tuple[Alignment, ViewGraph]:
    """Cameras for the largest group, less what hung on by false links, and for the other photos that priors place.

    Also gives the graph as the cameras judge it.
    """

    def lines_of(photo: int) -> Lines:
        return straight_lines(previews[photo].grey)

    mode = options.mode if options.projection in ("auto", "planar") else "rotation"
    # The fit keeps one core busy. The others look for lines meanwhile, in case the camera turned.
    searched = [] if mode == "flat" else _some(graph.groups[0])
    with Workers(max(1, workers.jobs - 1)).started(lines_of, searched) as found:
        if mode != "flat":
            graph = graph.with_pairs(without_clouds(link, previews[link.a]) for link in graph.links)
        fit, graph = _fitted(graph, previews, finder, mode)
        fit, on_earth, map_doubts = geo.on_gps(fit) if options.geo else (fit, None, [])
        motion, cameras = fit.bundle.motion, fit.bundle.cameras(fit.state)
        if motion.is_flat:
            cameras = cameras if on_earth else squared(cameras)
        else:
            lines = dict(zip(searched, found(), strict=True))
            chosen = {photo: lines[photo] if photo in lines else lines_of(photo) for photo in _some(list(cameras))}
            cameras = levelled(cameras, fit.links, chosen)
    doubts = (*_doubts(graph, previews, fit, cameras), *map_doubts)
    expected = by_position(graph, previews, motion, cameras)
    cameras = dict(sorted((cameras | expected).items()))
    pairs = [pair for _, pair in sorted(graph.among(cameras).pairs.items())]
    return Alignment(motion, cameras, pairs, frozenset(expected), doubts, on_earth), graph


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
    keys = beyond(graph, overlapping(cameras), _NEAR_HOPS)
    graph = finder.confirm(graph, {key: guess_of(cameras, key) for key in keys})
    return finder.look_harder(graph, beyond(graph, keys, 2 * _NEAR_HOPS))


def _doubts(graph: ViewGraph, previews: Mapping[int, Preview], fit: Fit, cameras: dict[int, Camera]) -> Iterator[str]:
    def named(key: Key) -> str:
        return " and ".join(view.name for view in sorted(map(graph.views.__getitem__, key), key=lambda v: v.index))

    def is_about_right(pair: Pair) -> bool:
        """A raised roof puts a true pair so far off that it is rejected, but its matches still lie near."""
        matches = pair.matches[pair.inliers]
        errors = np.linalg.norm(guess_of(cameras, pair.key)(matches.in_a) - matches.in_b, axis=1)
        return bool((errors < REACH * fit.diagonal).sum() > 4)  # four fit any homography

    worst = int(fit.link_errors.argmax())
    if np.median(fit.link_errors) > _FALSE_ERROR * fit.diagonal:
        yield (
            f"The photos fit poorly: {named(fit.links[worst].key)} by {fit.link_errors[worst]:.0f} px. "
            "Turn the camera on one spot, or keep farther from near things."
        )
    unlinked = beyond(graph, overlapping(cameras, least=0.5), 2 * _NEAR_HOPS)
    vouched = {photo for key in unlinked if key in graph.pairs and is_about_right(graph.pairs[key]) for photo in key}
    unmatched = (key for key in unlinked if vouched.isdisjoint(key))
    if clash := next((key for key in unmatched if contradicts(previews, cameras, key)), None):
        yield (
            f"{named(clash)} are placed on top of each other, but show different things. "
            "Look there; leave out the one that does not belong, or add a photo between them."
        )
