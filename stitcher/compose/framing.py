"""Chooses the projection, where it looks, the canvas that holds all photos, and the crop."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from stitcher.geometry import projection as projections
from stitcher.geometry.box import Box
from stitcher.geometry.camera import Camera, Motion
from stitcher.geometry.canvas import Canvas
from stitcher.geometry.projection import Projection
from stitcher.geometry.rotation import rotation_about, unit
from stitcher.image.footprint import extent_of, sample_rays
from stitcher.runtime.arrays import Floats, Integers, Mask
from stitcher.runtime.errors import StitchError

# Angles up to which a projection looks natural.
_PLANAR_RADIUS = np.radians(52)  # from its axis; there it stretches 2.6 times
_CYLINDRICAL_LATITUDE = np.radians(60)
_STEREOGRAPHIC_RADIUS = np.radians(85)
_STEEP_GAZE = np.radians(50)  # around a pole, longitudes would smear the picture into a strip
_LEVEL_GAZE = np.radians(25)  # a picture whose middle is nearer the horizon keeps its verticals upright
_COLUMN_WIDTH = np.radians(50)  # either side of the meridian, for a sweep to count as vertical
_ONE_AXIS = 0.9  # cosine between each camera's right and the axis of such a sweep
_NARROWEST_GAP = np.radians(3)  # a narrower one lies between the points that stand for the photos
_TALL = 1.6  # times its width; such a sweep is worth bending its verticals for
_SLIVER = 0.1  # of a pixel; one that is covered but for this still belongs to the picture
_GRAZING = 0.1  # a photo's corner may be at most ten times as deep in the view as its camera is from a flat subject
_LEAST_KEPT = 0.7  # share of the picture that a crop must keep, to be made unasked


def aim(motion: Motion, cameras: dict[int, Camera], name: str) -> tuple[Projection, dict[int, Camera]]:
    """The projection, and the cameras in a world that is turned to put the picture in its middle."""
    if motion.is_flat:
        if any(
            (camera.lens.unproject(camera.lens.outline(1)) @ camera.rotation[:, 2]).min() < _GRAZING
            for camera in cameras.values()
        ):
            raise StitchError("The photos look along the subject, so no flat picture holds them. Try --mode rotation.")
        return projections.SUBJECT_PLANE, cameras
    rights = np.array([camera.rotation[0] for camera in cameras.values()])
    right = np.linalg.svd(rights, full_matrices=False)[2][0]
    rays = unit(np.concatenate([sample_rays(camera) for camera in cameras.values()]))
    is_column = np.abs(rays @ right).max() < np.sin(_COLUMN_WIDTH) and np.abs(rights @ right).min() > _ONE_AXIS
    if is_column:  # past the zenith, longitudes say nothing about which way the sweep faces
        yaw = -np.arctan2(*(right * np.sign(right @ (rights.sum(0) + 1e-3 * rights[0])))[[2, 0]])
    else:
        yaw = _middle(np.arctan2(rays[:, 0], rays[:, 2]))
    new_from_old = rotation_about(np.array([0, -yaw, 0]))
    rays = rays @ new_from_old.T
    pitch = _middle(np.arctan2(rays[:, 1], rays[:, 2]))
    gaze = rotation_about(np.array([pitch, 0, 0]))
    is_level = abs(pitch) < _LEVEL_GAZE
    projection = projections.BY_NAME.get(name) or _best_projection(rays, rays @ gaze.T, pitch, is_column)
    faces_picture = projection in (projections.PLANAR, projections.PANINI, projections.STEREOGRAPHIC) and not is_level
    if faces_picture or projection is projections.TRANSVERSE_MERCATOR:
        new_from_old = gaze @ new_from_old
    cameras = {view: camera.in_world(new_from_old) for view, camera in cameras.items()}
    if projection in (projections.PLANAR, projections.PANINI):
        _check_fits(cameras.values(), projection)
    return projection, cameras


def _check_fits(cameras: Iterable[Camera], projection: Projection) -> None:
    """The other projections lose at most a cap around a pole. These would drop whole photos, or be enormous."""
    if (np.abs(extent_of(cameras, projection)) >= projection.reach).any():
        raise StitchError(f"The photos span too wide a view for a {projection.name} projection. Use spherical or auto.")


def _best_projection(level_rays: Floats, faced_rays: Floats, pitch: float, is_column: bool) -> Projection:
    if (level_rays if abs(pitch) < _LEVEL_GAZE else faced_rays)[:, 2].min() > np.cos(_PLANAR_RADIUS):
        return projections.PLANAR
    if np.abs(level_rays[:, 1]).max() < np.sin(_CYLINDRICAL_LATITUDE):
        return projections.CYLINDRICAL
    width, height = np.ptp(projections.TRANSVERSE_MERCATOR.plane_from_world(faced_rays), axis=0)
    if is_column and height > _TALL * width:
        return projections.TRANSVERSE_MERCATOR
    faces_pole = abs(pitch) > _STEEP_GAZE and faced_rays[:, 2].min() > np.cos(_STEREOGRAPHIC_RADIUS)
    return projections.STEREOGRAPHIC if faces_pole else projections.SPHERICAL


def _middle(angles: Floats) -> float:
    """The angle opposite the widest gap between these; the first photo's middle if they close the circle."""
    ordered = np.sort(angles)
    gaps = np.diff(ordered, append=ordered[0] + 2 * np.pi)
    if gaps.max() < _NARROWEST_GAP:
        return float(angles[0])
    return float((ordered[gaps.argmax()] + gaps.max() / 2) % (2 * np.pi) - np.pi)


