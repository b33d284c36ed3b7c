"""The report's line drawings, as SVG path data."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from stitcher.arrays import Floats
from stitcher.geometry.canvas import Canvas
from stitcher.records.alignment import Matches, Pair
from stitcher.records.composition import Composition, Layer

_OUTLINE_POINTS = 32  # on each side of a photo
_MOST_MATCHES = 60  # drawn of each kind; more would hide the photos
_LAYOUT_STEPS = 60


def outline(layer: Layer, canvas: Canvas) -> str:
    """A photo's edge on the canvas, broken where it wraps or leaves the projection."""
    edge = layer.camera.lens.outline(_OUTLINE_POINTS)
    with np.errstate(all="ignore"):
        points = canvas.canvas_from_world(layer.camera.world_from_photo(np.vstack([edge, edge[:1]])))
        steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    return _path(np.split(points, 1 + np.flatnonzero(~(steps < max(canvas.width, canvas.height) / 2))))


def seams(composition: Composition) -> str:
    """Where one photo hands over to another, on the canvas."""
    owners, lines = composition.owners, []
    canvas_from_small = composition.canvas.matrix @ np.linalg.inv(composition.small.matrix)
    for layer in composition.layers:
        if not (box := layer.cells.grown(1) & composition.small.box).area:
            continue
        if composition.small.is_closed:  # its cells may continue at the other edge
            box = box._replace(left=0, right=composition.small.width)
        near = owners[box.slices]
        later = cv2.dilate((near > layer.photo.id).view(np.uint8), np.ones((3, 3), np.uint8))
        borders, _ = cv2.findContours((near == layer.photo.id).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        for border in (each.reshape(-1, 2) for each in borders):
            for run in np.split(border, np.flatnonzero(later[border[:, 1], border[:, 0]] == 0)):
                if len(run) > 2:
                    corners = cv2.approxPolyDP(run[1:], 0.7, closed=False).reshape(-1, 2) + box[:2]
                    lines.append(corners * canvas_from_small[0, 0] + canvas_from_small[:2, 2])
    return _path(lines)


def match_lines(matches: Matches, scale_a: float, scale_b: float, left_of_b: float) -> str:
    """From each point in photo a to its match in photo b, which is drawn beside it."""
    some = matches.spread(min(len(matches), _MOST_MATCHES))
    return _path(np.stack([some.in_a * scale_a, some.in_b * scale_b + (left_of_b, 0)], axis=1))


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
    places = (vectors * np.sqrt(np.abs(values)))[:, :-3:-1] + np.random.default_rng(0).normal(0, 0.01, (count, 2))
    weights = (1 - np.eye(count)) / np.maximum(hops, 1) ** 2
    for _ in range(_LAYOUT_STEPS):
        apart = places[:, None] - places
        wanted = places + apart * (hops / (np.linalg.norm(apart, axis=-1) + 1e-9))[..., None]
        places = (places + (weights[..., None] * wanted).sum(1) / weights.sum(1)[:, None]) / 2
    return np.asarray(places - places.min(0))


def _path(lines: Iterable[Floats]) -> str:
    return "".join("M" + " ".join(f"{x:.0f},{y:.0f}" for x, y in line) for line in lines if len(line) > 1)
