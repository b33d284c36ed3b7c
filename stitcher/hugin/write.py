"""Writes a panorama as a project that Hugin renders to the same picture."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.polynomial.polynomial import polyfit, polyval

from stitcher.geometry.box import Box
from stitcher.geometry.camera import Camera
from stitcher.geometry.canvas import Canvas
from stitcher.geometry.projection import LITTLE_PLANET, PANINI, STEREOGRAPHIC
from stitcher.hugin import conventions as hugin
from stitcher.hugin.masks import EXCLUDE
from stitcher.image import grid
from stitcher.model.alignment import Alignment, Matches, Pair
from stitcher.model.plan import Layer, Plan
from stitcher.model.view import View
from stitcher.runtime.arrays import Floats
from stitcher.runtime.errors import StitchError

_POINTS_PER_PAIR = 25  # enough for Hugin to fit a lens, and few enough to edit
_STRAY = 3  # times a pair's median error; Hugin's optimiser is not robust to points beyond it
_LINEAR_RESPONSE = 1  # the `Rt` of an `i` line
_DECIMALS = 5  # of a gain: about a step of 16 bits
_POSE_KEYS = ("p", "y", "r", "TrX", "TrY", "TrZ")  # in the order of a `Motion`'s freedoms


def project_text(path: Path, alignment: Alignment, plan: Plan, refer_to: Callable[[Path], Path]) -> str:
    """Its images are in the order given. `path` is for messages; `refer_to` gives a photo's path from the project."""
    layers = sorted(plan.layers, key=lambda layer: layer.view.index)
    views = [layer.view for layer in layers]
    canvas, rotation = _as_hugin_frames(plan.canvas)
    lines = [
        "# hugin project file",
        "#hugin_ptoversion 2",
        _panorama_line(canvas, path),
        "m i0",
        *_image_lines(layers, [_name(view, path, refer_to) for view in views], rotation),
        *(f"v {_POSE_KEYS[free]}{k}" for k in range(1, len(views)) for free in alignment.motion.value),
        "v",
        *_point_lines(alignment, views),
        *_mask_lines(views),
    ]
    return "\n".join(lines) + "\n"


def _as_hugin_frames(canvas: Canvas) -> tuple[Canvas, Floats]:
    """The same pixels in a form that Hugin has, and the rotation of the world that this takes."""
    if canvas.projection.name == LITTLE_PLANET.name:
        return replace(canvas, projection=STEREOGRAPHIC), hugin.rotation_of(0, -90, 0)
    x, y = canvas.centre
    if canvas.projection.wraps and np.abs(canvas.corners(canvas.box)[:, 0]).max() > np.pi + 1e-9:
        shift = round((canvas.width - 1) / 2 - x)  # Hugin's canvas ends half a turn either side of the origin
        return replace(canvas, centre=(x + shift, y)), hugin.rotation_of(math.degrees(shift / canvas.scale), 0, 0)
    return canvas, np.eye(3)


def _panorama_line(canvas: Canvas, path: Path) -> str:
    """Hugin's canvas is centred on the origin, so ours is a crop of it."""
    x, y = (value + 0.5 for value in canvas.centre)
    width, height = round(2 * max(x, canvas.width - x)), round(2 * max(y, canvas.height - y))
    crop = canvas.box.moved(round(width / 2 - x), round(height / 2 - y))
    degrees = round(hugin.degrees_of(canvas.projection, width / canvas.scale), 11)
    kind, widest = next(
        (f, most) for f, (each, most) in hugin.PROJECTIONS.items() if each.name == canvas.projection.name
    )
    if degrees > widest:
        raise StitchError(
            f"{path} would span {degrees:.1f} degrees, and Hugin allows {widest} in this projection. Stitch in parts."
        )
    shape = ' P"{} {} {}"'.format(*hugin.PLAIN_PANINI) if canvas.projection.name == PANINI.name else ""
    return f'p f{kind} w{width} h{height} v{_number(degrees)}{shape} E0 R0 {_crop(crop)} n"TIFF_m c:LZW r:CROP"'


def _image_lines(layers: Sequence[Layer], names: Sequence[str], rotation: Floats) -> Iterator[str]:
    """Photos of one lens are linked, so that Hugin shows and optimises it as one."""
    lenses: dict[tuple[str, ...], tuple[int, dict[str, str]]] = {}
    for k, (layer, name) in enumerate(zip(layers, names, strict=True)):
        camera = hugin.reoriented(layer.camera.in_world(rotation), hugin.upright_from_stored(layer.view).T)
        values = dict.fromkeys(hugin.LENS_KEYS, 0.0) | _geometry_of(camera) | _photometry_of(layer)
        words = {key: _number(value) for key, value in values.items()}
        first, shared = lenses.setdefault(tuple(words[key] for key in "whfvabcde"), (k, dict(words)))
        words |= {key: f"={first}" for key in hugin.LENS_KEYS if first != k and words[key] == shared[key]}
        text = " ".join(key + words[key] for key in sorted(words, key=lambda key: key not in "whf"))
        yield f'i {text} Vm5 Rt{_LINEAR_RESPONSE}{_circle(camera)} n"{name}"'


