"""Makes the view graph. Easy photos get a quick look; only those that stay apart get a harder one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from stitcher.geometry.lens import Lens
from stitcher.match import candidates
from stitcher.match.correlation import against_rivals, pair_from_correlation
from stitcher.match.features import THOROUGH, Features, detect
from stitcher.match.fisheye import within_circle
from stitcher.match.pairs import (
    FEWEST_POINTS,
    pair_from_guess,
    pair_from_matches,
    pair_from_position,
    pair_from_rotation,
)
from stitcher.match.search import search
from stitcher.match.tracking import homography_guess
from stitcher.match.weak_links import without_weak_links
from stitcher.model.alignment import Guess, Key, Matches, Pair, Preview, Rejection
from stitcher.model.graph import ViewGraph, consecutive, first_of_each
from stitcher.model.options import Options
from stitcher.model.priors import gimbal_rotations
from stitcher.model.view import View
from stitcher.runtime import lazy
from stitcher.runtime.arrays import Floats
from stitcher.runtime.workers import Workers

if TYPE_CHECKING:
    from stitcher.match import stage
else:
    stage = lazy.module("stitcher.match.stage")

_FOCALS = (0.5, 0.75, 1.2, 30)  # diagonals, for a lens that EXIF does not name; the last is as good as a slide
_SAME_STEP = 0.05  # of the diagonal: by how much the steps of one sweep differ
_MOST_KEPT = 512  # photos whose thorough features stay in memory, at 0.3 MB each

Attempt = Callable[[ViewGraph, Sequence[Key]], Iterable[Pair | None]]


class Matcher:
    """Compares photos by their previews and quick features, which may lie in memory or on disk."""

    def __init__(
        self, previews: Mapping[int, Preview], features: Mapping[int, Features], options: Options, workers: Workers
    ) -> None:
        self._previews, self._quick, self._options, self._workers = previews, features, options, workers
        self._thorough: dict[int, Features] = {}

    def match(self, photos: Iterable[int], fisheyes: Mapping[int, Lens] | None = None) -> ViewGraph:
        """The graph depends on these photos alone. Either all of them are `fisheyes`, or none."""
        views = {id: _with_stated_fov(self._previews[id].view, self._options) for id in sorted(photos)}
        if any(view.stage for view in views.values()):
            if staged := stage.match_on_stage(views, self._previews, self._options.seed, self._workers):
                return staged
            self._workers.map(self._quick.__getitem__, views, "Reading")  # they were not needed until now
        graph, pools = ViewGraph(views, {}, fisheyes or {}), candidates.pools(views)
        votes: dict[Key, int] = {}
        for some in [*(pool for pool in pools if 1 < len(pool) < len(views)), views]:  # a clock may be wrong
            graph = self._searched(graph, {id: self._quick[id] for id in some}, votes, skip=set(graph.pairs))
        correlated: set[Key] = set()
        rematched: set[Key] = set()
        for attempt, tried in ((self._correlated, correlated), (self._rematched, rematched)):
            graph = _escalated(graph, attempt, lambda graph: candidates.steps(graph, pools), tried)
        if photos := candidates.loose(graph, pools):
            graph = self._searched(graph, self._thorough_features(photos), votes, skip=set())

        def hinted(graph: ViewGraph) -> set[Key]:
            return (
                candidates.steps(graph, pools)
                | candidates.nearby(graph, pools)
                | candidates.likely(graph, votes, pools)
            )

        groups = len(views) + 1
        while 1 < len(graph.groups) < groups:
            groups = len(graph.groups)
            graph = _escalated(graph, self._rematched, hinted, rematched)
            graph = _escalated(graph, self._correlated, hinted, correlated)
            graph = _escalated(graph, self._correlated, lambda graph: candidates.tile_pairs(graph, pools), correlated)
        return without_weak_links(graph, self._previews)

    def without_strays(self, graph: ViewGraph, group: Sequence[int]) -> ViewGraph:
        """The graph that a group would have without the other photos, unless it would then fall apart."""
        if len(group) == len(graph.views) or graph.is_free_of_strays:
            return graph.among(group)
        own = self.match(group, graph.among(group).lenses)
        return replace(own if len(own.groups) == 1 else graph.among(group), is_free_of_strays=True)

    def confirm(self, graph: ViewGraph, guesses: Mapping[Key, Guess]) -> ViewGraph:
        """With those of these pairs whose photos agree where the guess says."""

        def guided(key: Key) -> Pair | None:
            (a, b), guess = self._both(graph, key), guesses[key]
            pair = pair_from_guess(a, b, guess, "cameras", self._options.seed)
            return pair or (pair_from_position(a, b, guess, "cameras", fewest=2) if self._repeats(key) else None)

        return graph.with_pairs(self._workers.map(guided, guesses, "Closing loops"))

    def look_harder(self, graph: ViewGraph, keys: Sequence[Key]) -> ViewGraph:
        """With these pairs tried on more and fainter features."""
        return graph.with_pairs(self._rematched(graph, keys))

    def _searched(
        self, graph: ViewGraph, features: Mapping[int, Features], votes: dict[Key, int], skip: set[Key]
    ) -> ViewGraph:
        """Tests the pairs with the most matches, for as long as that joins groups. Adds the counts to `votes`."""
        findings = search(features, self._options, self._workers)
        votes.update(counts := findings.votes())
        enough = {key: count for key, count in counts.items() if count >= FEWEST_POINTS}
        return _escalated(
            graph,
            lambda _, keys: self._workers.map(
                lambda key: self._tested(graph, key, features, findings[key]), keys, "Matching"
            ),
            lambda graph: candidates.best_partners(enough, first_of_each(graph.groups)),
            skip,
        )

    def _tested(
        self,
        graph: ViewGraph,
        key: Key,
        features: Mapping[int, Features],
        matches: Matches,
        lenses: Sequence[tuple[Lens, Lens]] = (),
    ) -> Pair:
        """With `lenses`, a pair that has too few matches for a homography is also tried as a rotation."""
        (a, b), seed = self._both(graph, key), self._options.seed
        if graph.lenses:
            return pair_from_rotation(a, b, matches, [(graph.lenses[key[0]], graph.lenses[key[1]])], seed)
        pair = pair_from_matches(a, b, matches, seed)
        if pair.rejection and lenses and not (rotated := pair_from_rotation(a, b, matches, lenses, seed)).rejection:
            pair = rotated
        if pair.rejection or not self._repeats(key):
            return pair
        inliers = pair.matches[pair.inliers]  # if most have a double, they may be a period off
        unique = ~(features[key[0]].have_doubles(inliers.in_a) | features[key[1]].have_doubles(inliers.in_b))
        return pair if unique.sum() > FEWEST_POINTS + len(unique) / 3 else against_rivals(a, b, pair, seed)

    def _rematched(self, graph: ViewGraph, keys: Sequence[Key]) -> list[Pair]:
        if len(keys) > _MOST_KEPT // 2:
            return self._rematched(graph, keys[: len(keys) // 2]) + self._rematched(graph, keys[len(keys) // 2 :])
        thorough = self._thorough_features(chain(*keys))

        def rematched(key: Key) -> Pair:
            matches = search({photo: thorough[photo] for photo in key}, self._options, Workers())[key]
            return self._tested(graph, key, thorough, matches, _likely_lenses(graph.views[key[0]], graph.views[key[1]]))

        return self._workers.map(rematched, keys, "Looking harder")

    def _correlated(self, graph: ViewGraph, keys: Sequence[Key]) -> list[Pair | None]:
        if graph.lenses:  # no shift takes one fisheye photo to another
            return []
        usual, seed = _usual_steps(graph), self._options.seed

        def correlated(key: Key) -> Pair | None:
            if not self._repeats(key):
                for step in usual:
                    if pair := pair_from_guess(*self._both(graph, key), homography_guess(step), "correlation", seed):
                        return pair
            return pair_from_correlation(
                *self._both(graph, key), _by_gimbals(graph.views[key[0]], graph.views[key[1]]) or usual, seed
            )

        return self._workers.map(correlated, keys, "Correlating")

    def _thorough_features(self, photos: Iterable[int]) -> dict[int, Features]:
        """SIFT's, whatever the first detector was."""

        def detected(photo: int) -> Features:
            return detect(self._previews[photo].grey, effort=THOROUGH)

        wanted = set(photos)
        if len(wanted | self._thorough.keys()) > _MOST_KEPT:
            self._thorough = {photo: self._thorough[photo] for photo in wanted & self._thorough.keys()}
        fresh = sorted(wanted - self._thorough.keys())
        self._thorough.update(zip(fresh, self._workers.map(detected, fresh, "Looking harder"), strict=True))
        return {photo: self._thorough[photo] for photo in wanted}

    def _repeats(self, key: Key) -> bool:
        return any(self._quick[photo].repeats for photo in key)

    def _both(self, graph: ViewGraph, key: Key) -> tuple[Preview, Preview]:
        a, b = (within_circle(self._previews[photo], graph.lenses.get(photo)) for photo in key)
        return a, b


