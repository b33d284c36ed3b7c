"""Rough positions of tiles: from a file, a grid, stage metadata or their names. And the file of the final ones."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from stitcher.io.atomic import real, replacing
from stitcher.io.header import check_readable
from stitcher.io.inputs import natural_order
from stitcher.io.signature import project_signature
from stitcher.io.stacks import ROW
from stitcher.io.write import path_from
from stitcher.model.options import MAX_POSITIONS_BYTES, Options
from stitcher.model.view import Stage, View
from stitcher.runtime.arrays import Floats
from stitcher.runtime.errors import StitchError

Point = tuple[float, float]

_IN_NAMES = [  # a pattern for each axis
    (re.compile(x, re.IGNORECASE), re.compile(y, re.IGNORECASE))
    for x, y in [
        (r"(?<![a-z])(?:column|col)[_ -]?(\d+)", ROW.pattern),
        (r"(?<![a-z])c[_ -]?(\d+)", ROW.pattern),
        (r"(?<![a-z])x[_ ]?(-?\d+(?:\.\d+)?)", r"(?<![a-z])y[_ ]?(-?\d+(?:\.\d+)?)"),
        (r"(?:Grid@|Pos_?)(\d+)[_ ]\d+", r"(?:Grid@|Pos_?)\d+[_ ](\d+)"),
    ]
]
_FEWEST_GUESSED = 9  # tiles; among fewer, the matcher can afford to try all pairs
_LINE = re.compile(r"([^;]+);[^;]*;\s*\((.*)\)")


def located(views: Sequence[View], options: Options) -> list[View]:
    """The views, with a `stage` each if all have one. What the user states overrules what the files do."""
    if options.positions is not None:
        stages = [Stage((point,), "--positions") for point in _from_file(str(options.positions), views)]
    elif size := options.columns_and_rows:
        if math.prod(size) != len(views):
            raise StitchError(
                f"--grid {options.grid} has {math.prod(size)} places, and there are {len(views)} tiles. "
                "Give each place a tile, or use --positions."
            )
        stages = [Stage(places, "--grid") for places in _grids(sorted(set(size)), views)]
    elif options.may_be_flat and not any(view.focal_hint for view in views):
        usable = (points for points in _stated(views) if len(set(points) - {None}) == len(views) > 1)
        stages = [Stage((point,)) for point in next(usable, []) if point]
        if not stages and len(views) >= _FEWEST_GUESSED and all(view.path and view.is_measured for view in views):
            lengths = [length for length in range(2, len(views)) if len(views) % length == 0]
            stages = [Stage(places, is_guess=True) for places in _grids(lengths, views) if places]
    else:
        stages = []
    return [replace(view, stage=stage) for view, stage in zip(views, stages, strict=True)] if stages else list(views)


def _stated(views: Sequence[View]) -> Iterator[list[Point | None]]:
    yield [view.acquisition.stage if view.acquisition else None for view in views]
    for across, down in _IN_NAMES:
        found = ((across.search(name), down.search(name)) for name in (Path(view.name).name for view in views))
        yield [(float(x[1]), float(y[1])) if x and y else None for x, y in found]


def _grids(lengths: Sequence[int], views: Sequence[View]) -> list[tuple[Point, ...]]:
    """Each view's places in lines of these lengths, one way or to and fro. Which way an axis runs is found later."""
    ranks = {
        view.name: k
        for k, view in enumerate(sorted(views, key=lambda view: natural_order(str(view.path or view.name))))
    }

    def places(rank: int) -> Iterator[Point]:
        for length in lengths:
            line, step = divmod(rank, length)
            yield from ((step, line), (length - 1 - step if line % 2 else step, line))

    return [tuple(places(ranks[view.name])) for view in views]


def _from_file(name: str, views: Sequence[View]) -> list[Point]:
    """A tile is known by its path from the file's folder, or else by its bare name. Other lines are passed over."""
    lines, folder = _lines(name), Path(name).parent
    by_path = {real(folder / tile): point for tile, point in lines.items()}
    bare = {tile: re.split(r"[/\\]", tile)[-1] for tile in lines}
    counts = Counter(bare.values())
    by_name = {bare[tile]: point for tile, point in lines.items() if counts[bare[tile]] == 1}
    points = []
    for view in views:
        found = (by_path.get(real(each.name)) or by_name.get(Path(each.name).name) for each in view.inputs)
        if (point := next(filter(None, found), None)) is None:
            given = {Path(each.name).name for other in views for each in other.inputs}
            unknown = next(
                (f" It names {tile}, which is not among them." for tile in lines if bare[tile] not in given), ""
            )
            raise StitchError(f"{name} has no line for {view.name}. Give each of the {len(views)} tiles one.{unknown}")
        points.append(point)
    if len(set(points)) == 1 < len(points):
        raise StitchError(f"{name} puts all tiles at one position. Give their corners in pixels, or use --grid.")
    return points


def _lines(name: str) -> dict[str, Point]:
    check_readable(name, path := Path(name))
    if path.stat().st_size > MAX_POSITIONS_BYTES:
        raise StitchError(f"{name} is over the limit of {MAX_POSITIONS_BYTES // 10**6} MB for a file of positions.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise StitchError(f"{name} is not text in UTF-8. Save it in that encoding.")
    points: dict[str, Point] = {}
    axes = 2
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if setting := re.fullmatch(r"(dim|multiseries)\s*=\s*(\w+)", line):
            axes = 3 if setting[2] == "3" else axes
        elif line and not line.startswith("#"):
            where = f"Line {number} of {name}"
            if not (match := _LINE.fullmatch(line)):
                raise StitchError(f"{where} is not of the form `tile.tif; ; (10.5, 20.0)`, as in Fiji.")
            if (tile := match[1].strip()) in points:
                raise StitchError(f"{where} names {tile} a second time. Give each tile one line.")
            points[tile] = _point(match[2].split(","), axes, where)
    return points


def _point(fields: Sequence[str], axes: int, where: str) -> Point:
    if len(fields) != axes:
        raise StitchError(f"{where} has {len(fields)} numbers for {axes} axes. Use a decimal point, not a comma.")
    try:
        x, y, *_ = map(float, fields)
    except ValueError:
        x = y = math.nan
    if not abs(x) + abs(y) < 1e12:
        raise StitchError(f"{where} has a position that is not a number of pixels.")
    return x, y


def write_positions(path: Path, corners: Sequence[tuple[View, Floats]]) -> None:
    """Fiji looks for the tiles in a folder that it asks for, so those of one folder go by their bare names."""
    files = [(each, corner) for view, corner in corners for each in view.inputs]
    is_one_folder = len({each.path and each.path.parent for each, _ in files}) == 1
    lines = ["dim = 2"]
    for each, corner in files:
        name = Path(each.name).name if is_one_folder else path_from(path.absolute().parent, Path(each.name)).as_posix()
        if re.search(r"[;\r\n\ud800-\udfff]|^[#\s]", name):
            raise StitchError(f"{path} cannot hold the name {each.name!r}. Rename that tile.")
        x, y = np.round(corner, 3) + 0
        lines.append(f"{name}; ; ({x:.3f}, {y:.3f})")
    body = "".join(f"{line}\n" for line in lines).encode()
    with replacing(path) as draft:
        draft.write_bytes(body + project_signature(body))
