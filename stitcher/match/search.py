"""Matches the features of any number of photos in bounded memory.

Features are dealt into shards by the nearest of a few typical descriptors, as in an inverted file (Sivic and
Zisserman, 2003). Two sightings of one point mostly land in one shard, so each shard is matched alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from stitcher.match.features import Features
from stitcher.match.matching import match
from stitcher.match.store import DiskStore
from stitcher.model.alignment import Key, Matches
from stitcher.model.options import Options
from stitcher.runtime.arrays import Floats, Integers
from stitcher.runtime.workers import Workers

_PHOTOS_PER_SHARD = 64  # as many features as this many photos have: some 16 MB
_SAMPLED_PHOTOS = 32  # whose descriptors stand for all
_KMEANS_STOP = (cv2.TERM_CRITERIA_COUNT, 8, 0)


@dataclass(frozen=True)
class Findings:
    """All matches in two arrays; an object for each pair would take ten times the memory."""

    codes: Integers  # (n,), sorted: photo a in the high 32 bits and b in the low
    points: Floats  # (n, 4): x and y in a, then in b

    def votes(self, fewest: int) -> dict[Key, int]:
        """The number of matches of the pairs that have at least so many."""
        codes, counts = np.unique(self.codes, return_counts=True)
        return {divmod(int(code), 1 << 32): int(count) for code, count in np.c_[codes, counts][counts >= fewest]}

    def __getitem__(self, key: Key) -> Matches:
        first, end = np.searchsorted(self.codes, [_code(key), _code(key) + 1])
        return Matches(*np.hsplit(self.points[first:end].astype(float), 2))


def search(photos: Sequence[int], store: DiskStore, options: Options, workers: Workers) -> Findings:
    codes, points = [np.zeros(0, np.int64)], [np.zeros((0, 4), np.float32)]
    shards = _deal(photos, store, options.seed)
    for shard in workers.counted(shards, "Searching", len(shards)):
        found = match(dict(store.all("shard", shard)), options.ratio, options.seed, workers)
        store.drop("shard", shard)
        if found:
            codes.append(np.repeat([_code(key) for key in found], [len(each) for each in found.values()]))
            points.append(np.vstack([np.hstack([each.in_a, each.in_b]) for each in found.values()], dtype=np.float32))
    order = np.argsort(all_codes := np.concatenate(codes), kind="stable")
    return Findings(all_codes[order], np.concatenate(points)[order])


def _deal(photos: Sequence[int], store: DiskStore, seed: int) -> list[int]:
    """Puts each photo's features on the shelf by shard, and gives the shards that got any."""
    centres, used = _centres(photos, store, seed), set()
    for photo in photos:
        features: Features = store.get("features", photo)
        shards = np.zeros(len(features), int)
        if len(features) and len(centres):
            shards = ((centres**2).sum(1) - 2 * _vectors(features) @ centres.T).argmin(1)
        for shard in np.unique(shards).tolist():
            own = shards == shard
            part = replace(features, points=features.points[own], descriptors=features.descriptors[own])
            store.put("shard", shard, (photo, part))
            used.add(shard)
    return sorted(used)


def _centres(photos: Sequence[int], store: DiskStore, seed: int) -> Floats:
    """A typical descriptor for each shard; none if one shard will do."""
    count = math.ceil(len(photos) / _PHOTOS_PER_SHARD)
    sampled = photos[:: math.ceil(len(photos) / _SAMPLED_PHOTOS)] if count > 1 else []
    vectors = [_vectors(features) for photo in sampled if len(features := store.get("features", photo))]
    if sum(map(len, vectors)) < count:
        return np.zeros(0)
    cv2.setRNGSeed(seed)
    centres: Floats = cv2.kmeans(np.concatenate(vectors), count, None, _KMEANS_STOP, 1, cv2.KMEANS_PP_CENTERS)[2]
    return centres


def _vectors(features: Features) -> Floats:
    packed = features.descriptors
    return np.unpackbits(packed, axis=1).astype(np.float32) if packed.dtype == np.uint8 else packed


def _code(key: Key) -> int:
    return key[0] << 32 | key[1]
