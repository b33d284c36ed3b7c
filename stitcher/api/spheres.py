"""Shots of a 360° camera: one frame with two image circles side by side, or a front and a back file."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from stitcher.align.rig import rig_cameras
from stitcher.geometry.box import NOWHERE, Box
from stitcher.geometry.camera import Motion
from stitcher.geometry.lens import Lens
from stitcher.image.circle import Circle, image_circle
from stitcher.image.filters import values_at
from stitcher.image.raster import Raster
from stitcher.match.rims import Rig, back_to_back
from stitcher.model.alignment import Alignment, Matches, Preview
from stitcher.model.options import Options
from stitcher.model.plan import Layer, Plan, TouchUp
from stitcher.model.view import View
from stitcher.runtime import lazy
from stitcher.runtime.errors import StitchError

if TYPE_CHECKING:
    from stitcher.api import projects
else:
    projects = lazy.module("stitcher.api.projects")

_FRAME_SHAPES = (1.7, 2.2)  # width over height: 16:9 with a bar, up to 2:1 and a little
_ROUND = (0.85, 1.12)  # a circle's diameter over the shorter side of its picture; some are cut a little
_DARK_CORNERS = 0.7  # of the middle's mean brightness, at most
_SAME_VIEW = 0.6  # correlation of two circles that face one way, as those of a stereo camera do


@dataclass(frozen=True)
class Shot:
    previews: tuple[Preview, Preview]  # front and back; of one frame, these differ only in their view's id
    rig: Rig

    @property
    def views(self) -> list[View]:
        return [preview.view for preview in self.previews]

    def alignment(self) -> Alignment:
        front, pair = self.views[0], self.rig.pair
        # A Theta's 16:9 frames have the foot of the camera between the circles.
        lies_sideways = bool(front.parts) and front.width < 1.9 * front.height
        cameras = rig_cameras(self.previews, self.rig.lenses, self.rig.b_from_a, pair, lies_sideways)
        if pair:
            return Alignment(Motion.ROTATION, cameras, [pair])
        doubt = (
            f"The two lenses of {front.name} show no common detail along their rims, so usual angles were assumed. "
            "Look along the join; if it is off, use a better shot's project as the --template."
        )
        return Alignment(Motion.ROTATION, cameras, [], frozenset(cameras), (doubt,))


def shot_of(photos: Sequence[View], previews: Mapping[int, Preview], options: Options) -> Shot | None:
    """If these photos are one shot of a 360° camera."""
    if not options.may_be_fisheye or any(v.is_measured for v in photos):
        return None
    if len(photos) == 1 and (circles := _side_by_side(whole := previews[photos[0].id])):
        a, b = (replace(whole, view=replace(whole.view, id=id, parts=whole.view.inputs)) for id in (0, 1))
        rig = back_to_back(a, b, circles)
        return Shot((a, b), rig) if rig.pair or not _is_stereo(whole.grey, circles) else None
    if len(photos) == 2 and photos[0].box == photos[1].box:
        a, b = (previews[id] for id in sorted(photo.id for photo in photos))
        if (front := _circle(a.grey)) and (back := _circle(b.grey)) and not _is_stereo(a.grey, (front, back), b.grey):
            rig = back_to_back(a, b, (front, back))
            return Shot((a, b), rig) if rig.pair else None
    return None


def shots_among(photos: Sequence[View], previews: Mapping[int, Preview], options: Options) -> Iterator[list[View]]:
    """The files of each shot of a 360° camera."""
    for files in [*([photo] for photo in photos if is_wide_frame(photo)), *numbered_pairs(photos)]:
        if shot_of(files, previews, options):
            yield files


def shots_for_template(photos: Sequence[View], template: str) -> list[Sequence[View]]:
    """A folder's shots, if the template is a 360° camera's; otherwise the folder is one job."""
    for shots in ([[photo] for photo in photos], numbered_pairs(photos)):
        if shots and sum(map(len, shots)) == len(photos):
            with suppress(StitchError):  # the job itself reports what is wrong with a template
                cameras = projects.read_project(template, shots[0]).alignment.cameras.values()
                if len(cameras) == 2 and all(camera.lens.fisheye for camera in cameras):
                    return [*shots]
    return [photos]


def numbered_pairs(photos: Sequence[View]) -> list[list[View]]:
    """Front and back files bear one number, as GF0012 and GB0012 do. Opposite photos of a ring do not."""
    by_number = defaultdict(list)
    for photo in photos:
        by_number[tuple(re.findall(r"\d+", Path(photo.name).stem))].append(photo)
    return [list(photos)] if len(photos) == 2 else [files for files in by_number.values() if len(files) == 2]


def refuse_several(photos: Sequence[View], previews: Mapping[int, Preview], options: Options) -> None:
    """Two spheres do not make a panorama. One among other photos is merely a stray."""
    for shots in ([[photo] for photo in photos if is_wide_frame(photo)], numbered_pairs(photos)):
        if len(shots) > 1 and all(shot_of(files, previews, options) for files in shots[:2]):
            raise StitchError(
                f"{shots[0][0].name} is from a 360° camera: each shot is a sphere. Give one shot, or add --batch."
            )


def is_wide_frame(view: View) -> bool:
    return _FRAME_SHAPES[0] < view.width / view.height < _FRAME_SHAPES[1]


def planned_by_halves(
    alignment: Alignment, previews: Mapping[int, Preview], compose: Callable[[Alignment, Mapping[int, Preview]], Plan]
) -> Plan:
    """Shading and seams are reckoned from a photo's middle, so each circle of a frame is planned as its own photo."""
    boxes = {id: _half(camera.lens) for id, camera in alignment.cameras.items()}
    if not all(box.area for box in boxes.values()):
        return compose(alignment, previews)
    cameras, halves, lefts = dict(alignment.cameras), {}, {}
    for id, camera in alignment.cameras.items():
        lens, whole, box = camera.lens, previews[id], boxes[id]
        x = lens.centre[0]
        lefts[id], shift_x = box.left, x - box.left - (box.width - 1) / 2
        cameras[id] = replace(camera, lens=lens._replace(width=box.width, shift_x=shift_x))
        grey, colour = (
            _moved(_columns(raster, box.left, box.right), -box.left) for raster in (whole.grey, whole.colour)
        )
        halves[id] = Preview(replace(whole.view, width=box.width), grey, colour)
    pairs = [
        replace(link, points=Matches(link.points.in_a - (lefts[link.a], 0), link.points.in_b - (lefts[link.b], 0)))
        for link in alignment.links
    ]
    plan = compose(replace(alignment, cameras=cameras, pairs=pairs), halves)

    def in_frame(layer: Layer) -> Layer:
        id, touch_up = layer.view.id, layer.touch_up
        return replace(
            layer,
            view=previews[id].view,
            camera=replace(layer.camera, lens=alignment.cameras[id].lens),
            gain=_moved(layer.gain, lefts[id]),
            touch_up=touch_up and TouchUp(_moved(touch_up.gain, lefts[id]), _moved(touch_up.lift, lefts[id])),
            displacement=layer.displacement and _moved(layer.displacement, lefts[id]),
        )

    if fill := plan.fill:
        if grain := fill.grain:
            grain = replace(grain, view=previews[grain.view.id].view, box=grain.box.moved(lefts[grain.view.id], 0))
        fill = replace(fill, grain=grain, patches=tuple(replace(p, layer=in_frame(p.layer)) for p in fill.patches))
    return replace(plan, layers=tuple(map(in_frame, plan.layers)), fill=fill)


