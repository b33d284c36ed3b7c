"""Hugin's way to state a camera and a canvas, to ours and back.

Hugin takes a photo's pixels as they are stored, and turns its camera instead. We take them upright.
"""

from dataclasses import replace

import numpy as np

from stitcher.geometry import projection as projections
from stitcher.geometry.camera import Camera
from stitcher.geometry.projection import Projection
from stitcher.geometry.rotation import rotation_about
from stitcher.model.view import ORIENTATIONS, View
from stitcher.runtime.arrays import Floats

WIDEST_PLANAR = 179  # degrees, of a rectilinear lens or canvas
PROJECTIONS = {  # by the `f` of a `p` line, with the most degrees across that Hugin gives each
    0: (projections.PLANAR, WIDEST_PLANAR),
    1: (projections.CYLINDRICAL, 360),
    2: (projections.SPHERICAL, 360),
    4: (projections.STEREOGRAPHIC, 359),
    5: (projections.MERCATOR, 360),
    6: (projections.TRANSVERSE_MERCATOR, 179),
    19: (projections.PANINI, 320),
}
PLAIN_PANINI = (100, 0, 0)  # the `P` with which Hugin's general Panini is ours
RECTILINEAR, CIRCULAR_FISHEYE, FULL_FRAME_FISHEYE = 0, 2, 3  # the `f` of an `i` line
LENS_KEYS = ("v", "a", "b", "c", "d", "e", "g", "t", "Ra", "Rb", "Rc", "Rd", "Re", "Va", "Vb", "Vc", "Vd", "Vx", "Vy")
POSITION_SIGNS = np.array([1, 1, -1])  # from TrX, TrY and TrZ to a camera's position


def rotation_of(yaw: float, pitch: float, roll: float) -> Floats:
    """A camera's rotation, from degrees."""
    about_x, about_y, about_z = rotation_about(np.diag(np.radians([pitch, yaw, roll])))
    return np.asarray(about_y @ about_x @ about_z).T


def angles_of(rotation: Floats) -> tuple[float, float, float]:
    """Yaw, pitch and roll in degrees."""
    yaw, pitch = bearing_of(rotation[2])
    rolled = rotation @ rotation_of(yaw, pitch, 0).T  # right even at the poles, where the yaw is arbitrary
    return yaw, pitch, float(np.degrees(np.arctan2(rolled[0, 1], rolled[0, 0])))


def bearing_of(direction: Floats) -> tuple[float, float]:
    """Yaw and pitch in degrees."""
    x, y, z = direction
    return float(np.degrees(np.arctan2(x, z))), float(np.degrees(np.arctan2(-y, np.hypot(x, z))))


def span_of(projection: Projection, degrees: float) -> float:
    """The width, in the projection's plane, of a field of view."""
    if projection.wraps:
        return float(np.radians(degrees))
    half = np.radians(degrees) / 2
    return 2 * float(projection.plane_from_world(np.array([np.sin(half), 0, np.cos(half)]))[0])


def degrees_of(projection: Projection, span: float) -> float:
    if projection.wraps:
        return float(np.degrees(span))
    return 2 * bearing_of(projection.world_from_plane(np.array(span / 2), np.array(0.0)))[0]


def lens_projection(fisheye: bool) -> Projection:
    """The projection that agrees with a lens along the photo's middle row."""
    return projections.SPHERICAL if fisheye else projections.PLANAR


def upright_from_stored(view: View) -> Floats:
    """The 2 × 2 matrix that turns offsets from the photo's centre."""
    transposed, mirror_x, mirror_y = ORIENTATIONS[view.orientation]
    return np.diag([1.0 - 2 * mirror_x, 1.0 - 2 * mirror_y]) @ np.eye(2)[:: -1 if transposed else 1]


def is_mirrored(view: View) -> bool:
    return bool(np.linalg.det(upright_from_stored(view)) < 0)


def stored_size(view: View) -> tuple[int, int]:
    return (view.height, view.width) if ORIENTATIONS[view.orientation][0] else (view.width, view.height)


def upright_points(stored: Floats, view: View) -> Floats:
    offsets = stored - np.subtract(stored_size(view), 1) / 2
    return np.asarray(offsets @ upright_from_stored(view).T + np.subtract((view.width, view.height), 1) / 2)


def stored_points(upright: Floats, view: View) -> Floats:
    offsets = upright - np.subtract((view.width, view.height), 1) / 2
    return np.asarray(offsets @ upright_from_stored(view) + np.subtract(stored_size(view), 1) / 2)


def reoriented(camera: Camera, orientation: Floats) -> Camera:
    """The camera of the same photo after its pixels were rotated by right angles, by a 2 × 2 matrix."""
    lens = camera.lens
    width, height = np.abs(orientation @ (lens.width, lens.height)).tolist()
    x, y = (orientation @ (lens.shift_x, lens.shift_y)).tolist()
    rotation = np.vstack([orientation @ camera.rotation[:2], camera.rotation[2]])
    return replace(camera, lens=lens._replace(width=width, height=height, shift_x=x, shift_y=y), rotation=rotation)
