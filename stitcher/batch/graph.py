"""The match graph of one folder. Pixels and points stay on the shelf; only the graph is in memory."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, groupby

from stitcher.match.escalation import escalate
from stitcher.match.hints import FAINTEST_HINT, Hints, likely_steps, over_chance
from stitcher.match.matcher import Matcher
from stitcher.match.pairs import FEWEST_MATCHES
from stitcher.match.search import search
from stitcher.match.store import DiskStore
from stitcher.match.time_clusters import time_clusters
from stitcher.match.weights import weight_of
from stitcher.model.alignment import Key, Pair
from stitcher.model.graph import best_partners, components, first_of_each, neighbours
from stitcher.model.options import Options
from stitcher.model.view import View
from stitcher.runtime.workers import Workers

_AT_ONCE = 8  # pairs; their photos' previews and thorough features are in memory together

_Step = Callable[[Matcher, Sequence[Key]], None]


class MatchGraph:
    def __init__(self, photos: Mapping[int, View], store: DiskStore, options: Options, workers: Workers) -> None:
        self.photos, self.store, self.options, self.workers = photos, store, options, workers
        self.tried: set[Key] = set()
        self.links: dict[Key, Pair] = {}  # without their points
        self.weights: dict[Key, float] = {}

    @property
    def groups(self) -> list[list[int]]:
        return components(self.photos, self.links.values())

    def link(self) -> None:
        """Looks within each sitting, then across the folder in case a clock was wrong, then harder at a few pairs."""
        found = time_clusters(self.photos.values())
        votes: dict[Key, int] = {}
        for photos in [*(sitting for sitting in found if len(sitting) < len(self.photos)), sorted(self.photos)]:
            votes = self._link_among(photos) | votes
        hints = Hints(self.photos, votes, likely_steps(self.photos, found, self.links))
        escalate(
            lambda: self.groups,
            (partial(self._try, Matcher.correlate), lambda grown: hints.bridges(self.links, grown, widely=True)),
            (partial(self._try, Matcher.look_harder), lambda grown: hints.bridges(self.links, grown)),
        )

    def _link_among(self, photos: Sequence[int]) -> dict[Key, int]:
        """Tests the pairs with the most matches, and gives the counts of all that may be worth a harder look."""

        def test(matcher: Matcher, keys: Sequence[Key]) -> None:
            matcher.test({key: findings[key] for key in keys})

        def test_best(group_of: Mapping[int, int]) -> None:
            keys = sorted(best_partners(enough, group_of) - self.tried)
            self._run(test, [([key], []) for key in keys], "Matching")

        findings = search(photos, self.store, self.options, self.workers)
        votes = findings.votes(fewest=FAINTEST_HINT)
        enough = {key: count for key, count in votes.items() if count >= FEWEST_MATCHES}
        test_best({photo: photo for photo in self.photos})
        test_best(first_of_each(self.groups))
        return over_chance(votes, photos, first_of_each(self.groups))

    def _try(self, step: _Step, keys: Sequence[Key]) -> None:
        """Each linker gets pairs of one would-be panorama, and the links around them, from which it learns the lens."""
        linked = neighbours(self.links.values())
        joined = first_of_each(components(self.photos, [*self.links.values(), *(Pair(*key) for key in keys)]))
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
            previews = {photo: self.store.get("preview", photo) for photo in sorted(set().union(*keys, *known))}
            matcher = Matcher(previews, self.options, threads)
            matcher.add(self.store.get("pair", key) for key in known)
            step(matcher, keys)
            pairs = [matcher.pairs[key] for key in keys if key in matcher.pairs]
            return [
                (pair, 0 if pair.rejection else weight_of(previews[pair.a], previews[pair.b], pair)) for pair in pairs
            ]

        with closing(self.workers.stream(run, tasks, ahead=4 * self.workers.jobs)) as results:
            for pair, weight in chain.from_iterable(self.workers.counted(results, label, len(tasks))):
                self.store.put("pair", pair.key, pair)
                self.tried.add(pair.key)
                if not pair.rejection:
                    self.links[pair.key] = Pair(pair.a, pair.b, b_from_a=pair.b_from_a)
                    self.weights[pair.key] = weight
