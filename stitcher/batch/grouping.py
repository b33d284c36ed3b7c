"""Sorts the photos of one folder into panoramas and strays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stitcher.align.omissions import ALONE, flaw_of
from stitcher.api.cache import ImageCache
from stitcher.api.results import Entry, omission, unreadable
from stitcher.batch.graph import MatchGraph
from stitcher.match.bursts import shows_one_view
from stitcher.match.features import CAREFUL, detect
from stitcher.match.spectral_cut import weak_cut
from stitcher.match.store import DiskStore
from stitcher.model.alignment import Key
from stitcher.model.graph import components, neighbours
from stitcher.model.options import Options
from stitcher.model.view import View
from stitcher.runtime.errors import StitchError
from stitcher.runtime.progress import Stopwatch
from stitcher.runtime.workers import Workers


@dataclass(frozen=True)
class Group:
    """The photos of one panorama, and what was spent on finding them."""

    photos: Sequence[View]
    pairs: Sequence[Key] = ()  # on the shelf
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
        stopwatch = Stopwatch()
        with stopwatch.stage("features"):
            faults = workers.map(self._study, self.photos, "Reading")
        photos = {photo.id: photo for photo, fault in zip(self.photos, faults, strict=True) if not fault}
        graph = MatchGraph(photos, self.store, self.options, workers)
        with stopwatch.stage("pairs"):
            graph.link()
        sorting = Sorting([], list(filter(None, faults)))
        partners: dict[int, list[int]] = {photo: [] for photo in photos}
        for a, b in sorted(graph.tried):
            partners[a].append(b)
        for group, links in sorted(_parts(graph)):
            members = {photo: photos[photo] for photo in group}
            if not links:
                sorting.left_out.append(omission(members[group[0]].name, ALONE))
            elif shows_one_view(members, [graph.links[key] for key in links]):
                first, *others = (photo.name for photo in members.values())
                sorting.left_out.append(omission(first, f"repeats the view of {others[0]}"))
                sorting.left_out.extend(omission(other, f"repeats the view of {first}") for other in others)
            else:
                pairs = [(a, b) for a in group for b in partners[a] if b in members]
                seconds = {stage: spent * len(group) / len(photos) for stage, spent in stopwatch.seconds.items()}
                sorting.groups.append(Group(list(members.values()), pairs, seconds))
        return sorting

    def _study(self, photo: View) -> Entry | None:
        """Shelves what is needed of a photo, or says why it is of no use."""
        try:
            cache = ImageCache([photo], self.options.max_megapixels, keep=False)
            preview = cache.preview(photo)
        except StitchError as error:
            return unreadable(photo.name, error)
        if flaw := flaw_of(preview):
            return omission(photo.name, flaw)
        self.store.put("format", photo.id, cache.format)
        self.store.put("preview", photo.id, preview)
        self.store.put("features", photo.id, detect(preview.grey, self.options.detector, CAREFUL))
        return None


def _parts(graph: MatchGraph) -> Iterator[tuple[list[int], list[Key]]]:
    """The graph's components with their links, after each weak cut."""
    linked, waiting = neighbours(graph.links.values()), graph.groups
    while waiting:
        members = set(group := waiting.pop())
        links = sorted((a, b) for a in group for b in linked.get(a, ()) if a < b and b in members)
        if cut := weak_cut(group, {key: graph.weights[key] for key in links}):
            waiting += components(group, [graph.links[key] for key in links if key not in cut])
        else:
            yield group, links
