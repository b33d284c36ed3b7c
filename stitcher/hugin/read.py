"""Turns a project's lines into cameras and a canvas. What would give a wrong picture is an error."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stitcher.geometry.box import Box
from stitcher.geometry.camera import Camera, Motion
from stitcher.geometry.canvas import Canvas
from stitcher.geometry.lens import Lens
from stitcher.geometry.projection import PANINI, PLANAR, SPHERICAL
from stitcher.hugin import conventions as hugin
from stitcher.hugin import masks
from stitcher.hugin.syntax import Line, Script
from stitcher.model.alignment import Alignment, Matches, Pair
from stitcher.model.view import View

_NARROWEST = 0.001  # degrees of view; a telescope's is a hundred times that
_WIDEST_FISHEYE = 3600  # degrees across the frame, which may be far wider than the image circle
_LARGEST_TERM = 10  # of the lens polynomial; real lenses stay under 1
_FARTHEST = 10_000  # times the subject's distance: as far as the longest row of photos could take a camera
_NEAREST_SUBJECT = 0.001  # as a share of its distance from the origin
_NEUTRAL_PHOTOMETRY = dict.fromkeys(("Eev", "Vb", "Vc", "Vd"), 0) | {"Er": 1, "Eb": 1}
_PANORAMA_KEYS = "f w h v S P k E R T n"
_IMAGE_KEYS = "w h f v a b c d e g t y p r TrX TrY TrZ Tpy Tpp j S C n Eev Er Eb Ra Rb Rc Rd Re Rt Va Vb Vc Vd Vx Vy Vm"
_OTHER_OUTPUT = re.compile(r"output(?!LDRBlended$)[LH]DR\w+")
_SETTINGS = ("enblendOptions", "verdandiOptions", "edgeFillMode", "outputRangeCompression")  # off if empty or 0


@dataclass(frozen=True)
class Project:
    views: list[View]  # those that are switched on, with their masks
    switched_off: list[str]  # the files of the others
    alignment: Alignment
    canvas: Canvas  # before the crop
    crop: Box
    notes: list[str]


def project_of(script: Script, photos: Mapping[int, View], switched_off: list[str]) -> Project:
    """`photos` are by image number, which becomes their id."""
    canvas = _canvas(script.panorama)
    crop = script.panorama.box("S", canvas.box) & canvas.box
    views = {k: _as_hugin_sees(replace(view, id=k), script.images[k]) for k, view in photos.items()}
    cameras = {k: hugin.reoriented(_camera(script.images[k]), hugin.upright_from_stored(views[k])) for k in views}
    is_flat = canvas.projection is PLANAR and any(camera.position.any() for camera in cameras.values())
    alignment = Alignment(Motion.PERSPECTIVE if is_flat else Motion.ROTATION, cameras, _pairs(script, views, cameras))
    hidden = masks.hidden_parts(script, views, cameras)
    mirrored = [view for view in photos.values() if hugin.is_mirrored(view)]
    masked = [replace(view, hidden=(*view.hidden, *hidden[k])) for k, view in views.items()]
    return Project(masked, switched_off, alignment, canvas, crop, _notes(script, mirrored))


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
    degrees = line.real("v", low=_NARROWEST, high=_WIDEST_FISHEYE if fisheye else hugin.WIDEST_PLANAR)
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


def _notes(script: Script, mirrored: Sequence[View]) -> list[str]:
    """Names what the project asks for and does not get, where the picture is still right without it."""
    panorama, images = script.panorama, script.images
    unknown = set(panorama.values) - set(_PANORAMA_KEYS.split())
    unknown |= {key for line in images for key in line.values} - set(_IMAGE_KEYS.split())
    settings = [
        name
        for name, value in script.settings.items()
        if (_OTHER_OUTPUT.fullmatch(name) and value == "true") or (name in _SETTINGS and value not in ("", "0"))
    ]
    photometry = [line.real(key, plain) != plain for line in images for key, plain in _NEUTRAL_PHOTOMETRY.items()]
    off = [str(k) for k, line in enumerate(images) if line.is_switched_off]
    remarks = {
        "exposure, white balance and vignetting are fitted anew, not taken from the project": (
            any(photometry) or panorama.real("E", 0)
        ),
        "the output is of high dynamic range only if -o names an .exr": panorama.whole("R", 0),
        "only stacks of different exposures are merged, and not by enfuse": any("y" in i.links for i in images),
        "interpolation is cubic, on the stored values, whatever the m line asks for": any(
            line.whole("i", 0) or line.real("g", 1) != 1 for line in script.modes
        ),
        f"these settings have no effect: {', '.join(settings + sorted(unknown))}": settings or unknown,
        f"these images are switched off, and left out: {', '.join(off)}": off,
        f"as in Hugin, the mirroring in the EXIF of {', '.join(view.name for view in mirrored)} is ignored": mirrored,
    }
    return [f"{panorama.project}: {remark}." for remark, applies in remarks.items() if applies]
