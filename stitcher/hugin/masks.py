"""Turns a project's masks and crops into the polygons that are hidden in each photo."""

import math
from collections.abc import Sequence

import numpy as np

from stitcher.geometry.box import Box
from stitcher.geometry.camera import Camera
from stitcher.geometry.lens import Lens
from stitcher.hugin import conventions as hugin
from stitcher.hugin.syntax import Line, Script
from stitcher.image import grid
from stitcher.image.grid import filled, outlines
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats

EXCLUDE, _INCLUDE, _EXCLUDE_FROM_STACK, _INCLUDE_FROM_STACK, _EXCLUDE_FROM_LENS = range(5)  # the `t` of a `k` line
_CELLS = 500  # along a photo's diagonal: how finely a mask is carried over to other photos
_GLANCE = 8  # cells between the points that tell whether two photos overlap at all
_CENTRED = 1.5  # pixels; Hugin rounds a centred crop to whole ones
_ARC_POINTS = 129  # of half a circle; the chords stray by 0.15 px at a radius of 2,000


def circle_of(line: Line, lens: Lens) -> float:
    """The radius about the lens's axis that holds a circular crop; 0 if there is none."""
    if not (crop := _crop(line)) or line.whole("f") != hugin.CIRCULAR_FISHEYE:
        return 0
    offset = math.dist(_centre(crop), lens.centre)
    return min(crop.width, crop.height) / 2 + (offset if offset > _CENTRED else 0)


def hidden_parts(script: Script, views: dict[int, View], cameras: dict[int, Camera]) -> dict[int, list[Floats]]:
    """Upright polygons. All three mappings are by image number, and hold the images that are switched on."""
    hidden = {
        k: [hugin.upright_points(part, view) for part in _cropped_off(script.images[k], cameras[k].lens)]
        for k, view in views.items()
    }
    lenses, stacks, to_carry = _linked_by(hugin.LENS_KEYS, script.images), _linked_by(["j"], script.images), []
    for line in script.masks:
        owner, kind = line.whole("i", high=len(script.images) - 1), line.whole("t", high=_EXCLUDE_FROM_LENS)
        if len(numbers := line.reals("p")) % 2 or len(numbers) < 2:
            raise line.error("p must be pairs of x and y")
        polygon = numbers.reshape(-1, 2)
        lens, stack = (set(views) & group[owner] for group in (lenses, stacks))
        own = {owner} & set(views)
        for k in {EXCLUDE: own, _EXCLUDE_FROM_STACK: own, _EXCLUDE_FROM_LENS: lens}.get(kind, ()):
            hidden[k].append(hugin.upright_points(polygon, views[k]))
        # To include a region is to hide it in the other photos.
        others = {
            _INCLUDE: set(views) - own,
            _INCLUDE_FROM_STACK: set(views) - stack,
            _EXCLUDE_FROM_STACK: stack - own,
        }
        if own and kind in others:
            to_carry.append((owner, hugin.upright_points(polygon, views[owner]), others[kind], kind))
    lacking = {k: list(parts) for k, parts in hidden.items()}
    for owner, polygon, targets, kind in to_carry:
        without = [] if kind == _EXCLUDE_FROM_STACK else lacking[owner]
        for k in targets:
            hidden[k] += _carried(polygon, without, cameras[owner], cameras[k])
    return hidden


def _crop(line: Line) -> Box | None:
    frame = Box(0, 0, line.whole("w"), line.whole("h"))
    crop = line.box("S", line.box("C", frame))
    return None if crop == frame else crop


def _centre(box: Box) -> tuple[float, float]:
    return (box.left + box.right - 1) / 2, (box.top + box.bottom - 1) / 2


def _cropped_off(line: Line, lens: Lens) -> list[Floats]:
    """The right and the left half of what lies outside the crop, unless the lens's own circle says it all."""
    if not (crop := _crop(line)):
        return []
    if line.whole("f") != hugin.CIRCULAR_FISHEYE:
        edge = np.array([(0, -1), (1, -1), (1, 1), (0, 1)]) * (crop.width + 1, crop.height + 1) / 2
    elif (radius := min(crop.width, crop.height) / 2) < lens.circle:
        angles = np.linspace(0, np.pi, _ARC_POINTS)
        edge = radius * np.column_stack([np.sin(angles), -np.cos(angles)])
    else:
        return []
    far = np.abs(edge).max() + lens.diagonal
    half = np.vstack([edge, np.array([(0, 1), (1, 1), (1, -1), (0, -1)]) * far])
    return [half * (side, 1) + _centre(crop) for side in (1, -1)]


def _linked_by(keys: Sequence[str], images: Sequence[Line]) -> list[set[int]]:
    """Each image's group. As in Hugin, it joins the earliest whose first image it shares any of the variables with."""
    firsts: dict[tuple[str, int], int] = {}  # by a variable, and the image that gives its value
    groups: list[set[int]] = []
    for k, line in enumerate(images):
        variables = [(key, line.links.get(key, k)) for key in keys]
        if (first := min(firsts.get(variable, k) for variable in variables)) == k:
            firsts |= dict.fromkeys(variables, k)
        groups.append(groups[first] if first < k else set())
        groups[k].add(k)
    return groups


def _carried(polygon: Floats, without: Sequence[Floats], source: Camera, target: Camera) -> list[Floats]:
    """Polygons in the target photo, around what the source photo shows of a region."""
    step = math.ceil(target.lens.diagonal / _CELLS)
    points = grid.cell_points(Box(0, 0, int(target.lens.width), int(target.lens.height)).reduced(step), step)
    if not source.sees(target.world_from_photo(points[::_GLANCE, ::_GLANCE])).any():
        return []
    seen = source.photo_from_world(target.world_from_photo(points))
    scale = _CELLS / source.lens.diagonal
    size = math.ceil(source.lens.width * scale), math.ceil(source.lens.height * scale)
    wanted, lacking = (
        grid.sample(filled([part * scale for part in parts], *size).view(np.uint8), seen * scale) > 0
        for parts in ([polygon], without)
    )
    # Kept clear of the source's edge, or a gap would open between the two photos.
    region = wanted & grid.erode(source.lens.shows(seen) & ~lacking, 2)
    return [(outline + 0.5) * step - 0.5 for outline in outlines(region)]
