"""Lays the match graph out on a page."""

from collections.abc import Sequence

import numpy as np

from stitcher.model.alignment import Pair
from stitcher.runtime.arrays import Floats

_STEPS = 60  # of stress majorisation, which starts near its goal
_JITTER = 0.01  # links; parts the photos that the scaling puts on one spot


def graph_layout(photos: Sequence[int], links: Sequence[Pair]) -> Floats:
    """Places (n, 2) whose distances are near the numbers of links between them: stress majorisation (Gansner et al.,
    2004) from a classical scaling. The longer axis comes first.
    """
    from scipy.sparse import coo_array, csgraph

    count = len(photos)
    ends = np.searchsorted(photos, [link.key for link in links]).reshape(-1, 2)
    hops = csgraph.shortest_path(coo_array((np.ones(len(ends)), ends.T), shape=(count, count)).tocsr(), directed=False)
    hops = np.minimum(hops, max(2, 0.5 * hops[np.isfinite(hops)].max() + 1), where=np.isinf(hops), out=hops)
    centring = np.eye(count) - 1 / count
    values, vectors = np.linalg.eigh(-0.5 * centring @ hops**2 @ centring)
    places = (vectors * np.sqrt(np.abs(values)))[:, :-3:-1] + np.random.default_rng(0).normal(0, _JITTER, (count, 2))
    weights = (1 - np.eye(count)) / np.maximum(hops, 1) ** 2
    for _ in range(_STEPS):
        apart = places[:, None] - places
        wanted = places + apart * (hops / (np.linalg.norm(apart, axis=-1) + 1e-9))[..., None]
        places = (places + (weights[..., None] * wanted).sum(1) / weights.sum(1)[:, None]) / 2
    return np.asarray(places - places.min(0))