def _escalated(
    graph: ViewGraph, attempt: Attempt, likely: Callable[[ViewGraph], set[Key]], tried: set[Key]
) -> ViewGraph:
    """Each join brings new candidates, so this goes on while groups merge. Adds to `tried`."""
    groups = len(graph.views) + 1
    while 1 < len(graph.groups) < groups and (keys := sorted(likely(graph) - tried)):
        groups = len(graph.groups)
        tried.update(keys)
        found = filter(None, attempt(graph, keys))  # a miss does not erase what an earlier look had noticed
        graph = graph.with_pairs(
            each for each in found if each.rejection != Rejection.FEW_AGREE or each.key not in graph.pairs
        )
    return graph


def _usual_steps(graph: ViewGraph) -> list[Floats]:
    """The b_from_a by which the camera most often moved from one shot to the next; and the usual shift across that."""
    links = graph.links[:: 1 + len(graph.links) // 200]
    shifts = np.array([np.median(link.points.in_b - link.points.in_a, axis=0) @ (1, 1j) for link in links])
    if not links:
        return []
    reach, steps = _SAME_STEP * graph.views[links[0].a].diagonal, set(consecutive(graph.views))
    trust = np.exp(-((np.abs(shifts[:, None] - shifts) / reach) ** 2)).sum(1) * np.log(
        [len(link.points) for link in links]
    )
    first = int((trust * [1 + 9 * (link.key in steps) for link in links]).argmax())
    is_across = np.abs((shifts * shifts[first].conj()).real) < reach * np.abs(shifts[first])
    across = (
        [links[int((trust * is_across).argmax())].b_from_a]
        if is_across.any() and candidates.is_slide(links[first], graph)
        else []
    )
    return [links[first].b_from_a, *across]


def _by_gimbals(a: View, b: View) -> list[Floats]:
    """The b_from_a that their angles give, if both have them. A drone's move adds a shift."""
    if not (a.gimbal and b.gimbal):
        return []
    (of_a, of_b), (lens_a, lens_b) = gimbal_rotations([a, b]), _likely_lenses(a, b)[0]
    return [lens_b.matrix @ of_b @ of_a.T @ np.linalg.inv(lens_a.matrix)]


def _likely_lenses(a: View, b: View) -> list[tuple[Lens, Lens]]:
    focals = [(a.focal_hint, b.focal_hint)] if a.focal_hint and b.focal_hint else []
    focals = focals or [(focal * a.diagonal, focal * b.diagonal) for focal in _FOCALS]
    return [(Lens(a.width, a.height, of_a), Lens(b.width, b.height, of_b)) for of_a, of_b in focals]


def _with_stated_fov(view: View, options: Options) -> View:
    if not options.fov or options.is_fisheye:
        return view
    return replace(view, focal_hint=view.width / 2 / np.tan(np.radians(options.fov) / 2))
