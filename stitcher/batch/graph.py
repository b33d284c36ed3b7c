"""The match graph of one folder. Pixels and points stay on the shelf; only the graph is in memory."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import chain, groupby, pairwise, product

from stitcher.align.graph import components, neighbours
from stitcher.align.linking import Key, Linker
from stitcher.align.linking import best_partners as best_partners
from stitcher.align.pairs import FEWEST_MATCHES
from stitcher.batch.search import Findings, search
from stitcher.batch.shelf import Shelf
from stitcher.batch.sittings import sittings
from stitcher.batch.spectrum import agreement
from stitcher.options import Options
from stitcher.records.alignment import Pair
from stitcher.records.photo import Photo
from stitcher.workers import Workers

_BRIDGES = 2  # pairs tried harder for each group that stays apart
_STRAY_HINT, _GROUP_HINT = 2, 3  # matches that make a pair worth that: for a photo with no link, and for a group
_ENDS = 2  # of a row
_AT_ONCE = 8  # pairs; their photos' previews and thorough features are in memory together
_ORDERLY = 0.3  # share of the photos that are linked to the next, if their order is that of shooting
_FEW_PHOTOS = 30  # so few that trying each with the next costs little, even if their order means nothing

_Step = Callable[[Linker, Sequence[Key]], None]


class MatchGraph:
    def __init__(self, photos: Mapping[int, Photo], shelf: Shelf, options: Options, workers: Workers) -> None:
        self.photos, self.shelf, self.options, self.workers = photos, shelf, options, workers
        self.tried: set[Key] = set()
        self.links: dict[Key, Pair] = {}  # without their points
        self.weights: dict[Key, float] = {}

    @property
    def groups(self) -> list[list[int]]:
        return components(self.photos, self.links.values())

    def link(self) -> None:
        """Looks within each sitting, then across the folder in case a clock was wrong, then harder at a few pairs."""
        found = sittings(self.photos.values())
        votes: dict[Key, int] = {}
        for photos in [*(sitting for sitting in found if len(sitting) < len(self.photos)), sorted(self.photos)]:
            votes = self._link_by(search(photos, self.shelf, self.options, self.workers)) | votes
        in_turn = self._in_turn(found)
        correlated: set[Key] = set()
        examined: set[Key] = set()
        unsettled = set(self.photos)
        while unsettled:  # each join brings new candidates
            before = set(self.links)
            self._escalate(Linker.correlate, self._bridges(votes, in_turn, unsettled, _ENDS), correlated)
            self._escalate(Linker.look_harder, self._bridges(votes, in_turn, unsettled, 0), examined)
            joined = {a for a, _ in self.links.keys() - before}
            unsettled = {photo for group in self.groups if joined.intersection(group) for photo in group}

    def _link_by(self, findings: Findings) -> dict[Key, int]:
        """Tests the pairs with the most matches, and gives the counts of all that may be worth a harder look."""

        def test(linker: Linker, keys: Sequence[Key]) -> None:
            linker.test({key: findings[key] for key in keys})

        def test_best(group_of: Mapping[int, int]) -> None:
            keys = sorted(best_partners(enough, group_of) - self.tried)
            self._run(test, [([key], []) for key in keys], "Matching")

        votes = findings.votes(fewest=_STRAY_HINT)
        enough = {key: count for key, count in votes.items() if count >= FEWEST_MATCHES}
        test_best({photo: photo for photo in self.photos})
        test_best(_first_of_each(self.groups))
        return votes

    def _in_turn(self, found: Sequence[Sequence[int]]) -> list[Key]:
        """The pairs that were shot one after the other: by the clock within a sitting, by name among the rest."""
        keys = []
        for photos in [*found, self.photos.keys() - {photo for sitting in found for photo in sitting}]:
            order = sorted(photos, key=lambda photo: (self.photos[photo].taken or 0, photo))
            steps = [(min(key), max(key)) for key in pairwise(order)]
            if len(order) <= _FEW_PHOTOS or sum(key in self.links for key in steps) >= _ORDERLY * len(steps):
                keys += steps
        return keys

    def _bridges(self, votes: Mapping[Key, int], in_turn: Iterable[Key], unsettled: set[int], ends: int) -> set[Key]:
        """The pairs from one camera that are most likely to join an unsettled photo's group to another.

        Matches may say only which groups belong together, so a few loose `ends` of those are paired too.
        """
        group_of, linked = _first_of_each(self.groups), neighbours(self.links.values())

        def might_join(key: Key) -> bool:
            a, b = (self.photos[photo] for photo in key)
            is_open = group_of[a.id] != group_of[b.id] and not unsettled.isdisjoint(key)
            return is_open and a.camera == b.camera and 0.99 < a.diagonal / b.diagonal < 1.01

        hints = {
            key: count
            for key, count in votes.items()
            if might_join(key) and (count >= _GROUP_HINT or not all(linked[photo] for photo in key))
        }
        best = best_partners(hints, group_of, _BRIDGES)
        loose = {group[0]: sorted(group, key=lambda photo: len(linked[photo]))[:ends] for group in self.groups}
        others = [(min(key), max(key)) for a, b in best for key in product(loose[group_of[a]], loose[group_of[b]])]
        return best.union(filter(might_join, [*in_turn, *others]))

    def _escalate(self, step: _Step, bridges: set[Key], done: set[Key]) -> None:
        """Each linker gets pairs of one would-be panorama, and the links around them, from which it learns the lens."""
        keys = sorted(bridges - done)
        done.update(keys)
        linked = neighbours(self.links.values())
        joined = _first_of_each(components(self.photos, [*self.links.values(), *(Pair(*key) for key in keys)]))
        tasks = []
        for _, run in groupby(sorted(keys, key=lambda key: joined[key[0]]), lambda key: joined[key[0]]):
            waiting = list(run)
            for start in range(0, len(waiting), _AT_ONCE):
                some = waiting[start : start + _AT_ONCE]
                known = {link.key for key in some for photo in key for link in list(linked[photo].values())[:2]}
                tasks.append((some, sorted(known)))
        self._run(step, tasks, "Looking harder")

    def _run(self, step: _Step, tasks: Sequence[tuple[Sequence[Key], Sequence[Key]]], label: str) -> None:
        """Each task is some pairs to try, and some that are known."""
        threads = Workers(max(1, self.workers.jobs // max(1, len(tasks))))

        def run(task: tuple[Sequence[Key], Sequence[Key]]) -> list[tuple[Pair, float]]:
            keys, known = task
            previews = {photo: self.shelf.get("preview", photo) for photo in sorted(set().union(*keys, *known))}
            linker = Linker(previews, self.options, threads)
            linker.add(self.shelf.get("pair", key) for key in known)
            step(linker, keys)
            pairs = [linker.pairs[key] for key in keys if key in linker.pairs]
            return [
                (pair, 0 if pair.rejection else agreement(previews[pair.a], previews[pair.b], pair)) for pair in pairs
            ]

        with closing(self.workers.stream(run, tasks, ahead=4 * self.workers.jobs)) as results:
            for pair, weight in chain.from_iterable(self.workers.counted(results, label, len(tasks))):
                self.shelf.put("pair", pair.key, pair)
                self.tried.add(pair.key)
                if not pair.rejection:
                    self.links[pair.key] = Pair(pair.a, pair.b, b_from_a=pair.b_from_a)
                    self.weights[pair.key] = weight


def _first_of_each(groups: Iterable[Sequence[int]]) -> dict[int, int]:
    """For each photo, the first of its group."""
    return {photo: group[0] for group in groups for photo in group}