def projection_of(frame: Canvas) -> Projection:
    """A given canvas's projection, with its reach set to the canvas's edges."""
    x, y = np.abs(frame.corners(frame.box)).max(0).tolist()
    return replace(frame.projection, reach=(np.pi if frame.projection.wraps else x, y))


def canvas_of_at_most(megapixels: float | None, corners: Floats, projection: Projection, scale: float) -> Canvas:
    """Like `canvas_within`, at a lower scale if need be."""
    width, height = corners[1] - corners[0]
    area = (min(width, 2 * np.pi) if projection.wraps else width) * height
    return canvas_within(corners, projection, min(scale, math.sqrt((megapixels or math.inf) * 1e6 / area)))


def canvas_within(corners: Floats, projection: Projection, scale: float) -> Canvas:
    """The canvas that fills a rectangle of the plane. For a full circle, the scale is rounded to fit whole pixels."""
    if projection.wraps and corners[1, 0] - corners[0, 0] > 2 * np.pi - 1e-9:
        scale = max(1, math.floor(np.pi * scale / 2)) * 2 / np.pi
        corners = np.column_stack([(-np.pi, np.pi), corners[:, 1]])
    # The plane's origin lies on a corner of a pixel, as in Hugin and GPano, which can state no other.
    (left, top), (right, bottom) = np.ceil(corners[0] * scale - _SLIVER), np.floor(corners[1] * scale + _SLIVER)
    centre = (float(-left - 0.5), float(-top - 0.5))
    return Canvas(projection, scale, centre, max(1, int(right - left)), max(1, int(bottom - top)))


def crop_box(solid: Mask, is_closed: bool, wanted: bool | None) -> Box | None:
    """The cells to keep, or None for all. `solid` comes from geometry, so true black is no hole."""
    if wanted is False or not solid.any():
        return None
    box = largest_rectangle(solid, full_width=is_closed and bool(solid.all(1).any()))
    return box if wanted or box.area >= _LEAST_KEPT * np.count_nonzero(solid) else None


def largest_rectangle(solid: Mask, full_width: bool = False) -> Box:
    """Tries, for each cell, the tallest solid column that ends in it, widened as far as it stays solid."""
    if full_width:
        solid = np.broadcast_to(solid.all(1, keepdims=True), solid.shape)
    height, width = solid.shape
    rows = np.arange(height, dtype=np.int32)[:, None]
    top = np.maximum.accumulate(np.where(solid, np.int32(0), rows + 1), axis=0)
    left, right = _leftmost(solid, top), width - _leftmost(solid[:, ::-1], top[:, ::-1])[:, ::-1]
    y, x = np.unravel_index(((rows + 1 - top) * (right - left)).argmax(), solid.shape)
    return Box(int(left[y, x]), int(top[y, x]), int(right[y, x]), int(y) + 1)


def _leftmost(solid: Mask, top: Integers) -> Integers:
    """How far left each cell's column, from `top` down to it, can widen."""
    after_gap = np.arange(1, solid.shape[1] + 1, dtype=np.int32)
    in_row = np.maximum.accumulate(after_gap * ~solid, axis=1) * solid
    lift = top * np.int32(solid.shape[1] + 1)  # raises each run of a column above those before it
    leftmost: Integers = np.maximum.accumulate(in_row + lift, axis=0) - lift
    return leftmost
