"""Sorts the photos of one folder into panoramas and strays."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from stitcher.align.omissions import why_alone
from stitcher.align.placement import spares
from stitcher.api.cache import ImageCache
from stitcher.api.fisheye import matched
from stitcher.api.results import Entry, omission, unreadable
from stitcher.api.spheres import shots_among
from stitcher.batch.store import DiskStore
from stitcher.image import grid
from stitcher.io.header import ranked
from stitcher.match.features import detect
from stitcher.match.matcher import Matcher
from stitcher.match.stacks import is_bracketed, stacks_of, with_repeats
from stitcher.match.tracking import homography_guess
from stitcher.model.graph import ViewGraph, neighbours, spanning_tree
from stitcher.model.options import Options
from stitcher.model.view import View
from stitcher.runtime import lazy
from stitcher.runtime.errors import StitchError
from stitcher.runtime.progress import Stopwatch
from stitcher.runtime.workers import Workers

if TYPE_CHECKING:
    from stitcher.api import scrolling
else:
    scrolling = lazy.module("stitcher.api.scrolling")

_SAME_VIEW = 0.85  # share of a photo that another shows too; a hand drifts by up to a tenth of the frame
_PROBES = np.mgrid[0.02:0.98:25j, 0.02:0.98:25j].T


@dataclass(frozen=True)
class Group:
    """The photos of one panorama, in the order given, and what was spent on finding them."""

    photos: Sequence[View]
    seconds: dict[str, float] = field(default_factory=dict)  # its share, by photos, of the folder's


@dataclass(frozen=True)
class Sorting:
    groups: list[Group]
    left_out: list[Entry]


@dataclass(frozen=True)
class SortingJob:
    photos: Sequence[View]
    store: DiskStore
    options: Options

    def __call__(self, workers: Workers) -> Sorting:
        self.store.clear()  # of a run that was killed
        stopwatch, views = Stopwatch(), ranked(self.photos)
        with stopwatch.stage("features"):
            faults = dict(zip(views, workers.map(self._study, views, "Reading"), strict=True))
        left_out = {view.index: fault for view, fault in faults.items() if fault}
        photos, groups = [view.id for view in views if not faults[view]], []
        previews, spheres = self.store.mapping("preview", tuple(photos)), []
        for files in shots_among([views[photo] for photo in photos], previews, self.options):
            self.store.put("graph", files[0].id, ViewGraph({view.id: view for view in files}, {}))
            spheres.append(Group(sorted(files, key=lambda view: view.index)))
            photos = [photo for photo in photos if views[photo] not in files]
        if not photos:
            return Sorting(spheres, [fault for _, fault in sorted(left_out.items())])
        with stopwatch.stage("pairs"):
            matcher = Matcher(previews, self.store.mapping("features", photos), self.options, workers)
            graph = with_repeats(matched(photos, matcher, previews, self.options), previews, matcher)
            if sum(views[photo].may_be_screenshot and previews[photo].is_screenshot for photo in photos) > 1:
                graph, _ = scrolling.with_pages(graph, previews, self.options)
        tried, placed = neighbours(graph.pairs.values()), set[int]()
        for group in graph.panoramas:
            first, *others = members = sorted((views[photo] for photo in group), key=lambda view: view.index)
            if first.id in placed:
                continue
            if not others:
                preview = previews[first.id]
                left_out[first.index] = omission(first.name, why_alone(graph, preview, tried[first.id]))
            elif (
                first.id not in graph.corners
                and _shows_one_view(own := graph.among(group))
                and not is_bracketed(list(stacks_of(own, previews)))
            ):
                for view in members:
                    same = others[0] if view is first else first
                    left_out[view.index] = omission(view.name, f"repeats the view of {same.name}")
            else:
                taken = {photo: view for photo, view in spares(graph, group, previews).items() if photo not in placed}
                placed.update(taken)
                with stopwatch.stage("pairs"):
                    own = matcher.without_strays(graph, group)
                self.store.put("graph", min([*group, *taken]), replace(own, views={**own.views, **taken}))
                groups.append(sorted([*members, *(views[photo] for photo in taken)], key=lambda view: view.index))
        shares = [
            {stage: spent * len(each) / len(photos) for stage, spent in stopwatch.seconds.items()} for each in groups
        ]
        return Sorting([*spheres, *map(Group, groups, shares)], [fault for _, fault in sorted(left_out.items())])

    def _study(self, photo: View) -> Entry | None:
        """Stores what is needed of a photo, or says why it is of no use."""
        try:
            cache = ImageCache([photo], self.options.max_megapixels, keep=False)
            preview = cache.preview(photo)
        except StitchError as error:
            return unreadable(photo.name, error)
        self.store.put("format", photo.id, cache.format)
        self.store.put("preview", photo.id, preview)
        self.store.put("features", photo.id, detect(preview.grey, self.options.detector))
        return None


def _shows_one_view(graph: ViewGraph) -> bool:
    """Whether one of the photos shows nearly all that each of the others does: a burst, a stack or a copy."""
    tree = spanning_tree(graph.links, {link.key: 1 for link in graph.links})
    from_root = {tree[0][0]: np.eye(3)}
    for placed, photo, link in tree:
        from_root[photo] = (link.b_from_a if photo == link.b else np.linalg.inv(link.b_from_a)) @ from_root[placed]

    def shown_by(wide: int, photo: int) -> bool:
        view, guess = graph.views[photo], homography_guess(from_root[wide] @ np.linalg.inv(from_root[photo]))
        return bool(grid.within(guess(_PROBES * (view.width, view.height)), graph.views[wide].box).mean() > _SAME_VIEW)

    widest = tree[0][0]
    for photo in from_root:
        widest = widest if shown_by(widest, photo) else photo
    return all(shown_by(widest, photo) for photo in from_root)
