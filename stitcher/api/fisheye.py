"""Gives a fisheye its hearing: the photos are matched again through that lens, and the score decides."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from stitcher.align.lenses import kind
from stitcher.align.motion import is_fisheye
from stitcher.match.fisheye import fisheye_lenses
from stitcher.match.matcher import Matcher
from stitcher.model.alignment import Preview
from stitcher.model.graph import ViewGraph
from stitcher.model.options import Options


def matched(photos: Iterable[int], matcher: Matcher, previews: Mapping[int, Preview], options: Options) -> ViewGraph:
    """The view graph, with the lenses of those photos that are fisheyes. Each camera is judged apart."""
    graph = matcher.match(photos)
    if not options.may_be_fisheye or graph.corners:
        return graph
    cameras = defaultdict(list)
    for view in graph.views.values():
        cameras[() if options.is_fisheye else kind(view)].append(view.id)
    for alike in cameras.values():
        plain = graph.among(alike)
        if not (lenses := fisheye_lenses(plain, previews, options)):
            continue
        rival = matcher.match(alike, lenses)
        joins_as_many = rival.links and len(rival.groups[0]) >= len(plain.groups[0])
        if options.is_fisheye or (joins_as_many and is_fisheye(rival, previews, options.mode)):
            others = {key: pair for key, pair in graph.pairs.items() if lenses.keys().isdisjoint(key)}
            graph = replace(graph, pairs={**others, **rival.pairs}, lenses={**graph.lenses, **lenses})
    return graph
