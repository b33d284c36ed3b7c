"""Splits the view graph where only a false link holds it together.

A poster or a logo that is seen in two scenes matches perfectly, but the rest of the overlap that it implies does not.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from stitcher.image.filters import coarse_overlap
from stitcher.match.tracking import homography_guess
from stitcher.model.alignment import Key, Pair, Preview, Rejection
from stitcher.model.graph import ViewGraph, components, consecutive, neighbours
from stitcher.runtime import lazy
from stitcher.runtime.arrays import Floats

sparse = lazy.module("scipy.sparse")

_ORDERLY = 0.5  # share of the photos that are linked to the next; a shuffled row of ten reaches 0.2
_WEAK_CUT = 0.2  # of the weight of a usual link on either side


def without_weak_links(graph: ViewGraph, previews: Mapping[int, Preview]) -> ViewGraph:
    linked, waiting, cut = neighbours(graph.links), [group for group in graph.groups if len(group) >= 4], set()
    # A poster's patches are found again. Where none are, between shots in a known order, the cause is parallax.
    steps = [linked[a][b] for a, b in consecutive(graph.views) if b in linked[a]]
    is_orderly = len(steps) > _ORDERLY * (len(graph.views) - 1)
    weights = {link.key: 1.0 for link in steps if is_orderly and not link.agreement}
    while waiting:
        group = waiting.pop()
        links = {link.key: link for photo in group for link in linked[photo].values() if link.key not in cut}
        for (a, b), link in links.items():
            weights[a, b] = weights.get((a, b)) or _weight(previews[a], previews[b], link)
        if keys := weak_cut(group, {key: weights[key] for key in links}):
            cut.update(keys)
            waiting += components(group, [link for link in links.values() if link.key not in cut])
    return graph.with_pairs(replace(graph.pairs[key], rejection=Rejection.PARTIAL) for key in cut)


def _weight(a: Preview, b: Preview, link: Pair) -> float:
    """From 0 to 1: how far the photos agree over all that the link says both show.

    Either of two signs will do: the points span the overlap, as even under parallax; or coarse detail correlates.
    """
    if link.coverage**2 > 2 * _WEAK_CUT:
        return link.coverage**2
    (in_one, in_other), _ = coarse_overlap(a.grey, b.grey, homography_guess(link.b_from_a))
    correlation = in_one @ in_other / (np.linalg.norm(in_one) * np.linalg.norm(in_other) + 1e-9)
    return max(float(correlation), link.coverage, 0.03) ** 2


def weak_cut(group: Sequence[int], weights: Mapping[Key, float]) -> list[Key]:
    """The links that tie two panoramas of a connected group together; none if it is one panorama.

    Sorted by the Laplacian's second eigenvector (Fiedler, 1973), photos that are well tied lie side by side. So the
    lightest cut is looked for between each two neighbours in that order.
    """
    strength = np.array(list(weights.values()))
    if len(group) < 4 or strength.min() > _WEAK_CUT * strength.max():
        return []
    ends = np.searchsorted(group, list(weights))
    rank = np.argsort(np.argsort(_fiedler_vector(len(group), ends, strength), kind="stable"))
    low, high = np.sort(rank[ends], axis=1).T
    across = np.cumsum(np.bincount(low, strength, len(group)) - np.bincount(high, strength, len(group)))
    last = 1 + across[1:-2].argmin()  # of the first side; each side keeps two photos
    sides = strength[high <= last], strength[low > last]
    if not all(len(side) and across[last] < _WEAK_CUT * np.median(side) for side in sides):
        return []
    return [key for key, crosses in zip(weights, (low <= last) & (high > last), strict=True) if crosses]


def _fiedler_vector(count: int, ends: Floats, weights: Floats) -> Floats:
    adjacency = sparse.coo_array((weights, ends.T), shape=(count, count))
    laplacian = sparse.csgraph.laplacian(adjacency + adjacency.T).tocsc()
    start = np.cos(np.arange(count))  # any fixed one, so that the result is the same each time
    values, vectors = sparse.linalg.eigsh(laplacian, k=2, sigma=-1e-6, v0=start)
    return np.asarray(vectors[:, values.argmax()])
