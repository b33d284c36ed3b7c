"""Which pairs deserve a harder look. One costs as much as reading ten photos, and most groups are rightly apart."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations, product

from stitcher.match.order import consecutive, is_orderly
from stitcher.model.alignment import Key, Pair
from stitcher.model.graph import best_partners, components, first_of_each, neighbours
from stitcher.model.view import View

FAINTEST_HINT = 2  # matches; enough for a photo with no link at all
_GROUP_HINT = 3  # matches between two photos that both have links
_OVER_CHANCE = 2  # times the matches of the average unlinked pair, which are many in a small folder
_BRIDGES = 2  # pairs for each group, in each round
_ENDS = 2  # of a row
_FEW_GROUPS = 3  # from one camera: so few that a stray can be tried at the ends of each
_FEW_PHOTOS = 30  # so few that a stray can be tried with the next, even if their order means nothing
_SIZE_STEP = 100  # pixels of the diagonal by which the photos of one kind may differ


@dataclass(frozen=True)
class Hints:
    photos: Mapping[int, View]
    votes: Mapping[Key, int]
    steps: Sequence[Key]

    def bridges(self, links: Mapping[Key, Pair], unsettled: set[int], widely: bool = False) -> set[Key]:
        """The pairs from one camera that are most likely to join an unsettled photo's group to another.

        Matches may say only which groups belong together, so `widely` pairs the loose ends of those too.
        """
        groups, linked = components(self.photos, links.values()), neighbours(links.values())
        group_of = first_of_each(groups)
        ends = {group[0]: sorted(group, key=lambda photo: len(linked[photo]))[:_ENDS] for group in groups}

        def might_join(key: Key) -> bool:
            a, b = key
            return group_of[a] != group_of[b] and not unsettled.isdisjoint(key) and self._kind(a) == self._kind(b)

        votes = {
            key: count
            for key, count in self.votes.items()
            if might_join(key) and (count >= _GROUP_HINT or not all(linked[photo] for photo in key))
        }
        best = best_partners(votes, group_of, _BRIDGES)
        meetings = [(group_of[a], group_of[b]) for a, b in best if widely]
        of_kind = defaultdict(list)
        for first in ends:
            of_kind[self._kind(first)].append(first)
        for firsts in of_kind.values():
            if len(firsts) <= _FEW_GROUPS:
                meetings += [(stray, other) for stray, other in permutations(firsts, 2) if not linked[stray]]
        at_ends = [(min(key), max(key)) for a, b in meetings for key in product(ends[a], ends[b])]
        return best.union(filter(might_join, [*self.steps, *at_ends]))

    def _kind(self, id: int) -> tuple[str, int]:
        """Equal for photos of one camera, held either way, and mostly for scans that were trimmed a little."""
        return self.photos[id].camera, round(self.photos[id].diagonal / _SIZE_STEP)


def over_chance(votes: Mapping[Key, int], photos: Sequence[int], group_of: Mapping[int, int]) -> dict[Key, int]:
    """The counts of matches between groups that stand out among those of these photos."""
    apart = {key: count for key, count in votes.items() if group_of[key[0]] != group_of[key[1]]}
    sizes = Counter(group_of[photo] for photo in photos).values()
    chance = sum(apart.values()) / max((len(photos) ** 2 - sum(size**2 for size in sizes)) / 2, 1)
    return {key: count for key, count in apart.items() if count >= _OVER_CHANCE * chance}


def likely_steps(
    photos: Mapping[int, View], time_clusters: Sequence[Sequence[int]], links: Mapping[Key, Pair]
) -> list[Key]:
    """The pairs that were shot one after the other: by the clock within a sitting, and by name among the rest."""
    keys, linked = [], neighbours(links.values())
    for some in [*time_clusters, photos.keys() - {photo for sitting in time_clusters for photo in sitting}]:
        steps = consecutive(photos[photo] for photo in some)
        if is_orderly(steps, links):
            keys += steps
        elif len(some) <= _FEW_PHOTOS:
            keys += [(a, b) for a, b in steps if not (linked[a] and linked[b])]
    return keys
