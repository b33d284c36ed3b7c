"""Finds the pairs that overlap. Easy photos get a quick look; only those that stay apart get a harder one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from stitcher.align.lenses import likely_lenses
from stitcher.geometry.lens import Lens
from stitcher.geometry.mean_shift import dominant
from stitcher.match.correlation import pair_from_correlation, pair_near
from stitcher.match.escalation import escalate
from stitcher.match.features import THOROUGH, Features, detect
from stitcher.match.fisheye import fisheye_lenses, within_circle
from stitcher.match.matching import match
from stitcher.match.order import consecutive
from stitcher.match.pairs import FEWEST_MATCHES, pair_from_matches, pair_from_turn
from stitcher.model.alignment import Key, Matches, Pair, Preview
from stitcher.model.graph import best_partners, components, first_of_each, neighbours
from stitcher.model.options import Options
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats
from stitcher.runtime.workers import Workers

_BRIDGES = 3  # pairs tried harder for each group that stays apart
_MOST_SEARCHED = 48  # photos in a thorough search; it takes some 0.1 s for each
_THIN_OVERLAP = 0.15  # share of a photo that a link's points span
_STEP_SPREAD = 0.05  # of the diagonal: by how much the steps of one sweep differ


class Matcher:
    """Collects the verdict on each pair tried, in `pairs`."""

    def __init__(self, previews: Mapping[int, Preview], options: Options, workers: Workers) -> None:
        self.previews, self.options, self.workers = previews, options, workers
        self.photos = {id: _with_stated_fov(preview.view, options) for id, preview in previews.items()}
        self.pairs: dict[Key, Pair] = {}
        self.fisheyes = fisheye_lenses(previews, options.fov) if options.lens == "fisheye" and options.fov else {}
        if self.fisheyes:
            self.previews = {id: within_circle(preview, self.fisheyes[id]) for id, preview in previews.items()}
        self._thorough: dict[int, Features] = {}

    @property
    def links(self) -> list[Pair]:
        return [pair for pair in self.pairs.values() if not pair.rejection]

    @property
    def groups(self) -> list[list[int]]:
        return components(self.previews, self.links)

    def link(self, features: Mapping[int, Features]) -> None:
        votes = self._search(features)
        # The pairs shot in turn go first. Where they join two groups, chance matches between those need no look.
        escalate(lambda: self.groups, (self.correlate, lambda _: self._bridges({})))
        if len(self.groups) > 1 and self._overlaps_are_thin():
            votes = self._search(self._thorough_features(self._loosest()))
        escalate(lambda: self.groups, (self.correlate, lambda _: self._bridges(votes) - self._bridges({})))
        escalate(
            lambda: self.groups,
            (self.look_harder, lambda _: self._to_main_group(self._bridges({}))),
            (self.look_harder, lambda _: self._to_main_group(self._bridges(votes))),
        )

    def look_harder(self, keys: Sequence[Key]) -> None:
        """Tries these pairs with more and fainter features."""
        if not keys:
            return
        thorough = self._thorough_features(chain(*keys))

        def matched(key: Key) -> Matches:
            both = {photo: thorough[photo] for photo in key}
            return match(both, self.options.ratio, self.options.seed, Workers()).get(key, Matches())

        lenses = likely_lenses(self.photos, self.links)
        self.test(dict(zip(keys, self.workers.map(matched, keys), strict=True)), lenses)

    def add(self, pairs: Iterable[Pair | None]) -> None:
        self.pairs.update({pair.key: pair for pair in pairs if pair})

    def test(self, candidates: Mapping[Key, Matches], lenses: Mapping[int, Lens] | None = None) -> None:
        """With `lenses`, a pair that has too few matches for a homography is also tried as a turn."""
        lenses, seed = self.fisheyes or lenses, self.options.seed

        def tested(key: Key) -> Pair:
            a, b = self.previews[key[0]], self.previews[key[1]]
            if not self.fisheyes:
                pair = pair_from_matches(a, b, candidates[key], seed)
                if not (pair.rejection and lenses):
                    return pair
            assert lenses
            return pair_from_turn(a, b, candidates[key], (lenses[key[0]], lenses[key[1]]), seed)

        self.add(self.workers.map(tested, candidates, "Matching"))

    def correlate(self, keys: Sequence[Key]) -> None:
        """Tries these pairs by direct correlation. No shift takes one fisheye photo to another."""
        if self.fisheyes or not keys:
            return
        usual, seed = self._usual_step(), self.options.seed

        def correlated(key: Key) -> Pair | None:
            a, b = self.previews[key[0]], self.previews[key[1]]
            as_usual = (pair_near(a, b, step, seed) for step in usual)
            shifted = (pair_from_correlation(a, b, rough, seed) for rough in (*usual, np.eye(3)))
            return next(filter(None, chain(as_usual, shifted)), None)

        self.add(self.workers.map(correlated, keys, "Correlating"))

    def _search(self, features: Mapping[int, Features]) -> dict[Key, int]:
        """Tests the pairs with the most matches, and then the best between the groups. Gives all counts of matches."""
        matches = match(features, self.options.ratio, self.options.seed, self.workers)
        votes = {key: len(found) for key, found in matches.items()}
        enough = {key: count for key, count in votes.items() if count >= FEWEST_MATCHES}
        first = best_partners(enough, first_of_each(self.groups))
        self.test({key: matches[key] for key in sorted(first)})
        self.test({key: matches[key] for key in sorted(self._bridges(enough) - first) if key in enough})
        return votes

    def _thorough_features(self, photos: Iterable[int]) -> dict[int, Features]:
        def detected(photo: int) -> Features:
            return detect(self.previews[photo].grey, self.options.detector, THOROUGH)

        wanted = set(photos)
        fresh = sorted(wanted - self._thorough.keys())
        self._thorough.update(zip(fresh, self.workers.map(detected, fresh, "Looking harder"), strict=True))
        return {photo: self._thorough[photo] for photo in wanted}

    def _loosest(self) -> list[int]:
        """Those outside the main group first, and then those with the fewest links."""
        linked, main = neighbours(self.links), set(self.groups[0])
        return sorted(self.photos, key=lambda photo: (photo in main, len(linked[photo])))[:_MOST_SEARCHED]

    def _overlaps_are_thin(self) -> bool:
        """Then the quick look has missed others, and its counts of matches are mostly chance."""
        shares = [np.ptp(link.points.in_a, axis=0).prod() / self.photos[link.a].box.area for link in self.links]
        return not shares or bool(np.median(shares) < _THIN_OVERLAP)

    def _to_main_group(self, keys: set[Key]) -> set[Key]:
        """Once most photos hang together, it no longer matters how the others relate to each other."""
        main = set(self.groups[0])
        return {key for key in keys if main.intersection(key)} if len(main) >= max(3, len(self.previews) / 2) else keys

    def _usual_step(self) -> list[Floats]:
        """The b_from_a by which the camera most often moved from one shot to the next, if any is known."""
        steps = [
            pair for key in consecutive(self.photos.values()) if (pair := self.pairs.get(key)) and not pair.rejection
        ]
        if not steps:
            return []
        shifts = np.array([np.median(step.points.in_b - step.points.in_a, axis=0) for step in steps])
        shifts /= self.previews[steps[0].a].view.diagonal
        points = np.array([len(step.points) for step in steps])
        nearness = np.exp(
            -(((shifts - dominant(shifts, np.ones(len(steps)), _STEP_SPREAD)) / _STEP_SPREAD) ** 2).sum(1)
        )
        return [steps[int((points * nearness).argmax())].b_from_a]

    def _bridges(self, votes: Mapping[Key, int]) -> set[Key]:
        """The pairs most likely to join two groups: those shot in turn, and those with the most matches."""
        group_of = first_of_each(self.groups)
        steps = {(a, b) for a, b in consecutive(self.photos.values()) if group_of[a] != group_of[b]}
        return steps | best_partners(votes, group_of, _BRIDGES)


def _with_stated_fov(photo: View, options: Options) -> View:
    if not options.fov or options.lens == "fisheye":
        return photo
    return replace(photo, focal_hint=photo.width / 2 / np.tan(np.radians(options.fov) / 2))
