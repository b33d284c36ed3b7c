"""Tiles of several planes: channels, z-planes and time points, in one file or in files that differ in a number."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stitcher.geometry.box import Box
from stitcher.image.raster import Raster
from stitcher.model.view import Acquisition, Source, View
from stitcher.runtime import lazy
from stitcher.runtime.errors import StitchError

if TYPE_CHECKING:
    import cv2

    from stitcher.image import filters
else:
    cv2, filters = lazy.module("cv2"), lazy.module("stitcher.image.filters")

_AXES = {
    "channel": r"channel|chan|ch|c|w",
    "z-plane": r"z|slice",
    "time point": r"time|t",
}
ROW = re.compile(r"(?<![a-z])(?:row|r)[_ -]?(\d+)", re.IGNORECASE)
_JUDGED, _JUDGED_PIXELS = 8, 60_000  # tiles, and pixels of each, that show whether a `t` counts time
_JITTER = 0.05  # of the distance between tiles
_ALIKE = 0.3  # correlation of the detail of one place at two times


@dataclass(frozen=True, eq=False)
class Projection:
    """The brightest of some planes at each pixel. It stands for them where one picture of a tile is needed."""

    planes: Sequence[Source]

    def read(self, box: Box | None = None, shrink: int = 1) -> Raster:
        raster = self.planes[0].read(box, shrink)
        for plane in self.planes[1:]:
            raster = replace(raster, pixels=np.maximum(raster.pixels, plane.read(box, shrink).pixels))
        return raster


def with_planes(view: View, planes: Sequence[Source], acquisition: Acquisition | None) -> View:
    if len(planes) == 1:
        return replace(view, source=planes[0], acquisition=acquisition)
    acquisition = acquisition or Acquisition()
    count = len(planes) // (acquisition.depths * acquisition.times)
    names = acquisition.names if len(acquisition.names) == count else ("",) * count
    return replace(view, source=Projection(planes), stack=tuple(planes), acquisition=replace(acquisition, names=names))


def channels_of(view: View) -> list[View]:
    """Each channel as a view of its own, projected over z and time."""
    if not view.stack or not view.acquisition:
        return [view]
    count = len(view.acquisition.names)
    return [replace(view, source=Projection(view.stack[k::count]), stack=()) for k in range(count)]


def stacked(views: Sequence[View]) -> list[View]:
    """The views, with the files of each tile's planes made one."""
    for axis, words in _AXES.items():
        token = re.compile(rf"(?<![a-z])({words})[_ -]?(\d+)", re.IGNORECASE)
        tiles: dict[object, dict[int, View]] = defaultdict(dict)
        for view in views:
            if view.path and not view.focal_hint and (match := _last(token, view.path, axis)):
                rest = view.path.name[: match.start(2)], view.path.name[match.end() :]
                tiles[view.path.parent, rest].setdefault(int(match[2]), view)
        if _are_stacks(list(tiles.values()), axis):
            merged = {view.index for tile in tiles.values() for view in tile.values()}
            joined = [_joined([view for _, view in sorted(tile.items())], axis) for tile in tiles.values()]
            views = sorted([*joined, *(view for view in views if view.index not in merged)], key=lambda v: v.index)
    return list(views)


def check_alike(views: Sequence[View]) -> None:
    """One picture needs the same planes from every tile."""
    kinds = Counter(map(_planes_in_words, views))
    if len(kinds) > 1:
        usual = kinds.most_common(1)[0][0]
        odd, other = (next(view for view in views if (_planes_in_words(view) == usual) == same) for same in (0, 1))
        raise StitchError(
            f"{odd.name} has {_planes_in_words(odd)}, and {other.name} has {usual}. Give tiles with the same channels."
        )


def _planes_in_words(view: View) -> str:
    if not view.stack or not (stated := view.acquisition):
        return "one plane"
    counts = zip((len(stated.names), stated.depths, stated.times), _AXES, strict=True)
    return " × ".join(f"{count} {axis}s" for count, axis in counts if count > 1) + " in RGB" * (view.channels > 1)


