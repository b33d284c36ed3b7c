"""The report's line drawings: outlines of photos, matches, and the places of the match graph."""

from collections.abc import Sequence

import cv2
import numpy as np

from stitcher.geometry.canvas import Canvas
from stitcher.model.alignment import Matches, Pair
from stitcher.model.plan import Layer
from stitcher.runtime import lazy
from stitcher.runtime.arrays import Floats

sparse, csgraph = lazy.module("scipy.sparse"), lazy.module("scipy.sparse.csgraph")

_OUTLINE_POINTS = 32  # on each side of a photo
_TOLERANCE = 0.7  # pixels or cells by which a line may stray; straightens the steps of a diagonal
_MOST_MATCHES = 60  # drawn of each kind; more would hide the photos
_STEPS = 60  # of stress majorisation, which starts near its goal
_CLOSEST = 0.1  # links; photos that are nearer than this do not make the graph any larger
_JITTER = 0.01  # links; parts the photos that the scaling puts on one spot


def outline(layer: Layer, canvas: Canvas) -> list[Floats]:
    """A photo's edge on the canvas, broken where it wraps or leaves the projection."""
    edge = layer.camera.lens.outline(_OUTLINE_POINTS)
    with np.errstate(all="ignore"):
        points = canvas.canvas_from_world(layer.camera.world_from_photo(np.vstack([edge, edge[:1]])))
        steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    lines = np.split(points, 1 + np.flatnonzero(~(steps < max(canvas.width, canvas.height) / 2)))
    return [simplified(line) for line in lines if len(line) > 1]


def simplified(line: Floats) -> Floats:
    """The corners (n, 2) of a line. OpenCV would drop the end of one that returns to its start."""
    return np.vstack([cv2.approxPolyDP(line[:-1].astype(np.float32), _TOLERANCE, closed=False)[:, 0], line[-1:]])


def match_lines(matches: Matches, scale_a: float, scale_b: float, left_of_b: float) -> str:
    """From each point in photo a to its match in photo b, which is drawn beside it: SVG path data."""
    some = matches.spread(min(len(matches), _MOST_MATCHES))
    lines = np.hstack([some.in_a * scale_a, some.in_b * scale_b + (left_of_b, 0)])
    return "".join("M{:.0f},{:.0f} {:.0f},{:.0f}".format(*line) for line in lines.tolist())


def graph_layout(photos: Sequence[int], links: Sequence[Pair]) -> Floats:
    """Places (n, 2) whose distances go with the numbers of links between them: stress majorisation (Gansner et al.,
    2004) from a classical scaling. The longer axis comes first, and most have no other within a distance of 1.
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
    nearest = np.partition(np.linalg.norm(places[:, None] - places, axis=-1), 1)[:, 1]
    return np.asarray((places - places.min(0)) / max(np.percentile(nearest, 10), _CLOSEST))
