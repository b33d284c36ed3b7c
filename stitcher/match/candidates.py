"""Which pairs deserve a harder look. One costs as much as reading several photos, and many groups are rightly apart."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np

from stitcher.model.alignment import Key, Pair
from stitcher.model.graph import ViewGraph, consecutive, first_of_each, neighbours
from stitcher.model.priors import gimbal_rotations, metres
from stitcher.model.view import View

_PARTNERS = 4  # pairs tried for each photo, or for each group that stays apart
_LEAST_SHARE = 0.15  # of a photo's best match count; a partner below this is rarely real, and cameras find it later
_PAUSE = 120  # seconds between two frames of one panorama: enough to move a tripod's head and wait for a passer-by
_STEP = 200  # metres between them: a drone's stride, or a poor GPS fix
_METRES_PER_RADIAN = 10  # a turn counts as so long a move; far more than a hovering drone drifts
_FEW, _MANY = 16, 128  # photos: so few that all may be looked at again; so many that only hints are followed
_THIN_OVERLAP = 0.15  # share of a photo that a link's points span


def best_partners(votes: Mapping[Key, float], group_of: Mapping[int, int]) -> set[Key]:
    """For each group, its few pairs with other groups that have the most votes."""
    partners: dict[int, list[Key]] = defaultdict(list)
    for key in sorted(votes, key=lambda key: -votes[key]):
        if group_of[key[0]] != group_of[key[1]]:
            for photo in key:
                partners[group_of[photo]].append(key)
    return {
        key for keys in partners.values() for key in keys[:_PARTNERS] if votes[key] >= _LEAST_SHARE * votes[keys[0]]
    }


def pools(views: Mapping[int, View]) -> list[list[int]]:
    """Sets of photos that could be one panorama by what their headers say.

    Those that no clock ties together go by their camera and size; but a camera's lone snapshot belongs to nothing.
    """
    if len(views) <= _FEW:
        return [sorted(views)]
    found, alike = time_clusters(views.values()), defaultdict(list)
    for id in sorted(views.keys() - {photo for cluster in found for photo in cluster}):
        if views[id].taken is None or not views[id].focal_hint:
            alike[views[id].camera, round(math.log2(views[id].diagonal))].append(id)
    return found + list(alike.values())


def time_clusters(views: Iterable[View]) -> list[list[int]]:
    """DBSCAN (Ester et al., 1996). Two photos make a panorama, so any photo with a neighbour is a core point.

    Photos without a time, or without a neighbour, are in no cluster. An unknown place is near every other.
    """
    dated = sorted((view for view in views if view.taken is not None), key=lambda view: view.taken or 0)
    times, places = np.array([view.taken for view in dated], float), metres(dated)
    firsts, ends = np.searchsorted(times, times - _PAUSE), np.searchsorted(times, times + _PAUSE, "right")
    free, found = np.ones(len(dated), bool), []
    for start in range(len(dated)):
        cluster, free[start] = [start] if free[start] else [], False
        for core in cluster:
            near = firsts[core] + np.flatnonzero(free[firsts[core] : ends[core]])
            near = near[~(np.linalg.norm(places[near] - places[core], axis=1) > _STEP)]
            free[near] = False
            cluster += near.tolist()
        if len(cluster) > 1:
            found.append(sorted(dated[index].id for index in cluster))
    return found


def steps(graph: ViewGraph, pools: Sequence[Sequence[int]]) -> set[Key]:
    """The pairs between groups that were shot one after the other, where the order means something."""
    group_of, keys = first_of_each(graph.groups), set()
    for pool in pools:
        apart = [(a, b) for a, b in consecutive(pool) if group_of[a] != group_of[b]]
        within = [key for key in consecutive(pool) if group_of[key[0]] == group_of[key[1]]]
        if len(pool) <= _MANY or within or not graph.links:
            keys.update(apart)
            # A raster scan starts each row below the start of the last.
            keys.update((group_of[a], b) for a, b in apart if group_of[b] == b and group_of[a] < a)
    return keys


def nearby(graph: ViewGraph, pools: Sequence[Sequence[int]]) -> set[Key]:
    """The pairs between groups that are nearest by GPS, or from one spot by their gimbal."""
    group_of, closeness = first_of_each(graph.groups), {}
    for pool in pools:
        views, groups = [graph.views[photo] for photo in pool], np.array([group_of[photo] for photo in pool])
        poses = np.nan_to_num(np.hstack([metres(views), _METRES_PER_RADIAN * gimbal_rotations(views)[:, 2]]))
        for k in np.flatnonzero(poses.any(1) & (groups != np.bincount(groups).argmax())).tolist():
            distances = np.where(groups != groups[k], np.linalg.norm(poses - poses[k], axis=1), np.inf)
            for other in np.argsort(distances)[:_PARTNERS].tolist():
                closeness[pool[min(k, other)], pool[max(k, other)]] = 1 / (1 + distances[other])
    return best_partners({key: value for key, value in closeness.items() if value > 1 / _STEP}, group_of)


def likely(graph: ViewGraph, votes: Mapping[Key, int], pools: Sequence[Sequence[int]]) -> set[Key]:
    """The pairs between groups with the most matches: within a pool, or with far more than chance gives."""
    pool_of, chance = first_of_each(pools), 2 * np.median([*votes.values(), 1])
    hinted = {(a, b): n for (a, b), n in votes.items() if pool_of.get(a, a) == pool_of.get(b, b) or n > chance}
    return best_partners(hinted, first_of_each(graph.groups))


def loose(graph: ViewGraph, pools: Sequence[Sequence[int]]) -> set[int]:
    """The photos among which a new search may join groups: strays and the ends of rows, or all if overlaps are thin."""
    group_of, linked, photos = first_of_each(graph.groups), neighbours(graph.links), set()
    for pool in pools:
        if len({group_of[photo] for photo in pool}) > 1:
            links = [link for photo in pool for link in linked[photo].values()]
            spans = [np.ptp(link.points.in_a, axis=0).prod() / graph.views[link.a].box.area for link in links]
            is_thin = not spans or np.median(spans) < _THIN_OVERLAP
            ends = sum(len(linked[photo]) < 2 for photo in pool)
            count = _MANY if is_thin else ends + _PARTNERS if len(pool) <= _MANY else 0
            photos.update(sorted(pool, key=lambda photo: len(linked[photo]))[:count])
    return photos


def tile_pairs(graph: ViewGraph, pools: Sequence[Sequence[int]]) -> set[Key]:
    """Where a stage may have moved: pairs of one size between groups, those near in order first."""
    group_of, linked, keys = first_of_each(graph.groups), neighbours(graph.links), set[Key]()
    for pool in pools:
        tiles = [graph.views[photo] for photo in pool if not graph.views[photo].focal_hint]
        links = [link for photo in pool for link in linked[photo].values()]
        if len(tiles) <= _MANY and (not links or np.mean([is_slide(link, graph) for link in links]) >= 0.5):
            pairs = ((a, b) for gap in range(1, len(tiles)) for a, b in zip(tiles, tiles[gap:], strict=False))
            apart = ((a.id, b.id) for a, b in pairs if group_of[a.id] != group_of[b.id] and a.box == b.box)
            keys.update(islice(apart, _MANY))
    return keys


def is_slide(link: Pair, graph: ViewGraph) -> bool:
    """Whether all points moved far, and alike."""
    shifts = (link.points.in_b - link.points.in_a) @ (100, 100j) / graph.views[link.a].diagonal
    return bool(np.abs(shifts - shifts.mean()).mean() < 0.7 < abs(shifts.mean()) / 10)