def _last(token: re.Pattern[str], path: Path, axis: str) -> re.Match[str] | None:
    matches = list(token.finditer(path.name))
    if axis == "channel" and ROW.search(path.name):  # beside a row, the first `c` is the column
        column = next((each for each in matches if each[1] in "cC"), None)
        has_column = re.search(r"col", path.name, re.IGNORECASE)
        matches = [each for each in matches if has_column or each is not column]
    return max(reversed(matches), key=lambda each: len(each[1]), default=None)


def _are_stacks(tiles: Sequence[dict[int, View]], axis: str) -> bool:
    """A letter may as well count the tiles themselves. Then they make a single stack, or lie in different places."""
    numbers = {number for tile in tiles for number in tile}
    whole = [tile for tile in tiles if len(tile) == len(numbers)]
    if len(tiles) < 2 or len(numbers) < 2 or 2 * len(whole) < len(tiles):
        return False
    if any(len({view.box for view in tile.values()}) > 1 for tile in tiles) or _have_moved(tiles):
        return False
    first = next(iter(whole[0].values()))
    is_named = first.path is not None and re.search(r"(?<![a-z])ch(an|annel)?[_ -]?\d", first.path.name, re.IGNORECASE)
    hints = bool(is_named), first.channels == 1, first.kind == "tiff"  # channels need not look alike
    if axis != "channel" or sum(hints) < 2:
        some = whole[:: -(-len(whole) // _JUDGED)]
        if not any(_show_one_place(*list(tile.values())[len(tile) // 2 - 1 :][:2]) for tile in some):
            return False
    for tile in tiles:
        if missing := numbers - tile.keys():
            raise StitchError(
                f"The tile of {next(iter(tile.values())).name} has no file for {axis} {min(missing)}, which the "
                f"others have. Add it, or leave that {axis} out of all tiles."
            )
    return True


def _have_moved(tiles: Sequence[dict[int, View]]) -> bool:
    """Whether the stage moved within a tile by more than its readings jitter."""
    stated = ([view.acquisition.stage for view in tile.values() if view.acquisition] for tile in tiles)
    places = [some for each in stated if (some := list(filter(None, each)))]
    if not places:
        return False
    step = np.ptp(np.concatenate(places), axis=0).max() / len(places) ** 0.5
    return any(np.ptp(some, axis=0).max() > _JITTER * step for some in places)


def _show_one_place(*views: View) -> bool:
    rasters = (Raster(view.read().pixels.astype(np.float32)) for view in views)
    greys = (filters.grey_of(filters.fitted(raster, _JUDGED_PIXELS).pixels) for raster in rasters)
    a, b = (cv2.GaussianBlur(grey, (0, 0), 1) - cv2.GaussianBlur(grey, (0, 0), 4) for grey in greys)
    return bool(np.vdot(a, b) > _ALIKE * np.linalg.norm(a) * np.linalg.norm(b))


def _joined(views: Sequence[View], axis: str) -> View:
    check_alike(views)
    first, stated = views[0], [view.acquisition or Acquisition() for view in views]
    if odd := next((view for view in views if (view.dtype, view.channels) != (first.dtype, first.channels)), None):
        raise StitchError(
            f"{odd.name} and {first.name} are {axis}s of one tile, but have different kinds of pixel. "
            "Save them in one type."
        )
    parts = np.empty((len(views), len(first.planes)), object)
    parts[:] = [view.planes for view in views]
    shaped = parts.reshape(len(views), stated[0].times, stated[0].depths, -1)
    planes = np.concatenate(list(shaped), axis=2 - list(_AXES).index(axis))
    names = tuple(name for each in stated for name in each.names) if axis == "channel" else stated[0].names
    joined = replace(stated[0], names=names, times=planes.shape[0], depths=planes.shape[1])
    files = tuple(file for view in views for file in view.inputs)
    return with_planes(replace(first, parts=files), planes.ravel().tolist(), joined)
