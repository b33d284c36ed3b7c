"""Reads a project, for its own photos or for new ones. What would give a wrong picture is an error."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from stitcher.geometry.box import Box
from stitcher.geometry.camera import Camera, Motion
from stitcher.geometry.canvas import Canvas
from stitcher.geometry.lens import Lens
from stitcher.geometry.projection import PANINI, PLANAR, SPHERICAL
from stitcher.hugin import conventions as hugin
from stitcher.hugin import masks
from stitcher.hugin.notes import notes_on
from stitcher.hugin.syntax import Line, Script, read_script
from stitcher.io.header import open_photo
from stitcher.model.alignment import Alignment, Matches, Pair
from stitcher.model.options import MAX_PHOTOS
from stitcher.model.view import View
from stitcher.runtime.errors import StitchError

_NARROWEST = 0.001  # degrees of view; a telescope's is a hundred times that
_LARGEST_TERM = 10  # of the lens polynomial; real lenses stay under 1
_FARTHEST = 10_000  # times the subject's distance: as far as the longest row of photos could take a camera
_NEAREST_SUBJECT = 0.001  # as a share of its distance from the origin


@dataclass(frozen=True)
class Project:
    views: list[View]  # those that are switched on, with their masks
    switched_off: list[str]  # the files of the others
    alignment: Alignment
    canvas: Canvas  # before the crop
    crop: Box
    notes: list[str]


def read_project(name: str, new_photos: Sequence[View] | None = None) -> Project:
    """`new_photos` take the place of the project's own, in order; its control points do not apply to them."""
    script = read_script(name)
    canvas = _canvas(script.panorama)
    crop = script.panorama.box("S", canvas.box) & canvas.box
    if len(script.images) > MAX_PHOTOS:
        raise script.images[MAX_PHOTOS].error(f"this photo is over the limit of {MAX_PHOTOS:,}", "Stitch in parts.")
    if new_photos is not None and len(new_photos) != len(script.images):
        raise StitchError(
            f"The template {name} is for {len(script.images)} photos, not {len(new_photos)}. "
            "Give one for each of its cameras, in the same order."
        )
    lines = {k: line for k, line in enumerate(script.images) if not line.is_switched_off}
    if not lines:
        raise script.images[0].error("every photo is switched off", "Switch some on in Hugin's preview.")
    opened = {k: new_photos[k] if new_photos else _photo(k, line) for k, line in lines.items()}
    views = {k: _as_hugin_sees(view, lines[k]) for k, view in opened.items()}
    cameras = {k: hugin.turned(_camera(line), hugin.upright_from_stored(views[k])) for k, line in lines.items()}
    is_flat = canvas.projection is PLANAR and any(camera.position.any() for camera in cameras.values())
    alignment = Alignment(
        Motion.PERSPECTIVE if is_flat else Motion.ROTATION,
        {views[k].id: camera for k, camera in cameras.items()},
        [] if new_photos else _pairs(script, views, cameras),
    )
    hidden = masks.hidden_parts(script, views, cameras)
    mirrored = [view for view in opened.values() if hugin.is_mirrored(view)]
    masked = [replace(view, hidden=(*view.hidden, *hidden[k])) for k, view in views.items()]
    off = [new_photos[k].name if new_photos else _file(line) for k, line in enumerate(script.images) if k not in lines]
    return Project(masked, off, alignment, canvas, crop, notes_on(script, mirrored))


def _canvas(line: Line) -> Canvas:
    kind = line.whole("f")
    if kind not in hugin.PROJECTIONS:
        raise line.error(
            f"the projection f{kind} is not supported",
            "In Hugin, choose rectilinear, cylindrical, equirectangular, stereographic, Mercator, "
            "transverse Mercator or Panini general.",
        )
    projection, widest = hugin.PROJECTIONS[kind]
    if projection is PANINI and "P" in line.values and tuple(line.reals("P")) != hugin.PLAIN_PANINI:
        raise line.error("this Panini is not supported", "In Hugin, set Cmpr to 100, and Tops and Bots to 0.")
    width, height = line.whole("w", low=1), line.whole("h", low=1)
    if projection is SPHERICAL:
        width += width % 2  # as Hugin does
    scale = width / hugin.span_of(projection, line.real("v", low=_NARROWEST, high=widest))
    return Canvas(projection, scale, ((width - 1) / 2, (height - 1) / 2), width, height)


