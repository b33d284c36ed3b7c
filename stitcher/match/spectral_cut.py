"""Splits the match graph where only a false link, which has little weight, holds it together."""

from collections.abc import Mapping, Sequence

import numpy as np

from stitcher.match.weights import LEAST_WEIGHT
from stitcher.model.alignment import Key
from stitcher.runtime.arrays import Floats

_WEAK_CUT = 0.25  # of the weight of a usual link on either side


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
    from scipy.sparse import coo_array, csgraph, linalg

    adjacency = coo_array((weights, ends.T), shape=(count, count))
    laplacian = csgraph.laplacian(adjacency + adjacency.T).tocsc()
    start = np.cos(np.arange(count))  # any fixed one, so that the result is the same each time
    values, vectors = linalg.eigsh(laplacian, k=2, sigma=-(LEAST_WEIGHT**2), v0=start)
    return np.asarray(vectors[:, values.argmax()])
