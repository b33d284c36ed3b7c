"""From a group of linked photos to their cameras."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stitcher.align.fit import Fit
from stitcher.align.lens_terms import with_best_lens
from stitcher.align.level import levelled, squared
from stitcher.align.lines import Lines, straight_lines
from stitcher.align.motion import best_motion
from stitcher.align.omissions import DISAGREES, no_motion
from stitcher.geometry.camera import Camera
from stitcher.geometry.rotation import unit
from stitcher.match.matcher import Matcher
from stitcher.match.pairs import pair_from_guess
from stitcher.model.alignment import Alignment, Key, Pair
from stitcher.model.graph import components, hops_from, neighbours
from stitcher.runtime.workers import Workers

# A link is false if the cameras miss its points by this share of the diagonal, and this many times the usual error.
_FALSE_ERROR = 0.015
_FALSE_FACTOR = 6
_HOPELESS_ERROR = 0.03  # of the diagonal: ten times what a careless hand leaves
_LEAST_OVERLAP = 0.06  # share of a photo, for the cameras to propose a pair
_NEAR_HOPS = 2  # photos this few links apart are held together already
_FAR_HOPS = 4  # a pair farther apart than this closes a loop, and is worth a harder look
_MOST_SEARCHED = 8  # photos, for lines


def align(group: Sequence[int], matcher: Matcher) -> Alignment:
    """Cameras for the photos of a group; for fewer, if some hung on by false links."""

    def lines_of(photo: int) -> Lines:
        return straight_lines(matcher.previews[photo].grey)

    # The fit keeps one core busy. The others look for lines meanwhile, in case the camera turned.
    searched = [] if matcher.options.mode == "flat" else _some(group)
    with Workers(max(1, matcher.workers.jobs - 1)).started(lines_of, searched) as found:
        fit = _fitted(group, matcher)
        motion, cameras = fit.bundle.motion, fit.bundle.cameras(fit.state)
        if motion.is_flat:
            cameras = squared(cameras)
        else:
            lines = dict(zip(searched, found(), strict=True))
            chosen = {photo: lines[photo] if photo in lines else lines_of(photo) for photo in _some(list(cameras))}
            cameras = levelled(cameras, fit.links, chosen)
    pairs = [pair for (a, b), pair in sorted(matcher.pairs.items()) if a in cameras and b in cameras]
    return Alignment(motion, cameras, pairs)


def _some(photos: Sequence[int]) -> Sequence[int]:
    return photos[:: math.ceil(len(photos) / _MOST_SEARCHED)]


def _fitted(group: Sequence[int], matcher: Matcher, close_loops: bool = True) -> Fit:
    def links() -> list[Pair]:
        return [link for link in matcher.links if link.a in members and link.b in members]

    members, photos = set(group), [matcher.photos[photo] for photo in group]
    mode = matcher.options.mode if matcher.options.projection in ("auto", "planar") else "rotation"
    fit = best_motion(photos, links(), mode, matcher.fisheyes)
    _reject_false_links(fit, matcher)
    if len(kept := components(group, links())[0]) < len(group):
        return _fitted(kept, matcher, close_loops)
    if close_loops:
        _close_loops(fit.bundle.cameras(fit.state), links(), matcher)
    if [link.key for link in links()] != [link.key for link in fit.links]:
        fit = Fit.rough(fit.bundle.motion, fit.kit, links(), fit.state)
        if _reject_false_links(fit, matcher):
            return _fitted(components(group, links())[0], matcher, close_loops=False)
    fit = with_best_lens(fit.fine())
    if fit.error > _HOPELESS_ERROR * fit.diagonal:
        raise no_motion(photos, mode)
    return fit


def _reject_false_links(fit: Fit, matcher: Matcher) -> bool:
    errors = fit.link_errors
    limit = max(_FALSE_ERROR * fit.diagonal, _FALSE_FACTOR * np.median(errors[fit.within_reach]))
    false = [link for link, error in zip(fit.links, errors, strict=True) if error > limit]
    matcher.add(replace(link, rejection=DISAGREES) for link in false)
    return bool(false)


def _close_loops(cameras: dict[int, Camera], links: Sequence[Pair], matcher: Matcher) -> None:
    """Links the photos that overlap by their cameras, but are far apart in the graph."""

    def guided(key: Key) -> Pair | None:
        a, b = key
        return pair_from_guess(
            matcher.previews[a],
            matcher.previews[b],
            lambda points: cameras[b].photo_from_world(cameras[a].world_from_photo(points)),
            "cameras",
            matcher.options.seed,
        )

    linked = neighbours(links)
    near = {photo: hops_from(photo, linked, _FAR_HOPS) for photo in cameras}
    keys = [(a, b) for a, b in _overlapping(cameras) if near[a].get(b, np.inf) > _NEAR_HOPS]
    matcher.add(matcher.workers.map(guided, keys, "Closing loops"))
    linked = neighbours(matcher.links)
    matcher.look_harder([(a, b) for a, b in keys if b not in hops_from(a, linked, _FAR_HOPS)])


def _overlapping(cameras: dict[int, Camera]) -> list[Key]:
    """The pairs in which b sees a fair share of a's photo."""
    photos = np.array(list(cameras))
    shares = np.mgrid[0.04:0.96:12j, 0.04:0.96:12j].reshape(2, -1).T
    probes = np.array([camera.world_from_photo(shares * camera.lens.size) for camera in cameras.values()])
    directions = unit(probes)
    centres = unit(directions.mean(1))
    radii = np.linalg.norm(directions - centres[:, None], axis=-1).max(1) * 1.1
    keys = []
    for k, (b, camera) in enumerate(cameras.items()):
        close = (photos < b) & (np.linalg.norm(centres - centres[k], axis=1) < radii + radii[k])
        keys += [(int(a), b) for a in photos[close][camera.sees(probes[close]).mean(1) > _LEAST_OVERLAP]]
    return keys
