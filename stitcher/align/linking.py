"""Finds the pairs that overlap. Easy photos get a quick look; only those that stay apart get a harder one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from stitcher.align.correlation import pair_from_correlation
from stitcher.align.features import THOROUGH, Features, detect
from stitcher.align.fisheye import fisheye_lenses, within_circle
from stitcher.align.graph import components
from stitcher.align.lenses import likely_lenses
from stitcher.align.matching import match
from stitcher.align.pairs import FEWEST_MATCHES, pair_from_matches, pair_from_turn
from stitcher.arrays import Floats
from stitcher.geometry.lens import Lens
from stitcher.geometry.mean_shift import dominant
from stitcher.options import Options
from stitcher.records.alignment import Matches, Pair, Preview
from stitcher.workers import Workers

Key = tuple[int, int]

_PARTNERS = 4  # pairs tried for each photo
_BRIDGES = 3  # pairs tried harder for each group that stays apart
_STEP_SPREAD = 0.05  # of the diagonal: by how much the steps of one sweep differ
_LEAST_SHARE = 0.15  # of a photo's best match count; a partner below this is rarely real, and cameras find it later


class Linker:
    """Collects the verdict on each pair tried, in `pairs`."""

    def __init__(self, previews: Mapping[int, Preview], options: Options, workers: Workers) -> None:
        self.previews, self.options, self.workers = previews, options, workers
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
        matches = match(features, self.options.ratio, self.options.seed, self.workers)
        votes = {key: len(found) for key, found in matches.items() if len(found) >= FEWEST_MATCHES}
        self.test({key: matches[key] for key in best_partners(votes, {photo: photo for photo in features})})
        self.test({key: matches[key] for key in self._bridges(votes) if key in votes and key not in self.pairs})
        votes = {key: len(found) for key, found in matches.items()}
        self._escalate(self.correlate, lambda: self._bridges(votes))
        self._escalate(self.look_harder, lambda: self._to_main_group(self._bridges(votes)))

    def look_harder(self, keys: Sequence[Key]) -> None:
        """Tries these pairs with more and fainter features."""
        if not keys:
            return
        photos = sorted({photo for key in keys for photo in key} - self._thorough.keys())
        found = self.workers.map(
            lambda photo: detect(self.previews[photo].grey, self.options.detector, THOROUGH), photos, "Looking harder"
        )
        self._thorough.update(zip(photos, found, strict=True))

        def matched(key: Key) -> Matches:
            both = {photo: self._thorough[photo] for photo in key}
            return match(both, self.options.ratio, self.options.seed, Workers()).get(key, Matches())

        lenses = likely_lenses({id: preview.photo for id, preview in self.previews.items()}, self.links)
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
        usual = self._usual_step()

        def correlated(key: Key) -> Pair | None:
            a, b = self.previews[key[0]], self.previews[key[1]]
            pairs = (pair_from_correlation(a, b, rough, self.options.seed) for rough in (*usual, np.eye(3)))
            return next(filter(None, pairs), None)

        self.add(self.workers.map(correlated, keys, "Correlating"))

    def _escalate(self, attempt: Callable[[Sequence[Key]], None], candidates: Callable[[], list[Key]]) -> None:
        """Each join brings new candidates, so this goes on while groups merge."""
        tried: set[Key] = set()
        before = None
        while before != len(self.groups):
            before, fresh = len(self.groups), [key for key in candidates() if key not in tried]
            attempt(fresh)
            tried.update(fresh)

    def _to_main_group(self, keys: list[Key]) -> list[Key]:
        """Once most photos hang together, it no longer matters how the others relate to each other."""
        main = set(self.groups[0])
        return [key for key in keys if main.intersection(key)] if len(main) >= max(3, len(self.previews) / 2) else keys

    def _usual_step(self) -> list[Floats]:
        """The b_from_a by which the camera most often moved from one shot to the next, if any is known."""
        steps = [pair for key in self._in_turn() if (pair := self.pairs.get(key)) and not pair.rejection]
        if not steps:
            return []
        shifts = np.array([np.median(step.points.in_b - step.points.in_a, axis=0) for step in steps])
        shifts /= self.previews[steps[0].a].photo.diagonal
        points = np.array([len(step.points) for step in steps])
        nearness = np.exp(
            -(((shifts - dominant(shifts, np.ones(len(steps)), _STEP_SPREAD)) / _STEP_SPREAD) ** 2).sum(1)
        )
        return [steps[int((points * nearness).argmax())].b_from_a]

    def _in_turn(self) -> list[Key]:
        """The pairs that were shot one after the other."""
        order = sorted(self.previews, key=lambda photo: (self.previews[photo].photo.taken or 0, photo))
        return [(min(key), max(key)) for key in pairwise(order)]

    def _bridges(self, votes: Mapping[Key, int]) -> list[Key]:
        """The pairs most likely to join two groups: those shot in turn, and those with the most matches."""
        group_of = {photo: group[0] for group in self.groups for photo in group}
        in_turn = {(a, b) for a, b in self._in_turn() if group_of[a] != group_of[b]}
        return sorted(in_turn | best_partners(votes, group_of, _BRIDGES))


def best_partners(votes: Mapping[Key, int], group_of: Mapping[int, int], count: int = _PARTNERS) -> set[Key]:
    """For each group, its few pairs with other groups that have the most votes."""
    partners: dict[int, list[Key]] = defaultdict(list)
    for key in sorted(votes, key=lambda key: -votes[key]):
        if group_of[key[0]] != group_of[key[1]]:
            for photo in key:
                partners[group_of[photo]].append(key)
    return {key for keys in partners.values() for key in keys[:count] if votes[key] >= _LEAST_SHARE * votes[keys[0]]}
