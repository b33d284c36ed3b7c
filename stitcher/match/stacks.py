"""Finds the stacks of a bracketed set: photos of one view, at different exposures."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from stitcher.geometry.homography import fit_homography, transfer_errors, transform
from stitcher.image import grid
from stitcher.image.filters import grey_of
from stitcher.image.response import Response, paired_levels
from stitcher.match.matcher import Matcher
from stitcher.match.pairs import pair_from_position
from stitcher.model.alignment import Pair, Preview
from stitcher.model.graph import ViewGraph, components, consecutive, first_of_each, spanning_tree
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats

_OTHER_EXPOSURE = 0.45  # stops; a third of a stop is a burst's flicker
_BRACKETED = 0.9  # stops between a stack's ends, for there to be something to merge
_MOST_DRIFT = 0.12  # of the diagonal, from the reference; more is a slow pan
_THUMBNAIL, _LOOKALIKES = (16, 12), 3
_LAMPS, _LAMP_CONTRAST = 0.001, 10  # share of a photo that is black but for them; and their least levels above the rest
_BLACK = 64  # level that only its lamps exceed
_SAME_LAMPS = 0.8  # correlation
_PROBES = np.mgrid[0.01:0.99:96j, 0.01:0.99:72j].T
_CORNERS = np.array([(0.0, 0), (1, 0), (1, 1), (0, 1)])
_CORNER_WEIGHT = 0.02  # beside a tracked point's


@dataclass(frozen=True)
class Stack:
    photos: Sequence[int]  # from dark to bright
    reference: int  # the middle one
    from_reference: Mapping[int, Floats]  # homographies
    steps: Sequence[tuple[int, int, Floats]]  # a tree of (known photo, new photo, their `paired_levels`)
    exposures: int  # how many clearly differ
    span: float  # stops, roughly


def with_repeats(graph: ViewGraph, previews: Mapping[int, Preview], matcher: Matcher) -> ViewGraph:
    """With links between photos of one view that the matcher did not need, or whose features were too unlike."""
    if not any(_differ(previews[link.a], previews[link.b], link) for link in graph.repeats):
        return graph
    ids = sorted(graph.views)
    ranks = np.array([_ranks(previews[id]) for id in ids])
    keys = set(consecutive(ids))
    for id, own in zip(ids, ranks, strict=True):
        keys |= {(min(id, ids[k]), max(id, ids[k])) for k in np.argsort(-(ranks @ own))[: 1 + _LOOKALIKES]}
    known = first_of_each(components(ids, graph.repeats))
    linked = {link.key for link in graph.links}
    wanted = [
        (a, b) for a, b in sorted(keys - linked) if known[a] != known[b] and graph.views[a].box == graph.views[b].box
    ]
    graph = graph.with_pairs(matcher.confirm(graph, dict.fromkeys(wanted, np.asarray)).repeats)
    lone = {group[0] for group in graph.groups if len(group) == 1}
    return graph.with_pairs(_by_lamps(previews[a], previews[b]) for a, b in wanted if {a, b} & lone)


def stacks_of(graph: ViewGraph, previews: Mapping[int, Preview]) -> Iterator[Stack]:
    """Every photo is in one, if need be alone."""
    repeats = [link for link in graph.repeats if _can_merge(graph.views[link.a], graph.views[link.b])]
    for photos in components(graph.views, repeats):
        links = [link for link in repeats if link.a in photos]
        if links and (stack := _stack(links, previews)):
            yield stack
        else:
            yield from (Stack([photo], photo, {photo: np.eye(3)}, [], 1, 0) for photo in photos)


def is_bracketed(stacks: Sequence[Stack]) -> bool:
    """Automatic exposure may give one view twice, differently; but not most views, nor one thrice."""
    wide = [stack for stack in stacks if stack.span >= _BRACKETED]
    return 2 * len(wide) > len(stacks) or any(stack.exposures >= 3 for stack in wide)


def _by_lamps(a: Preview, b: Preview) -> Pair | None:
    """A bracket's darkest photo may be noise, but for its lamps. Those are the brightest spots of the next one too."""
    greys = [cv2.GaussianBlur(each.grey.pixels.astype(np.float32), (0, 0), 1) for each in (a, b)]
    floors = [float(np.quantile(grey[::2, ::2], 1 - _LAMPS)) for grey in greys]
    if (
        min(floors) > _BLACK
        or min(grey.max() - floor for grey, floor in zip(greys, floors, strict=True)) < _LAMP_CONTRAST
    ):
        return None
    in_a, in_b = (np.sqrt(np.maximum(grey - floor, 0)) for grey, floor in zip(greys, floors, strict=True))
    shift, _ = cv2.phaseCorrelate(in_a, in_b)
    moved = cv2.warpAffine(in_a, np.column_stack([np.eye(2), shift]), in_a.shape[::-1])
    if not cv2.matchTemplate(moved, in_b, cv2.TM_CCOEFF_NORMED)[0, 0] > _SAME_LAMPS:
        return None
    return pair_from_position(a, b, lambda points: points + np.multiply(shift, a.grey.step), "correlation", fewest=0)


