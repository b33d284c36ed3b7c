"""What cameras predict about pairs of photos, and whether the photos bear it out."""

from collections.abc import Mapping, Sequence

import numpy as np

from stitcher.geometry.camera import Camera
from stitcher.geometry.rotation import unit
from stitcher.image.filters import coarse_overlap
from stitcher.model.alignment import Guess, Key, Preview
from stitcher.model.graph import ViewGraph, hops_from, neighbours

_LEAST_OVERLAP = 0.06  # share of a photo, for the cameras to propose a pair
_PLAIN = 3  # grey levels by which the coarse detail of two skies or two stretches of water may differ


def guess_of(cameras: Mapping[int, Camera], key: Key) -> Guess:
    return lambda points: cameras[key[1]].photo_from_world(cameras[key[0]].world_from_photo(points))


def beyond(graph: ViewGraph, keys: Sequence[Key], hops: int) -> list[Key]:
    """Those of the pairs that are more than so many links apart."""
    linked = neighbours(graph.links)
    near = {a: hops_from(a, linked, hops) for a in {a for a, _ in keys}}
    return [(a, b) for a, b in keys if b not in near[a]]


def is_plain(preview: Preview) -> bool:
    return bool(coarse_overlap(preview.grey, preview.grey, lambda points: points)[0].std() < _PLAIN)


def contradicts(previews: Mapping[int, Preview], cameras: Mapping[int, Camera], key: Key) -> bool:
    """Whether the photos clearly show other things where the cameras say that they overlap."""
    details, levels = coarse_overlap(previews[key[0]].grey, previews[key[1]].grey, guess_of(cameras, key))
    if not details.size:
        return False
    differs = np.std(details[0] - details[1]) > _PLAIN + np.std(details[0] + details[1]) / 2
    return bool(differs or np.ptp(np.log2(levels.mean(1) + 10)) > 1)


def overlapping(cameras: Mapping[int, Camera], least: float = _LEAST_OVERLAP) -> list[Key]:
    """The pairs in which b sees the `least` share of a's photo."""
    photos = np.array(list(cameras))
    shares = np.mgrid[0.04:0.96:12j, 0.04:0.96:12j].reshape(2, -1).T
    probes = np.array([camera.world_from_photo(shares * camera.lens.size) for camera in cameras.values()])
    directions = unit(probes)
    centres = unit(directions.mean(1))
    radii = np.linalg.norm(directions - centres[:, None], axis=-1).max(1) * 1.1
    keys = []
    for k, (b, camera) in enumerate(cameras.items()):
        close = (photos < b) & (np.linalg.norm(centres - centres[k], axis=1) < radii + radii[k])
        keys += [(int(a), b) for a in photos[close][camera.sees(probes[close]).mean(1) > least]]
    return keys
