"""Makes one page of scrolling screenshots, with the first one's top bars and the last one's bottom bars."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from stitcher.align.shifts import at_corners
from stitcher.api.cache import ImageCache
from stitcher.compose.exact import exact_plan
from stitcher.geometry.camera import Motion
from stitcher.match import scrolling
from stitcher.model.alignment import Alignment, Preview, Rejection
from stitcher.model.graph import ViewGraph, components, first_of_each, spanning_tree
from stitcher.model.options import Options
from stitcher.model.plan import Plan
from stitcher.model.view import View


def with_pages(
    graph: ViewGraph, previews: Mapping[int, Preview], options: Options
) -> tuple[ViewGraph, list[list[int]]]:
    """The graph with the links of scrolling shots in place of what features found; and their groups, largest first.

    A link that rests on bars alone is rejected.
    Shots that the features join to yet others, as those of a map that was panned sideways too, are no page.
    """
    if not options.may_be_exact or options.grid or options.positions:
        return graph, []
    shots = {id: view for id, view in sorted(graph.views.items()) if previews[id].is_screenshot}
    links = list(scrolling.links(list(shots.values())))
    page_of = first_of_each(pages := components(shots, links))
    graph = graph.with_pairs(
        replace(link, rejection=Rejection.FEW_AGREE)
        for link in graph.repeats
        if link.a in shots and link.b in shots and scrolling.share_only_bars(shots[link.a], shots[link.b])
    )
    tied = {photo for link in graph.links if page_of.get(link.a) != page_of.get(link.b) for photo in link.key}
    pages = [page for page in pages if len(page) > 1 and tied.isdisjoint(page)]
    joined = {photo for page in pages for photo in page}
    pairs = {key: pair for key, pair in graph.pairs.items() if pair.rejection or joined.isdisjoint(key)}
    corners = {} if joined.intersection(graph.corners) else graph.corners
    return replace(graph, pairs=pairs, corners=corners).with_pairs(link for link in links if link.a in joined), pages


def composed(page: ViewGraph, options: Options) -> tuple[ImageCache, Alignment, Plan]:
    """Each shot is masked beyond the rows that it shares with its neighbours."""
    tree = spanning_tree(page.links, {link.key: 1 for link in page.links})
    tops = {tree[0][0]: 0}
    for placed, photo, link in tree:
        tops[photo] = tops[placed] + round(link.b_from_a[1, 2]) * (1 if photo == link.a else -1)
    views = sorted(page.views.values(), key=lambda view: tops[view.id])
    starts, ends, height = [0], [], views[0].height
    for (a, upper), (b, lower) in pairwise((view, scrolling.grey_pixels(view)) for view in views):
        shift = tops[b.id] - tops[a.id]
        rows = (shift and scrolling.overlap(upper, lower, shift).rows) or range(starts[-1], (height - shift) // 2 + 1)
        ends.append(max(rows.stop + shift, starts[-1] + 1))
        starts.append(rows.start)
    views = [_showing(*each) for each in zip(views, starts, [*ends, height], strict=True)]
    views.sort(key=lambda view: view.id)
    cameras = at_corners(views, {id: np.array([0.0, top]) for id, top in tops.items()})
    cache = ImageCache(views, options.max_megapixels)
    alignment = Alignment(Motion.TRANSLATION, cameras, page.links)
    has_gaps = any(view.read().opaque is not None or view.hidden for view in page.views.values())
    return cache, alignment, replace(exact_plan(alignment, cache.previews, options), has_gaps=has_gaps)


def _showing(view: View, start: int, end: int) -> View:
    bars = [(top, bottom) for top, bottom in ((-1, start - 1), (end, view.height)) if bottom >= 0 and top < view.height]
    polygons = (np.array([(-1, a), (view.width, a), (view.width, b), (-1, b)], float) for a, b in bars)
    return replace(view, hidden=(*view.hidden, *polygons))
