"""Matches the features of any number of photos through one FLANN index, so the cost is near-linear."""

from collections.abc import Mapping

import cv2
import numpy as np

from stitcher.match.features import Features
from stitcher.model.alignment import Matches
from stitcher.runtime.arrays import Floats, Integers, Mask
from stitcher.runtime.workers import Workers

_Parameters = dict[str, bool | int | float | str]
_KD_TREES: _Parameters = {"algorithm": 1, "trees": 2}
_LSH: _Parameters = {"algorithm": 6, "table_number": 6, "multi_probe_level": 1}
_SEARCH: _Parameters = {"checks": 32}
_NEIGHBOURS = 8  # the feature itself, its sightings in a few other photos, and a stranger to compare them with


def match(
    features: Mapping[int, Features], ratio: float, seed: int, workers: Workers
) -> dict[tuple[int, int], Matches]:
    """The matches that pass the ratio test, for each pair (a, b) with a < b that has any."""
    features = {photo: found for photo, found in sorted(features.items()) if len(found)}
    if len(features) < 2 or sum(map(len, features.values())) < _NEIGHBOURS:
        return {}
    descriptors = np.concatenate([found.descriptors for found in features.values()])
    points = np.concatenate([found.points for found in features.values()])
    owners = np.repeat(list(features), [len(found) for found in features.values()])
    binary = descriptors.dtype == np.uint8
    cv2.setRNGSeed(seed)  # FLANN builds its index from OpenCV's generator, of which each thread has its own
    key_bits = int(np.log2(len(descriptors))) + 2  # keeps a hash bucket small however many photos there are
    index = cv2.flann.Index(descriptors, {**_LSH, "key_size": key_bits} if binary else _KD_TREES)

    def search(photo: int) -> Integers:
        first, end = np.searchsorted(owners, [photo, photo + 1])
        nearest, distances = index.knnSearch(descriptors[first:end], _NEIGHBOURS, params=_SEARCH)
        seen_in = np.where(nearest >= 0, owners.take(np.asarray(nearest)), photo)  # LSH may find too few
        distances = np.where(nearest >= 0, distances if binary else np.sqrt(distances), 0)
        is_nearest, passed = _ratio_test(seen_in, distances, ratio)
        query, rank = np.nonzero(is_nearest & (seen_in != photo))
        low, high = np.sort([first + query, nearest[query, rank]], axis=0)
        return np.array([low * len(owners) + high, passed[query, rank]])

    # A match must be the nearest from both its ends, and pass the test from one.
    codes, passed = np.concatenate(workers.map(search, features), axis=1)
    distinct, counts = np.unique(codes, return_counts=True)
    in_a, in_b = np.divmod(distinct[(counts == 2) & np.isin(distinct, codes[passed > 0])], len(owners))
    keys = owners[in_a] * (owners[-1] + 1) + owners[in_b]
    order = np.argsort(keys, kind="stable")
    return {
        (int(owners[in_a[run[0]]]), int(owners[in_b[run[0]]])): Matches(points[in_a[run]], points[in_b[run]])
        for run in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
        if len(run)
    }


def _ratio_test(seen_in: Integers, distances: Floats, ratio: float) -> tuple[Mask, Mask]:
    """On rows of neighbours sorted by distance: which is the nearest in its photo, and which passes Lowe's test there.

    Across photos, a point seen three times would reject itself. Where a photo has only one neighbour in the row,
    its second is at least as far as the row's last.
    """
    same_photo = seen_in[:, :, None] == seen_in[:, None]
    later = np.triu(np.ones(same_photo.shape[1:], bool), 1)
    second = np.where(same_photo & later, distances[:, None], distances.max(1)[:, None, None]).min(2)
    return ~(same_photo & later.T).any(2), distances < ratio * second
