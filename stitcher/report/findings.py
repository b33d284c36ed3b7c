"""What a page says of a job's photos and pairs. They go by id, since several views may come from one file."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

import numpy as np

from stitcher.api.panorama import Panorama
from stitcher.api.results import Entry, pairs_as_given
from stitcher.model.alignment import Key, Pair
from stitcher.model.view import View
from stitcher.report import drawings

_SMALL_ERROR = 1 / 2000  # of a photo's diagonal, or one pixel if that is more: about a pixel of a screen
_LARGE_ERROR = 3  # times that
_NOUNS = {"video": "frame", "bracket": "bracket"}  # by a view's kind
_MOST_PAIRS = 300  # that are drawn; each takes up to 2 kB, and time to open the page
_MOST_EXPLAINED = 30  # photos left out whose pairs are drawn beside them
_PAIRS_OF_STRAY = 3
_MOST_NODES = 500  # of a match graph; laying it out takes their square
_NODE_DISTANCE = 105  # CSS pixels: room for a thumbnail and a name
_PAIR_HEIGHT, _PAIR_GAP = 1000, 20  # units of a pair's drawing


def key_of(pair: Pair) -> Key:
    return min(pair.key), max(pair.key)


@dataclass(frozen=True)
class Findings:
    photos: Mapping[int, View]  # in the order given
    tried: Sequence[Pair]
    panorama: Panorama | None

    @cached_property
    def errors(self) -> dict[Key, float]:
        """Of the pairs that were used."""
        if not self.panorama:
            return {}
        alignment = self.panorama.alignment
        return {link.key: float(alignment.errors(link).mean()) for link in alignment.links}

    @cached_property
    def noun(self) -> str:
        """What the photos in the picture are called."""
        views = [layer.view for layer in self.panorama.plan.layers] if self.panorama else self.photos.values()
        nouns = {_NOUNS.get(view.kind, "tile" if len(view.parts) > 1 else "photo") for view in views}
        return nouns.pop() if len(nouns) == 1 else "photo"

    def size_of(self, error: float) -> str:
        """An error in pixels, in a word."""
        return "small" if error < self._unit else "moderate" if error < _LARGE_ERROR * self._unit else "large"

    @cached_property
    def _unit(self) -> float:
        return max(1, _SMALL_ERROR * float(np.median([photo.diagonal for photo in self.photos.values()])))

    def state(self, pair: Pair) -> str:
        """A pair is "unused" if it matches, but its photos are in no picture."""
        return "rejected" if pair.rejection else "used" if key_of(pair) in self.errors else "unused"

    @cached_property
    def left_out(self) -> dict[int, str]:
        omitted = sorted(self.panorama.omitted, key=lambda each: each.photo.index) if self.panorama else []
        return {each.photo.id: each.reason for each in omitted}

    @property
    def by_reason(self) -> dict[str, list[int]]:
        groups = defaultdict(list)
        for id, reason in self.left_out.items():
            groups[reason].append(id)
        return dict(groups)

    @cached_property
    def pairs_of(self) -> dict[int, list[Pair]]:
        """Each photo's pairs, the strongest first."""
        found: dict[int, list[Pair]] = {id: [] for id in self.photos}
        for pair in sorted(self._pairs, key=lambda pair: (bool(pair.rejection), -pair.inliers.sum())):
            for id in pair.key:
                found[id].append(pair)
        return found

    @cached_property
    def nearest_misses(self) -> dict[int, list[Pair]]:
        """Of the first photos left out. A pair with a photo that the reason names comes first."""
        misses = {}
        for id, reason in list(self.left_out.items())[:_MOST_EXPLAINED]:
            named = set(self.named_in(reason)) - {id}
            misses[id] = sorted(self.pairs_of[id], key=lambda pair: named.isdisjoint(pair.key))[:_PAIRS_OF_STRAY]
        return misses

    def drawn_pairs(self, wanted: Iterable[tuple[int, ...]]) -> dict[Key, Pair]:
        """The used ones from the largest error down, then the others. If they are too many, `wanted` ones stay."""
        wanted = {*wanted, *(key_of(pair) for pairs in self.nearest_misses.values() for pair in pairs)}
        pairs = {key_of(pair): pair for pair in self._pairs}
        ranked = sorted(pairs, key=lambda key: (-self.errors.get(key, -1), bool(pairs[key].rejection)))
        kept = set(sorted(ranked, key=lambda key: key not in wanted)[:_MOST_PAIRS])
        return {key: pairs[key] for key in ranked if key in kept}

    @cached_property
    def _pairs(self) -> list[Pair]:
        return pairs_as_given(self.tried, self.photos)

    @cached_property
    def labels(self) -> dict[int, str]:
        """A file's name. Its folder follows if another file has that name too."""
        paths = {id: PurePath(photo.name) for id, photo in self.photos.items()}
        counts = Counter(path.name for path in set(paths.values()))
        return {
            id: path.name if counts[path.name] == 1 else f"{path.name} ({path.parent})" for id, path in paths.items()
        }

    def mentions(self, sentence: str) -> Iterator[tuple[str, int | None]]:
        """A sentence in pieces, each with the photo that it names, if any. An option is a piece too."""
        ids = {photo.name: id for id, photo in self.photos.items() if photo.name in sentence}
        names = "|".join([*map(re.escape, sorted(ids, key=len, reverse=True)), "--[a-z-]+"])
        for piece in re.split(rf"(?<!\S)({names})(?!\w)", sentence):
            yield piece, ids.get(piece)

    def named_in(self, sentence: str) -> tuple[int, ...]:
        return tuple(sorted({id for _, id in self.mentions(sentence) if id is not None}))

    def graph(self) -> Entry | None:
        if not self.tried or len(self.photos) > _MOST_NODES:
            return None
        ids = sorted(self.photos)
        places = drawings.graph_layout(ids, [pair for pair in self.tried if not pair.rejection])
        places = np.rint((places + 0.6) * _NODE_DISTANCE).astype(int)
        size = places.max(0) + round(0.6 * _NODE_DISTANCE)
        return {"places": dict(zip(ids, places.tolist(), strict=True)), "size": size.tolist()}

    def drawing(self, pair: Pair) -> Entry:
        a, b = self.photos[pair.a], self.photos[pair.b]
        scales = _PAIR_HEIGHT / a.height, _PAIR_HEIGHT / b.height
        left = a.width * scales[0] + _PAIR_GAP
        return {
            "boxes": [(a.id, 0, round(a.width * scales[0])), (b.id, round(left), round(b.width * scales[1]))],
            "size": (round(left + b.width * scales[1]), _PAIR_HEIGHT),
            "inliers": drawings.match_lines(pair.matches[pair.inliers], *scales, left),
            "outliers": drawings.match_lines(pair.matches[~pair.inliers], *scales, left),
        }