def _geometry_of(camera: Camera) -> dict[str, float]:
    lens = camera.lens
    kind = hugin.CIRCULAR_FISHEYE if lens.circle else hugin.FULL_FRAME_FISHEYE if lens.fisheye else hugin.RECTILINEAR
    degrees = hugin.degrees_of(hugin.lens_projection(lens.fisheye), lens.width / lens.focal)
    values = (lens.width, lens.height, kind, degrees, lens.a, lens.b, lens.c, lens.shift_x, lens.shift_y)
    return {
        **dict(zip("whfvabcde", values, strict=True)),
        **dict(zip("ypr", hugin.angles_of(camera.rotation), strict=True)),
        **dict(zip(("TrX", "TrY", "TrZ"), camera.position * hugin.POSITION_SIGNS, strict=True)),
        **dict(zip(("Tpy", "Tpp"), hugin.bearing_of(camera.normal) if camera.position.any() else (0, 0), strict=True)),
    }


def _photometry_of(layer: Layer) -> dict[str, float]:
    """The nearest that Hugin has: the round part of the lens's shading, and the mean of what is left of the gain.

    With a linear response, Hugin's gain is 2^Eev / (Er, 1, Eb) / (1 + Vb·r² + Vc·r⁴ + Vd·r⁶); r is 1 in the corners.
    """
    radii2, exposure = np.linspace(0, 1), layer.exposure
    terms = polyfit(radii2, 1 / exposure.factors(np.exp(polyval(radii2, [0, *exposure.shading[:3]]))), 3)
    terms /= terms[0]
    field, lens = layer.gain, layer.camera.lens
    points = field.to_photo(grid.cell_points(field.box))
    shown = lens.shows(points)
    radii2 = ((2 * points[shown] + 1 - (lens.width, lens.height)) ** 2).sum(-1) / lens.diagonal**2
    rest = exposure.factors(np.atleast_3d(field.pixels)[shown]) * polyval(radii2, terms)[:, None]
    red, green, blue = np.broadcast_to(rest.mean(0), 3)
    values = (np.log2(green), green / red, green / blue, *terms)
    return dict(zip(("Eev", "Er", "Eb", "Va", "Vb", "Vc", "Vd"), np.round(values, _DECIMALS).tolist(), strict=True))


def _circle(camera: Camera) -> str:
    if not camera.lens.circle:
        return ""
    side = int(2 * camera.lens.circle)
    left, top = (round(value + 0.5 - side / 2) for value in camera.lens.centre)
    return " " + _crop(Box.from_rect(left, top, side, side))


def _name(view: View, path: Path, refer_to: Callable[[Path], Path]) -> str:
    """The photo's path from the project's folder, if Hugin can take the photo."""
    if view.path is None:
        raise StitchError(f"{path} cannot refer to {view.name}, which is no file. Save the photos, and stitch those.")
    if hugin.is_mirrored(view):
        raise StitchError(
            f"{path} cannot hold {view.name}, which its EXIF mirrors. Save an upright copy, and use that."
        )
    name = refer_to(view.path).as_posix()
    if any(character in name for character in '"\r\n'):
        raise StitchError(f"{path} cannot hold the name {name!r}, with its quotation mark or line break. Rename it.")
    return name


def _point_lines(alignment: Alignment, views: Sequence[View]) -> Iterator[str]:
    numbers = {view.id: k for k, view in enumerate(views)}
    for link in alignment.links:
        a, b, points = numbers[link.a], numbers[link.b], _spread(link, alignment.errors(link))
        ends = np.hstack([hugin.stored_points(points.in_a, views[a]), hugin.stored_points(points.in_b, views[b])])
        yield from ("c n{} N{} x{:.3f} y{:.3f} X{:.3f} Y{:.3f} t0".format(a, b, *row) for row in ends)


def _spread(link: Pair, errors: Floats) -> Matches:
    """Sound points, each as far as can be from those taken before."""
    points = link.points[errors <= _STRAY * np.median(errors)]
    taken, distances = np.zeros(len(points), bool), np.full(len(points), np.inf)
    for _ in range(_POINTS_PER_PAIR):
        taken[farthest := distances.argmax()] = True
        distances = np.minimum(distances, np.linalg.norm(points.in_a - points.in_a[farthest], axis=1))
    return points[taken]


def _mask_lines(views: Sequence[View]) -> Iterator[str]:
    for k, view in enumerate(views):
        for polygon in view.hidden:
            corners = " ".join(map(_number, hugin.stored_points(polygon, view).round(2).flat))
            yield f'k i{k} t{EXCLUDE} p"{corners}"'


def _crop(box: Box) -> str:
    return f"S{box.left},{box.right},{box.top},{box.bottom}"


def _number(value: float) -> str:
    return np.format_float_positional(round(value, 12) + 0.0, trim="-")
