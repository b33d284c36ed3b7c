"""Cameras for all tiles of a stage: by their links where they have any, and else where the stage says."""

from collections.abc import Mapping, Sequence

import numpy as np

from stitcher.align import shifts
from stitcher.geometry.camera import Motion
from stitcher.model.alignment import Alignment
from stitcher.model.graph import ViewGraph
from stitcher.model.options import Options
from stitcher.runtime.arrays import Floats

_BENT = 0.5  # pixels; a picture that is resampled anyway should fit better than whole pixels allow


def on_stage(graph: ViewGraph, options: Options) -> Alignment | None:
    """For a graph with `corners`. None if the tiles need freer cameras than shifts."""
    graph = graph.among(graph.corners)
    views, found = list(graph.views.values()), dict[int, Floats]()
    for group in graph.groups:
        part = graph.among(group) if len(group) > 1 else None
        found |= shifts.corners_from([graph.views[id] for id in group], part.links if part else [])
    corners = _joined(found, graph.groups, graph.corners)
    alone = frozenset(group[0] for group in graph.groups if len(group) == 1)
    alignment = Alignment(Motion.TRANSLATION, shifts.at_corners(views, corners), graph.links, alone)
    may_round = options.may_be_exact and all(view.is_measured for view in views)
    fits = not shifts.tears(alignment) if may_round else shifts.misfit(alignment) < _BENT
    return alignment if fits or options.exact else None


def _joined(
    found: Mapping[int, Floats], groups: Sequence[Sequence[int]], expected: Mapping[int, complex]
) -> dict[int, Floats]:
    """Each group moves as a whole to where the stage puts it. Within groups, the tiles correct the stage's scale."""
    stated = [np.array([(expected[id].real, expected[id].imag) for id in group]) for group in groups]
    misses = [np.array([found[id] for id in group]) - places for group, places in zip(groups, stated, strict=True)]
    places, errors = (np.concatenate([part - part.mean(0) for part in parts]) for parts in (stated, misses))
    change = np.linalg.lstsq(places, errors, rcond=0.1)[0]
    return {
        id: found[id] - offset
        for group, places, miss in zip(groups, stated, misses, strict=True)
        for offset in [(miss - places @ change).mean(0)]
        for id in group
    }