def _differ(a: Preview, b: Preview, link: Pair) -> bool:
    if not _can_merge(a.view, b.view):
        return False
    levels = paired_levels(a.colour, b.colour, link.points.in_a, link.points.in_b)
    return bool(abs(Response.srgb().step(levels).mean()) > _OTHER_EXPOSURE)


def _can_merge(a: View, b: View) -> bool:
    """An instrument's grey pictures of one field are its channels, whose values must be kept."""
    is_photo = a.channels == 3 or (a.channels == 1 and (bool(a.camera) or a.kind == "jpeg"))
    return (
        is_photo
        and not a.parts
        and (a.box, a.channels) == (b.box, b.channels)
        and {a.dtype, b.dtype} <= {"uint8", "uint16"}
    )


def _stack(links: Sequence[Pair], previews: Mapping[int, Preview]) -> Stack | None:
    tree = spanning_tree(links, {link.key: len(link.points) * link.coverage for link in links})
    view = previews[root := tree[0][0]].view
    from_root, stops, steps = {root: np.eye(3)}, {root: 0.0}, []
    for known, new, link in tree:
        b_from_a = _motion(link, view)
        new_from_known = b_from_a if new == link.b else np.linalg.inv(b_from_a)
        from_root[new] = new_from_known @ from_root[known]
        here = _PROBES * (view.width, view.height)
        shared = grid.within(there := transform(new_from_known, here), view.box)
        if not shared.any():
            return None
        levels = paired_levels(previews[known].colour, previews[new].colour, here[shared], there[shared])
        steps.append((known, new, levels))
        stops[new] = stops[known] + float(Response.srgb().step(levels).mean())
    photos = sorted(stops, key=stops.__getitem__)
    distinct = photos[:1]
    for photo in photos:
        distinct += [photo] * (stops[photo] - stops[distinct[-1]] > _OTHER_EXPOSURE)
    reference = distinct[len(distinct) // 2]
    from_reference = {photo: from_root[photo] @ np.linalg.inv(from_root[reference]) for photo in photos}
    corners = _CORNERS * (view.width, view.height)
    drift = max(transfer_errors(each, corners, corners).mean() for each in from_reference.values())
    if not drift < _MOST_DRIFT * view.diagonal:
        return None
    return Stack(photos, reference, from_reference, steps, len(distinct), stops[photos[-1]] - stops[photos[0]])


def _motion(link: Pair, view: View) -> Floats:
    """A dark photo may show only a lamp. Far from its points, the homography is held to their mean shift."""
    points, corners = link.points, _CORNERS * (view.width, view.height)
    errors = transfer_errors(link.b_from_a, points.in_a, points.in_b)
    weights = 1 / (1 + (errors / (3 * np.median(errors) + 1e-6)) ** 2)
    if np.ptp(points.in_a, axis=0).prod() > view.box.area / 4:
        return link.b_from_a
    shifted = corners + np.median(points.in_b - points.in_a, axis=0)
    return fit_homography(
        np.vstack([points.in_a, corners]), np.vstack([points.in_b, shifted]), np.append(weights, [_CORNER_WEIGHT] * 4)
    )


def _ranks(preview: Preview) -> Floats:
    """A thumbnail that no change of exposure alters."""
    small = cv2.resize(grey_of(preview.colour.pixels).astype(np.float32), _THUMBNAIL, interpolation=cv2.INTER_AREA)
    ranks = small.ravel().argsort().argsort()
    return np.asarray(ranks - ranks.mean())