def _half(lens: Lens) -> Box:
    """Empty unless the circle lies to one side. At least square, which keeps the unit of the lens's polynomial."""
    width, height = round(lens.width), round(lens.height)
    side = max(height, int(2 * lens.circle) + 2)
    if not (lens.circle and side < width and lens.circle / 2 < abs(lens.shift_x) < width / 2):
        return NOWHERE
    left = int(np.clip(lens.centre[0] - side / 2, 0, width - side))
    return Box(left, 0, left + side, height)


def _columns(raster: Raster, left: int, right: int) -> Raster:
    first, end = (round(x / raster.step) for x in (left, right))
    opaque = None if raster.opaque is None else np.ascontiguousarray(raster.opaque[:, first:end])
    part = replace(raster, pixels=np.ascontiguousarray(raster.pixels[:, first:end]), opaque=opaque)
    return _moved(part, first * raster.step)


def _moved(raster: Raster, x: float) -> Raster:
    return replace(raster, origin=(raster.origin[0] + x, raster.origin[1]))


def _side_by_side(preview: Preview) -> tuple[Circle, Circle] | None:
    middle = preview.view.width // 2
    if is_wide_frame(preview.view) and (left := _circle(_columns(preview.grey, 0, middle))):
        right = _circle(_columns(preview.grey, middle, preview.view.width))
        return right and (left, right)
    return None


def _circle(grey: Raster) -> Circle | None:
    """One that about fills the picture. A glance at the corners spares most photos the search."""
    pixels, side = grey.pixels, min(grey.pixels.shape)
    if np.mean(pixels[[0, 0, -1, -1], [0, -1, 0, -1]]) > _DARK_CORNERS * pixels[::8, ::8].mean() + 16:
        return None
    circle = image_circle(grey)
    return circle if circle and _ROUND[0] < 2 * circle.radius / grey.step / side < _ROUND[1] else None


def _is_stereo(grey: Raster, circles: tuple[Circle, Circle], other: Raster | None = None) -> bool:
    square = np.mgrid[-0.6:0.6:48j, -0.6:0.6:48j].T
    details = [
        cv2.Laplacian(cv2.blur(values_at(each, c[:2] + square * c.radius).astype(np.float32), (5, 5)), -1, ksize=5)
        for each, c in zip((grey, other or grey), circles, strict=True)
    ]
    return bool(np.vdot(*details) > _SAME_VIEW * np.linalg.norm(details[0]) * np.linalg.norm(details[1]))