def _file(line: Line) -> str:
    """A project from Windows parts its folders with backslashes."""
    folder, name = Path(line.project).parent, line.text("n")
    return str(folder / (name if os.path.lexists(folder / name) else name.replace("\\", "/")))


def _photo(id: int, line: Line) -> View:
    name = _file(line)
    try:
        return open_photo(id, name)
    except StitchError as error:
        raise StitchError(f"{line.project}, line {line.number}: {error}") from None


def _as_hugin_sees(view: View, line: Line) -> View:
    size, stored = (line.whole("w", low=1), line.whole("h", low=1)), hugin.stored_size(view)
    if size != stored:
        raise line.error(
            "the camera is for {} × {} pixels, but {} stores {} × {}".format(*size, view.name, *stored),
            "Give photos of the size that the project was made with.",
        )
    if not hugin.is_mirrored(view):
        return view
    hidden = tuple(hugin.stored_points(polygon, view) for polygon in view.hidden)
    return replace(view, width=size[0], height=size[1], orientation=1, hidden=hidden)


def _camera(line: Line) -> Camera:
    """Of the photo as it is stored."""
    kind = line.whole("f")
    if kind not in (hugin.RECTILINEAR, hugin.CIRCULAR_FISHEYE, hugin.FULL_FRAME_FISHEYE):
        raise line.error(
            f"the lens type f{kind} is not supported",
            "In Hugin, choose rectilinear, circular fisheye or full-frame fisheye, and optimise again.",
        )
    if line.real("g", 0) or line.real("t", 0):
        raise line.error("shear (g and t) is not supported", "In Hugin, set both to 0 and optimise again.")
    width, height, fisheye = line.whole("w"), line.whole("h"), kind != hugin.RECTILINEAR
    degrees = line.real("v", low=_NARROWEST, high=360 if fisheye else hugin.WIDEST_PLANAR)
    focal = width / hugin.span_of(hugin.lens_projection(fisheye), degrees)
    a, b, c = (line.real(key, 0, -_LARGEST_TERM, _LARGEST_TERM) for key in "abc")
    if a + b + c >= 1:
        raise line.error("the lens terms a, b and c turn the photo inside out", "Reset them in Hugin.")
    lens = Lens(width, height, focal, a, b, c, line.real("d", 0, -width, width), line.real("e", 0, -height, height))
    lens = lens._replace(fisheye=fisheye, circle=masks.circle_of(line, lens))
    position = hugin.POSITION_SIGNS * [line.real(key, 0.0, -_FARTHEST, _FARTHEST) for key in ("TrX", "TrY", "TrZ")]
    normal = hugin.rotation_of(line.real("Tpy", 0), line.real("Tpp", 0), 0)[2]
    if position @ normal > 1 - _NEAREST_SUBJECT:
        raise line.error("the camera has moved onto or through the subject's plane", "Optimise it again in Hugin.")
    rotation = hugin.rotation_of(*(line.real(key) for key in "ypr"))
    return Camera(lens, rotation, position, normal)


def _pairs(script: Script, views: dict[int, View], cameras: dict[int, Camera]) -> list[Pair]:
    """From the control points. Those that mark lines only guide Hugin's optimiser."""
    found = defaultdict(list)
    for line in script.points:
        ends = [(line.whole(n, high=len(script.images) - 1), line.real(x), line.real(y)) for n, x, y in ("nxy", "NXY")]
        (a, *in_a), (b, *in_b) = sorted(ends)
        if not line.whole("t", 0) and a != b and a in views and b in views:
            found[a, b].append((in_a, in_b))
    pairs = []
    for (a, b), both in sorted(found.items()):
        points = Matches(*(hugin.upright_points(np.array(both)[:, end], views[k]) for end, k in enumerate((a, b))))
        first, second = cameras[a], cameras[b]
        b_from_world = second.lens.matrix @ second.camera_from_world
        b_from_a = b_from_world @ first.world_from_camera @ np.linalg.inv(first.lens.matrix)
        b_from_a /= b_from_a[2, 2] or 1
        inliers = np.ones(len(points), bool)
        pairs.append(Pair(a, b, found_by="project", matches=points, inliers=inliers, points=points, b_from_a=b_from_a))
    return pairs
