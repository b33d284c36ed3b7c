"""The graph whose nodes are photos and whose edges are the pairs that overlap.

scipy has these searches too, but takes longer to import than a small job takes to run.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

from stitcher.geometry.lens import Lens
from stitcher.model.alignment import Key, Pair
from stitcher.model.view import View

HAND_DRIFT = 0.07  # of the diagonal, between two shots of one view

Tree = list[tuple[int, int, Pair]]  # (placed photo, new photo, their link), in an order of growth


@dataclass(frozen=True)
class ViewGraph:
    views: Mapping[int, View]
    pairs: Mapping[Key, Pair]  # all that were compared, the rejected ones included
    lenses: Mapping[int, Lens] = field(default_factory=dict)  # first values for the fisheyes among them
    is_free_of_strays: bool = False  # its largest group was matched with no other photo at hand
    corners: Mapping[int, complex] = field(default_factory=dict)  # in pixels, of the tiles that a stage holds together

    @cached_property
    def links(self) -> list[Pair]:
        return [pair for _, pair in sorted(self.pairs.items()) if not pair.rejection]

    @cached_property
    def repeats(self) -> list[Pair]:
        """The links between photos of one view."""
        return [link for link in self.links if _is_repeat(link, self.views[link.b])]

    @cached_property
    def groups(self) -> list[list[int]]:
        return components(self.views, self.links)

    @property
    def panoramas(self) -> list[list[int]]:
        """The groups, with those on one stage taken together."""
        staged = [sorted(self.corners)] if self.corners else []
        return staged + [group for group in self.groups if group[0] not in self.corners]

    def among(self, photos: Iterable[int]) -> "ViewGraph":
        views = {photo: self.views[photo] for photo in sorted(photos)}
        pairs = {(a, b): pair for (a, b), pair in self.pairs.items() if a in views and b in views}
        corners = {photo: corner for photo, corner in self.corners.items() if photo in views}
        lenses = {photo: lens for photo, lens in self.lenses.items() if photo in views}
        return replace(self, views=views, pairs=pairs, corners=corners, lenses=lenses)

    def with_pairs(self, pairs: Iterable[Pair | None]) -> "ViewGraph":
        """These take the place of earlier findings on the same photos."""
        return replace(self, pairs={**self.pairs, **{pair.key: pair for pair in pairs if pair}})


def _is_repeat(link: Pair, view: View) -> bool:
    moves = abs((link.points.in_b - link.points.in_a) @ (1, 1j))
    return bool((moves < HAND_DRIFT * view.diagonal).sum() > 0.9 * len(moves))


def neighbours(links: Iterable[Pair]) -> dict[int, dict[int, Pair]]:
    linked: dict[int, dict[int, Pair]] = defaultdict(dict)
    for link in links:
        linked[link.a][link.b] = linked[link.b][link.a] = link
    return linked


def hops_from(start: int, linked: Mapping[int, Mapping[int, Pair]], most: float = float("inf")) -> dict[int, int]:
    """The photos within `most` links of `start`, and how many links away each is."""
    hops, queue = {start: 0}, [start]
    for photo in queue:
        if hops[photo] < most:
            fresh = [other for other in linked.get(photo, ()) if other not in hops]
            hops.update(dict.fromkeys(fresh, hops[photo] + 1))
            queue += fresh
    return hops


def components(photos: Iterable[int], links: Iterable[Pair]) -> list[list[int]]:
    """The groups of photos that hang together, largest first."""
    linked, groups = neighbours(links), []
    seen: set[int] = set()
    for photo in sorted(photos):
        if photo not in seen:
            groups.append(sorted(hops_from(photo, linked)))
            seen.update(groups[-1])
    return sorted(groups, key=len, reverse=True)


def first_of_each(groups: Iterable[Sequence[int]]) -> dict[int, int]:
    """For each photo, the first of its group."""
    return {photo: group[0] for group in groups for photo in group}


def consecutive(photos: Iterable[int]) -> list[Key]:
    """The pairs that were probably shot one after the other, since ids follow the clock and then the names."""
    return list(pairwise(sorted(photos)))


def spanning_tree(links: Iterable[Pair], trust: Mapping[Key, float]) -> Tree:
    """The most trusted links that reach all photos (Prim)."""
    linked = neighbours(links)
    root = max(linked, key=lambda photo: (len(linked[photo]), -photo))
    tree, placed, frontier = [], set(), [(0.0, root, root)]
    while frontier:
        _, parent, photo = heapq.heappop(frontier)
        if photo in placed:
            continue
        placed.add(photo)
        if photo != root:
            tree.append((parent, photo, linked[parent][photo]))
        for other, link in linked[photo].items():
            heapq.heappush(frontier, (-trust[link.key], photo, other))
    return tree
