"""Chooses the projection, where it looks, and the canvas that holds all photos."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from stitcher.geometry import projection as projections
from stitcher.geometry.camera import Camera, Motion
from stitcher.geometry.canvas import Canvas
from stitcher.geometry.projection import Projection
from stitcher.geometry.rotation import rotation_about, unit
from stitcher.runtime.arrays import Floats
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
_FLAT_REACH = 20  # photo diagonals from a camera; a tilted photo may see the horizon of its plane
_SLIVER = 0.1  # of a pixel; one that is covered but for this still belongs to the picture
_GRAZING = 0.1  # a photo's corner may be at most ten times as deep in the view as its camera is from a flat subject
_OUTLINE_POINTS = 32  # along each side of a photo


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
    rays = unit(np.concatenate([_sights(camera) for camera in cameras.values()]))
    is_column = np.abs(rays @ right).max() < np.sin(_COLUMN_WIDTH) and np.abs(rights @ right).min() > _ONE_AXIS
    if is_column:  # past the zenith, longitudes say nothing about which way the sweep faces
        yaw = -np.arctan2(*(right * np.sign(right @ (rights.sum(0) + 1e-3 * rights[0])))[[2, 0]])
    else:
        yaw = _middle(np.arctan2(rays[:, 0], rays[:, 2]))
    turn = rotation_about(np.array([0, -yaw, 0]))
    rays = rays @ turn.T
    pitch = _middle(np.arctan2(rays[:, 1], rays[:, 2]))
    gaze = rotation_about(np.array([pitch, 0, 0]))
    is_level = abs(pitch) < _LEVEL_GAZE
    projection = projections.BY_NAME.get(name) or _best_projection(rays, rays @ gaze.T, pitch, is_column)
    faces_picture = projection in (projections.PLANAR, projections.PANINI, projections.STEREOGRAPHIC) and not is_level
    if faces_picture or projection is projections.TRANSVERSE_MERCATOR:
        turn = gaze @ turn
    cameras = {view: camera.in_world(turn) for view, camera in cameras.items()}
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


def extent_of(cameras: Iterable[Camera], projection: Projection) -> Floats:
    """The low and the high corner (2, 2) of what the photos cover of the projection's plane."""
    extents = np.array([_extent(camera, projection) for camera in cameras])
    return np.array([extents[:, 0].min(0), extents[:, 1].max(0)])


def reaching(frame: Canvas) -> Projection:
    """The view's projection, drawn as far as the view goes."""
    x, y = np.abs(frame.corners(frame.box)).max(0).tolist()
    return replace(frame.projection, reach=(np.pi if frame.projection.wraps else x, y))


def canvas_of_at_most(megapixels: float | None, corners: Floats, projection: Projection, scale: float) -> Canvas:
    """Like `canvas_within`, at a lower scale if need be."""
    width, height = corners[1] - corners[0]
    area = (min(width, 2 * np.pi) if projection.wraps else width) * height
    return canvas_within(corners, projection, min(scale, math.sqrt((megapixels or math.inf) * 1e6 / area)))


def canvas_within(corners: Floats, projection: Projection, scale: float) -> Canvas:
    """The canvas that fills a rectangle of the plane. All the way round, the scale gives way to whole pixels."""
    if projection.wraps and corners[1, 0] - corners[0, 0] > 2 * np.pi - 1e-9:
        scale = max(1, math.floor(np.pi * scale / 2)) * 2 / np.pi
        corners = np.column_stack([(-np.pi, np.pi), corners[:, 1]])
    # The plane's origin lies on a corner of a pixel, as in Hugin and GPano, or the canvas could not be told to them.
    (left, top), (right, bottom) = np.ceil(corners[0] * scale - _SLIVER), np.floor(corners[1] * scale + _SLIVER)
    centre = (float(-left - 0.5), float(-top - 0.5))
    return Canvas(projection, scale, centre, max(1, int(right - left)), max(1, int(bottom - top)))


def _extent(camera: Camera, projection: Projection) -> Floats:
    """The low and the high corner (2, 2) of a photo in the projection's plane."""
    points = projection.plane_from_world(_sights(camera))
    middle, reach = points[0].copy(), np.array(projection.reach)
    if not np.isfinite(reach).all():
        farthest = _FLAT_REACH * camera.lens.diagonal / camera.resolution
        points = points.clip(middle - farthest, middle + farthest)
    elif projection.wraps:
        points[:, 0] = (points[:, 0] - middle[0] + np.pi) % (2 * np.pi) - np.pi + middle[0]
        for side in (-1, 1):
            if camera.sees(np.array([0.0, side, 0])):
                points = np.vstack([points.clip(-reach, reach), reach * (-1, side), reach * (1, side)])
        points[:, 1] = points[:, 1].clip(-reach[1], reach[1])
    else:
        points = points.clip(-reach, reach)
    return np.array([points.min(0), points.max(0)])


def _sights(camera: Camera) -> Floats:
    """World points (n, 3) all over a photo: its centre first, then its outline and smaller copies of that."""
    centre = np.array(camera.lens.centre)
    outline = camera.lens.outline(_OUTLINE_POINTS) - centre
    return camera.world_from_photo(np.vstack([(0, 0), outline, outline[::2] * 0.7, outline[::4] * 0.35]) + centre)
