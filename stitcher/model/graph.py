"""The graph whose nodes are photos and whose edges are the pairs that overlap.

scipy has these searches too, but takes longer to import than a small job takes to run.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from stitcher.model.alignment import Key, Pair

Tree = list[tuple[int, int, Pair]]  # (placed photo, new photo, their link), in an order of growth

_PARTNERS = 4  # pairs tried for each photo
_LEAST_SHARE = 0.15  # of a photo's best match count; a partner below this is rarely real, and cameras find it later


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


def best_partners(votes: Mapping[Key, int], group_of: Mapping[int, int], count: int = _PARTNERS) -> set[Key]:
    """For each group, its few pairs with other groups that have the most votes."""
    partners: dict[int, list[Key]] = defaultdict(list)
    for key in sorted(votes, key=lambda key: -votes[key]):
        if group_of[key[0]] != group_of[key[1]]:
            for photo in key:
                partners[group_of[photo]].append(key)
    return {key for keys in partners.values() for key in keys[:count] if votes[key] >= _LEAST_SHARE * votes[keys[0]]}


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
