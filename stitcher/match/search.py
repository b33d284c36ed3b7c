"""Matches the features of any number of photos through FLANN, at near-linear cost.

Among many photos, features are dealt into shards by the nearest of a few typical descriptors, as in an inverted file
(Sivic and Zisserman, 2003). Two sightings of one point mostly land in one shard, so each shard is matched alone.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import cv2
import numpy as np

from stitcher.match.features import Features, as_vectors, is_binary
from stitcher.model.alignment import Key, Matches
from stitcher.model.options import Options
from stitcher.runtime.arrays import Floats, Integers, Mask, Pixels
from stitcher.runtime.workers import Workers

T = TypeVar("T")

_Parameters = dict[str, bool | int | float | str]
_KD_TREES: _Parameters = {"algorithm": 1, "trees": 2}
_LSH: _Parameters = {"algorithm": 6, "table_number": 6, "multi_probe_level": 1}
_SEARCH: _Parameters = {"checks": 32}
_NEIGHBOURS = 8  # the feature itself, its sightings in a few other photos, and a stranger to compare them with
_SHARD = 100_000  # features; FLANN takes 50 MB for them


@dataclass(frozen=True)
class Findings:
    """All matches in a few arrays; an object for each pair would take ten times the memory."""

    codes: Integers  # (n,), sorted: photo a in the high 32 bits and b in the low
    features: Integers  # (n, 2): the rows of `points` that match
    points: Floats

    def votes(self) -> dict[Key, int]:
        """The number of matches of each pair that has more than one."""
        codes, counts = np.unique(self.codes, return_counts=True)
        return {divmod(code, 1 << 32): count for code, count in np.c_[codes, counts][counts > 1].tolist()}

    def __getitem__(self, key: Key) -> Matches:
        first, end = np.searchsorted(self.codes, (key[0] << 32 | key[1]) + np.arange(2))
        return Matches(*self.points[self.features[first:end].T])


def search(features: Mapping[int, Features], options: Options, workers: Workers) -> Findings:
    """The matches that pass the ratio test, for all pairs (a, b) with a < b."""
    photos = sorted(features)
    descriptors = np.concatenate([features[photo].descriptors for photo in photos])
    owners = np.repeat(photos, [len(features[photo]) for photo in photos]).astype(np.int64)
    matched = [np.zeros((0, 2), int)]
    for rows in _shards(descriptors, options.seed):
        if len(rows) >= _NEIGHBOURS:
            matched.append(rows[_matched(descriptors[rows], owners[rows], options, workers)])
    ends = np.concatenate(matched)
    codes = owners[ends[:, 0]] << 32 | owners[ends[:, 1]]
    order = np.argsort(codes, kind="stable")
    return Findings(codes[order], ends[order], np.concatenate([features[photo].points for photo in photos]))


def _matched(descriptors: Pixels, owners: Integers, options: Options, workers: Workers) -> Integers:
    """Pairs (n, 2) of rows. A match must be the nearest from both its ends, and pass the test from one."""
    count, binary = len(owners), is_binary(descriptors)
    vectors = descriptors if binary else descriptors.astype(np.float32)
    key_bits = int(np.log2(count)) + 2  # keeps a hash bucket small however many photos there are
    index = _seeded(
        options.seed, lambda: cv2.flann.Index(vectors, {**_LSH, "key_size": key_bits} if binary else _KD_TREES)
    )

    def nearest_of(rows: Integers) -> Integers:
        nearest, distances = index.knnSearch(vectors[rows], _NEIGHBOURS, params=_SEARCH)
        own = owners[rows, None]
        seen_in = np.where(nearest >= 0, owners.take(np.asarray(nearest)), own)  # LSH may find too few
        distances = np.where(nearest >= 0, distances if binary else np.sqrt(distances), 0)
        is_nearest, passed = _ratio_test(seen_in, distances, options.ratio)
        query, rank = np.nonzero(is_nearest & (seen_in != own))
        low, high = np.sort([rows[query], nearest[query, rank]], axis=0)
        return np.array([low * count + high, passed[query, rank]])

    parts = np.array_split(np.arange(count), min(workers.jobs, count))
    codes, passed = np.concatenate(workers.map(nearest_of, parts), axis=1)
    distinct, counts = np.unique(codes, return_counts=True)
    return np.column_stack(np.divmod(distinct[(counts == 2) & np.isin(distinct, codes[passed > 0])], count))


def _ratio_test(seen_in: Integers, distances: Floats, ratio: float) -> tuple[Mask, Mask]:
    """On rows of neighbours sorted by distance: which is the nearest in its photo, and which passes Lowe's test there.

    Across photos, a point seen three times would reject itself. Where a photo has only one neighbour in the row,
    its second is at least as far as the row's last.
    """
    same_photo = seen_in[:, :, None] == seen_in[:, None]
    later = np.triu(np.ones(same_photo.shape[1:], bool), 1)
    second = np.where(same_photo & later, distances[:, None], distances.max(1)[:, None, None]).min(2)
    return ~(same_photo & later.T).any(2), distances < ratio * second


def _shards(descriptors: Pixels, seed: int) -> list[Integers]:
    """The rows of each shard."""
    count = math.ceil(len(descriptors) / _SHARD)
    if count <= 1:
        return [np.arange(len(descriptors))]
    sample, stop = as_vectors(descriptors[:: 8 * count]), (cv2.TERM_CRITERIA_COUNT, 8, 0)
    centres = _seeded(seed, lambda: cv2.kmeans(sample, count, None, stop, 1, cv2.KMEANS_PP_CENTERS)[2])
    shard_of = np.concatenate(
        [
            ((centres**2).sum(1) - 2 * as_vectors(some) @ centres.T).argmin(1)
            for some in np.array_split(descriptors, count)
        ]
    )
    return [np.flatnonzero(shard_of == shard) for shard in range(count)]


def _seeded(seed: int, work: Callable[[], T]) -> T:
    """OpenCV has a random generator for each thread. A thread of our own leaves the caller's as it was."""

    def run() -> T:
        cv2.setRNGSeed(seed)
        return work()

    with Workers().pool() as pool:
        return pool.submit(run).result()
