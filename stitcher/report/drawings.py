"""The report's line drawings, as SVG path data."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from stitcher.geometry.canvas import Canvas
from stitcher.image import grid
from stitcher.model.alignment import Matches, Pair
from stitcher.model.plan import Layer, Plan
from stitcher.runtime import lazy
from stitcher.runtime.arrays import Floats

sparse, csgraph = lazy.module("scipy.sparse"), lazy.module("scipy.sparse.csgraph")

_OUTLINE_POINTS = 32  # on each side of a photo
_MOST_MATCHES = 60  # drawn of each kind; more would hide the photos
_SEAM_TOLERANCE = 0.7  # cells by which a drawn seam may stray; straightens the steps of a diagonal
_STEPS = 60  # of stress majorisation, which starts near its goal
_JITTER = 0.01  # links; parts the photos that the scaling puts on one spot


def outline(layer: Layer, canvas: Canvas) -> str:
    """A photo's edge on the canvas, broken where it wraps or leaves the projection."""
    edge = layer.camera.lens.outline(_OUTLINE_POINTS)
    with np.errstate(all="ignore"):
        points = canvas.canvas_from_world(layer.camera.world_from_photo(np.vstack([edge, edge[:1]])))
        steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    return _path(np.split(points, 1 + np.flatnonzero(~(steps < max(canvas.width, canvas.height) / 2))))


def seams(plan: Plan) -> str:
    """Where one photo hands over to another, on the canvas."""
    owners, lines = plan.owners, []
    canvas_from_small = plan.canvas.matrix @ np.linalg.inv(plan.small.matrix)
    for layer in plan.layers:
        if not (box := layer.cells.grown(1) & plan.small.box).area:
            continue
        if plan.small.is_closed:  # its cells may continue at the other edge
            box = box._replace(left=0, right=plan.small.width)
        near = owners[box.slices]
        later = grid.dilate(near > layer.view.id, 1)  # so that each seam is drawn once
        borders, _ = cv2.findContours((near == layer.view.id).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        for border in (each.reshape(-1, 2) for each in borders):
            for run in np.split(border, np.flatnonzero(~later[border[:, 1], border[:, 0]])):
                if len(run) > 2:
                    corners = cv2.approxPolyDP(run[1:], _SEAM_TOLERANCE, closed=False).reshape(-1, 2) + box[:2]
                    lines.append(corners * canvas_from_small[0, 0] + canvas_from_small[:2, 2])
    return _path(lines)


def match_lines(matches: Matches, scale_a: float, scale_b: float, left_of_b: float) -> str:
    """From each point in photo a to its match in photo b, which is drawn beside it."""
    some = matches.spread(min(len(matches), _MOST_MATCHES))
    return _path(np.stack([some.in_a * scale_a, some.in_b * scale_b + (left_of_b, 0)], axis=1))


def _path(lines: Iterable[Floats]) -> str:
    return "".join("M" + " ".join(f"{x:.0f},{y:.0f}" for x, y in line) for line in lines if len(line) > 1)


def graph_layout(photos: Sequence[int], links: Sequence[Pair]) -> Floats:
    """Places (n, 2) whose distances are near the numbers of links between them: stress majorisation (Gansner et al.,
    2004) from a classical scaling. The longer axis comes first.
    """
    count = len(photos)
    ends = np.searchsorted(photos, [link.key for link in links]).reshape(-1, 2)
    graph = sparse.coo_array((np.ones(len(ends)), ends.T), shape=(count, count)).tocsr()
    hops = csgraph.shortest_path(graph, directed=False)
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
